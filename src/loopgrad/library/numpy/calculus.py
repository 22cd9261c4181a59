"""Differences, integrals, interpolation, convolution and polynomials of sampled data."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays import special
from loopgrad.arrays.arranging import flatten, move_axis
from loopgrad.arrays.contraction import product
from loopgrad.arrays.mapping import map_elements
from loopgrad.ir import Dim, Value
from loopgrad.library.numpy import joining, kernels, operands, sorting, ufuncs
from loopgrad.library.numpy.operands import as_axes, as_axis, inexact, promoted, value_of
from loopgrad.library.numpy.registry import NotHonoured, implements
from loopgrad.library.numpy.sorting import neighbours, vector
from loopgrad.ops import Span
from loopgrad.staging.values import dims
from loopgrad.staging.values.host import require
from loopgrad.staging.values.scalars import as_index, known_flag, known_index, number

# Products of slices this short do not fill the vector registers.
MOST_TAPS = 24
MOST_UNROLLED_COEFFICIENTS = 16


def _steps(x: Value, axis: int) -> Value:
    before, after = neighbours(x, axis)
    return ops.ne(after, before) if x.dtype == ir.BOOL else after - before


@implements("diff")
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    given = as_index(n)
    times = dims.not_negative(given, "order must be non-negative but got ", given)
    if times == 0:
        return operands.array_of(a)
    x = value_of(a)
    require(x.ndim > 0, ValueError, "diff requires input that is at least one dimensional")
    axis = as_axis(axis, x.ndim)
    parts = [value_of(part) for part in (prepend, x, append) if part is not None]
    x = joining.joined([part if part.ndim else ops.full(dims.replaced(x.shape, axis, 1), part) for part in parts], axis)
    for _ in range(known_index(number(times), "The order of a difference")):
        x = _steps(x, axis)
    return x


def _slopes(f: Value, spacing: Value, edge_order: int) -> Value:
    """`np.gradient` along the first axis. The spacing is a scalar, or the coordinates."""
    count = f.shape[0]
    require(
        count > edge_order,
        ValueError,
        "Shape of array too small to calculate a numerical gradient, at least (edge_order + 1) elements are required.",
    )
    if spacing.ndim:
        require(
            dims.same_shape(spacing.shape, (count,)),
            ValueError,
            "when 1d, distances must match the length of the corresponding dimension",
        )
    gaps = ops.convert(_steps(inexact(spacing), 0) if spacing.ndim else spacing, f.dtype)

    def stencil(start: Dim, length: Dim, points: int) -> tuple[list[Value], list[Value]]:
        values = [ops.read(f, [Span(start + k, 1, length)]) for k in range(points)]
        widths = [ops.read(gaps, [Span(start + k, 1, length)]) if gaps.ndim else gaps for k in range(points - 1)]
        return values, [ops.broadcast(each, values[0].shape, (0,)) if each.ndim else each for each in widths]

    def parabola(start: Dim, length: Dim, at: int) -> Value:
        (a, b, c), (left, right) = stencil(start, length, 3)
        if at == 1 and not gaps.ndim:
            return (c - a) / (2 * gaps)
        first, second = (b - a) / left, (c - b) / right
        return first + (second - first) / (left + right) * (-left, left, left + 2 * right)[at]

    def chord(start: Dim) -> Value:
        (a, b), (width,) = stencil(start, 1, 2)
        return (b - a) / width

    ends = (chord(0), chord(count - 2)) if edge_order == 1 else (parabola(0, 1, 0), parabola(count - 3, 1, 2))
    return ops.reshape(ops.concatenate([ends[0], parabola(0, dims.greatest(count - 2, 0), 1), ends[1]]), f.shape)


@implements("gradient")
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    x, order = inexact(f), known_index(edge_order, "`edge_order`")
    axes, spacings = as_axes(axis, x.ndim), [value_of(each) for each in varargs or (1.0,)]
    if len(spacings) == 1 and not spacings[0].ndim:
        spacings *= len(axes)
    require(len(spacings) == len(axes), TypeError, "invalid number of arguments")
    require(order in (1, 2), ValueError, "'edge_order' greater than 2 not supported")
    slopes = [
        move_axis(_slopes(move_axis(x, k, 0), spacing, order), 0, k) for k, spacing in zip(axes, spacings, strict=True)
    ]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def trapezoids(y: Any, x: Any, dx: Any, axis: Any) -> tuple[Value, int]:
    """The area over each interval, and the axis along which they lie."""
    heights, widths = value_of(y), dx
    place = as_axis(axis, heights.ndim)
    sums = ufuncs.apply(np.add, *neighbours(heights, place))
    if x is not None:
        points = value_of(x)
        widths = _steps(points, 0 if points.ndim == 1 else as_axis(axis, points.ndim))
        if points.ndim == 1:
            widths = ops.broadcast(widths, dims.replaced([1] * heights.ndim, place, widths.shape[0]), (place,))
    return ufuncs.apply(np.divide, ufuncs.apply(np.multiply, widths, sums), 2.0), place


@implements("trapezoid", "scipy.integrate.trapezoid")
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Value:
    areas, place = trapezoids(y, x, dx, axis)
    return ops.reduce(areas, "sum", [place])


@implements("scipy.integrate.cumulative_trapezoid")
def cumulative_trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1, initial: Any = None) -> Value:
    areas, place = trapezoids(y, x, dx, axis)
    require(value_of(y).shape[place] > 0, ValueError, "At least one point is required along `axis`.")
    if initial is None:
        return ops.cumsum(areas, place)
    require(ops.eq(value_of(initial), 0), ValueError, "`initial` must be `None` or `0`.")
    return ops.concatenate(
        [ops.zeros(dims.replaced(areas.shape, place, 1), areas.dtype), ops.cumsum(areas, place)], place
    )


@implements("interp", "numpy._core.multiarray.interp", "numpy._core.multiarray.interp_complex")
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Value:
    points, knots, heights = value_of(x, ir.FLOAT), ops.convert(vector(xp), ir.FLOAT), vector(fp)
    heights = ops.convert(heights, np.result_type(heights.dtype, ir.FLOAT))
    require(dims.same_shape(knots.shape, heights.shape), ValueError, "fp and xp are not of the same length.")
    require(knots.shape[0] > 0, ValueError, "array of sample points is empty")
    last = knots.shape[0] - 1
    before, after = (
        ops.read(heights, [k]) if end is None else value_of(end, heights.dtype) for end, k in ((left, 0), (right, last))
    )

    def height_at(point: Value) -> Value:
        passed = sorting.searched(knots, point, right=True)
        low, high = ops.maximum(passed - 1, 0), ops.minimum(passed, last)
        (x0, x1), (y0, y1) = ([ops.read(table, [k]) for k in (low, high)] for table in (knots, heights))
        slope = (y1 - y0) / ops.convert(x1 - x0, y0.dtype)
        line, other = (ops.scale(slope, ops.convert(point - at, y0.dtype)) + y for at, y in ((x0, y0), (x1, y1)))
        # An infinite height spoils the line from its own end.
        line = ops.select(kernels.isnan(line), ops.select(ops.eq(y0, y1), y0, other), line)
        beyond = ops.select(point > x1, after, ops.select(ops.isnan(point), np.nan, y0))
        return ops.select(passed > last, beyond, ops.select(ops.eq(passed, 0), before, line))

    return map_elements(height_at, heights.dtype, points)


def _convolved(a: Value, v: Value, mode: Any, from_end: bool = False) -> Value:
    """`from_end` centres the `same` terms as seen from the last one."""
    require(
        mode in ("valid", "same", "full"), ValueError, f"mode must be one of 'valid', 'same', or 'full' (got {mode!r})"
    )
    a, v = promoted(a, v)
    m, n = a.shape[0], v.shape[0]
    require(m > 0, ValueError, "a cannot be empty")
    require(n > 0, ValueError, "v cannot be empty")
    short, long = dims.least(m, n), dims.greatest(m, n)
    centred = dims.pick(dims.all_of(from_end, n > m), short // 2, (short - 1) // 2)
    first, count = {"full": (0, m + n - 1), "same": (centred, long), "valid": (short - 1, long - short + 1)}[mode]
    count = dims.greatest(count, 0)

    by_taps = False if a.dtype == ir.BOOL else n <= MOST_TAPS
    return ir.cond(by_taps, lambda: [_by_taps(a, v, first, count)], lambda: [_by_terms(a, v, first, count)])[0]


def _by_terms(a: Value, v: Value, first: Dim, count: Dim) -> Value:
    """Each term of a convolution is the product of two slices."""

    def step(i: Value, carry: tuple[Value, ...]) -> tuple[bool, list[Value]]:
        k = i + first
        start = dims.greatest(k - v.shape[0] + 1, 0)
        length = dims.greatest(dims.least(k + 1, a.shape[0]) - start, 0)
        term = product(ops.read(a, [Span(start, 1, length)]), ops.read(v, [Span(k - start, -1, length)]))
        return True, [ops.update(carry[0], [i], term)]

    return ir.loop(step, [ops.zeros((count,), a.dtype)], count=count).final[0]


def _by_taps(a: Value, v: Value, first: Dim, count: Dim) -> Value:
    """Each element of `v` adds a shifted multiple of `a` to the terms."""

    def step(j: Value, carry: tuple[Value, ...]) -> tuple[bool, list[Value]]:
        start = dims.greatest(j - first, 0)
        length = dims.greatest(dims.least(a.shape[0] + j - first, count) - start, 0)
        shifted = ops.read(a, [Span(start + first - j, 1, length)])
        return True, [ops.accumulate(carry[0], [Span(start, 1, length)], ops.read(v, [j]) * shifted)]

    return ir.loop(step, [ops.zeros((count,), a.dtype)], count=v.shape[0]).final[0]


@implements("convolve")
def convolve(a: Any, v: Any, mode: Any = "full") -> Value:
    first, second = (vector(x if x.ndim else flatten(x)) for x in map(value_of, (a, v)))
    return _convolved(first, second, mode)


@implements("correlate")
def correlate(a: Any, v: Any, mode: Any = "valid") -> Value:
    weights = kernels.conjugate(vector(v))
    return _convolved(
        vector(a), ops.read(weights, [Span(weights.shape[0] - 1, -1, weights.shape[0])]), mode, from_end=True
    )


@implements("polyval")
def polyval(p: Any, x: Any) -> Value:
    if value_of(p).ndim > 1:
        raise NotHonoured("the coefficients are arrays")
    coefficients, points = promoted(vector(p), value_of(x))
    count = coefficients.shape[0]
    if isinstance(count, int) and count <= MOST_UNROLLED_COEFFICIENTS:
        total = kernels.like(points, 0)
        for k in range(count):
            total = total * points + ops.read(coefficients, [k])
        return total
    return ir.loop(
        lambda i, y: (True, [y[0] * points + ops.read(coefficients, [i])]), [kernels.like(points, 0)], count=count
    ).final[0]


@implements("angle")
def angle(z: Any, deg: Any = False) -> Value:
    value = value_of(z)
    radians = ufuncs.apply(np.arctan2, kernels.imag(value), kernels.real(value))
    return radians * (180 / math.pi) if known_flag(deg, "`deg`") else radians


@implements("sinc")
def sinc(x: Any) -> Value:
    return special.sinc(inexact(x) * math.pi, kernels.KERNELS["sin"])
