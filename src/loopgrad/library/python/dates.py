"""Dates and durations that depend on the data. Each is a count of microseconds, so a calendar in a loop stays native.

Sums, differences, comparisons and the fields are computed here. CPython is called for the rest.
"""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from typing import Any

from loopgrad import ir, ops
from loopgrad.errors import UnsupportedError
from loopgrad.library.python.effects import as_text
from loopgrad.staging.calls_out import handles
from loopgrad.staging.calls_out.performing import Expected, UnexpectedResultError, call_out
from loopgrad.staging.objects.bases import ContainerKind, RecordKind
from loopgrad.staging.objects.constants import RealKind
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.joiner import Builder, Column, Joiner
from loopgrad.staging.protocol.kinds import Kind, Members, Operator, are_constants, first_of, serves
from loopgrad.staging.protocol.models import Model, model, model_finder
from loopgrad.staging.protocol.structure import TreeDef
from loopgrad.staging.values import dims, host
from loopgrad.staging.values.heap import UNBOUND
from loopgrad.staging.values.objects import Partial, Record, is_number
from loopgrad.staging.values.scalars import as_scalar, boolean, number

MICROSECOND = timedelta(microseconds=1)
UNITS = {
    name: timedelta(**{name: 1}) // MICROSECOND
    for name in ("days", "seconds", "microseconds", "milliseconds", "minutes", "hours", "weeks")
}
DAY, SECOND = UNITS["days"], UNITS["seconds"]
LATEST = (datetime.max - datetime.min) // MICROSECOND
# A sum of two durations below this cannot wrap.
LONGEST = 2**62
TOO_LONG = ("This duration is longer than compiled code can hold, which is 146,000 years.", "Count it in days.")


@dataclass(frozen=True)
class _Form(TreeDef):
    """A class and a time zone. The parts are those of a `Time`."""

    zone: Any = None

    def staged(self, parts: Sequence[Any]) -> Time:
        return Time(self, *parts)

    def real(self, parts: Sequence[Any]) -> Any:
        span = timedelta(microseconds=int(parts[0]))
        if self.python_type is timedelta:
            return span
        return datetime.min.replace(tzinfo=self.zone) + span if self.python_type is datetime else date.min + span


