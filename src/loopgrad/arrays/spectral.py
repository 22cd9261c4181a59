"""Fourier transforms of a given length along the last axis, from the one complex primitive. None of them is scaled.

The input is first cut, or padded with zeros, to what the length needs. The length is positive.
"""

from __future__ import annotations

from loopgrad import ir, ops
from loopgrad.arrays.arranging import coordinate, part
from loopgrad.ir import Dim, Value
from loopgrad.ops import Span


def _resized(x: Value, length: Dim) -> Value:
    *stack, present = x.shape
    if present == length:
        return x
    kept = part(x, -1, 0, ir.as_dim(ops.minimum(present, length)))
    return ops.update(ops.zeros((*stack, length), x.dtype), [Span(0, 1, n) for n in kept.shape], kept)


def forward(x: Value, length: Dim) -> Value:
    return ops.fft(_resized(ops.convert(x, ops.complex_dtype(x.dtype)), length), False)


def backward(x: Value, length: Dim) -> Value:
    return ops.fft(_resized(ops.convert(x, ops.complex_dtype(x.dtype)), length), True)


def of_real(x: Value, length: Dim) -> Value:
    """The half of the spectrum that the other half mirrors."""
    return part(forward(x, length), -1, 0, length // 2 + 1)


def to_real(x: Value, length: Dim) -> Value:
    """The real part of the sum over half a spectrum, whose inner terms stand for their mirror images too."""
    half = _resized(x, ir.as_dim(length // 2 + 1))
    frequency = coordinate(half.shape, -1)
    alone = ops.eq(frequency, 0) | ops.eq(2 * frequency, length)
    return ops.real(backward(ops.select(alone, half, half + half), length))
