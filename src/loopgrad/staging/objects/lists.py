"""Lists. A list is spelled out for as long as it can be, and is otherwise a stack of columns."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NoReturn

import numpy as np

from loopgrad import ir, ops
from loopgrad.staging import prelude
from loopgrad.staging.boundary.border import Boundary, Passable, WriteBackTarget
from loopgrad.staging.boundary.changes import Change, PackedItems, RealArrays, write_elements, write_items
from loopgrad.staging.boundary.guards import Place
from loopgrad.staging.objects import conversions, layouts, packing, sequences, stacks
from loopgrad.staging.objects.bases import ContainerKind, MutableKind
from loopgrad.staging.objects.columns import Layout, element, mapped_columns
from loopgrad.staging.objects.layouts import Arrays, Columns, List, Lists, Numbers, Stack
from loopgrad.staging.objects.pools import storing
from loopgrad.staging.objects.pools.intake import Intake, is_instance
from loopgrad.staging.policy import SHORT_SEQUENCE
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.indexed import IndexedIterator
from loopgrad.staging.protocol.joiner import Builder, Column, Joiner
from loopgrad.staging.protocol.kinds import (
    Members,
    Operator,
    first_of,
    is_known,
    kind_of,
    objects_in,
    serves,
)
from loopgrad.staging.protocol.models import Model
from loopgrad.staging.protocol.snapshot import Snapshot, TreeMap
from loopgrad.staging.protocol.structure import Structure, TreeDef
from loopgrad.staging.values import dims, host, positions, views
from loopgrad.staging.values.arrays import Array, Buffer
from loopgrad.staging.values.heap import OUTSIDE, UNBOUND
from loopgrad.staging.values.objects import is_number
from loopgrad.staging.values.requests import ItemsApart, KeptIdentities, NeedsConstant, Site, Unpooled, WideInnerLists
from loopgrad.staging.values.scalars import number

# A list of up to so many arrays is taken for a few named things, and a constant list of so many numbers for a table.
FEW_ARRAYS, FEW_NUMBERS = 4, 16
UNEVEN = (
    "The length of this list depends on the data, but its items are not all of one kind.",
    "Keep only numbers, only arrays of one rank, or only tuples of those in it.",
)


def _own_contents(cx: Context, target: List) -> stacks.Contents:
    """The contents of a list whose length is about to change."""
    contents = cx.contents(target)
    if isinstance(contents, Stack) and contents.borrowed:
        _refuse_borrowed(cx, contents, "changes the length")
    return contents


def _refuse_borrowed(cx: Context, contents: Stack, action: str) -> NoReturn:
    """The inner lists may yet become references, or objects of their own."""
    stacks.need_pooled(cx, contents)
    cx.need(KeptIdentities())
    cx.need(NeedsConstant(tuple(views.lengths_in(contents.columns[0].view))))
    cx.refuse(
        f"This {action} of a list that a library made within another, at a position that depends on the data.",
        "Make the inner lists yourself, as in `[list(row) for row in rows]`.",
    )


def _with_room_for(cx: Context, target: List, item: Any) -> stacks.Contents:
    """The contents, spelled out again if they are a stack of known length that cannot hold the item."""
    contents = cx.contents(target)
    if not isinstance(contents, Stack) or not isinstance(contents.length, int) or contents.borrowed:
        return contents
    if stacks.uniform_layout(cx, contents, item) is None:
        cx.store(target, tuple(sequences.items_of(cx, target)))
    return target.value


def setitem(cx: Context, target: List, key: Any, value: Any) -> None:
    if type(key) is slice or value is UNBOUND:
        return _splice(cx, target, key, value)
    contents = _with_room_for(cx, target, value) if is_known(key) else cx.contents(target)
    length = contents.length if isinstance(contents, Stack) else len(contents)
    position = sequences.position_in(cx, target, key, length, "assignment ")
    if isinstance(contents, tuple) and isinstance(position, int):
        return cx.store(target, (*contents[:position], value, *contents[position + 1 :]))
    if isinstance(contents, Stack) and type(value) is Array and _is_same_view(contents.item(position), value):
        return None
    layout = (stacks.uniform_layout if isinstance(contents, tuple) else stacks.layout_of_all)(cx, contents, value)
    if layout is None:
        stacks.need_pooled(cx, contents, value)
    if isinstance(contents, tuple) and (layout is None or (layout.has_identity and cx.granted(KeptIdentities()))):
        return sequences.one_of(cx, position, range(len(contents)), lambda k: setitem(cx, target, k, value))  # type: ignore[arg-type]
    if layout is None:
        return cx.split(value, lambda option: _store(cx, target, position, option))
    _store(cx, target, position, value)


def _is_same_view(item: Any, array: Array) -> bool:
    """Whether an assignment puts an item back where it is, as `items[i] += x` does."""
    return type(item) is Array and item.buffer is array.buffer and item.view == array.view


def _store(cx: Context, target: List, position: ir.Dim, value: Any) -> None:
    contents = cx.contents(target)
    stack = stacks.as_stack(cx, contents, value, at=position)
    if isinstance(contents, Stack) and contents.borrowed and (stack is not contents or stack.layout.has_identity):
        if is_number(value):
            cx.need(WideInnerLists())
        _own_contents(cx, target)
    stack = stacks.with_item(cx, stack, position, value)
    if stack is not contents:
        cx.store(target, stack)


def _splice(cx: Context, target: List, key: Any, value: Any) -> None:
    """Assignment to a slice, and `del`."""
    new = () if value is UNBOUND else cx.contents(sequences.as_list(cx, value))
    contents = _own_contents(cx, target)
    if isinstance(contents, tuple) and isinstance(new, tuple) and is_known(key):
        items = list(contents)
        cx.evaluated(*((operator.delitem, items, key) if value is UNBOUND else (operator.setitem, items, key, new)))
        cx.store(target, tuple(items))
    elif type(key) is not slice:
        pop(cx, target, key)
    elif key.step is None:
        cx.store(target, cx.contents(cx.call(prelude.spliced, target, key.start, key.stop, List(new))))
    else:
        cx.need(NeedsConstant((key, sequences.indexed(cx, target).length())))
        cx.refuse("Assigning to a slice with a step needs a list of known length.", "Use an array, or a loop.")


def append(cx: Context, target: List, item: Any) -> None:
    _with_room_for(cx, target, item)
    contents = _own_contents(cx, target)
    if isinstance(contents, tuple):
        cx.store(target, (*contents, item))
    elif stacks.layout_of(cx, item) is None:
        stacks.need_pooled(cx, contents, item)
        cx.split(item, lambda option: cx.store(target, stacks.appended(cx, contents, option)))
    else:
        cx.store(target, stacks.appended(cx, contents, item))


def extend(cx: Context, target: List, items: Any) -> None:
    if not kind_of(cx.usable(items)).is_sequence:
        # What gives its items one by one may look at the list in between.
        return cx.call(prelude.append_each, target, items)
    contents, more = _own_contents(cx, target), sequences.as_list(cx, items)
    if contents == ():
        cx.store(target, more.value)
    elif isinstance(contents, tuple) and isinstance(more.value, tuple):
        cx.store(target, contents + more.value)
    else:
        cx.call(prelude.append_each, target, more)


def pop(cx: Context, target: List, index: Any = -1) -> Any:
    contents = _own_contents(cx, target)
    length = sequences.indexed(cx, target).length()
    host.require(length > 0, IndexError, "pop from empty list")
    is_last = is_known(index) and index == -1
    position = ir.as_dim(length - 1) if is_last else positions.position(index, length, "pop index out of range")
    if isinstance(contents, tuple) and isinstance(position, int):
        cx.store(target, contents[:position] + contents[position + 1 :])
        return contents[position]
    stack = stacks.as_stack(cx, contents, at=position)
    item, shorter = stacks.item_at(cx, stack, position), dims.greatest(length - 1, 0)
    if is_last:
        cx.store(target, stacks.truncated(cx, stack, shorter))
    else:
        kept = ops.iota(shorter)
        cx.store(target, stacks.gathered(cx, stack, ops.select(kept < position, kept, kept + 1)))
    return item


def insert(cx: Context, target: List, index: Any, item: Any) -> None:
    _splice(cx, target, slice(index, index), (item,))


def _clear(cx: Context, target: List) -> None:
    _own_contents(cx, target)
    cx.store(target, ())


def _reverse(cx: Context, target: List) -> None:
    _own_contents(cx, target)
    cx.store(target, sequences.getitem(cx, target, slice(None, None, -1)).value)


def _sort(cx: Context, target: List, **options: Any) -> None:
    _own_contents(cx, target)
    cx.store(target, cx.contents(cx.call(sorted, target, **options)))


def permuted(cx: Context, items: List, order: Array) -> List:
    contents = cx.contents(items)
    picks = order.read()
    if isinstance(contents, tuple) and picks.is_const:
        return List(tuple(contents[k] for k in picks.const))
    if isinstance(contents, tuple) and stacks.uniform_layout(cx, contents) is None:
        stacks.need_pooled(cx, contents)
        return List(tuple(sequences.getitem(cx, items, number(element(order, k), False)) for k in range(len(contents))))
    return List(stacks.gathered(cx, stacks.as_stack(cx, contents), picks))


def _keep_identities(snapshot: Snapshot, stack: Stack) -> None:
    """Items that leave as copies have to be references instead, if one may occur twice or be the caller's own."""
    heap, buffer = snapshot.cx.heap, stack.columns[0].buffer
    others = [each for each in heap.aliases(buffer) if type(each) is not Buffer]
    if buffer in heap.aliases(buffer) or any(heap.born(each) == OUTSIDE for each in others):
        stacks.need_pooled(snapshot.cx, stack)


