"""Fits a predator-prey model to noisy counts through an adaptive Runge-Kutta solver, which is plain NumPy."""

import time

import numpy as np
from scipy.optimize import minimize

import loopgrad as lg

NAMES = ("prey growth", "predation", "conversion", "predator death")
TRUE_RATES = np.array([1.1, 0.4, 0.1, 0.4])
START = np.array([10.0, 3.0])


def slope(y, rates):
    prey, predators = y
    return np.array([prey * (rates[0] - rates[1] * predators), predators * (rates[2] * prey - rates[3])])


def solve(rates, times, tol=1e-8):
    """Bogacki-Shampine 3(2). The rates decide how many steps it takes, and which it rejects."""
    t, h, y = 0.0, 0.1, START
    path = np.zeros((len(times), 2))
    for row, target in enumerate(times):
        while t < target:
            last = t + h >= target
            step = target - t if last else h
            k1 = slope(y, rates)
            k2 = slope(y + 0.5 * step * k1, rates)
            k3 = slope(y + 0.75 * step * k2, rates)
            trial = y + step * (2 * k1 + 3 * k2 + 4 * k3) / 9
            k4 = slope(trial, rates)
            error = step * np.max(np.abs(-5 / 72 * k1 + k2 / 12 + k3 / 9 - k4 / 8) / (1 + np.abs(y)))
            if error <= tol:
                t, y = target if last else t + step, trial
            h = step * min(4.0, max(0.2, 0.9 * (tol / (error + 1e-30)) ** (1 / 3)))
        path[row] = y
    return path


def misfit(log_rates, times, counts):
    return np.mean(np.log(solve(np.exp(log_rates), times) / counts) ** 2)


def fastest(function, *args, repeats):
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        function(*args)
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def main():
    times = np.linspace(0.5, 20.0, 40)
    counts = solve(TRUE_RATES, times) * np.exp(0.05 * np.random.default_rng(0).standard_normal((len(times), 2)))

    value_and_gradient = lg.value_and_grad(misfit)
    guess, bounds = np.log([0.9, 0.3, 0.12, 0.5]), [(-4.0, 1.0)] * len(NAMES)
    fit = minimize(value_and_gradient, guess, args=(times, counts), jac=True, bounds=bounds)
    rates = np.exp(fit.x)
    print(f"{'':16}{'fitted':>8}{'true':>8}")
    for name, fitted, true in zip(NAMES, rates, TRUE_RATES, strict=True):
        print(f"{name:16}{fitted:8.3f}{true:8.3f}")

    plain = fastest(misfit, fit.x, times, counts, repeats=2)
    compiled = fastest(value_and_gradient, fit.x, times, counts, repeats=20)
    print(f"\nPython, the misfit alone:         {1e3 * plain:8.2f} ms")
    print(f"loopgrad, the misfit and gradient:{1e3 * compiled:8.2f} ms, {plain / compiled:.0f} times as fast")
    return rates


if __name__ == "__main__":
    main()
