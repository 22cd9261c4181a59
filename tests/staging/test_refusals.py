"""A refusal waits until the data takes its branch. Those that cannot wait are reported together."""

import ctypes
import re

import numpy as np
import pytest

import loopgrad as lg


def single(x):
    return ctypes.c_float(x).value


def rounded_if_large(x):
    try:
        if x > 10:
            return single(x)
    except Exception:
        return -1.0
    return x * x if x > -10 else ctypes.c_double(x).value


def test_a_refusal_is_raised_only_where_it_is_reached(backend):
    both = lg.value_and_grad(rounded_if_large, backend=backend)
    assert both(3.0) == (9.0, 6.0)
    with pytest.raises(lg.UnsupportedError, match=r"in single \(called from rounded_if_large"):
        both(11.0)
    with pytest.raises(lg.UnsupportedError, match="c_double"):
        both(-11.0)


def test_explain_lists_the_postponed_refusals():
    text = lg.jit(rounded_if_large).explain(3.0)
    assert len(re.findall(r"refused +if it is reached", text)) == 2


def test_what_came_before_a_postponed_refusal_stays(backend):
    def scale(values):
        for k in range(len(values)):
            if values[k] < 0:
                break
            values[k] = single(values[k]) if values[k] > 2 else 2 * values[k]

    values = np.array([1.0, 2.0, 3.0, 1.0])
    with pytest.raises(lg.UnsupportedError):
        lg.jit(scale, backend=backend)(values)
    assert values.tolist() == [2.0, 4.0, 3.0, 1.0]


def refused_lines(function, *args):
    with pytest.raises(lg.UnsupportedError) as refusal:
        lg.trace(function, *args)
    return [part.splitlines()[1].strip() for part in str(refusal.value).split("\n\n")]


def test_one_error_lists_every_obstacle_once():
    def blocked(x):
        first = ctypes.c_double(x)
        follows = first.value + 1
        for _ in (1, 2):
            second = single(x)
        third = ctypes.c_longdouble(x)
        return follows + second + third.value

    assert refused_lines(blocked, 1.0) == [
        "first = ctypes.c_double(x)",
        "return ctypes.c_float(x).value",
        "third = ctypes.c_longdouble(x)",
    ]
