"""A GraphDef and the functions of its library, as dataflow graphs. The messages themselves are left as they are."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from typing import Any

from google.protobuf.message import DecodeError

from loopgrad import protos
from loopgrad.dataflow import CondContext, DataflowError, Graph, Node, Tensor, WhileContext, XLAControlFlowContext
from loopgrad.dataflow.contexts import ControlFlowContext
from loopgrad.tf.interpreter.registry import output_names
from loopgrad.tf.validation import FUNCTION_ATTRIBUTES, check_graph, check_outputs

_COLLECTIONS: dict[str, tuple[type[ControlFlowContext], Any]] = {
    "cond_context": (CondContext, protos.CondContextDef),
    "while_context": (WhileContext, protos.WhileContextDef),
}


class Attributes(MutableMapping[str, Any]):
    """A node's attributes, each decoded when it is first read, since most of a large graph is never run."""

    __slots__ = ("_decoded", "node_def")

    def __init__(self, node_def: protos.Message) -> None:
        self.node_def = node_def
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
        return self._decoded[key]

    def __contains__(self, key: object) -> bool:
        return key in self._decoded or key in self.node_def.attr

    def __setitem__(self, key: str, value: Any) -> None:
        self._decoded[key] = value

    def __delitem__(self, key: str) -> None:
        raise TypeError("a file's attributes cannot be removed")

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*sorted(self.node_def.attr), *self._decoded]))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def from_meta_graph(meta: protos.Message, name: str) -> Graph:
    graph = Graph(name)
    _add_nodes(graph, meta.graph_def.node, graph.tensor)
    _read_contexts(graph, meta)
    _mark_xla_regions(graph)
    return graph


class Library:
    """The functions that a graph may call. Each one is made a graph when it is first needed."""

    def __init__(self, library: protos.Message) -> None:
        self.definitions = {function.signature.name: function for function in library.function}
        self._graphs: dict[str, Graph] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.definitions

    def __getitem__(self, name: str) -> Graph:
        if name not in self._graphs:
            if name not in self.definitions:
                raise DataflowError(f"the function {name!r} is called, and is not in the graph's library")
            try:
                self._graphs[name] = self._from_function(self.definitions[name])
            except DataflowError as error:
                raise DataflowError(f"in the function {name!r}, {error}") from None
        return self._graphs[name]

    def called_by(self, node: Node) -> dict[str, Graph]:
        """The functions that a node runs, by the attribute that names each."""
        if node.op in self:
            return {"f": self[node.op]}
        named: dict[str, Any] = {key: node.attrs[key] for key in FUNCTION_ATTRIBUTES if key in node.attrs}
        if isinstance(branches := node.attrs.get("branches"), list):
            named |= {f"branch {number}": branch for number, branch in enumerate(branches)}
        return {key: self[each.name] for key, each in named.items() if isinstance(each, protos.Function)}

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
        _mark_xla_regions(graph)
        return graph

    def _first_index(self, node: Node, output: str) -> int:
        definition = self.definitions.get(node.op)
        names = [arg.name for arg in definition.signature.output_arg] if definition else output_names(node.op)
        return names.index(output) if output in names else 0


def _add_nodes(
    graph: Graph,
    node_defs: Iterable[protos.Message],
    tensor: Callable[[str], Tensor],
    arguments: dict[str, Node] | None = None,
) -> None:
    pairs = [
        (graph.insert(Node(graph, each.name, each.op, attrs=Attributes(each), device=each.device)), each)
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
    for collection, (kind, message) in _COLLECTIONS.items():
        for data in meta.collection_def[collection].bytes_list.value if collection in meta.collection_def else ():
            count = len(graph.contexts)
            try:
                kind.from_proto(message.FromString(data), graph)
            except (DataflowError, DecodeError) as error:
                # Tools that prune a graph leave its collections alone.
                del graph.contexts[count:]
                warnings.warn(f"{graph.name}: a stored {collection} is left out, because {error}", stacklevel=5)


def _mark_xla_regions(graph: Graph) -> None:
    """Give the nodes of each XLA cluster a context, within the one that they have."""
    regions: dict[tuple[str, ControlFlowContext | None], XLAControlFlowContext] = {}
    for node in graph.nodes.values():
        scope = _xla_scope(node)
        if scope is None:
            continue
        if (scope, node.context) not in regions:
            graph.context = node.context
            regions[scope, node.context] = XLAControlFlowContext(graph)
            regions[scope, node.context].name, graph.context = scope, None
        node.context = regions[scope, node.context]
        node.context.values.update(tensor.name for tensor in node.outputs)


def _xla_scope(node: Node) -> str | None:
    attrs = node.attrs
    if "_xla_compile_id" in attrs:
        return str(attrs["_xla_compile_id"])
    if any(key in attrs and attrs[key] is True for key in ("_XlaCompile", "_XlaMustCompile")):
        return str(attrs.get("_XlaScope", node.name))
    return None
