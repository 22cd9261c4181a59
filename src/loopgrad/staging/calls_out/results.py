"""Numbers as the results of calls out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from loopgrad import ir
from loopgrad.errors import UnsupportedError
from loopgrad.staging.boundary.inputs import PYTHON_NUMBERS, number_dtype
from loopgrad.staging.calls_out.performing import Expected, UnexpectedResultError, described
from loopgrad.staging.values.scalars import LARGEST_EXACT_INT, number

_WAY_OUT = "Convert it, as with `float(...)`, or say what it gives with `lg.external(..., like=...)`."


def _refusal(result: Any, wanted: str) -> UnexpectedResultError:
    given = "too large an int" if type(result) is int and "int" in wanted else described(result)
    return UnexpectedResultError(UnsupportedError, f"gave {given} where compiled code needs {wanted}.\n{_WAY_OUT}")


@dataclass(frozen=True)
class NumberOf(Expected):
    """A number of exactly this class."""

    python_type: type

    def kinds(self) -> Sequence[tuple[Any, int]]:
        return [(number_dtype(self.python_type), 0)]

    def split(self, result: Any, session: int) -> Sequence[Any]:
        if type(result) is not self.python_type or (type(result) is int and not -(2**63) <= result < 2**63):
            raise _refusal(result, f"a `{self.python_type.__name__}`")
        return [result]

    def staged(self, values: Sequence[ir.Value]) -> Any:
        return number(values[0], self.python_type in PYTHON_NUMBERS)


class IntOrFloat(Expected):
    """Python's or NumPy's. Which of the four it is stays known at run time."""

    def kinds(self) -> Sequence[tuple[Any, int]]:
        return [(ir.FLOAT, 0), (ir.BOOL, 0), (ir.BOOL, 0)]

    def split(self, result: Any, session: int) -> Sequence[Any]:
        is_int = type(result) in (int, np.int64)
        if not (abs(result) <= LARGEST_EXACT_INT if is_int else type(result) in (float, np.float64)):
            raise _refusal(result, "an int or a float")
        return [float(result), type(result) in PYTHON_NUMBERS, is_int]

    def staged(self, values: Sequence[ir.Value]) -> Any:
        return number(*values)
