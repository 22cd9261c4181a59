"""Stages a function for many calls that will run at once, with one graph for all calls of a kind."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from loopgrad import staging
from loopgrad.api.compiled import Compiled
from loopgrad.api.programs import StagedCall, changed_while_staged
from loopgrad.errors import UnsupportedError
from loopgrad.staging.boundary.guards import MISS, as_tuple


class BatchStager:
    def __init__(self, function: Compiled) -> None:
        self._function, self._hints = function, staging.Hints()
        self._programs: list[tuple[staging.Program, Callable[..., Any]]] = []

    def stage(self, batch: Any) -> StagedCall:
        if not isinstance(batch, (tuple, list)):
            raise TypeError(f"a batch is a tuple of arguments, not a {type(batch).__name__}; write (x,) for one")
        args = tuple(batch)
        if call := self._find(args):
            return call
        program = staging.stage(staging.Request(self._function, args, {}, self._function.static_arguments), self._hints)
        guards = program.guards
        gather = guards.function([f"return {as_tuple(guards.inputs)}, {as_tuple(guards.objects)}"])
        self._programs.insert(0, (program, gather))
        if call := self._find(args):
            return call
        raise changed_while_staged(program)

    def _find(self, args: tuple[Any, ...]) -> StagedCall | None:
        for program, gather in self._programs:
            if (found := gather(args, {})) is not MISS:
                inputs, objects = found
                return StagedCall(program.graph, inputs, objects, program)
        return None


class _Use(NamedTuple):
    """An object that a batch is given, and the addresses that it lies between."""

    start: int
    end: int
    batch: int
    is_changed: bool
    thing: Any


def require_independent(calls: Sequence[StagedCall]) -> None:
    """A batch does not see what another changes, so none may change what another uses."""
    if not any(call.program.changes.changes for call in calls):
        return
    overlapping: list[_Use] = []
    changed: list[_Use] = []
    for use in sorted(_uses(calls), key=lambda use: use[:3]):
        changed = [other for other in changed if other.end > use.start]
        if use.is_changed:
            overlapping = [other for other in overlapping if other.end > use.start]
        for other in overlapping if use.is_changed else changed:
            if other.batch != use.batch and _share(other.thing, use.thing):
                first, second = sorted((other.batch, use.batch))
                raise UnsupportedError(
                    f"cluster.map: batches {first} and {second} share a {type(use.thing).__name__} that the function "
                    "changes, but they run at the same time. Give each batch a copy of its own."
                )
        overlapping.append(use)
        changed += [use] if use.is_changed else []


def _uses(calls: Sequence[StagedCall]) -> Iterator[_Use]:
    for batch, call in enumerate(calls):
        changed = {change.position for change in call.program.changes.changes}
        for position, thing in enumerate(call.objects):
            start, end = byte_bounds(thing) if isinstance(thing, np.ndarray) else (id(thing), id(thing) + 1)
            yield _Use(start, end, batch, position in changed, thing)


def _share(first: Any, second: Any) -> bool:
    arrays = isinstance(first, np.ndarray) and isinstance(second, np.ndarray)
    return np.shares_memory(first, second) if arrays else first is second
