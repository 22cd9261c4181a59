"""Lowers a function's graph to TensorFlow's ops, and writes it in the form which the path asks for."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from loopgrad import ir
from loopgrad.dataflow import Graph
from loopgrad.dataflow.lowering import node_name
from loopgrad.export import legalization
from loopgrad.files import PathLike
from loopgrad.tf import messages
from loopgrad.tf.exporting import nodes
from loopgrad.tf.exporting.loops import Lowering
from loopgrad.tf.writing import has_collections, write_model

# Protobuf reads messages 100 deep, and each context takes two levels.
DEEPEST = 48


def export(
    f: Callable[..., Any],
    example_args: Sequence[Any],
    path: PathLike,
    *,
    free_axes: Mapping[str, Collection[int]] | None = None,
) -> None:
    """Write `f`, for arguments like these, as a `.pb`, `.pbtxt` or `.meta` file, or with no suffix as a SavedModel.

    The inputs are called "<parameter>:0", and the outputs "output_0:0", "output_1:0" and so on. The inputs have the
    shapes of the examples, but for the axes that `free_axes` lists under a parameter's name.
    """
    from loopgrad.api.exports import stage_for_export

    graph, names, _ = stage_for_export(f, example_args, free_axes)
    save(graph, names, path)


def save(graph: ir.Graph, input_names: Sequence[str], path: PathLike) -> None:
    lowered = lowering_of(graph).build([node_name(name) for name in input_names])
    meta = messages.meta_graph(lowered, lowered.contexts if has_collections(path) else None)
    outputs = {tensor.node.name: tensor for tensor in lowered.outputs}
    messages.add_signature(meta, dict(zip(input_names, lowered.inputs, strict=True)), outputs)
    write_model(path, messages.saved_model(meta))


def lowering_of(graph: ir.Graph, into: Graph | None = None) -> Lowering:
    plain = legalization.rewritten(graph, nodes.GUARDS, nodes.EXPANSIONS)
    legalization.require_shallow(plain, DEEPEST, "TensorFlow")
    return Lowering(plain, nodes.emit, into)