@dataclass(frozen=True)
class _ListDef(TreeDef):
    is_mutable = True

    def staged(self, parts: Sequence[Any]) -> List:
        return List(tuple(parts))

    def real(self, parts: Sequence[Any]) -> list[Any]:
        return list(parts)


@serves(List)
class ListKind(MutableKind, ContainerKind, Passable):
    is_complete = is_sequence = True
    methods: ClassVar = {
        "append": Model(append),
        "extend": Model(extend),
        "pop": Model(pop),
        "insert": Model(insert),
        "clear": Model(_clear),
        "reverse": Model(_reverse),
        "sort": Model(_sort),
        "copy": list,
        "index": prelude.index,
        "count": prelude.count,
        "remove": prelude.remove,
    }

    def settled(self, value: List, settle: Callable[[Any], Any]) -> List:
        if type(value.value) is tuple and len(value.value) <= SHORT_SEQUENCE:
            settle(tuple(item for item in value.value if item is not value))
        return value

    def is_same(self, cx: Context, value: List, other: Any) -> bool:
        inner = [each.value for each in (value, other) if type(each) is List and getattr(each.value, "borrowed", False)]
        if inner and type(other) is List:
            _refuse_borrowed(cx, inner[0], "asks for the identity")
        return False

    def getitem(self, cx: Context, owner: List, key: Any) -> Any:
        return sequences.getitem(cx, owner, key)

    def setitem(self, cx: Context, owner: List, key: Any, value: Any) -> None:
        setitem(cx, owner, key, value)

    def binary(self, cx: Context, op: Operator, left: Any, right: Any) -> Any:
        if op is operator.mul:
            return sequences.repeated(cx, *((right, left) if type(right) is List else (left, right)))
        if type(left) is not type(right):
            return NotImplemented
        if op in operations.COMPARISONS:
            return cx.call(prelude.compare_sequences, op, left, right)
        return self.inplace(cx, op, sequences.as_list(cx, left), right)

    def inplace(self, cx: Context, op: Operator, left: List, right: Any) -> Any:
        if op is operator.add:
            extend(cx, left, right)
        elif op is operator.mul:
            _own_contents(cx, left)
            cx.store(left, sequences.repeated(cx, left, right).value)
        else:
            return NotImplemented
        return left

    def indexed(self, cx: Context, value: List) -> IndexedIterator:
        return sequences.Items(cx, value)

    def adopted(self, cx: Context, value: List) -> Any:
        contents = cx.contents(value)
        return conversions.as_array(cx, contents) if isinstance(contents, Stack) else list(map(cx.usable, contents))

    def is_array_like(self, cx: Context, value: List) -> bool:
        contents = cx.contents(value)
        if isinstance(contents, Stack):
            layout = contents.layout
            return isinstance(layout.inner if isinstance(layout, Lists) else layout, Numbers)
        return bool(contents) and all(map(is_number, contents))

    def join_contents(self, join: Joiner, column: Column) -> Builder:
        if all(type(each) is tuple for each in column.values()) and len(set(map(len, column.values()))) == 1:
            return join.value(column)
        alike = stacks.made_alike(join, column)
        if alike is None:
            return join.conflict(*UNEVEN, objects_in(*column.values()))
        model = first_of(alike)
        if conflict := join.refers_to(model.layout.referents()):
            return conflict
        join.note(model.signature())
        columns = {edge: stack.columns for edge, stack in alike.items()}
        return join.parts(columns, lambda joined: model.rebuilt([tuple(joined)]), join.arrays)

    def growing_axes(self, box: List) -> tuple[int, ...] | None:
        return (0,) if type(box.value) is Stack else None

    def members(self, value: List) -> Members | None:
        return Members(_ListDef(list), value.value) if type(value.value) is tuple else None

    def varying_build(self, value: List) -> ir.Dim | None:
        return value.value.length if type(value.value) is Stack else None

    def flatten_contents(self, snapshot: Snapshot, value: List) -> Structure:
        contents = snapshot.cx.contents(value)
        if isinstance(contents, Stack):
            if snapshot.is_handed_over and contents.layout.has_identity:
                _keep_identities(snapshot, contents)
            holds_lists = contents.borrowed or (isinstance(contents.layout, Lists) and value.born != OUTSIDE)
            if snapshot.is_handed_over and holds_lists and _is_from_outside(snapshot.cx, contents):
                stacks.need_pooled(snapshot.cx, contents)
            leaves = tuple(snapshot.leaf(column.read()) for column in contents.columns)
            return Columns(layouts.described(snapshot, contents.layout), leaves)
        return snapshot.group(Members(_ListDef(list), contents))

    def mapped(self, change: TreeMap, value: List) -> List:
        stack = change.cx.contents(value)
        if not isinstance(stack, Stack):
            return super().mapped(change, value)
        columns = mapped_columns(change, stack.layout, stack.columns)
        return List(replace(stack, layout=layouts.mapped_layout(change, stack.layout), columns=columns, borrowed=False))

    def layout(self, cx: Context, value: List) -> Any:
        inner = stacks.layout_of_all(cx, cx.contents(value))
        return inner and Lists.of(stacks.open_to_writes(cx, inner), ragged=False)

    def accepts(self, thing: Any) -> bool:
        return type(thing) is list

    def load(self, boundary: Boundary, thing: list[Any], place: Place) -> Any:
        heap, site = boundary.cx.heap, Site((None, place.key))
        if storing.is_pooled(boundary.cx, site):
            return Intake.of(boundary).root([thing], f"({place.code},)", place).item(0)
        staged = List(UNBOUND, OUTSIDE)
        boundary.adopt(thing, place, staged)
        heap.sites[staged] = {site: None}
        # Another thread may change the list at any moment, so it is looked at only once.
        items, copied = thing[:], place._replace(code=boundary.guards.let(f"{place.code}[:]"))
        staged.value, before = _contents(boundary, items, copied)
        boundary.write_back(staged, place._replace(code=before), self)
        return staged

    def has_changed(self, boundary: Boundary, target: WriteBackTarget) -> bool:
        return super().has_changed(boundary, target) or _has_written_columns(boundary, target)

    def change(self, snapshot: Snapshot, target: WriteBackTarget) -> Change:
        layout = target.first.layout if _is_packed(target) else None
        if layout and layout.has_identity and target.location.value is not target.first:
            snapshot.cx.need(ItemsApart(target.key))
        write = functools.partial(_write_packed, layout) if layout else write_items
        return Change(target.position, self.flatten_contents(snapshot, target.location), write, target.before())

    def arrays(self, boundary: Boundary, target: WriteBackTarget) -> RealArrays | None:
        if not (type(target.first) is Stack and isinstance(target.first.layout, Arrays)):
            return None
        buffers = [column.buffer for column in target.first.columns]
        return RealArrays(buffers, f"*{boundary.guards.objects[target.position]}", boundary.objects[target.position])

    def packed(self, boundary: Boundary, target: WriteBackTarget) -> PackedItems | None:
        if not _is_packed(target):
            return None
        items = boundary.objects[target.position] if target.first.layout.has_identity else ()
        buffers = [column.buffer for column in target.first.columns]
        return PackedItems(buffers, items, boundary.guards.objects[target.position], ItemsApart(target.key))


