"""The square of a magnitude has the derivatives of a sum of squares, at zero too."""

import math

import numpy as np
import pytest

import loopgrad as lg

WEIGHTS = np.array([1.0, 2.0, 3.0])
ONES = np.ones(3)


def element_by_element(r, p):
    sizes, total = np.abs(r), 0.0
    for i in range(len(r)):
        total += WEIGHTS[i] * sizes[i] * sizes[i]
    return total


def in_a_branch(r, p):
    size = np.linalg.norm(r)
    return 0.5 * size * size if size < 10 else size


# Each with the weights of the squares that it adds up.
SQUARES = {
    "norm": (lambda r, p: np.linalg.norm(r) ** 2, ONES),
    "scaled": (lambda r, p: (np.linalg.norm(r) / p) ** 2, ONES / 4),
    "factors on both sides": (lambda r, p: -(p * np.linalg.norm(r)) * (np.linalg.norm(r) / 4), -ONES / 2),
    "abs": (lambda r, p: np.sum(np.square(WEIGHTS * np.abs(r))), WEIGHTS**2),
    "complex": (lambda r, p: np.sum(np.abs((3 + 4j) * r) ** 2), 25 * ONES),
    "hypot": (lambda r, p: math.hypot(r[0], r[1]) ** 2 + np.sum(np.hypot(r[2:], 0.0) ** 2), ONES),
    "dot": (lambda r, p: np.abs(r) @ (WEIGHTS * np.abs(r)), WEIGHTS),
    "rows": (lambda r, p: np.sum(np.linalg.norm(r[:, None] * WEIGHTS, axis=1, keepdims=True) ** 2), 14 * ONES),
    "exponent from the data": (lambda r, p: np.sum(np.abs(r) ** p), ONES),
    "loop": (element_by_element, WEIGHTS),
    "branch": (in_a_branch, ONES / 2),
}


@pytest.mark.parametrize("name", SQUARES)
def test_slopes_and_curvature(name):
    function, weights = SQUARES[name]
    compiled = lg.jit(function, backend="reference")
    slopes, curvature = lg.value_and_grad(function, backend="reference"), lg.hessian(compiled)
    for r in (np.zeros(3), np.array([0.5, 0.0, -1.5])):
        value, gradient = slopes(r, 2.0)
        assert value == compiled(r, 2.0) == pytest.approx(function(r, 2.0))
        np.testing.assert_allclose(gradient, 2 * weights * r)
        np.testing.assert_allclose(curvature(r, 2.0), np.diag(2 * weights), atol=1e-12)


def test_a_fourth_power_has_its_fourth_derivative():
    derivative = lambda x: abs(x) ** 4 + abs(x) ** 6  # noqa: E731
    for _ in range(4):
        derivative = lg.grad(derivative, backend="reference")
    assert derivative(0.0) == 24


@pytest.mark.parametrize(
    "function",
    [
        lambda r, p: np.abs(r)[0] * np.abs(r)[2] * p,
        lambda r, p: np.sum(np.abs(r) * np.abs(r)[::-1]) * p,
        lambda r, p: (p * np.linalg.norm(r)) ** 2 + np.linalg.norm(r) ** p,
        lambda r, p: np.linalg.norm(r) * lg.stop_gradient(p * 0 + 2) * np.linalg.norm(r) * np.linalg.norm(r) / p,
    ],
)
def test_other_products_of_magnitudes_keep_their_slopes(function):
    r, p, step = np.array([0.5, 0.7, -1.5]), 2.0, 1e-6
    in_r, in_p = lg.grad(function, (0, 1), backend="reference")(r, p)
    expected = [(function(r + nudge, p) - function(r - nudge, p)) / (2 * step) for nudge in step * np.eye(3)]
    np.testing.assert_allclose(in_r, expected, rtol=1e-6, atol=1e-9)
    assert in_p == pytest.approx((function(r, p + step) - function(r, p - step)) / (2 * step))
