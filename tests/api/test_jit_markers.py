"""`cond`, `while_loop`, `loop_options` and the other markers, compiled and in plain Python."""

import numpy as np
import pytest

import loopgrad as lg
from loopgrad import ir


def loops_of(graph):
    return [ir.Loop.of(op) for op in graph.body.walk() if op.primitive is ir.loop_op]


def collatz(n, most):
    def step(n, trips):
        return lg.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), trips + 1

    return lg.while_loop(lambda n, trips: n != 1, step, (n, 0), maximum_iterations=most)


@pytest.mark.parametrize(("args", "expected"), [((6, None), (1, 8)), ((6, 3), (5, 3)), ((1, 3), (1, 0))])
def test_cond_and_while_loop_mean_the_same_compiled_or_not(backend, args, expected):
    assert lg.jit(collatz, backend=backend)(*args) == collatz(*args) == expected


def test_a_lone_loop_variable_may_come_back_bare(backend):
    def grow(x):
        return lg.while_loop(lambda x: x.sum() < 9, lambda x: np.concatenate([x, x]), [x])

    (result,) = lg.jit(grow, backend=backend)(np.ones(2))
    assert result.tolist() == grow(np.ones(2))[0].tolist() == [1.0] * 16


def test_loop_options_reach_the_loop_and_limit_its_trips(backend):
    def count(n):
        trips = 0
        for _ in range(n):
            lg.loop_options(4, swap_memory=True, maximum_iterations=5, name="outer")
            trips += 1
        return trips

    (loop,) = loops_of(lg.trace(count, 9))
    assert loop.options == ir.LoopOptions(4, True, True, 5, "outer", stated=True)
    assert [lg.jit(count, backend=backend)(n) for n in (3, 9)] == [3, 5]
    assert count(9) == 9


def test_a_short_loop_with_options_is_not_unrolled(backend):
    def f(x):
        y = x
        for factor in (2.0, 3.0):
            lg.loop_options(back_prop=False)
            y = y * factor
        return x * y

    assert lg.grad(f, backend=backend)(1.0) == 6.0


def test_loop_options_are_checked_and_must_come_first():
    def late(n):
        for _ in range(n):
            n -= 1
            lg.loop_options(back_prop=False)

    with pytest.raises(lg.UnsupportedError, match="first statement"):
        lg.jit(late)(2)
    with pytest.raises(ValueError, match="parallel_iterations"):
        lg.jit(lambda x: lg.while_loop(lambda x: x < 1, abs, [x], parallel_iterations=0), backend="reference")(1.0)


def test_device_and_xla_scope_place_the_ops_inside():
    def staged(x):
        with lg.device("worker:1"):
            y = np.sin(x)
            with lg.xla_scope():
                y = np.cos(y)
        return np.exp(y)

    placements = {op.primitive.name: op.placement for op in lg.trace(staged, np.ones(2)).body.ops}
    assert [each.device for each in placements.values()] == ["worker:1", "worker:1", None]
    assert [name for name, each in placements.items() if each.xla_scope] == ["cos"]
    assert staged(0.0) == np.exp(1.0)


def test_stop_gradient_holds_for_containers(backend):
    def f(x):
        held = lg.stop_gradient({"square": x * x, "pair": (x, 2)})
        return x * held["square"] + held["pair"][0] * held["pair"][1]

    assert lg.value_and_grad(f, backend=backend)(3.0) == (f(3.0), 9.0)
