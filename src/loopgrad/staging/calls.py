"""Stages calls: through the user's own functions and classes, and of the library functions that are known."""

from __future__ import annotations

import ast
import dataclasses
import inspect
import types
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from loopgrad import cfg, ir
from loopgrad.library import numpy as npa
from loopgrad.library.pandas import series
from loopgrad.staging import attributes, library, operators, stand_ins
from loopgrad.staging.control import branches
from loopgrad.staging.control.paths import Exit
from loopgrad.staging.frames import Closure, Frame
from loopgrad.staging.heap import UNBOUND, Box
from loopgrad.staging.iteration import Generator
from loopgrad.staging.raised import Raised
from loopgrad.staging.values.objects import Choice, Dict, Instance, Intrinsic, Partial, is_number, type_name

if TYPE_CHECKING:
    from loopgrad.staging.interpreter.stager import Stager

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
DEEPEST_CALL, MOST_CALLS = 64, 20_000
RECURSION = (
    "This recursion is too deep to follow, or its depth depends on the data.",
    "Write it as a loop, with a list for a stack if it needs one.",
)


def call(stager: Stager, function: Any, args: Args, kwargs: Kwargs) -> Any:
    function = stager.usable(function)
    kind = type(function)
    if kind is Closure:
        return _call_closure(stager, function, args, kwargs)
    if kind is Partial:
        return call(
            stager,
            function.function,
            function.args + args,
            dict(zip(function.names, function.keywords, strict=True)) | kwargs,
        )
    if kind is Choice:
        return stager.split(function, lambda option: call(stager, option, args, kwargs))
    if isinstance(function, Intrinsic):
        return function.stage(stager, *args, **kwargs)
    if native := stand_ins.lookup(function):
        return call(stager, native, args, kwargs)
    if npa.lookup(function):
        return call_library(stager, function, args, kwargs)
    if isinstance(function, type) and (made := _construct(stager, function, args, kwargs)) is not None:
        return made
    if isinstance(function, Instance):
        return call(stager, attributes.special(stager, function, "__call__") or None, args, kwargs)
    return _call_foreign(stager, function, args, kwargs)


def call_library(stager: Stager, function: Any, args: Args, kwargs: Kwargs) -> Any:
    """Call a function that `library.numpy` knows."""
    implementation: Any = npa.lookup(function)

    def settled(positional: Args, keywords: Args) -> Any:
        named = dict(zip(kwargs, keywords, strict=True))
        if any(type(each) is series.Series for each in positional):
            return series.call(stager, function, positional, named)
        return stager.own(implementation(*positional, **named))

    return operators.settle(stager, settled, args, tuple(kwargs.values()))


