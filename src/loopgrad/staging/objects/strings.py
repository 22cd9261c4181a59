"""Strings. One that depends on the data can be made, printed and raised, but not looked into."""

from __future__ import annotations

import functools
import operator
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from loopgrad import ops
from loopgrad.staging import iteration, operators
from loopgrad.staging.boundary.structure import Rebuilding, Snapshot, Structure, Text
from loopgrad.staging.values.objects import Native, is_known, is_number

if TYPE_CHECKING:
    from loopgrad.staging.interpreter.stager import Stager

# These give a string, and so can wait until run time.
MAKE_STRINGS = ("format", "join", "upper", "lower", "title", "capitalize", "strip", "lstrip", "rstrip", "replace")
PAD_STRINGS = ("ljust", "rjust", "center", "zfill")


def _call_method(name: str, text: str, args: tuple[Any, ...], names: tuple[str, ...], keywords: tuple[Any, ...]) -> Any:
    return getattr(text, name)(*args, **dict(zip(names, keywords, strict=True)))


def _method(name: str, stager: Stager, text: Any, /, *args: Any, **kwargs: Any) -> Any:
    if name == "join" and args:
        args = (iteration.as_list(stager, args[0]), *args[1:])
    arguments = (name, text, args, tuple(kwargs), tuple(kwargs.values()))
    if name in (*MAKE_STRINGS, *PAD_STRINGS):
        return Text.of(stager, _call_method, *arguments)

    def settled(*known: Any) -> Any:
        if not is_known(known):
            stager.refuse(
                "A string that depends on the data can be printed or raised, but not examined.",
                "Test the numbers in it instead.",
            )
        return stager.own(stager.evaluated(_call_method, *known))

    return operators.settle(stager, settled, *arguments)


METHODS = {
    name: Native(functools.partial(_method, name))
    for name in (*dir(str), "__contains__")
    if name[0] != "_" or name == "__contains__"
}


def binary(stager: Stager, op: Any, left: Any, right: Any) -> Any:
    is_repetition = op is operator.mul and any(
        isinstance(a, (str, Text)) and is_number(b) for a, b in ((left, right), (right, left))
    )
    return Text.of(stager, op, left, right) if is_repetition else NotImplemented


@dataclass(frozen=True)
class Callback:
    """Calls a function, at run time, on a snapshot of its arguments."""

    function: Callable[..., None]
    structure: Structure

    def __call__(self, leaves: tuple[Any, ...]) -> None:
        self.function(*self.structure.real(Rebuilding(leaves)))

    def __str__(self) -> str:
        return self.function.__name__.lstrip("_")


def _call_back(stager: Stager, function: Callable[..., None], *arguments: Any) -> None:
    snapshot = Snapshot(stager)
    ops.callback(Callback(function, snapshot.of(arguments)), snapshot.leaves)


def _print(stream: str, args: tuple[Any, ...], options: tuple[tuple[str, Any], ...]) -> None:
    """The stream is looked up now, so that redirection is honoured."""
    print(*args, **dict(options), file=getattr(sys, stream))


def stage_print(stager: Stager, /, *args: Any, file: Any = None, **options: Any) -> None:
    stream = "stdout" if file is None or file is sys.stdout else "stderr" if file is sys.stderr else None
    if stream is None:
        stager.refuse(
            "Compiled code prints only to `sys.stdout` and `sys.stderr`.", "Return the values and write them outside."
        )
    _call_back(stager, _print, stream, args, tuple(options.items()))


def stage_warning(stager: Stager, message: Any, category: Any) -> None:
    source = stager.source
    _call_back(stager, warnings.warn_explicit, message, category, *(source[:2] if source else ("", 0)))
