"""Reductions and running totals along axes, and the methods of ufuncs that they are made of."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays.arranging import flatten, move_axis, spread_over
from loopgrad.arrays.mapping import scan
from loopgrad.ir import Dim, Shape, Value
from loopgrad.library.numpy import indexing, kernels, masks, operands, products, shaping, ufuncs
from loopgrad.library.numpy.joining import flat_or_along
from loopgrad.library.numpy.operands import as_axes, dtype_or, value_of
from loopgrad.library.numpy.registry import UFUNC_METHODS, Implementation, implements
from loopgrad.ops import Span
from loopgrad.staging.values import dims, host, releases, scalars
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.host import refuse, require, throw
from loopgrad.staging.values.scalars import known_flag

KINDS: dict[np.ufunc, str] = {np.add: "sum", np.multiply: "prod", np.maximum: "max", np.minimum: "min"}
LOGICAL_KINDS: dict[np.ufunc, str] = {np.add: "max", np.multiply: "min", np.logical_or: "max", np.logical_and: "min"}
LOGICAL_KINDS |= {np.maximum: "max", np.minimum: "min", np.bitwise_or: "max", np.bitwise_and: "min"}


def ufunc_method(function: Callable[..., Any]) -> Callable[..., Any]:
    name = function.__name__
    UFUNC_METHODS[name] = Implementation(f"ufunc.{name}", function, getattr(np.ufunc, name))
    return function


def kept_dims(value: Value, shape: Shape, axes: tuple[int, ...], keepdims: Any) -> Value:
    if not known_flag(keepdims, "`keepdims`"):
        return value
    return ops.broadcast(
        value, [1 if k in axes else n for k, n in enumerate(shape)], dims.without(range(len(shape)), axes)
    )


def spread_back(value: Value, shape: Shape, axes: tuple[int, ...]) -> Value:
    """A reduction's result, as an operand beside the array that was reduced."""
    return spread_over(value, shape, axes) if value.ndim else value


def finished(value: Value, out: Any) -> Any:
    """A reduction's result, which is cast to `out` whatever that loses."""
    return value if out is None else operands.cast_into(value, out)


def last_axis_of(x: Value, axes: tuple[int, ...]) -> Value:
    """The array with these axes merged into one at the end."""
    others = dims.without(range(x.ndim), axes)
    lengths = [*(x.shape[axis] for axis in others), ops.size([x.shape[axis] for axis in axes])]
    return ops.reshape(ops.transpose(x, (*others, *axes)), lengths)


def _in_loop_dtype(ufunc: np.ufunc, x: Value, dtype: Any) -> Value:
    if ufunc.nin != 2 or ufunc.nout != 1:
        throw(ValueError, "reduce only supported for binary functions")
    sample = host.evaluated(ufunc.reduce, np.ones(1, x.dtype), dtype=dtype_or(dtype, None))
    return ops.convert(x, scalars.supported(sample.dtype))


def _kernel_of(ufunc: np.ufunc) -> kernels.Kernel:
    return ufuncs.kernel_of(ufunc) or refuse(f"The methods of `{ufunc.__name__}` are not supported.")


def _identity(ufunc: np.ufunc, dtype: np.dtype) -> Value:
    kind = (LOGICAL_KINDS if dtype == ir.BOOL else KINDS).get(ufunc)
    return ops.convert(ops.reduction_identity(kind, dtype) if kind else ufunc.identity, dtype)


def combined(ufunc: np.ufunc, x: Value, axes: tuple[int, ...], initial: Value | None = None) -> Value:
    """`ufunc.reduce` in the array's own dtype."""
    if ufunc.identity is None and initial is None:
        empty = f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
        require(dims.all_of(*(x.shape[axis] > 0 for axis in axes)), ValueError, empty)
    kernel, kind = _kernel_of(ufunc), (LOGICAL_KINDS if x.dtype == ir.BOOL else KINDS).get(ufunc)
    if kind is not None and not (x.dtype.kind == "c" and kind in ("max", "min")):
        total = ops.reduce(_without_positions(x, axes, _identity(ufunc, x.dtype)), kind, axes)
        return total if initial is None else kernel(total, initial)
    rows = move_axis(last_axis_of(x, axes), -1, 0)
    if initial is None and ufunc.identity is not None:
        initial = _identity(ufunc, x.dtype)
    first, skipped = (ops.read(rows, [0]), 1) if initial is None else (ops.broadcast(initial, rows.shape[1:]), 0)

    def step(i: Value, carry: tuple[Value, ...]) -> tuple[bool, list[Value]]:
        return True, [kernel(carry[0], ops.read(rows, [i + skipped]))]

    return ir.loop(step, [first], count=rows.shape[0] - skipped).final[0]


