"""Stages a call of a function from its Python source: in place, unless it is recursive."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from loopgrad import ir
from loopgrad.ir.graph import next_serial
from loopgrad.staging.control import branches
from loopgrad.staging.control.paths import Exit
from loopgrad.staging.interpreter import recursion
from loopgrad.staging.objects.dicts import Dict
from loopgrad.staging.objects.iterators import Generator
from loopgrad.staging.protocol import operations
from loopgrad.staging.values.frames import Closure, Frame
from loopgrad.staging.values.heap import Box
from loopgrad.staging.values.objects import TaggedUnion

if TYPE_CHECKING:
    from loopgrad.staging.interpreter.stager import Stager

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


_DEFAULTS = operator.attrgetter("__defaults__", "__kwdefaults__")


def gathers(closure: Closure, count: int) -> bool:
    """Whether all positional arguments after so many go to the function's `*args`."""
    declared = closure.code.node.args
    return bool(declared.vararg) and count >= len(declared.posonlyargs) + len(declared.args)


def call(stager: Stager, closure: Closure, args: Args, kwargs: Kwargs, rest: Any = None) -> Any:
    """`rest` is a tuple of further arguments, which the function `gathers`."""
    if any(type(cell) is TaggedUnion for cell in closure.cells):
        return stager.for_each_option(
            lambda *cells: call(stager, replace(closure, cells=cells), args, kwargs, rest), *closure.cells
        )
    arguments = _bind(stager, closure, args, kwargs, rest)
    if closure.code.is_generator:
        return GeneratorCall(tuple(arguments), ir.current_source(), closure, tuple(arguments.values()))
    return _run(stager, closure, arguments, ir.current_source())


def _run(stager: Stager, closure: Closure, arguments: Kwargs, caller: ir.Source | None, consumer: Any = None) -> Any:
    if isinstance(closure.code.node, ast.AsyncFunctionDef):
        stager.refuse("An `async` function cannot be compiled.", "Compile a plain function that it calls.")
    inline = functools.partial(_inline, stager, caller, consumer)
    context, first = (stager.frame and stager.frame.context, stager.node), next_serial()
    if recursion.is_outlined(stager, closure.code):
        result = recursion.call(stager, closure, arguments, consumer, inline)
    else:
        result = inline(closure, arguments, context)
    recursion.note_size(stager, closure.code, context, arguments, next_serial() - first)
    return result


def _inline(
    stager: Stager, caller: ir.Source | None, consumer: Any, closure: Closure, arguments: Kwargs, context: Any
) -> Any:
    node, root, frame = closure.code.node, stager.paths.current, Frame(closure, caller, context)
    frame.consumer = consumer
    for name, value in arguments.items():
        frame.variable(name).value = value
    returned = Exit("return", frame)
    stager.open_calls.append((closure.code, root))
    try:
        with stager.entering(frame):
            stager.mark(node)
            body = node.body
            stager.paths.run(lambda: stager.block(body) if isinstance(body, list) else stager.eval(body), returned)
    except RecursionError:
        recursion.too_deep(stager)
    finally:
        stager.open_calls.pop()
    with ir.located(caller or frame.source(node.lineno)):
        return branches.resume(stager, root, returned)


@dataclass(frozen=True, eq=False)
class GeneratorCall(Generator):
    static = ("names", "caller")
    names: tuple[str, ...]
    caller: ir.Source | None
    closure: Closure
    arguments: tuple[Any, ...]
    spent: Box = field(default_factory=lambda: Box(False))

    def run(self, stager: Stager, consumer: Callable[[Any], None]) -> None:
        _run(stager, self.closure, dict(zip(self.names, self.arguments, strict=True)), self.caller, consumer)


def _bind(stager: Stager, closure: Closure, args: Args, kwargs: Kwargs, rest: Any) -> Kwargs:
    declared = closure.code.node.args
    positional = [each.arg for each in (*declared.posonlyargs, *declared.args)]
    by_keyword = [each.arg for each in (*declared.args, *declared.kwonlyargs)]

    def complain(problem: str) -> None:
        stager.throw(TypeError, (f"{closure.code.name}() {problem}",))

    bound = dict(zip(positional, args, strict=False))
    if declared.vararg:
        more = args[len(positional) :]
        bound[declared.vararg.arg] = more if rest is None else operations.binary(stager, operator.add, more, rest)
    elif len(args) > len(positional):
        complain(f"takes {len(positional)} positional arguments but {len(args)} were given")
    extra = {name: value for name, value in kwargs.items() if name not in by_keyword}
    if declared.kwarg:
        bound[declared.kwarg.arg] = Dict(extra)
    elif extra:
        complain(f"got an unexpected keyword argument '{next(iter(extra))}'")
    for name in kwargs.keys() - extra.keys():
        if name in bound:
            complain(f"got multiple values for argument '{name}'")
        bound[name] = kwargs[name]
    defaults = dict(zip(positional[::-1], closure.defaults[::-1], strict=False))
    bound = defaults | dict(zip(closure.keyword_names, closure.keyword_defaults, strict=True)) | bound
    if missing := [name for name in dict.fromkeys((*positional, *by_keyword)) if name not in bound]:
        if closure.real:
            stager.read(_DEFAULTS, closure)
        complain(f"missing {len(missing)} required arguments: {', '.join(map(repr, missing))}")
    return bound
