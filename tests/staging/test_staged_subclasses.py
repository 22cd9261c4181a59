"""Classes that derive from `float`, `list` and NumPy's array, against CPython."""

import math

import numpy as np
import pytest
from cpython_oracle import assert_matches_cpython, wave

import loopgrad as lg


class Measured(np.ndarray):
    def __new__(cls, values, unit):
        made = np.asarray(values, float).view(cls)
        made.unit = unit
        return made

    def __array_finalize__(self, template):
        self.unit = getattr(template, "unit", None)


class Named(float):
    def __new__(cls, value, name):
        made = super().__new__(cls, value)
        made.name = name
        return made

    def __add__(self, other):
        return Named(float.__add__(self, other), self.name)


class Totalled(list):
    def total(self):
        return sum(self)


def described(*results):
    return [(type(each).__name__, getattr(each, "unit", 0), np.asarray(each)) for each in results]


def results_keep_or_lose_the_class(m):
    v = Measured(m, "kg")
    kept = (v + 1, m * v, m[0, 0] * v, -v, v[1:], v.T, v.sum(), np.sin(v), v @ v, np.linalg.inv(v), np.mean(v, 0))
    lost = (v[0, 0], m.dot(v), np.asarray(v), np.where(v > 0, v, 0), np.vstack([v, v]), np.linalg.norm(v), v.argmax())
    return described(*kept, *lost, np.asanyarray(v), np.zeros_like(v), *v)


def an_array_is_changed_and_carried(m):
    v = same = Measured(m, "kg")
    v *= 2
    v[0] = 1.0
    is_same = v is same
    while abs(v).sum() > 1:
        v = v / 2
    return v, is_same, described(v)


def matrices(m):
    a = np.matrix(m)
    return described(a * a, m * a, a.I, a[:, 1], a[0, 1], a.sum(0), a**2, a.A1, np.hstack([a, a]))


def masks(m):
    a = np.ma.masked_less(m, 0.0)
    a[0, 0] = np.ma.masked
    a += 1
    return a.mean(0).filled(0.0), a.min(), np.mean(a=a), np.ma.log(a - 2).mask, a.compressed(), a[0, 0] is np.ma.masked


def numbers_and_lists(m):
    x, items = Named(m[0, 0], "x"), Totalled(m[0])
    while x < 5:
        x = x + 1
    items += [1.0]
    items[0] = float(x)
    return x, x.name, 1 + x, m * x, math.sin(x), f"{x:.1f}", items, items.total(), np.array(items), items[1:]


@pytest.mark.parametrize(
    "program", [results_keep_or_lose_the_class, an_array_is_changed_and_carried, matrices, masks, numbers_and_lists]
)
def test_a_program_does_what_cpython_does(program):
    assert_matches_cpython(lg.jit(program, backend="reference"), program, (wave(3, 3),))


def test_an_array_from_outside_is_changed_and_differentiated():
    def spread(readings, gain):
        readings *= gain
        return readings.var()

    readings = np.ma.array([1.0, 9.0, 3.0], mask=[0, 1, 0])
    by_reading, by_gain = lg.grad(spread, (0, 1))(readings, 2.0)
    assert (by_reading.tolist(), by_gain) == ([-4.0, 0.0, 4.0], 4.0)
    assert lg.jit(spread)(readings, 2.0) == 4.0
    assert readings.tolist() == [2.0, None, 6.0]
