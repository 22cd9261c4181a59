"""The contents of a TensorList, a TensorArray or a stack, in the cheapest of five layouts that holds them.

| Layout | Holds | As |
|---|---|---|
| `Blank` | items that were never written, and read as zeros | a length |
| `Repeated` | one array many times, such as a shape that a gradient's forward loop pushes | that array and a length |
| `Stacked` | arrays of one shape | one array with a row for each |
| `Ragged` | arrays of one rank | their elements in one vector, and a table of where each is |
| `Boxed` | anything, at constant positions | a tuple, which no loop can carry |

Positions have been checked by the caller.
"""

from __future__ import annotations

import dataclasses
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays import arranging
from loopgrad.dataflow.lifting import UNDEFINED, Composite, Form, NotLiftable, Record
from loopgrad.dataflow.lifting.forms import IsOuter, arrays_in
from loopgrad.ir import Dim, Value
from loopgrad.tf.interpreter.packing import Packed, Pattern, common
from loopgrad.tf.kernels import KernelError, arrays, sizes


def outer_part(pattern: Any, is_outer: IsOuter) -> Any:
    return pattern and tuple(length if length is not None and is_outer(length) else None for length in pattern)


def is_known(pattern: Pattern | None) -> bool:
    return pattern is not None and None not in pattern


def is_every_position(indices: Value, length: Dim) -> bool:
    """TensorFlow stacks and unstacks by gathering and scattering at a range."""
    if indices.shape != (length,):
        return False
    if indices.is_const:
        return np.array_equal(indices.const, np.arange(indices.const.size))
    return bool((indices.made_by(ops.convert) or [indices])[0].made_by(ops.iota))


class Items(Composite):
    """An immutable list. Each method records what it needs in the open region."""

    dtype: np.dtype | None
    length: Dim
    element: Pattern | None

    @abstractmethod
    def read(self, position: Dim) -> Any: ...

    @abstractmethod
    def written(self, position: Dim, item: Any) -> Items: ...

    @abstractmethod
    def resized(self, length: Dim) -> Items:
        """Cut short, or made longer with items that were never written."""

    @abstractmethod
    def mapped(self, function: Callable[[Value], Value]) -> Items:
        """With an elementwise function applied."""

    @abstractmethod
    def stacked(self) -> Stacked: ...

    @property
    def is_written(self) -> Value | None:
        """A bool for each item, where one that was never written may have another shape than the rest."""
        return None

    def pushed(self, item: Any) -> Items:
        return self.resized(ir.as_dim(self.length + 1)).written(self.length, item)

    def cut(self, length: Dim) -> Items:
        """The first items, of at least so many."""
        return self.resized(length)

    def gathered(self, positions: Value) -> Value:
        return ops.gather(self.stacked().rows, [positions])

    def scattered(self, positions: Value, rows: Value) -> Items:
        """With each row written at its position."""
        if not positions.is_const:
            raise NotLiftable("it scatters into a list whose items differ in shape")
        items: Items = self
        for row, position in enumerate(positions.const):
            items = items.written(int(position), ops.read(rows, [row]))
        return items

    def concatenated(self) -> tuple[Value, Value]:
        """The items joined along their first axis, and each one's length on it."""
        rows = self.stacked().rows
        return arranging.flatten(rows, 0, 2), ops.full(rows.shape[:1], ir.as_value(rows.shape[1], ir.INDEX))

    def ragged(self) -> Ragged:
        return Ragged(Packed.of_rows(self.stacked().rows, self.is_written))

    def boxed(self) -> Boxed:
        mask = self.is_written
        flags = mask.const if mask is not None and mask.is_const else [True] * _constant(self.length)
        return Boxed(
            self.dtype, tuple(self.read(k) if flag else UNDEFINED for k, flag in enumerate(flags)), self.element
        )

    def __str__(self) -> str:
        return "a list"


