"""Runs a graph on the dataflow executor, one op at a time.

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
from loopgrad.tf.interpreter.core import Interpreter


class Eager(Interpreter):
    deferred = ()

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._executors: dict[Any, Executor] = {}

    def _record(
        self, graph: Graph, fetches: Sequence[Tensor], targets: Sequence[Node], feeds: Mapping[Tensor, Any]
    ) -> list[Any]:
        if ir.current_region() is not None:
            return super()._record(graph, fetches, targets, feeds)
        key = (graph, *fetches, *targets)
        if key not in self._executors:
            self._executors[key] = Executor(graph, fetches, list(feeds), self._evaluate, targets)
            self.awaited.update(targets, *(node.control_inputs for node in graph.nodes.values()))
        # The memory is not locked, and Python does the work anyway.
        return list(map(_lifted, self._executors[key].run(list(map(_token, feeds.values())), threads=1)))

    def _evaluate(self, node: Node, tokens: list[Any]) -> list[Any]:
        if node.op == "_SwitchN":
            ways = node.attrs["num_outs"]
            taken = tokens[1] if 0 <= tokens[1] < ways else ways - 1
            return [tokens[0] if way == taken else DEAD for way in range(ways)]
        values = itertools.islice(self.apply(node, list(map(_lifted, tokens))), len(node.outputs))
        outputs = [_token(self.produced(tensor, value)) for tensor, value in zip(node.outputs, values, strict=False)]
        if len(outputs) < len(node.outputs):
            raise DataflowError(f"{node.name!r} has no output {len(node.outputs) - 1}")
        return outputs


def _token(value: Any) -> Any:
    """The executor's Switch reads a predicate as NumPy holds it."""
    return value.const if isinstance(value, ir.Value) else value


def _lifted(token: Any) -> Any:
    token = np.array(token, object) if isinstance(token, bytes) else token
    return Interpreter.constant(token) if isinstance(token, np.ndarray | np.generic) else token
