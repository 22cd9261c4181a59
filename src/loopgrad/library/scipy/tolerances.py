"""Error control for the derivatives of an initial value problem.

Steps that suit a solution need not suit its derivatives: where it rests, its error is zero at any step. Every solver
measures an error or a correction as `x / (atol + rtol * abs(y))`. Under a derivative its `atol` is a `Tolerance`, which
makes that quotient answer for the tangent of `x` too, along one direction of all that is being differentiated.
"""

import warnings
from typing import Any

import numpy as np

from loopgrad.library.numpy.registry import recipe
from loopgrad.library.scipy.callbacks import from_source, is_differentiated, slope_size
from loopgrad.library.scipy.roots import EPS
from loopgrad.staging.markers import stop_gradient

IVP = "scipy.integrate._ivp"
# The steps are the plain solution's until a tangent's error is so many times the tolerance. From then on they meet it.
SLACK = 30.0
# However loose the tolerance, a tangent may not be off by more than this share, or an unstable one would pass.
LARGEST_ERROR = 0.03
# What a tangent's size keeps from step to step, so that it does not vanish where the tangent changes sign.
MEMORY = 0.9
UNCONTROLLED = (
    "The error of the derivative cannot be controlled: it is not finite, or it needs steps that are too short."
)


class Tolerance:
    """`sizes` are the tangents of the state. Those of several vectors, divided at once, count by `stage_weight`."""

    def __init__(self, solver: Any, slack: float, stage_weight: Any) -> None:
        self.atol, self.rtol = solver.atol, np.minimum(stop_gradient(solver.rtol), LARGEST_ERROR / slack)
        self.slack, self.sizes = slack, slope_size(solver.y)
        self.stage_weight = stop_gradient(stage_weight)
        # Whether the tangents have a say in the steps, which they then keep.
        self.is_strict = np.False_

    def __add__(self, relative: Any) -> "Scale":
        return Scale(stop_gradient(self.atol + relative), self)


class Scale:
    """What each element may be off by. A quotient by it is a size, and has no slope."""

    __array_ufunc__ = None

    def __init__(self, values: Any, tolerance: Tolerance) -> None:
        self.values, self.tolerance = values, tolerance

    def __len__(self) -> int:
        return len(self.values)

    def __rtruediv__(self, x: Any) -> Any:
        tolerance, plain = self.tolerance, np.abs(stop_gradient(x) / self.values)
        # Newton's method would take rounding errors, which do not shrink, for divergence.
        moved = (slope_size(x) - 16 * EPS * tolerance.sizes) / (self.values + tolerance.rtol * tolerance.sizes)
        moved = np.where(moved < np.inf, moved, 0)
        if x.ndim == 1:
            tolerance.is_strict |= moved.max() > tolerance.slack * np.maximum(plain.max(), 1)
        return np.maximum(plain, moved * (tolerance.is_strict * (1.0 if x.ndim == 1 else tolerance.stage_weight)))


def for_slopes_too(solver: Any, slack: float = SLACK, stage_weight: Any = 1.0) -> Any:
    """What is to be a solver's `atol`, once it has chosen its first step."""
    return Tolerance(solver, slack, stage_weight) if is_differentiated() else solver.atol


def of_values(scale: Any) -> Any:
    return scale.values if isinstance(scale, Scale) else stop_gradient(scale)


@recipe(f"{IVP}.rk.RungeKutta.__init__", f"{IVP}.radau.Radau.__init__", f"{IVP}.bdf.BDF.__init__")
def _initialise(solver: Any, *args: Any, **options: Any) -> None:
    from scipy.integrate import BDF, RK45, Radau

    kind = BDF if isinstance(solver, BDF) else Radau if isinstance(solver, Radau) else RK45
    from_source(kind.__init__, solver, *args, **options)
    # `Radau` holds the corrections of its stages far below the tolerance, which the tangents can do without.
    solver.atol = for_slopes_too(solver, SLACK, solver.newton_tol if kind is Radau else 1.0)


@recipe("scipy.integrate.OdeSolver.step")
def _step(solver: Any) -> Any:
    from scipy.integrate import OdeSolver

    message, tolerance = from_source(OdeSolver.step, solver), getattr(solver, "atol", None)
    if isinstance(tolerance, Tolerance):
        was_finite = np.isfinite(tolerance.sizes.sum())
        tolerance.sizes = np.maximum(MEMORY * tolerance.sizes, slope_size(solver.y))
        if (was_finite & ~np.isfinite(tolerance.sizes.sum())) | (tolerance.is_strict & (solver.status == "failed")):
            warnings.warn(UNCONTROLLED, RuntimeWarning, stacklevel=2)
    return message
