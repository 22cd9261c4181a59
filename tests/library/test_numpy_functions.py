"""Every line of `cases/` against NumPy: values, dtypes, types, errors, what it changes, and what its result aliases."""

import numpy as np
import pytest
from numpy_cases import LINES, Case, assert_as_cpython, outcome

import loopgrad as lg


@pytest.mark.parametrize("line", LINES)
def test_a_line_does_what_numpy_does(line):
    case = Case(line)
    programs = [case.with_fixed_lengths(), case.with_varying_lengths()]
    expected = outcome(*programs[0])
    if isinstance(expected, tuple) and isinstance(expected[0], np.ndarray):
        programs.append(case.with_a_write_to_the_result())
    for function, args in programs:
        assert_as_cpython(lg.jit(function, backend="reference"), function, args, case.may_refuse)