def _without_positions(x: Value, axes: tuple[int, ...], identity: Value) -> Value:
    """What reduces as `x` does, with no list of positions if `x` came from a mask."""
    source = masks.uncompressed(x) if 0 in axes else None
    if source is None:
        return x
    mask, whole = source
    return ops.select(ops.broadcast(mask, whole.shape, (0,)), whole, identity)


def count_along(x: Value, axes: tuple[int, ...]) -> Dim:
    source = masks.uncompressed(x) if 0 in axes else None
    first = x.shape[:1] if source is None else (ops.reduce(ops.convert(source[0], ir.INDEX), "sum"),)
    return ops.size([(*first, *x.shape[1:])[axis] for axis in axes])


def _mask_for(where: Any, x: Value) -> Value:
    return ops.broadcast(operands.fitted(value_of(where, ir.BOOL), x.shape), x.shape)


@ufunc_method
def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    x = value_of(array)
    x = _in_loop_dtype(ufunc, x, value_of(out).dtype if dtype is None and out is not None else dtype)
    axes = as_axes(None if not x.ndim and axis in (0, -1) else axis, x.ndim)
    start = None if initial is None else value_of(initial, x.dtype)
    if where is not True:
        needed = f"reduction operation '{ufunc.__name__}' does not have an identity, so to use a where mask one has to"
        require(ufunc.identity is not None or start is not None, ValueError, f"{needed} specify 'initial'")
        skips_nan = ufunc in (np.fmax, np.fmin) and x.dtype.kind in "fc"
        if ufunc.identity is None and ufunc not in KINDS and not skips_nan:
            refuse(f"`{ufunc.__name__}.reduce` is not supported with `where=`.", "Index with the mask first.")
        x = ops.select(_mask_for(where, x), x, np.nan if skips_nan else _identity(ufunc, x.dtype))
    return finished(kept_dims(combined(ufunc, x, axes, start), x.shape, axes, keepdims), out)


def scanned(ufunc: np.ufunc, x: Value, axis: int) -> Value:
    """`ufunc.accumulate` in the array's own dtype."""
    if ufunc is np.add and x.dtype != ir.BOOL:
        return ops.cumsum(x, axis)
    return move_axis(scan(_kernel_of(ufunc), move_axis(x, axis, 0)), 0, axis)


