"""Lists that live in a pool. The items of each are a run of its cells, which moves to the end when full."""

from __future__ import annotations

import functools
import operator
from typing import Any, ClassVar

from loopgrad import ir, ops
from loopgrad.staging import prelude
from loopgrad.staging.objects import layouts, lists, sequences, stacks
from loopgrad.staging.objects.columns import Layout, as_length
from loopgrad.staging.objects.layouts import List, Stack
from loopgrad.staging.objects.pools import storage, storing
from loopgrad.staging.objects.pools.references import ReferenceKind
from loopgrad.staging.objects.pools.storage import UNEVEN, Pool, PooledList, integer
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.indexed import IndexedIterator
from loopgrad.staging.protocol.kinds import Operator, has_positions, is_known, serves
from loopgrad.staging.protocol.models import Model
from loopgrad.staging.values import dims, host
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.dims import Flag
from loopgrad.staging.values.heap import UNBOUND
from loopgrad.staging.values.scalars import as_index

LEAST_CAPACITY = 4


def _header(target: PooledList, name: str) -> ir.Dim:
    """The "start", the "length" or the "capacity". While all the lists have one length, none has to be read."""
    pool, width = target.pool, target.pool.width.value
    if width != UNEVEN:
        return ir.as_dim(target.address * width) if name == "start" else width
    return as_length(ir.as_value(as_index(pool.field(name).read(target.address))))


def _length(target: PooledList) -> ir.Dim:
    return _header(target, "length") if target.pool.items.value.layout else 0


def _set_header(cx: Context, target: PooledList, **values: ir.Dim) -> None:
    for name, value in values.items():
        storing.alone(cx, target.pool).field(name).write(cx, target.address, integer(value))
    if target.pool.width.value != UNEVEN:
        cx.store(target.pool.width, UNEVEN)


def _add_cells(cx: Context, pool: Pool, cells: storage.Cells, runs: Any) -> None:
    """Add a run of rows to each column of `cells`, which the pool's items then are."""
    grown = cells.holding(map(ops.append, cells.columns, runs))
    cx.store(pool.items, grown)
    cx.store(cells.count, ir.dim(grown.columns[0], 0))


def _rows(cx: Context, pool: Pool, contents: stacks.Contents) -> tuple[storage.Cells, list[ir.Value]]:
    """The pool's cells with room for contents that are neither empty nor by value, and those contents in columns."""
    if isinstance(contents, Stack):
        found = [contents.layout]
    else:
        items = storing.stored_all(cx, contents)
        contents, found = tuple(each.value for each in items), [each.layout for each in items]
    cells = pool.items.value.with_room_for(storage.common_layout(found))
    storing.share(cx, getattr(cells.layout, "pools", ()))
    return cells, [each.read() for each in layouts.stack_of(contents, cells.layout).columns]


def _is_by_value(cx: Context, contents: stacks.Contents) -> bool:
    """Whether they hold what cannot be copied in bulk."""
    if isinstance(contents, Stack) and contents.layout.has_identity:
        stacks.need_pooled(cx, contents)
        return True
    return False


def new_list(cx: Context, pool: Pool, contents: stacks.Contents) -> PooledList:
    if _is_by_value(cx, contents):
        made = new_list(cx, pool, ())
        cx.call(prelude.append_each, made, List(contents))
        return made
    length = contents.length if isinstance(contents, Stack) else len(contents)
    rows = None if contents == () else _rows(cx, pool, contents)
    header = {"start": storage.size(pool.items.value.count), "length": length, "capacity": length}
    if rows:
        _add_cells(cx, pool, *rows)
    width = length if isinstance(length, int) and pool.width.value in (None, length) else UNEVEN
    if width != pool.width.value:
        cx.store(pool.width, width)
    return pool.allocate(cx, {name: integer(value) for name, value in header.items()})  # type: ignore[return-value]


def _reserve(cx: Context, target: PooledList, needed: ir.Dim, layout: Layout) -> None:
    """Make room in a list for so many items, of a layout."""
    pool, capacity, kept = target.pool, _header(target, "capacity"), _length(target)
    if (cells := pool.items.value.with_room_for(layout)) is not pool.items.value:
        cx.store(pool.items, cells)
        cx.store(cells.count, storage.size(cells.count))

    def move() -> None:
        larger = dims.greatest(dims.greatest(2 * capacity, needed), LEAST_CAPACITY)
        old, start = ops.Span(_header(target, "start"), 1, kept), storage.size(cells.count)
        _add_cells(cx, pool, cells, [ops.read(column, [old]) for column in cells.columns])
        _add_cells(cx, pool, pool.items.value, [ops.zeros((larger - kept,), each.dtype) for each in cells.columns])
        _set_header(cx, target, start=start, capacity=larger)

    cx.branch(dims.flag(needed > capacity), move, lambda: None)


