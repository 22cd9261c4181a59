"""Stages the Python function of a dataflow node, for the values that reach the node while its graph is lifted."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from loopgrad import ir, passes, staging
from loopgrad.staging.values.arrays import Array, Scalar


def stage_kernel(function: Callable[..., Any], inputs: Sequence[ir.Value]) -> ir.Graph:
    """A graph with a parameter like each input, and one output. What the function reads from outside is constant."""
    with ir.inside(None):
        graph = staging.stage(staging.Request(_Kernel(function, inputs), (), {}, bake=True), staging.Hints()).graph
        graph.body.results = graph.outputs[:1]
        return passes.prune(graph)


class _Kernel(staging.Intrinsic):
    def __init__(self, function: Callable[..., Any], inputs: Sequence[ir.Value]) -> None:
        self.function, self.inputs = function, inputs

    def stage(self, cx: staging.Context, /) -> Any:
        lengths: dict[ir.Dim, ir.Dim] = {}
        args: list[Array | Scalar] = []
        for value in self.inputs:
            param = ir.parameter(value.dtype, [n if isinstance(n, int) else lengths.get(n) for n in value.shape])
            lengths = dict(zip(value.shape, param.shape, strict=True)) | lengths
            args.append(Array.new(param) if param.shape else Scalar(param, False))
        leaves, _ = cx.flatten(cx.call(self.function, *args))
        if len(leaves) != 1:
            cx.refuse("A node's function has to give one number or array.", "Add a node for each result.")
        return leaves[0]
