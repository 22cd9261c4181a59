"""Copies of a region that a derivative runs later, or more often, than the program does."""

from __future__ import annotations

from loopgrad import ir, ops, passes
from loopgrad.analysis.liveness import Liveness
from loopgrad.ir import Op, Region, Value
from loopgrad.passes.calls import without_calls


class _Quiet(ir.Copier):
    def keeps(self, op: Op) -> bool:
        return op.primitive is not ops.callback


def quiet(region: Region) -> Region:
    """A copy, within the open region, that prints nothing, and calls Python only for results that it needs."""
    flat = without_calls(region)
    if any(op.primitive is ops.host_effect for op in flat.walk()):
        return passes.LiveCopier(Liveness(flat, effects=False)).region(flat)
    return _Quiet().region(flat)


def closed(region: Region) -> tuple[Region, tuple[Value, ...]]:
    """A copy that captures nothing, and the values that it takes after the region's own arguments instead."""
    copier, captures = ir.Copier(), region.captures
    with ir.inside(Region(None)) as copy:
        params = []
        for value in (*region.params, *captures):
            params.append(ir.parameter(value.dtype, [n if isinstance(n, int) else None for n in value.shape]))
            params[-1].bounds = value.bounds
        copier.mapping.update(zip(captures, params[len(region.params) :], strict=True))
        copy.results = copier.inline(region, params[: len(region.params)])
    return copy, captures
