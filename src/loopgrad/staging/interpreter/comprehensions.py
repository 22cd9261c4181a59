"""Comprehensions and generators.

A generator is never suspended. It is staged where a loop consumes it, and each `yield` stages that loop's body.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from loopgrad.cfg.names import names_in
from loopgrad.staging import iteration
from loopgrad.staging.control.loops import LoopFacts
from loopgrad.staging.frames import Closure, Frame
from loopgrad.staging.heap import Box
from loopgrad.staging.iteration import Generator
from loopgrad.staging.objects import dicts, lists
from loopgrad.staging.values.objects import Dict, List

if TYPE_CHECKING:
    from loopgrad.staging.interpreter.stager import Stager

Comprehension = ast.ListComp | ast.DictComp | ast.GeneratorExp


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
            stager.branch(stager.test(tests[0]), lambda: inner(tests[1:]), lambda: None)
        elif position + 1 < len(node.generators):
            _clauses(stager, node, position + 1, stager.eval(node.generators[position + 1].iter), emit)
        else:
            emit()

    def body(item: Any) -> None:
        stager.assign(clause.target, item)
        inner(clause.ifs)

    dead: Any = {frame: frozenset()}
    facts = LoopFacts((frame.context, clause), dead, {}, dead, unroll_up_to=iteration.SHORT_COMPREHENSION)
    iteration.each(stager, iterable, body, facts)


def _run(stager: Stager, node: Comprehension, emit: Callable[[], None]) -> None:
    outer, iterable = stager.frame, stager.eval(node.generators[0].iter)
    with stager.entering(_frame(stager, node, outer.close_over(node, outer.code), outer.caller)) as frame:
        _clauses(stager, node, 0, iterable, emit)
    outer.captured |= frame.captured


def list_comprehension(stager: Stager, node: ast.ListComp) -> List:
    made = List(())
    _run(stager, node, lambda: lists.append(stager, made, stager.eval(node.elt)))
    return made


def dict_comprehension(stager: Stager, node: ast.DictComp) -> Dict:
    made = Dict({})
    _run(stager, node, lambda: dicts.setitem(stager, made, stager.eval(node.key), stager.eval(node.value)))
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


def generator_expression(stager: Stager, node: ast.GeneratorExp) -> Generator:
    frame = stager.frame
    frame.captured = True
    return _Expression(node, frame.caller, frame.close_over(node, frame.code), stager.eval(node.generators[0].iter))


def give(stager: Stager, item: Any) -> None:
    """`yield item`."""
    frame = stager.frame
    if frame.guarded or frame.consumer is None:
        stager.refuse("A `yield` inside `try` or `with` is not supported.", "Move it out of that statement.")
    frame.consumer(item)
