"""Fits a predator-prey model to noisy counts through an unchanged call of SciPy's `solve_ivp`."""

import time

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import minimize

import loopgrad as lg

NAMES = ("prey growth", "predation", "conversion", "predator death")
TRUE_RATES = np.array([1.1, 0.4, 0.1, 0.4])


def slope(t, y, growth, predation, conversion, death):
    prey, predators = y
    return [prey * (growth - predation * predators), predators * (conversion * prey - death)]


def simulate(rates, times):
    return solve_ivp(slope, (0.0, times[-1]), [10.0, 3.0], t_eval=times, args=tuple(rates), rtol=1e-9, atol=1e-9).y


def misfit(log_rates, times, counts):
    return np.mean(np.log(simulate(np.exp(log_rates), times) / counts) ** 2)


def fit(objective, times, counts, has_gradient):
    """The rates, and the seconds that it took to find them."""
    start, guess = time.perf_counter(), np.log([0.9, 0.3, 0.12, 0.5])
    found = minimize(objective, guess, args=(times, counts), jac=has_gradient, bounds=[(-4.0, 1.0)] * len(guess))
    return np.exp(found.x), time.perf_counter() - start


def main():
    times = np.linspace(0.5, 20.0, 40)
    counts = simulate(TRUE_RATES, times) * np.exp(0.05 * np.random.default_rng(0).standard_normal((2, len(times))))

    value_and_gradient = lg.value_and_grad(misfit)
    _, first = fit(value_and_gradient, times, counts, True)
    rates, compiled = fit(value_and_gradient, times, counts, True)
    by_differences, plain = fit(misfit, times, counts, False)

    print(f"{'':16}{'true':>10}{'SciPy':>10}{'loopgrad':>10}")
    for name, *row in zip(NAMES, TRUE_RATES, by_differences, rates, strict=True):
        print(f"{name:16}" + "".join(f"{rate:10.3f}" for rate in row))
    print(f"\nThe fit with SciPy and finite differences: {plain:6.3f} s")
    print(f"With loopgrad's gradient:                  {compiled:6.3f} s, {plain / compiled:.0f} times as fast")
    print(f"The first time, with its compilation:      {first:6.3f} s")
    return rates


if __name__ == "__main__":
    main()
