"""The functions of the standard library, and a few of NumPy's, that work on staging's own objects."""

from __future__ import annotations

import bisect
import contextlib
import dataclasses
import functools
import math
import operator
from typing import Any

import numpy as np

from loopgrad.library.python import prelude
from loopgrad.staging.interpreter.contexts import Scope
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import class_of
from loopgrad.staging.protocol.models import Model, model, model_finder, register_model
from loopgrad.staging.values import dims
from loopgrad.staging.values.heap import UNBOUND
from loopgrad.staging.values.objects import Partial
from loopgrad.staging.values.scalars import as_index, boolean, number


def _binary(op: Any, cx: Context, left: Any, right: Any, /) -> Any:
    return operations.binary(cx, op, left, right)


def _update(op: Any, cx: Context, left: Any, right: Any, /) -> Any:
    return operations.inplace(cx, op, left, right)


def _unary(op: Any, cx: Context, operand: Any, /) -> Any:
    return operations.unary(cx, op, operand)


_function: Any
for _function in (*operations.ARITHMETIC, *operations.COMPARISONS):
    model(_function, settles=False)(functools.partial(_binary, _function))
for _function in (operator.neg, operator.pos, operator.invert, operator.abs):
    model(_function, settles=False)(functools.partial(_unary, _function))
for _function in operations.ARITHMETIC:
    _in_place = getattr(operator, f"i{_function.__name__.rstrip('_')}")
    model(_in_place, settles=False)(functools.partial(_update, _function))
model(operator.getitem, settles=False)(operations.getitem)
model(operator.setitem, settles=False)(operations.setitem)
model(operator.concat, settles=False)(functools.partial(_binary, operator.add))
model(operator.delitem)(lambda cx, owner, key, /: operations.setitem(cx, owner, key, UNBOUND))
model(operator.not_)(lambda cx, value, /: boolean(dims.negated(cx.truth(value))))
model(operator.contains)(lambda cx, container, item, /: boolean(operations.contains(cx, container, item)))
model(operator.is_)(lambda cx, left, right, /: boolean(operations.identical(cx, left, right)))
model(operator.is_not)(lambda cx, left, right, /: boolean(dims.negated(operations.identical(cx, left, right))))


@model(operator.index)
def _index(cx: Context, value: Any, /) -> Any:
    method = operations.special(cx, value, "__index__")
    return number(as_index(cx.call(method) if method else value))


@model(functools.partial, settles=False)
def _partial(cx: Context, function: Any, /, *args: Any, **kwargs: Any) -> Partial:
    return Partial(function, args, tuple(kwargs), tuple(kwargs.values()), functools.partial)


@model(dataclasses.replace, settles=False)
def _replace(cx: Context, instance: Any, /, **changes: Any) -> Any:
    kind = class_of(cx.usable(instance))
    kept = (each.name for each in cx.evaluated(dataclasses.fields, kind) if each.init and each.name not in changes)
    return cx.call(kind, **{name: operations.attribute(cx, instance, name) for name in kept}, **changes)


@model(np.dtype)
def _dtype(cx: Context, /, *args: Any, metadata: Any = None, **options: Any) -> Any:
    """Metadata is dropped, as most of NumPy's own operations drop it."""
    return operations.fold(cx, np.dtype, *args, **options)


@model(contextlib.nullcontext, settles=False)
def _nullcontext(cx: Context, enter_result: Any = None) -> Scope:
    return Scope(entered=enter_result)


@model(contextlib.suppress)
def _suppress(cx: Context, *kinds: Any) -> Scope:
    return Scope(suppressed=kinds)


for _module, _names in (
    (math, "prod ulp"),
    (operator, "attrgetter itemgetter methodcaller"),
    (functools, "reduce cmp_to_key"),
    (bisect, "bisect_left bisect_right insort_left insort_right"),
):
    for _name in _names.split():
        register_model(getattr(_module, _name), getattr(prelude, _name))


@model_finder
def _find_getter(function: Any) -> Any:
    """One of `operator`'s getters that was made outside tells what it was made from."""
    if type(function) in (operator.attrgetter, operator.itemgetter):
        make, keys = function.__reduce__()
        return Model(lambda cx, owner, /: cx.call(cx.call(make, *keys), owner))
    return None
