"""A pool within a snapshot. It is made again as a staged copy, or at run time as the objects that can be reached."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from loopgrad import ir
from loopgrad.staging.objects.bases import MutableKind
from loopgrad.staging.objects.columns import Layout, mapped_columns
from loopgrad.staging.objects.layouts import described, mapped_layout
from loopgrad.staging.objects.pools.storage import Cells, Field, Pool
from loopgrad.staging.origins import PRELUDES, blank_instance
from loopgrad.staging.protocol.kinds import serves
from loopgrad.staging.protocol.snapshot import Snapshot, TreeMap
from loopgrad.staging.protocol.structure import Rebuilding, Structure
from loopgrad.staging.values import host
from loopgrad.staging.values.heap import UNBOUND, tick

# The objects are found a link at a time. After so many links it is quicker to make every one that is left.
MOST_ROUNDS = 64
# The name under which an image has the items of its lists.
ITEMS = "[]"
# For containers other than lists, what fills some blank ones, given their addresses.
FILLERS: dict[type, Callable[[Objects, list[int], list[Any]], None]] = {}


class Part(NamedTuple):
    layout: Layout
    leaves: tuple[int, ...]


@dataclass(eq=False, repr=False)
class Image(Structure):
    """`given` finds the caller's objects, if the rows stand for those."""

    python_type: type
    width: int | None
    given: Structure | None = None
    parts: dict[str, Part] = field(default_factory=dict)
    count: int = 0

    def staged(self, source: Rebuilding) -> Pool:
        if self not in source.made:
            pool = source.made[self] = _blank(self, self.python_type, source.leaves[self.count], self.width)
            for name, (layout, leaves) in self.parts.items():
                _fill(pool, name, layout.renamed(lambda each: each.staged(source)), [source.leaves[k] for k in leaves])
        return source.made[self]

    def real(self, source: Rebuilding) -> Objects:
        if self not in source.made:
            source.made[self] = Objects(self, source)
        return source.made[self]


def _blank(key: Hashable, python_type: type, count: ir.Value, width: int | None) -> Pool:
    pool = Pool(host.current().heap, key, python_type, tick())  # type: ignore[attr-defined]
    pool.count.value = None if count is None or count.const == 0 else count
    if python_type is list:
        pool.width.value = width
    return pool


def _fill(pool: Pool, name: str, layout: Layout, columns: Sequence[ir.Value]) -> None:
    location = pool.items if name == ITEMS else pool.field(name)
    location.value = Cells(location.value.count, layout, tuple(columns))
    if name == ITEMS:
        location.value.count.value = ir.dim(columns[0], 0)


def fields_of(pool: Pool, fields: dict[str, Field]) -> dict[str, Field]:
    return fields | ({ITEMS: pool.items} if pool.python_type is list else {})


def parts_of(pool: Pool, fields: dict[str, Field]) -> dict[str, Cells]:
    return {name: each.value for name, each in fields_of(pool, fields).items() if each.value.layout}


@serves(Pool)
class PoolKind(MutableKind):
    def children(self, value: Pool) -> Iterable[tuple[Hashable, Any]]:
        return ()

    def fields(self, value: Pool) -> dict[str, Field]:
        return fields_of(value, value.fields)

    def field(self, value: Pool, name: str) -> Field:
        return value.items if name == ITEMS else value.field(name)

    def given(self, snapshot: Snapshot, pool: Pool) -> Structure | None:
        return None

    def flatten(self, snapshot: Snapshot, value: Pool) -> Structure:
        if value.python_type.__module__ in PRELUDES and not snapshot.for_copy:
            why = "A deque, an iterator or a random generator that a linked object holds cannot leave compiled code."
            snapshot.cx.refuse(why, "Use a list, or make the generator outside.")
        if value not in snapshot.images:
            given, width = self.given(snapshot, value), value.width.value if value.python_type is list else None
            image = snapshot.images[value] = Image(value.python_type, width, given)
            image.count = snapshot.leaf(ir.as_value(0 if value.is_empty else value.count.value))
            for name, cells in parts_of(value, value.fields if given else value.all_fields()).items():
                image.parts[name] = Part(described(snapshot, cells.layout), tuple(map(snapshot.leaf, cells.columns)))
        return snapshot.images[value]

    def mapped(self, change: TreeMap, value: Pool) -> Pool:
        if value not in change.made:
            width = value.width.value if value.python_type is list else None
            pool = change.made[value] = _blank(value.key, value.python_type, value.count.value, width)
            for name, cells in parts_of(value, value.all_fields()).items():
                columns = mapped_columns(change, cells.layout, cells.stack().columns)
                _fill(pool, name, mapped_layout(change, cells.layout), [each.read() for each in columns])
        return change.made[value]


class Objects:
    """The objects of an image, at run time. One is made blank when it is first asked for, and filled in a batch."""

    def __init__(self, image: Image, source: Rebuilding) -> None:
        self.image, self.source = image, source
        self.made = dict(enumerate(image.given.real(source))) if image.given else {}
        self._layouts: dict[str, Layout] = {}
        # The batches that are still blank, of all images.
        self._blanks: list[tuple[Objects, list[int]]] = source.made.setdefault(Objects, [])
        self._rounds = 0

    def objects(self, addresses: list[int]) -> list[Any]:
        made, kind = self.made, self.image.python_type
        if new := [address for address in dict.fromkeys(addresses) if address not in made]:
            self._rounds += 1
            if self._rounds > MOST_ROUNDS:
                new = [address for address in range(self.source.leaves[self.image.count]) if address not in made]
            made.update((address, [] if kind is list else blank_instance(kind)) for address in new)
            self._blanks.append((self, new))
            if len(self._blanks) == 1:
                for objects, batch in self._blanks:
                    objects._fill(batch)
                self._blanks.clear()
        return list(map(made.__getitem__, addresses))

    def values(self, name: str, rows: Any) -> list[Any]:
        layout, leaves = self.image.parts[name]
        if name not in self._layouts:
            self._layouts[name] = layout.renamed(lambda each: each.real(self.source))
        return self._layouts[name].unpack(self.source.leaves[leaf][rows] for leaf in leaves)

    def contents(self, addresses: Any) -> list[list[Any]]:
        """The items of some lists."""
        starts, lengths = (
            self.source.leaves[self.image.parts[name].leaves[0]][addresses] for name in ("start", "length")
        )
        rows = np.arange(lengths.sum()) + np.repeat(starts - np.cumsum(lengths) + lengths, lengths)
        items = iter(self.values(ITEMS, rows) if len(rows) else ())
        return [list(itertools.islice(items, length)) for length in lengths.tolist()]

    def _fill(self, addresses: list[int]) -> None:
        blanks, rows = list(map(self.made.__getitem__, addresses)), np.array(addresses)
        if self.image.python_type is list:
            for blank, items in zip(blanks, self.contents(rows), strict=True):
                blank += items
            return
        if fill := FILLERS.get(self.image.python_type):
            return fill(self, addresses, blanks)
        for name in self.image.parts:
            for blank, value in zip(blanks, self.values(name, rows), strict=True):
                if value is not UNBOUND:
                    object.__setattr__(blank, name, value)


@dataclass(frozen=True)
class Referred(Structure):
    image: Structure
    address: int

    def staged(self, source: Rebuilding) -> Any:
        return self.image.staged(source).at(source.leaves[self.address])

    def real(self, source: Rebuilding) -> Any:
        return self.image.real(source).objects([int(source.leaves[self.address])])[0]
