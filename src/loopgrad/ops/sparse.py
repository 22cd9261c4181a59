"""Sparse matrices: sorting their entries, products, and a factorisation. Every position is in range.

A pattern is compressed by rows: row `i` has the columns `indices[indptr[i] : indptr[i + 1]]`, both of which are int32.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from loopgrad import ir
from loopgrad.ir import Dim, Type, Value
from loopgrad.ops.derivatives import Differentiable, Tangents, mapped, total

POSITION = np.dtype(np.int32)
# A panel of factors has at most so many columns. Vectors may read so many elements past the last panel.
WIDEST_PANEL, PADDING = 32, 16


def _rows(indptr: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))


class Compress(ir.Primitive):
    """`(indptr, indices, slots)`: the sorted pattern that has each of these places once, and where each is in it.

    `indices` is as long as `rows`, and has zeros after the pattern's end.
    """

    multiple = True
    cycles = 40

    def result_type(self, rows: Value, columns: Value, height: Dim, width: Dim) -> tuple[Type, ...]:
        return Type(POSITION, (ir.as_dim(height + 1),)), Type(POSITION, rows.shape), Type(POSITION, rows.shape)

    def evaluate(self, rows: np.ndarray, columns: np.ndarray, height: int, width: int) -> tuple[np.ndarray, ...]:
        keys, slots = np.unique(rows.astype(ir.INDEX) * width + columns, return_inverse=True)
        indices = np.pad(keys % max(width, 1), (0, len(rows) - len(keys)))
        indptr = np.searchsorted(keys, np.arange(height + 1) * width)
        return tuple(each.astype(POSITION) for each in (indptr, indices, slots))


class SparseDot(Differentiable):
    """The product of a sparse matrix, or of its transpose, and a dense one. It has `length` rows.

    If it `skips_zeros`, an entry of zero adds nothing even against an infinity or a NaN.
    """

    cycles = 12
    folds = False

    def result_type(self, values: Value, x: Value, indptr: Value, indices: Value, length: Dim, *flags: bool) -> Type:
        if x.ndim != 2 or x.dtype != values.dtype or {indptr.dtype, indices.dtype} != {POSITION}:
            raise TypeError(f"{self.name} does not take {values!r}, {x!r}, {indptr!r} and {indices!r}")
        return Type(x.dtype, (length, x.shape[1]))

    def evaluate(self, values: Any, x: Any, indptr: Any, indices: Any, length: int, *flags: bool) -> np.ndarray:
        is_transposed, skips_zeros = flags
        sources, targets = (_rows(indptr), indices) if is_transposed else (indices, _rows(indptr))
        result, column = np.zeros((length, x.shape[1]), x.dtype), values[:, None]
        np.add.at(result, targets, np.where(skips_zeros & (column == 0), 0, column * x[sources]))
        return result

    def jvp(self, d: Tangents, result: Value, values: Value, x: Value, *rest: Any) -> Value | None:
        by_values = mapped(lambda change: self(change, x, *rest[:-1], True), d(values))
        return total([by_values, mapped(lambda change: self(values, change, *rest), d(x))])

    def transpose(self, cotangent: Value, values: Any, x: Any, indptr: Value, indices: Value, *rest: Any) -> None:
        _, is_transposed, skips_zeros = rest
        if type(values) is Value:
            x.add_image(cotangent, self(values, cotangent, indptr, indices, x.shape[0], not is_transposed, skips_zeros))
        else:
            values.add(sampled_dot(*((x, cotangent) if is_transposed else (cotangent, x)), indptr, indices))


class SampledDot(Differentiable):
    """The entries of `a @ b.T` that a pattern has. A zero factor gives zero, whatever the other is."""

    cycles = 12
    folds = False

    def result_type(self, a: Value, b: Value, indptr: Value, indices: Value) -> Type:
        return Type(a.dtype, indices.shape)

    def evaluate(self, a: np.ndarray, b: np.ndarray, indptr: np.ndarray, indices: np.ndarray) -> np.ndarray:
        left, right = a[_rows(indptr)], b[indices]
        return np.where((left == 0) | (right == 0), 0, left * right).sum(axis=1)

    def jvp(self, d: Tangents, result: Value, a: Value, b: Value, *pattern: Value) -> Value | None:
        return total([mapped(lambda da: self(da, b, *pattern), d(a)), mapped(lambda db: self(a, db, *pattern), d(b))])

    def transpose(self, cotangent: Value, a: Any, b: Any, *pattern: Value) -> None:
        linear, held = (b, a) if type(a) is Value else (a, b)
        linear.add(sparse_dot(cotangent, held, *pattern, linear.shape[0], linear is b, True))


def _pairs(a_indptr: Any, a_indices: Any, b_indptr: Any, b_indices: Any, width: int) -> tuple[np.ndarray, ...]:
    """For each term of a product: its entry in each factor, and `row * width + column`."""
    counts = np.diff(b_indptr)[a_indices]
    left = np.repeat(np.arange(len(a_indices)), counts)
    right = np.arange(len(left)) + (b_indptr[a_indices] - (np.cumsum(counts) - counts))[left]
    return left, right, _rows(a_indptr)[left] * width + b_indices[right]


class ProductPattern(ir.Primitive):
    """`(indptr, indices)` of the product of two patterns. There is `room` for all the indices, or else for none.

    Each row has its columns once, in the reverse of the order in which they are first met, as SciPy's has.
    """

    multiple = True
    cycles = 40

    def result_type(self, width: Dim, room: Dim, a_indptr: Value, *patterns: Value) -> tuple[Type, ...]:
        return a_indptr.type, Type(POSITION, (room,))

    def evaluate(self, width: int, room: int, *patterns: Any) -> tuple[np.ndarray, ...]:
        from scipy.sparse import csr_array

        def matrix(indptr: np.ndarray, indices: np.ndarray, columns: int) -> Any:
            return csr_array((np.ones(len(indices), bool), indices, indptr), shape=(len(indptr) - 1, columns))

        a_indptr, a_indices, b_indptr, b_indices = patterns
        product = matrix(a_indptr, a_indices, len(b_indptr) - 1) @ matrix(b_indptr, b_indices, width)
        return product.indptr.astype(POSITION), product.indices[:room].astype(POSITION)


class SparseProduct(Differentiable):
    """One slope of the sum of `a[i, k] b[k, j] c[i, j]`: that in the matrix at the position `wanted`, given the others.

    So at 2 it is the values of `a @ b`. The patterns are those of all three, and that of `c` is the product's.
    If it `skips_zeros`, a factor of zero gives zero, whatever the other is.
    """

    cycles = 40
    folds = False

    def result_type(self, x: Value, y: Value, wanted: int, skips_zeros: bool, width: Dim, *patterns: Value) -> Type:
        return Type(x.dtype, patterns[2 * wanted + 1].shape)

    def evaluate(self, x: Any, y: Any, wanted: int, skips_zeros: bool, width: int, *patterns: Any) -> np.ndarray:
        *places, keys = _pairs(*patterns[:4], width)  # type: ignore[call-arg]
        order = np.argsort(own := _rows(patterns[4]) * width + patterns[5])
        places.append(order[np.searchsorted(own[order], keys)])
        result, targets = np.zeros(len(patterns[2 * wanted + 1]), x.dtype), places.pop(wanted)
        x, y = x[places[0]], y[places[1]]
        np.add.at(result, targets, np.where(skips_zeros & ((x == 0) | (y == 0)), x.dtype.type(0), x * y))
        return result

    def jvp(self, d: Tangents, result: Value, x: Value, y: Value, wanted: int, _: bool, *rest: Any) -> Value | None:
        by_x = mapped(lambda change: self(change, y, wanted, True, *rest), d(x))
        return total([by_x, mapped(lambda change: self(x, change, wanted, True, *rest), d(y))])

    def transpose(self, cotangent: Value, x: Any, y: Any, wanted: int, *rest: Any) -> None:
        three = [x, y]
        three.insert(wanted, cotangent)
        position = next(at for at, each in enumerate(three) if type(each) is not Value)
        linear = three.pop(position)
        linear.add(self(*three, position, *rest))


class Supernodes(NamedTuple):
    """Where the factors of a matrix lie. A supernode is a run of columns with one pattern, kept as a dense panel.

    A panel is stored by columns, and has its own columns' rows and then those below. All of these are int64.
    """

    # The unknown that each step eliminates.
    order: Any
    # For each supernode, and once more for the end: its first step, row, factor, entry and update.
    starts: Any
    rows: Any
    # Where each entry of the lower triangle lies among the factors.
    places: Any
    # An earlier supernode, the first of its rows that falls among this one's columns, and how many do.
    updates: Any
    # Runs of supernodes, each from its first to its end, and where each stage of independent runs starts.
    tasks: Any
    stages: Any


class SparseLu(ir.Primitive):
    """`(factors, succeeded)`, with `A = L D U` and every pivot on the diagonal. It fails unless that is stable.

    `entries` has a row for the lower triangle and one for the transpose of the upper. The factors have a row of `size`
    for `L`, and if there are two `sides`, one for the transpose of `U`. `D` lies on their diagonals.
    A backend may always fail, and the reference does, which leaves the matrix to SuperLU.
    """

    multiple = True
    cycles = 200
    folds = False

    def result_type(self, entries: Value, sides: Dim, size: Dim, *layout: Value) -> tuple[Type, ...]:
        return Type(entries.dtype, (sides, size)), Type(ir.BOOL)

    def evaluate(self, entries: np.ndarray, sides: int, size: int, *layout: np.ndarray) -> tuple[Any, ...]:
        return np.zeros((sides, size), entries.dtype), np.False_


class SparseSubstitute(ir.Primitive):
    """The solution for each row of `b`, from the factors of a matrix, for it or for its transpose."""

    cycles = 8
    folds = False

    def result_type(self, b: Value, *rest: Any) -> Type:
        return b.type

    def evaluate(self, b: np.ndarray, *rest: Any) -> np.ndarray:
        raise AssertionError("the reference has no factors")


compress, sparse_dot, sampled_dot = Compress("compress"), SparseDot("sparse_dot"), SampledDot("sampled_dot")
sparse_lu, sparse_substitute = SparseLu("sparse_lu"), SparseSubstitute("sparse_substitute")
product_pattern, sparse_product = ProductPattern("product_pattern"), SparseProduct("sparse_product")
PRIMITIVES = (compress, sparse_dot, sampled_dot, product_pattern, sparse_product, sparse_lu, sparse_substitute)
