import numpy as np
import pytest

from loopgrad import autodiff, backends, ir, ops, passes

SCALAR, COUNT, VECTOR = ir.Type(ir.FLOAT), ir.Type(ir.INDEX), ir.Type(ir.FLOAT, (None,))


def function(parameter_types, result_types):
    def define(body):
        made = ir.Function(body.__name__, parameter_types, result_types)
        made.fill = lambda: fill(made, body)
        return made

    return define


def fill(made, body):
    with ir.inside(made.body):
        made.body.results = tuple(map(ir.as_value, body(*made.body.params)))


@function([SCALAR], [SCALAR])
def squared(x):
    return [x * x]


@function([SCALAR, SCALAR, SCALAR], [SCALAR])
def bisected(low, high, scale):
    """Two calls, with values saved across each, and a helper that is inlined."""
    middle = (low + high) * 0.5

    def halves():
        return [bisected(low, middle, scale)[0] * ops.cos(low) + bisected(middle, high, scale)[0]]

    return ir.cond(high - low < 0.2, lambda: squared(middle * scale), halves)


def plain_bisected(low, high, scale):
    middle = (low + high) * 0.5
    if high - low < 0.2:
        return (middle * scale) ** 2
    return plain_bisected(low, middle, scale) * np.cos(low) + plain_bisected(middle, high, scale)


@function([COUNT, SCALAR], [SCALAR])
def even(n, x):
    return ir.cond(n > 0, lambda: [odd(n - 1, ops.sin(x), x)[0] + x], lambda: [x])


@function([COUNT, SCALAR, SCALAR], [SCALAR])
def odd(n, x, y):
    (z,) = ir.cond(n > 0, lambda: even(n - 1, x + y), lambda: [y])
    return [z * x]


def plain_even(n, x):
    if n <= 0:
        return x
    return (plain_even(n - 2, np.sin(x) + x) if n > 1 else x) * np.sin(x) + x


@function([COUNT, VECTOR, VECTOR], [SCALAR, VECTOR])
def visit(node, weights, totals):
    """A call within a loop, an array that is only read and one that is changed."""

    def child(index, carry):
        below, changed = visit(3 * node + 1 + index, weights, carry[1])
        return True, [carry[0] + ops.tanh(below), changed]

    count = ops.minimum(ir.dim(weights, 0) - (3 * node + 1), 3)
    total, totals = ir.loop(child, [ops.read(weights, (node,)), totals], count=count).final
    return [total, ops.update(totals, (node,), total * ops.read(totals, (node,)))]


def plain_visit(node, weights, totals):
    children = range(3 * node + 1, min(3 * node + 4, len(weights)))
    total = weights[node] + sum(np.tanh(plain_visit(child, weights, totals)) for child in children)
    totals[node] *= total
    return total


@function([VECTOR], [VECTOR])
def unravel(x):
    """Arrays of every length are saved across a call, and given back."""
    half = ir.dim(x, 0) // 2

    def parts():
        (left,) = unravel(ops.read(x, (ops.Span(0, 1, half),)))
        (right,) = unravel(ops.sin(ops.read(x, (ops.Span(half, 1, ir.dim(x, 0) - half),))))
        return [ops.concatenate([right, left]) * x]

    return ir.cond(half > 0, parts, lambda: [x])


def plain_unravel(x):
    half = len(x) // 2
    return np.concatenate([plain_unravel(np.sin(x[half:])), plain_unravel(x[:half])]) * x if half else x


for each in (squared, bisected, even, odd, visit, unravel):
    each.fill()


def visited(x):
    totals = np.cos(x)
    return plain_visit(0, x, totals) + totals.sum()


def staged_visited(x):
    total, totals = visit(0, x, ops.cos(x))
    return total + ops.reduce(totals, "sum")


CASES = {
    "bisected": (
        lambda x: bisected(*(ops.read(x, (k,)) for k in (0, 20, 5)))[0],
        lambda x: plain_bisected(*x[[0, 20, 5]]),
    ),
    "mutual": (lambda x: even(7, ops.read(x, (3,)))[0], lambda x: plain_even(7, x[3])),
    "tree": (staged_visited, visited),
    "ragged": (lambda x: ops.reduce(unravel(x)[0] * x, "sum"), lambda x: plain_unravel(x) @ x),
}


@pytest.mark.parametrize("length", [21, None])
@pytest.mark.parametrize("name", CASES)
def test_a_recursion_gives_pythons_value_and_its_slope(backend, name, length):
    staged, plain = CASES[name]
    graph = ir.trace_graph(lambda x: [staged(x)], [ir.Type(ir.FLOAT, (length,))])
    ir.verify(graph)
    x, direction = np.linspace(0.3, 1.4, 21), np.cos(np.arange(21.0))
    value, slope = backends.compile(autodiff.gradient(graph, [0]), backend)(x)
    assert value == pytest.approx(plain(x), 1e-12)
    assert slope @ direction == pytest.approx((plain(x + 1e-6 * direction) - plain(x - 1e-6 * direction)) / 2e-6, 1e-6)


def test_depth_takes_no_native_stack():
    graph = ir.trace_graph(lambda n, x: even(n, x), [COUNT, SCALAR])
    assert backends.compile(graph)(2_000_000, 0.0) == (0.0,)


def test_a_function_that_does_not_recurse_is_inlined():
    graph = ir.trace_graph(lambda x: squared(*squared(x)), [SCALAR])
    assert str(graph).count("function @squared(") == 1
    assert [op.primitive for op in passes.finalize(graph).body.ops] == [ops.mul, ops.mul]


def test_a_call_and_a_body_have_to_fit_the_declared_types():
    with pytest.raises(TypeError, match="@squared takes"):
        ir.trace_graph(squared, [COUNT])
    wrong = ir.Function("wrong", [COUNT], [SCALAR])
    fill(wrong, lambda n: [n])
    with pytest.raises(ir.VerificationError, match="@wrong has to give"):
        ir.verify(ir.trace_graph(wrong, [COUNT]))


@function([VECTOR, COUNT], [SCALAR])
def only_if_single(x, length):
    return ir.cond(ops.eq(length, 1), lambda: [ops.read(ops.reshape(x, (1,)), [0])], lambda: [ir.constant(-1.0)])


def test_an_arguments_length_may_rule_out_a_path():
    only_if_single.fill()
    graph = ir.trace_graph(only_if_single, [ir.Type(ir.FLOAT, (3,)), COUNT])
    assert backends.compile(graph, "reference")(np.ones(3), np.int64(3)) == (-1.0,)
