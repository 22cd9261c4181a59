"""The tree of paths through the code being staged.

A test on run-time data forks the current path into two, each with a region of its own. No `cond` is recorded yet: a
path that jumps just waits, as a leaf, with its writes undone, while staging goes on down the other. So the code after
`if ...: break` lands in the other branch, and needs no flag. `branches` closes a subtree when two of its leaves meet.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from loopgrad import ir, ops
from loopgrad.ir.builder import cursor
from loopgrad.staging.values.frames import Live
from loopgrad.staging.values.heap import Location, tick
from loopgrad.staging.values.objects import TaggedUnion


class Exit(NamedTuple):
    """Why a path waits. The target is the loop, the frame or the class of exception that it is bound for."""

    kind: str
    target: Any = None


# It has reached the end of its branch, and goes on when the other branches have.
ONWARD = Exit("onward")
# It has left the graph through a failed check.
HALT = Exit("halt")


class PathEnded(BaseException):
    """The current path has jumped, so staging unwinds to the statement that can take up another."""


class Path:
    __slots__ = ("after", "before", "depth", "exit", "facts", "fork", "guard", "live", "parent", "payload", "region")

    def __init__(self, parent: Path | None, region: ir.Region, guard: ir.Value | None = None) -> None:
        self.parent, self.region = parent, region
        # The test that leads here from the parent, or the index of the loop whose body this is.
        self.guard = guard
        self.depth: int = parent.depth + 1 if parent else 0
        # What it wrote to: the values before it began, and, while it is not current, those that it left.
        self.before: dict[Location, Any] = {}
        self.after: dict[Location, Any] = {}
        self.facts: dict[ir.Value, bool] = {}
        self.fork: Fork | None = None
        self.exit: Exit | None = None
        self.payload: Any = None
        self.live: Live = {}

    def leaves(self) -> list[Path]:
        found, pending = [], [self]
        while pending:
            path = pending.pop()
            if path.fork:
                pending += (path.fork.otherwise, path.fork.then)
            else:
                found.append(path)
        return found

    def lineage(self, ancestor: Path | None) -> list[Path]:
        """The paths below `ancestor` that lead here, outermost first."""
        path, line = self, []
        while path is not ancestor:
            line.append(path)
            path = path.parent  # type: ignore[assignment]
        return line[::-1]

    def guards(self, ancestor: Path | None = None) -> list[ir.Value]:
        """The tests and the loops' indices on the way here from `ancestor`, innermost first."""
        return [path.guard for path in reversed(self.lineage(ancestor)) if path.guard is not None]

    def learn(self, pred: ir.Value, holds: bool) -> None:
        self.facts[pred] = holds
        if negated := pred.made_by(ops.not_):
            self.learn(negated[0], not holds)
        for operand in pred.made_by(ops.and_ if holds else ops.or_) or ():
            self.learn(operand, holds)


@dataclass(frozen=True)
class Fork:
    pred: ir.Value
    then: Path
    otherwise: Path
    # Objects born since exist on one side only.
    since: int
    source: ir.Source | None
    placement: ir.Placement


def common_ancestor(first: Path, second: Path) -> Path:
    while first is not second:
        if first.depth < second.depth:
            first, second = second, first
        first = first.parent  # type: ignore[assignment]
    return first


class Paths:
    """Keeps the heap and the IR builder at the current path."""

    def __init__(self, region: ir.Region) -> None:
        self.current = Path(None, region)

    def will_write(self, location: Location) -> None:
        self.current.before.setdefault(location, location.value)

    def write(self, location: Location, value: Any) -> None:
        self.current.before.setdefault(location, location.value)
        location.value = value

    def goto(self, target: Path) -> None:
        if target is not self.current:
            meeting = common_ancestor(self.current, target)
            for path in reversed(self.current.lineage(meeting)):
                path.after = {location: location.value for location in path.before}
                _assign(path.before)
            for path in target.lineage(meeting):
                _assign(path.after)
            self.current = target
        cursor.region = target.region

    def descend(self, region: ir.Region) -> Path:
        """Go to a new path that is not a branch, such as a loop's body."""
        path = Path(self.current, region)
        self.goto(path)
        return path

    def fork(self, pred: ir.Value) -> Fork:
        parent = self.current
        then, otherwise = (Path(parent, ir.Region(parent.region), pred) for _ in range(2))
        then.learn(pred, True)
        otherwise.learn(pred, False)
        parent.fork = Fork(pred, then, otherwise, tick(), cursor.source, cursor.placement)
        return parent.fork

    def park(self, exit: Exit, payload: Any = None, live: Live | None = None) -> None:
        path = self.current
        path.exit, path.payload, path.live = exit, payload, live or {}

    def run(self, code: Callable[[], Any], exit: Exit = ONWARD, live: Live | None = None) -> None:
        """Stage code, and unless it jumps, leave its path waiting with its result."""
        try:
            result = code()
        except PathEnded:
            return
        self.park(exit, result, live)

    def decide(self, pred: ir.Value, path: Path | None = None) -> bool | None:
        """The value that a bool has on a path, by default the current one, if that is known."""
        if pred.const is not None:
            return bool(pred.const)
        if negated := pred.made_by(ops.not_):
            inner = self.decide(negated[0], path)
            return None if inner is None else not inner
        path = path or self.current
        while path and pred not in path.facts:
            path = path.parent
        return path.facts[pred] if path else None

    def options(self, union: TaggedUnion, path: Path | None = None) -> list[tuple[int, Any]]:
        """What a union may be on a path, with the tags."""
        possible, region = [], (path or self.current).region
        if union.tag.region is not None and union.tag.region.depth > region.depth:
            return list(enumerate(union.options))
        with ir.inside(region):
            for position, option in enumerate(union.options):
                verdict = self.decide(ops.eq(union.tag, position), path)
                if verdict:
                    return [(position, option)]
                if verdict is None:
                    possible.append((position, option))
        # With none left the path cannot be taken, so any will do.
        return possible or [(0, union.options[0])]


def _assign(values: dict[Location, Any]) -> None:
    for location, value in values.items():
        location.value = value
