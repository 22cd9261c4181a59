"""Native code may take a sum in another order, but not so that it overflows or drifts."""

import math

import numpy as np
import pytest

import loopgrad as lg


def weighted(x, w):
    total = 0.0
    for i in range(len(x)):
        total += x[i] * w[i]
    return total


def weighted_in_place(x, w):
    totals = np.zeros(3)
    for i in range(len(x)):
        totals[1] -= x[i] * w[i]
    return totals[1]


def balance(x, w):
    total = -1e308
    for i in range(len(x)):
        for _ in range(2):
            if w[i] > 0:
                total += x[i] * math.cos(w[i] - 1)
    return total


@pytest.mark.parametrize("function", [weighted, weighted_in_place, balance])
def test_a_loops_sum_overflows_only_if_it_does_in_the_written_order(function):
    compiled, x, w = lg.jit(function), np.resize([1e308, -1e308], 60_000), np.ones(60_000)
    assert compiled(x, w) == function(x, w)
    assert math.isinf(compiled(abs(x), w))
    assert compiled(w * 1e-310, w) == pytest.approx(function(w * 1e-310, w), rel=1e-9, abs=0)


def test_long_float32_sums_are_as_accurate_as_numpys():
    def totals(x):
        table = x.reshape(4, -1)
        return x.sum(), x.mean(), np.sum(x * x), table.sum(axis=1)[2], table[:, ::3].sum()

    x = np.full(4_000_000, 0.1, np.float32)
    np.testing.assert_allclose(lg.jit(totals)(x), totals(x.astype(float)), rtol=2e-6)


def test_a_product_keeps_its_order():
    factors = np.resize([1e-300, 1e300], 4000)
    for function in (lambda x: np.prod(x), lambda x: x.reshape(-1, 1).prod(axis=0)[0]):
        assert lg.jit(function)(factors) == function(factors)


@pytest.mark.parametrize("shape", [(1002,), (40, 300)])
def test_additions_to_overlapping_slices_keep_their_order(shape):
    def spread(a, x):
        a[2:] += x * 2
        a[:-2] -= x * 8
        a[1:-1] += x
        return a

    a = np.random.default_rng(0).normal(size=shape)
    x = 1e3 * a[2:]
    assert np.array_equal(lg.jit(spread)(a.copy(), x), spread(a, x))
