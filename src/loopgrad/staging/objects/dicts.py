"""`dict`, `OrderedDict`, `defaultdict` and `Counter`."""

from __future__ import annotations

import functools
import operator
import types
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from loopgrad.staging.boundary.border import Boundary
from loopgrad.staging.boundary.guards import Place
from loopgrad.staging.objects import sequences
from loopgrad.staging.objects.bases import ContainerKind
from loopgrad.staging.objects.iterators import Combined
from loopgrad.staging.objects.keyed import bases, entries, prelude
from loopgrad.staging.objects.keyed.entries import Entries, Entry, Keyed
from loopgrad.staging.objects.keyed.tables import ListTable, Table
from loopgrad.staging.objects.keyed.views import View
from loopgrad.staging.objects.layouts import List
from loopgrad.staging.prelude import result_of
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.indexed import IndexedIterator
from loopgrad.staging.protocol.joiner import Joiner
from loopgrad.staging.protocol.kinds import Members, Operator, has_positions, is_known, kind_of, serves
from loopgrad.staging.protocol.models import Model, bound_method, model, model_finder
from loopgrad.staging.protocol.snapshot import Snapshot, TreeMap
from loopgrad.staging.protocol.structure import Group, Structure, TreeDef
from loopgrad.staging.values import dims, host, scalars
from loopgrad.staging.values.frames import Closure
from loopgrad.staging.values.heap import OUTSIDE, UNBOUND
from loopgrad.staging.values.objects import Reference
from loopgrad.staging.values.requests import Unpooled

CLASSES = (dict, OrderedDict, defaultdict, Counter)


class Dict(Keyed):
    __slots__ = ("factory",)

    def __init__(self, value: Any, born: int | None = None, python_type: type = dict, factory: Any = None) -> None:
        super().__init__(value, born, python_type)
        self.factory = factory

    def like(self, contents: Any) -> Dict:
        return Dict(contents, None, self.python_type, self.factory)


def entries_of(cx: Context, source: Any) -> Entries:
    """The entries of a mapping, whose keys have to be known."""
    source = cx.usable(source)
    if isinstance(source, Reference):
        cx.need(Unpooled(source.pool.key))
    return entries.known_entries(cx, source if isinstance(source, Dict) else _new(dict, cx, source))


def from_pairs(cx: Context, pairs: Iterable[Sequence[Any]]) -> Dict:
    made = Dict({})
    _put_each(cx, made, list(pairs))
    return made


def _put_each(cx: Context, holder: Dict, pairs: Sequence[Sequence[Any]]) -> None:
    own = cx.contents(holder)
    if type(own) is dict and all(is_known(key) for key, _ in pairs):
        return cx.store(holder, own | cx.evaluated(dict, pairs))
    for key, value in pairs:
        entries.put(cx, holder, key, value)


def _is_spelled_out(cx: Context, source: Any) -> bool:
    """Whether its items are staged values that are there already, whose keys may then be known."""
    if type(source) is Combined:
        lengths = (sequences.indexed(cx, each).length() for each in source.sources if type(each) is not Combined)
        return any(_is_spelled_out(cx, each) for each in source.sources) and all(type(n) is int for n in lengths)
    return has_positions(source) and sequences.indexed(cx, source).is_spelled_out


def _update(cx: Context, holder: Dict, source: Any = (), /, **more: Any) -> None:
    def take(source: Any) -> None:
        theirs = cx.contents(source) if isinstance(source, Dict) else None
        if type(theirs) is dict:
            _put_each(cx, holder, list(theirs.items()))
        elif theirs is not None and cx.contents(holder) == {}:
            cx.store(holder, bases.copied(cx, source))
        elif hasattr(kind_of(source).python_type(source), "keys"):
            cx.call(prelude.put_mapping, holder, source)
        elif not has_positions(source) and cx.contents(holder) != {}:
            # What gives its pairs one by one may look at the dict in between.
            cx.call(prelude.put_pairs, holder, source)
        elif _is_spelled_out(cx, pairs := source if has_positions(source) else sequences.as_list(cx, source)):
            _put_each(cx, holder, [sequences.unpack(cx, pair, 2) for pair in sequences.items_of(cx, pairs)])
        else:
            cx.call(prelude.put_pairs, holder, pairs)

    cx.for_each_option(take, source)
    if more:
        _put_each(cx, holder, list(more.items()))


