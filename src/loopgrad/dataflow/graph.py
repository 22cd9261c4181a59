"""Dataflow graphs: named nodes joined by data and control edges, as in TensorFlow's GraphDef.

A node's `op` is a TensorFlow op name, unless the node has a `kernel` that says what it computes. Nodes are kept in the
order in which they were added, and every node is added through the context that is open on its graph.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from loopgrad.dataflow.edits import watched
from loopgrad.errors import LoopgradError
from loopgrad.notebook import drawn_in_notebooks

if TYPE_CHECKING:
    from loopgrad.dataflow.contexts import ControlFlowContext

Shape = tuple[int | None, ...]
T = TypeVar("T")


class DataflowError(LoopgradError, ValueError):
    """A dataflow graph is built or fed in a way that cannot run."""


@dataclass(eq=False, repr=False, slots=True)
class Tensor:
    """One output of a node. The dtype and the shape are None where they are not known."""

    node: Node
    index: int
    dtype: Any = None
    shape: Shape | None = None

    @property
    def name(self) -> str:
        return f"{self.node.name}:{self.index}"

    @property
    def graph(self) -> Graph:
        return self.node.graph

    def __repr__(self) -> str:
        return f"<Tensor {self.name}>"


@dataclass(eq=False, repr=False, slots=True)
class Node:
    """An operation. It runs once in each iteration of its frame, when its inputs and control inputs have arrived.

    `kernel` is an `ir.Graph` or a Python function, from the values of the inputs to those of the outputs. Its op, edges
    and attributes may be changed at any time.
    """

    graph: Graph
    name: str
    op: str
    inputs: list[Tensor] = field(default_factory=list)
    control_inputs: list[Node] = field(default_factory=list)
    attrs: MutableMapping[str, Any] = field(default_factory=dict)
    device: str = ""
    kernel: Any = None
    context: ControlFlowContext | None = None
    outputs: list[Tensor] = field(default_factory=list)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _MEANINGFUL and self.graph is not None:
            self.graph.revision += 1
            value = watched(value, self.graph)
        object.__setattr__(self, name, value)

    def output(self, index: int = 0) -> Tensor:
        """A file does not say how many outputs a node has, so they are made as they are asked for."""
        while len(self.outputs) <= index:
            self.outputs.append(Tensor(self, len(self.outputs)))
        return self.outputs[index]

    @property
    def kind(self) -> str:
        """The op, with the forms for reference variables, such as RefSwitch, taken as the plain ones."""
        return PLAIN_FORMS.get(self.op, self.op)

    @property
    def is_constant_enter(self) -> bool:
        """It brings a value into every iteration of a loop, not only into the first."""
        return self.kind == "Enter" and bool(self.attrs.get("is_constant"))

    @property
    def is_loop_merge(self) -> bool:
        """It is the head of a loop's variable."""
        return self.kind == "Merge" and any(tensor.node.kind == "NextIteration" for tensor in self.inputs)

    @property
    def is_loop_switch(self) -> bool:
        return self.kind == "Switch" and self.inputs[1].node.kind == "LoopCond"

    @property
    def runs_on_xla(self) -> bool:
        return self.context is not None and self.context.xla_context is not None

    def __repr__(self) -> str:
        return f"<{self.op} {self.name}>"

    def __str__(self) -> str:
        sources = [tensor.name for tensor in self.inputs] + [f"^{node.name}" for node in self.control_inputs]
        return f"{self.name} = {self.op}({', '.join(sources)})" + (f" on {self.device}" if self.device else "")


_MEANINGFUL = frozenset({"op", "inputs", "control_inputs", "attrs", "device", "kernel"})
PLAIN_FORMS = {f"Ref{op}": op for op in ("Switch", "Merge", "Enter", "Exit", "NextIteration", "Identity")}
# Their first output is their first input, or for a Merge one of its inputs.
FORWARDING = ("Switch", "Merge", "Enter", "Exit", "NextIteration", "Identity", "LoopCond")
MAX_OUTPUTS = 1 << 20


