"""Waiting: the cost of a call, of a first gradient with a cold and a warm cache, and of compiling a long function."""

import os
import runpy
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numba

import loopgrad as lg

WORKLOADS = sorted((Path(__file__).resolve().parent.parent / "corpus" / "workloads").glob("*.py"))

FIRST_GRADIENT = """
import runpy, sys, time
import loopgrad as lg, loopgrad.api.public, loopgrad.codegen.cpu
workload = runpy.run_path(sys.argv[1])
args, start = workload["inputs"]("small"), time.perf_counter()
lg.grad(workload["run"], workload["WRT"])(*args)
print(time.perf_counter() - start)
"""

STATEMENTS = (
    "x = x * 0.{k} + math.sin(y)",
    "if x > y + 0.{k}: y -= 0.5 * x",
    "for i in range(n): y = 0.{k} * y + x / (i + 1)",
    "y = min(y, {k}.0) - abs(x) / {k}",
)


def affine(x, y):
    return 2.0 * x + y


def call_seconds(function: Callable[[float, float], Any]) -> float:
    return min(timeit.repeat(lambda: function(1.0, 2.0), number=100_000, repeat=7))


def warm_speedup(workload: Path) -> float:
    with tempfile.TemporaryDirectory() as cache:
        command, environment = (
            [sys.executable, "-c", FIRST_GRADIENT, workload],
            os.environ | {"LOOPGRAD_CACHE_DIR": cache},
        )
        cold, warm = (float(subprocess.check_output(command, env=environment)) for _ in range(2))
    return cold / warm


def compile_seconds(statements: int, transform: Callable[..., Any]) -> float:
    lines = [STATEMENTS[k % len(STATEMENTS)].format(k=k + 1) for k in range(statements)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "long.py")
        path.write_text("\n    ".join(["import math\ndef run(x, y, n):", *lines, "return x + y"]))
        function, start = transform(runpy.run_path(str(path))["run"]), time.perf_counter()
        function(0.5, 0.25, 3)
        return time.perf_counter() - start


def measure() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as empty:
        os.environ["LOOPGRAD_CACHE_DIR"] = empty
        figures = {"trivial call: time over Numba's": call_seconds(lg.jit(affine)) / call_seconds(numba.njit(affine))}
        for name, transform in (("value", lg.jit), ("gradient", lg.grad)):
            _, short, long = (compile_seconds(statements, transform) for statements in (4, 100, 1000))
            figures[f"compiling a {name}: time for 1,000 statements over 100"] = long / short
    speedups = [warm_speedup(workload) for workload in WORKLOADS]
    return figures | {"first gradient: speed-up of a warm cache over a cold one": geometric_mean(speedups)}


if __name__ == "__main__":
    for label, ratio in measure().items():
        print(f"{label}: {ratio:.2f}")
