import pickle

import numpy as np
import pytest

from loopgrad import backends, ir, ops

SCALAR, COUNT, VECTOR = ir.Type(ir.FLOAT), ir.Type(ir.INDEX), ir.Type(ir.FLOAT, (None,))


def names(region):
    return [op.primitive.name for op in region.walk() if op.primitive is not ir.dim_op]


def newton(a):
    def step(index, carry):
        x = 0.5 * (carry[0] + a / carry[0])
        return abs(x * x - a) > 1e-12, [x]

    return ir.loop(step, [a]).final


def test_a_loop_prints_with_its_types():
    assert str(ir.trace_graph(newton, [SCALAR], "root")).splitlines() == [
        "graph root(%0: f64) -> f64 {",
        "  %1: i64, %2: f64 = while %3 (%4 = %0) {",
        "    %5: f64 = div %0, %4",
        "    %6: f64 = add %4, %5",
        "    %7: f64 = mul 0.5, %6",
        "    %8: f64 = mul %7, %7",
        "    %9: f64 = sub %8, %0",
        "    %10: f64 = abs %9",
        "    %11: bool = gt %10, 1e-12",
        "    yield %11, %7",
        "  }",
        "  return %2",
        "}",
    ]


def test_constants_fold_and_equal_ops_are_shared():
    graph = ir.trace_graph(lambda x: [ops.sin(x) * (ir.constant(2.0) + 1.0) + ops.sin(x)], [SCALAR])
    assert names(graph.body) == ["sin", "mul", "add"]


def test_two_ways_to_a_length_give_one_dimension():
    def slices(x):
        n = x.shape[0]
        assert ops.read(x, [ops.Span(1, 1, n - 1 - 1)]).shape == ops.read(x, [ops.Span(0, 1, (n + 3) - 5)]).shape
        return [x]

    ir.trace_graph(slices, [VECTOR])


def test_an_order_is_deduced_only_where_nothing_can_wrap():
    def compare(x, k):
        return [x.shape[0] + 1 > x.shape[0], k + 1 > k]

    graph = ir.trace_graph(compare, [VECTOR, COUNT])
    assert graph.outputs[0].const
    assert backends.compile(graph, "reference")(np.zeros(2), np.iinfo(np.int64).max) == (True, False)


def test_a_loop_finds_the_axes_that_vary():
    def collect(n):
        return ir.loop(lambda i, carry: (True, [ops.append(carry[0], i)]), [ops.zeros([0], ir.INDEX)], count=n).final

    run = backends.compile(ir.trace_graph(collect, [COUNT]), "reference")
    assert run(3)[0].tolist() == [0, 1, 2]
    assert run(-2)[0].tolist() == []


def test_the_verifier_names_a_value_that_escapes_its_region():
    def leak(x):
        inside = []
        ir.cond(x > 0, lambda: inside.append(ops.sin(x)) or [x], lambda: [x])
        return inside

    with pytest.raises(ir.VerificationError, match="expected a value in scope"):
        ir.verify(ir.trace_graph(leak, [SCALAR]))


@pytest.mark.parametrize("spoil", ["operand", "result", "length"])
def test_the_verifier_checks_the_types_of_an_ordinary_op(spoil):
    graph = ir.trace_graph(lambda x, n: [x + x], [ir.Type(ir.FLOAT, (3,)), COUNT])
    (x, n), total = graph.inputs, graph.outputs[0]
    ir.verify(graph)
    if spoil == "operand":
        total.op.args = (x, n)
    elif spoil == "result":
        total.dtype = ir.INDEX
    else:
        total.shape = (4,)
    with pytest.raises(ir.VerificationError, match="<add at"):
        ir.verify(graph)


def test_a_transform_that_spoils_a_graph_is_named():
    class Forgetful(ir.Copier):
        def keeps(self, op):
            return op.primitive is not ops.sin

    with pytest.raises(ir.VerificationError, match="what Forgetful gave"):
        Forgetful().graph(ir.trace_graph(lambda x: [ops.sin(x) + x], [SCALAR]))


def test_a_copy_and_a_pickle_print_the_same():
    graph = ir.trace_graph(newton, [SCALAR])
    assert str(ir.Copier().graph(graph)) == str(pickle.loads(pickle.dumps(graph))) == str(graph)
