"""The classes of `scipy.sparse`, and its functions that build a matrix."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays.arranging import part
from loopgrad.arrays.sparse import entries
from loopgrad.arrays.sparse.entries import Entries
from loopgrad.arrays.sparse.positions import known, known_length, narrow, wide
from loopgrad.ir import Dim, Value
from loopgrad.library.numpy import operands
from loopgrad.library.numpy.operands import SEQUENCES, as_dtype, dtype_or, items_of, value_of
from loopgrad.library.numpy.registry import implements
from loopgrad.library.scipy.sparse import methods
from loopgrad.library.scipy.sparse.matrices import (
    FORMATS,
    Matrix,
    class_for,
    context,
    entries_of,
    example,
    like,
    nothing,
    stand_in,
)
from loopgrad.library.scipy.sparse.storage import Diagonals, Listed, fixed
from loopgrad.staging.objects import sequences
from loopgrad.staging.values import dims
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.dims import Flag
from loopgrad.staging.values.host import insist, refuse, require
from loopgrad.staging.values.scalars import as_index, is_number, known_flag, number


def is_within(indices: Value, length: Dim, count: Dim) -> Flag:
    least, most = (wide(ops.reduce(indices, kind)) for kind in ("min", "max"))
    return dims.all_of(
        dims.equal(indices.shape[0], count), dims.any_of(dims.equal(count, 0), (least >= 0) & (most < length))
    )


def is_compressed_pattern(indptr: Value, indices: Value, height: Dim, width: Dim, count: Dim) -> Flag:
    padded = ops.concatenate([ir.constant([0]), wide(indptr), ops.pack([ir.as_value(count)])])
    rises = known(ops.reduce(part(padded, 0, 0, indptr.shape[0] + 1) <= part(padded, 0, 1, indptr.shape[0] + 1), "min"))
    ends = [known(ops.eq(wide(ops.reduce(indptr, kind)), end)) for kind, end in (("min", 0), ("max", count))]
    return dims.all_of(dims.equal(indptr.shape[0], height + 1), rises, *ends, is_within(indices, width, count))


def _indices(x: Any) -> Value:
    value = known(value_of(x))
    require(value.ndim == 1, ValueError, "indices and data must be 1-D")
    return value if value.dtype.kind == "i" else wide(value)


def _data(x: Any, dtype: Any, copy: Any) -> Array:
    """The caller's own array, unless it is copied or converted."""
    array = operands.array_of(x)
    if dtype_or(dtype, array.dtype) == array.dtype and not known_flag(copy, "`copy`"):
        return array
    return Array.new(ops.convert(array.read(), dtype_or(dtype, array.dtype)))


def _shape(shape: Any) -> tuple[Dim, ...]:
    lengths = tuple(known_length(n) for n in operands.as_shape(shape))
    insist(len(lengths) in (1, 2), "A sparse array of more than two axes is not supported.", "Reshape it.")
    return lengths


def _extent(indices: Value) -> Dim:
    require(indices.shape[0] > 0, ValueError, "cannot infer dimensions from zero sized index arrays")
    return known_length(dims.greatest(ir.as_dim(wide(ops.reduce(indices, "max")) + 1), 0))


def _from_triplets(kind: Any, data: Array, coordinates: Sequence[Value], shape: Any) -> Matrix:
    lengths = tuple(map(_extent, coordinates)) if shape is None else _shape(shape)
    require(data.ndim == 1, ValueError, "indices and data must be 1-D")
    require(len(lengths) == len(coordinates), ValueError, "mismatching number of index arrays for shape")
    for axis, (indices, length) in enumerate(zip(coordinates, lengths, strict=True)):
        is_as_long = dims.equal(known_length(indices.shape[0]), known_length(data.shape[0]))
        require(is_as_long, ValueError, "all index and data arrays must have the same length")
        require(is_within(indices, length, indices.shape[0]), ValueError, f"axis {axis} index exceeds matrix dimension")
    rows, columns = [ops.zeros(coordinates[0].shape, ir.INDEX), *coordinates][-2:]
    made = Matrix.of(kind, Entries.at((1, *lengths)[-2:], rows, columns, data.read()), len(lengths))
    return Matrix(kind, replace(made.storage, data=data)) if kind._format == "coo" else made


