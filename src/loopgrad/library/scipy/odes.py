"""Ordinary differential equations. SciPy's own `solve_ivp` is staged, but for the parts here.

Every step size comes from a norm of errors. With no slope through those, the derivative is that of the accepted steps.
"""

import warnings
from typing import Any

import numpy as np

from loopgrad.library.numpy.registry import recipe
from loopgrad.library.scipy.callbacks import by_scipy, from_source, is_differentiated, jacobian, slope
from loopgrad.staging.markers import stop_gradient

IVP = "scipy.integrate._ivp"
# The default of `odeint`, both relative and absolute.
TOLERANCE = 1.49012e-8
# Our steps are not LSODA's, so `odeint` gives up only at so many times its limit.
STEP_ALLOWANCE = 10
FAILURE = "The integration took too many steps, or steps that were too short."


@recipe(f"{IVP}.common.norm")
def _root_mean_square(x: Any) -> Any:
    return np.linalg.norm(stop_gradient(x)) / x.size**0.5


@recipe(f"{IVP}.rk.DOP853._estimate_error_norm")
def _blended_error(solver: Any, stages: Any, step: Any, scale: Any) -> Any:
    from scipy.integrate import DOP853

    return stop_gradient(from_source(DOP853._estimate_error_norm, solver, stages, step, scale))


@recipe(f"{IVP}.common.num_jac")
def _exact_jacobian(fun: Any, t: Any, y: Any, f: Any, threshold: Any, factor: Any, sparsity: Any = None) -> Any:
    """It only steers Newton's method, so it has no derivative, and a slope that is not finite can be left out."""
    if sparsity is None:
        return _finite(jacobian(lambda y: fun(t, y[:, None]), y)), factor
    pattern, groups = sparsity
    sums, columns = np.zeros((groups.max() + 1, len(y)), y.dtype), np.repeat(groups, np.diff(pattern.indptr))
    for k in range(len(sums)):
        sums[k] = _finite(slope(lambda move, k=k: fun(t, (y + move * (groups == k))[:, None]), 0 * y))
    return type(pattern)((sums[columns, pattern.indices], pattern.indices, pattern.indptr), pattern.shape), factor


def _finite(slopes: Any) -> Any:
    return stop_gradient(np.where(np.isfinite(slopes), slopes, 0))


def _found_groups(indices: Any, starts: Any, height: Any) -> Any:
    from scipy import sparse
    from scipy.optimize._numdiff import group_columns

    pattern = sparse.csc_array((np.ones(len(indices)), indices, starts), (height, len(starts) - 1))
    return (group_columns(pattern).astype(np.intp),)


@recipe("scipy.optimize._numdiff.group_columns")
def _groups_of_columns(A: Any) -> Any:
    from scipy import sparse

    pattern = sparse.csc_array(A)
    return by_scipy(_found_groups, (np.intp,), pattern.indices, pattern.indptr, A.shape[0])[0].reshape(A.shape[1])


@recipe(f"{IVP}.common.OdeSolution.__call__")
def _interpolated(solution: Any, t: Any) -> Any:
    from scipy.integrate import OdeSolution

    times = np.asarray(t)
    if times.ndim == 0:
        return from_source(OdeSolution.__call__, solution, times)
    return np.array([_interpolated(solution, time) for time in times]).T


def _warn_if_at_rest(slopes: Any, start: Any, states: Any, span: Any, rtol: Any, atol: Any) -> None:
    """Errors that stay zero let the steps grow far beyond what a small change of the solution would need."""
    if np.all(np.abs(states - start) <= 3 * (atol + rtol * np.abs(start))):
        probe = np.cos(np.arange(len(start)))
        if np.max(np.abs(stop_gradient(slope(lambda x: slopes(start + x * probe), 0 * start) * span))) > 3:
            why = "The solution stays at rest, so nothing limits the steps, and the derivative may be far off."
            warnings.warn(f"{why} Give a `max_step`, or an `hmax` to `odeint`.", RuntimeWarning, stacklevel=2)


