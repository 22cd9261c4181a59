"""`logging`. What is enabled is asked before each call of the program, so a message that is not costs nothing."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import Any

from loopgrad.staging import origins
from loopgrad.staging.boundary.border import Boundary, Passable
from loopgrad.staging.boundary.guards import Place
from loopgrad.staging.calls_out import handles
from loopgrad.staging.calls_out.performing import call_out, notify
from loopgrad.staging.calls_out.results import NumberOf
from loopgrad.staging.interpreter.stager import Stager
from loopgrad.staging.objects.constants import RealKind
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import are_constants, serves
from loopgrad.staging.protocol.models import Model, model_finder
from loopgrad.staging.values.heap import UNBOUND
from loopgrad.staging.values.objects import Partial
from loopgrad.staging.values.requests import Decision

_LEVELS = {name: getattr(logging, name.upper()) for name in ("debug", "info", "warning", "warn", "error", "critical")}
_LEVELS |= {"fatal": logging.FATAL, "exception": logging.ERROR, "log": None}
_QUESTIONS = {"isEnabledFor": bool, "getEffectiveLevel": int, "hasHandlers": bool}
_LOOK_UPS = ("getLogger", "getChild", "getLevelName")


@dataclass(frozen=True)
class ChangesLogging(Decision):
    """The function configures logging itself, so what is enabled is asked anew at each message."""


def _is_wanted(logger: Any, level: int) -> bool:
    """The module's own functions give the root a handler, even for a message that is dropped."""
    if logger is logging:
        return not logging.root.handlers or logging.root.isEnabledFor(level)
    return bool(logger.isEnabledFor(level))


def _log(stager: Stager, logger: Any, name: str, /, *args: Any, **kwargs: Any) -> None:
    def send() -> None:
        notify(stager, f"logging.{name}", getattr(logger, name), *args, **kwargs)

    if stager.handling and kwargs.get("exc_info", name == "exception") is True:
        kwargs["exc_info"] = stager.handling[-1]
    level = _LEVELS[name] or (args[0] if args else None)
    if stager.granted(ChangesLogging()) or type(level) is not int:
        send()
    else:
        stager.branch(stager.truth(stager.read(_is_wanted, logger, level)), send, lambda: None)


def _ask(cx: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if cx.granted(ChangesLogging()) or not are_constants(*args, *kwargs.values()):
        answer = NumberOf(_QUESTIONS[function.__name__])
        return call_out(cx, origins.qualified_name(function), answer, function, *args, **kwargs)
    return cx.read(function, *args, **kwargs)


def _look_up(cx: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return cx.read(function, *args, **kwargs)


def _configure(cx: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    cx.need(ChangesLogging())
    return call_out(cx, origins.qualified_name(function), handles.sink(), function, *args, **kwargs)


def _model_of(owner: Any, name: str) -> Partial:
    if name in _LEVELS:
        return Partial(Model(_log), (owner, name))
    stage = _ask if name in _QUESTIONS else _look_up if name in _LOOK_UPS else _configure
    return Partial(Model(stage), (getattr(owner, name),))


@model_finder
def _find(function: Any) -> Any:
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if isinstance(owner, _CLASSES):
        return _model_of(owner, name) if getattr(owner, name, None) == function else None
    if vars(logging).get(name) is function:
        return _model_of(logging, name) if getattr(function, "__module__", None) == "logging" else None
    is_part = str(getattr(function, "__module__", None)).startswith("logging.") and callable(function)
    return Partial(Model(_configure), (function,)) if is_part else None


_CLASSES = (logging.Filterer, logging.LoggerAdapter, logging.Formatter)


@serves(*_CLASSES)
class LoggingKind(RealKind, Passable):
    """Loggers and their handlers stay the objects that they are."""

    def attribute(self, cx: Context, owner: Any, name: str) -> Any:
        if callable(getattr(type(owner), name, None)):
            return _model_of(owner, name)
        if cx.granted(ChangesLogging()):
            return handles.run(cx, name, False, getattr, owner, name)
        return cx.read(getattr, owner, name, UNBOUND)

    def set_attribute(self, cx: Context, owner: Any, name: str, value: Any) -> None:
        _configure(cx, setattr, owner, name, value)

    def accepts(self, thing: Any) -> bool:
        return isinstance(thing, _CLASSES)

    def load(self, boundary: Boundary, thing: Any, place: Place) -> Any:
        return boundary.known(thing, place)