def _from_compressed(kind: Any, data: Array, indices: Value, indptr: Value, shape: Any) -> Matrix:
    step = -1 if kind._format == "csc" else 1
    given = (ir.as_dim(indptr.shape[0] - 1), _extent(indices))[::step] if shape is None else _shape(shape)
    height, width = (1, *given)[-2:][::step]
    require(data.ndim == 1, ValueError, "data, indices, and indptr should be 1-D")
    fits = is_compressed_pattern(indptr, indices, height, width, known_length(data.shape[0]))
    require(fits, ValueError, "the indices and the index pointer do not fit the shape and the data")
    rows, columns = (fixed(narrow(indptr)), fixed(narrow(indices)))[::step]
    return Matrix(
        kind, Listed(tuple(map(number, given)), data.dtype, data, rows, columns, (), int(step < 0), True, False)
    )


def _from_diagonals(kind: Any, data: Array, offsets: Value, shape: Sequence[Dim]) -> Matrix:
    data, offsets = context().call(np.atleast_2d, data), narrow(ops.reshape(offsets, (ops.size(offsets.shape),)))
    require(data.ndim == 2, ValueError, "data array must have rank 2")
    counts = "number of diagonals (", data.shape[0], ") does not match the number of offsets (", offsets.shape[0], ")"
    require(dims.equal(data.shape[0], offsets.shape[0]), ValueError, *counts)
    pairs = [ops.broadcast(offsets, offsets.shape * 2, [axis]) for axis in (0, 1)]
    alike = known(ops.reduce(ops.convert(ops.eq(*pairs), ir.INDEX), "sum"))
    require(ops.eq(alike, offsets.shape[0]), ValueError, "offset array contains duplicates")
    return Matrix(kind, Diagonals(tuple(map(number, shape)), data.dtype, data, fixed(offsets)))


def _construct(kind: Any, given: Any, shape: Any, dtype: Any, copy: Any) -> Matrix:
    form = kind._format
    if type(given) is Matrix:
        made = methods.converted(given, kind, copy)
        made = made if dtype is None else methods.astype(made, dtype, copy=False)
    elif not isinstance(given, tuple):
        own, rank = entries_of(given), value_of(given).ndim if kind.__name__.endswith("array") else 2
        made = Matrix.of(kind, own.converted(dtype_or(dtype, own.values.dtype)), rank, to_fill=True)
    elif all(map(is_number, given)):
        made = Matrix.of(kind, nothing(_shape(given), dtype_or(dtype, ir.FLOAT)), len(given), to_fill=True)
    elif form == "dia" and len(given) == 2:
        require(shape is not None, ValueError, "expected a shape argument")
        return _from_diagonals(kind, _data(given[0], dtype, copy), value_of(given[1]), _shape(shape))
    elif form in ("csr", "csc", "coo", "bsr") and len(given) == 2:
        return _from_triplets(kind, _data(given[0], dtype, copy), list(map(_indices, items_of(given[1]))), shape)
    elif form in ("csr", "csc") and len(given) == 3:
        return _from_compressed(kind, _data(given[0], dtype, copy), _indices(given[1]), _indices(given[2]), shape)
    else:
        refuse(f"A `{kind.__name__}` cannot be made of these parts in compiled code.", "Use triplets.")
    example(kind, made)
    if shape is not None:
        require(dims.same_shape(made.shape[-made.ndim :], _shape(shape)), ValueError, "inconsistent shapes")
    return made


def _register_class(form: str, is_array: bool) -> None:
    @implements(f"scipy.sparse.{form}_{'array' if is_array else 'matrix'}")
    def construct(arg1: Any, shape: Any = None, dtype: Any = None, copy: Any = False) -> Matrix:
        return _construct(class_for(form, is_array), arg1, shape, dtype, copy)


for _form, _is_array in itertools.product(FORMATS, (False, True)):
    _register_class(_form, _is_array)


def _scipy(name: str) -> Any:
    return getattr(sys.modules["scipy.sparse"], name)


