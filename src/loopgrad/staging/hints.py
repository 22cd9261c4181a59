"""What earlier attempts and earlier calls have shown, which the next staging of a function takes into account."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from loopgrad import ir


class Restage(BaseException):
    """The hints have grown, so the function has to be staged again from its start."""


@dataclass
class Hints:
    """A key names a place in the arguments or the globals, and is the same from one call to the next."""

    # What each key, or each axis of it, was when first seen, and those that have been seen to differ since.
    first_seen: dict[Any, Any] = field(default_factory=dict)
    varying: set[Any] = field(default_factory=set)
    # Lists that have to keep their items apart, at the price of a compilation for each length.
    fixed_lists: set[str] = field(default_factory=set)
    # Arrays that every failed check has to put back, since the backend may have used their memory.
    overwritten: set[str] = field(default_factory=set)
    # Joins that must tell arrays apart by identity, because a write would otherwise leave one in doubt.
    exact_joins: set[ir.Source | None] = field(default_factory=set)
    # Off where the graph may be run without its guards.
    sizes_are_small: bool = False
    unroll_lists: bool = False
    floats_in_inner_lists: bool = False

    def varies(self, key: Any, now: Any) -> bool:
        if self.first_seen.setdefault(key, now) != now:
            self.varying.add(key)
        return key in self.varying

    def add(self, collection: set[Any], *items: Any) -> None:
        """Stage again, unless the collection has these items already."""
        if not collection.issuperset(items):
            collection.update(items)
            raise Restage

    def turn_on(self, flag: str) -> None:
        """Stage again, unless the flag is set already."""
        if not getattr(self, flag):
            setattr(self, flag, True)
            raise Restage