@ufunc_method
def accumulate(ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
    x = _in_loop_dtype(ufunc, value_of(array), dtype)
    require(x.ndim > 0, TypeError, "cannot accumulate on a scalar")
    return finished(scanned(ufunc, x, operands.as_axis(axis, x.ndim)), out)


@ufunc_method
def reduceat(ufunc: np.ufunc, array: Any, indices: Any, axis: Any = 0, dtype: Any = None) -> Value:
    x = _in_loop_dtype(ufunc, value_of(array), dtype)
    axis, starts = operands.as_axis(axis, x.ndim), value_of(indices)
    require(starts.ndim == 1 and starts.dtype.kind in "iu", TypeError, "indices must be a vector of integers")
    rows, starts = move_axis(x, axis, 0), ops.convert(starts, ir.INDEX)
    inside = kernels.every((starts >= 0) & (starts < rows.shape[0]))
    require(inside, IndexError, f"index out-of-bounds in {ufunc.__name__}.reduceat [0, ", rows.shape[0], ")")
    ends = ops.concatenate([starts, ops.pack([ir.dim(rows, 0)])])

    def step(i: Value, carry: tuple[Value, ...]) -> tuple[bool, list[Value]]:
        start = ops.read(starts, [i])
        part = ops.read(rows, [Span(start, 1, dims.greatest(ops.read(ends, [i + 1]) - start, 1))])
        return True, [ops.update(carry[0], [i], combined(ufunc, part, (0,)))]

    empty = ops.zeros((*starts.shape, *rows.shape[1:]), x.dtype)
    return move_axis(ir.loop(step, [empty], count=starts.shape[0]).final[0], 0, axis)


@ufunc_method
def outer(ufunc: np.ufunc, A: Any, B: Any, /, *, out: Any = None, dtype: Any = None) -> Any:
    require(ufunc.nin == 2, ValueError, "outer product only supported for binary functions")
    pair = products.spread(value_of(A), value_of(B))
    return ufuncs.call(ufunc, *pair, out=out, dtype=dtype)


@ufunc_method
def at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None, /) -> None:
    if not isinstance(a, Array):
        throw(TypeError, "first operand must be array")
    require((b is None) == (ufunc.nin == 1), ValueError, "second operand needed for ufunc, and only for a binary one")
    chosen, others = indexing.select(a, indices), [] if b is None else [value_of(b)]

    def applied(old: Value, *rest: Value) -> Value:
        return ops.convert(ufuncs.apply(ufunc, old, *rest), a.dtype)

    if chosen.mask is None and not chosen.picks:
        chosen.view.write(operands.fitted(applied(chosen.view.read(), *others), chosen.view.shape))
    elif ufunc in (np.add, np.subtract) and a.dtype != ir.BOOL and np.can_cast(others[0].dtype, a.dtype, "same_kind"):
        amounts = ops.convert(others[0], a.dtype)
        indexing.scatter(chosen, amounts if ufunc is np.add else -amounts, ops.scatter_add)
    else:
        _apply_in_turn(chosen, applied, others)


def _apply_in_turn(chosen: indexing.Selection, applied: kernels.Kernel, others: list[Value]) -> None:
    positions = chosen.positions
    count, rest = ops.size(positions[0].shape), chosen.view.shape[len(positions) :]
    others = [indexing.for_positions(chosen, positions, each) for each in others]
    others = [ops.reshape(each, (count, *rest)) if each.ndim else each for each in others]
    places = [flatten(each) for each in positions]

    def step(i: Value, carry: tuple[Value, ...]) -> tuple[bool, list[Value]]:
        place = [ops.read(each, [i]) for each in places]
        new = applied(ops.read(carry[0], place), *(ops.read(each, [i]) if each.ndim else each for each in others))
        return True, [ops.update(carry[0], place, new)]

    chosen.view.write(ir.loop(step, [chosen.view.read()], count=count).final[0])


def without_nan(x: Value, fill: float) -> Value:
    return ops.select(kernels.isnan(x), fill, x) if x.dtype.kind in "fc" else x