def _diags(name: str, diagonals: Any, offsets: Any, shape: Any, format: Any, dtype: Any) -> Matrix:
    if is_number(offsets):
        given = operands.adopted(diagonals)
        is_nested = isinstance(given, SEQUENCES) and len(given) == 1 and not is_number(given[0])
        parts, steps = [value_of(given[0] if is_nested else given)], [as_index(offsets)]
    else:
        parts, steps = list(map(value_of, items_of(diagonals))), list(map(as_index, items_of(offsets)))
    require(
        len(parts) == len(steps) and all(x.ndim <= 1 for x in parts),
        ValueError,
        "Different number of diagonals and offsets.",
    )
    size = ir.as_dim((parts[0].shape or (1,))[0] + dims.greatest(steps[0], -steps[0]))
    height, width = (size, size) if shape is None else _shape(shape)
    named = {} if dtype is None else {"dtype": dtype}
    model = example(_scipy(name), [np.ones(1, np.result_type(*(x.dtype for x in parts)))], offsets=[0], **named)
    ends = (dims.least(height + k, width - k) + dims.greatest(k, 0) for k in steps)
    rows, columns = [], functools.reduce(dims.greatest, ends, ir.as_dim(0))
    for position, (x, k) in enumerate(zip(parts, steps, strict=True)):
        length = dims.least(dims.least(height + k, width - k), dims.least(height, width))
        require(length >= 0, ValueError, "Offset ", k, f" (index {position}) out of bounds")
        x = ops.convert(x, model.dtype)
        if ir.static_size(x.shape) == 1:
            x = ops.broadcast(ops.reshape(x, ()), (length,))
        require(
            x.shape[0] >= length,
            ValueError,
            f"Diagonal length (index {position}: ",
            x.shape[0],
            ") does not agree with array size",
        )
        before = dims.greatest(k, 0)
        margins = [ops.zeros((n,), x.dtype) for n in (before, columns - before - length)]
        rows.append(ops.reshape(ops.concatenate([margins[0], part(x, 0, 0, length), margins[1]]), (columns,)))
    made = _from_diagonals(
        type(model), Array.new(ops.pack(rows)), ops.pack(list(map(ir.as_value, steps))), (height, width)
    )
    return methods.asformat(made, format)


@implements("scipy.sparse.diags")
def diags(diagonals: Any, offsets: Any = 0, shape: Any = None, format: Any = None, dtype: Any = None) -> Matrix:
    return _diags("diags", diagonals, offsets, shape, format, dtype)


@implements("scipy.sparse.diags_array")
def diags_array(
    diagonals: Any, /, *, offsets: Any = 0, shape: Any = None, format: Any = None, dtype: Any = None
) -> Any:
    return _diags("diags_array", diagonals, offsets, shape, format, dtype)


@implements("scipy.sparse.spdiags")
def spdiags(data: Any, diags: Any, m: Any = None, n: Any = None, format: Any = None) -> Matrix:
    array = operands.array_of(data)
    shape = array.shape[-1:] * 2 if m is None and n is None else _shape(m if n is None else (m, n))
    return methods.asformat(_from_diagonals(class_for("dia", False), array, value_of(diags), shape), format)


def _eye(is_array: bool, m: Any, n: Any, k: Any, dtype: Any, format: Any) -> Matrix:
    (height, width), k = _shape((m, m if n is None else n)), as_index(k)
    ones = Array.new(ops.full((1, dims.greatest(dims.least(height + k, width), 0)), 1, as_dtype(dtype)))
    return methods.asformat(_from_diagonals(class_for("dia", is_array), ones, ir.as_value(k), (height, width)), format)


@implements("scipy.sparse.eye")
def eye(m: Any, n: Any = None, k: Any = 0, dtype: Any = float, format: Any = None) -> Matrix:
    return _eye(False, m, n, k, dtype, format)


@implements("scipy.sparse.eye_array")
def eye_array(m: Any, n: Any = None, *, k: Any = 0, dtype: Any = float, format: Any = None) -> Matrix:
    return _eye(True, m, n, k, dtype, format)


@implements("scipy.sparse.identity")
def identity(n: Any, dtype: Any = "d", format: Any = None) -> Matrix:
    return _eye(False, n, n, 0, dtype, format)


def _block(x: Any, keeps_zeros: bool = False) -> Any:
    """A dense block as a sparse one, of the interface that does not decide the result's."""
    x = context().usable(x)
    if x is None or type(x) is Matrix:
        return x
    whole = replace(Entries.of_block(ops.reshape(value := value_of(x), (1, 1, *value.shape)[-2:])), stored=None)
    return Matrix.of(class_for("coo", False), whole if keeps_zeros else entries_of(x))


