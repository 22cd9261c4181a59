"""Which values and ops a region needs.

A loop's carry and a branch's result are live one by one, so a value that only feeds itself is dead.
"""

from __future__ import annotations

from collections.abc import Iterable

from loopgrad.ir import Op, Region, Value


class Liveness:
    """What `roots`, by default the region's results, depend on. The captures that they need are among `values`.

    With `effects`, checks and callbacks are live too, and so is a loop with no count, since it may never end.
    """

    def __init__(self, region: Region, roots: Iterable[Value] | None = None, effects: bool = True) -> None:
        self.values: set[Value] = set()
        self.ops: set[Op] = set()
        self._region = region
        self._holders: dict[Region | None, Op] = {inner: op for op in region.walk() for inner in op.regions}
        # What else is live once a branch's result, a loop's result or a carry is.
        self._links: dict[Value, tuple[Value, ...]] = {}
        self._pending = list(region.results if roots is None else roots)
        if effects:
            self._keep_effects(region)
        self._propagate()

    def __contains__(self, item: Value | Op) -> bool:
        return item in self.values or item in self.ops

    def _keep_effects(self, region: Region) -> bool:
        found = False
        for op in region.ops:
            inner = [self._keep_effects(each) for each in op.regions] if op.regions else ()
            if op.primitive.effect or any(inner) or (op.regions and op.primitive.may_not_end(op)):
                self._keep(op)
                found = True
        return found

    def _propagate(self) -> None:
        pending, values, holders = self._pending, self.values, self._holders
        while pending:
            value = pending.pop()
            if value in values:
                continue
            values.add(value)
            holder = holders.get(value.region)
            if holder is not None or value.region is self._region:
                if value.op is not None:
                    self._keep(value.op)
                if holder is not None and holder not in self.ops:
                    self._keep(holder)
                if value in self._links:
                    pending += self._links[value]

    def _keep(self, op: Op) -> None:
        if op in self.ops:
            return
        self.ops.add(op)
        # A root may lie deep within the region, and then it needs every op around it.
        holder = self._holders.get(op.results[0].region) if op.results else None
        if holder is not None and holder not in self.ops:
            self._keep(holder)
        if not op.regions:
            self._pending += op.operands
            return
        self._pending += op.primitive.needs(op)
        for value, sources in op.primitive.joins(op):
            self._links[value] = sources
            if value in self.values:
                self._pending += sources
