"""Code that was not written to be compiled: that of other packages, their wrappers, and their habits."""

import colorsys
import fractions
import functools
import math
import re
import statistics
import typing

import numpy as np
import pytest
import scipy.spatial.distance
from cpython_oracle import assert_matches_cpython, ramp, same, wave

import loopgrad as lg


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
