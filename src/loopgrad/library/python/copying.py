"""The `copy` module. A class may say how its instances are copied."""

from __future__ import annotations

import copy
import types
from typing import Any

from loopgrad import ir
from loopgrad.library.python.linked_copies import LinkedCopy
from loopgrad.staging import origins, prelude
from loopgrad.staging.objects import sequences, stacks
from loopgrad.staging.objects.dicts import Dict
from loopgrad.staging.objects.layouts import List, Stack
from loopgrad.staging.objects.pools.storage import Pool
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import class_of, is_known, kind_of, parts_of, type_name
from loopgrad.staging.protocol.models import Model, model
from loopgrad.staging.protocol.snapshot import Snapshot
from loopgrad.staging.protocol.structure import Known, Structure
from loopgrad.staging.values import views
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.heap import UNBOUND
from loopgrad.staging.values.objects import Reference, TaggedUnion
from loopgrad.staging.values.requests import NeedsConstant

_PICKLING_HOOKS = ("__reduce_ex__", "__reduce__", "__getstate__", "__setstate__", "__getnewargs_ex__", "__new__")


def _hook(cx: Context, value: Any, name: str) -> Any:
    """The method by which the value is copied, or None if that is done part by part."""
    if method := operations.special(cx, value, name):
        return method
    if is_known(value) and not isinstance(value, tuple) and value is not UNBOUND:
        if not (origins.is_immutable(value) or origins.is_value(value) or callable(value)):
            cx.refuse(f"A `{type_name(value)}` cannot be copied in compiled code.", "Copy it outside and pass it in.")
    elif kind_of(value).identity(value) is not None and not origins.is_standard(class_of(value)):
        for other in _PICKLING_HOOKS:
            if isinstance(getattr(class_of(value), other, None), types.FunctionType):
                cx.refuse(f"A `{type_name(value)}` is copied by way of its `{other}`.", f"Give it a `{name}`.")
    return None


@model(copy.copy)
def _copy(cx: Context, value: Any, /) -> Any:
    method = _hook(cx, value, "__copy__")
    return cx.call(method) if method else kind_of(value).copy(cx, value)


def _is_linked(cx: Context, value: Any) -> bool:
    return any(isinstance(each, Pool) or each in cx.heap.pool_of for each in stacks.mutable_parts(value, {}))


class _DeepCopy(Snapshot):
    def __init__(self, cx: Context, memo: Any, linked: LinkedCopy | None = None) -> None:
        """With `linked`, what it copies is held by an object in a pool."""
        super().__init__(cx, for_copy=True)
        self.memo, self.is_inner = memo, linked is not None
        self.linked: LinkedCopy = linked or LinkedCopy(cx, lambda part: _DeepCopy(cx, memo, self.linked).copy(part))

    def copy(self, value: Any) -> Any:
        return self.cx.unflatten(self.of(value), self.leaves)

    def _of_linked(self, value: Any) -> Structure | None:
        cx, linked = self.cx, self.linked
        if isinstance(value, Reference):
            return Known(linked.of(value))
        if type(value) is Array and (value.buffer in cx.heap.pool_of or self.is_inner) and views.skeleton(value.view):
            return Known(linked.of_array(value))
        if type(value) is TaggedUnion and _is_linked(cx, value):
            return Known(cx.split(value, linked.copy_part))
        if type(value) is List and isinstance(value.value, Stack) and _is_linked(cx, value):
            copy_part = Model(lambda cx, item: linked.copy_part(item))
            return self.mutable(value, lambda: Known(cx.call(prelude.copies_of, copy_part, value)))
        return None

    def of(self, value: Any) -> Structure:
        value = self.cx.usable(value)
        if method := _hook(self.cx, value, "__deepcopy__"):
            if self._is_chosen is not True:
                self.cx.refuse("Whether `__deepcopy__` is called here depends on the data.", "Copy in each branch.")
            if isinstance(value, Reference):
                self.cx.refuse("A linked object has a `__deepcopy__`.", "Call a method of your own that copies it.")
            return self.mutable(value, lambda: Known(self.cx.call(method, self.memo)))
        if linked := self._of_linked(value):
            return linked
        if type(value) is List and isinstance(stack := self.cx.contents(value), Stack) and self._has_hooks(value):
            self.cx.need(NeedsConstant(stack.length))
            self.cx.refuse("The items of this list have a `__deepcopy__`.", "Copy them one by one, in a comprehension.")
        return super().of(value)

    def _has_hooks(self, value: Any) -> bool:
        if type(value) is List and isinstance(value.value, Stack):
            with ir.inside(ir.new_region()):
                return self._has_hooks(sequences.indexed(self.cx, value).item(ir.parameter(ir.INDEX)))
        return bool(_hook(self.cx, value, "__deepcopy__")) or any(map(self._has_hooks, parts_of(value)))


@model(copy.deepcopy, settles=False)
def _deepcopy(cx: Context, value: Any, /, memo: Any = None) -> Any:
    snapshot = _DeepCopy(cx, Dict({}) if memo is None else memo)
    copied = snapshot.copy(value)
    snapshot.linked.finish()
    return copied
