"""Derivatives of integrals and initial value problems, where the steps that suit the value do not suit them."""

import math

import numpy as np
import pytest
from scipy import special
from scipy.integrate import odeint, quad, solve_ivp

import loopgrad as lg


def slopes(t, y, force, case):
    """The second component moves slowly. The first is at rest while the force is zero, or comes to rest."""
    first = [force - 50 * y[0], force * np.cos(5 * t), force - 7 * y[0] + (t > 2.9), force * np.sin(9 * t) - 30 * y[0]]
    return [np.array(first)[case], -0.1 * y[1]]


# For each case the start, and the slopes of the state at t = 3 by the force and by the start.
RESTING = [
    (0.0, 1 / 50, 0),
    (0.0, math.sin(15) / 5, 1),
    (0.0, 1 / 7, 0),
    (1.0, (30 * math.sin(27) - 9 * math.cos(27)) / 981, 0),
]


@pytest.mark.parametrize("method", ["RK45", "DOP853", "Radau", "BDF", "odeint"])
def test_a_component_at_rest_has_its_slopes(method):
    def last(force, start, case):
        if method == "odeint":
            return odeint(slopes, [start, 1], [0, 3], (force, case), rtol=1e-4, atol=1e-6, tfirst=True)[-1, 0]
        return solve_ivp(slopes, (0, 3), [start, 1], method, args=(force, case), rtol=1e-4, atol=1e-6).y[0, -1]

    gradient = lg.grad(last, (0, 1), backend="reference" if method in ("Radau", "BDF") else "native")
    for case, (start, *exact) in enumerate(RESTING[:3] if method in ("Radau", "BDF") else RESTING):
        assert gradient(0.0, start, np.array(case)) == pytest.approx(exact, rel=2e-2, abs=1e-4)


def settling(force, **options):
    return solve_ivp(lambda t, y: force - 20 * y, (0, 1), [0.0], **options).y[0]


def test_every_kind_of_derivative_controls_its_steps():
    def last(force):
        return settling(force)[-1]

    assert lg.jvp(last, (0.0,), (1.0,))[1] == pytest.approx(0.05, rel=1e-2)
    assert lg.grad(lg.grad(lambda p: last(p * p)), backend="reference")(0.0) == pytest.approx(0.1, rel=1e-2)
    assert lg.jacobian(settling)(0.0)[-1] == pytest.approx(0.05, rel=1e-2)


def test_steps_that_suit_the_derivative_stay_as_they_are():
    def decayed(rate):
        solution = solve_ivp(lambda t, y: [-rate * y[0], y[0] - y[1] / 2], (0, 10), [1.0, 0.0], rtol=1e-6)
        return solution.y[1, -1], (solution.t, solution.nfev)

    (value, (times, calls)), _ = lg.value_and_grad(decayed, has_aux=True, backend="reference")(1.0)
    plain, (plain_times, plain_calls) = decayed(1.0)
    assert (value, *times, calls) == pytest.approx((plain, *plain_times, plain_calls), rel=1e-9)


def test_a_rule_with_no_forward_mode_does_not_stop_the_control():
    damp = lg.external(lambda x: -20 * x, like=lambda x: x)
    damped = lg.custom_vjp(lambda x: damp(x))
    damped.defvjp(lambda x: (damp(x), None), lambda _, cotangent: (damp(cotangent),))

    def last(forces):
        force = damped(forces).sum()
        return solve_ivp(lambda t, y: force + damped(y), (0, 1), [0.0]).y[0, -1]

    np.testing.assert_allclose(lg.grad(last, backend="reference")(np.zeros(40)), -1, rtol=1e-2)


def test_a_derivative_that_cannot_be_controlled_comes_with_a_warning():
    with pytest.warns(RuntimeWarning, match="cannot be controlled"):
        lg.grad(lambda p: settling(np.sqrt(p))[-1], backend="reference")(0.0)


@pytest.mark.parametrize("method", ["RK45", "LSODA"])
def test_the_ends_of_a_span_have_slopes_of_two_orders(method):
    def grown(ends):
        return solve_ivp(lambda t, y: [t * y[0], t > 0.7], ends, [1, 0], method, rtol=1e-6, atol=1e-8).y[:, -1].sum()

    def slopes_of(ends):
        return lg.jvp(lg.grad(grown), (ends,), (np.array([1.0, 2.0]),))

    compiled = lg.jit(slopes_of, backend="reference")
    first, second = compiled(np.array([0.5, 1.0]))
    growth = math.exp(0.375)
    assert (*first, *second) == pytest.approx((-growth / 2, growth + 1, -1.75 * growth, 3.5 * growth), rel=1e-4)
    assert compiled(np.array([0.5, 0.5]))[0] == pytest.approx((-0.5, 0.5))


def test_odeint_gathers_speed_after_a_jump_that_took_its_shortest_steps():
    def last(force):
        return odeint(lambda y, t: force + (t > 9.5) - 7 * y, [0.0], [0, 10], rtol=1e-10, atol=1e-14)[-1, 0]

    assert lg.jit(last)(0.0) == pytest.approx(-math.expm1(-3.5) / 7, rel=1e-8)


def integrand(x, p, case):
    if case < 5:
        return np.array([p * math.cos(40 * x), x**p, math.sin(30 * x), x > 0.3, math.exp(-x) * (x < 3)])[case]
    if case == 5:
        return max(x - p, 0) * math.exp(-x * x / 2)
    return (p - x) ** -0.75 if case == 6 else math.log(p - x)


# For each case the parameter and the ends, a change of those three, and the slope along it.
INTEGRALS = {
    "zero": ((0, 0, 3), (1, 0, 0), math.sin(120) / 40),
    "flat": ((0, 0, 1), (1, 0, 0), -1),
    "odd about the middle": ((0, 0, 2 * math.pi), (0, 0, 1), 0),
    "a jump": ((0, 0, 1), (0, 0, 1), 1),
    "a jump in a tail": ((0, 1, np.inf), (0, 1, 0), -1 / math.e),
    "a kink": ((0.37, -np.inf, np.inf), (1, 0, 0), -special.ndtr(-0.37) * math.sqrt(2 * math.pi)),
    "a singular end": ((2, 0, 2), (1, 0, 1), 2**-0.75),
    "a logarithmic end": ((2, 0, 2), (1, 0, 1), math.log(2)),
}


def test_an_integral_is_refined_for_its_slope():
    def area(move, point, change, case):
        p, low, high = point + move * change
        return quad(integrand, low, high, (p, case))[0]

    gradient = lg.value_and_grad(area)
    for case, (name, (point, change, slope)) in enumerate(INTEGRALS.items()):
        args = 0.0, np.array(point, float), np.array(change, float), np.array(case)
        assert gradient(*args) == pytest.approx((area(*args), slope), rel=2e-6, abs=1e-8), name
