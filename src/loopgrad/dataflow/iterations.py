"""The executor's state: the loops that are running, and the tokens in each of their iterations.

An iteration is retired once it is the oldest and nothing in it is outstanding, and no more than `parallel_iterations`
exist at a time, so a loop's memory does not grow with its trips.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import Any

from loopgrad.dataflow.plans import DEAD, Layout, Step

Ready = deque[tuple[Step, "Iteration"]]
# A step's outputs, or None if they are all dead.
Outputs = Sequence[Any] | None


class Iteration:
    """`outstanding` counts its steps that are ready or running, its inner loops, and the Enters still to come."""

    __slots__ = ("activation", "children", "next", "number", "outstanding", "tokens", "waits")

    def __init__(self, activation: Activation, number: int) -> None:
        self.activation, self.number = activation, number
        self.tokens: list[Any] = [None] * activation.layout.slots
        self.waits = activation.layout.waits.copy()
        self.outstanding = 0
        self.next: Iteration | None = None
        self.children: dict[Layout, Activation] = {}

    @property
    def tag(self) -> tuple[int, ...]:
        parent = self.activation.parent
        return (*parent.tag, self.number) if parent else ()

    def accept(self, step: Step, slot: int, token: Any, ready: Ready) -> None:
        self.tokens[slot] = token
        self.waits[step.number] -= 1
        if not self.waits[step.number]:
            self.outstanding += 1
            # Tokens move as far as they can first, so that a computation finds its arrays free of other holders.
            if step.operation is None:
                ready.appendleft((step, self))
            else:
                ready.append((step, self))

    def child(self, enter: Step, ready: Ready) -> Activation:
        """The loop that an Enter leads into. The first Enter to come starts it."""
        assert enter.inner is not None
        if enter.inner not in self.children:
            self.outstanding += 1
            self.children[enter.inner] = Activation(enter.inner, self)
            self.children[enter.inner].start(ready).outstanding += enter.inner.enters
        return self.children[enter.inner]


def deliver(step: Step, outputs: Outputs, iteration: Iteration, ready: Ready) -> None:
    for output, user, slot in step.edges:
        iteration.accept(user, slot, DEAD if outputs is None else outputs[output], ready)
    for user, slot in step.control_edges:
        iteration.accept(user, slot, DEAD if outputs is None else None, ready)


class Activation:
    """One run of a loop, within an iteration of the frame around it."""

    def __init__(self, layout: Layout, parent: Iteration | None) -> None:
        self.layout, self.parent = layout, parent
        self.oldest: Iteration | None = None
        self.results: dict[Step, Outputs] = {}
        self._started = 0
        self._invariants: list[tuple[Step, Outputs]] = []
        self._newest: Iteration | None = None
        # What the newest iteration has given the next, for which there is no room yet.
        self._held: list[tuple[Step, Outputs]] = []

    def start(self, ready: Ready) -> Iteration:
        iteration = Iteration(self, self._started)
        self._started += 1
        if self._newest is not None:
            self._newest.next = iteration
        self.oldest, self._newest = self.oldest or iteration, iteration
        for step, outputs in (*self._invariants, *self._held):
            deliver(step, outputs, iteration, ready)
        self._held.clear()
        return iteration

    def enter(self, step: Step, outputs: Outputs, ready: Ready) -> Iteration:
        """Take in an Enter's token, and give the first iteration, which has waited for it."""
        first = self.oldest
        assert first is not None
        deliver(step, outputs, first, ready)
        if step.node.is_constant_enter:
            self._invariants.append((step, outputs))
            later: Iteration | None = first.next
            while later is not None:
                deliver(step, outputs, later, ready)
                later = later.next
        return first

    def carry(self, step: Step, outputs: Outputs, iteration: Iteration, ready: Ready) -> None:
        """Pass a token to the iteration after this one."""
        assert self.oldest is not None
        if iteration.next is not None:
            deliver(step, outputs, iteration.next, ready)
            return
        self._held.append((step, outputs))
        if self._started - self.oldest.number < self.layout.parallel_iterations:
            self.start(ready)

    def retire(self, ready: Ready) -> Iteration | None:
        """Drop the oldest iteration and give it, if it has finished."""
        finished = self.oldest
        if finished is None or finished.outstanding or self.parent is None:
            return None
        self.oldest = finished.next
        if self._held:
            self.start(ready)
        return finished

    def leave(self, ready: Ready) -> None:
        """Hand the results out, once every iteration has finished. An Exit that was never live is dead."""
        assert self.parent is not None
        del self.parent.children[self.layout]
        for step in self.layout.exits:
            deliver(step, self.results.pop(step, None), self.parent, ready)
        self._invariants.clear()
        self._newest = None
