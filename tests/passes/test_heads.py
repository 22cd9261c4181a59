"""The heads of trips run in lanes, ahead of tails that cannot."""

import math

import numpy as np
import pytest

import loopgrad as lg
from loopgrad import passes
from loopgrad.passes.simd import Vectorizer
from loopgrad.passes.simd.heads import Head
from loopgrad.target import host


def smoothed_roots(out, x):
    level = 0.0
    for i in range(len(x)):
        root = x[i]
        while abs(math.exp(root) + root - math.log(x[i])) > 1e-10:
            root -= (math.exp(root) + root - math.log(x[i])) / (math.exp(root) + 1)
        level = 0.9 * level + root
        out[i] = level
    return level


def turning_points(out, x):
    for i in range(len(x)):
        angle, speed, turns = math.sqrt(x[i]), 0.0, []
        for _ in range(int(40 * x[i])):
            before, speed = speed, 0.98 * speed - 0.2 * math.sin(angle)
            angle += speed
            if before * speed < 0:
                turns.append(angle)
        out[i] = np.abs(np.array(turns)).sum() + len(turns)
    return out[0]


def outcome(f, x, room):
    out = np.zeros(room)
    try:
        return f(out, x), out
    except (ValueError, IndexError) as error:
        return type(error), out


@pytest.mark.parametrize("f", [smoothed_roots, turning_points])
def test_results_and_errors_are_those_of_the_written_order(f):
    x, compiled = np.random.default_rng(0).uniform(0.01, 3, 29), lg.jit(f)
    plans = Vectorizer(passes.optimize(lg.trace(f, np.zeros(29), x)).body, host()).plans
    assert [type(plan) for plan in plans.values()] == [Head]
    spoiled = np.where(np.arange(29) == 13, -1.0, x)
    for given, room in [(x, 29), (spoiled, 29), (spoiled, 10), (x, 20), (x[:3], 29), (x[:0], 29)]:
        (got, written), (wanted, expected) = outcome(compiled, given, room), outcome(f, given, room)
        assert got is wanted or got == pytest.approx(wanted, rel=1e-9)
        np.testing.assert_allclose(written, expected, rtol=1e-9)


def test_a_head_that_never_ends_is_not_reached_after_an_error():
    def escaping(out, x):
        total = 0.0
        for i in range(len(x)):
            y = x[i]
            while y < 100:
                y *= 1.5 + math.sin(y) ** 2
            total = 0.5 * total + y
            out[i] = total

    with pytest.raises(IndexError):
        lg.jit(escaping)(np.zeros(2), np.array([1.0, 2, 3, 0, 0, 0, 0, 0, 0]))


def test_a_lane_that_has_left_its_loop_keeps_what_is_used_later():
    def escape_times(c):
        out = np.zeros(len(c))
        for i in range(len(c)):
            x, y, n, is_big = 0.0, 0.0, 0, c[i] > 0.4
            while n < 60 and math.hypot(x, y) < 2:
                x, y, n = x * x - y * y + c[i], 2 * x * y + 0.3, n + 1
                y = y + 0.01 if is_big else y
            out[i] = n + y
        return out

    c = np.linspace(-1.5, 0.9, 48)
    np.testing.assert_allclose(lg.jit(escape_times)(c), escape_times(c), rtol=1e-9)
