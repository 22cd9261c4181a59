"""Resizing, one axis at a time. Positions are computed in float32, as TensorFlow does, so that they round alike."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays import arranging
from loopgrad.ir import Dim, Value
from loopgrad.tf.kernels import arrays
from loopgrad.tf.kernels.registry import kernel, require, require_rank
from loopgrad.tf.kernels.sizes import elements, lengths


class Grid(NamedTuple):
    align_corners: bool = False
    half_pixel_centers: bool = False

    def scale(self, old: Dim, new: Dim) -> Value:
        ends = arrays.choose(ops.and_(self.align_corners, new > 1), 1, 0)
        return ops.convert(old - ends, np.float32) / ops.convert(new - ends, np.float32)

    def positions(self, old: Dim, new: Dim) -> Value:
        """Where the new pixels lie, measured in old ones from the image's edge or from the first pixel."""
        return (ops.convert(ops.iota(new), np.float32) + 0.5 * self.half_pixel_centers) * self.scale(old, new)


class Tap(NamedTuple):
    """For each new pixel, an old one and its weight. A single tap has none."""

    positions: Value
    weights: Value | None = None


Sampler = Callable[[Dim, Dim, Grid], Sequence[Tap]]


def _inside(positions: Value, n: Dim) -> Value:
    return ops.minimum(ops.maximum(ops.convert(positions, ir.INDEX), 0), n - 1)


def _nearest(old: Dim, new: Dim, grid: Grid) -> list[Tap]:
    return [Tap(_inside(ops.floor(grid.positions(old, new) + 0.5 * grid.align_corners), old))]


def _linear(old: Dim, new: Dim, grid: Grid) -> list[Tap]:
    positions = grid.positions(old, new) - 0.5 * grid.half_pixel_centers
    below = ops.floor(positions)
    return [
        Tap(_inside(below, old), 1 - (positions - below)),
        Tap(_inside(ops.ceil(positions), old), positions - below),
    ]


def _cubic(old: Dim, new: Dim, grid: Grid) -> list[Tap]:
    """Keys, "Cubic convolution interpolation for digital image processing" (1981), at 1024 places between pixels."""
    positions = grid.positions(old, new) - 0.5 * grid.half_pixel_centers
    below, a = ops.floor(positions), -0.5 if grid.half_pixel_centers else -0.75
    fraction = ops.rint((positions - below) * 1024) / 1024
    places, weights = [], []
    for offset in (-1, 0, 1, 2):
        gap, place = abs(fraction - offset), below + offset
        weight = (
            ((a + 2) * gap - (a + 3)) * gap * gap + 1 if offset in (0, 1) else a * (((gap - 5) * gap + 8) * gap - 4)
        )
        is_outside = (place < 0) | (place >= ops.convert(old, place.dtype))
        places.append(_inside(place, old))
        weights.append(ops.select(is_outside & grid.half_pixel_centers, 0, weight))
    total = functools.reduce(ops.add, weights)
    return [Tap(place, weight / total) for place, weight in zip(places, weights, strict=True)]


def _weighted(x: Value, tap: Tap, axis: int) -> Value:
    return x if tap.weights is None else x * arrays.along(ops.convert(tap.weights, x.dtype), x.shape, axis)


def _resize(sample: Sampler, x: Value, size: Value, settings: dict[str, bool]) -> Value:
    require_rank(x, 4)
    for axis, new in zip((1, 2), lengths(size), strict=True):
        require(ops.and_(new > 0, x.shape[axis] > 0), "an image to resize, and its new size, must not be empty")
        taps = sample(x.shape[axis], new, Grid(**settings))
        x = functools.reduce(ops.add, [_weighted(arranging.take(x, tap.positions, axis), tap, axis) for tap in taps])
    return x


def _resize_back(sample: Sampler, dy: Value, size: Sequence[Dim], settings: dict[str, bool]) -> Value:
    require_rank(dy, 4)
    for axis, old in zip((1, 2), size, strict=True):
        require(old > 0, "an image to resize must not be empty")
        rows = arranging.move_axis(dy, axis, 0)
        total = ops.zeros((old, *rows.shape[1:]), dy.dtype)
        for tap in sample(old, rows.shape[0], Grid(**settings)):
            total = ops.scatter_add(total, [tap.positions], _weighted(rows, tap, 0))
        dy = arranging.move_axis(total, 0, axis)
    return dy


@kernel("ResizeNearestNeighbor", settings=Grid._fields)
def resize_nearest(x: Value, size: Value, **settings: bool) -> Value:
    return _resize(_nearest, x, size, settings)


