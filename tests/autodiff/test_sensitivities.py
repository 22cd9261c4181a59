"""A scalar recurrence in a few numbers is differentiated forwards, and gives what the reverse sweep does."""

import math

import numpy as np
import pytest

import loopgrad as lg


def newton(a, b):
    x, target = a, a * b + 1
    while abs(x * x - target) > 1e-12:
        x = 0.5 * (x + target / x)
    return x * b


def epidemic(contact, recovery):
    ill, well, peaks = np.zeros(40), 0.99, []
    ill[0] = 0.01
    for day in range(39):
        caught = contact * ill[day] * well
        ill[day + 1], well = ill[day] * (1 - recovery) + caught, well - caught
        if day % 7 == 3:
            peaks.append(caught)
    return np.sum(ill * np.arange(40)) + sum(peak**2 for peak in peaks)


def each_of_many(a, b):
    total = 0.0
    for start in np.linspace(1, 2, 30) * a:
        y = np.float32(start)
        while y < 9:
            y = y * np.float32(1 + b) + np.sin(y)
        total += float(y)
    return total


def landings(speed, drag):
    times, heights = np.zeros(12), np.zeros(12)
    for i in range(12):
        y, v = 1.0 + i, speed
        for k in range(8 + i):
            y, v = y + 0.1 * v, v - 0.98 - 0.1 * drag * v * abs(v)
            if y < 0:
                times[i] = 0.1 * k + y / v
                break
        else:
            heights[i] = y
    return times @ times + heights.sum()


@pytest.mark.parametrize("f", [newton, epidemic, each_of_many, landings])
def test_nothing_is_stored_and_the_slopes_are_the_same(f):
    gradient = lg.grad(f, (0, 1))
    assert "bytes a trip" not in gradient.explain(0.7, 0.3)
    np.testing.assert_allclose(gradient(0.7, 0.3), lg.grad(f, (0, 1), backend="reference")(0.7, 0.3), rtol=1e-4)


def steep_then_flat(x):
    """The slope passes 1e308 on the way, but not when it is multiplied from the end."""
    for k in range(4):
        x = math.sin(x * (1e160 if k < 2 else 1e-160))
    return x


def root_of_zero(x):
    y, z = x - 1.0, x
    while z < 5:
        y, z = math.sqrt(y), z * 2
    return z + 0 * y


@pytest.mark.parametrize(("f", "x"), [(steep_then_flat, 0.0), (root_of_zero, 1.0)])
def test_an_infinite_slope_on_the_way_leaves_it_to_the_reverse_sweep(f, x):
    slope = lg.grad(f)(x)
    assert np.isfinite(slope) and slope == pytest.approx(lg.grad(f, backend="reference")(x))
