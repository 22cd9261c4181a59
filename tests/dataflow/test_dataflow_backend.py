"""`backend="dataflow"` against CPython, and what it promises about order, overlap and copies."""

import math
import os
import signal
import threading
import tracemalloc

import numpy as np
import pytest
from corpora import assert_gradient, assert_same, modules

import loopgrad as lg
from loopgrad import backends
from loopgrad.codegen import cpu, xla
from loopgrad.dataflow import kernels
from loopgrad.dataflow.frames import all_sources
from loopgrad.dataflow.graph import reachable


def orbit(x, steps):
    for _ in range(steps):
        x = math.sin(x) + 0.5
    return x


@pytest.mark.parametrize("name", list(modules("workloads"))[::3])
def test_a_workload_and_its_gradient(name):
    workload = modules("workloads")[name]
    args, argnum = workload.inputs("small"), workload.WRT[0]
    value, slope = lg.value_and_grad(workload.run, argnum, backend="dataflow")(*args)
    assert_same(value, workload.run(*args), 1e-6)
    assert_gradient(workload.run, args, argnum, slope, getattr(workload, "FD_STEP", 1e-6))


def test_parallel_iterations_never_changes_a_bit():
    def weighted(x, in_flight):
        total = 0.0
        for row in x:
            lg.loop_options(parallel_iterations=in_flight)
            for entry in row:
                lg.loop_options(parallel_iterations=in_flight)
                total += orbit(entry, 50) * entry
        return total

    x = np.random.default_rng(0).standard_normal((5, 40))
    compiled = lg.jit(weighted, backend="dataflow", static_argnums=1)
    assert len({compiled(x, in_flight) for in_flight in (1, 2, 10, 64)}) == 1


def test_an_error_leaves_the_prints_and_writes_before_it_and_no_others(capsys):
    def fill(out, steps, divisors):
        for i in range(len(steps)):
            assert steps[i] >= 0, f"negative at {i}"
            out[i] = orbit(1.0, steps[i]) / int(divisors[i])
            print("wrote", i)

    # The later iterations fail at once, while the earlier ones are still at work.
    steps, divisors = np.array([200_000, 1, 300_000, -1, 1, -1]), np.array([1, 2, 0, 1, 1, 1])
    outcomes = []
    for function in (fill, lg.jit(fill, backend="dataflow")):
        out = np.zeros(6)
        with pytest.raises(ZeroDivisionError):
            function(out, steps, divisors)
        outcomes.append((out, capsys.readouterr().out))
    assert_same(*outcomes)


def summed(x, out, steps):
    total = 0.0
    for i in range(len(x)):
        total += orbit(x[i], steps)
    return total


def written(x, out, steps):
    for i in range(len(out)):
        out[i] = orbit(x[i], steps)


def listed(x, out, steps):
    return [orbit(start, steps) for start in x if start > 0]


@pytest.mark.parametrize("function", [summed, written, listed])
def test_independent_heavy_work_does_not_wait_for_the_iteration_before(function):
    graph = backends.compile(lg.trace(function, np.ones(20), np.ones(30), 5), "dataflow").graph
    [heavy] = [node for node in graph.nodes.values() if "sin" in str(node.kernel or "")]
    assert heavy not in reachable(all_sources(heavy), all_sources)


def test_updates_and_appends_do_not_copy_their_arrays(monkeypatch):
    def history(table, count):
        seen = []
        for i in range(count):
            before = table[i]
            if i % 3:
                table[i] = orbit(before, 3)
            for j in range(2):
                seen.append(table[i] + j)
        return table[0] + seen[count]

    copied, make_private = [], kernels.make_private

    def counting(arrays, position):
        before = id(arrays[position])
        make_private(arrays, position)
        copied.append(id(arrays[position]) != before)

    monkeypatch.setattr(kernels, "make_private", counting)
    compiled = lg.jit(history, backend="dataflow")
    assert_same(compiled(np.ones(1000), 500), history(np.ones(1000), 500))
    assert len(copied) > 500 and sum(copied) <= 3


def test_memory_is_flat():
    compiled = lg.jit(orbit, backend="dataflow")

    def peak(steps):
        tracemalloc.start()
        try:
            compiled(1.0, steps)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    compiled(1.0, 3)
    assert peak(10_000) < peak(100) + 20_000


def test_ctrl_c_stops_the_kernels_on_every_thread(monkeypatch):
    monkeypatch.setenv("LOOPGRAD_NUM_THREADS", "2")
    compiled = lg.jit(summed, backend="dataflow")
    compiled(np.ones(20), np.ones(20), 1)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        compiled(np.ones(20), np.ones(20), 10**15)
    for thread in threading.enumerate():
        if thread.name.startswith("loopgrad"):
            thread.join(30)
            assert not thread.is_alive()


def test_an_xla_scope_is_one_computation_and_the_rest_is_native(monkeypatch):
    pytest.importorskip("jax")

    def partly(x, steps):
        x = np.exp(x)
        with lg.xla_scope():
            for _ in range(steps):
                x = np.tanh(x) + 1
            x = x * x
        return x.sum()

    used = []
    for generator in (cpu, xla):
        monkeypatch.setattr(generator, "compile", lambda *args, f=generator.compile: used.append(f) or f(*args))
    x = np.linspace(0.0, 1.0, 20)
    assert_same(lg.jit(partly, backend="dataflow")(x, 3), partly(x, 3))
    on_xla = [f.__module__.startswith(xla.__name__) for f in used]
    assert (sum(on_xla), all(on_xla)) == (1, False)
