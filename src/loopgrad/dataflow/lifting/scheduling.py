"""Orders the nodes of each frame so that those under one predicate form one branch, wherever the edges allow it.

Two conds may share a predicate, with the second waiting for something that follows the first, as a gradient does. Then
the predicate gets two branches, and what the second reads from the first is among the first one's exports.
"""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from loopgrad.dataflow.frames import ROOT, Frame
from loopgrad.dataflow.graph import DataflowError, Graph, Node, Tensor
from loopgrad.dataflow.lifting.forms import NotLiftable
from loopgrad.dataflow.lifting.frames import Frames
from loopgrad.dataflow.lifting.guards import DEEPEST, Choice, Facts, Guard
from loopgrad.dataflow.lifting.liveness import SWITCHES, Aliases, Arrival, Liveness, Unit
from loopgrad.dataflow.lifting.steps import Apply, Block, Branch, Deliver, Fetch, Loop, Plan, Variable, find_lifetimes

# These nodes compute nothing: the steps around them say all that they mean.
_STRUCTURE = {*SWITCHES, "Merge", "Enter", "Exit", "NextIteration", "ControlTrigger"}


def plan(graph: Graph, fetches: Sequence[Tensor], fed: Collection[Tensor], targets: Sequence[Node] = ()) -> Plan:
    """The program that computes `fetches` from `fed`, and runs `targets`."""
    frames = Frames(graph, [*fetches, *targets], fed)
    aliases = Aliases(frames)
    top = _Scheduler(frames, aliases, ROOT, {})
    steps = top.block(top.liveness.root)
    awaited = {*targets, *(source for node in frames.nodes for source in node.control_inputs)}
    made = Plan(steps, [top.fetch(tensor) for tensor in fetches], awaited)
    find_lifetimes(made)
    return made


