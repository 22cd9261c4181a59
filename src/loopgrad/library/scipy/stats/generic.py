"""What all distributions of one number have in common, in plain Python that is staged.

SciPy picks out the valid elements and puts their results back. Here each is computed and then chosen, which fuses.
"""

from typing import Any

import numpy as np

from loopgrad.library.numpy.registry import recipe
from loopgrad.library.scipy.callbacks import refuse

HOME = "scipy.stats._distn_infrastructure"


def _is_discrete(dist: Any) -> bool:
    return hasattr(dist, "_pmf")


def _parsed(dist: Any, args: Any, kwds: Any) -> Any:
    """The shape parameters, the location and the scale, and where they are valid."""
    given, loc, scale = dist._parse_args(*args, **kwds)
    shapes, loc, scale = tuple([np.asarray(each) for each in given]), np.asarray(loc), np.asarray(scale)
    return shapes, loc, scale, np.logical_and(dist._argcheck(*shapes), scale > 0)


def _applied(formula: Any, x: Any, shapes: Any) -> Any:
    """SciPy's formulas expect vectors, of which some may have a single element."""
    shape = np.broadcast_shapes(x.shape, *[each.shape for each in shapes])
    flat = [np.broadcast_to(each, shape).ravel() if each.ndim else each.reshape(1) for each in shapes]
    points = np.broadcast_to(x, shape).ravel()
    return np.broadcast_to(formula(points, *flat), points.shape).reshape(shape)


def _standardised(dist: Any, x: Any, loc: Any, scale: Any) -> Any:
    return np.asarray(np.asarray(x) - loc if _is_discrete(dist) else (np.asarray(x, float) - loc) / scale)


def _checked(dist: Any, is_valid: Any, result: Any) -> Any:
    return np.where(is_valid, result, dist.badvalue)[()]


def _density(dist: Any, name: str, x: Any, args: Any, kwds: Any) -> Any:
    shapes, loc, scale, is_valid = _parsed(dist, args, kwds)
    z, is_log = _standardised(dist, x, loc, scale), name.startswith("_log")
    found = _applied(getattr(dist, name), z, shapes)
    if _is_discrete(dist):
        first, last = dist._get_support(*shapes)
        is_inside = (first <= z) & (z <= last) & (hasattr(dist, "xk") or dist._nonzero(z, *shapes))
        found = found if is_log else np.clip(found, 0, 1)
    else:
        is_inside, found = dist._support_mask(z, *shapes), found - np.log(scale) if is_log else found / scale
    return _checked(dist, is_valid & (z == z), np.where(is_inside, found, -np.inf if is_log else 0.0))


def _tail(dist: Any, name: str, x: Any, args: Any, kwds: Any) -> Any:
    shapes, loc, scale, is_valid = _parsed(dist, args, kwds)
    z, is_log, (first, last) = _standardised(dist, x, loc, scale), name.startswith("_log"), dist._get_support(*shapes)
    is_below, is_above = (z < first) | (z == -np.inf) if _is_discrete(dist) else z <= first, z >= last
    # A sum or an integral might not end outside the support.
    within = np.where(is_below | is_above | (z != z), np.clip(0, first, last), z) if _is_discrete(dist) else z
    found = _applied(getattr(dist, name), within, shapes)
    found = np.clip(found, 0, 1) if _is_discrete(dist) and not is_log else found
    none, whole = (-np.inf, 0.0) if is_log else (0.0, 1.0)
    below, above = (none, whole) if name.endswith("cdf") else (whole, none)
    return _checked(dist, is_valid & (z == z), np.where(is_below, below, np.where(is_above, above, found)))


def _quantile(dist: Any, name: str, q: Any, args: Any, kwds: Any) -> Any:
    shapes, loc, scale, is_valid = _parsed(dist, args, kwds)
    share, (first, last) = np.asarray(q, float), dist._get_support(*shapes)
    is_inside, is_first = (share > 0) & (share < 1), share == (0 if name == "_ppf" else 1)
    found = _applied(getattr(dist, name), np.where(is_inside, share, 0.5), shapes)
    z = np.where(is_inside, found, np.where(is_first, first - _is_discrete(dist), last))
    return _checked(dist, is_valid & (share >= 0) & (share <= 1) & (loc == loc), z * scale + loc)