def fold(stager: Stager, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a pure function now."""

    def settled(args: tuple[Any, ...], keywords: tuple[Any, ...]) -> Any:
        if not operators.are_inspectable(args, keywords):
            name = library.qualified_name(function)
            stager.refuse(
                f"`{name}` is supported only for arguments that are known at compile time.", "Call it outside."
            )
        return stager.own(stager.evaluated(function, *args, **dict(zip(kwargs, keywords, strict=True))))

    return operators.settle(stager, settled, args, tuple(kwargs.values()))


def _call_foreign(stager: Stager, function: Any, args: Args, kwargs: Kwargs) -> Any:
    """A callable that has not been translated, or cannot be."""
    if function is None or is_number(function) or isinstance(function, (str, tuple, npa.Array, Box)):
        stager.throw(TypeError, (f"'{type_name(function)}' object is not callable",))
    if library.is_pure(function):
        return fold(stager, function, *args, **kwargs)
    translated = stager.outside.held(library.unwrapped(function))
    if translated is not function:
        return call(stager, translated, args, kwargs)
    if isinstance(function, types.FunctionType) and not library.is_library(function.__module__):
        try:
            cfg.find_source(function)
        except cfg.SourceNotFound as error:
            why, way_out = str(error).rsplit(". ", 1)
        stager.refuse(f"{why}.", way_out)
    name = library.qualified_name(function)
    if "random" in name or "random" in str(type(getattr(function, "__self__", None))):
        stager.refuse(
            f"`{name}` draws random numbers, which compiled code does not.", "Draw them first and pass them in."
        )
    stager.refuse(f"`{name}` is not supported.", "Call it outside the compiled function and pass the result in.")


def _call_closure(stager: Stager, closure: Closure, args: Args, kwargs: Kwargs) -> Any:
    if any(type(cell) is Choice for cell in closure.cells):
        return stager.for_each_option(
            lambda *cells: call(stager, replace(closure, cells=cells), args, kwargs), *closure.cells
        )
    arguments = _bind(stager, closure, args, kwargs)
    if closure.code.is_generator:
        return _GeneratorCall(tuple(arguments), ir.current_source(), closure, tuple(arguments.values()))
    return _run(stager, closure, arguments, ir.current_source())


def _run(stager: Stager, closure: Closure, arguments: Kwargs, caller: ir.Source | None, consumer: Any = None) -> Any:
    node, root = closure.code.node, stager.paths.current
    if isinstance(node, ast.AsyncFunctionDef):
        stager.refuse("An `async` function cannot be compiled.", "Compile a plain function that it calls.")
    stager.calls += 1
    if stager.call_depth >= DEEPEST_CALL or stager.calls > MOST_CALLS:
        stager.refuse(*RECURSION)
    frame = Frame(closure, caller, (stager.frame and stager.frame.context, stager.node))
    frame.consumer = consumer
    for name, value in arguments.items():
        frame.variable(name).value = value
    returned = Exit("return", frame)
    stager.call_depth += 1
    try:
        with stager.entering(frame):
            stager.mark(node)
            body = node.body
            stager.paths.run(lambda: stager.block(body) if isinstance(body, list) else stager.eval(body), returned)
    except RecursionError:
        stager.refuse(*RECURSION)
    finally:
        stager.call_depth -= 1
    with ir.located(caller or frame.source(node.lineno)):
        return branches.resume(stager, root, returned)


@dataclass(frozen=True, eq=False)
class _GeneratorCall(Generator):
    static = ("names", "caller")
    names: tuple[str, ...]
    caller: ir.Source | None
    closure: Closure
    arguments: tuple[Any, ...]
    spent: Box = field(default_factory=lambda: Box(False))

    def run(self, stager: Stager, consumer: Callable[[Any], None]) -> None:
        _run(stager, self.closure, dict(zip(self.names, self.arguments, strict=True)), self.caller, consumer)


def _bind(stager: Stager, closure: Closure, args: Args, kwargs: Kwargs) -> Kwargs:
    declared = closure.code.node.args
    positional = [each.arg for each in (*declared.posonlyargs, *declared.args)]
    by_keyword = [each.arg for each in (*declared.args, *declared.kwonlyargs)]

    def complain(problem: str) -> None:
        stager.throw(TypeError, (f"{closure.code.name}() {problem}",))

    bound = dict(zip(positional, args, strict=False))
    if declared.vararg:
        bound[declared.vararg.arg] = args[len(positional) :]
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
        complain(f"missing {len(missing)} required arguments: {', '.join(map(repr, missing))}")
    return bound


def _construct(stager: Stager, kind: type, args: Args, kwargs: Kwargs) -> Any:
    """An instance of a class, or None if the class is not of a sort that is made in compiled code."""
    if issubclass(kind, BaseException):
        return Raised(kind, args, tuple(kwargs), tuple(kwargs.values()))
    if issubclass(kind, tuple) and kind.__new__.__module__.startswith("namedtuple_"):
        return tuple.__new__(kind, _bound_by_signature(stager, kind, args, kwargs).values())
    if kind is types.SimpleNamespace:
        return Instance.holding(kind, kwargs)
    if not library.is_plain_class(kind):
        return None
    if inspect.isabstract(kind) or (kind.__init__ is object.__init__ and (args or kwargs)):
        stager.throw(TypeError, (f"{kind.__name__}() cannot be made in this way",))
    instance = Instance(kind)
    call(stager, attributes.get(stager, instance, "__init__"), args, kwargs)
    return instance


def _bound_by_signature(stager: Stager, function: Any, args: Args, kwargs: Kwargs) -> Kwargs:
    signature = inspect.signature(function)
    given = stager.evaluated(signature.bind, *args, **kwargs).arguments
    parameters = signature.parameters.items()
    return {name: given[name] if name in given else stager.outside.held(each.default) for name, each in parameters}


def initialise_dataclass(stager: Stager, kind: type, instance: Instance, /, *args: Any, **kwargs: Any) -> None:
    """What the `__init__` does that `dataclass` wrote for a class, which has no source."""
    signature = inspect.signature(kind.__init__)  # type: ignore[misc]
    given = stager.evaluated(signature.bind, instance, *args, **kwargs).arguments
    stored, passed_on = {each.name for each in dataclasses.fields(kind)}, []
    for name, declared in kind.__dataclass_fields__.items():  # type: ignore[attr-defined]
        if name not in stored and name not in signature.parameters:
            continue
        if name in given:
            value = given[name]
        elif declared.default_factory is not dataclasses.MISSING:
            value = stager.call(declared.default_factory)
        else:
            value = UNBOUND if declared.default is dataclasses.MISSING else stager.outside.held(declared.default)
        if name in stored:
            stager.set_field(instance, name, value)
        else:
            passed_on.append(value)
    if after := attributes.special(stager, instance, "__post_init__"):
        stager.call(after, *passed_on)
