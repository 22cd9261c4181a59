"""Gives each new mutable object its site, and moves it to a pool if the site has one."""

from __future__ import annotations

import ast
from typing import Any

import numpy as np

from loopgrad import ir
from loopgrad.staging.objects import pooled_dicts, pooled_lists
from loopgrad.staging.objects.dicts import Dict
from loopgrad.staging.objects.instances import Instance
from loopgrad.staging.objects.keyed.sets import Set
from loopgrad.staging.objects.layouts import List
from loopgrad.staging.objects.pools import arrays, storing
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import kind_of
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.heap import UNBOUND
from loopgrad.staging.values.objects import Conflict
from loopgrad.staging.values.requests import Site, near

MOVABLE = frozenset((Instance, List, Dict, Set, Array))
MOVED = Conflict("This container is held by a library's object, and by a linked one.", "Give one of them a copy.")


def result_of(cx: Context, node: ast.expr, source: ir.Source | None, value: Any, since: int) -> Any:
    """What an expression gave. If it made that itself, it is the site."""
    heap, identity = cx.heap, kind_of(value).identity(value)
    if heap.born(identity) < since or identity in heap.sites or identity in heap.join_sites or heap.aliases(identity):
        return value
    if type(value) is Array:
        is_movable = not value.view and value.writable and value.buffer.order == "C" and value.ndim
        return placed(cx, value, Site(np.ndarray, (node, near(source)))) if is_movable else value
    if value.python_type is frozenset:
        return value
    pool = (node, source and source[:2]) if type(value) is not Instance else value.python_type
    return placed(cx, value, Site(pool, (node, near(source))))


def placed(cx: Context, made: Any, site: Site) -> Any:
    earlier = cx.heap.pooling([made])
    cx.heap.sites[kind_of(made).identity(made)] = {site: None}
    if not storing.is_pooled(cx, site):
        return made
    if type(made) is Array:
        return arrays.allocate(cx, made.read())
    pool = storing.pool_for(cx, site, made.python_type)
    if type(made) is List:
        contents, made.value = cx.contents(made), MOVED
        return pooled_lists.new_list(cx, pool, contents)
    if type(made) is not Instance:
        reference, made.value = pooled_dicts.moved(cx, pool, made), MOVED
        return reference
    held = {name: box.value for name, box in made.fields.items() if box.value is not UNBOUND}
    values = dict(zip(held, storing.stored_all(cx, list(held.values())), strict=True))
    made.leave(earlier)
    return pool.allocate(cx, values)
