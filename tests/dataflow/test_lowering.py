"""Programs through `lower`, against CPython: on the executor, and lifted back to IR."""

import math

import numpy as np
import pytest
from corpora import assert_same, modules

import loopgrad as lg
from loopgrad import backends, dataflow, ir
from loopgrad.api.programs import stage_call


def nested(x, n):
    total = 0.0
    for i in range(n):
        lg.loop_options(parallel_iterations=3, swap_memory=True, maximum_iterations=4, name="outer")
        y = x[i]
        if y > 0:
            while y < 10:
                lg.loop_options(name="inner")
                y = y * y + 1
        else:
            print("skipped", i)
        total += y
    return total


def nested_quietly(x, n):
    total = 0.0
    for i in range(n):
        y = x[i] + total
        while y < 10:
            with lg.device("worker:1"):
                y = math.sin(y) + y * y + 1
        total = math.atan(total * y)
    return total


def structure(region):
    """The nesting of loops and branches, with each loop's settings."""
    return [
        (op.primitive.name, op.primitive is ir.loop_op and settings(op.args[-1]), *map(structure, op.regions))
        for op in region.ops
        if op.regions
    ]


def settings(loop):
    return loop.parallel_iterations, loop.back_prop, loop.swap_memory


@pytest.mark.parametrize("name", modules("workloads"))
def test_lifting_a_lowered_workload_gives_its_value(name):
    workload = modules("workloads")[name]
    call = stage_call(workload.run, workload.inputs("small"))
    lifted = dataflow.lift(dataflow.lower(call.graph))
    assert_same(call.finish(backends.compile(lifted)(*call.inputs)), workload.run(*workload.inputs("small")), 1e-6)


def test_lift_undoes_lower_without_the_contexts():
    graph = lg.trace(nested, np.ones(3), 3)
    lowered = dataflow.lower(graph)
    assert structure(dataflow.lift(lowered).body) == structure(graph.body)
    lowered.contexts.clear()
    for node in lowered.nodes.values():
        node.context = None
    lifted = backends.compile(dataflow.lift(lowered), "reference")
    x = np.array([1.0, -2.0, 3.0])
    assert lifted(x, 3)[0] == nested(x, 3)


def test_effects_and_errors_keep_their_order(capsys):
    graph = dataflow.lower(lg.trace(nested, np.ones(3), 3))
    with pytest.raises(IndexError):
        dataflow.run(graph, graph.outputs, dict(zip(graph.inputs, [[-1.0, 2.0, -3.0], 9], strict=True)))
    assert capsys.readouterr().out == "skipped 0\nskipped 2\n"


def test_a_loops_options_reach_its_context():
    [outer] = dataflow.lower(lg.trace(nested, np.ones(3), 3)).contexts
    assert (outer.name, *settings(outer)) == ("outer", 3, True, True)
    assert outer.maximum_iterations.node.attrs["value"] == 4
    [inner] = [context for context in outer.graph.all_contexts() if context.name.endswith("/inner")]
    assert inner.cond_context.branch == 1
    assert inner.outer_context.while_context() is outer


def test_a_gradient_loop_leads_to_its_forward_loop_counter_and_stacks():
    graph = dataflow.lower(lg.trace(lg.grad(nested_quietly), np.ones(3), 3))
    loops = [context for context in graph.all_contexts() if isinstance(context, dataflow.WhileContext)]
    outer, inner = [loop.gradient_loop_state for loop in loops if loop.gradient_loop_state]
    assert inner.outer_state is outer
    assert inner.forward_context.outer_context.while_context() is outer.forward_context
    for state in (outer, inner):
        assert state.forward_index is state.forward_context.pivot_for_body
        assert state.trip_count is state.forward_context.loop_exits[0]
        assert state.stacks
        for stack in state.stacks:
            assert stack.forward.node.context is state.forward_context
            assert stack.gradient.node.context is state.gradient_context


def test_gradient_ops_stay_on_their_forward_ops_device():
    graph = dataflow.lower(lg.trace(lg.grad(nested_quietly), np.ones(3), 3))
    assert {node.device for node in graph.nodes.values() if node.op in ("sin", "cos")} == {"worker:1"}
    inner = [node for node in graph.nodes.values() if node.context and node.context.gradient_loop_state]
    assert "worker:1" in {node.device for node in inner if node.op in ("mul", "scale")}


def test_an_xla_scope_becomes_a_context():
    def partly(x):
        with lg.xla_scope():
            y = np.tanh(x)
        return np.exp(y)

    graph = dataflow.lower(lg.trace(partly, np.ones(3)))
    assert [node.op for node in graph.nodes.values() if node.runs_on_xla] == ["tanh"]