@implements("scipy.sparse.kron")
def kron(A: Any, B: Any, format: Any = None) -> Matrix:
    a, b = _block(A), _block(B)
    model = example(_scipy("kron"), a, b, format)
    return like(model, entries.kronecker(*(each.entries().converted(model.dtype) for each in (a, b))))


@implements("scipy.sparse.kronsum")
def kronsum(A: Any, B: Any, format: Any = None) -> Matrix:
    a, b = _block(A), _block(B)
    require(dims.equal(*a.shape), ValueError, "A is not square")
    require(dims.equal(*b.shape), ValueError, "B is not square")
    model = example(_scipy("kronsum"), a, b, format)
    first, second = (eye(number(x.shape[0]), dtype=model.dtype).entries() for x in (a, b))
    left = entries.kronecker(second, a.entries().converted(model.dtype))
    right = entries.kronecker(b.entries().converted(model.dtype), first)
    return like(model, entries.joined(left.shape, [left, right]).canonical(int(format == "csc")).without_zeros())


def _blocks(blocks: Any, keeps_zeros: bool = False) -> list[Any]:
    return [_block(each, keeps_zeros) for each in sequences.items_of(context(), blocks)]


def _assembled(name: str, given: Any, grid: list[list[Any]], format: Any, dtype: Any) -> Matrix:
    """`given` has the stand-ins, arranged as that function takes them."""
    model = example(_scipy(name), given, format=format, dtype=dtype)
    edges = []
    for axis, lines in enumerate((grid, zip(*grid, strict=True))):
        lengths = [[x.shape[axis] for x in line if x is not None] or [0] for line in lines]
        for first, *others in lengths:
            mismatch = f"blocks have incompatible {'column' if axis else 'row'} dimensions"
            require(dims.same_shape(others, [first] * len(others)), ValueError, mismatch)
        edges.append([ir.as_dim(n) for n in itertools.accumulate((each[0] for each in lengths), initial=0)])
    found = [(x, (edges[0][i], edges[1][j])) for i, row in enumerate(grid) for j, x in enumerate(row) if x is not None]
    parts = [x.entries().converted(model.dtype) for x, _ in found]
    return like(model, entries.joined([each[-1] for each in edges], parts, [corner for _, corner in found]))


def _register_assembly(name: str, arranged: Any) -> None:
    def assemble(blocks: Any, format: Any = None, dtype: Any = None) -> Matrix:
        if arranged is None:
            grid = list(map(_blocks, sequences.items_of(context(), blocks)))
            return _assembled(name, [list(map(stand_in, row)) for row in grid], grid, format, dtype)
        parts = _blocks(blocks, keeps_zeros=name == "block_diag")
        return _assembled(name, list(map(stand_in, parts)), arranged(parts), format, dtype)

    def assemble_diagonal(mats: Any, format: Any = None, dtype: Any = None) -> Matrix:
        return assemble(mats, format, dtype)

    implements(f"scipy.sparse.{name}")(assemble_diagonal if name == "block_diag" else assemble)


_register_assembly("bmat", None)
_register_assembly("block_array", None)
_register_assembly("hstack", lambda parts: [parts])
_register_assembly("vstack", lambda parts: [[each] for each in parts])
_register_assembly(
    "block_diag", lambda parts: [[x if k == at else None for k in range(len(parts))] for at, x in enumerate(parts)]
)


def _triangle(name: str, A: Any, k: Any, format: Any) -> Matrix:
    a = A if type(A) is Matrix else Matrix.of(class_for("coo", False), entries_of(A))
    own = a.entries()
    beyond = wide(own.columns) - wide(own.rows) - as_index(k)
    return like(example(_scipy(name), a, 0, format), own.filtered(beyond <= 0 if name == "tril" else beyond >= 0))


@implements("scipy.sparse.tril")
def tril(A: Any, k: Any = 0, format: Any = None) -> Matrix:
    return _triangle("tril", A, k, format)


@implements("scipy.sparse.triu")
def triu(A: Any, k: Any = 0, format: Any = None) -> Matrix:
    return _triangle("triu", A, k, format)


@implements("scipy.sparse.find")
def find(A: Any) -> tuple[Value, ...]:
    own = entries_of(A).canonical(0).without_zeros().only_stored()
    return own.rows, own.columns, own.values
