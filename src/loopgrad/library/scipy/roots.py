"""Roots of functions of one variable, in plain Python that is staged. Their derivatives are implicit."""

import math
import operator
from typing import Any

import numpy as np

from loopgrad.library.numpy.registry import recipe
from loopgrad.library.scipy.callbacks import from_source, implicit, slope
from loopgrad.staging.markers import stop_gradient

EPS = float(np.finfo(float).eps)
# The flags that `RootResults` takes, and one for a function that gave a NaN.
CONVERGED, EXHAUSTED, UNDEFINED = 0, -2, -3


def as_tuple(args: Any) -> tuple[Any, ...]:
    return args if isinstance(args, tuple) else (args,)


def if_found(found: Any) -> Any:
    """A factor for a residual. What a solver gave up at has no derivative."""
    return np.where(found, 1.0, np.nan)[()]


def _halving(f: Any, a: Any, b: Any, fa: Any, fb: Any, xtol: float, rtol: float, maxiter: int) -> Any:
    """The point reached, the trips made, and a flag."""
    width = b - a
    for trip in range(1, maxiter + 1):
        width /= 2
        middle = a + width
        value = f(middle)
        if np.isnan(value):
            return middle, trip, UNDEFINED
        if value == 0 or abs(width) < xtol + rtol * abs(middle):
            return middle, trip, CONVERGED
        if (value > 0) == (fa > 0):
            a = middle
    return a, maxiter, EXHAUSTED


def _brent(f: Any, a: Any, b: Any, fa: Any, fb: Any, xtol: float, rtol: float, maxiter: int) -> Any:
    """Brent, "Algorithms for Minimization without Derivatives", chapter 4. The root stays between `best` and `far`."""
    last, best, far, f_last, f_best, f_far = a, b, a, fa, fb, fa
    step = step_before = b - a
    for trip in range(1, maxiter + 1):
        if abs(f_far) < abs(f_best):
            last, best, far, f_last, f_best, f_far = best, far, best, f_best, f_far, f_best
        least, half = (xtol + rtol * abs(best)) / 2, (far - best) / 2
        if f_best == 0 or abs(half) < least:
            return best, trip, CONVERGED
        # Newton's form of the polynomial that gives x for f, through two points or three, at f = 0.
        secant = (last - best) / (f_last - f_best)
        guess = -f_best * secant
        if last != far:
            guess += f_best * f_last * ((far - last) / (f_far - f_last) - secant) / (f_far - f_best)
        is_promising = abs(step_before) > least and abs(f_best) < abs(f_last) and guess * half >= 0
        if is_promising and 2 * abs(guess) < min(abs(step_before), 3 * abs(half) - least):
            step_before, step = step, guess
        else:
            step_before = step = half
        last, f_last = best, f_best
        best += step if abs(step) > least else math.copysign(least, half)
        f_best = f(best)
        if np.isnan(f_best):
            return best, trip, UNDEFINED
        if (f_best > 0) == (f_far > 0):
            far, f_far = last, f_last
            step = step_before = best - last
    return best, maxiter, EXHAUSTED


def _in_bracket(
    method: str, f: Any, a: Any, b: Any, args: Any, xtol: float, rtol: float, maxiter: int
) -> tuple[Any, int, int]:
    if xtol <= 0:
        raise ValueError(f"xtol too small ({xtol:g} <= 0)")
    if rtol < 4 * EPS:
        raise ValueError(f"rtol too small ({rtol:g} < {4 * EPS:g})")
    if operator.index(maxiter) < 0:
        raise ValueError("maxiter must be >= 0")

    def value(x: Any) -> Any:
        return np.float64(float(stop_gradient(f(float(x), *as_tuple(args)))))

    a, b = np.float64(stop_gradient(a)), np.float64(stop_gradient(b))
    # In a loop, the callback is compiled once for both ends.
    ends = np.array([a, b])
    for k in range(2):
        ends[k] = value(ends[k])
    fa, fb = ends
    if np.isnan(fa) or np.isnan(fb):
        x, trips, flag = a if np.isnan(fa) else b, 0, UNDEFINED
    elif fa == 0 or fb == 0:
        x, trips, flag = a if fa == 0 else b, 0, CONVERGED
    elif (fa > 0) == (fb > 0):
        raise ValueError("f(a) and f(b) must have different signs")
    else:
        x, trips, flag = (_halving if method == "bisect" else _brent)(value, a, b, fa, fb, xtol, rtol, maxiter)
    return implicit(lambda x: f(x, *as_tuple(args)) * if_found(flag == CONVERGED), float(x)), trips, flag


def _not_a_number(x: float) -> str:
    return f"The function value at x={x} is NaN; solver cannot continue."


