"""Adaptive quadrature, in plain Python that is staged. Its derivative is that of the rule on the intervals it chose.

The method is that of Piessens et al., "QUADPACK": halve the interval with the largest error under a Gauss-Kronrod pair,
and where the errors crowd into a point, extrapolate the totals by Wynn's epsilon algorithm.
Under a derivative the error of the tangents counts too, along one direction of all that is being differentiated.
"""

import math
import warnings
from typing import Any

import numpy as np
from numpy.polynomial import legendre

from loopgrad.library.numpy.registry import recipe
from loopgrad.library.scipy.callbacks import is_differentiated, refuse, slope_size
from loopgrad.library.scipy.roots import EPS, as_tuple
from loopgrad.staging.markers import stop_gradient

# How many of the latest totals are extrapolated.
HISTORY = 12
# The extrapolations at a jump may agree by chance, so an interval's error has to fall more slowly than there.
SINGULAR = 0.52
# A singularity at an edge moves with it, but a jump further in stays. So only the intervals within so many halvings of
# an edge move with it, or within fewer if the integrand soars there, where their slopes would otherwise cancel badly.
FOLLOWING, FOLLOWING_IF_SOARING = 10, 4
# How many times the tolerance a tangent's estimated error may be. The estimates are pessimistic.
SLACK = 100.0
# The least tolerance. An integral that is zero only at this point would have none to weigh its tangent against.
TINY = 1e-200


def _gauss_kronrod(order: int) -> tuple[Any, Any, Any]:
    """The nodes on [-1, 1], their weights, and those of the Gauss rule among them.

    The new nodes are the roots of the polynomial that, times Legendre's of that order, is orthogonal to all lower.
    """
    gauss_nodes, gauss_weights = legendre.leggauss(order)
    fine_nodes, fine_weights = legendre.leggauss(2 * order + 2)
    basis = legendre.legvander(fine_nodes, order + 1)
    products = (basis[:, :-1].T * (fine_weights * basis[:, order])) @ basis
    stieltjes = np.append(np.linalg.solve(products[:, :-1], -products[:, -1]), 1.0)
    nodes, embedded = np.zeros((2, 2 * order + 1))
    nodes[::2], nodes[1::2], embedded[1::2] = legendre.legroots(stieltjes).real, gauss_nodes, gauss_weights
    nodes = (nodes - nodes[::-1]) / 2
    return nodes, np.linalg.solve(legendre.legvander(nodes, 2 * order).T, 2 * np.eye(len(nodes))[0]), embedded


NODES, WEIGHTS, GAUSS_WEIGHTS = _gauss_kronrod(10)


def _rule(f: Any, low: Any, high: Any) -> tuple[Any, Any, Any, Any]:
    """The integral over one interval, its error, that of its tangent, and the depth from which its halves move."""
    middle, half = (low + high) / 2, (high - low) / 2
    values = np.array([f(float(middle + half * node)) for node in np.array(NODES)])
    mean = values @ WEIGHTS / 2
    seen, seen_mean, width = stop_gradient((values, mean, 2 * half))
    error = _likely_error(abs(seen_mean - seen @ GAUSS_WEIGHTS / 2), np.abs(seen - seen_mean) @ WEIGHTS / 2)
    slope_error = 0.0
    if is_differentiated():
        gap, size = slope_size(half * (values @ (WEIGHTS - GAUSS_WEIGHTS))), slope_size(half * values) @ WEIGHTS
        slope_error = _likely_error(gap, slope_size(half * (values - mean)) @ WEIGHTS) if gap > 25 * EPS * size else 0.0
    soars = np.maximum(abs(seen[0]), abs(seen[-1])) > 1.5 * np.maximum(abs(seen[1]), abs(seen[-2]))
    error = width * max(error, 25 * EPS * (np.abs(seen) @ WEIGHTS))
    return 2 * half * mean, error, slope_error, FOLLOWING_IF_SOARING if soars else FOLLOWING


def _likely_error(gap: Any, spread: Any) -> Any:
    """That of the finer rule, from its gap to the coarser one and the spread of the integrand."""
    if spread > 0:
        ratio = min(1.0, 200 * gap / spread)
        return spread * ratio * np.sqrt(ratio)
    return gap


def _extrapolated(totals: Any, slope_weight: Any) -> tuple[Any, Any]:
    """The last entry of the even column of the epsilon table that has settled best, and how far it last moved."""
    older, newer = np.zeros(len(totals) + 1), totals
    best, least = totals[-1], np.float64(np.inf)
    for column in range(1, len(totals) - 2):
        gaps = np.diff(newer)
        if not np.all(np.abs(gaps) > 4 * EPS * np.abs(newer[1:])):
            break
        older, newer = newer, older[1:-1] + 1 / gaps
        moves = newer[-1] - newer[-3:-1]
        movement = stop_gradient(np.abs(moves).sum())
        if is_differentiated():
            movement = np.fmax(movement, slope_weight * slope_size(moves).sum())
        if column % 2 == 0 and movement < least:
            best, least = newer[-1], movement
    return best, least


