"""Measures every figure in docs/performance.md, prints them as Markdown tables and redraws docs/speed.svg.

It needs the `bench` extra, a C compiler for the C peers, and a quiet machine.
"""

import os
import subprocess
import sys
from pathlib import Path

import against_peers
import chart

HERE = Path(__file__).resolve().parent
TOPICS = (
    "latency",
    "against_cpython",
    "derivatives",
    "ode_gradients",
    "tensorflow_models",
    "keras_models",
    "dataflow_overlap",
    "cluster_scaling",
    "xla_backend",
)


def main() -> None:
    # These pin OpenBLAS to older kernels, which would slow the peers.
    for name in [name for name in os.environ if name.startswith("OPENBLAS_")]:
        del os.environ[name]
    table = against_peers.time_workloads()
    against_peers.print_summary(table)
    chart.draw(table, HERE.parent / "docs" / "speed.svg")
    for topic in TOPICS:
        print(f"\n{topic}", flush=True)
        subprocess.run([sys.executable, HERE / f"{topic}.py"], check=True)


if __name__ == "__main__":
    main()
