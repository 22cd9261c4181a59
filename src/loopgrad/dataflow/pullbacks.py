"""A gradient node's kernel. It has no rules of its own: the forward nodes are lifted, and `autodiff` does the rest."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from loopgrad import autodiff, ir, ops, passes
from loopgrad.dataflow.graph import Node, Tensor
from loopgrad.dataflow.kernels import Generic, Kernel
from loopgrad.dataflow.lifting import Lifter, NotLiftable, plan
from loopgrad.ops.derivatives import is_inexact

# Records a computation on some inputs, and gives the results that have cotangents.
Forward = Callable[[Lifter, list[Any]], Iterable[Any]]
KEPT_KERNELS = 64


class Pullback(Generic):
    """From the `arity` inputs of `forward` and its results' cotangents, to those of the inputs at `wrt`."""

    def __init__(self, name: str, forward: Forward, arity: int, wrt: Sequence[int]) -> None:
        self.name, self.forward, self.arity, self.wrt = name, forward, arity, wrt
        self._kernels: dict[tuple[ir.Type, ...], Kernel] = {}

    @classmethod
    def of_node(cls, node: Node, wrt: Sequence[int], outputs: Sequence[int]) -> Pullback:
        return cls(node.name, functools.partial(_one_node, node, outputs), len(node.inputs), wrt)

    @classmethod
    def of_part(cls, inputs: Sequence[Tensor], wrt: Sequence[int], outputs: Sequence[Tensor]) -> Pullback:
        program = plan(outputs[0].graph, outputs, inputs)
        forward = lambda lifter, values: lifter.run(program, dict(zip(inputs, values, strict=True)))  # noqa: E731
        return cls(outputs[0].name, forward, len(inputs), wrt)

    def run(self, inputs: list[Any]) -> Sequence[Any]:
        arrays = [np.asarray(each, order="C") for each in inputs]
        types = tuple(ir.Type(array.dtype, array.shape) for array in arrays)
        kernel = self._kernels.get(types)
        if kernel is None:
            if len(self._kernels) >= KEPT_KERNELS:
                self._kernels = {}
            graph = ir.trace_graph(lambda *values: self.record(Lifter(), list(values)), types)
            kernel = self._kernels[types] = Kernel(passes.prune(passes.finalize(graph)), "cpu")
        return kernel([array if array.ndim else array[()] for array in arrays])

    def record(self, lifter: Lifter, inputs: list[Any]) -> Sequence[Any]:
        values, cotangents = inputs[: self.arity], inputs[self.arity :]
        varied = [lifter.array(values[position], self.name) for position in self.wrt]

        def forward(*params: ir.Value) -> list[ir.Value]:
            replaced = dict(zip(self.wrt, params, strict=True))
            given = [replaced.get(position, value) for position, value in enumerate(values)]
            results, written = lifter.memory.apart(
                lambda: [lifter.array(result, self.name) for result in self.forward(lifter, given)]
            )
            if any(cell.region is None for cell in written):
                raise NotLiftable(f"{self.name!r} draws random numbers or assigns, so it cannot be computed again")
            return results

        region = _Quiet().region(ir.trace(forward, [value.type for value in varied]))
        results, pullback = autodiff.vjp(region, varied)
        return pullback(
            [
                ops.reshape(ops.convert(cotangent, result.dtype), result.shape) if is_inexact(result) else None
                for result, cotangent in zip(results, cotangents, strict=True)
            ]
        )


def _one_node(node: Node, outputs: Sequence[int], lifter: Lifter, inputs: list[Any]) -> list[Any]:
    results = dict(zip(range(max(outputs) + 1), lifter.compute(node, inputs), strict=False))
    return [results[index] for index in outputs]


class _Quiet(ir.Copier):
    """The forward nodes have printed already."""

    def keeps(self, op: ir.Op) -> bool:
        return op.primitive is not ops.callback
