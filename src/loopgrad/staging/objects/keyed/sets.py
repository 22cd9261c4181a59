"""Sets: keys without values.

The order of a set's members depends on its whole history. Where that is a series of `add`s, CPython is asked for it by
making the same series. After anything else, only uses in which the order cannot show are compiled.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from loopgrad import ir, ops
from loopgrad.staging.boundary.border import Boundary
from loopgrad.staging.boundary.guards import Place
from loopgrad.staging.objects import sequences
from loopgrad.staging.objects.keyed import bases, entries, prelude
from loopgrad.staging.objects.keyed.entries import Entry, Keyed
from loopgrad.staging.objects.keyed.tables import Table
from loopgrad.staging.objects.keyed.views import KnownWalk, TableWalk, View
from loopgrad.staging.objects.layouts import Layout, List, Stack
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.indexed import IndexedIterator
from loopgrad.staging.protocol.kinds import Operator, are_constants, class_of, kind_of, serves
from loopgrad.staging.protocol.models import Model, model, register_model
from loopgrad.staging.protocol.snapshot import Snapshot, TreeMap
from loopgrad.staging.protocol.structure import Group, Structure, TreeDef
from loopgrad.staging.values import dims, host
from loopgrad.staging.values.heap import OUTSIDE, UNBOUND, Box
from loopgrad.staging.values.objects import TaggedUnion
from loopgrad.staging.values.scalars import as_index, boolean, number

# How CPython's order is found: it is that of the entries, or that which adding them in turn gives, or it is lost.
AS_GIVEN, BY_ADDING, LOST = range(3)
UNORDERED = (
    "This depends on the order of a set's members, which is known only for a set that grew by one member at a time.",
    "Go through `sorted(...)` of it, or keep the members as the keys of a dict.",
)


class Set(Keyed):
    __slots__ = ("order",)

    def __init__(self, value: Any, order: Any, python_type: type = set, born: int | None = None) -> None:
        super().__init__(value, born, python_type)
        self.order = Box(order, self.born)


def _is_set(value: Any) -> bool:
    return class_of(value) in (set, frozenset)


def _known(cx: Context, items: Any) -> Any:
    """The real collection, if all that it holds is known. Otherwise None."""
    contents = cx.contents(items) if isinstance(items, Keyed | List) else items
    if type(contents) is dict:
        return list(contents)
    is_collection = isinstance(contents, tuple | frozenset | range | str) and are_constants(contents)
    return contents if is_collection and len(contents) <= sequences.LONGEST_SPELLED_OUT**2 else None


def _of_known(members: Iterable[Any], python_type: type) -> Set:
    # The hash of a string differs from process to process, and the compiled code should not.
    return Set(dict.fromkeys(sorted(members, key=repr)), LOST, python_type)


def new_set(python_type: type, cx: Context, items: Any = (), /) -> Any:
    if python_type is frozenset and are_constants(items):
        return cx.evaluated(frozenset, items)
    # Such a list may stand for a display, which CPython's compiler makes from a frozenset.
    is_constant = type(items) is List and len(_known(cx, items) or ()) > 2
    made = Set({}, LOST if is_constant else BY_ADDING)
    _update(cx, made, items)
    return Set(made.value, made.order.value, python_type)


def _copy(cx: Context, members: Set) -> Set:
    return Set(bases.copied(cx, members), LOST, members.python_type)


def _keep_order(cx: Context, members: Set, is_by_adding: bool) -> None:
    """The set is about to change."""
    old = as_index(cx.contents(members.order))
    new = dims.pick(dims.all_of(is_by_adding, dims.equal(old, BY_ADDING)), BY_ADDING, LOST)
    if new != old:
        entries.refill(cx, members, cx.contents(members))
        cx.store(members.order, number(new))


def _add(cx: Context, members: Set, item: Any) -> None:
    _keep_order(cx, members, True)
    entries.put(cx, members, item, None)


def _take(cx: Context, members: Set, item: Any, absent: Callable[[], Any] = lambda: None) -> None:
    _keep_order(cx, members, False)
    entries.look_up(cx, members, item, Entry.remove, absent)


def _replace(cx: Context, members: Set, contents: Any, order: int = LOST) -> None:
    entries.refill(cx, members, contents)
    cx.store(members.order, order)


def _update(cx: Context, members: Set, /, *sources: Any) -> None:
    def add_each(items: Any) -> None:
        # CPython makes room for all of another set or a dict at once.
        _keep_order(cx, members, not (_is_set(items) or class_of(items) is dict))
        own, more = cx.contents(members), _known(cx, items)
        if type(own) is dict and more is not None:
            cx.store(members, own | cx.evaluated(dict.fromkeys, sorted(more, key=repr) if _is_set(items) else more))
        elif type(own) is dict and not own and type(items) is Set:
            cx.store(members, bases.copied(cx, items))
        else:
            cx.call(prelude.add_each, members, items)

    for source in sources:
        cx.for_each_option(add_each, source)


def _discard_each(cx: Context, members: Set, /, *sources: Any) -> None:
    for items in sources:
        if items is members or (_known(cx, members) is not None and _known(cx, items) is not None):
            _replace(cx, members, _combined(set.difference, prelude.difference, cx, members, items).value)
        else:
            cx.call(prelude.discard_each, members, items)


def _union(cx: Context, members: Set, /, *sources: Any) -> Set:
    made = Set(bases.copied(cx, members), LOST)
    _update(cx, made, *sources)
    return Set(made.value, LOST, members.python_type)


def _combined(method: Any, staged: Any, cx: Context, members: Set, /, *sources: Any) -> Set:
    """A new set. If all is known it is what CPython's `method` gives."""
    made = members if sources else _copy(cx, members)
    for items in sources:
        own, others = _known(cx, made), _known(cx, items)
        if own is None or others is None:
            made = cx.call(staged, made, items)
        else:
            made = _of_known(cx.evaluated(method, set(own), others), set)
    return Set(cx.contents(made), LOST, members.python_type)


