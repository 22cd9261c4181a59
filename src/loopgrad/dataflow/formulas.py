"""The few computations that contexts add themselves: counters, sums of cotangents, and a gradient's stacks.

Each has the name of the TensorFlow op that does the same, so its node is saved as it is.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.dataflow.kernels import Generic
from loopgrad.ops.derivatives import is_inexact


@dataclass(frozen=True)
class Formula(Generic):
    """A function of arrays, once on NumPy's and once on the IR's. Calling it on tensors adds a node."""

    op: str
    on_arrays: Callable[..., Any]
    on_values: Callable[..., ir.Value]

    def __call__(self, first: Any, *others: Any) -> Any:
        return first.graph.add_node(self.op, [first, *others], kernel=self).output()

    def run(self, inputs: list[Any]) -> Sequence[Any]:
        return [self.on_arrays(*inputs)]

    def record(self, lifter: Any, inputs: list[Any]) -> Sequence[Any]:
        return [self.on_values(*(lifter.array(value, self.op) for value in inputs))]


def _sum(a: ir.Value, b: ir.Value) -> ir.Value:
    return a + ops.reshape(b, a.shape)


def _zeros(x: ir.Value) -> ir.Value:
    return ops.zeros(x.shape, x.dtype)


def _ones(x: ir.Value) -> ir.Value:
    return ops.full(x.shape, 1, x.dtype)


def _zero_slope(x: Any) -> Any:
    x = x if isinstance(x, ir.Value) else np.asarray(x)
    if not is_inexact(x):
        raise TypeError(f"a gradient is taken with respect to floating-point numbers, and this tensor holds {x.dtype}")
    return _zeros(x) if isinstance(x, ir.Value) else np.zeros_like(x)


add = Formula("AddV2", operator.add, _sum)
subtract = Formula("Sub", operator.sub, ops.sub)
less = Formula("Less", operator.lt, ops.lt)
at_least = Formula("GreaterEqual", operator.ge, ops.ge)
both = Formula("LogicalAnd", np.logical_and, ops.and_)
zeros_like = Formula("ZerosLike", np.zeros_like, _zeros)
ones_like = Formula("OnesLike", np.ones_like, _ones)
zero_slope = Formula("ZerosLike", _zero_slope, _zero_slope)


class NewStack(Generic):
    """On the executor a stack is a list, which control edges keep in order."""

    op = "StackV2"

    def run(self, inputs: list[Any]) -> Sequence[Any]:
        return [[]]

    def record(self, lifter: Any, inputs: list[Any]) -> Sequence[Any]:
        return [lifter.new_stack()]


class Push(Generic):
    op = "StackPushV2"

    def run(self, inputs: list[Any]) -> Sequence[Any]:
        stack, item = inputs
        stack.append(item)
        return [item]

    def record(self, lifter: Any, inputs: list[Any]) -> Sequence[Any]:
        stack, item = inputs[0], lifter.array(inputs[1], self.op)
        stack.append(item)
        return [item]


class Pop(Generic):
    op = "StackPopV2"

    def run(self, inputs: list[Any]) -> Sequence[Any]:
        return [inputs[0].pop()]

    def record(self, lifter: Any, inputs: list[Any]) -> Sequence[Any]:
        return self.run(inputs)
