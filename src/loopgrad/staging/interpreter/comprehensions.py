"""Comprehensions and generators.

A generator is never suspended. It is staged where a loop consumes it, and each `yield` stages that loop's body.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from loopgrad.cfg.names import names_in
from loopgrad.staging.control.loops import LoopFacts
from loopgrad.staging.interpreter import iteration
from loopgrad.staging.interpreter.expressions import test
from loopgrad.staging.interpreter.stager import Stager, stages
from loopgrad.staging.interpreter.statements import assign
from loopgrad.staging.objects import iterators, lists
from loopgrad.staging.objects.dicts import Dict
from loopgrad.staging.objects.iterators import Generator
from loopgrad.staging.objects.layouts import List
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.models import Model
from loopgrad.staging.values.frames import Closure, Frame
from loopgrad.staging.values.heap import Box
from loopgrad.staging.values.objects import Partial

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


@functools.lru_cache(maxsize=4096)
def _targets(node: Comprehension) -> frozenset[str]:
    return frozenset(names_in(*(clause.target for clause in node.generators)).binds)


def _frame(stager: Stager, node: Comprehension, closure: Closure, caller: Any) -> Frame:
    return Frame(closure, caller, (stager.frame.context, node), _targets(node))


def _clauses(stager: Stager, node: Comprehension, position: int, iterable: Any, emit: Callable[[], None]) -> None:
    """Stage the `for` clause at a position, and those within it."""
    clause, frame = node.generators[position], stager.frame

    def inner(tests: list[ast.expr]) -> None:
        if tests:
            stager.branch(test(stager, tests[0]), lambda: inner(tests[1:]), lambda: None)
        elif position + 1 < len(node.generators):
            _clauses(stager, node, position + 1, stager.eval(node.generators[position + 1].iter), emit)
        else:
            emit()

    def body(item: Any) -> None:
        assign(stager, clause.target, item)
        inner(clause.ifs)

    dead: Any = {frame: frozenset()}
    facts = LoopFacts(
        (frame.context, clause), dead, {}, dead, is_comprehension=True, unrolled=stager.policy.loop_here(clause)
    )
    iteration.each(stager, iterable, body, facts)


def _run(stager: Stager, node: Comprehension, emit: Callable[[], None]) -> None:
    outer, iterable = stager.frame, stager.eval(node.generators[0].iter)
    with stager.entering(_frame(stager, node, outer.close_over(node, outer.code), outer.caller)) as frame:
        _clauses(stager, node, 0, iterable, emit)
    outer.captured |= frame.captured


@stages(ast.ListComp)
def _list(stager: Stager, node: ast.ListComp) -> List:
    made = List(())
    _run(stager, node, lambda: lists.append(stager, made, stager.eval(node.elt)))
    return made


@stages(ast.SetComp)
def _set(stager: Stager, node: ast.SetComp) -> Any:
    stager.mark(node)
    made = stager.call(set)
    _run(stager, node, lambda: stager.call(operations.attribute(stager, made, "add"), stager.eval(node.elt)))
    return made


@stages(ast.DictComp)
def _dict(stager: Stager, node: ast.DictComp) -> Dict:
    made = Dict({})
    _run(stager, node, lambda: operations.setitem(stager, made, stager.eval(node.key), stager.eval(node.value)))
    return made


@dataclass(frozen=True, eq=False)
class _Expression(Generator):
    static = ("node", "caller")
    node: ast.GeneratorExp
    caller: Any
    closure: Closure
    iterable: Any
    spent: Box = field(default_factory=lambda: Box(False))

    def run(self, stager: Stager, consumer: Callable[[Any], None]) -> None:
        with stager.entering(_frame(stager, self.node, self.closure, self.caller)):
            _clauses(stager, self.node, 0, self.iterable, lambda: consumer(stager.eval(self.node.elt)))

    def as_mapping(self) -> tuple[Any, Any] | None:
        is_plain = len(self.node.generators) == 1 and not self.node.generators[0].ifs
        return (self.iterable, Partial(Model(_element), (self,))) if is_plain else None


def _element(stager: Stager, expression: _Expression, item: Any) -> Any:
    with stager.entering(_frame(stager, expression.node, expression.closure, expression.caller)):
        assign(stager, expression.node.generators[0].target, item)
        return stager.eval(expression.node.elt)


@stages(ast.GeneratorExp)
def _generator(stager: Stager, node: ast.GeneratorExp) -> Generator:
    frame = stager.frame
    frame.captured = True
    return _Expression(node, frame.caller, frame.close_over(node, frame.code), stager.eval(node.generators[0].iter))


@stages(ast.Yield, ast.YieldFrom)
def _yield(stager: Stager, node: ast.Yield | ast.YieldFrom) -> None:
    value = stager.eval(node.value) if node.value else None
    stager.mark(node)
    if isinstance(node, ast.Yield):
        _give(stager, value)
    elif isinstance(stager.usable(value), Generator):
        # Its items go straight to this generator's consumer, which is thus the same at every depth of a recursion.
        iterators.spend(stager, value := stager.usable(value))
        value.run(stager, _consumer(stager))
    else:
        facts = LoopFacts(object(), unrolled=stager.policy.loop_here(node))
        iteration.each(stager, value, lambda item: _give(stager, item), facts)


def _give(stager: Stager, item: Any) -> None:
    """`yield item`."""
    _consumer(stager)(item)


def _consumer(stager: Stager) -> Callable[[Any], None]:
    frame = stager.frame
    if frame.consumer is None or (frame.guarded and frame.consumer not in stager.managed_bodies):
        stager.refuse("A `yield` inside `try` or `with` is not supported.", "Move it out of that statement.")
    return frame.consumer
