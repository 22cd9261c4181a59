"""Numbers and arrays as kinds of staged value, and NumPy's functions as models."""

from __future__ import annotations

import functools
import operator
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from loopgrad import ir
from loopgrad.library.numpy import attributes, indexing, operands, operators, overrides, registry
from loopgrad.library.numpy.watching import watched
from loopgrad.staging.boundary.border import Boundary, Passable, WriteBackTarget
from loopgrad.staging.boundary.changes import ArrayWriter, Change, RealArrays
from loopgrad.staging.boundary.guards import Place
from loopgrad.staging.boundary.inputs import is_supported
from loopgrad.staging.objects.layouts import Arrays, List, Numbers, Stack, Views
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.indexed import IndexedIterator
from loopgrad.staging.protocol.joiner import Builder, Column, Joiner
from loopgrad.staging.protocol.kinds import Call, Kind, Operator, kind_of, parts_of, serves
from loopgrad.staging.protocol.models import Intrinsic, model, model_finder
from loopgrad.staging.protocol.snapshot import Snapshot, TreeMap
from loopgrad.staging.protocol.structure import Elements, Known, Number, Structure
from loopgrad.staging.values import dims, host, scalars, views
from loopgrad.staging.values.arrays import Array, Buffer, Scalar
from loopgrad.staging.values.dims import Flag
from loopgrad.staging.values.heap import UNBOUND
from loopgrad.staging.values.objects import NUMBERS
from loopgrad.staging.values.requests import Restored, Site
from loopgrad.staging.values.scalars import as_scalar, number


class _Numeric(Kind):
    priority = 1
    is_complete = is_numeric = True

    def python_type(self, value: Any) -> type:
        return attributes.python_type(value)

    def type_name(self, value: Any) -> str:
        return scalars.type_name(value)

    def instance_of(self, value: Any, classes: Any) -> Any:
        return attributes.instance_of(value, classes)

    def attribute(self, cx: Context, owner: Any, name: str) -> Any:
        return cx.own(attributes.attribute(owner, name))

    def set_attribute(self, cx: Context, owner: Any, name: str, value: Any) -> None:
        operations.settle(cx, lambda new: attributes.set_attribute(owner, name, new), value)

    def length(self, cx: Context, value: Any) -> Any:
        return attributes.length(value)

    def truth(self, cx: Context, value: Any) -> Flag:
        return scalars.truth(value)

    def getitem(self, cx: Context, owner: Any, key: Any) -> Any:
        return indexing.getitem(owner, key)

    def unary(self, cx: Context, op: Operator, value: Any) -> Any:
        return operators.unary(op, value)

    def binary(self, cx: Context, op: Operator, left: Any, right: Any) -> Any:
        if op in operators.UFUNCS and overrides.is_taken_over(left, right):
            return call_library(cx, operators.UFUNCS[op], left, right)
        if overrides.is_numpys(left) and operations.special(cx, right, "__array__"):
            right = cx.adopt(right)
        return watched(cx, op, (left, right), operators.binary(op, left, right))

    def gives_way(self, cx: Context, value: Any, other: Any) -> bool:
        return not overrides.is_numpys(value) or overrides.gives_way(cx, value, other)


@serves(Scalar, *NUMBERS)
class NumberKind(_Numeric):
    def is_known(self, value: Any) -> bool:
        return type(value) is not Scalar

    is_constant = is_known

    def signature(self, join: Joiner, value: Any) -> Hashable:
        return "number", as_scalar(value).dtype

    def join(self, join: Joiner, column: Column) -> Builder:
        return join.numbers(column)

    def flatten(self, snapshot: Snapshot, value: Any) -> Structure:
        if self.is_known(value) and not snapshot.lift_numbers:
            return Known(value)
        scalar = as_scalar(value)
        position = snapshot.leaf(scalar.value)
        return Number(
            position, *(f if isinstance(f, bool) else snapshot.leaf(f) for f in (scalar.python, scalar.widened))
        )

    def mapped(self, change: TreeMap, value: Any) -> Any:
        scalar = as_scalar(value)
        new = change.leaf(scalar.value)
        if not isinstance(new, ir.Value):
            return new
        return Array.new(new) if new.shape else number(new, scalar.python, not change.is_derivative and scalar.widened)

    def layout(self, cx: Context, value: Any) -> Any:
        scalar = as_scalar(value)
        return Numbers(scalar.dtype, *(f if isinstance(f, bool) else None for f in (scalar.python, scalar.widened)))


