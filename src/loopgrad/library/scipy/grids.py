"""Interpolation on a rectilinear grid, in plain Python that is staged."""

import types
from typing import Any

import numpy as np

from loopgrad.library.numpy.registry import recipe
from loopgrad.library.scipy.callbacks import refuse
from loopgrad.library.scipy.splines import against, span_of, surface_through, surface_value

DEGREES = {"slinear": 1, "cubic": 3, "quintic": 5}


@recipe("scipy.interpolate._rgi._check_points")
def _rising_axes(points: Any) -> tuple[Any, tuple[int, ...]]:
    """SciPy's gives the axes that fall as a tuple, whose length would depend on the data."""
    grid = tuple(np.asarray(each, float) for each in points)
    for axis, knots in enumerate(grid):
        if len(knots) > 1 and np.all(np.diff(knots) < 0):
            refuse("A grid that is made in compiled code has to rise along each axis.", "Flip the axis and the values.")
        if not np.all(np.diff(knots) > 0):
            raise ValueError(f"The points in dimension {axis} must be strictly ascending or descending")
    return grid, ()


def _coordinates(xi: Any, rank: int) -> tuple[Any, ...]:
    if isinstance(xi, tuple) and len(xi) > 1:
        coordinates = tuple(np.broadcast_arrays(*[np.asarray(each, float) for each in xi]))
    else:
        points = np.asarray(xi[0] if isinstance(xi, tuple) else xi, float)
        points = points.reshape(-1, rank) if points.ndim == 1 else points
        coordinates = tuple(np.moveaxis(points, -1, 0))
    if len(coordinates) != rank:
        raise ValueError(f"The requested sample points xi have dimension {len(coordinates)}, not {rank}")
    return coordinates


@recipe("scipy.interpolate._rgi._ndim_coords_from_arrays")
def _stacked_coordinates(points: Any, ndim: int) -> Any:
    return np.stack(_coordinates(points, ndim), axis=-1)


def _blend(values: Any, corner: tuple[Any, ...], cells: list[tuple[Any, Any, Any]], extra: int) -> Any:
    """Interpolate along the axes that `corner` leaves open."""
    if not cells:
        return values[corner]
    below, above, fraction = cells[0]
    low, high = (_blend(values, (*corner, each), cells[1:], extra) for each in (below, above))
    return low * against(1 - fraction, extra) + high * against(fraction, extra)


@recipe("scipy.interpolate.RegularGridInterpolator._construct_spline")
def _spline_on_grid(self: Any, method: str, solver: Any = None) -> Any:
    """The solver only chooses among ways to the one solution."""
    knots, c = surface_through(self.grid, self.values, (DEGREES[method],) * len(self.grid))
    return types.SimpleNamespace(t=knots, c=c)


@recipe("scipy.interpolate.RegularGridInterpolator.__call__")
def _grid_value(self: Any, xi: Any, method: str | None = None) -> Any:
    method, values, cells = method or self.method, self.values, []
    if method not in ("linear", "nearest", *DEGREES):
        refuse(f"`RegularGridInterpolator` is not supported with the method {method!r}.", "Use 'linear' or 'cubic'.")
    is_outside, is_nan, extra = False, False, values.ndim - len(self.grid)
    point = _coordinates(xi, len(self.grid))
    for axis, (knots, x) in enumerate(zip(self.grid, point, strict=True)):
        if self.bounds_error and not np.all((knots[0] <= x) & (x <= knots[-1])):
            raise ValueError(f"One of the requested xi is out of bounds in dimension {axis}")
        is_outside, is_nan = is_outside | (x < knots[0]) | (x > knots[-1]), is_nan | np.isnan(x)
        below = span_of(knots, x, 0, max(len(knots) - 2, 0))
        if len(knots) == 1:
            cells.append((below, below, 0 * x))
        else:
            cells.append((below, below + 1, (x - knots[below]) / (knots[below + 1] - knots[below])))
    if method == "linear":
        result = _blend(values, (), cells, extra)
    elif method in DEGREES:
        spline = self._spline if method == self.method else _spline_on_grid(self, method)
        result = surface_value(spline.t, spline.c, (DEGREES[method],) * len(point), point, (0,) * len(point))
    else:
        result = values[tuple(np.where(fraction <= 0.5, below, above) for below, above, fraction in cells)]
    if not self.bounds_error and self.fill_value is not None:
        result = np.where(against(is_outside, extra), self.fill_value, result)
    return np.where(against(is_nan, extra), np.nan, result)
