"""Operators and `math` on every pair of awkward numbers, against CPython."""

import itertools
import math

import numpy as np
import pytest
from numpy_cases import assert_as_cpython, function_of

import loopgrad as lg

INTS = [0, 1, -1, 2, -7, 63, 2**53 + 1, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 0.25, -1.0, 2.0, -7.5, 710.0, 1e-305, 1e308, 2.0**63, math.inf, -math.inf, math.nan]
NUMBERS = {"int": INTS, "float": FLOATS, "int64": list(map(np.int64, INTS)), "float64": list(map(np.float64, FLOATS))}
BINARY = ["a + b", "a * b", "a / b", "a // b", "a % b", "a < b", "a == b", "min(a, b)"]
OF_FLOATS = [
    "a**b",
    "math.pow(a, b)",
    "math.fmod(a, b)",
    "math.remainder(a, b)",
    "math.log(a, b)",
    "math.isclose(a, b)",
]
UNARY = [
    "-a",
    "abs(a)",
    "int(a)",
    "round(a)",
    "round(a, 2)",
    "a**2",
    "a**3",
    "a**-1",
    "a**0.5",
    "a**1.5",
    "a**-0.5",
    "a**-1.5",
    "math.ceil(a)",
]
UNARY += [
    f"math.{name}(a)"
    for name in [
        "sqrt",
        "exp",
        "expm1",
        "log",
        "log1p",
        "tan",
        "acos",
        "atanh",
        "sinh",
        "gamma",
        "lgamma",
        "frexp",
        "modf",
    ]
]


def is_beyond_us(function, args):
    """Whether the answer is an int of more than 64 bits, or complex, or an int that has to be held as a float."""
    try:
        with np.errstate(all="ignore"):
            answer = function(*args)
    except (ArithmeticError, ValueError):
        return isinstance(args[0], float) and args[0] < 0
    return isinstance(answer, complex) or (type(answer) is int and not -(2**63) < answer < 2**63)


def compare(expression, backend, *kinds):
    function = function_of(["a", "b"][: len(kinds)], [f"return {expression}"])
    compiled = lg.jit(function, backend=backend)
    for args in itertools.product(*(NUMBERS[kind] for kind in kinds)):
        assert_as_cpython(compiled, function, args, is_beyond_us(function, args))


@pytest.mark.parametrize(
    "kinds", [("int", "int"), ("float", "float"), ("int", "float"), ("int64", "int"), ("float", "float64")]
)
@pytest.mark.parametrize("expression", BINARY)
def test_an_operator_matches_cpython(expression, kinds, backend):
    if expression == "min(a, b)" and kinds == ("int", "float"):
        kinds = ("float64", "float")
    compare(expression, backend, *kinds)


@pytest.mark.parametrize("expression", OF_FLOATS)
def test_a_function_of_two_floats_matches_cpython(expression, backend):
    compare(expression, backend, "float", "float")


@pytest.mark.parametrize("kind", ["int", "float", "float64"])
@pytest.mark.parametrize("expression", UNARY)
def test_a_function_of_one_number_matches_cpython(expression, kind, backend):
    compare(expression, backend, kind)
