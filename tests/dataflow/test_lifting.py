"""Graphs of Switches and Merges placed at random, against the rule for dead tensors written out in Python."""

import itertools
import operator
import random

import numpy as np
import pytest

from loopgrad import backends, dataflow, ir
from loopgrad.dataflow.lifting import NotLiftable

FLAGS = 3


def computed(graph, function, *inputs, after=()):
    kernel = ir.trace_graph(lambda *values: [function(*values)], [ir.Type(each.dtype) for each in inputs])
    result = graph.add_node("Apply", inputs, kernel=kernel, control_inputs=after, attrs={"function": function}).output()
    result.dtype, result.shape = kernel.outputs[0].dtype, ()
    return result


def switch(graph, data, pred):
    return graph.add_node("Switch", [data, pred], outputs=2).outputs


def merge(graph, *inputs):
    return graph.add_node("Merge", inputs, outputs=2).output()


def random_graph(rng):
    """Branches share predicates, nest in any order, and read the insides of earlier ones."""
    graph = dataflow.Graph()
    preds = [graph.placeholder(f"flag{k}", bool, ()) for k in range(FLAGS)]
    values = [graph.placeholder("x", float, ())]
    graph.inputs = [*preds, *values]

    def grown(value, depth):
        for _ in range(rng.randrange(1, 3)):
            other = values[0] if rng.random() < 0.9 else rng.choice(values)
            if depth and rng.random() < 0.7:
                pred = rng.choice(preds) if rng.random() < 0.8 else computed(graph, lambda x: x > 1, value)
                value = merge(graph, *(grown(side, depth - 1) for side in switch(graph, value, pred)))
            else:
                after = [rng.choice(values).node] * (rng.random() < 0.05)
                value = computed(
                    graph, rng.choice([operator.add, operator.sub, operator.mul]), value, other, after=after
                )
            values.append(value)
        return value

    graph.outputs = [grown(grown(values[0], 2), 2)]
    return graph


def oracle(graph, arguments):
    """The output, or None if it is dead."""
    values, dead = dict(zip(graph.inputs, arguments, strict=True)), set()
    for node in list(graph.nodes.values())[len(arguments) :]:
        inputs = [values.get(tensor) for tensor in node.inputs]
        if node.op == "Merge" and (live := [each for each in inputs if each is not None]):
            values[node.output()] = live[0]
        elif None in inputs or dead.intersection(node.control_inputs):
            dead.add(node)
        elif node.op == "Switch":
            values[node.output(int(inputs[1]))] = inputs[0]
        else:
            values[node.output()] = node.attrs["function"](*inputs)
    return values.get(graph.outputs[0])


def test_random_branches_lift_to_the_same_function_or_are_refused():
    lifted = 0
    for seed in range(250):
        rng = random.Random(seed)
        graph = random_graph(rng)
        cases = [(*flags, 0.75) for flags in itertools.product([False, True], repeat=FLAGS)]
        expected = [oracle(graph, case) for case in cases]
        graph.nodes = dict(rng.sample(list(graph.nodes.items()), len(graph.nodes)))
        try:
            run = backends.compile(dataflow.lift(graph), "reference")
        except NotLiftable:
            continue
        except dataflow.DataflowError:
            assert set(expected) == {None}, seed
            continue
        lifted += 1
        for case, value in zip(cases, expected, strict=True):
            if value is None:
                with pytest.raises(dataflow.DataflowError, match="not taken"):
                    run(*case)
            else:
                assert run(*case) == (value,), seed
    assert lifted > 100


def test_a_cond_is_one_branch_whatever_the_order_of_its_nodes():
    graph = dataflow.Graph()
    graph.inputs = [value, *flags] = [graph.placeholder("x", float, ())] + [
        graph.placeholder("p", bool, ()) for _ in range(6)
    ]
    for flag in flags:
        pivots = switch(graph, graph.inputs[0], flag)
        early = [computed(graph, operator.neg, pivot) for pivot in pivots]
        sides = zip(switch(graph, value, flag), early, strict=True)
        value = merge(graph, *(computed(graph, operator.mul, *side) for side in sides))
    graph.outputs = [value]
    graph.nodes = dict(random.Random(0).sample(list(graph.nodes.items()), len(graph.nodes)))
    branches = [op for op in dataflow.lift(graph).body.ops if op.primitive is ir.cond_op]
    assert [len(op.results) for op in branches] == [1] * 6


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize(
    ("test", "step"),
    [(operator.lt, lambda i: i + 1), (operator.gt, lambda i: i - 1), (lambda i, limit: i >= 1, lambda i: i - 1)],
)
def test_a_counter_becomes_a_count(test, step, dtype):
    graph = dataflow.Graph()
    graph.inputs = start, limit = [graph.placeholder(name, dtype, ()) for name in ("start", "limit")]
    graph.outputs = dataflow.WhileContext(graph).build(
        lambda i, total: computed(graph, test, i, limit),
        lambda i, total: [computed(graph, step, i), computed(graph, lambda i, total: 2 * total + i, i, total)],
        [start, limit],
    )
    lifted = dataflow.lift(graph)
    assert [ir.Loop.of(op).is_counted for op in lifted.body.ops if op.regions] == [True]
    for start, limit in itertools.product([-3, 0, 1, 4], repeat=2):
        i, total = start, limit
        while test(i, limit):
            i, total = step(i), 2 * total + i
        assert backends.compile(lifted, "reference")(start, limit) == (i, total)


def test_many_loops_and_branches_in_a_row_need_no_recursion():
    graph = dataflow.Graph()
    graph.inputs = flag, value = [graph.placeholder("flag", bool, ()), graph.placeholder("x", float, ())]
    for _ in range(400):
        [value] = dataflow.WhileContext(graph).build(lambda x: graph.constant(False), lambda x: [x], [value])
        value = merge(graph, *(computed(graph, lambda x: x + 1, side) for side in switch(graph, value, flag)))
    graph.outputs = [value]
    assert backends.compile(dataflow.lift(graph), "reference")(True, 0.0) == (400.0,)


def test_a_python_function_is_compiled_or_refused_by_name():
    graph = dataflow.Graph()
    graph.inputs = [graph.placeholder("x", float, ())]
    graph.outputs = [graph.apply(np.sin, *graph.inputs, name="wave")]
    assert " = sin " in str(dataflow.lift(graph))
    graph.outputs = [graph.apply(lambda x: (x, x), *graph.inputs, name="table")]
    with pytest.raises(NotLiftable, match="'table' runs a Python function that cannot be compiled"):
        dataflow.lift(graph)
