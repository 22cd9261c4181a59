"""Parts an independent trip in two: work that gives scalars and leaves the carry alone, and a commit of those scalars.

A scalar accumulator starts each trip from nothing, and what a trip writes to an array is promoted to scalars.
"""

from __future__ import annotations

from collections.abc import Sequence

from loopgrad import ir, ops
from loopgrad.analysis.dependence import Appended, DefUseChain, Reduction
from loopgrad.analysis.flow import Flow
from loopgrad.analysis.loops import at_trip
from loopgrad.ir import Dim, Loop, Value
from loopgrad.ops.integers import affine
from loopgrad.ops.reductions import reduction_identity
from loopgrad.passes.promotion import PromotingCopier, Promotion, promotion_of

# It only ever sends a group of trips back to the written order, in which a sum may not overflow.
_REGROUPED = ops.Failure(OverflowError, "")


def trip_promotion(loop: Loop, chain: DefUseChain) -> Promotion | None:
    """The promotion of a carried array, if the commit can work out its places from the trip's index."""

    def follows_index(entry: Dim) -> bool:
        return all(value is loop.index or not loop.body.encloses(value) for value, _ in affine(entry).terms)

    if not isinstance(chain.role, Appended):
        return promotion_of(chain, follows_index)
    first, *others = chain.steps
    return None if others or first.args[1].shape or in_inner_loop(loop, first.result) else Promotion(ops.append, [()])


def in_inner_loop(loop: Loop, value: Value) -> bool:
    region = value.region
    while region is not None and region is not loop.body and not region.params:
        region = region.parent
    return region is not loop.body


def changes_once(loop: Loop, chain: DefUseChain) -> bool:
    """Whether a trip takes at most one term into an accumulator, or into each place, so that the order stays."""
    steps = [op for op in chain.steps if op.primitive is not ops.select]
    places = {op.args[1] if op.primitive.takes_index else () for op in steps}
    return len(places) == len(steps) and not any(in_inner_loop(loop, op.result) for op in steps)


class Trip(PromotingCopier):
    """`outer` maps the values from around the loop. `promotions` is by position in the carry, for the arrays."""

    def __init__(
        self, loop: Loop, flow: Flow, chains: Sequence[DefUseChain], promotions: dict[int, Promotion], outer: ir.Copier
    ) -> None:
        super().__init__(flow.live)
        self.chains = chains
        self.loop, self.roles, self.outer = loop, [chain.role for chain in chains], outer
        for position, each in promotions.items():
            self.promote(chains[position], each)

    def value(self, old: Value) -> Value:
        return self.mapping[old] if old in self.mapping else self.outer.value(old)

    def work(self, index: Value, carry: Sequence[Value]) -> list[Value]:
        """Record a trip's work, and give the scalars that `commit` takes."""
        self.bind(self.loop.index, index)
        for old, new, role in zip(self.loop.carry, carry, self.roles, strict=True):
            if old in self.promotions:
                self.mapping[old] = new
                self.hold(old, self.unwritten(old))
            elif isinstance(role, Reduction):
                self.mapping[old] = ir.constant(reduction_identity(role.kind, old.dtype))
        self.copy(self.loop.body.ops)
        scalars = [self.parts.get(following) or [self.value(following)] for following in self.loop.next]
        for chain, parts in zip(self.chains, scalars, strict=True):
            for part in parts if self._is_regrouped(chain) else ():
                ops.check(part.dtype.kind != "f" or ops.isfinite(part), _REGROUPED)
        return [part for parts in scalars for part in parts]

    def _is_regrouped(self, chain: DefUseChain) -> bool:
        """Whether a trip adds up several terms before they meet the sum so far."""
        promotion = self.promotions.get(chain.carried)
        is_sum = promotion.write is ops.accumulate if promotion else chain.role == Reduction("sum")
        return is_sum and not changes_once(self.loop, chain)

    def commit(self, index: Value, carry: Sequence[Value], scalars: Sequence[Value]) -> list[Value]:
        """The carry after the trip with this index, whose work gave these scalars."""

        def at(place: tuple[Dim, ...]) -> tuple[Dim, ...]:
            return tuple(at_trip(affine(entry), self.loop, index, self.outer.value) for entry in place)

        remaining, following = iter(scalars), []
        for old, value, role in zip(self.loop.carry, carry, self.roles, strict=True):
            if old in self.promotions:
                following.append(self.write_back(old, value, remaining, at))
            elif isinstance(role, Reduction):
                following.append(ops.combiner(role.kind, value.dtype)(value, next(remaining)))
            else:
                following.append(next(remaining))
        return following
