"""Lists whose length depends on the data: choosing their layout, and changing them.

An item that is read from a stack is a view of its columns. So a change to the list makes new buffers, and leaves the
old ones, which they may alias, to the views that may still exist. They may alias what was put in the list too.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from loopgrad import ir, ops
from loopgrad.staging.objects import layouts
from loopgrad.staging.objects.columns import ONLY_NONE, Layout, Unions, merged, row_view
from loopgrad.staging.objects.layouts import Arrays, Groups, List, Lists, Numbers, Stack
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.joiner import Column, Joiner
from loopgrad.staging.protocol.kinds import kind_of, objects_in, parts_of
from loopgrad.staging.values.arrays import Array, Buffer
from loopgrad.staging.values.objects import Reference, TaggedUnion
from loopgrad.staging.values.requests import NeedsConstant, WideInnerLists

Contents = Stack | tuple[Any, ...]
MIXED_ITEMS = (
    "The length of this list, or the position in it, depends on the data, but its items are not all of one kind.",
    "Keep only numbers, only arrays of one dtype and rank, or only tuples of those in it.",
)


def layout_of(cx: Context, item: Any) -> Layout | None:
    return kind_of(item).layout(cx, item)


def open_to_writes(cx: Context, inner: Layout) -> Layout:
    """An inner list cannot change its layout later, so it allows for other numbers than those that it has."""
    if cx.granted(WideInnerLists()) and inner == ONLY_NONE:
        return Unions((None,), (), (Numbers(ir.FLOAT, None, None),))
    if not isinstance(inner, Numbers):
        return inner
    widens = cx.granted(WideInnerLists()) and inner.dtype in (ir.INDEX, ir.FLOAT)
    return Numbers(ir.FLOAT, None, None) if widens else replace(inner, python=None)


def layout_of_all(cx: Context, contents: Contents, *more: Any) -> Layout | None:
    """A layout for a list's contents and some more items. It is ragged unless all the arrays have one shape."""
    is_stack = isinstance(contents, Stack)
    items = more if is_stack else (*contents, *more)  # type: ignore[misc]
    found = [contents.layout] if isinstance(contents, Stack) else []
    layout = functools.reduce(merged, [*found, *(layout_of(cx, item) for item in items)] or [None])
    if layout is None or not layout.has_identity or not items:
        return layout
    shapes = {_shapes(item) for item in items}
    if isinstance(contents, Stack) and contents.length != 0:
        shapes.add(_shapes(_any_item(contents)))
    return layout if len(shapes) == 1 else _ragged(layout)


def uniform_layout(cx: Context, contents: Contents, *more: Any) -> Layout | None:
    """The layout, unless the items are better left apart while that can be done."""
    layout = layout_of_all(cx, contents, *more)
    return layout if layout and layout.is_uniform else None


def need_pooled(cx: Context, *values: Any) -> None:
    """Ask that the objects in these values, or in these contents of lists, be references."""
    cx.need(*cx.heap.pooling(objects_in(*values)))


def _any_item(stack: Stack) -> Any:
    with ir.inside(ir.new_region()):
        return stack.item(ir.parameter(ir.INDEX))


def _shapes(item: Any) -> Any:
    if type(item) is Array:
        return item.shape
    if type(item) is List:
        contents = item.value
        if isinstance(contents, Stack):
            return contents.length, *{_shapes(_any_item(contents))}
        return len(contents), *{_shapes(each) for each in contents}
    found = kind_of(item).stored_members(item)
    return tuple(map(_shapes, found.parts if found else ()))


def _ragged(layout: Layout) -> Layout:
    if isinstance(layout, Arrays):
        return replace(layout, ragged=bool(layout.lengths))
    if isinstance(layout, Groups):
        return replace(layout, parts=tuple(map(_ragged, layout.parts)))
    return Lists.of(_ragged(layout.inner), ragged=True) if isinstance(layout, Lists) else layout


def mutable_parts(item: Any, pools: dict[Any, None] | None = None) -> Iterator[Any]:
    """With `pools`, which notes those that have been met, the pools that it leads to are among them."""
    inner: Iterable[Any] = ()
    if type(item) is Array:
        yield item.memory
    elif type(item) is TaggedUnion:
        inner = item.options
    elif type(item) is Stack:
        inner = (*item.columns, *(() if pools is None else item.layout.referents()))
    elif isinstance(item, Reference):
        inner = [item.pool] * (pools is not None)
    elif type(item) is Buffer or hasattr(item, "referents"):
        if pools is not None and item not in pools:
            pools[item] = None
            yield item
            inner = () if type(item) is Buffer else item.referents()
    else:
        if (identity := kind_of(item).identity(item)) is not None:
            yield identity
        inner = (item.value,) if type(item) is List else parts_of(item)
    for part in inner:
        yield from mutable_parts(part, pools)


