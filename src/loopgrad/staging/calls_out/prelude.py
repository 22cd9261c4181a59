"""What is done with a handle that is clearest in the Python that staging understands."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from loopgrad.staging.origins import register_prelude

register_prelude(__name__)


def items_of(next_: Callable[[Any, Any], Any], iterator: Any) -> Iterator[Any]:
    while (item := next_(iterator, NotImplemented)) is not NotImplemented:
        yield item


def reporting(items: Iterable[Any], report: Callable[[int, bool], None]) -> Iterator[Any]:
    """Each of the first few hundred trips is reported, and then ever fewer, so that a fast loop stays fast."""
    done = reported = 0
    for item in items:
        yield item
        done += 1
        if done - reported > reported >> 8:
            report(done - reported, False)
            reported = done
    report(done - reported, True)