@drawn_in_notebooks
class Graph:
    """Nodes by name, and the tree of contexts that describes their loops and branches.

    `inputs` and `outputs` are set where the graph stands for a function. `targets` are the nodes that must also run,
    for their effects. `revision` grows with every change to a node or to a context's settings.
    """

    def __init__(self, name: str = "graph") -> None:
        self.name, self.revision = name, 0
        self.nodes: dict[str, Node] = watched({}, self)
        self.contexts: list[ControlFlowContext] = []
        self.inputs: list[Tensor] = []
        self.outputs: list[Tensor] = []
        self.targets: list[Node] = []
        self.context: ControlFlowContext | None = None
        self.device = ""
        self._control_inputs: tuple[Node, ...] = ()
        self._name_counts: dict[str, int] = {}

    def node(self, name: str) -> Node:
        if name not in self.nodes:
            raise DataflowError(f"the graph has no node named {name!r}")
        return self.nodes[name]

    def tensor(self, name: str) -> Tensor:
        """The tensor called "node:index". A node's name alone means its first output."""
        node, _, index = name.partition(":")
        if index and not (index.isdecimal() and int(index) < MAX_OUTPUTS):
            raise DataflowError(f"{name!r} is not a tensor's name, which is a node's name, a colon and a small number")
        return self.node(node).output(int(index or 0))

    def may_have_gradient(self, tensor: Tensor) -> bool:
        """Whether it holds floating-point numbers, as far as is known."""
        return tensor.dtype is None or tensor.dtype.kind in "fc"

    def unique_name(self, wanted: str) -> str:
        """Reserve a name that no node or context has, by adding _1, _2 and so on."""
        name = wanted
        while name in self.nodes or name in self._name_counts:
            self._name_counts[wanted] = count = self._name_counts.get(wanted, 0) + 1
            name = f"{wanted}_{count}"
        self._name_counts[name] = 0
        return name

    def reserve(self, name: str) -> str:
        """Keep `unique_name` from giving a name that a file has chosen."""
        self._name_counts.setdefault(name, 0)
        return name

    def add_node(
        self,
        op: str,
        inputs: Sequence[Tensor] = (),
        *,
        name: str | None = None,
        outputs: int = 1,
        attrs: MutableMapping[str, Any] | None = None,
        control_inputs: Iterable[Node] = (),
        kernel: Any = None,
    ) -> Node:
        """Add a node in the open context, which brings in the inputs that come from outside it."""
        controls = list(dict.fromkeys([*control_inputs, *self._control_inputs]))
        node = self.make_node(op, inputs, name or self.scoped(op), outputs, self.context, attrs)
        node.control_inputs, node.kernel = controls, kernel
        with self.control_dependencies(None):
            if self.context is not None:
                self.context.add_op(node)
            else:
                sources: list[Tensor | Node] = [*inputs, *controls]
                for source in sources:
                    check_reachable(source, None)
        return self.insert(node)

    def make_node(
        self,
        op: str,
        inputs: Sequence[Tensor],
        name: str,
        outputs: int,
        context: ControlFlowContext | None,
        attrs: MutableMapping[str, Any] | None = None,
    ) -> Node:
        """A node that is not yet inserted, and whose inputs no context has seen."""
        for tensor in inputs:
            if not isinstance(tensor, Tensor):
                raise TypeError(f"an input of {op} must be a Tensor, not {tensor!r}; Graph.constant makes one")
            if tensor.graph is not self:
                raise DataflowError(f"{tensor.name} belongs to another graph")
        node = Node(self, self.unique_name(name), op, list(inputs), [], attrs or {}, self.device, context=context)
        node.outputs = [Tensor(node, index) for index in range(outputs)]
        if inputs and node.kind in FORWARDING:
            _forward_type(node)
        return node

    def insert(self, node: Node) -> Node:
        """Add a node exactly as it is, as a reader of files does. Its inputs may be filled in later."""
        if node.name in self.nodes:
            raise DataflowError(f"two nodes are named {node.name!r}")
        self.nodes[node.name] = node
        return node

    def scoped(self, name: str) -> str:
        return f"{self.context.name}/{name}" if self.context else name

    def placeholder(self, name: str, dtype: Any = None, shape: Shape | None = None) -> Tensor:
        tensor = self.add_node("Placeholder", name=name).output()
        tensor.dtype, tensor.shape = None if dtype is None else np.dtype(dtype), shape
        return tensor

    def constant(self, value: Any, name: str | None = None) -> Tensor:
        array = np.asarray(value)
        tensor = self.add_node("Const", name=name, attrs={"value": array}).output()
        tensor.dtype, tensor.shape = array.dtype, array.shape
        return tensor

    def identity(self, tensor: Tensor, name: str | None = None, after: Iterable[Node] = ()) -> Tensor:
        return self.add_node("Identity", [tensor], name=name, control_inputs=after).output()

    def apply(self, function: Callable[..., Any], *inputs: Tensor, name: str | None = None) -> Tensor:
        """Add a node whose one output is `function(*inputs)`. The function must not change its arguments.

        A gradient, a model and a file compile it, and then take what it reads from outside for constants.
        """
        name = name or self.scoped(getattr(function, "__name__", "function").strip("<>"))
        return self.add_node("Apply", inputs, name=name, kernel=function).output()

    @contextmanager
    def control_dependencies(self, nodes: Iterable[Node] | None) -> Iterator[None]:
        """Nodes added inside wait for these as well. None sets aside those of the enclosing blocks."""
        before = self._control_inputs
        self._control_inputs = () if nodes is None else (*before, *nodes)
        try:
            yield
        finally:
            self._control_inputs = before

    @contextmanager
    def within(self, context: ControlFlowContext | None) -> Iterator[None]:
        """Add nodes to this context for a while, or with None to the top level, whatever is open."""
        before, self.context = self.context, context
        try:
            yield
        finally:
            self.context = before

    @contextmanager
    def on_device(self, device: str) -> Iterator[None]:
        before, self.device = self.device, device
        try:
            yield
        finally:
            self.device = before

    def all_contexts(self) -> Iterator[ControlFlowContext]:
        """Every context, each before those nested in it."""
        pending = self.contexts[::-1]
        while pending:
            context = pending.pop()
            yield context
            pending += reversed(context.nested_contexts)

    def __str__(self) -> str:
        return "\n".join(map(str, self.nodes.values()))


