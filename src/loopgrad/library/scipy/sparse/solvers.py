"""The direct solvers of `scipy.sparse.linalg`, and factorisations that were made outside."""

from __future__ import annotations

import functools
import sys
import types
from dataclasses import dataclass
from typing import Any

import numpy as np

from loopgrad import ops
from loopgrad.arrays.sparse import entries
from loopgrad.arrays.sparse.entries import Entries
from loopgrad.arrays.sparse.positions import picked, wide
from loopgrad.arrays.sparse.systems import Factors
from loopgrad.ir import Value
from loopgrad.library.numpy import kernels, operands
from loopgrad.library.numpy.registry import NotHonoured, implements
from loopgrad.library.scipy.sparse import arithmetic, methods
from loopgrad.library.scipy.sparse.matrices import Matrix, class_for, context, dense_of, entries_of, example, like, warn
from loopgrad.library.scipy.sparse.storage import fixed
from loopgrad.ops.given import without_derivative
from loopgrad.ops.sparse import POSITION
from loopgrad.staging.boundary.border import Boundary, Passable
from loopgrad.staging.boundary.guards import Place
from loopgrad.staging.objects.bases import RecordKind
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import serves
from loopgrad.staging.protocol.models import Model
from loopgrad.staging.values import dims
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.host import require
from loopgrad.staging.values.objects import Partial, Record
from loopgrad.staging.values.scalars import as_index, known_flag, number

LINALG = "scipy.sparse.linalg"
# So many factorisations from outside are kept taken apart.
REMEMBERED = 8


def _inexact(*dtypes: Any) -> np.dtype:
    return np.result_type(*dtypes, np.float32)


def _square(A: Any, formats: tuple[str, ...], warning: str, message: str = "matrix must be square") -> Entries:
    if type(A) is not Matrix or A.format not in formats:
        warn(warning)
    own = entries_of(A)
    require(dims.equal(*own.shape), ValueError, message)
    return own


def _factors(own: Entries, dtype: np.dtype) -> Factors:
    return Factors.of(own.converted(np.result_type(dtype, float)))


def _solved(factors: Factors, b: Value, is_transposed: bool = False) -> Value:
    """For a vector, or for each column of a matrix."""
    size = factors.order.shape[0]
    columns = ops.reshape(ops.convert(b, factors.values.dtype), (size, b.shape[1] if b.ndim == 2 else 1))
    return ops.reshape(factors.solve(columns, is_transposed), (size, *b.shape[1:]))


@implements(f"{LINALG}.spsolve")
def spsolve(A: Any, b: Any, permc_spec: Any = None, use_umfpack: Any = True) -> Any:
    """The last two only choose among ways to the one solution."""
    own, side = _square(A, ("csc", "csr"), "spsolve requires A be CSC or CSR matrix format"), dense_of(b)
    require(side.ndim in (1, 2), ValueError, "b must be a vector or a matrix")
    require(dims.equal(own.shape[0], side.shape[0]), ValueError, "matrix - rhs dimension mismatch")
    dtype = np.result_type(_inexact(own.values.dtype), side.dtype)
    factors = _factors(own, dtype)
    singular = functools.partial(warn, "Matrix is exactly singular", sys.modules[LINALG].MatrixRankWarning)
    context().branch(factors.is_regular(), lambda: None, singular)
    x = ops.convert(_solved(factors, side), dtype)
    if x.ndim == 1 or x.shape[1] == 1:
        return ops.reshape(x, x.shape[:1])
    if type(b) is Matrix:
        return like(example(sys.modules[LINALG].spsolve, A, b), x)
    return Array.new(x, "F")


@implements(f"{LINALG}.inv")
def inv(A: Any) -> Any:
    require(type(A) is Matrix, TypeError, "Input must be a sparse arrays")
    return spsolve(
        A, Matrix.of(A.python_type, Entries.of_block(context().call(np.eye, number(A.shape[0]), dtype=A.dtype).read()))
    )


