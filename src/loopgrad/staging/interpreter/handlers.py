"""The `try`, `raise` and `assert` statements."""

from __future__ import annotations

import ast
import dataclasses
import functools
from typing import Any

from loopgrad import ir
from loopgrad.staging.interpreter import exceptions
from loopgrad.staging.interpreter.expressions import test
from loopgrad.staging.interpreter.stager import Stager, stages
from loopgrad.staging.objects.exceptions import Raised
from loopgrad.staging.values import dims
from loopgrad.staging.values.heap import UNBOUND


@stages(ast.Try)
def _try(stager: Stager, node: ast.Try) -> None:
    def guarded() -> None:
        if not node.handlers:
            return stager.block(node.body)
        handlers = [(_caught_by(stager, each.type), functools.partial(_handle, stager, each)) for each in node.handlers]
        otherwise = functools.partial(stager.block, node.orelse) if node.orelse else None
        exceptions.protect(stager, lambda: stager.block(node.body), handlers, otherwise)  # type: ignore[arg-type]

    if node.finalbody:
        exceptions.finally_(stager, guarded, lambda: stager.block(node.finalbody))
    else:
        guarded()


def _caught_by(stager: Stager, node: ast.expr | None) -> tuple[type[BaseException], ...]:
    kinds = BaseException if node is None else stager.eval(node)
    kinds = kinds if isinstance(kinds, tuple) else (kinds,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
        stager.refuse(
            "What this `except` catches has to be a class of exception, or a tuple of them.", "Name the class."
        )
    return kinds


def _handle(stager: Stager, node: ast.ExceptHandler, error: Any) -> None:
    if node.name:
        stager.bind(node.name, error)
    stager.handling.append(error)
    try:
        stager.block(node.body)
    finally:
        stager.handling.pop()
    if node.name:
        stager.bind(node.name, UNBOUND)


@stages(ast.Raise)
def _raise(stager: Stager, node: ast.Raise) -> None:
    if node.exc is None and not stager.handling:
        stager.throw(RuntimeError, ("No active exception to reraise",))
    error = stager.handling[-1] if node.exc is None else stager.eval(node.exc)
    cause = stager.eval(node.cause) if node.cause else None
    stager.mark(node)

    def raise_(error: Any) -> None:
        if isinstance(error, type) and issubclass(error, BaseException):
            error = Raised(error, ())
        if not isinstance(error, Raised):
            stager.throw(TypeError, ("exceptions must derive from BaseException",))
        source = error.source or ir.current_source()
        because = error.cause if cause is None or isinstance(cause, type) else cause
        stager.raise_(dataclasses.replace(error, source=source, cause=because))

    stager.split(error, raise_)


@stages(ast.Assert)
def _assert(stager: Stager, node: ast.Assert) -> None:
    def fail() -> None:
        args = (stager.eval(node.msg),) if node.msg else ()
        stager.raise_(Raised(AssertionError, args, source=stager.frame.source(node.lineno)))

    if __debug__:
        stager.branch(dims.negated(test(stager, node.test)), fail, lambda: None)
