"""Linear algebra on stacks of matrices. The primitives take one matrix, so a stack of them is a loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from loopgrad import ops
from loopgrad.arrays.arranging import coordinate, move_axis
from loopgrad.arrays.mapping import map_matrices
from loopgrad.ir import Dim, Value


def conjugate(x: Value) -> Value:
    return ops.conj(x) if x.dtype.kind == "c" else x


def adjoint(x: Value) -> Value:
    return conjugate(move_axis(x, -1, -2))


def diagonal_offsets(shape: Sequence[Dim]) -> Value:
    """How far each element is above its matrix's diagonal."""
    return coordinate(shape, -1) - coordinate(shape, -2)


def identity(order: Dim, dtype: np.dtype) -> Value:
    return ops.convert(ops.eq(diagonal_offsets((order, order)), 0), dtype)


def attempted(
    function: Callable[..., Sequence[Value]], *stacks: Value, require: Callable[[Value], None]
) -> tuple[Value, ...]:
    """`map_matrices`, for a function whose last result says whether it succeeded. That goes to `require`."""
    *results, succeeded = map_matrices(function, *stacks)
    require(ops.reduce(succeeded, "min"))
    return tuple(results)
