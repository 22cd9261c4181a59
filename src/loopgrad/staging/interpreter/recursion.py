"""Chooses between inlining a call and making it a call of the IR, and stages the second kind.

A recursion is inlined until it turns out to be deep or bushy. If its function then cannot be staged once for all
depths, it is inlined after all, as far as the limits allow. A large function of numbers is inlined until it turns out
to have many callers.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from loopgrad import ir
from loopgrad.staging.control.paths import common_ancestor
from loopgrad.staging.control.recursion import Callee, Catching, Recursion
from loopgrad.staging.values.frames import Closure, Code
from loopgrad.staging.values.objects import is_number
from loopgrad.staging.values.requests import Inlined, NeedsConstant, Outlined, Peeled

if TYPE_CHECKING:
    from loopgrad.staging.interpreter.stager import Stager

# How deep a function goes into itself, and how often in all, before it is outlined.
SHALLOW, FEW = 6, 48
# The limits of inlining.
DEEPEST_INLINED, MOST_INLINED = 250, 5000
# A function is shared by so many calls, if each makes so many values and all of them so many.
MANY_CALLS, LARGE_CALL, LARGE_TOTAL = 3, 1000, 10_000
# A compiled recursion keeps its frames on the heap, so it can go deeper than CPython's does by default.
DEEPEST = 2**21

Run = Callable[[Closure, dict[str, Any], Any], Any]


def is_outlined(stager: Stager, code: Code) -> bool:
    """Whether the call that is about to be staged is to be one of the IR."""
    depths = Counter(each for each, _ in stager.open_calls)
    if _has_function(stager, code) and (depths[code] or not stager.granted(Peeled(code))):
        return True
    stager.reentries[code] = stager.reentries[code] + 1 if depths[code] else 0
    if depths[code] >= SHALLOW or stager.reentries[code] > FEW:
        stager.need(*(Outlined(each) for each, depth in depths.items() if depth > 1 or each is code))
    if len(stager.open_calls) >= DEEPEST_INLINED or stager.reentries[code] > MOST_INLINED:
        too_deep(stager)
    return False


def note_size(stager: Stager, code: Code, context: Any, arguments: dict[str, Any], size: int) -> None:
    """A call has been staged. Calls share a function only within another, so the one that holds them is outlined."""
    if size < LARGE_CALL or stager.recursion or not all(map(is_number, arguments.values())):
        return
    calls = stager.large_calls.setdefault(code, {})
    calls[context] = tuple(stager.open_calls), size
    if len(calls) >= MANY_CALLS and sum(size for _, size in calls.values()) >= LARGE_TOTAL:
        levels = zip(*(callers for callers, _ in calls.values()), strict=False)
        holders = [level[0][0] for level in levels if len(set(level)) == 1]
        if holders and not holders[-1].is_generator:
            stager.need(Outlined(code), Outlined(holders[-1]))


def _has_function(stager: Stager, code: Code) -> bool:
    is_inlined = stager.granted(Inlined(code)) and not stager.granted(Outlined(code, for_good=True))
    return stager.granted(Outlined(code)) and not is_inlined


def too_deep(stager: Stager) -> NoReturn:
    depths = Counter(code for code, _ in stager.open_calls)
    if max(depths.values()) < SHALLOW:
        stager.refuse(
            f"The calls, branches and expressions here are nested too deeply: the limit is {DEEPEST_INLINED} calls.",
            "Use fewer levels.",
        )
    # It may come to an end if the tests and the loops within it are known.
    start = next(path for code, path in stager.open_calls if depths[code] > 1)
    start = common_ancestor(start, stager.paths.current)
    stager.need(*map(NeedsConstant, reversed(stager.paths.current.guards(start))))
    stager.need(*(Outlined(code, for_good=True) for code, depth in depths.items() if depth > 1))
    stager.refuse(
        "This recursion is too deep to follow, and each level goes through a generator or a transform of its own.",
        "Pass a generator's items on with `yield from`, or return a list.",
    )


def call(stager: Stager, closure: Closure, arguments: dict[str, Any], consumer: Any, run: Run) -> Any:
    """`run(closure, arguments, context)` stages the function's body."""
    code, names, outer = closure.code, tuple(arguments), stager.recursion
    open_calls, consumers = list(stager.open_calls), stager.consumers

    def body(joined: Any, depth: ir.Value, catching: Catching) -> Any:
        saved = stager.open_calls, stager.catching, stager.consumers
        stager.open_calls, stager.catching, stager.consumers = list(open_calls), list(catching), consumers
        try:
            message = ("maximum recursion depth exceeded",)
            stager.check(depth < max(DEEPEST, sys.getrecursionlimit()), RecursionError, message)
            return stager.split(joined[0], lambda each: run(each, dict(zip(names, joined[1:], strict=True)), code))
        finally:
            stager.open_calls, stager.catching, stager.consumers = saved

    # A consumer cannot be passed to a function, so a generator that has a new one starts a recursion of its own.
    if outer is None or consumer not in (None, outer.consumer):
        if sum(each is code for each, _ in open_calls) >= SHALLOW:
            too_deep(stager)
        stager.recursion = Recursion(stager, Inlined(code), Peeled(code), consumer)
    recursion: Any = stager.recursion
    cells = tuple(cell if stager.heap.born(cell) < recursion.since else None for cell in closure.cells)
    callee = Callee((code, names, cells), code.name, ir.Source(code.file, code.node.lineno, code.name), body)
    try:
        return recursion.call(callee, (closure, *arguments.values()), stager.catching)
    finally:
        stager.recursion = outer