@dataclass(frozen=True, eq=False)
class Blank(Items):
    dtype: np.dtype | None
    length: Dim
    element: Pattern | None = None

    def expecting(self, pattern: Pattern | None) -> Blank:
        """With what an op says of the items' shape added to what is known."""
        if pattern is not None and self.element is not None and len(pattern) == len(self.element):
            pairs = zip(self.element, pattern, strict=True)
            pattern = tuple(m if isinstance(m, int) or n is None else n for m, n in pairs)
        return self if pattern is None else dataclasses.replace(self, element=pattern)

    def read(self, position: Dim) -> Value:
        if self.element is None or None in self.element or self.dtype is None:
            raise KernelError("it reads an item that was never written, and whose shape is not known")
        return ops.zeros([sizes.length(n) for n in self.element if n is not None], self.dtype)

    def written(self, position: Dim, item: Any) -> Items:
        if item is UNDEFINED:
            return self
        if not isinstance(item, Value) or ir.current_region() is None:
            return self.boxed().written(position, item)
        return self._as_rows(item.shape, item.dtype).written(position, item)

    def _as_rows(self, element: ir.Shape, dtype: np.dtype) -> Stacked:
        mask = None if is_known(self.element) else ops.zeros([self.length], ir.BOOL)
        return Stacked(ops.zeros((self.length, *element), dtype), mask)

    def pushed(self, item: Any) -> Items:
        is_first = self.length == 0 and isinstance(item, Value) and ir.current_region() is not None
        return Repeated(item, 1) if is_first else super().pushed(item)

    def scattered(self, positions: Value, rows: Value) -> Items:
        return self._as_rows(rows.shape[1:], rows.dtype).scattered(positions, rows)

    def resized(self, length: Dim) -> Items:
        return self if length == self.length else dataclasses.replace(self, length=length)

    def mapped(self, function: Callable[[Value], Value]) -> Items:
        return self

    def stacked(self) -> Stacked:
        item = self.read(0)
        return Stacked(ops.broadcast(item, (self.length, *item.shape)))

    def boxed(self) -> Boxed:
        return Boxed(self.dtype, (UNDEFINED,) * _constant(self.length), self.element)

    @property
    def arrays(self) -> Sequence[Dim]:
        return [self.length, *(n for n in self.element or () if n is not None)]

    def form(self, is_outer: IsOuter) -> Form:
        blank = Blank(self.dtype, 0, outer_part(self.element, is_outer))
        return ItemsForm(None, is_empty=self.length == 0, is_masked=not is_known(self.element), blank=blank)


class _Typed(Items):
    """Items whose dtype and shape follow from the arrays that hold them."""

    element: Pattern

    def form(self, is_outer: IsOuter) -> ItemsForm:
        return ItemsForm(outer_part(self.element, is_outer), self.dtype)

    def _fits(self, item: Any) -> bool:
        return isinstance(item, Value) and item.dtype == self.dtype and item.ndim == len(self.element)


class Repeated(_Typed):
    def __init__(self, item: Value, length: Dim) -> None:
        self.item, self.length, self.dtype, self.element = item, length, item.dtype, item.shape

    def read(self, position: Dim) -> Value:
        return self.item

    def written(self, position: Dim, item: Any) -> Items:
        return self.stacked().written(position, item)

    def pushed(self, item: Any) -> Items:
        is_same = item is self.item or item is UNDEFINED
        return Repeated(self.item, ir.as_dim(self.length + 1)) if is_same else self.stacked().pushed(item)

    def scattered(self, positions: Value, rows: Value) -> Items:
        return self.stacked().scattered(positions, rows)

    def resized(self, length: Dim) -> Items:
        return self.cut(length) if _at_most(length, self.length) else self.stacked().resized(length)

    def cut(self, length: Dim) -> Items:
        return Repeated(self.item, length)

    def mapped(self, function: Callable[[Value], Value]) -> Items:
        return Repeated(function(self.item), self.length)

    def stacked(self) -> Stacked:
        return Stacked(ops.broadcast(self.item, (self.length, *self.item.shape)))

    @property
    def arrays(self) -> Sequence[Dim]:
        return [self.item, self.length]

    def form(self, is_outer: IsOuter) -> ItemsForm:
        return dataclasses.replace(super().form(is_outer), repeated=self.item if is_outer(self.item) else None)


