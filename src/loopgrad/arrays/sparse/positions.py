"""Arrays of positions. Those that follow from constants and lengths alone are worked out while the graph is built."""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays.arranging import part
from loopgrad.ir import Dim, Op, Region, Value
from loopgrad.ops.sparse import POSITION, compress

# Loops that take more ops than this, and larger arrays, are left to run time.
MOST_OPS, MOST_ELEMENTS = 5000, 2**25
_outcomes: weakref.WeakKeyDictionary[Value, Value | None] = weakref.WeakKeyDictionary()


class _Unknown(Exception):
    pass


class _Evaluation:
    def __init__(self) -> None:
        self.values: dict[Value, Any] = {}
        self.ops_left = MOST_OPS

    def get(self, value: Value) -> Any:
        return self.values[value] if value.const is None else value.const

    def reach(self, wanted: Value) -> Any:
        """Everything that it needs is found first, so that nothing is computed in vain."""
        needed: dict[Op, None] = {}
        pending = [wanted]
        while pending:
            value = pending.pop()
            if (earlier := value if value.is_const else _outcomes.get(value, value)) is None:
                raise _Unknown
            if earlier.is_const:
                self.values[value] = earlier.const
            elif value.op is None or value.op.primitive in (*ops.CALLS_OF_PYTHON, ir.call_op):
                raise _Unknown
            elif value.op not in needed:
                needed[value.op] = None
                pending += value.op.uses
        self.run(sorted(needed, key=lambda op: op.results[0].serial))
        return self.values[wanted]

    def run(self, sequence: Sequence[Op]) -> None:
        for op in sequence:
            self.ops_left -= 1
            self.values.update(zip(op.results, self._evaluate(op, ir.substitute(op.args, self.get)), strict=True))

    def _region(self, region: Region, *arguments: Any) -> list[Any]:
        self.values.update(zip(region.params, arguments, strict=True))
        self.run(region.ops)
        return list(map(self.get, region.results))

    def _evaluate(self, op: Op, args: Any) -> Sequence[Any]:
        primitive = op.primitive
        if primitive is ops.check and args[0]:
            return ()
        sizes = (math.prod(ir.substitute(x.shape, lambda n: int(self.values.get(n, 1)))) for x in op.results)
        can_run = not primitive.effect and (primitive.folds or primitive is ops.fits_in_memory)
        if not can_run or self.ops_left < 0 or max(sizes, default=0) > MOST_ELEMENTS:
            raise _Unknown
        if primitive is ir.cond_op:
            return self._region(args[1] if args[0] else args[2])
        if primitive is ir.loop_op:
            (count, go, carry, body, _), trips = args, 0
            while go and (count is None or trips < count):
                go, *carry = self._region(body, np.int64(trips), *carry)
                trips, self.ops_left = trips + 1, self.ops_left - 1
                if self.ops_left < 0:
                    raise _Unknown
            return np.int64(trips), *carry
        outcome = primitive.evaluate(*args)
        return outcome if primitive.multiple else (outcome,)


def known(x: Value) -> Value:
    """An integer value as a constant, if it depends on no input."""
    if not x.is_const and x not in _outcomes:
        try:
            with np.errstate(all="ignore"):
                _outcomes[x] = ir.constant(_Evaluation().reach(x), x.dtype)
        except (_Unknown, IndexError, ValueError, MemoryError, NotImplementedError):
            _outcomes[x] = None
    return x if (found := _outcomes.get(x)) is None else found


def known_length(length: Dim) -> Dim:
    return ir.as_dim(known(length)) if isinstance(length, Value) else length


def wide(positions: Value) -> Value:
    return known(ops.convert(known(positions), ir.INDEX))


def narrow(positions: Value) -> Value:
    return known(ops.convert(known(positions), POSITION))


def steps(length: Dim) -> Value:
    return known(ops.iota(length))


def where(mask: Value) -> Value:
    return known(ops.nonzero(mask))


def _is_identity(positions: Value, length: Dim) -> bool:
    return (
        positions.is_const
        and positions.shape == (length,)
        and np.array_equal(positions.const, np.arange(positions.const.size))
    )


def picked(x: Value, positions: Value) -> Value:
    """`x[positions]`."""
    positions = wide(positions)
    if _is_identity(positions, x.shape[0]):
        return x
    if positions.is_const and (inner := x.made_by(ops.gather)) and len(inner[1]) == 1 and inner[1][0].is_const:
        return ops.gather(inner[0], [wide(ops.gather(inner[1][0], [positions]))])
    return ops.gather(x, [positions])


def summed(x: Value, slots: Value, length: Dim) -> Value:
    """The sum of the elements that have each slot. Of bools, that is whether any is true."""
    slots = wide(slots)
    if slots.is_const and x.shape and slots.shape == (length,) and np.bincount(slots.const).max(initial=1) == 1:
        return picked(x, ir.constant(np.argsort(slots.const)))
    dtype = POSITION if x.dtype == ir.BOOL else x.dtype
    return ops.convert(ops.scatter_add(ops.zeros((length,), dtype), [slots], ops.convert(x, dtype)), x.dtype)


def last_of(x: Value) -> Dim:
    return known_length(ir.as_dim(ops.maximum(ops.convert(ops.read(x, [x.shape[0] - 1]), ir.INDEX), 0)))


def running_totals(counts: Value) -> Value:
    """From zero to the sum of them all."""
    return known(ops.concatenate([ops.zeros((1,), counts.dtype), ops.cumsum(counts, 0)]))


def owners(indptr: Value, count: Dim) -> Value:
    """The row of each of a compressed pattern's entries."""
    ends = summed(ir.constant(1, POSITION), part(indptr, 0, 1, indptr.shape[0] - 1), ir.as_dim(count + 1))
    return known(ops.cumsum(part(ends, 0, 0, count), 0))


def expanded(rows: Value, indptr: Value) -> tuple[Value, Value]:
    """For each entry of each of these rows of a compressed pattern: which of them it is in, and its place."""
    starts = wide(picked(indptr, rows))
    totals = running_totals(wide(picked(indptr, rows + 1)) - starts)
    count = last_of(totals)
    sources = owners(totals, count)
    return sources, known(steps(count) + picked(starts - part(totals, 0, 0, rows.shape[0]), sources))


def compressed(rows: Value, columns: Value, height: Dim, width: Dim) -> tuple[Value, Value, Value]:
    """`ops.sparse.compress`, with no more indices than the pattern has."""
    given = narrow(rows), narrow(columns), height, width
    if ir.values_in(given[2:]) or not (given[0].is_const and given[1].is_const):
        indptr, indices, slots = compress(*given)
    else:
        indptr, indices, slots = map(ir.constant, compress.evaluate(*ir.substitute(given, lambda each: each.const)))
    return indptr, known(part(indices, 0, 0, last_of(indptr))), slots
