"""Lists whose length depends on the data: choosing their layout, and changing them.

An item that is read from a stack is a view of its columns. So a change to the list makes new buffers, and leaves the
old ones, as their partners, to the views that may still exist. What was put in the list is a partner too.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from loopgrad import ir, ops
from loopgrad.library import numpy as npa
from loopgrad.library.numpy import Array
from loopgrad.staging.control import kinds
from loopgrad.staging.control.slots import Sample, filler
from loopgrad.staging.objects import layouts
from loopgrad.staging.objects.layouts import Arrays, Groups, Knowns, Layout, Lists, Numbers, Optionals, Stack
from loopgrad.staging.values.objects import Choice, Dict, Instance, List, is_number

if TYPE_CHECKING:
    from loopgrad.staging.interpreter.stager import Stager

Contents = Stack | tuple[Any, ...]
MIXED_ITEMS = (
    "The length of this list, or the position in it, depends on the data, but its items are not all of one kind.",
    "Keep only numbers, only arrays of one dtype and rank, or only tuples of those in it.",
)


def _flag(flag: Any) -> bool | None:
    return flag if isinstance(flag, bool) else None


def layout_of(stager: Stager, item: Any) -> Layout | None:
    if is_number(item):
        scalar = npa.as_scalar(item)
        return Numbers(scalar.dtype, _flag(scalar.python), _flag(scalar.widened))
    if type(item) is Array:
        return Arrays(item.dtype, tuple(n if isinstance(n, int) else None for n in item.shape))
    options = item.options if type(item) is Choice else (item,)
    if all(option is None or type(option) is str for option in options):
        return Knowns(options)
    if len(options) == 2 and any(option is None for option in options):
        return Optionals.of(layout_of(stager, options[options[0] is None]))
    if type(item) is List:
        inner = layout_of_all(stager, stager.contents(item))
        return inner and Lists.of(_open_to_writes(stager, inner), ragged=False)
    is_plain_dict = type(item) is Dict and item.python_type is dict and type(item.value) is dict
    if is_plain_dict or isinstance(item, (tuple, Instance)):
        names, values = layouts.members(item)
        parts = tuple(layout_of(stager, value) for value in values)
        python_type = type(item) if names is None else item.python_type
        return Groups(python_type, names, parts) if parts and None not in parts else None  # type: ignore[arg-type]
    return None


def _open_to_writes(stager: Stager, inner: Layout) -> Layout:
    """An inner list cannot change its layout later, so it allows for other numbers than those that it has."""
    if stager.hints.floats_in_inner_lists and inner == layouts.ONLY_NONE:
        return Optionals(Numbers(ir.FLOAT, None, None))
    if not isinstance(inner, Numbers):
        return inner
    widens = stager.hints.floats_in_inner_lists and inner.dtype in (ir.INDEX, ir.FLOAT)
    return Numbers(ir.FLOAT, None, None) if widens else replace(inner, python=None)


def layout_of_all(stager: Stager, contents: Contents, *more: Any) -> Layout | None:
    """A layout for a list's contents and some more items. It is ragged unless all the arrays have one shape."""
    is_stack = isinstance(contents, Stack)
    items = more if is_stack else (*contents, *more)  # type: ignore[misc]
    found = [contents.layout] if isinstance(contents, Stack) else []
    layout = functools.reduce(layouts.merged, [*found, *(layout_of(stager, item) for item in items)] or [None])
    if layout is None or not layout.has_identity or not items:
        return layout
    shapes = {_shapes(item) for item in items}
    if isinstance(contents, Stack) and contents.length != 0:
        shapes.add(_shapes(_any_item(contents)))
    return layout if len(shapes) == 1 else _ragged(layout)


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
    return tuple(map(_shapes, layouts.members(item)[1])) if isinstance(item, (tuple, Dict, Instance)) else None


def _ragged(layout: Layout) -> Layout:
    if isinstance(layout, Arrays):
        return replace(layout, ragged=bool(layout.lengths))
    if isinstance(layout, Groups):
        return replace(layout, parts=tuple(map(_ragged, layout.parts)))
    return Lists.of(_ragged(layout.inner), ragged=True) if isinstance(layout, Lists) else layout


def mutable_parts(item: Any) -> Iterator[Any]:
    if type(item) is Array:
        yield kinds.memory_of(item)
    elif type(item) is Choice:
        yield from mutable_parts(item.options)
    elif isinstance(item, Stack):
        yield from (column.buffer for column in item.columns)
    elif type(item) is List:
        yield item
        yield from mutable_parts(item.value)
    elif isinstance(item, (tuple, Dict, Instance)):
        if not isinstance(item, tuple):
            yield item
        for member in layouts.members(item)[1]:
            yield from mutable_parts(member)


