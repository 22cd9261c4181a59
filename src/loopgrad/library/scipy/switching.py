"""What stands in for LSODA, which is compiled code with a callback. Importing this imports `scipy.integrate`."""

from typing import Any

import numpy as np
from scipy.integrate import RK45, OdeSolver, Radau

from loopgrad.staging.origins import register_prelude

register_prelude(__name__)

# Where the explicit method's region of stability ends on the real axis.
STABLE = 3.25
# So many steps at that limit show stiffness, unless so many in a row within it come between.
STIFF_STEPS, CALM_STEPS = 15, 6
# The weights of the stages in the difference between the two states at which the last two were evaluated.
LAST_GAP = RK45.B - np.append(RK45.A[-1], 0.0)


class Switching(OdeSolver):
    """Explicit until stability limits its steps, by the test in Hairer and Wanner, "Solving ODEs II", section IV.2."""

    def __init__(self, fun: Any, t0: Any, y0: Any, t_bound: Any, vectorized: bool = False, **options: Any) -> None:
        super().__init__(fun, t0, y0, t_bound, vectorized)
        # These only spare LSODA work.
        for name in ("lband", "uband", "min_step"):
            options.pop(name, None)
        jac = options.pop("jac", None)
        self.explicit = RK45(self.fun, t0, y0, t_bound, **options)
        self.implicit = Radau(self.fun, t0, y0, t_bound, jac=jac, **options)
        self.stiff_steps, self.calm_steps, self.is_stiff = 0, 0, False

    def _step_impl(self) -> Any:
        explicit, implicit = self.explicit, self.implicit
        if not self.is_stiff and self.stiff_steps >= STIFF_STEPS:
            implicit.t, implicit.y, implicit.f = explicit.t, explicit.y.copy(), explicit.f.copy()
            implicit.h_abs, implicit.current_jac, self.is_stiff = explicit.h_abs, False, True
        if self.is_stiff:
            return self._step_of(implicit)
        outcome, stages = self._step_of(explicit), explicit.K
        if np.linalg.norm(stages[-1] - stages[-2]) > STABLE * np.linalg.norm(LAST_GAP @ stages[:-1]):
            self.stiff_steps, self.calm_steps = self.stiff_steps + 1, 0
        else:
            self.calm_steps += 1
            self.stiff_steps = 0 if self.calm_steps >= CALM_STEPS else self.stiff_steps
        return outcome

    def _step_of(self, solver: Any) -> Any:
        message = solver.step()
        self.t, self.y, self.njev, self.nlu = solver.t, solver.y.copy(), self.implicit.njev, self.implicit.nlu
        return solver.status != "failed", message

    def _dense_output_impl(self) -> Any:
        return self.implicit.dense_output() if self.is_stiff else self.explicit.dense_output()
