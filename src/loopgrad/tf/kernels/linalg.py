"""Matrix products, factorisations and the parts of matrices. Leading axes are batches."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays import arranging, contraction, matrices
from loopgrad.arrays.arranging import flatten, move_axis, replaced
from loopgrad.arrays.mapping import map_matrices
from loopgrad.ir import Value
from loopgrad.tf.kernels import arrays
from loopgrad.tf.kernels.arithmetic import with_slope_of
from loopgrad.tf.kernels.arrays import conform, smaller
from loopgrad.tf.kernels.registry import UnsupportedKernel, kernel, require, require_least_rank, require_rank
from loopgrad.tf.kernels.sizes import dim, static


def _adjoint(x: Value, wanted: bool = True) -> Value:
    require_least_rank(x, 2)
    return matrices.adjoint(x) if wanted else x


def product(a: Value, b: Value) -> Value:
    """`a @ b` for matrices, or for stacks of them whose batch axes broadcast."""
    inner = a.shape[-1] if isinstance(a.shape[-1], int) else b.shape[-2]
    a, b = conform(a, (*a.shape[:-1], inner)), conform(b, replaced(b.shape, b.ndim - 2, inner))
    return contraction.matmul(a, b) if b.ndim == 2 else contraction.matmul(*_stacked_alike(a, b))


def _stacked_alike(*stacks: Value) -> list[Value]:
    batch = arrays.broadcast_shape(*(x.shape[:-2] for x in stacks))
    return [arrays.broadcast_to(x, (*batch, *x.shape[-2:])) for x in stacks]


@kernel("MatMul", "SparseMatMul")
def matmul(a: Value, b: Value, *, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    require_rank(a, 2)
    require_rank(b, 2)
    return product(ops.transpose(a) if transpose_a else a, ops.transpose(b) if transpose_b else b)


@kernel("BatchMatMul", "BatchMatMulV2")
def batch_matmul(a: Value, b: Value, *, adj_x: bool = False, adj_y: bool = False) -> Value:
    return product(_adjoint(a, adj_x), _adjoint(b, adj_y))


@kernel("BatchMatMulV3")
def batch_matmul_into(a: Value, b: Value, *, Tout: np.dtype, adj_x: bool = False, adj_y: bool = False) -> Value:
    return batch_matmul(ops.convert(a, Tout), ops.convert(b, Tout), adj_x=adj_x, adj_y=adj_y)


@kernel("Cross")
def cross(a: Value, b: Value) -> Value:
    def turned(x: Value, by: int) -> Value:
        return arranging.take(conform(x, (*a.shape[:-1], 3)), ir.constant([by, (by + 1) % 3, (by + 2) % 3]), x.ndim - 1)

    return turned(a, 1) * turned(b, 2) - turned(a, 2) * turned(b, 1)


def _square(a: Value) -> Value:
    require_least_rank(a, 2)
    return conform(a, (*a.shape[:-1], a.shape[-2]))


def _right_side(b: Value, a: Value) -> Value:
    require_least_rank(b, 2)
    return conform(b, replaced(b.shape, b.ndim - 2, a.shape[-2]))


def _succeeded(function: Callable[..., Sequence[Value]], *stacks: Value, otherwise: str) -> Sequence[Value]:
    return matrices.attempted(function, *_stacked_alike(*stacks), require=lambda ok: require(ok, otherwise))


@kernel("MatrixSolve")
def solve(a: Value, b: Value, *, adjoint: bool = False) -> Sequence[Value]:
    a = _adjoint(_square(a), adjoint)
    return _succeeded(ops.solve, a, _right_side(b, a), otherwise="the matrix is not invertible")


@kernel("MatrixInverse")
def inverse(a: Value, *, adjoint: bool = False) -> Sequence[Value]:
    a = _square(a)
    return solve(a, matrices.identity(a.shape[-1], a.dtype), adjoint=adjoint)


@kernel("MatrixTriangularSolve")
def triangular_solve(a: Value, b: Value, *, lower: bool = True, adjoint: bool = False) -> Sequence[Value]:
    a = _adjoint(_square(a), adjoint)
    require(ops.ne(diagonal_of(a), 0), "the matrix is not invertible")
    return map_matrices(
        lambda a, b: [ops.triangular_solve(a, b, lower != adjoint)], *_stacked_alike(a, _right_side(b, a))
    )


@kernel("MatrixDeterminant")
def determinant(a: Value) -> Sequence[Value]:
    return map_matrices(lambda a: [ops.det(a)], _square(a))


@kernel("LogMatrixDeterminant", outputs=("sign", "log_abs_determinant"))
def log_determinant(a: Value) -> list[Value]:
    return [ops.convert(x, a.dtype) for x in map_matrices(ops.slogdet, _square(a))]


@kernel("Cholesky")
def cholesky(a: Value) -> Sequence[Value]:
    def factor(matrix: Value) -> list[Value]:
        lower, succeeded = ops.cholesky(with_slope_of((matrix + _adjoint(matrix)) / 2, matrix))
        return [ops.select(succeeded, lower, _triangle_of_nan(matrix))]

    return map_matrices(factor, _square(a))


def _triangle_of_nan(a: Value) -> Value:
    return ops.select(matrices.diagonal_offsets(a.shape) <= 0, ir.constant(float("nan"), a.dtype), 0)


@kernel("SelfAdjointEigV2", outputs=("e", "v"))
def eigh(a: Value, *, compute_v: bool = True) -> list[Value]:
    values, vectors = _succeeded(ops.eigh, _square(a), otherwise="it does not converge")
    return [ops.convert(values, a.dtype), vectors if compute_v else ops.zeros([0], a.dtype)]


@kernel("Qr", outputs=("q", "r"))
def qr(a: Value, *, full_matrices: bool = False) -> Sequence[Value]:
    return map_matrices(lambda a: ops.qr(a, full_matrices), _adjoint(a, False))


@kernel("Svd", outputs=("s", "u", "v"))
def svd(a: Value, *, compute_uv: bool = True, full_matrices: bool = False) -> list[Value]:
    u, s, vh = _succeeded(lambda a: ops.svd(a, full_matrices), _adjoint(a, False), otherwise="it does not converge")
    return [ops.convert(s, a.dtype), *([u, _adjoint(vh)] if compute_uv else [ops.zeros([0], a.dtype)] * 2)]


def _one_diagonal(k: Value | None) -> int:
    offsets = {0} if k is None else set(static(k, "diagonal"))
    if len(offsets) != 1:
        raise UnsupportedKernel("it can take one diagonal, but not a band of them")
    return offsets.pop()


def _diagonal_places(x: Value, k: int) -> list[Value]:
    rows, columns = x.shape[-2:]
    steps = ops.iota(arrays.larger(smaller(rows + min(k, 0), columns - max(k, 0)), 0))
    return [steps - min(k, 0), steps + max(k, 0)]


def _matrix_axes_first(x: Value) -> Value:
    require_least_rank(x, 2)
    return ops.transpose(x, [x.ndim - 2, x.ndim - 1, *range(x.ndim - 2)])


@kernel("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def diagonal_of(x: Value, k: Value | None = None, padding: Value | None = None) -> Value:
    moved = _matrix_axes_first(x)
    return move_axis(ops.gather(moved, _diagonal_places(x, _one_diagonal(k))), 0, -1)


@kernel("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def with_diagonal(x: Value, diagonal: Value, k: Value | None = None) -> Value:
    moved, places = _matrix_axes_first(x), _diagonal_places(x, _one_diagonal(k))
    values = move_axis(conform(diagonal, (*x.shape[:-2], *places[0].shape)), -1, 0)
    return ops.transpose(ops.scatter(moved, places, values), [*range(2, x.ndim), 0, 1])


@kernel("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def from_diagonal(diagonal: Value, k: Value | None = None, *more: Value) -> Value:
    require_least_rank(diagonal, 1)
    offset, n = _one_diagonal(k), diagonal.shape[-1]
    rows, columns, fill = (dim(more[0]), dim(more[1]), more[2]) if more else (-1, -1, 0)
    if rows == columns == -1:
        rows = columns = n + abs(offset)
    shape = (n - min(offset, 0) if rows == -1 else rows, n + max(offset, 0) if columns == -1 else columns)
    return with_diagonal(ops.full((*diagonal.shape[:-1], *shape), fill, diagonal.dtype), diagonal, k)


@kernel("Diag")
def diag(x: Value) -> Value:
    return ops.reshape(from_diagonal(flatten(x)), x.shape * 2)


@kernel("DiagPart")
def diag_part(x: Value) -> Value:
    half = x.shape[: x.ndim // 2]
    return ops.reshape(diagonal_of(ops.reshape(conform(x, half * 2), [ops.size(half)] * 2)), half)


@kernel("MatrixBandPart")
def band_part(x: Value, lower: Value, upper: Value) -> Value:
    require_least_rank(x, 2)
    offsets, below, above = matrices.diagonal_offsets(x.shape[-2:]), dim(lower), dim(upper)
    inside = ops.or_(-offsets <= below, below < 0) & ops.or_(offsets <= above, above < 0)
    return ops.select(ops.broadcast(inside, x.shape), x, 0)
