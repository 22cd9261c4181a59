"""`x[key]` and `x[key] = value`. Basic indices give views; arrays of positions and masks gather and scatter."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from loopgrad import ir, ops
from loopgrad.ir import Dim, Shape, Value
from loopgrad.library.numpy import masks, operands
from loopgrad.library.numpy.operands import SEQUENCES, adopted, value_of
from loopgrad.ops import Span
from loopgrad.staging.objects.constants import RealKind
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import register_kind
from loopgrad.staging.protocol.operations import checked_key
from loopgrad.staging.values import dims, scalars
from loopgrad.staging.values.arrays import Array, Scalar
from loopgrad.staging.values.host import require, throw
from loopgrad.staging.values.positions import position, span
from loopgrad.staging.values.scalars import as_index, is_number, type_name
from loopgrad.staging.values.views import Order, Reshaped, Window

VALID_INDICES = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) "
    "and integer or boolean arrays are valid indices"
)


def _position_on(axis: int, index: Dim, length: Dim) -> Dim:
    return position(index, length, "index ", index, f" is out of bounds for axis {axis} with size ", length)


def checked_positions(index: Value, length: Dim, axis: int = 0) -> Value:
    """An array of indices, wrapped and checked."""
    index = ops.convert(index, ir.INDEX)
    if not index.ndim:
        return ir.as_value(_position_on(axis, ir.as_dim(index), length), ir.INDEX)
    if dims.flag(ops.reduce(index, "min") >= 0) is True:
        wrapped, worst = index, ops.reduce(index, "max")
        fits = worst < length
    else:
        # One pass wraps them and finds one that is out of range.
        wrapped, none = ops.select(index < 0, index + length, index), -(2**63)
        worst = ops.reduce(ops.select((wrapped < 0) | (wrapped >= length), ops.maximum(index, none + 1), none), "max")
        fits = ops.eq(worst, none)
    require(fits, IndexError, "index ", worst, f" is out of bounds for axis {axis} with size ", length)
    return wrapped


class Selection(NamedTuple):
    """A key applied to an array: the view that its basic indices give, and what its other indices pick from that.

    The picked axes come first in `view`. In the result, the axes of `picks` stand at `place` among the others.
    """

    view: Array
    picks: tuple[Value, ...] = ()
    place: int = 0
    mask: Value | None = None

    @property
    def positions(self) -> tuple[Value, ...]:
        return self.picks if self.mask is None else masks.true_positions(self.mask)

    def order(self, picked: int, rank: int) -> list[int]:
        """The transpose from what a gather gives to the result."""
        rest = list(range(picked, rank))
        return [*rest[: self.place], *range(picked), *rest[self.place :]]


def _entry(key: Any) -> Any:
    """One index, as a slice, None, Ellipsis, a length-like `Dim` in a 1-tuple, or an IR array of positions or bools."""
    if key is None or key is Ellipsis or isinstance(key, slice):
        return key
    key = adopted(key)
    if isinstance(key, bool | np.bool_) or (isinstance(key, Scalar) and key.dtype.kind == "b"):
        return value_of(key)
    if isinstance(key, Scalar):
        return (as_index(scalars.narrowed(key, IndexError, VALID_INDICES)),)
    if isinstance(key, int | np.integer):
        return (as_index(key),)
    if is_number(key) or not isinstance(key, (Array, Value, *SEQUENCES)):
        throw(IndexError, VALID_INDICES)
    value = value_of(key, ir.INDEX if isinstance(key, SEQUENCES) and not key else None)
    require(value.dtype.kind in "biu", IndexError, "arrays used as indices must be of integer (or boolean) type")
    return value


def _consumed(entry: Any) -> int:
    if isinstance(entry, Value) and entry.dtype == ir.BOOL:
        return entry.ndim
    return int(entry is not None and entry is not Ellipsis)


def _entries(key: Any, rank: int) -> list[Any]:
    """The key's entries, with one Ellipsis among them."""
    key = key if isinstance(key, tuple | slice | list) or key is Ellipsis else adopted(checked_key(key))
    entries = [_entry(each) for each in (key if isinstance(key, tuple) else (key,))]
    ellipses, used = sum(each is Ellipsis for each in entries), sum(map(_consumed, entries))
    require(ellipses <= 1, IndexError, "an index can only have a single ellipsis ('...')")
    require(
        used <= rank, IndexError, f"too many indices for array: array is {rank}-dimensional, but {used} were indexed"
    )
    return entries


