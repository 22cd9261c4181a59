"""Piecewise polynomials and B-splines, in plain Python that is staged. SciPy's own code makes most of them.

A loop over a tuple is unrolled, so those over a polynomial's terms are written with one.
"""

import math
from typing import Any

import numpy as np

from loopgrad.library.numpy.registry import recipe
from loopgrad.library.scipy.callbacks import by_scipy, from_source, implicit, refuse
from loopgrad.library.scipy.roots import if_found

NAMED_ENDS = {"natural": 2, "clamped": 1}


def _terms(*bounds: int) -> tuple[int, ...]:
    return tuple(range(*bounds))


def span_of(knots: Any, x: Any, first: int, last: int) -> Any:
    """The interval that holds each point, or the nearest from `first` to `last`."""
    return np.minimum(np.maximum(np.searchsorted(knots, x, side="right") - 1, first), last)


def against(weights: Any, count: int) -> Any:
    """With so many more axes, for a table that holds more than a number at each knot."""
    return weights[(..., *[None] * count)] if count else weights


def _evaluated(curve: Any, at: Any, x: Any, extrapolate: Any, low: Any, high: Any) -> Any:
    """`at(x)`, with what a curve of SciPy's does outside its ends, and with the points' axes where its own was."""
    x, mode = np.asarray(x, float)[()], curve.extrapolate if extrapolate is None else extrapolate
    values = at(low + (x - low) % (high - low) if mode == "periodic" else x)
    if not mode:
        values = np.where(against((low <= x) & (x <= high), values.ndim - x.ndim), values, np.nan)
    if curve.axis == 0:
        return np.asarray(values)
    return np.moveaxis(values, _terms(x.ndim), _terms(curve.axis, curve.axis + x.ndim))


def _horner(coefficients: Any, span: Any, offset: Any, nu: int = 0) -> Any:
    degree, offset = len(coefficients) - 1, against(offset, coefficients.ndim - 2)
    # A derivative beyond the degree is zero, but NaN where the point is.
    total = coefficients[0, span] * math.perm(degree, nu) + (0 * offset if nu >= degree else 0)
    for power in _terms(degree - 1, nu - 1, -1):
        total = total * offset + coefficients[degree - power, span] * math.perm(power, nu)
    return total


