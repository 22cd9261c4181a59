"""Fourier transforms over the last one, two or three axes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from loopgrad import ops
from loopgrad.arrays import arranging, spectral
from loopgrad.arrays.arranging import move_axis
from loopgrad.ir import Dim, Value
from loopgrad.tf.kernels.registry import kernel, require, require_least_rank
from loopgrad.tf.kernels.sizes import lengths


def _along(transform: Callable[[Value, Dim], Value], x: Value, axis: int, n: Dim) -> Value:
    require(n > 0, "an axis to transform is empty")
    x = move_axis(transform(move_axis(x, axis, -1), n), -1, axis)
    return x / ops.convert(n, x.dtype) if transform in (spectral.backward, spectral.to_real) else x


def _transform(axes: Sequence[int], inverse: bool, x: Value) -> Value:
    require_least_rank(x, len(axes))
    for axis in axes:
        if x.shape[axis] != 0:
            x = _along(spectral.backward if inverse else spectral.forward, x, axis, x.shape[axis])
    return x


def _cropped(x: Value, sizes: Sequence[Dim]) -> Value:
    require_least_rank(x, len(sizes))
    for axis, n in enumerate(sizes, start=x.ndim - len(sizes)):
        require(x.shape[axis] >= n, "an axis of length {} is shorter than the transform needs, {}", x.shape[axis], n)
        x = arranging.part(x, axis, 0, n)
    return x


def _of_real(x: Value, size: Value) -> Value:
    *outer, n = sizes = lengths(size)
    return _transform(range(-len(outer) - 1, -1), False, _along(spectral.of_real, _cropped(x, sizes), -1, n))


def _to_real(x: Value, size: Value) -> Value:
    *outer, n = lengths(size)
    half = _transform(range(-len(outer) - 1, -1), True, _cropped(x, [*outer, n // 2 + 1]))
    return _along(spectral.to_real, half, -1, n)


for _rank, _suffix in enumerate(("", "2D", "3D"), start=1):
    kernel(f"FFT{_suffix}")(functools.partial(_transform, range(-_rank, 0), False))
    kernel(f"IFFT{_suffix}")(functools.partial(_transform, range(-_rank, 0), True))
    kernel(f"RFFT{_suffix}")(_of_real)
    kernel(f"IRFFT{_suffix}")(_to_real)
