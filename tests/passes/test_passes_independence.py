import pytest

from loopgrad import ir, ops
from loopgrad.analysis.independence import Appended, Overwritten, Partition, Reduction, independence

FAILURE = ops.Failure(ValueError, "no")


def role(step, kind):
    """The role of a loop's one carry, which `step(carry, index, x)` takes to the next."""

    def record(table, x):
        first = {"scalar": x, "array": table, "stack": ops.zeros((0,))}[kind]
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
        ("scalar", lambda t, i, x: ops.select(i > 5, t * x, t), Reduction("prod")),
        ("scalar", lambda t, i, x: after(ops.check(i < 5, FAILURE), t + x), Reduction("sum")),
        ("scalar", lambda t, i, x: x * ops.convert(i, float), Overwritten()),
        ("array", lambda a, i, x: ops.accumulate(a, [i % 3], x), Reduction("sum")),
        ("array", lambda a, i, x: ops.update(a, [i, 1], ops.read(a, [i, 0])), Partition(0)),
        ("array", lambda a, i, x: repeated(lambda b, j: ops.update(b, [j, i], x), a), Partition(1)),
        ("array", lambda a, i, x: repeated(lambda b, j: ops.update(b, [3 * i + j], x), a), Partition(0)),
        ("stack", lambda s, i, x: perhaps(i, lambda: repeated(lambda t, j: ops.append(t, x), s), s), Appended()),
    ],
)
def test_independent_trips_are_recognised(kind, step, expected):
    assert role(step, kind) == expected


@pytest.mark.parametrize(
    ("kind", "step"),
    [
        ("scalar", lambda t, i, x: x - t),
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