def reachable(starts: Iterable[T], neighbours: Callable[[T], Iterable[T]]) -> list[T]:
    found = dict.fromkeys(starts)
    pending = list(found)
    while pending:
        for neighbour in neighbours(pending.pop()):
            if neighbour not in found:
                found[neighbour] = None
                pending.append(neighbour)
    return list(found)


def home(source: Tensor | Node) -> ControlFlowContext | None:
    """The context in which a node's outputs appear. An Exit belongs to its loop, but its output is outside."""
    node = source.node if isinstance(source, Tensor) else source
    loop = node.context.while_context() if node.context and node.kind == "Exit" else None
    return loop.outer_context if loop else node.context


def origin(tensor: Tensor) -> Tensor:
    """The tensor that Switches, Identities and the Enters of invariants pass on as this one."""
    while tensor.node.is_constant_enter or (tensor.node.kind in ("Switch", "Identity") and tensor.node.kernel is None):
        tensor = tensor.node.inputs[0]
    return tensor


def check_reachable(source: Tensor | Node, user: ControlFlowContext | None) -> None:
    """A loop's tensors have a value in each iteration, so nothing outside the loop can read them."""
    context = home(source)
    loop = context.while_context() if context else None
    if loop is not None and not loop.contains(user):
        where = f"in {user.name!r}" if user else "outside it"
        raise DataflowError(
            f"{source.name!r} is computed inside the loop {loop.name!r} and cannot be used {where}. "
            "Make it a loop variable, and use the value that the loop gives back."
        )


def _forward_type(node: Node) -> None:
    first, *others = node.inputs if node.kind == "Merge" else node.inputs[:1]
    shape = first.shape
    for other in others:
        if shape is None or other.shape is None or len(other.shape) != len(shape):
            shape = None
        else:
            shape = tuple(ours if ours == theirs else None for ours, theirs in zip(shape, other.shape, strict=True))
    for tensor in node.outputs if node.kind == "Switch" else node.outputs[:1]:
        tensor.dtype, tensor.shape = first.dtype, shape
