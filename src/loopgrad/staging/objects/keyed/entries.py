"""Finds, adds and removes the entries of a dict or a set, whichever form they have."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from loopgrad import ir, ops
from loopgrad.staging.objects import sequences, stacks
from loopgrad.staging.objects.exceptions import Raised
from loopgrad.staging.objects.keyed import keys, prelude
from loopgrad.staging.objects.keyed.pooled_tables import PooledTable
from loopgrad.staging.objects.keyed.tables import ListTable, Table
from loopgrad.staging.objects.layouts import List, Stack
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import is_known, objects_in, type_name
from loopgrad.staging.protocol.models import Model
from loopgrad.staging.values import dims
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.heap import Box
from loopgrad.staging.values.objects import Partial, TaggedUnion, is_number
from loopgrad.staging.values.requests import NeedsConstant
from loopgrad.staging.values.scalars import as_index, number

# Values by known keys. It is never changed in place.
Entries = dict[Any, Any]
# A key that depends on the data is compared with so many known ones in turn. More make a hash table.
FEW_KEYS = 16
# A key that is one of so many known objects is looked up on a path for each.
FEW_OPTIONS = 4


class Keyed(Box):
    """A dict or a set. Its value is `Entries`, a tagged union of such, or a `Table`."""

    __slots__ = ("python_type",)

    def __init__(self, value: Any, born: int | None, python_type: type) -> None:
        super().__init__(value, born)
        self.python_type = python_type

    @property
    def has_values(self) -> bool:
        return issubclass(self.python_type, dict)


def opened(cx: Context, holder: Keyed, use: Callable[[Any], Any]) -> Any:
    """`use` is given `Entries` or a `Table`."""
    return cx.split(cx.contents(holder), use)


def length_of(cx: Context, holder: Keyed) -> Any:
    return opened(cx, holder, lambda each: number(each.length) if isinstance(each, Table) else len(each))


def known_entries(cx: Context, holder: Keyed) -> Entries:
    contents = cx.contents(holder)
    if type(contents) is not dict:
        _need_known(cx, contents, None)
        why = f"Which keys this {type_name(holder)} has depends on the data, and has to be known here."
        cx.refuse(why, "Give it all of them from the start.")
    return contents


def _need_known(cx: Context, contents: Any, key: Any) -> None:
    if isinstance(contents, Table):
        contents.need_room(cx, key)
    cx.need(NeedsConstant((key, contents.tag if type(contents) is TaggedUnion else None)))


def refill(cx: Context, holder: Keyed, contents: Any) -> None:
    """Give it new contents. One in a pool has to keep its table."""
    table = holder.value
    if type(table) is not PooledTable:
        cx.store(holder, contents)
    elif contents is not table:
        table.clear(cx)
        put_all(cx, holder, contents)


def put_all(cx: Context, holder: Keyed, contents: Any) -> None:
    """Fill an empty one in a pool."""

    def put_each(contents: Any) -> None:
        if isinstance(contents, Table):
            order = contents.order()
            positions = cx.call(range, number(contents.length)) if order is None else Array.new(order)
            cx.call(prelude.call_with_each, Partial(Model(_copy_entry), (holder, contents)), positions)
        else:
            for key, value in contents.items():
                insert(cx, holder, key, value)

    cx.split(contents, put_each)


def _copy_entry(cx: Context, holder: Keyed, table: Table, position: Any) -> None:
    insert(cx, holder, table.key_at(cx, as_index(position)), table.value_at(cx, as_index(position)))


def can_hold(cx: Context, contents: Entries | Table, *pairs: tuple[Any, Any]) -> bool:
    """Whether one table can hold these entries and some more."""
    if not isinstance(contents, Table):
        pairs, contents = (*contents.items(), *pairs), ListTable.of(cx, List(()), List(()))
    more_keys, more_values = (tuple(pair[k] for pair in pairs) for k in range(2))
    return keys.is_key(more_keys) and contents.can_hold(cx, more_keys, more_values)


def tabulated(cx: Context, entries: Entries, has_values: bool) -> Table:
    # All that the index is made from is known, so it is made once, outside every loop.
    outermost = ir.current_region()
    while outermost is not None and outermost.parent is not None and len(entries) > FEW_KEYS:
        outermost = outermost.parent
    with ir.inside(outermost):
        distinct = List(stacks.as_stack(cx, tuple(entries)) if entries else ())
        return ListTable.of(cx, distinct, List(tuple(entries.values())) if has_values else None)


@dataclass(frozen=True)
class Entry:
    """One that has been found, `at` its key among known ones or at its position in a table."""

    cx: Context
    holder: Keyed
    contents: Any
    at: Any

    @property
    def position(self) -> ir.Value | None:
        return ir.as_value(self.at) if isinstance(self.contents, Table) else None

    def key(self) -> Any:
        return self.contents.key_at(self.cx, self.at) if isinstance(self.contents, Table) else self.at

    def get(self) -> Any:
        return self.contents.value_at(self.cx, self.at) if isinstance(self.contents, Table) else self.contents[self.at]

    def put(self, value: Any) -> None:
        cx, contents = self.cx, self.contents
        if not isinstance(contents, Table):
            return cx.store(self.holder, contents | {self.at: value})
        if not contents.can_hold(cx, (), (value,)):
            _refuse_mixed(cx, self.holder, contents, self.key(), value)
        refill(cx, self.holder, contents)
        contents.set_value(cx, self.at, value)

    def remove(self) -> None:
        if isinstance(self.contents, Table):
            refill(self.cx, self.holder, self.contents.removed(self.cx, self.at))
        else:
            self.cx.store(self.holder, {key: value for key, value in self.contents.items() if key != self.at})


def _is_one_of_few(key: Any) -> bool:
    """Whether it comes down to a few known keys."""
    if isinstance(key, tuple):
        return all(map(_is_one_of_few, key))
    if type(key) is TaggedUnion:
        return len(key.options) <= FEW_OPTIONS and _is_one_of_few(key.options)
    return is_known(key)


def _is_one_of_many(key: Any) -> bool:
    if isinstance(key, tuple):
        return any(map(_is_one_of_many, key))
    return type(key) is TaggedUnion and len(key.options) > FEW_KEYS


def look_up(cx: Context, holder: Keyed, key: Any, found: Callable[[Entry], Any], absent: Callable[[], Any]) -> Any:
    def in_table(table: Table, key: Any) -> Any:
        position = table.find(cx, key)
        return cx.branch(position >= 0, lambda: found(Entry(cx, holder, table, dims.greatest(position, 0))), absent)

    def among_known(entries: Entries, key: Any) -> Any:
        def entry(known: Any) -> Any:
            return found(Entry(cx, holder, entries, known))

        def search(candidates: list[Any]) -> Any:
            if not candidates:
                return absent()
            return cx.branch(equals(candidates[0]), lambda: entry(candidates[0]), lambda: search(candidates[1:]))

        def equals(known: Any) -> Any:
            if keys.is_key((key, known)):
                return keys.are_equal(key, known)
            return cx.truth(operations.binary(cx, operator.eq, key, known))

        if is_known(key):
            return entry(key) if key in entries else absent()
        if not (is_number(key) or isinstance(key, tuple) or keys.is_key(key)):
            _refuse_key(cx, key)
        if len(entries) <= FEW_KEYS:
            return search(list(entries))
        position = ir.constant(len(entries))
        for k, candidate in enumerate(entries):
            position = ops.select(equals(candidate), k, position)
        return cx.branch(position < len(entries), lambda: sequences.one_of(cx, position, list(entries), entry), absent)

    def settled(contents: Any, key: Any) -> Any:
        keys.require_hashable(cx, key)
        if not isinstance(contents, Table):
            return among_known(contents, key)
        return in_table(contents, key) if keys.is_key(key) else _refuse_key(cx, key)

    def look(contents: Any) -> Any:
        is_long_search = type(contents) is dict and (len(contents) > FEW_KEYS or _is_one_of_many(key))
        if is_long_search and _is_one_of_many(key) and any(objects_in(*contents.values())):
            # A loop over the keys is better unrolled than its objects copied into a table.
            cx.need(NeedsConstant(key, has_fallback=True))
        if is_long_search and not _is_one_of_few(key) and can_hold(cx, contents):
            contents = tabulated(cx, contents, holder.has_values)
        if isinstance(contents, Table) and keys.is_key(key):
            return in_table(contents, key)
        return operations.settle(cx, lambda key: settled(contents, key), key)

    key = cx.usable(key)
    return opened(cx, holder, look)


def put(cx: Context, holder: Keyed, key: Any, value: Any) -> ir.Value | None:
    """`holder[key] = value`. It gives the position, if there is a table."""

    def found(entry: Entry) -> ir.Value | None:
        if holder.has_values:
            entry.put(value)
        return entry.position

    def store(key: Any) -> ir.Value | None:
        return look_up(cx, holder, key, found, lambda: insert(cx, holder, key, value))

    key, value = cx.usable(key), cx.usable(value)
    make_room(cx, holder, key, value)
    contents = cx.contents(holder)
    if isinstance(contents, Table) and can_hold(cx, contents, (key, value)):
        return store(key)
    return operations.settle(cx, store, key)


def insert(cx: Context, holder: Keyed, key: Any, value: Any) -> ir.Value | None:
    """The same for a key that is not there."""

    def into(contents: Any) -> ir.Value | None:
        if type(contents) is dict and is_known(key):
            cx.store(holder, contents | {key: value})
            return None
        if not can_hold(cx, contents, (key, value)):
            _refuse_mixed(cx, holder, contents, key, value)
        keys.insist_not_nan(key)
        table = contents if isinstance(contents, Table) else tabulated(cx, contents, holder.has_values)
        table, position = table.inserted(cx, key, value)
        table.remember(key, position)
        if type(table) is ListTable and table.values and isinstance(table.values.value, Stack):
            # If a view of a value outlives these columns, the dict has to move to a pool.
            for column in table.values.value.columns:
                cx.heap.sites[column.buffer] = cx.heap.sites.get(column.buffer, {}) | cx.heap.sites.get(holder, {})
        refill(cx, holder, table)
        return ir.as_value(position)

    return opened(cx, holder, into)


def make_room(cx: Context, holder: Keyed, key: Any, value: Any) -> None:
    """Move the entries to a table if the key calls for one, and if that can hold them."""

    def move(contents: Any) -> None:
        if type(contents) is dict and can_hold(cx, contents, (key, value)):
            cx.store(holder, tabulated(cx, contents, holder.has_values))

    if not _is_one_of_few(key):
        opened(cx, holder, move)


def with_default(cx: Context, holder: Keyed, key: Any, default: Callable[[], Any]) -> Any:
    """The value of a key, which is given one if it has none. It is read afterwards, so that it aliases nothing."""
    position = look_up(cx, holder, key, lambda entry: entry.position, lambda: put(cx, holder, key, default()))
    if isinstance(contents := cx.contents(holder), Table) and type(position) is ir.Value:
        contents.remember(key, position)
    return look_up(cx, holder, key, Entry.get, lambda: raise_key_error(cx, key))


def raise_key_error(cx: Context, key: Any) -> NoReturn:
    cx.raise_(Raised(KeyError, (key,), source=ir.current_source()))


def _refuse_key(cx: Context, key: Any) -> NoReturn:
    stacks.need_pooled(cx, key)
    cx.need(NeedsConstant(key))
    why = f"A key that depends on the data has to be a real number, a known string or a tuple, not a {type_name(key)}."
    cx.refuse(why, "Number the keys, or use a tuple of the numbers that tell them apart.")


def _refuse_mixed(cx: Context, holder: Keyed, contents: Any, key: Any, value: Any) -> NoReturn:
    stacks.need_pooled(cx, key, value, tuple(contents.values()) if type(contents) is dict else ())
    _need_known(cx, contents, key)
    if not keys.is_key(key):
        _refuse_key(cx, key)
    what = "keys, or its values, are" if holder.has_values else "members are"
    cx.refuse(
        f"What this {type_name(holder)} holds depends on the data, but its {what} not all of one kind.",
        "Use only numbers, only strings, or only tuples of one length as keys, and keep other values elsewhere.",
    )
