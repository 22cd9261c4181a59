"""Carries tokens between executors over Dask's connections, in batches, since a message takes about a millisecond."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Callable, Coroutine
from typing import Any

from loopgrad.dataflow.executor import Batch
from loopgrad.errors import LoopgradError


class ClusterError(LoopgradError):
    """A cluster cannot be reached, lacks a worker that the program names, or has lost one."""


def lost(device: str, address: str) -> ClusterError:
    return ClusterError(f"{device} ({address}) was lost during the call. No result was kept; the call can be repeated.")


async def call(rpc: Any, device: str, address: str, method: str, *args: Any) -> Any:
    """Call a method of the `Host` on a worker."""
    from distributed.protocol.serialize import ToPickle

    try:
        return await rpc(address).loopgrad(method=method, args=ToPickle(args))
    except OSError as error:
        raise lost(device, address) from error


class Tasks:
    """Coroutines that run until they are cancelled together. An error in one goes to `on_error`."""

    def __init__(self, on_error: Callable[[BaseException], None]) -> None:
        self._on_error = on_error
        self._running: list[asyncio.Task[None]] = []

    def start(self, coroutine: Coroutine[Any, Any, None]) -> None:
        self._running.append(asyncio.create_task(coroutine))
        self._running[-1].add_done_callback(self._finished)

    def cancel(self) -> None:
        for task in self._running:
            task.cancel()

    def _finished(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self._on_error(error)


class Outbox:
    """The tokens that one executor has for the others. It is made, and emptied, on an event loop."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._queues: dict[str, asyncio.Queue[Batch]] = defaultdict(asyncio.Queue)

    def send(self, device: str, batch: Batch) -> None:
        """This may be called from any thread."""
        self._loop.call_soon_threadsafe(lambda: self._queues[device].put_nowait(batch))

    async def take(self, device: str) -> Batch:
        """All that waits for the device, once there is something."""
        queue = self._queues[device]
        batch = await queue.get()
        while not queue.empty():
            batch += queue.get_nowait()
        return batch

    async def forward(self, rpc: Any, job: str, device: str, address: str) -> None:
        """Deliver a worker's tokens until this is cancelled."""
        while True:
            await call(rpc, device, address, "deliver", job, await self.take(device))
