"""Forks paths on run-time tests, and brings them together again as `cond` ops."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from loopgrad import ir, ops
from loopgrad.staging.control.joins import Join
from loopgrad.staging.control.paths import HALT, ONWARD, Exit, Fork, Path, PathEnded, common_ancestor
from loopgrad.staging.control.phis import Edge, Phis, filler
from loopgrad.staging.control.state import State
from loopgrad.staging.values.frames import Live
from loopgrad.staging.values.heap import Location
from loopgrad.staging.values.objects import TaggedUnion

DEEPEST = 24
Row = Sequence[ir.Value | None]


def branch(
    state: State,
    pred: bool | ir.Value,
    then: Callable[[], Any],
    otherwise: Callable[[], Any],
    live: Live | None = None,
) -> Any:
    """`then() if pred else otherwise()`. Afterwards, only the variables in `live` may be read."""
    paths = state.paths
    known = paths.decide(pred) if isinstance(pred, ir.Value) else pred
    if known is not None:
        return then() if known else otherwise()
    assert isinstance(pred, ir.Value)
    root, source = paths.current, ir.current_source()
    fork = paths.fork(pred)
    paths.goto(fork.then)
    paths.run(then, live=live)
    state.locate(source)
    if all(leaf.exit == HALT for leaf in fork.then.leaves()):
        _close_as_check(state, root, fork)
        return otherwise()
    paths.goto(fork.otherwise)
    paths.run(otherwise, live=live)
    state.locate(source)
    return resume(state, root)


def _close_as_check(state: State, root: Path, fork: Fork) -> None:
    """The first branch only raises, so what follows need not be nested in the second."""
    state.paths.goto(root)
    body = fork.then.region.ops
    # A path can also halt in a loop that never ends well, or in a check that has already been made.
    if fork.then.fork is None and len(body) == 1 and body[0].primitive is ops.check and body[0].args[0].is_const:
        with ir.located(body[0].source):
            ops.check(~fork.pred, *body[0].args[1:])
    else:
        close(root, {}, 0)
    root.fork = None
    root.learn(fork.pred, False)


def split(state: State, value: Any, use: Callable[[Any], Any]) -> Any:
    """`use(value)`, on a path of its own for each thing that the value may be."""
    if type(value) is not TaggedUnion:
        return use(value)

    def one_of(options: list[tuple[int, Any]]) -> Any:
        (position, option), *others = options
        return (
            branch(state, ops.eq(value.tag, position), lambda: use(option), lambda: one_of(others))
            if others
            else use(option)
        )

    return one_of(state.paths.options(value))


def resume(state: State, root: Path, exit: Exit = ONWARD) -> Any:
    """Go on with the paths below `root` that wait at this exit, as one path, and give their payload."""
    waiting = [leaf for leaf in root.leaves() if leaf.exit == exit]
    if not waiting:
        raise PathEnded
    path = waiting[0]
    if len(waiting) > 1:
        for leaf in waiting[1:]:
            path = common_ancestor(path, leaf)
        path = collapse(state, path, exit)
    state.paths.goto(path)
    payload, path.exit, path.payload = path.payload, None, None
    return payload


def flatten(state: State, root: Path) -> None:
    """Close the forks below `root` if the current path has come to be deep, so that regions do not nest without end."""
    if state.paths.current.depth - root.depth > DEEPEST:
        state.paths.park(ONWARD)
        collapse(state, root, ONWARD).exit = None


def conclude(state: State, root: Path) -> Any:
    """Like `resume`, where every other path has halted. It closes every fork, and goes on at the root."""
    if root.fork and any(leaf.exit == ONWARD for leaf in root.leaves()):
        collapse(state, root, ONWARD)
    return resume(state, root)


def redirect(root: Path, old: Exit, new: Exit = ONWARD) -> None:
    for leaf in root.leaves():
        if leaf.exit == old:
            leaf.exit = new


def by_exit(edges: Iterable[Edge]) -> dict[Exit, list[Edge]]:
    groups: dict[Exit, list[Edge]] = {}
    for edge in edges:
        if edge.path.exit not in (HALT, None):
            groups.setdefault(edge.path.exit, []).append(edge)
    return groups


def changed_on(state: State, edges: Iterable[Edge], since: int) -> dict[Location, None]:
    born = state.heap.born
    return {location: None for edge in edges for location in edge.writes if born(location) < since}


def live_on(edges: Sequence[Edge]) -> Live:
    first, *others = (edge.path.live for edge in edges)
    shared = (frame for frame in first if all(frame in live for live in others))
    return {frame: first[frame].union(*(live[frame] for live in others)) for frame in shared}


class Group:
    """The paths that wait at one exit, joined."""

    def __init__(self, join: Join, changed: Iterable[Location], live: Live) -> None:
        self.join, self.edges, self.live = join, join.edges, live
        self.join.locations(changed, live)
        self.payload = self.join.payload()
        self.join.finish()


def collapse(state: State, root: Path, wanted: Exit) -> Path:
    """Record the tree below `root` as a `cond`, leave one waiting path for each exit, and give the one wanted."""
    assert root.fork is not None
    paths, since = state.paths, root.fork.since
    paths.goto(root)
    waiting = by_exit(Edge(paths, leaf) for leaf in root.leaves())
    edges = [edge for group in waiting.values() for edge in group]
    changed, phis = changed_on(state, edges, since), Phis(root.region)
    exits = sorted(waiting, key=lambda exit: exit == wanted)
    groups = {exit: Group(Join(state, phis, waiting[exit], since), changed, live_on(waiting[exit])) for exit in exits}
    code = exit_code(phis, list(groups.values()))
    phis.bind(close(root, {edge.path: phis.row(edge) for edge in edges}, len(phis.all)))  # type: ignore[arg-type]
    root.fork = None
    dispatch(state, groups, code())
    return paths.current


def exit_code(phis: Phis, groups: Sequence[Group]) -> Callable[[], Any]:
    """A phi for the position of the group that a path is in. Of two groups, it says whether that is the first."""
    if len(groups) < 2:
        return lambda: None
    codes = [True, False] if len(groups) == 2 else range(len(groups))
    column = {edge: ir.constant(code) for group, code in zip(groups, codes, strict=True) for edge in group.edges}
    return phis.phi(column, Exit).get


def dispatch(state: State, groups: Mapping[Exit, Group], code: ir.Value) -> None:
    """Fork a path for each group, with its state, waiting at its exit. The last is left current."""
    paths = state.paths
    for position, (exit, group) in enumerate(groups.items()):
        fork = None
        if position < len(groups) - 1:
            fork = paths.fork(code if code.dtype == ir.BOOL else ops.eq(code, position))
            paths.goto(fork.then)
        group.join.install()
        paths.park(exit, group.payload(), group.live)
        if fork:
            paths.goto(fork.otherwise)


def close(path: Path, rows: Mapping[Path, Row], width: int) -> Row:
    """Record the forks below a path, and give the values that its leaves' rows become. None is never read."""
    fork = path.fork
    if fork is None:
        return rows.get(path) or [None] * width
    pairs = list(zip(close(fork.then, rows, width), close(fork.otherwise, rows, width), strict=True))
    results = [_passed_around(path.region, *pair) for pair in pairs]
    differing = {
        pair: None for pair, result in zip(pairs, results, strict=True) if result is None and pair != (None, None)
    }
    with ir.located(fork.source), ir.placed(fork.placement):
        sides = []
        for side, branch_ in enumerate((fork.then, fork.otherwise)):
            with ir.inside(branch_.region):
                sides.append(tuple(_or_filler(pair[side], pair[1 - side], path.region) for pair in differing))
        with ir.inside(path.region):
            chosen = dict(zip(differing, _record(fork, *sides), strict=True))
    return [chosen.get(pair, result) for pair, result in zip(pairs, results, strict=True)]


