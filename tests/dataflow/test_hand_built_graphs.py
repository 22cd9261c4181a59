"""Graphs built through the contexts, and run by the executor."""

import operator
import threading
import tracemalloc

import numpy as np
import pytest

from loopgrad import dataflow
from loopgrad.dataflow import CondContext, DataflowError, Graph, WhileContext, XLAControlFlowContext


def counted(graph, count, body, initial, **settings):
    """A loop of `body(i, *variables)`."""

    def step(i, *variables):
        return [graph.apply(lambda i: i + 1, i), *body(i, *variables)]

    loop = WhileContext(graph, **settings)
    return loop.build(lambda i, *_: graph.apply(operator.lt, i, count), step, [graph.constant(0), *initial])[1:]


def collatz_steps(n):
    steps = 0
    while n != 1:
        n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
    return steps


@pytest.mark.parametrize("parallel_iterations", [1, 3, 32])
@pytest.mark.parametrize("count", [0, 1, 12])
def test_a_branch_in_a_loop_in_a_loop(count, parallel_iterations):
    graph = Graph()
    limit = graph.placeholder("limit", np.int64, ())

    def step(n, steps):
        odd = graph.apply(lambda n: n % 2 == 1, n)
        [n] = dataflow.cond(
            odd, lambda: [graph.apply(lambda n: 3 * n + 1, n)], lambda: [graph.apply(lambda n: n // 2, n)]
        )
        return [n, graph.apply(lambda steps: steps + 1, steps)]

    def body(i, total):
        inner = WhileContext(graph, parallel_iterations=parallel_iterations)
        start = [graph.apply(lambda i: i + 1, i), graph.constant(0)]
        _, steps = inner.build(lambda n, _: graph.apply(lambda n: n != 1, n), step, start)
        return [graph.apply(operator.add, total, steps)]

    total = counted(graph, limit, body, [graph.constant(0)], parallel_iterations=parallel_iterations)
    assert dataflow.run(graph, total, {limit: count}) == [sum(map(collatz_steps, range(1, count + 1)))]


def test_nothing_runs_in_a_dead_branch_not_even_a_loop():
    graph, seen = Graph(), []
    pred = graph.placeholder("pred", bool, ())

    def noisy_loop():
        return counted(graph, graph.constant(2), lambda i, x: [graph.apply(lambda: seen.append(1) or 7)], [pred])

    result = dataflow.cond(pred, noisy_loop, lambda: [graph.constant(-1)])
    assert (dataflow.run(graph, result, {pred: False}), seen) == ([-1], [])
    assert (dataflow.run(graph, result, {pred: True}), seen) == ([7], [1, 1])


def test_outer_tensors_come_in_through_enter_and_switch_once():
    graph = Graph()
    x, pred = graph.placeholder("x"), graph.placeholder("pred")
    with WhileContext(graph, "loop") as loop:
        loop.test(*loop.begin([pred]))
        then, _ = CondContext.pair(pred)
        with then, XLAControlFlowContext(graph) as xla:
            first, second, lone = graph.identity(x), graph.identity(x), graph.constant(1)
    [switched] = first.node.inputs
    assert second.node.inputs == [switched]
    assert (switched.node.op, switched.index) == ("Switch", 1)
    assert switched.node.inputs[0] is loop.external_values["x:0"]
    assert switched.node.inputs[0].node.is_constant_enter
    assert lone.node.control_inputs == [then.pivot.node]
    assert (xla.cond_context, xla.while_context(), xla.while_context(then), xla.xla_context) == (then, loop, then, xla)
    assert xla.to_proto() == xla.to_values_def()
    assert first.name in xla.values


def test_a_tensor_used_outside_its_loop_is_refused():
    graph, inside = Graph(), []
    counted(graph, graph.constant(3), lambda i: inside.append(i) or [], [], name="steps")
    with pytest.raises(DataflowError, match="computed inside the loop 'steps'"):
        graph.identity(inside[0])
    with pytest.raises(DataflowError, match="inside the loop 'steps', so it has no one value"):
        dataflow.run(graph, inside)


def test_gradient_colocation_takes_the_forward_device():
    graph = Graph()
    with graph.on_device("worker:1"):
        forward = graph.constant(1.0).node
    context = XLAControlFlowContext(graph)
    context.enter_gradient_colocation(forward)
    gradient = graph.constant(2.0).node
    context.exit_gradient_colocation(forward)
    assert (gradient.device, graph.constant(3.0).node.device) == ("worker:1", "")


def test_bad_feeds_and_fetches_are_named():
    graph = Graph()
    x, pred = graph.placeholder("x", float, (2,)), graph.placeholder("pred", bool, ())
    then, _ = CondContext.pair(pred)
    with pytest.raises(DataflowError, match="'x' must be fed"):
        dataflow.run(graph, [x])
    with pytest.raises(DataflowError, match=r"'x:0' has the shape \(2,\)"):
        dataflow.run(graph, [x], {x: [1.0]})
    with pytest.raises(DataflowError, match="branch that was not taken"):
        dataflow.run(graph, [then.pivot], {pred: False})
    with pytest.raises(DataflowError, match="not a tensor of this graph"):
        dataflow.run(graph, ["x:0"])


def test_a_cycle_is_an_error_and_not_a_hang():
    graph = Graph()
    first = graph.apply(operator.neg, graph.constant(1))
    first.node.control_inputs.append(graph.apply(operator.neg, first).node)
    with pytest.raises(DataflowError, match="wait for one another"):
        dataflow.run(graph, [first])


@pytest.mark.parametrize("parallel_iterations", [1, 3])
def test_just_so_many_iterations_are_in_flight(parallel_iterations):
    graph, running, most = Graph(), set(), []
    together = threading.Barrier(parallel_iterations, timeout=30)

    def work(i):
        running.add(i)
        together.wait()
        most.append(len(running))
        # Long enough for another iteration to start, if one may.
        threading.Event().wait(0.005)
        running.remove(i)
        return i

    def body(i, total):
        return [graph.apply(operator.add, total, graph.apply(work, i))]

    total = counted(graph, graph.constant(9), body, [graph.constant(0)], parallel_iterations=parallel_iterations)
    assert dataflow.run(graph, total, threads=8) == [36]
    assert max(most) == parallel_iterations


def test_memory_does_not_grow_with_the_iterations():
    graph = Graph()
    limit = graph.placeholder("limit", np.int64, ())

    def body(i, x):
        return counted(graph, graph.constant(1), lambda _, y: [graph.apply(np.negative, y)], [x])

    executor = dataflow.Executor(graph, counted(graph, limit, body, [graph.constant(np.ones(50))]), [limit])

    def peak(count):
        tracemalloc.start()
        try:
            executor.run([count], threads=1)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(2000) < peak(100) + 20_000
