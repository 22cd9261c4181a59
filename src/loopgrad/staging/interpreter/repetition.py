"""The `for` and `while` statements: what their syntax says of them, and where their jumps go."""

from __future__ import annotations

import ast
import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from loopgrad import ir
from loopgrad.cfg.names import names_in
from loopgrad.errors import UnsupportedError
from loopgrad.library import numpy as npa
from loopgrad.staging import iteration, markers
from loopgrad.staging.control import branches
from loopgrad.staging.control.loops import LoopFacts, stage_loop
from loopgrad.staging.control.paths import Exit, Live
from loopgrad.staging.frames import Code, Variable
from loopgrad.staging.interpreter import expressions
from loopgrad.staging.values.objects import is_known

if TYPE_CHECKING:
    from loopgrad.staging.interpreter.stager import Stager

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
    if not is_known(tuple(settings.values())):
        stager.refuse("A loop's options have to be known at compile time.", "Use constants, or `static_argnums`.")
    stager.evaluated(markers.loop_options, **settings, maximum_iterations=most if is_known(most) else None)
    facts.most_trips = None if most is None else npa.as_index(most)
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


def stage_for(stager: Stager, node: ast.For) -> None:
    iterable, token = stager.eval(node.iter), object()
    facts = _facts(stager, node, token)
    stager.mark(node)

    def trip(item: Any) -> None:
        stager.assign(node.target, item)
        _body(stager, node, token, facts)

    _with_else(stager, node, token, lambda: iteration.each(stager, iterable, trip, facts))


def stage_while(stager: Stager, node: ast.While) -> None:
    token = object()
    go = stager.test(node.test)
    facts = _facts(stager, node, token)

    def trip(index: Any = None) -> Any:
        _body(stager, node, token, facts)
        return stager.test(node.test)

    def loop() -> None:
        stager.mark(node)
        try:
            stage_loop(stager, facts, trip, None, go)
        except UnsupportedError:
            if facts.options.stated or not _unrolled(stager, trip, go):
                raise

    _with_else(stager, node, token, loop if go is not False else lambda: None)


def _unrolled(stager: Stager, trip: Callable[[], Any], go: Any) -> bool:
    """Stage trips for as long as the test is known, and say whether that finished the loop."""
    root, position = stager.paths.current, 0
    while go is True and stager.unrolled_trips < iteration.MOST_UNROLLED_TRIPS and stager.paths.current is root:
        with stager.unrolling(position):
            go = trip()
        position += 1
    return go is False
