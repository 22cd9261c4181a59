"""Sparse linear systems. The derivative of a solution, of any order, is one more solve with the same factors.

The analysis of a pattern is made once and remembered. A matrix that needs pivots off its diagonal goes to SuperLU.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays.solving import System
from loopgrad.arrays.sparse import elimination
from loopgrad.arrays.sparse.entries import Entries
from loopgrad.arrays.sparse.positions import picked, summed, wide
from loopgrad.ir import Value
from loopgrad.ops.given import Values
from loopgrad.ops.sparse import Supernodes, sparse_lu, sparse_substitute

# Each memory keeps results of about so many bytes, and the latest whatever its size.
REMEMBERED_BYTES = 128 << 20
# A matrix counts as symmetric if it is so but for this share of its entries and of its diagonal.
ASYMMETRY = 8 * np.finfo(float).eps
# The rank of each array of an `Analysis`.
RANKS = (1, 2, 1, 1, 2, 2, 1, 1, 2, 0)


class Memory:
    """The latest results of a function of arrays, which gives a result and its size in bytes."""

    def __init__(self, function: Callable[..., tuple[Any, int]]) -> None:
        self._function, self._lock = function, threading.Lock()
        self._kept: dict[Any, tuple[Sequence[np.ndarray], Any, int]] = {}
        self._bytes = 0

    def __call__(self, *given: Any) -> Any:
        arrays = [np.ascontiguousarray(each).view(np.uint8) for each in given]
        # Every element counts towards the key, for far less than a hash would cost.
        key = tuple(
            (len(x), int(x.view(np.uint32).sum(dtype=np.uint32)), x[:: len(x) // 97 | 1].tobytes()) for x in arrays
        )
        kept = self._kept.get(key)
        if kept is None or not all(map(np.array_equal, kept[0], arrays)):
            result, size = self._function(*given)
            kept = arrays, result, size + sum(map(len, arrays))
        with self._lock:
            self._bytes += kept[2] - self._kept.pop(key, (0, 0, 0))[2]
            while self._kept and self._bytes > REMEMBERED_BYTES:
                self._bytes -= self._kept.pop(next(iter(self._kept)))[2]
            self._kept[key] = kept
        return kept[1]


@Memory
def _analysis(rows: np.ndarray, columns: np.ndarray, size: Any) -> tuple[Any, int]:
    nodes, *rest = elimination.analyse(rows, columns, int(size))
    return (*nodes, *rest), sum(each.nbytes for each in (*nodes, *rest))


@Memory
def _superlu(values: np.ndarray, rows: np.ndarray, columns: np.ndarray, size: Any) -> tuple[Any, int]:
    from scipy import sparse
    from scipy.sparse.linalg import splu

    matrix = sparse.csc_array((values, (rows, columns)), shape=(int(size),) * 2)
    matrix.eliminate_zeros()
    try:
        factors = splu(matrix)
    except RuntimeError:
        return None, 0
    return factors, factors.nnz * (values.itemsize + 4)


@dataclass(frozen=True)
class _CallOut:
    """One that `is_total` raises nothing, and so may leave a loop."""

    text: str
    function: Callable[[tuple[Any, ...]], Sequence[Any]]
    is_total: bool = False

    def __call__(self, given: tuple[Any, ...]) -> Sequence[Any]:
        return self.function(given)

    def __str__(self) -> str:
        return self.text


def _analyse_pattern(given: tuple[Any, ...]) -> Sequence[Any]:
    return _analysis(*given)


def _factorise_with_superlu(given: tuple[Any, ...]) -> Sequence[Any]:
    return [_superlu(*given) is not None]


def _solve_with_superlu(given: tuple[Any, ...]) -> Sequence[Any]:
    b, is_transposed, *matrix = given
    factors = _superlu(*matrix)
    return [np.full_like(b, np.nan) if factors is None else factors.solve(b.T, "T" if is_transposed else "N").T]


analyse_pattern = _CallOut("the analysis of a sparse pattern", _analyse_pattern, is_total=True)
factorise_with_superlu = _CallOut("SuperLU, if the matrix needs pivoting", _factorise_with_superlu)
solve_with_superlu = _CallOut("SuperLU's solve, if the matrix needs pivoting", _solve_with_superlu)


class Factors(NamedTuple):
    """A square matrix of doubles, real or complex, with its factors unless those have `failed`."""

    values: Value
    # The same, as a constant to every derivative.
    plain: Value
    rows: Value
    columns: Value
    panels: Value
    failed: Value
    order: Value
    starts: Value
    panel_rows: Value

    @staticmethod
    def of(a: Entries) -> Factors:
        given: tuple[Any, ...] = a.rows, a.columns, ir.as_value(a.shape[0], ir.INDEX)
        if all(each.is_const for each in given):
            found = list(map(ir.constant, _analysis(*(each.const for each in given))))
        else:
            found = list(ops.host_call(analyse_pattern, given, [(ir.INDEX, rank) for rank in RANKS]))
        nodes, (slots, diagonals, size) = Supernodes(*found[:-3]), found[-3:]
        nodes, count = nodes._replace(order=ops.reshape(nodes.order, a.shape[:1])), nodes.places.shape[0]
        both = summed(plain := ops.stop_gradient(a.values), ops.reshape(slots, (a.count,)), ir.as_dim(2 * count))
        lower, upper = (ops.read(both, [ops.Span(start, 1, count)]) for start in (0, count))
        of_row, of_column = (ops.read(diagonals, [at, ops.Span(0, 1, count)]) for at in (0, 1))
        upper = ops.select(ops.eq(of_row, of_column), lower, upper)
        scale = abs(lower) + ops.minimum(abs(picked(lower, of_row)), abs(picked(lower, of_column)))
        sides = ops.select(ops.reduce(abs(lower - upper) <= ASYMMETRY * scale, "min"), ir.constant(1), 2)
        panels, succeeded = sparse_lu(ops.pack([lower, upper]), sides, ir.as_dim(size), *nodes)
        return Factors(a.values, plain, a.rows, a.columns, panels, ~succeeded, *nodes[:3])

    def is_regular(self) -> Value:
        def ask() -> Values:
            given = self.plain, self.rows, self.columns, self.order.shape[0]
            return ops.host_call(factorise_with_superlu, given, [(ir.BOOL, 0)])

        return ir.cond(self.failed, ask, lambda: [ir.constant(True)])[0]

    def solve(self, b: Value, is_transposed: bool = False) -> Value:
        """The solution for each column of `b`. That of a singular matrix is NaN."""
        return _Sparse(is_transposed).solved(tuple(self), b)


class _Sparse(System):
    def substituted(self, factors: Values, b: Value) -> Value:
        values, rows, columns, panels, failed, *layout = factors
        sides = ops.transpose(ops.stop_gradient(b))

        def by_superlu() -> list[Value]:
            given = sides, self.transposed, values, rows, columns, b.shape[0]
            return [ops.reshape(ops.host_call(solve_with_superlu, given, [(b.dtype, 2)])[0], sides.shape)]

        (x,) = ir.cond(failed, by_superlu, lambda: [sparse_substitute(sides, panels, self.transposed, *layout)])
        return ops.transpose(x)

    def product(self, factors: Values, a: Value, x: Value) -> Value:
        equations, unknowns = map(wide, factors[2:0:-1] if self.transposed else factors[1:3])
        terms = ops.times(ops.broadcast(a, (*a.shape, x.shape[1]), [0]), ops.gather(x, [unknowns]))
        return ops.scatter_add(ops.zeros(x.shape, x.dtype), [equations], terms)

    def outer(self, factors: Values, left: Value, right: Value) -> Value:
        return ops.reduce(ops.times(picked(left, factors[1]), picked(right, factors[2])), "sum", [1])
