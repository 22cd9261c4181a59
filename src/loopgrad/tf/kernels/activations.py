"""Activation functions, biases, softmax and its losses, and the ops that their stored gradients use."""

from __future__ import annotations

from loopgrad import ops
from loopgrad.arrays import special
from loopgrad.arrays.arranging import coordinate, take_along
from loopgrad.arrays.matrices import conjugate
from loopgrad.ir import Value
from loopgrad.tf.kernels.arithmetic import elementwise
from loopgrad.tf.kernels.arrays import alike, along, checked_positions, leading, together
from loopgrad.tf.kernels.registry import kernel, require_least_rank, require_rank

# Klambauer et al., "Self-Normalizing Neural Networks" (2017).
SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def sigmoid(x: Value) -> Value:
    return 1 / (1 + ops.exp(-x))


def relu(x: Value) -> Value:
    return ops.select(x <= 0, 0, x)


def _softsign_grad(dy: Value, x: Value) -> Value:
    return dy / ((1 + abs(x)) * (1 + abs(x)))


elementwise(
    {
        "Sigmoid": sigmoid,
        "SigmoidGrad": lambda y, dy: dy * conjugate(y * (1 - y)),
        "Relu": relu,
        "ReluGrad": lambda dy, x: ops.select(x > 0, dy, 0),
        "Relu6": lambda x: ops.select(x >= 6, 6, relu(x)),
        "Relu6Grad": lambda dy, x: ops.select((x > 0) & (x < 6), dy, 0),
        "Elu": lambda x: ops.select(x < 0, ops.expm1(x), x),
        "EluGrad": lambda dy, y: ops.select(y < 0, dy * (y + 1), dy),
        "Selu": lambda x: SELU_SCALE * ops.select(x < 0, SELU_ALPHA * ops.expm1(x), x),
        "SeluGrad": lambda dy, y: dy * ops.select(y < 0, y + SELU_SCALE * SELU_ALPHA, SELU_SCALE),
        "Softplus": lambda x: ops.maximum(x, 0) + ops.log1p(ops.exp(-abs(x))),
        "SoftplusGrad": lambda dy, x: dy * sigmoid(x),
        "Softsign": lambda x: x / (1 + abs(x)),
        "SoftsignGrad": _softsign_grad,
    }
)


@kernel("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.2) -> Value:
    return ops.select(x > 0, x, alpha * x)


@kernel("LeakyReluGrad")
def leaky_relu_grad(dy: Value, x: Value, *, alpha: float = 0.2) -> Value:
    dy, x = alike([dy, x])
    return ops.select(x > 0, dy, alpha * dy)


def channel_axis(x: Value, data_format: str) -> int:
    require_least_rank(x, 2)
    return 1 if data_format.startswith("NC") else x.ndim - 1


@kernel("BiasAdd", "BiasAddV1")
def bias_add(x: Value, bias: Value, *, data_format: str = "NHWC") -> Value:
    return x + along(bias, x.shape, channel_axis(x, data_format))


@kernel("BiasAddGrad")
def bias_add_grad(dy: Value, *, data_format: str = "NHWC") -> Value:
    return ops.reduce(dy, "sum", [axis for axis in range(dy.ndim) if axis != channel_axis(dy, data_format)])


def _row_sums(x: Value) -> Value:
    return ops.reduce(x, "sum", [x.ndim - 1])


@kernel("Softmax")
def softmax(logits: Value) -> Value:
    require_least_rank(logits, 1)
    return special.softmax(logits, [logits.ndim - 1])


@kernel("LogSoftmax")
def log_softmax(logits: Value) -> Value:
    require_least_rank(logits, 1)
    return special.log_softmax(logits, [logits.ndim - 1], special.peak(logits, [logits.ndim - 1]))


@kernel("SoftmaxCrossEntropyWithLogits", outputs=("loss", "backprop"))
def cross_entropy(logits: Value, labels: Value) -> tuple[Value, Value]:
    """The loss of each row, and its slope in the logits."""
    logits, labels = together(logits, labels)
    require_rank(logits, 2)
    return -_row_sums(labels * log_softmax(logits)), softmax(logits) - labels


@kernel("SparseSoftmaxCrossEntropyWithLogits", outputs=("loss", "backprop"))
def sparse_cross_entropy(logits: Value, labels: Value) -> tuple[Value, Value]:
    require_rank(logits, 2)
    rows = logits.shape[0]
    classes = checked_positions(labels, logits.shape[1])
    loss = -ops.reshape(take_along(log_softmax(logits), leading(classes, (rows, 1)), 1), [rows])
    is_label = ops.eq(coordinate(logits.shape, 1), leading(classes, logits.shape))
    return loss, softmax(logits) - ops.convert(is_label, logits.dtype)


@kernel("L2Loss")
def l2_loss(x: Value) -> Value:
    return ops.reduce(x * x, "sum") / 2
