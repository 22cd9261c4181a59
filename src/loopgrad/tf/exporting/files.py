"""Turns a graph into a SavedModel message, and writes that in the form which the path asks for."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from loopgrad import dataflow, ir, protos
from loopgrad.dataflow import Node, Tensor
from loopgrad.dataflow.contexts import storable
from loopgrad.dataflow.lowering import node_name
from loopgrad.export import legalization
from loopgrad.files import PathLike
from loopgrad.tf.exporting import nodes
from loopgrad.tf.exporting.loops import Lowering
from loopgrad.tf.writing import write_model

# The GraphDef version of TensorFlow 2.15. It decides which old behaviours TensorFlow keeps for a graph.
PRODUCER = 1645
# Protobuf reads messages 100 deep, and each context takes two levels.
DEEPEST = 48
COLLECTIONS = {dataflow.CondContext: "cond_context", dataflow.WhileContext: "while_context"}
FORWARDING = ("Identity", "Switch", "Merge", "Enter", "Exit", "NextIteration")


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

    graph, names = stage_for_export(f, example_args, free_axes)
    save(graph, names, path)


def save(graph: ir.Graph, input_names: Sequence[str], path: PathLike) -> None:
    plain = legalization.rewritten(graph, nodes.GUARDS, nodes.EXPANSIONS)
    legalization.require_shallow(plain, DEEPEST, "TensorFlow")
    lowered = Lowering(plain, nodes.emit).build([node_name(name) for name in input_names])
    saved = protos.SavedModel(saved_model_schema_version=1)
    meta = saved.meta_graphs.add()
    meta.meta_info_def.tags.append("serve")
    meta.graph_def.versions.producer = PRODUCER
    for node in lowered.nodes.values():
        _write_node(node, meta.graph_def.node.add())
    for context in storable(lowered.contexts):
        message = context.to_proto().SerializeToString(deterministic=True)
        meta.collection_def[COLLECTIONS[type(context)]].bytes_list.value.append(message)
    signature = meta.signature_def["serving_default"]
    signature.method_name = "tensorflow/serving/predict"
    for name, tensor in zip(input_names, lowered.inputs, strict=True):
        _describe(tensor, signature.inputs[name])
    for tensor in lowered.outputs:
        _describe(tensor, signature.outputs[tensor.node.name])
    write_model(path, saved)


def _write_node(node: Node, message: protos.Message) -> None:
    message.name, message.op = node.name, node.op
    message.input.extend(tensor.name if tensor.index else tensor.node.name for tensor in node.inputs)
    message.input.extend(f"^{source.name}" for source in dict.fromkeys(node.control_inputs))
    for key, value in (_types(node) | dict(node.attrs)).items():
        protos.set_attr(message.attr[key], value)


def _types(node: Node) -> dict[str, Any]:
    """The attributes that TensorFlow wants on the nodes that `lower` makes itself."""
    if node.op == "Const":
        return {"dtype": node.output().dtype}
    if node.op == "Placeholder":
        return {"dtype": node.output().dtype, "shape": protos.Shape(node.output().shape)}
    if node.op not in FORWARDING:
        return {}
    attrs = {"T": node.output().dtype}
    if node.op == "Merge":
        attrs["N"] = len(node.inputs)
    elif node.op == "Enter":
        # The shape that holds in every iteration is stored nowhere else.
        attrs["_output_shapes"] = [protos.Shape(node.output().shape)]
    return attrs


def _describe(tensor: Tensor, info: protos.Message) -> None:
    info.name, info.dtype = tensor.name, protos.DataType.of(tensor.dtype).number
    protos.set_shape(info.tensor_shape, protos.Shape(tensor.shape))
