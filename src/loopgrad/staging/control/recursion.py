"""Records a recursion as functions of the IR, finding what they take and give by a fixed point.

A function starts in the join of all its calls, as a loop's body does, and a call ends in the join of the function's
ways out. While either is still growing, the call's path just ends, and its caller is staged again afterwards.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from loopgrad import ir, ops
from loopgrad.staging.control import branches
from loopgrad.staging.control.branches import Group
from loopgrad.staging.control.calls import Entry, Return
from loopgrad.staging.control.joins import is_updated_in_place
from loopgrad.staging.control.loops import MOST_PASSES
from loopgrad.staging.control.paths import HALT, Exit, Path, PathEnded
from loopgrad.staging.control.phis import Edge, Phis, filler
from loopgrad.staging.control.state import State
from loopgrad.staging.values.frames import is_dead
from loopgrad.staging.values.heap import Location, tick
from loopgrad.staging.values.requests import Decision, NeedsConstant

RETURNED = Exit("returned")
Catching = Sequence[tuple[type[BaseException], ...]]


class Callee(NamedTuple):
    """`body(arguments, depth, catching)` stages the function. Calls with one `key` share it."""

    key: Hashable
    name: str
    source: ir.Source | None
    body: Callable[[Any, ir.Value, Catching], Any]


@dataclass(eq=False)
class _Start:
    """The state in which a function starts, and what has been learned of the body that starts there."""

    edge: Edge
    entry: Entry
    # What a join of it with a call comes to, if the call brings nothing new.
    form: list[Any]
    # What is born from then on belongs to one activation.
    since: int = field(default_factory=tick)
    exits: dict[Exit, list[Edge]] = field(default_factory=dict)
    exit_form: Any = None
    # The body as it was last staged, and the results of its paths.
    top: Path | None = None
    rows: dict[Path, branches.Row] = field(default_factory=dict)
    result_types: Sequence[ir.Type] = ()

    @property
    def region(self) -> ir.Region:
        return self.edge.path.region


@dataclass(eq=False)
class _Function:
    callee: Callee
    catching: list[tuple[type[BaseException], ...]]
    start: _Start = field(init=False)
    carried: dict[Location, None] = field(default_factory=dict)
    callers: dict[_Function, None] = field(default_factory=dict)
    widenings: int = 0


class Recursion:
    """The functions that one call leads to. While they are staged, their bodies use the values around that call."""

    def __init__(self, state: State, unrolled: Decision, peeled: Decision, consumer: Any) -> None:
        # What takes the items that the functions yield, if they are generators.
        self.consumer = consumer
        self.state, self.paths, self.unrolled, self.peeled = state, state.paths, unrolled, peeled
        self.root, self.since = state.paths.current, tick()
        self.functions: dict[Hashable, _Function] = {}
        self.pending: dict[_Function, None] = {}
        # The function that is being staged, and its depth.
        self.current: tuple[_Function, ir.Value] | None = None
        # What each call names for now, since what its function captures is not known yet.
        self.declared: dict[ir.Function, _Function] = {}

    def call(self, callee: Callee, arguments: Any, catching: Catching) -> Any:
        """Stage a call: the first, or one within the functions. It gives the result, or raises as the callee does."""
        state, here, source = self.state, self.paths.current, ir.current_source()
        while (entry := self._enter(callee, arguments, catching, here)) is None and self.current is None:
            self._settle()
        function = self.functions[callee.key]
        if entry is None or (self.current and function.start.top is None):
            self.paths.goto(here)
            self.paths.park(HALT)
            raise PathEnded
        start = function.start
        phis, groups, code = self._leave(function, start.exits, entry)
        self.paths.goto(here)
        state.locate(source)
        passed = {phi.column[entry.edges[0]]: phi.column.get(entry.edges[1]) for phi in entry.phis.all}
        row = [_or_filler(passed[param], param.type, here.region) for param in start.region.params[1:]]
        phis.bind(self._record(function, row, [phi.type for phi in phis.all]))
        branches.dispatch(state, groups, code())
        if not groups:
            self.paths.park(HALT)
        for exit in groups:
            if exit.kind == "raise":
                self.paths.run(lambda: state.split(branches.resume(state, here, exit), state.raise_))  # noqa: B023
        return branches.resume(state, here, RETURNED)

    def _enter(self, callee: Callee, arguments: Any, catching: Catching, here: Path) -> Entry | None:
        """The join of a call with its function's start, unless that start has had to be widened for it."""
        self.paths.goto(here)
        path = self.paths.descend(here.region)
        path.payload = arguments
        self.paths.goto(self.root)
        self.state.locate(callee.source)
        site, known = Edge(self.paths, path), self.functions.get(callee.key)
        function = self.functions[callee.key] = known or _Function(callee, list(catching))
        if self.current:
            function.callers[self.current[0]] = None
        changed = branches.changed_on(self.state, [site], self.since)
        function.carried.update((location, None) for location in changed if not is_dead(location, {}))
        caught = [kinds for kinds in catching if kinds not in function.catching]
        function.catching += caught
        entry = self._join(function, [function.start.edge, site] if known else [site])
        if known and entry.form == function.start.form and not caught:
            return entry
        self._widen(function, entry)
        return None

    def _join(self, function: _Function, edges: list[Edge]) -> Entry:
        return Entry(self.state, Phis(self.root.region), edges, self.since, function.carried)

    def _widen(self, function: _Function, entry: Entry) -> None:
        state, region = self.state, ir.Region(self.root.region)
        if entry.copies_arguments and function is next(iter(self.functions.values())):
            # The first call may be the only one that differs, or its objects those that an error has to find intact.
            state.need(self.peeled)
        path = self.paths.descend(region)
        path.guard = ir.parameter(ir.INDEX, (), "depth")
        entry.phis.bind([ir.parameter(*phi.type) for phi in entry.phis.all])
        state.policy.offer_loop(self.unrolled, region, None, (), entry.phis.row(entry.edges[0]))
        self._count_widening(function, path.guard)
        entry.install()
        path.payload = entry.arguments()
        self.paths.goto(self.root)
        edge = Edge(self.paths, path)
        function.start = _Start(edge, entry, self._join(function, [edge]).form)
        self.pending.update({function: None} | function.callers)

    def _count_widening(self, function: _Function, depth: ir.Value) -> None:
        function.widenings += 1
        if function.widenings > MOST_PASSES * (1 + len(self.functions)):
            self.state.need(NeedsConstant(depth))
            self.state.refuse(
                "What this recursive function takes or gives has a new form at every depth, such as a nested tuple.",
                "Keep it in a list, an array or linked objects instead.",
            )

    def _settle(self) -> None:
        while self.pending:
            function = next(iter(self.pending))
            del self.pending[function]
            self._stage(function)
        self.current = None

    def _stage(self, function: _Function) -> None:
        paths, start = self.paths, function.start
        depth = start.region.params[0]
        self.current = function, depth
        paths.goto(start.edge.path)
        top = paths.descend(ir.Region(start.region))
        paths.run(lambda: function.callee.body(start.edge.path.payload, depth, function.catching), RETURNED)
        if function.start is not start:
            return
        paths.goto(start.edge.path)
        waiting = branches.by_exit(Edge(paths, leaf) for leaf in top.leaves())
        exits = {exit: [*start.exits.get(exit, ()), *waiting.get(exit, ())] for exit in start.exits | waiting}
        phis, groups, _ = self._leave(function, exits, start.entry)
        form = [(exit, group.join.form) for exit, group in groups.items()]
        start.top, start.result_types = top, [phi.type for phi in phis.all]
        start.rows = {edge.path: phis.row(edge) for edges in waiting.values() for edge in edges}
        if form != start.exit_form:
            self._count_widening(function, depth)
            start.exits, start.exit_form = exits, form
            self.pending.update(function.callers)

    def _leave(
        self, function: _Function, exits: dict[Exit, list[Edge]], entry: Entry
    ) -> tuple[Phis, dict[Exit, Group], Callable[[], Any]]:
        state, start, phis = self.state, function.start, Phis(self.root.region)
        self.paths.goto(start.edge.path)
        state.locate(function.callee.source)
        changed = branches.changed_on(state, (edge for edges in exits.values() for edge in edges), start.since)
        if not changed.keys().isdisjoint(start.entry.copies):
            # The caller's list may have had no columns to take back what was written to those of its copy.
            changed |= dict.fromkeys(each for each in (*start.entry.copies, *function.carried) if _holds_columns(each))
        groups = {
            exit: Group(Return(state, phis, edges, start.since, entry), changed, {}) for exit, edges in exits.items()
        }
        return phis, groups, branches.exit_code(phis, list(groups.values()))

    def _record(self, function: _Function, row: list[ir.Value], types: Sequence[ir.Type]) -> list[ir.Value]:
        if self.current:
            target = ir.Function(function.callee.name, _types(function.start.region.params), _general(types))
            self.declared[target] = function
            results = target(self.current[1] + 1, *row)
        else:
            lifted, captures = self._lifted()
            results = lifted[function](0, *row, *captures)
        for result in results:
            self.state.policy.offer_input(result, self.unrolled)
        return [_with_lengths(*each) for each in zip(results, types, strict=True)]

    def _lifted(self) -> tuple[dict[_Function, ir.Function], list[ir.Value]]:
        """Each function with what any of them captures as its last parameters."""
        bodies = {each: self._closed(each.start) for each in self.functions.values()}
        used = (value for each, body in bodies.items() for value in (*each.start.region.captures, *body.captures))
        captures = list(dict.fromkeys(value for value in used if value.region.depth <= self.root.region.depth))  # type: ignore[union-attr]
        lifted = {
            each: ir.Function(
                each.callee.name, _types([*each.start.region.params, *captures]), _general(each.start.result_types)
            )
            for each in bodies
        }
        targets = {declared: lifted[function] for declared, function in self.declared.items()}
        for function, body in bodies.items():
            copier, region = _Lifter(targets, captures), lifted[function].body
            for old, new in zip([*function.start.region.params, *captures], region.params, strict=True):
                new.bounds = old.bounds
                copier.bind(old, new)
            with ir.inside(region):
                copier.copy(function.start.region.ops)
                region.results = copier.inline(body)
        return lifted, captures

    def _closed(self, start: _Start) -> ir.Region:
        assert start.top is not None
        results, region = branches.close(start.top, start.rows, len(start.result_types)), start.top.region
        with ir.inside(region):
            region.results = tuple(_or_filler(*each, region) for each in zip(results, start.result_types, strict=True))
        return region


