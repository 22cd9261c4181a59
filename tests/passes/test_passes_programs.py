"""Users' programs whose loops the passes rebuild, as native code beside CPython."""

import math
from dataclasses import replace

import numpy as np
import pytest
from corpora import modules

import loopgrad as lg
from loopgrad import ir, ops, passes, target
from loopgrad.analysis import costs
from loopgrad.analysis.dependence import independence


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
    return any(carried.shape == (costs.lanes(target.host()),) for op in loops for carried in ir.Loop.of(op).carry)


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


def loops_of(function, *args):
    graph = passes.optimize(lg.trace(function, *args))
    return [ir.Loop.of(op) for op in graph.body.walk() if op.primitive is ir.loop_op]


@pytest.mark.parametrize(("vector_bytes", "lanes"), [(16, 4), (32, 8)])
def test_the_target_decides_the_number_of_lanes(vector_bytes, lanes):
    machine = replace(target.GENERIC, vector_bytes=vector_bytes)
    graph = passes.scalarize(lg.trace(decay_times, np.ones(37), 1.0), machine)
    assert {op.result.shape for op in graph.body.walk() if op.primitive is ops.exp} == {(), (lanes,)}


def tallest_and_balance(table, column, n):
    tallest = np.float64(0.0)
    for i in range(min(n, len(table))):
        tallest = np.maximum(table[i, 1], tallest)
    balance = 100.0
    for payment in column[::-2]:
        balance -= payment
    return tallest, balance


@pytest.mark.parametrize("n", [-1, 0, 7, 99])
def test_loops_that_only_reduce_a_row_or_a_column_are_reductions(backend, n):
    args = np.random.default_rng(0).random((50, 3)), np.arange(41.0), n
    assert not loops_of(tallest_and_balance, *args)
    assert lg.jit(tallest_and_balance, backend=backend)(*args) == tallest_and_balance(*args)


def reservoirs(inflow, retention, capacity, days):
    level = np.zeros(len(inflow))
    for _ in range(days):
        level = (retention * level + inflow) / capacity
    return np.sum(level**2)


def test_a_divisors_gradient_follows_from_those_of_the_numerator(backend):
    args = (*np.random.default_rng(0).uniform(1, 2, (3, 50)), 9)
    (reverse,) = (loop for loop in loops_of(lg.grad(reservoirs, (0, 1, 2)), *args) if loop.options.reverses is not None)
    assert len(reverse.carry) == 3
    slopes = lg.grad(reservoirs, (0, 1, 2), backend=backend)(*args)
    for position, slope in enumerate(slopes):
        nudged = [arg + 1e-30j if at == position else arg for at, arg in enumerate(args)]
        assert slope.sum() == pytest.approx(reservoirs(*nudged).imag / 1e-30)


def escape_energy(positions, speeds):
    total = 0.0
    for position in positions:
        for speed in speeds:
            x = position
            while x < 10.0:
                x += speed * (1 + math.sin(x) ** 2)
            total += x
    return total


def test_a_nest_of_independent_trips_runs_once_and_stores_only_its_innermost_loop(backend):
    args = np.linspace(0.0, 3.0, 11), np.linspace(0.5, 1.0, 12)
    loops = loops_of(lg.value_and_grad(escape_energy, (0, 1)), *args)
    assert len(loops) == 4 and [loop.count for loop in loops if loop.options.tag is not None] == [None]
    _, slopes = lg.value_and_grad(escape_energy, 1, backend=backend)(*args)
    ends = [escape_energy(args[0], args[1] + nudge) for nudge in (-1e-8, 1e-8)]
    assert slopes.sum() == pytest.approx((ends[1] - ends[0]) / 2e-8, rel=1e-5)


def red_black(u, source):
    for colour in (1, 2):
        for i in range(colour, len(u) - 1, 2):
            u[i] = np.tanh(u[i - 1]) * np.cos(u[i + 1]) + np.exp(source[i])
    return np.sum(u * u)


def test_trips_may_share_what_none_of_them_writes(threads):
    threads(2)
    u, source = np.random.default_rng(0).random((2, 20_001))
    assert all(independence(loop.trips.op) for loop in loops_of(red_black, u, source))
    value, slopes = lg.value_and_grad(red_black)(u, source)
    assert [lg.jit(red_black)(u.copy(), source), value] == pytest.approx([red_black(u.copy(), source)] * 2, rel=1e-12)
    ends = [red_black(u + nudge, source) for nudge in (-1e-6, 1e-6)]
    assert slopes.sum() == pytest.approx((ends[1] - ends[0]) / 2e-6, rel=1e-5)


def settle(start, columns):
    grid = start.copy()
    for i in range(len(grid) // columns):
        for j in range(columns):
            level = grid[i * columns + j]
            while level < 5.0:
                level *= 1.1 + 0.01 * math.sin(level)
            grid[i * columns + j] = level
    return grid.sum()


def test_lanes_that_read_what_they_write_are_still_independent(threads):
    threads(2)
    grid = np.random.default_rng(0).uniform(1, 2, 2 * 1001)
    loops = [op for op in passes.scalarize(lg.trace(settle, grid, 1001)).body.walk() if op.primitive.repeats]
    (group,) = (op for op in loops if ir.Loop.of(op).options.grouped)
    assert independence(group)
    assert lg.jit(settle)(grid, 1001) == pytest.approx(settle(grid, 1001), rel=1e-13)
