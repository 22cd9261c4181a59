"""Each rewrite, by the IR that it leaves."""

import textwrap

import numpy as np
import pytest

from loopgrad import ir, ops, passes
from loopgrad.analysis.liveness import Liveness
from loopgrad.passes import pipeline
from loopgrad.target import GENERIC

SCALAR, INT, VECTOR, MATRIX = (
    ir.Type(ir.FLOAT),
    ir.Type(ir.INDEX),
    ir.Type(ir.FLOAT, (None,)),
    ir.Type(ir.FLOAT, (None, None)),
)
FAILURE = ops.Failure(IndexError, "out of range")


def assert_gives(function, types, expected, transform=passes.optimize):
    graph = transform(ir.trace_graph(function, types))
    ir.verify(graph)
    assert textwrap.dedent("\n".join(str(graph).splitlines()[1:-1])) == textwrap.dedent(expected).strip()


def names(function, types, transform=passes.optimize):
    """The primitives that are left, but for those that only work out a length."""
    graph = transform(ir.trace_graph(function, types))
    live = Liveness(graph.body)
    return [op.primitive.name for op in graph.body.walk() if op in live and op.primitive is not ir.dim_op]


def at(array, index):
    """`array[index]`, as staging records it."""
    length = array.shape[0]
    wrapped = ops.select(index < 0, index + length, index)
    ops.check((wrapped >= 0) & (wrapped < length), FAILURE)
    return ops.read(array, [wrapped])


def total_over(count, term):
    return ir.loop(lambda i, carry: (True, [carry[0] + term(i)]), [0.0], count=count).final


def test_a_carry_that_only_feeds_itself_goes_and_an_unused_check_stays():
    def function(x, n):
        ops.check(x > 0, FAILURE)
        return ir.loop(lambda _, c: (True, [ops.sin(c[0]), c[1] * c[0]]), [x, x], count=n).final[:1]

    expected = """
        %2: bool = gt %0, 0.0
        check %2, IndexError, ()
        %3: i64, %4: f64 = while %5 < %1 (%6 = %0) {
          %7: f64 = sin %6
          yield True, %7
        }
        return %4
        """
    assert_gives(function, [SCALAR, INT], expected, passes.prune)


def test_a_loop_that_may_never_end_is_not_dead():
    assert "while" in names(lambda x: ir.loop(lambda _, c: (c[0] > 0, [ops.sin(c[0])]), [x]).final[:0], [SCALAR])


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (lambda x: x * 1.0 / 1.0 - 0.0 + -0.0, []),
        (lambda x: x + 0.0, ["add"]),
        (lambda x: x * 0.0, ["mul"]),
        (lambda x: x - x, ["sub"]),
        (lambda x: x**2, ["mul"]),
        (lambda x: x**0.5, ["power"]),
        (lambda x: ops.scale(x, 0.0), []),
    ],
)
def test_only_identities_that_hold_for_every_float_are_used(function, left):
    assert names(lambda x: [function(x)], [SCALAR]) == left


def test_what_does_not_change_leaves_the_loop():
    def function(x, n):
        return ir.loop(lambda _, c: (True, [c[0] * ops.exp(c[1]), c[1]]), [1.0, x], count=n).final

    expected = """
        %2: f64 = exp %0
        %3: i64, %4: f64 = while %5 < %1 (%6 = 1.0) {
          %7: f64 = mul %6, %2
          yield True, %7
        }
        return %4, %0
        """
    assert_gives(function, [SCALAR, INT], expected)


def test_a_read_stays_behind_its_check():
    left = names(lambda a, k, n: total_over(n, lambda _: at(a, k)), [VECTOR, INT, INT])
    assert left.index("while") < left.index("check") < left.index("read")


def test_a_large_op_stays_in_its_branch():
    def function(a, n):
        return total_over(n, lambda i: ir.cond(i > 100, lambda: [ops.reduce(a, "sum")], lambda: [0.0])[0])

    left = names(function, [VECTOR, INT])
    assert left.index("cond") < left.index("reduce")


@pytest.mark.parametrize(("shift", "checks"), [(0, 0), (1, 0), (2, 1)])
def test_a_check_goes_only_where_the_range_proves_it(shift, checks):
    left = names(lambda a: total_over(a.shape[0] - 1, lambda i: at(a, i + shift)), [VECTOR])
    assert left.count("check") == checks


def test_a_branch_proves_the_check_inside_it():
    def function(a):
        return total_over(a.shape[0], lambda i: ir.cond(i > 0, lambda: [at(a, i - 1)], lambda: [0.0])[0])

    assert not {"check", "select"} & set(names(function, [VECTOR]))


def test_a_while_with_a_counter_gets_a_count():
    def function(a):
        def body(_, carry):
            ops.check(~ops.add_overflows(carry[0], 1), FAILURE)
            return carry[0] + 1 < a.shape[0], [carry[0] + 1, carry[1] * at(a, carry[0])]

        return ir.loop(body, [0, 0.0], go=ops.lt(0, a.shape[0])).final

    expected = """
        %1: i64 = dim %0, 0
        %2: i64, %3: f64 = while %4 < %1 (%5 = 0.0) {
          %6: f64 = read %0, (%4)
          %7: f64 = mul %5, %6
          yield True, %7
        }
        return %1, %3
        """
    assert_gives(function, [VECTOR], expected)


