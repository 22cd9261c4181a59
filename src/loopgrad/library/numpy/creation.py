"""Functions that make new arrays: conversions and copies, constant arrays, ranges, grids and triangles."""

from __future__ import annotations

from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays.arranging import coordinate, flatten
from loopgrad.ir import Dim, Shape, Value
from loopgrad.library.numpy import indexing, operands, shaping, ufuncs
from loopgrad.library.numpy.memory import require_room
from loopgrad.library.numpy.operands import adopted, array_of, as_dtype, as_shape, dtype_or, value_of
from loopgrad.library.numpy.registry import implements
from loopgrad.staging.values import dims, host, scalars
from loopgrad.staging.values.arrays import Array, Scalar
from loopgrad.staging.values.host import insist, refuse, require, throw
from loopgrad.staging.values.scalars import (
    as_index,
    as_scalar,
    is_known_number,
    is_number,
    known_flag,
    known_index,
    number,
)
from loopgrad.staging.values.views import Order

# The members of an enum that SciPy passes as `copy`.
COPY_MODES: dict[str | None, bool | None] = {"ALWAYS": True, "NEVER": False, "IF_NEEDED": None}


def _layout(order: Any, like: Any = None) -> Order:
    if order in ("C", "c", "F", "f"):
        return order.upper()
    if order not in ("K", "k", "A", "a", None):
        throw(ValueError, f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})")
    kept = like.order if isinstance(like, Array) else "C"
    return kept if kept == "C" or order not in ("A", "a") else None


def _copies_for(order: Any, array: Array) -> dims.Flag | None:
    """None if the array is sure to have this layout, and otherwise a condition under which it is sure not to."""
    if order not in ("C", "c", "F", "f"):
        return None
    seen = shaping.transpose(array) if order.upper() == "F" else array
    return shaping.reshape_copies(seen, (ops.size(seen.shape),), contiguous=True)