@dataclass(frozen=True, eq=False)
class Factorised(Record):
    """What `splu` gives. `pieces` are those of `Factors`, or else SuperLU's two triangles and permutations."""

    static = ("dtype", "is_superlus")
    size: Any
    pieces: tuple[Any, ...]
    dtype: np.dtype
    is_superlus: bool = False

    def solve(self, rhs: Any, trans: Any = "N") -> Any:
        b = operands.value_of(rhs)
        require(trans in ("N", "T", "H"), ValueError, "trans must be N, T, or H")
        unsafe = f"Cannot cast array data from {b.dtype!r} to {self.dtype!r} according to the rule 'safe'"
        require(np.can_cast(b.dtype, self.dtype), TypeError, unsafe)
        fits = b.ndim in (1, 2) and dims.equal(b.shape[0], as_index(self.size))
        require(fits, ValueError, "b is of incompatible size")
        turn = ops.conj if trans == "H" and self.dtype.kind == "c" else lambda x: x
        b = turn(ops.convert(b, self.dtype))
        if self.is_superlus:
            x = self._substituted(b, trans != "N")
        else:
            x = _solved(Factors(*map(operands.value_of, self.pieces)), b, trans != "N")
        return operands.result(turn(ops.convert(x, self.dtype)), "F")

    def _substituted(self, b: Value, is_transposed: bool) -> Value:
        """`A[argsort(perm_r)][:, argsort(perm_c)]` is `L U`."""
        lower, upper, first, second = self.pieces
        lower, upper = lower.entries(), upper.entries()
        if is_transposed:
            lower, upper, first, second = upper.T, lower.T, second, first
        x = ops.scatter(ops.zeros(b.shape, b.dtype), [ops.reshape(wide(first.read()), b.shape[:1])], b)
        for triangle, is_lower in ((lower, True), (upper, False)):
            x = _substitute(triangle, x, is_lower, methods.diagonal_of(triangle, 0, triangle.shape[0]))
        return picked(x, ops.reshape(second.read(), b.shape[:1]))


def _substitute(own: Entries, b: Value, is_lower: bool, diagonal: Value) -> Value:
    beside = own.filtered(own.columns < own.rows if is_lower else own.columns > own.rows)
    return entries.triangular_solve(beside, diagonal, b, is_lower)


@functools.lru_cache(REMEMBERED)
def _taken_apart(factors: Any) -> tuple[Any, ...]:
    return factors.L.tocsr(), factors.U.tocsr(), factors.perm_r, factors.perm_c


def _solve_with(cx: Context, factors: Factorised, /, rhs: Any, trans: Any = "N") -> Any:
    return operations.settle(cx, factors.solve, rhs, trans)


@serves(Factorised)
class FactorisedKind(RecordKind, Passable):
    def python_type(self, value: Factorised) -> type:
        return sys.modules[LINALG].SuperLU

    def attribute(self, cx: Context, owner: Factorised, name: str) -> Any:
        if name == "solve":
            return Partial(Model(_solve_with), (owner,))
        if name != "shape":
            cx.refuse(f"`SuperLU.{name}` is not supported, since the factors are not SuperLU's.", "Use `solve`.")
        return owner.size, owner.size

    def mapped(self, change: Any, value: Factorised) -> Any:
        return None if change.is_derivative else value

    def accepts(self, thing: Any) -> bool:
        """One, or its `solve`, which is what `factorized` gives."""
        owner = thing.__self__ if type(thing) is types.BuiltinMethodType and thing.__name__ == "solve" else thing
        return type(owner) is getattr(sys.modules.get(LINALG), "SuperLU", None)

    def load(self, boundary: Boundary, thing: Any, place: Place) -> Any:
        guards = boundary.guards
        if type(thing) is types.BuiltinMethodType:
            guards.require(f"{place.code}.__name__ == 'solve'")
            owner = boundary.translate(thing.__self__, place.within(f"{place.code}.__self__", "self"))
            return Partial(Model(_solve_with), (owner,))
        parts = boundary.translate(
            _taken_apart(thing), place.within(f"{guards.name(_taken_apart)}({place.code})", "LU")
        )
        return Factorised(parts[0].value.shape[0], parts, parts[0].value.dtype, True)


