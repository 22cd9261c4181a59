"""What a worker does for split graphs: it keeps its parts of them, and runs an executor for each call.

Dask's event loop only moves messages. Each executor has a thread of its own.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Collection
from typing import Any

from loopgrad.cluster.transport import ClusterError, Outbox, Tasks
from loopgrad.dataflow.executor import Batch, Key, Run
from loopgrad.dataflow.partitions import CALLER, Partition
from loopgrad.dataflow.plans import Plan

# With this key, a worker gives the caller the error that ended its part.
FAILED: Key = (-1, ())
# A caller asks for tokens at least this often, in seconds. One that has not for much longer is gone.
POLL, PATIENCE = 5.0, 120.0


def install(dask_worker: Any) -> None:
    """Give a worker the handler through which its host is called."""
    if "loopgrad" not in dask_worker.handlers:
        dask_worker.handlers["loopgrad"] = Host(dask_worker.rpc).handle


class Host:
    def __init__(self, rpc: Any) -> None:
        self._rpc = rpc
        self._plans: dict[str, Plan] = {}
        self._jobs: dict[str, _Job] = {}

    async def handle(self, method: str, args: tuple[Any, ...]) -> Any:
        from distributed.protocol.serialize import ToPickle

        return ToPickle(await getattr(self, method)(*args))

    async def load(self, program: str, part: Partition) -> None:
        self._plans[program] = await asyncio.to_thread(part.plan)

    async def unload(self, programs: Collection[str]) -> None:
        for program in programs:
            self._plans.pop(program, None)

    async def open(self, job: str, program: str) -> None:
        """Get ready for tokens. No part starts before every part is."""
        self._jobs[job] = _Job(self._plans[program])
        self._jobs[job].tasks.start(self._close_if_forsaken(job))

    async def start(self, job: str, peers: dict[str, str]) -> None:
        state = self._jobs[job]
        for device, address in peers.items():
            state.tasks.start(state.outbox.forward(self._rpc, job, device, address))
        threading.Thread(target=state.execute, name="loopgrad-executor", daemon=True).start()

    async def deliver(self, job: str, batch: Batch) -> None:
        if job in self._jobs:
            self._jobs[job].run.receive(batch)

    async def collect(self, job: str) -> Batch:
        """The tokens for the caller, which has no server of its own to send them to."""
        state = self._jobs[job]
        state.polled = True
        try:
            return await asyncio.wait_for(state.outbox.take(CALLER), POLL)
        except TimeoutError:
            return []

    async def close(self, job: str) -> None:
        if state := self._jobs.pop(job, None):
            state.stop()

    async def _close_if_forsaken(self, job: str) -> None:
        state = self._jobs[job]
        while state.polled:
            state.polled = False
            await asyncio.sleep(PATIENCE)
        await self.close(job)


class _Job:
    """One call's part on this worker."""

    def __init__(self, plan: Plan) -> None:
        self.outbox = Outbox()
        self.run = Run(plan, send=self.outbox.send)
        self.polled = True
        self.tasks = Tasks(self._fail)

    def execute(self) -> None:
        try:
            self.run.execute()
        except Exception as error:
            self._fail(error)

    def stop(self) -> None:
        self.run.abort(ClusterError("the call has ended"))
        self.tasks.cancel()

    def _fail(self, error: BaseException) -> None:
        self.outbox.send(CALLER, [(FAILED, error)])
