"""What numbers, arrays and their functions ask of the interpreter, and the short names by which the other modules ask.

A program's errors never leave this package as Python exceptions of their own: they go to the host, which knows the
source line, the path being staged and the `try` statements around it.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

import numpy as np

from loopgrad.errors import UnsupportedError
from loopgrad.ir import Value
from loopgrad.staging.values.requests import Need, NeedsConstant

if TYPE_CHECKING:
    from loopgrad.staging.values.arrays import Array, Buffer


class Host(Protocol):
    """A message is a sequence of parts, each shown with `str` and joined with nothing: text, ints and IR scalars."""

    def check(self, ok: Value, error: type[Exception], message: tuple[Any, ...]) -> None:
        """Raise `error` at run time unless `ok`, which is never a constant. What is emitted next may rely on `ok`.

        An `UnsupportedError` is a refusal at run time: it gets the file and line, and no `except` catches it.
        """

    def throw(self, error: type[Exception], message: tuple[Any, ...]) -> NoReturn:
        """The program raises `error` whenever it gets here."""

    def rethrow(self, error: Exception) -> NoReturn:
        """The program raises one like this error whenever it gets here."""

    def need(self, *requests: Need) -> None:
        """Ask for all of some decisions, or for one of some constants. It returns only if nothing new is granted."""

    def refuse(self, why: str, way_out: str) -> NoReturn:
        """The program cannot be compiled, and that is final. Both parts are sentences in the user's terms."""

    def created(self, buffer: Buffer) -> None:
        """A new buffer exists."""

    def reading(self, buffer: Buffer) -> None:
        """The contents of `buffer.value` are about to be used."""

    def writing(self, buffer: Buffer) -> None:
        """`buffer.value` is about to be replaced."""

    def may_share(self, first: Buffer, second: Buffer) -> None:
        """In CPython the two may be the same memory, so neither can be read once the other has been written."""

    def adopt(self, foreign: object) -> Any:
        """Translate an object that is not ours, or give it back unchanged.

        An ndarray or a pandas Series becomes an `Array`: a guarded constant, the same buffer each time. A list or tuple
        of known length becomes a Python list or tuple of its items, and a range a Python range. A list or range whose
        length is known only at run time becomes a new `Array`, as `np.array` would make it.
        """

    def concatenated(self, items: object) -> Array | None:
        """A run-time list of arrays, which may be ragged, joined along their first axis. None for anything else."""

    def listed(self, array: Array) -> object:
        """`array.tolist()`, for an array of rank 1 or more."""

    def call(self, function: object, /, *args: object, **named: object) -> Any:
        """Stage a call of the user's `function`, or of one of the `recipes`."""


_host: ContextVar[Host] = ContextVar("host")
current = _host.get


@contextmanager
def installed(host: Host) -> Iterator[None]:
    token = _host.set(host)
    try:
        yield
    finally:
        _host.reset(token)


def throw(error: type[Exception], *message: object) -> NoReturn:
    current().throw(error, message)


def refuse(why: str, way_out: str = "Compute it outside the compiled function and pass the result in.") -> NoReturn:
    current().refuse(why, way_out)


def need_constant(*values: Any) -> None:
    """Ask that these values be known while staging. It returns only if they cannot be."""
    current().need(NeedsConstant(values))


def require(ok: bool | Value, error: type[Exception], *message: object) -> None:
    """The program raises `error` unless `ok`, now if that is known and otherwise at run time."""
    if isinstance(ok, Value) and not ok.is_const:
        current().check(ok, error, message)
    elif not (ok.const if isinstance(ok, Value) else ok):
        throw(error, *message)


def insist(ok: bool | Value, why: str, way_out: str) -> None:
    """Refuse unless `ok`, now if that is known and otherwise at run time."""
    if isinstance(ok, Value) and not ok.is_const:
        current().check(ok, UnsupportedError, (why, "\n", way_out))
    elif not (ok.const if isinstance(ok, Value) else ok):
        refuse(why, way_out)


def evaluated(function: Callable[..., Any], *args: Any, **named: Any) -> Any:
    """Call a pure function on known arguments. What it raises is what the program raises."""
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return function(*args, **named)
    except (ArithmeticError, ValueError, TypeError, LookupError, AttributeError) as error:
        failure = error
    current().rethrow(failure)
