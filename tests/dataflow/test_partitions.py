"""Graphs cut at random into parts, each with an executor on a thread of its own, against CPython."""

import pickle
import random
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

import numpy as np
import pytest
from corpora import assert_same, modules

from loopgrad import ir
from loopgrad.api.programs import stage_call
from loopgrad.backends import dataflow, reference
from loopgrad.codegen import cpu
from loopgrad.dataflow import Graph, WhileContext, gradients
from loopgrad.dataflow.executor import Run
from loopgrad.dataflow.partitions import CALLER, partition


class Scattering(ir.Copier):
    """Moves to another device now and then."""

    def __init__(self, seed):
        super().__init__()
        self.random, self.device = random.Random(seed), None

    def emit(self, op):
        if self.random.random() < 0.15:
            self.device = self.random.choice([None, "worker:0", "worker:1", "worker:2"])
        with ir.placed(ir.Placement(self.device)):
            return super().emit(op)


def run_in_parts(graph, feeds, note=lambda message: None):
    def send(device, batch):
        note(message := pickle.dumps(batch))
        runs[device].receive(pickle.loads(message))

    runs = {device: Run(part.plan(), 1, send) for device, part in partition(graph, "worker:0").items()}
    with ThreadPoolExecutor(len(runs)) as pool:
        futures = {device: pool.submit(run.execute, feeds if device == CALLER else ()) for device, run in runs.items()}
        finished, _ = wait(futures.values(), 60, FIRST_EXCEPTION)
        for run in runs.values():
            run.abort(TimeoutError())
        for future in finished:
            future.result()
        return futures[CALLER].result()


@pytest.fixture
def in_parts(monkeypatch):
    """Kernels run on the reference backend, which has nothing to compile."""
    monkeypatch.setattr(cpu, "compile", reference.compile)
    before = dataflow.elsewhere.set(run_in_parts)
    yield
    dataflow.elsewhere.reset(before)


@pytest.mark.parametrize("name", list(modules("workloads"))[1::3])
def test_a_workload_gives_its_value_however_it_is_cut(name, in_parts):
    workload = modules("workloads")[name]
    call = stage_call(workload.run, workload.inputs("small"))
    outputs = dataflow.compile(Scattering(name).graph(call.graph))(*call.inputs)
    assert_same(call.finish(outputs), workload.run(*workload.inputs("small")), 1e-6)


def test_colocation_keeps_a_gradients_large_values_on_their_device():
    graph, width, sent = Graph(), 10_000, []
    x, w = graph.inputs = [graph.placeholder(name, np.float64, ()) for name in "xw"]

    def body(y):
        with graph.on_device("worker:1"):
            wide = graph.apply(lambda y, w: np.full(width, y * w), y, w)
            return [graph.apply(lambda wide: np.mean(wide * wide) ** 0.5, wide)]

    [y] = WhileContext(graph).build(lambda y: graph.apply(lambda y: y < 100, y), body, [x])
    graph.outputs = gradients(y, [x, w])
    np.testing.assert_allclose(run_in_parts(graph, [1.0, 3.0], sent.append), [3**5, 5 * 3**4])
    assert 0 < max(map(len, sent)) < width