def _adaptive(f: Any, edges: Any, epsabs: float, epsrel: float, limit: int) -> tuple[Any, Any, int, bool]:
    """The integral, its error, the number of intervals, and whether the tolerance was met."""
    count = len(edges) - 1
    lows, highs, areas = np.zeros((3, max(limit, count)))
    own_errors, slope_errors, depths, following = np.zeros((4, max(limit, count)))
    lows[:count], highs[:count] = edges[:-1], edges[1:]
    # Those from `fresh` on, and the one at `halved`, have yet to be evaluated.
    fresh, halved, deepest, last_error = 1, 0, 0.0, 0.0
    totals = [0.0]
    while True:
        for trip in range(fresh - 1, count):
            k = halved if trip < fresh else trip
            areas[k], own_errors[k], slope_errors[k], following[k] = _rule(f, lows[k], highs[k])
        total, errors, slope_weight = areas[:count].sum(), own_errors[:count], 0.0
        tolerance = stop_gradient(max(epsabs, epsrel * abs(total)))
        if is_differentiated():
            tolerance = max(tolerance, TINY)
            slope_weight = tolerance / (SLACK * np.fmax(tolerance, stop_gradient(epsrel) * slope_size(total)))
            errors = np.where(slope_weight * slope_errors[:count] > errors, slope_weight * slope_errors[:count], errors)
        error = errors.sum()
        if error <= tolerance or not np.isfinite(error) or count >= limit:
            return total, own_errors[:count].sum(), count, error <= tolerance
        halved, coarse = int(np.argmax(errors)), np.where(depths[:count] < deepest, errors, 0.0)
        if depths[halved] == deepest and coarse.sum() > tolerance / 2:
            halved = int(np.argmax(coarse))
        elif depths[halved] == deepest:
            # All that is left is in the smallest intervals, so this total is the next of the sequence.
            if not SINGULAR * last_error < errors[halved] < last_error:
                totals.clear()
            totals.append(total)
            limit_of_totals, movement = _extrapolated(np.array(totals)[-HISTORY:], slope_weight)
            if movement + coarse.sum() <= tolerance:
                return limit_of_totals, movement + coarse.sum(), count, True
            deepest, last_error = deepest + 1, errors[halved]
        middle, moves = (lows[halved] + highs[halved]) / 2, depths[halved] >= following[halved]
        lows[count], highs[count] = middle if moves else stop_gradient(middle), highs[halved]
        highs[halved] = lows[count]
        depths[count] = depths[halved] = depths[halved] + 1
        fresh, count = count, count + 1


def _real_integral(f: Any, a: float, b: float, epsabs: float, epsrel: float, limit: int, points: Any) -> Any:
    from scipy.integrate import IntegrationWarning

    low, high = (b, a) if b < a else (a, b)
    is_finite = math.isfinite(low) and math.isfinite(high)
    end = low if math.isfinite(low) else high if math.isfinite(high) else 0.0
    origin = stop_gradient(end)

    def integrand(u: float) -> Any:
        """An infinite range is that of `(1 - |u|) / u`."""
        value = np.float64(float(f(u if is_finite else origin + (1 - abs(u)) / u)))
        return value if is_finite else value / u / u

    if points is not None and not is_finite:
        raise ValueError("Infinity inputs cannot be used with break points.")
    if limit < 1:
        raise ValueError("Invalid 'limit' argument. There must be at least one subinterval")
    if epsabs <= 0 and epsrel < 50 * EPS:
        raise ValueError("If 'epsabs'<=0, 'epsrel' must be greater than both 5e-29 and 50*(machine epsilon).")
    if low == high and not is_finite:
        return 0.0, 0.0
    if points is not None:
        inner = np.unique(np.array(points, float))
        edges = np.concatenate(([low], inner[(low < inner) & (inner < high)], [high]))
    elif is_finite:
        edges = np.array([low, high])
    else:
        edges = np.array([1 / (end - origin - 1), 0.0, 1 / (end - origin + 1)])
        edges = edges[int(math.isfinite(low)) : 3 - int(math.isfinite(high))]
    total, error, count, is_accurate = _adaptive(integrand, edges, epsabs, epsrel, limit)
    if low == high:
        # The ends still have slopes, but the integrand need not be defined here.
        return float(total) if np.isfinite(total) else 0.0, 0.0
    if not is_accurate:
        why = f"The requested accuracy was not reached with {count} subintervals. The limit is {limit}."
        warnings.warn(why, IntegrationWarning, stacklevel=2)
    return float(-total if b < a else total), float(error)


@recipe("scipy.integrate.quad")
def quad(
    func: Any,
    a: Any,
    b: Any,
    args: Any = (),
    full_output: Any = 0,
    epsabs: float = 1.49e-08,
    epsrel: float = 1.49e-08,
    limit: int = 50,
    points: Any = None,
    weight: str | None = None,
    wvar: Any = None,
    *,
    complex_func: bool = False,
) -> Any:
    if full_output:
        refuse("`quad` is not supported with `full_output`.", "Leave the argument out.")
    if weight is not None and (weight not in ("cos", "sin") or not (math.isfinite(a) and math.isfinite(b))):
        refuse("`quad` takes a `weight` only if it is 'cos' or 'sin', on a finite range.", "Put it in the integrand.")

    def integrand(x: float) -> Any:
        value = func(x, *as_tuple(args))
        return value if weight is None else value * (math.cos if weight == "cos" else math.sin)(wvar * x)

    # QUADPACK integrates a wave exactly, where we need up to an interval for each of its halves.
    most = limit if weight is None else limit + int(abs(wvar * (b - a)) / math.pi)

    def integral(part: Any) -> Any:
        return _real_integral(lambda x: part(integrand(x)), float(a), float(b), epsabs, epsrel, most, points)

    if not complex_func:
        return integral(lambda value: value)
    real, imaginary = integral(np.real), integral(np.imag)
    return real[0] + 1j * imaginary[0], real[1] + 1j * imaginary[1]
