"""Stages one call of a function, from its real arguments to a graph and the means to call that."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.errors import UnsupportedError
from loopgrad.nesting import deep_stack
from loopgrad.staging import origins
from loopgrad.staging.boundary import effects
from loopgrad.staging.boundary.changes import Changes
from loopgrad.staging.boundary.guards import Guards, Place
from loopgrad.staging.control import branches, obstacles
from loopgrad.staging.control.paths import PathEnded
from loopgrad.staging.control.refusals import Refusal, Reported
from loopgrad.staging.hints import Hints
from loopgrad.staging.interpreter.exceptions import Raise
from loopgrad.staging.interpreter.stager import Stager
from loopgrad.staging.policy import MOST_EXPRESSIONS, Choice, Granted, Policy, Restage, TooLarge
from loopgrad.staging.protocol.snapshot import Snapshot
from loopgrad.staging.protocol.structure import Known, Structure
from loopgrad.staging.protocol.substitutes import HISTORY
from loopgrad.staging.values import host
from loopgrad.staging.values.requests import Restored


@dataclass(frozen=True)
class Program:
    """The graph's first `result_count` outputs are the leaves of `result`, and the rest those of `changes`."""

    graph: ir.Graph
    guards: Guards
    result: Structure
    result_count: int
    changes: Changes
    # The inputs that the call changes, and whose memory the backend may therefore use.
    donated: tuple[int, ...]
    # Which loops were unrolled and which inputs made constants, and why, and which refusals were postponed.
    choices: tuple[Choice, ...]
    warnings: Mapping[str, ir.Source | None]


@dataclass(frozen=True)
class Request:
    """A call to stage. `static` has the positions and keywords of the arguments that are to be constants."""

    function: Any
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    static: Collection[int | str] = ()
    # Arrays among the globals become constants, whatever their size.
    bake: bool = False
    # The results are for Python: one that is the caller's object, or a view of it, is given as that and not as a copy.
    keeps_identities: bool = False


@deep_stack()
def stage(request: Request, hints: Hints) -> Program:
    """Each attempt ends in a program, in a refusal, or in a request that is granted for the next."""
    granted: Granted = {}
    budget = MOST_EXPRESSIONS
    while True:
        stager = Stager(getattr(request.function, "__name__", "main"), hints, Policy(granted), request.bake, budget)
        try:
            with host.installed(stager), ir.inside(stager.graph.body), ir.located(None), ir.placed(ir.Placement()):
                return _stage_once(stager, request)
        except Restage:
            budget = stager.budget
            continue
        except TooLarge as stopped:
            why = f"The function is too large: compiling it had gone through {MOST_EXPRESSIONS:,} expressions by here."
            way_out = "Move the largest of these calls out of it, or have CPython make it through `lg.external`."
            obstacles.note(stager.obstacles, Refusal(stopped.args[0], stopped.args[1], why, way_out))
        except UnsupportedError as refusal:
            obstacles.note(stager.obstacles, refusal)
        except Exception:
            # Skipping a statement may leave a state that no program has.
            if not stager.obstacles:
                raise
        raise obstacles.all_of(list(stager.obstacles.values()))


