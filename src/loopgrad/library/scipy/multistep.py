"""What stands in for LSODA, which is compiled code with a callback. Importing this imports `scipy.integrate`.

Adams's methods and the backward differentiation formulas share Nordsieck's form, as in Hairer, Norsett and Wanner,
"Solving ODEs I", section III.6. The choice between them is Petzold's, in "Automatic selection of methods for solving
stiff and nonstiff systems of ODEs" (1983). The callback is called in few places, and each attribute keeps one type, so
that this is quick to compile.
"""

import math
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial
from scipy import linalg
from scipy.integrate import OdeSolver

from loopgrad.library.scipy.callbacks import jacobian, slope
from loopgrad.library.scipy.pieces import Piece
from loopgrad.library.scipy.roots import EPS
from loopgrad.library.scipy.tolerances import SLACK, for_slopes_too, of_values
from loopgrad.staging.markers import stop_gradient
from loopgrad.staging.origins import register_prelude

register_prelude(__name__)

ADAMS, BACKWARD = 0, 1
ROWS = 8
DEGREES = np.arange(ROWS)
HAS_ORDER = np.array([DEGREES >= 1, (DEGREES >= 1) & (DEGREES <= 5)])
# By order, the step times the fastest rate up to which Adams's methods are stable with so few corrections.
STABLE = np.minimum(0.5, 2.0 ** (1 - DEGREES / 2))
# Our steps are not LSODA's, so our errors are kept well below its own.
STRICTNESS = 0.1
MOST_GROWTH, MOST_CORRECTIONS, MOST_REUSES = 10.0, 3, 20
# How much longer an implicit step has to be, before it is worth a Jacobian.
STIFF_GAIN = 5.0


def _tables() -> tuple[Any, Any, Any]:
    """By method and order: what more slope at a step's end adds to the rows, what a higher term adds, and the error.

    Both additions keep what the method knows of the earlier steps: Adams's their slopes, and the others their values.
    """
    (weights, terms), constants, x = np.zeros((2, 2, ROWS, ROWS)), np.ones((2, ROWS)), Polynomial([0, 1])
    for order in range(1, ROWS):
        earlier = math.prod((x + k for k in range(order - 1)), start=x**0)
        for method, curve in enumerate((earlier.integ(), earlier * (x + order - 1))):
            weights[method, order, : order + 1] = (curve / curve.deriv()(1)).coef
        terms[:, order, : order + 1] = order * earlier.integ().coef, (earlier * x).coef
        constants[:, order] = (earlier * (1 - x)).integ()(1) / math.factorial(order), 1 / (order + 1)
    return weights, terms, constants


WEIGHTS, TERMS, ERROR_CONSTANTS = _tables()
FACTORIALS = np.cumprod(np.maximum(DEGREES, 1.0))
# What turns a correction into the derivative of the next degree.
GAINS = FACTORIALS * WEIGHTS[:, DEGREES, DEGREES]
PASCAL = linalg.pascal(ROWS, "upper").astype(float)


def _size(x: Any, scale: Any) -> Any:
    return np.max(np.abs(stop_gradient(x / scale)), axis=-1)


