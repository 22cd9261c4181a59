"""The functions of the standard library, and a few of NumPy's, that work on staging's own objects."""

from __future__ import annotations

import bisect
import contextlib
import dataclasses
import functools
import itertools
import math
import operator
import types
from typing import TYPE_CHECKING, Any

import numpy as np

from loopgrad.library.python import prelude
from loopgrad.staging.interpreter.contexts import Scope
from loopgrad.staging.interpreter.stager import Stager
from loopgrad.staging.objects import dicts
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import class_of
from loopgrad.staging.protocol.models import Model, model, model_finder, register_model
from loopgrad.staging.values.objects import Partial
from loopgrad.staging.values.scalars import as_index, number

if TYPE_CHECKING:
    pass


def _binary(op: Any, cx: Context, left: Any, right: Any, /) -> Any:
    return operations.binary(cx, op, left, right)


def _unary(op: Any, cx: Context, operand: Any, /) -> Any:
    return operations.unary(cx, op, operand)


_function: Any
for _function in (*operations.ARITHMETIC, *operations.COMPARISONS):
    model(_function, settles=False)(functools.partial(_binary, _function))
for _function in (operator.neg, operator.pos, operator.invert, operator.abs):
    model(_function, settles=False)(functools.partial(_unary, _function))
model(operator.getitem, settles=False)(operations.getitem)


@model(operator.index)
def _index(cx: Context, value: Any, /) -> Any:
    method = operations.special(cx, value, "__index__")
    return number(as_index(cx.call(method) if method else value))


@model(operator.itemgetter)
def _itemgetter(cx: Context, key: Any, /) -> Partial:
    return Partial(Model(lambda cx, key, owner: operations.getitem(cx, owner, key)), (key,))


@model(functools.partial, settles=False)
def _partial(cx: Context, function: Any, /, *args: Any, **kwargs: Any) -> Partial:
    return Partial(function, args, tuple(kwargs), tuple(kwargs.values()))


@model(dataclasses.replace, settles=False)
def _replace(cx: Context, instance: Any, /, **changes: Any) -> Any:
    kind = class_of(cx.usable(instance))
    kept = (each.name for each in cx.evaluated(dataclasses.fields, kind) if each.init and each.name not in changes)
    return cx.call(kind, **{name: operations.attribute(cx, instance, name) for name in kept}, **changes)


@model(np.dtype)
def _dtype(cx: Context, /, *args: Any, metadata: Any = None, **options: Any) -> Any:
    """Metadata is dropped, as most of NumPy's own operations drop it."""
    return operations.fold(cx, np.dtype, *args, **options)


@model(np.errstate)
def _errstate(cx: Context, **settings: Any) -> Scope:
    _require_quiet(cx, settings)
    return Scope()


@model(np.geterr)
def _geterr(stager: Stager) -> Any:
    settings = stager.contents(stager.error_settings)
    return stager.call(dict, stager.read(np.geterr) if settings is None else settings)


@model(np.seterr)
def _seterr(stager: Stager, all: Any = None, **settings: Any) -> Any:
    """Compiled code gives none of NumPy's warnings, so the settings are only kept for `geterr`, until the call ends."""
    _require_quiet(stager, {"all": all, **settings})
    before = _geterr(stager)
    after = {name: settings.get(name) or all or old for name, old in dicts.entries_of(stager, before).items()}
    stager.paths.write(stager.error_settings, tuple(after.items()))
    return before


def _require_quiet(cx: Context, settings: dict[str, Any]) -> None:
    if not all(setting in (None, "ignore", "warn") for setting in settings.values()):
        cx.refuse(
            "NumPy's errors can only be ignored or warned of in compiled code.", "Test the result with `np.isfinite`."
        )


@model(contextlib.nullcontext, settles=False)
def _nullcontext(cx: Context, enter_result: Any = None) -> Scope:
    return Scope(entered=enter_result)


@model(contextlib.suppress)
def _suppress(cx: Context, *kinds: Any) -> Scope:
    return Scope(suppressed=kinds)


@model_finder
def _chain_from_iterable(function: Any) -> Any:
    """The method is bound anew each time that it is looked up."""
    is_it = type(function) is types.BuiltinMethodType and function == itertools.chain.from_iterable
    return prelude.chain_from_iterable if is_it else None


for _module, _names in (
    (math, "prod"),
    (functools, "reduce"),
    (np, "ndindex ndenumerate"),
    (itertools, "accumulate chain combinations islice pairwise product repeat takewhile"),
    (bisect, "bisect_left bisect_right"),
):
    for _name in _names.split():
        register_model(getattr(_module, _name), getattr(prelude, _name))
register_model(itertools.count, prelude.count_from)