def _register_total(name: str, ufunc: np.ufunc) -> None:
    @implements(name, method=name)
    def total(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        return reduce(ufunc, a, axis, dtype, out, keepdims, initial, where)

    @implements(f"nan{name}")
    def total_of_numbers(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False) -> Any:
        return total(without_nan(value_of(a), ufunc.identity), axis, dtype, out, keepdims)

    @implements(f"cum{name}", method=f"cum{name}")
    def running(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        return accumulate(ufunc, *flat_or_along(a, axis), dtype, out)


def _register_extreme(name: str, ufunc: np.ufunc, worst: float) -> None:
    @implements(name, f"a{name}", method=name)
    def extreme(
        a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, initial: Any = None, where: Any = True
    ) -> Any:
        return reduce(ufunc, a, axis, None, out, keepdims, initial, where)

    @implements(f"nan{name}")
    def extreme_number(a: Any, axis: Any = None, *, keepdims: Any = False) -> Value:
        x = value_of(a)
        found = extreme(without_nan(x, worst), axis, keepdims=keepdims)
        if x.dtype.kind not in "fc":
            return found
        return ops.select(reduce(np.logical_and, kernels.isnan(x), axis, keepdims=keepdims), np.nan, found)

    @implements(f"arg{name}", method=f"arg{name}")
    def place(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
        whole = value_of(a)
        x, k = flat_or_along(whole, axis)
        if x.dtype.kind == "c":
            refuse(f"`arg{name}` of complex numbers is not supported.", "Take `abs` or `.real` first.")
        require(x.shape[k] > 0, ValueError, f"attempt to get arg{name} of an empty sequence")
        found = ops.arg_extreme(ops.convert(x, np.uint8) if x.dtype == ir.BOOL else x, name, k)
        return finished(kept_dims(found, whole.shape, as_axes(axis if whole.ndim else None, whole.ndim), keepdims), out)


def _register_test(name: str, ufunc: np.ufunc) -> None:
    @implements(name, method=name)
    def test(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True) -> Any:
        return reduce(ufunc, a, axis, bool, out, keepdims, None, where)


_register_total("sum", np.add)
_register_total("prod", np.multiply)
_register_extreme("max", np.maximum, -np.inf)
_register_extreme("min", np.minimum, np.inf)
_register_test("any", np.logical_or)
_register_test("all", np.logical_and)


@implements("minmax")
def minmax(a: Any, axis: Any = None, *, keepdims: Any = False) -> tuple[Value, ...]:
    return tuple(reduce(ufunc, a, axis, keepdims=keepdims) for ufunc in (np.minimum, np.maximum))


@implements("ptp")
def ptp(a: Any, axis: Any = None, *, keepdims: Any = False) -> Value:
    return ufuncs.apply(np.subtract, *minmax(a, axis, keepdims=keepdims)[::-1])


@implements("count_nonzero")
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    count = reduce(np.add, scalars.nonzero(value_of(a)), axis, keepdims=keepdims)
    return scalars.number(count) if releases.COUNT_IS_PYTHONS and axis is None and not count.ndim else count


@implements("trace", method="trace")
def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Value:
    return reduce(np.add, shaping.diagonal(a, offset, axis1, axis2), -1, dtype)


def _averaged(x: Value, axes: tuple[int, ...], mask: Value | None, lost: Any = 0) -> Value:
    """The sum of the elements under the mask, over their number less `lost`."""
    count = count_along(x, axes) if mask is None else combined(np.add, ops.convert(mask, ir.INDEX), axes)
    total = combined(np.add, x if mask is None else ops.select(mask, x, 0), axes)
    divisor = ops.convert(count, ops.real_dtype(x.dtype))
    if not (isinstance(lost, int) and lost == 0):
        divisor = ops.maximum(divisor - value_of(lost, divisor.dtype), 0)
    return total / ops.convert(divisor, x.dtype)


def _sample(a: Any, axis: Any, dtype: Any, where: Any) -> tuple[Value, tuple[int, ...], Value | None]:
    x = operands.inexact(a) if dtype is None else value_of(a, operands.as_dtype(dtype))
    if x.dtype.kind not in "fc":
        refuse("A mean or a variance in an integer dtype is not supported.", "Convert the result with `astype`.")
    return x, as_axes(axis, x.ndim), None if where is True else _mask_for(where, x)


@implements("mean", method="mean")
def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Any:
    x, axes, mask = _sample(a, axis, dtype, where)
    return finished(kept_dims(_averaged(x, axes, mask), x.shape, axes, keepdims), out)


@implements("var", method="var")
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    x, axes, mask = _sample(a, axis, dtype, where)
    deviations = x - spread_back(_averaged(x, axes, mask), x.shape, axes)
    return finished(
        kept_dims(_averaged(kernels.squared_magnitude(deviations), axes, mask, ddof), x.shape, axes, keepdims), out
    )


@implements("std", method="std")
def std(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    return finished(ops.sqrt(var(a, axis, dtype, None, ddof, keepdims, where=where)), out)


@implements("nanmean")
def nanmean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Value:
    return mean(a, axis, dtype, None, keepdims, where=~kernels.isnan(value_of(a)))


@implements("nanvar")
def nanvar(a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Value:
    present = ~kernels.isnan(value_of(a))
    enough = ufuncs.apply(np.greater, reduce(np.add, present, axis, keepdims=keepdims), ddof)
    return ops.select(enough, var(a, axis, dtype, None, ddof, keepdims, where=present), np.nan)
