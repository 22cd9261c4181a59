"""Looking into a string that depends on the data. CPython does that, unless a float has gone into the string."""

from __future__ import annotations

from typing import Any

from loopgrad.staging.calls_out import handles
from loopgrad.staging.calls_out.handles import Handle
from loopgrad.staging.objects import strings
from loopgrad.staging.objects.strings import Text, TextKind
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import Operator, serves
from loopgrad.staging.values.dims import Flag
from loopgrad.staging.values.requests import NeedsConstant
from loopgrad.staging.values.scalars import boolean


def _made(cx: Context, text: Text) -> Handle:
    if handles.obstacle(cx, text):
        cx.need(NeedsConstant(text))
        cx.refuse(
            "A string that is made from a float can be printed, written or raised, but not examined.",
            "Test the numbers in it instead.",
        )
    cx.need(NeedsConstant(text, has_fallback=True))
    return handles.run(cx, "str", True, str, text)


@serves(Text)
class ExaminedTextKind(TextKind):
    def attribute(self, cx: Context, owner: Text, name: str) -> Any:
        if name in (*strings.MAKE_STRINGS, *strings.PAD_STRINGS) or not hasattr(str, name):
            return super().attribute(cx, owner, name)
        return operations.attribute(cx, _made(cx, owner), name)

    def length(self, cx: Context, value: Text) -> Any:
        return operations.length(cx, _made(cx, value))

    def truth(self, cx: Context, value: Text) -> Flag:
        return cx.truth(_made(cx, value))

    def getitem(self, cx: Context, owner: Text, key: Any) -> Any:
        return operations.getitem(cx, _made(cx, owner), key)

    def contains(self, cx: Context, container: Text, item: Any) -> Any:
        return boolean(operations.contains(cx, _made(cx, container), item))

    def binary(self, cx: Context, op: Operator, left: Any, right: Any) -> Any:
        if op not in operations.COMPARISONS:
            return super().binary(cx, op, left, right)
        return operations.binary(cx, op, *(_made(cx, each) if type(each) is Text else each for each in (left, right)))

    def iterated(self, cx: Context, value: Text) -> Any:
        return _made(cx, value)

    def special(self, cx: Context, owner: Text, name: str) -> Any:
        return operations.special(cx, _made(cx, owner), name) if name in ("__int__", "__float__") else None
