"""The work before a `break` is done after the loop, and nothing else shows."""

import math

import numpy as np
import pytest

import loopgrad as lg
from loopgrad import backends, ir, ops, passes


def first_passage(x, limit, trips):
    found, y = np.full(40, -1.0), x
    for k in range(trips):
        before, y = y, y * 1.5 + 0.1
        if y > limit:
            found[k] = math.log(limit - 1) + (limit - before) / (y - before)
            break
    return found.sum() + y


def settling(x, limit, trips):
    record, y, steps = np.zeros(40), x, 0
    while steps < trips:
        record[steps] = y
        y = y * y + 0.5
        if y <= limit:
            steps += 1
            continue
        record[: steps + 1] *= math.sqrt(limit - 1)
        y = math.cos(y)
        break
    return record @ record + y + steps


def outcome(function, *args):
    try:
        return round(float(function(*args)), 10)
    except ValueError as error:
        return repr(error)


@pytest.mark.parametrize("f", [first_passage, settling])
def test_a_loop_ends_as_it_did(f):
    graph = lg.trace(f, 0.3, 5.0, 3)
    with ir.inside(None):
        prepared = ir.Graph("prepared", passes.prepare(graph.body))
    run = backends.compile(prepared, "reference")
    for args in [(0.3, 5.0, 30), (0.3, 5.0, 2), (0.3, 5.0, 0), (9.0, 5.0, 30), (0.3, 0.5, 30), (0.3, 0.5, 0)]:
        assert outcome(lambda *given: run(*(np.array(x)[()] for x in given))[0], *args) == outcome(f, *args)
    lg.check_grad(lambda x, limit: f(x, limit, 30), 0.3, 5.0)


def test_the_write_leaves_the_loop():
    with ir.inside(None):
        prepared = passes.prepare(lg.trace(first_passage, 0.3, 5.0, 3).body)
    (loop,) = (op for op in prepared.ops if op.primitive is ir.loop_op)
    assert not any(op.primitive is ops.update for op in loop.regions[0].walk())
