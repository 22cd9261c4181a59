"""What `inspect` says of functions, with which packages validate and pass on their arguments."""

from __future__ import annotations

import ast
import copy
import dis
import functools
import inspect
import re
import types
from typing import Any

from loopgrad.staging.objects import dicts
from loopgrad.staging.objects.instances import InstanceDef
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import class_of, is_known
from loopgrad.staging.protocol.models import Model, model, model_finder
from loopgrad.staging.values.frames import Closure
from loopgrad.staging.values.heap import UNBOUND
from loopgrad.staging.values.objects import Partial


def _counterpart(cx: Context, function: Any) -> Any:
    """A real callable with the same parameters. Those that it has been given already stand in as they are staged."""
    if isinstance(function, Closure):
        wrapped = UNBOUND if function.real else operations.find_attribute(cx, function, "__wrapped__")
        return (function.real or _with_same_parameters(function)) if wrapped is UNBOUND else _counterpart(cx, wrapped)
    if isinstance(function, Partial) and function.python_type is types.MethodType:
        return types.MethodType(_counterpart(cx, function.function), function)
    if isinstance(function, Partial):
        keywords = dict(zip(function.names, function.keywords, strict=True))
        return functools.partial(_counterpart(cx, function.function), *function.args, **keywords)
    if method := not is_known(function) and operations.special(cx, function, "__call__"):
        return _counterpart(cx, method)
    return function


def _with_same_parameters(closure: Closure) -> types.FunctionType:
    parameters = copy.deepcopy(closure.code.node.args)
    parameters.defaults, parameters.kw_defaults = [], [None] * len(parameters.kwonlyargs)
    syntax = ast.fix_missing_locations(ast.Expression(ast.Lambda(parameters, ast.Constant(None))))
    function = eval(compile(syntax, closure.code.file, "eval"), {})
    function.__defaults__ = closure.defaults
    function.__kwdefaults__ = dict(zip(closure.keyword_names, closure.keyword_defaults, strict=True))
    return function


def _describe(describe: Any, cx: Context, function: Any, **options: Any) -> Any:
    """A function is guarded by its code and its defaults, so what is said of it needs no guard of its own."""
    return cx.own(cx.evaluated(describe, _counterpart(cx, function), **options))


for _function in (inspect.signature, inspect.getfullargspec):
    model(_function)(functools.partial(_describe, _function))


def _bind(bind: Any, cx: Context, /, *args: Any, **kwargs: Any) -> Any:
    """Binding does not look into the arguments, so CPython can do it with staged ones."""
    bound = cx.evaluated(bind, *args, **kwargs)
    values = {
        name: dicts.from_pairs(cx, value.items()) if type(value) is dict else value
        for name, value in bound.arguments.items()
    }
    fields = {"arguments": dicts.from_pairs(cx, values.items()), "_signature": bound.signature}
    return InstanceDef(inspect.BoundArguments, tuple(fields)).staged(tuple(fields.values()))


@model_finder
def _find_bind(function: Any) -> Model | None:
    binds = (inspect.Signature.bind, inspect.Signature.bind_partial)
    is_bind = type(function) is types.MethodType and function.__func__ in binds
    return Model(functools.partial(_bind, function)) if is_bind else None


@model(inspect.getattr_static)
def _getattr_static(cx: Context, obj: Any, attr: Any, *default: Any) -> Any:
    """A number, an array or a builtin container has nothing but what its class has."""
    has_own = class_of(obj).__dictoffset__
    return operations.fold(cx, inspect.getattr_static, obj if has_own else class_of(obj), attr, *default)


# All that a function does which only puts its arguments into tuples.
_REARRANGING = re.compile(r"RESUME|NOP|LOAD_(FAST|CONST|SMALL_INT).*|BUILD_TUPLE|RETURN_(VALUE|CONST)")


@model_finder
def _find_rearranging(function: Any) -> Model | None:
    """Packages generate such functions to check arguments. They have no source, but can be run on anything."""
    if type(function) is not types.FunctionType or function.__code__.co_filename != "<string>":
        return None
    is_plain = not function.__code__.co_flags & inspect.CO_VARKEYWORDS
    if not (is_plain and all(_REARRANGING.fullmatch(each.opname) for each in dis.get_instructions(function))):
        return None
    return Model(lambda cx, /, *args, **kwargs: cx.evaluated(function, *args, **kwargs))
