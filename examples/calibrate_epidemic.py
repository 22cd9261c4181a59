"""Calibrates an epidemic simulator with SciPy's least squares, from an exact Jacobian of its plain NumPy loop."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import least_squares

import loopgrad as lg

NAMES = ("contact rate", "recovery rate", "contacts kept in lockdown", "first infected share")
TRUTH = np.array([0.42, 0.12, 0.35, 2e-4])
# A lockdown starts when this share is infected, and ends when it has fallen to the second.
CLOSE_AT, OPEN_AT = 0.06, 0.015


def simulate(params, days, steps_per_day=8):
    """The infected share on each day. When the lockdowns come depends on the parameters."""
    contact, recovery, kept, infected = params
    susceptible, closed, history = 1 - infected, False, np.zeros(days)
    for day in range(days):
        for _ in range(steps_per_day):
            left = 1 / steps_per_day
            while left > 0:
                spread = contact * (kept if closed else 1.0) * susceptible * infected
                growth = spread - recovery * infected
                # A step ends exactly at a threshold, so that the moment of the change has a derivative too.
                gap = (OPEN_AT if closed else CLOSE_AT) - infected
                crosses = left * growth < gap if closed else left * growth > gap
                step = gap / growth if crosses else left
                susceptible -= step * spread
                infected += step * growth
                left -= step
                closed = closed != crosses
        history[day] = infected
    return history


def residuals(log_params, reported):
    return np.log(simulate(np.exp(log_params), len(reported)) / reported)


def main(days=160, plot="calibrate_epidemic.png"):
    reported = simulate(TRUTH, days) * np.exp(0.08 * np.random.default_rng(0).standard_normal(days))
    guess = np.array([0.38, 0.10, 0.3, 3e-4])

    fit = least_squares(lg.jit(residuals), np.log(guess), jac=lg.jacobian(residuals), args=(reported,))
    fitted = np.exp(fit.x)
    relative_errors = np.sqrt(np.diag(np.linalg.inv(fit.jac.T @ fit.jac)) * np.var(fit.fun))
    for name, value, error, true in zip(NAMES, fitted, relative_errors, TRUTH, strict=True):
        print(f"{name:26}{value:10.4g} ± {100 * error:.1f}%   (true: {true:g})")

    figure, axes = plt.subplots(figsize=(7, 3.5), layout="constrained")
    axes.plot(reported, ".", color="grey", label="reported")
    axes.plot(simulate(guess, days), "--", label="first guess")
    axes.plot(simulate(fitted, days), label=f"fit, after {fit.njev} Jacobians")
    axes.set(xlabel="day", ylabel="infected share")
    axes.legend()
    figure.savefig(plot)
    print(f"wrote {plot}")
    return fitted


if __name__ == "__main__":
    main()
