"""The ops with which a training graph takes one step. Each rule maps its variables' contents to their next ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from loopgrad import ops
from loopgrad.dataflow import Node
from loopgrad.ir import Value
from loopgrad.tf import kernels
from loopgrad.tf.interpreter.core import Interpreter
from loopgrad.tf.interpreter.variables import variable_of, writes

Rule = Callable[..., Sequence[Value]]


def _optimizer(name: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        @writes(f"Apply{name}", f"ResourceApply{name}")
        def step(run: Interpreter, node: Node, *inputs: Any) -> None:
            values = [run.array(value, node.name) for value in inputs]
            fitted = [kernels.conform(value, values[0].shape) if value.shape else value for value in values]
            for target, value in zip(inputs, rule(node.attrs, *fitted), strict=False):
                run.memory[variable_of(target)] = value

        return rule

    return register


@_optimizer("GradientDescent")
def gradient_descent(attrs: Any, x: Value, rate: Value, slope: Value) -> list[Value]:
    return [x - rate * slope]


@_optimizer("Momentum")
def momentum(attrs: Any, x: Value, speed: Value, rate: Value, slope: Value, inertia: Value) -> list[Value]:
    speed = speed * inertia + slope
    return [x - rate * (slope + speed * inertia if attrs.get("use_nesterov") else speed), speed]


@_optimizer("KerasMomentum")
def keras_momentum(attrs: Any, x: Value, speed: Value, rate: Value, slope: Value, inertia: Value) -> list[Value]:
    speed = speed * inertia - rate * slope
    return [x + (speed * inertia - rate * slope if attrs.get("use_nesterov") else speed), speed]


@_optimizer("Adagrad")
def adagrad(attrs: Any, x: Value, squares: Value, rate: Value, slope: Value) -> Sequence[Value]:
    return adagrad_v2(attrs, x, squares, rate, 0, slope)


@_optimizer("AdagradV2")
def adagrad_v2(attrs: Any, x: Value, squares: Value, rate: Value, epsilon: Any, slope: Value) -> list[Value]:
    squares = squares + slope * slope if attrs.get("update_slots", True) else squares
    return [x - rate * slope / (ops.sqrt(squares) + epsilon), squares]


@_optimizer("RMSProp")
def rms_prop(attrs: Any, x: Value, mean_square: Value, speed: Value, *inputs: Value) -> list[Value]:
    rate, decay, inertia, epsilon, slope = inputs
    mean_square = mean_square + (slope * slope - mean_square) * (1 - decay)
    speed = speed * inertia + rate * slope / ops.sqrt(mean_square + epsilon)
    return [x - speed, mean_square, speed]


@_optimizer("Adam")
def adam(attrs: Any, x: Value, mean: Value, mean_square: Value, *inputs: Value) -> list[Value]:
    """Kingma and Ba, "Adam: A Method for Stochastic Optimization", in the form at the end of section 2."""
    beta1_power, beta2_power, rate, beta1, beta2, epsilon, slope = inputs
    mean = mean + (slope - mean) * (1 - beta1)
    mean_square = mean_square + (slope * slope - mean_square) * (1 - beta2)
    direction = mean * beta1 + slope * (1 - beta1) if attrs.get("use_nesterov") else mean
    rate = rate * ops.sqrt(1 - beta2_power) / (1 - beta1_power)
    return [x - rate * direction / (ops.sqrt(mean_square) + epsilon), mean, mean_square]
