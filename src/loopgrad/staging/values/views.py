"""Views as chains of steps from a buffer's contents. Each step can read its part of a value and write it back.

Slices, transposes and new axes merge into one `Window`, so an element of any such view is one `read` or `update`.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import numpy as np

from loopgrad import ir, ops
from loopgrad.ir import Dim, Shape, Value
from loopgrad.ops import Span
from loopgrad.staging.values import dims, host
from loopgrad.staging.values.dims import Flag

if TYPE_CHECKING:
    from loopgrad.staging.values.arrays import Buffer

Order: TypeAlias = Literal["C", "F"] | None


class Window(NamedTuple):
    """Basic indexing. `axes` names the axis of the source behind each axis of the result, or None for a new one."""

    entries: ops.Index
    axes: tuple[int | None, ...]
    writable: bool = True
    # It stands for an array of its own, which a list or a pool keeps in a larger buffer.
    is_item: bool = False

    @staticmethod
    def arranged(shape: Shape, axes: Sequence[int | None]) -> Window:
        """All of an array, with these axes. Those left out have a length of one."""
        return Window(tuple(Span(0, 1, n) if axis in axes else 0 for axis, n in enumerate(shape)), tuple(axes))

    def shape(self, source: Shape) -> Shape:
        entries: Any = self.entries
        return tuple(1 if axis is None else ir.as_dim(entries[axis].length) for axis in self.axes)

    def read(self, x: Value) -> Value:
        part = ops.read(x, self.entries)
        if not self.axes:
            return part
        kept = [axis for axis in self.axes if axis is not None]
        part = ops.transpose(part, [sorted(kept).index(axis) for axis in kept])
        return ops.broadcast(part, self.shape(x.shape), [k for k, axis in enumerate(self.axes) if axis is not None])

    def write(self, x: Value, new: Value) -> Value:
        if new.ndim:
            new = ops.read(
                new, [0 if axis is None else Span(0, 1, n) for axis, n in zip(self.axes, new.shape, strict=True)]
            )
            kept = [axis for axis in self.axes if axis is not None]
            new = ops.transpose(new, [kept.index(axis) for axis in sorted(kept)])
        return ops.update(x, self.entries, new)

    def of(self, real: np.ndarray) -> np.ndarray:
        """The view of a real array, once every length is known."""
        index = (_as_slice(*entry) if isinstance(entry, Span) else entry for entry in self.entries)
        kept = [axis for axis in self.axes if axis is not None]
        part = real[(*index, ...)].transpose([sorted(kept).index(axis) for axis in kept])  # type: ignore[arg-type]
        return np.expand_dims(part, [k for k, axis in enumerate(self.axes) if axis is None])

    def then(self, outer: Window) -> Window | None:
        """The one window that does the work of both, unless `outer` may empty a new axis."""
        entries: list[Any] = list(self.entries)
        for axis, entry in zip(self.axes, outer.entries, strict=True):
            if axis is not None:
                entries[axis] = _within(entries[axis], entry)
            elif isinstance(entry, Span) and entry.length != 1:
                return None
        axes = tuple(None if axis is None else self.axes[axis] for axis in outer.axes)
        return Window(tuple(entries), axes, self.writable and outer.writable)


def _as_slice(start: Any, step: Any, length: Any) -> slice:
    stop = start + step * length
    return slice(start, stop if stop >= 0 else None, step) if length else slice(0, 0)


def _within(span: Span, entry: Dim | Span) -> Dim | Span:
    if span.step == 1 and span.start == 0:
        return entry
    if isinstance(entry, Span):
        return Span(ir.as_dim(span.start + span.step * entry.start), ir.as_dim(span.step * entry.step), entry.length)
    return ir.as_dim(span.start + span.step * entry)


class Reshaped(NamedTuple):
    """The elements in C order. What is sliced from an `iterator`, which is `x.flat`, is a copy."""

    lengths: Shape
    writable: bool = True
    iterator: bool = False

    def shape(self, source: Shape) -> Shape:
        return tuple(map(ir.as_dim, self.lengths))

    def read(self, x: Value) -> Value:
        return ops.reshape(x, self.lengths)

    def of(self, real: np.ndarray) -> np.ndarray:
        return real.reshape(self.lengths)  # type: ignore[arg-type]

    def write(self, x: Value, new: Value) -> Value:
        return ops.reshape(new, x.shape) if new.ndim else ops.full(x.shape, new)


class Stretched(NamedTuple):
    """What `np.broadcast_to` gives. The source has the result's rank, and each step is 1, or 0 where it stretches."""

    spans: tuple[Span, ...]
    writable: bool = False

    def shape(self, source: Shape) -> Shape:
        return tuple(ir.as_dim(span.length) for span in self.spans)

    def read(self, x: Value) -> Value:
        kept = [axis for axis, span in enumerate(self.spans) if span.step != 0]
        part = ops.read(x, [span if axis in kept else 0 for axis, span in enumerate(self.spans)])
        return ops.broadcast(part, self.shape(x.shape), kept)


