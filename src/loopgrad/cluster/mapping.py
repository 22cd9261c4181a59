"""One compiled function over many inputs. Each batch is a Dask task, so Dask runs a lost worker's batches again."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager, nullcontext
from typing import Any

import numpy as np

from loopgrad.api.compiled import Compiled
from loopgrad.api.programs import StagedCall, keep_earlier_writes
from loopgrad.cluster import remote
from loopgrad.cluster.batches import BatchStager, require_independent
from loopgrad.cluster.connection import connected, open_client
from loopgrad.cluster.transport import ClusterError

BAR_WIDTH = 40


def map(f: Callable[..., Any], batches: Iterable[Sequence[Any]], address: str | None = None) -> list[Any]:
    """`[f(*batch) for batch in batches]`, computed by a cluster's workers. A plain function is compiled first.

    The cluster is the Dask scheduler at `address`, or else that of the enclosing `connect`, or else a local one that
    runs for this call. An error is that of the first batch that fails, with a note that says which it was.
    """
    compiled = f if isinstance(f, Compiled) else Compiled(f)
    stager, calls = BatchStager(compiled), []
    for number, batch in enumerate(batches):
        with _naming(number):
            calls.append(stager.stage(batch))
    if not calls:
        return []
    require_independent(calls)
    shipments = {graph: remote.Shipment(graph, compiled.backend) for graph in {call.graph for call in calls}}
    tasks = [(shipments[call.graph].payload, *call.inputs) for call in calls]
    enclosing = connected.get() if address is None else None
    results = []
    with (
        nullcontext(enclosing) if enclosing else open_client(address, None) as client,
        closing(_outcomes(client, tasks)) as outcomes,
    ):
        for number, call in enumerate(calls):
            with _naming(number):
                results.append(_finish(call, shipments[call.graph], next(outcomes)))
    return results


def _finish(call: StagedCall, shipment: remote.Shipment, outcome: remote.Outcome) -> Any:
    try:
        outputs = shipment.replay(outcome)
    except BaseException as error:
        keep_earlier_writes(error, call.objects)
        raise
    return call.finish(outputs)


@contextmanager
def _naming(number: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"in batch {number} of cluster.map")
        raise


def _outcomes(client: Any, tasks: Sequence[tuple[Any, ...]]) -> Generator[remote.Outcome, None, None]:
    """Each task's outcome, in order. Those still to come are cancelled when this is closed."""
    futures = _submit(client, tasks)
    # Fetching takes a few milliseconds however much is fetched.
    step = max(len(futures) // 100, 1)
    try:
        for start in range(0, len(futures), step):
            with _progress_bar(start, len(futures)):
                outcomes = _gather(client, futures[start : start + step])
            yield from outcomes
    finally:
        client.cancel(futures)


def _submit(client: Any, tasks: Sequence[tuple[Any, ...]]) -> list[Any]:
    """What several tasks share is sent once, as a task's result: unlike scattered data, that outlives a worker."""
    large = {id(each): each for task in tasks for each in task if isinstance(each, (bytes, np.ndarray))}
    uses = Counter(id(each) for task in tasks for each in task)
    shared = {key: client.submit(remote.hold, each, pure=False) for key, each in large.items() if uses[key] > 1}
    arguments = [[shared.get(id(each), each) for each in task] for task in tasks]
    return client.map(remote.run, arguments, pure=False)


def _gather(client: Any, futures: Sequence[Any]) -> Iterable[remote.Outcome]:
    from distributed import KilledWorker

    try:
        return client.gather(futures)
    except KilledWorker as error:
        raise ClusterError("each worker that ran this batch, or one soon after it, was lost") from error
    except CancelledError as error:
        raise ClusterError("the cluster's scheduler was lost, or cancelled the work") from error


@contextmanager
def _progress_bar(done: int, total: int) -> Iterator[None]:
    """It is on show only while waiting, so that it never mixes with what a batch prints."""
    filled = BAR_WIDTH * done // total
    bar = f"[{'#' * filled:<{BAR_WIDTH}}] {done}/{total} batches"
    if not (sys.stderr and sys.stderr.isatty()):
        yield
        return
    print(f"\r{bar}", end="", file=sys.stderr, flush=True)
    try:
        yield
    finally:
        print(f"\r{' ' * len(bar)}\r", end="", file=sys.stderr, flush=True)
