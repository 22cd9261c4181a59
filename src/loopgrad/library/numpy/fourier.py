"""`np.fft` and `scipy.fft`: their lengths, axes and norms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from loopgrad import ir, ops
from loopgrad.arrays.arranging import move_axis
from loopgrad.arrays.spectral import backward, forward, of_real, to_real
from loopgrad.ir import Dim, Value
from loopgrad.library.numpy import joining, operands
from loopgrad.library.numpy.operands import as_axes, as_axis, inexact, one_or_many, value_of
from loopgrad.library.numpy.registry import implements
from loopgrad.staging.values import dims
from loopgrad.staging.values.host import require
from loopgrad.staging.values.scalars import as_index

Transform = Callable[[Value, Dim], Value]


def _in_both(name: str) -> Any:
    return implements(f"numpy.fft.{name}", f"scipy.fft.{name}")


def _scaled(x: Value, length: Dim, norm: Any, inverse: bool) -> Value:
    invalid = f'Invalid norm value {norm}; should be "backward","ortho" or "forward".'
    require(norm in (None, "backward", "ortho", "forward"), ValueError, invalid)
    if norm != "ortho" and inverse == (norm == "forward"):
        return x
    count = ops.convert(length, ops.real_dtype(x.dtype))
    return x * ops.convert(1 / (ops.sqrt(count) if norm == "ortho" else count), x.dtype)


def _along_axis(transform: Transform, x: Value, n: Any, axis: Any, norm: Any) -> Value:
    place = as_axis(axis, x.ndim)
    natural = 2 * (x.shape[place] - 1) if transform is to_real else x.shape[place]
    length = ir.as_dim(natural) if n is None else as_index(n)
    require(length > 0, ValueError, "Invalid number of FFT data points (", length, ") specified.")
    if transform is of_real:
        require(x.dtype.kind != "c", TypeError, "ufunc 'rfft' not supported for the input types")
    if n is not None or transform is to_real:
        length = dims.greatest(length, 1)
    result = _scaled(transform(move_axis(x, place, -1), length), length, norm, transform in (backward, to_real))
    return move_axis(result, -1, place)


def _register(name: str, last: Transform, others: Transform) -> None:
    @_in_both(name)
    def single(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Value:
        return _along_axis(last, inexact(a), n, axis, norm)

    @_in_both(f"{name}n")
    def several(a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Value:
        x = inexact(a)
        places = one_or_many(range(-(x.ndim if s is None else len(one_or_many(s))), 0) if axes is None else axes)
        lengths = [None] * len(places) if s is None else one_or_many(s)
        require(len(lengths) == len(places), ValueError, "Shape and axes have different lengths.")
        steps = list(zip([*[others] * (len(places) - 1), last], lengths, places, strict=True))
        for transform, length, place in steps if last is to_real else reversed(steps):
            x = _along_axis(transform, x, length, place, norm)
        return x

    @_in_both(f"{name}2")
    def double(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Value:
        return several(a, s, axes, norm)


_register("fft", forward, forward)
_register("ifft", backward, backward)
_register("rfft", of_real, forward)
_register("irfft", to_real, backward)


def _frequencies(cycles: Value, count: Dim, spacing: Any) -> Value:
    period = ops.convert(count, ir.FLOAT) * value_of(spacing, ir.FLOAT)
    require(ops.ne(period, 0), ZeroDivisionError, "float division by zero")
    return ops.convert(cycles, ir.FLOAT) * (1 / period)


@_in_both("fftfreq")
def fftfreq(n: Any, d: Any = 1.0) -> Value:
    (count,) = operands.as_shape(n)
    cycles = ops.iota(count)
    return _frequencies(ops.select(2 * cycles < count, cycles, cycles - count), count, d)


@_in_both("rfftfreq")
def rfftfreq(n: Any, d: Any = 1.0) -> Value:
    (count,) = operands.as_shape(n)
    return _frequencies(ops.iota(count // 2 + 1), count, d)


def _register_shift(name: str, direction: int) -> None:
    @_in_both(name)
    def shift(x: Any, axes: Any = None) -> Value:
        value = value_of(x)
        for axis in as_axes(axes, value.ndim):
            value = joining.rolled(value, ir.as_dim(direction * (value.shape[axis] // 2)), axis)
        return value


_register_shift("fftshift", 1)
_register_shift("ifftshift", -1)
