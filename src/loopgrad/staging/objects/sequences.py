"""What lists, tuples and other iterables share: going through them, indexing, repeating and unpacking."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from loopgrad import ir, ops
from loopgrad.staging import prelude
from loopgrad.staging.objects import stacks
from loopgrad.staging.objects.columns import element
from loopgrad.staging.objects.layouts import List, Stack
from loopgrad.staging.policy import MOST_NAMES, SHORT_SEQUENCE
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.indexed import IndexedIterator
from loopgrad.staging.protocol.kinds import has_positions, is_known, kind_of, type_name
from loopgrad.staging.protocol.models import model
from loopgrad.staging.values import dims, host, positions
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.objects import Reference, TaggedUnion, is_number
from loopgrad.staging.values.requests import KeptIdentities, NeedsConstant
from loopgrad.staging.values.scalars import as_index, as_scalar, boolean

# A longer list is made as a stack, even where its length is known.
LONGEST_SPELLED_OUT = 32


class Items(IndexedIterator):
    """The items of a list or a tuple."""

    def __init__(self, cx: Context, holder: List | tuple[Any, ...]) -> None:
        self.cx, self.holder = cx, holder
        self.is_spelled_out = isinstance(self._contents(), tuple)
        self._packed: tuple[Any, Stack] | None = None

    def _contents(self) -> stacks.Contents:
        return self.holder if isinstance(self.holder, tuple) else self.cx.contents(self.holder)

    def length(self) -> ir.Dim:
        contents = self._contents()
        return contents.length if isinstance(contents, Stack) else len(contents)

    def is_uniform(self) -> bool:
        contents = self._contents()
        if isinstance(contents, Stack):
            return True
        # What is done with a name nearly always needs to know it.
        if len(contents) <= MOST_NAMES and any(map(_holds_text, contents)):
            return False
        layout = stacks.uniform_layout(self.cx, contents)
        if layout is None and len(contents) > LONGEST_SPELLED_OUT:
            stacks.need_pooled(self.cx, contents)
        if layout is None or (layout.has_identity and self.cx.granted(KeptIdentities())):
            return False
        self._packed = contents, stacks.as_stack(self.cx, contents)
        return True

    def item(self, position: ir.Dim) -> Any:
        contents = self._contents()
        if isinstance(contents, tuple) and isinstance(position, int):
            return contents[position]
        if isinstance(contents, tuple):
            packed = self._packed
            contents = (
                packed[1] if packed and packed[0] is contents else stacks.as_stack(self.cx, contents, at=position)
            )
        return stacks.item_at(self.cx, contents, position)


def _holds_text(item: Any) -> bool:
    return isinstance(item, str) or (isinstance(item, tuple) and any(isinstance(part, str) for part in item))


def indexed(cx: Context, value: Any) -> IndexedIterator:
    value = cx.usable(value)
    kind = kind_of(value)
    if not kind.has_positions(value):
        cx.need(NeedsConstant(kind.varying_build(value)))
        cx.refuse("What is iterated here depends on the path taken.", "Give it one type on every path.")
    return kind.indexed(cx, value)


def position_in(cx: Context, owner: Any, key: Any, length: ir.Dim, action: str = "") -> ir.Dim:
    if not (kind_of(key).is_numeric or isinstance(key, int)):
        cx.throw(TypeError, (f"{type_name(owner)} indices must be integers or slices, not {type_name(key)}",))
    return positions.position(key, length, f"{type_name(owner)} {action}index out of range")


def getitem(cx: Context, owner: Any, key: Any) -> Any:
    iterator = indexed(cx, owner)
    if type(key) is slice:
        return _slice(cx, owner, iterator, key)
    length = iterator.length()
    position = position_in(cx, owner, key, length)
    if isinstance(position, int) or not iterator.is_spelled_out:
        return iterator.item(position)
    items = items_of(cx, owner)
    layout = stacks.uniform_layout(cx, tuple(items))
    if layout is None and len(items) > SHORT_SEQUENCE:
        stacks.need_pooled(cx, *items)
    is_few = len(items) <= SHORT_SEQUENCE or cx.granted(KeptIdentities())
    if layout is None or (layout.has_identity and is_few):
        return one_of(cx, position, items, lambda item: item)
    return iterator.item(position)


@model(prelude.matches)
def _matches(cx: Context, item: Any, wanted: Any) -> Any:
    """Whether two are one object matters only if they are not equal, as with NaN, or if `==` gives an array."""

    def equal() -> Any:
        return boolean(cx.truth(operations.binary(cx, operator.eq, item, wanted)))

    if item is wanted:
        return True
    are_references = all(
        any(isinstance(x, Reference) for x in getattr(each, "options", [each])) for each in (item, wanted)
    )
    if are_references or type(item) is type(wanted) is Array:
        return cx.branch(operations.identical(cx, item, wanted), lambda: True, equal)
    if is_number(item) and is_number(wanted) and not is_known((item, wanted)):
        numbers = (as_scalar(each).value for each in (item, wanted) if not (is_known(each) and each == each))
        are_nan = [dims.flag(ops.isnan(each)) for each in numbers if each.dtype.kind in "fc"]
        host.insist(
            len(are_nan) < 2 or dims.negated(dims.all_of(*are_nan)),
            "Two NaNs are compared here, and they match only if they are one object, which is not known.",
            "Test for them with `math.isnan`.",
        )
    return equal()


def one_of(cx: Context, position: ir.Value, items: Sequence[Any], use: Callable[[Any], Any], first: int = 0) -> Any:
    """`use(items[position])`, by a search through branches."""
    if len(items) == 1:
        return use(items[0])
    half = len(items) // 2
    return cx.branch(
        position < first + half,
        lambda: one_of(cx, position, items[:half], use, first),
        lambda: one_of(cx, position, items[half:], use, first + half),
    )


def _slice(cx: Context, owner: Any, iterator: IndexedIterator, key: slice) -> Any:
    contents = cx.contents(owner) if type(owner) is List else owner
    if not isinstance(contents, Stack) and is_known(key):
        part = cx.evaluated(operator.getitem, contents, key)
        return List(part) if type(owner) is List else part
    if type(owner) is not List:
        cx.need(NeedsConstant(key))
        cx.refuse(f"The length of this slice of a {type_name(owner)} depends on the data.", "Use a list or an array.")
    span = positions.span(key, iterator.length())
    return List(stacks.sliced(cx, stacks.as_stack(cx, contents, at=key), span) if contents != () else ())


def repeated(cx: Context, items: List | tuple[Any, ...], times: Any) -> Any:
    count = dims.greatest(as_index(times), 0)
    contents = items if isinstance(items, tuple) else cx.contents(items)
    layout = None if isinstance(items, tuple) else stacks.uniform_layout(cx, contents)
    if (
        isinstance(contents, tuple)
        and isinstance(count, int)
        and (layout is None or len(contents) * count <= LONGEST_SPELLED_OUT)
    ):
        return contents * count if isinstance(items, tuple) else List(contents * count)
    if isinstance(items, tuple):
        cx.need(NeedsConstant(count))
        cx.refuse("The length of this tuple depends on the data.", "Use a list or an array.")
    stack = stacks.as_stack(cx, contents, at=count)
    if stack.length == 1 and not stack.layout.has_identity:
        columns = (ops.full((count,), element(column, 0)) for column in stack.columns)
        return List(Stack(stack.layout, tuple(map(Array.new, columns))))
    tiled = stacks.gathered(cx, stack, ops.iota(count * stack.length) % stack.length)
    for column in tiled.columns if stack.layout.has_identity else ():
        cx.heap.link(column.buffer, column.buffer)
    return List(tiled)


def as_list(cx: Context, iterable: Any) -> List:
    """`list(iterable)`."""
    if type(iterable) is List:
        contents = cx.contents(iterable)
        if isinstance(contents, Stack):
            contents = stacks.renewed(cx, contents, [column.read() for column in contents.columns])
        return List(contents)
    if isinstance(iterable, tuple):
        return List(tuple(iterable))
    if (listed := kind_of(iterable).listed(cx, iterable)) is not None:
        return listed
    made = cx.call(prelude.list_of, iterable)
    # Its site is the expression that hands it to the program, if one does.
    cx.heap.sites.pop(made, None)
    return made


def items_of(cx: Context, iterable: Any) -> list[Any]:
    """The items of something whose length has to be known."""
    iterable = cx.usable(iterable)
    if isinstance(iterable, tuple):
        return list(iterable)
    iterator = indexed(cx, iterable if has_positions(iterable) else as_list(cx, iterable))
    length = iterator.length()
    if not isinstance(length, int):
        cx.need(NeedsConstant(length))
        cx.refuse("The number of items here has to be known at compile time.", "Keep them in a list or an array.")
    items = [iterator.item(position) for position in range(length)]
    iterator.finish()
    return items


def _unpacking(cx: Context, value: Any) -> IndexedIterator:
    if value is None or is_number(value):
        cx.throw(TypeError, (f"cannot unpack non-iterable {type_name(value)} object",))
    return indexed(cx, value if has_positions(value) else as_list(cx, value))


def unpack(cx: Context, value: Any, count: int) -> tuple[Any, ...]:
    if type(value) is TaggedUnion:
        return cx.split(value, lambda option: unpack(cx, option, count))
    if isinstance(value, tuple) and len(value) == count:
        return value
    iterator = _unpacking(cx, value)
    length = iterator.length()
    host.require(length <= count, ValueError, f"too many values to unpack (expected {count})")
    host.require(length >= count, ValueError, f"not enough values to unpack (expected {count}, got ", length, ")")
    return tuple(map(iterator.item, range(count)))


def unpack_starred(cx: Context, value: Any, before: int, after: int) -> tuple[Any, ...]:
    if type(value) is TaggedUnion:
        return cx.split(value, lambda option: unpack_starred(cx, option, before, after))
    whole = as_list(cx, value)
    iterator, fixed = indexed(cx, whole), before + after
    length = iterator.length()
    host.require(
        length >= fixed, ValueError, f"not enough values to unpack (expected at least {fixed}, got ", length, ")"
    )
    contents = cx.contents(whole)
    if isinstance(contents, Stack):
        middle = stacks.sliced(cx, contents, ops.Span(before, 1, dims.greatest(length - fixed, 0)))
    else:
        middle = contents[before : len(contents) - after]
    last = (iterator.item(ir.as_dim(length - after + k)) for k in range(after))
    return (*map(iterator.item, range(before)), List(middle), *last)
