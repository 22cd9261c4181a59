"""Times each workload under loopgrad and under its tuned ports, every system in a fresh process of its own.

python benchmarks/against_peers.py [--only TEXT] [--peers numba numba_parallel jax torch c]
"""

import argparse
import importlib
import math
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

HERE = Path(__file__).resolve().parent
WORKLOADS = HERE.parent / "corpus" / "workloads"
PEERS = ("numba", "numba_parallel", "jax", "torch", "c")
VALUES = ("python", "loopgrad", "numba", "numba_parallel", "jax")
COLUMNS = (*VALUES, "loopgrad grad", "jax grad", "torch grad", "c grad")
Seconds = dict[str, float]

RATIOS: dict[str, Callable[[Seconds], float]] = {
    "value, speed-up over CPython": lambda t: t["python"] / t["loopgrad"],
    "value, speed-up over Numba": lambda t: t["numba"] / t["loopgrad"],
    "value, speed-up over Numba on every core": lambda t: t["numba_parallel"] / t["loopgrad"],
    "value, speed-up over the faster of Numba and JAX": lambda t: min(t["numba"], t["jax"]) / t["loopgrad"],
    "gradient, speed-up over JAX": lambda t: t["jax grad"] / t["loopgrad grad"],
    "gradient, speed-up over PyTorch": lambda t: t["torch grad"] / t["loopgrad grad"],
    "gradient, time over C": lambda t: t["loopgrad grad"] / t["c grad"],
    "gradient, time over our own value": lambda t: t["loopgrad grad"] / t["loopgrad"],
    "first call, speed-up over Numba": lambda t: t["numba first"] / t["loopgrad first"],
    "first gradient, speed-up over JAX": lambda t: t["jax grad first"] / t["loopgrad grad first"],
}


def _timed(label: str, call: Callable[[], Any], expected: float) -> Seconds:
    """The first call, and the best of the later ones that fit in a second. Every call has to give the right value."""
    seconds: list[float] = []
    while len(seconds) < 2 or (sum(seconds[1:]) < 1 and len(seconds) <= 200):
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
        value = float(result[0] if isinstance(result, tuple) else result)
        if not math.isclose(value, expected, rel_tol=1e-5):
            raise AssertionError(f"{label} gives {value}, and CPython {expected}")
    return {f"{label} first": seconds[0], label: min(seconds[1:])}


def _time_system(system: str, name: str, expected: float, columns: Sequence[str]) -> Seconds:
    sys.path[:0] = [str(WORKLOADS), str(HERE / "peers")]
    workload = importlib.import_module(name)
    args = workload.inputs("bench")
    if system == "python":
        start = time.perf_counter()
        value = float(workload.run(*args))
        return {"python": time.perf_counter() - start, "value": value}
    if system == "loopgrad":
        import loopgrad as lg

        value, gradient = lg.jit(workload.run), lg.value_and_grad(workload.run, workload.WRT)
        calls = {system: partial(value, *args), f"{system} grad": partial(gradient, *args)}
    elif system == "xla":
        import loopgrad as lg

        calls = {system: partial(lg.jit(workload.run, backend="xla"), *args)}
    else:
        ports = importlib.import_module(f"{system}_ports")
        tables = {system: getattr(ports, "VALUE", {}), f"{system} grad": getattr(ports, "GRADIENT", {})}
        calls = {label: table[name](args) for label, table in tables.items() if name in table and label in columns}
    return {key: each for label, call in calls.items() for key, each in _timed(label, call, expected).items()}


def in_fresh_process(system: str, name: str, expected: float = math.nan, columns: Sequence[str] = COLUMNS) -> Seconds:
    with tempfile.TemporaryDirectory() as empty:
        os.environ["LOOPGRAD_CACHE_DIR"] = empty
        try:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                return pool.submit(_time_system, system, name, expected, columns).result()
        finally:
            del os.environ["LOOPGRAD_CACHE_DIR"]


def time_workloads(peers: Sequence[str] = PEERS, only: str = "") -> dict[str, Seconds]:
    """Seconds by workload and system. It prints them as a Markdown table of milliseconds while it goes."""
    print("| milliseconds |", " | ".join(COLUMNS), "|")
    print("|---|" + "--:|" * len(COLUMNS))
    table = {}
    for name in sorted(path.stem for path in WORKLOADS.glob("*.py") if only in path.stem):
        seconds = table[name] = in_fresh_process("python", name)
        expected = seconds.pop("value")
        for system in ("loopgrad", *peers):
            seconds |= in_fresh_process(system, name, expected)
        cells = (f"{1e3 * seconds[column]:.2f}" if column in seconds else "" for column in COLUMNS)
        print(f"| {name} |", " | ".join(cells), "|", flush=True)
    return table


def ratios(table: dict[str, Seconds], title: str) -> dict[str, float]:
    """One of the ratios, for each workload that has the systems it needs."""
    found = {}
    for name, seconds in table.items():
        try:
            found[name] = RATIOS[title](seconds)
        except KeyError:
            continue
    return found


def print_summary(table: dict[str, Seconds]) -> None:
    print("\n| Ratio | Geometric mean | Least | Greatest |\n|---|--:|--:|--:|")
    for title in RATIOS:
        if values := list(ratios(table, title).values()):
            print(f"| {title} | {geometric_mean(values):.2f} | {min(values):.2f} | {max(values):.2f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="*", default=PEERS, choices=PEERS)
    parser.add_argument("--only", default="", help="time only the workloads with this in their name")
    options = parser.parse_args()
    print_summary(time_workloads(options.peers, options.only))
