"""A graph on its way to a worker, and what comes back from running it there.

Only IR travels. What the program prints or raises is noted by number, and takes effect in the caller.
"""

from __future__ import annotations

import copy
import functools
import pickle
import threading
from collections.abc import Callable, Sequence
from contextvars import ContextVar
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
        self.payload = pickle.dumps((self.graph(passes.prune(graph)), backend))

    def emit(self, op: ir.Op) -> Sequence[ir.Value]:
        if op.primitive is not ops.callback:
            return super().emit(op)
        function, values = self.values(op.args)
        self._callbacks.append(function)
        return ops.callback(functools.partial(_note, len(self._callbacks) - 1), values)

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
        executable = _compile(payload)
    callbacks: list[Noted] = []
    _notes.set(callbacks)
    try:
        return Outcome(callbacks, None, executable(*inputs))
    except FailedCheckError as failed:
        return Outcome(callbacks, failed.with_traceback(None), ())


_compiling = threading.Lock()
_notes: ContextVar[list[Noted]] = ContextVar("notes")


@functools.lru_cache(KEPT_PROGRAMS)
def _compile(payload: bytes) -> backends.Executable:
    return backends.compile(*pickle.loads(payload))


def _note(number: int, values: tuple[Any, ...]) -> None:
    _notes.get().append((number, copy.deepcopy(values)))
