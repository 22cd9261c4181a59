"""The parts of Python's own types that are clearest in the Python that staging understands.

A refusal or an error in one of them names the user's line.
"""

import operator
from collections.abc import Callable, Iterable, Iterator
from types import GeneratorType
from typing import Any

from loopgrad.staging.origins import register_prelude
from loopgrad.staging.values.releases import NOT_IN_LIST

register_prelude(__name__)


def list_of(iterable: Iterable[Any]) -> list[Any]:
    return [item for item in iterable]  # noqa: C416


def result_of(factory: Callable[[], Any]) -> Any:
    """The call is the site of what it makes."""
    return factory()


def copies_of(copy: Callable[[Any], Any], items: list[Any]) -> list[Any]:
    return [None if item is None else copy(item) for item in items]


def rows_of(array: Any) -> list[Any]:
    return [row.tolist() for row in array]


def append_each(target: list[Any], items: list[Any]) -> None:
    for item in items:
        target.append(item)


def spliced(items: list[Any], start: Any, stop: Any, new: list[Any]) -> list[Any]:
    head = items[: 0 if start is None else start]
    return head + new + items[max(len(head), len(items[:stop])) :]


def matches(item: Any, wanted: Any) -> bool:
    """How containers compare their items."""
    return item is wanted or bool(item == wanted)


def contains(container: Iterable[Any], wanted: Any) -> bool:
    return any(matches(item, wanted) for item in container)


def index(items: Any, wanted: Any, /) -> int:
    for position, item in enumerate(items):
        if matches(item, wanted):
            return position
    raise ValueError(f"{wanted!r} is not in list" if NOT_IN_LIST[0] == "0" else NOT_IN_LIST)


def count(items: Any, wanted: Any, /) -> int:
    return sum(1 for item in items if matches(item, wanted))


def remove(items: list[Any], wanted: Any, /) -> None:
    items.pop(index(items, wanted))


def compare_sequences(comparison: Callable[[Any, Any], Any], first: Any, second: Any) -> Any:
    is_equality = comparison is operator.eq or comparison is operator.ne
    if is_equality and len(first) != len(second):
        return comparison is operator.ne
    for a, b in zip(first, second):  # noqa: B905
        if not (matches(a, b) if is_equality else a == b):
            return comparison is operator.ne if is_equality else comparison(a, b)
    return comparison(len(first), len(second))


def items_of_instance(instance: Any) -> Any:
    if not hasattr(instance, "__iter__"):
        return _indexed_in_turn(instance)
    iterator = instance.__iter__()
    return _drained(iterator) if has_next(iterator) else iterator


def has_next(iterator: Any) -> bool:
    """Whether it gives one item at a time. Python's own iterators are staged as loops."""
    return hasattr(type(iterator), "__next__") and not isinstance(iterator, (GeneratorType, zip, enumerate, reversed))


def _indexed_in_turn(instance: Any) -> Iterator[Any]:
    position = 0
    while True:
        try:
            item = instance[position]
        except IndexError:
            return
        yield item
        position += 1


def _drained(iterator: Any) -> Iterator[Any]:
    while True:
        try:
            item = iterator.__next__()
        except StopIteration:
            return
        yield item


def replace_fields(record: Any, /, **changes: Any) -> Any:
    values = tuple(changes.pop(name, value) for name, value in zip(record._fields, record))  # noqa: B905
    if changes:
        raise ValueError(f"Got unexpected field names: {list(changes)!r}")
    return tuple.__new__(type(record), values)


def fields_as_dict(record: Any) -> dict[str, Any]:
    return dict(zip(record._fields, record))  # noqa: B905


def make_record(kind: Any, iterable: Iterable[Any]) -> Any:
    record: Any = tuple.__new__(kind if isinstance(kind, type) else type(kind), iterable)
    if len(record) != len(kind._fields):
        raise TypeError(f"Expected {len(kind._fields)} arguments, got {len(record)}")
    return record


def with_fallback(get: Callable[[Any], Any], owner: Any, hook: Callable[[str], Any], name: str) -> Any:
    try:
        return get(owner)
    except AttributeError:
        return hook(name)


def next_loop_vars(body: Callable[..., Any], state: tuple[Any, ...]) -> tuple[Any, ...]:
    result = body(*state)
    is_bare = len(state) == 1 and not (isinstance(result, (tuple, list)) and len(result) == 1)
    return (result,) if is_bare else tuple(result)
