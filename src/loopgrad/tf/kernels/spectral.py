"""Fourier transforms over the last one, two or three axes."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from loopgrad import ops
from loopgrad.arrays import arranging
from loopgrad.arrays.arranging import move_axis
from loopgrad.ir import Dim, Value
from loopgrad.tf.kernels.registry import kernel, require, require_least_rank
from loopgrad.tf.kernels.sizes import lengths


def _transform(axes: Sequence[int], inverse: bool, x: Value) -> Value:
    require_least_rank(x, len(axes))
    for axis in axes:
        n = x.shape[axis]
        if n != 0:
            require(n > 0, "an axis to transform is empty")
            x = move_axis(ops.fft(move_axis(x, axis, -1), inverse), -1, axis)
            x = x / ops.convert(n, x.dtype) if inverse else x
    return x


def _cropped(x: Value, sizes: Sequence[Dim]) -> Value:
    require_least_rank(x, len(sizes))
    for axis, n in enumerate(sizes, start=x.ndim - len(sizes)):
        require(x.shape[axis] >= n, "an axis of length {} is shorter than the transform needs, {}", x.shape[axis], n)
        x = arranging.part(x, axis, 0, n)
    return x


def _of_real(x: Value, size: Value) -> Value:
    sizes = lengths(size)
    spectrum = _transform(range(-len(sizes), 0), False, ops.convert(_cropped(x, sizes), ops.complex_dtype(x.dtype)))
    return arranging.part(spectrum, -1, 0, sizes[-1] // 2 + 1)


def _to_real(x: Value, size: Value) -> Value:
    *outer, n = lengths(size)
    half = _transform(range(-len(outer) - 1, -1), True, _cropped(x, [*outer, n // 2 + 1]))
    mirrored = ops.conj(arranging.flip(arranging.part(half, -1, 1, n - half.shape[-1]), [x.ndim - 1]))
    return ops.real(_transform([-1], True, ops.concatenate([half, mirrored], x.ndim - 1)))


for _rank, _suffix in enumerate(("", "2D", "3D"), start=1):
    kernel(f"FFT{_suffix}")(functools.partial(_transform, range(-_rank, 0), False))
    kernel(f"IFFT{_suffix}")(functools.partial(_transform, range(-_rank, 0), True))
    kernel(f"RFFT{_suffix}")(_of_real)
    kernel(f"IRFFT{_suffix}")(_to_real)