@dataclass(frozen=True, eq=False)
class Time(Record):
    """A duration, or the time on the wall since the start of the year 1."""

    static = ("form",)
    form: _Form
    microseconds: Any
    # Zero, with the derivative that the count of seconds had before it was rounded.
    slope: Any = 0.0

    @property
    def count(self) -> ir.Value:
        return as_scalar(self.microseconds).value

    @property
    def sample(self) -> Any:
        return self.form.real([DAY if self.form.python_type is timedelta else LATEST // 5])

    def realized(self) -> Any:
        return self.form.real(self.parts())


def _as_time(value: Any) -> Time | None:
    kind = type(value)
    if kind is timedelta and abs(value) < LONGEST * MICROSECOND:
        return Time(_Form(kind), value // MICROSECOND)
    if kind is date or (kind is datetime and not value.fold):
        since = value - date.min if kind is date else value.replace(tzinfo=None) - datetime.min
        return Time(_Form(kind, zone=getattr(value, "tzinfo", None)), since // MICROSECOND)
    return value if kind is Time else None


@dataclass(frozen=True)
class _TimeResult(Expected):
    form: _Form

    def kinds(self) -> Sequence[tuple[Any, int]]:
        return [(ir.INDEX, 0)]

    def split(self, result: Any, session: int) -> Sequence[Any]:
        time = _as_time(result)
        if time is None or time.form != self.form:
            problem = f"gave {result!r}, which compiled code cannot hold here.\nCall it outside the compiled function."
            raise UnexpectedResultError(UnsupportedError, problem)
        return [time.microseconds]

    def staged(self, values: Sequence[ir.Value]) -> Time:
        return Time(self.form, number(values[0]))


for _class in (date, datetime, timedelta):
    handles.NATIVE_RESULTS[_class] = lambda sample: _TimeResult(
        _Form(type(sample), zone=getattr(sample, "tzinfo", None))
    )


def _duration(count: ir.Value, slope: Any = 0.0) -> Time:
    host.insist(dims.all_of(count < LONGEST, count > -LONGEST), *TOO_LONG)
    return Time(_Form(timedelta), number(count), slope)


def _times(count: Any, factor: Any) -> ir.Value:
    factor = ops.convert(as_scalar(factor).value, ir.INDEX)
    host.insist(~ops.mul_overflows(factor, count), *TOO_LONG)
    return factor * count


def _is_whole(value: Any) -> bool:
    return is_number(value) and as_scalar(value).dtype.kind in "bi" and as_scalar(value).python is True


def _seconds(cx: Context, span: Time) -> Any:
    return operations.binary(
        cx, operator.add, operations.binary(cx, operator.truediv, span.microseconds, SECOND), span.slope
    )


def _with_slope_of(made: Any, seconds: Any) -> Any:
    exact = ops.convert(as_scalar(seconds).value, ir.FLOAT)
    return replace(made, slope=number(exact - ops.stop_gradient(exact)))


@model(timedelta)
def _timedelta(cx: Context, *args: Any, **kwargs: Any) -> Any:
    def settled(*amounts: Any) -> Any:
        if all(map(_is_whole, amounts)):
            terms = (_duration(_times(UNITS[name], amount)) for name, amount in zip(given, amounts, strict=True))
            return functools.reduce(lambda a, b: _duration(a.count + b.count), terms)
        made = call_out(
            cx, "timedelta", _TimeResult(_Form(timedelta)), timedelta, **dict(zip(given, amounts, strict=True))
        )
        seconds = (
            ops.convert(as_scalar(x).value, ir.FLOAT) * (UNITS[name] / SECOND)
            for name, x in zip(given, amounts, strict=True)
        )
        return _with_slope_of(made, number(sum(seconds)))

    if are_constants(*args, *kwargs.values()):
        return cx.evaluated(timedelta, *args, **kwargs)
    cx.evaluated(timedelta, *[0] * len(args), **dict.fromkeys(kwargs, 0))
    given = dict(zip(UNITS, args, strict=False)) | kwargs
    return operations.settle(cx, settled, *given.values())


def _shifted(cx: Context, op: Operator, moment: Time, span: Time) -> Time:
    is_date = moment.form.python_type is date
    count = op(moment.count, span.count // DAY * DAY if is_date else span.count)
    host.require(dims.all_of(count >= 0, count <= LATEST), OverflowError, "date value out of range")
    return Time(moment.form, number(count), 0.0 if is_date else operations.binary(cx, op, moment.slope, span.slope))


def _binary(cx: Context, op: Operator, left: Any, right: Any) -> Any:
    a, b = _as_time(left), _as_time(right)
    is_span = [each is not None and each.form.python_type is timedelta for each in (a, b)]
    if a and b and a.form == b.form:
        if op in operations.COMPARISONS:
            return boolean(dims.flag({operator.eq: ops.eq, operator.ne: ops.ne}.get(op, op)(a.count, b.count)))
        if op is operator.sub or (op is operator.add and all(is_span)):
            return _duration(op(a.count, b.count), operations.binary(cx, op, a.slope, b.slope))
        if all(is_span) and op is operator.truediv:
            ratio = operations.binary(cx, op, a.microseconds, b.microseconds)
            exact = as_scalar(operations.binary(cx, op, _seconds(cx, a), _seconds(cx, b))).value
            return number(as_scalar(ratio).value + (exact - ops.stop_gradient(exact)))
        if all(is_span) and op is operator.floordiv:
            return operations.binary(cx, op, a.microseconds, b.microseconds)
    elif a and b and is_span[1] and op in (operator.add, operator.sub):
        return _shifted(cx, op, a, b)
    elif a and b and is_span[0] and op is operator.add:
        return _shifted(cx, op, b, a)
    elif is_span[1] and is_number(left) and op is operator.mul:
        return _binary(cx, op, right, left)
    elif a and is_span[0] and _is_whole(right) and op is operator.mul:
        return _duration(
            _times(a.count, right), a.slope if are_constants(a.slope) else operations.binary(cx, op, a.slope, right)
        )
    elif a and is_span[0] and is_number(right) and op in (operator.mul, operator.truediv):
        made = call_out(cx, op.__name__, _TimeResult(a.form), op, left, right)
        return _with_slope_of(made, operations.binary(cx, op, _seconds(cx, a), right))
    if op is operator.mod and type(left) is str:
        return NotImplemented
    return handles.run(cx, op.__name__, True, op, left, right)


def _calendar(count: ir.Value) -> tuple[ir.Value, ir.Value, ir.Value]:
    """The year, the month and the day. Years are counted from March, so that a leap day ends one."""
    quarters = 4 * (count // DAY + 306) + 3
    century, quarters = quarters // 146097, quarters % 146097 | 3
    year, fifths = quarters // 1461, 5 * (quarters % 1461 // 4) + 2
    month = fifths // 153 + 2
    return 100 * century + year + month // 12, month % 12 + 1, fifths % 153 // 5 + 1


_FIELDS: dict[str, Callable[[ir.Value], ir.Value]] = {
    "year": lambda count: _calendar(count)[0],
    "month": lambda count: _calendar(count)[1],
    "day": lambda count: _calendar(count)[2],
    "hour": lambda count: count // UNITS["hours"] % 24,
    "minute": lambda count: count // UNITS["minutes"] % 60,
    "second": lambda count: count // SECOND % 60,
    "microsecond": lambda count: count % SECOND,
    "days": lambda count: count // DAY,
    "seconds": lambda count: count % DAY // SECOND,
    "microseconds": lambda count: count % SECOND,
}
_METHODS: dict[str, Callable[[Context, Time], Any]] = {
    "weekday": lambda cx, time: number(time.count // DAY % 7),
    "isoweekday": lambda cx, time: number(time.count // DAY % 7 + 1),
    "toordinal": lambda cx, time: number(time.count // DAY + 1),
    "date": lambda cx, time: Time(_Form(date), number(time.count // DAY * DAY)),
    "total_seconds": _seconds,
}
_TEXTS = ("strftime", "isoformat", "ctime")


class _TimesKind(Kind):
    """What known dates and others share, so that they join, and lie in one list or dict."""

    priority = 2

    def signature(self, join: Joiner, value: Any) -> Hashable:
        time = _as_time(value)
        return time.form if time else id(value)

    def join(self, join: Joiner, column: Column) -> Builder:
        first, times = first_of(column), {edge: _as_time(each) for edge, each in column.items()}
        if type(first) is not Time and all(type(each) is type(first) and each == first for each in column.values()):
            return join.known(first)
        return join.parts({edge: time.parts() for edge, time in times.items() if time}, first_of(times).form.staged)

    def members(self, value: Any) -> Members | None:
        time = _as_time(value)
        return None if time is None else Members(time.form, time.parts())

    def layout(self, cx: Context, value: Any) -> Any:
        return ContainerKind.layout(self, cx, value)  # type: ignore[arg-type]

    def as_key(self, value: Any) -> Any:
        """Times in different zones may be equal."""
        time = _as_time(value)
        return (time.form, time.microseconds) if time and time.form.zone is None else value


@serves(date, timedelta)
class KnownTimeKind(_TimesKind, RealKind):
    def binary(self, cx: Context, op: Operator, left: Any, right: Any) -> Any:
        is_ours = any(map(_as_time, (left, right))) and not cx.can_read(left, right)
        return _binary(cx, op, left, right) if is_ours else super().binary(cx, op, left, right)


@serves(Time)
class TimeKind(_TimesKind, RecordKind):
    def python_type(self, value: Time) -> type:
        return value.form.python_type

    def attribute(self, cx: Context, owner: Time, name: str) -> Any:
        if not hasattr(owner.form.python_type, name):
            return UNBOUND
        if name in _FIELDS:
            return number(_FIELDS[name](owner.count))
        if name in _METHODS:
            return Partial(Model(_METHODS[name]), (owner,))
        if name in _TEXTS:
            return Partial(Model(functools.partial(as_text, getattr(owner.form.python_type, name))), (owner,))
        return owner.form.zone if name == "tzinfo" else handles.attribute_of(cx, owner, name, owner.form.python_type)

    def special(self, cx: Context, owner: Time, name: str) -> Any:
        return Partial(Model(self.unary), (operator.abs, owner)) if name == "__abs__" else None

    def truth(self, cx: Context, value: Time) -> dims.Flag:
        return value.form.python_type is not timedelta or dims.flag(ops.ne(value.count, 0))

    def unary(self, cx: Context, op: Operator, value: Time) -> Any:
        if value.form.python_type is not timedelta or op is operator.invert:
            cx.throw(TypeError, (f"bad operand type for {op.__name__}: '{self.type_name(value)}'",))
        sign = ops.sign(value.count) if op is operator.abs else ir.constant(op(1))
        return _binary(cx, operator.mul, value, number(sign))

    def binary(self, cx: Context, op: Operator, left: Any, right: Any) -> Any:
        return _binary(cx, op, left, right)


def _read_clock(function: Any, cx: Context, /, *args: Any, **kwargs: Any) -> Any:
    """Nothing is lost by reading it once while staging, to see what it gives."""
    given = [0 if is_number(each) else each for each in args]
    sample = cx.evaluated(function, *given, **kwargs) if are_constants(*given, *kwargs.values()) else handles.NO_SAMPLE
    return call_out(cx, function.__qualname__, handles.expected_like(sample), function, *args, **kwargs)


@model_finder
def _find_clock(function: Any) -> Any:
    """These methods are bound anew each time that they are looked up."""
    is_of_class = type(function) is types.BuiltinMethodType and any(
        function.__self__ is each for each in (date, datetime)
    )
    is_clock = is_of_class and function.__name__ in ("now", "utcnow", "today", "fromtimestamp")
    return Model(functools.partial(_read_clock, function)) if is_clock else None
