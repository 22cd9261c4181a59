"""Ordinary differential equations. SciPy's own `solve_ivp` is staged, but for the parts here.

Every step size comes from a norm of errors. With no slope through those, the derivative is that of the accepted steps.
"""

import warnings
from typing import Any

import numpy as np

from loopgrad.library.numpy.registry import recipe
from loopgrad.library.scipy.callbacks import from_source, jacobian
from loopgrad.staging.markers import stop_gradient

IVP = "scipy.integrate._ivp"
# The default of `odeint`, both relative and absolute.
TOLERANCE = 1.49012e-8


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
    slopes = stop_gradient(jacobian(lambda y: fun(t, y[:, None]), y))
    return np.where(np.isfinite(slopes), slopes, 0), factor


@recipe(f"{IVP}.common.OdeSolution.__call__")
def _interpolated(solution: Any, t: Any) -> Any:
    from scipy.integrate import OdeSolution

    times = np.asarray(t)
    if times.ndim == 0:
        return from_source(OdeSolution.__call__, solution, times)
    return np.array([_interpolated(solution, time) for time in times]).T


@recipe("scipy.integrate.solve_ivp")
def solve_ivp(fun: Any, t_span: Any, y0: Any, method: Any = "RK45", *more: Any, **options: Any) -> Any:
    from scipy import integrate

    from loopgrad.library.scipy.switching import Switching

    # The first state is kept in one list with the others, so it has to be an array like them.
    start = np.array(y0, complex if np.iscomplexobj(y0) else float)
    chosen = Switching if method in ("LSODA", integrate.LSODA) else method
    # The pattern only spares finite differences.
    options.pop("jac_sparsity", None)
    return from_source(integrate.solve_ivp, fun, t_span, start, chosen, *more, **options)


@recipe("scipy.integrate.odeint")
def odeint(
    func: Any,
    y0: Any,
    t: Any,
    args: Any = (),
    Dfun: Any = None,
    col_deriv: Any = 0,
    *,
    ml: Any = None,
    mu: Any = None,
    rtol: Any = None,
    atol: Any = None,
    h0: float = 0.0,
    hmax: float = 0.0,
    mxstep: int = 0,
    tfirst: bool = False,
) -> Any:
    """The exact Jacobian is used whatever `Dfun` is, and the steps, which are not LSODA's, are not counted."""
    from scipy.integrate import ODEintWarning

    from loopgrad.library.scipy.switching import Switching

    def slopes(time: Any, y: Any) -> Any:
        given = (float(time), y.copy()) if tfirst else (y.copy(), float(time))
        return np.array(func(*given, *args), float).ravel()

    times, start = np.array(t, float), np.array(y0, float, ndmin=1)
    gaps = np.diff(times)
    if not (np.all(gaps >= 0) or np.all(gaps <= 0)):
        raise ValueError("The values in t must be monotonically increasing or monotonically decreasing")
    rtol, atol = (TOLERANCE if each is None else each for each in (rtol, atol))
    solver = Switching(
        slopes, times[0], start, times[-1], first_step=abs(h0) or None, max_step=hmax or np.inf, rtol=rtol, atol=atol
    )
    states = np.zeros((len(times), len(start)))
    for k, time in enumerate(times):
        while solver.status == "running" and solver.direction * (time - solver.t) > 0:
            solver.step()
        if solver.status == "failed":
            warnings.warn(f"The integration failed at t = {solver.t}.", ODEintWarning, stacklevel=2)
            break
        states[k] = start if solver.t_old is None else solver.dense_output()(time)
    return states
