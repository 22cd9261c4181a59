"""Answers requests, and chooses between a run-time form and unrolling. Sizes decide only which is faster.

A request for a constant is traced back through the graph to the loops and the arguments that made the value.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from loopgrad import ir
from loopgrad.staging.values.requests import Decision, KeptIdentities, Pooled, Specialized, Unpooled, Unrolled

# A tuple or list up to this long is unrolled, and so is any comprehension with no more than so many items.
SHORT_SEQUENCE, SHORT_COMPREHENSION = 8, 4
# So is a tuple or list of up to so many strings.
MOST_NAMES = 64
# Beyond so many trips, a run-time form is better than unrolling, if there is one.
WORTH_UNROLLING = 2000
# The limit for a whole function.
MOST_UNROLLED_TRIPS = 100_000
# The limit for all attempts at one. A call of SciPy's BFGS takes about 100,000.
MOST_EXPRESSIONS = 500_000

# Each decision so far, with the line that asked for it.
Granted = dict[Decision, ir.Source | None]
# A value, or with an axis, only the length of that.
_Part = tuple[Any, int | None]


class Restage(BaseException):
    """A request has been granted, so the function has to be staged again from its start."""


class TooLarge(BaseException):
    """Staging has done all the work that it may. Unlike a refusal, this is neither postponed nor skipped."""


class Choice(NamedTuple):
    """Something that the policy chose for a line, in the words of `explain`."""

    source: ir.Source | None
    what: str
    why: str


class _Origin(NamedTuple):
    """The decision that makes a value a constant, once its `inputs` are constants too."""

    decision: Decision
    inputs: tuple[Any, ...]
    is_cheap: bool


class Policy:
    def __init__(self, granted: Granted) -> None:
        self.granted = granted
        self._origins: dict[ir.Value, _Origin] = {}
        # For each carry, its loop's index and its value before the loop.
        self._carries: dict[ir.Value, tuple[ir.Value, ir.Value | None]] = {}
        self._unrolled: dict[ir.Source | None, str] = {}
        self._unrolled_trips = 0

    def offer_input(self, value: ir.Value, decision: Decision) -> None:
        """An input of the graph, or a length of one, would be a constant after this decision."""
        self._origins[value] = _Origin(decision, (), False)

    def offer_loop(
        self, decision: Decision, body: ir.Region, count: ir.Dim | None, tests: Sequence[Any], init: Sequence[Any]
    ) -> None:
        """A loop can be unrolled once its count, and the tests that say whether it starts, are known."""
        index, *carries = body.params
        self._origins[index] = _Origin(decision, (count, *tests), isinstance(count, int) and count <= WORTH_UNROLLING)
        self._carries.update((carry, (index, first)) for carry, first in zip(carries, init, strict=True))

    def grant(self, decisions: Iterable[Decision]) -> None:
        """Stage again, unless all of these have been granted before."""
        if new := [each for each in decisions if each not in self.granted]:
            self.granted.update(dict.fromkeys(new, ir.current_source()))
            raise Restage

    def make_constant(self, alternatives: Iterable[tuple[Sequence[ir.Value], bool]]) -> None:
        """Stage again so that one of these groups of values is known: the first of those that unroll the fewest loops.

        With each group comes whether a run-time form will do instead.
        """
        offers = [
            dict.fromkeys(each.decision for each in origins if each.decision not in self.granted)
            for values, has_fallback in alternatives
            if (origins := self._origins_of(values)) and (not has_fallback or all(each.is_cheap for each in origins))
        ]
        self.grant(min(filter(None, offers), key=lambda offer: sum(type(x) is Unrolled for x in offer), default={}))

    def _origins_of(self, values: Sequence[ir.Value]) -> list[_Origin] | None:
        """The loops and the arguments that made these values, or None if other data went into them."""
        pending: list[_Part] = [(value, None) for value in values]
        found, seen = [], set()
        finished: dict[ir.Value, tuple[Any, ...]] = {}
        while pending:
            value, axis = part = pending.pop()
            if type(value) is not ir.Value or value.is_const or part in seen:
                continue
            seen.add(part)
            if axis is not None and axis not in value.free_axes:
                pending.append((value.shape[axis], None))
            elif origin := self._origins.get(value):
                found.append(origin)
                pending += ((each, None) for each in origin.inputs)
            elif value.op is not None:
                pending += _sources(value, axis, finished)
            elif value in self._carries or value in finished:
                index, first = self._carries.get(value, (None, None))
                pending += ((index, None), *((each, axis) for each in (first, *finished.get(value, ()))))
            else:
                return None
        return found

    def loop_here(self, node: Any) -> Unrolled:
        """The decision to unroll the loop that is about to be staged. It holds at every depth of a recursion."""
        lines, source = set(), ir.current_source()
        while source:
            lines.add((source.file, source.line))
            source = source.caller
        return Unrolled(node, frozenset(lines))

    def unrolls(
        self,
        loop: Unrolled | None,
        count: int = 1,
        is_spelled_out: bool = False,
        is_comprehension: bool = False,
        is_uniform: Callable[[], bool] = lambda: True,
    ) -> bool:
        """Whether to stage the next `count` trips one by one. Those of a `while` loop are asked for singly."""
        short = SHORT_SEQUENCE if is_spelled_out else SHORT_COMPREHENSION if is_comprehension else 0
        if self._unrolled_trips + count > MOST_UNROLLED_TRIPS:
            return False
        if count <= short:
            why = "it is short"
        elif is_comprehension and KeptIdentities() in self.granted and count <= WORTH_UNROLLING:
            why = "its items have to keep their identities"
        elif loop is not None and loop in self.granted:
            why = _needed_at(self.granted[loop])
        elif not is_uniform():
            why = "its items are not all of one kind"
        else:
            return False
        if count:
            self._unrolled.setdefault(ir.current_source(), why)
        return True

    def count_trip(self) -> bool:
        """Note an unrolled trip, and say whether it is within the limit."""
        self._unrolled_trips += 1
        return self._unrolled_trips <= MOST_UNROLLED_TRIPS

    def choices(self) -> tuple[Choice, ...]:
        fixed = (
            Choice(source, "constant", f"{each.label}: the function is compiled for each value")
            for each, source in self.granted.items()
            if isinstance(each, Specialized)
        )
        pooled = (
            Choice(source, "pooled", f"{_plural(each.site.pool)}, since which is which is known only at run time")
            for each, source in self.granted.items()
            if isinstance(each, Pooled) and Unpooled(each.site.pool) not in self.granted
        )
        return (
            *fixed,
            *dict.fromkeys(pooled),
            *(Choice(source, "unrolled", f"since {why}") for source, why in self._unrolled.items()),
        )


def _plural(pool: Any) -> str:
    return f"objects of the class {pool.__name__}" if isinstance(pool, type) else "lists"


def _needed_at(source: ir.Source | None) -> str:
    return f"{f'line {source.line}' if source else 'the result'} needs a constant"


def _sources(value: ir.Value, axis: int | None, finished: dict[ir.Value, tuple[Any, ...]]) -> Iterator[_Part]:
    """What an op's result is made from. The parameters of a loop are entered in `finished`, with their own sources."""
    op: Any = value.op
    if op.primitive is ir.dim_op:
        yield op.args
    elif op.primitive is ir.loop_op:
        loop = ir.Loop.of(op)
        finished[loop.index] = ()
        finished.update(zip(loop.carry, zip(loop.init, loop.next, strict=True), strict=True))
        yield from ((each, None) for each in (loop.count, loop.go, loop.next_go, loop.index))
        yield loop.body.params[op.results.index(value)], axis
    else:
        yield from ((each, None) for each in op.operands)
        if op.primitive is ir.cond_op:
            yield from ((region.results[op.results.index(value)], axis) for region in op.regions)
        else:
            yield from ((each, None) for region in op.regions for each in region.results)
