"""Every line of `cases/` against NumPy: values, dtypes, types, errors, what it changes, and what its result aliases."""

import numpy as np
import pytest
from corpora import assert_gradient
from numpy_cases import Case, assert_as_cpython, lines_by_topic, outcome

import loopgrad as lg

LINES = [line for lines in lines_by_topic().values() for line in lines]


@pytest.mark.parametrize("line", LINES)
def test_a_line_does_what_numpy_does(line):
    case = Case(line)
    programs = [case.with_fixed_lengths(), case.with_varying_lengths()]
    expected = outcome(*programs[0])
    if isinstance(expected, tuple) and isinstance(expected[0], np.ndarray):
        programs.append(case.with_a_write_to_the_result())
    for function, args in programs:
        assert_as_cpython(lg.jit(function, backend="reference"), function, args, case.may_refuse)


SMOOTH_INPUTS = {"v", "w", "u", "pos", "long", "m", "col", "sq", "spd", "cube", "sqs", "x", "y"}
# Finite differences say nothing at these, in single precision, or at a kink.
ROUGH = ("odd", "gaps", "nan", "inf", "big", "zero", "32", "complex64", "1e-", "0 * v", "900", "matrix_rank")


def float_leaves(result, name):
    if isinstance(result, tuple | list):
        return [leaf for k, item in enumerate(result) for leaf in float_leaves(item, f"{name}[{k}]")]
    return [name] if np.asarray(result).dtype.kind in "fc" and np.isfinite(result).all() else []


def loss_of(line):
    """A smooth function of every float that the line gives or changes, its arguments, and which of them vary."""
    case = Case(line)
    varied = tuple(k for k, name in enumerate(case.inputs) if name in SMOOTH_INPUTS)
    args = [value * 1.0137 if name in SMOOTH_INPUTS else value for name, value in case.inputs.items()]
    expected = outcome(case.function(), args)
    if isinstance(expected, Exception) or case.may_refuse or not varied or any(word in line for word in ROUGH):
        return None
    leaves = [*float_leaves(expected[0], "result"), *(name for name in case.arrays if name in SMOOTH_INPUTS)]
    terms = [
        f"np.sum(np.arctan({k % 5} / 4 + np.real({leaf}) - 0.5 * np.imag({leaf})))" for k, leaf in enumerate(leaves)
    ]
    return case.function(returned=" + ".join(["np.float64(0)", *terms])), args, varied


@pytest.mark.parametrize("line", [line for line in LINES if loss_of(line)])
def test_a_line_has_the_gradient_that_finite_differences_show(line):
    loss, args, varied = loss_of(line)
    for argnum, gradient in zip(varied, lg.grad(loss, varied, backend="reference")(*args), strict=True):
        assert_gradient(loss, args, argnum, gradient, step=1e-6)
