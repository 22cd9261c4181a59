"""The solution of a differential equation over one step, as a polynomial."""

from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

from loopgrad.library.numpy.registry import recipe
from loopgrad.library.scipy.callbacks import from_source


class Piece(NamedTuple):
    """Row `k` is the term of degree `k` about `origin`, with `h` as the unit of time.

    A tuple has no identity, so a list of these is a few plain arrays, where SciPy's objects would need pools.
    """

    t_old: Any
    t: Any
    origin: Any
    h: Any
    rows: Any

    @property
    def t_min(self) -> Any:
        return min(self.t_old, self.t)

    @property
    def t_max(self) -> Any:
        return max(self.t_old, self.t)

    def __call__(self, t: Any) -> Any:
        t = np.asarray(t)
        if t.ndim > 1:
            raise ValueError("`t` must be a float or a 1-D array.")
        x, rows = (t - self.origin) / self.h, self.rows[..., None] if t.ndim else self.rows
        total = rows[-1]
        for k in tuple(range(len(rows) - 2, -1, -1)):
            total = total * x + rows[k]
        return total


def _expanded(factors: list[Any]) -> Any:
    """A column of coefficients for 1, and for each product of the first few factors."""
    columns, product = np.eye(len(factors) + 1), Polynomial([1])
    for k, factor in enumerate(factors, 1):
        product *= Polynomial(factor)
        columns[: k + 1, k] = product.coef
    return columns


# The polynomials in which `DOP853` and `BDF` write their solutions.
ALTERNATING = _expanded([(1, -1) if k % 2 else (0, 1) for k in range(7)])
DIFFERENCES = _expanded([(k / (k + 1), 1 / (k + 1)) for k in range(5)])


@recipe("scipy.integrate.OdeSolver.dense_output")
def _last_piece(solver: Any) -> Any:
    from scipy.integrate import BDF, DOP853, RK23, RK45, OdeSolver, Radau

    kind, t_old, t = type(solver), solver.t_old, solver.t
    count = {RK23: 4, RK45: 5, DOP853: 8, Radau: 4, BDF: 6}.get(kind)
    if count is None or t_old is None:
        return from_source(OdeSolver.dense_output, solver)
    if t == t_old:
        origin, h, rows = t, 1.0, np.eye(count, 1) * solver.y
    elif kind is BDF:
        is_used = np.arange(count)[:, None] <= solver.order
        origin, h, rows = t, solver.h_abs * solver.direction, DIFFERENCES @ np.where(is_used, solver.D[:count], 0)
    else:
        theirs, origin, h = solver._dense_output_impl(), t_old, t - t_old
        if kind is DOP853:
            rows = ALTERNATING @ np.vstack([theirs.y_old, theirs.F])
        else:
            rows = np.vstack([theirs.y_old, theirs.Q.T * (1.0 if kind is Radau else h)])
    return Piece(np.float64(t_old), np.float64(t), np.float64(origin), np.float64(h), rows.copy())
