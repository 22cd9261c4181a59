"""Functions that are there for their effect: clocks, files and the like. CPython runs them, in program order."""

from __future__ import annotations

import functools
import io
import operator
import pathlib
import random
import re
import time
import types
from typing import Any

from loopgrad.staging import origins
from loopgrad.staging.boundary.border import Boundary, Passable
from loopgrad.staging.boundary.guards import Place
from loopgrad.staging.calls_out import handles
from loopgrad.staging.calls_out.handles import Handle
from loopgrad.staging.calls_out.performing import NOTHING, Expected, call_out, notify
from loopgrad.staging.calls_out.results import NumberOf
from loopgrad.staging.objects.constants import RealKind
from loopgrad.staging.objects.strings import Text
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import Operator, is_known, kind_of, register_kind, serves
from loopgrad.staging.protocol.models import Model, model, model_finder, register_model
from loopgrad.staging.values.scalars import number

# By qualified name, so that none of their modules has to be imported.
_EFFECTS = re.compile(
    r"(time|shutil|tempfile|subprocess|gc|_?csv|matplotlib\.pyplot)\.[a-zA-Z_]+|(gzip|bz2|lzma)\.open|_io\.\w+IO"
    r"|(json|_pickle|yaml)\.(safe_)?dump|pprint\.pp(rint)?|os\.makedirs|numpy\.save(z|z_compressed|txt)?"
)
_TEXTS = frozenset(("json.dumps", "pprint.pformat", "posixpath.join", "ntpath.join"))
# The packages whose objects are there for their effect.
_SINKS = frozenset(("_csv", "tempfile", "tqdm", "matplotlib"))


def effect(function: Any, expected: Expected) -> Model:
    name = origins.qualified_name(function)
    return Model(lambda cx, /, *args, **kwargs: call_out(cx, name, expected, function, *args, **kwargs))


register_model(open, effect(open, handles.sink(io.IOBase)))
register_model(time.sleep, effect(time.sleep, NOTHING))
for _name in ("time", "perf_counter", "monotonic", "process_time", "thread_time"):
    for _clock, _type in ((getattr(time, _name), float), (getattr(time, f"{_name}_ns"), int)):
        register_model(_clock, effect(_clock, NumberOf(_type)))


def _called(function: Any, args: tuple[Any, ...], names: tuple[str, ...], keywords: tuple[Any, ...]) -> Any:
    return function(*args, **dict(zip(names, keywords, strict=True)))


def as_text(function: Any, cx: Context, /, *args: Any, **kwargs: Any) -> Any:
    return Text.of(cx, _called, function, args, tuple(kwargs), tuple(kwargs.values()))


@model_finder
def _find(function: Any) -> Any:
    if not callable(function) or (isinstance(function, type) and issubclass(function, BaseException)):
        return None
    name, owner = origins.qualified_name(function), getattr(function, "__self__", None)
    if name in _TEXTS:
        return Model(functools.partial(as_text, function))
    if isinstance(owner, pathlib.Path) and not hasattr(pathlib.PurePath, function.__name__):
        return effect(function, handles.sink(io.IOBase if function.__name__ == "open" else object))
    if isinstance(owner, random.Random) and type(function) is types.BuiltinMethodType:
        return _DRAWS.get(function.__name__) and effect(function, _DRAWS[function.__name__])
    return effect(function, handles.sink()) if _EFFECTS.fullmatch(name) else None


@model(pathlib.Path)
def _path(cx: Context, *parts: Any) -> Any:
    if all(map(is_known, parts)):
        return cx.evaluated(pathlib.Path, *parts)
    return call_out(cx, "pathlib.Path", handles.sink(pathlib.Path), pathlib.Path, *parts)


@serves(pathlib.PurePath)
class PathKind(RealKind):
    def binary(self, cx: Context, op: Operator, left: Any, right: Any) -> Any:
        if op is operator.truediv and not cx.can_read(left, right):
            return call_out(cx, "/", handles.sink(pathlib.PurePath), op, left, right)
        return super().binary(cx, op, left, right)


@model(random.Random)
def _generator(cx: Context, seed: Any = None) -> Any:
    return handles.run(cx, "random.Random", False, random.Random, seed)


# All else in `random` is written in Python, on top of these.
_DRAWS = {"random": NumberOf(float), "getrandbits": NumberOf(int)}


class Sinks(Passable):
    """Loads a caller's file, or another such object, as a handle. One compilation then serves all of its class."""

    priority = 1

    def accepts(self, thing: Any) -> bool:
        package = str(type(thing).__module__).partition(".")[0]
        return (isinstance(thing, io.IOBase) and origins.is_standard(type(thing))) or (
            package in _SINKS and not callable(thing)
        )

    def load(self, boundary: Boundary, thing: Any, place: Place) -> Handle:
        staged = Handle(number(boundary.handle(place)), type(thing), is_sink=True)
        boundary.remember(thing, place, staged)
        return staged


register_kind(Sinks(), Sinks)


@model(print, settles=False)
def _print(cx: Context, /, *args: Any, file: Any = None, **options: Any) -> None:
    def to(file: Any) -> None:
        if kind_of(file).identity(file) is not None:
            cx.refuse("This prints to an object that is not a file.", "Call its `write` with a string.")
        # Only a `try` has to know of an error, and only a file is likely to give one.
        if file is not None and any(cx.catchable()):
            call_out(cx, "print", NOTHING, print, *args, **options, file=file)
        else:
            notify(cx, "print", print, *args, **options, file=file)

    cx.for_each_option(to, file)
