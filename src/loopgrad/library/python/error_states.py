"""`np.errstate` and its kin. Where NumPy is told to raise, compiled code watches its results instead."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from loopgrad.library.python import prelude
from loopgrad.staging.interpreter.contexts import Manager
from loopgrad.staging.interpreter.stager import Stager
from loopgrad.staging.objects import dicts
from loopgrad.staging.objects.bases import RecordKind
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import Call, serves
from loopgrad.staging.protocol.models import model
from loopgrad.staging.values.heap import Box

_ERRORS = ("divide", "over", "under", "invalid")


@dataclass(frozen=True, eq=False)
class _ErrorState(Manager):
    static = ("raised", "ignored")
    python_type = np.errstate
    raised: frozenset[str]
    ignored: frozenset[str]

    def manage(self, stager: Stager, body: Callable[[Any], None]) -> None:
        outer = stager.watched, stager.error_settings
        stager.watched, stager.error_settings = outer[0] - self.ignored | self.raised, Box(outer[1].value)
        try:
            body(None)
        finally:
            stager.watched, stager.error_settings = outer


@serves(_ErrorState)
class _ErrorStateKind(RecordKind):
    def forward(self, cx: Context, call: Call) -> Call:
        return Call(prelude.within, (call.function, *call.args), call.kwargs)


@model(np.errstate)
def _errstate(cx: Context, *, all: Any = None, **settings: Any) -> Manager:
    _require_among(cx, ("ignore", "warn", "raise"), all, *settings.values())
    actions = {name: settings.get(name) or all for name in _ERRORS}
    return _ErrorState(*(frozenset(x for x in _ERRORS if actions[x] == action) for action in ("raise", "ignore")))


@model(np.geterr)
def _geterr(stager: Stager) -> Any:
    settings = stager.contents(stager.error_settings)
    return stager.split(settings, lambda each: stager.call(dict, stager.read(np.geterr) if each is None else each))


@model(np.seterr)
def _seterr(stager: Stager, all: Any = None, **settings: Any) -> Any:
    """Compiled code gives none of NumPy's warnings, so the settings are only kept for `geterr`, until the call ends."""
    _require_among(stager, ("ignore", "warn"), all, *settings.values())
    before = _geterr(stager)
    after = {name: settings.get(name) or all or old for name, old in dicts.entries_of(stager, before).items()}
    stager.paths.write(stager.error_settings, tuple(after.items()))
    return before


def _require_among(cx: Context, actions: tuple[str, ...], *settings: Any) -> None:
    if not all(each is None or (isinstance(each, str) and each in actions) for each in settings):
        cx.refuse(
            "NumPy's errors can only be ignored or warned of in compiled code, or raised by `with np.errstate`.",
            "Test the result with `np.isfinite`.",
        )
