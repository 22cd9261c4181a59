"""The caller's side of a split graph: it hands out the parts, runs its own, and watches for lost workers."""

from __future__ import annotations

import asyncio
import contextlib
import re
import uuid
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from loopgrad.cluster import host
from loopgrad.cluster.transport import ClusterError, Outbox, Tasks, call, lost
from loopgrad.dataflow import Graph
from loopgrad.dataflow.executor import Run
from loopgrad.dataflow.partitions import CALLER, Partition, partition
from loopgrad.dataflow.plans import Plan

DEFAULT_DEVICE = "worker:0"
# Seconds between questions to the scheduler about who is alive, and the most to spend on tidying up.
WATCH, FAREWELL = 0.5, 2.0


@dataclass
class _Program:
    own_plan: Plan
    parts: dict[str, Partition]
    key: str = field(default_factory=lambda: uuid.uuid4().hex)
    # The devices and addresses that have their part.
    loaded: set[tuple[str, str]] = field(default_factory=set)


class Splitter:
    """Runs graphs on a client's workers. They are numbered by name, and one that joins takes a lost one's number."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._addresses: list[str] = []
        self._programs: weakref.WeakKeyDictionary[Graph, _Program] = weakref.WeakKeyDictionary()
        self._keys: list[str] = []

    def __call__(self, graph: Graph, feeds: Sequence[Any]) -> list[Any]:
        if graph not in self._programs:
            parts = partition(graph, DEFAULT_DEVICE)
            self._programs[graph] = _Program(parts.pop(CALLER).plan(), parts)
            self._keys.append(self._programs[graph].key)
        program = self._programs[graph]
        job = _Job(self._client, program, self._locate(list(program.parts)))
        try:
            return self._client.sync(job.begin).execute(feeds)
        finally:
            self._client.sync(job.end)

    def close(self) -> None:
        self._client.sync(_tell_all, self._client, self._addresses, "unload", self._keys)

    def _locate(self, devices: Sequence[str]) -> dict[str, str]:
        alive = self._client.scheduler_info(n_workers=-1)["workers"]
        joined = sorted(alive.keys() - set(self._addresses), key=lambda each: _natural(alive[each]["name"]))
        if joined:
            self._client.run(host.install, workers=joined)
        self._addresses = [each if each in alive or not joined else joined.pop(0) for each in self._addresses] + joined
        located = {f"worker:{number}": each for number, each in enumerate(self._addresses) if each in alive}
        for device in devices:
            if device not in located:
                present = ", ".join(map(repr, located)) or "no workers"
                raise ClusterError(f"the program runs on the device {device!r}, but the cluster has {present}")
        return {device: located[device] for device in devices}


def _natural(name: object) -> list[tuple[int, str]]:
    """A key by which "node-2" comes before "node-10"."""
    return [(int(part), "") if part.isdecimal() else (-1, part) for part in re.split(r"(\d+)", str(name))]


class _Job:
    """One call. Its methods run on the client's event loop."""

    def __init__(self, client: Any, program: _Program, addresses: dict[str, str]) -> None:
        self._client, self._program, self._addresses = client, program, addresses
        self._name = uuid.uuid4().hex
        self._tasks = Tasks(lambda error: self._run.abort(error))

    async def begin(self) -> Run:
        """Give the caller's own executor, which is aborted if anything goes wrong elsewhere."""
        self._outbox = Outbox()
        self._run = Run(self._program.own_plan, send=self._outbox.send)
        self._tasks.start(self._watch())
        self._tasks.start(self._launch())
        return self._run

    async def end(self) -> None:
        """The caller does not wait for the workers to tidy up, since one of them may be lost."""
        self._tasks.cancel()
        self._client.loop.add_callback(_tell_all, self._client, list(self._addresses.values()), "close", self._name)

    async def _call(self, device: str, method: str, *args: Any) -> Any:
        return await call(self._client.rpc, device, self._addresses[device], method, *args)

    async def _launch(self) -> None:
        await asyncio.gather(*map(self._open, self._addresses))
        for device, address in self._addresses.items():
            self._tasks.start(self._outbox.forward(self._client.rpc, self._name, device, address))
            self._tasks.start(self._listen(device))

    async def _open(self, device: str) -> None:
        program, place = self._program, (device, self._addresses[device])
        if place not in program.loaded:
            await self._call(device, "load", program.key, program.parts[device])
            program.loaded.add(place)
        await self._call(device, "open", self._name, program.key)

    async def _listen(self, device: str) -> None:
        await self._call(device, "start", self._name, self._addresses)
        while True:
            batch = await self._call(device, "collect", self._name)
            for key, token in batch:
                if key == host.FAILED:
                    raise token
            self._run.receive(batch)

    async def _watch(self) -> None:
        """A worker that goes silent breaks no connection, but the scheduler misses its heartbeat."""
        while True:
            await asyncio.sleep(WATCH)
            try:
                alive = await self._client.scheduler.ncores()
            except OSError as error:
                raise ClusterError("the cluster's scheduler was lost during the call") from error
            for device, address in self._addresses.items():
                if address not in alive:
                    raise lost(device, address)


async def _tell_all(client: Any, addresses: Sequence[str], method: str, *args: Any) -> None:
    """Tidy up on the workers that can still be reached."""
    calls = [call(client.rpc, "a worker", address, method, *args) for address in addresses]
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(asyncio.gather(*calls, return_exceptions=True), FAREWELL)
