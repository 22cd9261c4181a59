"""Tagged unions. Most operations split one into its options before they ask a kind."""

from __future__ import annotations

from typing import Any

from loopgrad import ir
from loopgrad.staging.objects import stacks
from loopgrad.staging.objects.columns import Unions
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import Call, Kind, serves
from loopgrad.staging.protocol.models import Model
from loopgrad.staging.protocol.snapshot import Snapshot, TreeMap
from loopgrad.staging.protocol.structure import Structure
from loopgrad.staging.values import dims
from loopgrad.staging.values.dims import Flag
from loopgrad.staging.values.objects import TaggedUnion
from loopgrad.staging.values.requests import NeedsConstant


@serves(TaggedUnion)
class UnionKind(Kind):
    def truth(self, cx: Context, value: TaggedUnion) -> Flag:
        return dims.flag(cx.split(value, lambda option: ir.as_value(cx.truth(option))))

    def forward(self, cx: Context, call: Call) -> Call:
        return Call(Model(_call_each), (call.function, *call.args), call.kwargs)

    def adopted(self, cx: Context, value: TaggedUnion) -> Any:
        cx.need(NeedsConstant(value.tag))
        cx.refuse("What kind of thing this is depends on the path taken.", "Give it one type on every path.")

    def varying_build(self, value: TaggedUnion) -> ir.Dim:
        return value.tag

    def flatten(self, snapshot: Snapshot, value: TaggedUnion) -> Structure:
        return snapshot.options(value, snapshot.of)

    def mapped(self, change: TreeMap, value: TaggedUnion) -> Any:
        return TaggedUnion(value.tag, tuple(map(change, value.options)))

    def layout(self, cx: Context, value: TaggedUnion) -> Any:
        found = [stacks.layout_of(cx, option) for option in value.options]
        by_value = [each.family for each in found if each and each.has_identity]
        return Unions.of(found) if len(set(by_value)) == len(by_value) else None


def _call_each(cx: Context, union: TaggedUnion, /, *args: Any, **kwargs: Any) -> Any:
    return cx.split(union, lambda option: cx.call(option, *args, **kwargs))
