"""Registers the queues, and takes a deque across the call boundary."""

from __future__ import annotations

import collections
import heapq
from collections.abc import Iterator, Sequence
from typing import Any

from loopgrad.library.python import queues
from loopgrad.staging.boundary.border import Boundary, Passable, WriteBackTarget
from loopgrad.staging.boundary.changes import Change, is_unchanged
from loopgrad.staging.boundary.guards import Place
from loopgrad.staging.objects.instances import Instance
from loopgrad.staging.protocol.kinds import Members, register_kind
from loopgrad.staging.protocol.models import register_model
from loopgrad.staging.protocol.snapshot import Snapshot
from loopgrad.staging.protocol.structure import TreeDef
from loopgrad.staging.values.heap import OUTSIDE

for _name in ("heappush", "heappop", "heapreplace", "heappushpop", "heapify", "nsmallest", "nlargest"):
    register_model(getattr(heapq, _name), getattr(queues, _name))
register_model(collections.deque, queues.Deque)


class _Remaining(TreeDef):
    """It gives the items lazily, since their list is itself written back first."""

    def real(self, parts: Sequence[Any]) -> Iterator[Any]:
        items, first = parts
        yield from items[first:]


class _Deques(Passable):
    """The caller's deque is an instance that holds a list of its items."""

    def accepts(self, thing: Any) -> bool:
        return type(thing) is collections.deque

    def load(self, boundary: Boundary, thing: Any, place: Place) -> Instance:
        staged = Instance(queues.Deque, OUTSIDE)
        boundary.adopt(thing, place, staged)
        parts = {
            "items": boundary.translate(list(thing), place.within(f"list({place.code})", "items")),
            "first": 0,
            "maxlen": boundary.translate(thing.maxlen, place.within(f"{place.code}.maxlen", "maxlen")),
        }
        for name, part in parts.items():
            staged.field(name).value = part
        boundary.write_back(staged.field("first"), place, self, boundary.positions[staged], staged)
        return staged

    def has_changed(self, boundary: Boundary, target: WriteBackTarget) -> bool:
        items = target.name.field("items").value
        own = boundary.targets.get(items)
        return super().has_changed(boundary, target) or own is None or own.kind.has_changed(boundary, own)

    def change(self, snapshot: Snapshot, target: WriteBackTarget) -> Change:
        parts = [target.name.field(name).value for name in ("items", "first")]
        return Change(target.position, snapshot.group(Members(_Remaining(list), parts)), _refill)


def _refill(real: collections.deque[Any], items: Iterator[Any]) -> None:
    new = list(items)
    if len(new) != len(real) or not all(map(is_unchanged, real, new)):
        real.clear()
        real.extend(new)


register_kind(_Deques(), _Deques)
