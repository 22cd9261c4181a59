import numpy as np
import pytest

import loopgrad as lg
from loopgrad import ir, ops, passes
from loopgrad.analysis.dependence import (
    Appended,
    Overwritten,
    Partition,
    Reduction,
    follow_carry,
    independence,
    why_in_order,
)
from loopgrad.analysis.flow import Flow

FAILURE = ops.Failure(ValueError, "no")


def role(step, kind):
    """The role of a loop's one carry, which `step(carry, index, x)` takes to the next."""

    def record(table, x):
        first = {"scalar": x, "count": 1, "array": table, "stack": ops.zeros((0,))}[kind]
        return ir.loop(lambda i, carry: (True, [step(carry[0], i, x)]), [first], count=table.shape[0]).final

    graph = ir.trace_graph(record, [ir.Type(ir.FLOAT, (None, None)), ir.Type(ir.FLOAT)])
    roles = independence(graph.outputs[0].op)
    return roles and roles[0]


def repeated(step, first, count=3):
    return ir.loop(lambda j, carry: (True, [step(carry[0], j)]), [first], count=count).final[0]


def perhaps(index, then, otherwise):
    return ir.cond(index > 5, lambda: [then()], lambda: [otherwise])[0]


def after(effect, value):
    return value


@pytest.mark.parametrize(
    ("kind", "step", "expected"),
    [
        ("scalar", lambda t, i, x: x + t - x, Reduction("sum")),
        ("scalar", lambda t, i, x: ops.maximum(x, t), Reduction("max")),
        ("scalar", lambda t, i, x: ops.select(x > t, x, t), Reduction("max")),
        ("scalar", lambda t, i, x: ops.select(t >= x, x, t), Reduction("min")),
        ("scalar", lambda t, i, x: perhaps(i, lambda: repeated(lambda u, j: u + x, t), t), Reduction("sum")),
        ("count", lambda t, i, x: ops.select(i > 5, t * i, t), Reduction("prod")),
        ("scalar", lambda t, i, x: after(ops.check(i < 5, FAILURE), t + x), Reduction("sum")),
        ("scalar", lambda t, i, x: x * ops.convert(i, float), Overwritten()),
        ("array", lambda a, i, x: ops.accumulate(a, [i % 3], x), Reduction("sum")),
        ("array", lambda a, i, x: ops.update(a, [i, 1], ops.read(a, [i, 0])), Partition(0)),
        ("array", lambda a, i, x: repeated(lambda b, j: ops.update(b, [j, i], x), a), Partition(1)),
        ("array", lambda a, i, x: repeated(lambda b, j: ops.update(b, [3 * i + j], x), a), Partition(0)),
        (
            "array",
            lambda a, i, x: ops.update(a, [2 * i + 1], ops.read(a, [2 * i]) + ops.read(a, [2 * i + 2])),
            Partition(0),
        ),
        ("stack", lambda s, i, x: perhaps(i, lambda: repeated(lambda t, j: ops.append(t, x), s), s), Appended()),
    ],
)
def test_independent_trips_are_recognised(kind, step, expected):
    assert role(step, kind) == expected


