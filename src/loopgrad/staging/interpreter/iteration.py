"""Goes through anything that can be iterated. Whatever has a length and positions becomes a counted loop."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from loopgrad import ir
from loopgrad.staging.control import branches
from loopgrad.staging.control.loops import LoopFacts, stage_loop
from loopgrad.staging.interpreter.stager import Stager
from loopgrad.staging.objects import iterators
from loopgrad.staging.objects.iterators import Generator
from loopgrad.staging.protocol.indexed import IndexedIterator
from loopgrad.staging.protocol.kinds import kind_of
from loopgrad.staging.values import dims


def each(stager: Stager, iterable: Any, body: Callable[[Any], None], facts: LoopFacts) -> None:
    """Stage `for item in iterable: body(item)`, and go on where it has run out."""
    iterable = stager.usable(iterable)
    kind = kind_of(iterable)
    if union := iterators.open_union(stager, iterable):
        stager.split(union, lambda _: each(stager, iterable, body, facts))
    elif kind.has_positions(iterable):
        _count(stager, kind.indexed(stager, iterable), body, facts)
    elif isinstance(iterable, Generator):
        _consume(stager, iterable, body, facts)
    else:
        each(stager, kind.iterated(stager, iterable), body, facts)


def _consume(stager: Stager, generator: Generator, body: Callable[[Any], None], facts: LoopFacts) -> None:
    if facts.options.stated:
        stager.refuse("`loop_options` cannot be given to a loop over a generator.", "Go through a list or a range.")
    iterators.spend(stager, generator)
    frame, waiting = stager.frame, stager.consumers

    def consumer(item: Any) -> None:
        with stager.entering(frame, waiting, finishes=False):
            body(item)

    with stager.entering(frame, [facts, *waiting], finishes=False):
        generator.run(stager, consumer)


class _LengthChanged(BaseException):
    """The body changes the length of what the loop goes through."""


def _count(stager: Stager, items: IndexedIterator, body: Callable[[Any], None], facts: LoopFacts) -> None:
    length = items.length()
    if (
        isinstance(length, int)
        and not facts.options.stated
        and stager.policy.unrolls(
            facts.unrolled, length, items.is_spelled_out, facts.is_comprehension, items.is_uniform
        )
    ):
        _unroll(stager, items, body, facts)
    else:
        _repeat(stager, items, body, facts, 0)
    items.finish()


def _unroll(stager: Stager, items: IndexedIterator, body: Callable[[Any], None], facts: LoopFacts) -> None:
    root, position = stager.paths.current, 0
    while isinstance(length := items.length(), int):
        if position >= length:
            return
        if not stager.policy.count_trip():
            break
        with stager.unrolling(position):
            body(items.item(position))
        branches.flatten(stager, root)
        position += 1
    _repeat(stager, items, body, facts, position)


def _repeat(stager: Stager, items: IndexedIterator, body: Callable[[Any], None], facts: LoopFacts, start: int) -> None:
    length = items.length()

    def counted_trip(index: ir.Value) -> bool:
        body(items.item_of_trip(start + index))
        if items.length() != length:
            raise _LengthChanged
        return True

    def open_trip(index: ir.Value) -> Any:
        body(items.item(start + index))
        return start + index + 1 < items.length()

    try:
        stage_loop(stager, facts, counted_trip, dims.greatest(length - start, 0))
    except _LengthChanged:
        stage_loop(stager, facts, open_trip, None, start < length)
