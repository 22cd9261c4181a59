"""What earlier calls have shown, which the next staging of a function takes into account."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Hints:
    """A key names a place in the arguments or the globals, and is the same from one call to the next."""

    # What each key, or each axis of it, was when first seen, and those that have been seen to differ since.
    first_seen: dict[Any, Any] = field(default_factory=dict)
    varying: set[Any] = field(default_factory=set)
    # The layout that has held each field of the caller's linked objects so far.
    layouts: dict[Any, Any] = field(default_factory=dict)
    # Off where the graph may be run without its guards.
    sizes_are_small: bool = False

    def varies(self, key: Any, now: Any) -> bool:
        if self.first_seen.setdefault(key, now) != now:
            self.varying.add(key)
        return key in self.varying
