import numpy as np
import pytest

from loopgrad import backends, ir, ops

VECTOR = ir.Type(ir.FLOAT, (None,))


def positive_part(values):
    (x,) = values
    if np.isnan(x).any():
        raise LookupError("no sign")
    return x[x > 0], np.all(x > 0), np.complex128(x.sum(), 1)


def two_calls(x):
    types = [VECTOR, ir.Type(ir.BOOL), ir.Type(np.dtype(complex))]
    return [*ops.call_host(positive_part, [x], types), *ops.call_host(positive_part, [-x], types)]


def test_results_outlive_the_next_call_and_errors_come_out(backend):
    for _ in range(2):  # The second time, native code comes from the cache.
        run, x = backends.compile(ir.trace_graph(two_calls, [VECTOR]), backend), np.arange(-300.0, 200)
        np.testing.assert_equal(run(x), (*positive_part([x]), *positive_part([-x])))
    with pytest.raises(LookupError, match="no sign"):
        run(np.array([np.nan]))


@pytest.mark.parametrize(
    ("answer", "message"), [(np.ones(3, int), "dtypes and ranks"), (1.0, "dtypes and ranks"), (np.ones(2), "2, not 3")]
)
def test_a_result_of_another_type_is_an_error(backend, answer, message):
    graph = ir.trace_graph(lambda x: ops.call_host(lambda _: [answer], [], [x.type]), [VECTOR])
    with pytest.raises((TypeError, ValueError), match=message):
        backends.compile(graph, backend)(np.ones(3))


def test_calls_come_from_a_loop_that_is_worth_threads(threads):
    def total(n):
        def trip(index, carry):
            (row,) = ops.call_host(lambda values: [np.full(3, values[0])], [index], [ir.Type(ir.INDEX, (3,))])
            return True, [carry[0] + ops.reduce(row, "sum")]

        return ir.loop(trip, [0], count=n).final

    threads(2)
    assert backends.compile(ir.trace_graph(total, [ir.Type(ir.INDEX)]))(3000) == (3 * sum(range(3000)),)
