"""Loops. Each variable goes Enter, Merge, Switch, then round through NextIteration or out through Exit."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from loopgrad.dataflow import formulas
from loopgrad.dataflow.contexts import ControlFlowContext, gating, unknown_fields
from loopgrad.dataflow.graph import DataflowError, Graph, Node, Shape, Tensor, check_reachable, origin
from loopgrad.dataflow.scopes import is_within, prepend_scope, strip_scope
from loopgrad.protos import WhileContextDef

if TYPE_CHECKING:
    from loopgrad.dataflow.gradient_loops import GradientLoopState


class Counter(NamedTuple):
    """A variable that counts a loop's trips: as the predicate sees it, as the body does, and after the loop."""

    head: Tensor
    current: Tensor
    final: Tensor

    @property
    def advance(self) -> Node:
        """What this node waits for has happened before the next trip is counted."""
        return self.head.node.inputs[1].node


class WhileContext(ControlFlowContext):
    """A loop, which runs in a frame that has the context's name. Build it with `begin`, `test` and `end`, in turn.

    `pivot` is the LoopCond. The four settings may be changed at any time, also on a loop that was loaded.
    """

    proto_field = "while_ctxt"

    def __init__(
        self,
        graph: Graph,
        name: str = "while",
        *,
        parallel_iterations: int = 10,
        back_prop: bool = True,
        swap_memory: bool = False,
        maximum_iterations: Tensor | int | None = None,
    ) -> None:
        self._parallel_iterations = _checked_width(parallel_iterations)
        self._maximum_iterations = _checked_bound(graph, maximum_iterations)
        self._back_prop, self._swap_memory = bool(back_prop), bool(swap_memory)
        super().__init__(graph, graph.unique_name(graph.scoped(name)))
        self.pivot: Tensor | None = None
        self.pivot_for_pred: Tensor | None = None
        self.pivot_for_body: Tensor | None = None
        self.loop_enters: list[Tensor] = []
        self.loop_exits: list[Tensor] = []
        self._gradient_loop_state: GradientLoopState | None = None
        self._merges: list[Node] = []
        self._switches: list[Node] = []
        self._imported_controls: dict[Node, Node] = {}
        self._stored = WhileContextDef()

    @property
    def control_pivot(self) -> Tensor | None:
        # A pruned graph may have lost its pivot, and a control edge from a Switch is live after the last trip too.
        if self.pivot_for_body and self.pivot_for_body.node.kind == "Switch":
            self.pivot_for_body = self._add_boundary("Identity", [self.pivot_for_body]).output()
        return self.pivot_for_body or self.pivot_for_pred

    @property
    def gradient_loop_state(self) -> GradientLoopState | None:
        return self._gradient_loop_state

    @gradient_loop_state.setter
    def gradient_loop_state(self, state: GradientLoopState) -> None:
        self._gradient_loop_state = state

    def while_context(self, stop_context: ControlFlowContext | None = None) -> WhileContext:
        return self

    # Settings.

    @property
    def parallel_iterations(self) -> int:
        return self._parallel_iterations

    @parallel_iterations.setter
    def parallel_iterations(self, width: int) -> None:
        self._parallel_iterations = _checked_width(width)
        for node in self._entries():
            node.attrs["parallel_iterations"] = self._parallel_iterations
        self.graph.revision += 1

    @property
    def back_prop(self) -> bool:
        """If false, the loop's results are constants to every derivative."""
        return self._back_prop

    @back_prop.setter
    def back_prop(self, wanted: bool) -> None:
        self._back_prop = bool(wanted)
        self._changed("back_prop")

    @property
    def swap_memory(self) -> bool:
        return self._swap_memory

    @swap_memory.setter
    def swap_memory(self, wanted: bool) -> None:
        self._swap_memory = bool(wanted)
        self._changed("swap_memory")

    @property
    def maximum_iterations(self) -> Tensor | None:
        """An integer scalar from outside the loop. The predicate is made to fail after so many trips."""
        return self._maximum_iterations

    @maximum_iterations.setter
    def maximum_iterations(self, most: Tensor | int | None) -> None:
        pred = self._unbounded(self.pivot) if self.pivot else None
        with self.outside():
            bound = _checked_bound(self.graph, most)
        if bound:
            check_reachable(bound, self.outer_context)
        if self.pivot and pred:
            self.pivot.node.inputs[0] = pred
        self._maximum_iterations = bound
        self._enforce_bound()

    def note_bound(self, bound: Tensor) -> None:
        """Record a `maximum_iterations` that the finished predicate already enforces."""
        self._maximum_iterations = bound

    def _changed(self, setting: str) -> None:
        self.graph.revision += 1

    def _entries(self) -> list[Node]:
        """The nodes that hold `parallel_iterations`."""
        return [node for node in self.graph.nodes.values() if node.kind == "Enter" and gating(node.context) is self]

    def _enforce_bound(self) -> None:
        if self.pivot and (bound := self._maximum_iterations):
            with self.outside():
                zero = formulas.zeros_like(bound)
            counter = self.add_counter(zero)
            with self.predicate():
                within = formulas.less(counter.head, bound)
                self.pivot.node.inputs[0] = formulas.both(within, self.pivot.node.inputs[0])

    def _unbounded(self, pivot: Tensor) -> Tensor:
        """The predicate without its test of the present bound, which has the form that TensorFlow gives it too."""
        pred = pivot.node.inputs[0]
        if (bound := self._maximum_iterations) is None:
            return pred
        test = pred.node.inputs[0].node if pred.node.op == "LogicalAnd" else None
        if test and test.op == "Less" and origin(test.inputs[1]) is origin(bound):
            return pred.node.inputs[1]
        raise DataflowError(f"the bound of the loop {self.name!r} cannot be told from the rest of its predicate")

    # Building.

    def begin(
        self, initial: Sequence[Tensor], shapes: Sequence[Shape | None] | None = None, after: Iterable[Node] = ()
    ) -> list[Tensor]:
        """Bring the variables in, and give them as the predicate sees them.

        `shapes` are the shapes that hold in every iteration. The loop does not start before the nodes in `after`.
        """
        if self.loop_enters or not initial:
            raise DataflowError(f"the loop {self.name!r} must begin once, with at least one variable")
        shapes = shapes or [tensor.shape for tensor in initial]
        self._merges = [self._add_head(tensor, shape, after) for tensor, shape in zip(initial, shapes, strict=True)]
        self.pivot_for_pred = self._merges[0].output()
        return [merge.output() for merge in self._merges]

    def test(self, pred: Tensor) -> list[Tensor]:
        """Go on while `pred` holds, and give the variables as the body sees them."""
        if not self._merges or self.pivot:
            raise DataflowError(f"the loop {self.name!r} must be given one predicate, after it has begun")
        self.pivot = self._add_inside("LoopCond", pred)
        self._switches = [self.add_switch(merge) for merge in self._merges]
        variables = [self._add_boundary("Identity", [switch.output(1)]).output() for switch in self._switches]
        self.pivot_for_body = variables[0]
        self._enforce_bound()
        return variables

    def end(self, following: Sequence[Tensor]) -> list[Tensor]:
        """Close the loop with the variables' next values, and give their last."""
        if not self._switches or self._merges[0].is_loop_merge:
            raise DataflowError(f"the loop {self.name!r} must end once, after it has been given a predicate")
        if len(following) != len(self._merges):
            raise DataflowError(f"{self.name!r} has {len(self._merges)} variables, but its body gives {len(following)}")
        for merge, tensor in zip(self._merges, following, strict=True):
            merge.inputs.append(self._add_inside("NextIteration", tensor))
        return [self.add_exit(switch) for switch in self._switches]

    def build(
        self, cond: Callable[..., Tensor], body: Callable[..., Sequence[Tensor]], initial: Sequence[Tensor]
    ) -> list[Tensor]:
        """Build the whole loop from two functions of its variables."""
        with self:
            return self.end(body(*self.test(cond(*self.begin(initial)))))

    def add_counter(self, first: Tensor, after: Iterable[Node] = (), name: str = "count") -> Counter:
        """Give a loop that has its predicate one more variable, which goes up by one from `first`."""
        merge = self._add_head(first, (), after)
        switch = self.add_switch(merge)
        index = self._add_boundary("Identity", [switch.output(1)]).output()
        with self:
            merge.inputs.append(self._add_inside("NextIteration", formulas.add(index, formulas.ones_like(index))))
        return Counter(merge.output(), index, self.add_exit(switch, name))

    def add_switch(self, merge: Node) -> Node:
        assert self.pivot is not None
        return self._add_boundary("Switch", [merge.output(), self.pivot], 2)

    def add_exit(self, switch: Node, name: str = "Exit") -> Tensor:
        self.loop_exits.append(self._add_boundary("Exit", [switch.output(0)], name=name).output())
        return self.exit_result(self.loop_exits[-1:])[0]

    @contextmanager
    def predicate(self) -> Iterator[None]:
        """Add nodes that also run when the predicate fails, to a loop that has its body."""
        body, self.pivot_for_body = self.pivot_for_body, None
        try:
            with self:
                yield
        finally:
            self.pivot_for_body = body

    def _add_head(self, first: Tensor, shape: Shape | None, after: Iterable[Node]) -> Node:
        check_reachable(first, self.outer_context)
        enter = self._add_enter(self._from_outer(first), is_constant=False)
        enter.output().shape = shape
        self._gate_in_outer(enter, after)
        self.loop_enters.append(enter.output())
        return self._add_boundary("Merge", [enter.output()], outputs=2)

    def import_control(self, source: Node) -> Node:
        """A control edge cannot enter a frame, so it is carried in by a constant that waits for its source."""
        if source not in self._imported_controls:
            with self.outside():
                signal = self.graph.constant(True)
                self._gate_in_outer(signal.node, [source])
            self._imported_controls[source] = self.add_value(signal).node
        return self._imported_controls[source]

    def _bring_in(self, tensor: Tensor) -> Tensor:
        return self._add_enter(tensor, is_constant=True).output()

    def _gates(self, source: Node) -> bool:
        # An invariant is live in the last iteration too, in which only the predicate is to run.
        return super()._gates(source) and not source.is_constant_enter

    def _add_enter(self, tensor: Tensor, is_constant: bool) -> Node:
        frame: dict[str, Any] = {"frame_name": self.name, "parallel_iterations": self.parallel_iterations}
        return self._add_boundary("Enter", [tensor], is_constant=is_constant, **frame)

    def _gate_in_outer(self, node: Node, after: Iterable[Node]) -> None:
        """Give a node whose inputs are the outer context's the control inputs that it would have there."""
        outer = self.outer_context
        node.control_inputs += [outer._add_control_input(source) if outer else source for source in after]
        if outer and (pivot := outer.control_pivot) and any(x.node.is_constant_enter for x in node.inputs):
            node.control_inputs.append(pivot.node)

    def _add_inside(self, op: str, tensor: Tensor) -> Tensor:
        with self:
            return self.graph.add_node(op, [tensor]).output()

    def to_proto(self, export_scope: str | None = None) -> Any:
        if not is_within(self.name, export_scope):
            return None
        if self.pivot is None:
            raise DataflowError(f"the loop {self.name!r} has no predicate yet")

        def name(tensor: Tensor | None) -> str:
            return strip_scope(tensor.name, export_scope) if tensor else ""

        proto = unknown_fields(self._stored)
        proto.parallel_iterations = self.parallel_iterations
        proto.back_prop = self.back_prop
        proto.swap_memory = self.swap_memory
        proto.maximum_iterations_name = name(self.maximum_iterations)
        proto.pivot_name = name(self.pivot)
        proto.pivot_for_pred_name = name(self.pivot_for_pred)
        proto.pivot_for_body_name = name(self.pivot_for_body and self.control_pivot)
        proto.loop_enter_names.extend(map(name, self.loop_enters))
        proto.loop_exit_names.extend(map(name, self.loop_exits))
        self._write_common(proto, export_scope)
        return proto

    @classmethod
    def from_proto(cls, proto: Any, graph: Graph, import_scope: str | None = None) -> Self:
        def tensor(name: str) -> Tensor:
            return graph.tensor(prepend_scope(name, import_scope))

        pivots = [tensor(name) for name in (proto.pivot_name, proto.pivot_for_pred_name, proto.pivot_for_body_name)]
        enters, exits = list(map(tensor, proto.loop_enter_names)), list(map(tensor, proto.loop_exit_names))
        context = cls(
            graph,
            parallel_iterations=proto.parallel_iterations,
            back_prop=proto.back_prop,
            swap_memory=proto.swap_memory,
            maximum_iterations=tensor(proto.maximum_iterations_name) if proto.maximum_iterations_name else None,
        )
        context.name = graph.reserve(prepend_scope(proto.context_name, import_scope))
        context.pivot, context.pivot_for_pred, context.pivot_for_body = pivots
        context.loop_enters, context.loop_exits = enters, exits
        for node in context._read_common(proto, import_scope):
            # The same graph may be imported twice, and the copies must not share a frame.
            if import_scope and node.kind == "Enter":
                node.attrs["frame_name"] = context.name
        return context


def _checked_width(width: int) -> int:
    if not isinstance(width, int | np.integer) or width < 1:
        raise DataflowError(f"parallel_iterations must be a positive integer, not {width!r}")
    return int(width)


def _checked_bound(graph: Graph, most: Tensor | int | None) -> Tensor | None:
    if isinstance(most, int | np.integer):
        return graph.constant(most, graph.scoped("maximum_iterations"))
    if most is None or (
        isinstance(most, Tensor) and not most.shape and np.dtype(int if most.dtype is None else most.dtype).kind in "iu"
    ):
        return most
    raise DataflowError(f"maximum_iterations must be an integer, or a tensor that holds one, not {most!r}")
