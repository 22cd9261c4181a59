"""Loops and branches of every shape, reversed in each of the ways there are, against central differences."""

import numpy as np
import pytest
from graph_slopes import assert_slopes, graph_of

from loopgrad import autodiff, ir, ops
from loopgrad.ops import Span

rng = np.random.default_rng(1)


def at(x, *index):
    return ops.read(x, index)


def counted(count, body, *init):
    return ir.loop(lambda index, carry: (True, body(index, *carry)), init, count=count).final


def until_large(x, limit):
    def body(index, carry):
        y = carry[0] * at(x, 0) + ops.sin(carry[0])
        return y < limit, [y]

    return ir.loop(body, [at(x, 1)]).final


def inner_trips_follow_the_outer_state(x):
    def outer(i, total):
        def inner(_, carry):
            term = carry[0] * 0.5 * ops.cos(carry[1])
            return abs(term) > 0.05 * carry[1], [term, carry[1] + term * term]

        return ir.loop(inner, [at(x, i), total]).final[1:]

    return counted(x.shape[0], outer, 0.1)


def write_in_a_branch(x):
    def body(i, y):
        def write():
            return [ops.update(y, (i // 2,), at(y, i // 2) + at(x, i) * ops.exp(at(y, i // 3)))]

        return ir.cond(at(x, i) > 0.8, write, lambda: [y])

    return counted(x.shape[0], body, ops.zeros(x.shape))


def branch_that_only_stores(x):
    def body(i, y, total):
        scaled = ops.sin(y) * total
        return [ops.cos(y), *ir.cond(i % 3 > 0, lambda: [scaled + at(x, i)], lambda: [0.5 * total])]

    return counted(x.shape[0], body, 0.3, at(x, 1))[1:]


def shrinking_array(x):
    def body(_, carry):
        y, total = carry
        shorter = ir.dim(y, 0) - 1
        y = at(y, Span(1, 1, shorter)) * at(y, Span(0, 1, shorter))
        y = ops.gather(y, [ops.nonzero(y > 0.4)])
        return ir.dim(y, 0) > 1, [y, total + ops.reduce(ops.sin(y), "sum")]

    return ir.loop(body, [x, 0.0]).final


def list_read_while_it_grows(x):
    def body(i, history):
        return [ops.append(history, ops.cos(at(history, ir.dim(history, 0) - 1) * at(x, i)))]

    return counted(x.shape[0], body, ops.pack([at(x, 0)]))


def loop_in_a_branch(x):
    def run():
        y = ops.exp(ops.gather(x, [ops.nonzero(x > 0.7)]))
        return [ops.reduce(counted(x.shape[0], lambda i, z: [ops.sin(0.2 * z * y) + at(x, i)], y)[0], "sum")]

    return [*ir.cond(at(x, 0) > 0, run, lambda: [at(x, 1)]), *ir.cond(at(x, 0) < 0, run, lambda: [at(x, 1)])]


def weighted_sweeps(x):
    inner = ir.dim(x, 0) - 2
    left, middle, right = (at(x, Span(start, 1, inner)) for start in range(3))
    source, diagonal = ops.sin(middle), 2 + left * right

    def sweep(_, u):
        before, after = (at(u, Span(start, 1, inner)) for start in (0, 2))
        return [ops.update(u, (Span(1, 1, inner),), (weights[0] * before - weights[1] * after + source) / diagonal)]

    weights = ops.cos(left), ops.exp(-right)
    return counted(x.shape[0], sweep, x)


def recurrent_network(weights, x):
    def body(_, h):
        return [ops.tanh(weights @ h + 0.1 * (ops.transpose(weights) @ (h * h)))]

    return counted(x.shape[0], body, x)


def rows_swap_through_a_view(x):
    def body(i, flat):
        table = ops.reshape(flat, (ir.dim(x, 0) // 2, 2))
        j = (i + 1) % (ir.dim(x, 0) // 2)
        table = ops.update(ops.update(table, (i,), ops.sin(at(table, j))), (j,), 0.9 * at(table, i))
        return [ops.reshape(table, x.shape)]

    return counted(ir.dim(x, 0) // 2, body, x)


def solved(x, i):
    def body(_, carry):
        root = 0.5 * (carry[0] + at(x, i) / carry[0])
        return abs(root - carry[0]) > 1e-3, [root]

    return ir.loop(body, [at(x, 0) + 1]).final[0]


def independent_sum(x):
    return [ops.sqrt(counted(x.shape[0], lambda i, total: [total + solved(x, i)], at(x, 1))[0])]


def independent_cells(x):
    def body(i, y):
        return ir.cond(at(x, i) > 0.8, lambda: [ops.update(y, (i,), solved(x, i) * at(y, i))], lambda: [y])

    return counted(x.shape[0], body, ops.cos(x))


def independent_rows_of_a_list(x):
    def outer(i, found):
        return counted(i % 3, lambda j, rows: [ops.append(rows, solved(x, i) * at(x, j))], found)

    return counted(x.shape[0], outer, ops.sin(x))


def independent_outputs(x):
    def body(i, total, vector, y):
        root = solved(x, i)
        return [total - root, vector + root * x, ops.update(y, (i,), root)]

    return counted(x.shape[0], body, 0.0, x, ops.zeros(x.shape))


def independent_nest(x):
    def row(i, table):
        weight = ops.sin(at(x, i))
        return counted(3, lambda j, rows: [ops.update(rows, (i, j), weight * solved(x, j) * at(rows, i, j))], table)

    return counted(x.shape[0], row, ops.broadcast(x, (x.shape[0], 3), (0,)))


def independent_pairs(x):
    def row(i, total):
        return counted(i, lambda j, partial: [partial + ops.cos(at(x, i) * at(x, j))], total)

    return counted(x.shape[0], row, 0.0)


def summed(program):
    return lambda x: ir.cond(at(x, 0) > 0, lambda: [ops.exp(0.1 * ops.reduce(program(x)[0], "sum"))], lambda: [0.0])


X = rng.uniform(0.5, 1.3, 20)
PROGRAMS = {
    "until_large": (until_large, 1 + X, 9.0),
    "recurrent_network": (recurrent_network, 0.3 * rng.standard_normal((20, 20)), X),
    "summed cells": (summed(independent_cells), X),
    "summed nest": (summed(independent_nest), X),
    "summed list": (summed(independent_rows_of_a_list), X),
    **{
        program.__name__: (program, X)
        for program in (
            inner_trips_follow_the_outer_state,
            write_in_a_branch,
            branch_that_only_stores,
            weighted_sweeps,
            shrinking_array,
            list_read_while_it_grows,
            loop_in_a_branch,
            rows_swap_through_a_view,
            independent_sum,
            independent_cells,
            independent_rows_of_a_list,
            independent_outputs,
            independent_nest,
            independent_pairs,
        )
    },
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_derivatives_to_second_order(name):
    program, *args = PROGRAMS[name]
    assert_slopes(graph_of(program, args), args, order=2)


@pytest.mark.parametrize("name", PROGRAMS)
def test_native_derivatives(name):
    program, *args = PROGRAMS[name]
    assert_slopes(graph_of(program, args, static=False), args, "native")


@pytest.mark.parametrize("name", PROGRAMS)
def test_under_a_tight_memory_limit(name):
    program, *args = PROGRAMS[name]
    assert_slopes(graph_of(program, args, static=False), args, order=2, memory_limit=12_000)


def test_third_order_through_nested_loops():
    assert_slopes(graph_of(inner_trips_follow_the_outer_state, [X[:4]], static=False), [X[:4]], order=3)


def test_the_gradient_of_a_chain_of_branches_grows_no_faster_than_the_chain():
    def joins(arms):
        def piecewise(x, arm=0):
            if arm == arms:
                return [x]
            return ir.cond(x < arm, lambda: [ops.exp(ops.sin(x * arm))], lambda: piecewise(x, arm + 1))

        graph = graph_of(piecewise, [7.5])
        assert_slopes(graph, [7.5])
        return sum(len(op.results) for op in autodiff.gradient(graph, [0]).body.walk() if op.regions)

    assert joins(40) < 5 * joins(10)
