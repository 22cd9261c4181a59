"""An exception as a staged value. At run time it becomes a real one, whose traceback leads to the user's line."""

from __future__ import annotations

import functools
import types
from dataclasses import dataclass, field
from typing import Any

from loopgrad import ir
from loopgrad.staging.values.objects import Record


class Note(str):
    """A part of a message that a traceback shows below it, so that the error's own text stays CPython's."""


@dataclass(frozen=True, eq=False)
class Raised(Record):
    """An exception. It has a source once it has been raised."""

    static = ("python_type", "names", "source", "notes")
    python_type: type[BaseException] = field()  # type: ignore[misc]
    args: tuple[Any, ...]
    names: tuple[str, ...] = ()
    keywords: tuple[Any, ...] = ()
    source: ir.Source | None = None
    cause: Any = None
    notes: tuple[str, ...] = ()

    def realized(self) -> BaseException:
        error = self.python_type(*self.args, **dict(zip(self.names, self.keywords, strict=True)))
        if self.cause is not None:
            error.__cause__ = self.cause
        for note in self.notes:
            error.add_note(note)
        return error.with_traceback(traceback_to(self.source))


def traceback_to(source: ir.Source | None) -> types.TracebackType | None:
    traceback = None
    while source:
        traceback = types.TracebackType(traceback, _frame_in(source.file, source.function).gi_frame, -1, source.line)
        source = source.caller
    return traceback


@functools.lru_cache(maxsize=256)
def _frame_in(file: str, function: str) -> Any:
    """A generator that never starts. Its frame holds nothing, and seems to belong to the user's function."""
    code = (lambda: (yield)).__code__.replace(
        co_filename=file, co_name=function, co_qualname=function, co_firstlineno=1
    )
    return types.FunctionType(code, {})()