@recipe("scipy.interpolate.PPoly.__call__")
def _piecewise_value(self: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    from scipy.interpolate import PPoly

    if not isinstance(self, PPoly):
        refuse("A `BPoly` is not supported.", "Convert it with `PPoly.from_bernstein_basis`.")
    if nu < 0:
        raise ValueError("Order of derivative cannot be negative")
    knots = self.x
    if knots[-1] < knots[0]:
        refuse("A `PPoly` is supported only with breakpoints that rise.", "Reverse them.")

    def at(x: Any) -> Any:
        span = span_of(knots, x, 0, len(knots) - 2)
        return _horner(self.c, span, x - knots[span], nu)

    return _evaluated(self, at, x, extrapolate, knots[0], knots[-1])


@recipe("scipy.interpolate.PPoly.antiderivative")
def _piecewise_antiderivative(self: Any, nu: int = 1) -> Any:
    if nu <= 0:
        return self.derivative(-nu)
    coefficients, widths = self.c, np.diff(self.x)
    for _ in _terms(nu):
        scaled = coefficients / against(np.arange(len(coefficients), 0.0, -1), coefficients.ndim - 1)
        coefficients = np.concatenate([scaled, np.zeros_like(scaled[:1])])
        coefficients[-1, 1:] = np.cumsum(_horner(coefficients, slice(None), widths), axis=0)[:-1]
    extrapolate = False if self.extrapolate == "periodic" else self.extrapolate
    return self.construct_fast(coefficients, self.x, extrapolate, self.axis)


def _integral(curve: Any, a: Any, b: Any, mode: Any, low: Any, high: Any) -> Any:
    primitive = curve.antiderivative()
    if mode != "periodic":
        return np.asarray(primitive(b, extrapolate=mode) - primitive(a, extrapolate=mode))
    (turns_a, turns_b), rests = np.divmod(np.array([a - low, b - low], float), high - low)
    start, end, at_a, at_b = (primitive(each, extrapolate=True) for each in (low, high, low + rests[0], low + rests[1]))
    return np.asarray((turns_b - turns_a) * (end - start) + at_b - at_a)


@recipe("scipy.interpolate.PPoly.integrate")
def _piecewise_integral(self: Any, a: Any, b: Any, extrapolate: Any = None) -> Any:
    return _integral(self, a, b, self.extrapolate if extrapolate is None else extrapolate, self.x[0], self.x[-1])


def _found_solutions(c: Any, x: Any, y: Any, discontinuity: Any, extrapolate: Any) -> Any:
    from scipy.interpolate import PPoly

    return (PPoly.construct_fast(c, x).solve(y, bool(discontinuity), bool(extrapolate)),)


@recipe("scipy.interpolate.PPoly.solve")
def _piecewise_solutions(self: Any, y: Any = 0.0, discontinuity: bool = True, extrapolate: Any = None) -> Any:
    if self.c.ndim != 2 or np.iscomplexobj(self.c):
        refuse("Roots are supported only for one real curve at a time.", "Make an interpolator for each.")
    mode = bool(self.extrapolate if extrapolate is None else extrapolate)
    (found,) = by_scipy(_found_solutions, (float,), self.c, self.x, y, discontinuity, mode)
    # SciPy also lists the breakpoints at which the curve jumps over `y`.
    is_root = np.abs(self(found, 0, True) - y) <= 1e-6 * np.abs(self(found, 1, True)) * np.ptp(self.x)
    return implicit(lambda x: (self(x, 0, True) - y) * if_found(is_root), found)


def _basis(t: Any, k: int, x: Any, nu: int) -> tuple[Any, list[Any]]:
    """The first of the `k + 1` B-splines that are not zero at each point, and their derivatives of order `nu` there.

    The recurrences are those of de Boor, "A Practical Guide to Splines", chapters 9 and 10.
    """
    span, values = span_of(t, x, k, len(t) - k - 2), [0 * x + (nu <= k)]
    for degree in _terms(1, k + 1):
        raised: list[Any] = [0.0]
        for j in _terms(degree):
            low, high = t[span + j + 1 - degree], t[span + j + 1]
            share = values[j] / (high - low)
            falling, rising = (-degree, degree) if degree > k - nu else (high - x, x - low)
            raised[j] = raised[j] + falling * share
            raised.append(rising * share)
        values = raised
    return span - k, values


def combination(t: Any, c: Any, k: int, x: Any, nu: int) -> Any:
    first, values = _basis(t, k, x, nu)
    return sum(against(values[j], c.ndim - 1) * c[first + j] for j in _terms(k + 1))


@recipe("scipy.interpolate.BSpline.__call__")
def _spline_value(self: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    t, k = self.t, self.k
    return _evaluated(self, lambda x: combination(t, self.c, k, x, nu), x, extrapolate, t[k], t[-k - 1])


@recipe("scipy.interpolate.BSpline.derivative")
def _spline_derivative(self: Any, nu: int = 1) -> Any:
    if nu < 0:
        return self.antiderivative(-nu)
    if nu > self.k:
        raise ValueError(f"Order of derivative (n = {nu}) must be <= order of spline (k = {self.k})")
    t, c = self.t, self.c[: len(self.t) - self.k - 1]
    for degree in _terms(self.k, self.k - nu, -1):
        t = t[1:-1]
        widths = t[degree:] - t[:-degree]
        if np.any(widths == 0):
            raise ValueError(f"The spline has internal repeated knots and is not differentiable {nu} times")
        c = degree * np.diff(c, axis=0) / against(widths, c.ndim - 1)
    # SciPy gives as many coefficients as knots.
    padded = np.concatenate([c, np.zeros((len(t) - len(c), *c.shape[1:]), c.dtype)])
    return self.construct_fast(t.copy(), padded, self.k - nu, self.extrapolate, self.axis)


@recipe("scipy.interpolate.BSpline.integrate")
def _spline_integral(self: Any, a: Any, b: Any, extrapolate: Any = None) -> Any:
    low, high, mode = self.t[self.k], self.t[-self.k - 1], self.extrapolate if extrapolate is None else extrapolate
    if not mode:
        a, b = np.clip(a, low, high), np.clip(b, low, high)
    return _integral(self, a, b, mode, low, high)


def _conditions(end: Any, like: Any) -> list[tuple[int, Any]]:
    """The order and the value of each derivative that is given at one end."""
    if isinstance(end, str) and end not in NAMED_ENDS:
        raise ValueError(f"Unknown boundary condition : {end}")
    given = [(NAMED_ENDS[end], 0.0)] if isinstance(end, str) else end or []
    return [(order, value + np.zeros_like(like)) for order, value in given]


def _default_knots(x: Any, k: int, has_conditions: bool) -> Any:
    """Without conditions at the ends, the points nearest to them are not knots."""
    inner = x[1:-1] if has_conditions else (x if k % 2 else (x[1:] + x[:-1]) / 2)[(k + 1) // 2 : -((k + 1) // 2)]
    return np.concatenate([np.full(k + 1, x[0]), inner, np.full(k + 1, x[-1])])


@recipe("scipy.interpolate.make_interp_spline")
def make_interp_spline(
    x: Any, y: Any, k: int = 3, t: Any = None, bc_type: Any = None, axis: int = 0, check_finite: bool = True
) -> Any:
    from scipy import interpolate, linalg

    if k == 0 or (k == 1 and t is None):
        return from_source(interpolate.make_interp_spline, x, y, k, t, bc_type, axis, check_finite)
    if bc_type == "periodic":
        refuse("`make_interp_spline` is not supported with `bc_type='periodic'`.", "Use `CubicSpline`.")
    x, y = np.asarray(x, float), np.moveaxis(np.asarray(y) + 0.0, axis, 0)
    if x.ndim != 1 or len(x) != len(y):
        raise ValueError(f"Shapes of x {x.shape} and y {y.shape} are incompatible")
    if not np.all(np.diff(x) > 0):
        raise ValueError("Expect x to be a 1D strictly increasing sequence.")
    ends = (None, None) if bc_type in (None, "not-a-knot") else (bc_type,) * 2 if isinstance(bc_type, str) else bc_type
    left, right = _conditions(ends[0], y[0]), _conditions(ends[1], y[0])
    t = _default_knots(x, k, bool(left or right)) if t is None else np.asarray(t, float)
    size = len(t) - k - 1
    if size - len(x) != len(left) + len(right):
        raise ValueError(f"The number of derivatives at boundaries does not match: expected {size - len(x)}")
    if np.any(np.diff(t) < 0) or x[0] < t[k] or x[-1] > t[size]:
        raise ValueError("Expect t to be a sorted sequence whose base interval holds x.")
    band, start, sides = np.zeros((2 * k + 1, size)), 0, []
    blocks = [(x[:1], nu, np.array([value])) for nu, value in left] + [(x, 0, y)]
    for points, nu, side in blocks + [(x[-1:], nu, np.array([value])) for nu, value in right]:
        (first, values), rows = _basis(t, k, points, nu), start + np.arange(len(points))
        if np.any(first > rows) or np.any(first + k < rows):
            raise np.linalg.LinAlgError("Colocation matrix is singular.")
        for j in _terms(k + 1):
            band[k + rows - first - j, first + j] = values[j]
        start += len(points)
        sides.append(side)
    c = linalg.solve_banded((k, k), band, np.concatenate(sides).reshape(size, -1), check_finite=check_finite)
    return interpolate.BSpline.construct_fast(t, c.reshape((size, *y.shape[1:])), k, axis=axis % y.ndim)


def surface_through(grid: Any, values: Any, degrees: Any) -> tuple[Any, Any]:
    """The knots along each axis, and the coefficients, of a product of splines."""
    knots = []
    for axis in _terms(len(grid)):
        spline = make_interp_spline(grid[axis], values, degrees[axis], axis=axis, check_finite=False)
        values = np.moveaxis(spline.c, 0, axis)
        knots.append(spline.t)
    return tuple(knots), values


def surface_value(knots: Any, c: Any, degrees: Any, point: Any, orders: Any) -> Any:
    bases = [_basis(*each) for each in zip(knots, degrees, point, orders, strict=True)]

    def along(corner: tuple[Any, ...]) -> Any:
        if len(corner) == len(bases):
            return c[corner]
        first, values = bases[len(corner)]
        return sum(against(values[j], c.ndim - len(bases)) * along((*corner, first + j)) for j in _terms(len(values)))

    return along(())