class _Scheduler:
    """List scheduling, with a queue of ready units for each guard."""

    def __init__(self, frames: Frames, aliases: Aliases, frame: Frame, known: Facts) -> None:
        self.frames, self.aliases, self.frame, self.known = frames, aliases, frame, known
        self.liveness = Liveness(frames, aliases, frame, known)
        self.guards = {unit: guard for unit, guard in self.liveness.guards.items() if guard is not None}
        self.units = list(self.guards)
        self.users: dict[Unit, list[int]] = defaultdict(list)
        self.missing = [0] * len(self.units)
        # For each choice: the edges from outside that its units still wait for, and its units that are ready.
        self.blocked: Counter[Choice] = Counter()
        self.readiness: Counter[Choice] = Counter()
        self.ready: dict[Guard, list[int]] = defaultdict(list)
        self.offers: dict[Guard, list[tuple[int, int, int, Choice]]] = defaultdict(list)
        self.offered = 0
        for number, unit in enumerate(self.units):
            for source in filter(self.guards.__contains__, self.liveness.sources(unit)):
                self.users[source].append(number)
                self.missing[number] += 1
                self.blocked.update(self._entered(source, unit))
        for number, count in enumerate(self.missing):
            if not count:
                self._make_ready(number)

    def block(self, guard: Guard) -> Block:
        """All that can run now under this guard."""
        steps: Block = []
        ready, offers = self.ready[guard], self.offers[guard]
        while ready or offers:
            if ready:
                steps += self._take(self.units[heapq.heappop(ready)])
                continue
            _, number, _, choice = heapq.heappop(offers)
            if self.readiness[choice]:
                if len(self.known) + len(choice.arms[0].path) > DEEPEST:
                    raise NotLiftable(f"its loops and branches nest more than {DEEPEST} deep at {choice.pred.name!r}")
                arms = [self.block(arm) for arm in choice.arms]
                steps += [Branch(choice.pred, arms)] if choice.is_loop or any(arms) else []
                self._offer(choice, number)
        return steps

    def fetch(self, tensor: Tensor) -> Fetch:
        guard = self.liveness.of_tensor(tensor)
        if guard is None:
            raise DataflowError(f"{tensor.name!r} has no value: it is in a branch that is never taken")
        return Fetch(tensor, self.aliases.source(tensor), guard.facts)

    def _entered(self, source: Unit, user: Unit) -> Sequence[Choice]:
        """The choices that an edge goes into."""
        inner, outer = self.guards[user], self.guards[source]
        return () if inner is outer else [choice for choice in inner.path if choice not in outer.path]

    def _make_ready(self, number: int) -> None:
        guard = self.guards[self.units[number]]
        heapq.heappush(self.ready[guard], number)
        for choice in guard.path:
            self.readiness[choice] += 1
            if self.readiness[choice] == 1:
                self._offer(choice, number)

    def _offer(self, choice: Choice, number: int) -> None:
        """A choice that can run to its end goes before one that would be cut in two. A loop's body goes last."""
        if self.readiness[choice]:
            rank = 2 if choice.is_loop else int(self.blocked[choice] > 0)
            self.offered += 1
            heapq.heappush(self.offers[choice.outer], (rank, number, self.offered, choice))

    def _take(self, unit: Unit) -> Block:
        for choice in self.guards[unit].path:
            self.readiness[choice] -= 1
        for number in self.users.pop(unit, ()):
            self.missing[number] -= 1
            for choice in self._entered(unit, self.units[number]):
                self.blocked[choice] -= 1
                if not self.blocked[choice]:
                    self._offer(choice, number)
            if not self.missing[number]:
                self._make_ready(number)
        source = self.aliases.source
        if isinstance(unit, Arrival):
            return [Deliver(unit.merge, unit.position, source(unit.merge.inputs[unit.position]))]
        if isinstance(unit, Frame):
            return [_Scheduler(self.frames, self.aliases, unit, self.known | self.guards[unit].facts).loop()]
        return [] if unit.kind in _STRUCTURE else [Apply(unit, tuple(map(source, unit.inputs)))]

    def loop(self) -> Loop:
        """The frame as a loop, if it has the form of one."""
        steps = self.block(self.liveness.root)
        conditions = [step for step in steps if isinstance(step, Branch) and step.pred.node.kind == "LoopCond"]
        if not steps or conditions != steps[-1:] or self.frames.of[conditions[0].pred.node] != self.frame:
            raise NotLiftable(f"{self.frame} does not have one condition that decides on its whole body")
        [condition] = conditions
        nodes = [node for node in self.frames.members[self.frame] if node in self.guards]
        variables = [self._variable(node, condition.pred) for node in nodes if node.is_loop_merge]
        exits = [node for node in self.frames.members[self.frame] if node.kind == "Exit"]
        for node in exits:
            if node not in self.guards or self.guards[node].facts != {condition.pred: 0}:
                raise NotLiftable(f"{node.name!r} does not leave {self.frame} exactly when its condition fails")
        return Loop(
            name=self.frame.name,
            enter=self.frames.members[self.frame][0],
            variables=variables,
            header=steps[:-1],
            pred=condition.pred,
            body=condition.arms[1],
            epilogue=condition.arms[0],
            exits={node.output(): self.aliases.source(node.inputs[0]) for node in exits},
        )

    def _variable(self, merge: Node, pred: Tensor) -> Variable:
        ends = {tensor.node.kind: tensor.node for tensor in merge.inputs if tensor not in self.frames.fed}
        enter, back = ends.get("Enter"), ends["NextIteration"]
        guard = self.guards.get(back)
        is_plain = len(merge.inputs) == 2 and enter is not None and not enter.is_constant_enter
        if enter is None or not is_plain or guard is None or guard.facts not in ({}, {pred: 1}):
            raise NotLiftable(f"{merge.name!r} does not get one first value, and one more from each iteration")
        first, following = enter.inputs[0], back.inputs[0]
        moves = self.aliases.origin(following) is not merge.output()
        return Variable(merge, self.aliases.source(first), self.aliases.source(following), moves)
