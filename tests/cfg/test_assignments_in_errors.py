"""Errors about a local variable name the definitions that reach it."""

import numpy as np
import pytest

import loopgrad as lg


def last_positive(xs):
    found = -1.0
    del found
    for x in xs:
        if x > 1:
            found = 1.0
        elif x > 0:
            found = x
    result = found
    found = 0.0
    return result + found


def test_an_unbound_variable_raises_cpythons_error_with_a_note(backend):
    compiled, negative = lg.jit(last_positive, backend=backend), -np.ones(3)
    assert compiled(np.array([2.0, 0.5, -1.0])) == 0.5
    with pytest.raises(UnboundLocalError) as expected:
        last_positive(negative)
    with pytest.raises(UnboundLocalError) as actual:
        compiled(negative)
    assert str(actual.value) == str(expected.value)
    start = last_positive.__code__.co_firstlineno
    assert f"`found` gets its value from line {start + 5} or line {start + 7}." in actual.value.__notes__
