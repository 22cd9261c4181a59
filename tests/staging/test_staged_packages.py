"""Code that was not written to be compiled: that of other packages, their wrappers, and their habits."""

import collections
import colorsys
import contextlib
import fractions
import functools
import inspect
import math
import re
import statistics
import typing
import warnings

import numpy as np
import pytest
import scipy.spatial.distance
from cpython_oracle import assert_matches_cpython, ramp, same, wave

import loopgrad as lg
from loopgrad import passes
from loopgrad.passes import calls
from loopgrad.staging.interpreter import recursion


@same((0.2, 0.4, 0.9), (0.9, 0.1, 0.1), (0.5, 0.5, 0.5))
def test_the_standard_library_is_staged_from_its_source(red, green, blue):
    return colorsys.rgb_to_hls(red, green, blue)


@same((ramp(4), wave(4)))
def test_scipy_is_staged_from_its_source(u, v):
    return scipy.spatial.distance.chebyshev(u, v)


@same((2.0,))
def test_pure_calls_on_known_arguments_are_made_while_staging(x):
    nodes, weights = np.polynomial.laguerre.laggauss(5)
    order = int(re.fullmatch(r"order(\d+)", "order3").group(1))
    third = float(fractions.Fraction(1, 6) * 2)
    return typing.cast(float, x) ** order * third + weights @ np.cos(x * nodes) + statistics.median([1, 5, 2])


@functools.lru_cache(maxsize=8)
def cached_root(x):
    return math.sqrt(x)


@same((4.0,), (9.0,))
def test_a_cache_gives_way_to_its_function(x):
    return cached_root(x)


def test_numba_gives_way_to_its_functions(backend):
    numba = pytest.importorskip("numba")
    cube = numba.vectorize(lambda x: x**3 if x > 0 else 0.0)

    @numba.njit(parallel=True)
    def total(values):
        result = 0.0
        for k in numba.prange(len(values)):
            result += values[k]
        return result

    x = wave(5)
    value, slope = lg.value_and_grad(lambda x: total(cube(x)), backend=backend)(x)
    np.testing.assert_allclose(value, np.sum(np.maximum(x, 0) ** 3))
    np.testing.assert_allclose(slope, 3 * np.maximum(x, 0) ** 2)


def test_a_change_to_any_module_is_seen(monkeypatch):
    def turn(x):
        return x * math.tau

    compiled = lg.jit(turn, backend="reference")
    assert_matches_cpython(compiled, turn, (1.0,))
    monkeypatch.setattr(math, "tau", 6.0)
    assert compiled(1.0) == 6.0


@contextlib.contextmanager
def doubled(settings, log):
    before, settings["gain"] = settings["gain"], 2 * settings["gain"]
    try:
        yield settings["gain"]
        log.append(1.0)
    except ZeroDivisionError:
        log.append(2.0)
    finally:
        settings["gain"] = before


@same(*(({"gain": 1.5}, [0.0], x) for x in (3.0, 0.0, -1.0, 20.0, 200.0)))
def test_a_generator_manages_a_body_that_jumps_or_raises(settings, log, x):
    total = 0.0
    for k in range(3):
        with doubled(settings, log) as gain:
            if x < 0:
                break
            if x > 100:
                raise KeyError(k)
            total += gain / x
            if x > 10:
                return -total
    return total * settings["gain"]


@same((2.0,), (-2.0,), (0.0,))
def test_filters_for_warnings_are_followed(x):
    with warnings.catch_warnings():
        warnings.simplefilter("error", DeprecationWarning)
        warnings.filterwarnings("ignore", "zero")
        try:
            if x <= 0:
                warnings.warn("zero is old" if x == 0 else "negative", DeprecationWarning, stacklevel=2)
        except DeprecationWarning:
            return -1.0
    return x


def test_a_warning_meets_the_filters_of_the_caller():
    @lg.jit(backend="reference")
    def careful(x):
        try:
            warnings.warn(f"{x} is old", FutureWarning, stacklevel=2)
        except FutureWarning:
            return -x
        return x

    with pytest.warns(FutureWarning, match="2.0 is old"):
        assert careful(2.0) == 2.0
    with warnings.catch_warnings(action="error"):
        assert careful(2.0) == -2.0


def positive_arguments(function):
    @functools.wraps(function)
    def checked(*args, **kwargs):
        bound = inspect.signature(function).bind(*args, **kwargs)
        bound.apply_defaults()
        for name, value in bound.arguments.items():
            if not np.iterable(value) and value <= 0:
                raise ValueError(f"{name} of {function.__name__} is not positive")
        return function(*bound.args, **bound.kwargs)

    return checked


@positive_arguments
def pressure(moles, volume, temperature=273.0):
    return moles * 8.3 * temperature / volume


@same((1.0, 2.0), (1.0, -2.0))
def test_arguments_are_validated_through_their_signature(moles, volume):
    inner = positive_arguments(lambda first, second=2.0: first * second)
    return pressure(moles, volume=volume), inner(moles), tuple(inspect.signature(inner).parameters)


@same((2.0,), (-2.0,))
def test_a_function_has_attributes_and_an_identity(x):
    def event(t):
        return t - 1

    event.terminal = x > 0
    chosen = event if x > 0 else pressure
    return event.terminal, hasattr(event, "direction"), chosen is event, chosen in (cached_root, pressure)


