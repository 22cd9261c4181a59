"""The `for` and `while` statements: what their syntax says of them, and where their jumps go."""

from __future__ import annotations

import ast
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from loopgrad import ir
from loopgrad.cfg.names import names_in
from loopgrad.staging import markers
from loopgrad.staging.control import branches
from loopgrad.staging.control.loops import LoopFacts, stage_loop
from loopgrad.staging.control.paths import Exit
from loopgrad.staging.interpreter import expressions, iteration
from loopgrad.staging.interpreter.expressions import test
from loopgrad.staging.interpreter.stager import Stager, stages
from loopgrad.staging.interpreter.statements import assign
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.kinds import is_known
from loopgrad.staging.values.frames import Code, Live, Variable
from loopgrad.staging.values.scalars import as_index

Loop = ast.For | ast.While


class _Syntax(NamedTuple):
    live_in_body: frozenset[str]
    live_at_head: frozenset[str]
    live_after: frozenset[str]
    rebound: list[str]
    written: list[str]
    used: list[str]


@functools.lru_cache(maxsize=4096)
def _syntax(code: Code, node: Loop) -> _Syntax:
    analysis = code.analysis
    live = analysis.live_in(node.body[0])
    if isinstance(node, ast.For):
        target = names_in(node.target)
        live = live - target.kills | target.reads | analysis.live_on_error(node)
    inside = [each for statement in node.body for each in ast.walk(statement)]
    updated = {each.target for each in inside if isinstance(each, ast.AugAssign)}
    stores = [each for each in inside if isinstance(getattr(each, "ctx", None), ast.Store)]
    plain = {each.id for each in stores if isinstance(each, ast.Name) and each not in updated}
    written = {
        name for each in stores if (isinstance(each, ast.Subscript) or each in updated) and (name := _base(each))
    }
    return _Syntax(
        live,
        analysis.live_at_head(node),
        analysis.live_in(node.orelse[0]) if node.orelse else analysis.live_out(node),
        sorted(analysis.assigned(node) - (written - plain)),
        sorted(written),
        sorted({each.id for each in inside if isinstance(each, ast.Name)}),
    )


def _base(target: ast.AST) -> str | None:
    while isinstance(target, ast.Subscript):
        target = target.value
    return target.id if isinstance(target, ast.Name) else None


def _facts(stager: Stager, node: Loop, token: object) -> LoopFacts:
    frame = stager.frame
    syntax = _syntax(frame.code, node)

    def live(names: frozenset[str]) -> Live:
        return {frame: names} if frame.code.trusts_liveness else {}

    def variables(names: list[str]) -> list[Variable]:
        return [variable for name in names if (variable := frame.enclosing(name))]

    facts = LoopFacts(
        site=(frame.context, node),
        live_in_body=live(syntax.live_in_body),
        live_at_head=live(syntax.live_at_head),
        live_after=live(syntax.live_after),
        rebound=variables(syntax.rebound),
        written=variables(syntax.written),
        used=variables(syntax.used),
        finish=None if node.orelse else Exit("break", token),
        unrolled=stager.policy.loop_here(node),
    )
    match node.body[0]:
        case ast.Expr(ast.Call() as call) if _names_loop_options(stager, call.func):
            args, kwargs = expressions.arguments(stager, call)
            set_options(stager, facts, *args, **kwargs)
            stager.stated_options.add(call)
    return facts


def _names_loop_options(stager: Stager, node: ast.expr) -> bool:
    """Only plain names are looked at, so that nothing is evaluated that could have an effect."""
    match node:
        case ast.Name(name):
            return stager.frame.variable(name).value is markers.loop_options
        case ast.Attribute(ast.Name(module), "loop_options"):
            return getattr(stager.frame.variable(module).value, "loop_options", None) is markers.loop_options
    return False


def set_options(stager: Stager, facts: LoopFacts, /, *args: Any, **kwargs: Any) -> None:
    settings = stager.evaluated(markers.bound_options, *args, **kwargs)
    most = settings.pop("maximum_iterations")
    unknown = "A loop's options have to be known at compile time."
    operations.known(stager, tuple(settings.values()), unknown, "Use constants, or `static_argnums`.")
    facts.unrolled = None
    stager.evaluated(markers.loop_options, **settings, maximum_iterations=most if is_known(most) else None)
    facts.most_trips = None if most is None else as_index(most)
    known_most = facts.most_trips if isinstance(facts.most_trips, int) else None
    facts.options = dataclasses.replace(ir.LoopOptions(**settings), maximum_iterations=known_most, stated=True)


def _body(stager: Stager, node: Loop, token: object, facts: LoopFacts) -> None:
    """One trip. Afterwards the path is at the loop's head, by a `continue` or not."""
    frame, root, again = stager.frame, stager.paths.current, Exit("continue", token)
    frame.loops.append(token)
    try:
        stager.paths.run(lambda: stager.block(node.body), again, facts.live_at_head)
    finally:
        frame.loops.pop()
    stager.mark(node)
    branches.resume(stager, root, again)


def _with_else(stager: Stager, node: Loop, token: object, loop: Callable[[], None]) -> None:
    root, left = stager.paths.current, Exit("break", token)
    live = stager.live(lambda: stager.frame.code.analysis.live_out(node))

    def run_out() -> None:
        loop()
        stager.block(node.orelse)

    stager.paths.run(run_out, left, live)
    stager.mark(node)
    branches.resume(stager, root, left)


@stages(ast.For)
def _for(stager: Stager, node: ast.For) -> None:
    iterable, token = stager.eval(node.iter), object()
    facts = _facts(stager, node, token)
    stager.mark(node)

    def trip(item: Any) -> None:
        assign(stager, node.target, item)
        _body(stager, node, token, facts)

    _with_else(stager, node, token, lambda: iteration.each(stager, iterable, trip, facts))


@stages(ast.While)
def _while(stager: Stager, node: ast.While) -> None:
    token = object()
    go = test(stager, node.test)
    facts = _facts(stager, node, token)

    def trip(index: Any = None) -> Any:
        _body(stager, node, token, facts)
        return test(stager, node.test)

    def loop() -> None:
        stager.mark(node)
        remaining = _unroll(stager, facts, trip) if go is True and stager.policy.unrolls(facts.unrolled) else go
        if remaining is not False:
            stager.mark(node)
            stage_loop(stager, facts, trip, None, remaining)

    _with_else(stager, node, token, loop if go is not False else lambda: None)


def _unroll(stager: Stager, facts: LoopFacts, trip: Callable[[], Any]) -> Any:
    """Stage trips for as long as it is known that there is another, and give the last test."""
    root, position, go = stager.paths.current, 0, True
    while go is True and stager.paths.current is root and stager.policy.count_trip():
        with stager.unrolling(position):
            go = trip()
        position += 1
    facts.earlier_tests = stager.paths.current.guards(root)
    return go
