"""The products of a loop's trips are taken as one, where that is safe."""

import numpy as np
import pytest

import loopgrad as lg
from loopgrad import ir, ops, passes

RANDOM = np.random.default_rng(0)


def products_in_loops(function, *args):
    loops = [op for op in passes.optimize(lg.trace(function, *args)).body.walk() if op.primitive is ir.loop_op]
    return len({op for loop in loops for op in loop.regions[0].walk() if op.primitive is ops.matmul})


def overlaps(a, b):
    table = np.zeros((a.shape[1], b.shape[1]))
    for i in range(a.shape[1]):
        for j in range(b.shape[1]):
            table[i, j] = np.dot(a[:, i], b[:, j])
    return np.sum(np.sin(table))


def recurrent(weights, inputs):
    state = np.zeros(len(weights))
    for t in range(1, len(inputs), 2):
        state = np.tanh(0.5 * state + weights @ inputs[t])
    return state.sum()


def stops_early(weights, inputs):
    total = 0.0
    for row in inputs:
        total += np.sum(weights @ row)
        if total > 20:
            break
    return total


def runs_off_the_end(weights, inputs):
    total = 0.0
    for t in range(len(inputs) + 1):
        total += np.sum(weights @ inputs[t])
    return total


def widens(weights, inputs):
    return sum(np.tanh(np.tile(weights, (9, 1)) @ row).sum() for row in inputs)


@pytest.mark.parametrize(("function", "left"), [(overlaps, 0), (recurrent, 0), (stops_early, 1), (widens, 1)])
def test_values_and_slopes(function, left, backend):
    args = RANDOM.normal(0, 0.3, (2, 24, 24))
    assert products_in_loops(function, *args) == left
    value, slopes = lg.value_and_grad(function, (0, 1), backend=backend)(*args)
    assert value == pytest.approx(function(*args), rel=1e-12)
    ends = [function(*(args + nudge)) for nudge in (-1e-7, 1e-7)]
    assert np.sum(slopes) == pytest.approx((ends[1] - ends[0]) / 2e-7, rel=1e-5)


def test_the_reverse_sweep_is_matrix_products_too():
    assert products_in_loops(lg.grad(overlaps, (0, 1)), *RANDOM.random((2, 24, 24))) == 0


def test_a_row_that_is_not_there_still_raises():
    with pytest.raises(IndexError):
        lg.jit(runs_off_the_end)(*RANDOM.random((2, 24, 24)))


@pytest.mark.parametrize("shape", [(301, 40), (13, 300), (130, 257)])
def test_a_matrix_times_its_own_transpose(shape):
    a = RANDOM.standard_normal(shape)
    for found, expected in zip(lg.jit(gram)(a), gram(a), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-11)
        np.testing.assert_array_equal(found, found.T)


def gram(a):
    scaled = 2 * a.T
    return a @ a.T, scaled @ scaled.T


def test_its_gradient_takes_one_product():
    a, weights = RANDOM.standard_normal((30, 50)), RANDOM.standard_normal((30, 30))
    gradient = lg.grad(lambda a: np.sum(weights * (a @ a.T)))
    assert sum(op.primitive is ops.matmul for op in passes.optimize(lg.trace(gradient, a)).body.walk()) == 1
    np.testing.assert_allclose(gradient(a), (weights + weights.T) @ a, atol=1e-12)