class Multistep(OdeSolver):
    """Row `k` of `rows` is the term of degree `k` of the solution about `t_old`, with `h` as the unit of time.

    Neither end of the span may have a slope.
    """

    t: Any
    y: Any
    njev: int
    nlu: int

    def __init__(
        self,
        fun: Any,
        t0: Any,
        y0: Any,
        t_bound: Any,
        first_step: Any = None,
        min_step: Any = 0.0,
        max_step: Any = np.inf,
        rtol: Any = 1e-3,
        atol: Any = 1e-6,
        jac: Any = None,
        lband: Any = None,
        uband: Any = None,
        vectorized: bool = False,
    ) -> None:
        super().__init__(fun, np.float64(t0), y0, np.float64(t_bound), vectorized)
        if max_step <= 0 or min_step < 0 or not (first_step is None or first_step > 0):
            raise ValueError("`first_step` and `max_step` must be positive, and `min_step` nonnegative.")
        if np.any(np.asarray(atol) < 0) or (np.ndim(atol) and np.shape(atol) != self.y.shape):
            raise ValueError("`atol` must be positive, with one element or one for each equation.")
        self.rtol, self.atol = np.maximum(STRICTNESS * np.asarray(rtol), 16 * EPS), STRICTNESS * np.asarray(atol)
        self.min_step, self.max_step, self.jac = stop_gradient(min_step), stop_gradient(max_step), jac
        self.band = None if lband is None and uband is None else (lband or 0, uband or 0)
        self.y, self.rows, self.direction = self.y.copy(), np.zeros((ROWS, self.n)), np.copysign(1.0, t_bound - t0)
        start, span, root = self.fun(self.t, self.y), abs(self.t_bound - self.t), np.sqrt(np.max(self.rtol))
        guess = root * span / np.hypot(1, root * root * span * _size(start, self._scale()))
        self.h = stop_gradient(np.fmax(guess if first_step is None else first_step, 1e-300) * self.direction)
        self.rows[0], self.rows[1] = self.y, self.h * start
        self.atol = for_slopes_too(self, SLACK / STRICTNESS)
        self.t_old, self.method, self.order, self.steps, self.steps_to_wait = self.t, ADAMS, 1, 0, 2
        # The derivative of the next degree, as the last step showed it, and the size of the one after that.
        self.next_derivative, self.size_after_next = np.zeros(self.n), np.float64(0)
        # The fastest rate in the equations, and the ratio of a correction to the one before.
        self.fastest, self.contraction = np.float64(0), np.float64(1)
        # Newton's matrix or its factors, the Jacobian's weight in it, and the step at which it was formed.
        self.matrix = np.zeros((self.n if self.band is None else sum(self.band) + 1, self.n))
        self.pivots, self.formed_weight, self.formed_at = np.zeros(self.n, np.int32), np.float64(np.inf), -1

    def dense_output(self) -> Piece:
        return Piece(self.t_old, self.t, self.t_old, self.h, self.rows.copy())

    def _entry(self, table: Any) -> Any:
        return np.asarray(table)[self.method, self.order]

    def _scale(self) -> Any:
        return self.atol + self.rtol * np.abs(self.y)

    def _step_impl(self) -> Any:
        scale, now, end, failures = self._scale(), self.t, self.t_bound, 0
        if self.steps:
            self.rows = PASCAL @ self.rows
            self.rows[0] = self.y
        growth = np.float64(1) if self.steps_to_wait else self._reconsidered(scale)
        least = np.maximum(4 * EPS * abs(now), max(self.min_step, 1e-300))
        while True:
            length = np.minimum(np.maximum(abs(self.h) * growth, least), self.max_step)
            is_last = length >= abs(end - now)
            h = end - now if is_last else length * self.direction
            if h != self.h:
                self.rows *= ((h / self.h) ** DEGREES)[:, None]
                # The least step creeps up with the time, and to wait anew at each would never end.
                self.h, self.steps_to_wait = h, self.order + 1 if length > least else self.steps_to_wait
            weights, t = self._entry(WEIGHTS), end if is_last else now + h
            gain = self._entry(GAINS)
            unit_error = self._entry(ERROR_CONSTANTS) * gain
            correction, has_converged = self._corrected(t, weights.sum(), scale, unit_error)
            error = unit_error * _size(correction, scale)
            # A jump in the equations cannot be placed more closely than times are spaced.
            if has_converged and (error <= 1 or (length <= least and self.min_step == 0)):
                break
            if not has_converged and self.method == BACKWARD and self.formed_at != self.steps:
                self.formed_weight, growth = np.float64(np.inf), np.float64(1)
                continue
            if length <= least:
                return False, self.TOO_SMALL_STEP
            failures, growth = failures + 1, np.float64(0.25)
            if has_converged and failures == 1:
                growth = np.maximum(0.8 * error ** (-1 / (self.order + 1)), 0.1)
            elif failures > 1 and self.order > 1:
                self._lower_order()
        self.rows += weights[:, None] * correction
        self.size_after_next = _size(gain * correction - self.next_derivative, scale)
        self.next_derivative, self.steps, self.steps_to_wait = gain * correction, self.steps + 1, self.steps_to_wait - 1
        self.t, self.y = t, self.rows.sum(0)
        return True, None

    def _corrected(self, t: Any, weight: Any, scale: Any, unit_error: Any) -> Any:
        """How much the slope at the step's end has to change to meet the equations, and whether that was found."""
        y, slopes, is_stiff = self.rows.sum(0), DEGREES @ self.rows, self.method == BACKWARD
        correction, last, reach = np.zeros(self.n), np.float64(np.inf), weight * self.h
        if is_stiff and (abs(reach / self.formed_weight - 1) > 0.3 or self.steps >= self.formed_at + MOST_REUSES):
            self._form(t, y, reach, of_values(scale))
        for trip in range(MOST_CORRECTIONS):
            change = self.h * self.fun(t, y + weight * correction) - slopes - correction
            if is_stiff:
                # This is midway between what is right for the slowest modes and for the fastest.
                change = self._solved(change) * (2 / (1 + reach / self.formed_weight))
            size = _size(change, scale)
            if not np.isfinite(size):
                break
            correction += change
            if size <= 100 * EPS * _size(y, scale):
                return correction, True
            if trip:
                self.contraction = np.maximum(0.2 * self.contraction, size / last)
                if not is_stiff:
                    self.fastest = np.maximum(0.7 * self.fastest, size / last / abs(reach))
            if size > 2 * last:
                break
            if (trip or is_stiff) and unit_error * size * np.minimum(1.5 * self.contraction, 1) <= 0.08:
                return correction, True
            last = size
        return correction, False

    def _form(self, t: Any, y: Any, weight: Any, scale: Any) -> None:
        """The matrix only steers Newton's method, so it has no derivative, and leaves out what is not finite."""
        if self.band is not None:
            slopes, rows = self._diagonals(t, y)
        else:
            slopes = jacobian(lambda y: self.fun_single(t, y), y) if self.jac is None else np.asarray(self.jac(t, y))
            rows = np.arange(self.n)[:, None]
        slopes = stop_gradient(np.where(np.isfinite(slopes), slopes, 0.0))
        self.fastest = np.max(np.sum(np.abs(slopes) / scale[rows % self.n], axis=0) * scale)
        matrix = (rows == np.arange(self.n)) - weight * slopes
        if self.band is None:
            matrix, self.pivots = linalg.lu_factor(matrix, check_finite=False)
        self.matrix, self.formed_weight, self.formed_at = matrix.copy(), weight, self.steps
        self.contraction, self.njev, self.nlu = np.float64(0.7), self.njev + 1, self.nlu + 1

    def _diagonals(self, t: Any, y: Any) -> Any:
        """The Jacobian as `solve_banded` takes it, and the row of each element. Columns far apart are found at once."""
        width, columns, (_, above) = len(self.matrix), np.arange(self.n), self.band or (0, 0)
        sums, rows = np.zeros((width, self.n)), columns + np.arange(width)[:, None] - above
        for k in range(width):
            sums[k] = slope(lambda move, k=k: self.fun_single(t, y + move * (columns % width == k)), 0 * y)
        return np.where((rows >= 0) & (rows < self.n), sums[columns % width, rows % self.n], 0), rows

    def _solved(self, b: Any) -> Any:
        if self.band is None:
            return linalg.lu_solve((self.matrix, self.pivots), b, check_finite=False)
        return linalg.solve_banded(self.band, self.matrix, b, check_finite=False)

    def _lower_order(self) -> None:
        self.rows -= self._entry(TERMS)[:, None] * self.rows[self.order]
        self.rows[self.order], self.order = 0, self.order - 1

    def _reconsidered(self, scale: Any) -> Any:
        """Turn to the method and the order that allow the longest step, and give how much longer that is."""
        order, sizes = self.order, np.zeros(ROWS + 2)
        sizes[:ROWS] = FACTORIALS * _size(self.rows, scale)
        sizes[order + 1], sizes[order + 2] = _size(self.next_derivative, scale), self.size_after_next
        growths = 1 / np.maximum(1.25 * (ERROR_CONSTANTS * sizes[1:-1]) ** (1 / (DEGREES + 1)), 1 / MOST_GROWTH)
        growths[ADAMS] = np.minimum(growths[ADAMS], STABLE / (abs(self.h) * self.fastest))
        merits = growths * (HAS_ORDER & (min(order - 1, 5) <= DEGREES) & (order + 1 >= DEGREES))
        merits[BACKWARD] /= STIFF_GAIN if self.method == ADAMS else 1.0
        merits[self.method, order] *= 1.1
        method, best = divmod(int(np.argmax(merits)), ROWS)
        if best > order:
            self.order = best
            self.rows += self._entry(TERMS)[:, None] * (self.next_derivative / np.take(FACTORIALS, best))
        while self.order > best:
            self._lower_order()
        if method != self.method:
            self.method, self.formed_weight, self.contraction = method, np.float64(np.inf), np.float64(0.7)
        growth, self.steps_to_wait = growths[method, self.order], 3 if self.order == order else self.order + 1
        return np.float64(1) if 0.9 < growth < 1.1 else growth
