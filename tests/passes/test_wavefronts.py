"""A table that is filled from its neighbouring cells goes several rows at a time, with the written order's results."""

import math

import numpy as np
import pytest

import loopgrad as lg
from loopgrad import ops, passes

RANDOM = np.random.default_rng(0)


def is_in_lanes(function, *args):
    body = passes.scalarize(passes.finalize(lg.trace(function, *args))).body
    return any(op.primitive is ops.exp and op.result.shape for op in body.walk())


def alignment(scores, band):
    table = np.zeros((len(scores) + 1, scores.shape[1] + 1))
    for i in range(1, len(scores) + 1):
        for j in range(max(1, i - band), min(scores.shape[1], i + band) + 1):
            ways = math.exp(table[i - 1, j - 1]) + math.exp(table[i - 1, j]) + math.exp(table[i, j - 1])
            table[i, j] = math.log(ways * scores[i - 1, j - 1]) - 1
    return table.sum()


def relaxation_backwards(source, margin):
    u = 0.1 * source
    for j in range(source.shape[1] - 3, 0, -1):
        for i in range(len(u) - 3, 1, -1):
            around = u[i - 2, j + 1] + u[i + 2, j - 1] + u[i + 1, j] + u[i, j + 2]
            u[i, j] += 0.1 * math.exp(-around) + 0.1 * math.log(source[i, j] * margin) * math.sin(around)
    return np.sum(u * u)


def histories(shocks, length):
    prices = np.zeros(shocks.shape)
    for path in range(len(shocks)):
        price = 1.0 + path
        for t in range(min(length + path, shocks.shape[1])):
            price = math.exp(0.5 * math.log(price * shocks[path, t])) + math.sin(price) ** 2
            prices[path, t] = price
    return np.sum(prices * shocks)


PROGRAMS = [alignment, relaxation_backwards, histories]


@pytest.mark.parametrize("function", PROGRAMS)
def test_values_and_slopes(function):
    compiled, gradient = lg.jit(function), lg.grad(function)
    assert is_in_lanes(function, np.ones((30, 40)), 9)
    table = RANDOM.uniform(0.5, 1.5, (29, 43))
    for setting in (15, 1, 99):
        assert compiled(table, setting) == pytest.approx(function(table, setting), rel=1e-12)
        ends = [function(table + nudge, setting) for nudge in (-1e-6, 1e-6)]
        assert gradient(table, setting).sum() == pytest.approx((ends[1] - ends[0]) / 2e-6, rel=1e-6)
    for part in (table[:20, :31], table[:3, :5], table[:17, :0]):
        assert compiled(part.copy(), 9) == pytest.approx(function(part, 9), rel=1e-12)


def test_the_forward_sweep_of_a_gradient_is_in_lanes_too():
    assert is_in_lanes(lg.grad(alignment), np.ones((30, 40)), 9)


def refusing(scores):
    table = np.zeros((len(scores) + 1, scores.shape[1] + 1))
    for i in range(1, len(scores) + 1):
        for j in range(1, scores.shape[1] + 1):
            if scores[i - 1, j - 1] < 0:
                raise ValueError(f"negative in row {i}")
            cost = math.exp(math.exp(scores[i - 1, j - 1]))
            table[i, j] = math.exp(-table[i - 1, j] - cost) + math.sin(table[i, j - 1])
    return table.sum()


def test_the_error_is_that_of_the_first_cell_in_the_written_order():
    scores = np.ones((29, 43))
    scores[9, 40] = scores[10, 3] = -1.0
    assert is_in_lanes(refusing, scores)
    with pytest.raises(ValueError, match="negative in row 10"):
        lg.jit(refusing)(scores)


def test_rows_that_the_lanes_give_up_on_are_finished_one_by_one():
    scores = RANDOM.uniform(0.0, 1.0, (29, 43))
    # To lanes, the exponential of infinity looks like an overflow.
    scores[12, 20] = np.inf
    value, slopes = lg.value_and_grad(refusing)(scores)
    assert value == pytest.approx(refusing(scores), rel=1e-12)
    np.testing.assert_allclose(slopes, lg.grad(refusing, backend="reference")(scores), rtol=1e-9)
