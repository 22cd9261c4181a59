"""Lists and tuples: indexing, and the methods that change a list. A list is spelled out for as long as it can be."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from loopgrad import ir, ops
from loopgrad.library import numpy as npa
from loopgrad.library.numpy import Array
from loopgrad.library.python import prelude
from loopgrad.staging import iteration
from loopgrad.staging.heap import UNBOUND
from loopgrad.staging.objects import layouts, stacks
from loopgrad.staging.objects.layouts import Stack
from loopgrad.staging.values import dims, host
from loopgrad.staging.values.objects import List, Native, Range, is_known, is_number, type_name

if TYPE_CHECKING:
    from loopgrad.staging.interpreter.stager import Stager

# A longer list is made as a stack, even where its length is known.
LONGEST_SPELLED_OUT = 32


def _position(stager: Stager, owner: Any, key: Any, length: ir.Dim, action: str = "") -> ir.Dim:
    if not (is_number(key) or isinstance(key, (int, Array))):
        stager.throw(TypeError, (f"{type_name(owner)} indices must be integers or slices, not {type_name(key)}",))
    return npa.position(key, length, f"{type_name(owner)} {action}index out of range")


def getitem(stager: Stager, owner: Any, key: Any) -> Any:
    walk = iteration.walk_of(stager, owner)
    if type(key) is slice:
        return _slice(stager, owner, walk, key)
    length = walk.length()
    position = _position(stager, owner, key, length)
    if isinstance(position, int) or not walk.is_spelled_out:
        return walk.item(position)
    items = iteration.items_of(stager, owner)
    layout = stacks.layout_of_all(stager, tuple(items))
    is_few = len(items) <= iteration.SHORT_SEQUENCE or stager.hints.unroll_lists
    if layout is None or (layout.has_identity and is_few):
        return _one_of(stager, position, items, lambda item: item)
    return walk.item(position)


def _one_of(stager: Stager, position: ir.Value, items: Sequence[Any], use: Callable[[Any], Any], first: int = 0) -> Any:
    """`use(items[position])`, by a search through branches."""
    if len(items) == 1:
        return use(items[0])
    half = len(items) // 2
    return stager.branch(
        position < first + half,
        lambda: _one_of(stager, position, items[:half], use, first),
        lambda: _one_of(stager, position, items[half:], use, first + half),
    )


def _slice(stager: Stager, owner: Any, walk: iteration.Walk, key: slice) -> Any:
    if isinstance(owner, (range, Range)):
        span, step = npa.span(key, walk.length()), npa.as_index(owner.step)
        start = npa.as_index(owner.start) + step * span.start
        return Range(*(npa.number(each) for each in (start, start + step * span.step * span.length, step * span.step)))
    contents = stager.contents(owner) if type(owner) is List else owner
    if not isinstance(contents, Stack) and is_known(key):
        part = stager.evaluated(operator.getitem, contents, key)
        return List(part) if type(owner) is List else part
    if type(owner) is not List:
        stager.refuse(
            f"The length of this slice of a {type_name(owner)} depends on the data.", "Use a list or an array."
        )
    span = npa.span(key, walk.length())
    return List(stacks.sliced(stager, stacks.as_stack(stager, contents), span) if contents != () else ())


def _own_contents(stager: Stager, target: List) -> stacks.Contents:
    """The contents of a list whose length is about to change."""
    contents = stager.contents(target)
    if isinstance(contents, Stack) and contents.borrowed:
        stager.hints.turn_on("unroll_lists")
        stager.refuse(
            "This changes the length of a list that is an item of another, at a position that depends on the data.",
            "Build the inner list first and then store it, or use a two-dimensional array.",
        )
    return contents


def setitem(stager: Stager, target: List, key: Any, value: Any) -> None:
    contents = stager.contents(target)
    if type(key) is slice or value is UNBOUND:
        return _splice(stager, target, key, value)
    length = contents.length if isinstance(contents, Stack) else len(contents)
    position = _position(stager, target, key, length, "assignment ")
    if isinstance(contents, tuple) and isinstance(position, int):
        return stager.store(target, (*contents[:position], value, *contents[position + 1 :]))
    if isinstance(contents, Stack) and type(value) is Array and _is_same_view(contents.item(position), value):
        return None
    layout = stacks.layout_of_all(stager, contents, value)
    if isinstance(contents, tuple) and (layout is None or (layout.has_identity and stager.hints.unroll_lists)):
        return _one_of(stager, position, range(len(contents)), lambda k: setitem(stager, target, k, value))  # type: ignore[arg-type]
    if layout is None:
        return stager.split(value, lambda option: _store(stager, target, position, option))
    _store(stager, target, position, value)


def _is_same_view(item: Any, array: Array) -> bool:
    """Whether an assignment puts an item back where it is, as `items[i] += x` does."""
    return type(item) is Array and item.buffer is array.buffer and item.view == array.view


def _store(stager: Stager, target: List, position: ir.Dim, value: Any) -> None:
    contents = stager.contents(target)
    stack = stacks.as_stack(stager, contents, value)
    if isinstance(contents, Stack) and contents.borrowed and (stack is not contents or stack.layout.has_identity):
        if is_number(value):
            stager.hints.turn_on("floats_in_inner_lists")
        _own_contents(stager, target)
    stack = stacks.with_item(stager, stack, position, value)
    if stack is not contents:
        stager.store(target, stack)


def _splice(stager: Stager, target: List, key: Any, value: Any) -> None:
    """Assignment to a slice, and `del`."""
    contents = _own_contents(stager, target)
    new = () if value is UNBOUND else stager.contents(iteration.as_list(stager, value))
    if isinstance(contents, tuple) and isinstance(new, tuple) and is_known(key):
        items = list(contents)
        stager.evaluated(*((operator.delitem, items, key) if value is UNBOUND else (operator.setitem, items, key, new)))
        stager.store(target, tuple(items))
    elif type(key) is not slice:
        pop(stager, target, key)
    elif key.step is None:
        stager.store(target, stager.contents(stager.call(prelude.spliced, target, key.start, key.stop, List(new))))
    else:
        stager.refuse("Assigning to a slice with a step needs a list of known length.", "Use an array, or a loop.")


def append(stager: Stager, target: List, item: Any) -> None:
    contents = _own_contents(stager, target)
    if isinstance(contents, tuple):
        stager.store(target, (*contents, item))
    elif stacks.layout_of(stager, item) is None:
        stager.split(item, lambda option: stager.store(target, stacks.appended(stager, contents, option)))
    else:
        stager.store(target, stacks.appended(stager, contents, item))


def extend(stager: Stager, target: List, items: Any) -> None:
    contents, more = _own_contents(stager, target), iteration.as_list(stager, items)
    if contents == ():
        stager.store(target, more.value)
    elif isinstance(contents, tuple) and isinstance(more.value, tuple):
        stager.store(target, contents + more.value)
    else:
        stager.call(prelude.append_each, target, more)


def pop(stager: Stager, target: List, index: Any = -1) -> Any:
    contents = _own_contents(stager, target)
    length = iteration.walk_of(stager, target).length()
    host.require(length > 0, IndexError, "pop from empty list")
    is_last = is_known(index) and index == -1
    position = ir.as_dim(length - 1) if is_last else npa.position(index, length, "pop index out of range")
    if isinstance(contents, tuple) and isinstance(position, int):
        stager.store(target, contents[:position] + contents[position + 1 :])
        return contents[position]
    stack = stacks.as_stack(stager, contents)
    item, shorter = stacks.item_at(stager, stack, position), dims.greatest(length - 1, 0)
    if is_last:
        stager.store(target, stacks.truncated(stager, stack, shorter))
    else:
        kept = ops.iota(shorter)
        stager.store(target, stacks.gathered(stager, stack, ops.select(kept < position, kept, kept + 1)))
    return item


def insert(stager: Stager, target: List, index: Any, item: Any) -> None:
    _splice(stager, target, slice(index, index), (item,))


def _clear(stager: Stager, target: List) -> None:
    _own_contents(stager, target)
    stager.store(target, ())


def _reverse(stager: Stager, target: List) -> None:
    _own_contents(stager, target)
    stager.store(target, getitem(stager, target, slice(None, None, -1)).value)


def _sort(stager: Stager, target: List, **options: Any) -> None:
    _own_contents(stager, target)
    stager.store(target, stager.contents(stager.call(sorted, target, **options)))


def permuted(stager: Stager, items: List, order: Array) -> List:
    contents = stager.contents(items)
    positions = order.read()
    if isinstance(contents, tuple) and positions.is_const:
        return List(tuple(contents[k] for k in positions.const))
    if isinstance(contents, tuple) and stacks.layout_of_all(stager, contents) is None:
        return List(tuple(getitem(stager, items, npa.row(order, k)) for k in range(len(contents))))
    return List(stacks.gathered(stager, stacks.as_stack(stager, contents), positions))


def repeated(stager: Stager, items: List | tuple[Any, ...], times: Any) -> Any:
    count = dims.greatest(npa.as_index(times), 0)
    contents = items if isinstance(items, tuple) else stager.contents(items)
    layout = None if isinstance(items, tuple) else stacks.layout_of_all(stager, contents)
    if (
        isinstance(contents, tuple)
        and isinstance(count, int)
        and (layout is None or len(contents) * count <= LONGEST_SPELLED_OUT)
    ):
        return contents * count if isinstance(items, tuple) else List(contents * count)
    if isinstance(items, tuple):
        stager.refuse("The length of this tuple depends on the data.", "Use a list or an array.")
    stack = stacks.as_stack(stager, contents)
    if stack.length == 1 and not stack.layout.has_identity:
        columns = (ops.full((count,), layouts.element(column, 0)) for column in stack.columns)
        return List(Stack(stack.layout, tuple(map(Array.new, columns))))
    tiled = stacks.gathered(stager, stack, ops.iota(count * stack.length) % stack.length)
    for column in tiled.columns if stack.layout.has_identity else ():
        stager.heap.link(column.buffer, column.buffer)
    return List(tiled)


def binary(stager: Stager, op: Any, left: Any, right: Any) -> Any:
    if op is operator.add and isinstance(left, tuple) and isinstance(right, tuple):
        return (*left, *right)
    if op is operator.add and type(left) is List and type(right) is List:
        return inplace(stager, op, iteration.as_list(stager, left), right)
    if op is operator.mul and isinstance(right, (tuple, List)):
        left, right = right, left
    if op is operator.mul and isinstance(left, (tuple, List)):
        return repeated(stager, left, right)
    return NotImplemented


def inplace(stager: Stager, op: Any, target: List, operand: Any) -> List:
    if op is operator.add:
        extend(stager, target, operand)
    else:
        _own_contents(stager, target)
        stager.store(target, repeated(stager, target, operand).value)
    return target


METHODS: dict[str, Any] = {
    "append": Native(append),
    "extend": Native(extend),
    "pop": Native(pop),
    "insert": Native(insert),
    "clear": Native(_clear),
    "reverse": Native(_reverse),
    "sort": Native(_sort),
    "copy": list,
    "index": prelude.index,
    "count": prelude.count,
    "remove": prelude.remove,
}
