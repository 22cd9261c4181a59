"""Ordinary differential equations. SciPy's own `solve_ivp` is staged, but for the parts here.

Every step size comes from a norm of errors. With no slope through those, the derivative is that of the accepted steps.
"""

import warnings
from typing import Any

import numpy as np

from loopgrad.library.numpy.registry import recipe
from loopgrad.library.scipy.callbacks import by_scipy, from_source, is_differentiated, jacobian, slope, slope_size
from loopgrad.library.scipy.tolerances import IVP
from loopgrad.staging.markers import stop_gradient

# The default of `odeint`, both relative and absolute.
TOLERANCE = 1.49012e-8
# Our steps are not LSODA's, so `odeint` gives up only at so many times its limit.
STEP_ALLOWANCE = 10
FAILURE = "The integration took too many steps, or steps that were too short."
# The nodes and the weights of the classical Runge-Kutta method.
CLASSICAL = np.array([[0, 1 / 6], [1 / 2, 1 / 3], [1 / 2, 1 / 3], [1, 1 / 6]])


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


def _state_at(time: Any, slopes: Any, t: Any, y: Any) -> Any:
    """The state at a time that differs from `t` only in its derivatives, of which the first four come out exact.

    The steps lie between times that have no slope. If they moved with an end, so would any jump in the equations.
    """
    gap, total, stage = time - t, np.zeros_like(y), np.zeros_like(y)
    if slope_size(gap) > 0:
        for node, weight in np.array(CLASSICAL):
            stage[:] = slopes(t + node * gap, y + node * gap * stage)
            total += weight * gap * stage
    return y + total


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
    if not is_differentiated() or start.ndim != 1:
        return from_source(integrate.solve_ivp, fun, t_span, start, chosen, *given, **options)

    def slopes(t: Any, y: Any) -> Any:
        return np.ravel(fun(float(t), y[:, None] if vectorized else y, *(() if args is None else args)))

    first, last = map(float, t_span)
    span = stop_gradient((first, last))
    options |= {name: stop_gradient(options[name]) for name in ("first_step", "max_step") if name in options}
    result = from_source(
        integrate.solve_ivp, fun, span, _state_at(span[0], slopes, first, start), chosen, *given, **options
    )
    if t_eval is None:
        result.t[0], result.y[:, 0] = first, start
        if result.status == 0:
            result.t[-1], result.y[:, -1] = last, _state_at(last, slopes, span[1], result.y[:, -1])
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
    origin, end = stop_gradient((times[0], times[-1]))
    state = _state_at(origin, slopes, times[0], start) if is_differentiated() else start
    solver = Multistep(slopes, origin, state, end, *settings, below, above)
    states, records, is_done = np.zeros((len(times), len(start))), np.zeros((len(times), 7)), True
    for k, time in enumerate(times):
        most = solver.steps + STEP_ALLOWANCE * (mxstep or 500)
        while solver.direction * (time - solver.t) > 0 and solver.status != "failed" and solver.steps < most:
            if tcrit is not None:
                stops = np.append(stop_gradient(tcrit), end)
                ahead = solver.direction * (stops - solver.t)
                solver.t_bound, solver.status = stops[np.argmin(np.where(ahead > 0, ahead, np.inf))], "running"
            solver.step()
        if solver.direction * (time - solver.t) > 0:
            warnings.warn(f"{FAILURE} It stopped at t = {solver.t}.", ODEintWarning, stacklevel=2)
            is_done = False
            break
        states[k] = solver.dense_output()(time) if k else start
        if full_output:
            records[k] = solver.h, solver.t, solver.steps, solver.nfev, solver.njev, solver.order, solver.method + 1
    if not full_output:
        return states
    report = dict(zip(("nst", "nfe", "nje", "nqu", "mused"), records[1:, 2:].T.astype(np.int32), strict=True))
    message = "Integration successful." if is_done else FAILURE
    return states, report | {"hu": records[1:, 0].copy(), "tcur": records[1:, 1].copy(), "message": message}
