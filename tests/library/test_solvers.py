"""SciPy's root finders, minimisers and integrators: values against SciPy, and derivatives against closed forms."""

import math
import warnings

import numpy as np
import pytest
from scipy import integrate, optimize

import loopgrad as lg


def compiled(f):
    return lg.jit(f, backend="reference")


def outcome(f, *args):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            return f(*args), [each.category for each in caught if "encountered" not in str(each.message)]
        except (ValueError, RuntimeError, TypeError) as error:
            return type(error), []


def cube_and_slope(x, a):
    return x**3 - a, 3 * x**2


CUBE_ROOTS = {
    "brentq": lambda a: optimize.brentq(lambda x: x**3 - a, 0, 5),
    "bisect": lambda a: optimize.bisect(lambda x, a: x**3 - a, 5.0, 0.0, args=(a,), full_output=True)[1].root,
    "secant": lambda a: optimize.newton(lambda x: x**3 - a, 1.0),
    "newton": lambda a: optimize.newton(lambda x: x**3 - a, a, lambda x: 3 * x**2),
    "newton on an array": lambda a: optimize.newton(lambda x: x**3 - a * np.array([1.0, 5.0]), np.ones(2))[0],
    "bracket": lambda a: optimize.root_scalar(lambda x: x**3 - a, bracket=[0, 5]).root,
    "start": lambda a: optimize.root_scalar(lambda x: x**3 - a, x0=1.0).root,
    "pair": lambda a: optimize.root_scalar(cube_and_slope, args=(a,), x0=1.0, fprime=True).root,
    "fsolve": lambda a: optimize.fsolve(lambda v: [v[0] * v[1] - a, v[1] - v[0] ** 2], [1.0, 1.0])[0],
    "root": lambda a: optimize.root(lambda v, a: v**3 - a, 1.0, args=(a,), jac=lambda v, a: 3 * v**2).x[0],
    "minimum": lambda a: optimize.minimize_scalar(lambda x: x**4 / 4 - a * x).x,
    "bounded minimum": lambda a: optimize.minimize_scalar(lambda x: x**4 / 4 - a * x, bounds=(0, 4)).x,
}


@pytest.mark.parametrize("name", CUBE_ROOTS)
def test_a_root_has_implicit_derivatives_of_two_orders(name):
    f, a = CUBE_ROOTS[name], 2.5
    slope, curvature = lg.value_and_grad(lg.grad(f), backend="reference")(a)
    assert compiled(f)(a) == pytest.approx(f(a), rel=1e-8)
    assert (slope, curvature) == pytest.approx((a ** (-2 / 3) / 3, -2 / 9 * a ** (-5 / 3)), rel=2e-5)


def test_a_minimum_at_a_bound_moves_with_the_bound():
    def least(high, centre):
        return optimize.minimize_scalar(lambda x: (x - centre) ** 2, bounds=(0, high)).fun

    assert lg.grad(least, (0, 1), backend="reference")(1.0, 3.0) == pytest.approx((-4, 4), rel=1e-4)


def test_a_callback_may_keep_count_under_a_gradient():
    def root(a):
        seen = []

        def residual(x):
            seen.append(x)
            return math.sqrt(x) - a

        try:
            return optimize.brentq(residual, 0.0, 100.0) + 0 * len(seen)
        except ValueError:
            return a

    gradient = lg.grad(root)
    assert (gradient(3.0), gradient(11.0)) == pytest.approx((6.0, 1.0))


FAILURES = {
    "one sign": lambda a: optimize.brentq(lambda x: x * x + a, -1, 1),
    "too few trips": lambda a: optimize.brentq(lambda x: math.exp(x) - a, -9, 9, maxiter=2),
    "quietly": lambda a: optimize.bisect(lambda x: x - a, -9, 9, maxiter=2, full_output=True, disp=False)[1].flag,
    "nan": lambda a: optimize.brentq(lambda x: np.log(x - a), 0, 9),
    "nan, quietly": lambda a: optimize.root_scalar(lambda x: np.log(x - a), bracket=(0, 9)).converged,
    "newton": lambda a: optimize.newton(lambda x: x * x + a, 0.3, lambda x: 2 * x),
    "fsolve": lambda a: len(optimize.fsolve(lambda x: x * x + a, 0.3)),
    "root": lambda a: optimize.root(lambda x: x * x + a, 0.3).success,
    "shape": lambda a: optimize.fsolve(lambda x: [x[0], a], [0.3, 1.0, 2.0]),
    "quad": lambda a: len(integrate.quad(lambda x: math.sin(a / x) / x, 0, 1)),
    "blow-up": lambda a: integrate.solve_ivp(lambda t, y: y * y, (0, 9), [a]).message,
}


@pytest.mark.parametrize("name", FAILURES)
def test_a_solver_fails_as_scipys_does(name):
    assert outcome(compiled(FAILURES[name]), 2.0) == outcome(FAILURES[name], 2.0)


