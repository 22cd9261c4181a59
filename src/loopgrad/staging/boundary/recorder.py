"""The one way in which staging learns of real objects: CPython reads them now, and the guards again before each call.

What a read gives is translated like an argument, so the guards compare no more of it than the program comes to use.
Nothing here knows any type's meaning. What two reads in a row disagree on cannot be guarded, and is refused.
"""

from __future__ import annotations

import functools
import gc
import types
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from loopgrad.staging import origins
from loopgrad.staging.boundary.border import Boundary
from loopgrad.staging.boundary.guards import Place, are_same, as_tuple
from loopgrad.staging.boundary.inputs import number_dtype
from loopgrad.staging.protocol.kinds import kind_of
from loopgrad.staging.values.arrays import Array, Scalar
from loopgrad.staging.values.objects import TaggedUnion
from loopgrad.staging.values.requests import NeedsConstant

# What a read may have looked into is searched so far for objects that the function has changed.
MOST_REFERENTS = 20_000
# These reads look at an object's class or at the names of its attributes, and not into what it holds.
SHALLOW: list[Any] = [isinstance]
_PROGRAM_TEXT = (type, types.ModuleType, types.FunctionType, types.CodeType)


class _Operand(NamedTuple):
    """A real object, an expression by which the guards find it, and a key for the hints."""

    real: Any
    code: str
    key: str


class _Raising(NamedTuple):
    """The outcome of a read that fails."""

    kind: type[Exception]
    args: tuple[Any, ...]