def _contents(boundary: Boundary, items: list[Any], place: Place) -> tuple[stacks.Contents, str]:
    """What a caller's list holds, and code for what it is to be compared with afterwards."""
    cx, site = boundary.cx, Site((None, place.key), "items")
    if not storing.is_pooled(cx, site) and (packed := _packed(boundary, items, place)):
        for column in packed[0].columns if isinstance(packed[0].layout, Lists) else ():
            cx.heap.sites[column.buffer] = {site: None}
        return packed
    kinds = {type(item): item for item in items}
    is_linked = any(kind is list or is_instance(item) for kind, item in kinds.items()) or _holds_objects(kinds)
    is_wanted = storing.is_pooled(cx, site) or any(storing.is_pooled(cx, Site(kind)) for kind in kinds)
    is_long = len(items) > sequences.LONGEST_SPELLED_OUT and not (place.is_constant and cx.bake)
    if is_linked and (is_wanted or is_long) and not any(cx.granted(Unpooled(key)) for key in (site.pool, *kinds)):
        return Intake.of(boundary).root(items, place.code, place), place.code
    contents = boundary.items(items, place)
    for each in (each for each in contents if type(each) is List):
        cx.heap.sites[each] = {site: None}
    return contents, place.code


def _holds_objects(kinds: dict[type, Any]) -> bool:
    return any(isinstance(item, tuple) and any(map(is_instance, item)) for item in kinds.values())


