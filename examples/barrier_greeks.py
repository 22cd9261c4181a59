"""Sensitivities of a Monte Carlo price, for a call option that is knocked out when the share falls to a barrier.

A path that merely stopped at the barrier would make the price jump, and a derivative does not see jumps. So each path
is weighted by its chance of having survived, which falls smoothly to zero there, and stops once that is gone.
"""

import math

import matplotlib.pyplot as plt
import numpy as np

import loopgrad as lg

STRIKE, BARRIER, RATE, EXPIRY = 100.0, 85.0, 0.03, 1.0


def simulated_price(spot, volatility, normals):
    paths, steps = normals.shape
    variance = volatility**2 * EXPIRY / steps
    total = 0.0
    for path in normals:
        height, survival = math.log(spot / BARRIER), 1.0
        for normal in path:
            following = height + RATE * EXPIRY / steps - variance / 2 + math.sqrt(variance) * normal
            if following <= 0:
                break
            survival *= 1 - math.exp(-2 * height * following / variance)
            height = following
        else:
            total += survival * max(BARRIER * math.exp(height) - STRIKE, 0.0)
    return math.exp(-RATE * EXPIRY) * total / paths


def exact_price(spot, volatility):
    """The closed form, by reflection in the barrier."""

    def call(start):
        spread = volatility * math.sqrt(EXPIRY)
        upper = (math.log(start / STRIKE) + RATE * EXPIRY) / spread + spread / 2
        share, cash = (0.5 * math.erfc(-each / math.sqrt(2)) for each in (upper, upper - spread))
        return start * share - STRIKE * math.exp(-RATE * EXPIRY) * cash

    return call(spot) - (BARRIER / spot) ** (2 * RATE / volatility**2 - 1) * call(BARRIER**2 / spot)


def main(paths=100_000, steps=50, plot="barrier_greeks.png"):
    normals = np.random.default_rng(0).standard_normal((paths, steps))
    spots, volatility = np.linspace(86.0, 130.0, 12), 0.25

    price, (delta, vega) = lg.vmap(lg.value_and_grad(simulated_price, (0, 1)), (0, None, None))(
        spots, volatility, normals
    )
    exact, (exact_delta, exact_vega) = lg.vmap(lg.value_and_grad(exact_price, (0, 1)), (0, None))(spots, volatility)
    curves = {"price": (price, exact), "delta": (delta, exact_delta), "vega": (vega, exact_vega)}

    figure, panels = plt.subplots(1, 3, figsize=(9, 3), layout="constrained")
    for axes, (name, (simulated, closed_form)) in zip(panels, curves.items(), strict=True):
        print(f"{name:6} differs from the closed form by at most {np.abs(simulated - closed_form).max():.3f}")
        axes.plot(spots, closed_form, color="grey", label="closed form")
        axes.plot(spots, simulated, "o", label="Monte Carlo")
        axes.set(xlabel="spot", title=name)
    panels[0].legend()
    figure.savefig(plot)
    print(f"wrote {plot}")
    return curves


if __name__ == "__main__":
    main()