def test_an_attribute_of_a_real_function_is_written_back():
    def counted(x):
        counted.calls += 1
        return x

    counted.calls = 0
    compiled = lg.jit(counted, backend="reference")
    assert [compiled(1.0), compiled(2.0), counted.calls] == [1.0, 2.0, 2]


UNITS = {name: 10.0**power for power, name in enumerate("One Ten Hecto Kilo A B Mega C D Giga".split())}  # noqa: SIM905


@same((2.0,))
def test_names_are_looked_up_through_generators(x):
    spellings = dict(zip((name.lower() for name in UNITS), (name for name in UNITS), strict=True))
    return x * UNITS[spellings["kilo"]]


@same((ramp(2),))
def test_an_array_of_none_is_a_placeholder(x):
    last = np.atleast_2d(np.array([None] * len(x))).T
    shape, last = last.shape, x
    return shape, last


@same((np.zeros(2),))
def test_seterr_is_set_and_restored(x):
    before = np.seterr(divide="warn")
    during, result = np.geterr(), np.log(x + 1)
    np.seterr(**before)
    return result, during["divide"], np.geterr() == before


generated = {}
exec("def parse(shape, loc=0.0, scale=1.0):\n    return (shape,), loc, scale", generated)


@same((2.0,))
def test_a_generated_function_rearranges_its_arguments(x):
    return generated["parse"](x, scale=3 * x)


@same((2.0,))
def test_a_named_tuple_is_defined_inside(x):
    return collections.namedtuple("Pair", ("low", "high"))(x, high=2 * x).high


def test_a_large_helper_with_many_callers_is_compiled_once(backend, monkeypatch):
    monkeypatch.setattr(recursion, "LARGE_CALL", 5)
    monkeypatch.setattr(recursion, "LARGE_TOTAL", 15)
    monkeypatch.setattr(calls, "MOST_REPEATED_OPS", 10)

    def helper(x, power):
        return math.tanh(x) ** power + x / (1 + x * x) if x > 0 else x * x * power

    def solve(x):
        total = helper(x, 2) + helper(-x, 3)
        while total < 50:
            total += helper(total, 1) * helper(-x, 2)
        return total

    graph = passes.finalize(lg.trace(solve, 1.5))
    assert str(graph).count("tanh") == 1
    value, slope = lg.value_and_grad(solve, backend=backend)(1.5)
    assert value == pytest.approx(solve(1.5))
    assert slope == pytest.approx((solve(1.5 + 1e-6) - solve(1.5 - 1e-6)) / 2e-6)


def test_a_stencil_within_a_generalized_ufunc(backend):
    numba = pytest.importorskip("numba")
    bend = numba.stencil(lambda x: x[-1] - 2 * x[0] + x[2] ** 2, cval=1.0)

    @numba.guvectorize(["void(f8[:], f8, f8[:], f8[:])"], "(n),()->(n),()", forceobj=True)
    def bends(x, gain, out, total):
        out[:] = gain * bend(x)
        total[0] = out.sum()

    def program(x):
        return bends(x, 2)

    assert_matches_cpython(lg.jit(program, backend=backend), program, (wave(2, 6),))


def log_ratio(x, y):
    with np.errstate(divide="raise", invalid="raise"):
        ratio = x / y
        with np.errstate(divide="ignore"):
            logs = np.log(ratio)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return logs, np.sqrt(y), np.errstate(all="raise")(np.exp)(-y)


def test_a_floating_point_error_is_refused_only_if_there_may_be_one():
    compiled, x = lg.jit(log_ratio, backend="reference"), np.array([0.0, 2.0])
    assert_matches_cpython(compiled, log_ratio, (x, np.ones(2)))
    for sign, y, line in ((1, [1.0, 0.0], "x / y"), (-1, [-1.0, -1.0], "np.sqrt"), (1, [1.0, 900.0], "np.exp")):
        with pytest.raises((FloatingPointError, RuntimeWarning)):
            log_ratio(sign * x, np.array(y))
        with pytest.raises(lg.UnsupportedError, match=f"(?s){line}.*told to raise"):
            compiled(sign * x, np.array(y))


def test_a_result_of_scipys_is_a_tuple_with_attributes():
    from scipy import stats

    def fit(x):
        line = stats.linregress(x, x**2) if x[0] > 0 else stats.linregress(x, x**3)
        return tuple(line), line.intercept_stderr, stats.pearsonr(x, x**2).statistic

    assert_matches_cpython(lg.jit(fit, backend="reference"), fit, (wave(5),))


@same((1.5,), (-1.5,))
def test_locals_and_globals(x):
    scale = 2
    if x > 0:
        shift = 3.0
    return dict(locals()), globals()["np"].sin(x)


class Spring:
    def __init__(self, stiffness, rest=0.0):
        self.stiffness = stiffness


@same((1.5,))
def test_a_method_is_told_from_a_partial_function(x):
    start, partial = Spring(x).__init__, functools.partial(Spring, x)
    kinds = [(inspect.ismethod(each), isinstance(each, functools.partial)) for each in (start, partial)]
    names = inspect.getfullargspec(start).args, list(inspect.signature(start).parameters), start.__name__
    return kinds, names, start.__self__.stiffness, partial.args
