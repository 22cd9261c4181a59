"""Kernels that walk backwards, scatter, or work on complex numbers still go in vectors, up to their ragged ends."""

import numpy as np
import pytest
from plans import printed

import loopgrad as lg


def backwards(x, y):
    y = y.copy()
    y[::-1] += x * x[::-1]
    return y, x[::-1] @ y


def strided(x, y):
    table = np.zeros((len(x), 3))
    table[:, 1] = np.sin(x) * y
    return (table,)


def binned(x, y):
    return np.histogram(x, 7, (-0.8, 0.9), weights=y)


def phasors(x, y):
    z = np.exp(1j * x) / (y + 2j)
    return z[::-1] * np.where(x > 0, z, z.conj()), np.sum(z * z), np.abs(z), np.sqrt(z), z.astype(np.complex64) ** 2


@pytest.mark.parametrize("function", [backwards, strided, binned, phasors])
def test_they_give_numpys_result_at_any_length(function):
    compiled, random = lg.jit(function), np.random.default_rng(0)
    assert " width 1:" not in printed(function, *random.random((2, 200)), scheduled=True).replace("() width 1", "")
    for length in (39, 1, 2, 3, 4, 5, 0, 67):
        args = random.uniform(-1, 1, (2, length))
        for found, expected in zip(compiled(*args), function(*args), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1000 * np.finfo(expected.dtype).eps, strict=True)
