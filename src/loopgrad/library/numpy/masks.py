"""Boolean masks. What is computed element by element from `x[mask]` can be computed from `x` and then selected.

That turns `x[mask] += y[mask]` and `x[mask].sum()` into one pass with no list of positions. No elementwise primitive
raises, and a zero cotangent stays zero, so the elements that are left out can do no harm.
"""

from __future__ import annotations

from loopgrad import ir, ops
from loopgrad.arrays.arranging import flatten
from loopgrad.ir import Shape, Value

# A longer computation on the few elements that a mask picks is likely to cost less than on all of them.
MOST_EXPANDED_OPS = 24


def _flat_positions(mask: Value) -> Value:
    return ops.nonzero(flatten(mask))


def unravelled(flat_positions: Value, shape: Shape) -> tuple[Value, ...]:
    positions: list[Value] = []
    for length in reversed(shape[1:]):
        positions.insert(0, flat_positions % length)
        flat_positions = flat_positions // length
    return (flat_positions, *positions)


def true_positions(mask: Value) -> tuple[Value, ...]:
    """`np.nonzero(mask)`."""
    return unravelled(_flat_positions(mask), mask.shape)


def compressed(x: Value, mask: Value) -> Value:
    """`x[mask]`, for a mask of the leading axes."""
    rows = ops.reshape(x, (ops.size(mask.shape), *x.shape[mask.ndim :]))
    return ops.gather(rows, (_flat_positions(mask),))


def expanded(x: Value, mask: Value, shape: Shape) -> Value | None:
    """A scalar or an array of this shape, of which `[mask]` is `x`, if there is a cheap one."""
    if not x.ndim:
        return x
    whole = _Expansion(flatten(mask)).of(x) if x.ndim == len(shape) - mask.ndim + 1 else None
    if whole is None or whole.shape[1:] != shape[mask.ndim :]:
        return None
    return ops.reshape(whole, shape)


def uncompressed(x: Value) -> tuple[Value, Value] | None:
    """A vector of bools and an array of which `[mask]` is `x`, if there is a cheap one."""
    measured = x.shape[0].made_by(ir.dim_op) if x.ndim and isinstance(x.shape[0], Value) else None
    source = measured and measured[0].made_by(ops.nonzero)
    whole = _Expansion(source[0]).of(x) if source else None
    return (source[0], whole) if source and whole is not None else None


class _Expansion:
    def __init__(self, mask: Value) -> None:
        self.mask = mask
        self.done: dict[Value, Value | None] = {}
        self.budget = MOST_EXPANDED_OPS

    def of(self, x: Value) -> Value | None:
        if not x.ndim:
            return x
        if x not in self.done:
            self.budget -= 1
            # What was read in another region may since have been overwritten in place.
            usable = self.budget >= 0 and x.op is not None and x.region is ir.current_region()
            self.done[x] = self._rebuilt(x.op) if usable and x.op else None
        return self.done[x]

    def _rebuilt(self, op: ir.Op) -> Value | None:
        if op.primitive is ops.gather:
            source, positions = op.args
            return source if len(positions) == 1 and positions[0].made_by(ops.nonzero) == (self.mask,) else None
        if not isinstance(op.primitive, ops.Elementwise):
            return None
        if any(self.of(operand) is None for operand in op.operands):
            return None
        return op.primitive(*ir.substitute(op.args, self.of))
