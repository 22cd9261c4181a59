"""Dicts. Their keys are known while staging, though which of them is used, or present, may depend on the data."""

from __future__ import annotations

import enum
import operator
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from loopgrad import ir, ops
from loopgrad.staging.boundary.border import Boundary, Passable, WriteBackTarget
from loopgrad.staging.boundary.changes import Change, refill
from loopgrad.staging.boundary.guards import Place
from loopgrad.staging.objects import sequences
from loopgrad.staging.objects.bases import ContainerKind, MutableKind
from loopgrad.staging.objects.exceptions import Raised
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.indexed import IndexedIterator
from loopgrad.staging.protocol.joiner import Joiner
from loopgrad.staging.protocol.kinds import Members, Operator, is_known, kind_of, serves, type_name
from loopgrad.staging.protocol.models import Model
from loopgrad.staging.protocol.snapshot import Snapshot
from loopgrad.staging.protocol.structure import Structure, TreeDef
from loopgrad.staging.values.heap import OUTSIDE, UNBOUND, Box
from loopgrad.staging.values.objects import TaggedUnion, is_number
from loopgrad.staging.values.requests import NeedsConstant

Entries = dict[Any, Any]
# A key that depends on the data is compared with so many in turn. More are searched for all at once.
FEW_KEYS = 16


class Dict(Box):
    """Its value is a dict with known keys, which is never changed in place, or a tagged union of such."""

    __slots__ = ("factory", "python_type")

    def __init__(self, value: Any, born: int | None = None, python_type: type = dict, factory: Any = None) -> None:
        super().__init__(value, born)
        self.python_type, self.factory = python_type, factory


def opened(cx: Context, holder: Dict, use: Callable[[Entries], Any]) -> Any:
    return cx.split(cx.contents(holder), use)


def entries_of(cx: Context, source: Any) -> Entries:
    """The entries of a dict, or of a sequence of pairs."""
    source = cx.usable(source)
    if not isinstance(source, Dict):
        return from_pairs(cx, (sequences.unpack(cx, pair, 2) for pair in sequences.items_of(cx, source))).value
    entries = cx.contents(source)
    if type(entries) is TaggedUnion:
        cx.need(NeedsConstant(entries.tag))
        cx.refuse("Which keys this dict has depends on the path taken.", "Give it all of them from the start.")
    return entries


def from_pairs(cx: Context, pairs: Iterable[Sequence[Any]]) -> Dict:
    return Dict({known_key(cx, key): value for key, value in pairs})


def known_key(cx: Context, key: Any) -> Any:
    why = f"The keys of a dict have to be known at compile time, and this {type_name(key)} depends on the data."
    return operations.known(cx, key, why, "Use an array that is indexed by the key.")


def _look_up(
    cx: Context, holder: Dict, key: Any, found: Callable[[Entries, Any], Any], absent: Callable[[Entries, Any], Any]
) -> Any:
    """Call one of two functions with the entries and the key, which for `found` is a known one."""

    def search(entries: Entries, key: Any, candidates: list[Any]) -> Any:
        if not candidates:
            return absent(entries, key)
        equal = cx.truth(operations.binary(cx, operator.eq, key, candidates[0]))
        return cx.branch(equal, lambda: found(entries, candidates[0]), lambda: search(entries, key, candidates[1:]))

    def look(entries: Entries, key: Any) -> Any:
        if is_known(key):
            return found(entries, key) if key in entries else absent(entries, key)
        if not (is_number(key) or isinstance(key, tuple)):
            known_key(cx, key)
        if len(entries) <= FEW_KEYS:
            return search(entries, key, list(entries))
        cx.need(NeedsConstant(key, has_fallback=True))
        position = ir.constant(len(entries))
        for k, candidate in enumerate(entries):
            position = ops.select(cx.truth(operations.binary(cx, operator.eq, key, candidate)), k, position)
        return cx.branch(
            position < len(entries),
            lambda: sequences.one_of(cx, position, list(entries), lambda each: found(entries, each)),
            lambda: absent(entries, key),
        )

    return operations.settle(cx, lambda key: opened(cx, holder, lambda entries: look(entries, key)), key)


def _raise_key_error(cx: Context, key: Any) -> None:
    cx.raise_(Raised(KeyError, (key,), source=ir.current_source()))


def _store(cx: Context, holder: Dict, entries: Entries, key: Any, value: Any) -> Any:
    cx.store(holder, entries | {known_key(cx, key): value})
    return value


def _get(cx: Context, holder: Dict, key: Any, default: Any = None) -> Any:
    return _look_up(cx, holder, key, operator.getitem, lambda entries, key: default)


def _setdefault(cx: Context, holder: Dict, key: Any, default: Any = None) -> Any:
    return _look_up(cx, holder, key, operator.getitem, lambda entries, key: _store(cx, holder, entries, key, default))


def _pop(cx: Context, holder: Dict, key: Any, *default: Any) -> Any:
    def found(entries: Entries, key: Any) -> Any:
        cx.store(holder, {other: value for other, value in entries.items() if other != key})
        return entries[key]

    return _look_up(cx, holder, key, found, lambda entries, key: default[0] if default else _raise_key_error(cx, key))