class Rows(IndexedIterator):
    def __init__(self, array: Array) -> None:
        host.require(array.ndim > 0, TypeError, "iteration over a 0-d array")
        self.array = array

    def length(self) -> ir.Dim:
        return self.array.shape[0]

    def item(self, position: ir.Dim) -> Any:
        return operands.row(self.array, position)


@serves(Array)
class ArrayKind(_Numeric, Passable):
    is_sequence = True
    # Each array in a tagged union multiplies the code.
    most_options = 5

    def identity(self, value: Array) -> Buffer:
        return value.buffer

    def is_same(self, cx: Context, left: Array, right: Any) -> Flag:
        """Each view is an object of its own, but for those by which a list or a pool gives its items."""
        if type(right) is not Array or left.buffer is not right.buffer or left.ndim != right.ndim:
            return False
        if (left.is_whole_view or right.is_whole_view) and not (left.view or right.view):
            return cx.is_one_object(left, right)
        if not (left.view and right.view) or (left.origin and right.origin):
            return not (left.view or right.view)
        is_alike = views.skeleton(left.view) is not None and views.skeleton(left.view) == views.skeleton(right.view)
        places = (views.lengths_in(each.view) for each in (left, right))
        coincide = dims.all_of(*map(dims.equal, *places)) if is_alike else dims.same_shape(left.shape, right.shape)
        if is_alike and views.is_item(left.view):
            return coincide
        why = "Whether these two views are the same object is not known to compiled code."
        host.insist(dims.negated(coincide), why, "Compare their positions instead.")
        return False

    def setitem(self, cx: Context, owner: Array, key: Any, value: Any) -> None:
        if value is UNBOUND:
            cx.throw(ValueError, ("cannot delete array elements",))
        operations.settle(cx, lambda new: indexing.setitem(owner, key, new), value)

    def contains(self, cx: Context, container: Array, item: Any) -> Any:
        return operations.settle(cx, lambda each: operators.contains(container, each), item)

    def binary(self, cx: Context, op: Operator, left: Any, right: Any) -> Any:
        result = super().binary(cx, op, left, right)
        if result is NotImplemented and op in (operator.eq, operator.ne):
            cx.refuse("An array is compared here with something that is not numbers.", "Use `is`, or `isinstance`.")
        return result

    def inplace(self, cx: Context, op: Operator, left: Array, right: Any) -> Any:
        if op in operators.UFUNCS and overrides.is_taken_over(left, right):
            return call_library(cx, operators.UFUNCS[op], left, right, out=(left,))
        return watched(cx, op, (left, right), operators.inplace(op, left, right))

    def indexed(self, cx: Context, value: Array) -> IndexedIterator:
        return Rows(value)

    def signature(self, join: Joiner, value: Array) -> Hashable:
        identity = join.identity(value.buffer)
        return Array, value.dtype, value.ndim, identity and (identity, views.skeleton(value.view))

    def join(self, join: Joiner, column: Column) -> Builder:
        return join.arrays(column)

    def flatten(self, snapshot: Snapshot, value: Array) -> Structure:
        key = (value.buffer, value.view) if value.view else value.buffer
        return snapshot.mutable(key, lambda: snapshot.elements(value))

    def mapped(self, change: TreeMap, value: Array) -> Any:
        new = change.leaf(value.read())
        if not isinstance(new, ir.Value):
            return new
        if new.ndim == value.ndim:
            return Array.new(new, value.order)
        return Array.new(new) if new.shape else number(new, python=False)

    def layout(self, cx: Context, value: Array) -> Any:
        if value.buffer in cx.heap.pool_of and views.skeleton(value.view):
            return Views.of(value.buffer, value.view)
        return Arrays(value.dtype, tuple(n if isinstance(n, int) else None for n in value.shape))

    def accepts(self, thing: Any) -> bool:
        return type(thing) is np.ndarray and is_supported(thing.dtype)

    def load(self, boundary: Boundary, thing: np.ndarray, place: Place) -> Array:
        staged = Array(boundary.inputs.buffer(thing, place))
        boundary.adopt(thing, place, staged, staged.buffer)
        boundary.cx.heap.sites[staged.buffer] = {Site(np.ndarray, place.key): None}
        boundary.write_back(staged.buffer, place, self)
        writer = ArrayWriter(staged.dtype, thing.flags.c_contiguous and thing.dtype.isnative)
        target = boundary.targets[staged.buffer]
        before = functools.cache(lambda: boundary.keep(boundary.inputs.copies(staged.buffer, writer, place)))
        boundary.targets[staged.buffer] = target._replace(name=writer, before=before)
        return staged

    def has_changed(self, boundary: Boundary, target: WriteBackTarget) -> bool:
        return super().has_changed(boundary, target) or boundary.cx.granted(Restored(target.key))

    def change(self, snapshot: Snapshot, target: WriteBackTarget) -> Change:
        return Change(
            target.position, Elements(snapshot.leaf(Array(target.location).read()), "C"), target.name, target.before()
        )

    def arrays(self, boundary: Boundary, target: WriteBackTarget) -> RealArrays:
        position = target.position
        return RealArrays([target.location], boundary.guards.objects[position], [boundary.objects[position]])


