"""What a call does to the objects that it was given, when it returns and when it raises."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from loopgrad import ir
from loopgrad.staging.boundary.border import NAMED, Boundary
from loopgrad.staging.boundary.changes import Changes
from loopgrad.staging.boundary.guards import Guards, are_apart, are_distinct, as_tuple
from loopgrad.staging.protocol.snapshot import Snapshot
from loopgrad.staging.values.requests import Decision

# Up to so many tests of `is` are quicker than a call.
FEW_PAIRS = 16


def changes_so_far(boundary: Boundary, snapshot: Snapshot) -> Changes:
    """How the world outside differs, on the current path, from what it was."""
    # Every check asks, and most targets are variables that were only read.
    targets = [
        each for each in boundary.targets.values() if each.kind is not NAMED or each.location.value is not each.first
    ]
    return Changes(tuple(each.kind.change(snapshot, each) for each in targets if each.kind.has_changed(boundary, each)))


def guard_identities(boundary: Boundary) -> None:
    """What the call changes has to be writable, and must not be reachable in a way that staging did not see.

    A transform changes copies, which part what the caller's objects share. So those objects count as changed.
    """
    for step in boundary.last_steps:
        step()
    heap = boundary.cx.heap
    changed = heap.written_outside | heap.written_in_copy
    _guard_distinct(boundary, changed)
    _require_own_attributes(boundary, changed)
    _guard_apart(boundary, changed)


class _Objects(NamedTuple):
    """A real object, or with a star in `code`, the mutable items of one that is packed."""

    code: str
    things: Sequence[Any]
    apart: Decision | None = None


def _guard_distinct(boundary: Boundary, changed: Mapping[Any, Any]) -> None:
    guards, is_compared = boundary.guards, boundary.cx.heap.compared_identities
    if not (changed or is_compared):
        return
    written = {boundary.targets[each].position for each in changed if each in boundary.targets}
    groups: dict[bool, list[_Objects]] = {True: [], False: []}
    for target in boundary.targets.values():
        if packed := target.kind.packed(boundary, target):
            is_written = any(buffer in changed for buffer in packed.buffers)
            if packed.items:
                groups[is_written or is_compared].append(_Objects(f"*{packed.code}", packed.items, packed.apart))
            elif is_written:
                written.add(target.position)
    for position in boundary.positions.values():
        thing = _Objects(guards.objects[position], [boundary.objects[position]])
        groups[position in written or is_compared].append(thing)
    uses = Counter(id(thing) for each in (*groups[True], *groups[False]) for thing in each.things)
    shared = {id(thing) for each in groups[True] for thing in each.things if uses[id(thing)] > 1}
    for each in (*groups[True], *groups[False]):
        if each.apart and not shared.isdisjoint(map(id, each.things)):
            boundary.cx.need(each.apart)
    # Types are guarded already, and `_guard_apart` sees to arrays that are written.
    for kind in dict.fromkeys(type(each.things[0]) for each in groups[True]):
        first, second = ([each.code for each in groups[key] if type(each.things[0]) is kind] for key in (True, False))
        if is_compared or kind is not np.ndarray:
            _require_distinct(guards, first, second)


def _require_own_attributes(boundary: Boundary, changed: Mapping[Any, ir.Source | None]) -> None:
    """An instance and its `__dict__` are staged as two objects, so neither may be changed if both are given."""
    given = {id(boundary.objects[position]) for position in boundary.positions.values()}
    owners = [
        each for each in map(boundary.objects.__getitem__, boundary.positions.values()) if not isinstance(each, dict)
    ]
    pairs = [(each, vars(each)) for each in owners if type(each).__dictoffset__ and id(vars(each)) in given]
    for location, source in changed.items() if pairs else ():
        target = boundary.targets.get(location)
        if target and any(boundary.objects[target.position] is each for pair in pairs for each in pair):
            with ir.located(source):
                boundary.cx.refuse("This changes an object whose `__dict__` was given too.", "Pass only one of them.")


def _require_distinct(guards: Guards, written: list[str], others: list[str]) -> None:
    if len(written) * (len(written) + len(others)) > FEW_PAIRS or any(code[0] == "*" for code in written + others):
        guards.require(f"{guards.name(are_distinct)}({as_tuple(written)}, {as_tuple(others)})")
    elif pairs := _pairs_differ(written, others):
        guards.require(*pairs)


def _pairs_differ(written: list[str], others: list[str]) -> list[str]:
    return [f"{code} is not {other}" for k, code in enumerate(written) for other in (*written[k + 1 :], *others)]


def _guard_apart(boundary: Boundary, changed: Mapping[Any, ir.Source | None]) -> None:
    heap, guards = boundary.cx.heap, boundary.guards
    arrays = [each for target in boundary.targets.values() if (each := target.kind.arrays(boundary, target))]
    written = [each for each in arrays if any(buffer in changed for buffer in each.buffers)]
    if not written:
        return
    others = [
        each
        for each in arrays
        if changed.keys().isdisjoint(each.buffers) and not heap.read_outside.isdisjoint(each.buffers)
    ]
    if not are_apart(*([array for each in group for array in each.arrays] for group in (written, others))):
        with ir.located(next(changed[buffer] for buffer in written[0].buffers if buffer in changed)):
            boundary.cx.refuse(
                "This changes an array that overlaps itself, or overlaps another that the function was given.",
                "Pass a `.copy()` of one of them, or pass the whole array and take the parts inside the function.",
            )
    first, second = ([each.code for each in group] for group in (written, others))
    guards.require(
        f"{_are_distinct_owners(first, second)} or {guards.name(are_apart)}({as_tuple(first)}, {as_tuple(second)})"
    )
    for code in (each.code for each in written if not heap.written_outside.keys().isdisjoint(each.buffers)):
        guards.require(
            f"all([each.flags.writeable for each in {code[1:]}])" if code[0] == "*" else f"{code}.flags.writeable"
        )


def _are_distinct_owners(written: list[str], others: list[str]) -> str:
    """A quick test that is enough for arrays to be apart. It does not look into lists of them, which are starred."""
    arrays = [*written, *others]
    if len(written) * len(arrays) > 4 * FEW_PAIRS or any(code[0] == "*" for code in arrays):
        return "False"
    return " and ".join([*(f"{code}.base is None" for code in arrays), *_pairs_differ(written, others)])
