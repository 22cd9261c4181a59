"""FITPACK's splines, in plain Python that is staged. Those that interpolate can be made, and any can be used."""

from typing import Any

import numpy as np

from loopgrad.library.numpy.registry import recipe
from loopgrad.library.scipy.callbacks import by_scipy, implicit, refuse
from loopgrad.library.scipy.splines import combination, surface_through, surface_value

UNIVARIATE = "scipy.interpolate.UnivariateSpline"
BEYOND_THE_ENDS = {"extrapolate": 0, "zeros": 1, "raise": 2, "const": 3}


def _parts(tck: Any) -> Any:
    return tck if isinstance(tck, (tuple, list)) else tck.tck


def _only_interpolating(s: Any) -> None:
    if s != 0:
        refuse("A spline that is made in compiled code needs `s=0`.", "Fit it outside, and pass it in.")


@recipe("scipy.interpolate.splrep")
def splrep(x: Any, y: Any, *, k: int = 3, s: Any = None) -> Any:
    from scipy.interpolate import make_interp_spline

    _only_interpolating(s or 0)
    if not 1 <= k <= 5 or len(x) <= k:
        raise TypeError(f"The degree {k} must be from 1 to 5, and less than the number of points.")
    spline = make_interp_spline(x, y, k, check_finite=False)
    return spline.t, np.concatenate([spline.c, np.zeros(k + 1)]), k


@recipe("scipy.interpolate.splev")
def splev(x: Any, tck: Any, der: int = 0, ext: int = 0) -> Any:
    t, c, k = _parts(tck)
    if isinstance(c, list):
        return [splev(x, (t, each, k), der, ext) for each in c]
    if not 0 <= der <= k:
        raise ValueError(f"0<=der={der}<=k={k} must hold")
    if ext not in (0, 1, 2, 3):
        raise ValueError(f"ext = {ext} not in (0, 1, 2, 3) ")
    x, low, high = np.asarray(x, float)[()], t[k], t[-k - 1]
    is_outside = (x < low) | (x > high)
    if ext == 2 and np.any(is_outside):
        raise ValueError("Found x value not in the domain")
    values = combination(t, c, k, np.clip(x, low, high) if ext == 3 and der == 0 else x, der)
    return np.where(is_outside, 0.0, values) if ext == 1 else np.asarray(values)


@recipe("scipy.interpolate.splint")
def splint(a: Any, b: Any, tck: Any) -> Any:
    from scipy.interpolate import BSpline

    return float(BSpline.construct_fast(*_parts(tck)).integrate(a, b, extrapolate=False))


def _found_roots(t: Any, c: Any, k: Any, most: Any) -> Any:
    from scipy import interpolate

    return (interpolate.sproot((t, c, int(k)), int(most)),)


@recipe("scipy.interpolate.sproot")
def sproot(tck: Any, mest: int = 10) -> Any:
    if _parts(tck)[2] != 3:
        raise ValueError("sproot works only for cubic (k=3) splines")
    return implicit(lambda x: splev(x, tck), by_scipy(_found_roots, (float,), *_parts(tck), mest)[0])


def _adopt(spline: Any, tck: Any, ext: Any) -> Any:
    """SciPy's methods find the degree, the knots, the coefficients and the misfit at these places."""
    t, c, k = spline._eval_args = tck
    spline._data, spline.ext = (*[None] * 5, k, 0.0, len(t), t, c, 0.0, None, None, -1), BEYOND_THE_ENDS.get(ext, ext)
    return spline


@recipe(f"{UNIVARIATE}.__init__")
def _smoothing_spline(self: Any, x: Any, y: Any, *, k: int = 3, s: Any = None, ext: Any = 0) -> None:
    _only_interpolating(s)
    _adopt(self, splrep(x, y, k=k), ext)


@recipe("scipy.interpolate.InterpolatedUnivariateSpline.__init__")
def _interpolating_spline(self: Any, x: Any, y: Any, *, k: int = 3, ext: Any = 0) -> None:
    _adopt(self, splrep(x, y, k=k), ext)


@recipe(f"{UNIVARIATE}.__call__")
def _value(self: Any, x: Any, nu: int = 0, ext: Any = None) -> Any:
    return splev(x, self._eval_args, nu, self.ext if ext is None else BEYOND_THE_ENDS.get(ext, ext))


@recipe(f"{UNIVARIATE}.derivative")
def _derivative(self: Any, n: int = 1) -> Any:
    from scipy.interpolate import BSpline, UnivariateSpline

    tck = BSpline.construct_fast(*self._eval_args).derivative(n).tck
    return UnivariateSpline._from_tck(tck, 1 if self.ext == 3 and n >= 0 else self.ext)


@recipe(f"{UNIVARIATE}.antiderivative")
def _antiderivative(self: Any, n: int = 1) -> Any:
    return _derivative(self, -n)


@recipe(f"{UNIVARIATE}.integral")
def _integral(self: Any, a: Any, b: Any) -> Any:
    return splint(a, b, self._eval_args)


@recipe(f"{UNIVARIATE}.roots")
def _roots(self: Any) -> Any:
    return sproot(self._eval_args, 3 * (len(self._eval_args[0]) - 7))


@recipe("scipy.interpolate.RectBivariateSpline.__init__")
def _surface(self: Any, x: Any, y: Any, z: Any, *, kx: int = 3, ky: int = 3, s: Any = 0) -> None:
    _only_interpolating(s)
    knots, c = surface_through((np.ravel(x), np.ravel(y)), z, (kx, ky))
    self.fp, self.tck, self.degrees = 0.0, (*knots, c.ravel()), (kx, ky)


@recipe("scipy.interpolate.BivariateSpline.__call__")
def _surface_value(self: Any, x: Any, y: Any, dx: int = 0, dy: int = 0, grid: bool = True) -> Any:
    (tx, ty, c), (kx, ky) = self.tck, self.degrees
    if not (0 <= dx < kx and 0 <= dy < ky):
        raise ValueError("The order of a derivative must be less than the degree.")
    x, y = np.asarray(x, float)[()], np.asarray(y, float)[()]
    if grid:
        x, y = np.ravel(x)[:, None], np.ravel(y)
        if np.any(x[1:] < x[:-1]) or np.any(y[1:] < y[:-1]):
            raise ValueError("x and y must be strictly increasing when `grid` is True")
    point = np.clip(x, tx[kx], tx[-kx - 1]), np.clip(y, ty[ky], ty[-ky - 1])
    return np.asarray(surface_value((tx, ty), c.reshape(len(tx) - kx - 1, -1), (kx, ky), point, (dx, dy)))
