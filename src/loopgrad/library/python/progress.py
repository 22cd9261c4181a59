"""`tqdm`. The loop that a bar wraps stays native, and tells CPython now and then how far it has come."""

from __future__ import annotations

import functools
import sys
from dataclasses import dataclass
from typing import Any

from loopgrad.library.python.effects import effect
from loopgrad.staging.calls_out import handles, prelude
from loopgrad.staging.calls_out.handles import Handle, HandleKind
from loopgrad.staging.calls_out.performing import NOTHING, call_out, notify
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import class_of, serves
from loopgrad.staging.protocol.models import Model, model_finder
from loopgrad.staging.protocol.snapshot import Snapshot
from loopgrad.staging.protocol.structure import Structure
from loopgrad.staging.values.objects import Partial


@dataclass(frozen=True, eq=False)
class Bar(Handle):
    items: Any = None


@serves(Bar)
class BarKind(HandleKind):
    def flatten(self, snapshot: Snapshot, value: Bar) -> Structure:
        """CPython's bar does not hold the items."""
        plain = Handle(value.number, value.known_class, is_sink=True)
        return super().flatten(snapshot, value if snapshot.for_copy else plain)

    def iterated(self, cx: Context, value: Any) -> Any:
        return cx.call(prelude.reporting, value.items, Partial(Model(_report), (value,)))


def _advance(bar: Any, trips: int, is_last: bool) -> None:
    bar.update(trips)
    if is_last:
        bar.close()


def _report(cx: Context, bar: Bar, trips: Any, is_last: bool) -> None:
    notify(cx, "tqdm", _advance, bar, trips, is_last)


def _bar(kind: type, cx: Context, /, iterable: Any = None, desc: Any = None, total: Any = None, **options: Any) -> Any:
    def make(items: Any) -> Any:
        has_length = total is None and hasattr(class_of(items), "__len__")
        length = operations.length(cx, items) if has_length else total
        made = call_out(cx, "tqdm", handles.sink(kind), kind, None, desc, length, **options)
        return made if items is None else Bar(made.number, kind, is_sink=True, items=items)

    return cx.for_each_option(make, iterable)


def _range_bar(kind: type, cx: Context, /, *bounds: Any, **options: Any) -> Any:
    return _bar(kind, cx, cx.call(range, *bounds), **options)


@model_finder
def _find(function: Any) -> Any:
    module = str(getattr(function, "__module__", None))
    if module.partition(".")[0] != "tqdm":
        return None
    base = sys.modules["tqdm.std"].tqdm
    if isinstance(function, type) and issubclass(function, base):
        return Model(functools.partial(_bar, function))
    if getattr(function, "__name__", None) in ("trange", "tnrange"):
        return Model(functools.partial(_range_bar, sys.modules[module].tqdm))
    return effect(function, NOTHING) if getattr(function, "__name__", None) == "write" else None
