"""The XLA backend's rules against the reference backend, above all on arrays whose lengths depend on the data."""

import numpy as np
import pytest
from awkward_numbers import PRIMITIVES, awkward, operands_for

from loopgrad import backends, ir, ops
from loopgrad.errors import UnsupportedError
from loopgrad.ops import Span

pytest.importorskip("jax")


def graph_of(function, *args):
    return ir.trace_graph(function, [ir.Type(np.asarray(arg).dtype, np.shape(arg)) for arg in args])


@pytest.mark.parametrize("dtype", [np.dtype(code) for code in ("?", "i8", "u1", "f8", "c16")], ids=str)
def test_each_elementwise_primitive_means_what_it_does_in_numpy(dtype):
    chosen = [primitive for primitive in PRIMITIVES if dtype.kind in primitive.kinds]
    a, b = operands_for(ops.eq, dtype)
    if dtype.kind == "f":
        # XLA takes subnormal numbers for zero, and some of its functions overflow a little early.
        a, b = (np.where(np.isin(x, awkward(dtype)[[9, -2, -1]]), 0.75, x) for x in (a, b))
    graph = graph_of(lambda *both: [p(*both[: len(operands_for(p, dtype))]) for p in chosen], a, b)
    results = (backends.compile(graph, backend)(a, b) for backend in ("xla", "reference"))
    for primitive, got, expected in zip(chosen, *results, strict=True):
        if expected.dtype.kind in "fc":
            np.testing.assert_allclose(got, expected, 1e-12, 1e-15, err_msg=primitive.name, strict=True)
        else:
            np.testing.assert_array_equal(got, expected, primitive.name, strict=True)


def rearranging(v, m, n):
    flat = ops.reshape(m, [n * n])
    joined = ops.concatenate([v, flat, v])
    return [joined, ops.reshape(flat, [n, 1, n]), ops.concatenate([m, ops.transpose(m)], 1), ops.pack([v, -v])]


def reducing(v, m, n):
    totals = [ops.reduce(m, kind, axes) for kind in ("sum", "prod", "max", "min") for axes in ([0], None)]
    ordered = ops.argsort(v), ops.arg_extreme(m, "min", 1), ops.cumsum(m, 0), ops.nonzero(v > 0)
    return [*totals, *ordered, m @ v, v @ m, m @ m, v @ v]


def indexing(v, m, n):
    backwards, halves, repeating = Span(n - 1, -1, n), Span(0, 2, (n + 1) // 2), ops.iota(n) // 2
    written = ops.update(m, [backwards, n - 1], v), ops.accumulate(m, [Span(0, 0, n)], m), ops.update(v, [halves], 5.0)
    scattered = ops.scatter(v, [repeating], v), ops.scatter_add(m, [repeating], m), ops.scatter(m, [repeating] * 2, 1.0)
    return [ops.read(m, [backwards, halves]), ops.gather(m, [repeating]), *written, *scattered]


def factorising(v, m, n):
    positive = m @ ops.transpose(m)
    solved = ops.solve(m, positive), ops.cholesky(positive), ops.slogdet(m), ops.cholesky(-positive)[1:]
    return [
        ops.det(m),
        ops.triangular_solve(positive, m, True),
        ops.unit_triangular_solve(m, m, False),
        *(part for parts in solved for part in parts),
    ]


def growing(v, m, n):
    def body(index, carry):
        stack, doubled = carry
        stack = ops.append(stack, ops.read(v, [Span(0, 1, index + 1)]))
        (stack,) = ir.cond(ops.read(v, [index]) > 0, lambda: [stack], lambda: [ops.truncate(stack, index)])
        return True, [ops.append(stack, 1.0), ops.concatenate([doubled, v])]

    return ir.loop(body, [ops.zeros([0]), v], count=n).final


@pytest.mark.parametrize("family", [rearranging, reducing, indexing, factorising, growing])
def test_padding_changes_no_answer(family):
    def cut_to_the_data(table, size):
        n = ops.convert(size, np.int64)
        return family(ops.read(table, [0, Span(0, 1, n)]), ops.read(table, [Span(0, 1, n)] * 2), n)

    table = np.random.default_rng(0).standard_normal((12, 12))
    graph = graph_of(cut_to_the_data, table, 1.0)
    compiled, oracle = (backends.compile(graph, backend) for backend in ("xla", "reference"))
    for size in (11, 3, 1, 6):
        poisoned = np.pad(table[:size, :size], (0, 12 - size), constant_values=np.nan)
        for got, expected in zip(compiled(poisoned, size), oracle(poisoned, size), strict=True):
            np.testing.assert_allclose(got, expected, 1e-8, strict=True)


def test_what_padding_would_change_is_refused_by_line():
    def spectrum(x):
        with ir.located(ir.Source("signal.py", 7, "spectrum")):
            return [ops.fft(ops.convert(ops.gather(x, [ops.nonzero(x > 0)]), complex), False)]

    with pytest.raises(UnsupportedError, match=r"signal.py:7.*fft.*native"):
        backends.compile(graph_of(spectrum, np.ones(4)), "xla")(np.ones(4))
