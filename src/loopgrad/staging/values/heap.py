"""Everything that a staged program can change is a location: an object with a `.value`.

A location is a `Box` or an array's `Buffer`. Its value is immutable and is replaced whole, so that a path's
writes can be undone. Where paths meet, a name may hold one object or another: the joined object then *may alias* each,
and a write to one *clobbers* the others. Only a read of something clobbered has to be refused.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from loopgrad import ir
from loopgrad.staging.values.arrays import Array, Buffer
from loopgrad.staging.values.dims import Flag, flag
from loopgrad.staging.values.requests import Pooled, Site

# The birth of what existed before the call.
OUTSIDE = -1
tick = itertools.count().__next__


class Unbound:
    """The value of a variable or an attribute that has none."""

    def __repr__(self) -> str:
        return "UNBOUND"

    __reduce__ = __repr__


UNBOUND = Unbound()


class Box:
    __slots__ = ("born", "value")

    def __init__(self, value: Any = UNBOUND, born: int | None = None) -> None:
        self.value = value
        self.born = tick() if born is None else born


Location: TypeAlias = Box | Buffer


class Clobber(NamedTuple):
    """A write, at `source`, to the first of two objects that may or may not be the same."""

    source: ir.Source | None
    objects: tuple[Any, Any]
    # The indices of the loops around the write.
    trips: tuple[ir.Value, ...]


@dataclass(frozen=True, eq=False)
class Clobbered:
    """Contents that may have been changed through an alias. A buffer's keep their type."""

    clobber: Clobber
    dtype: np.dtype | None = None
    shape: ir.Shape = ()
    serial = -1

    @property
    def ndim(self) -> int:
        return len(self.shape)


class Pools(dict[Any, Any]):
    """Pools are made when they are first needed, but count as having been there, empty, since this was `born`."""

    def __init__(self) -> None:
        self.born = tick()


class Heap:
    """When each buffer was made, which objects may alias, and what has been done with those from outside."""

    def __init__(self) -> None:
        self._births: dict[Buffer, int] = {}
        self._aliases: defaultdict[Any, dict[Any, None]] = defaultdict(dict)
        # For each object that stands for several, where it was made, and the values that decide which it is.
        self.join_sites: dict[Any, tuple[ir.Source | None, tuple[ir.Value, ...]]] = {}
        # When and where each location was last read or written, whoever owns it.
        self.last_read: dict[Buffer, int] = {}
        self.last_written: dict[Location, ir.Source | None] = {}
        # When each object from outside, by `id`, was last come upon by a second way.
        self.found_again: dict[int, int] = {}
        # Where each mutable object may have come from, or for a column of a list, its items.
        self.sites: dict[Any, dict[Site, None]] = {}
        # The pools that new objects go to, by their keys, and the pool that each location of one is a part of.
        self.pools = Pools()
        self.pool_of: dict[Location, Any] = {}
        # For each object that is or may be the caller's, a box with its position among those, or -1 on other paths.
        self.origins: dict[Any, Box] = {}
        # For each pair of objects whose `FollowedAliases` flag is kept, a box with that.
        self.sameness: dict[frozenset[Any], Box] = {}
        # For each copy that a transformed function has been given, what it was first copied from.
        self.originals: dict[Any, Any] = {}
        self.read_outside: set[Buffer] = set()
        self.written_outside: dict[Location, ir.Source | None] = {}
        self.written_in_copy: dict[Location, ir.Source | None] = {}
        # The buffers that hold the states of random generators that have been advanced.
        self.drawn_from: set[Buffer] = set()
        self.compared_identities = False
        # The tuples that are being made, and so may yet be given attributes, by `id`, each with its region.
        self.unfinished: dict[int, tuple[Any, ir.Region | None]] = {}
        # Values that have to stay one object when their line is staged again.
        self.interned: dict[Any, Any] = {}
        # Real objects, by `id`: those that each call makes anew, and those that CPython may change while a call runs.
        self.transient: dict[int, Any] = {}
        self.exposed: dict[int, Any] = {}

    def register(self, buffer: Buffer, born: int | None = None) -> None:
        self._births[buffer] = tick() if born is None else born

    def advance(self, state: Array, words: ir.Value) -> None:
        """Write a random generator's state."""
        state.write(words)
        self.drawn_from.update((state.buffer, *self.aliases(state.buffer)))

    def born(self, thing: Any) -> int:
        return self._births[thing] if type(thing) is Buffer else thing.born

    def aliases(self, thing: Any) -> dict[Any, None]:
        """What it may share memory with. It is its own alias if two of its parts may be one object."""
        return self._aliases.get(thing, {})

    def link(self, first: Any, second: Any) -> None:
        self._aliases[first][second] = self._aliases[second][first] = None

    def are_same(self, first: Any, second: Any, region: ir.Region | None) -> Flag:
        """As far as joins have followed it. A flag that is out of scope in `region` is of an object that is gone."""
        if first is second or (box := self.sameness.get(frozenset((first, second)))) is None:
            return first is second
        while region is not None and region is not box.value.region:
            region = region.parent
        return flag(box.value) if region is box.value.region else False

    def inherit(self, heir: Any, source: Any) -> None:
        """`heir` holds the memory of `source`, or a part of it."""
        for other in [source, *self.aliases(source)]:
            self.link(heir, other)
        self.derive(heir, [source])

    def derive(self, heir: Any, sources: Iterable[Any]) -> None:
        """`heir` stands for some of these, or holds them."""
        if sites := {site: None for source in sources for site in self.sites.get(source, ())}:
            self.sites[heir] = self.sites.get(heir, {}) | sites

    def pooling(self, things: Iterable[Any], arrays: bool = False) -> tuple[Pooled, ...]:
        """The decisions that move these objects to pools, or with `arrays`, the arrays among them."""
        sites = {site: None for thing in things for site in self.sites.get(thing, ())}
        return tuple(Pooled(site) for site in sites if (site.pool is np.ndarray) == arrays)