def _results(x: float, trips: int, flag: int, method: str) -> Any:
    from scipy.optimize import RootResults

    results = RootResults(x, trips, trips + (2 if method == "bisect" or trips == 0 else 1), CONVERGED, method)
    if flag != CONVERGED:
        results.converged, results.flag = False, "convergence error" if flag == EXHAUSTED else _not_a_number(x)
    return results


def _reported(x: float, trips: int, flag: int, method: str, full_output: bool, disp: bool) -> Any:
    if flag == UNDEFINED:
        raise ValueError(_not_a_number(x))
    if flag == EXHAUSTED and disp:
        raise RuntimeError(f"Failed to converge after {trips} iterations.")
    return (x, _results(x, trips, flag, method)) if full_output else x


def _register_search(method: str) -> None:
    @recipe(f"scipy.optimize.{method}")
    def search(
        f: Any,
        a: Any,
        b: Any,
        args: Any = (),
        xtol: float = 2e-12,
        rtol: float = 4 * EPS,
        maxiter: int = 100,
        full_output: bool = False,
        disp: bool = True,
    ) -> Any:
        return _reported(*_in_bracket(method, f, a, b, args, xtol, rtol, maxiter), method, full_output, disp)


for _method in ("brentq", "brenth", "ridder", "bisect"):
    _register_search(_method)


@recipe("scipy.optimize.toms748")
def toms748(f: Any, a: Any, b: Any, args: Any = (), *, full_output: bool = False, **options: Any) -> Any:
    from scipy import optimize

    x, results = from_source(optimize.toms748, f, a, b, args, full_output=True, **options)
    results.root = implicit(lambda x: f(x, *as_tuple(args)) * if_found(results.converged), x)
    return (results.root, results) if full_output else results.root


@recipe("scipy.optimize.newton")
def newton(
    func: Any,
    x0: Any,
    fprime: Any = None,
    args: Any = (),
    tol: float = 1.48e-08,
    maxiter: int = 50,
    fprime2: Any = None,
    x1: Any = None,
    rtol: float = 0.0,
    full_output: bool = False,
    disp: bool = True,
) -> Any:
    from scipy import optimize

    outcome = from_source(optimize.newton, func, x0, fprime, args, tol, maxiter, fprime2, x1, rtol, True, disp)
    is_array = np.size(x0) > 1
    found = outcome[1] if is_array else outcome[1].converged
    x = implicit(lambda x: func(x, *args) * if_found(found), outcome[0])
    if not full_output:
        return x
    if is_array:
        return outcome._replace(root=x)
    outcome[1].root = x
    return x, outcome[1]


@recipe("scipy.optimize.root_scalar")
def root_scalar(
    f: Any,
    args: Any = (),
    method: str | None = None,
    bracket: Any = None,
    fprime: Any = None,
    fprime2: Any = None,
    x0: Any = None,
    x1: Any = None,
    xtol: float | None = None,
    rtol: float | None = None,
    maxiter: int | None = None,
) -> Any:
    # A flag in place of a derivative says that `f` gives it, after its value.
    def part(position: int, given: Any) -> Any:
        return (lambda x, *args: f(x, *args)[position]) if given and not callable(given) else given or None

    first, second = part(1, fprime or (fprime2 is True)), part(2, fprime2)
    function = part(0, True) if fprime is True or fprime2 is True else f
    if method is None and bracket is None and x0 is None:
        raise ValueError("Unable to select a solver as neither bracket nor starting point provided.")
    by_start = "halley" if first and second else "secant" if x1 is not None and not first else "newton"
    name = (method or ("brentq" if bracket is not None else by_start)).lower()
    if name in ("brentq", "brenth", "ridder", "toms748", "bisect"):
        if bracket is None:
            raise ValueError(f"Bracket needed for {name}")
        limits = 2e-12 if xtol is None else xtol, 4 * EPS if rtol is None else rtol, 100 if maxiter is None else maxiter
        x, trips, flag = _in_bracket(name, function, bracket[0], bracket[1], args, *limits)
        return _results(x, trips, flag, name)
    if name not in ("newton", "secant", "halley"):
        raise ValueError(f"Unknown solver {name}")
    if x0 is None or (name == "halley" and not (first and second)):
        raise ValueError(f"x0, and for halley fprime and fprime2, must be given for {name}")
    if name == "newton" and not first:
        first = lambda x, *args: slope(lambda x: function(x, *args), x)  # noqa: E731
    given = {"tol": xtol, "rtol": rtol, "maxiter": maxiter, "fprime2": second if name == "halley" else None}
    given |= {"x1": x1} if name == "secant" else {"fprime": first}
    options: Any = {key: value for key, value in given.items() if value is not None}
    return newton(function, x0, args=as_tuple(args), full_output=True, disp=False, **options)[1]
