"""Nonlinear equations and fits, in plain Python that is staged. Jacobians are exact, and derivatives implicit."""

import warnings
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError, norm

from loopgrad.library.numpy.registry import recipe
from loopgrad.library.scipy.callbacks import from_source, implicit, is_differentiated, jacobian, refuse
from loopgrad.library.scipy.roots import EPS, as_tuple, if_found
from loopgrad.staging.markers import stop_gradient

# MINPACK's codes for how a search ended.
CONVERGED, EXHAUSTED, STALLED, FIT_EXHAUSTED = 1, 2, 5, 5
MOST_SLOW_TRIPS = 10


def _dogleg(slopes: Any, residual: Any, radius: Any, is_fit: bool) -> Any:
    """Powell's step within a radius, towards Newton's from the steepest descent's, and the length of Newton's."""
    try:
        newton = -(np.linalg.lstsq(slopes, residual)[0] if is_fit else np.linalg.solve(slopes, residual))
    except LinAlgError:
        newton = np.full(slopes.shape[1], np.inf)
    reach = norm(newton)
    if reach <= radius:
        return newton, reach
    downhill = -(residual @ slopes)
    steepness = norm(downhill)
    if steepness == 0:
        return downhill, reach
    descent = downhill * min((steepness / norm(slopes @ downhill)) ** 2, radius / steepness)
    room = radius**2 - descent @ descent
    if room <= 0 or not np.isfinite(reach):
        return descent, reach
    onward = (newton - descent) / norm(newton - descent)
    along = descent @ onward
    return descent + (np.sqrt(along**2 + room) - along) * onward, reach


def _search(f: Any, derivative: Any, x: Any, xtol: float, most: int, factor: float, diag: Any, ftol: Any) -> Any:
    """A trust region, in variables that are scaled by the largest that each column of the Jacobian has been.

    With an `ftol`, it is a fit: the residual need only be least.
    """
    residual, evaluations, jacobians, slow_trips = f(x), 1, 0, 0
    scale = np.zeros(len(x)) if diag is None else np.array(diag, float)
    slopes, is_current, radius, noise = np.zeros((len(residual), len(x))), False, 0.0, 0.0
    while True:
        if not is_current:
            slopes, is_current = np.nan_to_num(derivative(x, residual), nan=0.0, posinf=0.0, neginf=0.0), True
            if diag is None:
                scale = np.maximum(scale, norm(slopes, axis=0))
                scale[scale == 0] = 1.0
            if jacobians == 0:
                radius, noise = factor * (norm(scale * x) or 1.0), 16 * EPS * max(norm(residual), norm(scale * x))
            jacobians += 1
        misfit = norm(residual)
        if misfit == 0:
            return x, residual, slopes, CONVERGED, evaluations, jacobians
        step, reach = _dogleg(slopes / scale, residual, radius, ftol is not None)
        trial = x + step / scale
        tried, evaluations = f(trial), evaluations + 1
        gain, hope = 1 - (norm(tried) / misfit) ** 2, 1 - (norm(residual + slopes @ (step / scale)) / misfit) ** 2
        if gain > 1e-4 * hope:
            x, residual, is_current = trial, tried, False
        radius = max(radius, 2 * norm(step)) if gain > hope / 2 else radius if gain > hope / 10 else norm(step) / 2
        slow_trips = 0 if gain > 1e-3 or ftol is not None else slow_trips + 1
        # The misfit is flat at its least, so a fit goes on well past `ftol`, until rounding hides the gain.
        is_least = ftol is not None and hope <= max(1e-4 * ftol, EPS) and gain <= ftol
        if is_least or (np.isfinite(reach) and reach <= xtol * norm(scale * x) + noise):
            return x, residual, slopes, CONVERGED, evaluations, jacobians
        if evaluations >= most or slow_trips >= MOST_SLOW_TRIPS:
            return x, residual, slopes, EXHAUSTED if evaluations >= most else STALLED, evaluations, jacobians


