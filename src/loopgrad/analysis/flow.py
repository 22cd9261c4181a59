"""Follows values forwards: to the ops that take them, and across the edges of branches and loops."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

from loopgrad import ir
from loopgrad.analysis.liveness import Liveness
from loopgrad.ir import Op, Region, Value


def reachable(starts: Iterable[Value], links: Mapping[Value, Iterable[Value]]) -> set[Value]:
    """The starts, and every value that following the links leads to."""
    reached = set(starts)
    pending = list(reached)
    while pending:
        for linked in links.get(pending.pop(), ()):
            if linked not in reached:
                reached.add(linked)
                pending.append(linked)
    return reached


class _Forked(Exception):
    """An array is used after the next version of it was made."""


class Flow:
    """The live part of a region. A use at a join is in `becomes` and `comes_from`, and any other is in `users`."""

    def __init__(self, region: Region) -> None:
        self.live = Liveness(region)
        self.ops = [op for op in region.walk() if op in self.live.ops]
        self.order = {op: position for position, op in enumerate(self.ops)}
        self.users: dict[Value, list[Op]] = defaultdict(list)
        joins = (join for op in self.ops if op.regions for join in op.primitive.joins(op))
        self.comes_from = {value: sources for value, sources in joins if value in self.live}
        self.becomes: dict[Value, list[Value]] = defaultdict(list)
        for value, sources in self.comes_from.items():
            for source in sources:
                self.becomes[source].append(value)
        for op in self.ops:
            for value in op.primitive.needs(op):
                self.users[value].append(op)

    def shares_memory(self) -> dict[Value, list[Value]]:
        """For each array, those whose memory it takes over at a write or a join, and those that take over its own."""
        writes = ((op.result, op.args[:1]) for op in self.ops if op.primitive.in_place)
        neighbours: dict[Value, list[Value]] = defaultdict(list)
        for value, sources in (*self.comes_from.items(), *writes):
            for source in sources:
                if source.shape and not source.is_const:
                    neighbours[value].append(source)
                    neighbours[source].append(value)
        return neighbours

    def is_one_chain(self, region: Region, versions: set[Value], first: Value | None, last: Value | None) -> bool:
        """Whether only the latest of an array's versions is ever used, so that one buffer can hold them all.

        With no `first`, the chain starts within the region, from a constant or from an op that makes the array.
        """
        try:
            end = self._follow(region, versions, first)
        except _Forked:
            return False
        return last is None or end is last

    def _follow(self, region: Region, versions: set[Value], current: Value | None) -> Value | None:
        for op in region.ops:
            if op not in self.live.ops or op.primitive is ir.dim_op or versions.isdisjoint((*op.uses, *op.results)):
                continue
            if op.regions:
                current = self._follow_regions(op, versions, current)
                continue
            _require_latest(next((x for x in op.operands if x in versions), None), current)
            if op.results and op.results[0] in versions:
                current = op.result
        return current

    def _follow_regions(self, op: Op, versions: set[Value], current: Value | None) -> Value | None:
        made = [result for result in op.results if result in versions]
        if len(made) > 1:
            raise _Forked
        yielded = self.comes_from[made[0]] if made else (current,) * len(op.regions)
        if made and op.primitive.repeats:
            (carried,) = self.comes_from[made[0]]
            _require_latest(self.comes_from[carried][0], current)
            current, yielded = carried, self.comes_from[carried][1:]
        for region, last in zip(op.regions, yielded, strict=True):
            _require_latest(last, self._follow(region, versions, current))
        return made[0] if made else current


def _require_latest(used: Value | None, latest: Value | None) -> None:
    if used is not latest and not (latest is None and used is not None and used.is_const):
        raise _Forked
