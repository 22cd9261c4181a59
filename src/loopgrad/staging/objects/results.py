"""Makes staged values of what a library's function, or a call on known arguments, has just made."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from loopgrad import ir
from loopgrad.staging import origins
from loopgrad.staging.objects.dicts import Dict
from loopgrad.staging.objects.layouts import List
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.objects import Partial, tuple_like


def own(result: Any) -> Any:
    kind = type(result)
    if kind is list:
        return List(tuple(map(own, result)))
    if kind is dict:
        return Dict({key: own(value) for key, value in result.items()})
    if kind is functools.partial:
        return Partial(result.func, result.args)
    if kind is np.ndarray and not origins.holds_objects(result):
        return Array.new(ir.constant(result.copy()))
    if isinstance(result, tuple) and (kind is tuple or hasattr(kind, "_fields")):
        made = tuple_like(result, [own(item) for item in result])
        getattr(made, "__dict__", {}).update((name, own(x)) for name, x in getattr(result, "__dict__", {}).items())
        return made
    return result
