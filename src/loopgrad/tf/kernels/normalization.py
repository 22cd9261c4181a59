"""Batch and local response normalisation."""

from __future__ import annotations

from typing import Any, NamedTuple

from loopgrad import ops
from loopgrad.arrays import arranging
from loopgrad.ir import Value
from loopgrad.tf.kernels import arrays
from loopgrad.tf.kernels.activations import channel_axis
from loopgrad.tf.kernels.arrays import along
from loopgrad.tf.kernels.registry import kernel


class Settings(NamedTuple):
    epsilon: float = 1e-4
    exponential_avg_factor: float = 1.0
    data_format: str = "NHWC"
    is_training: bool = True


class _Channels:
    """Moves between an array and one number for each of its channels."""

    def __init__(self, x: Value, data_format: str) -> None:
        self.shape, self.axis = x.shape, channel_axis(x, data_format)
        self.others = [axis for axis in range(x.ndim) if axis != self.axis]
        self.count = ops.size([x.shape[axis] for axis in self.others])

    def spread(self, vector: Value) -> Value:
        return along(vector, self.shape, self.axis)

    def total(self, x: Value) -> Value:
        return ops.reduce(x, "sum", self.others)

    def mean(self, x: Value) -> Value:
        return arrays.mean(x, self.others)


_SAVED = ("reserve_space_1", "reserve_space_2", "reserve_space_3")


@kernel(
    "FusedBatchNorm",
    "FusedBatchNormV2",
    "FusedBatchNormV3",
    settings=Settings._fields,
    outputs=("y", "batch_mean", "batch_variance", *_SAVED),
)
def batch_norm(
    x: Value, scale: Value, offset: Value, old_mean: Value, old_variance: Value, **given: Any
) -> list[Value]:
    settings, data = Settings(**given), ops.convert(x, scale.dtype)
    channels = _Channels(x, settings.data_format)
    mean = channels.mean(data) if settings.is_training else old_mean
    centred = data - channels.spread(mean)
    variance = channels.mean(centred * centred) if settings.is_training else old_variance
    gain = arrays.conform(scale, variance.shape) / ops.sqrt(variance + settings.epsilon)
    y = ops.convert(centred * channels.spread(gain) + channels.spread(offset), x.dtype)
    running = [old_mean, old_variance]
    if settings.is_training:
        count, share = ops.convert(channels.count, scale.dtype), settings.exponential_avg_factor
        fresh = [mean, variance * (count / ops.maximum(count - 1, 1))]
        pairs = zip(running, fresh, strict=True)
        running = fresh if share == 1 else [(1 - share) * arrays.conform(a, b.shape) + share * b for a, b in pairs]
    return [y, *running, mean, variance, ops.zeros((), scale.dtype)]


_SLOPES = ("x_backprop", "scale_backprop", "offset_backprop")


@kernel(
    "FusedBatchNormGrad",
    "FusedBatchNormGradV2",
    settings=Settings._fields,
    outputs=(*_SLOPES, "reserve_space_3", "reserve_space_4"),
)
@kernel("FusedBatchNormGradV3", settings=Settings._fields, outputs=(*_SLOPES, "reserve_space_4", "reserve_space_5"))
def batch_norm_grad(
    dy: Value, x: Value, scale: Value, mean: Value, variance: Value, *unused: Value, **given: Any
) -> list[Value]:
    settings = Settings(**given)
    channels = _Channels(x, settings.data_format)
    dy = ops.convert(arrays.conform(dy, x.shape), scale.dtype)
    precision = channels.spread(1 / ops.sqrt(variance + settings.epsilon))
    standard = (ops.convert(x, scale.dtype) - channels.spread(mean)) * precision
    direct = dy
    if settings.is_training:
        direct = dy - channels.spread(channels.mean(dy)) - standard * channels.spread(channels.mean(dy * standard))
    dx = ops.convert(direct * precision * channels.spread(scale), x.dtype)
    return [dx, channels.total(dy * standard), channels.total(dy), *[ops.zeros([0], scale.dtype)] * 2]


def _neighbourhood_sums(x: Value, radius: int) -> Value:
    channels = x.shape[-1]
    padded = arranging.pad(x, [*[(0, 0)] * (x.ndim - 1), (radius, radius)])
    plane = (channels, 2 * radius + 1)
    near = arranging.take(padded, arranging.coordinate(plane, 0) + arranging.coordinate(plane, 1), x.ndim - 1)
    return ops.reduce(near, "sum", [x.ndim])


@kernel("LRN")
def local_response(x: Value, *, depth_radius: int = 5, bias: float = 1, alpha: float = 1, beta: float = 0.5) -> Value:
    return x * (bias + alpha * _neighbourhood_sums(x * x, depth_radius)) ** -beta


@kernel("LRNGrad")
def local_response_grad(
    dy: Value, x: Value, y: Value, *, depth_radius: int = 5, bias: float = 1, alpha: float = 1, beta: float = 0.5
) -> Value:
    dy, x, y = arrays.alike([dy, x, y])
    norm = bias + alpha * _neighbourhood_sums(x * x, depth_radius)
    return dy * norm**-beta - 2 * alpha * beta * x * _neighbourhood_sums(dy * y / norm, depth_radius)
