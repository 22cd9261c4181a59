"""Strings. One that depends on the data can be made, printed and raised, but not looked into."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from loopgrad.staging.objects import sequences
from loopgrad.staging.objects.bases import RecordKind
from loopgrad.staging.objects.constants import RealKind
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import Kind, Operator, are_constants, is_known, members, serves
from loopgrad.staging.protocol.models import Model, bound_method
from loopgrad.staging.protocol.snapshot import Snapshot, TreeMap
from loopgrad.staging.protocol.structure import Rebuilding, Structure
from loopgrad.staging.values.objects import Record, is_number
from loopgrad.staging.values.requests import NeedsConstant

# These give a string, and so can wait until run time.
MAKE_STRINGS = ("format", "join", "upper", "lower", "title", "capitalize", "strip", "lstrip", "rstrip", "replace")
PLAINLY_SHOWN = (str, int, float, complex, bool, type(None))
PAD_STRINGS = ("ljust", "rjust", "center", "zfill")


@dataclass(frozen=True, eq=False)
class Text(Record):
    """A string that depends on the data: `function(*arguments)`, called at run time on a snapshot."""

    static = ("function", "structure")
    python_type = str
    function: Callable[..., str]
    structure: Structure
    leaves: tuple[Any, ...]

    def realized(self) -> str:
        return self.function(*self.structure.real(Rebuilding(self.leaves)))

    @staticmethod
    def of(cx: Context, function: Callable[..., str], *arguments: Any) -> Text | str:
        snapshot = Snapshot(cx)
        text = Text(function, snapshot.of(arguments), tuple(snapshot.leaves))
        if snapshot.may_change or not all(leaf.is_const for leaf in text.leaves):
            return text
        realized = replace(text, leaves=tuple(leaf.const for leaf in text.leaves)).realized
        # NumPy's print options, or a method of the user's, may have a say in what is not one of Python's own values.
        return cx.evaluated(realized) if _is_plain(arguments) else cx.read(realized)


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, found.parts)) if (found := members(value)) else type(value) in PLAINLY_SHOWN


def joined(*parts: Any) -> str:
    return "".join(map(str, parts))


def _call_method(name: str, text: str, args: tuple[Any, ...], names: tuple[str, ...], keywords: tuple[Any, ...]) -> Any:
    return getattr(text, name)(*args, **dict(zip(names, keywords, strict=True)))


def _method(name: str, cx: Context, text: Any, /, *args: Any, **kwargs: Any) -> Any:
    if name == "join" and args:
        args = (sequences.as_list(cx, args[0]), *args[1:])
    arguments = (name, text, args, tuple(kwargs), tuple(kwargs.values()))
    if name in (*MAKE_STRINGS, *PAD_STRINGS):
        return Text.of(cx, _call_method, *arguments)

    def settled(*known: Any) -> Any:
        if not is_known(known):
            cx.need(NeedsConstant(known))
            cx.refuse(
                "A string that depends on the data can be printed or raised, but not examined.",
                "Test the numbers in it instead.",
            )
        return cx.own(cx.evaluated(_call_method, *known))

    return operations.settle(cx, settled, *arguments)


METHODS = {
    name: Model(functools.partial(_method, name))
    for name in (*dir(str), "__contains__")
    if name[0] != "_" or name == "__contains__"
}


def _binary(cx: Context, op: Operator, left: Any, right: Any) -> Any:
    is_formatting = op is operator.mod and type(left) is str
    is_joining = op is operator.add and Text in (type(left), type(right))
    is_repetition = op is operator.mul and (is_number(left) or is_number(right))
    return Text.of(cx, op, left, right) if is_formatting or is_joining or is_repetition else NotImplemented


def _contains(cx: Context, container: Any, item: Any) -> Any:
    return cx.for_each_option(lambda each: cx.call(METHODS["__contains__"], container, each), item)


@serves(str)
class StringKind(RealKind):
    is_sequence = True

    def attribute(self, cx: Context, owner: str, name: str) -> Any:
        is_modelled = type(owner) is str and name in METHODS
        return bound_method(METHODS[name], owner) if is_modelled else super().attribute(cx, owner, name)

    def getitem(self, cx: Context, owner: str, key: Any) -> Any:
        return super().getitem(cx, owner, key) if are_constants(key) else sequences.getitem(cx, owner, key)

    def contains(self, cx: Context, container: str, item: Any) -> Any:
        return _contains(cx, container, item)

    def binary(self, cx: Context, op: Operator, left: Any, right: Any) -> Any:
        return super().binary(cx, op, left, right) if are_constants(left, right) else _binary(cx, op, left, right)

    def mapped(self, change: TreeMap, value: str) -> str:
        return value


@serves(Text)
class TextKind(RecordKind):
    methods = METHODS
    truth = Kind.truth

    def contains(self, cx: Context, container: Text, item: Any) -> Any:
        return _contains(cx, container, item)

    def binary(self, cx: Context, op: Operator, left: Any, right: Any) -> Any:
        return _binary(cx, op, left, right)

    def iterated(self, cx: Context, value: Text) -> Any:
        cx.need(NeedsConstant(value))
        return super().iterated(cx, value)