def _in_place(combine: Callable[..., Set], cx: Context, members: Set, /, *sources: Any) -> None:
    _replace(cx, members, combine(cx, members, *sources).value)


def _test(method: Any, staged: Any, cx: Context, members: Any, items: Any, /) -> Any:
    own, others = _known(cx, members), _known(cx, items)
    if own is None or others is None:
        return cx.call(staged, members, items)
    return cx.evaluated(lambda: method(set(own), set(others)))


def _pop(cx: Context, members: Set) -> Any:
    length = as_index(entries.length_of(cx, members))
    host.require(length > 0, KeyError, "pop from an empty set")
    why = "Which member `pop` takes from a set depends on CPython's order, which is not reproduced."
    host.insist(length < 2, why, "Keep the pending members in a list too, or take the `min` and `remove` it.")
    (item,) = sequences.unpack(cx, View(members, "keys"), 1)
    _replace(cx, members, {})
    return item


_COMBINATIONS = {
    name: functools.partial(_combined, getattr(set, name), getattr(prelude, name))
    for name in ("intersection", "difference", "symmetric_difference")
}
_COMPARISONS = {
    operator.le: functools.partial(_test, operator.le, prelude.is_subset),
    operator.ge: functools.partial(_test, operator.ge, prelude.is_superset),
    operator.lt: functools.partial(_test, operator.lt, prelude.is_proper_subset),
    operator.eq: functools.partial(_test, operator.eq, prelude.are_equal_sets),
}
_READERS: dict[str, Any] = {
    **_COMBINATIONS,
    "union": _union,
    "copy": _copy,
    "issubset": _COMPARISONS[operator.le],
    "issuperset": _COMPARISONS[operator.ge],
    "isdisjoint": functools.partial(_test, set.isdisjoint, prelude.are_disjoint),
}
_WRITERS: dict[str, Any] = {
    **{f"{name}_update": functools.partial(_in_place, combine) for name, combine in _COMBINATIONS.items()},
    "difference_update": _discard_each,
    "update": _update,
    "add": _add,
    "discard": lambda cx, members, item: _take(cx, members, item),
    "remove": lambda cx, members, item: _take(cx, members, item, lambda: entries.raise_key_error(cx, item)),
    "pop": _pop,
    "clear": lambda cx, members: _replace(cx, members, {}, BY_ADDING),
}
_OPERATORS = {
    operator.or_: "union",
    operator.and_: "intersection",
    operator.sub: "difference",
    operator.xor: "symmetric_difference",
}


@dataclass(frozen=True)
class _OrderOfAdding:
    """At run time, the positions of a table's keys in the order of a set to which they are added in turn."""

    layout: Layout

    def __call__(self, columns: tuple[np.ndarray, ...]) -> list[np.ndarray]:
        members = self.layout.unpack(iter(columns))
        positions = dict(zip(members, range(len(members)), strict=True))
        return [np.fromiter(map(positions.__getitem__, set(members)), ir.INDEX, len(members))]

    def __str__(self) -> str:
        return "the order of a set"


