"""The ops with which a training graph takes one step. Each rule maps its variables' contents to their next ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from loopgrad import ir, ops
from loopgrad.dataflow import Node
from loopgrad.ir import Dim, Value
from loopgrad.tf import kernels
from loopgrad.tf.interpreter.core import Interpreter
from loopgrad.tf.interpreter.variables import variable_of, writes
from loopgrad.tf.kernels import arrays

Rule = Callable[..., Sequence[Value]]


def _optimizer(name: str, variables: int = 2) -> Callable[[Rule], Rule]:
    """Register a rule whose first inputs are so many variables, for whole variables and for some of their rows."""

    def register(rule: Rule) -> Rule:
        @writes(f"Apply{name}", f"ResourceApply{name}")
        def step(run: Interpreter, node: Node, *inputs: Any) -> None:
            values = [run.array(value, node.name) for value in inputs]
            for target, value in zip(inputs, rule(node.attrs, *_fitted(values)), strict=False):
                run.memory[variable_of(target)] = value

        @writes(f"SparseApply{name}", f"ResourceSparseApply{name}")
        def step_rows(run: Interpreter, node: Node, *inputs: Any) -> None:
            values = [run.array(value, node.name) for value in inputs]
            [indices] = [value for value in values if value.dtype.kind == "i"]
            tables, rest = _fitted(values[:variables]), [value for value in values[variables:] if value is not indices]
            rows = [_distinct_positions(indices, tables[0].shape[0])]
            changed = rule(node.attrs, *_fitted([*(ops.gather(table, rows) for table in tables), *rest]))
            for target, table, value in zip(inputs, tables, changed, strict=False):
                run.memory[variable_of(target)] = ops.scatter(table, rows, value)

        return rule

    return register


def _fitted(values: Sequence[Value]) -> list[Value]:
    return [kernels.conform(value, values[0].shape) if value.shape else value for value in values]


def _distinct_positions(indices: Value, length: Dim) -> Value:
    """TensorFlow's optimizers add up the slopes of a repeated row before they take a step."""
    positions = arrays.checked_positions(indices, length)
    counts = ops.scatter_add(ops.zeros([length], positions.dtype), [positions], 1)
    failure = ops.Failure(kernels.UnsupportedKernel, "loopgrad needs the rows that an optimizer updates to be distinct")
    is_distinct = ops.reduce(counts < 2, "min")
    if ir.current_region() is None and not is_distinct.const:
        raise failure.error(())
    ops.check(is_distinct, failure)
    return positions


@_optimizer("GradientDescent", 1)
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


@_optimizer("RMSProp", 3)
def rms_prop(attrs: Any, x: Value, mean_square: Value, speed: Value, *inputs: Value) -> list[Value]:
    rate, decay, inertia, epsilon, slope = inputs
    mean_square = mean_square + (slope * slope - mean_square) * (1 - decay)
    speed = speed * inertia + rate * slope / ops.sqrt(mean_square + epsilon)
    return [x - speed, mean_square, speed]


@_optimizer("Adadelta", 3)
def adadelta(attrs: Any, x: Value, mean_square: Value, mean_step: Value, *inputs: Value) -> list[Value]:
    rate, decay, epsilon, slope = inputs
    mean_square = mean_square * decay + slope * slope * (1 - decay)
    step = ops.sqrt((mean_step + epsilon) / (mean_square + epsilon)) * slope
    return [x - rate * step, mean_square, mean_step * decay + step * step * (1 - decay)]


@_optimizer("Adam", 3)
def adam(attrs: Any, x: Value, mean: Value, mean_square: Value, *inputs: Value) -> list[Value]:
    """Kingma and Ba, "Adam: A Method for Stochastic Optimization", in the form at the end of section 2."""
    beta1_power, beta2_power, rate, beta1, beta2, epsilon, slope = inputs
    mean = mean + (slope - mean) * (1 - beta1)
    mean_square = mean_square + (slope * slope - mean_square) * (1 - beta2)
    direction = mean * beta1 + slope * (1 - beta1) if attrs.get("use_nesterov") else mean
    rate = rate * ops.sqrt(1 - beta2_power) / (1 - beta1_power)
    return [x - rate * direction / (ops.sqrt(mean_square) + epsilon), mean, mean_square]
