"""`dataflow.gradients` on graphs that are built by hand, and the settings of their loops."""

import operator
import time

import numpy as np
import pytest
from nested_control_flow import FEEDS, assert_answers, built

from loopgrad import backends, dataflow
from loopgrad.dataflow import DataflowError, Graph, WhileContext


def powers(**settings):
    """Multiplies `x` by `w` until it reaches 100."""
    graph = Graph()
    x, w = graph.inputs = [graph.placeholder(name, np.float64, ()) for name in "xw"]
    loop = WhileContext(graph, "powers", **settings)
    graph.outputs = loop.build(
        lambda x: graph.apply(lambda x: x < 100, x), lambda x: [graph.apply(operator.mul, x, w)], [x]
    )
    return graph, loop


def run(graph, fetches, *values):
    return dataflow.run(graph, fetches, dict(zip(graph.inputs, values, strict=True)))


@pytest.mark.parametrize("seed", range(8))
def test_gradients_through_nested_loops_and_branches(seed):
    graph = built(seed)
    graph.outputs += dataflow.gradients(graph.outputs[0], graph.inputs[:2])
    lifted = backends.compile(dataflow.lift(graph), "reference")
    for feeds in FEEDS:
        assert_answers(run(graph, graph.outputs, *feeds.values()), seed, feeds)
        assert_answers(lifted(*feeds.values()), seed, feeds)


def test_the_state_counts_the_trips_and_stacks_only_what_changes():
    graph, loop = powers()
    slopes = dataflow.gradients(graph.outputs, graph.inputs)
    [state] = [context.gradient_loop_state for context in graph.contexts if context.gradient_loop_state]
    assert state.forward_context is loop and len(state.stacks) == 1
    assert run(graph, [state.trip_count, *slopes], 1.0, 3.0) == [5, 3**5, 5 * 3**4]
    assert run(graph, [state.trip_count, *slopes], 200.0, 3.0) == [0, 1, 0]


def test_the_state_keeps_stacks_in_order_when_trips_overtake_each_other(threads):
    def slow_at_first(i):
        time.sleep(0.004 * (6 - int(i)))
        return i + 1.0

    threads(4)
    graph = Graph()
    [x] = graph.inputs = [graph.placeholder("x", np.float64, ())]

    def body(i, y):
        term = graph.apply(lambda a, x: np.sin(a * x), graph.apply(slow_at_first, i), x)
        return [graph.apply(lambda i: i + 1, i), graph.apply(lambda y, term: y / 2 + term, y, term)]

    start = [graph.constant(0), graph.constant(0.0)]
    _, y = WhileContext(graph).build(lambda i, _: graph.apply(lambda i: i < 6, i), body, start)
    a = np.arange(1.0, 7.0)
    assert run(graph, dataflow.gradients(y, x), 0.3) == pytest.approx([np.sum(a * np.cos(a * 0.3) / 2 ** (6 - a))])


def test_a_gradient_has_a_gradient():
    graph, _ = powers()
    [first] = dataflow.gradients(graph.outputs, graph.inputs[1])
    assert run(graph, dataflow.gradients(first, graph.inputs), 1.0, 3.0) == [5 * 3**4, 20 * 3**3]


def test_the_branch_not_taken_adds_no_nan():
    graph = Graph()
    [x] = graph.inputs = [graph.placeholder("x", np.float64, ())]
    positive = graph.apply(lambda x: x > 0, x)
    root = dataflow.cond(positive, lambda: [graph.apply(np.sqrt, x)], lambda: [graph.constant(0.0)])
    slope = dataflow.gradients(root, x)
    assert [run(graph, slope, value) for value in (-4.0, 0.0, 4.0)] == [[0], [0], [0.25]]


def test_a_loop_without_back_prop_is_a_constant():
    graph, _ = powers(back_prop=False)
    y = graph.apply(operator.mul, graph.outputs[0], graph.inputs[1])
    assert run(graph, dataflow.gradients(y, graph.inputs), 1.0, 3.0) == [0, 3**5]


@pytest.mark.parametrize(("most", "trips"), [(0, 0), (2, 2), (9, 5)])
def test_a_loop_and_its_gradient_stop_at_the_maximum(most, trips):
    graph, _ = powers(maximum_iterations=most)
    fetches = [*graph.outputs, *dataflow.gradients(graph.outputs, graph.inputs[1])]
    assert run(graph, fetches, 1.0, 3.0) == [3**trips, trips * 3**trips / 3]


def test_the_maximum_can_be_changed_and_removed():
    graph, loop = powers(maximum_iterations=1)
    for loop.maximum_iterations, expected in ((3, 27), (None, 243), (2, 9)):
        assert run(graph, graph.outputs, 1.0, 3.0) == [expected]


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda graph: graph.tensor("powers/Identity"), "is computed inside the loop 'powers'"),
        (lambda graph: graph.constant(1), "does not hold floating-point numbers"),
        (lambda graph: Graph().constant(1.0), "is not a tensor of this graph"),
        (lambda graph: "x:0", "Graph.tensor finds one by its name"),
    ],
)
def test_a_wrong_source_is_refused(wrong, message):
    graph, _ = powers()
    with pytest.raises(DataflowError, match=message):
        dataflow.gradients(graph.outputs, [wrong(graph)])
