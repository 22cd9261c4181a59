"""Dicts. Their keys are known while staging, though which of them is used, or present, may depend on the data."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from loopgrad.staging import exceptions, iteration, operators
from loopgrad.staging.heap import UNBOUND
from loopgrad.staging.raised import Raised
from loopgrad.staging.values.objects import Choice, Dict, Native, is_known, is_number, type_name

if TYPE_CHECKING:
    from loopgrad.staging.interpreter.stager import Stager

Entries = dict[Any, Any]


def opened(stager: Stager, holder: Dict, use: Callable[[Entries], Any]) -> Any:
    return stager.split(stager.contents(holder), use)


def entries_of(stager: Stager, source: Any) -> Entries:
    """The entries of a dict, or of a sequence of pairs."""
    source = stager.usable(source)
    if not isinstance(source, Dict):
        pairs = (iteration.unpack(stager, pair, 2) for pair in iteration.items_of(stager, source))
        return {known_key(stager, key): value for key, value in pairs}
    entries = stager.contents(source)
    if type(entries) is Choice:
        stager.refuse("Which keys this dict has depends on the path taken.", "Give it all of them from the start.")
    return entries


def known_key(stager: Stager, key: Any) -> Any:
    key = stager.usable(key)
    if not is_known(key):
        stager.refuse(
            f"The keys of a dict have to be known at compile time, and this {type_name(key)} depends on the data.",
            "Use an array that is indexed by the key.",
        )
    return key


def _look_up(
    stager: Stager, holder: Dict, key: Any, found: Callable[[Entries, Any], Any], absent: Callable[[Entries, Any], Any]
) -> Any:
    """Call one of two functions with the entries and the key, which for `found` is a known one."""

    def search(entries: Entries, key: Any, candidates: list[Any]) -> Any:
        if not candidates:
            return absent(entries, key)
        equal = stager.truth(operators.binary(stager, operator.eq, key, candidates[0]))
        return stager.branch(equal, lambda: found(entries, candidates[0]), lambda: search(entries, key, candidates[1:]))

    def look(entries: Entries, key: Any) -> Any:
        if is_known(key):
            return found(entries, key) if key in entries else absent(entries, key)
        if not (is_number(key) or isinstance(key, tuple)) or len(entries) > 2 * iteration.SHORT_SEQUENCE:
            known_key(stager, key)
        return search(entries, key, list(entries))

    return operators.settle(stager, lambda key: opened(stager, holder, lambda entries: look(entries, key)), key)


def _raise_key_error(stager: Stager, key: Any) -> None:
    exceptions.throw(stager, Raised(KeyError, (key,), source=stager.source))


def _store(stager: Stager, holder: Dict, entries: Entries, key: Any, value: Any) -> Any:
    stager.store(holder, entries | {known_key(stager, key): value})
    return value


def getitem(stager: Stager, holder: Dict, key: Any) -> Any:
    def absent(entries: Entries, key: Any) -> Any:
        if holder.factory is None:
            _raise_key_error(stager, key)
        return _store(stager, holder, entries, key, stager.call(holder.factory))

    return stager.usable(_look_up(stager, holder, key, operator.getitem, absent))


def setitem(stager: Stager, holder: Dict, key: Any, value: Any) -> None:
    def store(entries: Entries, key: Any) -> None:
        _store(stager, holder, entries, key, value)

    if value is UNBOUND:
        _pop(stager, holder, key)
    else:
        _look_up(stager, holder, key, store, store)


def _get(stager: Stager, holder: Dict, key: Any, default: Any = None) -> Any:
    return _look_up(stager, holder, key, operator.getitem, lambda entries, key: default)


def _setdefault(stager: Stager, holder: Dict, key: Any, default: Any = None) -> Any:
    return _look_up(
        stager, holder, key, operator.getitem, lambda entries, key: _store(stager, holder, entries, key, default)
    )


def _pop(stager: Stager, holder: Dict, key: Any, *default: Any) -> Any:
    def found(entries: Entries, key: Any) -> Any:
        stager.store(holder, {other: value for other, value in entries.items() if other != key})
        return entries[key]

    return _look_up(
        stager, holder, key, found, lambda entries, key: default[0] if default else _raise_key_error(stager, key)
    )


def contains(stager: Stager, holder: Dict, key: Any) -> Any:
    return _look_up(stager, holder, key, lambda entries, key: True, lambda entries, key: False)


def update(stager: Stager, holder: Dict, source: Any = (), /, **more: Any) -> None:
    new = entries_of(stager, source) | more
    opened(stager, holder, lambda entries: stager.store(holder, entries | new))


def _copy(stager: Stager, holder: Dict) -> Dict:
    return Dict(stager.contents(holder), None, holder.python_type, holder.factory)


def binary(stager: Stager, op: Any, left: Any, right: Any) -> Any:
    if op is not operator.or_ or not (isinstance(left, Dict) and isinstance(right, Dict)):
        return NotImplemented
    made = _copy(stager, left)
    update(stager, made, right)
    return made


def _view(part: Callable[[Entries], Any]) -> Native:
    return Native(lambda stager, holder: opened(stager, holder, lambda entries: tuple(part(entries))))


METHODS: dict[str, Any] = {
    "get": Native(_get),
    "setdefault": Native(_setdefault),
    "pop": Native(_pop),
    "update": Native(update),
    "copy": Native(_copy),
    "clear": Native(lambda stager, holder: stager.store(holder, {})),
    "keys": _view(dict.keys),
    "values": _view(dict.values),
    "items": _view(dict.items),
}