class _Walk:
    """Goes along the axes of an array with the entries of a key."""

    def __init__(self, shape: Shape, spare: int) -> None:
        self.shape, self.spare = shape, spare
        self.index: list[Dim | Span] = []
        self.kept: list[int | None] = []
        self.picked: list[int | None] = []
        self.arrays: list[tuple[int, Value]] = []

    def take(self, entry: Any) -> None:
        axis = len(self.index)
        if entry is None:
            self.kept.append(None)
        elif entry is Ellipsis:
            self._whole(self.kept, self.spare)
            self.spare = 0
        elif isinstance(entry, slice):
            self.kept.append(axis)
            self.index.append(span(entry, self.shape[axis]))
        elif isinstance(entry, tuple):
            self.index.append(_position_on(axis, entry[0], self.shape[axis]))
        elif entry.dtype != ir.BOOL:
            self.arrays.append((axis, entry))
            self._whole(self.picked, 1)
        elif entry.ndim:
            self.arrays.append((axis, self._fitting(entry, axis)))
            self._whole(self.picked, entry.ndim)
        else:
            self.arrays.append((axis, ops.broadcast(entry, (1,))))
            self.picked.append(None)

    def _whole(self, axes: list[int | None], count: int) -> None:
        for axis in range(len(self.index), len(self.index) + count):
            axes.append(axis)
            self.index.append(Span(0, 1, self.shape[axis]))

    def _fitting(self, mask: Value, first: int) -> Value:
        for axis, length in enumerate(mask.shape, first):
            along = f"boolean index did not match indexed array along axis {axis}; size of axis is "
            sizes = (self.shape[axis], " but size of corresponding boolean axis is ", length)
            require(dims.equal(length, self.shape[axis]), IndexError, along, *sizes)
        return mask


def select(array: Array, key: Any) -> Selection:
    entries = _entries(key, array.ndim)
    walk = _Walk(array.shape, array.ndim - sum(map(_consumed, entries)))
    advanced = [k for k, entry in enumerate(entries) if isinstance(entry, Value | tuple)]
    place = 0
    for k, entry in enumerate([*entries, Ellipsis]):
        if advanced and k == advanced[0] and advanced[-1] - k == len(advanced) - 1:
            place = len(walk.kept)
        walk.take(entry)
    view = array.through(Window(tuple(walk.index), (*walk.picked, *walk.kept)))
    if len(walk.arrays) == 1 and walk.arrays[0][1].dtype == ir.BOOL:
        return Selection(view, (), place, walk.arrays[0][1])
    return Selection(view, _broadcast_positions(walk.arrays, array.shape), place)


def _broadcast_positions(arrays: Sequence[tuple[int, Value]], shape: Shape) -> tuple[Value, ...]:
    parts = [
        (axis, part, given.dtype == ir.BOOL)
        for axis, given in arrays
        for part in (masks.true_positions(given) if given.dtype == ir.BOOL else (given,))
    ]
    mismatch = ("shape mismatch: indexing arrays could not be broadcast together with shapes ",)
    joint = operands.broadcast_shape([part.shape for _, part, _ in parts], IndexError, mismatch)
    checked = (part if safe else checked_positions(part, shape[axis], axis) for axis, part, safe in parts)
    return tuple(operands.stretched(part, joint) for part in checked)


