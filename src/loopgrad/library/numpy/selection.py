"""Functions that choose among elements, or find where they are."""

from __future__ import annotations

from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays import arranging
from loopgrad.arrays.arranging import flatten
from loopgrad.ir import Value
from loopgrad.library.numpy import creation, indexing, kernels, masks, operands, shaping, ufuncs
from loopgrad.library.numpy.joining import flat_or_along
from loopgrad.library.numpy.operands import adopted, as_axis, broadcast, items_of, promoted, value_of
from loopgrad.library.numpy.registry import implements
from loopgrad.staging.values import dims, host, releases, scalars
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.host import refuse, require, throw
from loopgrad.staging.values.scalars import as_index, known_flag, known_index, number


def truths(condition: Any) -> Value:
    return scalars.nonzero(value_of(condition))


@implements("where")
def where(condition: Any, /, *choices: Any) -> Any:
    if not choices:
        return nonzero(condition)
    require(len(choices) == 2, ValueError, "either both or neither of x and y should be given")
    chosen = ops.select(*broadcast(truths(condition), *promoted(*map(adopted, choices))))
    return chosen if chosen.ndim else Array.new(chosen)


@implements("select")
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    conditions, choices = [value_of(each) for each in items_of(condlist)], items_of(choicelist)
    require(len(conditions) == len(choices), ValueError, "list of cases must be same length as list of conditions")
    require(len(conditions) > 0, ValueError, "select with an empty condition list is not possible")
    require(
        all(each.dtype == ir.BOOL for each in conditions),
        TypeError,
        "invalid entry in condlist: should be boolean ndarray",
    )
    *options, chosen = promoted(*map(adopted, choices), default)
    for condition, option in reversed(list(zip(conditions, options, strict=True))):
        chosen = ops.select(*broadcast(condition, option, chosen))
    return Array.new(chosen, None)


@implements("clip", method="clip")
def clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, *, min: Any = None, max: Any = None) -> Any:
    x = value_of(a)
    limits = {np.maximum: min if a_min is None else a_min, np.minimum: max if a_max is None else a_max}
    limits = {ufunc: _reachable(adopted(limit), x.dtype) for ufunc, limit in limits.items() if limit is not None}
    x, *ends = promoted(x, *limits.values())
    for ufunc, end in zip(limits, ends, strict=True):
        x = ufuncs.apply(ufunc, x, end)
    return ufuncs.stored("clip", x, out)


def _reachable(limit: Any, dtype: np.dtype) -> Any:
    if type(limit) is int and dtype.kind in "iu" and not releases.CLIP_CHECKS_ITS_LIMITS:
        return int(np.clip(limit, np.iinfo(dtype).min, np.iinfo(dtype).max))
    return limit


