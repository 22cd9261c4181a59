"""From the program's objects to IR values and back: conversion, NumPy 2's promotion, and broadcasting."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.ir import Dim, Shape, Value
from loopgrad.ops import Span
from loopgrad.staging.protocol.kinds import is_known, type_name
from loopgrad.staging.values import dims, host, scalars
from loopgrad.staging.values.arrays import Array, Scalar
from loopgrad.staging.values.host import insist, refuse, require, throw
from loopgrad.staging.values.scalars import as_index, as_scalar, is_known_number, is_number, known_index
from loopgrad.staging.values.views import Order, Stretched, Window

SEQUENCES = (list, tuple, range)


def adopted(x: Any) -> Any:
    """A number, an `Array`, an IR value or a Python sequence, if the object is anything like one."""
    if isinstance(x, Scalar | Array | Value) or x is None or type(x) in SEQUENCES or is_known_number(x):
        return x
    return host.current().adopt(x)


def value_of(x: Any, dtype: np.dtype | None = None) -> Value:
    """The contents of `np.asarray(x, dtype)`."""
    x = adopted(x)
    if isinstance(x, Array | Value):
        value = x.read() if isinstance(x, Array) else x
        return value if dtype is None else ops.convert(value, dtype)
    if is_number(x):
        return _number_as(x, dtype) if dtype is not None else as_scalar(x).value
    if isinstance(x, SEQUENCES):
        return _sequence_as(x, dtype)
    refuse(f"NumPy is given a {type_name(x)} here, which is not an array of numbers.")


def _number_as(x: Any, dtype: np.dtype) -> Value:
    if not isinstance(x, Scalar):
        return ir.constant(host.evaluated(np.array, x, dtype))
    if x.dtype.kind == "c" and dtype.kind not in "bc":
        wanted = "float() argument must be a string or a real number, not 'complex'"
        require(dims.negated(x.python), TypeError, wanted)
    elif dtype.kind in "iu" and x.dtype != dtype:
        return _checked_integer(x, dtype, x.python)
    return ops.convert(x.value, dtype)


def _checked_integer(x: Scalar, dtype: np.dtype, checked: dims.Flag) -> Value:
    """Where it is not `checked`, the number is cast as an array would be."""
    if checked is False or x.dtype.kind in "bc":
        return ops.convert(x.value, dtype)
    value = truncated(ops.select(checked, x.value, 0)) if x.dtype.kind == "f" else x.value
    in_range = dims.any_of(dims.negated(checked), scalars.fits(value, dtype))
    require(in_range, OverflowError, "Python integer ", value, f" out of bounds for {dtype}")
    return ops.convert(x.value, dtype)


def assigned_value(x: Any, dtype: np.dtype) -> Value:
    """What `a[i] = x` stores. Unlike a cast, it checks that NumPy's own numbers fit a signed integer."""
    if dtype.kind == "i" and is_number(x) and as_scalar(x).python is not True and as_scalar(x).dtype != dtype:
        return _checked_integer(as_scalar(x), dtype, True)
    return value_of(x, dtype)


def element_from(source: Any, converted: Value) -> Value:
    """What one element of an array gets from an object, given that object's value in the array's dtype."""
    complaint = "setting an array element with a sequence."
    require(not converted.ndim or isinstance(adopted(source), Array), ValueError, complaint)
    if converted.dtype == ir.BOOL and converted.ndim:  # It asks for the truth, not for a number.
        require(dims.equal(ops.size(converted.shape), 1), ValueError, complaint)
        return scalars.only_element(converted)
    return scalars.as_one_number(converted, ValueError, complaint)


def truncated(x: Value) -> Value:
    """`int(x)`, for a float."""
    require(~ops.isnan(x), ValueError, "cannot convert float NaN to integer")
    require(~ops.isinf(x), OverflowError, "cannot convert float infinity to integer")
    insist(abs(x) < 2.0**63, *scalars.TOO_LARGE)
    return ops.convert(x, ir.INDEX)


def _is_known(items: Any) -> bool:
    return is_known_number(items) or (isinstance(items, SEQUENCES) and all(map(_is_known, items)))


def _sequence_as(items: Sequence[Any], dtype: np.dtype | None) -> Value:
    if _is_known(items):
        known = host.evaluated(np.array, items, dtype)
        return ir.constant(known, scalars.supported(known.dtype))
    parts = [value_of(item, dtype) for item in items]
    uneven = "setting an array element with a sequence. The requested array has an inhomogeneous shape."
    require(dims.all_of(*(dims.same_shape(parts[0].shape, part.shape) for part in parts)), ValueError, uneven)
    return ops.pack(promoted(*parts))


def array_of(x: Any) -> Array:
    """`np.asarray(x)`."""
    x = adopted(x)
    return x if isinstance(x, Array) else Array.new(value_of(x))


