"""Turns a graph into an ONNX model, and writes it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from loopgrad import ir, passes
from loopgrad.errors import import_extra
from loopgrad.export import legalization
from loopgrad.export.onnx import nodes
from loopgrad.files import PathLike, write_file

OPSET, IR_VERSION = 18, 8
# Protobuf reads messages 100 deep, and each region takes three levels.
DEEPEST = 30


def export(
    f: Callable[..., Any],
    example_args: Sequence[Any],
    path: PathLike,
    *,
    free_axes: Mapping[str, Collection[int]] | None = None,
) -> None:
    """Write `f`, for arguments like these, as an ONNX model.

    The inputs are named after the parameters, and the outputs "output_0", "output_1" and so on. The inputs have the
    shapes of the examples, but for the axes that `free_axes` lists under a parameter's name.
    """
    from loopgrad.api.exports import stage_for_export

    graph, names = stage_for_export(f, example_args, free_axes)
    save(graph, names, [f"output_{position}" for position in range(len(graph.outputs))], path)


def save(graph: ir.Graph, input_names: Sequence[str], output_names: Sequence[str], path: PathLike) -> None:
    """Write a graph as an ONNX model. An output that has an input's name is that input."""
    onnx = import_extra("onnx", "onnx")
    plain = legalization.rewritten(passes.optimize(graph), nodes.GUARDS, nodes.EXPANSIONS)
    legalization.require_shallow(plain, DEEPEST, "ONNX")
    body = nodes.Nodes(onnx, [*input_names, *output_names]).main(plain, input_names, output_names)
    opsets = [onnx.helper.make_opsetid("", OPSET)]
    model = onnx.helper.make_model(body, opset_imports=opsets, ir_version=IR_VERSION, producer_name="loopgrad")
    write_file(path, model.SerializeToString(deterministic=True))
