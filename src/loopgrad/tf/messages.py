"""A dataflow graph of TensorFlow's ops as a MetaGraphDef. What was loaded and is unchanged stays as the file had it."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from loopgrad import ir, protos
from loopgrad.dataflow import ControlFlowContext, DataflowError, Graph, Node, Tensor, WhileContext, formulas, recovery
from loopgrad.dataflow.contexts import gating, storable
from loopgrad.dataflow.graph import FORWARDING, origin
from loopgrad.tf.feeds import declared_type
from loopgrad.tf.graphs import COLLECTIONS, Attributes, StoredGraph

# The GraphDef version of TensorFlow 2.15. It decides which old behaviours TensorFlow keeps for a graph.
PRODUCER = 1645
SERVING_TAG = "serve"
_RESOURCE = protos.DataType.named("DT_RESOURCE")
_HANDLES = ("VarHandleOp", "StackV2", "TensorArrayV3")
Types = Mapping[Tensor, ir.Type]


def listed_contexts(graph: Graph) -> list[ControlFlowContext]:
    """Those with no outer one. As in TensorFlow, a gradient's loop is listed only if the file has it so."""
    return [each for each in graph.contexts if each.provenance == "stored" or not each.gradient_loop_state]


def meta_graph(
    graph: Graph,
    contexts: Iterable[ControlFlowContext] | None,
    types: Types | None = None,
    left_out: Collection[Node] = (),
) -> protos.Message:
    """The message, with these contexts in its collections, or with None for a GraphDef, which can hold none.

    `types` are those of the tensors that neither the graph nor its nodes' attributes tell. `left_out` are nodes that
    no other needs.
    """
    meta = protos.MetaGraphDef()
    if isinstance(graph, StoredGraph):
        meta.CopyFrom(graph.meta)
        del meta.graph_def.node[:]
        _write_function_edits(graph, meta)
    else:
        meta.meta_info_def.tags.append(SERVING_TAG)
        meta.graph_def.versions.producer = PRODUCER
    # This comes first, since a recovered context may add the nodes that it lacks.
    _write_contexts(graph, contexts or (), meta)
    writer = _NodeWriter(graph, types or {}, has_contexts=contexts is not None)
    for node in graph.nodes.values():
        if node not in left_out:
            writer.write(node, meta.graph_def.node.add())
    return meta


def add_signature(meta: protos.Message, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]) -> None:
    signature = meta.signature_def["serving_default"]
    signature.method_name = "tensorflow/serving/predict"
    for infos, tensors in ((signature.inputs, inputs), (signature.outputs, outputs)):
        for key, tensor in tensors.items():
            dtype, shape = (tensor.dtype, tensor.shape) if tensor.dtype is not None else declared_type(tensor)
            infos[key].name, infos[key].dtype = tensor.name, 0 if dtype is None else protos.DataType.of(dtype).number
            protos.set_shape(infos[key].tensor_shape, protos.Shape(shape))


def saved_model(meta: protos.Message) -> protos.Message:
    return protos.SavedModel(saved_model_schema_version=1, meta_graphs=[meta])


def _write_function_edits(graph: StoredGraph, meta: protos.Message) -> None:
    for function in meta.graph_def.library.function:
        if body := graph.library.graphs.get(function.signature.name):
            for message in function.node_def:
                attrs = body.node(message.name).attrs
                _set_attributes(message, attrs.changes if isinstance(attrs, Attributes) else attrs)


def _write_contexts(graph: Graph, contexts: Iterable[ControlFlowContext], meta: protos.Message) -> None:
    own = [each for each in storable(contexts) if each.graph is graph and not each.is_functional]
    for collection, (kind, message_type) in COLLECTIONS.items():
        messages = [context.to_proto() for context in own if isinstance(context, kind)]
        if not messages and collection not in meta.collection_def:
            continue
        stored = meta.collection_def[collection].bytes_list.value
        before = dict(enumerate(stored))
        del stored[:]
        for position, message in enumerate(messages):
            _forget_missing(message, graph.nodes)
            data = message.SerializeToString(deterministic=True)
            # A map's entries have no fixed order, so equal messages may differ in their bytes.
            old = before.get(position, b"")
            stored.append(old if len(old) == len(data) and message_type.FromString(old) == message else data)


def _forget_missing(context: protos.Message, nodes: Collection[str]) -> None:
    """TensorFlow refuses a context that names a node which has been removed."""

    def is_there(name: str) -> bool:
        return name.partition(":")[0] in nodes

    values = context.values_def
    for outer, inner in list(values.external_values.items()):
        if not is_there(inner):
            del values.external_values[outer]
            values.values[:] = [name for name in values.values if name != outer]
    for names in (values.values, *(getattr(context, key, []) for key in ("loop_enter_names", "loop_exit_names"))):
        names[:] = list(filter(is_there, names))
    for nested in context.nested_contexts:
        _forget_missing(getattr(nested, nested.WhichOneof("ctxt")), nodes)


def _set_attributes(message: protos.Message, attrs: Mapping[str, Any]) -> None:
    for key, value in attrs.items():
        message.attr[key].Clear()
        try:
            protos.set_attr(message.attr[key], value)
        except (TypeError, ValueError) as error:
            raise DataflowError(f"the attribute {key!r} of {message.name!r} cannot be saved: {error}") from None


