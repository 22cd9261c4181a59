"""`custom_vjp` and `fixed_point`, against closed forms."""

import math

import numpy as np
import pytest

import loopgrad as lg


@lg.custom_vjp
def softplus(x, sharpness=1.0):
    return np.log(1 + np.exp(sharpness * x)) / sharpness


def softplus_forward(x, sharpness):
    return softplus(x, sharpness), 1 / (1 + np.exp(-sharpness * x))


softplus.defvjp(softplus_forward, lambda slope, cotangent: (cotangent * slope, None))


@lg.custom_vjp
def clipped(x):
    return x


clipped.defvjp(lambda x: (x, None), lambda _, cotangent: (np.clip(cotangent, -1.0, 1.0),))


def test_the_given_rule_replaces_the_derived_one(backend):
    assert lg.grad(softplus, (0, 1), backend=backend)(1000.0, 1.0) == (1.0, 0.0)
    assert lg.jit(lambda x: softplus(x), backend=backend)(0.0) == pytest.approx(softplus(0.0))


@pytest.mark.parametrize("memory_limit", [None, 2**12])
def test_a_rule_that_is_not_linear_acts_in_every_trip(backend, memory_limit):
    def growth(x, trips):
        for _ in range(trips):
            x = 3 * clipped(x)
        return 0.5 * x

    gradient = lg.grad(growth, backend=backend, memory_limit=memory_limit)
    assert [gradient(1.0, trips) for trips in (0, 1, 20)] == [0.5, 1.0, 1.0]


def test_a_rule_that_is_not_linear_sees_the_true_cotangent_in_a_sum():
    def total(x):
        result = 0.0
        for value in x:
            result += clipped(value)
        return 7 * result

    np.testing.assert_array_equal(lg.grad(total)(np.ones(30)), np.ones(30))


def test_a_given_rule_serves_forward_mode_and_higher_orders():
    slope = 1 / (1 + math.exp(-0.3))
    assert lg.jvp(softplus, (0.3,), (2.0,))[1] == pytest.approx(2 * slope)
    assert lg.hessian(softplus)(0.3) == pytest.approx(slope * (1 - slope))
    assert lg.grad(lg.grad(softplus))(0.3) == pytest.approx(slope * (1 - slope))


def test_a_rule_is_not_trusted_for_what_the_function_closes_over():
    def outer(scale):
        scaled = lg.custom_vjp(lambda x: scale * x)
        scaled.defvjp(lambda x: (scale * x, None), lambda _, cotangent: (scale * cotangent,))
        return scaled(scale)

    with pytest.raises(lg.UnsupportedError):
        lg.grad(outer)(2.0)


def square_root(a):
    return lg.fixed_point(lambda x, a: x - 0.2 * (x * x - a), 1.0, a)


def test_a_fixed_point_has_derivatives_of_every_order_even_at_its_start(backend):
    function = square_root
    for expected in (0.5, -0.25, 0.375):
        function = lg.grad(function, backend=backend)
        assert function(1.0) == pytest.approx(expected)
    assert square_root(2.0) == pytest.approx(math.sqrt(2))


def test_the_curvature_at_a_minimum_where_the_cotangent_is_zero():
    assert lg.hessian(lambda a: (square_root(a) - 1) ** 2)(1.0) == pytest.approx(0.5)


def test_a_fixed_point_is_differentiated_in_what_its_step_closes_over():
    rng = np.random.default_rng(0)
    matrix, b = 0.1 * rng.random((6, 6)), rng.random(6)

    def solve(b, matrix):
        return lg.fixed_point(lambda x: matrix @ x + b, np.zeros(len(b)))

    inverse = np.linalg.inv(np.eye(6) - matrix)
    np.testing.assert_allclose(lg.jacobian(solve)(b, matrix), inverse)
    np.testing.assert_allclose(lg.grad(lambda a: solve(b, a).sum())(matrix), np.outer(inverse.sum(0), inverse @ b))


def test_a_fixed_point_stores_nothing():
    assert "append" not in str(lg.trace(lg.grad(square_root), 2.0))


def test_a_step_that_does_not_converge_raises():
    with pytest.raises(RuntimeError, match="did not converge: after 50 iterations"):
        lg.fixed_point(lambda x: 1 - x, 0.0, max_iterations=50)
