"""What `f(*items)` is for the builtins that take any number of arguments, where the data decides that number."""

import itertools
from collections.abc import Iterator
from typing import Any

from loopgrad.staging.objects.strings import Text
from loopgrad.staging.origins import register_prelude
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.models import Model, register_starred
from loopgrad.staging.values import host
from loopgrad.staging.values.objects import Partial

register_prelude(__name__)


def _insist_on_even_rows(cx: Context, are_even: Any) -> None:
    why = "`zip` is given any number of rows here, of several lengths."
    host.insist(cx.truth(are_even), why, "Cut them to one length.")


def _zip(insist_on_even: Any, rows: Any, *, strict: bool = False) -> Iterator[Any]:
    if not rows:
        return zip()
    insist_on_even(all(len(row) == len(rows[0]) if strict else len(row) >= len(rows[0]) for row in rows))
    return (tuple([row[position] for row in rows]) for position in tuple(range(len(rows[0]))))


def _extreme(choose: Any, items: Any, **options: Any) -> Any:
    if not items:
        raise TypeError(f"{choose.__name__} expected at least 1 argument, got 0")
    if len(items) == 1:
        return choose(items[0], **options)
    if "default" in options:
        raise TypeError(f"Cannot specify a default for {choose.__name__}() with multiple positional arguments")
    return choose(items, **options)


def _line(items: tuple[Any, ...], sep: str | None) -> str:
    return (" " if sep is None else sep).join(map(str, items))


def _print(cx: Context, items: Any, *, sep: Any = None, **options: Any) -> None:
    cx.call(print, Text.of(cx, _line, items, sep), **options)


register_starred(zip, Partial(_zip, (Model(_insist_on_even_rows),)))
register_starred(itertools.chain, itertools.chain.from_iterable)
register_starred(print, Model(_print))
for _choose in (min, max):
    register_starred(_choose, Partial(_extreme, (_choose,)))
