"""Functions, and the op that calls one. `passes.calls` removes every call before any other transform sees a graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from loopgrad.ir.builder import as_value, inside, parameter
from loopgrad.ir.graph import Region, Type, Value
from loopgrad.ir.primitive import Primitive


class Function:
    """A region that captures nothing. Its types come first, so that its body can call it.

    A length in them is an int or `None`. Fill `body` `inside`, then set its `results`. What a function changes, it
    takes and gives back.
    """

    def __init__(self, name: str, parameter_types: Sequence[Type], result_types: Sequence[Type]) -> None:
        self.name, self.parameter_types, self.result_types = name, tuple(parameter_types), tuple(result_types)
        with inside(Region(None)) as self.body:
            for each in parameter_types:
                parameter(*each)

    def __call__(self, *arguments: Any) -> tuple[Value, ...]:
        return call_op(self, arguments)

    def __repr__(self) -> str:
        return f"@{self.name}"


class Call(Primitive):
    """`call_op(function, arguments)`. It counts as an effect, since the body may not be there yet to show otherwise."""

    multiple = effect = True

    def prepare(self, function: Function, arguments: Sequence[Any]) -> tuple[Any, ...]:
        return function, tuple(map(as_value, arguments))

    def result_type(self, function: Function, arguments: tuple[Value, ...]) -> tuple[Type, ...]:
        require_types(arguments, function.parameter_types, f"{function} takes")
        return function.result_types


call_op = Call("call")


def require_types(values: Sequence[Value], types: Sequence[Type], what: str) -> None:
    def fits(value: Value, dtype: Any, shape: Any) -> bool:
        lengths = zip(value.shape, shape, strict=False)
        return value.dtype == dtype and value.ndim == len(shape) and all(n is None or m == n for m, n in lengths)

    if len(values) != len(types) or not all(fits(value, *each) for value, each in zip(values, types, strict=True)):
        raise TypeError(f"{what} {tuple(types)}, not {tuple(values)}")


def callees(region: Region) -> list[Function]:
    """The functions that a region calls, directly or through others, in order of first use."""
    found: dict[Function, None] = {}
    regions = [region]
    for each in regions:
        for op in each.walk():
            if op.primitive is call_op and op.args[0] not in found:
                found[op.args[0]] = None
                regions.append(op.args[0].body)
    return list(found)
