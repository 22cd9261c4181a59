"""Explicit loops over a grid, within a time loop: their gradients are replayed, and then work on slices."""

import numpy as np
import pytest

import loopgrad as lg
from loopgrad import ops, passes
from loopgrad.passes.distribution import Distributor

rng = np.random.default_rng(0)


def flow(u, nu):
    u, w = u.copy(), u.copy()
    for _ in range(5):
        for i in range(1, len(u) - 1):
            w[i] = u[i] - 0.1 * u[i] * (u[i] - u[i - 1]) + nu * (u[i + 1] - 2 * u[i] + u[i - 1]) + nu * nu * i / 99
        u, w = w, u
    return np.sum(u * u)


def plate(u, k):
    for _ in range(5):
        old = u.copy()
        for j in range(u.shape[1] - 2, 0, -1):
            for i in range(len(u) - 2, 0, -1):
                u[i, j] += k * old[i, j] * (old[i - 1, j] + old[i + 1, j] + old[i, j - 1] - 3 * old[i, j + 1])
    return np.sum(u * u)


@pytest.mark.parametrize(("f", "shape"), [(flow, (50,)), (plate, (20, 36))])
def test_a_stencils_gradient_works_on_slices(f, shape):
    u, gradient = rng.random(shape), lg.grad(f, (0, 1))
    assert Distributor(passes.optimize(lg.trace(gradient, u, 0.1)).body).chains
    for got, wanted in zip(gradient(u, 0.1), lg.grad(f, (0, 1), memory_limit=2**30)(u, 0.1), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-11)


def spread(out, x, n):
    for i in range(n):
        out[i] += x[i]
        out[i + 2] -= 3 * x[i] * i
    return out


@pytest.mark.parametrize("n", [-1, 0, 1, 30])
def test_any_number_of_trips(n):
    x = rng.random(40)
    np.testing.assert_allclose(lg.jit(spread)(np.ones(50), x, n), spread(np.ones(50), x, n), rtol=1e-14)


def test_an_array_is_not_stored_for_a_loop_that_reads_little_of_it():
    def probing(u):
        for t in range(100):
            u[places + t] *= sum(u[7 * i + t] ** 2 for i in range(40)) / 20
        return u.sum()

    places = np.arange(0, 9000, 500)
    graph = lg.trace(lg.grad(probing), np.ones(10_000))
    assert not any(op.primitive is ops.append and op.args[1].shape == (10_000,) for op in graph.body.walk())
