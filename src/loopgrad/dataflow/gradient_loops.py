"""What ties the loop that computes a gradient to the loop that it reverses (Yu et al., section 5.1)."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from loopgrad import ir
from loopgrad.dataflow import formulas
from loopgrad.dataflow.contexts import ControlFlowContext, gating
from loopgrad.dataflow.graph import Node, Tensor, home, reachable
from loopgrad.dataflow.lineage import Lineage
from loopgrad.dataflow.loops import WhileContext

# The name that TensorFlow gives the Exit of a forward loop's counter.
FORWARD_COUNT = "f_count"


class Stack(NamedTuple):
    """A history: as the forward loop's body sees it growing, and as the gradient loop reads it."""

    forward: Tensor
    gradient: Tensor


@dataclass(eq=False)
class GradientLoopState:
    """Making one marks `gradient_context` as the reverse of `forward_context`.

    The indices are the two loops' counters, as their bodies see them, and `trip_count` is the forward one's last value.
    Trips overlap, so each push and pop waits for its loop's counter, and the counter's next value waits for them all.
    """

    forward_context: WhileContext
    gradient_context: WhileContext
    forward_index: Tensor | None = None
    gradient_index: Tensor | None = None
    trip_count: Tensor | None = None
    stacks: list[Stack] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.gradient_context.gradient_loop_state = self
        # What each counter's next value waits for. A ControlTrigger also fires after a branch that was not taken.
        self._triggers: dict[WhileContext, Node] = {}

    @property
    def outer_state(self) -> GradientLoopState | None:
        """The state of the gradient loop that holds this one."""
        outer = self.gradient_context.outer_context
        return outer.gradient_loop_state if outer else None

    @property
    def _enclosing(self) -> GradientLoopState | None:
        """The outer state, if it reverses the loop that holds the forward one."""
        outer, around = self.outer_state, self.forward_context.outer_context
        return outer if outer and around and around.while_context() is outer.forward_context else None

    def count_forward(self) -> Tensor:
        """Give the forward loop its counter, and give the number of its trips."""
        forward, outer = self.forward_context, self._enclosing
        with forward.outside():
            zero = forward.graph.constant(np.int64(0))
        counter = forward.add_counter(zero, _nodes(outer.forward_index) if outer else [], FORWARD_COUNT)
        self.forward_index, self.trip_count = counter.current, counter.final
        counter.advance.control_inputs.append(self._add_trigger(forward, counter.current))
        if outer:
            outer.await_forward(counter.final.node)
        return counter.final

    def build(self, trips: Tensor, initial: Sequence[Tensor], body: Callable[..., Sequence[Tensor]]) -> list[Tensor]:
        """Build the gradient loop, which counts down from `trips`, and give its variables' last values."""
        loop, outer = self.gradient_context, self._enclosing
        with loop:
            shapes = [(), *[None] * len(initial)]
            left, *_ = loop.begin([trips, *initial], shapes, _nodes(outer.gradient_index) if outer else [])
            index, *variables = loop.test(formulas.at_least(left, formulas.ones_like(left)))
            self.gradient_index, trigger = index, self._add_trigger(loop, index)
            fewer = formulas.subtract(index, formulas.ones_like(index))
            done, *final = loop.end([fewer, *body(*variables)])
        left.node.inputs[1].node.control_inputs.append(trigger)
        if outer:
            outer._triggers[outer.gradient_context].control_inputs.append(done.node)
        return final

    def await_forward(self, node: Node) -> None:
        """Count no forward trip before this node of it has run."""
        self._triggers[self.forward_context].control_inputs.append(node)

    def recall(self, tensor: Tensor, reader: ControlFlowContext) -> Tensor:
        """A tensor of the forward loop, as the trip being reversed computed it. `reader` reverses its context.

        The stack lies on the tensor's device, and outside all the loops that are reversed.
        """
        graph, writer, outermost = tensor.graph, gating(home(tensor)), self
        while outer := outermost._enclosing:
            outermost = outer
        assert writer is not None
        with self.gradient_context.colocated_with(tensor.node):
            with outermost.forward_context.outside():
                stack = _add(formulas.NewStack(), [graph.constant(np.int32(-1))], [])
            with writer:
                push = _add(formulas.Push(), [stack.output(), tensor], _nodes(self.forward_index))
            with reader:
                pop = _add(formulas.Pop(), [stack.output()], _nodes(self.gradient_index))
        self.await_forward(push)
        self._triggers[self.gradient_context].control_inputs.append(pop)
        self.stacks.append(Stack(push.inputs[0], pop.inputs[0]))
        pop.output().dtype, pop.output().shape = tensor.dtype, tensor.shape
        return pop.output()

    def _add_trigger(self, loop: WhileContext, index: Tensor) -> Node:
        with loop:
            self._triggers[loop] = loop.graph.add_node("ControlTrigger", outputs=0, control_inputs=[index.node])
        return self._triggers[loop]


def _nodes(tensor: Tensor | None) -> list[Node]:
    return [tensor.node] if tensor else []


def _add(kernel: formulas.NewStack | formulas.Push | formulas.Pop, inputs: list[Tensor], after: list[Node]) -> Node:
    return inputs[0].graph.add_node(kernel.op, inputs, control_inputs=after, kernel=kernel)


def histories(forward: ir.Loop, reverse: ir.Loop, earlier: Lineage) -> Iterator[tuple[ir.Value, ir.Value]]:
    """Each array that the forward loop fills and the reverse loop reads, as the bodies of the two see it."""
    carried = dict(zip(forward.final, forward.carry, strict=True))
    for captured in reverse.body.captures:
        # A nested loop's stack is threaded through the loops and branches around it.
        versions = reachable([captured], lambda array: () if array in carried else earlier.get(array, ()))
        yield from ((carried[array], captured) for array in versions if array.shape and array in carried)
