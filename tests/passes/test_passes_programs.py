"""Users' programs whose loops the passes rebuild, as native code beside CPython."""

import math

import numpy as np
import pytest
from corpora import modules

import loopgrad as lg
from loopgrad import ir, passes
from loopgrad.analysis.independence import independence
from loopgrad.passes.simd.vectorizer import WIDTH


def decay_times(starts, floor):
    times, longest = np.zeros(len(starts)), 0
    for i in range(len(starts)):
        x, steps = starts[i], 0
        while x > floor:
            x *= math.exp(-0.1 - 0.01 * math.sqrt(x))
            steps += 1
        if steps > 25:
            raise ValueError(f"element {i} took {steps} steps")
        times[i] = steps + math.log(x)
        longest = max(longest, steps)
    return times.sum() + longest


def window_sums(a, start, width):
    out = np.zeros(3)
    for row in range(len(out)):
        for k in range(width):
            out[row] += a[start + row + k]
    return out


def outcome(function, *args):
    try:
        return function(*args)
    except (ValueError, IndexError) as error:
        return repr(error)


def runs_in_lanes(function, *args):
    loops = [op for op in passes.scalarize(lg.trace(function, *args)).body.walk() if op.primitive is ir.loop_op]
    return any(carried.shape == (WIDTH,) for op in loops for carried in ir.Loop.of(op).carry)


def test_lanes_give_cpythons_value_and_its_slopes():
    starts = np.random.default_rng(0).uniform(0.5, 9.0, 37)
    assert runs_in_lanes(decay_times, starts, 1.0) and runs_in_lanes(lg.grad(decay_times), starts, 1.0)
    value, gradient = lg.value_and_grad(decay_times)(starts, 1.0)
    nudges = 1e-7 * np.eye(len(starts))
    slopes = [(decay_times(starts + nudge, 1.0) - decay_times(starts - nudge, 1.0)) / 2e-7 for nudge in nudges]
    assert value == pytest.approx(decay_times(starts, 1.0), rel=1e-12)
    np.testing.assert_allclose(gradient, slopes, rtol=1e-4)


@pytest.mark.parametrize("bad", [{10: 50.0, 12: 90.0}, {10: 90.0, 12: -1.0}, {10: -1.0, 12: 90.0}, {36: 90.0}])
def test_lanes_raise_the_earliest_trips_error(bad):
    starts = np.full(37, 2.0)
    starts[list(bad)] = list(bad.values())
    assert outcome(lg.jit(decay_times), starts, 1.0) == outcome(decay_times, starts, 1.0)


def test_a_versioned_loop_still_wraps_and_raises():
    compiled, a = lg.jit(window_sums), np.arange(40.0)
    for start, width in [(0, 30), (-5, 20), (20, 19), (-41, 3), (99, 0), (2**62, 5)]:
        np.testing.assert_equal(outcome(compiled, a, start, width), outcome(window_sums, a, start, width))


@pytest.mark.parametrize(
    "name", ["barrier_option", "bouncing_ball", "implied_vol", "lanczos_logdet", "ragged_lstm", "sphere_tracing"]
)
def test_the_outer_loop_of_an_ensemble_is_independent(name):
    workload = modules("workloads")[name]
    graph = passes.optimize(lg.trace(workload.run, *workload.inputs("bench")))
    first = next(op for op in graph.body.ops if op.primitive is ir.loop_op)
    assert independence(first)


def test_vmap_is_an_independent_loop():
    graph = passes.optimize(lg.trace(lg.vmap(decay_times, in_axes=(0, None)), np.ones((20, 30)), 1.0))
    (loop,) = (op for op in graph.body.ops if op.primitive is ir.loop_op)
    assert independence(loop)
