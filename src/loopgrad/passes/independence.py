"""Proves that a counted loop's trips do not depend on one another, and says how each carry joins their work.

A carry is followed forwards through the body, into branches and inner loops. Each of its versions may only be used to
make the next one, in a way that fits one role. A check may fail in any trip: the earliest failure is the program's.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

from loopgrad import ir, ops
from loopgrad.ir import Dim, Loop, Op, Value
from loopgrad.ops.indexing import Span
from loopgrad.ops.integers import Affine, affine
from loopgrad.ops.reductions import Kind
from loopgrad.passes.liveness import Liveness


@dataclass(frozen=True)
class Reduction:
    """An accumulator that nothing else reads. Of bools, "max" is any and "min" is all."""

    kind: Kind


@dataclass(frozen=True)
class Partition:
    """An array of which each trip reads and writes its own positions along one axis."""

    axis: int


@dataclass(frozen=True)
class Appended:
    """A stack that is only appended to. Not even its length is read."""


@dataclass(frozen=True)
class Overwritten:
    """A value that no trip reads, so that the last trip's stays."""


Role: TypeAlias = Reduction | Partition | Appended | Overwritten

COMBINERS: dict[ir.Primitive, Kind] = {
    ops.add: "sum",
    ops.sub: "sum",
    ops.accumulate: "sum",
    ops.scatter_add: "sum",
    ops.mul: "prod",
    ops.maximum: "max",
    ops.minimum: "min",
}
BOOL_COMBINERS: dict[ir.Primitive, Kind] = {ops.or_: "max", ops.and_: "min", ops.maximum: "max", ops.minimum: "min"}
# These take the accumulator as their first argument only.
ONE_SIDED = (ops.sub, ops.accumulate, ops.scatter_add)


def independence(op: Op) -> tuple[Role, ...] | None:
    """The role of each carry of a loop op, or `None` if its trips may have to run in order."""
    loop = Loop.of(op)
    if not loop.is_counted or any(inner.primitive is ops.callback for inner in loop.body.walk()):
        return None
    body = _Body(loop)
    roles = []
    for position in range(len(loop.carry)):
        role = body.role(position)
        if role is None:
            return None
        roles.append(role)
    return tuple(roles)


