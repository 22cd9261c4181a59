"""SciPy's own minimisers, staged. The derivative of a minimum is not that of the search, but keeps the slope zero."""

import math
from typing import Any

import numpy as np

from loopgrad.library.numpy.registry import recipe
from loopgrad.library.scipy.callbacks import from_source, implicit, is_differentiated, jacobian, refuse, slope
from loopgrad.library.scipy.equations import slopes_of_squares
from loopgrad.library.scipy.roots import EPS, as_tuple, if_found
from loopgrad.staging.markers import stop_gradient

SEARCHES = "scipy.optimize._optimize._minimize_scalar"


def _settled(result: Any, fun: Any, args: Any, bounds: Any = None, tolerance: float = 0.0) -> Any:
    if not is_differentiated():
        return result

    def objective(x: Any) -> Any:
        return fun(x, *args)

    x = stop_gradient(result.x)
    lean = stop_gradient(slope(objective, x))
    # The search stops short of a bound by up to twice its last bracket's half-width.
    reach = 4 * (math.sqrt(EPS) * abs(x) + tolerance / 3)
    if bounds is not None and lean > 0 and x - bounds[0] <= reach:
        x += bounds[0] - stop_gradient(bounds[0])
    elif bounds is not None and lean < 0 and bounds[1] - x <= reach:
        x += bounds[1] - stop_gradient(bounds[1])
    else:
        x = implicit(lambda x: slope(objective, x) * if_found(result.success), x)
    result.x, result.fun = x, objective(x)
    return result


@recipe(f"{SEARCHES}_bounded")
def _between_bounds(func: Any, bounds: Any, args: Any = (), xatol: float = 1e-5, **options: Any) -> Any:
    from scipy.optimize._optimize import _minimize_scalar_bounded as search

    return _settled(from_source(search, func, bounds, args, xatol, **options), func, args, bounds, xatol)


@recipe(f"{SEARCHES}_brent")
def _by_parabolas(func: Any, brack: Any = None, args: Any = (), **options: Any) -> Any:
    from scipy.optimize._optimize import _minimize_scalar_brent as search

    return _settled(from_source(search, func, brack, args, **options), func, args)


@recipe(f"{SEARCHES}_golden")
def _by_sections(func: Any, brack: Any = None, args: Any = (), **options: Any) -> Any:
    from scipy.optimize._optimize import _minimize_scalar_golden as search

    return _settled(from_source(search, func, brack, args, **options), func, args)


@recipe("scipy.optimize.minimize")
def minimize(fun: Any, x0: Any, args: Any = (), method: Any = None, jac: Any = None, **options: Any) -> Any:
    from scipy import optimize

    result = from_source(optimize.minimize, fun, x0, args, method, jac, **options)
    if not is_differentiated():
        return result
    if options.get("bounds") is not None or options.get("constraints"):
        refuse("`minimize` has no derivative with `bounds` or `constraints`.", "Change variables to be rid of them.")

    def objective(x: Any) -> Any:
        found = fun(x.copy(), *as_tuple(args))
        return np.sum(found[0] if jac is True else found)

    # Rounding often stops the search for a step, when the minimum is found as well as it can be.
    is_found = result.success or "precision loss" in result.message
    result.x = implicit(lambda x: jacobian(objective, x, 0.0) * if_found(is_found), result.x, False)
    result.fun = objective(result.x)
    return result


@recipe("scipy.optimize.least_squares")
def least_squares(
    fun: Any, x0: Any, jac: Any = "2-point", bounds: Any = (-np.inf, np.inf), *more: Any, **options: Any
) -> Any:
    from scipy import optimize

    result = from_source(optimize.least_squares, fun, x0, jac, bounds, *more, **options)
    if not is_differentiated():
        return result
    if more or options.get("loss", "linear") != "linear":
        refuse("`least_squares` has a derivative only with the linear `loss`, and with its options given by name.", "")

    def residuals(x: Any) -> Any:
        return np.atleast_1d(fun(x.copy(), *options.get("args", ()), **options.get("kwargs") or {}))

    low, high = (bounds.lb, bounds.ub) if isinstance(bounds, optimize.Bounds) else bounds
    side = result.active_mask

    def condition(x: Any) -> Any:
        return np.where(side == 0, slopes_of_squares(residuals, x), x - np.where(side < 0, low, high))

    result.x = implicit(lambda x: condition(x) * if_found(result.success), result.x, False)
    result.fun = residuals(result.x)
    result.cost, result.jac = result.fun @ result.fun / 2, jacobian(residuals, result.x, result.fun)
    return result
