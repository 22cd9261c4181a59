"""Shapes stay symbolic through TensorFlow's shape arithmetic, and faults wait until their op runs."""

import numpy as np
import pytest

from loopgrad import backends, ir, passes
from loopgrad.tf import kernels

BATCHES = ir.Type(np.dtype("f4"), (None, None, 4))


def call(op, *inputs, **attrs):
    [result] = kernels.apply(op, [ir.as_value(x, np.int32) for x in inputs], attrs, "n")
    return result


def length(x, axis):
    return call("StridedSlice", call("Shape", x), [axis], [axis + 1], [1], shrink_axis_mask=1)


def test_a_shape_that_is_taken_apart_and_joined_gives_the_same_dimensions():
    def function(x):
        head = call("StridedSlice", call("Shape", x), [0], [2], [1])
        tail = call("Pack", call("Mul", length(x, 2), 2))
        return [call("Fill", call("ConcatV2", head, tail, 0), ir.constant(1.0))]

    graph = ir.trace_graph(function, [BATCHES])
    assert graph.outputs[0].shape == (*graph.inputs[0].shape[:2], 8)
    assert [op.primitive.name for op in passes.prune(graph).body.ops] == ["dim", "dim", "broadcast"]


def test_a_reshape_to_a_matrix_and_back_is_the_array_itself():
    def function(x):
        rows = call("Prod", call("GatherV2", call("Shape", x), [0, 1], 0), 0)
        return [call("Reshape", call("Reshape", x, call("Pack", rows, -1)), call("Shape", x))]

    graph = ir.trace_graph(function, [BATCHES])
    assert graph.outputs[0] is graph.inputs[0]


def test_a_cast_that_wraps_is_not_taken_for_a_length():
    def function(n):
        return [call("Range", 0, call("FloorMod", call("Cast", n, DstT=np.dtype("i4")), 7), 1)]

    [steps] = backends.compile(ir.trace_graph(function, [ir.Type(ir.INDEX)]), "reference")(2**32 + 3)
    assert steps.tolist() == [0, 1, 2]


def test_a_fault_that_is_certain_raises_only_where_the_op_runs():
    def function(x, go):
        return ir.cond(go, lambda: [call("Sum", call("Reshape", x, [5]), 0)], lambda: [call("Sum", x, 0)])

    run = backends.compile(ir.trace_graph(function, [ir.Type(ir.FLOAT, (3,)), ir.Type(ir.BOOL)]), "reference")
    assert run(np.ones(3), False) == (3,)
    with pytest.raises(kernels.KernelError, match=r"n \(Reshape\): .*\[3\] cannot take the shape \[5\]"):
        run(np.ones(3), True)


def test_an_axis_that_depends_on_the_data_is_refused():
    with pytest.raises(kernels.UnsupportedKernel, match=r"n \(Sum\): its axes must be constant"):
        ir.trace_graph(lambda x, axis: [call("Sum", x, axis)], [BATCHES, ir.Type(np.dtype("i4"))])


def test_a_long_chain_of_integer_ops_needs_no_recursion():
    def function(x):
        size = call("Shape", x)
        for _ in range(1100):
            size = call("AddV2", size, [0, 1, 0])
        return [call("Fill", size, 0)]

    [result] = backends.compile(ir.trace_graph(function, [BATCHES]), "reference")(np.ones((1, 2, 4)))
    assert result.shape == (1, 1102, 4)


def test_each_draw_is_new_and_has_its_distribution():
    def function(state):
        first, state = kernels.draw("RandomStandardNormal", [ir.constant([4000])], {}, "n", state)
        return first, kernels.draw("RandomStandardNormal", [ir.constant([4000])], {}, "n", state)[0]

    draws = backends.compile(ir.trace_graph(function, [ir.Type(ir.INDEX, (2,))]), "reference")(np.array([5, 0]))
    np.testing.assert_allclose(np.cov(draws), np.eye(2), atol=0.08)


@pytest.mark.parametrize(
    "record",
    [
        lambda x: call("Split", 0, x, num_split=10**12),
        lambda x: call("Unpack", x, num=10**12),
        lambda x: call("Reshape", x, call("Fill", [10**9], 1)),
    ],
)
def test_an_absurd_count_is_refused_at_once(record):
    with pytest.raises(kernels.KernelError, match="the limit is"):
        ir.trace_graph(lambda x: [record(x)], [BATCHES])