class _Body:
    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.live = Liveness(loop.body)
        # The live ops that take each value, the values that it becomes at a region's edge, and the reverse of that.
        self.users: dict[Value, list[Op]] = {}
        self.becomes: dict[Value, list[Value]] = {}
        self.comes_from: dict[Value, tuple[Value, ...]] = {}
        for op in loop.body.walk():
            if op in self.live.ops:
                self._note(op)

    def _note(self, op: Op) -> None:
        used: list[Value] = []
        if op.primitive is ir.cond_op:
            used.append(op.args[0])
            for result, *sides in zip(op.results, op.args[1].results, op.args[2].results, strict=True):
                self._link(result, *sides)
        elif op.primitive is ir.loop_op:
            inner = Loop.of(op)
            used += ir.values_in((inner.count, inner.go, inner.next_go))
            for first, carried, following, final in zip(inner.init, inner.carry, inner.next, inner.final, strict=True):
                self._link(carried, first, following)
                self._link(final, carried)
        else:
            used += (*op.operands, *(result for region in op.regions for result in region.results))
        for value in used:
            self.users.setdefault(value, []).append(op)

    def _link(self, value: Value, *sources: Value) -> None:
        if value in self.live.values:
            self.comes_from[value] = sources
            for source in sources:
                self.becomes.setdefault(source, []).append(value)

    def role(self, position: int) -> Role | None:
        carried, following = self.loop.carry[position], self.loop.next[position]
        if carried not in self.live.values:
            return Overwritten()
        versions, steps = self._versions(carried)
        others = (*self.loop.next[:position], *self.loop.next[position + 1 :])
        if following not in versions or not versions.isdisjoint(others) or not self._is_closed(versions, steps):
            return None
        if all(op.primitive is ops.append and op.args[1] not in versions for op in steps):
            return Appended() if steps else None
        if carried.free_axes:
            return None
        return self._partition(carried, following, versions, steps) or _reduction(carried, versions, steps)

    def _versions(self, carried: Value) -> tuple[set[Value], set[Op]]:
        """The carry at each point of a trip, and the ops that take it."""
        versions, steps, pending = {carried}, set(), [carried]
        while pending:
            value = pending.pop()
            later = list(self.becomes.get(value, ()))
            for op in self.users.get(value, ()):
                steps.add(op)
                if _gives_next_version(op):
                    later.append(op.result)
            pending += [each for each in later if each not in versions]
            versions.update(later)
        return versions, steps

    def _is_closed(self, versions: set[Value], steps: set[Op]) -> bool:
        """Whether no path puts anything else in the carry's place."""
        joined = (source for version in versions for source in self.comes_from.get(version, ()))
        choices = [op.args for op in steps if op.primitive is ops.select]
        chosen_well = all(pred not in versions and {a, b} <= versions for pred, a, b in choices)
        return chosen_well and versions.issuperset(joined)

    def _partition(self, carried: Value, following: Value, versions: set[Value], steps: set[Op]) -> Partition | None:
        for op in steps:
            indexed = op.primitive in (ops.read, ops.update, ops.accumulate)
            if not indexed or op.args[0] not in versions or not versions.isdisjoint(op.operands[1:]):
                return None
        if self._last_version(self.loop.body, carried, versions) is not following:
            return None
        for axis in range(carried.ndim):
            if self._are_own_positions([op.args[1][axis] for op in steps]):
                return Partition(axis)
        return None

    def _last_version(self, region: ir.Region, current: Value | None, versions: set[Value]) -> Value | None:
        """The version that a region ends with, if only the latest is ever used, so that one buffer can hold them all."""
        for op in region.ops:
            if op not in self.live.ops or versions.isdisjoint(op.uses):
                continue
            if op.regions:
                current = self._version_after(op, current, versions)
            elif op.args[0] is not current:
                return None
            elif op.primitive.in_place:
                current = op.result
        return current

    def _version_after(self, op: Op, current: Value | None, versions: set[Value]) -> Value | None:
        made = [result for result in op.results if result in versions]
        if not made:
            only_reads = all(self._last_version(region, current, versions) is current for region in op.regions)
            return current if only_reads else None
        position = op.results.index(made[0])
        if op.primitive is ir.loop_op:
            inner = Loop.of(op)
            current = inner.body.params[position] if inner.init[position - 1] is current else None
        ends_well = all(self._last_version(each, current, versions) is each.results[position] for each in op.regions)
        return made[0] if len(made) == 1 and ends_well else None

    def _are_own_positions(self, entries: list[Dim | Span]) -> bool:
        """Whether they all lie in `base + stride * index + [0, |stride|)`, for one base that no trip changes."""
        extents = [self._extent(entry) for entry in entries]
        if None in extents:
            return False
        forms, lows, highs = zip(*extents, strict=True)  # type: ignore[misc]
        if len(set(forms)) != 1:
            return False
        return max(highs) - min(lows) < abs(dict(forms[0].terms).get(self.loop.index, 0))

    def _extent(self, entry: Dim | Span) -> tuple[Affine, int, int] | None:
        """An entry as a sum of the index and invariant values, and the least and greatest that is added to that."""
        start, step, length = entry if isinstance(entry, Span) else (entry, 0, 1)
        if not isinstance(step, int):
            return None
        form = affine(start)
        varying = tuple(
            term for term in form.terms if self.loop.body.encloses(term[0]) and term[0] is not self.loop.index
        )
        low, high = Affine(varying, form.offset).bounds
        reach = step * max(ir.bounds(length)[1] - 1, 0)
        fixed = Affine(tuple(term for term in form.terms if term not in varying))
        return fixed, low + min(reach, 0), high + max(reach, 0)


def _gives_next_version(op: Op) -> bool:
    primitive = op.primitive
    return primitive.in_place or primitive is ops.select or primitive in COMBINERS or primitive in BOOL_COMBINERS


def _reduction(carried: Value, versions: set[Value], steps: set[Op]) -> Reduction | None:
    kinds = set(_kinds(BOOL_COMBINERS if carried.dtype == ir.BOOL else COMBINERS, versions, steps))
    if len(kinds) != 1 or any(version.ndim != carried.ndim for version in versions):
        return None
    (kind,) = kinds
    return None if kind is None else Reduction(kind)


def _kinds(combiners: dict[ir.Primitive, Kind], versions: set[Value], steps: set[Op]) -> Iterator[Kind | None]:
    for op in steps:
        if op.primitive is not ops.select:
            places = [place for place, operand in enumerate(op.operands) if operand in versions]
            fits = places == [0] or (places == [1] and op.primitive not in ONE_SIDED)
            yield combiners.get(op.primitive) if fits else None
