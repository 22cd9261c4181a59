"""What every control-flow context shares: its place in the tree, the tensors that it knows, and their proto.

A context is opened on a graph. Each node added meanwhile passes through `add_op`, which leaves it reading only tensors
that are live exactly when the context runs. See Yu et al., "Dynamic Control Flow in Large-Scale Machine Learning".
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from loopgrad.dataflow.graph import DataflowError, Graph, Node, Tensor, check_reachable, home
from loopgrad.dataflow.scopes import prepend_scope, strip_scope
from loopgrad.protos import Message, ValuesDef

if TYPE_CHECKING:
    from loopgrad.dataflow.branches import CondContext
    from loopgrad.dataflow.gradient_loops import GradientLoopState


class ControlFlowContext(ABC):
    """A region of a graph, nested in the context that was open when it was made.

    `values` names the tensors that the context knows. `external_values` maps the name of each one from outside to the
    tensor that stands for it inside. `provenance` tells whether it was built here, read from a file's collection, or
    recovered from the edges.
    """

    # The field of ControlFlowContextDef that holds this kind of context, if there is one.
    proto_field: ClassVar[str | None] = None
    # It stands for a node that calls functions, as TensorFlow 2's While and If do, and has no nodes of its own.
    is_functional: ClassVar[bool] = False
    _kinds: ClassVar[dict[str | None, type[ControlFlowContext]]] = {}

    def __init_subclass__(cls) -> None:
        cls._kinds.setdefault(cls.proto_field, cls)

    def __init__(self, graph: Graph, name: str) -> None:
        self.graph = graph
        self.name = name
        self.outer_context = graph.context
        self.nested_contexts: list[ControlFlowContext] = []
        self.values: set[str] = set()
        self.external_values: dict[str, Tensor] = {}
        self.provenance: Literal["built", "stored", "recovered"] = "built"
        self._entered_from: list[ControlFlowContext | None] = []
        self._colocations: list[tuple[Node, str, str]] = []
        self._stored: Any = None
        self._stored_values = ValuesDef()
        (graph.context.nested_contexts if graph.context else graph.contexts).append(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    # The place in the tree. Each kind of context overrides the answers that are its own.

    @property
    def control_pivot(self) -> Tensor | None:
        """A tensor that is live exactly when the ops now being added should run."""
        return self.outer_context.control_pivot if self.outer_context else None

    @property
    def back_prop(self) -> bool:
        """Whether the enclosing loop can be differentiated. False outside any loop, as in TensorFlow."""
        return self.outer_context.back_prop if self.outer_context else False

    @property
    def gradient_loop_state(self) -> GradientLoopState | None:
        """What ties the enclosing loop to its forward loop, if it computes a gradient."""
        return self.outer_context.gradient_loop_state if self.outer_context else None

    @property
    def cond_context(self) -> CondContext | None:
        """The innermost branch that is or holds this context."""
        return self.outer_context.cond_context if self.outer_context else None

    @property
    def xla_context(self) -> XLAControlFlowContext | None:
        """The innermost XLA region that is or holds this context."""
        return self.outer_context.xla_context if self.outer_context else None

    def while_context(self, stop_context: ControlFlowContext | None = None) -> Any:
        """The innermost loop that is or holds this context, or `stop_context` if that comes first."""
        if self is stop_context:
            return self
        return self.outer_context.while_context(stop_context) if self.outer_context else None

    def contains(self, other: ControlFlowContext | None) -> bool:
        while other is not None and other is not self:
            other = other.outer_context
        return other is self

    # Opening and closing.

    def enter(self) -> None:
        self._entered_from.append(self.graph.context)
        self.graph.context = self

    def exit(self) -> None:
        if self.graph.context is not self:
            raise DataflowError(f"{self.name!r} cannot be exited, because it is not the innermost open context")
        self.graph.context = self._entered_from.pop()

    def __enter__(self) -> Self:
        self.enter()
        return self

    def __exit__(self, *exception: object) -> None:
        self.exit()

    def outside(self) -> AbstractContextManager[None]:
        """Add nodes to the outer context for a while."""
        return self.graph.within(self.outer_context)

    def enter_gradient_colocation(self, op: Node, gradient_uid: str = "") -> None:
        """Until the matching exit, new nodes are the gradient of `op` and go to its device."""
        self._colocations.append((op, gradient_uid, self.graph.device))
        self.graph.device = op.device

    def exit_gradient_colocation(self, op: Node, gradient_uid: str = "") -> None:
        if not self._colocations or self._colocations[-1][:2] != (op, gradient_uid):
            raise DataflowError(f"colocation with {op.name!r} is not the last one entered in {self.name!r}")
        self.graph.device = self._colocations.pop()[2]

    @contextmanager
    def colocated_with(self, op: Node) -> Iterator[None]:
        self.enter_gradient_colocation(op)
        try:
            yield
        finally:
            self.exit_gradient_colocation(op)

    # Building.

    def add_value(self, tensor: Tensor) -> Tensor:
        """The tensor that stands for this one inside the context."""
        if tensor.name in self.external_values:
            return self.external_values[tensor.name]
        check_reachable(tensor, self)
        if self.contains(home(tensor)):
            return tensor
        inner = self._bring_in(self._from_outer(tensor))
        self.values.add(tensor.name)
        self.external_values[tensor.name] = inner
        return inner

    def add_op(self, node: Node) -> None:
        """Make the node one of this context's: bring its inputs in, and tie it to the pivot if nothing else does."""
        node.inputs = [self.add_value(tensor) for tensor in node.inputs]
        node.control_inputs = [self._add_control_input(source) for source in node.control_inputs]
        sources = [*(tensor.node for tensor in node.inputs), *node.control_inputs]
        if not any(map(self._gates, sources)) and (pivot := self.control_pivot):
            node.control_inputs.append(pivot.node)
        self._adopt(node)

    def exit_result(self, results: Iterable[Tensor]) -> list[Tensor]:
        """Hand tensors out: the outer context takes them as they are, with no Switch or Enter of its own."""
        handed = list(results)
        for tensor in handed:
            check_reachable(tensor, self.outer_context)
        if self.outer_context:
            self.outer_context._record(handed)
        return handed

    @abstractmethod
    def _bring_in(self, tensor: Tensor) -> Tensor:
        """Carry a tensor of the outer context over the boundary."""

    def _gates(self, source: Node) -> bool:
        """Whether a node that waits for this one runs only when the context does."""
        return self.contains(home(source))

    def _add_control_input(self, source: Node) -> Node:
        check_reachable(source, self)
        loop = self.while_context()
        return source if loop is None or loop.contains(home(source)) else loop.import_control(source)

    def _from_outer(self, tensor: Tensor) -> Tensor:
        return self.outer_context.add_value(tensor) if self.outer_context else tensor

    def _add_boundary(self, op: str, inputs: Sequence[Tensor], outputs: int = 1, name: str = "", **attrs: Any) -> Node:
        """Add one of the context's own nodes, whose inputs are already the right ones."""
        node = self.graph.insert(self.graph.make_node(op, inputs, f"{self.name}/{name or op}", outputs, self, attrs))
        self._adopt(node)
        return node

    def _adopt(self, node: Node) -> None:
        node.context = self
        self._record(node.outputs)

    def _record(self, tensors: Sequence[Tensor]) -> None:
        self.values.update(tensor.name for tensor in tensors)

    # Protos.

    @abstractmethod
    def to_proto(self, export_scope: str | None = None) -> Any:
        """The context's message, with the scope taken off its names, or None if it lies outside that scope."""

    @classmethod
    @abstractmethod
    def from_proto(cls, proto: Any, graph: Graph, import_scope: str | None = None) -> Self:
        """Rebuild a context, and those nested in it, over a graph whose nodes have the scope before their names."""

    def to_values_def(self, export_scope: str | None = None) -> Any:
        values_def = unknown_fields(self._stored_values)
        # Names keep the order in which they were stored. TensorFlow sorts them, but before it strips a scope.
        stored = self._stored_values.values
        names = stored if self.values == set(stored) else sorted(self.values)
        values_def.values.extend(strip_scope(name, export_scope) for name in names)
        for name, tensor in self.external_values.items():
            values_def.external_values[strip_scope(name, export_scope)] = strip_scope(tensor.name, export_scope)
        return values_def

    def _write_common(self, proto: Any, export_scope: str | None) -> None:
        proto.context_name = strip_scope(self.name, export_scope)
        proto.values_def.CopyFrom(self.to_values_def(export_scope))
        for nested in filter(self._stores, storable(self.nested_contexts)):
            message = nested.to_proto(export_scope) or nested.to_proto()
            getattr(proto.nested_contexts.add(), nested.proto_field or "").CopyFrom(message)

    def _stores(self, nested: ControlFlowContext) -> bool:
        """A stored context gives back its message as it was, without what was found in it later."""
        if nested.is_functional:
            return self.is_functional
        return self.provenance != "stored" or nested.provenance != "recovered"

    def _read_values(self, values_def: Any, import_scope: str | None) -> list[Node]:
        """Take over the stored names, and give the nodes that they make this context's own."""
        self._stored_values = unknown_fields(values_def)
        self._stored_values.values.extend(prepend_scope(name, import_scope) for name in values_def.values)
        self.values = set(self._stored_values.values)
        self.external_values = {
            prepend_scope(outer, import_scope): self.graph.tensor(prepend_scope(inner, import_scope))
            for outer, inner in values_def.external_values.items()
        }
        names = (name.partition(":")[0] for name in self.values - self.external_values.keys())
        # Pruning a graph leaves its contexts naming nodes that are gone.
        nodes = [self.graph.nodes[name] for name in names if name in self.graph.nodes]
        for node in nodes:
            node.context = self
        return nodes

    def _read_common(self, proto: Any, import_scope: str | None) -> list[Node]:
        self._stored, self.provenance = unknown_fields(proto), "stored"
        nodes = self._read_values(proto.values_def, import_scope)
        with self:
            for nested in proto.nested_contexts:
                context_from_proto(nested, self.graph, import_scope)
        return [node for node in nodes if node.context is self]


