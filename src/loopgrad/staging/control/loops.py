"""Records a loop, finding what it carries by a fixed point.

The body is staged from a guess at the state that a trip starts in. That state is then joined with the one before the
loop and the one that the trip ends in, and if the join has a new form, the body is staged again from that. The first
guess comes from the syntax and from the loop's last answer, so most bodies are staged once or twice at any depth.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from loopgrad import ir, ops
from loopgrad.ops import integers
from loopgrad.staging.control import branches
from loopgrad.staging.control.branches import Group
from loopgrad.staging.control.joins import Guess, Join, is_updated_in_place
from loopgrad.staging.control.paths import HALT, ONWARD, Exit, Path, PathEnded
from loopgrad.staging.control.phis import Edge, Phis, filler
from loopgrad.staging.control.state import State
from loopgrad.staging.protocol.kinds import kind_of
from loopgrad.staging.values.arrays import Array, Buffer
from loopgrad.staging.values.frames import Live, Variable, is_dead
from loopgrad.staging.values.heap import Box, Location, tick
from loopgrad.staging.values.objects import TaggedUnion, is_number
from loopgrad.staging.values.requests import NeedsConstant, Unrolled

AGAIN = Exit("again")
MOST_PASSES = 16


@dataclass
class LoopFacts:
    """What the syntax says of a loop. `site` is the same each time that this use of it is staged."""

    site: Any
    # What may be read from the start of a trip on, from the end of one, and once the loop has run out.
    live_in_body: Live = field(default_factory=dict)
    live_at_head: Live = field(default_factory=dict)
    live_after: Live = field(default_factory=dict)
    rebound: list[Variable] = field(default_factory=list)
    # The variables whose arrays seem to be written to, and all those that the loop uses.
    written: list[Variable] = field(default_factory=list)
    used: list[Variable] = field(default_factory=list)
    # A jump that ends the loop just as running out does.
    finish: Exit | None = None
    options: ir.LoopOptions = field(default_factory=ir.LoopOptions)
    most_trips: ir.Dim | None = None
    is_comprehension: bool = False
    # The decision to unroll it, if it can be, and the tests that left the trips which have been unrolled already.
    unrolled: Unrolled | None = None
    earlier_tests: Sequence[ir.Value] = ()


# What a loop needed phis for when it was last staged. Each location is named by the way to it from a variable.
Answer = dict[tuple[Any, ...], Guess]


def stage_loop(
    state: State, facts: LoopFacts, trip: Callable[[ir.Value], Any], count: ir.Dim | None, go: Any = True
) -> None:
    """Record a loop and go on after it. `trip(index)` stages one trip, and says whether to make another."""
    if facts.most_trips is not None:
        count = facts.most_trips if count is None else ir.as_dim(ops.minimum(count, facts.most_trips))
    if count is not None and ir.bounds(count)[1] <= 0:
        return
    root = state.paths.current
    try:
        while not _Loop(state, facts, trip, count, ir.as_value(go)).record():
            pass
    except PathEnded:
        raise
    except BaseException:
        state.paths.goto(root)
        raise
    branches.resume(state, root)


class _Loop:
    def __init__(
        self, state: State, facts: LoopFacts, trip: Callable[[ir.Value], Any], count: ir.Dim | None, go: ir.Value
    ) -> None:
        self.state, self.paths, self.facts = state, state.paths, facts
        self.trip, self.count, self.go = trip, count, go
        self.root, self.since, self.source = state.paths.current, tick(), ir.current_source()
        self.entry = Edge(self.paths, self.root)
        # A loop in a generator also carries the state of the loops that consume it.
        self.nest = [facts, *state.consumers]
        self.suspended = {frame: names for each in state.consumers for frame, names in each.live_at_head.items()}
        self.live = self.suspended | dict(facts.live_in_body)
        self.site = (facts.site, *(each.site for each in state.consumers))
        self.is_exact = state.joins_exactly(self.source)
        answer = state.answers.get(self.site)
        self.guesses = dict(self._from_syntax() if answer is None else self._from_answer(answer))
        self.carried = dict.fromkeys(self.guesses)

    def _variables(self, role: str) -> list[Variable]:
        return [each for facts in self.nest for each in getattr(facts, role) if not is_dead(each, self.live)]

    def _from_syntax(self) -> Iterator[tuple[Location, Guess]]:
        rebound = self._variables("rebound")
        for variable in (*rebound, *self._variables("written")):
            value = variable.value
            if is_number(value):
                yield variable, {("value",): ()}
            elif type(value) is Array and variable not in rebound:
                yield value.buffer, {}
            elif type(value) is Array and not value.view and not self.is_exact:
                yield variable, {("data",): (), ("origin",): ()}

    def _from_answer(self, answer: Answer) -> Iterator[tuple[Location, Guess]]:
        for way, location in self._reachable():
            if way in answer:
                is_inexact = self.is_exact and type(location) is not Buffer
                yield (
                    location,
                    {trail: axes for trail, axes in answer[way].items() if not (is_inexact and trail[-1] == "data")},
                )

    def _reachable(self) -> Iterator[tuple[tuple[Any, ...], Location]]:
        for variable in dict.fromkeys(self._variables("rebound") + self._variables("used")):
            yield from (((variable.name, *way), location) for way, location in _locations(variable, 4))
        yield from (((location,), location) for location in self.state.heap.pool_of)

    def record(self) -> bool:
        """Record the loop, unless the first guess turns out to be too general."""
        phis, head = self._join([self.entry], self.guesses)
        for attempt in range(MOST_PASSES):
            start, top = self._stage_body(phis, head)
            waiting = branches.by_exit(Edge(self.paths, leaf) for leaf in top.leaves())
            again = waiting.pop(AGAIN, [])
            if attempt == 0 and (kept := self._kept_arrays(start, again)):
                self._remember(head, kept)
                return False
            changed = branches.changed_on(self.state, sum(waiting.values(), again), self.since)
            on_trips = branches.changed_on(self.state, again, self.since)
            for location in changed:
                if (location in on_trips or is_updated_in_place(location)) and not is_dead(location, self.live):
                    self.carried[location] = None
            form = head.form
            phis, head = self._join([self.entry, start, *again], {})
            if head.form == form:
                self._remember(head)
                self._finish(phis, top, again, waiting, self.carried | changed)
                return True
        self.state.need(*self.state.heap.pooling(head.objects), NeedsConstant(start.path.guard))
        self.state.refuse(
            "Something that this loop changes takes a new form on every trip, such as a tuple or a string that grows.",
            "Keep it in a list or an array instead.",
        )

    def _join(self, edges: list[Edge], guesses: Mapping[Location, Guess]) -> tuple[Phis, Join]:
        phis = Phis(self.root.region)
        join = Join(self.state, phis, edges, self.since)
        join.locations(self.carried, {}, guesses)
        join.finish()
        return phis, join

    def _stage_body(self, phis: Phis, head: Join) -> tuple[Edge, Path]:
        paths, body = self.paths, ir.Region(self.root.region)
        start = paths.descend(body)
        index = start.guard = ir.loop_parameters(self.count, (), ())[0]
        phis.bind([ir.parameter(*phi.type) for phi in phis.all])
        if self.facts.unrolled:
            tests = (self.go, *self.facts.earlier_tests)
            self.state.policy.offer_loop(self.facts.unrolled, body, self.count, tests, phis.row(self.entry))
        head.install()
        top = paths.descend(body)
        unions = [each.value for each in self.carried if self.is_exact and _is_union_of_objects(each.value)]
        paths.run(lambda: self._trip_for_each(unions, index), AGAIN)
        paths.goto(self.root)
        self.state.locate(self.source)
        return Edge(paths, start), top

    def _trip_for_each(self, unions: list[Any], index: ir.Value) -> ir.Value:
        """Which array a name holds is asked once a trip, and not at each use."""
        if not unions:
            return ir.as_value(self.trip(index), ir.BOOL)
        return branches.split(self.state, unions[0], lambda _: self._trip_for_each(unions[1:], index))

    def _kept_arrays(self, start: Edge, again: list[Edge]) -> set[Location]:
        """The variables that the syntax seemed to give new arrays, but that are only ever given their own back."""
        return {
            variable
            for variable in (() if self.site in self.state.answers else self.guesses)
            if isinstance(variable, Variable) and type(start.get(variable)) is Array
            if all(_is_whole(edge.get(variable), start.get(variable).buffer) for edge in again)
        }

    def _remember(self, head: Join, but_for: Collection[Location] = ()) -> None:
        wanted = self.carried.keys() - but_for
        self.state.answers[self.site] = {way: head.slotted[each] for way, each in self._reachable() if each in wanted}

    def _finish(
        self,
        phis: Phis,
        top: Path,
        again: list[Edge],
        waiting: dict[Exit, list[Edge]],
        changed: Iterable[Location],
    ) -> None:
        going = {edge: edge.path.payload for edge in again}
        groups = self._exits(phis, going, waiting, changed)
        code = branches.exit_code(phis, list(groups.values()))
        body = top.region
        with ir.inside(body):
            for phi in phis.all[len(body.params) - 1 :]:
                ir.parameter(*phi.type, phi.name)
        rows = {edge.path: [ir.constant(False), *phis.row(edge)] for each in waiting.values() for edge in each}
        for edge, go in going.items():
            pairs = zip(phis.row(edge), body.params[1:], strict=True)
            rows[edge.path] = [go, *(carry if value is None and carry.shape else value for value, carry in pairs)]
        results = branches.close(top, rows, len(body.params))
        defaults = (ir.constant(False), *body.params[1:])
        body.results = tuple(old if new is None else new for new, old in zip(results, defaults, strict=True))
        first = zip(phis.row(self.entry), phis.all, strict=True)
        init = [filler(phi.type, self.root.region) if value is None else value for value, phi in first]
        trips, final = ir.loop_op(self.count, self.go, init, body, self.facts.options)
        phis.bind(
            [
                _with_known_length(*each, trips)
                for each in zip(init, body.params[1:], body.results[1:], final, strict=True)
            ]
        )
        branches.dispatch(self.state, groups, code())
        if not groups:
            self.paths.park(HALT)

    def _exits(
        self,
        phis: Phis,
        going: dict[Edge, ir.Value],
        waiting: dict[Exit, list[Edge]],
        changed: Iterable[Location],
    ) -> dict[Exit, Group]:
        """The ways out of the loop. That of running out comes last."""
        surely_starts = bool(self.go.const) and (self.count is None or ir.bounds(self.count)[0] > 0)
        done = [] if surely_starts else [self.entry]
        done += [edge for edge, go in going.items() if self.count is not None or not go.const]
        done += waiting.get(self.facts.finish, ())  # type: ignore[arg-type]
        for edge in done:
            edge.path.payload = None
        ways = {exit: (each, branches.live_on(each)) for exit, each in waiting.items() if exit != self.facts.finish}
        if done:
            ways[ONWARD] = done, self.suspended | dict(self.facts.live_after)
        return {
            exit: Group(Join(self.state, phis, each, self.since), changed, live) for exit, (each, live) in ways.items()
        }


def _locations(value: Any, depth: int) -> Iterator[tuple[tuple[Any, ...], Location]]:
    """The locations within a few mutable objects of a value, each with a way that stays valid if it is staged again."""
    kind = kind_of(value)
    identity = kind.identity(value)
    if isinstance(identity, (Box, Buffer)):
        yield (), identity
    if identity is None or depth:
        for step, inner in kind.children(value):
            yield from (((step, *way), each) for way, each in _locations(inner, depth - (identity is not None)))


def _is_union_of_objects(value: Any) -> bool:
    return type(value) is TaggedUnion and all(kind_of(each).identity(each) is not None for each in value.options)


def _is_whole(value: Any, buffer: Buffer) -> bool:
    return type(value) is Array and value.buffer is buffer and not value.view


def _with_known_length(
    first: ir.Value, carried: ir.Value, following: ir.Value, final: ir.Value, trips: ir.Value
) -> ir.Value:
    """A list that starts empty and gains a row on each trip of a counted loop is as long as the count."""
    if carried.free_axes[:1] != (0,) or first.shape[0] != 0 or trips.op is final.op:
        return final
    growth = integers.affine(following.shape[0]).plus(integers.affine(carried.shape[0]), -1)
    return final if growth.terms else ops.reshape(final, (trips * growth.offset, *final.shape[1:]))
