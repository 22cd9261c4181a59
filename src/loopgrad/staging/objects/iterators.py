"""Iterators that can be used once: generators, and what `zip`, `enumerate` and `reversed` give."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from loopgrad import ir
from loopgrad.staging.objects import sequences
from loopgrad.staging.objects.bases import RecordKind
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.indexed import IndexedIterator
from loopgrad.staging.protocol.kinds import serves
from loopgrad.staging.values import dims, host
from loopgrad.staging.values.heap import Box
from loopgrad.staging.values.objects import Record, TaggedUnion
from loopgrad.staging.values.requests import NeedsConstant
from loopgrad.staging.values.scalars import as_index, number


class Generator(Record):
    """Something that gives its items by calling a consumer. The interpreter runs it."""

    python_type = types.GeneratorType
    spent: Box

    def run(self, stager: Any, consumer: Callable[[Any], None]) -> None:
        raise NotImplementedError

    def as_mapping(self) -> tuple[Any, Any] | None:
        """An iterable and a function, if it gives just what that makes of each item."""
        return None


@dataclass(frozen=True, eq=False)
class Combined(Record):
    """What `zip`, `enumerate` or `reversed` gives for things that have positions."""

    static = ("function",)
    function: Any
    sources: tuple[Any, ...]
    # Where `enumerate` starts, or whether `zip` is strict.
    setting: Any = None
    spent: Box = field(default_factory=lambda: Box(False))


@serves(Combined)
class CombinedKind(RecordKind):
    def python_type(self, value: Combined) -> type:
        return value.function

    def length(self, cx: Context, value: Combined) -> Any:
        cx.throw(TypeError, (f"object of type '{value.function.__name__}' has no len()",))

    def has_positions(self, value: Combined) -> bool:
        return True

    def indexed(self, cx: Context, value: Combined) -> IndexedIterator:
        spend(cx, value)
        return _Together(cx, value)


class _Together(IndexedIterator):
    def __init__(self, cx: Context, combined: Combined) -> None:
        self.function, self.setting = combined.function, combined.setting
        self.sources = [sequences.indexed(cx, each) for each in combined.sources]
        self.is_spelled_out = any(source.is_spelled_out for source in self.sources)
        self._first_length = self.length()

    def length(self) -> ir.Dim:
        return functools.reduce(dims.least, [source.length() for source in self.sources] or [0])

    def is_uniform(self) -> bool:
        return all(source.is_uniform() for source in self.sources)

    def item(self, position: ir.Dim) -> Any:
        if self.function is zip:
            return tuple(source.item(position) for source in self.sources)
        if self.function is enumerate:
            return number(as_index(self.setting) + position), self.sources[0].item(position)
        shrunk = "This list shrinks while `reversed` goes through it."
        position = ir.as_dim(self._first_length - 1 - position)
        if self.length() != self._first_length:
            host.insist(self.length() >= self._first_length, shrunk, "Go through a copy of it.")
        return self.sources[0].item(position)

    def finish(self) -> None:
        if self.function is zip and self.setting:
            alike = dims.all_of(*(dims.equal(source.length(), self.sources[0].length()) for source in self.sources))
            host.require(alike, ValueError, "zip() arguments have different lengths")


def spend(cx: Context, iterator: Generator | Combined) -> None:
    if iterator.spent.value is not False:
        cx.need(NeedsConstant(iterator.spent.value))
        cx.refuse("This iterator has been used before.", "Make a list of it, or make it again for each use.")
    cx.store(iterator.spent, True)


def open_union(cx: Context, iterable: Any) -> TaggedUnion | None:
    """A tagged union that has to be split before this can be iterated."""
    iterable = cx.usable(iterable)
    if type(iterable) is Combined:
        return next(filter(None, (open_union(cx, source) for source in iterable.sources)), None)
    return iterable if type(iterable) is TaggedUnion else None
