"""Arrays that the reverse sweep steps back through by undoing their writes.

The tape then keeps what a loop overwrites in such an array, and not what it reads from it. In a factorisation that is
one element for each row that is read.
"""

from __future__ import annotations

import bisect
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterator
from dataclasses import dataclass
from typing import cast

from loopgrad import ir, ops
from loopgrad.analysis.flow import Flow
from loopgrad.autodiff.sweeps import storage
from loopgrad.ir import Loop, Op, Region, Value

# For each write: what gives the part that it changes, and what puts that back.
_PARTS: dict[ir.Primitive, tuple[ir.Primitive, ir.Primitive]] = {
    ops.update: (ops.read, ops.update),
    ops.accumulate: (ops.read, ops.update),
    ops.scatter: (ops.gather, ops.scatter),
    ops.scatter_add: (ops.gather, ops.scatter),
}


@dataclass(eq=False)
class Rewind:
    """A carry of `loop`, with all its `versions` within that, from the last of which the reverse sweep starts."""

    loop: Op
    final: Value
    versions: set[Value]
    # For each write, a stand-in for what it overwrites. The plan keeps that as it would a value of the program.
    overwritten: dict[Op, Value]

    def is_changed_by(self, op: Op) -> bool:
        return op is self.loop or not self.versions.isdisjoint(op.results)

    @property
    def needs(self) -> Iterator[tuple[Value, Region]]:
        """What the reverse sweep has to be given, and in which region."""
        yield self.final, cast(Region, self.final.region)
        for write, part in self.overwritten.items():
            yield from ((value, cast(Region, part.region)) for value in (part, *ir.values_in(write.args[1])))


def about_to_be_overwritten(write: Op, lookup: Callable[[object], Value]) -> Value:
    return _PARTS[write.primitive][0](*map(lookup, write.args[:2]))


def undone(write: Op, array: Value, where: object, part: Value) -> Value:
    return _PARTS[write.primitive][1](array, where, part)


def rewinds_of(op: Op, wanted: Container[Value], reversed_regions: Container[Region]) -> Iterator[Rewind]:
    """The carries of a loop that change only by writes to parts, and one of whose versions is `wanted`."""
    loop = Loop.of(op)
    tables = [at for at, each in enumerate(loop.carry) if each.shape and not storage.is_small(each)]
    flow = Flow(loop.body)
    for at in tables:
        versions, writes = _versions(loop.carry[at], flow)
        sources = {source for version in versions for source in flow.comes_from.get(version, ())}
        if (
            any(version in wanted for version in versions)
            and sources <= versions
            and [each for each in loop.next if each in versions] == [loop.next[at]]
            and all(version.region in reversed_regions and not version.free_axes for version in versions)
            and flow.is_one_chain(loop.body, versions, loop.carry[at], loop.next[at])
        ):
            yield Rewind(op, loop.final[at], versions, {write: _stand_in(write) for write in writes})


def _versions(carried: Value, flow: Flow) -> tuple[set[Value], list[Op]]:
    versions, writes, pending = {carried}, [], [carried]
    while pending:
        value = pending.pop()
        own = [op for op in dict.fromkeys(flow.users.get(value, ())) if op.primitive in _PARTS and op.args[0] is value]
        later = [each for each in (*flow.becomes.get(value, ()), *(op.result for op in own)) if each not in versions]
        writes += own
        pending += dict.fromkeys(later)
        versions.update(later)
    return versions, writes


def _stand_in(write: Op) -> Value:
    array, where, _ = write.args
    shape = ops.index_shape(where) if write.primitive.takes_index else ops.indexing.gathered_shape(array, where)
    return Value(array.dtype, shape, write.result.region)


def viewed(value: Value) -> Value:
    """The array of which a value is a view, or else the value itself."""
    while value.shape and value.op and value.op.primitive.view and value.op.args[0].shape:
        value = value.op.args[0]
    return value


def _precedes_the_writes_of_its_branch(user: Op, view: Value, rewind: Rewind) -> bool:
    branch = cast(Region, user.results[0].region)
    is_next_branch = not branch.params and branch.parent is view.region
    return is_next_branch and not any(map(rewind.is_changed_by, branch.ops[: branch.ops.index(user) + 1]))


def needed_too_late(
    rewinds: Collection[Rewind], can_remake: Callable[[Value], bool], is_reversed: Callable[[Op], bool]
) -> set[Value]:
    """What comes from a rewound array and is still used after its next write, so that it cannot be made again in time.

    The reverse sweep asks for a value where the program used it. It may ask for a length anywhere in its region. It
    takes a view anew for each use, and makes anything else in that value's own region.
    """
    listed = [op for loop in dict.fromkeys(each.loop for each in rewinds) for op in loop.regions[0].walk()]
    positions = {op: position for position, op in enumerate(dict.fromkeys(listed))}
    owners = {version: rewind for rewind in rewinds for version in rewind.versions}
    starts = {region: position for op, position in positions.items() for region in op.regions}
    last_uses: dict[Value, int] = defaultdict(int)
    changes: dict[tuple[Rewind, Region | None], list[int]] = defaultdict(list)
    for op, position in positions.items():
        changed = [result for result in op.results if result in owners]
        used = op.operands if op.primitive is ir.cond_op and is_reversed(op) else op.uses
        for value in ir.values_in(op.args[1]) if changed and not op.regions else used:
            rewind = owners.get(viewed(value)) if is_reversed(op) and not op.regions else None
            is_early = rewind is not None and _precedes_the_writes_of_its_branch(op, value, rewind)
            when = starts[cast(Region, op.results[0].region)] - 1 if is_early else position
            last_uses[value] = max(last_uses[value], when)
        for result in changed:
            changes[owners[result], result.region].append(position)

    def deadline_of(operand: Value, result: Value, position: int) -> float:
        if operand not in owners:
            return deadlines.get(operand, math.inf)
        later = changes[owners[operand], result.region]
        following = bisect.bisect(later, position)
        return later[following] if following < len(later) else math.inf

    deadlines: dict[Value, float] = {}
    late = set()
    for op, position in positions.items():
        for result in (each for each in op.results if each not in owners):
            deadline = min((deadline_of(each, result, position) for each in op.uses), default=math.inf)
            if deadline < math.inf and can_remake(result):
                may_be_length = result.dtype == ir.INDEX and not result.shape
                if may_be_length or last_uses[result] >= deadline:
                    late.add(result)
                else:
                    deadlines[result] = deadline
    return late