def _is_one_element(key: Any, view: Array) -> bool:
    """Whether indexing gives a scalar. With an ellipsis it gives an array of rank 0."""
    return view.ndim == 0 and not any(each is Ellipsis for each in (key if isinstance(key, tuple) else (key,)))


def _indexable(x: Any) -> Array:
    x = adopted(x)
    if isinstance(x, Array):
        return x
    if isinstance(x, np.generic) or (isinstance(x, Scalar) and x.python is not True):
        return operands.array_of(x)
    throw(TypeError, f"'{type_name(x)}' object is not subscriptable")


def getitem(x: Any, key: Any) -> Any:
    array = _indexable(x)
    chosen = select(array, key)
    view = chosen.view
    if chosen.mask is not None:
        part, picked = masks.compressed(view.read(), chosen.mask), 1
    elif chosen.picks:
        part, picked = ops.gather(view.read(), chosen.picks), chosen.picks[0].ndim
    elif _is_one_element(key, view) or any(isinstance(step, Reshaped) and step.iterator for step in array.view):
        return operands.result(view.read())
    else:
        return view
    order: Order = "C" if chosen.place == 0 and view.order == "C" else None
    return operands.result(ops.transpose(part, chosen.order(picked, part.ndim)), order)


def setitem(x: Any, key: Any, new: Any) -> None:
    x = adopted(x)
    if not isinstance(x, Array):
        throw(TypeError, f"'{type_name(x)}' object does not support item assignment")
    x.require_writable()
    chosen, new = select(x, key), adopted(new)
    if chosen.mask is not None or chosen.picks:
        scatter(chosen, value_of(new, x.dtype))
        return
    view = chosen.view
    if isinstance(new, Array) and new.buffer is view.buffer and new.view == view.view:
        return
    value = operands.assigned_value(new, x.dtype)
    if value.ndim and _is_one_element(key, view):
        value = operands.element_from(new, value)
    view.write(operands.fitted(value, view.shape))


def scatter(chosen: Selection, value: Value, primitive: Any = ops.scatter) -> None:
    """Write, or with `ops.scatter_add` add, at the elements that a selection picks."""
    old = chosen.view.read()
    if chosen.mask is not None and primitive is ops.scatter and not (chosen.place and value.ndim):
        whole = masks.expanded(value, chosen.mask, old.shape)
        if whole is not None:
            chosen.view.write(ops.select(ops.broadcast(chosen.mask, old.shape, range(chosen.mask.ndim)), whole, old))
            return
    positions = chosen.positions
    if chosen.mask is not None and chosen.mask.ndim == old.ndim and value.ndim == 1:
        given, wanted = value.shape[0], positions[0].shape[0]
        cannot = ("NumPy boolean array indexing assignment cannot assign ", given, " input values to the ", wanted)
        require(operands.stretches((given,), (wanted,)), ValueError, *cannot, " output values where the mask is true")
    chosen.view.write(primitive(old, positions, for_positions(chosen, positions, value)))


def for_positions(chosen: Selection, positions: tuple[Value, ...], value: Value) -> Value:
    """An assigned value as a scatter takes it."""
    gathered = (*positions[0].shape, *chosen.view.shape[len(positions) :])
    order = chosen.order(positions[0].ndim, len(gathered))
    shape = tuple(gathered[axis] for axis in order)
    shapes = (*dims.shown(value.shape), " could not be broadcast to indexing result of shape ", *dims.shown(shape))
    value = operands.fitted(value, shape, "shape mismatch: value array of shape ", *shapes)
    return ops.transpose(value, np.argsort(order)) if value.ndim else value


class _Builder(RealKind):
    """An object such as `np.mgrid`, which is indexed to make arrays."""

    def __init__(self, build: Callable[[Any, Any], Any]) -> None:
        self.build = build

    def getitem(self, cx: Context, owner: Any, key: Any) -> Any:
        return cx.own(self.build(owner, key))


def register_indexed(name: str, build: Callable[[Any, Any], Any]) -> None:
    register_kind(_Builder(build), type(getattr(np, name)))