class Recorder:
    def __init__(self, boundary: Boundary) -> None:
        self.boundary, self.cx, self.guards = boundary, boundary.cx, boundary.guards
        # For the code of each read so far, what makes its staged result.
        self._reads: dict[str, Callable[[], Any]] = {}
        self._results: set[int] = set()
        self._operands: set[int] = set()

    def can_read(self, *values: Any) -> bool:
        return self._operand(values) is not None

    def has_read(self, thing: Any) -> bool:
        return id(thing) in self._operands or self.boundary.has_variables(thing)

    def read(self, function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        """`function(*args, **kwargs)`, which must have no effect that shows."""
        cx, given, name = self.cx, (*args, *kwargs.values()), origins.qualified_name(function)
        operands: Any = [self._operand(each) for each in given]
        if None in operands:
            cx.need(NeedsConstant(given))
            cx.refuse(f"`{name}` is supported only for arguments that are known at compile time.", "Call it outside.")
        if kwargs:
            function = functools.partial(_with_keywords, function, tuple(kwargs))
        reals = [each.real for each in operands]
        self._operands.update(map(id, reals))
        code = f"{self.boundary.code_of(function)}({', '.join(each.code for each in operands)})"
        if code not in self._reads:
            key = f"{name}({', '.join(each.key for each in operands)})"
            self._reads[code] = self._record(function, operands, Place(code, key, name.rpartition(".")[2], True))
        self._require_unchanged([getattr(function, "__self__", None), *reals], name, function in SHALLOW)
        return self._reads[code]()

    def _record(self, function: Any, operands: list[_Operand], place: Place) -> Callable[[], Any]:
        cx, guards, boundary = self.cx, self.guards, self.boundary
        with warnings.catch_warnings(record=True):
            first, second = (_outcome(function, *(each.real for each in operands)) for _ in range(2))
        if type(first) is _Raising:
            again = ", ".join([boundary.code_of(function), *(each.code for each in operands)])
            guards.require(f"{guards.name(_fails_alike)}({guards.name(_outcome)}({again}), {guards.name(first)})")
            return lambda: cx.rethrow(first.kind(*first.args))
        self._results.add(id(first))
        for one, other in _made_anew(first, second):
            if type(one) is not type(other) or (_is_value(one) and not are_same(one, other)):
                cx.refuse(
                    f"`{place.label}` gives another result each time that it is read, so it cannot be compiled in.",
                    "Read it outside the compiled function and pass the result in.",
                )
            if not _is_value(one):
                cx.heap.transient[id(one)] = one
        staged = boundary.translate(first, place)
        return lambda: self._renewed(staged, first, second)

    def _renewed(self, staged: Any, first: Any, second: Any) -> Any:
        """A mutable object that each read makes anew belongs to the program, and not to the world outside."""
        kind = kind_of(staged)
        if first is second or kind.is_known(staged) or (type(staged) is Array and np.may_share_memory(first, second)):
            return staged
        if (found := kind.members(staged)) and (parts := list(_paired_parts(first, second))):
            return found.tree.staged([self._renewed(x, *pair) for x, pair in zip(found.parts, parts, strict=True)])
        return staged if kind.identity(staged) is None else self.cx.copy(staged)

    def _operand(self, value: Any) -> _Operand | None:
        """What CPython would have in place of a staged value, unless that depends on the data."""
        boundary, value = self.boundary, self.cx.usable(value)
        kind = kind_of(value)
        if type(value) in (Scalar, TaggedUnion):
            return None
        if issubclass(kind.python_type(value), (tuple, list, dict)) and (found := kind.members(value)):
            parts: Any = [self._operand(part) for part in found.parts]
            if None in parts:
                return None
            real, key = found.tree.real([each.real for each in parts]), ",".join(each.key for each in parts)
            if kind.is_constant(value):
                return _Operand(real, self.guards.name(real), key)
            return _Operand(real, f"{self.guards.name(found.tree.real)}({as_tuple(each.code for each in parts)})", key)
        if type(value) is Array:
            return self._constant_array(value)
        if (identity := kind.identity(value)) is not None:
            real = boundary.objects[boundary.positions[identity]] if identity in boundary.positions else None
        else:
            real = value if kind.is_known(value) else kind.real_function(value)
        if real is None and value is not None:
            return None
        return _Operand(real, boundary.code_of(real), boundary.key_of(real))

    def _constant_array(self, array: Array) -> _Operand | None:
        contents = array.read()
        if not contents.is_const:
            return None
        real = np.array(contents.const)
        return _Operand(real, self.guards.name(real), "array")

    def _require_unchanged(self, operands: list[Any], name: str, is_shallow: bool) -> None:
        """CPython sees an object as it was before the call, so a read must not look into one that has changed since."""
        boundary, heap = self.boundary, self.cx.heap
        written = (boundary.targets.get(location) for location in heap.written_outside)
        changed = {id(owner) for each in written if each for owner in _with_bases(boundary.objects[each.position])}
        changed |= heap.exposed.keys()
        if changed and not changed.isdisjoint(map(id, operands) if is_shallow else self._looked_into(operands)):
            self.cx.refuse(
                f"`{name}` is worked out before the call, but it may look into an object that the function changes.",
                "Use the changed object directly, or keep what is needed of it in a variable.",
            )

    def _looked_into(self, operands: list[Any]) -> set[int]:
        """What a read has handed over is taken to be only held, and not looked into."""
        seen: set[int] = set()
        level = operands
        while level and len(seen) < MOST_REFERENTS:
            level = [each for each in level if id(each) not in seen and not isinstance(each, _PROGRAM_TEXT)]
            seen.update(map(id, level))
            held = (each for each in gc.get_referents(*level) if id(each) not in self._results)
            level = [*held, *(base for each in level for base in _with_bases(each)[1:])]
        return seen


def _with_bases(thing: Any) -> list[Any]:
    """An object, and those that it stands for without the garbage collector's knowing: a view's base, say."""
    if type(thing) in weakref.ProxyTypes:
        base = thing.__init__.__self__
    else:
        base = thing.base if isinstance(thing, np.ndarray) else thing.obj if type(thing) is memoryview else None
    return [thing] if base is None else [thing, *_with_bases(base)]


def _with_keywords(function: Any, names: tuple[str, ...], *values: Any) -> Any:
    return function(*values[: -len(names)], **dict(zip(names, values[-len(names) :], strict=True)))


def _outcome(function: Any, *args: Any) -> Any:
    try:
        return function(*args)
    except Exception as error:
        return _Raising(type(error), error.args)


def _fails_alike(outcome: Any, before: _Raising) -> bool:
    return type(outcome) is _Raising and outcome.kind is before.kind and repr(outcome.args) == repr(before.args)


def _is_value(thing: Any) -> bool:
    return number_dtype(type(thing)) is not None or (origins.is_value(thing) and not isinstance(thing, tuple))


def _paired_parts(first: Any, second: Any) -> Iterator[tuple[Any, Any]]:
    if type(first) is type(second) and (isinstance(first, tuple) or type(first) in (list, dict)):
        sides = (each.values() if type(each) is dict else each for each in (first, second))
        yield from zip(*sides, strict=True) if len(first) == len(second) else [(len(first), len(second))]


def _made_anew(first: Any, second: Any) -> Iterator[tuple[Any, Any]]:
    """The parts of two results that are not the same object."""
    if first is not second:
        yield first, second
        for pair in _paired_parts(first, second):
            yield from _made_anew(*pair)