def _new(python_type: type, cx: Context, source: Any = (), /, **more: Any) -> Dict:
    made = Dict({}, None, python_type)
    _update(cx, made, source, **more)
    return made


model(dict)(functools.partial(_new, dict))
model(OrderedDict)(functools.partial(_new, OrderedDict))


@model(defaultdict)
def _defaultdict(cx: Context, factory: Any = None, source: Any = (), /, **more: Any) -> Dict:
    if factory is not None and not kind_of(factory).is_callable(cx, factory):
        cx.throw(TypeError, ("first argument must be callable or None",))
    return Dict(_new(dict, cx, source, **more).value, None, defaultdict, factory)


@model(Counter)
def _counter(cx: Context, source: Any = None, /, **more: Any) -> Dict:
    made = Dict({}, None, Counter)
    cx.call(prelude.count, made, source, **more)
    return made


def _from_keys(python_type: type, cx: Context, keys: Any, value: Any = None, /) -> Dict:
    if _is_spelled_out(cx, keys):
        return _new(python_type, cx, tuple((key, value) for key in sequences.items_of(cx, keys)))
    return cx.call(prelude.from_keys, _new(python_type, cx), keys, value)


@model_finder
def _find_from_keys(function: Any) -> Any:
    """The method is bound anew each time that it is looked up."""
    is_it = type(function) is types.BuiltinMethodType and function in (dict.fromkeys, OrderedDict.fromkeys)
    return Model(functools.partial(_from_keys, function.__self__)) if is_it else None


def _get(cx: Context, holder: Dict, key: Any, default: Any = None, /) -> Any:
    return entries.look_up(cx, holder, key, Entry.get, lambda: default)


def _setdefault(cx: Context, holder: Dict, key: Any, default: Any = None) -> Any:
    return entries.with_default(cx, holder, key, lambda: default)


def _taken(entry: Entry) -> Any:
    value = entry.get()
    entry.remove()
    return value


def _pop(cx: Context, holder: Dict, key: Any, *default: Any) -> Any:
    return entries.look_up(cx, holder, key, _taken, lambda: default[0] if default else entries.raise_key_error(cx, key))


def _is_last(cx: Context, holder: Dict, last: Any) -> bool:
    if holder.python_type is not OrderedDict and last is not True:
        cx.throw(TypeError, ("dict.popitem() takes no arguments",))
    return scalars.known_flag(last, "`last`")


def _popitem(cx: Context, holder: Dict, last: Any = True) -> Any:
    def take(contents: Any) -> Any:
        empty = "dictionary is empty" if holder.python_type is OrderedDict else "popitem(): dictionary is empty"
        host.require(dims.flag(scalars.as_index(entries.length_of(cx, holder)) > 0), KeyError, empty)
        at = contents.end(is_last) if isinstance(contents, Table) else list(contents)[-1 if is_last else 0]
        entry = Entry(cx, holder, contents, at)
        return entry.key(), _taken(entry)

    is_last = _is_last(cx, holder, last)
    return entries.opened(cx, holder, take)


def _move_to_end(cx: Context, holder: Dict, key: Any, last: Any = True) -> None:
    def move(entry: Entry) -> None:
        contents, is_last = entry.contents, _is_last(cx, holder, last)
        if isinstance(contents, Table):
            return entries.refill(cx, holder, contents.moved_to_end(cx, entry.at, is_last))
        own = {known: value for known, value in contents.items() if known == entry.at}
        others = {known: value for known, value in contents.items() if known not in own}
        cx.store(holder, others | own if is_last else own | others)

    entries.look_up(cx, holder, key, move, lambda: entries.raise_key_error(cx, key))


def _copy(cx: Context, holder: Dict) -> Dict:
    return holder.like(bases.copied(cx, holder))


def _view(part: str) -> Model:
    return Model(lambda cx, holder: View(holder, part))


_OWN_METHODS: dict[type, Mapping[str, Any]] = {
    OrderedDict: {"move_to_end": Model(_move_to_end)},
    Counter: {
        "update": prelude.count,
        "subtract": prelude.discount,
        "total": prelude.total,
        "most_common": prelude.most_common,
        "elements": prelude.elements,
    },
}
_COUNTER_OPERATORS = {operator.add: operator.add, operator.sub: operator.sub, operator.or_: max, operator.and_: min}


