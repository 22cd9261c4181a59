"""SciPy's interpolators, made inside the function or outside: values against SciPy, slopes against differences."""

import numpy as np
import pytest
from scipy import interpolate

import loopgrad as lg

KNOTS = np.array([0.0, 0.4, 1.1, 1.5, 2.3, 3.0, 3.2])
VALUES = np.sin(1.7 * KNOTS) + 0.2 * KNOTS
INSIDE = np.array([0.1, 2.9, 1.3, 0.7])
AROUND = np.array([[-0.3, 0.5], [3.05, 3.6]])


def closed(y):
    return np.append(y[:-1], y[0])


def table(x, y):
    return np.outer(y, np.cos(x[:5]))


def pairs(q):
    return np.stack([q, 0.6 * q[::-1]], axis=-1)


# Each takes the knots, the values and the points.
CASES = {
    "cubic": (lambda x, y, q: interpolate.CubicSpline(x, y)(q), AROUND),
    "natural, its slope": (lambda x, y, q: interpolate.CubicSpline(x, y, bc_type="natural")(q, 1), INSIDE),
    "periodic": (lambda x, y, q: interpolate.CubicSpline(x, closed(y), bc_type="periodic")(q), AROUND),
    "columns": (lambda x, y, q: interpolate.CubicSpline(x, table(x, y).T, axis=1).derivative()(q), AROUND),
    "antiderivative": (lambda x, y, q: interpolate.CubicSpline(x, y).antiderivative(2)(q), INSIDE),
    "integral": (lambda x, y, q: interpolate.CubicSpline(x, y).integrate(q[1], q[0]), INSIDE),
    "pchip": (lambda x, y, q: interpolate.PchipInterpolator(x, y, extrapolate=False)(q), AROUND),
    "akima": (lambda x, y, q: interpolate.Akima1DInterpolator(x, y)(q), INSIDE),
    "linear": (lambda x, y, q: interpolate.interp1d(x, y)(q), INSIDE),
    "filled": (lambda x, y, q: interpolate.interp1d(x, y, "nearest", bounds_error=False, fill_value=7.0)(q), AROUND),
    "extrapolated": (lambda x, y, q: interpolate.interp1d(x, y, "cubic", fill_value="extrapolate")(q), AROUND),
    "b-spline": (lambda x, y, q: interpolate.BSpline(x, y[:4], 2)(q, 1), AROUND),
    "interpolating": (lambda x, y, q: interpolate.make_interp_spline(x, y, k=5)(q), AROUND),
    "clamped": (lambda x, y, q: interpolate.make_interp_spline(x, y, bc_type="clamped").derivative()(q), INSIDE),
    "b-spline's integral": (lambda x, y, q: interpolate.make_interp_spline(x, y, 2).integrate(q[0], q[1]), INSIDE),
    "roots": (lambda x, y, q: interpolate.CubicSpline(x, y).solve(q[0]), INSIDE),
    "fitpack": (lambda x, y, q: interpolate.UnivariateSpline(x, y, k=4, s=0, ext="const").derivative()(q), AROUND),
    "its roots": (lambda x, y, q: interpolate.InterpolatedUnivariateSpline(x, y - q[0]).roots(), INSIDE),
    "surface": (lambda x, y, q: interpolate.RectBivariateSpline(x, x[:5], table(x, y), ky=2)(*q, dx=1), AROUND),
    "grid": (lambda x, y, q: interpolate.RegularGridInterpolator((x, x[:5]), table(x, y))(pairs(q)), INSIDE),
    "outside a grid": (
        lambda x, y, q: interpolate.interpn((x,), y, q[..., None], bounds_error=False, fill_value=None),
        AROUND,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_an_interpolator_that_is_made_inside(name):
    f, points = CASES[name]
    args = KNOTS, VALUES, points
    steps = tuple(np.cos(3.0 + k + np.arange(each.size)).reshape(each.shape) for k, each in enumerate(args))
    after, before = (f(*(each + h * step for each, step in zip(args, steps, strict=True))) for h in (1e-6, -1e-6))
    value, slope = lg.jit(lambda *args: lg.jvp(f, args, steps), backend="reference")(*args)
    np.testing.assert_allclose(value, f(*args), rtol=1e-10, atol=1e-13, strict=True)
    known = np.isfinite(value)
    np.testing.assert_allclose(np.asarray(slope)[known], ((after - before) / 2e-6)[known], rtol=1e-5, atol=1e-7)


MADE_OUTSIDE = {
    "cubic": interpolate.CubicSpline(KNOTS, VALUES),
    "linear": interpolate.interp1d(KNOTS, VALUES),
    "quadratic": interpolate.interp1d(KNOTS, VALUES, "quadratic"),
    "b-spline": interpolate.make_interp_spline(KNOTS, VALUES),
    "smoothing": interpolate.UnivariateSpline(KNOTS, VALUES, s=0.01),
    "tck": lambda q, tck=interpolate.splrep(KNOTS, VALUES): interpolate.splev(q, tck),  # noqa: B008
    "cubic grid": lambda q, on=interpolate.RegularGridInterpolator((KNOTS,), VALUES, "cubic"): on([q])[0],  # noqa: B008
    "grid": lambda q, on=interpolate.RegularGridInterpolator((KNOTS, KNOTS[:5]), table(KNOTS, VALUES)): on((q, 0.3)),  # noqa: B008
}


@pytest.mark.parametrize("name", MADE_OUTSIDE)
def test_an_interpolator_from_outside_is_called_in_a_loop(name):
    curve = MADE_OUTSIDE[name]

    def total(points):
        return sum(curve(point) * point for point in points)

    value, slopes = lg.value_and_grad(total, backend="native" if name == "cubic" else "reference")(np.tile(INSIDE, 3))
    assert value == pytest.approx(3 * total(INSIDE))
    assert slopes[:4].sum() == pytest.approx((total(INSIDE + 1e-6) - total(INSIDE - 1e-6)) / 2e-6, rel=1e-6)


def test_a_point_out_of_bounds_raises_as_in_scipy():
    with pytest.raises(ValueError, match="above the interpolation range"):
        lg.jit(lambda q: MADE_OUTSIDE["linear"](q), backend="reference")(9.0)
