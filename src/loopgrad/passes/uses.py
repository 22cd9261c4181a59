"""Where each value of a region is used, for the analyses that follow a value forwards."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from loopgrad.ir import Op, Region, Value
from loopgrad.passes.liveness import Liveness


class Yield(NamedTuple):
    """A use as one of a region's results. `holder` is the op that has the region, if it is among those looked at."""

    holder: Op | None
    position: int


def find_uses(region: Region, live: Liveness) -> dict[Value, list[Op | Yield]]:
    """The uses at any depth, but for those by dead ops. An op is listed once for each time it names the value."""
    uses: dict[Value, list[Op | Yield]] = defaultdict(list)

    def visit(inner: Region, holder: Op | None) -> None:
        for op in inner.ops:
            if op in live.ops:
                for operand in op.operands:
                    uses[operand].append(op)
                for each in op.regions:
                    visit(each, op)
        for position, result in enumerate(inner.results):
            uses[result].append(Yield(holder, position))

    visit(region, None)
    return uses
