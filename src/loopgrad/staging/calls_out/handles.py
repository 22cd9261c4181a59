"""Handles: Python objects that exist only at run time. All that is done with one is another call out.

A result is a handle unless it is known to be a number, which a trial of the call on samples shows if the call is pure.
"""

from __future__ import annotations

import contextlib
import copy
import operator
import types
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from loopgrad import ir
from loopgrad.ops.sessions import Session, object_of
from loopgrad.staging import origins
from loopgrad.staging.boundary.inputs import number_dtype
from loopgrad.staging.calls_out import prelude
from loopgrad.staging.calls_out.performing import Expected, Thrown, call_out
from loopgrad.staging.calls_out.results import IntOrFloat, NumberOf
from loopgrad.staging.objects.bases import ContainerKind, RecordKind
from loopgrad.staging.objects.classes import RaisedKind
from loopgrad.staging.objects.strings import Text
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import Call, Members, Operator, is_known, kind_of, serves
from loopgrad.staging.protocol.models import Model
from loopgrad.staging.protocol.snapshot import Snapshot
from loopgrad.staging.protocol.structure import TreeDef
from loopgrad.staging.values import host
from loopgrad.staging.values.arrays import Array, Scalar
from loopgrad.staging.values.dims import Flag
from loopgrad.staging.values.heap import UNBOUND
from loopgrad.staging.values.objects import Partial, Record, TaggedUnion
from loopgrad.staging.values.scalars import number

NO_SAMPLE: Any = NotImplemented
TRUTH = NumberOf(bool)
_CONVERSIONS: dict[str, Any] = {"__float__": float, "__int__": int, "__complex__": complex}
# For some classes, how a result that is like a sample comes into the graph.
NATIVE_RESULTS: dict[type, Callable[[Any], Expected]] = {}


@dataclass(frozen=True, eq=False)
class Handle(Record):
    static = ("known_class", "is_sink", "sample")
    number: Any
    # A class that it is known to be an instance of.
    known_class: type = object
    # It is there for its effect, as a file is, and so may be given floats and lists.
    is_sink: bool = False
    # An immutable object that it is probably like.
    sample: Any = NO_SAMPLE

    def signature(self) -> tuple[Any, ...]:
        return type(self), self.known_class, self.is_sink, type(self.sample)

    def realized(self) -> Any:
        return object_of(self.number)


@dataclass(frozen=True, eq=False)
class Opaque(Expected):
    """A handle like this one."""

    like: Handle

    def kinds(self) -> Sequence[tuple[Any, int]]:
        return [(ir.INDEX, 0)]

    def split(self, result: Any, session: int) -> Sequence[Any]:
        return [Session.numbered(session).keep(result)]

    def staged(self, values: Sequence[ir.Value]) -> Any:
        return replace(self.like, number=number(values[0]))


def sink(known_class: type = object) -> Opaque:
    return Opaque(Handle(0, known_class, True))


class _NoSampleError(Exception):
    """Nothing like it can be had while staging."""


def _sample(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_sample, value))
    if type(value) is Scalar:
        one = np.ones((), value.dtype)[()]
        return one if value.python is False else one.item()
    if type(value) is TaggedUnion:
        return _sample(value.options[0])
    found = value if is_known(value) else "1" if type(value) is Text else getattr(value, "sample", NO_SAMPLE)
    if found is NO_SAMPLE or not (origins.is_immutable(found) or origins.is_value(found)):
        raise _NoSampleError
    return found


