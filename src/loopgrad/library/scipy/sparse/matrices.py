"""A staged sparse matrix, and the stand-ins from which SciPy tells what an operation on it gives."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays.arranging import flatten
from loopgrad.arrays.sparse.entries import Entries
from loopgrad.ir import Dim, Value
from loopgrad.library.numpy import operands
from loopgrad.library.scipy.sparse.storage import Diagonals, Listed, Storage, Table
from loopgrad.staging.values import dims, host
from loopgrad.staging.values.arrays import Array, Scalar
from loopgrad.staging.values.heap import Box
from loopgrad.staging.values.objects import Record
from loopgrad.staging.values.scalars import number, supported

FORMATS = ("csr", "csc", "coo", "dia", "lil", "dok", "bsr")
TABLES = ("lil", "dok")
LONGEST = 2**31 - 2


class Matrix(Box):
    """It holds a `Storage`."""

    __slots__ = ("python_type",)

    def __init__(self, python_type: Any, storage: Any, born: int | None = None) -> None:
        super().__init__(storage, born)
        self.python_type = python_type

    @staticmethod
    def of(kind: Any, entries: Entries, ndim: int = 2, to_fill: bool = False) -> Matrix:
        """A `lil` or a `dok` matrix becomes a table only if it is `to_fill`, or once it is written to."""
        for length in entries.shape:
            host.insist(
                dims.flag(length <= LONGEST), "This sparse matrix has too long an axis.", "Keep it below 2**31."
            )
        shape, form = tuple(map(number, entries.shape[-ndim:])), kind._format
        if form == "dia":
            return Matrix(kind, Diagonals.of(shape, entries))
        if form in TABLES and to_fill:
            return Matrix(kind, Table.of(shape, entries))
        return Matrix(kind, Listed.of(shape, entries, {"coo": None, "csc": 1}.get(form, 0)))

    @property
    def storage(self) -> Any:
        """On a path that has settled which arrays it holds."""
        found = context().contents(self)
        return found.rebuilt([_usable(part) for part in found.parts()])

    @property
    def format(self) -> str:
        return self.python_type._format

    @property
    def is_array(self) -> bool:
        """Whether it has the interface in which `*` is elementwise."""
        return self.python_type.__name__.endswith("_array")

    @property
    def ndim(self) -> int:
        return len(self.storage.shape)

    @property
    def shape(self) -> tuple[Dim, Dim]:
        return self.storage.lengths

    @property
    def dtype(self) -> np.dtype:
        return self.storage.dtype

    def entries(self) -> Entries:
        return self.storage.entries()

    def change(self, storage: Storage) -> None:
        context().store(self, storage)

    def refill(self, entries: Entries) -> None:
        self.change(Matrix.of(self.python_type, entries, self.ndim, type(self.storage) is Table).storage)

    def sum_duplicates(self) -> None:
        if not (self.storage.is_canonical and (self.format != "coo" or self.storage.major == 0)):
            self.refill(self.entries().canonical(int(self.format == "csc")))

    def summed_entries(self) -> Entries:
        """For an operation that needs each place once. SciPy leaves the sums in the matrix, where `data` shows them."""
        if self.format in ("coo", "csr", "csc"):
            self.sum_duplicates()
        return self.entries().canonical()


@dataclass(frozen=True, eq=False)
class DenseMatrix(Record):
    """An `np.matrix`, which the older interface gives for a sum or a dense result."""

    python_type = np.matrix
    array: Any

    def realized(self) -> Any:
        return self.array.view(np.matrix)


def context() -> Any:
    return host.current()


def _usable(part: Any) -> Any:
    return tuple(map(_usable, part)) if type(part) is tuple else context().usable(part)


def class_for(form: str, is_array: bool) -> Any:
    host.require(form in FORMATS, ValueError, f"Format {form} is unknown.")
    return getattr(sys.modules["scipy.sparse"], f"{form}_{'array' if is_array else 'matrix'}")


def warn(text: str, category: Any = None) -> None:
    context().call(warnings.warn, text, category or sys.modules["scipy.sparse"].SparseEfficiencyWarning)


def stand_in(x: Any) -> Any:
    """Something small of the same class, rank and dtype."""
    if type(x) is Matrix:
        return x.python_type(np.eye(3, dtype=x.dtype) if x.ndim == 2 else np.ones(3, x.dtype))
    if type(x) is DenseMatrix:
        return stand_in(x.array).view(np.matrix)
    if type(x) is Scalar:
        return x.dtype.type(1) if x.python is False else x.dtype.type(1).item()
    return np.ones((3,) * x.ndim, x.dtype) if type(x) is Array else x


def example(function: Callable[..., Any], *given: Any, **named: Any) -> Any:
    """What SciPy gives for stand-ins. What it raises, the program raises."""
    try:
        return host.evaluated(function, *map(stand_in, given), **named)
    except NotImplementedError as error:
        failure = error
    context().rethrow(failure)


def like(model: Any, result: Entries | Value) -> Any:
    """A result, with the class, rank and dtype of an example. A vector may be given as a row or as a column."""
    dtype = supported(model.dtype)
    if isinstance(model, np.ndarray | np.generic):
        x = ops.convert(result.dense() if isinstance(result, Entries) else result, dtype)
        if isinstance(model, np.matrix):
            return DenseMatrix(Array.new(x if x.ndim == 2 else ops.reshape(x, (1, ops.size(x.shape)))))
        return operands.result(x if x.ndim == model.ndim else flatten(x) if model.ndim else ops.reshape(x, ()))
    if not isinstance(result, Entries):
        result = Entries.of_block(result if result.ndim == 2 else ops.reshape(result, (1, *result.shape)))
    if model.ndim == 1 and result.shape[0] != 1:
        result = result.T
    return Matrix.of(type(model), result.converted(dtype), model.ndim)


def operand(x: Any) -> Any:
    """A sparse matrix, a number, an array or a dense matrix."""
    x = x if type(x) in (Matrix, DenseMatrix) else operands.adopted(x)
    x = operands.array_of(x) if isinstance(x, operands.SEQUENCES) else x
    return number(x.read(), False) if type(x) is Array and not x.ndim else x


def dense_of(x: Any) -> Value:
    if type(x) is not Matrix:
        return operands.value_of(x)
    return x.entries().dense() if x.ndim == 2 else flatten(x.entries().dense())


def entries_of(x: Any) -> Entries:
    """Those of a sparse matrix, or the elements of a dense one that are not zero."""
    if type(x) is Matrix:
        return x.entries()
    value = operands.value_of(x)
    host.require(value.ndim <= 2, TypeError, "expected dimension <= 2 array or matrix")
    return Entries.of_dense(ops.reshape(value, (1, 1, *value.shape)[-2:]))


def nothing(shape: tuple[Dim, ...], dtype: Any) -> Entries:
    empty = ir.constant(np.zeros(0, int))
    return Entries.at((1, *shape)[-2:], empty, empty, ir.constant(np.zeros(0), dtype), major=0, is_canonical=True)