@dataclass(frozen=True)
class _DictDef(TreeDef):
    """Its parts are the values of the keys that it names. Without names, its one part is the whole contents."""

    factory: Any = None
    is_mutable = True

    def _contents(self, parts: Sequence[Any]) -> Any:
        return parts[0] if self.names is None else dict(zip(self.names, parts, strict=True))

    def staged(self, parts: Sequence[Any]) -> Dict:
        return Dict(self._contents(parts), None, self.python_type, self.factory)

    def real(self, parts: Sequence[Any]) -> Any:
        contents = dict(self._contents(parts))
        return defaultdict(self.factory, contents) if self.python_type is defaultdict else self.python_type(contents)


def _is_unchanged(old: Any, new: Any) -> bool:
    if type(old) is type(new) and isinstance(old, tuple):
        return len(old) == len(new) and all(map(_is_unchanged, old, new))
    if type(old) is type(new) and scalars.is_known_number(old):
        return old == new != 0 or scalars.are_same_number(old, new)
    return old is new


def _write_changes(real: Any, versions: tuple[Entries, Any]) -> None:
    before, after = versions[0], dict(versions[1])
    # The keys that start the new order in their old one stay where they are. The others come in at the end.
    old_order, settled = iter(before), set()
    for key in after:
        if key not in old_order:
            break
        settled.add(key)
    # No method of a subclass runs again.
    plain = OrderedDict if isinstance(real, OrderedDict) else dict
    for key in before.keys() - settled:
        plain.pop(real, key, None)
    for key, value in after.items():
        if key not in settled or not _is_unchanged(before[key], value):
            plain.__setitem__(real, key, value)


