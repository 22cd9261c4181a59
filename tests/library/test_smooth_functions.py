"""Each line of `smooth_functions.txt`: its values against NumPy's or SciPy's, and two derivatives against mpmath's."""

import ast
import functools
import itertools
import re
from pathlib import Path

import numpy as np
import pytest
import scipy.special
from numpy_cases import assert_as_cpython, function_of, outcome
from scipy.special import cython_special

import loopgrad as lg
from loopgrad.ops.special import scipy_function, slopes

mpmath = pytest.importorskip("mpmath")

TEXT = Path(__file__).with_name("smooth_functions.txt").read_text()
LINES = [line for line in TEXT.splitlines() if not line.startswith("#")]
DOMAINS = {
    "x": [0.0, 1e-20, -1e-6, 0.7, -3.0, 45.0, -1e20],
    "s t": [0.0, -1e-20, 1e-6, 0.07, -1.0, 2.3, -27.0],
    "q r": [1e-20, 1e-6, 0.7, 1.0, 9.5, 400.0, 1e20],
    "a b c": [0.02, 0.7, 1.0, 2.0, 23.0],
    "p": [1e-20, 0.03, 0.5, 0.55, 0.999],
    "u v": [0.0, 1e-20, -0.15, 0.6, -0.999],
    "m": [0.0, 1e-20, 0.6, 0.999, -40.0],
    "h": [0.0, 0.4, np.pi / 2, -2.0, 7.0],
    "n": [0, 1, 2, 5],
    "z": [0j, 1e-20 + 1e-20j, 0.3 - 0.6j, -0.7 + 1.5j],
}
POINTS = {name: points for names, points in DOMAINS.items() for name in names.split()}
EDGES = [0.0, -1.0, 1.0, -2.5, 1e-300, 1e300, -1e300, np.inf, -np.inf, np.nan]


def blend(results, part):
    """One real number, to which each result and each part of it adds."""
    results = results if isinstance(results, tuple) else (results,)
    return sum([(k + 1) * part((1 - 0.5j) * y) for k, y in enumerate(results)])


class Row:
    def __init__(self, line):
        call, _, exact = line.partition(" = ")
        used = {node.id for node in ast.walk(ast.parse(call)) if isinstance(node, ast.Name)}
        self.varied = sorted(used & set(POINTS) - {"n"})
        self.names = [*self.varied, "n"]
        self.function = function_of(self.names, [f"return {call}"])
        self.exact = eval(f"lambda {', '.join(self.names)}: ({exact or call.partition('.')[2]})", dict(vars(mpmath)))
        self.columns = [POINTS[name] if name in used else [0] for name in self.names]

    def points(self):
        """Those at which the arguments tie, and as many others."""
        tied = [np.resize(column, max(map(len, self.columns))) for column in self.columns]
        rng, is_plain = np.random.default_rng(0), sum(len(column) > 1 for column in self.columns) == 1
        return tied if is_plain else [np.append(x, rng.permutation(x)) for x in tied]

    @functools.cache  # noqa: B019
    def along(self, point, direction):
        """The size of the value and its first two derivatives, by differences in as many digits as those take."""
        # Only a positive argument has a singularity near by when it is small.
        sizes = [1, *(abs(x) for x, name in zip(point, self.varied, strict=False) if name in "pqr" or abs(x) > 1)]
        with mpmath.workdps(32 + 2 * int(np.log10(max(sizes) / min(sizes)))):
            step = mpmath.mpf(1e-9) * min(sizes)
            moved = ([x + k * step * way for x, way in zip(point, direction, strict=False)] for k in (-1, 0, 1))
            below, at, above = (blend(self.exact(*each, point[-1]), mpmath.re) for each in moved)
            return [float(y) for y in (abs(at), (above - below) / (2 * step), (above - 2 * at + below) / step**2)]


@pytest.mark.parametrize("line", [line for line in LINES if line.partition(" = ")[0].count("special.") < 2])
def test_values_at_the_edges(line):
    row = Row(line)
    columns = [column + EDGES * (name not in "nz") for name, column in zip(row.names, row.columns, strict=True)]
    grid = list(itertools.product(*columns))[:: 7 if len(row.varied) > 2 else 1]
    args = list(map(np.array, zip(*grid, strict=True)))
    actual, expected = np.array(lg.jit(row.function, backend="reference")(*args)), np.array(outcome(row.function, args))
    # At its poles the beta function has no one limit.
    is_far = ~(np.abs(args) < 1e19).all(0) | ~np.isfinite(expected)
    # Where both arguments are huge, SciPy's series overflows.
    least = np.fmin.reduce(np.real(args[:2]))
    is_open = ("special.beta" in line) & (((least <= 0) & is_far) | ((least > 1e19) & np.isnan(expected)))
    wrong = np.argwhere(~np.isclose(actual, expected, rtol=1e-11, atol=1e-305, equal_nan=True) & ~is_open)
    assert [(grid[at[-1]], actual[*at], expected[*at]) for at in wrong] == []