class _Lifter(ir.Copier):
    def __init__(self, targets: dict[ir.Function, ir.Function], captures: Sequence[ir.Value]) -> None:
        super().__init__()
        self.targets, self.captures = targets, tuple(captures)

    def emit(self, op: ir.Op) -> Sequence[ir.Value]:
        if op.primitive is ir.call_op and op.args[0] in self.targets:
            return self.targets[op.args[0]](*self.values((*op.args[1], *self.captures)))
        return super().emit(op)


def _holds_columns(location: Location) -> bool:
    return type(location.value) is not ir.Value and is_updated_in_place(location)


def _or_filler(value: ir.Value | None, type_: ir.Type, region: ir.Region) -> ir.Value:
    return filler(_general([type_])[0], region) if value is None else value


def _with_lengths(value: ir.Value, type_: ir.Type) -> ir.Value:
    """With the lengths that the caller knows, which a function's type cannot state."""
    return ops.reshape(value, [own if n is None else n for own, n in zip(value.shape, type_.shape, strict=True)])


def _general(types: Sequence[ir.Type]) -> list[ir.Type]:
    return [ir.Type(dtype, tuple(n if isinstance(n, int) else None for n in shape)) for dtype, shape in types]


def _types(values: Sequence[ir.Value]) -> list[ir.Type]:
    return _general([value.type for value in values])
