"""SciPy's root finders, minimisers and integrators: values against SciPy, and derivatives against closed forms."""

import math
import warnings

import numpy as np
import pytest
from corpora import assert_same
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
    "simplex": lambda a: optimize.minimize(lambda x: x**4 / 4 - a * x, 1.0, method="Nelder-Mead", tol=1e-9).x[0],
    "fixed point": lambda a: optimize.fixed_point(lambda x: np.sqrt(a / x), 1.0) + 0,
    "fit": lambda a: optimize.curve_fit(lambda t, x: t * x**3, [1.0, 2.0], [a + 0.02, 2 * a - 0.01])[0][0],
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


def test_a_fit_at_a_bound_moves_with_the_bound():
    def fitted(high, centre):
        return optimize.least_squares(lambda x: [x[0] - centre, x[1] - x[0] ** 2], [0.5, 0], bounds=(-9, [high, 9])).x[
            1
        ]

    assert lg.grad(fitted, (0, 1), backend="reference")(1.0, 3.0) == pytest.approx((2, 0), abs=1e-6)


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
    with pytest.raises(lg.UnsupportedError, match="`weight`"):
        compiled(lambda a: integrate.quad(math.exp, 0, a, weight="cauchy", wvar=0.5))(1.0)
    with pytest.raises(lg.UnsupportedError, match="mxordn"):
        compiled(lambda a: integrate.odeint(np.subtract, a, [0, 1], mxordn=3))(1.0)
    with pytest.raises(lg.UnsupportedError, match="krylov"):
        compiled(lambda a: optimize.root(np.sin, a, method="krylov").x)(1.0)


# Each with its value and its slope.
INTEGRALS = {
    "smooth": (lambda p: integrate.quad(lambda x: math.cos(p * x), 0, 9)[0], lambda p: np.sin(9 * p) / p),
    "wave": (lambda p: integrate.quad(lambda x: 1, 0, 9, weight="cos", wvar=p)[0], lambda p: np.sin(9 * p) / p),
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
    value, slope = lg.value_and_grad(f, backend="native" if name == "power" else "reference")(p)
    assert value == pytest.approx(exact(p), rel=2e-8, abs=2e-8)
    assert slope == pytest.approx(exact(p + 1e-20j).imag / 1e-20, rel=1e-6)


def predators(t, y, rate):
    return [rate * y[0] - y[0] * y[1], y[0] * y[1] - 3 * y[1]]


def rises(t, y, rate):
    """It is zero at the start, so even an empty span is interpolated."""
    return y[1] - 2


@pytest.mark.parametrize("method", ["RK23", "DOP853", "Radau", "BDF"])
def test_a_method_of_scipys_takes_its_own_steps(method):
    def steps(rate, end):
        solution = integrate.solve_ivp(predators, (0, end), [4.0, 2.0], method, args=(rate,), events=rises)
        return solution.t, solution.y, solution.t_events

    ours = compiled(steps)
    for end in (2.0, 0.0):
        assert_same(ours(1.5, end), steps(1.5, end), rtol=1e-7)


def decay(t, y, rate):
    return [-rate * y[0], 50 * (y[0] - y[1])]


def falls_to_half(t, y, rate):
    return y[0] - 0.5


falls_to_half.terminal = True


@pytest.mark.parametrize("method", ["RK45", "LSODA"])
def test_samples_dense_output_and_event_times_differentiate(method):
    def observed(rate):
        events = [lambda t, y, rate: y[0] - 0.7, falls_to_half]
        options = {"t_eval": [0.1, 0.2], "dense_output": True, "events": events, "rtol": 1e-8, "atol": 1e-10}
        solution = integrate.solve_ivp(decay, (0, 5), [1.0, 1.0], method, args=(rate,), **options)
        ends = solution.t_events[1][0] + solution.y_events[0][0, 0]
        return solution.y[0, 1] + solution.sol(np.array([0.3, 0.05]))[0, 0] + ends

    value, slope = lg.value_and_grad(observed, backend="reference")(2.0)
    assert value == pytest.approx(math.exp(-0.4) + math.exp(-0.6) + math.log(2) / 2 + 0.7, rel=1e-6)
    assert slope == pytest.approx(-0.2 * math.exp(-0.4) - 0.3 * math.exp(-0.6) - math.log(2) / 4, rel=1e-5)


def test_a_stiff_method_keeps_to_a_sparse_pattern():
    def cooled(rate):
        def slopes(t, u):
            return rate * np.diff(u, 2, prepend=0, append=0)

        pattern = np.eye(6, k=-1) + np.eye(6) + np.eye(6, k=1)
        solution = integrate.solve_ivp(slopes, (0, 0.1), np.arange(6.0), "BDF", jac_sparsity=pattern)
        return solution.y, solution.njev

    assert_same(compiled(cooled)(50.0), cooled(50.0), rtol=1e-6)


def test_odeint_turns_implicit_where_the_problem_is_stiff():
    def last(rate, end):
        def slopes(y, t):
            return -rate * y[0], 1e9 * (y[0] - y[1])

        states, report = integrate.odeint(slopes, [1, 0], [0, 0, 0.5, 0.5, end], full_output=True)
        return states[-2:, 1].sum(), report["mused"][-1]

    (value, method), slopes = lg.value_and_grad(last, (0, 1), has_aux=True)(2.0, 1.0)
    assert (value, method) == pytest.approx((math.exp(-1) + math.exp(-2), 2), rel=1e-7)
    assert slopes == pytest.approx((-0.5 * math.exp(-1) - math.exp(-2), -2 * math.exp(-2)), rel=1e-6)


def test_odeint_with_a_band_stops_at_critical_times_and_gives_up_as_scipys_does():
    def heated(most):
        def slopes(u, t):
            return 1e4 * np.diff(u, 2, prepend=u[0], append=u[-1]) + np.arange(5) * (50 < t <= 50.01)

        return integrate.odeint(slopes, np.zeros(5), [0, 99], ml=1, mu=1, tcrit=[50, 50.01], mxstep=most)[-1]

    ours = compiled(heated)
    np.testing.assert_allclose(ours(500), 0.02, rtol=1e-6)
    with pytest.warns(integrate.ODEintWarning):
        ours(1)