@pytest.mark.parametrize("line", LINES)
def test_first_and_second_derivatives(line):
    row = Row(line)
    function, (*points, orders) = row.function, row.points()
    ways = tuple(0.6 + 0.8j if name == "z" else 1 / (k + 1) for k, name in enumerate(row.varied))
    gradient = lg.grad(lambda xs: np.sum(blend(function(*xs, orders), np.real)))
    moves = tuple(np.full(len(orders), way) for way in ways)
    firsts, seconds = lg.jit(lambda xs: lg.jvp(gradient, (xs,), (moves,)), backend="reference")(tuple(points))
    for i, point in enumerate(zip(*(column.tolist() for column in (*points, orders)), strict=True)):
        size, slope, curvature = row.along(point, ways)
        if not 1e-300 < size + abs(slope) + abs(curvature) < np.inf:
            continue
        # An error is no fault beside the value's own rounding, over the distance in which an argument doubles.
        spans = [max(1, abs(x)) for x in point[:-1]]
        for k, first in enumerate(firsts):
            exact = row.along(point, tuple(way * (j == k) for j, way in enumerate(ways)))[1]
            slack = 1e-11 * size / spans[k] + 1e-15 * (size < 1e-9)
            assert (first[i] * ways[k]).real == pytest.approx(exact, rel=1e-8, abs=slack), (point, k)
        found = sum(second[i] * way for second, way in zip(seconds, ways, strict=True)).real
        slack = 1e-8 * (size / min(spans) + abs(slope)) / min(spans) + 1e-12 * (size < 1e-9)
        assert found == pytest.approx(curvature, rel=1e-6, abs=slack), point


def test_every_slope_has_a_line():
    public = {name.strip("_").removesuffix("_d") for name in slopes.table(scipy_function)}
    called = set(re.findall(r"special\.(\w+)\(", TEXT))
    # These are reached through others, and those of the distributions by `test_stats.py`.
    of_distributions = {name for name in public if re.fullmatch(r"(n?binom|beta|cauchy)_(p[dmp]f|cdf|i?sf)", name)}
    assert public - called - of_distributions == {"psi", "sinpi", "cospi"}


def test_native_code_has_the_value_of_every_function_that_cython_special_exports():
    calls = []
    for name in sorted({re.sub(r"__pyx_fuse_[\d_]+", "", key) for key in cython_special.__pyx_capi__}):
        kinds = getattr(getattr(scipy.special, name), "types", ["ld"])[0].partition("->")[0]
        args = ("n" if kind in "lq" else x for kind, x in zip(kinds, "nnnab"[-len(kinds) :], strict=True))
        calls.append(f"special.{name}({', '.join(args)})")
    function = function_of(["n", "a", "b"], [f"return [{', '.join(calls)}]"])
    assert_as_cpython(lg.jit(function), function, (2, 0.3, 0.6))


def test_scipys_loops_take_every_dtype_and_run_on_threads(backend):
    def several(x, z, n):
        small, order = x.astype(np.float32), n.astype(np.int8)
        total = np.zeros(len(x))
        for i in range(len(x)):
            total[i] = scipy.special.jv(n[i], x[i]) + scipy.special.ellipj(x[i], 0.5)[1]
        return (
            total,
            scipy.special.airy(small),
            scipy.special.jv(order, z),
            scipy.special.kelvin(x),
            scipy.special.j0(n),
        )

    x = np.linspace(0.0, 4.0, 5 if backend == "reference" else 5001)
    assert_as_cpython(lg.jit(several, backend=backend), several, (x, x * (1 + 1j), np.arange(len(x)) % 4))


@pytest.mark.parametrize("call", ["jv(x, 2.0)", "hyp1f1(1.0, x, 2.0)", "mathieu_a(2, x)", "ive(1, x + 1j).real"])
def test_a_missing_slope_is_refused_by_name(call):
    with pytest.raises(lg.UnsupportedError, match=f"derivative of `scipy.special.{call.partition('(')[0]}`"):
        lg.grad(function_of(["x"], [f"return special.{call}"]), backend="reference")(1.5)
