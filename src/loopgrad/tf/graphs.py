"""A GraphDef and the functions of its library, as dataflow graphs. The messages themselves are left as they are."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from contextlib import suppress
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from loopgrad import protos
from loopgrad.dataflow import CondContext, DataflowError, Graph, Node, Tensor, WhileContext, XLAControlFlowContext
from loopgrad.dataflow.contexts import ControlFlowContext
from loopgrad.dataflow.graph import FORWARDING
from loopgrad.dataflow.recovery import recover
from loopgrad.tf import functional
from loopgrad.tf.feeds import declared_type
from loopgrad.tf.interpreter.registry import first_output, has_outputs, output_names
from loopgrad.tf.validation import FUNCTION_ATTRIBUTES, check_graph, check_outputs

COLLECTIONS: dict[str, tuple[type[ControlFlowContext], Any]] = {
    "cond_context": (CondContext, protos.CondContextDef),
    "while_context": (WhileContext, protos.WhileContextDef),
}
_CONTROL_OPS = {*functional.LOOPS, *functional.BRANCHES, "Switch"}
# The attribute that gives the number of an op's outputs, or their types.
_OUTPUT_COUNTS = {"Split": "num_split", "SplitV": "num_split", "Unpack": "num", "ShapeN": "N", "IdentityN": "T"}


class Attributes(MutableMapping[str, Any]):
    """A node's attributes, each decoded when it is first read, since most of a large graph is never run.

    `changes` holds those that have been set since, which are all that saving has to write.
    """

    __slots__ = ("_decoded", "changes", "graph", "node_def")

    def __init__(self, node_def: protos.Message, graph: Graph) -> None:
        self.node_def, self.graph = node_def, graph
        self.changes: dict[str, Any] = {}
        self._decoded: dict[str, Any] = {}

    def __getitem__(self, key: str) -> Any:
        if key not in self._decoded:
            if key not in self.node_def.attr:
                raise KeyError(key)
            try:
                self._decoded[key] = protos.from_attr(self.node_def.attr[key])
            except ValueError as error:
                raise DataflowError(
                    f"the attribute {key!r} of {self.node_def.name!r} cannot be read: {error}"
                ) from None
            if isinstance(self._decoded[key], np.ndarray):
                self._decoded[key].flags.writeable = False  # A change in place would be neither run nor saved.
        return self._decoded[key]

    def __contains__(self, key: object) -> bool:
        return key in self._decoded or key in self.node_def.attr

    def __setitem__(self, key: str, value: Any) -> None:
        if key == "value" and self.node_def.op == "Const":
            value = np.array(value, self[key].dtype)
            if "_output_shapes" in self:
                self["_output_shapes"] = [protos.Shape(value.shape)]
        self._decoded[key] = self.changes[key] = _as_read(value)
        self.graph.revision += 1

    def __delitem__(self, key: str) -> None:
        raise TypeError("a file's attributes cannot be removed")

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*sorted(self.node_def.attr), *self._decoded]))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _as_read(value: Any) -> Any:
    """An attribute in the form that reading a file gives it."""
    if isinstance(value, list | tuple):
        return list(map(_as_read, value))
    return protos.DataType.of(value) if isinstance(value, np.dtype) else value


class StoredGraph(Graph):
    """A graph that was read from `meta`, and may call the functions of its `library`."""

    def __init__(self, meta: protos.Message, name: str) -> None:
        super().__init__(name)
        self.meta, self.library = meta, Library(meta.graph_def.library)

    def may_have_gradient(self, tensor: Tensor) -> bool:
        """An op's integer `T` may be that of its input alone, as in CropAndResize."""
        stated, node = declared_type(tensor).dtype, tensor.node
        if stated is None or (stated.kind in "iu" and node.inputs and node.kind not in FORWARDING):
            return super().may_have_gradient(tensor)
        return stated.kind in "fc"

    def add_node(self, *args: Any, **named: Any) -> Node:
        node = super().add_node(*args, **named)
        if not isinstance(node.attrs, Attributes):
            node.attrs = {key: _as_read(value) for key, value in node.attrs.items()}
        return node


def from_meta_graph(meta: protos.Message, name: str) -> StoredGraph:
    """The graph, with the contexts that the message stores and those that its edges and its functions show."""
    graph = StoredGraph(meta, name)
    _add_nodes(graph, meta.graph_def.node, graph.tensor)
    _read_contexts(graph, meta)
    _recover_contexts(graph)
    if graph.library.definitions:
        functional.add_functional_contexts(graph, graph.library.with_control_flow)
    return graph


