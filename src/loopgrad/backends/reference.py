"""Runs a graph op by op with NumPy. It is the oracle for the other backends, so it optimises nothing."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from loopgrad import ir


def compile(graph: ir.Graph, donated: Collection[int] = ()) -> Callable[..., tuple[Any, ...]]:
    ir.verify(graph)

    def run(*args: Any) -> tuple[Any, ...]:
        arguments = [np.asarray(arg, param.dtype)[()] for arg, param in zip(args, graph.inputs, strict=True)]
        with np.errstate(all="ignore"):
            results = _Frame().run(graph.body, arguments)
        return tuple(np.array(result, order="C") if result.ndim else result[()] for result in results)

    return run


class _Frame:
    def __init__(self) -> None:
        self.values: dict[ir.Value, Any] = {}

    def get(self, value: ir.Value) -> Any:
        return self.values[value] if value.const is None else value.const

    def run(self, region: ir.Region, arguments: Sequence[Any] = ()) -> list[Any]:
        self.values.update(zip(region.params, arguments, strict=True))
        for op in region.ops:
            self.values.update(zip(op.results, self.evaluate(op), strict=True))
        return [self.get(result) for result in region.results]

    def evaluate(self, op: ir.Op) -> Sequence[Any]:
        args = ir.substitute(op.args, self.get)
        if op.primitive is ir.cond_op:
            pred, then, otherwise = args
            return self.run(then if pred else otherwise)
        if op.primitive is ir.loop_op:
            count, go, carry, body, _ = args
            trips = 0
            while go and (count is None or trips < count):
                go, *carry = self.run(body, (np.int64(trips), *carry))
                trips += 1
            return np.int64(trips), *carry
        outcome = op.primitive.evaluate(*args)
        return outcome if op.primitive.multiple else (outcome,)
