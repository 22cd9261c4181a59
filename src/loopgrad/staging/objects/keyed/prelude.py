"""The methods of dicts and sets that are clearest in the Python that staging understands."""

from collections.abc import Iterable
from typing import Any

from loopgrad.staging.origins import register_prelude

register_prelude(__name__)


def in_any_order(items: Iterable[Any]) -> Iterable[Any]:
    """Staging goes through a set here whether or not it knows CPython's order."""
    return items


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