def _packed(boundary: Boundary, items: list[Any], place: Place) -> tuple[Stack, str] | None:
    """A caller's list as inputs of any length, and their code, unless it is better taken item by item."""
    cx, inputs, guards, apart = boundary.cx, boundary.inputs, boundary.guards, ItemsApart(place.key)
    widens = cx.granted(WideInnerLists())
    packed = None if cx.granted(apart) else packing.pack(items, widens)
    if packed is None or (
        type(items[0]) is np.ndarray and len(items) <= FEW_ARRAYS and inputs.stays(len(items), place)
    ):
        return None
    if place.is_constant and (cx.bake or (len(items) <= FEW_NUMBERS and inputs.stays(repr(items), place))):
        return None
    layout = packed[0]
    code = guards.let(f"{guards.name(packing.columns_in)}({guards.name(layout)}, {place.code}, {widens})")
    guards.require(code)
    columns = [inputs.column(each, place.within(f"{code}[{k}]", k), apart) for k, each in enumerate(packed[1])]
    return Stack(layout, tuple(columns), is_filled=True), code


def _is_from_outside(cx: Context, stack: Stack) -> bool:
    buffer = stack.columns[0].buffer
    return any(cx.heap.born(each) == OUTSIDE for each in (buffer, *cx.heap.aliases(buffer)))


def _is_packed(target: WriteBackTarget) -> bool:
    """A list of linked objects is a stack too, but its items are the caller's own."""
    return type(target.first) is Stack and target.first.is_filled


def _has_written_columns(boundary: Boundary, target: WriteBackTarget) -> bool:
    first = target.first
    return type(first) is Stack and any(each.buffer.value not in boundary.graph.inputs for each in first.columns)


def _write_packed(layout: Layout, real: list[Any], items: list[Any], columns: list[np.ndarray]) -> None:
    """Mutable items stay the objects that they are."""
    before = layout.unpack(iter(columns))
    if not layout.has_identity:
        return write_items(real, items, before)
    for item, new, old in zip(real, items, before, strict=False):
        (write_elements if isinstance(layout, Arrays) else write_items)(item, new, old)