class Diagonal(NamedTuple):
    """The diagonal of the last two axes, which have one length, as the last axis."""

    writable: bool = False

    def shape(self, source: Shape) -> Shape:
        return source[:-1]

    def read(self, x: Value) -> Value:
        flat, index = _diagonal_of(x)
        return ops.read(flat, index)

    def write(self, x: Value, new: Value) -> Value:
        flat, index = _diagonal_of(x)
        return ops.reshape(ops.update(flat, index, new), x.shape)


def _diagonal_of(x: Value) -> tuple[Value, ops.Index]:
    *stack, length, _ = x.shape
    flat = ops.reshape(x, (*stack, length * length))
    return flat, (*(Span(0, 1, n) for n in stack), Span(0, length + 1, length))


class Sliding(NamedTuple):
    """Every run of `width` elements along an axis. The position within a run is a new last axis."""

    axis: int
    width: Dim
    writable: bool = False

    def shape(self, source: Shape) -> Shape:
        return (*dims.replaced(source, self.axis, dims.greatest(source[self.axis] - self.width + 1, 0)), self.width)

    def read(self, x: Value) -> Value:
        runs = (self.shape(x.shape)[self.axis], self.width)
        starts, offsets = (ops.broadcast(ops.iota(runs[k]), runs, (k,)) for k in (0, 1))
        others = dims.without(range(x.ndim), [self.axis])
        gathered = ops.gather(ops.transpose(x, (self.axis, *others)), (starts + offsets,))
        return ops.transpose(gathered, np.argsort((self.axis, x.ndim, *others)).tolist())


class Component(NamedTuple):
    """The real or the imaginary part. It stays the last step, so that writing one element touches only that."""

    imaginary: bool
    writable: bool = True

    def shape(self, source: Shape) -> Shape:
        return source

    def read(self, x: Value) -> Value:
        return ops.imag(x) if self.imaginary else ops.real(x)

    def write(self, x: Value, new: Value) -> Value:
        return ops.make_complex(ops.real(x), new) if self.imaginary else ops.make_complex(new, ops.imag(x))


class MaybeView(NamedTuple):
    """The first step into a copy that, unless `copied` holds, NumPy would have made a view of `twin`.

    The two behave alike until one of them is written, which is when it matters whether they alias.
    """

    copied: Flag
    twin: Buffer
    serial: int
    writable: bool = True

    def shape(self, source: Shape) -> Shape:
        return source

    def read(self, x: Value) -> Value:
        if self.twin.value.serial != self.serial:
            self._settle()
        return x

    def write(self, x: Value, new: Value) -> Value:
        self._settle()
        return new

    def _settle(self) -> None:
        host.insist(
            self.copied,
            "This array was reshaped from one that may not be contiguous, so it may or may not share its memory.",
            "Reshape a `.copy()`, or use `.flatten()`, if a write to one should not be seen in the other.",
        )


Step: TypeAlias = Window | Reshaped | Stretched | Diagonal | Sliding | Component | MaybeView
View: TypeAlias = tuple[Step, ...]


def extended(base: Value, view: View, step: Step) -> View:
    last = view[-1] if view else None
    if isinstance(last, Component):
        return (*extended(base, view[:-1], step), last)
    if isinstance(last, Window) and isinstance(step, Window) and (merged := last.then(step)):
        view, step = view[:-1], merged
    elif isinstance(last, Reshaped) and isinstance(step, Reshaped):
        view = view[:-1]
    if isinstance(step, Window | Reshaped) and _changes_nothing(step, shape_of(base, view)):
        return view
    return (*view, step)


def _changes_nothing(step: Window | Reshaped, shape: Shape) -> bool:
    if isinstance(step, Reshaped):
        return step.lengths == shape and not step.iterator
    return step.axes == tuple(range(len(shape))) and step == Window.arranged(shape, step.axes)


def dtype_of(base: Value, view: View) -> np.dtype:
    return ops.real_dtype(base.dtype) if view and isinstance(view[-1], Component) else base.dtype


def shape_of(base: Value, view: View) -> Shape:
    shape = base.shape
    for step in view:
        shape = step.shape(shape)
    return shape


def read(base: Value, view: View) -> Value:
    for step in view:
        base = step.read(base)
    return base


def written(base: Value, view: View, new: Value) -> Value:
    """The buffer's contents once `new` has been written through the view. They keep the names of their lengths."""
    new = _written(base, view, new)
    return new if new.shape == base.shape else ops.update(base, (), new) if new.ndim else ops.full(base.shape, new)