def contents_of(target: PooledList) -> stacks.Contents:
    cells, length = target.pool.items.value, _length(target)
    if length == 0:
        return ()
    run = ops.Span(_header(target, "start"), 1, length)
    return Stack(cells.layout, tuple(Array.new(ops.read(column, [run])) for column in cells.columns))


def _refill(cx: Context, target: PooledList, contents: stacks.Contents) -> None:
    _set_header(cx, target, length=0)
    if _is_by_value(cx, contents):
        cx.call(prelude.append_each, target, List(contents))
    elif contents != ():
        cells, rows = _rows(cx, target.pool, contents)
        length = rows[0].shape[0]
        _reserve(cx, target, length, cells.layout)  # type: ignore[arg-type]
        cells, run = target.pool.items.value, ops.Span(_header(target, "start"), 1, length)
        written = (ops.update(column, [run], new) for column, new in zip(cells.columns, rows, strict=True))
        cx.store(target.pool.items, cells.holding(written))
        _set_header(cx, target, length=length)


def _on_a_copy(change: Any, cx: Context, target: PooledList, /, *args: Any, **kwargs: Any) -> Any:
    """Make a change that takes CPython too a time in proportion to the length."""
    copy = List(contents_of(target))
    result = cx.call(change, copy, *args, **kwargs)
    _refill(cx, target, cx.contents(copy))
    return result


def _append(cx: Context, target: PooledList, item: Any) -> None:
    stored, length = storing.stored(cx, item, target.pool.items.value.layout), _length(target)
    _reserve(cx, target, length + 1, stored.layout)
    target.pool.items.write(cx, _header(target, "start") + length, stored)
    _set_header(cx, target, length=length + 1)


def _extend(cx: Context, target: PooledList, items: Any) -> None:
    cx.call(prelude.append_each, target, sequences.as_list(cx, items) if has_positions(items) else items)


def _pop(cx: Context, target: PooledList, index: Any = -1) -> Any:
    if not (is_known(index) and index in (0, -1)):
        return _on_a_copy(Model(lists.pop), cx, target, index)
    start, length, capacity = _header(target, "start"), _length(target), _header(target, "capacity")
    host.require(length > 0, IndexError, "pop from empty list")
    item = target.pool.items.read(start + length - 1 if index else start)
    _set_header(cx, target, length=length - 1, **({} if index else {"start": start + 1, "capacity": capacity - 1}))
    return item


class _Items(IndexedIterator):
    def __init__(self, holder: PooledList) -> None:
        self.holder = holder

    def length(self) -> ir.Dim:
        return _length(self.holder)

    def item(self, position: ir.Dim) -> Any:
        return self.holder.pool.items.read(_header(self.holder, "start") + position)


def _as_plain(value: Any) -> Any:
    return List(contents_of(value)) if type(value) is PooledList else value


@serves(PooledList)
class PooledListKind(ReferenceKind):
    is_sequence = True
    priority = 2
    methods: ClassVar = {
        **lists.ListKind.methods,
        **{
            name: Model(functools.partial(_on_a_copy, lists.ListKind.methods[name]))
            for name in ("insert", "reverse", "sort")
        },
        "append": Model(_append),
        "extend": Model(_extend),
        "pop": Model(_pop),
        "clear": Model(lambda cx, target: _refill(cx, target, ())),
    }

    def truth(self, cx: Context, value: PooledList) -> Flag:
        return dims.flag(_length(value) > 0)

    def indexed(self, cx: Context, value: PooledList) -> IndexedIterator:
        return _Items(value)

    def listed(self, cx: Context, value: PooledList) -> List:
        return _as_plain(value)

    def copy(self, cx: Context, value: PooledList) -> List:
        return _as_plain(value)

    def getitem(self, cx: Context, owner: PooledList, key: Any) -> Any:
        return sequences.getitem(cx, _as_plain(owner) if type(key) is slice else owner, key)

    def setitem(self, cx: Context, owner: PooledList, key: Any, value: Any) -> None:
        if type(key) is slice or value is UNBOUND:
            return _on_a_copy(Model(lists.setitem), cx, owner, key, value)
        position = sequences.position_in(cx, owner, key, _length(owner), "assignment ")
        stored = storing.stored(cx, value, owner.pool.items.value.layout)
        storing.alone(cx, owner.pool).items.write(cx, _header(owner, "start") + position, stored)

    def binary(self, cx: Context, op: Operator, left: Any, right: Any) -> Any:
        return operations.binary(cx, op, _as_plain(left), _as_plain(right))

    def inplace(self, cx: Context, op: Operator, left: PooledList, right: Any) -> Any:
        if op is operator.add:
            _extend(cx, left, right)
        else:
            _refill(cx, left, cx.contents(self.binary(cx, op, left, right)))
        return left

    def adopted(self, cx: Context, value: PooledList) -> Any:
        return cx.adopt(_as_plain(value))
