"""What ties the loop that computes a gradient to the loop that it reverses."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from loopgrad import ir
from loopgrad.dataflow.graph import Tensor, reachable
from loopgrad.dataflow.lineage import Lineage
from loopgrad.dataflow.loops import WhileContext


class Stack(NamedTuple):
    """A history: as the forward loop's body sees it growing, and as the gradient loop reads it."""

    forward: Tensor
    gradient: Tensor


@dataclass(eq=False)
class GradientLoopState:
    """Making one marks `gradient_context` as the reverse of `forward_context`.

    The indices are the two loops' counters, as their bodies see them, and `trip_count` is the forward one's last value.
    """

    forward_context: WhileContext
    gradient_context: WhileContext
    forward_index: Tensor | None = None
    gradient_index: Tensor | None = None
    trip_count: Tensor | None = None
    stacks: list[Stack] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.gradient_context.gradient_loop_state = self

    @property
    def outer_state(self) -> GradientLoopState | None:
        """The state of the gradient loop that holds this one."""
        outer = self.gradient_context.outer_context
        return outer.gradient_loop_state if outer else None


def histories(forward: ir.Loop, reverse: ir.Loop, earlier: Lineage) -> Iterator[tuple[ir.Value, ir.Value]]:
    """Each array that the forward loop fills and the reverse loop reads, as the bodies of the two see it."""
    carried = dict(zip(forward.final, forward.carry, strict=True))
    for captured in reverse.body.captures:
        # A nested loop's stack is threaded through the loops and branches around it.
        versions = reachable([captured], lambda array: () if array in carried else earlier.get(array, ()))
        yield from ((carried[array], captured) for array in versions if array.shape and array in carried)