@implements(f"{LINALG}.splu")
def splu(
    A: Any,
    permc_spec: Any = None,
    diag_pivot_thresh: Any = None,
    relax: Any = None,
    panel_size: Any = None,
    options: Any = None,
) -> Factorised:
    """The settings only choose among ways to the same solutions."""
    own = _square(A, ("csc",), "splu converted its input to CSC format", "can only factor square matrices")
    factors = _factors(own, dtype := _inexact(own.values.dtype))
    require(factors.is_regular(), RuntimeError, "Factor is exactly singular")
    return Factorised(number(own.shape[0]), tuple(fixed(x) if x.shape else number(x) for x in factors), dtype)


def _incomplete(settings: dict[str, Any], given: tuple[Any, ...]) -> list[Any]:
    from scipy.sparse import csc_array, linalg

    values, rows, columns, size = given
    matrix = csc_array((values, (rows, columns)), shape=(int(size),) * 2)
    factors = linalg.spilu(matrix, **settings)
    triangles = factors.L.tocoo(), factors.U.tocoo()
    return [*(each for x in triangles for each in (x.row, x.col, x.data)), factors.perm_r, factors.perm_c]


@implements(f"{LINALG}.spilu")
def spilu(A: Any, drop_tol: Any = None, fill_factor: Any = None, **settings: Any) -> Factorised:
    """SuperLU's own, since what it drops is its choice."""
    own = _square(A, ("csc",), "spilu converted its input to CSC format", "can only factor square matrices")
    own, settings = (
        own.converted(dtype := _inexact(own.values.dtype)),
        dict(settings, drop_tol=drop_tol, fill_factor=fill_factor),
    )
    for value in settings.values():
        operations.known(
            context(), value, "The settings of `spilu` have to be known at compile time.", "Use constants."
        )
    kinds = [(POSITION, 1), (POSITION, 1), (dtype, 1)] * 2 + [(POSITION, 1)] * 2
    stored = own.only_stored()
    given = ops.stop_gradient(stored.values), stored.rows, stored.columns, own.shape[0]
    found = ops.host_call(functools.partial(_incomplete, settings), given, kinds)
    why = "the factors of `spilu` have no derivative.\nUse them as the preconditioner `M` of a solver, or use `splu`."
    triangles = (
        Entries.at(own.shape, rows, columns, without_derivative(values, [own.values], why))
        for rows, columns, values in (found[:3], found[3:6])
    )
    pieces = *(Matrix.of(class_for("csr", True), each) for each in triangles), *map(fixed, found[6:])
    return Factorised(number(own.shape[0]), pieces, dtype, True)


@implements(f"{LINALG}.factorized")
def factorized(A: Any) -> Partial:
    return Partial(Model(_solve_with), (splu(A),))


@implements(f"{LINALG}.spsolve_triangular")
def spsolve_triangular(
    A: Any, b: Any, lower: Any = True, overwrite_A: Any = False, overwrite_b: Any = False, unit_diagonal: Any = False
) -> Value:
    own = _square(A, ("csc", "csr"), "CSC or CSR matrix format is required. Converting to CSC matrix.")
    side, size = operands.value_of(b), own.shape[0]
    require(side.ndim in (1, 2) and dims.equal(side.shape[0], size), ValueError, "b does not fit the size of A")
    own = own.converted(dtype := _inexact(own.values.dtype, side.dtype))
    is_unit = known_flag(unit_diagonal, "`unit_diagonal`")
    diagonal = ops.full((size,), 1, dtype) if is_unit else methods.diagonal_of(own, 0, size)
    require(kernels.every(ops.ne(diagonal, 0)), np.linalg.LinAlgError, "A is singular: zero entry on diagonal.")
    return _substitute(own, ops.convert(side, dtype), known_flag(lower, "`lower`"), diagonal)


@implements(f"{LINALG}.matrix_power")
def matrix_power(A: Any, power: Any) -> Any:
    return arithmetic.matrix_power(A, power)


@implements(f"{LINALG}.norm")
def norm(x: Any, ord: Any = None) -> Any:
    if type(x) is not Matrix or ord not in (None, "fro", "f"):
        raise NotHonoured("only the Frobenius norm is ours")
    return context().call(np.linalg.norm, Array.new(x.entries().canonical().values))
