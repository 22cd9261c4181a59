"""Real objects, which stay themselves: `None`, enums, dtypes, modules, and all else that has no other kind."""

from __future__ import annotations

import operator
import sys
import types
from collections.abc import Hashable
from typing import Any

import numpy as np

from loopgrad.staging import origins
from loopgrad.staging.objects import sequences
from loopgrad.staging.objects.layouts import Knowns
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.indexed import IndexedIterator
from loopgrad.staging.protocol.joiner import Joiner
from loopgrad.staging.protocol.kinds import Call, Kind, Operator, are_constants, serves
from loopgrad.staging.protocol.models import Intrinsic, find_model
from loopgrad.staging.protocol.snapshot import Snapshot
from loopgrad.staging.protocol.structure import Known, Structure
from loopgrad.staging.values.dims import Flag
from loopgrad.staging.values.heap import UNBOUND
from loopgrad.staging.values.objects import Partial
from loopgrad.staging.values.requests import NeedsConstant


@serves(object, type(sys.float_info), type(sys.version_info))
class RealKind(Kind):
    """What is done with one that cannot change is done by CPython, while staging."""

    def is_known(self, value: Any) -> bool:
        return True

    def is_constant(self, value: Any) -> bool:
        return origins.is_immutable(value)

    def attribute(self, cx: Context, owner: Any, name: str) -> Any:
        if self.is_constant(owner) or isinstance(owner, Intrinsic):
            value = getattr(owner, name, UNBOUND)
            if isinstance(value, types.MethodType) and not (origins.is_pure(value) or find_model(value)):
                return Partial(value.__func__, (value.__self__,))
            return cx.own(value)
        if find_model(method := getattr(owner, name, None)):
            return method
        return super().attribute(cx, owner, name)

    def length(self, cx: Context, value: Any) -> Any:
        return cx.evaluated(len, value) if self.is_constant(value) else super().length(cx, value)

    def truth(self, cx: Context, value: Any) -> Flag:
        return bool(value) if self.is_constant(value) else callable(value) or super().truth(cx, value)

    def getitem(self, cx: Context, owner: Any, key: Any) -> Any:
        if are_constants(owner, key):
            return cx.evaluated(operator.getitem, owner, key)
        if self.is_constant(owner):
            cx.need(NeedsConstant(key))
        return super().getitem(cx, owner, key)

    def contains(self, cx: Context, container: Any, item: Any) -> Any:
        if are_constants(container, item):
            return cx.evaluated(operator.contains, container, item)
        return super().contains(cx, container, item)

    def unary(self, cx: Context, op: Operator, value: Any) -> Any:
        return cx.evaluated(op, value) if self.is_constant(value) else super().unary(cx, op, value)

    def binary(self, cx: Context, op: Operator, left: Any, right: Any) -> Any:
        return cx.own(cx.evaluated(op, left, right)) if are_constants(left, right) else NotImplemented

    def is_callable(self, cx: Context, value: Any) -> bool:
        return callable(value) or isinstance(value, Intrinsic)

    def real_function(self, value: Any) -> Any:
        return value

    def forward(self, cx: Context, call: Call) -> Call | None:
        """A function that has Python source is translated, and then staged from that."""
        if not callable(call.function):
            return super().forward(cx, call)
        is_dispatcher = type(call.function) is type(np.sum)
        translated = cx.held(call.function.__wrapped__ if is_dispatcher else call.function)
        return None if translated is call.function else call._replace(function=translated)

    def has_positions(self, value: Any) -> bool:
        return self.is_sequence or isinstance(value, (tuple, frozenset))

    def indexed(self, cx: Context, value: Any) -> IndexedIterator:
        return sequences.Items(cx, tuple(value))

    def adopted(self, cx: Context, value: Any) -> Any:
        return cx.own(value) if type(value) is np.ndarray else value

    def signature(self, join: Joiner, value: Any) -> Hashable:
        is_by_value = isinstance(value, (str, bytes, range, frozenset))
        return (id(type(value)), value) if is_by_value else id(value)

    def flatten(self, snapshot: Snapshot, value: Any) -> Structure:
        snapshot.may_change |= not (isinstance(value, origins.IMMUTABLE) or callable(value))
        return Known(value)

    def layout(self, cx: Context, value: Any) -> Any:
        return Knowns((value,)) if value is None or type(value) is str else None


@serves(types.ModuleType)
class ModuleKind(RealKind):
    def attribute(self, cx: Context, owner: types.ModuleType, name: str) -> Any:
        """Asking a module for a name that it lacks may import it."""
        found = getattr(owner, name, UNBOUND)
        return cx.variable(vars(owner), name).value if found is UNBOUND or name in vars(owner) else cx.held(found)

    def set_attribute(self, cx: Context, owner: types.ModuleType, name: str, value: Any) -> None:
        cx.store(cx.variable(vars(owner), name), value)