@pytest.mark.parametrize(
    ("kind", "step"),
    [
        ("scalar", lambda t, i, x: x - t),
        ("scalar", lambda t, i, x: ops.select(i > 5, t * x, t)),
        ("array", lambda a, i, x: ops.update(a, [2 * i + 3], ops.read(a, [2 * i + 1]))),
        ("scalar", lambda t, i, x: t + t),
        ("scalar", lambda t, i, x: ops.select(t > x, t, x)),
        ("scalar", lambda t, i, x: ops.select(x > t, x, t) + x),
        ("scalar", lambda t, i, x: after(ops.check(x > t, FAILURE), ops.select(x > t, x, t))),
        ("scalar", lambda t, i, x: t * x + x),
        ("scalar", lambda t, i, x: t + ops.sin(t)),
        ("scalar", lambda t, i, x: perhaps(i, lambda: x, t + x)),
        ("scalar", lambda t, i, x: ops.select(i > 5, x, t + x)),
        ("scalar", lambda t, i, x: after(ops.check(t < 5, FAILURE), t + x)),
        ("scalar", lambda t, i, x: after(ops.check(i < 5, FAILURE, (t,)), t + x)),
        ("scalar", lambda t, i, x: after(ops.callback(print), t + x)),
        ("array", lambda a, i, x: ops.update(a, [i + 1], ops.read(a, [i]))),
        ("array", lambda a, i, x: ops.update(a, [i // 2], x)),
        ("array", lambda a, i, x: ops.update(a, [0], x)),
        ("array", lambda a, i, x: ops.update(a, [i], ops.reduce(a, "sum"))),
        ("array", lambda a, i, x: ops.update(ops.update(a, [i, 0], x), [i, 1], ops.read(a, [i, 0]))),
        ("array", lambda a, i, x: repeated(lambda b, j: ops.update(b, [2 * i + j], x), a)),
        ("array", lambda a, i, x: ops.update(a, [i, i + 1], ops.read(a, [i + 1, i]))),
        ("stack", lambda s, i, x: ops.append(s, ops.convert(s.shape[0], float))),
        ("stack", lambda s, i, x: ops.append(s, ops.reduce(s, "sum"))),
    ],
)
def test_trips_that_may_depend_on_each_other_are_not(kind, step):
    assert role(step, kind) is None


def outer_loop(function, *args):
    return next(op for op in passes.optimize(lg.trace(function, *args)).body.walk() if op.primitive is ir.loop_op)


def alignment(table):
    for i in range(1, 40):
        for j in range(1, 40):
            table[i, j] += min(table[i - 1, j], table[i, j - 1], table[i - 1, j - 1])


def skewed(table):
    for i in range(2, 40):
        for j in range(39):
            table[i, j] = table[i - 2, j + 1]


def backwards(table):
    for i in range(30, 0, -1):
        table[i] = table[i + 3] * table[i - 1]


def along_rows(table):
    for i in range(40):
        for j in range(1, 40):
            table[i, j] *= table[i, j - 1]


def mirrored(table):
    for i in range(40):
        for j in range(40):
            table[i, j] = table[j, i]


@pytest.mark.parametrize(
    ("function", "distances", "reason"),
    [
        (alignment, {(1, 0), (0, 1), (1, 1)}, "trips 1 apart touch one element of `table`"),
        (skewed, {(2, -1)}, "trips 2 apart touch one element of `table`"),
        (backwards, {(1,), (3,)}, "trips 1 or 3 apart touch one element of `table`"),
        (along_rows, {(0, 1)}, None),
        (mirrored, {(None, None)}, "two trips may touch one element of `table`"),
    ],
)
def test_distances_in_a_nest(function, distances, reason):
    op = outer_loop(function, np.ones((40, 40)))
    loop = ir.Loop.of(op)
    assert follow_carry(loop, Flow(loop.body), 0).distances == distances
    assert why_in_order(op) == reason


def recurrence(x):
    level = 0.0
    for each in x:
        level = np.sin(level) + each
    return level


def likelihood(x):
    joint = 1.0
    for each in x:
        joint *= each
    return joint


def noisy(x):
    for each in x:
        print(each)


def halving(x):
    while x[0] > 1:
        x = x / 2
    return x


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (
            recurrence,
            f"a trip uses what the one before left in `level`, on line {recurrence.__code__.co_firstlineno + 3}",
        ),
        (likelihood, "`joint` is a product, which could overflow in another order"),
        (noisy, f"it prints or calls Python, on line {noisy.__code__.co_firstlineno + 2}"),
        (halving, "each trip decides whether there is another"),
    ],
)
def test_a_loop_in_order_has_a_reason(function, reason):
    op = outer_loop(function, np.ones(100))
    assert independence(op) is None and why_in_order(op) == reason


@pytest.mark.parametrize(
    ("margin", "shift", "is_independent"), [(0, 0, True), (1, 1, True), (0, 1, False), (-1, 0, False)]
)
def test_rows_of_a_flat_grid_are_apart_while_no_trip_leaves_its_own(margin, shift, is_independent):
    def graph(flat, m):
        def row(i, carry):
            def cell(array, j):
                return ops.update(array, [i * m + j], ops.read(array, [i * m + j + shift]))

            return True, [repeated(cell, carry[0], m - margin)]

        return ir.loop(row, [flat], count=9).final

    (result,) = ir.trace_graph(graph, [ir.Type(ir.FLOAT, (None,)), ir.Type(ir.INDEX)]).outputs
    assert (independence(result.op) == (Partition(0),)) == is_independent
