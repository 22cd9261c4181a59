"""Stages statements."""

from __future__ import annotations

import ast
import functools
import importlib.util
import sys
from collections.abc import Callable
from typing import Any

from loopgrad.staging.control import branches
from loopgrad.staging.control.paths import Exit
from loopgrad.staging.interpreter import expressions
from loopgrad.staging.interpreter.expressions import test
from loopgrad.staging.interpreter.stager import Stager, stages
from loopgrad.staging.objects import sequences
from loopgrad.staging.protocol import operations
from loopgrad.staging.values.heap import UNBOUND


def assign(stager: Stager, target: ast.expr, value: Any) -> None:
    if isinstance(target, ast.Name):
        stager.bind(target.id, value)
    elif isinstance(target, (ast.Tuple, ast.List)):
        _unpack(stager, target, value)
    else:
        _locate(stager, target)[1](value)


def _locate(stager: Stager, target: ast.expr) -> tuple[Callable[[], Any], Callable[[Any], None]]:
    """Evaluate the parts of a target, and give the means to read it and to write it. `UNBOUND` deletes."""
    if isinstance(target, ast.Name):
        return functools.partial(stager.eval, target), functools.partial(stager.bind, target.id)
    assert isinstance(target, (ast.Attribute, ast.Subscript))
    owner = stager.eval(target.value)
    key: Any
    if isinstance(target, ast.Attribute):
        read, write, key = operations.attribute, operations.set_attribute, expressions.mangled(stager, target.attr)
    else:
        read, write, key = operations.getitem, operations.setitem, stager.eval(target.slice)  # type: ignore[assignment]

    def at_target(action: Callable[..., Any], *value: Any) -> Any:
        stager.mark(target)
        return action(stager, owner, key, *value)

    return functools.partial(at_target, read), functools.partial(at_target, write)


def _unpack(stager: Stager, target: ast.Tuple | ast.List, value: Any) -> None:
    starred = next((k for k, each in enumerate(target.elts) if isinstance(each, ast.Starred)), None)
    if starred is None:
        items = sequences.unpack(stager, value, len(target.elts))
    else:
        items = sequences.unpack_starred(stager, value, starred, len(target.elts) - starred - 1)
    for each, item in zip(target.elts, items, strict=True):
        assign(stager, each.value if isinstance(each, ast.Starred) else each, item)


@stages(ast.Expr)
def _expression(stager: Stager, node: ast.Expr) -> None:
    stager.eval(node.value)


@stages(ast.Assign)
def _assign(stager: Stager, node: ast.Assign) -> None:
    value = stager.eval(node.value)
    for target in node.targets:
        assign(stager, target, value)


@stages(ast.AnnAssign)
def _annotated(stager: Stager, node: ast.AnnAssign) -> None:
    if node.value:
        assign(stager, node.target, stager.eval(node.value))


@stages(ast.AugAssign)
def _augmented(stager: Stager, node: ast.AugAssign) -> None:
    read, write = _locate(stager, node.target)
    old, operand = read(), stager.eval(node.value)
    stager.mark(node)
    write(operations.inplace(stager, expressions.OPERATORS[type(node.op)], old, operand))


@stages(ast.Delete)
def _delete(stager: Stager, node: ast.Delete | ast.Tuple | ast.List) -> None:
    for target in node.targets if isinstance(node, ast.Delete) else node.elts:
        if isinstance(target, (ast.Tuple, ast.List)):
            _delete(stager, target)
            continue
        read, write = _locate(stager, target)
        if not isinstance(target, ast.Subscript):
            read()
        write(UNBOUND)


@stages(ast.If)
def _if(stager: Stager, node: ast.If) -> None:
    """The arms of an `elif` chain are staged in a row, so that its length does not show in how deeply regions nest."""
    if not _next_arm(node):
        return _two_ways(stager, node)
    root, finished = stager.paths.current, Exit("finished", object())
    live = stager.live(lambda: stager.frame.code.analysis.live_out(node))

    def taken(arm: ast.If) -> None:
        stager.block(arm.body)
        stager.jump(finished, None, live)

    def arms(arm: ast.If) -> None:
        while following := _next_arm(arm):
            pred = test(stager, arm.test)
            stager.mark(arm)
            stager.branch(pred, functools.partial(taken, arm), lambda: None)
            branches.flatten(stager, root)
            arm = following
        _two_ways(stager, arm)

    stager.paths.run(lambda: arms(node), finished, live)
    stager.mark(node)
    branches.resume(stager, root, finished)


def _next_arm(node: ast.If) -> ast.If | None:
    return node.orelse[0] if len(node.orelse) == 1 and isinstance(node.orelse[0], ast.If) else None


def _two_ways(stager: Stager, node: ast.If) -> None:
    pred = test(stager, node.test)
    then, otherwise = functools.partial(stager.block, node.body), functools.partial(stager.block, node.orelse)
    if isinstance(pred, bool):
        return then() if pred else otherwise()
    stager.mark(node)
    if node.orelse and isinstance(node.orelse[-1], ast.Raise):
        pred, then, otherwise = ~pred, otherwise, then
    stager.branch(pred, then, otherwise, stager.live(lambda: stager.frame.code.analysis.live_out(node)))


@stages(ast.Return)
def _return(stager: Stager, node: ast.Return) -> None:
    frame = stager.frame
    frame.is_returning = len(stager.open_calls) == 1 and stager.recursion is None
    try:
        value = stager.eval(node.value) if node.value else None
    finally:
        frame.is_returning = False
    stager.jump(Exit("return", frame), value, None if frame.guarded or frame.captured else stager.live(frozenset))


@stages(ast.Break, ast.Continue)
def _jump_in_loop(stager: Stager, node: ast.Break | ast.Continue) -> None:
    exit = Exit("break" if isinstance(node, ast.Break) else "continue", stager.frame.loops[-1])
    stager.jump(exit, None, stager.live(lambda: stager.frame.code.analysis.live_in(node)))


@stages(ast.FunctionDef)
def _define(stager: Stager, node: ast.FunctionDef) -> None:
    decorators = [stager.eval(each) for each in node.decorator_list]
    function = expressions.make_function(stager, node)
    for decorator in reversed(decorators):
        function = stager.call(decorator, function)
    stager.bind(node.name, function)


@stages(ast.Import, ast.ImportFrom)
def _import(stager: Stager, node: ast.Import | ast.ImportFrom) -> None:
    for alias in node.names:
        if isinstance(node, ast.Import):
            top = alias.name.partition(".")[0]
            module = _module(stager, alias.name)
            stager.bind(alias.asname or top, module if alias.asname else _module(stager, top))
            continue
        name = "." * node.level + (node.module or "")
        module = _module(stager, name)
        found = stager.truth(stager.call(hasattr, module, alias.name))
        value = (
            operations.attribute(stager, module, alias.name)
            if found
            else _module(stager, f"{module.__name__}.{alias.name}")
        )
        stager.bind(alias.asname or alias.name, value)


def _module(stager: Stager, name: str) -> Any:
    """A module that is not there is looked for again only once it has been imported."""
    failure = None
    try:
        name = importlib.util.resolve_name(name, stager.frame.closure.namespace.real.get("__package__"))
        importlib.import_module(name)
    except ImportError as error:
        failure = error
    module = stager.variable(sys.modules, name).value
    if failure:
        stager.throw(type(failure), (str(failure),))
    return module


@stages(ast.Pass, ast.Global, ast.Nonlocal)
def _nothing(stager: Stager, node: ast.stmt) -> None:
    pass
