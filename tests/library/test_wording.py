"""An error of Python's own has the message that the running release gives it."""

import math

import numpy as np
import pytest
from numpy_cases import function_of

import loopgrad as lg

DOMAINS = "sqrt log log2 log10 log1p asin acos acosh atanh gamma lgamma"
FAULTS = [
    *((f"math.{name}(x)", x) for name in DOMAINS.split() for x in (-4, -2.0)),
    ("math.sin(x)", -math.inf),
    ("math.log(10**30, x)", 1.0),
    *((f"3 {sign} x", x) for sign in ("/", "//", "%") for x in (0, 0.0)),
    *(("x ** -1", x) for x in (0.0, 0j)),
    ("1 / x", 0j),
    ("[1, 2].index(x)", 3),
    ("max(x[x > 1])", np.zeros(2)),
    ("min([y for y in x if y > 1], key=abs)", np.zeros(2)),
]


@pytest.mark.parametrize(("expression", "x"), FAULTS)
def test_a_message_is_cpythons(expression, x):
    f = function_of(["x"], [f"return {expression}"])
    with pytest.raises((ValueError, ZeroDivisionError)) as expected:
        f(x)
    with pytest.raises(expected.type) as got:
        lg.jit(f, backend="reference")(x)
    assert str(got.value) == str(expected.value)
