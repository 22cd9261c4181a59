"""The methods of dicts and sets that are clearest in the Python that staging understands."""

import operator
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from loopgrad.staging.origins import register_prelude

register_prelude(__name__)


def in_any_order(items: Iterable[Any]) -> Iterable[Any]:
    """Staging goes through a set here whether or not it knows CPython's order."""
    return items


def call_with_each(function: Callable[[Any], Any], items: Iterable[Any]) -> None:
    for item in items:
        function(item)


def add_each(members: set[Any], items: Iterable[Any]) -> None:
    for item in in_any_order(items):
        members.add(item)


def discard_each(members: set[Any], items: Iterable[Any]) -> None:
    for item in in_any_order(items):
        members.discard(item)


def _as_set(items: Any) -> Any:
    return items if isinstance(items, (set, frozenset)) else set(items)


def intersection(members: set[Any], items: Iterable[Any]) -> set[Any]:
    others = _as_set(items)
    common: set[Any] = set()
    if len(others) > len(members):
        _add_those_in(common, members, others)
    else:
        _add_those_in(common, others, members)
    return common


def _add_those_in(common: set[Any], items: set[Any], others: set[Any]) -> None:
    for item in in_any_order(items):
        if item in others:
            common.add(item)


def difference(members: set[Any], items: Iterable[Any]) -> set[Any]:
    others = _as_set(items)
    return {item for item in in_any_order(members) if item not in others}


def symmetric_difference(members: set[Any], items: Iterable[Any]) -> set[Any]:
    others = _as_set(items)
    apart = difference(members, others)
    add_each(apart, difference(others, members))
    return apart


def are_disjoint(members: Any, items: Iterable[Any]) -> bool:
    return not any(item in members for item in in_any_order(items))


def is_superset(members: set[Any], items: Iterable[Any]) -> bool:
    return all(item in members for item in in_any_order(items))


def is_subset(members: set[Any], items: Iterable[Any]) -> bool:
    others = _as_set(items)
    return len(members) <= len(others) and is_superset(others, members)


def are_equal_sets(first: set[Any], second: set[Any]) -> bool:
    return len(first) == len(second) and is_superset(first, second)


def is_proper_subset(first: set[Any], second: set[Any]) -> bool:
    return len(first) < len(second) and is_superset(second, first)


def put_pairs(target: dict[Any, Any], pairs: Iterable[tuple[Any, Any]]) -> None:
    for key, value in pairs:
        dict.__setitem__(target, key, value)


def put_mapping(target: dict[Any, Any], source: Any) -> None:
    for key in source.keys():  # noqa: SIM118
        dict.__setitem__(target, key, source[key])


def from_keys(target: dict[Any, Any], keys: Iterable[Any], value: Any) -> dict[Any, Any]:
    for key in keys:
        target[key] = value
    return target


def are_equal_dicts(first: dict[Any, Any], second: dict[Any, Any]) -> bool:
    return len(first) == len(second) and all(key in second and second[key] == value for key, value in first.items())


def _are_equal_in_order(first: dict[Any, Any], second: dict[Any, Any]) -> bool:
    return are_equal_dicts(first, second) and list(first) == list(second)


def _are_equal_counts(first: Counter[Any], second: Counter[Any]) -> bool:
    return all(second[key] == n for key, n in first.items()) and all(first[key] == n for key, n in second.items())


EQUALITIES: dict[type, Any] = {OrderedDict: _are_equal_in_order, Counter: _are_equal_counts}


def _tally(counts: Counter[Any], combine: Callable[[Any, Any], Any], source: Any) -> None:
    if isinstance(source, Mapping):
        for key, times in source.items():
            counts[key] = combine(counts[key], times)
    elif source is not None:
        for key in source:
            counts[key] = combine(counts[key], 1)


def count(counts: Counter[Any], source: Any = None, /, **more: Any) -> None:
    _tally(counts, operator.add, source)
    _tally(counts, operator.add, more)


def discount(counts: Counter[Any], source: Any = None, /, **more: Any) -> None:
    _tally(counts, operator.sub, source)
    _tally(counts, operator.sub, more)


def total(counts: Counter[Any]) -> Any:
    return sum(counts.values())


def most_common(counts: Counter[Any], n: int | None = None) -> list[tuple[Any, Any]]:
    ranked = sorted(counts.items(), key=operator.itemgetter(1), reverse=True)
    return ranked if n is None else ranked[: max(n, 0)]


def elements(counts: Counter[Any]) -> Iterable[Any]:
    return (key for key, times in counts.items() for _ in range(times))


def combine_counts(result: Counter[Any], combine: Callable[[Any, Any], Any], first: Any, second: Any) -> Counter[Any]:
    for key in first:
        _keep_positive(result, key, combine(first[key], second[key]))
    for key in second:
        if key not in first:
            _keep_positive(result, key, combine(0, second[key]))
    return result


def _keep_positive(counts: Counter[Any], key: Any, times: Any) -> None:
    if times > 0:
        counts[key] = times


def attribute_if_any(hook: Callable[[str], Any], name: str) -> Any:
    try:
        return hook(name)
    except AttributeError:
        return NotImplemented
