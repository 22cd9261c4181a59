"""What staging can ask for, short of refusing. Once a request is granted, the function is staged again from its start.

A request that nothing can grant just returns. Whoever made it then uses a run-time form, or refuses, which is final.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from loopgrad import ir


@dataclass(frozen=True, eq=False)
class NeedsConstant:
    """A staged value, or a length, should be known while staging.

    Only the loops and the arguments that made it can answer, and only if no other data went into it. If it
    `has_fallback`, a run-time form will do, and the request is granted only where that is cheap.
    """

    value: Any
    has_fallback: bool = False


class Decision:
    """A way of staging that costs something, and so is taken only when it is asked for."""


@dataclass(frozen=True)
class Unrolled(Decision):
    """The loop with this syntax, reached through these lines, is staged trip by trip."""

    node: Any
    lines: frozenset[tuple[str, int]]


@dataclass(frozen=True)
class Outlined(Decision):
    """This code is staged once, as a function of the IR. It is `for_good` once `Inlined` has been tried in vain."""

    code: Any
    for_good: bool = False


@dataclass(frozen=True)
class Inlined(Decision):
    """Code that was outlined is staged at each depth after all."""

    code: Any


@dataclass(frozen=True)
class Peeled(Decision):
    """The outermost call of outlined code is inlined."""

    code: Any


@dataclass(frozen=True)
class Specialized(Decision):
    """An integer from outside, or the length of an axis, is a constant. The function is compiled for each value."""

    key: Any
    label: str


@dataclass(frozen=True)
class ItemsApart(Decision):
    """A list from outside is taken item by item. The function is compiled for each length."""

    key: str


@dataclass(frozen=True)
class ReadAtRunTime(Decision):
    """The real object with this `id` is changed by a call out, so it is read by calls out too."""

    identity: int


@dataclass(frozen=True)
class StagedMappings(Decision):
    """The standard library's mappings among the globals are staged from their source, since one is changed."""


@dataclass(frozen=True)
class Restored(Decision):
    """Every failed check puts an array's contents back, since the backend may have used its memory."""

    key: str


@dataclass(frozen=True)
class ExactJoin(Decision):
    """The joins at a line tell objects apart by identity, so that none may alias another."""

    source: ir.Source | None


def near(source: ir.Source | None) -> tuple[Any, ...]:
    """A line, and any call of its function from another. So a helper's temporaries have sites of their own."""
    caller = source and source.caller
    return source and source[:2], caller and caller.function != source.function and caller[:2]  # type: ignore[union-attr]


class Site(NamedTuple):
    """Where mutable objects come from: a place in the program or among the caller's objects."""

    # The key of the pool that they would live in: for instances, their class.
    pool: Any
    place: Any = None


@dataclass(frozen=True)
class Pooled(Decision):
    """The objects from a site live in a pool, where each is no more than an address."""

    site: Site


@dataclass(frozen=True)
class Unpooled(Decision):
    """The pool with this key cannot hold what its objects do, so they stay out of it after all."""

    pool: Any
    why: str = field(default="", compare=False)


@dataclass(frozen=True)
class SharedPool(Decision):
    """The lists of one pool meet those of another, and so move into it."""

    pool: Any
    into: Any


@dataclass(frozen=True)
class KeptIdentities(Decision):
    """The items of a list that no pool can take stay objects of their own, where they would become rows of columns."""


@dataclass(frozen=True)
class FollowedAliases(Decision):
    """Joins keep a flag for each pair of objects that may be one, since the caller is given such a pair."""


@dataclass(frozen=True)
class WideInnerLists(Decision):
    """A list within a list has room for floats, whatever numbers it starts with."""


Need: TypeAlias = NeedsConstant | Decision
