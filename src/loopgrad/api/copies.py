"""A transformed function is given copies of its arguments. This keeps it from seeing that they have been parted."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from loopgrad import ir
from loopgrad.staging import Context
from loopgrad.staging.objects import stacks
from loopgrad.staging.protocol.kinds import kind_of
from loopgrad.staging.values.arrays import Array, Buffer
from loopgrad.staging.values.heap import OUTSIDE, tick


def call_on_copies(
    cx: Context, function: Any, originals: Any, copies: Any, call: Callable[[], Any], may_draw: bool = False
) -> Any:
    """`call()` of a function, in which a change to a copy is refused if another name would show it."""
    heap, since = cx.heap, tick()
    pairs = dict(zip(_parts(copies), _parts(originals), strict=False))
    _link(cx, pairs)
    heap.originals.update((copy, heap.originals.get(original, original)) for copy, original in pairs.items())
    before = {location: location.value for original in pairs.values() for location in _locations(original).values()}
    result = call()
    for location in (each for each, value in before.items() if each.value is not value):
        _refuse_change(cx, heap.last_written.get(location))
    reached = functools.cache(lambda: _reached_from((function, copies)))
    for copy, original in pairs.items():
        for name, location in _locations(copy).items():
            if location not in heap.last_written:
                continue
            source = heap.last_written[location]
            if _is_used(cx, original, since) or (type(original) is not Buffer and id(original) in reached()):
                _refuse_change(cx, source)
            own = original if type(original) is Buffer else kind_of(original).field(original, name)
            # It may itself be the copy that an outer transform made.
            heap.last_written[own] = source
            if heap.born(original) == OUTSIDE:
                heap.written_in_copy[own] = source
    if may_draw:
        _advance_generators(cx, pairs)
    elif not heap.drawn_from.isdisjoint(_parts(copies)):
        cx.refuse(
            "A function that is mapped, or has a rule of its own, draws from a generator from outside.",
            "Pass it a seed and make the generator inside, or draw first and pass the numbers.",
        )
    return result


def _refuse_change(cx: Context, source: ir.Source | None) -> None:
    with ir.located(source):
        cx.refuse(
            "This changes an argument that the function also reaches in another way, such as a global. "
            "A transformed function is given copies, so the change would not be seen there.",
            "Use only the argument, or pass a `.copy()`.",
        )


def _advance_generators(cx: Context, pairs: dict[Any, Any]) -> None:
    """To draw from a generator is the one change that the caller sees. Its state may be a row of a table."""
    states = {copy: Array(original) for copy, original in pairs.items() if copy in cx.heap.drawn_from}
    for copy, original in pairs.items() if states else ():
        for name, box in _locations(copy).items():
            if type(box.value) is Array and box.value.buffer in states:
                states[box.value.buffer] = kind_of(original).field(original, name).value
    for copy, state in states.items():
        cx.heap.advance(state, Array(copy).read())


def _parts(groups: Any) -> list[Any]:
    """Each group of arguments has been copied as one, with pools of its own."""
    return [part for each in groups for part in stacks.mutable_parts(each, {})]


def _link(cx: Context, pairs: dict[Any, Any]) -> None:
    """Copies may alias where their originals are, or may be, the same."""
    copies_of = defaultdict(list)
    for copy, original in pairs.items():
        copies_of[original].append(copy)
    for copy, original in pairs.items():
        aliases = cx.heap.aliases(original)
        for other in (original, *aliases):
            for twin in copies_of.get(other, ()):
                if twin is not copy or other in aliases:
                    cx.heap.link(copy, twin)


def _locations(thing: Any) -> dict[Any, Any]:
    return {None: thing} if type(thing) is Buffer else dict(kind_of(thing).fields(thing))


def _reached_from(root: Any) -> dict[int, Any]:
    """A function is not copied, so what it has captured, or is bound to, is still the original."""
    found, pending = {}, [root]
    while pending:
        if id(value := pending.pop()) not in found:
            found[id(value)] = value
            pending += (child for _, child in kind_of(value).children(value))
    return found


def _is_used(cx: Context, original: Any, since: int) -> bool:
    heap = cx.heap
    if type(original) is Buffer:
        return any(heap.last_read.get(each, OUTSIDE) > since for each in (original, *heap.aliases(original)))
    return heap.found_again.get(id(original), OUTSIDE) > since