@recipe("scipy.integrate.solve_ivp")
def solve_ivp(
    fun: Any,
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    dense_output: bool = False,
    events: Any = None,
    vectorized: bool = False,
    args: Any = None,
    **options: Any,
) -> Any:
    from scipy import integrate, sparse

    from loopgrad.library.scipy.multistep import Multistep

    # The first state is kept in one list with the others, so it has to be an array like them.
    start = np.array(y0, complex if np.iscomplexobj(y0) else float)
    chosen = Multistep if method in ("LSODA", integrate.LSODA) else method
    if options.get("jac_sparsity") is not None:
        options["jac_sparsity"] = sparse.csc_matrix(options["jac_sparsity"])
    given = t_eval, dense_output, events, vectorized, args
    result = from_source(integrate.solve_ivp, fun, t_span, start, chosen, *given, **options)

    def slopes(y: Any) -> Any:
        found = fun(float(t_span[0]), y[:, None] if vectorized else y, *(() if args is None else args))
        return np.ravel(found) + 0 * y

    if is_differentiated() and "max_step" not in options and isinstance(result.y, np.ndarray):
        tolerances = options.get("rtol", 1e-3), options.get("atol", 1e-6)
        _warn_if_at_rest(slopes, start, result.y.T, result.t[-1] - t_span[0], *tolerances)
    return result


@recipe("scipy.integrate.odeint")
def odeint(
    func: Any,
    y0: Any,
    t: Any,
    args: Any = (),
    Dfun: Any = None,
    col_deriv: Any = 0,
    full_output: Any = 0,
    ml: Any = None,
    mu: Any = None,
    rtol: Any = None,
    atol: Any = None,
    tcrit: Any = None,
    h0: float = 0.0,
    hmax: float = 0.0,
    hmin: float = 0.0,
    *,
    mxstep: int = 0,
    tfirst: bool = False,
) -> Any:
    from scipy.integrate import ODEintWarning

    from loopgrad.library.scipy.multistep import Multistep

    def called(function: Any, time: Any, y: Any) -> Any:
        return np.array(function(*((float(time), y.copy()) if tfirst else (y.copy(), float(time))), *args), float)

    def slopes(time: Any, y: Any) -> Any:
        found = called(func, time, y).ravel()
        if len(found) != len(y):
            raise RuntimeError(
                f"The size of the array returned by func ({len(found)}) does not match the size of y0 ({len(y)})."
            )
        return found

    def jac(time: Any, y: Any) -> Any:
        given = called(Dfun, time, y).reshape(len(y), len(y))
        return given.T if col_deriv else given

    times, start = np.array(t, float), np.array(y0, float, ndmin=1)
    gaps = np.diff(times)
    if not (np.all(gaps >= 0) or np.all(gaps <= 0)):
        raise ValueError("The values in t must be monotonically increasing or monotonically decreasing")
    rtol, atol = (TOLERANCE if each is None else each for each in (rtol, atol))
    below, above = (None if width is None or width < 0 else width for width in (ml, mu))
    settings = abs(h0) or None, hmin, hmax or np.inf, rtol, atol, None if Dfun is None else jac
    solver = Multistep(slopes, times[0], start, times[-1], *settings, below, above)
    states, records, is_done = np.zeros((len(times), len(start))), np.zeros((len(times), 7)), True
    for k, time in enumerate(times):
        most = solver.steps + STEP_ALLOWANCE * (mxstep or 500)
        while solver.direction * (time - solver.t) > 0 and solver.status != "failed" and solver.steps < most:
            if tcrit is not None:
                stops = np.append(stop_gradient(tcrit), times[-1])
                ahead = solver.direction * (stops - solver.t)
                solver.t_bound, solver.status = stops[np.argmin(np.where(ahead > 0, ahead, np.inf))], "running"
            solver.step()
        if solver.direction * (time - solver.t) > 0:
            warnings.warn(f"{FAILURE} It stopped at t = {solver.t}.", ODEintWarning, stacklevel=2)
            is_done = False
            break
        states[k] = solver.dense_output()(time)
        if full_output:
            records[k] = solver.h, solver.t, solver.steps, solver.nfev, solver.njev, solver.order, solver.method + 1
    if is_differentiated() and not hmax:
        _warn_if_at_rest(lambda y: slopes(times[0], y), start, states, times[-1] - times[0], rtol, atol)
    if not full_output:
        return states
    report = dict(zip(("nst", "nfe", "nje", "nqu", "mused"), records[1:, 2:].T.astype(np.int32), strict=True))
    message = "Integration successful." if is_done else FAILURE
    return states, report | {"hu": records[1:, 0].copy(), "tcur": records[1:, 1].copy(), "message": message}