def result(x: Any, order: Order = "C") -> Any:
    """What a NumPy function gives for IR values, alone or in tuples and lists: a scalar for rank 0, or a new array."""
    if isinstance(x, Value):
        return Array.new(x, order if x.ndim > 1 else "C").made_here() if x.ndim else scalars.number(x, False)
    if isinstance(x, tuple | list):
        items = [result(item, order) for item in x]
        return type(x)(items) if type(x) in (tuple, list) else type(x)(*items)
    return x


def common_order(operands: Sequence[Any]) -> Order:
    """The layout of an elementwise result."""
    arrays = [x for x in operands if isinstance(x, Array) and sum(length != 1 for length in x.shape) > 1]
    orders = {x.order for x in arrays} or {"C"}
    if orders == {"F"} or orders == {"C", "F"}:
        full = all(x.ndim == 2 for x in operands if isinstance(x, Array) and x.ndim > 1)
        return None if not full else "C" if "C" in orders else "F"
    return "C" if orders == {"C"} else None


def as_dtype(dtype: Any) -> np.dtype:
    if isinstance(dtype, Scalar | Array):
        throw(TypeError, f"Cannot interpret a '{type_name(dtype)}' as a data type")
    if not is_known(dtype):
        refuse("A dtype with fields, or one that is not known, is not supported.", "Use an array for each field.")
    is_class = isinstance(dtype, type) and issubclass(dtype, np.dtype)
    return scalars.supported(host.evaluated(np.dtype, dtype.type if is_class else dtype))


def dtype_or(dtype: Any, default: Any) -> Any:
    return default if dtype is None else as_dtype(dtype)


def items_of(x: Any) -> list[Any]:
    """The items of a sequence whose length is known."""
    x = adopted(x)
    if isinstance(x, SEQUENCES):
        return list(x)
    if not isinstance(x, Array) or not x.ndim:
        throw(TypeError, f"'{type_name(x)}' object is not iterable")
    if isinstance(x.shape[0], Value):
        host.need_constant(x.shape[0])
        refuse("The number of items here has to be known at compile time.", "Write them out as a tuple.")
    return [row(x, i) for i in range(x.shape[0])]


def one_or_many(x: Any) -> list[Any]:
    x = adopted(x)
    return items_of(x) if isinstance(x, SEQUENCES) or (isinstance(x, Array) and x.ndim) else [x]


def row(array: Array, i: Dim) -> Any:
    """`array[i]`, for a position that is in range."""
    rest = tuple(Span(0, 1, length) for length in array.shape[1:])
    part = array.through(Window((ir.as_dim(i), *rest), tuple(range(1, array.ndim))))
    return part.made_here() if rest else scalars.number(part.read(), False)


def as_shape(shape: Any) -> Shape:
    return tuple(dims.not_negative(as_index(n), "negative dimensions are not allowed") for n in one_or_many(shape))


def as_axis(axis: Any, rank: int) -> int:
    return dims.axis_in(known_index(axis, "An axis"), rank)


def as_axes(axis: Any, rank: int) -> tuple[int, ...]:
    axes = tuple(range(rank)) if axis is None else tuple(as_axis(each, rank) for each in one_or_many(axis))
    require(len(set(axes)) == len(axes), ValueError, "duplicate value in 'axis'")
    return axes


def promoted(*operands: Any) -> list[Value]:
    """The operands in the dtype of `np.result_type`, to which Python's numbers give only their kind."""
    operands = tuple(x if is_number(x) else value_of(x) for x in operands)
    dtype = resolved(operands, lambda kinds: np.result_type(*(k() if isinstance(k, type) else k for k in kinds)))
    return [value_of(x, dtype) for x in operands]


def resolved(operands: Sequence[Any], resolve: Any) -> Any:
    """`resolve(kinds)`, where a kind is a dtype, or the type of one of Python's numbers, which NumPy treats as weak.

    Where the path decides what a number is, the answer is for its dtype, and the paths on which it would differ are
    refused. But an int that is held as a float may go on as one, as long as no array's dtype depends on it.
    """
    kinds = [_kind(x) for x in operands]
    answer = host.evaluated(resolve, kinds)
    has_arrays = any(isinstance(x, Value) and x.ndim for x in operands)
    for k, x in enumerate(operands):
        for condition, kind in _other_kinds(x, has_arrays) if isinstance(x, Scalar) else ():
            if _or_none(resolve, dims.replaced(kinds, k, kind)) != answer:
                insist(
                    dims.negated(condition),
                    "The type of a number here depends on the path taken, and the result's dtype would too.",
                    "Give the number one type on every path, as with `float(x)`.",
                )
    return answer


def _or_none(resolve: Any, kinds: Sequence[Any]) -> Any:
    try:
        return resolve(kinds)
    except TypeError:
        return TypeError


def _weak(dtype: np.dtype) -> Any:
    return dtype if dtype.kind == "b" else scalars.PYTHON_TYPES[dtype.kind]