class _NodeWriter:
    def __init__(self, graph: Graph, types: Types, has_contexts: bool) -> None:
        self.graph, self.types, self.has_contexts = graph, types, has_contexts
        pushes = (node for node in graph.nodes.values() if isinstance(node.kernel, formulas.Push))
        self.pushes = {origin(node.inputs[0]): node for node in pushes}

    @functools.cached_property
    def _forwarded(self) -> dict[Tensor, protos.DataType | np.dtype]:
        """The dtypes that the nodes which pass tensors on state for them."""
        nodes = [node for node in self.graph.nodes.values() if node.kind in FORWARDING and node.inputs]
        predicates = {node.inputs[1]: np.dtype(bool) for node in nodes if node.kind == "Switch"}
        return {node.inputs[0]: node.attrs["T"] for node in nodes if "T" in node.attrs} | predicates

    def write(self, node: Node, message: protos.Message) -> None:
        attrs = node.attrs
        if isinstance(attrs, Attributes):
            message.CopyFrom(attrs.node_def)
        message.name, message.op = node.name, node.op
        # The names of loopgrad's own devices mean nothing to TensorFlow.
        message.device = node.device if node.device.startswith("/") or node.device == message.device else ""
        self._write_inputs(node, message)
        _set_attributes(message, attrs.changes if isinstance(attrs, Attributes) else self._implied(node) | dict(attrs))
        if node.kind == "LoopCond" and isinstance(loop := gating(node.context), WhileContext):
            for key, usual in recovery.SETTINGS.items():
                message.attr.pop(f"_{key}", None)
                if not self.has_contexts and getattr(loop, key) != usual:
                    message.attr[f"_{key}"].b = not usual

    def _write_inputs(self, node: Node, message: protos.Message) -> None:
        for source in (*(tensor.node for tensor in node.inputs), *node.control_inputs):
            if self.graph.nodes.get(source.name) is not source:
                raise DataflowError(f"{node.name!r} reads {source.name!r}, which is not in the graph")
        names = [tensor.name if tensor.index else tensor.node.name for tensor in node.inputs]
        names += [f"^{source.name}" for source in node.control_inputs]
        if names != [name.removesuffix(":0") for name in message.input]:
            message.input[:] = names[: len(node.inputs)] + list(dict.fromkeys(names[len(node.inputs) :]))

    def _implied(self, node: Node) -> dict[str, Any]:
        """The attributes that TensorFlow wants on the nodes that graphs and contexts make themselves."""
        attrs: dict[str, Any] = {}
        if node.context and (scope := node.context.xla_context):
            attrs = {"_XlaCompile": True, "_XlaScope": scope.name, "_XlaSeparateCompiledGradients": False}
        if node.op == "Const":
            return attrs | {"dtype": protos.DataType.of(node.attrs["value"].dtype)}
        if node.op == "Placeholder":
            return {"dtype": self._dtype(node.output()), "shape": protos.Shape(node.output().shape)}
        if isinstance(node.kernel, formulas.NewStack | formulas.Pop):
            stack = origin(node.inputs[0]) if isinstance(node.kernel, formulas.Pop) else node.output()
            return attrs | {"elem_type": self._dtype(self.pushes[stack].inputs[1])}
        if isinstance(node.kernel, formulas.Push):
            loop = node.context and node.context.while_context()
            return attrs | {"T": self._dtype(node.inputs[1]), "swap_memory": bool(loop and loop.swap_memory)}
        if _has_type_of_input(node) and node.op not in ("LoopCond", "LogicalAnd") and "T" not in node.attrs:
            attrs["T"] = self._dtype(node.inputs[0])
        if node.op == "Merge":
            attrs["N"] = len(node.inputs)
        elif node.op == "Enter":
            # The shape that holds in every iteration is stored nowhere else.
            known = self.types.get(node.output(), node.output())
            attrs["_output_shapes"] = [protos.Shape(known.shape)]  # type: ignore[arg-type]
        return attrs

    def _dtype(self, wanted: Tensor) -> protos.DataType | np.dtype:
        tensor = wanted
        while True:
            node = tensor.node
            if node.op in _HANDLES and not tensor.index:
                return _RESOURCE
            if node.kind == "Merge" and tensor.index:
                return np.dtype(np.int32)
            if node.kind in FORWARDING and "T" in node.attrs:
                return node.attrs["T"]
            if tensor in self._forwarded:
                return self._forwarded[tensor]
            for known in (declared_type(tensor), self.types.get(tensor), tensor):
                if known is not None and known.dtype is not None:
                    return known.dtype
            if isinstance(node.kernel, formulas.Pop):
                tensor = self.pushes[origin(node.inputs[0])].inputs[1]
            elif _has_type_of_input(node):
                tensor = node.inputs[0]
            else:
                raise DataflowError(f"the file needs the dtype of {tensor.name!r}, so set that tensor's `dtype`")


def _has_type_of_input(node: Node) -> bool:
    return node.kind in FORWARDING or isinstance(node.kernel, formulas.Formula)
