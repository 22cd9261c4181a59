"""One local cluster of real worker processes, against CPython. The tests that kill a worker come last."""

import io
import math
import os
import threading
import time
import traceback

import numpy as np
import pytest
from corpora import assert_gradient, assert_same

import loopgrad as lg

pytest.importorskip("distributed")
psutil = pytest.importorskip("psutil")
pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def client():
    before = dict(os.environ)
    with lg.cluster.connect(workers=2) as client:
        assert before.get("OMP_NUM_THREADS") == os.environ.get("OMP_NUM_THREADS")
        yield client
        workers = [psutil.Process(pid) for pid in client.run(os.getpid).values()]
    assert not any(worker.is_running() for worker in workers)


def orbit(x, steps):
    assert steps >= 0, "the steps must not be negative"
    for _ in range(steps):
        x = math.sin(x) + 0.5
    return x


def scale(x, factor):
    print("scaling by", factor)
    x *= factor


def stages(x, first, second, steps):
    total = 0.0
    for step in range(steps):
        lg.loop_options(parallel_iterations=3)
        with lg.device("worker:0"):
            x = np.tanh(first @ x)
        if step % 3 != 1:
            for _ in range(step):
                with lg.device("worker:1"):
                    total += np.mean(np.sin(second @ x))
                with lg.device("worker:0"):
                    x = x + 0.01 * total
    return total


def relay(out, steps, count):
    x = 1.0
    for i in range(count):
        with lg.device("worker:0"):
            x = orbit(x, steps)
        with lg.device("worker:1"):
            out[i] = orbit(x, steps)
            print("wrote", i)


def test_map_gives_gradients_in_order_and_compiles_once_on_each_worker(client):
    def compilations():
        from loopgrad.cluster import remote

        return remote._compile.cache_info().misses

    before = client.run(compilations)
    batches = [(0.1 * k, k) for k in range(12)]
    for batch, (value, slope) in zip(batches, lg.cluster.map(lg.value_and_grad(orbit), batches), strict=True):
        assert_same(value, orbit(*batch))
        assert_gradient(orbit, batch, 0, slope, 1e-6)
    assert all(count - before[worker] <= 1 for worker, count in client.run(compilations).items())


def test_map_prints_and_mutates_in_the_caller(client, capsys):
    arrays = [np.ones(3), np.ones(20)]
    assert lg.cluster.map(scale, zip(arrays, (2.0, 3.0), strict=True), client.scheduler.address) == [None, None]
    assert_same(arrays, [np.full(3, 2.0), np.full(20, 3.0)])
    assert capsys.readouterr().out == "scaling by 2.0\nscaling by 3.0\n"


def test_map_raises_the_first_error_with_its_line_and_batch(client):
    with pytest.raises(AssertionError, match="must not be negative") as caught:
        lg.cluster.map(lg.jit(orbit), [(1.0, 1), (1.0, 2), (1.0, -1), (1.0, -2)])
    assert caught.value.__notes__[-1] == "in batch 2 of cluster.map"
    assert traceback.extract_tb(caught.value.__traceback__)[-1].line.startswith("assert steps >= 0")


def test_map_shows_progress_only_on_a_terminal(client, monkeypatch):
    for is_terminal in (False, True):
        monkeypatch.setattr("sys.stderr", stream := io.StringIO())
        stream.isatty = lambda answer=is_terminal: answer
        lg.cluster.map(orbit, [(1.0, 1)] * 4)
        assert ("2/4 batches" in stream.getvalue()) == is_terminal


def test_bad_batches_are_refused_before_any_work():
    shared = np.ones(3)
    assert lg.cluster.map(orbit, []) == []
    with pytest.raises(TypeError, match=r"write \(x,\)"):
        lg.cluster.map(orbit, [shared])
    with pytest.raises(lg.UnsupportedError, match="batches 0 and 1"):
        lg.cluster.map(scale, [(shared, 2.0), (shared[1:], 3.0)])


@pytest.mark.parametrize(("settings", "error"), [({"address": 2}, TypeError), ({"workers": 0}, ValueError)])
def test_bad_settings_start_no_cluster(settings, error):
    with pytest.raises(error, match=next(iter(settings))), lg.cluster.connect(**settings):
        pass


split_gradient = lg.value_and_grad(stages, (0, 1, 2), backend="dataflow")


@pytest.mark.parametrize("steps", [0, 1, 5])
def test_nested_loops_and_their_gradient_span_the_workers(client, steps):
    args = (*np.random.default_rng(0).standard_normal((3, 12, 12)) / 3, steps)
    value, slopes = split_gradient(*args)
    assert_same(float(value), float(stages(*args)))
    for argnum, slope in enumerate(slopes):
        assert_gradient(stages, args, argnum, slope, 1e-6)


def test_a_workers_error_comes_after_the_prints_and_writes_before_it(client, capsys):
    outcomes = []
    for function in (relay, lg.jit(relay, backend="dataflow")):
        out = np.zeros(3)
        with pytest.raises(IndexError):
            function(out, 5, 30)
        outcomes.append((out, capsys.readouterr().out))
    assert_same(*outcomes)


def test_a_device_that_the_cluster_lacks_is_named(client):
    def far(x):
        with lg.device("worker:7"):
            return x + 1

    with pytest.raises(lg.cluster.ClusterError, match="'worker:7', but the cluster has 'worker:0', 'worker:1'"):
        lg.jit(far, backend="dataflow")(1.0)


def kill_once_busy(client):
    """Kill a worker as soon as it has computed for a moment."""
    client.wait_for_workers(2)
    worker = psutil.Process(max(client.run(os.getpid).values()))
    idle = worker.cpu_times().user

    def watch():
        while worker.cpu_times().user < idle + 0.3:
            threading.Event().wait(0.02)
        worker.kill()

    threading.Thread(target=watch, daemon=True).start()
    return worker


def test_a_lost_worker_ends_a_split_loop_and_its_successor_takes_over(client):
    compiled, out = lg.jit(relay, backend="dataflow"), np.zeros(100_000)
    compiled(out, 1, 2)
    before, deadline = set(client.nthreads()), time.monotonic() + 60
    kill_once_busy(client)
    with pytest.raises(lg.cluster.ClusterError, match=r"worker:\d \(.*\) was lost"):
        compiled(out, 1_000_000, len(out))
    # The scheduler may hear of the loss later than we do.
    while set(client.nthreads()) == before and time.monotonic() < deadline:
        time.sleep(0.05)
    client.wait_for_workers(2)
    compiled(out, 2, 1)
    assert_same(out[0], orbit(1.0, 4))


def test_a_lost_workers_batches_run_again(client):
    batches = [(0.1 * k, 5_000_000) for k in range(24)]
    victim = kill_once_busy(client)
    assert_same(lg.cluster.map(orbit, batches), [orbit(start, 1000) for start, _ in batches])
    assert not victim.is_running()