def _kind(x: Any) -> Any:
    if isinstance(x, Scalar):
        return _weak(x.dtype) if x.python is True else x.dtype
    if isinstance(x, Value | np.generic):
        return scalars.supported(x.dtype)
    return ir.BOOL if isinstance(x, bool) else next(kind for kind in (int, float, complex) if isinstance(x, kind))


def _other_kinds(x: Scalar, has_arrays: bool) -> list[tuple[dims.Flag, Any]]:
    others: list[tuple[dims.Flag, Any]] = []
    if isinstance(x.python, Value):
        others.append((x.python, _weak(x.dtype)))
    if x.widened is not False and has_arrays:
        others.append((x.widened, int))
    return others


def inexact(x: Any) -> Value:
    """The contents as floats, unless they are floats or complex already."""
    value = value_of(x)
    return value if value.dtype.kind in "fc" else ops.convert(value, ir.FLOAT)


def broadcast_shape(shapes: Sequence[Shape], error: type[Exception] = ValueError, message: Any = None) -> Shape:
    shapes = [shape for shape in shapes if shape]
    if len(set(shapes)) <= 1:
        return shapes[0] if shapes else ()
    columns = [[shape[axis] for shape in shapes if -axis <= len(shape)] for axis in range(-max(map(len, shapes)), 0)]
    joint = tuple(functools.reduce(_joint_length, column) for column in columns)
    listed = (part for shape in shapes for part in (*dims.shown(shape), " "))
    fit = dims.all_of(*(_stretches(n, length) for column, length in zip(columns, joint, strict=True) for n in column))
    require(fit, error, *(message or ("operands could not be broadcast together with shapes ",)), *listed)
    return joint


def _joint_length(a: Dim, b: Dim) -> Dim:
    if dims.equal(a, b) is True:
        return dims.agreed(a, b)
    may_be_one = [dims.equal(length, 1) for length in (a, b)]
    if may_be_one[0] is False and may_be_one[1] is False:
        return dims.agreed(a, b)
    if may_be_one[0] is False or may_be_one[1] is True:
        return a
    if isinstance(a, Value) and isinstance(b, Value) and may_be_one[1] is not False and a.serial > b.serial:
        a, b = b, a
    return b if dims.equal(b, 1) is False else dims.pick(dims.equal(a, 1), b, a)


def _stretches(length: Dim, to: Dim) -> dims.Flag:
    return dims.any_of(dims.equal(length, to), dims.equal(length, 1))


def stretches(shape: Shape, to: Shape) -> dims.Flag:
    """Whether an array of this shape broadcasts to that one."""
    return len(shape) <= len(to) and dims.all_of(*map(_stretches, shape[::-1], to[::-1]))


def stretching(shape: Shape, to: Shape) -> Stretched:
    def step(length: Dim, wanted: Dim) -> Dim:
        return 1 if dims.equal(length, wanted) is True else dims.pick(dims.equal(length, 1), 0, 1)

    return Stretched(tuple(Span(0, step(length, n), n) for length, n in zip(shape, to, strict=True)))


def stretched(x: Value, shape: Shape) -> Value:
    """`np.broadcast_to`, once the shapes are known to fit."""
    if x.shape == shape:
        return x
    return ops.broadcast(stretching(x.shape, shape[len(shape) - x.ndim :]).read(x), shape)


def broadcast(*values: Value) -> list[Value]:
    """Operands for an elementwise primitive: each is a scalar or has the shape of the result."""
    shape = broadcast_shape([x.shape for x in values])
    return [stretched(x, shape) if x.ndim else x for x in values]


def stacked_alike(*stacks: Value) -> list[Value]:
    """Stacks of matrices, with their leading axes broadcast."""
    stack = broadcast_shape([x.shape[:-2] for x in stacks])
    return [stretched(x, (*stack, *x.shape[-2:])) for x in stacks]


def fitted(x: Value, shape: Shape, *message: object) -> Value:
    """What an assignment stores in a part of this shape: a scalar, or an array of that shape."""
    if not x.ndim:
        return x
    extra = max(x.ndim - len(shape), 0)
    fit = dims.all_of(stretches(x.shape[extra:], shape), *(dims.equal(length, 1) for length in x.shape[:extra]))
    shapes = (*dims.shown(x.shape), " into shape ", *dims.shown(shape))
    require(fit, ValueError, *(message or ("could not broadcast input array from shape ", *shapes)))
    return stretched(ops.read(x, [0] * extra), shape)


def cast_into(value: Value, out: Any) -> Array:
    """The result of a function that was given `out=` and neither broadcasts it nor minds what the cast loses."""
    array = adopted(out)
    if not isinstance(array, Array):
        throw(TypeError, "return arrays must be of ArrayType")
    require(dims.same_shape(value.shape, array.shape), ValueError, "output array has the wrong shape")
    array.require_writable("output array")
    array.write(ops.convert(value, array.dtype))
    return array
