"""Takes a snapshot of a staged value: its IR values, and a structure from which to make the value again.

It is made again either as a staged copy, or at run time as the Python object that CPython would have had. A structure
holds no IR value, so it can be pickled with a graph.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.library import numpy as npa
from loopgrad.library.numpy import Array, Buffer, Scalar
from loopgrad.library.pandas.series import WAY_OUT, Series
from loopgrad.staging import library
from loopgrad.staging.frames import Closure
from loopgrad.staging.heap import UNBOUND, Box
from loopgrad.staging.objects import layouts
from loopgrad.staging.objects.layouts import Layout, Stack
from loopgrad.staging.values import dims
from loopgrad.staging.values.objects import Choice, Dict, Instance, List, Record, is_number, read_if

if TYPE_CHECKING:
    from loopgrad.staging.interpreter.stager import Stager


@dataclass
class Rebuilding:
    """`outside` has the objects that the call was given, which stand for themselves."""

    leaves: Sequence[Any]
    outside: Sequence[Any] = ()
    made: dict[int, Any] = field(default_factory=dict)

    def flag(self, flag: bool | int) -> Any:
        return flag if isinstance(flag, bool) else self.leaves[flag]


class Structure:
    def staged(self, source: Rebuilding) -> Any:
        raise NotImplementedError

    def real(self, source: Rebuilding) -> Any:
        raise NotImplementedError


@dataclass(frozen=True)
class Known(Structure):
    value: Any

    def staged(self, source: Rebuilding) -> Any:
        return self.value

    real = staged


@dataclass(frozen=True)
class FromOutside(Structure):
    position: int

    def real(self, source: Rebuilding) -> Any:
        return source.outside[self.position]


@dataclass(frozen=True)
class Leaf(Structure):
    """A bare IR value."""

    leaf: int

    def staged(self, source: Rebuilding) -> Any:
        return source.leaves[self.leaf]

    real = staged


@dataclass(frozen=True)
class Number(Structure):
    """A flag that is not a bool is the position of its leaf."""

    leaf: int
    python: bool | int
    widened: bool | int

    def staged(self, source: Rebuilding) -> Any:
        return npa.number(source.leaves[self.leaf], source.flag(self.python), source.flag(self.widened))

    def real(self, source: Rebuilding) -> Any:
        return layouts.realized_number(source.leaves[self.leaf], source.flag(self.python), source.flag(self.widened))


@dataclass(frozen=True)
class Elements(Structure):
    leaf: int
    order: Any

    def staged(self, source: Rebuilding) -> Any:
        return Array.new(source.leaves[self.leaf], self.order)

    def real(self, source: Rebuilding) -> Any:
        return np.asarray(source.leaves[self.leaf], order="F" if self.order == "F" else None)


@dataclass(frozen=True)
class Columns(Structure):
    layout: Layout
    leaves: tuple[int, ...]

    def staged(self, source: Rebuilding) -> Any:
        return List(Stack(self.layout, tuple(Array.new(source.leaves[leaf]) for leaf in self.leaves)))

    def real(self, source: Rebuilding) -> Any:
        return self.layout.unpack(source.leaves[leaf] for leaf in self.leaves)


@dataclass(frozen=True)
class Group(Structure):
    """A tuple, a list or a slice, or with `names`, a dict or an instance."""

    python_type: type
    names: tuple[Any, ...] | None
    parts: tuple[Structure, ...]
    factory: Any = None

    def staged(self, source: Rebuilding) -> Any:
        parts = [part.staged(source) for part in self.parts]
        if self.names is None:
            return List(tuple(parts)) if self.python_type is list else self._sequence(parts)
        entries = dict(zip(self.names, parts, strict=True))
        if issubclass(self.python_type, dict):
            return Dict(entries, None, self.python_type, self.factory)
        return Instance.holding(self.python_type, entries)

    def real(self, source: Rebuilding) -> Any:
        parts = [part.real(source) for part in self.parts]
        if self.names is None:
            return parts if self.python_type is list else self._sequence(parts)
        pairs = {name: part for name, part in zip(self.names, parts, strict=True) if part is not UNBOUND}
        if self.python_type is defaultdict:
            return defaultdict(self.factory, pairs)
        return layouts.realized_group(self.python_type, list(pairs), list(pairs.values()))

    def _sequence(self, parts: list[Any]) -> Any:
        return slice(*parts) if self.python_type is slice else tuple.__new__(self.python_type, parts)


@dataclass(frozen=True)
class Shared(Structure):
    """A mutable object, which is made once however often it occurs."""

    number: int
    inner: Structure

    def staged(self, source: Rebuilding) -> Any:
        return self._once(source, self.inner.staged)

    def real(self, source: Rebuilding) -> Any:
        return self._once(source, self.inner.real)

    def _once(self, source: Rebuilding, make: Callable[[Rebuilding], Any]) -> Any:
        if self.number not in source.made:
            source.made[self.number] = make(source)
        return source.made[self.number]


@dataclass(frozen=True)
class Chosen(Structure):
    tag: int
    options: tuple[Structure, ...]

    def staged(self, source: Rebuilding) -> Any:
        return Choice(source.leaves[self.tag], tuple(option.staged(source) for option in self.options))

    def real(self, source: Rebuilding) -> Any:
        return self.options[source.leaves[self.tag]].real(source)


@dataclass(frozen=True)
class Parts(Structure):
    """A record, of which `model` has the static fields."""

    model: Any = field(compare=False)
    kind: Any
    parts: tuple[Structure, ...]

    def staged(self, source: Rebuilding) -> Any:
        return self.model.rebuilt([part.staged(source) for part in self.parts])

    def real(self, source: Rebuilding) -> Any:
        return self.model.rebuilt([part.real(source) for part in self.parts]).realized()


class Snapshot:
    """Collects the leaves of any number of values.

    With `lift_numbers`, known numbers become leaves too. Unless it is `for_copy`, the structure is for run time, and
    `outside` gives the positions of the objects that are not to be made again.
    """

    def __init__(
        self,
        stager: Stager,
        outside: Mapping[Any, int] | None = None,
        for_copy: bool = False,
        lift_numbers: bool = False,
    ) -> None:
        self.lift_numbers = lift_numbers
        self.stager, self.outside, self.for_copy = stager, outside or {}, for_copy
        # It has met an object that staging does not understand.
        self.may_change = False
        self.leaves: list[ir.Value] = []
        self._is_chosen: dims.Flag = True
        self._shared: dict[Any, Structure | None] = {}

    def leaf(self, value: ir.Value) -> int:
        self.leaves.append(value)
        return len(self.leaves) - 1

    def of(self, value: Any) -> Structure:
        value = self.stager.usable(value)
        if type(value) is Scalar or (self.lift_numbers and is_number(value)):
            scalar = npa.as_scalar(value)
            position = self.leaf(scalar.value)
            return Number(
                position, *(f if isinstance(f, bool) else self.leaf(f) for f in (scalar.python, scalar.widened))
            )
        if type(value) is ir.Value:
            return Leaf(self.leaf(value))
        if type(value) is Array:
            key = (value.buffer, value.view) if value.view else value.buffer
            return self._mutable(key, lambda: Elements(self.leaf(read_if(self._is_chosen, value)), value.order))
        if isinstance(value, (List, Dict, Instance)):
            return self._mutable(value, functools.partial(self.contents, value))
        if type(value) is Choice:
            return self._choice(value, self.of)
        if isinstance(value, tuple):
            return Group(type(value), None, tuple(map(self.of, value)))
        if type(value) is slice:
            return Group(slice, None, tuple(map(self.of, (value.start, value.stop, value.step))))
        if isinstance(value, (Record, Box)):
            return self._record(value)
        self.may_change |= not (is_number(value) or isinstance(value, library.IMMUTABLE) or callable(value))
        return Known(value)

    def _choice(self, choice: Choice, describe: Callable[[Any], Structure]) -> Structure:
        outer, options = self._is_chosen, []
        for position, option in enumerate(choice.options):
            self._is_chosen = dims.all_of(outer, ops.eq(choice.tag, position))
            options.append(describe(option))
        self._is_chosen = outer
        return Chosen(self.leaf(choice.tag), tuple(options))

    def _mutable(self, key: Any, describe: Callable[[], Structure]) -> Structure:
        if key in self.outside:
            return FromOutside(self.outside[key])
        # A view is read only if its option is chosen, so what may hold one cannot serve another option.
        key = key if isinstance(key, Buffer) else (key, self._is_chosen)
        if key not in self._shared:
            number, self._shared[key] = len(self._shared), None
            self._shared[key] = Shared(number, describe())
        return self._shared[key] or self.stager.refuse("This object contains itself.", "Leave out the link back to it.")

    def contents(self, holder: List | Dict | Instance) -> Structure:
        if isinstance(holder, Instance):
            if holder.python_type.__module__ in library.PRELUDES and not self.for_copy:
                self.stager.refuse("An iterator or a deque cannot leave compiled code.", "Make a list of it.")
            fields = {name: box.value for name, box in holder.all_fields().items() if box.value is not UNBOUND}
            return Group(holder.python_type, tuple(fields), tuple(map(self.of, fields.values())))
        return self._held(holder, self.stager.usable(holder.value))

    def _held(self, holder: List | Dict, contents: Any) -> Structure:
        if type(contents) is Choice:
            return self._choice(contents, functools.partial(self._held, holder))
        if isinstance(holder, Dict):
            return Group(holder.python_type, tuple(contents), tuple(map(self.of, contents.values())), holder.factory)
        if isinstance(contents, Stack):
            return Columns(contents.layout, tuple(self.leaf(column.read()) for column in contents.columns))
        return Group(list, None, tuple(map(self.of, contents)))

    def _record(self, record: Any) -> Structure:
        if isinstance(record, Closure) and record.real is not None and not self.for_copy:
            return Known(record.real)
        if not self.for_copy and isinstance(record, Series) and record.labels is None:
            self.stager.refuse("A part of a Series cannot leave compiled code.", WAY_OUT)
        if hasattr(record, "realized"):
            parts = record.parts()
            return Parts(record.rebuilt([None] * len(parts)), record.kind(), tuple(map(self.of, parts)))
        if not self.for_copy:
            self.stager.refuse(
                "A function or an iterator that was made in compiled code cannot leave it.",
                "Return the numbers and arrays that it would give.",
            )
        return Known(record)


@dataclass(frozen=True, eq=False)
class Text(Record):
    """A string that depends on the data: `function(*arguments)`, called at run time on a snapshot."""

    static = ("function", "structure")
    python_type = str
    function: Callable[..., str]
    structure: Structure
    leaves: tuple[Any, ...]

    def realized(self) -> str:
        return self.function(*self.structure.real(Rebuilding(self.leaves)))

    @staticmethod
    def of(stager: Stager, function: Callable[..., str], *arguments: Any) -> Text | str:
        snapshot = Snapshot(stager)
        text = Text(function, snapshot.of(arguments), tuple(snapshot.leaves))
        if snapshot.may_change or not all(leaf.is_const for leaf in text.leaves):
            return text
        return stager.evaluated(replace(text, leaves=tuple(leaf.const for leaf in text.leaves)).realized)


def joined(*parts: Any) -> str:
    return "".join(map(str, parts))
