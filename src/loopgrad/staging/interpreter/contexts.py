"""The `with` statement."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from loopgrad import ir
from loopgrad.staging.interpreter import exceptions
from loopgrad.staging.interpreter.stager import Stager, stages
from loopgrad.staging.interpreter.statements import assign
from loopgrad.staging.objects.exceptions import Raised
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.kinds import type_name
from loopgrad.staging.values import dims
from loopgrad.staging.values.heap import Box
from loopgrad.staging.values.objects import Record


class Manager(Record):
    """A context manager that stages the body of its `with` statement itself."""

    def manage(self, stager: Stager, body: Callable[[Any], None]) -> None:
        """`body` takes what is entered."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Scope(Manager):
    """A context manager that at most places the ops inside it, or swallows some exceptions."""

    static = ("placement", "suppressed")
    placement: ir.Placement = ir.Placement()  # noqa: RUF009
    suppressed: tuple[type[BaseException], ...] = ()
    entered: Any = None

    def manage(self, stager: Stager, body: Callable[[Any], None]) -> None:
        outer = ir.current_placement()
        with ir.placed(ir.Placement(*(new or old for new, old in zip(self.placement, outer, strict=True)))):
            if self.suppressed:
                exceptions.protect(stager, lambda: body(self.entered), [(self.suppressed, lambda error: None)])
            else:
                body(self.entered)


@stages(ast.With)
def stage_with(stager: Stager, node: ast.With, position: int = 0) -> None:
    if position == len(node.items):
        return stager.block(node.body)
    item = node.items[position]

    def body(entered: Any) -> None:
        if item.optional_vars:
            assign(stager, item.optional_vars, entered)
        stage_with(stager, node, position + 1)

    manager = stager.eval(item.context_expr)
    stager.mark(item.context_expr)
    if isinstance(manager, Manager):
        manager.manage(stager, body)
    elif operations.special(stager, manager, "__enter__"):
        _managed(stager, manager, body)
    else:
        stager.refuse(f"A `{type_name(manager)}` is not supported in `with`.", "Open it outside the compiled function.")


def _managed(stager: Stager, manager: Any, body: Callable[[Any], None]) -> None:
    leave = operations.attribute(stager, manager, "__exit__")
    entered, failed = stager.call(operations.attribute(stager, manager, "__enter__")), Box(False)

    def handle(error: Raised) -> None:
        stager.paths.write(failed, True)
        swallowed = stager.truth(stager.call(leave, error.python_type, error, None))
        stager.branch(dims.negated(swallowed), lambda: exceptions.throw(stager, error), lambda: None)

    def guarded() -> None:
        exceptions.protect(
            stager, lambda: body(entered), [((BaseException,), lambda error: stager.split(error, handle))]
        )

    def cleanup() -> None:
        stager.branch(stager.truth(failed.value), lambda: None, lambda: stager.call(leave, None, None, None))

    exceptions.finally_(stager, guarded, cleanup)