def _stage_once(stager: Stager, request: Request) -> Program:
    root, start = stager.paths.current, definition_of(request.function)
    arrays = (each for each in (*request.args, *request.kwargs.values()) if isinstance(each, np.ndarray))
    stager.boundary.inputs.argument_lengths.update(length for array in arrays for length in array.shape)
    stager.boundary.keeps_identities = request.keeps_identities
    stager.locate(start)
    _guard_error_state(stager)
    stager.boundary.guards.require(f"len({stager.boundary.guards.name(HISTORY)}) == {len(HISTORY)}")
    args, kwargs = _arguments(stager, request)
    stager.locate(None)
    stager.paths.run(lambda: stager.call(request.function, *args, **kwargs))
    if stager.obstacles:
        raise Reported
    stager.locate(start)
    snapshot = Snapshot(stager, stager.boundary.positions)
    snapshot.keeps_views = request.keeps_identities
    try:
        result = snapshot.of(branches.conclude(stager, root))
        result_count, changes = len(snapshot.leaves), effects.changes_so_far(stager.boundary, snapshot)
    except PathEnded:
        stager.paths.goto(root)
        branches.close(root, {}, 0)
        result, result_count, changes = Known(None), 0, Changes(())
    stager.graph.body.results = tuple(snapshot.leaves)
    effects.guard_identities(stager.boundary)
    donated = _donated(stager, changes)
    postponed = (Choice(each.source, "refused", f"if it is reached: {each.why}") for each in stager.postponed.values())
    by_line = {(str(each.source), each.why): each for each in postponed}
    choices = (*stager.policy.choices(), *by_line.values())
    return Program(
        stager.graph, stager.boundary.guards, result, result_count, changes, donated, choices, stager.warnings
    )


def _ignores_or_warns() -> bool:
    return all(action in ("ignore", "warn") for action in np.geterr().values())


def _guard_error_state(stager: Stager) -> None:
    """`np.geterr` is slow, so it is asked only once the context variable behind it has changed."""
    if not _ignores_or_warns():
        stager.refuse(
            "NumPy has been told to raise or report floating-point errors, which compiled code does not detect.",
            'Make the call inside `with np.errstate(all="ignore"):`, and test the result with `np.isfinite`.',
        )
    guards, state = stager.boundary.guards, getattr(np._core.umath, "_extobj_contextvar", None)  # type: ignore[attr-defined]
    is_unchanged = f"{guards.name(state.get)}() is {guards.name(state.get())}" if state else "False"
    guards.require(f"{is_unchanged} or {guards.name(_ignores_or_warns)}()")


def definition_of(function: Any) -> ir.Source | None:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return code and ir.Source(code.co_filename, code.co_firstlineno, code.co_name)


def _arguments(stager: Stager, request: Request) -> tuple[list[Any], dict[str, Any]]:
    boundary, guards = stager.boundary, stager.boundary.guards
    keywords = f"list(kwargs) == {guards.name(list(request.kwargs))}" if request.kwargs else "not kwargs"
    guards.require(f"len(args) == {len(request.args)}", keywords)
    names = parameter_names(request.function)

    def argument(value: Any, code: str, key: int | str, label: str) -> Any:
        return boundary.translate(
            value, Place(code, f"argument {key}", label, key in request.static, key in request.static)
        )

    labels = (names[k] if k < len(names) else f"arg{k}" for k in range(len(request.args)))
    args = [
        argument(value, f"args[{k}]", k, label)
        for k, (value, label) in enumerate(zip(request.args, labels, strict=True))
    ]
    return args, {
        name: argument(value, f"kwargs[{guards.name(name)}]", name, name) for name, value in request.kwargs.items()
    }


def parameter_names(function: Any) -> list[str]:
    """The names of the parameters that can be given by position."""
    try:
        parameters = origins.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]


def _donated(stager: Stager, changes: Changes) -> tuple[int, ...]:
    """An input's memory is given to the backend only if every failed check puts its contents back."""
    boundary, changed = stager.boundary, {change.position for change in changes.changes}
    written = (
        (position, buffer)
        for buffer, position in boundary.inputs.positions.items()
        if buffer in stager.heap.written_outside
    )
    targets = {
        position: target for position, buffer in written if (target := boundary.targets[buffer]).position in changed
    }
    bodies = [stager.graph.body, *(each.body for each in ir.callees(stager.graph.body))] if targets else []
    for op in (op for body in bodies for op in body.walk()):
        if op.primitive is ops.check:
            restored = {each.position for each in op.args[1].changes.changes} if isinstance(op.args[1], Raise) else ()
            stager.need(*(Restored(each.key) for each in targets.values() if each.position not in restored))
    return tuple(targets)