@pytest.mark.parametrize(("step", "checks"), [(lambda k: 1, 0), (lambda k: k, 1)])
def test_only_a_slow_counter_loses_its_overflow_check(step, checks):
    def function(a):
        def count(k):
            ops.check(~ops.add_overflows(k, step(k)), FAILURE)
            return [k + step(k)]

        def body(i, carry):
            return True, ir.cond(ops.read(a, [i]) > 0, lambda: count(carry[0]), lambda: carry)

        return ir.loop(body, [1], count=a.shape[0]).final

    assert names(function, [VECTOR]).count("check") == checks


def test_a_read_finds_what_was_written():
    def function(a, i, x):
        return [ops.read(ops.update(ops.update(a, [i], x), [i + 1], 0.0), [i])]

    assert names(lambda a, x: function(a, ir.dim(a, 0) - 2, x), [VECTOR, SCALAR]) == []


def test_no_read_is_moved_past_a_write():
    def function(m, x):
        row = ops.read(m, [0])
        return [ops.update(m, [0, 0], x), ops.read(row, [0])]

    graph = passes.optimize(ir.trace_graph(function, [MATRIX, SCALAR]))
    assert graph.outputs[1].op.args[0].ndim == 1


def test_branches_on_one_condition_are_joined():
    def function(x):
        (y,) = ir.cond(x > 0, lambda: [ops.log(x)], lambda: [x])
        return ir.cond(~(x > 0), lambda: [ops.exp(y)], lambda: [ops.sin(y)])

    expected = """
        %1: bool = gt %0, 0.0
        %2: f64 = cond %1 {
          %3: f64 = log %0
          %4: f64 = sin %3
          yield %4
        } else {
          %5: f64 = exp %0
          yield %5
        }
        return %2
        """
    assert_gives(function, [SCALAR], expected)


def test_a_cheap_branch_becomes_a_select():
    assert names(lambda x: ir.cond(x > 0, lambda: [x * x], lambda: [-x]), [SCALAR]) == ["gt", "mul", "neg", "select"]


def test_a_tiny_loop_over_a_small_array_leaves_only_scalars():
    def function(x):
        def stage(s, carry):
            earlier = ops.read(carry[0], [ops.Span(0, 1, s + 1)])
            return True, [ops.update(carry[0], [s + 1], ops.reduce(earlier, "sum"))]

        return [ops.read(ir.loop(stage, [ops.full((4,), x)], count=3).final[0], [3])]

    assert set(names(function, [SCALAR], passes.scalarize)) == {"add"}


def test_a_long_loop_stays_a_loop():
    assert "while" in names(lambda a: total_over(12, lambda i: -ops.read(a, [i])), [ir.Type(ir.FLOAT, (12,))])


def test_a_small_array_with_a_moving_index_stays_in_memory():
    def function(a):
        def body(i, carry):
            return True, [ops.accumulate(carry[0], [i % 4], ops.read(a, [i]))]

        return ir.loop(body, [ops.zeros((4,))], count=a.shape[0]).final

    assert "pack" not in names(function, [VECTOR], passes.scalarize)


def test_a_zero_of_a_constant_matrix_still_spreads_nan():
    left = names(lambda v: [ir.constant(np.eye(1, 2)) @ v], [ir.Type(ir.FLOAT, (2,))], passes.scalarize)
    assert left.count("mul") == 1


def test_a_short_loop_gets_a_version_with_no_checks():
    def function(a, start, n):
        return total_over(n, lambda i: abs(at(a, start + i)))

    fast, slow = passes.scalarize(ir.trace_graph(function, [VECTOR, INT, INT])).outputs[0].op.regions
    assert [op.primitive.name for op in fast.ops[0].regions[0].ops] == ["add", "read", "abs", "mul", "add", "add"]
    assert ops.check in [op.primitive for op in slow.walk()]


def test_a_loop_that_only_adds_up_a_vector_is_a_reduction():
    left = names(lambda a: total_over(a.shape[0], lambda i: ops.read(a, [i])), [VECTOR])
    assert left[:4] == ["reduce", "add", "isfinite", "cond"] and "while" not in left


def test_a_side_that_always_fails_is_a_check():
    def function(x):
        return ir.cond(x > 0, lambda: [ops.log(x)], lambda: [*ops.check(False, FAILURE), 0.0])

    assert names(function, [SCALAR]) == ["gt", "check", "log"]


def test_a_sum_into_one_place_of_an_array_is_a_scalar_in_the_loop():
    def function(a, b):
        def body(i, carry):
            return True, [ops.update(carry[0], [0], ops.read(carry[0], [0]) - ops.read(a, [i]))]

        return ir.loop(body, [b], count=a.shape[0]).final

    guarded_sum = ["while", "read", "mul", "sub", "sub", "isfinite", "mul", "select"]
    assert names(function, [VECTOR, VECTOR], passes.scalarize) == [*guarded_sum, "cond", "accumulate"]


def test_the_pass_that_breaks_a_graph_is_named():
    def without_ops(region, target):
        broken = ir.Copier().region(region)
        broken.ops.clear()
        return broken

    graph = ir.trace_graph(lambda x: [-x], [SCALAR])
    with pytest.raises(ir.VerificationError, match="what vandalism gave"):
        pipeline.run([pipeline.SIMPLIFICATION, pipeline.Pass("vandalism", without_ops)], graph.body, GENERIC)
