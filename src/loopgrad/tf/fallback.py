"""Runs a graph that does not lift on the dataflow executor, one op at a time.

The interpreter gives the ops their meaning here too. With no region open, all that it records is folded to constants.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from loopgrad import ir
from loopgrad.dataflow import DataflowError, Executor, Graph, Node, Tensor
from loopgrad.dataflow.plans import DEAD
from loopgrad.tf.interpreter import Interpreter
from loopgrad.tf.interpreter.passing import as_lifted
from loopgrad.tf.tracing import Request, Source, changed_variables


def execute(source: Source, request: Request, feeds: Sequence[np.ndarray]) -> tuple[list[Any], dict[str, Any]]:
    """The fetches, and the variables that were written."""

    def supply(variable: str) -> ir.Value | None:
        value = source.initial(variable)
        return None if value is None else ir.constant(value)

    with ir.inside(None):
        run = _Eager(source.library, supply)
        values = run.execute(source.graph, request, [_lifted(feed, "a feed") for feed in feeds])
        arrays = [run.array(value, tensor.name) for value, tensor in zip(values, request.fetches, strict=True)]
    written = {name: value.const for name, value in changed_variables(run).items()}
    return [np.array(array.const)[()] for array in arrays], written


class _Eager(Interpreter):
    deferred = ()

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._executors: dict[Graph, Executor] = {}

    def execute(self, graph: Graph, request: Request, feeds: Sequence[Any]) -> list[Any]:
        if graph not in self._executors:
            self._executors[graph] = Executor(graph, request.fetches, request.fed, self._evaluate, request.targets)
            self.awaited.update(request.targets, *(node.control_inputs for node in graph.nodes.values()))
        # The memory is not locked, and Python does the work anyway.
        tokens = self._executors[graph].run([_token(value) for value in feeds], threads=1)
        return [_lifted(token, tensor.name) for token, tensor in zip(tokens, request.fetches, strict=True)]

    def run_function(self, function: Graph, feeds: Mapping[Tensor, Any]) -> list[Any]:
        request = Request(tuple(function.outputs), tuple(function.targets), tuple(feeds))
        return self.execute(function, request, list(feeds.values()))

    def _evaluate(self, node: Node, tokens: list[Any]) -> list[Any]:
        if node.op == "_SwitchN":
            ways = node.attrs["num_outs"]
            taken = tokens[1] if 0 <= tokens[1] < ways else ways - 1
            return [tokens[0] if way == taken else DEAD for way in range(ways)]
        inputs = [_lifted(token, tensor.node.name) for token, tensor in zip(tokens, node.inputs, strict=True)]
        outputs = [_token(value) for value in itertools.islice(self.apply(node, inputs), len(node.outputs))]
        if len(outputs) < len(node.outputs):
            raise DataflowError(f"{node.name!r} has no output {len(node.outputs) - 1}")
        return outputs


def _token(value: Any) -> Any:
    """The executor's Switch reads a predicate as NumPy holds it."""
    return value.const if isinstance(value, ir.Value) else value


def _lifted(token: Any, name: str) -> Any:
    if isinstance(token, bytes):
        token = np.array(token, object)
    return as_lifted(token, name) if isinstance(token, (np.ndarray, np.generic)) else token
