"""Loops. Each variable goes Enter, Merge, Switch, then round through NextIteration or out through Exit."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self

from loopgrad.dataflow.contexts import ControlFlowContext, unknown_fields
from loopgrad.dataflow.graph import DataflowError, Graph, Node, Shape, Tensor, check_reachable
from loopgrad.dataflow.scopes import is_within, prepend_scope, strip_scope
from loopgrad.protos import WhileContextDef

if TYPE_CHECKING:
    from loopgrad.dataflow.gradients import GradientLoopState


class WhileContext(ControlFlowContext):
    """A loop, which runs in a frame that has the context's name. Build it with `begin`, `test` and `end`, in turn.

    `pivot` is the LoopCond. `maximum_iterations` records a bound that the predicate already enforces.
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
        maximum_iterations: Tensor | None = None,
    ) -> None:
        if not isinstance(parallel_iterations, int) or parallel_iterations < 1:
            raise DataflowError(f"parallel_iterations must be a positive integer, not {parallel_iterations!r}")
        super().__init__(graph, graph.unique_name(graph.scoped(name)))
        self.parallel_iterations = parallel_iterations
        self.swap_memory = swap_memory
        self.maximum_iterations = maximum_iterations
        self.pivot: Tensor | None = None
        self.pivot_for_pred: Tensor | None = None
        self.pivot_for_body: Tensor | None = None
        self.loop_enters: list[Tensor] = []
        self.loop_exits: list[Tensor] = []
        self._back_prop = back_prop
        self._gradient_loop_state: GradientLoopState | None = None
        self._merges: list[Node] = []
        self._switches: list[Node] = []
        self._imported_controls: dict[Node, Node] = {}
        self._stored = WhileContextDef()

    @property
    def control_pivot(self) -> Tensor | None:
        return self.pivot_for_body or self.pivot_for_pred

    @property
    def back_prop(self) -> bool:
        return self._back_prop

    @property
    def gradient_loop_state(self) -> GradientLoopState | None:
        return self._gradient_loop_state

    @gradient_loop_state.setter
    def gradient_loop_state(self, state: GradientLoopState) -> None:
        self._gradient_loop_state = state

    def while_context(self, stop_context: ControlFlowContext | None = None) -> WhileContext:
        return self

    def begin(
        self, initial: Sequence[Tensor], shapes: Sequence[Shape | None] | None = None, after: Iterable[Node] = ()
    ) -> list[Tensor]:
        """Bring the variables in, and give them as the predicate sees them.

        `shapes` are the shapes that hold in every iteration. The loop does not start before the nodes in `after`.
        """
        if self.loop_enters or not initial:
            raise DataflowError(f"the loop {self.name!r} must begin once, with at least one variable")
        for position, tensor in enumerate(initial):
            check_reachable(tensor, self.outer_context)
            enter = self._add_enter(self._from_outer(tensor), is_constant=False)
            enter.output().shape = shapes[position] if shapes else tensor.shape
            self._gate_in_outer(enter, after)
            self.loop_enters.append(enter.output())
            self._merges.append(self._add_boundary("Merge", [enter.output()], outputs=2))
        self.pivot_for_pred = self._merges[0].output()
        return [merge.output() for merge in self._merges]

    def test(self, pred: Tensor) -> list[Tensor]:
        """Go on while `pred` holds, and give the variables as the body sees them."""
        if not self._merges or self.pivot:
            raise DataflowError(f"the loop {self.name!r} must be given one predicate, after it has begun")
        self.pivot = self._add_inside("LoopCond", pred)
        self._switches = [self._add_boundary("Switch", [merge.output(), self.pivot], 2) for merge in self._merges]
        variables = [self._add_boundary("Identity", [switch.output(1)]).output() for switch in self._switches]
        self.pivot_for_body = variables[0]
        return variables

    def end(self, following: Sequence[Tensor]) -> list[Tensor]:
        """Close the loop with the variables' next values, and give their last."""
        if not self._switches or self.loop_exits:
            raise DataflowError(f"the loop {self.name!r} must end once, after it has been given a predicate")
        if len(following) != len(self._merges):
            raise DataflowError(f"{self.name!r} has {len(self._merges)} variables, but its body gives {len(following)}")
        for merge, tensor in zip(self._merges, following, strict=True):
            merge.inputs.append(self._add_inside("NextIteration", tensor))
        self.loop_exits = [self._add_boundary("Exit", [switch.output(0)]).output() for switch in self._switches]
        return self.exit_result(self.loop_exits)

    def build(
        self, cond: Callable[..., Tensor], body: Callable[..., Sequence[Tensor]], initial: Sequence[Tensor]
    ) -> list[Tensor]:
        """Build the whole loop from two functions of its variables."""
        with self:
            return self.end(body(*self.test(cond(*self.begin(initial)))))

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
        proto.pivot_for_body_name = name(self.pivot_for_body)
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
        context.name = prepend_scope(proto.context_name, import_scope)
        context.pivot, context.pivot_for_pred, context.pivot_for_body = pivots
        context.loop_enters, context.loop_exits = enters, exits
        for node in context._read_common(proto, import_scope):
            # The same graph may be imported twice, and the copies must not share a frame.
            if import_scope and node.kind == "Enter":
                node.attrs["frame_name"] = context.name
        return context
