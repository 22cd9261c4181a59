"""The tagged-token executor (Yu et al., section 4.3).

A token is a value or DEAD, and its tag is the iteration that holds it. A step fires once all its tokens are there. One
thread moves every token, so nothing is locked; only computations that take long go to other threads.

Four kinds of node are not TensorFlow's. A node with the attribute `early` runs ahead of the program's order: if it
fails, it gives nothing but the error, to the `Raise` that has it as its first control input. When its turn comes, that
raises `attrs["complete"](error, inputs)`. `Send` and `Recv` carry a token to another executor, and a `Report` is a Send
made when its iteration has finished.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from queue import Empty, SimpleQueue
from time import perf_counter
from typing import Any

import numpy as np

from loopgrad.dataflow.graph import DataflowError, Graph, Node, Tensor
from loopgrad.dataflow.iterations import Activation, Iteration, Ready, deliver
from loopgrad.dataflow.plans import DEAD, Evaluate, Plan, Step
from loopgrad.stopping import stop_when
from loopgrad.system import thread_count

# A computation that takes less than this many seconds is not worth a trip to another thread.
SHORT = 1e-4
# The edge between a Send and its Recv, and the iteration of each loop around them.
Key = tuple[int, tuple[int, ...]]
Batch = list[tuple[Key, Any]]
Send = Callable[[str, Batch], None]


def run(
    graph: Graph,
    fetches: Sequence[Tensor],
    feeds: Mapping[Tensor, Any] | None = None,
    evaluate: Evaluate | None = None,
    targets: Sequence[Node] = (),
    threads: int | None = None,
) -> list[Any]:
    """The values of the fetches, after the targets have run too. Only the nodes that they need are run.

    `evaluate(node, inputs)` gives the outputs of a node that has no kernel and is not control flow.
    """
    feeds = feeds or {}
    return Executor(graph, fetches, list(feeds), evaluate, targets).run(list(feeds.values()), threads)


class Executor:
    """Plans once, for any number of runs, on any number of threads at a time."""

    def __init__(
        self,
        graph: Graph,
        fetches: Sequence[Tensor],
        fed: Sequence[Tensor] = (),
        evaluate: Evaluate | None = None,
        targets: Sequence[Node] = (),
    ) -> None:
        for tensor in (*fetches, *fed):
            if not isinstance(tensor, Tensor) or tensor.graph is not graph:
                raise DataflowError(f"{tensor!r} is not a tensor of this graph; Graph.tensor finds one by its name")
        self.fed = fed
        self.plan = Plan(fetches, fed, targets, evaluate)

    def run(self, values: Sequence[Any] = (), threads: int | None = None) -> list[Any]:
        fitted = [fit(tensor, value) for tensor, value in zip(self.fed, values, strict=True)]
        return Run(self.plan, threads).execute(fitted)


def fit(tensor: Tensor, value: Any) -> Any:
    """A fed value in the form that kernels take, if the tensor's type is known."""
    if not isinstance(tensor.dtype, np.dtype) or tensor.dtype.kind not in "biufc":
        return value
    array = np.asarray(value, tensor.dtype, order="C")
    shape = array.shape if tensor.shape is None else tensor.shape
    if len(shape) != array.ndim or any(n is not None and n != m for n, m in zip(shape, array.shape, strict=True)):
        raise DataflowError(f"{tensor.name!r} has the shape {shape}, but was fed an array of the shape {array.shape}")
    return array if array.ndim else array[()]


