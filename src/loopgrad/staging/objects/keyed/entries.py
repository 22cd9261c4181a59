"""Finds, adds and removes the entries of a dict or a set, whichever form they have."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from loopgrad import ir, ops
from loopgrad.staging.objects import lists, sequences, stacks
from loopgrad.staging.objects.exceptions import Raised
from loopgrad.staging.objects.keyed import keys
from loopgrad.staging.objects.keyed.tables import Table, item_of
from loopgrad.staging.objects.layouts import List
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import is_known, objects_in, type_name
from loopgrad.staging.values import dims
from loopgrad.staging.values.heap import Box
from loopgrad.staging.values.objects import TaggedUnion, is_number
from loopgrad.staging.values.requests import NeedsConstant
from loopgrad.staging.values.scalars import number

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
    return opened(cx, holder, lambda each: number(each.index.length) if type(each) is Table else len(each))


def known_entries(cx: Context, holder: Keyed) -> Entries:
    contents = cx.contents(holder)
    if type(contents) is not dict:
        cx.need(NeedsConstant(which_keys(contents)))
        why = f"Which keys this {type_name(holder)} has depends on the data, and has to be known here."
        cx.refuse(why, "Give it all of them from the start.")
    return contents


def which_keys(contents: Any) -> Any:
    """What decides the keys, for a request that they be known."""
    return contents.tag if type(contents) is TaggedUnion else contents.keys if type(contents) is Table else None


def can_hold(cx: Context, contents: Entries | Table, *pairs: tuple[Any, Any]) -> bool:
    """Whether one table can hold these entries and some more."""
    if isinstance(contents, Table):
        columns = [cx.contents(items) for items in (contents.keys, contents.values) if items]
    elif keys.is_key(tuple(contents)):
        columns = [tuple(contents), tuple(contents.values())]
    else:
        return False
    more = [tuple(pair[k] for pair in pairs) for k in range(len(columns))]
    layouts = (stacks.layout_of_all(cx, a, *b) for a, b in zip(columns, more, strict=True) if a or b)
    return keys.is_key(more[0]) and None not in layouts


def tabulated(cx: Context, entries: Entries, has_values: bool) -> Table:
    # All that the index is made from is known, so it is made once, outside every loop.
    outermost = ir.current_region()
    while outermost is not None and outermost.parent is not None and len(entries) > FEW_KEYS:
        outermost = outermost.parent
    with ir.inside(outermost):
        distinct = List(stacks.as_stack(cx, tuple(entries)) if entries else ())
        return Table.of(cx, distinct, List(tuple(entries.values())) if has_values else None)


@dataclass(frozen=True)
class Entry:
    """One that has been found, `at` its key among known ones or at its position in a table."""

    cx: Context
    holder: Keyed
    contents: Any
    at: Any

    @property
    def position(self) -> ir.Value | None:
        return ir.as_value(self.at) if type(self.contents) is Table else None

    def key(self) -> Any:
        return item_of(self.cx, self.contents.keys, self.at) if type(self.contents) is Table else self.at

    def get(self) -> Any:
        return (
            item_of(self.cx, self.contents.values, self.at) if type(self.contents) is Table else self.contents[self.at]
        )

    def put(self, value: Any) -> None:
        cx, contents = self.cx, self.contents
        if type(contents) is not Table:
            return cx.store(self.holder, contents | {self.at: value})
        if stacks.layout_of_all(cx, cx.contents(contents.values), value) is None:
            _refuse_mixed(cx, self.holder, contents, self.key(), value)
        cx.store(self.holder, contents)
        lists.setitem(cx, contents.values, number(self.at), value)

    def remove(self) -> None:
        if type(self.contents) is Table:
            self.cx.store(self.holder, self.contents.removed(self.cx, self.at))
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
        if type(contents) is not Table:
            return among_known(contents, key)
        return in_table(contents, key) if keys.is_key(key) else _refuse_key(cx, key)

    def look(contents: Any) -> Any:
        is_long_search = type(contents) is dict and (len(contents) > FEW_KEYS or _is_one_of_many(key))
        if is_long_search and _is_one_of_many(key) and any(objects_in(*contents.values())):
            # A loop over the keys is better unrolled than its objects copied into a table.
            cx.need(NeedsConstant(key, has_fallback=True))
        if is_long_search and not _is_one_of_few(key) and can_hold(cx, contents):
            contents = tabulated(cx, contents, holder.has_values)
        if type(contents) is Table and keys.is_key(key):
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

    def insert(contents: Any, key: Any) -> ir.Value | None:
        if type(contents) is dict and is_known(key):
            cx.store(holder, contents | {key: value})
            return None
        if not can_hold(cx, contents, (key, value)):
            _refuse_mixed(cx, holder, contents, key, value)
        table = contents if type(contents) is Table else tabulated(cx, contents, holder.has_values)
        cx.store(holder, table.inserted(cx, key, value))
        return ir.as_value(table.index.length)

    def store(key: Any) -> ir.Value | None:
        return look_up(cx, holder, key, found, lambda: opened(cx, holder, lambda contents: insert(contents, key)))

    key, value = cx.usable(key), cx.usable(value)
    make_room(cx, holder, key, value)
    contents = cx.contents(holder)
    if type(contents) is Table and can_hold(cx, contents, (key, value)):
        return store(key)
    return operations.settle(cx, store, key)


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
    if type(contents := cx.contents(holder)) is Table and type(position) is ir.Value:
        contents.remember(key, position)
    return look_up(cx, holder, key, Entry.get, lambda: raise_key_error(cx, key))


def raise_key_error(cx: Context, key: Any) -> NoReturn:
    cx.raise_(Raised(KeyError, (key,), source=ir.current_source()))


def _refuse_key(cx: Context, key: Any) -> NoReturn:
    cx.need(NeedsConstant(key))
    why = f"A key that depends on the data has to be a real number, a known string or a tuple, not a {type_name(key)}."
    cx.refuse(why, "Number the keys, or use a tuple of the numbers that tell them apart.")


def _refuse_mixed(cx: Context, holder: Keyed, contents: Any, key: Any, value: Any) -> NoReturn:
    held = tuple(contents.values()) if type(contents) is dict else contents.values and contents.values.value
    stacks.need_pooled(cx, value, held)
    cx.need(NeedsConstant((key, which_keys(contents))))
    if not keys.is_key(key):
        _refuse_key(cx, key)
    what = "keys, or its values, are" if holder.has_values else "members are"
    cx.refuse(
        f"What this {type_name(holder)} holds depends on the data, but its {what} not all of one kind.",
        "Use only numbers, only strings, or only tuples of one length as keys, and keep other values elsewhere.",
    )
