"""Reaching a Dask scheduler, or starting one on this machine that binds to loopback and contacts no other host."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from loopgrad.backends import dataflow
from loopgrad.cluster.splitting import Splitter
from loopgrad.cluster.transport import ClusterError
from loopgrad.errors import import_extra
from loopgrad.system import thread_count

# Seconds to wait for a scheduler to answer, and for its workers to join.
CONNECTING, JOINING = 10, 60

connected: ContextVar[Any] = ContextVar("connected", default=None)


@contextmanager
def connect(address: str | None = None, workers: int | None = None) -> Iterator[Any]:
    """Inside this block, `backend="dataflow"` and `cluster.map` use a cluster's workers. It gives Dask's client.

    `address` is a Dask scheduler's, and then `workers` is how many to wait for. With no address, a local cluster runs
    until the block ends, with `workers` processes: by default, one for each core.
    """
    with open_client(address, workers) as client, ExitStack() as stack:
        splitter = Splitter(client)
        stack.callback(splitter.close)
        stack.callback(connected.reset, connected.set(client))
        stack.callback(dataflow.elsewhere.reset, dataflow.elsewhere.set(splitter))
        yield client


@contextmanager
def open_client(address: str | None, workers: int | None) -> Iterator[Any]:
    if address is not None and not isinstance(address, str):
        raise TypeError(f'address must be a scheduler\'s, such as "tcp://127.0.0.1:8786", or None, not {address!r}')
    if workers is not None and (not isinstance(workers, int) or workers < 1):
        raise ValueError(f"workers must be a positive integer or None, not {workers!r}")
    distributed = import_extra("distributed", "cluster")
    with ExitStack() as stack:
        target = stack.enter_context(_local_cluster(workers or thread_count())) if address is None else address
        try:
            client = distributed.Client(target, set_as_default=False, direct_to_workers=True, timeout=CONNECTING)
            # `with client` would make it Dask's default one.
            stack.callback(client.close)
            client.wait_for_workers(workers or 1, JOINING)
        except OSError as error:
            raise ClusterError(f"the cluster at {address or 'this machine'} cannot be used: {error}") from error
        yield client


@contextmanager
def _local_cluster(workers: int) -> Iterator[Any]:
    import dask
    from distributed import LocalCluster

    environment = {**dask.config.get("distributed.nanny.environ"), "LOOPGRAD_NUM_THREADS": "1"}
    # Dask limits its workers' threads by changing this process's environment, whenever it starts one.
    changed = [*dask.config.get("distributed.nanny.pre-spawn-environ"), "PYTHONHASHSEED"]
    with _restoring(changed), _without_script(), dask.config.set({"distributed.nanny.environ": environment}):
        # With a wildcard host Dask probes a public address, and its default dashboard listens on every interface.
        cluster = LocalCluster(
            host="127.0.0.1",
            protocol="tcp://",
            processes=True,
            scheduler_port=0,
            n_workers=workers,
            threads_per_worker=1,
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        )
    with _restoring(changed), cluster:
        yield cluster


@contextmanager
def _restoring(variables: Iterable[str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def _without_script() -> Iterator[None]:
    """A process spawned meanwhile does not run the user's script again, of which a worker needs nothing."""
    script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = script
