"""The functions of the standard library and of NumPy that work on staging's own objects."""

from __future__ import annotations

import bisect
import collections
import contextlib
import copy
import dataclasses
import functools
import heapq
import itertools
import math
import operator
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from loopgrad.library import numpy as npa
from loopgrad.library.numpy import Array
from loopgrad.library.python import prelude
from loopgrad.staging import adoption, attributes, operators
from loopgrad.staging.interpreter.contexts import Scope
from loopgrad.staging.objects import strings
from loopgrad.staging.objects.layouts import members
from loopgrad.staging.stand_ins import native, stand_in
from loopgrad.staging.values.objects import Dict, Instance, List, Native, Partial, class_of

if TYPE_CHECKING:
    from loopgrad.staging.interpreter.stager import Stager


def _binary(op: Any, stager: Stager, left: Any, right: Any, /) -> Any:
    return operators.binary(stager, op, left, right)


def _unary(op: Any, stager: Stager, operand: Any, /) -> Any:
    return operators.unary(stager, op, operand)


for _function in operators.BINARY.values():
    native(_function, settles=False)(functools.partial(_binary, _function))
for _function in (operator.neg, operator.pos, operator.invert, operator.abs):
    native(_function, settles=False)(functools.partial(_unary, _function))
native(operator.getitem, settles=False)(operators.getitem)


@native(operator.index)
def _index(stager: Stager, value: Any, /) -> Any:
    return npa.number(npa.as_index(value))


@native(operator.itemgetter)
def _itemgetter(stager: Stager, key: Any, /) -> Partial:
    return Partial(Native(lambda stager, key, owner: operators.getitem(stager, owner, key)), (key,))


@native(functools.partial, settles=False)
def _partial(stager: Stager, function: Any, /, *args: Any, **kwargs: Any) -> Partial:
    return Partial(function, args, tuple(kwargs), tuple(kwargs.values()))


@native(functools.wraps)
def _wraps(stager: Stager, wrapped: Any) -> Native:
    return Native(lambda stager, wrapper: wrapper)


@native(copy.deepcopy, settles=False)
def _deepcopy(stager: Stager, value: Any) -> Any:
    return stager.copy(value)


@native(copy.copy)
def _copy(stager: Stager, value: Any) -> Any:
    if isinstance(value, Instance):
        return Instance.holding(value.python_type, dict(zip(*members(value), strict=True)))  # type: ignore[arg-type]
    return stager.call(attributes.get(stager, value, "copy")) if isinstance(value, (Array, List, Dict)) else value


@native(dataclasses.replace, settles=False)
def _replace(stager: Stager, instance: Any, /, **changes: Any) -> Any:
    kind = class_of(stager.usable(instance))
    kept = (each.name for each in stager.evaluated(dataclasses.fields, kind) if each.init and each.name not in changes)
    return stager.call(kind, **{name: attributes.get(stager, instance, name) for name in kept}, **changes)


@native(np.errstate)
def _errstate(stager: Stager, **settings: Any) -> Scope:
    if not all(setting in (None, "ignore", "warn") for setting in settings.values()):
        stager.refuse("`np.errstate` can only ignore or warn in compiled code.", "Test the result with `np.isfinite`.")
    return Scope()


@native(contextlib.nullcontext, settles=False)
def _nullcontext(stager: Stager, enter_result: Any = None) -> Scope:
    return Scope(entered=enter_result)


@native(contextlib.suppress)
def _suppress(stager: Stager, *kinds: Any) -> Scope:
    return Scope(suppressed=kinds)


@native(warnings.warn, settles=False)
def _warn(stager: Stager, message: Any, category: Any = UserWarning, stacklevel: Any = 1) -> None:
    strings.stage_warning(stager, message, category)


for _function in (np.array, np.asarray):
    native(_function)(functools.partial(adoption.array_from, _function))

for _module, _names in (
    (math, "prod"),
    (functools, "reduce"),
    (np, "ndindex ndenumerate"),
    (itertools, "accumulate chain combinations islice pairwise product repeat takewhile"),
    (bisect, "bisect_left bisect_right"),
    (heapq, "heappush heappop"),
):
    for _name in _names.split():
        stand_in(getattr(_module, _name), getattr(prelude, _name))
stand_in(itertools.count, prelude.count_from)
stand_in(collections.deque, prelude.Deque)