def _holding(cx: Context, stack: Stack, earlier: Contents, *items: Any) -> Stack:
    """Tell the heap that a stack's new buffers hold these items and the earlier contents."""
    if not stack.layout.has_identity or stack is earlier:
        return stack
    heap = cx.heap
    old = list(mutable_parts(earlier)) if isinstance(earlier, Stack) else []
    new = list(mutable_parts(items if old else (*earlier, *items)))  # type: ignore[misc]
    repeated = any(buffer in heap.aliases(buffer) for buffer in old) or len(set(new)) < len(new)
    held = {*old, *new}
    repeated = repeated or any(part in old or not held.isdisjoint(heap.aliases(part)) for part in new)
    sources = {each: None for source in (*old, *new) for each in (source, *heap.aliases(source))}
    for column in stack.columns:
        for source in (*sources, column.buffer) if repeated else sources:
            heap.link(column.buffer, source)
        heap.derive(column.buffer, held)
    return stack


def as_stack(cx: Context, contents: Contents, *more: Any, at: Any = None) -> Stack:
    """The contents in a layout that can also hold some more items. `at` is the position that calls for it."""
    layout = layout_of_all(cx, contents, *more)
    if layout is None:
        need_pooled(cx, contents, *more)
        cx.need(NeedsConstant((at, contents.length if isinstance(contents, Stack) else None)))
        cx.refuse(*MIXED_ITEMS)
    return _holding(cx, layouts.stack_of(contents, layout), contents)


def item_at(cx: Context, stack: Stack, position: ir.Dim) -> Any:
    """The item at a position that is in range. A dict or an instance is a copy, which may alias the stack."""
    item = stack.item(position)
    if stack.layout.has_identity:
        for part in mutable_parts(item):
            if type(part) is List:
                cx.heap.sites[part] = cx.heap.sites.get(stack.columns[0].buffer, {})
            elif type(part) is not Buffer:
                cx.heap.inherit(part, stack.columns[0].buffer)
    return item


def renewed(cx: Context, stack: Stack, columns: Sequence[ir.Value], *items: Any) -> Stack:
    return _holding(cx, Stack(stack.layout, tuple(map(Array.new, columns))), stack, *items)


def appended(cx: Context, contents: Contents, item: Any) -> Stack:
    stack = as_stack(cx, contents, item)
    columns = layouts.pushed(stack.layout, [each.read() for each in stack.columns], item)
    return replace(renewed(cx, stack, columns, item), is_filled=True)


def with_item(cx: Context, stack: Stack, position: ir.Dim, item: Any) -> Stack:
    """The stack, whose layout holds the item, with that at a position. Plain numbers are written in place."""
    entries = stack.layout.entries(item, (column.shape[0] for column in stack.columns))
    pairs = list(zip(stack.columns, entries, strict=True))
    if stack.layout.has_identity:
        columns = [
            ops.append(c.read(), e.value) if e.many else ops.update(c.read(), [position], e.value) for c, e in pairs
        ]
        return renewed(cx, stack, columns, item)
    for column, entry in pairs:
        row_view(column, position).write(entry.value)
    return stack


def _is_per_item(stack: Stack) -> list[bool]:
    """For each column, whether it has a row for each item. The data of ragged arrays has not."""
    with ir.inside(ir.new_region()):
        entries = stack.layout.entries(stack.item(ir.parameter(ir.INDEX)), iter([0] * len(stack.columns)))
    return [not entry.many for entry in entries]


def truncated(cx: Context, stack: Stack, length: ir.Dim) -> Stack:
    pairs = zip(stack.columns, _is_per_item(stack), strict=True)
    return renewed(cx, stack, [ops.truncate(each.read(), length) if rows else each.read() for each, rows in pairs])


def sliced(cx: Context, stack: Stack, span: ops.Span) -> Stack:
    pairs = zip(stack.columns, _is_per_item(stack), strict=True)
    return renewed(cx, stack, [ops.read(each.read(), [span]) if rows else each.read() for each, rows in pairs])


def gathered(cx: Context, stack: Stack, positions: ir.Value) -> Stack:
    pairs = zip(stack.columns, _is_per_item(stack), strict=True)
    columns = [ops.gather(each.read(), [positions]) if rows else each.read() for each, rows in pairs]
    return renewed(cx, stack, columns)


def made_alike(join: Joiner, column: Column) -> Column | None:
    """The contents that a list has on the edges of a join, as stacks of one layout, if there is one."""
    cx, found = join.cx, {}
    for edge, contents in column.items():
        if contents != ():
            with edge.entered():
                found[edge] = layout_of_all(cx, contents)
    layout = functools.reduce(merged, found.values())
    if layout is None:
        return None
    if not layout.is_uniform and not all(isinstance(each, Stack) for each in column.values()):
        cx.need(NeedsConstant(join.causes, has_fallback=True))
    borrowed = any(isinstance(contents, Stack) and contents.borrowed for contents in column.values())
    is_filled = all(each.is_filled if isinstance(each, Stack) else each for each in column.values())
    alike = {}
    for edge in found:
        with edge.entered():
            stack = _holding(cx, layouts.stack_of(column[edge], layout), column[edge])
            alike[edge] = replace(stack, borrowed=borrowed, is_filled=is_filled)
            model = [ir.Type(each.dtype, (0, *each.shape[1:])) for each in stack.columns]
    for edge in column.keys() - found.keys():
        with edge.entered():
            alike[edge] = Stack(layout, tuple(Array.new(join.filler(type_)) for type_ in model), borrowed)
    return {edge: alike[edge] for edge in column}