def _expected_of(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Expected:
    """What a pure function seems to give."""
    sample = NO_SAMPLE
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        sample = function(*_sample(tuple(args)), **{name: _sample(each) for name, each in kwargs.items()})
    return expected_like(sample)


def expected_like(sample: Any) -> Expected:
    if number_dtype(type(sample)) is not None:
        return NumberOf(type(sample))
    if type(sample) in NATIVE_RESULTS:
        return NATIVE_RESULTS[type(sample)](sample)
    return Opaque(Handle(0, sample=sample if origins.is_value(sample) else NO_SAMPLE))


def _is_mutable(value: Any) -> bool:
    if isinstance(value, tuple | TaggedUnion):
        return any(map(_is_mutable, value if isinstance(value, tuple) else value.options))
    return kind_of(value).identity(value) is not None


def obstacle(cx: Context, *values: Any) -> str | None:
    """Why a function that is not there for its effect cannot be given these."""
    if _is_mutable(values):
        return "an array, or another object that it could change"
    snapshot = Snapshot(cx, for_copy=True)
    snapshot.of(tuple(value for value in values if not hasattr(value, "sample")))
    has_floats = any(leaf.dtype.kind in "fc" and not leaf.is_const for leaf in snapshot.leaves)
    return "a float that depends on the data" if has_floats else None


def run(cx: Context, name: str, is_pure: bool, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Have CPython make a call of which nothing more is known. A sink comes first among its arguments."""
    if args and isinstance(args[0], Handle) and args[0].is_sink:
        return call_out(cx, name, sink(), function, *args, **kwargs)
    if problem := obstacle(cx, *args, *kwargs.values()):
        is_python = isinstance(getattr(function, "__func__", None), types.FunctionType)
        why = "belongs to an object that stays in CPython" if is_python else "has no source to compile"
        cx.refuse(
            f"`{name}` {why}, and is given {problem}.",
            "Call it through `lg.external`, or outside the compiled function.",
        )
    expected = _expected_of(function, args, kwargs) if is_pure else expected_like(NO_SAMPLE)
    return call_out(cx, name, expected, function, *args, **kwargs)


def read(cx: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Read, at run time, a real object that other calls out change. It is taken to keep the attributes that it has."""
    if function is getattr and not hasattr(*args[:2]):
        return args[2]
    expected = {len: NumberOf(int), bool: TRUTH, operator.contains: TRUTH, isinstance: TRUTH}.get(function)
    name, given = origins.qualified_name(function), args[:2] if function is getattr else args
    return (
        call_out(cx, name, expected, function, *given) if expected else run(cx, name, False, function, *given, **kwargs)
    )


def _method_of(owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(owner, name)(*args, **kwargs)


def _call_method(cx: Context, owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return run(cx, name, True, _method_of, owner, name, *args, **kwargs)


def attribute_of(cx: Context, owner: Any, name: str, like: type) -> Any:
    """An attribute that CPython finds. A method of the class `like` takes one call out, and not two."""
    declared = getattr(like, name, None)
    if callable(declared) and not isinstance(declared, type):
        return Partial(Model(_call_method), (owner, name))
    return run(cx, name, True, getattr, owner, name)


def _itself(thing: Any) -> Any:
    return thing


def _enter(manager: Any) -> Any:
    return type(manager).__enter__(manager)


def _leave(manager: Any, error: BaseException | None) -> bool:
    return bool(
        type(manager).__exit__(manager, *((None,) * 3 if error is None else (type(error), error, error.__traceback__)))
    )


def _entered(cx: Context, manager: Handle) -> Any:
    """A sink whose class is known gives itself."""
    entered = call_out(cx, "__enter__", Opaque(Handle(0, is_sink=manager.is_sink)), _enter, manager)
    return manager if manager.is_sink and manager.known_class is not object else entered


def _left(cx: Context, manager: Handle, kind: Any, error: Any, traceback: Any) -> Any:
    swallows = call_out(cx, "__exit__", TRUTH, _leave, manager, error)
    return False if manager.is_sink and manager.known_class is not object else swallows


@dataclass(frozen=True)
class _HandleDef(TreeDef):
    is_sink: bool = False
    sample: Any = field(default=NO_SAMPLE, compare=False)

    def staged(self, parts: Sequence[Any]) -> Handle:
        return Handle(parts[0], self.python_type, self.is_sink, self.sample)

    def real(self, parts: Sequence[Any]) -> Any:
        return object_of(parts[0])


def _context() -> Any:
    return host.current()


def _like(handle: Handle) -> type:
    return handle.known_class if handle.sample is NO_SAMPLE else type(handle.sample)


@serves(Handle)
class HandleKind(RecordKind):
    priority = 3
    layout = ContainerKind.layout

    def python_type(self, value: Handle) -> type:
        return value.known_class

    def seen_class(self, cx: Context, value: Handle) -> Any:
        return run(cx, "type", False, type, value)

    def instance_of(self, value: Handle, classes: Any) -> Any:
        return issubclass(value.known_class, classes) or call_out(
            _context(), "isinstance", TRUTH, isinstance, value, classes
        )

    def is_same(self, cx: Context, value: Handle, other: Any) -> Flag:
        if other is UNBOUND or (is_known(other) and not isinstance(other, value.known_class)):
            return False
        return cx.truth(call_out(cx, "is", TRUTH, operator.is_, value, other))

    def settled(self, value: Handle, settle: Callable[[Any], Any]) -> Any:
        """What a numerical function is given had better be a number."""
        return self.adopted(_context(), value)

    def adopted(self, cx: Context, value: Handle) -> Any:
        return call_out(cx, "use as a number", IntOrFloat(), _itself, value) if _like(value) is object else value

    def attribute(self, cx: Context, owner: Handle, name: str) -> Any:
        if name in ("__enter__", "__exit__"):
            return Partial(Model(_entered if name == "__enter__" else _left), (owner,))
        return attribute_of(cx, owner, name, _like(owner))

    def has_attribute(self, cx: Context, owner: Handle, name: str) -> Flag:
        return cx.truth(call_out(cx, "hasattr", TRUTH, hasattr, owner, name))

    def set_attribute(self, cx: Context, owner: Handle, name: str, value: Any) -> None:
        run(cx, name, False, *((delattr, owner, name) if value is UNBOUND else (setattr, owner, name, value)))

    def special(self, cx: Context, owner: Handle, name: str) -> Any:
        if name in _CONVERSIONS:
            convert = _CONVERSIONS[name]
            return Partial(Model(call_out), (convert.__name__, NumberOf(convert), convert, owner))
        if name in ("__abs__", "__round__"):
            return Partial(Model(run), (name, True, abs if name == "__abs__" else round, owner))
        return self.attribute(cx, owner, name) if name == "__enter__" else None

    def length(self, cx: Context, value: Handle) -> Any:
        return call_out(cx, "len", NumberOf(int), len, value)

    def truth(self, cx: Context, value: Handle) -> Flag:
        return cx.truth(call_out(cx, "bool", TRUTH, bool, value))

    def splits_key(self, owner: Handle) -> bool:
        return False

    def getitem(self, cx: Context, owner: Handle, key: Any) -> Any:
        return run(cx, "[]", True, operator.getitem, owner, key)

    def setitem(self, cx: Context, owner: Handle, key: Any, value: Any) -> None:
        run(
            cx,
            "[]",
            False,
            *((operator.delitem, owner, key) if value is UNBOUND else (operator.setitem, owner, key, value)),
        )

    def contains(self, cx: Context, container: Handle, item: Any) -> Any:
        return call_out(cx, "in", TRUTH, operator.contains, container, item)

    def unary(self, cx: Context, op: Operator, value: Handle) -> Any:
        return run(cx, op.__name__, True, op, value)

    def binary(self, cx: Context, op: Operator, left: Any, right: Any) -> Any:
        """With a float or an array it is a number, so that the arithmetic is native and has its derivative."""
        if op is operator.mod and type(left) is str:
            return NotImplemented
        if any(type(each) is Array or (type(each) is Scalar and each.dtype.kind in "fc") for each in (left, right)):
            numbers = [cx.adopt(each) for each in (left, right)]
            if not any(isinstance(each, Handle) for each in numbers):
                return operations.binary(cx, op, *numbers)
        if op is operator.add and Text in (type(left), type(right)):
            return NotImplemented
        return run(cx, op.__name__, True, op, left, right)

    def inplace(self, cx: Context, op: Operator, left: Handle, right: Any) -> Any:
        if obstacle(cx, right):
            return NotImplemented
        return run(cx, op.__name__, True, getattr(operator, f"i{op.__name__.rstrip('_')}"), left, right)

    def is_callable(self, cx: Context, value: Handle) -> bool:
        cx.refuse("Whether what a call out gave can be called is not known to compiled code.", "Test it outside.")

    def forward(self, cx: Context, call: Call) -> Call:
        return Call(Model(run), ("a call", False, operator.call, call.function, *call.args), call.kwargs)

    def copy(self, cx: Context, value: Handle) -> Any:
        return run(cx, "copy", True, copy.copy, value)

    def iterated(self, cx: Context, value: Handle) -> Any:
        return cx.call(
            prelude.items_of, Partial(Model(run), ("next", False, next)), run(cx, "iter", False, iter, value)
        )

    def members(self, value: Handle) -> Members | None:
        tree = _HandleDef(value.known_class, (type(value.sample),), value.is_sink, value.sample)
        return Members(tree, (value.number,)) if type(value) is Handle else None


@serves(Thrown)
class ThrownKind(RaisedKind):
    """All that is asked of it is asked of the real exception."""

    def seen_class(self, cx: Context, value: Thrown) -> Any:
        return run(cx, "type", False, type, _handle(value))

    def instance_of(self, value: Thrown, classes: Any) -> Any:
        return kind_of(_handle(value)).instance_of(_handle(value), classes)

    def attribute(self, cx: Context, owner: Any, name: str) -> Any:
        return attribute_of(cx, _handle(owner), name, owner.python_type)

    def has_attribute(self, cx: Context, owner: Any, name: str) -> Any:
        return cx.truth(run(cx, "hasattr", False, hasattr, _handle(owner), name))


def _handle(error: Thrown) -> Handle:
    return Handle(number(error.args[0]), error.python_type)
