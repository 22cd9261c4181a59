"""The sliding windows of convolution and pooling, as one gather from an array whose channels come last."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from loopgrad import ir, ops
from loopgrad.arrays import arranging
from loopgrad.arrays.arranging import coordinate, move_axis
from loopgrad.ir import Dim, Shape, Value
from loopgrad.ops import Span
from loopgrad.tf.kernels.arrays import larger
from loopgrad.tf.kernels.registry import KernelError, UnsupportedKernel, require, require_rank


class Layout(NamedTuple):
    """The attributes that say how an op's windows move. The lists have an entry for every axis."""

    strides: Sequence[int]
    padding: str
    data_format: str = "NHWC"
    dilations: Sequence[int] = ()
    explicit_paddings: Sequence[int] = ()

    @property
    def channels_first(self) -> bool:
        return self.data_format.startswith("NC") or self.data_format == "CHANNELS_FIRST"

    def spatial(self, entries: Sequence[Any]) -> Sequence[Any]:
        return entries[2:] if self.channels_first else entries[1:-1]

    def channels_last(self, x: Value) -> Value:
        require_rank(x, len(self.strides))
        return move_axis(x, 1, -1) if self.channels_first else x

    def restored(self, x: Value) -> Value:
        return move_axis(x, -1, 1) if self.channels_first else x

    def require_only_spatial(self, entries: Sequence[Dim]) -> None:
        if entries and (entries[0], entries[1 if self.channels_first else -1]) != (1, 1):
            raise UnsupportedKernel("its windows cannot span or skip batches or channels")


class _Slide(NamedTuple):
    """How the windows move along one axis."""

    size: Dim
    stride: int
    dilation: int
    places: Dim
    padding: tuple[Dim, Dim]


@dataclass(frozen=True)
class Windows:
    """The windows over arrays of a shape `(batch, *space, channels)`."""

    shape: Shape
    slides: tuple[_Slide, ...]

    @staticmethod
    def over(shape: Shape, sizes: Sequence[Dim], layout: Layout) -> Windows:
        layout.require_only_spatial(layout.strides)
        layout.require_only_spatial(layout.dilations)
        explicit = layout.explicit_paddings or [0, 0] * len(shape)
        paddings = layout.spatial(list(zip(explicit[::2], explicit[1::2], strict=True)))
        steps = layout.spatial(layout.strides), layout.spatial(layout.dilations or [1] * len(shape))
        settings = zip(shape[1:-1], sizes, *steps, paddings, strict=True)
        return Windows(shape, tuple(_slide(*each, same=layout.padding == "SAME") for each in settings))

    @property
    def grid(self) -> Shape:
        """The batch, and the number of windows along each axis."""
        return self.shape[0], *(slide.places for slide in self.slides)

    @property
    def taps(self) -> Dim:
        return ops.size([slide.size for slide in self.slides])

    def of(self, x: Value, fill: Any = 0) -> Value:
        """The contents of each window, in the shape `(*grid, taps, channels)`."""
        taken = self.each_tap(x, fill)[0] if self.taps == 1 else ops.gather(self._padded(x, fill), self._positions())
        return ops.reshape(taken, (*self.grid, self.taps, x.shape[-1]))

    def each_tap(self, x: Value, fill: Any = 0) -> list[Value]:
        """The same as slices of the shape `(*grid, channels)`, if the windows have a constant size."""
        padded = self._padded(x, fill)
        spans = [[Span(k * s.dilation, s.stride, s.places) for k in range(s.size)] for s in self.slides]  # type: ignore[arg-type]
        return [ops.read(padded, [Span(0, 1, x.shape[0]), *each]) for each in itertools.product(*spans)]

    def _padded(self, x: Value, fill: Any) -> Value:
        return arranging.pad(x, [(0, 0), *(slide.padding for slide in self.slides), (0, 0)], fill)

    def summed(self, contents: Value) -> Value:
        """The transpose of `of`: every window is added to its place."""
        batch, *space, channels = self.shape
        padded = [sum(slide.padding) + n for slide, n in zip(self.slides, space, strict=True)]
        positions = self._positions()
        contents = ops.reshape(contents, (*positions[0].shape, channels))
        total = ops.scatter_add(ops.zeros((batch, *padded, channels), contents.dtype), positions, contents)
        middle = [Span(slide.padding[0], 1, n) for slide, n in zip(self.slides, space, strict=True)]
        return ops.read(total, [Span(0, 1, batch), *middle])

    def _positions(self) -> list[Value]:
        shape = (*self.grid, *(slide.size for slide in self.slides))
        positions = [coordinate(shape, 0)]
        for axis, slide in enumerate(self.slides, start=1):
            plane = (slide.places, slide.size)
            places = coordinate(plane, 0) * slide.stride + coordinate(plane, 1) * slide.dilation
            positions.append(ops.broadcast(places, shape, [axis, axis + len(self.slides)]))
        return positions


def _slide(n: Dim, size: Dim, stride: int, dilation: int, padding: tuple[int, int], same: bool) -> _Slide:
    if stride < 1 or dilation < 1 or min(padding) < 0:
        raise KernelError("strides and dilations are positive, and no padding is negative")
    reach = (size - 1) * dilation + 1
    if same:
        count = (n + stride - 1) // stride
        total = larger((count - 1) * stride + reach - n, 0)
        return _Slide(size, stride, dilation, count, (total // 2, total - total // 2))
    room = n + sum(padding) - reach + stride
    require(room > -stride, "a window of {} does not fit in a length of {}", reach, n)
    return _Slide(size, stride, dilation, ir.as_dim(larger(room, 0) // stride), padding)
