"""Ops that do something other than compute: stop the program, call Python, or stop a derivative."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from loopgrad import ir
from loopgrad.errors import UnsupportedError
from loopgrad.ir import Type, Value


class Failure:
    """What a failed check raises: `kind(message.format(*details))`. A subclass may build its error in another way.

    It has to pickle, since graphs go to other processes.
    """

    def __init__(self, kind: type[BaseException], message: str) -> None:
        self.kind, self.message = kind, message

    def error(self, details: tuple[Any, ...]) -> BaseException:
        return self.kind(self.message.format(*details))

    def __call__(self, details: tuple[Any, ...]) -> NoReturn:
        raise self.error(details)

    def __str__(self) -> str:
        return self.kind.__name__


class Retry(Failure):
    """The caller answers it by running a graph that takes fewer chances, and nothing before it has had any effect.

    So whatever precedes a check with this failure may give up in the same way, and have no code for a rare case.
    """


def refusal(why: str) -> Failure:
    """An `UnsupportedError` that names the line being recorded."""
    message = f"{ir.current_source() or 'the graph'}: {why}"
    return Failure(UnsupportedError, message.replace("{", "{{").replace("}", "}}"))


class Check(ir.Primitive):
    """Unless the scalar `ok` holds, leaves the whole graph by raising `failure.error(details)`."""

    multiple = effect = True

    def prepare(self, ok: Any, failure: Failure, details: Sequence[Any] = ()) -> tuple[Any, ...]:
        return ir.as_value(ok, ir.BOOL), failure, tuple(map(ir.as_value, details))

    def result_type(self, ok: Value, failure: Failure, details: tuple[Value, ...]) -> tuple[Type, ...]:
        if ok.type != Type(ir.BOOL):
            raise TypeError(f"a check takes a bool scalar, not {ok!r}")
        return ()

    def evaluate(self, ok: bool, failure: Failure, details: tuple[Any, ...]) -> tuple[()]:
        if not ok:
            raise failure.error(details)
        return ()

    def simplify(self, ok: Value, failure: Failure, details: tuple[Value, ...]) -> tuple[()] | None:
        return () if ok.const else None

    def key(self, args: tuple[Any, ...]) -> Any:
        # A condition that has been checked once holds from then on.
        return self, args[0]


class Callback(ir.Primitive):
    """Calls `function(values)` in Python, with a tuple of NumPy scalars and arrays. It is how a program prints."""

    multiple = effect = True

    def prepare(self, function: Callable[[tuple[Any, ...]], object], values: Sequence[Any] = ()) -> tuple[Any, ...]:
        return function, tuple(map(ir.as_value, values))

    def result_type(self, function: Callable[..., object], values: tuple[Value, ...]) -> tuple[Type, ...]:
        return ()

    def evaluate(self, function: Callable[..., object], values: tuple[Any, ...]) -> tuple[()]:
        function(values)
        return ()


class StopGradient(ir.Primitive):
    """`x`, as a constant to every derivative."""

    total = True
    view = moves = repeatable = True
    cycles = 0

    def result_type(self, x: Value) -> Type:
        return x.type

    def evaluate(self, x: Any) -> Any:
        return x

    def simplify(self, x: Value) -> Value | None:
        return x if x.dtype.kind not in "fc" or x.made_by(self) else None


check, callback, stop_gradient = Check("check"), Callback("callback"), StopGradient("stop_gradient")
