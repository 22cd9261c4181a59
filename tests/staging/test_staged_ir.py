"""The IR is what a careful hand would write, and staging takes work in proportion to the program."""

import numpy as np
import pytest
from cpython_oracle import assert_matches_cpython, ramp
from generated.comparing import load

import loopgrad as lg
from loopgrad import ir, ops
from loopgrad.staging import Stager


def ops_of(graph, primitive):
    return [op for op in graph.body.walk() if op.primitive is primitive]


def loops_of(graph):
    return [ir.Loop.of(op) for op in ops_of(graph, ir.loop_op)]


def test_a_for_loop_is_counted_and_carries_only_what_is_live():
    def smooth(x, y):
        for i, (left, right) in enumerate(zip(x[:-1], x[::-1], strict=False)):
            middle = 0.5 * (left + right)
            y[i] = min(middle, 1.0)

    graph = lg.trace(smooth, ramp(1000), ramp(1000))
    (loop,) = loops_of(graph)
    assert loop.is_counted
    assert loop.count == 999
    assert [value.shape for value in loop.carry] == [(1000,)]
    assert not ops_of(graph, ops.check)
    assert not ops_of(graph, ir.cond_op)


def test_a_break_needs_no_flag():
    def first_above(x):
        total = np.float64(0.0)
        for value in x:
            if value > 3:
                break
            total += value
        return total

    graph = lg.trace(first_above, ramp(9))
    assert [len(loop.carry) for loop in loops_of(graph)] == [1]
    assert len(ops_of(graph, ir.cond_op)) == 1


def test_a_guard_that_raises_is_a_check_and_nests_nothing():
    def root(x):
        if x < 0:
            raise ValueError("negative")
        return np.sqrt(x)

    assert [op.primitive.name for op in lg.trace(root, 2.0).body.ops] == ["lt", "not", "check", "sqrt"]


def test_a_list_of_many_arrays_stays_a_loop_and_a_short_tuple_does_not():
    def total(arrays):
        return sum(array.sum() for array in arrays)

    assert len(loops_of(lg.trace(total, [ramp(k) for k in range(1, 201)]))) == 1
    assert not loops_of(lg.trace(total, (ramp(1), ramp(2), ramp(3))))


def test_swapping_two_local_arrays_copies_nothing():
    def diffuse(x, steps):
        u, v = x.copy(), x.copy()
        for _ in range(steps):
            v[1:-1] = u[:-2] + u[2:]
            u, v = v, u
        return u

    (loop,) = loops_of(lg.trace(diffuse, ramp(100), 3))
    assert set(loop.next) & set(loop.carry)
    assert not any(op.regions for op in loop.body.ops)


def test_the_printed_graph_has_the_users_names_and_lines():
    def root(a, tol):
        x = a
        while abs(x * x - a) > tol:
            x = 0.5 * (x + a / x)
        return x

    text = str(lg.trace(root, np.float64(2.0), 1e-9))
    assert text.startswith("graph root(%a: f64, %tol: f64) -> f64")
    assert f"test_staged_ir.py:{root.__code__.co_firstlineno + 3}" in text
    assert "%x" in text


def nest(depth):
    """Each level has an int that becomes a float, a list that grows, and a dict that a helper changes."""
    lines = ["def note(log):", "    log['n'] += 1", "def program(x, n):", "    t0, items, log = 0, [], {'n': 0}"]
    for level in range(1, depth + 1):
        lines += ["    " * level + f"for i{level} in range(n):", "    " * (level + 1) + f"t{level} = 0"]
    lines.append("    " * (depth + 1) + f"t{depth} += x; items.append(x); note(log)")
    lines += ["    " * (level + 1) + f"t{level - 1} += t{level}" for level in range(depth, 0, -1)]
    return load("\n".join([*lines, "    return t0, items, log\n"]))["program"]


def test_nested_loops_are_not_staged_exponentially_often(monkeypatch):
    staged, block = [], Stager.block
    monkeypatch.setattr(Stager, "block", lambda stager, body: staged.append(body) or block(stager, body))
    program = nest(12)
    assert lg.jit(program, backend="reference")(0.5, 1) == program(0.5, 1)
    assert len(staged) < 2 * 12**2


@pytest.mark.parametrize(
    "line", ["if x > {k}: return x * {k}", "x = x + 1 if x < {k} else x", "x = x + 1 + " + "x * 0 + " * 5 + "0"]
)
def test_a_long_function_nests_no_deeper_than_a_short_one(line):
    program = load(
        "def program(x):\n" + "".join(f"    {line.format(k=k)}\n" for k in range(400, 0, -1)) + "    return x\n"
    )["program"]
    graph = lg.trace(program, 2.5)
    assert max(region.depth for op in graph.body.walk() for region in (graph.body, *op.regions)) < 50
    assert lg.jit(program, backend="reference")(2.5) == program(2.5)


def test_an_error_from_any_of_many_lines_passes_through_finally():
    lines = "".join(f"        log[0] += 1 / (d - {k})\n" for k in range(80))
    program = load(f"def program(log, d):\n    try:\n{lines}    finally:\n        log[1] = 1\n")["program"]
    compiled = lg.jit(program, backend="reference")
    for d in (0.5, 0.0, 70.0):
        assert_matches_cpython(compiled, program, (np.zeros(2), d))