def _holding(stager: Stager, stack: Stack, earlier: Contents, *items: Any) -> Stack:
    """Tell the heap that a stack's new buffers hold these items and the earlier contents."""
    if not stack.layout.has_identity or stack is earlier:
        return stack
    heap = stager.heap
    old = list(mutable_parts(earlier)) if isinstance(earlier, Stack) else []
    new = list(mutable_parts(items if old else (*earlier, *items)))  # type: ignore[misc]
    repeated = any(buffer in heap.partners(buffer) for buffer in old) or len(set(new)) < len(new)
    held = {*old, *new}
    repeated = repeated or any(part in old or not held.isdisjoint(heap.partners(part)) for part in new)
    sources = {each: None for source in (*old, *new) for each in (source, *heap.partners(source))}
    for column in stack.columns:
        for source in (*sources, column.buffer) if repeated else sources:
            heap.link(column.buffer, source)
    return stack


def as_stack(stager: Stager, contents: Contents, *more: Any) -> Stack:
    """The contents in a layout that can also hold some more items."""
    layout = layout_of_all(stager, contents, *more)
    if layout is None:
        stager.refuse(*MIXED_ITEMS)
    return _holding(stager, layouts.stack_of(contents, layout), contents)


def item_at(stager: Stager, stack: Stack, position: ir.Dim) -> Any:
    """The item at a position that is in range. A dict or an instance is a copy, and so a partner of the stack."""
    item = stack.item(position)
    if stack.layout.has_identity:
        for part in mutable_parts(item):
            if isinstance(part, (Dict, Instance)):
                stager.heap.inherit(part, stack.columns[0].buffer)
    return item


def renewed(stager: Stager, stack: Stack, columns: Sequence[ir.Value], *items: Any) -> Stack:
    return _holding(stager, Stack(stack.layout, tuple(map(Array.new, columns))), stack, *items)


def appended(stager: Stager, contents: Contents, item: Any) -> Stack:
    stack = as_stack(stager, contents, item)
    columns = layouts.pushed(stack.layout, [each.read() for each in stack.columns], item)
    return replace(renewed(stager, stack, columns, item), is_filled=True)


def with_item(stager: Stager, stack: Stack, position: ir.Dim, item: Any) -> Stack:
    """The stack, whose layout holds the item, with that at a position. Plain numbers are written in place."""
    entries = stack.layout.entries(item, (column.shape[0] for column in stack.columns))
    pairs = list(zip(stack.columns, entries, strict=True))
    if stack.layout.has_identity:
        columns = [
            ops.append(c.read(), e.value) if e.many else ops.update(c.read(), [position], e.value) for c, e in pairs
        ]
        return renewed(stager, stack, columns, item)
    for column, entry in pairs:
        layouts.row_view(column, position).write(entry.value)
    return stack


def _is_per_item(stack: Stack) -> list[bool]:
    """For each column, whether it has a row for each item. The data of ragged arrays has not."""
    with ir.inside(ir.new_region()):
        entries = stack.layout.entries(stack.item(ir.parameter(ir.INDEX)), iter([0] * len(stack.columns)))
    return [not entry.many for entry in entries]


def truncated(stager: Stager, stack: Stack, length: ir.Dim) -> Stack:
    pairs = zip(stack.columns, _is_per_item(stack), strict=True)
    return renewed(stager, stack, [ops.truncate(each.read(), length) if rows else each.read() for each, rows in pairs])


def sliced(stager: Stager, stack: Stack, span: ops.Span) -> Stack:
    pairs = zip(stack.columns, _is_per_item(stack), strict=True)
    return renewed(stager, stack, [ops.read(each.read(), [span]) if rows else each.read() for each, rows in pairs])


def gathered(stager: Stager, stack: Stack, positions: ir.Value) -> Stack:
    pairs = zip(stack.columns, _is_per_item(stack), strict=True)
    columns = [ops.gather(each.read(), [positions]) if rows else each.read() for each, rows in pairs]
    return renewed(stager, stack, columns)


def made_alike(stager: Stager, column: dict[Sample, Contents], region: ir.Region) -> dict[Sample, Stack] | None:
    """The contents that a list has on paths that meet in `region`, as stacks of one layout, if there is one."""
    found = {}
    for sample, contents in column.items():
        if contents != ():
            with sample.entered():
                found[sample] = layout_of_all(stager, contents)
    layout = functools.reduce(layouts.merged, found.values())
    if layout is None:
        return None
    borrowed = any(isinstance(contents, Stack) and contents.borrowed for contents in column.values())
    is_filled = all(each.is_filled if isinstance(each, Stack) else each for each in column.values())
    alike = {}
    for sample in found:
        with sample.entered():
            stack = _holding(stager, layouts.stack_of(column[sample], layout), column[sample])
            alike[sample] = replace(stack, borrowed=borrowed, is_filled=is_filled)
            model = [ir.Type(each.dtype, (0, *each.shape[1:])) for each in stack.columns]
    for sample in column.keys() - found.keys():
        with sample.entered():
            alike[sample] = Stack(layout, tuple(Array.new(filler(type_, region)) for type_ in model), borrowed)
    return {sample: alike[sample] for sample in column}
