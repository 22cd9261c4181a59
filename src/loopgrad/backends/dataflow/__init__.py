"""Runs a graph on the tagged-token executor, with native kernels, here or on the workers of a cluster."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextvars import ContextVar
from functools import cached_property
from typing import Any

import numpy as np

from loopgrad import ir, passes
from loopgrad.backends.dataflow.buffers import with_spare_rows
from loopgrad.backends.dataflow.failures import FailedCheckError, Numbering
from loopgrad.backends.dataflow.stretches import StretchLowering
from loopgrad.dataflow import Executor, Graph
from loopgrad.dataflow.executor import fit
from loopgrad.dataflow.kernels import make_private

# While a cluster is connected: how it runs a graph on the values of the graph's inputs.
elsewhere: ContextVar[Callable[[Graph, Sequence[Any]], list[Any]] | None] = ContextVar("elsewhere", default=None)


def compile(graph: ir.Graph, donated: Collection[int] = ()) -> Program:
    """No input is overwritten, since an iteration may run that an earlier error should have kept from starting."""
    return Program(graph)


class Program:
    def __init__(self, source: ir.Graph) -> None:
        self._numbering = Numbering()
        prepared = passes.prune(with_spare_rows(self._numbering.graph(passes.optimize(source))))
        self.graph = StretchLowering(prepared).build()

    @cached_property
    def _executor(self) -> Executor:
        return Executor(self.graph, self.graph.outputs, self.graph.inputs, targets=self.graph.targets)

    def __call__(self, *args: Any) -> tuple[Any, ...]:
        try:
            results = self._run(args)
        except FailedCheckError as failed:
            error = self._numbering.error(failed)
        else:
            for position in range(len(results)):
                if isinstance(results[position], np.ndarray):
                    make_private(results, position)
            return tuple(results)
        # Out here, the program's exception is not chained to ours.
        raise error

    def _run(self, args: Sequence[Any]) -> list[Any]:
        if (cluster := elsewhere.get()) is None:
            return self._executor.run(args)
        return cluster(self.graph, [fit(tensor, arg) for tensor, arg in zip(self.graph.inputs, args, strict=True)])
