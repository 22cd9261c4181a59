"""Proves that a counted loop's trips do not depend on one another, and says how each carry joins their work.

A carry is followed forwards through the body, into branches and inner loops. Each of its versions may only be used to
make the next one, in a way that fits one role. A check may fail in any trip: the earliest failure is the program's.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from loopgrad import ir, ops
from loopgrad.analysis.facts import ORDERS
from loopgrad.analysis.flow import Flow
from loopgrad.ir import Dim, Loop, Op, Value
from loopgrad.ops.indexing import Span
from loopgrad.ops.integers import Affine, affine
from loopgrad.ops.reductions import Kind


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
    threads = follow_carries(loop, Flow(loop.body)) if loop.is_counted else None
    return None if threads is None else tuple(thread.role for thread in threads)


class Thread(NamedTuple):
    """A carry on its way through a trip: what it is at each point, and the ops that take it, in order."""

    role: Role
    versions: set[Value]
    steps: list[Op]


def follow_carries(loop: Loop, flow: Flow) -> list[Thread] | None:
    """The thread of each carry of a counted loop, given its body's flow, if each has a role."""
    if any(op.primitive is ops.callback for op in flow.ops):
        return None
    threads = []
    for position in range(len(loop.carry)):
        thread = follow_carry(loop, flow, position)
        if thread is None:
            return None
        threads.append(thread)
    return threads


def follow_carry(loop: Loop, flow: Flow, position: int) -> Thread | None:
    carried = loop.carry[position]
    versions, steps = _versions(carried, flow)
    role = _role(loop, flow, position, versions, steps) if carried in flow.live else Overwritten()
    return None if role is None else Thread(role, versions, sorted(steps, key=flow.order.__getitem__))


def _versions(carried: Value, flow: Flow) -> tuple[set[Value], set[Op]]:
    versions, pending = {carried}, [carried]
    steps: set[Op] = set()
    while pending:
        value = pending.pop()
        users = flow.users.get(value, ())
        steps.update(users)
        later = {*flow.becomes.get(value, ()), *(op.result for op in users if _gives_next_version(op))} - versions
        pending += later
        versions |= later
    return versions, steps


def _gives_next_version(op: Op) -> bool:
    primitive = op.primitive
    return primitive.in_place or primitive is ops.select or primitive in COMBINERS or primitive in BOOL_COMBINERS


def _role(loop: Loop, flow: Flow, position: int, versions: set[Value], steps: set[Op]) -> Role | None:
    carried, following = loop.carry[position], loop.next[position]
    records = {op: kind for op in steps if (kind := _keeps_extreme(op, loop, flow, versions))}
    steps = steps - {each for op in records for each in (op, op.args[0].op)}
    if [value for value in loop.next if value in versions] != [following] or not _chooses_versions(versions, steps):
        return None
    strangers = {source for version in versions for source in flow.comes_from.get(version, ())} - versions
    if not all(each.is_const and each.type == ir.Type(ir.BOOL) for each in strangers):
        return None
    if records or strangers:
        # To set a flag is to take its maximum with True, and to clear it is to take its minimum with False.
        settings: list[Kind] = ["max" if each.const else "min" for each in strangers]
        return _reduction(carried, versions, steps, [*records.values(), *settings])
    if all(op.primitive is ops.append and op.args[1] not in versions for op in steps):
        return Appended() if steps else None
    if carried.free_axes:
        return None
    if all(_takes_a_part(op, versions) for op in steps) and flow.is_one_chain(loop.body, versions, carried, following):
        for axis in range(carried.ndim):
            if _are_own_positions(loop, [op.args[1][axis] for op in steps]):
                return Partition(axis)
    return _reduction(carried, versions, steps)


def _keeps_extreme(op: Op, loop: Loop, flow: Flow, versions: set[Value]) -> Kind | None:
    """Which extreme `x if x > best else best` keeps, if the op is such a choice and nothing else uses its test."""
    if op.primitive is not ops.select or op.result.shape:
        return None
    test, candidate, best = op.args
    if test.op is None or test.op.primitive not in ORDERS or candidate in versions or best not in versions:
        return None
    if flow.users[test] != [op] or test in flow.becomes or test in loop.next or set(test.op.args) != {candidate, best}:
        return None
    sign, _ = ORDERS[test.op.primitive]
    return "max" if (sign > 0) == (test.op.args[0] is candidate) else "min"


def _chooses_versions(versions: set[Value], steps: set[Op]) -> bool:
    """Whether no `select` puts anything else in the carry's place."""
    choices = [op.args for op in steps if op.primitive is ops.select]
    return all(pred not in versions and {a, b} <= versions for pred, a, b in choices)


def _takes_a_part(op: Op, versions: set[Value]) -> bool:
    return op.primitive in (ops.read, ops.update, ops.accumulate) and versions.isdisjoint(op.operands[1:])


def _are_own_positions(loop: Loop, entries: list[Dim | Span]) -> bool:
    """Whether they all lie in `base + stride * index + [0, |stride|)`, for one base that no trip changes."""
    extents = [extent for entry in entries if (extent := _extent(loop, entry))]
    forms = {form for form, _, _ in extents}
    if len(extents) < len(entries) or len(forms) != 1:
        return False
    stride = dict(forms.pop().terms).get(loop.index, 0)
    return max(high for _, _, high in extents) - min(low for _, low, _ in extents) < abs(stride)


def _extent(loop: Loop, entry: Dim | Span) -> tuple[Affine, int, int] | None:
    """An entry as a sum of the index and invariant values, and the least and greatest that is added to that."""
    start, step, length = entry if isinstance(entry, Span) else (entry, 0, 1)
    if not isinstance(step, int):
        return None
    form = affine(start)
    inner = tuple(term for term in form.terms if term[0] is not loop.index and loop.body.encloses(term[0]))
    low, high = Affine(inner, form.offset).bounds
    reach = step * max(ir.bounds(length)[1] - 1, 0)
    return Affine(tuple(term for term in form.terms if term not in inner)), low + min(reach, 0), high + max(reach, 0)


def _reduction(carried: Value, versions: set[Value], steps: set[Op], known: Iterable[Kind] = ()) -> Reduction | None:
    kinds = {*known, *_kinds(BOOL_COMBINERS if carried.dtype == ir.BOOL else COMBINERS, versions, steps)}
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