@serves(Dict)
class DictKind(bases.KeyedKind, ContainerKind):
    has_values = True
    write = staticmethod(_write_changes)
    methods: ClassVar = {
        "get": Model(_get),
        "setdefault": Model(_setdefault),
        "pop": Model(_pop),
        "popitem": Model(_popitem),
        "update": Model(_update),
        "copy": Model(_copy),
        "clear": Model(lambda cx, holder: entries.refill(cx, holder, {})),
        "__getitem__": operator.getitem,
        "__contains__": Model(lambda cx, holder, key: kind_of(holder).contains(cx, holder, key)),
        **{part: _view(part) for part in ("keys", "values", "items")},
    }

    def attribute(self, cx: Context, owner: Dict, name: str) -> Any:
        if name == "default_factory" and owner.python_type is defaultdict:
            return owner.factory
        own = _OWN_METHODS.get(owner.python_type, {})
        return bound_method(own[name], owner) if name in own else super().attribute(cx, owner, name)

    def getitem(self, cx: Context, owner: Dict, key: Any) -> Any:
        if owner.factory is not None:
            return cx.usable(entries.with_default(cx, owner, key, lambda: cx.call(result_of, owner.factory)))
        return cx.usable(entries.look_up(cx, owner, key, Entry.get, lambda: self.missing(cx, owner, key)))

    def missing(self, cx: Context, owner: Dict, key: Any) -> Any:
        return 0 if owner.python_type is Counter else entries.raise_key_error(cx, key)

    def setitem(self, cx: Context, owner: Dict, key: Any, value: Any) -> None:
        if value is UNBOUND:
            entries.look_up(cx, owner, key, Entry.remove, lambda: DictKind.missing(self, cx, owner, key))
        else:
            entries.put(cx, owner, key, value)

    def unary(self, cx: Context, op: Operator, value: Dict) -> Any:
        if value.python_type is Counter and op in (operator.pos, operator.neg):
            return self.binary(cx, operator.add if op is operator.pos else operator.sub, value.like({}), value)
        return super().unary(cx, op, value)

    def binary(self, cx: Context, op: Operator, left: Any, right: Any) -> Any:
        if not (isinstance(left, Dict) and isinstance(right, Dict)):
            is_unlike = op in (operator.eq, operator.ne) and not any(
                hasattr(kind_of(each).python_type(each), "keys") for each in (left, right) if not isinstance(each, Dict)
            )
            return op is operator.ne if is_unlike and not kind_of(right).is_numeric else NotImplemented
        shared = left.python_type if left.python_type is right.python_type else dict
        if shared is Counter and op in _COUNTER_OPERATORS:
            return cx.call(prelude.combine_counts, left.like({}), _COUNTER_OPERATORS[op], left, right)
        if op in (operator.eq, operator.ne):
            equal = cx.truth(cx.call(prelude.EQUALITIES.get(shared, prelude.are_equal_dicts), left, right))
            return scalars.boolean(equal if op is operator.eq else dims.negated(equal))
        if op is not operator.or_:
            return NotImplemented
        like = next((each for each in (left, right) if each.python_type in (OrderedDict, defaultdict)), Dict({}))
        return self.inplace(cx, op, like.like(bases.copied(cx, left)), right)

    def inplace(self, cx: Context, op: Operator, left: Dict, right: Any) -> Any:
        if left.python_type is Counter and op in _COUNTER_OPERATORS:
            combined = cx.call(prelude.combine_counts, left.like({}), _COUNTER_OPERATORS[op], left, right)
            entries.refill(cx, left, cx.contents(combined))
        elif op is operator.or_:
            _update(cx, left, right)
        else:
            return NotImplemented
        return left

    def has_positions(self, value: Dict) -> bool:
        return has_positions(View(value, "keys"))

    def indexed(self, cx: Context, value: Dict) -> IndexedIterator:
        return sequences.indexed(cx, View(value, "keys"))

    def iterated(self, cx: Context, value: Dict) -> Any:
        return View(value, "keys")

    def signature(self, join: Joiner, value: Dict) -> Hashable:
        """A lambda is made anew each time that its line is staged."""
        factory = value.factory
        is_plain = type(factory) is Closure and not (factory.defaults or factory.keyword_defaults)
        return super().signature(join, value), (factory.code, factory.cells) if is_plain else id(factory)

    def blank(self, value: Dict) -> Dict:
        return value.like(UNBOUND)

    def members(self, value: Dict) -> Members | None:
        if type(value.value) is not dict:
            return None
        return Members(_DictDef(value.python_type, tuple(value.value), value.factory), tuple(value.value.values()))

    def flatten_contents(self, snapshot: Snapshot, value: Dict) -> Structure:
        factory = value.factory
        if factory is not None and not snapshot.for_copy:
            factory = kind_of(factory).real_function(factory) or snapshot.cx.refuse(
                "A `defaultdict` whose factory was made in compiled code cannot leave it.", "Make a `dict` of it."
            )

        def describe(contents: Any) -> Structure:
            if isinstance(contents, Table):
                return Group(_DictDef(value.python_type, None, factory), (bases.flatten_entries(snapshot, contents),))
            return snapshot.group(Members(_DictDef(value.python_type, tuple(contents), factory), [*contents.values()]))

        return snapshot.options(snapshot.cx.contents(value), describe)

    def mapped(self, change: TreeMap, value: Dict) -> Any:
        table = change.cx.contents(value)
        if type(table) is not ListTable:
            return super().mapped(change, value)
        return value.like(replace(table, keys=List(table.keys.value), values=change(table.values)))

    def accepts(self, thing: Any) -> bool:
        return type(thing) in CLASSES and bases.are_plain_keys(thing)

    def load(self, boundary: Boundary, thing: Entries, place: Place) -> Dict:
        return self.filled(boundary, thing, place, Dict(UNBOUND, OUTSIDE, type(thing)))

    def filled(self, boundary: Boundary, thing: Entries, place: Place, staged: Any) -> Any:
        guards = boundary.guards
        boundary.adopt(thing, place, staged)
        if isinstance(thing, defaultdict):
            staged.factory = boundary.translate(
                thing.default_factory, place.within(f"{place.code}.default_factory", "factory")
            )
        staged.value = self.loaded_table(boundary, thing, place)
        if staged.value is None:
            boundary.constants(tuple(thing), place.within(f"tuple({place.code})", "keys"))
            places = (place.within(f"{place.code}[{guards.name(key)}]", key) for key in thing)
            values = boundary.table(tuple(thing.values()), place._replace(code=f"{place.code}.values()"))
            staged.value = dict(zip(thing, values or map(boundary.translate, thing.values(), places), strict=True))
        self.write_back(boundary, staged, thing, place)
        return staged