def _as_added(known: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(set(iter(known)))


def _insist_on_order(cx: Context, members: Set, is_known: Any) -> None:
    host.insist(dims.any_of(is_known, as_index(entries.length_of(cx, members)) < 2), *UNORDERED)


def _in_order(cx: Context, table: Table, is_as_given: dims.Flag) -> ir.Value | None:
    own, count = table.order(), table.length
    if is_as_given is True or not isinstance(stack := table.keys_at(cx, own), Stack):
        return own
    why = "The order of a set of objects follows where they lie in memory, which is not reproduced."
    host.insist(not stack.layout.referents() or count < 2, why, UNORDERED[1])
    if stack.layout.referents():
        return own
    columns = [ops.stop_gradient(column.read()) for column in stack.columns]
    (order,) = ir.cond(
        dims.any_of(is_as_given, count < 2),
        lambda: [ops.iota(count)],
        lambda: ops.call_host(_OrderOfAdding(stack.layout), columns, [ir.Type(ir.INDEX, (count,))]),
    )
    return order if own is None else ops.gather(own, [order])


class _SetDef(TreeDef):
    is_mutable = True

    def staged(self, parts: Sequence[Any]) -> Set:
        return Set(parts[0], parts[1], self.python_type)

    def real(self, parts: Sequence[Any]) -> Any:
        return self.python_type(iter(dict(parts[0])))


def _write_changes(real: set[Any], versions: tuple[set[Any], Any]) -> None:
    before, after = versions[0], dict(versions[1])
    real.difference_update([member for member in before if member not in after])
    real.update(member for member in after if member not in before)


@serves(Set)
class SetKind(bases.KeyedKind):
    priority = 2
    is_complete = True
    has_values = False
    write = staticmethod(_write_changes)
    methods: ClassVar = {name: Model(method) for name, method in (_READERS | _WRITERS).items()}

    def attribute(self, cx: Context, owner: Set, name: str) -> Any:
        return super().attribute(cx, owner, name) if hasattr(owner.python_type, name) else UNBOUND

    def binary(self, cx: Context, op: Operator, left: Any, right: Any) -> Any:
        if not (_is_set(left) and _is_set(right)):
            return NotImplemented
        if op in _OPERATORS:
            return _READERS[_OPERATORS[op]](cx, left if type(left) is Set else _of_known(left, frozenset), right)
        if op is operator.gt:
            return _COMPARISONS[operator.lt](cx, right, left)
        if op is operator.ne:
            return boolean(dims.negated(cx.truth(_COMPARISONS[operator.eq](cx, left, right))))
        return _COMPARISONS[op](cx, left, right) if op in operations.COMPARISONS else NotImplemented

    def inplace(self, cx: Context, op: Operator, left: Set, right: Any) -> Any:
        if left.python_type is frozenset or op not in _OPERATORS or not _is_set(right):
            return NotImplemented
        _WRITERS["update" if op is operator.or_ else f"{_OPERATORS[op]}_update"](cx, left, right)
        return left

    def has_positions(self, value: Set) -> bool:
        return type(value.value) is not TaggedUnion and (
            isinstance(value.value, Table) or type(value.order.value) is int
        )

    def indexed(self, cx: Context, value: Set) -> IndexedIterator:
        contents, order = cx.contents(value), as_index(cx.contents(value.order))
        _insist_on_order(cx, value, dims.negated(dims.equal(order, LOST)))
        view = View(value, "keys")
        if isinstance(contents, Table):
            return TableWalk(cx, view, _in_order(cx, contents, dims.negated(dims.equal(order, BY_ADDING))))
        return KnownWalk(cx, view, _as_added(contents) if order == BY_ADDING else None)

    def iterated(self, cx: Context, value: Set) -> Any:
        """Which members there are, or how they came, depends on the path taken."""

        def listed(contents: Any) -> Any:
            order = as_index(cx.contents(value.order))
            _insist_on_order(cx, value, dims.negated(dims.equal(order, LOST)))
            if isinstance(contents, Table):
                return sequences.as_list(cx, Set(contents, value.order.value))
            return cx.branch(dims.equal(order, BY_ADDING), lambda: _as_added(contents), lambda: tuple(contents))

        return entries.opened(cx, value, listed)

    def in_any_order(self, cx: Context, value: Set) -> View:
        return View(value, "keys")

    def blank(self, value: Set) -> Set:
        return Set(UNBOUND, UNBOUND, value.python_type)

    def fields(self, value: Set) -> Mapping[Any, Any]:
        return {None: value, "order": value.order}

    def field(self, value: Set, name: Any) -> Any:
        return self.fields(value)[name]

    def children(self, value: Set) -> Iterable[tuple[Hashable, Any]]:
        return [("value", value.value), ("order", value.order)]

    def flatten_contents(self, snapshot: Snapshot, value: Set) -> Structure:
        cx = snapshot.cx
        if snapshot.is_shown:
            _insist_on_order(cx, value, dims.equal(as_index(cx.contents(value.order)), BY_ADDING))
        contents = bases.flatten_entries(snapshot, cx.contents(value))
        return Group(_SetDef(value.python_type), (contents, snapshot.of(value.order.value)))

    def mapped(self, change: TreeMap, value: Set) -> Any:
        return (
            None if change.is_derivative else Set(bases.copied(change.cx, value), value.order.value, value.python_type)
        )

    def accepts(self, thing: Any) -> bool:
        return type(thing) is set and bases.are_plain_keys(thing)

    def load(self, boundary: Boundary, thing: set[Any], place: Place) -> Set:
        staged = Set(UNBOUND, AS_GIVEN, set, OUTSIDE)
        boundary.adopt(thing, place, staged)
        staged.value = self.loaded_table(boundary, thing, place)
        if staged.value is None:
            boundary.constants(tuple(thing), place.within(f"tuple({place.code})", "keys"))
            staged.value = dict.fromkeys(thing)
        self.write_back(boundary, staged, thing, place)
        return staged


@model(prelude.in_any_order)
def _in_any_order(cx: Context, items: Any) -> Any:
    return tuple(sorted(items, key=repr)) if type(items) is frozenset else kind_of(items).in_any_order(cx, items)


model(set)(functools.partial(new_set, set))
model(frozenset)(functools.partial(new_set, frozenset))
for _name, _method in SetKind.methods.items():
    register_model(vars(set)[_name], _method)