def update(cx: Context, holder: Dict, source: Any = (), /, **more: Any) -> None:
    new = entries_of(cx, source) | more
    opened(cx, holder, lambda entries: cx.store(holder, entries | new))


def _copy(cx: Context, holder: Dict) -> Dict:
    return Dict(cx.contents(holder), None, holder.python_type, holder.factory)


def _view(part: Callable[[Entries], Any]) -> Model:
    return Model(lambda cx, holder: opened(cx, holder, lambda entries: tuple(part(entries))))


@dataclass(frozen=True)
class _DictDef(TreeDef):
    names: tuple[Any, ...] = ()
    factory: Any = None
    is_mutable = True

    def staged(self, parts: Sequence[Any]) -> Dict:
        return Dict(dict(zip(self.names, parts, strict=True)), None, self.python_type, self.factory)

    def real(self, parts: Sequence[Any]) -> Any:
        pairs = zip(self.names, parts, strict=True)
        return defaultdict(self.factory, pairs) if self.python_type is defaultdict else self.python_type(pairs)


def _members(holder: Dict, entries: Entries) -> Members:
    return Members(_DictDef(holder.python_type, tuple(entries), holder.factory), tuple(entries.values()))


@serves(Dict)
class DictKind(MutableKind, ContainerKind, Passable):
    methods: ClassVar = {
        "get": Model(_get),
        "setdefault": Model(_setdefault),
        "pop": Model(_pop),
        "update": Model(update),
        "copy": Model(_copy),
        "clear": Model(lambda cx, holder: cx.store(holder, {})),
        "keys": _view(dict.keys),
        "values": _view(dict.values),
        "items": _view(dict.items),
    }

    def length(self, cx: Context, value: Dict) -> Any:
        return opened(cx, value, len)

    def getitem(self, cx: Context, owner: Dict, key: Any) -> Any:
        def absent(entries: Entries, key: Any) -> Any:
            if owner.factory is None:
                _raise_key_error(cx, key)
            return _store(cx, owner, entries, key, cx.call(owner.factory))

        return cx.usable(_look_up(cx, owner, key, operator.getitem, absent))

    def setitem(self, cx: Context, owner: Dict, key: Any, value: Any) -> None:
        def store(entries: Entries, key: Any) -> None:
            _store(cx, owner, entries, key, value)

        if value is UNBOUND:
            _pop(cx, owner, key)
        else:
            _look_up(cx, owner, key, store, store)

    def contains(self, cx: Context, container: Dict, item: Any) -> Any:
        return _look_up(cx, container, item, lambda entries, key: True, lambda entries, key: False)

    def binary(self, cx: Context, op: Operator, left: Any, right: Any) -> Any:
        is_union = op is operator.or_ and type(left) is type(right)
        return self.inplace(cx, op, _copy(cx, left), right) if is_union else NotImplemented

    def inplace(self, cx: Context, op: Operator, left: Dict, right: Any) -> Any:
        if op is not operator.or_:
            return NotImplemented
        update(cx, left, right)
        return left

    def has_positions(self, value: Dict) -> bool:
        return True

    def indexed(self, cx: Context, value: Dict) -> IndexedIterator:
        return sequences.Items(cx, tuple(entries_of(cx, value)))

    def signature(self, join: Joiner, value: Dict) -> Hashable:
        return super().signature(join, value), id(value.factory)

    def blank(self, value: Dict) -> Dict:
        return Dict(UNBOUND, None, value.python_type, value.factory)

    def members(self, value: Dict) -> Members | None:
        return _members(value, value.value) if type(value.value) is dict else None

    def varying_build(self, value: Dict) -> ir.Dim | None:
        return kind_of(value.value).varying_build(value.value)

    def flatten_contents(self, snapshot: Snapshot, value: Dict) -> Structure:
        return snapshot.options(snapshot.cx.contents(value), lambda entries: snapshot.group(_members(value, entries)))

    def accepts(self, thing: Any) -> bool:
        is_dict = type(thing) in (dict, OrderedDict, defaultdict)
        return is_dict and all(isinstance(key, (str, int, tuple, enum.Enum, float)) for key in thing)

    def load(self, boundary: Boundary, thing: Entries, place: Place) -> Dict:
        staged, guards = Dict(UNBOUND, OUTSIDE, type(thing), getattr(thing, "default_factory", None)), boundary.guards
        boundary.adopt(thing, place, staged)
        boundary.constants(tuple(thing), place.within(f"tuple({place.code})", "keys"))
        if type(thing) is defaultdict:
            boundary.known(staged.factory, place.within(f"{place.code}.default_factory", "factory"))
        places = {key: place.within(f"{place.code}[{guards.name(key)}]", key) for key in thing}
        staged.value = {key: boundary.translate(value, places[key]) for key, value in thing.items()}
        boundary.write_back(staged, place, self)
        return staged

    def change(self, snapshot: Snapshot, target: WriteBackTarget) -> Change:
        return Change(target.position, self.flatten_contents(snapshot, target.location), refill)
