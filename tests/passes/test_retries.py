"""A gradient's lanes have no serial copy to fall back on: the call is retried instead."""

import math

import numpy as np
import pytest

import loopgrad as lg

CALLS = np.zeros(1)
X = np.random.default_rng(0).uniform(0.1, 3, 29)


def root_of(x, rate):
    root = x
    while abs(math.exp(root) + rate * root - math.log(x)) > 1e-12:
        root -= (math.exp(root) + rate * root - math.log(x)) / (math.exp(root) + rate)
    return root


def whole_trips(rate, x, weights):
    CALLS[0] += 1
    total = 0.0
    for i in range(len(x)):
        total += weights[i] * root_of(x[i], rate)
    return total


def heads_of_trips(rate, x, weights):
    CALLS[0] += 1
    level = 0.0
    for i in range(len(x)):
        level = 0.9 * level + root_of(x[i], 1.0) * weights[i] * rate
    return level


@pytest.mark.parametrize("f", [whole_trips, heads_of_trips])
def test_the_first_error_is_raised_and_later_calls_are_as_before(f):
    gradient, weights = lg.grad(f), np.cos(X)
    CALLS[0] = 0
    before = gradient(1.0, X, weights)
    assert before == pytest.approx((f(1 + 1e-5, X, weights) - f(1 - 1e-5, X, weights)) / 2e-5, rel=1e-6)
    spoiled = np.where(np.arange(len(X)) == 13, -1.0, X)
    for x, some, error in [(spoiled, 29, ValueError), (spoiled, 11, IndexError), (spoiled, 15, ValueError)]:
        with pytest.raises(error):
            gradient(1.0, x, weights[:some])
    assert gradient._hasty is not None
    CALLS[0] = 0
    assert gradient(1.0, X, weights) == pytest.approx(before, rel=1e-12)
    assert CALLS[0] == 1


def test_a_false_alarm_gives_the_gradient_and_has_its_effects_once():
    def saturating(rate, x):
        CALLS[0] += 1
        total = 0.0
        for i in range(len(x)):
            y = 1 / (1 + math.exp(x[i]))
            while y < 2:
                y = y * 1.5 + rate * math.cos(y) ** 2 + 0.1
            total += y
        return total

    gradient, CALLS[0] = lg.grad(saturating), 0
    slope = gradient(0.3, np.where(np.arange(len(X)) == 13, np.inf, X))
    assert gradient._hasty is None
    assert CALLS[0] == 1
    assert slope == pytest.approx(gradient(0.3, np.where(np.arange(len(X)) == 13, 700.0, X)))