class Stacked(_Typed):
    """It has a mask only if the list was made without a whole shape for its items. Little ever reads that."""

    def __init__(self, rows: Value, mask: Value | None = None) -> None:
        self.rows, self.length, self.dtype, self.element = rows, rows.shape[0], rows.dtype, rows.shape[1:]
        self.mask = mask

    @property
    def is_written(self) -> Value | None:
        return self.mask

    def _with(self, rows: Value, change: Callable[[Value], Value]) -> Stacked:
        return Stacked(rows, None if self.mask is None else change(self.mask))

    def read(self, position: Dim) -> Value:
        return ops.read(self.rows, [position])

    def written(self, position: Dim, item: Any) -> Items:
        if self._fits(item) and item.shape == self.element:
            return self._with(ops.update(self.rows, [position], item), lambda mask: ops.update(mask, [position], True))
        return self.ragged().written(position, item) if item is not UNDEFINED else self

    def pushed(self, item: Any) -> Items:
        if self._fits(item) and item.shape == self.element:
            return self._with(ops.append(self.rows, item), lambda mask: ops.append(mask, True))
        return super().pushed(item)

    def scattered(self, positions: Value, rows: Value) -> Items:
        rows = ops.scatter(self.rows, [positions], arrays.conform(rows, (*positions.shape, *self.rows.shape[1:])))
        return self._with(rows, lambda mask: ops.scatter(mask, [positions], True))

    def resized(self, length: Dim) -> Items:
        if length == self.length:
            return self
        return self._with(_with_rows(self.rows, length), lambda mask: _with_rows(mask, length))

    def mapped(self, function: Callable[[Value], Value]) -> Items:
        return Stacked(function(self.rows), self.mask)

    def stacked(self) -> Stacked:
        return self

    @property
    def arrays(self) -> Sequence[Dim]:
        return ir.values_in((self.rows, self.mask))

    def form(self, is_outer: IsOuter) -> ItemsForm:
        return dataclasses.replace(super().form(is_outer), is_masked=self.mask is not None)


class Ragged(_Typed):
    def __init__(self, packed: Packed) -> None:
        self.packed, self.element = packed, packed.element
        self.length, self.dtype = packed.table.shape[0], packed.flat.dtype

    @property
    def is_written(self) -> Value:
        return self.packed.is_written

    def read(self, position: Dim) -> Value:
        return self.packed.read(position)

    def written(self, position: Dim, item: Any) -> Items:
        if self._fits(item):
            return Ragged(self.packed.written(position, item))
        return self if item is UNDEFINED else self.boxed().written(position, item)

    def resized(self, length: Dim) -> Items:
        if length == self.length:
            return self
        return Ragged(self.packed._replace(table=_with_rows(self.packed.table, length)))

    def mapped(self, function: Callable[[Value], Value]) -> Items:
        return Ragged(self.packed._replace(flat=function(self.packed.flat)))

    def gathered(self, positions: Value) -> Value:
        return self.packed._replace(table=ops.gather(self.packed.table, [positions])).stacked()

    def stacked(self) -> Stacked:
        return Stacked(self.packed.stacked())

    def concatenated(self) -> tuple[Value, Value]:
        return self.packed.concatenated()

    def ragged(self) -> Ragged:
        return self

    @property
    def arrays(self) -> Sequence[Dim]:
        return ir.values_in(self.packed)


class Boxed(Items):
    def __init__(self, dtype: np.dtype | None, items: tuple[Any, ...], element: Pattern | None) -> None:
        self.dtype, self.items, self.length, self.element = dtype, items, len(items), element

    @property
    def is_written(self) -> Value:
        return ir.constant([item is not UNDEFINED for item in self.items], ir.BOOL)

    def read(self, position: Dim) -> Any:
        item = self.items[_constant(position)]
        if item is not UNDEFINED or self.dtype is None:
            return item
        like = next((each.shape for each in self.items if isinstance(each, Value)), self.element)
        return Blank(self.dtype, 1, like).read(0)

    def written(self, position: Dim, item: Any) -> Items:
        position = _constant(position)
        return Boxed(self.dtype, (*self.items[:position], item, *self.items[position + 1 :]), self.element)

    def resized(self, length: Dim) -> Items:
        length = _constant(length)
        return Boxed(self.dtype, self.items[:length] + (UNDEFINED,) * (length - len(self.items)), self.element)

    def mapped(self, function: Callable[[Value], Value]) -> Items:
        return Boxed(self.dtype, tuple(mapped(item, function) for item in self.items), self.element)

    def gathered(self, positions: Value) -> Value:
        if not positions.is_const:
            return super().gathered(positions)
        return Boxed(self.dtype, tuple(self.read(int(k)) for k in positions.const), self.element).stacked().rows

    def stacked(self) -> Stacked:
        if not self.items:
            return Blank(self.dtype, 0, self.element).stacked()
        return Stacked(ops.pack(arrays.alike([self.read(k) for k in range(len(self.items))])))

    def concatenated(self) -> tuple[Value, Value]:
        if not self.items:
            return super().concatenated()
        items = [self.read(k) for k in range(len(self.items))]
        parts = [arrays.conform(item, (item.shape[0], *items[0].shape[1:])) for item in items]
        return ops.concatenate(parts), sizes.from_dims([item.shape[0] for item in items], ir.INDEX)

    @property
    def arrays(self) -> Sequence[Dim]:
        return [array for item in self.items for array in arrays_in(item)]

    def form(self, is_outer: IsOuter) -> Form:
        raise NotLiftable("a loop or a branch changes a list that holds handles or arrays of several ranks")


