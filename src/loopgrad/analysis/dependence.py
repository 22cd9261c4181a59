"""How a loop's trips depend on one another: the role of each carry in joining their work, or why it has none.

A carry is followed forwards through the body, into branches and inner loops. Each of its versions may only be used to
make the next one, in a way that fits one role. A check may fail in any trip: the earliest failure is the program's.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from loopgrad import ir, ops
from loopgrad.analysis import subscripts
from loopgrad.analysis.facts import ORDERS
from loopgrad.analysis.flow import Flow
from loopgrad.ir import Loop, Op, Value
from loopgrad.ir.primitive import Kind


@dataclass(frozen=True)
class Reduction:
    """An accumulator that nothing else reads. Of bools, "max" is any and "min" is all."""

    kind: Kind


@dataclass(frozen=True)
class Partition:
    """An array of which no trip touches a position, along one axis, that another trip writes."""

    axis: int


@dataclass(frozen=True)
class Appended:
    """A stack that is only appended to. Not even its length is read."""


@dataclass(frozen=True)
class Overwritten:
    """A value that no trip reads, so that the last trip's stays."""


Role: TypeAlias = Reduction | Partition | Appended | Overwritten


class DefUseChain(NamedTuple):
    """A carry on its way through a trip: what it is at each point, and the ops that take it, in order.

    It has no role if a trip may need what an earlier one left in it.
    """

    carried: Value
    role: Role | None
    versions: set[Value]
    steps: list[Op]

    @property
    def is_ordered(self) -> bool:
        """Whether it is a product of floats. In another order, that could overflow or vanish on the way."""
        return self.role == Reduction("prod") and self.carried.dtype.kind in "fc"

    @property
    def distances(self) -> set[subscripts.Distance] | None:
        """For an array that is only read and written by index: between which trips of the nest values may pass."""
        body = self.carried.region
        if body is None or not self.steps or not all(_takes_a_part(op, self.versions) for op in self.steps):
            return None
        return subscripts.distances(body, self.steps)


def follow_carry(loop: Loop, flow: Flow, position: int) -> DefUseChain:
    """`flow` is that of the loop's body."""
    carried = loop.carry[position]
    versions, steps = _versions(carried, flow)
    role = _role(loop, flow, position, versions, steps) if carried in flow.live else Overwritten()
    return DefUseChain(carried, role, versions, sorted(steps, key=flow.order.__getitem__))


def follow_carries(loop: Loop, flow: Flow) -> list[DefUseChain] | None:
    """The chain of each carry, if the trips' work can be done in any order and then be joined in the written one."""
    if _obstacle(loop, flow):
        return None
    chains = []
    for position in range(len(loop.carry)):
        chains.append(follow_carry(loop, flow, position))
        if chains[-1].role is None:
            return None
    return chains


def independence(op: Op) -> tuple[Role, ...] | None:
    """The role of each carry of a loop op, if its trips can also be joined in groups of any size."""
    loop = Loop.of(op)
    chains = follow_carries(loop, Flow(loop.body)) if loop.is_counted else None
    if chains is None or any(chain.is_ordered for chain in chains):
        return None
    return tuple(chain.role for chain in chains if chain.role)


def reach_of_sums(op: Op, position: int) -> int | None:
    """For a carried array to whose parts a loop only adds: the most trips apart that add to one element."""
    loop = Loop.of(op)
    chain = follow_carry(loop, Flow(loop.body), position)
    if chain.role != Reduction("sum") or not all(_takes_a_part(each, chain.versions) for each in chain.steps):
        return None
    return min(subscripts.reach(loop.body, chain.steps, axis) for axis in range(chain.carried.ndim))


def why_in_order(op: Op) -> str | None:
    """What keeps a loop op from `independence`, in the user's terms."""
    loop = Loop.of(op)
    flow = Flow(loop.body)
    chains = (follow_carry(loop, flow, position) for position in range(len(loop.carry)))
    return _obstacle(loop, flow) or next(filter(None, map(_reason, chains)), None)


def _obstacle(loop: Loop, flow: Flow) -> str | None:
    if not loop.is_counted:
        return "each trip decides whether there is another"
    seen = next((op for op in flow.ops if op.primitive in (*ops.CALLS_OF_PYTHON, ir.call_op)), None)
    return None if seen is None else f"it prints or calls Python{_on_line(seen)}"


def _reason(chain: DefUseChain) -> str | None:
    names = (version.name for version in sorted(chain.versions, key=lambda version: version.serial) if version.name)
    name = next((f"`{each}`" for each in names), "a value")
    if chain.role is not None:
        return f"{name} is a product, which could overflow in another order" if chain.is_ordered else None
    if (distances := chain.distances) is None:
        reader = next((op for op in chain.steps if not _gives_next_version(op)), next(iter(chain.steps), None))
        return f"a trip uses what the one before left in {name}{_on_line(reader)}"
    lags = {distance[0] for distance in distances} - {0}
    if not lags or None in lags:
        return f"two trips may touch one element of {name}"
    return f"trips {' or '.join(map(str, sorted(filter(None, lags))))} apart touch one element of {name}"


def _on_line(op: Op | None) -> str:
    return f", on line {op.source.line}" if op and op.source else ""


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
    return primitive.in_place or primitive is ops.select or ops.reduction_kind(op) is not None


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
    parts = [op for op in steps if not (loop.options.grouped and op.primitive is ops.gather)]
    if all(_takes_a_part(op, versions) for op in parts) and flow.is_one_chain(loop.body, versions, carried, following):
        for axis in range(carried.ndim):
            if subscripts.separates_trips(loop.body, parts, axis):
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
    return op.primitive.takes_index and versions.isdisjoint(op.operands[1:])


def _reduction(carried: Value, versions: set[Value], steps: set[Op], known: Iterable[Kind] = ()) -> Reduction | None:
    kinds = {*known, *_kinds(versions, steps)}
    if len(kinds) != 1 or any(version.ndim != carried.ndim for version in versions):
        return None
    (kind,) = kinds
    return None if kind is None else Reduction(kind)


def _kinds(versions: set[Value], steps: set[Op]) -> Iterator[Kind | None]:
    for op in steps:
        if op.primitive is not ops.select:
            places = [place for place, operand in enumerate(op.operands) if operand in versions]
            fits = places == [0] or (places == [1] and op.primitive.commutes)
            yield ops.reduction_kind(op) if fits else None
