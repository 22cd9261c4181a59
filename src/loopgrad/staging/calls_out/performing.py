"""Records a call that CPython makes at run time, in program order, on copies of its arguments."""

from __future__ import annotations

import builtins
import functools
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.errors import UnsupportedError
from loopgrad.ops.sessions import Session, object_of
from loopgrad.staging.objects import sequences
from loopgrad.staging.objects.exceptions import Raised
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.snapshot import Snapshot
from loopgrad.staging.protocol.structure import Rebuilding, Structure


class UnexpectedResultError(Exception):
    """A result is not what staging took it to be. The arguments are the class of error to raise, and its text."""


class Expected:
    """What a call gives, as values of the graph. This one ignores it."""

    def kinds(self) -> Sequence[tuple[np.dtype, int]]:
        """The dtype and the rank of each value."""
        return ()

    def split(self, result: Any, session: int) -> Sequence[Any]:
        """The values, at run time."""
        return ()

    def staged(self, values: Sequence[ir.Value]) -> Any:
        return None


NOTHING = Expected()


@dataclass(frozen=True, eq=False)
class Thrown(Raised):
    """What a call out has raised. Its one argument is a handle of that, and its class one that that derives from."""

    def realized(self) -> BaseException:
        error = object_of(self.args[0])
        if self.cause is not None:
            error.__cause__ = self.cause
        return error


@functools.lru_cache(maxsize=1024)
def _caller_at(file: str, line: int, name: str) -> Callable[..., Any]:
    """Makes a call that seems to come from the user's line, to a traceback, a warning and a log record."""
    code = (lambda function, args, kwargs: function(*args, **kwargs)).__code__
    code = code.replace(co_filename=file, co_firstlineno=line, co_name=name, co_qualname=name)
    # An import made from C, as NumPy's is when it first prints an array, looks for the builtins in these globals.
    return types.FunctionType(code, {"__builtins__": builtins})


@dataclass(frozen=True, eq=False)
class Invocation:
    """At run time, calls the first of some things that are made again from `values` on the others."""

    name: str
    structure: Structure
    keywords: tuple[str, ...]
    source: ir.Source | None

    @staticmethod
    def of(
        cx: Context, name: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Invocation, list[ir.Value]]:
        snapshot, source = Snapshot(cx), ir.current_source()
        structure = snapshot.of((function, tuple(args), tuple(kwargs.values())))
        return Invocation(name, structure, tuple(kwargs), source and source._replace(caller=None)), snapshot.leaves

    def __call__(self, values: Sequence[Any]) -> Any:
        function, args, keywords = self.structure.real(Rebuilding(values))
        caller = _caller_at(*self.source[:3]) if self.source else _caller_at("<compiled>", 1, self.name)
        return caller(function, args, dict(zip(self.keywords, keywords, strict=True)))

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Answering:
    """A host function: the values of an invocation's result."""

    invocation: Invocation
    expected: Expected

    def __call__(self, values: tuple[Any, ...]) -> Sequence[Any]:
        return self.checked(self.invoked(values), values[0])

    def invoked(self, values: tuple[Any, ...]) -> Any:
        """An array that it changes would be only a copy."""
        copies = [value.copy() if value.ndim else value for value in values[1:]]
        result = self.invocation(copies)
        if any(old.ndim and old.tobytes() != new.tobytes() for old, new in zip(values[1:], copies, strict=True)):
            why = "changed an array that it was given, which compiled code would not see.\nReturn a new array instead."
            raise UnsupportedError(f"{self.invocation.source}: `{self}` {why}")
        return result

    def checked(self, result: Any, session: int) -> Sequence[Any]:
        try:
            return self.expected.split(result, session)
        except UnexpectedResultError as unexpected:
            kind, problem = unexpected.args
            raise kind(f"{self.invocation.source}: `{self}` {problem}") from None

    def __str__(self) -> str:
        return self.invocation.name


@dataclass(frozen=True, eq=False)
class _Attempt(Answering):
    """The first two values are a handle of what it raised, or zero, and which class of `caught` is the first to fit."""

    caught: tuple[type[BaseException], ...] = field(default=())

    def __call__(self, values: tuple[Any, ...]) -> Sequence[Any]:
        try:
            result = self.invoked(values)
        except UnsupportedError:
            raise
        except BaseException as error:
            position = next(k for k, kind in enumerate(self.caught) if isinstance(error, kind))
            blanks = (np.zeros((0,) * rank, dtype) for dtype, rank in self.expected.kinds())
            return [Session.numbered(values[0]).keep(error), position, *blanks]
        return [0, 0, *self.checked(result, values[0])]


def perform(cx: Context, answering: Answering, values: Sequence[ir.Value]) -> Sequence[ir.Value]:
    """Make the call. What it raises is raised by the program, which may catch it, and keeps its earlier writes."""
    caught = tuple(sorted({*cx.catchable(), BaseException}, key=lambda kind: (-len(kind.__mro__), kind.__qualname__)))
    attempt, status = _Attempt(answering.invocation, answering.expected, caught), (ir.INDEX, 0)
    error, position, *results = ops.host_effect(
        attempt, (cx.session(), *values), (status, status, *answering.expected.kinds())
    )

    def raise_as(kind: type[BaseException]) -> None:
        cx.raise_(Thrown(kind, (error,), source=ir.current_source()))

    cx.branch(ops.ne(error, 0), lambda: sequences.one_of(cx, position, caught, raise_as), lambda: None)
    return results


def call_out(cx: Context, name: str, expected: Expected, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`. Messages and `explain` show it by `name`."""
    invocation, values = Invocation.of(cx, name, function, args, kwargs)
    return expected.staged(perform(cx, Answering(invocation, expected), values))


def notify(cx: Context, name: str, function: Any, /, *args: Any, **kwargs: Any) -> None:
    """A call with no result that is not expected to fail, which every backend can make."""
    ops.callback(*Invocation.of(cx, name, function, args, kwargs))


def described(result: Any) -> str:
    if isinstance(result, np.ndarray):
        return f"a {result.dtype} array of the shape {result.shape}"
    return "None" if result is None else f"a `{type(result).__name__}`"
