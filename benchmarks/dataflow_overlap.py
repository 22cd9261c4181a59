"""A loop whose iterations hold independent heavy work, with eight of them in flight beside one."""

import math
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

import loopgrad as lg


def orbit(x, steps):
    for _ in range(steps):
        x = math.sin(x) + 0.5
    return x


def survey(starts, steps, in_flight):
    total = 0.0
    for i in range(len(starts)):
        lg.loop_options(parallel_iterations=in_flight)
        total += orbit(starts[i], steps)
    return total


def seconds(function: Callable[..., Any], *args: Any) -> float:
    """The best of a few calls, of which the first compiles."""
    return min(timeit.repeat(lambda: function(*args), number=1, repeat=3))


def measure() -> dict[str, float]:
    compiled, starts = lg.jit(survey, backend="dataflow", static_argnums=2), np.linspace(0.0, 1.0, 64)
    one, eight = (seconds(compiled, starts, 500_000, in_flight) for in_flight in (1, 8))
    return {"independent iterations: speed-up of parallel_iterations=8 over 1": one / eight}


if __name__ == "__main__":
    for label, ratio in measure().items():
        print(f"{label}: {ratio:.2f}")