def _solve(
    func: Any,
    x0: Any,
    args: Any,
    fprime: Any,
    col_deriv: Any = 0,
    xtol: float = 1.49012e-08,
    maxfev: int = 0,
    band: Any = None,
    eps: Any = None,
    factor: float = 100,
    diag: Any = None,
    ftol: Any = None,
) -> Any:
    """`band` and `eps` describe finite differences, of which there are none."""
    start = np.array(stop_gradient(x0), float).ravel()

    def f(x: Any) -> Any:
        values = np.array(func(x.copy(), *as_tuple(args)), float).ravel()
        if len(values) < len(x) or (len(values) > len(x) and ftol is None):
            raise TypeError(
                "fsolve: there is a mismatch between the input and output shape of the 'func' argument. "
                f"Shape should be {x.shape} but it is {values.shape}."
            )
        return values

    def derivative(x: Any, like: Any) -> Any:
        if fprime is None:
            return stop_gradient(jacobian(f, x, like))
        given = stop_gradient(np.array(fprime(x.copy(), *as_tuple(args)), float))
        return given.reshape(len(x), len(like)).T.copy() if col_deriv else given.reshape(len(like), len(x))

    most = maxfev or (200 if fprime is None else 100) * (len(start) + 1)
    x, residual, slopes, status, evaluations, jacobians = _search(
        lambda x: stop_gradient(f(x)), derivative, start, xtol, most, factor, diag, ftol
    )
    message = "The solution converged."
    if status == EXHAUSTED:
        message = f"The number of calls to function has reached maxfev = {most}."
    elif status == STALLED:
        message = f"The iteration has made no good progress in its last {MOST_SLOW_TRIPS} steps."
    counts = {"nfev": evaluations} if fprime is None else {"nfev": evaluations, "njev": jacobians}
    condition = f if ftol is None else lambda x: slopes_of_squares(f, x)
    x = implicit(lambda x: condition(x) * if_found(status == CONVERGED), x, False)
    if ftol is not None:
        residual, slopes = f(x), jacobian(f, x, residual)
    return x, residual, slopes, status, message, counts


def slopes_of_squares(f: Any, x: Any) -> Any:
    return jacobian(lambda x: np.sum(f(x) ** 2), x, 0.0)


def _factors(slopes: Any, residual: Any) -> dict[str, Any]:
    q, r = np.linalg.qr(slopes)
    return {"fjac": q.T, "r": r[np.triu_indices(len(r))], "qtf": residual @ q}


@recipe("scipy.optimize.fsolve")
def fsolve(
    func: Any,
    x0: Any,
    args: Any = (),
    fprime: Any = None,
    full_output: Any = 0,
    col_deriv: Any = 0,
    xtol: float = 1.49012e-08,
    maxfev: int = 0,
    band: Any = None,
    epsfcn: Any = None,
    factor: float = 100,
    diag: Any = None,
) -> Any:
    x, residual, slopes, status, message, counts = _solve(
        func, x0, args, fprime, col_deriv, xtol, maxfev, band, epsfcn, factor, diag
    )
    if full_output:
        return x, counts | _factors(slopes, residual) | {"fvec": residual}, status, message
    if status != CONVERGED:
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return x


@recipe("scipy.optimize.root")
def root(
    fun: Any, x0: Any, args: Any = (), method: str = "hybr", jac: Any = None, tol: Any = None, options: Any = None
) -> Any:
    from scipy import optimize

    if method.lower() == "lm":
        return from_source(optimize.root, fun, x0, args, method, jac, tol, None, options)
    if method.lower() != "hybr":
        refuse(f"`root` is not supported with the method {method!r}.", "Use 'hybr' or 'lm'.")
    func, fprime = fun, jac or None
    if jac and not callable(jac):
        func, fprime = (lambda x, *args: fun(x, *args)[0]), (lambda x, *args: fun(x, *args)[1])
    settings = ({} if tol is None else {"xtol": tol}) | (options or {})
    x, residual, slopes, status, message, counts = _solve(func, x0, args, fprime, **settings)
    outcome = {"x": x, "success": status == CONVERGED, "status": status, "method": "hybr"}
    return optimize.OptimizeResult(**outcome, **counts, **_factors(slopes, residual), fun=residual, message=message)


@recipe("scipy.optimize.leastsq")
def leastsq(
    func: Any,
    x0: Any,
    args: Any = (),
    Dfun: Any = None,
    full_output: Any = False,
    col_deriv: Any = False,
    ftol: float = 1.49012e-08,
    xtol: float = 1.49012e-08,
    *,
    maxfev: int = 0,
    epsfcn: Any = None,
    factor: float = 100,
    diag: Any = None,
) -> Any:
    x, residual, slopes, status, message, counts = _solve(
        func, x0, args, Dfun, col_deriv, xtol, maxfev, None, epsfcn, factor, diag, ftol
    )
    code = CONVERGED if status == CONVERGED else FIT_EXHAUSTED
    if not full_output:
        if status != CONVERGED:
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return x, code
    try:
        root = np.linalg.inv(np.linalg.qr(slopes)[1])
        covariance = root @ root.T if status == CONVERGED else None
    except LinAlgError:
        covariance = None
    return x, covariance, counts | {"fvec": residual}, message, code


@recipe("scipy.optimize._minpack_py._lightweight_memoizer")
def _not_remembered(f: Any) -> Any:
    """A value that `curve_fit` remembered would have no slope."""
    return f


@recipe("scipy.optimize._minpack_py._fixed_point_helper")
def _fixed_point(func: Any, x0: Any, args: Any, *settings: Any) -> Any:
    from scipy.optimize._minpack_py import _fixed_point_helper as search

    x = from_source(search, func, x0, args, *settings)
    if not is_differentiated():
        return x
    flat = implicit(lambda v: np.ravel(func(v.reshape(np.shape(x))[()], *args)) - v, np.ravel(x), False)
    return flat.reshape(np.shape(x)) if isinstance(x, np.ndarray) else flat[0]