@implements("round", "around", method="round")
def around(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    x, digits = value_of(a), known_index(decimals, "The number of decimals")
    if x.dtype.kind == "c":
        x = ops.make_complex(around(ops.real(x), digits), around(ops.imag(x), digits))
    elif x.dtype.kind == "f" and digits >= 0:
        x = ops.rint(x * 10.0**digits) / 10.0**digits if digits else ops.rint(x)
    elif digits < 0:
        x = ops.convert(ops.rint(operands.inexact(x) / 10.0**-digits) * 10.0**-digits, x.dtype)
    elif x.dtype == ir.BOOL:
        refuse("Rounding bools gives float16, which is not supported.", "Convert them with `astype` first.")
    return ufuncs.stored("round", x, out)


@implements("nan_to_num")
def nan_to_num(x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    def cleaned(part: Value) -> Value:
        most = np.finfo(part.dtype).max
        for found, given, default in (
            (ops.isnan(part), nan, 0),
            (part > most, posinf, most),
            (part < -most, neginf, -most),
        ):
            part = ops.select(*broadcast(found, value_of(default if given is None else given, part.dtype), part))
        return part

    value = value_of(x)
    if value.dtype.kind in "fc":
        value = (
            cleaned(value)
            if value.dtype.kind == "f"
            else ops.make_complex(cleaned(ops.real(value)), cleaned(ops.imag(value)))
        )
    return ufuncs.stored("nan_to_num", value, x if isinstance(x, Array) and not known_flag(copy, "`copy`") else None)


@implements("isclose")
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Value:
    x, y = broadcast(*promoted(adopted(a), adopted(b), 1.0)[:2])
    allowed = ufuncs.apply(np.add, atol, ufuncs.apply(np.multiply, rtol, abs(y)))
    near = ufuncs.apply(np.less_equal, abs(x - y), allowed)
    near, finite, same = broadcast(near, kernels.isfinite(y), _are_same(x, y, equal_nan))
    return (near & finite) | same


def _are_same(x: Value, y: Value, equal_nan: Any) -> Value:
    return (
        ops.eq(x, y) | (kernels.isnan(x) & kernels.isnan(y)) if known_flag(equal_nan, "`equal_nan`") else ops.eq(x, y)
    )


@implements("allclose")
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    return number(kernels.every(isclose(a, b, rtol, atol, equal_nan)))


@implements("array_equal")
def array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    x, y = promoted(value_of(a1), value_of(a2))
    alike = dims.same_shape(x.shape, y.shape)
    return alike is not False and number(
        ir.cond(alike, lambda: [kernels.every(_are_same(x, y, equal_nan))], lambda: [False])[0]
    )


@implements("nonzero", method="nonzero")
def nonzero(a: Any) -> tuple[Value, ...]:
    mask = truths(a)
    require(
        mask.ndim > 0,
        ValueError,
        "Calling nonzero on 0d arrays is not allowed. Use np.atleast_1d(scalar).nonzero() instead.",
    )
    return masks.true_positions(mask)


@implements("flatnonzero")
def flatnonzero(a: Any) -> Value:
    return ops.nonzero(flatten(truths(a)))


@implements("argwhere")
def argwhere(a: Any) -> Array:
    return shaping.transpose(Array.new(ops.pack(nonzero(a))))


@implements(method="compress")
def compress(a: Any, condition: Any, axis: Any = None, out: None = None) -> Value:
    host.insist(out is None, "`out` is not supported here.", "Assign the result.")
    mask = truths(condition)
    require(mask.ndim == 1, ValueError, "condition must be a 1-d array")
    return take(a, ops.nonzero(mask), axis)


def _integers(indices: Any) -> Value:
    given = adopted(indices)
    index = value_of(given, ir.INDEX if isinstance(given, operands.SEQUENCES) else None)
    require(index.dtype.kind in "biu", TypeError, f"Cannot cast array data from {index.dtype!r} to dtype('int64')")
    return ops.convert(index, ir.INDEX)


def _moved_within(index: Value, length: ir.Dim, mode: Any) -> Value:
    require(
        mode in ("raise", "wrap", "clip"),
        ValueError,
        f"clipmode must be one of 'clip', 'raise', or 'wrap' (got {mode!r})",
    )
    if mode == "raise":
        return index
    return index % length if mode == "wrap" else ops.maximum(ops.minimum(index, length - 1), 0)


def _within(index: Value, length: ir.Dim, axis: int, mode: Any) -> Value:
    return indexing.checked_positions(_moved_within(index, length, mode), length, axis)


def _slowest_first(order: Any) -> slice:
    require(order in ("C", "F"), ValueError, "only 'C' or 'F' order is permitted")
    return slice(None, None, 1 if order == "C" else -1)


@implements("take", method="take")
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
    x, axis = flat_or_along(a, axis)
    return ufuncs.stored("take", arranging.take(x, _within(_integers(indices), x.shape[axis], axis, mode), axis), out)


def _cycled(values: Value, count: ir.Dim) -> Value:
    """The first `count` of the values, repeated as often as it takes."""
    if not values.ndim:
        return values
    values = flatten(values)
    host.insist(dims.any_of(values.shape[0] > 0, count < 1), "There are no values to put.", "Leave the call out.")
    return values if values.shape[0] == count else ops.gather(values, (ops.iota(count) % values.shape[0],))


def _target(a: Any) -> Array:
    if not isinstance(a, Array):
        throw(TypeError, f"argument 1 must be numpy.ndarray, not {scalars.type_name(a)}")
    return shaping.flat_view(a)


@implements("put", method="put")
def put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    target = _target(a)
    places = _within(flatten(_integers(ind)), target.shape[0], 0, mode)
    target.write(ops.scatter(target.read(), (places,), _cycled(value_of(v, a.dtype), places.shape[0])))


def _flat_mask(mask: Any, target: Array) -> Value:
    chosen = flatten(truths(mask))
    require(dims.same_shape(chosen.shape, target.shape), ValueError, "mask and data must be the same size")
    return chosen


@implements("putmask")
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    target = _target(a)
    target.write(
        ops.select(_flat_mask(mask, target), _cycled(value_of(values, a.dtype), target.shape[0]), target.read())
    )


@implements("place")
def place(arr: Any, mask: Any, vals: Any) -> None:
    put(arr, ops.nonzero(_flat_mask(mask, _target(arr))), vals)


def _key_along(array: Array, indices: Any, axis: int) -> tuple[Value, ...]:
    index = value_of(indices)
    require(index.dtype.kind in "iu", IndexError, "`indices` must be an integer array")
    require(index.ndim == array.ndim, ValueError, "`indices` and `arr` must have the same number of dimensions")
    return dims.replaced(creation.grids([ops.iota(n) for n in array.shape], sparse=True), axis, index)


@implements("take_along_axis")
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    x, axis = flat_or_along(arr, axis)
    return indexing.getitem(Array.new(x), _key_along(Array.new(x), indices, axis))


@implements("put_along_axis")
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    target = _target(arr) if axis is None else operands.array_of(arr)
    indexing.setitem(target, _key_along(target, indices, 0 if axis is None else as_axis(axis, target.ndim)), values)


@implements("choose", method="choose")
def choose(a: Any, choices: Any, *, mode: Any = "raise") -> Value:
    options = promoted(*map(adopted, items_of(choices)))
    index = _moved_within(_integers(a), len(options), mode)
    require(kernels.every((index >= 0) & (index < len(options))), ValueError, "invalid entry in choice array")
    chosen = options[0]
    for k, option in enumerate(options):
        chosen = ops.select(*broadcast(ops.eq(index, k), option, chosen))
    return chosen


@implements("unravel_index")
def unravel_index(indices: Any, shape: Any, order: Any = "C") -> tuple[Value, ...]:
    index, lengths = _integers(indices), operands.as_shape(shape)
    inside = kernels.every((index >= 0) & (index < ops.size(lengths)))
    require(inside, ValueError, "index is out of bounds for array with size ", ops.size(lengths))
    return masks.unravelled(index, lengths[_slowest_first(order)])[_slowest_first(order)]


@implements("ravel_multi_index")
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: Any = "C") -> Value:
    parts, lengths = broadcast(*map(_integers, items_of(multi_index))), operands.as_shape(dims)
    require(
        len(parts) == len(lengths), ValueError, f"parameter multi_index must be a sequence of length {len(lengths)}"
    )
    total, modes = ir.constant(0), [mode] * len(parts) if isinstance(mode, str) else items_of(mode)
    for given, length, each in list(zip(parts, lengths, modes, strict=True))[_slowest_first(order)]:
        part = _moved_within(given, length, each)
        require(kernels.every((part >= 0) & (part < length)), ValueError, "invalid entry in coordinates array")
        total = total * length + part
    return total


@implements("tril_indices")
def tril_indices(n: Any, k: Any = 0, m: Any = None) -> tuple[Value, ...]:
    return masks.true_positions(creation.lower_mask(n, m, k))


@implements("triu_indices")
def triu_indices(n: Any, k: Any = 0, m: Any = None) -> tuple[Value, ...]:
    return masks.true_positions(~creation.lower_mask(n, m, number(as_index(k) - 1)))


@implements("diag_indices")
def diag_indices(n: Any, ndim: Any = 2) -> tuple[Array, ...]:
    return (Array.new(creation.arange(n)),) * known_index(ndim, "`ndim`")
