"""One-line programs over a fixed set of inputs, and their comparison with CPython.

Each line of `cases/*.txt` is statements that end in an expression. A line that starts with `?` may be refused.
"""

import ast
import cmath
import copy
import linecache
import math
import warnings
from pathlib import Path

import numpy as np
import scipy.fft
import scipy.integrate
import scipy.linalg
import scipy.ndimage
import scipy.signal
import scipy.spatial
import scipy.special
import scipy.stats
from corpora import assert_same

import loopgrad as lg


def wavy(*shape, phase=0.0):
    return np.sin(np.arange(1.0, 1 + math.prod(shape)) ** 2 + phase).reshape(shape)


INPUTS = {
    "v": wavy(4),
    "w": wavy(4, phase=1.0),
    "u": wavy(3, phase=2.0),
    "pos": 0.5 + 0.4 * wavy(4, phase=3.0),
    "long": wavy(11, phase=0.5),
    "one": np.array([0.7]),
    "none": np.zeros(0),
    "odd": np.array([np.nan, -np.inf, -0.0, 2.5, np.inf, -1.5]),
    "gaps": np.array([[1.0, np.nan, 3.0], [np.nan, np.nan, 0.5]]),
    "m": wavy(3, 4),
    "col": wavy(3, 1, phase=1.5),
    "sq": wavy(3, 3, phase=0.3) + 2 * np.eye(3),
    "spd": wavy(3, 3) @ wavy(3, 3).T + np.eye(3),
    "cube": wavy(2, 3, 4, phase=0.7),
    "sqs": wavy(2, 3, 3) + 3 * np.eye(3),
    "v32": wavy(4).astype(np.float32),
    "z": wavy(4) + 1j * wavy(4, phase=1.0),
    "zm": wavy(3, 3) + 1j * wavy(3, 3, phase=1.0),
    "ints": np.array([7, -3, 0, 12]),
    "idx": np.array([2, 0, -1, 2]),
    "labels": np.array([3, 1, 3, 0, 1, 3]),
    "im": np.arange(12).reshape(3, 4) * 5 % 7 - 2,
    "i32": np.array([5, -2, 9, 1], np.int32),
    "u8": np.array([1, 100, 250, 7], np.uint8),
    "u64": np.array([1, 2**63 + 5, 0, 12], np.uint64),
    "mask": np.array([True, False, True, True]),
    "x": 0.75,
    "y": -2.5,
    "zero": 0.0,
    "big": 1e308,
    "nan": math.nan,
    "inf": math.inf,
    "c": 0.5 - 1.25j,
    "i": 1,
    "j": -2,
    "k": 3,
    "n0": 0,
    "huge": 2**62,
    "yes": True,
}
GLOBALS = {"np": np, "math": math, "cmath": cmath, "scipy": scipy, "special": scipy.special, "la": np.linalg}
GLOBALS |= {"P": np.polynomial, "ramp": np.vectorize(lambda t: t if t > 0 else 0)}


FILES = sorted((Path(__file__).parent / "cases").glob("*.txt"))
LINES = [line for path in FILES for line in path.read_text().splitlines() if line and line[0] != "#"]
# A line may name the first NumPy or SciPy that it is meant for, or the first that it is not.
for mark, library in (("# NumPy ", np), ("# SciPy ", scipy)):
    LINES = [line for line in LINES if np.lib.NumpyVersion(library.__version__) >= (line.partition(mark)[2] or "1.0.0")]
LINES = [
    line for line in LINES if np.lib.NumpyVersion(np.__version__) < (line.partition("# Before NumPy ")[2] or "9.0.0")
]
# These run the library's own Python, which is made of what the others test.
STAGED = (Path(__file__).parent / "cases" / "staged.txt").read_text().splitlines()


def function_of(parameters, lines):
    """A function whose source can be found."""
    text = f"def case({', '.join(parameters)}):\n" + "".join(f"    {line}\n" for line in lines)
    file, scope = f"<case {hash(text)}>", dict(GLOBALS)
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    exec(compile(text, file, "exec"), scope)
    return scope["case"]


class Case:
    def __init__(self, line):
        self.may_refuse = line.startswith("?")
        *self.statements, self.result = map(ast.unparse, ast.parse(line.lstrip("? ")).body)
        used = {node.id for node in ast.walk(ast.parse(line.lstrip("? "))) if isinstance(node, ast.Name)}
        self.inputs = {name: value for name, value in INPUTS.items() if name in used}
        self.arrays = [name for name, value in self.inputs.items() if isinstance(value, np.ndarray)]

    def function(self, before=(), after=(), returned=None, extra=()):
        """The case as a function. It also gives back the arrays, to show what changed."""
        returned = returned or f"result, ({''.join(name + ', ' for name in self.arrays)})"
        body = [*before, *self.statements, f"result = {self.result}", *after, f"return {returned}"]
        return function_of([*self.inputs, *extra], body)

    def with_fixed_lengths(self):
        return self.function(), list(self.inputs.values())

    def with_varying_lengths(self):
        """Each array is cut to a size that the compiler cannot know, and that leaves it as it is."""
        cuts = [f"{name} = {name}[{':most, ' * self.inputs[name].ndim}].copy()" for name in self.arrays]
        return self.function(before=cuts, extra=["most"]), [*self.inputs.values(), 99]

    def with_a_write_to_the_result(self):
        return self.function(after=["result[...] = 1"]), list(self.inputs.values())


def outcome(function, args):
    try:
        with warnings.catch_warnings(action="ignore"):
            return function(*copy.deepcopy(args))
    except Exception as error:
        return error


def assert_same_types(actual, expected):
    assert type(actual) is type(expected), f"{actual!r} is not {expected!r}"
    if isinstance(expected, tuple | list):
        for got, wanted in zip(actual, expected, strict=True):
            assert_same_types(got, wanted)


def assert_as_cpython(compiled, function, args, may_refuse=False):
    actual, expected = outcome(compiled, args), outcome(function, args)
    if isinstance(actual, lg.UnsupportedError) and may_refuse:
        return
    if isinstance(expected, Exception):
        assert type(actual) is type(expected), f"{actual!r} is not {expected!r}, for {args}"
    elif isinstance(actual, Exception):
        raise AssertionError(f"{actual!r} is not {expected!r}, for {args}") from actual
    else:
        assert_same_types(actual, expected)
        assert_same(actual, expected)
