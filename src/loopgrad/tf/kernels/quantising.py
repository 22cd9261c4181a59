"""Rounding to a few evenly spaced levels, as training for quantised weights does, and its stored gradients."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from loopgrad import ir, ops
from loopgrad.ir import Value
from loopgrad.tf.kernels.arithmetic import maximum, minimum, with_slope_of
from loopgrad.tf.kernels.arrays import conform, together
from loopgrad.tf.kernels.registry import KernelError, kernel

SETTINGS = ("num_bits", "narrow_range")


def _levels(x: Value, low: Value, high: Value, num_bits: int = 8, narrow_range: bool = False) -> list[Value]:
    """The least and the greatest level, moved a little so that zero is a level, and the step between two."""
    if not 2 <= num_bits <= 16:
        raise KernelError(f"it quantises to between 2 and 16 bits, not {num_bits}")
    steps = 2**num_bits - 1 - narrow_range
    step = (high - low) / steps
    below_zero = ops.floor(ops.minimum(ops.maximum(-low / step, 0), steps) + 0.5)
    ends = with_slope_of(low, -below_zero * step), with_slope_of(high, (steps - below_zero) * step)
    return together(x, *ends, step)[1:]


@kernel("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel", settings=SETTINGS)
def quantise(x: Value, low: Value, high: Value, **settings: Any) -> Value:
    low, high, step = _levels(x, low, high, **settings)
    clipped = maximum(minimum(x, high), low)
    return with_slope_of(clipped, ops.floor((clipped - low) * (1 / step) + 0.5) * step + low)


@kernel(
    "FakeQuantWithMinMaxVarsGradient",
    "FakeQuantWithMinMaxVarsPerChannelGradient",
    settings=SETTINGS,
    outputs=("backprops_wrt_input", "backprop_wrt_min", "backprop_wrt_max"),
)
def quantise_grad(dy: Value, x: Value, low: Value, high: Value, **settings: Any) -> list[Value]:
    dy, axes = conform(dy, x.shape), range(x.ndim - low.ndim)
    low, high, _ = _levels(x, low, high, **settings)
    beyond = [ops.reduce(ops.select(is_clipped, dy, 0), "sum", axes) for is_clipped in (x < low, x > high)]
    return [ops.select((x >= low) & (x <= high), dy, 0), *beyond]


def _with_range(
    function: Callable[..., Any], *inputs: Value, min: float = -6.0, max: float = 6.0, **settings: Any
) -> Any:
    return function(*inputs, ir.constant(min, inputs[0].dtype), ir.constant(max, inputs[0].dtype), **settings)


kernel("FakeQuantWithMinMaxArgs", settings=SETTINGS)(functools.partial(_with_range, quantise))
kernel("FakeQuantWithMinMaxArgsGradient", settings=SETTINGS)(functools.partial(_with_range, quantise_grad))