def _written(x: Value, view: View, new: Value) -> Value:
    if not view:
        return new
    step: Any = view[0]
    return step.write(x, _written(step.read(x), view[1:], new) if len(view) > 1 else new)


def skeleton(view: View) -> Hashable | None:
    """What views must share to differ only in their `lengths_in`. None if the view is of a rarer kind."""
    steps: list[Hashable] = []
    for step in view:
        if isinstance(step, Window):
            steps.append((tuple(type(entry) is Span for entry in step.entries), *step[1:]))
        elif isinstance(step, Reshaped):
            steps.append((len(step.lengths), *step[1:]))
        else:
            return None
    return tuple(steps)


def is_item(view: View) -> bool:
    return getattr(view[0], "is_item", False) and not any(isinstance(step, Window) for step in view[1:])


def lengths_in(view: View) -> list[Dim]:
    entries: list[Any] = [entry for step in view for entry in step[0]]  # type: ignore[union-attr]
    return [length for entry in entries for length in (entry if type(entry) is Span else (entry,))]


def with_lengths(view: View, lengths: Sequence[Dim]) -> View:
    remaining = iter(lengths)

    def entry(old: Any) -> Any:
        return Span(*(next(remaining) for _ in old)) if type(old) is Span else next(remaining)

    steps: Any = view
    return tuple(type(step)(tuple(map(entry, step[0])), *step[1:]) for step in steps)


def taken_from(array: np.ndarray, view: View) -> np.ndarray:
    """NumPy's own view, for one that has a skeleton and known lengths."""
    for step in view:
        shape: Any = step.shape(array.shape)
        if isinstance(step, Window):
            kept = [axis for axis in step.axes if axis is not None]
            array = ops.read.evaluate(array, step.entries).transpose([sorted(kept).index(axis) for axis in kept])
        array = array.reshape(shape)
    return array


def contiguous_strides(shape: Shape, unit: Dim = 1) -> Shape:
    strides: list[Dim] = []
    for length in reversed(shape):
        strides.insert(0, unit)
        unit = ir.as_dim(unit * length)
    return tuple(strides)


def is_even(shape: Shape, strides: Shape, unit: Dim | None = None) -> Flag:
    """Whether a walk in C order makes equal steps through memory: of `unit` elements, if that is given."""
    axes = [axis for axis, length in enumerate(shape) if length != 1]
    if not axes:
        return True
    expected = contiguous_strides(shape, strides[axes[-1]] if unit is None else unit)
    return dims.all_of(*(dims.equal(strides[axis], expected[axis]) for axis in axes))


def strides_of(buffer: Buffer, view: View) -> Shape | None:
    """The strides that the view has in CPython, in elements, if they are known."""
    shape, strides = buffer.value.shape, None
    if buffer.order is not None:
        strides = contiguous_strides(shape) if buffer.order == "C" else contiguous_strides(shape[::-1])[::-1]
    for step in view:
        if strides is None:
            return None
        shape, strides = step.shape(shape), _stepped_strides(step, shape, strides)
    return strides


def _stepped_strides(step: Step, shape: Shape, strides: Shape) -> Shape | None:
    match step:
        case Window(entries, axes):
            spans: Any = entries
            return tuple(0 if axis is None else ir.as_dim(strides[axis] * spans[axis].step) for axis in axes)
        case Reshaped(lengths):
            return contiguous_strides(lengths) if is_even(shape, strides, 1) is True else None
        case Stretched(spans):
            return tuple(ir.as_dim(stride * span.step) for stride, span in zip(strides, spans, strict=True))
        case Diagonal():
            return (*strides[:-2], ir.as_dim(strides[-2] + strides[-1]))
        case Sliding(axis):
            return (*strides, strides[axis])
        case Component():
            return tuple(ir.as_dim(2 * stride) for stride in strides)
    return strides


def order_of(buffer: Buffer, view: View) -> Order:
    """Whether the view's axes run through memory from slowest to fastest, or from fastest to slowest."""
    order, shape = buffer.order, buffer.value.shape
    for step in view:
        before, shape = _ranked(order, shape), step.shape(shape)
        if isinstance(step, Window) and before is not None:
            ranks = [before[axis] for axis, n in zip(step.axes, shape, strict=True) if axis is not None and n != 1]
            order = "C" if ranks == sorted(ranks) else "F" if ranks == sorted(ranks, reverse=True) else None
        elif not isinstance(step, Component | MaybeView):
            order = "C" if before == list(range(len(before or ()))) and not isinstance(step, Sliding) else None
    return "C" if sum(length != 1 for length in shape) <= 1 else order


def _ranked(order: Order, shape: Shape) -> list[int] | None:
    ranks = list(range(len(shape)))
    return ranks if order == "C" or len(shape) <= 1 else ranks[::-1] if order == "F" else None
