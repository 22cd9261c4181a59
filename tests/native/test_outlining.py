"""A long function is cut at its loops, and gives what it gave whole."""

import numpy as np
import pytest
from test_native_random_graphs import compare

import loopgrad as lg
from loopgrad import passes
from loopgrad.codegen import cpu
from loopgrad.codegen.cpu import outlining
from loopgrad.target import host


@pytest.fixture
def cut_everywhere(monkeypatch):
    for name, setting in {"LEAST_LINES": 0, "LEAST_TRIPS": 0, "MOST_LOOPS_AROUND": 9}.items():
        monkeypatch.setattr(outlining, name, setting)
    monkeypatch.setattr(outlining, "_is_scalar_work", lambda body: False)


def functions_of(f, *args):
    """The kind of each, and whether it is spared the second half of LLVM's pipeline."""
    module = cpu.translate(passes.scalarize(passes.finalize(lg.trace(f, *args))), host()).module
    return [(function.name.partition(".")[0], function.is_scheduled) for function in module.exports]


def relaxed(x, steps):
    for _ in range(steps):
        x = np.tanh(x) + np.exp(-x * x) * np.sin(x[::-1])
    return x.sum()


def smoothed(x, steps):
    level = relaxed(x, steps)
    for each in x:
        level = 0.9 * level + each
    return level


def test_a_gradients_two_loops_are_in_two_functions():
    x = np.linspace(0, 1, 301)
    assert functions_of(relaxed, x, 9) == [("main", True)]
    assert functions_of(lg.grad(relaxed), x, 9) == [("main", True), ("loop", True)]


def test_a_loop_of_scalar_work_gets_the_whole_pipeline():
    assert functions_of(smoothed, np.linspace(0, 1, 301), 9) == [("main", False)]


@pytest.mark.parametrize("seed", range(2000, 2016))
def test_a_random_graph_is_right_with_every_loop_apart(seed, cut_everywhere):
    compare(seed)


def counted_until_negative(counts, x):
    state = np.ones(20)
    for i in range(len(x)):
        state = state[::-1] * 0.5 + x[i]
        counts[i % 3] += state.sum()
        if x[i] < 0:
            raise ValueError(f"negative at {i}")
    return state


def test_a_loop_apart_keeps_its_writes_when_it_raises(cut_everywhere):
    compiled, x = lg.jit(counted_until_negative), np.arange(12.0)
    assert ("loop", True) in functions_of(counted_until_negative, np.zeros(3), x)
    np.testing.assert_array_equal(compiled(np.zeros(3), x), counted_until_negative(np.zeros(3), x))
    x[7], found, expected = -1, np.zeros(3), np.zeros(3)
    for function, counts in ((compiled, found), (counted_until_negative, expected)):
        with pytest.raises(ValueError, match="negative at 7"):
            function(counts, x)
    np.testing.assert_allclose(found, expected)
