"""Everything that a staged program can change is a location: an object with a `.value`.

A location is a `Box` or an array's `Buffer`. Its value is immutable and is replaced whole, so that a path's
writes can be undone. Where paths meet, a name may hold one object or another: the joined object is then a *partner* of
each, and a write to one makes its partners stale. Only a read of something stale has to be refused.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from loopgrad import ir
from loopgrad.library.numpy import Buffer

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


class Doubt(NamedTuple):
    """A write, at `source`, to the first of two objects that may or may not be the same."""

    source: ir.Source | None
    objects: tuple[Any, Any]


@dataclass(frozen=True, eq=False)
class Stale:
    """Contents that may have been changed through a partner. A buffer's keep their type."""

    doubt: Doubt
    dtype: np.dtype | None = None
    shape: ir.Shape = ()
    serial = -1

    @property
    def ndim(self) -> int:
        return len(self.shape)


class Heap:
    """When each buffer was made, and which objects may be one and the same."""

    def __init__(self) -> None:
        self._births: dict[Buffer, int] = {}
        self._partners: defaultdict[Any, dict[Any, None]] = defaultdict(dict)
        # Where each object that stands for several was made.
        self.join_sites: dict[Any, ir.Source | None] = {}

    def register(self, buffer: Buffer, born: int | None = None) -> None:
        self._births[buffer] = tick() if born is None else born

    def born(self, thing: Any) -> int:
        return self._births[thing] if type(thing) is Buffer else thing.born

    def partners(self, thing: Any) -> dict[Any, None]:
        """What it may share memory with. It is its own partner if two of its parts may be one object."""
        return self._partners.get(thing, {})

    def link(self, first: Any, second: Any) -> None:
        self._partners[first][second] = self._partners[second][first] = None

    def inherit(self, heir: Any, source: Any) -> None:
        """`heir` holds the memory of `source`, or a part of it."""
        for other in [source, *self.partners(source)]:
            self.link(heir, other)