def mapped(value: Any, function: Callable[[Value], Value]) -> Any:
    """Any value, with an elementwise function applied to the arrays in it."""
    if isinstance(value, Record):
        return Record({key: mapped(each, function) for key, each in value.items()})
    return value.mapped(function) if isinstance(value, Items) else function(value) if type(value) is Value else value


def _constant(n: Dim) -> int:
    if not isinstance(n, int):
        raise NotLiftable("a list that holds handles or arrays of several ranks is used at varying positions")
    return n


def _at_most(m: Dim, n: Dim) -> bool:
    return bool((ir.as_value(m, ir.INDEX) <= n).const)


def _with_rows(rows: Value, length: Dim) -> Value:
    if not _at_most(length, rows.shape[0]):
        rows = ops.append(rows, ops.zeros((arrays.larger(length - rows.shape[0], 0), *rows.shape[1:]), rows.dtype))
    return ops.truncate(rows, length)


@dataclass(frozen=True)
class ItemsForm(Form):
    """With no `element` the items are like `blank`. Otherwise they are ragged if a length of `element` is None."""

    element: Pattern | None
    dtype: np.dtype | None = None
    repeated: Value | None = None
    is_empty: bool = False
    is_masked: bool = False
    blank: Blank = field(default=Blank(None, 0), compare=False)

    def joined(self, other: Form) -> Form | None:
        if not isinstance(other, ItemsForm):
            return None
        if self.is_empty or other.is_empty:
            return other if self.is_empty else self
        is_masked = self.is_masked or other.is_masked
        if self.element is None or other.element is None:
            return dataclasses.replace(other if self.element is None else self, repeated=None, is_masked=is_masked)
        if self.dtype != other.dtype or len(self.element) != len(other.element):
            return None
        repeated = self.repeated if self.repeated is other.repeated else None
        return ItemsForm(common(self.element, other.element), self.dtype, repeated, is_masked=is_masked)

    def parts(self, value: Items) -> Sequence[Value]:
        if self.is_empty:
            return []
        if self.element is None or self.repeated is not None:
            return [ir.as_value(value.length, ir.INDEX)]
        if None not in self.element:
            rows = (Blank(self.dtype, value.length, self.element) if type(value) is Blank else value).stacked().rows
            if not self.is_masked:
                return [rows]
            mask = value.is_written
            return [rows, ops.full(rows.shape[:1], type(value) is not Blank) if mask is None else mask]
        if type(value) is Blank:
            return [ops.zeros([0], np.dtype(self.dtype)), ops.zeros([value.length, 1 + len(self.element)], ir.INDEX)]
        packed = value.ragged().packed
        return [packed.flat, packed.table]

    def rebuilt(self, parts: Iterator[Value]) -> Items:
        if self.element is None:
            return self.blank.resized(0 if self.is_empty else ir.as_dim(next(parts)))
        if self.repeated is not None:
            return Repeated(self.repeated, ir.as_dim(next(parts)))
        if None in self.element:
            return Ragged(Packed(next(parts), next(parts), self.element))
        return Stacked(next(parts), next(parts) if self.is_masked else None)

    def __str__(self) -> str:
        return f"a list of {self.dtype} of rank {len(self.element)}" if self.element is not None else "a list"
