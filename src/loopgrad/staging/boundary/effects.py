"""What a call does to the objects that it was given, when it returns and when it raises."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from loopgrad.library.numpy import Array, Buffer
from loopgrad.staging.boundary.guards import are_apart, as_tuple
from loopgrad.staging.boundary.outside import Home
from loopgrad.staging.boundary.structure import Elements, Rebuilding, Snapshot, Structure
from loopgrad.staging.heap import UNBOUND, Location
from loopgrad.staging.objects.layouts import Arrays, Stack
from loopgrad.staging.values.objects import Dict, List

if TYPE_CHECKING:
    from loopgrad.staging.interpreter.stager import Stager


class Change(NamedTuple):
    """The object at `position` gets new contents, or a new value under `name`. A list `in_place` keeps its items."""

    position: int
    name: Any
    value: Structure
    in_place: bool = False


@dataclass(frozen=True)
class Changes:
    changes: tuple[Change, ...]

    def apply(self, source: Rebuilding) -> None:
        values = [change.value.real(source) for change in self.changes]
        targets = [source.outside[change.position] for change in self.changes]
        for change, target, value in zip(self.changes, targets, values, strict=True):
            if change.name is not None:
                _set(target, change.name, value)
            elif change.in_place:
                for old, new in zip(target, value, strict=True):
                    old[:] = new
            elif value is not target:
                _replace_contents(target, value)


def _set(target: Any, name: Any, value: Any) -> None:
    if isinstance(target, dict):
        target.pop(name, None) if value is UNBOUND else target.update({name: value})
    elif value is not UNBOUND:
        (type if isinstance(target, type) else object).__setattr__(target, name, value)
    elif hasattr(target, name):
        delattr(target, name)


def _replace_contents(target: Any, value: Any) -> None:
    if isinstance(target, dict):
        target.clear()
        target.update(value)
    elif isinstance(target, list):
        target[:] = value
    elif target.flags.writeable:
        target[...] = value


def changed(stager: Stager) -> Iterator[tuple[Location, Home]]:
    for location, home in list(stager.outside.homes.items()):
        if (
            location.value is not home.first
            or home.key in stager.hints.overwritten
            or _has_written_columns(stager, home)
        ):
            yield location, home


def _has_written_columns(stager: Stager, home: Home) -> bool:
    first = home.first
    return type(first) is Stack and any(each.buffer.value not in stager.graph.inputs for each in first.columns)


def changes_so_far(stager: Stager, snapshot: Snapshot) -> Changes:
    """How the world outside differs, on the current path, from what it was."""
    found = []
    for location, home in changed(stager):
        in_place = type(home.first) is Stack and home.first.layout.has_identity
        if in_place and location.value is not home.first:
            stager.hints.add(stager.hints.fixed_lists, home.key)
        if isinstance(location, Buffer):
            value: Structure = Elements(snapshot.leaf(Array(location).read()), "C")
        else:
            value = snapshot.contents(location) if isinstance(location, (List, Dict)) else snapshot.of(location.value)
        found.append(Change(home.position, home.name, value, in_place))
    return Changes(tuple(found))


def guard_identities(stager: Stager) -> None:
    """What the call changes has to be writable, and must not be reachable in a way that staging did not see."""
    outside, guards = stager.outside, stager.outside.guards
    written, others = _arrays_in_use(stager, True), _arrays_in_use(stager, False)
    if written:
        if not are_apart(*([array for _, arrays in group for array in arrays] for group in (written, others))):
            stager.locate(next(iter(stager.written_outside.values())))
            stager.refuse(
                "This changes an array that overlaps itself, or overlaps another that the function was given.",
                "Pass a `.copy()` of one of them, or pass the whole array and take the parts inside the function.",
            )
        first, second = ([code for code, _ in group] for group in (written, others))
        guards.require(
            f"{_are_distinct_owners(first, second)} or {guards.name(are_apart)}({as_tuple(first)}, {as_tuple(second)})"
        )
        for code in first:
            guards.require(
                f"all([each.flags.writeable for each in {code[1:]}])" if code[0] == "*" else f"{code}.flags.writeable"
            )
    containers = [location for location in stager.written_outside if not isinstance(location, Buffer)]
    if stager.compared_identities or containers:
        codes = [guards.objects[position] for position in outside.positions.values()]
        guards.require(f"len(set(map(id, {as_tuple(codes)}))) == {len(codes)}")
    for home in outside.homes.values():
        if _has_written_columns(stager, home) and home.first.layout.has_identity:
            items, code = outside.objects[home.position], guards.objects[home.position]
            if len(set(map(id, items))) < len(items):
                stager.hints.add(stager.hints.fixed_lists, home.key)
            guards.require(f"len(set(map(id, {code}))) == len({code})")


def _are_distinct_owners(written: list[str], others: list[str]) -> str:
    """A quick test that is enough for arrays to be apart. It does not look into lists of them, which are starred."""
    arrays = [*written, *others]
    if any(code[0] == "*" for code in arrays):
        return "False"
    pairs = (f"{code} is not {other}" for k, code in enumerate(written) for other in arrays[k + 1 :])
    return " and ".join([*(f"{code}.base is None" for code in arrays), *pairs])


def _arrays_in_use(stager: Stager, written: bool) -> list[tuple[str, list[np.ndarray]]]:
    """The arrays from outside that were written, or else only read: an expression for some, and those that it gives."""
    outside, found = stager.outside, []
    for location, home in outside.homes.items():
        code, real = outside.guards.objects[home.position], outside.objects[home.position]
        if isinstance(location, Buffer):
            buffers, entry = [location], (code, [real])
        elif type(home.first) is Stack and isinstance(home.first.layout, Arrays):
            buffers, entry = [column.buffer for column in home.first.columns], (f"*{code}", real)
        else:
            continue
        is_written = any(buffer in stager.written_outside for buffer in buffers)
        if is_written == written and (is_written or not stager.read_outside.isdisjoint(buffers)):
            found.append(entry)
    return found
