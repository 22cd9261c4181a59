"""The gradient through an unchanged `solve_ivp` call beside Diffrax's, stiff and not, at the same achieved error.

Each solver gets the loosest tolerance, in steps of half a decade, at which its gradient is within `ERROR` of the truth,
and is so at the next too. Diffrax is tried with each of its solvers here, in reverse and in forward mode.
"""

import timeit
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from scipy.integrate import solve_ivp

import loopgrad as lg

ERROR = 1e-6
TOLERANCES = [10 ** (-k / 2) for k in range(2, 25)]


class Problem(NamedTuple):
    slopes: Callable[..., Any]
    start: list[float]
    end: float
    rates: np.ndarray
    methods: tuple[str, ...]
    peers: dict[str, tuple[Any, dict[str, float]]]


def predators(t, y, k):
    return [y[0] * (k[0] - k[1] * y[1]), y[1] * (k[2] * y[0] - k[3])]


def reactions(t, y, k):
    """Robertson's three reactions, with rates that span nine decades."""
    slow, fast, back = 0.04 * k[0] * y[0], 3e7 * k[1] * y[1] ** 2, 1e4 * k[2] * y[1] * y[2]
    return [back - slow, slow - back - fast, fast]


# Diffrax's manual suggests such a controller for stiff problems.
SMOOTH = {"pcoeff": 0.3, "icoeff": 0.3}
EXPLICIT = {"Tsit5": (diffrax.Tsit5(), {}), "Dopri8": (diffrax.Dopri8(), {})}
IMPLICIT = {"Kvaerno5": (diffrax.Kvaerno5(), {}), "Kvaerno5 with PI control": (diffrax.Kvaerno5(), SMOOTH)}
PROBLEMS = {
    "not stiff": Problem(
        predators, [10.0, 3.0], 40.0, np.array([1.1, 0.4, 0.1, 0.4]), ("RK45", "DOP853", "LSODA"), EXPLICIT
    ),
    "stiff": Problem(reactions, [1.0, 0.0, 0.0], 1000.0, np.ones(3), ("Radau", "BDF", "LSODA"), IMPLICIT),
}


def ours(problem: Problem, method: str) -> Callable[..., Any]:
    def last(rates, tolerance):
        options = {"rtol": tolerance, "atol": tolerance / 1000}
        return solve_ivp(problem.slopes, (0, problem.end), problem.start, method, args=(rates,), **options).y[0, -1]

    return lg.grad(last)


def theirs(problem: Problem, solver: Any, gains: dict[str, float], mode: str) -> Callable[..., Any]:
    def last(rates, tolerance):
        term = diffrax.ODETerm(lambda t, y, k: jnp.stack(problem.slopes(t, y, k)))
        control = diffrax.PIDController(rtol=tolerance, atol=tolerance / 1000, **gains)
        given = (term, solver, 0.0, problem.end, None, jnp.array(problem.start), rates)
        # With room for every step, nothing is computed twice.
        adjoint = diffrax.RecursiveCheckpointAdjoint(checkpoints=512) if mode == "reverse" else diffrax.ForwardMode()
        return diffrax.diffeqsolve(*given, stepsize_controller=control, adjoint=adjoint, throw=False).ys[-1, 0]

    gradient = jax.jit((jax.grad if mode == "reverse" else jax.jacfwd)(last))
    return lambda *args: np.asarray(gradient(*args))


def seconds_at_error(name: str, gradient: Callable[..., Any], rates: np.ndarray, truth: np.ndarray) -> float:
    def error(tolerance: float) -> Any:
        return np.linalg.norm(gradient(rates, tolerance) - truth) / np.linalg.norm(truth)

    tolerance = next(each for each, tighter in pairwise(TOLERANCES) if error(each) <= ERROR >= error(tighter))
    seconds = min(timeit.repeat(lambda: gradient(rates, tolerance), number=1, repeat=30))
    print(f"  {name:45} rtol {tolerance:.0e}, error {error(tolerance):.0e}, {1e3 * seconds:.3f} ms", flush=True)
    return seconds


def true_gradient(problem: Problem) -> np.ndarray:
    """By SciPy alone, with a complex step in each rate."""

    def slope(step: np.ndarray) -> float:
        start, method = np.array(problem.start, complex), "BDF" if "Radau" in problem.methods else "DOP853"
        options = {"args": (problem.rates + 1e-30j * step,), "rtol": 1e-13, "atol": 1e-16}
        return solve_ivp(problem.slopes, (0, problem.end), start, method, **options).y[0, -1].imag * 1e30

    return np.array([slope(step) for step in np.eye(len(problem.rates))])


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    for name, problem in PROBLEMS.items():
        truth = true_gradient(problem)
        own = min(
            seconds_at_error(f"loopgrad {each}", ours(problem, each), problem.rates, truth) for each in problem.methods
        )
        peer = min(
            seconds_at_error(f"Diffrax {label}, {mode}", theirs(problem, *setting, mode), problem.rates, truth)
            for label, setting in problem.peers.items()
            for mode in ("reverse", "forward")
        )
        print(f"{name}: loopgrad {1e3 * own:.3f} ms, Diffrax {1e3 * peer:.3f} ms, speed-up {peer / own:.2f}")


if __name__ == "__main__":
    main()
