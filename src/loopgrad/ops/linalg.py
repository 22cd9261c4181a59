"""Products, linear systems, determinants and the Fourier transform.

One that can fail gives a last result that says whether it succeeded; if not, its other results mean nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from loopgrad import ir
from loopgrad.ir import Type, Value
from loopgrad.ops.derivatives import Accumulator, Differentiable, Tangents, mapped, or_zeros, total
from loopgrad.ops.elementwise import convert, eq, imag, make_complex, real, real_dtype, select, times
from loopgrad.ops.given import Values, attach
from loopgrad.ops.indexing import read, update
from loopgrad.ops.joins import pack
from loopgrad.ops.reductions import reduce
from loopgrad.ops.shapes import broadcast, iota, transpose, zeros

SUCCEEDED = Type(ir.BOOL)


def require_matrices(name: str, *matrices: Value) -> None:
    if any(each.ndim != 2 or each.dtype.kind not in "fc" or each.dtype != matrices[0].dtype for each in matrices):
        raise TypeError(f"{name} takes real or complex matrices of one dtype, not {matrices}")


def attempt(compute: Callable[[Any], tuple[Any, ...]], a: np.ndarray) -> tuple[Any, ...]:
    try:
        return (*compute(a), np.True_)
    except np.linalg.LinAlgError:
        return (*compute(np.eye(*a.shape, dtype=a.dtype)), np.False_)


def diagonal_offsets(shape: ir.Shape) -> Value:
    """For each element of a matrix, its column less its row."""
    return broadcast(iota(shape[1]), shape, (1,)) - broadcast(iota(shape[0]), shape, (0,))


def inverse_of(a: Value) -> tuple[Value, Value]:
    return solve(a, convert(eq(diagonal_offsets(a.shape), 0), a.dtype))


def _flipped(matrices: Value) -> Value:
    return transpose(matrices, (*range(matrices.ndim - 2), matrices.ndim - 1, matrices.ndim - 2))


def is_gram(a: Value, b: Value) -> bool:
    """Whether `a @ b` is the product of a matrix and its own transpose."""
    return a.made_by(transpose) == (b, (1, 0)) or b.made_by(transpose) == (a, (1, 0))


class Matmul(Differentiable):
    """`a @ b` for vectors and matrices, or for two stacks of as many matrices. The inner lengths agree."""

    def result_type(self, a: Value, b: Value) -> Type:
        ranks_fit = {a.ndim, b.ndim} <= {1, 2} or a.ndim == b.ndim == 3
        if not ranks_fit or a.dtype != b.dtype or a.dtype == ir.BOOL:
            raise TypeError(f"matmul does not take {a!r} and {b!r}")
        inner = a.shape[-1], b.shape[max(b.ndim - 2, 0)]
        if all(type(length) is int for length in inner) and inner[0] != inner[1]:
            raise TypeError(f"the inner lengths of {a!r} and {b!r} differ")
        return Type(a.dtype, a.shape[:-1] + (b.shape[-1:] if b.ndim > 1 else ()))

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> Any:
        return a @ b

    def jvp(self, d: Tangents, result: Value, a: Value, b: Value) -> Value | None:
        if is_gram(a, b) and (change := d(a)) is not None:
            half = change @ b
            return half + _flipped(half)
        return total([mapped(lambda da: da @ b, d(a)), mapped(lambda db: a @ db, d(b))])

    def transpose(self, cotangent: Value, a: Any, b: Any) -> None:
        linear, held = (b, a) if type(a) is Value else (a, b)
        if a.ndim == b.ndim == 1:
            linear.add_scaled(cotangent, held)
        elif held.ndim == 1:
            linear.add_outer(*((cotangent, held) if linear is a else (held, cotangent)))
        elif linear is a:
            a.add_matmul(*((b, cotangent) if a.ndim == 1 else (cotangent, _flipped(b))))
        else:
            b.add_matmul(*((cotangent, a) if b.ndim == 1 else (_flipped(a), cotangent)))


class Solve(Differentiable):
    """`(x, succeeded)` with `a @ x == b`, for a square `a` and a matrix `b`. It fails if a pivot is exactly zero."""

    multiple = True

    def result_type(self, a: Value, b: Value) -> tuple[Type, ...]:
        require_matrices(self.name, a, b)
        return b.type, SUCCEEDED

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> tuple[Any, ...]:
        return attempt(lambda matrix: (np.linalg.solve(matrix, b),), a)

    def jvp(self, d: Tangents, results: Sequence[Value], a: Value, b: Value) -> tuple[Value | None, ...]:
        change = total([d(b), mapped(lambda da: -(da @ results[0]), d(a))])
        return self(a, change)[0], None

    def transpose(self, cotangents: Sequence[Value], a: Value, b: Accumulator) -> None:
        b.add_image(cotangents[0], self(transpose(a), cotangents[0])[0])


class TriangularSolve(Differentiable):
    """`x` with `a @ x == b`, reading only the `lower` or upper triangle of `a`. A zero pivot gives no error."""

    is_unit = False

    def result_type(self, a: Value, b: Value, lower: bool) -> Type:
        require_matrices(self.name, a, b)
        return b.type

    def evaluate(self, a: np.ndarray, b: np.ndarray, lower: bool) -> np.ndarray:
        x = np.array(b)
        for i in range(len(a)) if lower else reversed(range(len(a))):
            known = slice(0, i) if lower else slice(i + 1, None)
            x[i] = (x[i] - a[i, known] @ x[known]) / (1 if self.is_unit else a[i, i])
        return x

    def jvp(self, d: Tangents, x: Value, a: Value, b: Value, lower: bool) -> Value:
        offsets = diagonal_offsets(a.shape)
        is_read = (-offsets if lower else offsets) >= int(self.is_unit)
        from_a = mapped(lambda da: -(select(is_read, da, 0) @ x), d(a))
        return self(a, total([d(b), from_a]), lower)

    def transpose(self, cotangent: Value, a: Value, b: Accumulator, lower: bool) -> None:
        b.add_image(cotangent, self(transpose(a), cotangent, not lower))


class UnitTriangularSolve(TriangularSolve):
    """The same with ones for the diagonal, so that both factors of an elimination are read where they lie."""

    is_unit = True


class Det(Differentiable):
    def result_type(self, a: Value) -> Type:
        require_matrices(self.name, a)
        return Type(a.dtype)

    def evaluate(self, a: np.ndarray) -> Any:
        return np.linalg.det(a)

    def jvp(self, d: Tangents, result: Value, a: Value) -> Value:
        return reduce(times(or_zeros(d(a), a), _cofactors(a, result)), "sum")


def _cofactors(a: Value, determinant: Value) -> Value:
    if a.shape in ((2, 2), (3, 3)):
        return _small_cofactors([[read(a, (i, j)) for j in range(a.shape[0])] for i in range(a.shape[0])])
    inverse, regular = inverse_of(a)
    found = ir.cond(regular, lambda: [determinant * transpose(inverse)], lambda: [_cofactors_one_by_one(a)])
    return attach(_CofactorRule(), found, (a,), (a,), ())[0]


def _small_cofactors(a: Sequence[Sequence[Value]]) -> Value:
    if len(a) == 2:
        return pack([pack([a[1][1], -a[1][0]]), pack([-a[0][1], a[0][0]])])
    return pack(
        [
            pack([a[i - 2][j - 2] * a[i - 1][j - 1] - a[i - 2][j - 1] * a[i - 1][j - 2] for j in range(3)])
            for i in range(3)
        ]
    )


@dataclass(frozen=True)
class _CofactorRule:
    """The Hessian of a determinant, which is its own transpose. Near a singular matrix the inverse would cancel."""

    def push(self, outputs: Values, residuals: Values, tangents: Values) -> Sequence[Value]:
        (cofactors,), (a,), (da,) = outputs, residuals, tangents
        inverse, regular = inverse_of(a)
        condition = reduce(abs(a), "max") * reduce(abs(inverse), "max")

        def by_inverse() -> list[Value]:
            return [reduce(transpose(inverse) * da, "sum") * cofactors - transpose(da @ inverse) @ cofactors]

        def add_row(i: Value, carry: tuple[Value, ...]) -> tuple[bool, Sequence[Value]]:
            """Each row of cofactors is linear in each of the other rows of the matrix."""
            changed = update(a, [i], read(da, [i]))
            return True, [carry[0] + update(_cofactors(changed, det(changed)), [i], 0)]

        def by_rows() -> Sequence[Value]:
            return ir.loop(add_row, [zeros(a.shape, a.dtype)], count=a.shape[0], varying=[()]).final

        return ir.cond(regular & (condition < float(np.finfo(a.dtype).eps) ** -0.3), by_inverse, by_rows)

    pull = push


def _cofactors_one_by_one(a: Value) -> Value:
    """Slow, but right for a singular matrix."""
    length = ir.dim(a, 0)

    def body(index: Value, carry: tuple[Value, ...]) -> tuple[bool, Sequence[Value]]:
        at = index // length, index % length
        return True, [update(carry[0], at, det(update(update(a, at[:1], 0), at, 1)))]

    return ir.loop(body, [zeros(a.shape, a.dtype)], count=length * length, varying=[()]).final[0]


class Slogdet(Differentiable):
    """`(sign, log of the absolute value)` of the determinant."""

    multiple = True

    def result_type(self, a: Value) -> tuple[Type, ...]:
        require_matrices(self.name, a)
        return Type(a.dtype), Type(real_dtype(a.dtype))

    def evaluate(self, a: np.ndarray) -> tuple[Any, ...]:
        return tuple(np.linalg.slogdet(a))

    def jvp(self, d: Tangents, results: Sequence[Value], a: Value) -> tuple[Value | None, ...]:
        inverse, regular = inverse_of(a)
        change = reduce(times(or_zeros(d(a), a), select(regular, transpose(inverse), np.nan)), "sum")
        if a.dtype.kind != "c":
            return None, change
        return times(make_complex(0, imag(change)), results[0]), real(change)


class Fft(Differentiable):
    """The transform of a complex array along its last axis, which is not empty. Neither direction is scaled."""

    linear_in = (0,)

    def result_type(self, x: Value, inverse: bool) -> Type:
        if x.dtype.kind != "c" or not x.shape:
            raise TypeError(f"fft takes a complex array, not {x!r}")
        return x.type

    def evaluate(self, x: np.ndarray, inverse: bool) -> np.ndarray:
        return np.fft.ifft(x, norm="forward") if inverse else np.fft.fft(x)

    def transpose(self, cotangent: Value, x: Accumulator, inverse: bool) -> None:
        x.add(self(cotangent, inverse))


matmul, solve, triangular_solve = Matmul("matmul"), Solve("solve"), TriangularSolve("triangular_solve")
unit_triangular_solve = UnitTriangularSolve("unit_triangular_solve")
det, slogdet, fft = Det("det"), Slogdet("slogdet"), Fft("fft")
