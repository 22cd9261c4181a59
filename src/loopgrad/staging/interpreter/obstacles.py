"""What becomes of a refusal.

On a path that depends on the data it is postponed: the path ends in a check, which raises it if the path is taken.
Elsewhere it is an obstacle. The statement is skipped, with all that needs its results, so one error lists them all.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from loopgrad import ir
from loopgrad.cfg.names import names_in
from loopgrad.errors import UnsupportedError
from loopgrad.staging.control.paths import Path
from loopgrad.staging.control.refusals import SKIPPED, Refusal, Reported
from loopgrad.staging.objects.exceptions import Raised

if TYPE_CHECKING:
    from loopgrad.staging.interpreter.stager import Stager

MOST_OBSTACLES = 20
_JUMPS = (ast.Return, ast.Raise, ast.Break, ast.Continue, ast.Yield, ast.YieldFrom)


def postponing(stager: Stager, code: Callable[..., Any]) -> Callable[..., Any]:
    """One arm of a branch, which postpones its refusal if it can."""

    def arm(*args: Any) -> Any:
        root, region = stager.paths.current, ir.current_region()
        try:
            return code(*args)
        except UnsupportedError as refusal:
            if region is root.region and stager.can_postpone(root):
                _postpone(stager, root, refusal)
            raise

    return arm


def get_past(stager: Stager, root: Path, statement: ast.stmt, refusal: UnsupportedError) -> None:
    """Deal with the refusal of a statement that began at `root`. It returns if the next one can be staged."""
    if stager.can_postpone(root):
        _postpone(stager, root, refusal)
    note(stager.obstacles, refusal)
    jumps = any(isinstance(each, _JUMPS) for each in ast.walk(statement))
    if jumps or stager.frame.closure.namespace.hidden or len(stager.obstacles) >= MOST_OBSTACLES:
        raise Reported from None
    _go_back(stager, root)
    for name in names_in(statement).binds:
        stager.paths.write(stager.frame.variable(name), SKIPPED)


def _go_back(stager: Stager, root: Path) -> None:
    """Forget the paths that have forked from this one."""
    stager.paths.goto(root)
    root.fork = root.exit = None


def _postpone(stager: Stager, root: Path, refusal: UnsupportedError) -> NoReturn:
    _go_back(stager, root)
    note(stager.postponed, refusal)
    stager.raise_(Raised(UnsupportedError, (str(refusal),), source=getattr(refusal, "source", ir.current_source())))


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
