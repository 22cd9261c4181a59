"""Makes a product with gathered rows a block of rows at a time, so that they never leave the cache.

A convolution is such a product, and so is `table[ids] @ weights`. The blocks are independent trips of one loop.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from loopgrad import ir, ops
from loopgrad.ir import Dim, Op, Region, Value
from loopgrad.ops import Span
from loopgrad.target import Target

# With fewer rows in a block, the product would spend its time on laying out its other operand.
LEAST_ROWS = 120
# Fewer blocks would leave threads idle, which the whole product keeps busy.
LEAST_BLOCKS = 8


class _Tiling(NamedTuple):
    """A block has one position on each of the gather's `outer` axes, and `band` of the next one's `length`."""

    gather: Op
    outer: ir.Shape
    band: int
    length: Dim
    rows: int


def _tiling(gather: Op, depth: Dim, target: Target) -> _Tiling | None:
    shape, positions = gather.result.shape, gather.args[1]
    splits = (axis for axis in range(positions[0].ndim, 0, -1) if ir.static_size(shape[axis:]) == depth)
    grid, rows = shape[: next(splits, 0)], 1
    if (size := ir.static_size(shape)) is not None and size * gather.result.dtype.itemsize < 2 * target.level_2_bytes:
        return None
    for axis, length in reversed(list(enumerate(grid))):
        bands = [1] if isinstance(length, Value) else [n for n in range(1, 4 * LEAST_ROWS) if length % n == 0]
        if band := next((n for n in bands if n * rows >= LEAST_ROWS), None):
            tiling = _Tiling(gather, grid[:axis], band, length, band * rows)
            blocks = ir.static_size(grid[: axis + 1])
            return tiling if blocks is None or blocks // band >= LEAST_BLOCKS else None
        if isinstance(length, Value) or length >= LEAST_ROWS:
            return None
        rows *= length
    return None


class Tiler(ir.Copier):
    def __init__(self, region: Region, target: Target) -> None:
        super().__init__()
        uses = Counter(region.results)
        for op in region.walk():
            uses.update([*op.operands, *(result for inner in op.regions for result in inner.results)])
        self.tilings: dict[Op, _Tiling] = {}
        for op in region.walk():
            if op.primitive is ops.matmul and op.args[0].ndim == op.args[1].ndim == 2:
                left = op.args[0]
                rows = (left.made_by(ops.reshape) or [left])[0]
                is_own = rows.made_by(ops.gather) and uses[left] == uses[rows] == 1 and rows.region is op.result.region
                if is_own and (tiling := _tiling(rows.op, left.shape[1], target)):
                    self.tilings[op] = tiling

    def emit(self, op: Op) -> Sequence[Value]:
        if op not in self.tilings:
            return super().emit(op)
        gather, outer, band, length, rows = self.tilings[op]
        (table, positions), weights, outer = self.values(gather.args), self.value(op.args[1]), self.values(outer)
        counts = (*outer, ir.as_dim(self.values(length) // band))

        def block(number: Value, carry: tuple[Value, ...]) -> tuple[bool, list[Value]]:
            *place, last = (number // ops.size(counts[axis + 1 :]) % n for axis, n in enumerate(counts))
            taken = ops.gather(table, [ops.read(each, [*place, Span(last * band, 1, band)]) for each in positions])
            return True, [ops.update(carry[0], [number], ops.reshape(taken, (rows, weights.shape[0])) @ weights)]

        start = ops.zeros((ops.size(counts), rows, weights.shape[1]), weights.dtype)
        [product] = ir.loop(block, [start], count=start.shape[0]).final
        return [ops.reshape(product, self.values(op.result.shape))]
