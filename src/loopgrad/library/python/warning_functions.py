"""The `warnings` module. Filters that are set within `catch_warnings` are followed while staging."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from loopgrad import ir
from loopgrad.staging.calls_out.performing import notify
from loopgrad.staging.interpreter.contexts import Manager
from loopgrad.staging.interpreter.stager import Stager
from loopgrad.staging.objects.exceptions import Raised
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.models import model
from loopgrad.staging.values.heap import Box
from loopgrad.staging.values.objects import Conflict

_NOT_RECORDED = Conflict("Compiled code does not record warnings.", "Record them around the compiled function's call.")


class _Filter(NamedTuple):
    """The arguments of `warnings.filterwarnings`."""

    action: Any
    message: str = ""
    category: type[Warning] = Warning
    module: str = ""
    lineno: int = 0
    append: bool = False


@dataclass(frozen=True, eq=False)
class _Catching(Manager):
    static = ("first", "records")
    first: tuple[_Filter, ...]
    records: bool

    def manage(self, stager: Stager, body: Callable[[Any], None]) -> None:
        outer, watched = stager.warning_filters, stager.watched
        stager.warning_filters = Box(outer.value if outer else ())
        try:
            for each in (*[_Filter("ignore")] * self.records, *self.first):
                _filterwarnings(stager, *each)
            body(_NOT_RECORDED if self.records else None)
        finally:
            stager.warning_filters, stager.watched = outer, watched


@model(warnings.catch_warnings)
def _catch_warnings(stager: Stager, *, record: Any = False, action: Any = None, category: Any = Warning) -> Manager:
    records = operations.known(stager, record, "`record` has to be known at compile time.", "Use a constant.")
    return _Catching(() if action is None else (_Filter(action, "", category),), bool(records))


@model(warnings.simplefilter)
def _simplefilter(stager: Stager, action: Any, category: Any = Warning, lineno: Any = 0, append: Any = False) -> None:
    _filterwarnings(stager, action, "", category, "", lineno, append)


@model(warnings.filterwarnings)
def _filterwarnings(stager: Stager, *args: Any, **kwargs: Any) -> None:
    new, filters = stager.evaluated(_Filter, *args, **kwargs), stager.warning_filters
    operations.known(stager, new, "A filter for warnings has to be known at compile time.", "Use constants.")
    if new.action == "error" and issubclass(RuntimeWarning, new.category) and filters and not new.append:
        stager.watched |= {"divide", "over", "invalid"}
    elif new.action == "error" and (issubclass(RuntimeWarning, new.category) or new.append):
        stager.refuse(
            "This filter may turn one of NumPy's warnings into an error, and compiled code does not give them.",
            "Set it within `catch_warnings`, name another category, or test the result with `np.isfinite`.",
        )
    if filters is None:
        notify(stager, "warnings.filterwarnings", warnings.filterwarnings, *new)
    else:
        stager.split(stager.contents(filters), lambda earlier: stager.store(filters, (*earlier, new)))


@model(warnings.warn, settles=False)
def _warn(stager: Stager, message: Any, category: Any = None, stacklevel: Any = 1, **hints: Any) -> None:
    def settled(message: Any, category: Any, filters: tuple[_Filter, ...]) -> None:
        is_instance = isinstance(message, Raised)
        warning = message if is_instance else Raised(category or UserWarning, (message,))
        source = ir.current_source()
        file, line = source[:2] if source else ("", 0)
        action = _action(stager, warning, filters, file, line)
        if action == "error":
            stager.raise_(Raised(warning.python_type, warning.args, warning.names, warning.keywords, source))
        if action != "ignore":
            notify(stager, "warnings.warn", _give, warning, filters, file, line)

    filters = stager.warning_filters
    operations.settle(stager, settled, message, category, filters.value if filters else ())


def _action(stager: Stager, warning: Raised, filters: tuple[_Filter, ...], file: str, line: int) -> str | None:
    """What becomes of a warning, if that is known."""
    outer = stager.read(_callers_filters, warning.python_type)
    operations.known(stager, outer, "The filters for warnings keep changing.", "Set them once.")
    first, last = ([each for each in filters if each.append is appends] for appends in (False, True))
    candidates = [
        each
        for each in (*reversed(first), *(_Filter(*each) for each in outer), *last)
        if issubclass(warning.python_type, each.category)
        if each.lineno in (0, line) and re.match(each.module, file.removesuffix(".py"))
    ]
    text = warning.args[0] if len(warning.args) == 1 else None
    for each in candidates:
        if each.message and not isinstance(text, str):
            if any(other.action == "error" for other in candidates):
                stager.refuse("Whether this warning is an error depends on its text.", "Filter by category alone.")
            return None
        if re.match(each.message, str(text), re.IGNORECASE):
            return None if each in last else each.action
    return None


def _callers_filters(category: type[Warning]) -> tuple[tuple[Any, ...], ...]:
    """Those that are in force around the call, if one of them makes an error, which the program may catch."""
    found = tuple(
        (action, _pattern(text), kind, _pattern(module), line)
        for action, text, kind, module, line in warnings.filters
        if issubclass(category, kind)
    )
    return found if any(action == "error" for action, *_ in found) else ()


def _pattern(matcher: re.Pattern[str] | str | None) -> str:
    return f"{re.escape(matcher)}$" if isinstance(matcher, str) else matcher.pattern if matcher else ""


def _give(warning: Warning, filters: tuple[_Filter, ...], file: str, line: int) -> None:
    if not filters:
        return warnings.warn_explicit(warning, type(warning), file, line)
    with warnings.catch_warnings():
        for each in filters:
            warnings.filterwarnings(*each)
        _give(warning, (), file, line)