def _register(kind: str, name: str, generic: Any) -> None:
    private = f"_{name}"

    def of_point(self: Any, x: Any, *args: Any, **kwds: Any) -> Any:
        return generic(self, private, x, args, kwds)

    def of_count(self: Any, k: Any, *args: Any, **kwds: Any) -> Any:
        return generic(self, private, k, args, kwds)

    def of_share(self: Any, q: Any, *args: Any, **kwds: Any) -> Any:
        return generic(self, private, q, args, kwds)

    recipe(f"{HOME}.rv_{kind}.{name}")(
        of_share if generic is _quantile else of_count if kind == "discrete" else of_point
    )


for _kind, _densities in (("continuous", "pdf logpdf"), ("discrete", "pmf logpmf")):
    for _generic, _names in ((_density, _densities), (_tail, "cdf logcdf sf logsf"), (_quantile, "ppf isf")):
        for _name in _names.split():
            _register(_kind, _name, _generic)


def _least_count(dist: Any, share: Any, *shapes: Any) -> Any:
    """The first at which the distribution function reaches a share, by steps that double and then by bisection."""
    first, last = dist._get_support(*shapes)

    def is_short(k: Any) -> Any:
        return k < first or (
            k < last and _applied(dist._cdf, np.asarray(k), [np.asarray(each) for each in shapes]) < share
        )

    start = float(np.clip(0, first, last))
    step = 1.0 if is_short(start) else -1.0
    while abs(step) < 2.0**53 and is_short(start + step) == (step > 0):
        start, step = start + step, 2 * step
    low, high = min(start, start + step), max(start, start + step)
    while low < (middle := np.floor((low + high) / 2)) < high:
        low, high = (middle, high) if is_short(middle) else (low, middle)
    return high


@recipe(f"{HOME}.rv_generic._ppf")
def _inverted(self: Any, q: Any, *args: Any) -> Any:
    if not _is_discrete(self):
        return self._ppfvec(q, *args)
    return np.vectorize(lambda *each: _least_count(self, *each), otypes="d")(q, *args)


@recipe(f"{HOME}.rv_generic.rvs")
def _draw(self: Any, *args: Any, random_state: Any = None, discrete: Any = None, **kwds: Any) -> Any:
    from scipy._lib._util import check_random_state

    shapes, loc, scale, size = self._parse_args_rvs(*args, **kwds)
    if not np.all(np.logical_and(self._argcheck(*shapes), scale >= 0)):
        raise ValueError("Domain error in arguments: the scale is negative, or a shape parameter is out of range.")
    rng = self._random_state if random_state is None else check_random_state(random_state)
    if discrete:
        counts = self._rvs(*shapes, size=size, random_state=rng) + loc
        return counts if hasattr(self, "xk") else counts.astype(np.int64) if size else int(counts)
    if np.all(scale == 0):
        return loc + np.zeros(size)
    return loc + scale * self._rvs(*shapes, size=size, random_state=rng)


@recipe(f"{HOME}.rv_frozen.__init__")
def _freeze(self: Any, dist: Any, *args: Any, **kwds: Any) -> None:
    """SciPy gives it a copy of the distribution, only so that it can have a generator of its own."""
    self.dist, self.args, self.kwds = dist, args, kwds
    self.a, self.b = dist._get_support(*dist._parse_args(*args, **kwds)[0])


@recipe(f"{HOME}.rv_frozen.random_state.fset")
def _give_generator(self: Any, seed: Any) -> None:
    refuse("Setting a frozen distribution's `random_state` is not supported.", "Pass `random_state` to its `rvs`.")


@recipe("scipy._lib.array_api_extra.apply_where")
def _apply_where(cond: Any, args: Any, f1: Any, f2: Any = None, /, *, fill_value: Any = None, xp: Any = None) -> Any:
    given = [np.asarray(each) for each in (args if isinstance(args, tuple) else (args,))]
    shape = np.broadcast_shapes(*[each.shape for each in given])
    return np.where(
        np.broadcast_to(cond, np.broadcast_shapes(shape, np.shape(cond))), f1(*given), f2(*given) if f2 else fill_value
    )
