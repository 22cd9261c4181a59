"""A graph on its way to a worker, and what comes back from running it there.

Only IR travels. What the program prints or raises is noted by number, and takes effect in the caller.
"""

from __future__ import annotations

import copy
import functools
import pickle
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from loopgrad import backends, ir, ops, passes
from loopgrad.backends.dataflow.failures import FailedCheckError, Numbering

# How many compiled programs a worker keeps.
KEPT_PROGRAMS = 32
Noted = tuple[int, tuple[Any, ...]]


class Outcome(NamedTuple):
    callbacks: list[Noted]
    failure: FailedCheckError | None
    outputs: tuple[Any, ...]


class Shipment(Numbering):
    """`payload` is what a worker needs to run the graph."""

    def __init__(self, graph: ir.Graph, backend: str) -> None:
        super().__init__()
        self._callbacks: list[Callable[[tuple[Any, ...]], object]] = []
        self._notes: list[Noted] = []
        self.payload = pickle.dumps((self.graph(passes.prune(passes.finalize(graph))), backend, self._notes))

    def emit(self, op: ir.Op) -> Sequence[ir.Value]:
        if op.primitive is not ops.callback:
            return super().emit(op)
        function, values = self.values(op.args)
        self._callbacks.append(function)
        return ops.callback(functools.partial(_note, self._notes, len(self._callbacks) - 1), values)

    def replay(self, outcome: Outcome) -> tuple[Any, ...]:
        """Print, and then raise or give the outputs, as the graph would have here."""
        for number, values in outcome.callbacks:
            self._callbacks[number](values)
        if outcome.failure:
            raise self.error(outcome.failure)
        return outcome.outputs


def hold(shared: Any) -> Any:
    return shared


def run(arguments: Sequence[Any]) -> Outcome:
    """The task that a worker runs for each batch, given the payload and the inputs."""
    payload, *inputs = arguments
    with _compiling:
        program = _compile(payload)
    with program.turn:
        try:
            failure, outputs = None, program.executable(*inputs)
        except FailedCheckError as failed:
            failure, outputs = failed.with_traceback(None), ()
        finally:
            callbacks = program.notes.copy()
            program.notes.clear()
    return Outcome(callbacks, failure, outputs)


class _Program(NamedTuple):
    """A backend may call back on any thread, so the batches of a program that prints take turns with its notes."""

    executable: backends.Executable
    notes: list[Noted]
    turn: AbstractContextManager[Any]


_compiling = threading.Lock()


@functools.lru_cache(KEPT_PROGRAMS)
def _compile(payload: bytes) -> _Program:
    graph, backend, notes = pickle.loads(payload)
    prints = any(op.primitive is ops.callback for op in graph.body.walk())
    return _Program(backends.compile(graph, backend), notes, threading.Lock() if prints else nullcontext())


def _note(notes: list[Noted], number: int, values: tuple[Any, ...]) -> None:
    notes.append((number, copy.deepcopy(values)))
