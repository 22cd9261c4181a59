"""`np.fft` and `scipy.fft`, from the one complex transform along the last axis."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from loopgrad import ir, ops
from loopgrad.ir import Dim, Value
from loopgrad.library.numpy import joining, operands
from loopgrad.library.numpy.operands import along, as_axes, as_axis, inexact, moved, one_or_many, value_of
from loopgrad.library.numpy.registry import implements
from loopgrad.ops import Span
from loopgrad.staging.values import dims
from loopgrad.staging.values.host import require
from loopgrad.staging.values.scalars import as_index

Transform = Callable[[Value, Dim, Any], Value]


def _in_both(name: str) -> Any:
    return implements(f"numpy.fft.{name}", f"scipy.fft.{name}")


def _resized(x: Value, length: Dim) -> Value:
    """The last axis cut, or padded with zeros."""
    *stack, present = x.shape
    if present == length:
        return x
    kept = along(x, len(stack), Span(0, 1, dims.least(present, length)))
    return ops.update(ops.zeros((*stack, length), x.dtype), [Span(0, 1, n) for n in kept.shape], kept)


def _transformed(x: Value, length: Dim, norm: Any, inverse: bool) -> Value:
    invalid = f'Invalid norm value {norm}; should be "backward","ortho" or "forward".'
    require(norm in (None, "backward", "ortho", "forward"), ValueError, invalid)
    spectrum = ops.fft(_resized(ops.convert(x, ops.complex_dtype(x.dtype)), length), inverse)
    if norm != "ortho" and inverse == (norm == "forward"):
        return spectrum
    count = ops.convert(length, ops.real_dtype(spectrum.dtype))
    return spectrum * ops.convert(1 / (ops.sqrt(count) if norm == "ortho" else count), spectrum.dtype)


def _forward(x: Value, length: Dim, norm: Any) -> Value:
    return _transformed(x, length, norm, inverse=False)


def _backward(x: Value, length: Dim, norm: Any) -> Value:
    return _transformed(x, length, norm, inverse=True)


def _of_real(x: Value, length: Dim, norm: Any) -> Value:
    require(x.dtype.kind != "c", TypeError, "ufunc 'rfft' not supported for the input types")
    return along(_forward(x, length, norm), x.ndim - 1, Span(0, 1, length // 2 + 1))


def _to_real(x: Value, length: Dim, norm: Any) -> Value:
    # The real part of the sum over half the spectrum, in which each term but the ends stands for its mirror image too.
    half = _resized(x, ir.as_dim(length // 2 + 1))
    frequency = operands.positions(half.shape, x.ndim - 1)
    alone = ops.eq(frequency, 0) | ops.eq(2 * frequency, length)
    return ops.real(_backward(ops.select(alone, half, half + half), length, norm))


def _along_axis(transform: Transform, x: Value, n: Any, axis: Any, norm: Any) -> Value:
    place = as_axis(axis, x.ndim)
    natural = 2 * (x.shape[place] - 1) if transform is _to_real else x.shape[place]
    length = ir.as_dim(natural) if n is None else as_index(n)
    require(length > 0, ValueError, "Invalid number of FFT data points (", length, ") specified.")
    return moved(
        transform(
            moved(x, place, -1), length if n is None and transform is not _to_real else dims.greatest(length, 1), norm
        ),
        -1,
        place,
    )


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
        for transform, length, place in steps if last is _to_real else reversed(steps):
            x = _along_axis(transform, x, length, place, norm)
        return x

    @_in_both(f"{name}2")
    def double(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Value:
        return several(a, s, axes, norm)


_register("fft", _forward, _forward)
_register("ifft", _backward, _backward)
_register("rfft", _of_real, _forward)
_register("irfft", _to_real, _backward)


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
