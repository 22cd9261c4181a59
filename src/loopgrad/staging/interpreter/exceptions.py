"""Raising and catching.

An error that no `try` around it could catch is a `check`, which leaves the graph. Any other ends its path, which then
waits for the handler.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

from loopgrad import ir, ops
from loopgrad.errors import UnsupportedError
from loopgrad.staging.boundary import effects
from loopgrad.staging.boundary.changes import Changes
from loopgrad.staging.control import branches
from loopgrad.staging.control.paths import HALT, Exit, Path
from loopgrad.staging.objects.exceptions import Note, Raised
from loopgrad.staging.objects.strings import Text, joined
from loopgrad.staging.protocol.snapshot import Snapshot
from loopgrad.staging.protocol.structure import Rebuilding, Structure

if TYPE_CHECKING:
    from loopgrad.staging.interpreter.stager import Stager

# The attribute in which an error carries the call's changes to its arguments, for the caller's side to make.
PENDING_CHANGES = "_loopgrad_changes"


class Raise(ops.Failure):
    """Makes the program's own exception from a check's details."""

    def __init__(self, kind: type[BaseException], message: str, structure: Structure, changes: Changes) -> None:
        super().__init__(kind, message)
        self.structure, self.changes = structure, changes

    def error(self, details: tuple[Any, ...]) -> BaseException:
        error = self.structure.real(Rebuilding(details))
        if self.changes.changes:
            setattr(error, PENDING_CHANGES, (self.changes, details))
        return error


def with_message(stager: Stager, kind: type[BaseException], message: tuple[Any, ...]) -> Raised:
    if kind is UnsupportedError:
        message = (stager.where(), *message)
    text = Text.of(stager, joined, *(part for part in message if type(part) is not Note))
    notes = tuple(str(part) for part in message if type(part) is Note)
    return Raised(kind, (text,), source=ir.current_source(), notes=notes)


def _is_caught(stager: Stager, kind: type[BaseException]) -> bool:
    if kind is UnsupportedError or not any(issubclass(kind, caught) for caught in stager.catching):
        return False
    if ir.current_region() is not stager.paths.current.region or stager.is_isolated_from_handlers(kind):
        stager.refuse(
            f"A `{kind.__name__}` may be raised here, inside a transform or a library function, and be caught outside.",
            "Test for the condition before the call, or move the `try` inside.",
        )
    return True


def _record(stager: Stager, ok: Any, error: Raised) -> None:
    snapshot = Snapshot(stager)
    structure = snapshot.of(error)
    snapshot.outside = stager.boundary.positions
    changes = effects.changes_so_far(stager.boundary, snapshot)
    message = error.args[0] if len(error.args) == 1 and isinstance(error.args[0], str) else error.python_type.__name__
    failure = Raise(error.python_type, message.replace("{", "{{").replace("}", "}}"), structure, changes)
    with ir.located(error.source):
        ops.check(ok, failure, snapshot.leaves)


def check(stager: Stager, ok: ir.Value, error: Callable[[], Raised], kind: type[BaseException]) -> None:
    paths = stager.paths
    if paths.decide(ok):
        return
    if _is_caught(stager, kind):
        fork = paths.fork(ok)
        paths.goto(fork.otherwise)
        paths.park(Exit("raise", kind), error())
        paths.goto(fork.then)
        return
    _record(stager, ok, error())
    if ir.current_region() is paths.current.region:
        paths.current.learn(ok, True)


def throw(stager: Stager, error: Raised) -> NoReturn:
    if _is_caught(stager, error.python_type):
        stager.jump(Exit("raise", error.python_type), error)
    if ir.current_region() is not stager.paths.current.region:
        stager.refuse(f"This raises a `{error.python_type.__name__}`: {error.args}", "Correct the call.")
    _record(stager, False, error)
    stager.jump(HALT)


@contextmanager
def catching(stager: Stager, kinds: tuple[type[BaseException], ...]) -> Iterator[None]:
    frame = stager.frame
    stager.catching.append(kinds)
    frame.guarded += 1
    try:
        yield
    finally:
        stager.catching.pop()
        frame.guarded -= 1


def exits_below(root: Path) -> list[Exit]:
    return list(dict.fromkeys(leaf.exit for leaf in root.leaves() if leaf.exit not in (HALT, None)))


def protect(
    stager: Stager,
    body: Callable[[], Any],
    handlers: list[tuple[tuple[type[BaseException], ...], Callable[[Any], Any]]],
    otherwise: Callable[[], Any] | None = None,
) -> Any:
    """`try: body() except kinds as error: handler(error) ... else: otherwise()`."""
    paths, root, finished = stager.paths, stager.paths.current, Exit("finished", object())
    with catching(stager, tuple(kind for kinds, _ in handlers for kind in kinds)):
        paths.run(body, finished)
    labelled = [(Exit("caught", object()), handler) for _, handler in handlers]
    for exit in exits_below(root):
        matching = (
            k for k, (kinds, _) in enumerate(handlers) if exit.kind == "raise" and issubclass(exit.target, kinds)
        )
        if (position := next(matching, None)) is not None:
            branches.redirect(root, exit, labelled[position][0])
    for label, handler in labelled:
        paths.run(lambda: handler(branches.resume(stager, root, label)))  # noqa: B023

    def after_success() -> Any:
        result = branches.resume(stager, root, finished)
        return otherwise() if otherwise else result

    paths.run(after_success)
    return branches.resume(stager, root)


def finally_(stager: Stager, body: Callable[[], Any], cleanup: Callable[[], Any]) -> None:
    """Stage the cleanup once for each way in which the body is left, and then go on that way."""
    paths, root = stager.paths, stager.paths.current
    with catching(stager, (BaseException,)):
        paths.run(body)
    pending: dict[Exit, Exit] = {}
    raising = Exit("pending", object())
    for exit in exits_below(root):
        label = raising if exit.kind == "raise" else Exit("pending", object())
        branches.redirect(root, exit, label)
        pending[label] = exit

    def leave(label: Exit, exit: Exit) -> None:
        payload = branches.resume(stager, root, label)
        cleanup()
        if exit.kind == "raise":
            stager.split(payload, lambda error: throw(stager, error))
        stager.jump(exit, payload)

    for label, exit in pending.items():
        paths.run(functools.partial(leave, label, exit))
    branches.resume(stager, root)