class Run:
    """One execution. `receive` and `abort` may be called from any thread, even before `execute`."""

    def __init__(self, plan: Plan, threads: int | None = None, send: Send | None = None) -> None:
        self._plan, self._threads, self._send = plan, threads or thread_count(), send
        self._ready: Ready = deque()
        self._long: list[tuple[Step, Iteration, list[Any]]] = []
        self._events: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._pool: ThreadPoolExecutor | None = None
        self._in_pool = 0
        self._over = threading.Event()
        self._outgoing: dict[str, Batch] = {}
        self._arrived: dict[Key, Any] = {}
        self._expected: dict[Key, tuple[Step, Iteration]] = {}
        self._results: list[Any] | None = None

    def receive(self, batch: Batch) -> None:
        for key, token in batch:
            self._events.put(partial(self._arrive, key, token))

    def abort(self, error: BaseException) -> None:
        self._events.put(partial(_raise, error))

    def execute(self, feeds: Sequence[Any] = ()) -> list[Any]:
        top = Activation(self._plan.root, None).start(self._ready)
        for step in self._plan.starts:
            top.outstanding += 1
            self._ready.append((step, top))
        deliver(self._plan.feeder, feeds, top, self._ready)
        try:
            while True:
                self._fire_ready()
                while self._send and self._outgoing:
                    self._send(*self._outgoing.popitem())
                if not top.outstanding and self._results is not None:
                    results, self._results = self._results, None
                    return results
                self._wait()
        finally:
            self._over.set()
            if self._pool:
                self._pool.shutdown(wait=False, cancel_futures=True)

    def _fire_ready(self) -> None:
        ready, events = self._ready, self._events
        while ready or not events.empty():
            if not events.empty():
                events.get()()
                continue
            step, iteration = ready.popleft()
            inputs = iteration.tokens[step.slots]
            iteration.tokens[step.slots] = step.blank
            RULES[step.kind](self, step, iteration, inputs)

    def _wait(self) -> None:
        """Start the long computations, and wait until something has happened."""
        if self._long and not self._send and (self._threads == 1 or len(self._long) + self._in_pool == 1):
            step, iteration, inputs = self._long.pop(0)
            self._complete(step, iteration, _compute(step, inputs))
            return
        for task in self._long:
            self._pool = self._pool or ThreadPoolExecutor(self._threads, "loopgrad", stop_when, (self._over,))
            self._pool.submit(self._compute_in_pool, *task)
        self._in_pool += len(self._long)
        self._long.clear()
        if not self._in_pool and not self._send:
            raise DataflowError("the graph cannot finish: its nodes wait for one another, or for a loop never entered")
        while True:
            # On Windows, Ctrl-C does not end a wait.
            try:
                event = self._events.get(timeout=0.1)
            except Empty:
                continue
            return event()

    def _compute_in_pool(self, step: Step, iteration: Iteration, inputs: list[Any]) -> None:
        self._events.put(partial(self._return_from_pool, step, iteration, [_compute(step, inputs)]))

    def _return_from_pool(self, step: Step, iteration: Iteration, outcome: list[Any]) -> None:
        # It is taken out of the list so that the other thread, which may not have returned yet, cannot hold an output.
        self._in_pool -= 1
        self._complete(step, iteration, outcome.pop())

    def _complete(self, step: Step, iteration: Iteration, outcome: Sequence[Any] | BaseException | None) -> None:
        """Pass on a step's outputs, or DEAD for None."""
        if isinstance(outcome, BaseException):
            self._fail(step, iteration, outcome)
            return
        deliver(step, outcome, iteration, self._ready)
        self._release(iteration)

    def _fail(self, step: Step, iteration: Iteration, error: BaseException) -> None:
        """An early step never finishes, so all that depends on it stays where it is until the error is raised."""
        if not step.node.attrs.get("early") or not isinstance(error, Exception):
            raise error
        for user, slot in step.control_edges:
            if user.kind == "Raise":
                iteration.accept(user, slot, error, self._ready)

    def _release(self, iteration: Iteration) -> None:
        iteration.outstanding -= 1
        if iteration.outstanding:
            return
        activation = iteration.activation
        while (retired := activation.retire(self._ready)) is not None:
            for report in activation.layout.reports:
                self._transmit(report, retired, None)
        if activation.parent is not None and activation.oldest is None:
            activation.leave(self._ready)
            self._release(activation.parent)

    # What each kind of step does with its inputs.

    def _on_compute(self, step: Step, iteration: Iteration, inputs: list[Any]) -> None:
        if _any_dead(inputs):
            self._complete(step, iteration, None)
            return
        del inputs[step.arity :]
        if step.seconds < SHORT or step.node.attrs.get("stays_on_thread"):
            self._complete(step, iteration, _compute(step, inputs))
        else:
            self._long.append((step, iteration, inputs))

    def _on_identity(self, step: Step, iteration: Iteration, inputs: list[Any]) -> None:
        self._complete(step, iteration, None if _any_dead(inputs) else inputs)

    def _on_const(self, step: Step, iteration: Iteration, inputs: list[Any]) -> None:
        value = step.node.attrs["value"]
        self._complete(step, iteration, None if _any_dead(inputs) else (value if value.ndim else value[()],))

    def _on_trigger(self, step: Step, iteration: Iteration, inputs: list[Any]) -> None:
        self._complete(step, iteration, ())

    def _on_switch(self, step: Step, iteration: Iteration, inputs: list[Any]) -> None:
        outputs = None if _any_dead(inputs) else (DEAD, inputs[0]) if inputs[1] else (inputs[0], DEAD)
        deliver(step, outputs, iteration, self._ready)
        self._release(iteration)

    def _on_merge(self, step: Step, iteration: Iteration, inputs: list[Any]) -> None:
        # It waits for the dead inputs too, so that of several live ones it is always the first that is taken.
        live = next((position for position in range(step.arity) if inputs[position] is not DEAD), None)
        self._complete(step, iteration, None if live is None else (inputs[live], np.int32(live)))

    def _on_loop_merge(self, step: Step, iteration: Iteration, inputs: list[Any]) -> None:
        position = int(inputs[0] is None)
        outputs = None if inputs[position] is DEAD else (inputs[position], POSITIONS[position])
        deliver(step, outputs, iteration, self._ready)
        self._release(iteration)

    def _on_enter(self, step: Step, iteration: Iteration, inputs: list[Any]) -> None:
        first = iteration.child(step, self._ready).enter(step, None if _any_dead(inputs) else inputs, self._ready)
        self._release(first)
        self._release(iteration)

    def _on_next_iteration(self, step: Step, iteration: Iteration, inputs: list[Any]) -> None:
        if not _any_dead(inputs):
            iteration.activation.carry(step, inputs, iteration, self._ready)
        self._release(iteration)

    def _on_exit(self, step: Step, iteration: Iteration, inputs: list[Any]) -> None:
        if not _any_dead(inputs):
            iteration.activation.results[step] = inputs
        self._release(iteration)

    def _on_raise(self, step: Step, iteration: Iteration, inputs: list[Any]) -> None:
        error = inputs[step.arity]
        if error is not None and not _any_dead(inputs):
            raise step.node.attrs["complete"](error, inputs[: step.arity])
        self._on_identity(step, iteration, inputs)

    def _on_fetch(self, step: Step, iteration: Iteration, inputs: list[Any]) -> None:
        for tensor, token in zip(step.node.inputs, inputs, strict=False):
            if token is DEAD:
                raise DataflowError(f"{tensor.name!r} has no value, because it lies on a branch that was not taken")
        self._results = inputs[: step.arity]
        self._release(iteration)

    def _on_send(self, step: Step, iteration: Iteration, inputs: list[Any]) -> None:
        self._transmit(step, iteration, DEAD if _any_dead(inputs) else inputs[0] if step.arity else None)
        self._complete(step, iteration, ())

    def _on_recv(self, step: Step, iteration: Iteration, inputs: list[Any]) -> None:
        key = (step.node.attrs["edge"], iteration.tag)
        self._expected[key] = (step, iteration)
        if key in self._arrived:
            self._arrive(key, self._arrived.pop(key))

    def _transmit(self, step: Step, iteration: Iteration, token: Any) -> None:
        if self._send is None:
            raise DataflowError(f"{step.node.name!r} sends to another device, but this run has no connection to one")
        self._outgoing.setdefault(step.node.attrs["to"], []).append(((step.node.attrs["edge"], iteration.tag), token))

    def _arrive(self, key: Key, token: Any) -> None:
        if key in self._expected:
            self._complete(*self._expected.pop(key), None if token is DEAD else (token,))
        else:
            self._arrived[key] = token