class Library:
    """The functions that a graph may call. Each one is made a graph when it is first needed."""

    def __init__(self, library: protos.Message) -> None:
        self.definitions = {function.signature.name: function for function in library.function}
        self.graphs: dict[str, Graph] = {}
        self._has_control_flow = functools.cache(self._find_control_flow)

    def __contains__(self, name: str) -> bool:
        return name in self.definitions

    def __getitem__(self, name: str) -> Graph:
        if name not in self.graphs:
            if name not in self.definitions:
                raise DataflowError(f"the function {name!r} is called, and is not in the graph's library")
            try:
                self.graphs[name] = self._from_function(self.definitions[name])
            except DataflowError as error:
                raise DataflowError(f"in the function {name!r}, {error}") from None
        return self.graphs[name]

    def called_by(self, node: Node) -> dict[str, Graph]:
        """The functions that a node runs, by the attribute that names each."""
        if node.op in self:
            return {"f": self[node.op]}
        named: dict[str, Any] = {key: node.attrs[key] for key in FUNCTION_ATTRIBUTES if key in node.attrs}
        if isinstance(branches := node.attrs.get("branches"), list):
            named |= {f"branch {number}": branch for number, branch in enumerate(branches)}
        return {key: self[each.name] for key, each in named.items() if isinstance(each, protos.Function)}

    def with_control_flow(self, node: Node) -> dict[str, Graph]:
        """The same, if there is a loop or a branch to be found. A faulty function is reported when it is run."""
        with suppress(DataflowError):
            if isinstance(node.attrs, Attributes) and self._runs_control_flow(node.attrs.node_def):
                return self.called_by(node)
        return {}

    def _runs_control_flow(self, node_def: protos.Message) -> bool:
        called = node_def.attr["f"].func.name if "f" in node_def.attr else node_def.op
        return node_def.op in _CONTROL_OPS or (called in self and self._has_control_flow(called))

    def _find_control_flow(self, name: str) -> bool:
        return any(map(self._runs_control_flow, self.definitions[name].node_def))

    def _from_function(self, function: protos.Message) -> Graph:
        graph = Graph(function.signature.name)
        # An argument may have the name of a node, so it gets one that no node can have.
        arguments = {arg.name: Node(graph, f"<{arg.name}>", "Placeholder") for arg in function.signature.input_arg}
        graph.inputs = [graph.insert(node).output() for node in arguments.values()]

        def tensor(name: str) -> Tensor:
            """A function's tensors go by "node:output:index", where the output is one that the op declares."""
            node_name, *rest = name.split(":")
            if len(rest) < 2 and node_name in arguments:
                return arguments[node_name].output()
            node = graph.node(node_name)
            output, index = [*rest, "0", "0"][:2]
            return node.output(self._first_index(node, output) + graph.tensor(f"{node_name}:{index}").index)

        _add_nodes(graph, function.node_def, tensor, arguments)
        graph.outputs = [tensor(function.ret.get(arg.name, "")) for arg in function.signature.output_arg]
        graph.targets = [graph.node(name) for _, name in sorted(function.control_ret.items())]
        _recover_contexts(graph)
        return graph

    def _first_index(self, node: Node, output: str) -> int:
        definition = self.definitions.get(node.op)
        if definition is None:
            return first_output(node, output)
        names = [arg.name for arg in definition.signature.output_arg]
        return names.index(output) if output in names else 0


def _add_nodes(
    graph: Graph,
    node_defs: Iterable[protos.Message],
    tensor: Callable[[str], Tensor],
    arguments: dict[str, Node] | None = None,
) -> None:
    pairs = [
        (graph.insert(Node(graph, each.name, each.op, attrs=Attributes(each, graph), device=each.device)), each)
        for each in node_defs
    ]
    check_outputs(name for _, node_def in pairs for name in node_def.input)
    for node, node_def in pairs:
        for name in node_def.input:
            try:
                if name.startswith("^"):
                    node.control_inputs.append((arguments or {}).get(name[1:]) or graph.node(name[1:]))
                else:
                    node.inputs.append(tensor(name))
            except DataflowError as error:
                raise DataflowError(f"{node.name!r} has the dangling input {name!r}: {error}") from None
    check_graph(graph)


def _read_contexts(graph: Graph, meta: protos.Message) -> None:
    for collection, (kind, message) in COLLECTIONS.items():
        for data in meta.collection_def[collection].bytes_list.value if collection in meta.collection_def else ():
            count = len(graph.contexts)
            try:
                kind.from_proto(message.FromString(data), graph)
            except (DataflowError, DecodeError) as error:
                # Tools that prune a graph leave its collections alone.
                for broken in graph.contexts[count:]:
                    for node in filter(lambda node: broken.contains(node.context), graph.nodes.values()):
                        node.context = None
                del graph.contexts[count:]
                warnings.warn(
                    f"{graph.name}: a stored {collection} is found from the edges instead, because {error}",
                    stacklevel=5,
                )


def _recover_contexts(graph: Graph) -> None:
    """TensorFlow takes a tensor that a context does not list for one from outside, so unread ones are listed too."""
    recover(graph)
    for node in graph.nodes.values() if graph.contexts else ():
        if node.context and node.context.provenance == "recovered":
            node.context.values.update(f"{node.name}:{index}" for index in range(_output_count(node)))
    _mark_xla_regions(graph)


def _output_count(node: Node) -> int:
    if node.kind == "ControlTrigger" or not has_outputs(node):
        return 0
    stated = node.attrs.get(
        _OUTPUT_COUNTS.get(node.op, "Tout" if node.op.endswith(("Call", "If")) else "_output_shapes")
    )
    return stated if isinstance(stated, int) else len(stated or output_names(node.op)) or 1


def _mark_xla_regions(graph: Graph) -> None:
    """Give each XLA cluster a context at the top level, and one within each other context that has nodes of it."""

    @functools.cache
    def region(scope: str, outer: ControlFlowContext | None) -> XLAControlFlowContext:
        with graph.within(outer):
            context = XLAControlFlowContext(graph)
        context.name = scope
        return context

    for node in graph.nodes.values():
        if (scope := _xla_scope(node)) is not None:
            region(scope, None)
            node.context = region(scope, node.context)
            node.context.values.update(tensor.name for tensor in node.outputs)


def _xla_scope(node: Node) -> str | None:
    attrs = node.attrs
    if "_xla_compile_id" in attrs:
        return str(attrs["_xla_compile_id"])
    if any(key in attrs and attrs[key] is True for key in ("_XlaCompile", "_XlaMustCompile")):
        return str(attrs.get("_XlaScope", node.name))
    return None
