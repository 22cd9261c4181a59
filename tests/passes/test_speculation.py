"""What the passes do early, or in another order, never shows."""

import math
import sys

import numpy as np
import pytest

import loopgrad as lg
from loopgrad import backends, ir, ops, passes
from loopgrad.passes.simd import predication

HUGE = 10**7


def outcome(function, *args):
    try:
        return function(*args)
    except (ValueError, IndexError) as error:
        return repr(error)


def optimized(function, *args):
    """As the reference backend runs it, which makes every array that the graph names."""
    return backends.compile(passes.optimize(lg.trace(function, *args)), "reference")


def counted(x, n, steps):
    for _ in range(steps):
        x += np.eye(n).sum()
    return x


def conditional(x, n, steps):
    while x < steps:
        x += np.eye(n).sum()
    return x


def nested(x, n, steps):
    for _ in range(20):
        for _ in range(steps):
            x *= np.eye(n).sum()
    return x


def refusing(x, n, steps):
    for _ in range(steps + 1):
        if n > 1000:
            raise ValueError("too large")
        x += np.eye(n).sum()
    return x


def refusing_later(x, n, steps):
    for _ in range(steps + 1):
        x += math.log(x)
        if n > 1000:
            raise ValueError("too large")
        x += np.eye(n).sum()
    return x


@pytest.mark.parametrize("function", [counted, conditional, nested, refusing, refusing_later])
def test_work_that_the_program_never_reaches_is_not_done(function):
    value, slope = optimized(function, 1.0, 2, 3), optimized(lg.grad(function), 1.0, 2, 3)
    for args in [(1.0, 2, 3), (1.0, HUGE, 0)]:
        expected, given = outcome(function, *args), [np.array(arg)[()] for arg in args]
        assert outcome(lambda: value(*given)[0]) == expected  # noqa: B023
        assert isinstance(outcome(slope, *given), str) == isinstance(expected, str)


@pytest.mark.parametrize("function", [counted, conditional, nested, refusing])
def test_heavy_invariants_still_leave_their_loop(function):
    graph = passes.optimize(passes.optimize(lg.trace(function, 1.0, 2, 3)))
    innermost = [op for op in graph.body.walk() if op.primitive is ir.loop_op][-1]
    assert not any(result.shape for op in innermost.regions[0].walk() for result in op.results)
    assert sum(op.primitive is ir.cond_op for op in graph.body.walk()) == 1


def test_a_check_does_not_overtake_a_print_or_a_write(backend, capsys):
    def function(out, n):
        for i in range(len(out)):
            out[i] = 1.0
            print(i)
            if n > 3:
                raise ValueError("late")

    out = np.zeros(20)
    with pytest.raises(ValueError, match="late"):
        lg.jit(function, backend=backend)(out, 4)
    assert out.sum() == 1 and capsys.readouterr().out == "0\n"


def log_margins(x, rounds):
    out = np.zeros(len(x))
    for i in range(len(x)):
        root = 1.0
        while abs(root * root - x[i]) > 1e-9:
            root = 0.5 * (root + x[i] / root)
        out[i] = math.log(root - 1.5)
    return out


def log_of_settled(x, rounds):
    out = np.zeros(len(x))
    for i in range(len(x)):
        level = x[i]
        if level < 0:
            for _ in range(rounds):
                level = math.cos(level)
        out[i] = math.log(level - 2.5)
    return out


def is_in_lanes(function, *args):
    graph = passes.scalarize(lg.trace(function, *args))
    return any(op.primitive is ops.gather for op in graph.body.walk())


@pytest.mark.parametrize("function", [log_margins, log_of_settled])
def test_an_endless_lane_does_not_hide_an_earlier_error(function):
    x = np.array([2.0, -3.3, *[9.0] * 14])
    assert is_in_lanes(function, x, 2**60)
    expected = outcome(function, x, 2**60)
    assert outcome(lg.jit(function), x, 2**60) == expected
    if sys.version_info < (3, 14):
        assert expected == repr(ValueError("math domain error"))
    else:
        assert expected.startswith("ValueError('expected a positive input, got -")


def test_a_group_whose_lanes_are_overdue_still_gives_its_results(monkeypatch):
    monkeypatch.setattr(predication, "MOST_SPECULATED_TRIPS", 1)
    monkeypatch.setattr(predication, "TRIPS_PER_FIRST_TRIP", 1)
    x = np.array([3.0, 1e6, *[9.0] * 14])
    (found,) = backends.compile(passes.scalarize(lg.trace(log_margins, x, 0)), "reference")(x, np.int64(0))
    np.testing.assert_allclose(found, log_margins(x, 0), rtol=1e-14)


def survival(hazards):
    chance = 1.0
    for hazard in hazards:
        chance *= np.exp(hazard) * np.exp(np.sin(hazard) * 0) * np.exp(np.tanh(hazard) * 0)
    return chance


def ledger(flows):
    balance = 1e308
    for flow in flows:
        for _ in range(2):
            balance += np.exp(np.sin(flow) * 0) * flow
    return balance


def rounded_in_place(flows):
    out, seen = np.full(len(flows), 1e16), np.zeros(len(flows))
    for i in range(len(flows)):
        out[i] += np.tanh(flows[i])
        out[i] += np.tanh(np.sin(flows[i]))
        seen[i] = out[i]
    return seen


def total(items):
    return sum(items)


@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (survival, np.tile([-700.0, 700.0, 700.0, -700.0], 9)),
        (ledger, np.tile([-1e308, 1e308], 9)),
        (rounded_in_place, np.full(18, 1.5)),
        (total, np.tile([1e308, -1e308], 40)),
        (lambda x: np.prod(x), np.array([1e-300, 1.0, 1e300, 1e300])),
    ],
)
def test_another_order_neither_overflows_nor_rounds_what_is_read(function, argument):
    (found,) = backends.compile(passes.scalarize(lg.trace(function, argument)), "reference")(argument)
    np.testing.assert_array_equal(found, function(argument))


def test_those_loops_do_run_in_lanes():
    assert all(is_in_lanes(function, np.ones(18)) for function in (survival, ledger, rounded_in_place))
