"""What SciPy makes at run time, and so has no source: each distribution's parser of arguments, and its copies."""

from __future__ import annotations

import functools
import inspect
import sys
import types
from typing import Any

from loopgrad.staging.boundary.border import Boundary, Passable
from loopgrad.staging.boundary.guards import Place
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import register_kind
from loopgrad.staging.protocol.models import Model, model_finder

PARSERS = ("_parse_args", "_parse_args_stats", "_parse_args_rvs")


def _parsed(parser: Any, cx: Context, /, *args: Any, **kwargs: Any) -> Any:
    bound = cx.evaluated(inspect.signature(parser).bind, *args, **kwargs)
    bound.apply_defaults()
    given = dict(bound.arguments)
    owner, loc, scale = given.pop("self"), given.pop("loc"), given.pop("scale", 1)
    if parser.__name__ == "_parse_args_rvs":
        size = given.pop("size")
        return cx.call(operations.attribute(cx, owner, "_argcheck_rvs"), *given.values(), loc, scale, size=size)
    moments = [given.pop("moments")] if parser.__name__ == "_parse_args_stats" else []
    return tuple(given.values()), loc, scale, *moments


@model_finder
def _find_parser(function: Any) -> Model | None:
    is_parser = type(function) is types.FunctionType and function.__name__ in PARSERS
    is_generated = is_parser and function.__code__.co_filename == "<string>" and "loc" in function.__code__.co_varnames
    return Model(functools.partial(_parsed, function)) if is_generated else None


def _original(thing: Any) -> Any:
    """The one of SciPy's own distributions that this is, or is a plain copy of, as a frozen one holds. Or None."""
    if not str(type(thing).__module__).startswith("scipy.stats._") or not hasattr(type(thing), "_argcheck_rvs"):
        return None
    found: Any = vars(sys.modules["scipy.stats"]).get(thing.name)
    is_alike = type(found) is type(thing) and found.badvalue is thing.badvalue
    return found if is_alike and all(vars(found)[x] == vars(thing)[x] for x in ("_random_state", "a", "b")) else None


class Distributions(Passable):
    """They stay themselves, so that a list or a transform can take a frozen one, and all its like compile once."""

    priority = 1

    def accepts(self, thing: Any) -> bool:
        return _original(thing) is not None

    def load(self, boundary: Boundary, thing: Any, place: Place) -> Any:
        guards, original = boundary.guards, _original(thing)
        own, find = guards.name(original), guards.name(_original)
        guards.require(f"{place.code} is {own} or {find}({place.code}) is {own}")
        return original


register_kind(Distributions(), Distributions)
