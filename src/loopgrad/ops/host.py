"""Calls of Python that give results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from loopgrad import ir
from loopgrad.ir import Type, Value
from loopgrad.ops.effects import Failure, callback, check
from loopgrad.ops.elementwise import eq
from loopgrad.ops.shapes import reshape

HostFunction: TypeAlias = Callable[[tuple[Any, ...]], Sequence[Any]]
# The dtype and the rank of each result.
Kinds: TypeAlias = Sequence[tuple[np.dtype, int]]


class HostCall(ir.Primitive):
    """What `function(values)` gives in Python, for a tuple of NumPy scalars and arrays. What it raises comes out.

    The function is pure, so equal calls are shared and an unused one is dropped. No derivative passes through it.
    """

    multiple = True
    folds = False
    cycles = 10_000

    def prepare(self, function: HostFunction, values: Sequence[Any], kinds: Kinds) -> tuple[Any, ...]:
        return function, tuple(map(ir.as_value, values)), tuple((np.dtype(dtype), rank) for dtype, rank in kinds)

    def result_type(self, function: HostFunction, values: tuple[Value, ...], kinds: Kinds) -> tuple[Type, ...]:
        return tuple(Type(dtype, (None,) * rank) for dtype, rank in kinds)

    def evaluate(self, function: HostFunction, values: tuple[Any, ...], kinds: Kinds) -> Sequence[Any]:
        return [array[()] for array in conformed(function(values), kinds)]


class HostEffect(HostCall):
    """The same for a function that is not pure: it is called once, in program order.

    Its first value is the number of the run's `Session`, if it has any values.
    """

    effect = True


host_call, host_effect = HostCall("host_call"), HostEffect("host_effect")
# All the ops that call Python on a path that goes on.
CALLS_OF_PYTHON = (callback, host_call, host_effect)


def conformed(results: Sequence[Any], kinds: Kinds) -> list[np.ndarray]:
    """Copies in C order, which native code can trust. An array that nothing can write to needs none."""
    frozen = [type(each) is np.ndarray and each.flags.owndata and not each.flags.writeable for each in results]
    arrays = [
        np.array(each, order="C", copy=None if kept else True) for each, kept in zip(results, frozen, strict=True)
    ]
    found = [(array.dtype, array.ndim) for array in arrays]
    if found != list(kinds):
        raise TypeError(f"a call of Python should give the dtypes and ranks {list(kinds)}, and gave {found}")
    return arrays


def call_host(function: HostFunction, values: Sequence[Any], types: Sequence[Type]) -> tuple[Value, ...]:
    """A `host_call` whose results are checked to have those lengths of `types` that are not `None`."""

    def shaped(result: Value, shape: Sequence[ir.Dim | None]) -> Value:
        lengths = [found if wanted is None else wanted for found, wanted in zip(result.shape, shape, strict=True)]
        for axis, (found, wanted) in enumerate(zip(result.shape, lengths, strict=True)):
            message = f"a call of Python gave an array whose axis {axis} has the length {{}}, not {{}}"
            check(eq(found, wanted), Failure(ValueError, message), (found, wanted))
        return reshape(result, lengths)

    results = host_call(function, values, [(dtype, len(shape)) for dtype, shape in types])
    return tuple(shaped(result, each.shape) for result, each in zip(results, types, strict=True))
