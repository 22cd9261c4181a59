"""The programs that have no ports, beside CPython: everyday ones, and patterns of array work.

python benchmarks/against_cpython.py [TEXT]
"""

import importlib
import math
import sys
import timeit
from functools import partial
from pathlib import Path

import loopgrad as lg

CORPUS = Path(__file__).resolve().parent.parent / "corpus"


def time_programs(folder: Path, only: str = "") -> None:
    sys.path.insert(0, str(folder))
    print("| Program | Speed-up over CPython | Gradient, time over the value |\n|---|--:|--:|")
    for name in sorted(path.stem for path in folder.glob("*.py") if only in path.stem):
        program = importlib.import_module(name)
        args = program.inputs("bench")
        calls = [
            partial(f, *args) for f in (program.run, lg.jit(program.run), lg.value_and_grad(program.run, program.WRT))
        ]
        expected, value, (beside_gradient, _) = (call() for call in calls)
        if not (math.isclose(value, expected, rel_tol=1e-5) and math.isclose(beside_gradient, expected, rel_tol=1e-5)):
            raise AssertionError(f"{name} gives {value} and {beside_gradient}, and CPython {expected}")
        python, compiled, gradient = (min(timeit.repeat(call, number=1, repeat=5)) for call in calls)
        print(f"| `{name}` | {python / compiled:.1f} | {gradient / compiled:.1f} |", flush=True)


if __name__ == "__main__":
    for each in ("everyday", "kernels"):
        time_programs(CORPUS / each, *sys.argv[1:])