class XLAControlFlowContext(ControlFlowContext):
    """Marks a region that XLA compiles as one computation. It gates nothing: tensors cross its boundary as they are."""

    def __init__(self, graph: Graph, name: str = "xla") -> None:
        super().__init__(graph, graph.unique_name(graph.scoped(name)))

    @property
    def xla_context(self) -> XLAControlFlowContext:
        return self

    def add_op(self, node: Node) -> None:
        if self.outer_context:
            self.outer_context.add_op(node)
        else:
            sources: list[Tensor | Node] = [*node.inputs, *node.control_inputs]
            for source in sources:
                check_reachable(source, None)
        self._adopt(node)

    def add_value(self, tensor: Tensor) -> Tensor:
        check_reachable(tensor, self)
        return self._bring_in(self._from_outer(tensor))

    def _bring_in(self, tensor: Tensor) -> Tensor:
        return tensor

    def _record(self, tensors: Sequence[Tensor]) -> None:
        super()._record(tensors)
        if self.outer_context:
            self.outer_context._record(tensors)

    def to_proto(self, export_scope: str | None = None) -> Any:
        return self.to_values_def(export_scope)

    @classmethod
    def from_proto(cls, proto: Any, graph: Graph, import_scope: str | None = None) -> Self:
        context = cls(graph, prepend_scope("xla", import_scope))
        context._read_values(proto, import_scope)
        return context


def context_from_proto(proto: Any, graph: Graph, import_scope: str | None = None) -> ControlFlowContext:
    """The branch or loop that a ControlFlowContextDef holds."""
    for field, message in proto.ListFields():
        return ControlFlowContext._kinds[field.name].from_proto(message, graph, import_scope)
    raise DataflowError("a ControlFlowContextDef holds neither a branch nor a loop")


def gating(context: ControlFlowContext | None) -> ControlFlowContext | None:
    """The innermost loop or branch that is or holds a context."""
    while isinstance(context, XLAControlFlowContext):
        context = context.outer_context
    return context


def storable(contexts: Iterable[ControlFlowContext]) -> Iterator[ControlFlowContext]:
    """The contexts as files hold them. Files have no place for an XLA context, so those inside it stand in."""
    for context in contexts:
        yield from [context] if context.proto_field else storable(context.nested_contexts)


def unknown_fields(message: Message) -> Any:
    """A copy with only the fields that our schema lacks, so that what a newer TensorFlow stored is kept."""
    rest = type(message)()
    rest.CopyFrom(message)
    for field, _ in message.ListFields():
        rest.ClearField(field.name)
    return rest
