"""What becomes of a refusal.

On a path that depends on the data it is postponed: the path ends in a check, which raises it if the path is taken.
Elsewhere it is an obstacle. The statement is skipped, with all that needs its results, so one error lists them all.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any, NoReturn

from loopgrad import ir
from loopgrad.cfg.names import names_in
from loopgrad.errors import UnsupportedError
from loopgrad.staging.control.paths import Path
from loopgrad.staging.control.refusals import SKIPPED, Refusal, Reported
from loopgrad.staging.control.state import State
from loopgrad.staging.values.frames import Frame

MOST_OBSTACLES = 20
_JUMPS = (ast.Return, ast.Raise, ast.Break, ast.Continue, ast.Yield, ast.YieldFrom)


def postponing(state: State, code: Callable[..., Any]) -> Callable[..., Any]:
    """One arm of a branch, which postpones its refusal if it can."""

    def arm(*args: Any) -> Any:
        root, region = state.paths.current, ir.current_region()
        try:
            return code(*args)
        except UnsupportedError as refusal:
            if region is root.region and state.can_postpone(root):
                _postpone(state, root, refusal)
            raise

    return arm


def get_past(state: State, frame: Frame, root: Path, statement: ast.stmt, refusal: UnsupportedError) -> None:
    """Deal with the refusal of a statement that began at `root`. It returns if the next one can be staged."""
    if state.can_postpone(root):
        _postpone(state, root, refusal)
    note(state.obstacles, refusal)
    jumps = any(isinstance(each, _JUMPS) for each in ast.walk(statement))
    if jumps or frame.closure.namespace.hidden or len(state.obstacles) >= MOST_OBSTACLES:
        raise Reported from None
    _go_back(state, root)
    for name in names_in(statement).binds:
        state.paths.write(frame.variable(name), SKIPPED)


def _go_back(state: State, root: Path) -> None:
    """Forget the paths that have forked from this one."""
    state.paths.goto(root)
    root.fork = root.exit = None


def _postpone(state: State, root: Path, refusal: UnsupportedError) -> NoReturn:
    _go_back(state, root)
    note(state.postponed, refusal)
    state.locate(getattr(refusal, "source", ir.current_source()))
    state.rethrow(UnsupportedError(str(refusal)))


def note(refusals: dict[Any, Refusal], refusal: UnsupportedError) -> None:
    """A line that is staged several times is listed once."""
    if isinstance(refusal, Reported):
        return
    if not isinstance(refusal, Refusal):
        refusal = Refusal("", ir.current_source(), str(refusal))
    refusals.setdefault((refusal.source, refusal.why), refusal)


def all_of(refusals: list[Refusal]) -> UnsupportedError:
    """One error for several refusals."""
    error = UnsupportedError("\n\n".join(map(str, refusals)))
    error.__cause__ = refusals[0].__cause__
    return error.with_traceback(refusals[0].__traceback__)