@implements("array")
def array(object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", ndmin: Any = 0) -> Array:
    source, wanted, copy = adopted(object), dtype_or(dtype, None), COPY_MODES.get(getattr(copy, "name", None), copy)
    may_share = (
        isinstance(source, Array) and not known_flag(copy, "`copy`") and source.dtype == (wanted or source.dtype)
    )
    copied = _copies_for(order, source) if may_share else True
    if copied is None:
        made = source
    else:
        require(copy is None or copy, ValueError, "Unable to avoid copy while creating an array as requested.")
        made = Array.new(value_of(source, wanted), _layout(order, source)).unless_copied(copied, source)
    missing = known_index(ndmin, "`ndmin`") - made.ndim
    return shaping.arranged(made, [*[None] * missing, *range(made.ndim)]) if missing > 0 else made


@implements("asarray", "asanyarray")
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Array:
    return array(a, dtype, copy=copy, order=order)


@implements("ascontiguousarray")
def ascontiguousarray(a: Any, dtype: Any = None) -> Array:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements("asfortranarray")
def asfortranarray(a: Any, dtype: Any = None) -> Array:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements("copy")
def copy(a: Any, order: Any = "K") -> Array:
    return array(a, order=order)


@implements(method="copy")
def _copy(self: Any, order: Any = "C") -> Any:
    return self if is_number(self) else array(self, order=order)


def _require_castable(source: np.dtype, target: np.dtype, casting: Any) -> None:
    rule = f"Cannot cast array data from {source!r} to {target!r} according to the rule '{casting}'"
    require(host.evaluated(np.can_cast, source, target, casting), TypeError, rule)


@implements(method="__array__")
def _as_array(self: Any, dtype: Any = None, /, *, copy: Any = None) -> Array:
    return asarray(self, dtype, copy=copy)


@implements("astype", method="astype")
def astype(x: Any, /, dtype: Any, order: Any = "K", casting: Any = "unsafe", *, copy: Any = True) -> Any:
    _require_castable(array_of(x).dtype, as_dtype(dtype), casting)
    if is_number(x):
        return ops.convert(value_of(x), as_dtype(dtype))
    return array(x, as_dtype(dtype), copy=copy or None, order=order)


@implements("copyto")
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    if not isinstance(dst, Array):
        throw(TypeError, f"copyto() argument 1 must be a numpy.ndarray, not {scalars.type_name(dst)}")
    given = operands.promoted(src, dst)[0].dtype if is_number(src) and as_scalar(src).python else value_of(src).dtype
    _require_castable(given, dst.dtype, casting)
    dst.require_writable()
    ufuncs.stored("copyto", operands.fitted(value_of(src, dst.dtype), dst.shape), dst, where)


@implements(method="fill")
def _fill(self: Any, value: Any) -> None:
    array_of(self).write(operands.element_from(value, value_of(value, self.dtype)))


@implements(method="tolist")
def _tolist(self: Any) -> Any:
    return host.current().listed(self) if isinstance(self, Array) and self.ndim else _item(self)


@implements(method="item")
def _item(self: Any, *args: Any) -> Any:
    source = array_of(self)
    if args:
        key = operands.one_or_many(args[0]) if len(args) == 1 else args
        value = value_of(indexing.getitem(shaping.flat_view(source) if len(key) == 1 else source, tuple(key)))
        require(value.ndim == 0, ValueError, "incorrect number of indices for array")
    else:
        require(
            dims.equal(ops.size(source.shape), 1), ValueError, "can only convert an array of size 1 to a Python scalar"
        )
        value = scalars.only_element(source.read())
    return scalars.as_pythons(value)


def _filled(shape: Shape, fill: Any, dtype: np.dtype, order: Order) -> Array:
    content = operands.fitted(ops.convert(value_of(fill), dtype) if _is_float(fill) else value_of(fill, dtype), shape)
    return Array.new(ops.broadcast(content, shape), order)


def _is_float(x: Any) -> bool:
    return isinstance(x, float) or (isinstance(x, Scalar) and x.dtype.kind == "f")


@implements("full")
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Array:
    natural = operands.promoted(value_of(fill_value))[0].dtype
    lengths, wanted = as_shape(shape), dtype_or(dtype, natural)
    require_room(lengths, wanted)
    return _filled(lengths, fill_value, wanted, _layout(order))


@implements("full_like")
def full_like(a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Array:
    model = array_of(a)
    lengths, wanted = model.shape if shape is None else as_shape(shape), dtype_or(dtype, model.dtype)
    if shape is not None:
        require_room(lengths, wanted)
    return _filled(lengths, fill_value, wanted, _layout(order, model))


def _register_constant(names: tuple[str, ...], fill: int) -> None:
    @implements(*names)
    def new(shape: Any, dtype: Any = None, order: Any = "C") -> Array:
        return full(shape, fill, dtype_or(dtype, ir.FLOAT), order)

    @implements(*(f"{name}_like" for name in names if name != "ndarray"))
    def like(a: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Array:
        return full_like(a, fill, dtype, order, shape=shape)


_register_constant(("zeros", "empty", "ndarray"), 0)
_register_constant(("ones",), 1)


def _offsets(rows: Dim, columns: Dim) -> Value:
    """How far each element of a matrix is above the diagonal."""
    return coordinate((rows, columns), 1) - coordinate((rows, columns), 0)


@implements("eye")
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: Any = "C") -> Array:
    shape = as_shape((N, N if M is None else M))
    require_room(shape, as_dtype(dtype))
    ones = ops.eq(_offsets(*shape), as_index(k))
    return Array.new(ops.convert(ones, as_dtype(dtype)), _layout(order))


@implements("identity")
def identity(n: Any, dtype: Any = None) -> Array:
    return eye(n, dtype=dtype)


def lower_mask(rows: Any, columns: Any, k: Any) -> Value:
    lengths = [dims.greatest(as_index(n), 0) for n in (rows, rows if columns is None else columns)]
    require_room(lengths, ir.BOOL)
    return _offsets(*lengths) <= as_index(k)


@implements("tri")
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Value:
    return ops.convert(lower_mask(N, M, k), as_dtype(dtype))


def triangle(x: Value, k: Dim, lower: bool) -> Value:
    require(x.ndim > 0, TypeError, "tri() missing 1 required positional argument: 'N'")
    x = x if x.ndim > 1 else ops.broadcast(x, (*x.shape, *x.shape))
    offsets = _offsets(*x.shape[-2:])
    return ops.select(ops.broadcast(offsets <= k if lower else offsets >= k, x.shape), x, 0)


@implements("tril")
def tril(m: Any, k: Any = 0) -> Value:
    return triangle(value_of(m), as_index(k), lower=True)


@implements("triu")
def triu(m: Any, k: Any = 0) -> Value:
    return triangle(value_of(m), as_index(k), lower=False)


@implements("diag")
def diag(v: Any, k: Any = 0) -> Any:
    source = array_of(v)
    require(source.ndim in (1, 2), ValueError, "Input must be 1- or 2-d.")
    return diagflat(source, k) if source.ndim == 1 else shaping.diagonal(source, k)


@implements("diagflat")
def diagflat(v: Any, k: Any = 0) -> Value:
    entries, offset = flatten(value_of(v)), as_index(k)
    if offset != 0:
        entries = ops.concatenate([entries, ops.zeros((dims.greatest(offset, -offset),), entries.dtype)])
    shape = (*entries.shape, *entries.shape)
    by_row, by_column = (ops.broadcast(entries, shape, (axis,)) for axis in (0, 1))
    return ops.select(ops.eq(_offsets(*shape), offset), ops.select(offset >= 0, by_row, by_column), 0)


def arithmetic_run(first: Value, step: Value, count: Dim) -> Value:
    require_room((count,), step.dtype)
    counts = ops.convert(ops.iota(count), step.dtype)
    scaled = counts if step.is_const and step.const == 1 else counts * step
    return scaled if first.is_const and first.const == 0 else scaled + first


def _steps_between(first: Value, last: Value, stride: Value) -> Dim:
    if first.dtype.kind == "f":
        count = ops.ceil((last - first) / stride)
        require(~ops.isnan(count), ValueError, "arange: cannot compute length")
        require(count < 2.0**62, ValueError, "Maximum allowed size exceeded")
        return dims.greatest(ir.as_dim(ops.convert(ops.maximum(count, 0), ir.INDEX)), 0)
    return dims.greatest(ir.as_dim(last - first if stride.const == 1 else -((first - last) // stride)), 0)


@implements("arange")
def arange(start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None) -> Value:
    start, stop = (0, start) if stop is None else (0 if start is None else start, stop)
    ends = [value_of(x) for x in (start, stop, 1 if step is None else step)]
    if any(x.ndim or x.dtype.kind == "c" for x in ends):
        refuse("`np.arange` takes real numbers.")
    wide = np.result_type(ir.INDEX, *(x.dtype for x in ends))
    first, last, stride = (ops.convert(x, wide) for x in ends)
    require(ops.ne(stride, 0), ZeroDivisionError, "division by zero")
    wanted = dtype_or(dtype, wide)
    # NumPy stores the first two elements, and steps by their difference.
    first_held, second_held = ops.convert(first, wanted), ops.convert(first + stride, wanted)
    return arithmetic_run(first_held, second_held - first_held, _steps_between(first, last, stride))


@implements("linspace")
def linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, retstep: Any = False, dtype: Any = None, axis: Any = 0
) -> Any:
    given = as_index(num)
    count = dims.not_negative(given, "Number of samples, ", given, ", must be non-negative.")
    closed = known_flag(endpoint, "`endpoint`")
    first, last = operands.promoted(start, stop, 1.0)[:2]
    ends = operands.broadcast_shape([first.shape, last.shape])
    first, last = (operands.stretched(x, ends) for x in (first, last))
    shape, gaps = (count, *ends), count - 1 if closed else count
    require_room(shape, first.dtype)
    step = (last - first) / ops.convert(dims.greatest(gaps, 1), first.dtype)
    counts = coordinate(shape, 0)
    points = ops.convert(counts, first.dtype) * ops.broadcast(step, shape) + ops.broadcast(first, shape)
    if closed:
        points = ops.select(ops.eq(counts, dims.greatest(gaps, 1)), ops.broadcast(last, shape), points)
    wanted = dtype_or(dtype, points.dtype)
    points = ops.convert(ops.floor(points) if wanted.kind in "iu" else points, wanted)
    made = shaping.moveaxis(Array.new(points), 0, axis)
    return (made, ops.select(gaps > 0, step, np.nan)) if known_flag(retstep, "`retstep`") else made


def grids(vectors: list[Value], sparse: bool) -> list[Value]:
    """Each vector along an axis of its own."""
    shape = tuple(vector.shape[0] for vector in vectors)
    if vectors and not sparse:
        require_room(shape, vectors[0].dtype)
    return [
        ops.broadcast(vector, [n if k == axis or not sparse else 1 for k, n in enumerate(shape)], (axis,))
        for axis, vector in enumerate(vectors)
    ]


@implements("meshgrid")
def meshgrid(*xi: Any, copy: Any = True, sparse: Any = False, indexing: Any = "xy") -> tuple[Value, ...]:
    insist(known_flag(copy, "`copy`"), "`np.meshgrid` is not supported with `copy=False`.", "Leave the argument out.")
    require(indexing in ("xy", "ij"), ValueError, "Valid values for `indexing` are 'xy' and 'ij'.")
    order = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    made = grids([flatten(value_of(xi[k])) for k in order], known_flag(sparse, "`sparse`"))
    return tuple(made[k] for k in order)


@implements("ix_")
def ix_(*args: Any) -> tuple[Value, ...]:
    vectors = [value_of(each) for each in args]
    require(all(vector.ndim == 1 for vector in vectors), ValueError, "Cross index must be 1 dimensional")
    vectors = [ops.convert(x, ir.INDEX) if x.shape == (0,) else x for x in vectors]
    return tuple(grids([ops.nonzero(x) if x.dtype == ir.BOOL else x for x in vectors], sparse=True))


def points_of(key: slice) -> Value:
    """What a slice stands for in `np.mgrid` and `np.r_`. An imaginary step is a number of points, ends included."""
    start, step = (default if x is None else x for x, default in ((key.start, 0), (key.step, 1)))
    size = value_of(step)
    if size.dtype.kind != "c":
        return arange(start, key.stop, step)
    return linspace(start, key.stop, number(ops.convert(abs(size), ir.INDEX))).read()


def _grid(grid: Any, key: Any) -> Any:
    if isinstance(key, slice):
        return operands.result(points_of(key))
    made = grids(operands.promoted(*map(points_of, operands.items_of(key))), grid.sparse)
    return operands.result(tuple(made) if grid.sparse else ops.pack(made))


def _key(maker: Any, key: Any) -> Any:
    return (key,) if maker.maketuple and not isinstance(key, tuple) else key


for _name, _build in (("mgrid", _grid), ("ogrid", _grid), ("s_", _key)):
    indexing.register_indexed(_name, _build)


@implements("vander")
def vander(x: Any, N: Any = None, increasing: Any = False) -> Value:
    bases = value_of(x)
    require(bases.ndim == 1, ValueError, "x must be a one-dimensional array or sequence.")
    shape = (*bases.shape, *(bases.shape if N is None else as_shape(N)))
    exponents = coordinate(shape, 1) if known_flag(increasing, "`increasing`") else shape[1] - 1 - coordinate(shape, 1)
    return ops.power(*operands.promoted(ops.broadcast(bases, shape, (0,)), exponents))


def _register_scalar_type(name: str, dtype: np.dtype) -> None:
    @implements(name)
    def convert(x: Any = 0, /) -> Any:
        return host.evaluated(dtype.type, x) if is_known_number(x) or isinstance(x, str) else value_of(x, dtype)


for _dtype in map(np.dtype, "?bhilBHILfdFD"):
    _register_scalar_type(_dtype.name, _dtype)