def call_library(cx: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that is in the registry, whatever other model it may have."""
    implementation: Any = registry.lookup(function)

    def settled(positional: tuple[Any, ...], keywords: tuple[Any, ...]) -> Any:
        call = Call(function, positional, dict(zip(kwargs, keywords, strict=True)))
        for each in positional:
            if (result := kind_of(each).array_function(cx, call)) is not NotImplemented:
                return result
        if (result := overrides.overridden(cx, call)) is not NotImplemented:
            return result
        return watched(cx, function, positional, cx.own(implementation(*positional, **call.kwargs)))

    return operations.settle(cx, settled, args, tuple(kwargs.values()))


@dataclass(frozen=True)
class _Registered(Intrinsic):
    function: Any

    def stage(self, cx: Context, /, *args: Any, **kwargs: Any) -> Any:
        return call_library(cx, self.function, *args, **kwargs)


@model_finder
def _find(function: Any) -> Intrinsic | None:
    return _Registered(function) if registry.lookup(function) else None


def _holds_objects(items: Any) -> bool:
    parts = parts_of(items) if kind_of(items).is_sequence else ()
    return items is None or isinstance(items, str) or any(map(_holds_objects, parts))


def _array_from(function: Any, cx: Context, *args: Any, **kwargs: Any) -> Any:
    """`np.array` or `np.asarray`. Of an empty list they make a vector of floats, whatever its items would have been.

    A list of ints is let keep its dtype, unless the array is being returned: two dtypes would slow every later use.
    """

    def make(*source: Any) -> Any:
        return call_library(cx, function, *source, *args[1:], **kwargs)

    if args and _holds_objects(args[0]) and cx.can_read(*args, *kwargs.values()):
        return cx.read(function, *args, **kwargs)
    args = (kind_of(args[0]).listed(cx, args[0]) or args[0], *args[1:]) if args else ()
    stack = cx.contents(args[0]) if args and type(args[0]) is List else None
    if isinstance(stack, Stack) and not (stack.is_filled or cx.bake):
        layout = stack.layout
        if not isinstance(layout, Numbers) or (layout.dtype != ir.FLOAT and cx.is_returning):
            return cx.branch(dims.equal(stack.length, 0), lambda: make([]), lambda: make(args[0]))
    return make(*args[:1])


for _function in (np.array, np.asarray):
    model(_function)(functools.partial(_array_from, _function))
