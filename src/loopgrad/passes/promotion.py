"""Scalar promotion: holds what a loop writes at a few fixed places of an array in scalars, and stores it afterwards.

Each place has a value, and a flag that says whether it was written.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from loopgrad import ir, ops
from loopgrad.analysis.dependence import DefUseChain, Reduction, follow_carry
from loopgrad.analysis.flow import Flow
from loopgrad.analysis.liveness import Liveness
from loopgrad.ir import Dim, Loop, Op, Region, Value
from loopgrad.ops.integers import affine
from loopgrad.passes.splitting import Splitter

MOST_PLACES = 16
Place = tuple[Dim, ...]


class Promotion(NamedTuple):
    """How a carried array is written, and where. An append has one place, which is empty."""

    write: ir.Primitive
    places: list[Place]


def promotion_of(chain: DefUseChain, is_known: Callable[[Dim], bool]) -> Promotion | None:
    """The scalars that can stand for an array which is read and written at positions that are all known."""
    writes = [op for op in chain.steps if op.primitive is not ops.read]
    kinds = {op.primitive for op in writes}
    if kinds not in ({ops.update}, {ops.accumulate}):
        return None
    places = list(dict.fromkeys(op.args[1] for op in chain.steps))
    entries = [entry for place in places for entry in place]
    if len(places) > MOST_PLACES or not all(not isinstance(entry, ops.Span) and is_known(entry) for entry in entries):
        return None
    # A sum that is read on the way has to round as it is written, so it cannot start from nothing.
    write = ops.update if len(writes) < len(chain.steps) else kinds.pop()
    if write is ops.update and not all(itertools.starmap(_are_apart, itertools.combinations(places, 2))):
        return None
    return Promotion(write, places)


def _are_apart(a: Place, b: Place) -> bool:
    gaps = [affine(m).plus(affine(n), -1) for m, n in zip(a, b, strict=True)]
    return any(gap.offset and not gap.terms for gap in gaps)


class PromotingCopier(Splitter):
    """Each version of a promoted carry is split into the values and the flags of its places."""

    def __init__(self, live: Liveness) -> None:
        super().__init__(live)
        self.promotions: dict[Value, Promotion] = {}
        self.owners: dict[Value, Value] = {}

    def promote(self, chain: DefUseChain, promotion: Promotion) -> None:
        self.promotions[chain.carried] = promotion
        self.owners.update(dict.fromkeys(chain.versions, chain.carried))

    def width(self, joined: Value) -> int | None:
        return 2 * len(self.promotions[self.owners[joined]].places) if joined in self.owners else None

    def unwritten(self, carried: Value) -> list[Value]:
        return [ir.constant(-0.0, carried.dtype), ir.constant(False)] * len(self.promotions[carried].places)

    def emit(self, op: Op) -> Sequence[Value]:
        if op.regions or not op.operands or op.operands[0] not in self.owners:
            return super().emit(op)
        carried, place = self.owners[op.args[0]], () if op.primitive is ops.append else op.args[1]
        (write, places), parts = self.promotions[carried], list(self.parts[op.args[0]])
        slot = 2 * places.index(place)
        held, written = parts[slot : slot + 2]
        if write is ops.update and op.primitive is not ops.update:
            held = ops.select(written, held, ops.read(self.value(carried), self.values(place)))
        if op.primitive is ops.read:
            return (held,)
        value = self.value(op.args[-1])
        parts[slot : slot + 2] = held + value if op.primitive is ops.accumulate else value, ir.constant(True)
        return (self.hold(op.result, parts),)

    def write_back(self, carried: Value, array: Value, parts: Iterator[Value], at: Callable[[Place], Place]) -> Value:
        """Write a carry's scalars, which are the next of `parts`, to an array. `at` gives each place in the copy."""
        write, places = self.promotions[carried]
        for place in places:
            where = (at(place),) if place else ()
            array = _written_if(array, write, (*where, next(parts)), next(parts))
        return array


def _written_if(array: Value, write: ir.Primitive, args: tuple[object, ...], flag: Value) -> Value:
    return ir.cond(flag, lambda: [write(array, *args)], lambda: [array])[0]


class ScalarPromoter(PromotingCopier):
    """Turns `a[i] += ...` in an innermost loop that leaves `i` alone into a scalar sum, which can be vectorised.

    It copies `region` once. There is nothing to gain unless `promotions` holds a carry.
    """

    def __init__(self, region: Region) -> None:
        super().__init__(Liveness(region))
        for op in region.walk():
            if op.primitive is ir.loop_op and op in self.live and _adds_at_a_fixed_place(op.regions[0]):
                self._choose(Loop.of(op))

    def _choose(self, loop: Loop) -> None:
        flow = Flow(loop.body)
        for position, carried in enumerate(loop.carry):
            chain = follow_carry(loop, flow, position) if carried.shape and carried in self.live else None
            if chain is not None and chain.role == Reduction("sum"):
                promotion = promotion_of(chain, lambda entry: _is_fixed(entry, loop.body))
                if promotion is not None:
                    self.promote(chain, promotion)

    def parts_for(self, old: Value, joined: Value) -> list[Value]:
        return self.parts[old] if old in self.owners else self.unwritten(joined)

    def emit_loop(self, op: Op) -> Sequence[Value]:
        old, (trips, *final) = Loop.of(op), super().emit_loop(op)
        for position, carried in enumerate(old.carry):
            if carried in self.promotions:
                parts = iter(self.parts.pop(old.final[position]))
                final[position] = self.write_back(carried, self.value(old.init[position]), parts, self.values)
        return (trips, *final)


def _is_fixed(entry: Dim | ops.Span, body: Region) -> bool:
    return isinstance(entry, int) or (isinstance(entry, Value) and not body.encloses(entry))


def _adds_at_a_fixed_place(body: Region) -> bool:
    found = False
    for op in body.walk():
        if op.primitive is ir.loop_op:
            return False
        found = found or (op.primitive is ops.accumulate and all(_is_fixed(entry, body) for entry in op.args[1]))
    return found
