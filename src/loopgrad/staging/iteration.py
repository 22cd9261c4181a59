"""Goes through anything that can be iterated. Whatever has a length and positions becomes a counted loop."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from loopgrad import ir, ops
from loopgrad.errors import UnsupportedError
from loopgrad.library import numpy as npa
from loopgrad.library.numpy import Array, Scalar
from loopgrad.library.pandas.series import Series
from loopgrad.library.python import prelude
from loopgrad.staging.control import branches
from loopgrad.staging.control.loops import LoopFacts, stage_loop
from loopgrad.staging.heap import Box
from loopgrad.staging.objects import stacks
from loopgrad.staging.objects.layouts import Stack
from loopgrad.staging.values import dims, host
from loopgrad.staging.values.objects import Choice, Dict, Instance, List, Range, Record, is_number, type_name

if TYPE_CHECKING:
    from loopgrad.staging.interpreter.stager import Stager

# A tuple or list up to this long is unrolled, and so is any comprehension with no more than so many items.
SHORT_SEQUENCE, SHORT_COMPREHENSION = 8, 4
# A comprehension up to this long is unrolled if the items of lists have to keep their identities.
LONGEST_LIST_OF_OBJECTS = 128
# A loop with a known count is unrolled if it cannot be compiled otherwise, within a budget for the whole function.
MOST_UNROLLED_TRIPS = 2000


class Generator(Record):
    """Something that gives its items by calling a consumer, and can do so once."""

    spent: Box

    def run(self, stager: Stager, consumer: Callable[[Any], None]) -> None:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Combined(Record):
    """What `zip`, `enumerate` or `reversed` gives for things that have positions."""

    static = ("function",)
    function: Any
    sources: tuple[Any, ...]
    # Where `enumerate` starts, or whether `zip` is strict.
    setting: Any = None
    spent: Box = field(default_factory=lambda: Box(False))


class Walk:
    """Items by position. The length is asked again on each trip, since a list may change."""

    # Its items are staged values that were there already, so reading one at a run-time position has a price.
    is_spelled_out = False

    def length(self) -> ir.Dim:
        raise NotImplementedError

    def item(self, position: ir.Dim) -> Any:
        raise NotImplementedError

    def is_uniform(self) -> bool:
        """Whether an item can be read at a run-time position."""
        return True

    def item_of_trip(self, index: ir.Dim) -> Any:
        """The item at a loop's own index, which is in range wherever it exists."""
        return self.item(index)

    def finish(self) -> None:
        """It has run out."""