@kernel("ResizeNearestNeighborGrad", settings=Grid._fields)
def resize_nearest_grad(dy: Value, size: Value, **settings: bool) -> Value:
    return _resize_back(_nearest, dy, lengths(size), settings)


def _interpolate(sample: Sampler, x: Value, size: Value, **settings: bool) -> Value:
    return _resize(sample, ops.convert(x, np.float32), size, settings)


def _interpolate_grad(sample: Sampler, dy: Value, original: Value, **settings: bool) -> Value:
    return ops.convert(_resize_back(sample, dy, original.shape[1:3], settings), original.dtype)


for _name, _sample in (("ResizeBilinear", _linear), ("ResizeBicubic", _cubic)):
    kernel(_name, settings=Grid._fields)(functools.partial(_interpolate, _sample))
    kernel(f"{_name}Grad", settings=Grid._fields)(functools.partial(_interpolate_grad, _sample))


def _filtered(x: Value, size: Value, weights_of: Callable[[int, Value, Value], Value]) -> Value:
    """`weights_of(axis, new, old)` gives a matrix, from the positions of the new and the old pixels."""
    require_rank(x, 4)
    x = ops.convert(x, np.float32)
    for axis, new in zip((1, 2), lengths(size), strict=True):
        require(ops.and_(new > 0, x.shape[axis] > 0), "an image to resize, and its new size, must not be empty")
        rows, grid = arranging.move_axis(x, axis, 0), (new, x.shape[axis])
        weights = weights_of(axis, *(ops.convert(arranging.coordinate(grid, k), np.float32) for k in (0, 1)))
        x = arranging.move_axis(ops.reshape(weights @ arranging.flatten(rows, 1), (new, *rows.shape[1:])), 0, axis)
    return x


@kernel("ResizeArea")
def resize_by_area(x: Value, size: Value, *, align_corners: bool = False) -> Value:
    def shares(axis: int, new: Value, old: Value) -> Value:
        scale, is_last = (
            Grid(align_corners).scale(*old.shape[::-1]),
            ops.eq(arranging.coordinate(old.shape, 1), old.shape[1] - 1),
        )
        end = ops.select(is_last, (new + 1) * scale, ops.minimum((new + 1) * scale, old + 1))
        return ops.maximum(end - ops.maximum(new * scale, old), 0) / scale

    return _filtered(x, size, shares)


def _lanczos(radius: int, gap: Value) -> Value:
    angle = np.pi * ops.maximum(gap, 1e-3)
    return ops.select(gap > radius, 0, radius * ops.sin(angle) * ops.sin(angle / radius) / (angle * angle))


def _two_cubics(b: float, c: float, gap: Value) -> Value:
    """Mitchell and Netravali, "Reconstruction filters in computer graphics" (1988)."""
    near = ((12 - 9 * b - 6 * c) * gap + (12 * b + 6 * c - 18)) * gap * gap + (6 - 2 * b)
    far = (((-b - 6 * c) * gap + (6 * b + 30 * c)) * gap - (12 * b + 48 * c)) * gap + (8 * b + 24 * c)
    return ops.select(gap < 1, near, ops.select(gap < 2, far, 0)) / 6


_FILTERS: dict[str, Callable[[Value], Value]] = {
    **{f"lanczos{radius}": functools.partial(_lanczos, radius) for radius in (1, 3, 5)},
    "gaussian": lambda gap: ops.select(gap < 1.5, ops.exp(-2 * gap * gap), 0),
    "box": lambda gap: (ops.sign(0.5 - gap) + 1) / 2,
    "triangle": lambda gap: ops.maximum(1 - gap, 0),
    "keyscubic": functools.partial(_two_cubics, 0, 0.5),
    "mitchellcubic": functools.partial(_two_cubics, 1 / 3, 1 / 3),
}


@kernel("ScaleAndTranslate")
def resample(
    x: Value, size: Value, scale: Value, shift: Value, *, kernel_type: str = "lanczos3", antialias: bool = True
) -> Value:
    require(scale > 0, "a scale must be positive")

    def shares(axis: int, new: Value, old: Value) -> Value:
        step = 1 / ops.stop_gradient(elements(scale)[axis - 1])
        centre = (new + 0.5) * step - step * ops.stop_gradient(elements(shift)[axis - 1])
        weights = _FILTERS[kernel_type.lower()](
            abs(old + 0.5 - centre) * (1 / ops.maximum(step, 1) if antialias else 1)
        )
        total = arrays.leading(ops.reduce(weights, "sum", [1]), old.shape)
        is_inside = (centre >= 0) & (centre <= ops.convert(old.shape[1], np.float32)) & ops.ne(total, 0)
        return ops.select(is_inside, weights / total, 0)

    return _filtered(x, size, shares)