POSITIONS = (np.int32(0), np.int32(1))
RULES: dict[str, Callable[[Run, Step, Iteration, list[Any]], None]] = {
    "Compute": Run._on_compute,
    "Identity": Run._on_identity,
    "LoopCond": Run._on_identity,
    "NoOp": Run._on_identity,
    "Const": Run._on_const,
    "ControlTrigger": Run._on_trigger,
    "Report": Run._on_trigger,
    "Switch": Run._on_switch,
    "Merge": Run._on_merge,
    "LoopMerge": Run._on_loop_merge,
    "Enter": Run._on_enter,
    "NextIteration": Run._on_next_iteration,
    "Exit": Run._on_exit,
    "Raise": Run._on_raise,
    "Fetch": Run._on_fetch,
    "Send": Run._on_send,
    "Recv": Run._on_recv,
}


def _any_dead(tokens: list[Any]) -> bool:
    # `in` would compare arrays by their elements.
    for token in tokens:  # noqa: SIM110
        if token is DEAD:
            return True
    return False


def _compute(step: Step, inputs: list[Any]) -> Sequence[Any] | BaseException:
    assert step.operation is not None
    start = perf_counter()
    try:
        return tuple(step.operation(inputs))
    except BaseException as error:
        return error
    finally:
        inputs.clear()
        step.seconds = perf_counter() - start


def _raise(error: BaseException) -> None:
    raise error
