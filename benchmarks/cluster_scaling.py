"""A map on two workers beside one, and a loop in two stages with eight iterations in flight beside one."""

import numpy as np
from dataflow_overlap import orbit, seconds

import loopgrad as lg


def two_stages(x, first, second, steps, in_flight):
    total = 0.0
    for _ in range(steps):
        lg.loop_options(parallel_iterations=in_flight)
        with lg.device("worker:0"):
            x = np.tanh(first @ x)
        with lg.device("worker:1"):
            total += np.mean(np.sin(second @ x))
    return total


def measure() -> dict[str, float]:
    compiled, batches = lg.jit(orbit), [(start, 12_000_000) for start in np.linspace(0.0, 1.0, 16)]
    split = lg.jit(two_stages, backend="dataflow", static_argnums=4)
    matrices = np.random.default_rng(0).standard_normal((3, 800, 800)) / 30
    with lg.cluster.connect(workers=1):
        one_worker = seconds(lg.cluster.map, compiled, batches)
    with lg.cluster.connect(workers=2):
        two_workers = seconds(lg.cluster.map, compiled, batches)
        one, eight = (seconds(split, *matrices, 32, in_flight) for in_flight in (1, 8))
    return {
        "cluster.map: speed-up of two workers over one": one_worker / two_workers,
        "two stages on two workers: speed-up of parallel_iterations=8 over 1": one / eight,
    }


if __name__ == "__main__":
    for label, ratio in measure().items():
        print(f"{label}: {ratio:.2f}")