def _passed_around(region: ir.Region, first: ir.Value | None, second: ir.Value | None) -> ir.Value | None:
    """The value, where it needs no result of the `cond`. An array is not kept alive across a branch."""
    if first is second:
        return first
    only = first if second is None else second if first is None else None
    if only is None or only.shape or (only.region is not None and only.region.depth > region.depth):
        return None
    return only


def _or_filler(value: ir.Value | None, other: Any, region: ir.Region) -> ir.Value:
    return filler(other.type, region) if value is None else value


def _record(fork: Fork, first: tuple[ir.Value, ...], second: tuple[ir.Value, ...]) -> Sequence[ir.Value]:
    then, otherwise = fork.then.region, fork.otherwise.region
    if not (then.ops or otherwise.ops or any(value.shape for value in first)):
        return [_select(fork.pred, *pair) for pair in zip(first, second, strict=True)]
    then.results, otherwise.results = first, second
    # Which branch was taken is known without it.
    flags = {
        k: _select(fork.pred, a, b) for k, (a, b) in enumerate(zip(first, second, strict=True)) if _are_codes(a, b)
    }
    return [flags.get(k, result) for k, result in enumerate(ir.cond_op(fork.pred, then, otherwise))]


def _are_codes(first: ir.Value, second: ir.Value) -> bool:
    return first.is_const and second.is_const and first.dtype == ir.BOOL and not first.shape


def _select(pred: ir.Value, first: ir.Value, second: ir.Value) -> ir.Value:
    """A bool is written with `and` and `or`, from which a path can learn about the parts."""
    if first.dtype == ir.BOOL and second.is_const:
        return ~pred | first if second.const else pred & first
    if first.dtype == ir.BOOL and first.is_const:
        return pred | second if first.const else ~pred & second
    return ops.select(pred, first, second)
