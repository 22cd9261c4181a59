"""The attributes and methods of a sparse matrix. Each method's parameters are those that it honours."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays.arranging import part
from loopgrad.arrays.ordering import order_of
from loopgrad.arrays.sparse.entries import Entries
from loopgrad.arrays.sparse.positions import known, picked, summed, wide
from loopgrad.ir import Dim, Value
from loopgrad.library.numpy import operands, ufuncs
from loopgrad.library.scipy.sparse import arithmetic, indexing
from loopgrad.library.scipy.sparse.matrices import (
    FORMATS,
    DenseMatrix,
    Matrix,
    context,
    dense_of,
    example,
    like,
    operand,
)
from loopgrad.library.scipy.sparse.storage import Diagonals, Listed, Table
from loopgrad.staging.values import dims, host, releases
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.scalars import as_index, boolean, is_number, known_flag, number

METHODS: dict[str, Callable[..., Any]] = {}
# These give zero for zero.
UFUNCS = "sin sinh tan tanh arcsin arcsinh arctan arctanh ceil floor trunc rint sign sqrt expm1 log1p deg2rad rad2deg"
OPERATORS: dict[Any, Any] = {np.negative: operator.neg, np.absolute: operator.abs}
ARRAYS = {
    "csr": {"data": "data", "indices": "columns", "indptr": "rows"},
    "csc": {"data": "data", "indices": "rows", "indptr": "columns"},
    "coo": {"data": "data", "row": "rows", "col": "columns"},
    "dia": {"data": "data", "offsets": "offsets"},
}


def method(*names: str) -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        METHODS.update(dict.fromkeys(names or [function.__name__], function))
        return function

    return register


def _asked(a: Matrix, name: str, *args: Any, **named: Any) -> Any:
    """What the method gives for stand-ins."""
    return example(lambda each, *rest: getattr(each, name)(*rest, **named), a, *args)


def attribute(a: Matrix, name: str) -> Any:
    """None if it is not one of those that are supported."""
    if field := ARRAYS.get(a.format, {}).get(name):
        return getattr(a.storage, field)
    if name in ("dtype", "ndim", "format"):
        return getattr(a, name)
    match name:
        case "shape":
            return a.storage.shape
        case "nnz" | "size":
            return number(a.storage.count())
        case "coords":
            return (a.storage.rows, a.storage.columns)[-a.ndim :]
        case "has_sorted_indices" if a.format in ("csr", "csc"):
            own = a.storage.shown().entries()
            keys = wide(own.along(own.major)) * own.shape[1 - own.major] + wide(own.along(1 - own.major))
            count = dims.greatest(own.count - 1, 0)
            return boolean(ops.reduce(part(keys, 0, 0, count) <= part(keys, 0, own.count - count, count), "min"))
        case "T":
            return transpose(a)
        case "real" | "imag":
            return arithmetic.mapped(example(getattr, a, name), a, functools.partial(_part_of, name), is_linear=True)
    return None


def _part_of(name: str, x: Value) -> Value:
    return getattr(ops, name)(x) if x.dtype.kind == "c" else x if name == "real" else ops.zeros(x.shape, x.dtype)


@method()
def copy(a: Matrix) -> Matrix:
    return Matrix(a.python_type, context().copy(a.storage))


def converted(a: Matrix, kind: Any, copies: Any = False) -> Matrix:
    """In another class. It shares `data` if the format is the same."""
    if kind._format == a.format and type(a.storage) is not Table and kind._format not in ("lil", "dok"):
        return Matrix(kind, (copy(a) if known_flag(copies, "`copy`") else a).storage)
    if kind._format == "coo" and a.format in ("csr", "csc") and not known_flag(copies, "`copy`"):
        made = Matrix.of(kind, a.entries(), a.ndim)
        own = Listed.of(a.storage.shape, a.storage.shown().entries(), None)
        return Matrix(kind, replace(own, data=a.storage.data, hidden=made.storage.hidden))
    return Matrix.of(kind, a.entries().canonical(0) if a.format == "dia" else a.entries(), a.ndim, to_fill=True)


@method()
def asformat(a: Matrix, format: Any, copy: Any = False) -> Matrix:
    if format in (None, a.format):
        return METHODS["copy"](a) if known_flag(copy, "`copy`") else a
    if a.format == "coo" and format in ("dok", "dia"):
        a.sum_duplicates()
    return converted(a, type(_asked(a, "asformat", format)), copy or format != "coo")


for _form in FORMATS:
    METHODS[f"to{_form}"] = functools.partial(lambda form, a, copy=False: asformat(a, form, copy), _form)


@method()
def toarray(a: Matrix) -> Any:
    return Array.new(dense_of(a), "F" if a.format == "csc" else "C")


@method()
def todense(a: Matrix) -> Any:
    return toarray(a) if a.is_array else DenseMatrix(toarray(a))


@method()
def transpose(a: Matrix, axes: None = None, copy: Any = False) -> Matrix:
    model, a = _asked(a, "transpose", axes), METHODS["copy"](a) if known_flag(copy, "`copy`") else a
    if a.ndim == 1:
        return a
    return (
        Matrix(type(model), a.storage.transposed()) if a.format in ("csr", "csc", "coo") else like(model, a.entries().T)
    )


@method()
def astype(a: Matrix, dtype: Any, *, copy: Any = True) -> Matrix:
    if operands.as_dtype(dtype) == a.dtype:
        return asformat(a, None, copy)
    return arithmetic.mapped(_asked(a, "astype", dtype), a, lambda values: ops.convert(values, dtype))


@method()
def asfptype(a: Matrix) -> Matrix:
    return astype(a, _asked(a, "asfptype").dtype, copy=False)


def apply_ufunc(ufunc: np.ufunc, a: Matrix) -> Matrix:
    is_linear = ufunc in (np.negative, np.conjugate)
    model = example(OPERATORS.get(ufunc) or operator.methodcaller(ufunc.__name__), a)
    return arithmetic.mapped(model, a, functools.partial(ufuncs.apply, ufunc), is_linear)


METHODS |= {name: functools.partial(apply_ufunc, getattr(np, name)) for name in (*UFUNCS.split(), "conj", "conjugate")}
METHODS["getH"] = lambda a: apply_ufunc(np.conjugate, transpose(a))
METHODS["get_shape"] = lambda a: a.storage.shape
METHODS["getrow"] = lambda a, i: indexing.getitem(asformat(a, "csr"), (i, slice(None)))
METHODS["getcol"] = lambda a, j: like(_asked(a, "getcol", 0), _column(a, j))


def _column(a: Matrix, j: Any) -> Entries:
    return indexing.getitem(a if a.format in ("csr", "csc") else asformat(a, "csc"), (slice(None), j)).entries()


@method()
def dot(a: Matrix, other: Any) -> Any:
    return arithmetic.binary(operator.mul if is_number(other) else operator.matmul, a, other)


@method()
def multiply(a: Matrix, other: Any) -> Any:
    return arithmetic.scaled(_asked(a, "multiply", operand(other)), np.multiply, a, operand(other))


@method()
def power(a: Matrix, n: Any) -> Any:
    return arithmetic.power(_asked(a, "power", operand(n)), a, operand(n))


for _ufunc in (np.maximum, np.minimum):
    METHODS[_ufunc.__name__] = functools.partial(
        lambda ufunc, a, other: arithmetic.elementwise(
            _asked(a, ufunc.__name__, operand(other)), ufunc, a, operand(other)
        ),
        _ufunc,
    )


def _kept_axis(a: Matrix, axis: Any) -> int | None:
    """The axis that is left, if a reduction leaves one."""
    axes = operands.as_axes(axis, a.ndim)
    return None if len(axes) == a.ndim else 1 - axes[0]


def _along(x: Value, kept: int | None) -> Value:
    return x if kept is None else ops.reshape(x, (1, *x.shape) if kept else (*x.shape, 1))


def _totals(own: Entries, values: Value, kept: int | None) -> Value:
    return ops.reduce(values, "sum") if kept is None else summed(values, own.along(kept), own.shape[kept])


@method("sum")
def total(a: Matrix, axis: Any = None, dtype: Any = None, out: None = None) -> Any:
    host.insist(out is None, "`out` is not supported for a sparse matrix.", "Assign the result.")
    model, own, kept = _asked(a, "sum", axis, dtype), a.entries(), _kept_axis(a, axis)
    return like(model, _along(_totals(own, ops.convert(own.values, model.dtype), kept), kept))


@method()
def mean(a: Matrix, axis: Any = None, dtype: Any = None, out: None = None) -> Any:
    host.insist(out is None, "`out` is not supported for a sparse matrix.", "Assign the result.")
    model, own, kept = _asked(a, "mean", axis, dtype), a.entries(), _kept_axis(a, axis)
    count, exact = ops.size(a.shape) if kept is None else a.shape[1 - kept], np.result_type(model.dtype, float)
    return like(model, _along(_totals(own, ops.convert(own.values, exact), kept) / ops.convert(count, exact), kept))


def _extreme(name: str, a: Matrix, axis: Any = None, out: None = None) -> Any:
    host.insist(
        out is None and a.dtype.kind != "c", f"This `{name}` of a sparse matrix is not supported.", arithmetic.DENSE
    )
    model, kept = _asked(a, name, axis), _kept_axis(a, axis)
    host.require(dims.negated(dims.equal(ops.size(a.shape), 0)), ValueError, "zero-size array to reduction operation")
    own, with_zero = a.summed_entries() if kept is None else a.entries().canonical(kept), ops.combiner(name, a.dtype)
    if kept is None:
        found = ops.reduce(own.values, name)
        return like(model, ops.select(own.count < ops.size(a.shape), with_zero(found, 0), found))
    keys = own.values if name == "max" else -own.values if a.dtype.kind == "f" else ~own.values
    ranked = ops.concatenate([ops.zeros((1,), a.dtype), picked(own.values, order_of(keys, own.along(kept)))])
    starts, ends = (part(own.indptr, 0, k, a.shape[kept]) for k in (0, 1))
    found = ops.select(ends > starts, picked(ranked, ends), 0)
    return like(model, _along(ops.select(wide(ends - starts) < a.shape[1 - kept], with_zero(found, 0), found), kept))


METHODS |= {name: functools.partial(_extreme, name) for name in ("max", "min")}


def _counted(own: Entries, mask: Value, kept: int | None, python: bool = False) -> Any:
    counts = _totals(own, ops.convert(mask, ir.INDEX), kept)
    return number(counts, python) if kept is None else Array.new(counts)


@method()
def count_nonzero(a: Matrix, axis: Any = None) -> Any:
    own = a.summed_entries()
    return _counted(own, ops.ne(own.values, 0), _kept_axis(a, axis), releases.COUNT_IS_PYTHONS)


@method()
def getnnz(a: Matrix, axis: Any = None) -> Any:
    if axis is None:
        return attribute(a, "nnz")
    return like(_asked(a, "getnnz", axis), _counted(a.entries(), a.entries().is_stored, _kept_axis(a, axis)).read())


@method()
def nonzero(a: Matrix) -> tuple[Array, ...]:
    own = a.entries()
    own = (own if a.format in ("coo", "csr") else own.canonical(0)).without_zeros().only_stored()
    return tuple(map(Array.new, (own.rows, own.columns)[-a.ndim :]))


def _diagonal_length(a: Matrix, k: Dim) -> Dim:
    return dims.greatest(dims.least(a.shape[0] + dims.least(k, 0), a.shape[1] - dims.greatest(k, 0)), 0)


def diagonal_of(own: Entries, k: Dim, length: Dim) -> Value:
    own = own.filtered(ops.eq(wide(own.columns) - wide(own.rows), k))
    return summed(own.values, ops.minimum(own.rows, own.columns), length)


@method()
def diagonal(a: Matrix, k: Any = 0) -> Array:
    _asked(a, "diagonal")
    return Array.new(diagonal_of(a.entries(), as_index(k), _diagonal_length(a, as_index(k))))


@method()
def trace(a: Matrix, offset: Any = 0) -> Any:
    return context().call(np.sum, diagonal(a, offset))


@method()
def setdiag(a: Matrix, values: Any, k: Any = 0) -> None:
    k, new = as_index(k), ops.convert(dense_of(values), a.dtype)
    host.require(dims.all_of(k < a.shape[1], -k < a.shape[0]), ValueError, "k exceeds array dimensions")
    length = _diagonal_length(a, k)
    new = part(new, 0, 0, dims.least(length, new.shape[0])) if new.shape else ops.broadcast(new, (length,))
    steps = ops.iota(new.shape[0])
    indexing.assign(a, Entries.at(a.shape, steps - dims.least(k, 0), steps + dims.greatest(k, 0), new))


@method()
def eliminate_zeros(a: Matrix) -> None:
    a.refill(a.entries().without_zeros().pruned())


METHODS["sum_duplicates"] = Matrix.sum_duplicates


@method()
def sort_indices(a: Matrix) -> None:
    if not a.storage.is_canonical:
        own = a.entries()
        order = known(order_of(own.along(1 - a.storage.major), own.along(a.storage.major)))
        a.refill(replace(own.taken(order), pointers=own.pointers))


@method()
def reshape(a: Matrix, *lengths: Any) -> Matrix:
    shape = [as_index(n) for n in (operands.one_or_many(lengths[0]) if len(lengths) == 1 else lengths)]
    model, size = _asked(a, "reshape", (1, -1)[-len(shape) :]), ops.size(a.shape)
    host.insist(len(shape) <= 2, "A sparse array of more than two axes is not supported.", arithmetic.DENSE)
    shape = [1, *shape][-2:]
    height, width = (ir.as_dim(size // dims.greatest(other, 1)) if n == -1 else n for n, other in (shape, shape[::-1]))
    is_possible = dims.all_of(height >= 0, dims.equal(ops.size((height, width)), size))
    host.require(is_possible, ValueError, "cannot reshape array of size ", size)
    own = a.entries()
    places = wide(own.rows) * a.shape[1] + wide(own.columns)
    return like(model, Entries.at((height, width), places // width, places % width, own.values, own.stored))


def set_data(a: Matrix, value: Any) -> None:
    storage, new = a.storage, operands.array_of(value)
    if new is storage.data:
        return
    fits = new.ndim == storage.data.ndim and dims.same_shape(new.shape, storage.data.shape)
    host.insist(fits, "The new `data` of a sparse matrix has to have the shape of the old.", "Make a new matrix.")
    if new.dtype != storage.dtype and type(storage) is not Diagonals:
        storage = storage.shown()
    a.change(replace(storage, dtype=new.dtype, data=new))