class RangeWalk(Walk):
    def __init__(self, bounds: range | Range) -> None:
        self.start, self.stop, self.step = (npa.as_index(each) for each in (bounds.start, bounds.stop, bounds.step))
        low, high = dims.pick(self.step > 0, self.start, self.stop), dims.pick(self.step > 0, self.stop, self.start)
        distance = ir.as_dim(dims.greatest(high, low) - low)
        stride = ir.as_dim(abs(self.step))
        self._length = dims.greatest(distance if stride == 1 else ir.as_dim((distance - 1) // stride + 1), 0)

    def length(self) -> ir.Dim:
        return self._length

    def item(self, position: ir.Dim) -> Any:
        return npa.number(self.start + self.step * position)

    def item_of_trip(self, index: ir.Dim) -> Any:
        item = self.item(index)
        if isinstance(self.step, int) and type(item) is Scalar:
            first, beyond = ir.bounds(self.start), ir.bounds(self.stop)
            low, high = (first[0], beyond[1] - 1) if self.step > 0 else (beyond[0] + 1, first[1])
            least, greatest = ir.bounds(item.value)
            item.value.bounds = max(low, least), min(high, greatest)
        return item


class _ArrayWalk(Walk):
    def __init__(self, array: Array) -> None:
        host.require(array.ndim > 0, TypeError, "iteration over a 0-d array")
        self.array = array

    def length(self) -> ir.Dim:
        return self.array.shape[0]

    def item(self, position: ir.Dim) -> Any:
        return npa.row(self.array, position)


class _SeriesWalk(_ArrayWalk):
    def item(self, position: ir.Dim) -> Any:
        return npa.attribute(super().item(position), "item")()


class _ItemsWalk(Walk):
    def __init__(self, stager: Stager, holder: List | tuple[Any, ...]) -> None:
        self.stager, self.holder = stager, holder
        self.is_spelled_out = isinstance(self._contents(), tuple)
        self._packed: tuple[Any, Stack] | None = None

    def _contents(self) -> stacks.Contents:
        return self.holder if isinstance(self.holder, tuple) else self.stager.contents(self.holder)

    def length(self) -> ir.Dim:
        contents = self._contents()
        return contents.length if isinstance(contents, Stack) else len(contents)

    def is_uniform(self) -> bool:
        contents = self._contents()
        if isinstance(contents, Stack):
            return True
        layout = stacks.layout_of_all(self.stager, contents)
        if layout is None or (layout.has_identity and self.stager.hints.unroll_lists):
            return False
        self._packed = contents, stacks.as_stack(self.stager, contents)
        return True

    def item(self, position: ir.Dim) -> Any:
        contents = self._contents()
        if isinstance(contents, tuple) and isinstance(position, int):
            return contents[position]
        if isinstance(contents, tuple):
            is_current = self._packed and self._packed[0] is contents
            contents = self._packed[1] if self._packed and is_current else stacks.as_stack(self.stager, contents)
        return stacks.item_at(self.stager, contents, position)


class _CombinedWalk(Walk):
    def __init__(self, stager: Stager, combined: Combined) -> None:
        self.stager, self.function, self.setting = stager, combined.function, combined.setting
        self.walks: list[Any] = [walk_of(stager, each) for each in combined.sources]
        self.is_spelled_out = any(walk.is_spelled_out for walk in self.walks)
        self._first_length = self.length()

    def length(self) -> ir.Dim:
        return functools.reduce(dims.least, [walk.length() for walk in self.walks] or [0])

    def is_uniform(self) -> bool:
        return all(walk.is_uniform() for walk in self.walks)

    def item(self, position: ir.Dim) -> Any:
        if self.function is zip:
            return tuple(walk.item(position) for walk in self.walks)
        if self.function is enumerate:
            return npa.number(npa.as_index(self.setting) + position), self.walks[0].item(position)
        shrunk = "This list shrinks while `reversed` goes through it."
        position = ir.as_dim(self._first_length - 1 - position)
        if self.length() != self._first_length:
            host.insist(self.length() >= self._first_length, shrunk, "Go through a copy of it.")
        return self.walks[0].item(position)

    def finish(self) -> None:
        if self.function is zip and self.setting:
            alike = dims.all_of(*(dims.equal(walk.length(), self.walks[0].length()) for walk in self.walks))
            host.require(alike, ValueError, "zip() arguments have different lengths")


def has_positions(value: Any) -> bool:
    return isinstance(value, (tuple, str, range, frozenset, Range, Array, List, Dict, Combined, Series))


def walk_of(stager: Stager, value: Any) -> Walk:
    value = stager.usable(value)
    if not has_positions(value):
        stager.refuse("What is iterated here depends on the path taken.", "Give it one type on every path.")
    if isinstance(value, (range, Range)):
        return RangeWalk(value)
    if type(value) is Array:
        return _ArrayWalk(value)
    if type(value) is Series:
        return _SeriesWalk(value.values)
    if type(value) is Combined:
        spend(stager, value)
        return _CombinedWalk(stager, value)
    if type(value) is Dict:
        keys = stager.contents(value)
        if type(keys) is Choice:
            stager.refuse("Which keys this dict has depends on the path taken.", "Give it all of them from the start.")
        value = tuple(keys)
    return _ItemsWalk(stager, value if isinstance(value, (tuple, List)) else tuple(value))


def spend(stager: Stager, iterator: Generator | Combined) -> None:
    if iterator.spent.value is not False:
        stager.refuse("This iterator has been used before.", "Make a list of it, or make it again for each use.")
    stager.paths.write(iterator.spent, True)


def each(stager: Stager, iterable: Any, body: Callable[[Any], None], facts: LoopFacts | None = None) -> None:
    """Stage `for item in iterable: body(item)`, and go on where it has run out."""
    facts = facts or LoopFacts(object())
    iterable = stager.usable(iterable)
    if type(iterable) is Choice:
        stager.split(iterable, lambda option: each(stager, option, body, facts))
    elif choice := _choice_within(stager, iterable):
        stager.split(choice, lambda _: each(stager, iterable, body, facts))
    elif has_positions(iterable):
        _walk(stager, walk_of(stager, iterable), body, facts)
    elif isinstance(iterable, Generator):
        _consume(stager, iterable, body, facts)
    elif isinstance(iterable, Instance):
        each(stager, stager.call(prelude.items_of_instance, iterable), body, facts)
    elif isinstance(iterable, type) and hasattr(iterable, "__members__"):
        each(stager, tuple(iterable), body, facts)  # type: ignore[arg-type]
    elif iterable is None or is_number(iterable):
        stager.throw(TypeError, (f"'{type_name(iterable)}' object is not iterable",))
    else:
        stager.refuse(f"A `{type_name(iterable)}` cannot be iterated in compiled code.", "Pass a list or an array.")


def _choice_within(stager: Stager, iterable: Any) -> Choice | None:
    sources = [stager.usable(source) for source in iterable.sources] if type(iterable) is Combined else []
    found = (source if type(source) is Choice else _choice_within(stager, source) for source in sources)
    return next(filter(None, found), None)


def _consume(stager: Stager, generator: Generator, body: Callable[[Any], None], facts: LoopFacts) -> None:
    if facts.options.stated:
        stager.refuse("`loop_options` cannot be given to a loop over a generator.", "Go through a list or a range.")
    spend(stager, generator)
    frame, waiting = stager.frame, stager.consumers

    def consumer(item: Any) -> None:
        with stager.entering(frame, waiting, finishes=False):
            body(item)

    with stager.entering(frame, [facts, *waiting], finishes=False):
        generator.run(stager, consumer)


class _LengthChanged(BaseException):
    """The body changes the length of what the loop goes through."""


def _walk(stager: Stager, walk: Walk, body: Callable[[Any], None], facts: LoopFacts) -> None:
    length = walk.length()
    is_known = isinstance(length, int) and not facts.options.stated
    most = max(facts.unroll_up_to, SHORT_SEQUENCE if walk.is_spelled_out else 0)
    if facts.unroll_up_to and stager.hints.unroll_lists:
        most = LONGEST_LIST_OF_OBJECTS
    if is_known and (length <= most or not walk.is_uniform()):
        _unroll(stager, walk, body, facts)
    else:
        try:
            _repeat(stager, walk, body, facts, 0)
        except UnsupportedError as refusal:
            if refusal.__cause__ or not is_known or stager.unrolled_trips + length > MOST_UNROLLED_TRIPS:
                raise
            _unroll(stager, walk, body, facts)
    walk.finish()


def _unroll(stager: Stager, walk: Walk, body: Callable[[Any], None], facts: LoopFacts) -> None:
    root, position = stager.paths.current, 0
    while isinstance(length := walk.length(), int) and stager.unrolled_trips < 50 * MOST_UNROLLED_TRIPS:
        if position >= length:
            return
        with stager.unrolling(position):
            body(walk.item(position))
        branches.flatten(stager, root)
        position += 1
    _repeat(stager, walk, body, facts, position)


def _repeat(stager: Stager, walk: Walk, body: Callable[[Any], None], facts: LoopFacts, start: int) -> None:
    length = walk.length()

    def counted_trip(index: ir.Value) -> bool:
        body(walk.item_of_trip(start + index))
        if walk.length() != length:
            raise _LengthChanged
        return True

    def open_trip(index: ir.Value) -> Any:
        body(walk.item(start + index))
        return start + index + 1 < walk.length()

    try:
        stage_loop(stager, facts, counted_trip, dims.greatest(length - start, 0))
    except _LengthChanged:
        stage_loop(stager, facts, open_trip, None, start < length)


def as_list(stager: Stager, iterable: Any) -> List:
    """`list(iterable)`."""
    if type(iterable) is List:
        contents = stager.contents(iterable)
        if isinstance(contents, Stack):
            contents = stacks.renewed(stager, contents, [column.read() for column in contents.columns])
        return List(contents)
    if isinstance(iterable, tuple):
        return List(tuple(iterable))
    return stager.call(prelude.list_of, iterable)


def items_of(stager: Stager, iterable: Any) -> list[Any]:
    """The items of something whose length has to be known."""
    iterable = stager.usable(iterable)
    if isinstance(iterable, tuple):
        return list(iterable)
    walk = walk_of(stager, iterable if has_positions(iterable) else as_list(stager, iterable))
    length = walk.length()
    if not isinstance(length, int):
        stager.outside.fix_length(iterable)
        stager.refuse("The number of items here has to be known at compile time.", "Keep them in a list or an array.")
    items = [walk.item(position) for position in range(length)]
    walk.finish()
    return items


def _unpacking(stager: Stager, value: Any) -> Walk:
    if value is None or is_number(value):
        stager.throw(TypeError, (f"cannot unpack non-iterable {type_name(value)} object",))
    return walk_of(stager, value if has_positions(value) else as_list(stager, value))


def unpack(stager: Stager, value: Any, count: int) -> tuple[Any, ...]:
    if type(value) is Choice:
        return stager.split(value, lambda option: unpack(stager, option, count))
    if isinstance(value, tuple) and len(value) == count:
        return value
    walk = _unpacking(stager, value)
    length = walk.length()
    host.require(length <= count, ValueError, f"too many values to unpack (expected {count})")
    host.require(length >= count, ValueError, f"not enough values to unpack (expected {count}, got ", length, ")")
    return tuple(map(walk.item, range(count)))


def unpack_starred(stager: Stager, value: Any, before: int, after: int) -> tuple[Any, ...]:
    if type(value) is Choice:
        return stager.split(value, lambda option: unpack_starred(stager, option, before, after))
    whole = as_list(stager, value)
    walk, fixed = walk_of(stager, whole), before + after
    length = walk.length()
    host.require(
        length >= fixed, ValueError, f"not enough values to unpack (expected at least {fixed}, got ", length, ")"
    )
    contents = stager.contents(whole)
    if isinstance(contents, Stack):
        middle = stacks.sliced(stager, contents, ops.Span(before, 1, dims.greatest(length - fixed, 0)))
    else:
        middle = contents[before : len(contents) - after]
    last = (walk.item(ir.as_dim(length - after + k)) for k in range(after))
    return (*map(walk.item, range(before)), List(middle), *last)