def test_a_search_that_failed_has_no_slope():
    assert math.isnan(lg.grad(lambda a: optimize.root(lambda x: x * x + a, 0.3).x[0], backend="reference")(2.0))


def test_an_option_that_is_not_honoured_is_refused_by_name():
    with pytest.raises(lg.UnsupportedError, match="weight"):
        compiled(lambda a: integrate.quad(math.exp, 0, a, weight="sin", wvar=2))(1.0)
    with pytest.raises(lg.UnsupportedError, match="krylov"):
        compiled(lambda a: optimize.root(np.sin, a, method="krylov").x)(1.0)


# Each with its value and its slope.
INTEGRALS = {
    "smooth": (lambda p: integrate.quad(lambda x: math.cos(p * x), 0, 9)[0], lambda p: np.sin(9 * p) / p),
    "ends": (lambda p: integrate.quad(math.exp, 3 * p, p)[0], lambda p: np.exp(p) - np.exp(3 * p)),
    "empty": (lambda p: integrate.quad(math.exp, 0.75, p)[0], lambda p: np.exp(p) - np.exp(0.75)),
    "power": (lambda p: integrate.quad(lambda x: (1 - x) ** -p, 0, 1)[0], lambda p: 1 / (1 - p)),
    "both ends": (lambda p: integrate.quad(lambda x: (p * p - x * x) ** -0.5, -p, p)[0] * p, lambda p: np.pi * p),
    "logarithm": (lambda p: integrate.quad(lambda x: math.log(x) * x**-p, 0, 1)[0], lambda p: -1 / (1 - p) ** 2),
    "tail": (lambda p: integrate.quad(lambda x, k: x**-k, p, np.inf, (2.5,))[0], lambda p: p**-1.5 / 1.5),
    "line": (lambda p: integrate.quad(lambda x: np.exp(-p * x * x), -np.inf, np.inf)[0], lambda p: (np.pi / p) ** 0.5),
    "kink": (lambda p: integrate.quad(lambda x: abs(x - p), 0, 1, points=[p])[0], lambda p: p * p - p + 0.5),
    "nested": (lambda p: integrate.dblquad(lambda y, x: p * x * y, 0, 1, 0, lambda x: p * x)[0], lambda p: p**3 / 8),
}


@pytest.mark.parametrize("name", INTEGRALS)
def test_an_integral_and_its_slope(name):
    (f, exact), p = INTEGRALS[name], 0.75
    value, slope = lg.value_and_grad(f, backend="native" if name in ("power", "nested") else "reference")(p)
    assert value == pytest.approx(exact(p), rel=2e-8, abs=2e-8)
    assert slope == pytest.approx(exact(p + 1e-20j).imag / 1e-20, rel=1e-6)


def predators(t, y, rate):
    return [rate * y[0] - y[0] * y[1], y[0] * y[1] - 3 * y[1]]


@pytest.mark.parametrize("method", ["RK23", "RK45", "DOP853"])
def test_an_explicit_method_takes_scipys_own_steps(method):
    def steps(rate):
        solution = integrate.solve_ivp(predators, (0, 2), [4.0, 2.0], method, args=(rate,))
        return solution.t, solution.y, solution.nfev

    for ours, theirs in zip(compiled(steps)(1.5), steps(1.5), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9)


def decay(t, y, rate):
    return [-rate * y[0], 1000 * (y[0] - y[1])]


def falls_to_half(t, y, rate):
    return y[0] - 0.5


falls_to_half.terminal = True


@pytest.mark.parametrize("method", ["RK45", "LSODA"])
def test_samples_dense_output_and_event_times_differentiate(method):
    def observed(rate):
        options = {"t_eval": [0.1, 0.2], "dense_output": True, "events": falls_to_half, "rtol": 1e-8, "atol": 1e-10}
        solution = integrate.solve_ivp(decay, (0, 5), [1.0, 1.0], method, args=(rate,), **options)
        return solution.y[0, 1] + solution.sol(np.array([0.3, 0.05]))[0, 0] + solution.t_events[0][0]

    value, slope = lg.value_and_grad(observed, backend="native" if method == "RK45" else "reference")(2.0)
    assert value == pytest.approx(math.exp(-0.4) + math.exp(-0.6) + math.log(2) / 2, rel=1e-6)
    assert slope == pytest.approx(-0.2 * math.exp(-0.4) - 0.3 * math.exp(-0.6) - math.log(2) / 4, rel=1e-5)


def test_odeint_turns_implicit_where_the_problem_is_stiff():
    def last(rate):
        def slopes(y, t):
            return -rate * y[0], 1e9 * (y[0] - y[1])

        return integrate.odeint(slopes, [1, 0], [0, 0, 0.5, 0.5, 1])[-2:, 1].sum()

    expected = math.exp(-1) + math.exp(-2), -0.5 * math.exp(-1) - math.exp(-2)
    assert lg.value_and_grad(last, backend="reference")(2.0) == pytest.approx(expected, rel=1e-6)
