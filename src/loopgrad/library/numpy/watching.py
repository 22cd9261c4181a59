"""Where NumPy would raise at a floating-point error, a result that may come from one is refused at run time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.library.numpy import kernels, operands
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.values.arrays import Array, Scalar
from loopgrad.staging.values.host import insist

SUSPECT = (
    "NumPy has been told to raise at a floating-point error here, and compiled code cannot rule one out.",
    "Test the operands first, or the result with `np.isfinite`.",
)
# Only these take numbers of an ordinary size all the way to zero, and only these divide integers.
_SHRINKING = frozenset(("exp", "exp2", "pow", "power", "float_power", "ldexp", "prod", "cumprod", "truediv", "divide"))
_DIVIDING = frozenset(("floordiv", "floor_divide", "mod", "remainder", "fmod", "divmod"))


def watched(cx: Context, function: Any, args: tuple[Any, ...], result: Any) -> Any:
    """The result of one of NumPy's functions or operators."""
    name, errors = getattr(function, "__name__", ""), cx.watched
    for value in _values(result, numpys_only=True) if errors else ():
        if value.dtype.kind in "iu" and name in _DIVIDING and "divide" in errors:
            _exclude(ops.eq(operands.value_of(args[1]), 0))
        if value.dtype.kind not in "fc":
            continue
        if "invalid" in errors:
            _exclude(ops.isnan(value))
        if errors & {"divide", "over"}:
            _exclude(ops.isinf(value))
        if "under" in errors:
            given = [each for each in _values(args) if each.dtype.kind in "fc"]
            for each in (value, *given):
                _exclude((abs(each) > 0) & (abs(each) < np.sqrt(np.finfo(each.dtype).tiny)))
            if name in _SHRINKING:
                _exclude(ops.eq(value, 0) & _is_nonzero(args[0], value.shape))
    return result


def _values(thing: Any, numpys_only: bool = False) -> Iterator[ir.Value]:
    if isinstance(thing, tuple):
        yield from (value for part in thing for value in _values(part, numpys_only))
    elif type(thing) is float or (type(thing) is Scalar and thing.python is True):
        yield from () if numpys_only else [operands.value_of(thing)]
    elif isinstance(thing, (Array, Scalar, np.number)):
        yield operands.value_of(thing)


def _is_nonzero(operand: Any, shape: ir.Shape) -> Any:
    first = next(_values(operand), None)
    return True if first is None or first.shape not in ((), shape) else ~ops.eq(first, 0)


def _exclude(flags: ir.Value) -> None:
    insist(kernels.every(~flags), *SUSPECT)
