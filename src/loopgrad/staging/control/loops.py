"""Records a loop, finding what it carries by a fixed point.

The body is staged from a guess at the state that a trip starts in. That state is then joined with the one before the
loop and the one that the trip ends in, and if the join has a new form, the body is staged again from that. The first
guess comes from the syntax and from the loop's last answer, so most bodies are staged once or twice at any depth.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from loopgrad import ir, ops
from loopgrad.library.numpy import Array, Buffer
from loopgrad.ops import integers
from loopgrad.staging.control import branches
from loopgrad.staging.control.branches import Group
from loopgrad.staging.control.joins import Guess, Join, is_updated_in_place
from loopgrad.staging.control.paths import HALT, ONWARD, Exit, Live, Path, PathEnded
from loopgrad.staging.control.slots import Sample, Slots, filler
from loopgrad.staging.frames import Variable, is_dead
from loopgrad.staging.heap import Box, Location, tick
from loopgrad.staging.values.objects import Choice, Instance, is_number, reachable

if TYPE_CHECKING:
    from loopgrad.staging.interpreter.stager import Stager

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
    unroll_up_to: int = 0


# What a loop needed slots for when it was last staged. Each location is named by the way to it from a variable.
Answer = dict[tuple[Any, ...], Guess]


def stage_loop(
    stager: Stager, facts: LoopFacts, trip: Callable[[ir.Value], Any], count: ir.Dim | None, go: Any = True
) -> None:
    """Record a loop and go on after it. `trip(index)` stages one trip, and says whether to make another."""
    if facts.most_trips is not None:
        count = facts.most_trips if count is None else ir.as_dim(ops.minimum(count, facts.most_trips))
    if count is not None and ir.bounds(count)[1] <= 0:
        return
    root = stager.paths.current
    try:
        while not _Loop(stager, facts, trip, count, ir.as_value(go)).record():
            pass
    except PathEnded:
        raise
    except BaseException:
        stager.paths.goto(root)
        raise
    branches.resume(stager, root)


class _Loop:
    def __init__(
        self, stager: Stager, facts: LoopFacts, trip: Callable[[ir.Value], Any], count: ir.Dim | None, go: ir.Value
    ) -> None:
        self.stager, self.paths, self.facts = stager, stager.paths, facts
        self.trip, self.count, self.go = trip, count, go
        self.root, self.since, self.source = stager.paths.current, tick(), ir.current_source()
        self.entry = Sample(self.paths, self.root)
        # A loop in a generator also carries the state of the loops that consume it.
        self.nest = [facts, *stager.consumers]
        self.suspended = {frame: names for each in stager.consumers for frame, names in each.live_at_head.items()}
        self.live = self.suspended | dict(facts.live_in_body)
        self.site = (facts.site, *(each.site for each in stager.consumers))
        self.is_exact = self.source in stager.hints.exact_joins
        answer = stager.answers.get(self.site)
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
                yield variable, {("data",): ()}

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
            yield from (((variable.name, *way), location) for way, location in reachable(variable, 4))

    def record(self) -> bool:
        """Record the loop, unless the first guess turns out to be too general."""
        slots, head = self._join([self.entry], self.guesses)
        for attempt in range(MOST_PASSES):
            start, top = self._stage_body(slots, head)
            waiting = branches.by_exit(Sample(self.paths, leaf) for leaf in top.leaves())
            again = waiting.pop(AGAIN, [])
            if attempt == 0 and (kept := self._kept_arrays(start, again)):
                self._remember(head, kept)
                return False
            changed = branches.changed_on(self.stager, sum(waiting.values(), again), self.since)
            on_trips = branches.changed_on(self.stager, again, self.since)
            for location in changed:
                if (location in on_trips or is_updated_in_place(location)) and not is_dead(location, self.live):
                    self.carried[location] = None
            form = head.form
            slots, head = self._join([self.entry, start, *again], {})
            if head.form == form:
                self._remember(head)
                self._finish(slots, top, again, waiting, self.carried | changed)
                return True
        self.stager.refuse(
            "Something that this loop changes takes a new form on every trip, such as a tuple or a string that grows.",
            "Keep it in a list or an array instead.",
        )

    def _join(self, samples: list[Sample], guesses: Mapping[Location, Guess]) -> tuple[Slots, Join]:
        slots = Slots(self.root.region)
        join = Join(self.stager, slots, samples, self.since)
        join.locations(self.carried, {}, guesses)
        join.finish()
        return slots, join

    def _stage_body(self, slots: Slots, head: Join) -> tuple[Sample, Path]:
        paths, body = self.paths, ir.Region(self.root.region)
        start = paths.descend(body)
        index, _ = ir.loop_parameters(self.count, (), ())
        slots.bind([ir.parameter(*slot.type) for slot in slots.all])
        head.install()
        top = paths.descend(body)
        choices = [each.value for each in self.carried if self.is_exact and _is_choice_of_objects(each.value)]
        paths.run(lambda: self._trip_for_each(choices, index), AGAIN)
        paths.goto(self.root)
        self.stager.locate(self.source)
        return Sample(paths, start), top

    def _trip_for_each(self, choices: list[Any], index: ir.Value) -> ir.Value:
        """Which array a name holds is asked once a trip, and not at each use."""
        if not choices:
            return ir.as_value(self.trip(index), ir.BOOL)
        return branches.split(self.stager, choices[0], lambda _: self._trip_for_each(choices[1:], index))

    def _kept_arrays(self, start: Sample, again: list[Sample]) -> set[Location]:
        """The variables that the syntax seemed to give new arrays, but that are only ever given their own back."""
        return {
            variable
            for variable in (() if self.site in self.stager.answers else self.guesses)
            if isinstance(variable, Variable) and type(start.get(variable)) is Array
            if all(_is_whole(sample.get(variable), start.get(variable).buffer) for sample in again)
        }

    def _remember(self, head: Join, but_for: Collection[Location] = ()) -> None:
        wanted = self.carried.keys() - but_for
        self.stager.answers[self.site] = {way: head.slotted[each] for way, each in self._reachable() if each in wanted}

    def _finish(
        self,
        slots: Slots,
        top: Path,
        again: list[Sample],
        waiting: dict[Exit, list[Sample]],
        changed: Iterable[Location],
    ) -> None:
        going = {sample: sample.path.payload for sample in again}
        groups = self._exits(slots, going, waiting, changed)
        code = branches.exit_code(slots, list(groups.values()))
        body = top.region
        with ir.inside(body):
            for slot in slots.all[len(body.params) - 1 :]:
                ir.parameter(*slot.type, slot.name)
        rows = {sample.path: [ir.constant(False), *slots.row(sample)] for each in waiting.values() for sample in each}
        for sample, go in going.items():
            pairs = zip(slots.row(sample), body.params[1:], strict=True)
            rows[sample.path] = [go, *(carry if value is None and carry.shape else value for value, carry in pairs)]
        results = branches.close(top, rows, len(body.params))
        defaults = (ir.constant(False), *body.params[1:])
        body.results = tuple(old if new is None else new for new, old in zip(results, defaults, strict=True))
        first = zip(slots.row(self.entry), slots.all, strict=True)
        init = [filler(slot.type, self.root.region) if value is None else value for value, slot in first]
        trips, final = ir.loop_op(self.count, self.go, init, body, self.facts.options)
        slots.bind(
            [
                _with_known_length(*each, trips)
                for each in zip(init, body.params[1:], body.results[1:], final, strict=True)
            ]
        )
        branches.dispatch(self.stager, groups, code())
        if not groups:
            self.paths.park(HALT)

    def _exits(
        self,
        slots: Slots,
        going: dict[Sample, ir.Value],
        waiting: dict[Exit, list[Sample]],
        changed: Iterable[Location],
    ) -> dict[Exit, Group]:
        """The ways out of the loop. That of running out comes last."""
        surely_starts = bool(self.go.const) and (self.count is None or ir.bounds(self.count)[0] > 0)
        done = [] if surely_starts else [self.entry]
        done += [sample for sample, go in going.items() if self.count is not None or not go.const]
        done += waiting.get(self.facts.finish, ())  # type: ignore[arg-type]
        for sample in done:
            sample.path.payload = None
        ways = {exit: (each, branches.live_on(each)) for exit, each in waiting.items() if exit != self.facts.finish}
        if done:
            ways[ONWARD] = done, self.suspended | dict(self.facts.live_after)
        return {exit: Group(self.stager, slots, each, self.since, changed, live) for exit, (each, live) in ways.items()}


def _is_choice_of_objects(value: Any) -> bool:
    return type(value) is Choice and all(isinstance(each, (Array, Box, Instance)) for each in value.options)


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
