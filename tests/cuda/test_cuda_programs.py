"""Programs on the GPU give what CPython and the native backend give."""

import math
import warnings

import numpy as np
import pytest
from corpora import modules
from native.array_graphs import random_graph

import loopgrad as lg
from loopgrad import backends

pytestmark = pytest.mark.filterwarnings("error:Though the backend")
RANDOM = np.random.default_rng(0)
TABLE, ROW, COLUMN = (RANDOM.uniform(1, 2, shape) for shape in ((70, 150), 150, 70))
WHERE = RANDOM.integers(0, 150, 400)


def assert_close(actual, expected, rtol=1e-11):
    if isinstance(expected, tuple | list):
        for each in zip(actual, expected, strict=True):
            assert_close(*each, rtol)
    else:
        assert np.asarray(actual).dtype == np.asarray(expected).dtype and np.shape(actual) == np.shape(expected)
        np.testing.assert_allclose(
            actual, expected, rtol, atol=rtol * np.abs(np.multiply(expected, 0.01)).max(initial=0)
        )


@pytest.mark.parametrize("name", ["barrier_option", "heat_jacobi", "implied_vol", "sinkhorn", "sphere_tracing"])
def test_a_workload_and_its_gradient(name, gpu):
    module = modules("workloads")[name]
    args = module.inputs("small")
    assert_close(lg.jit(module.run, backend="cuda")(*args), module.run(*args), 1e-9)
    gradients = (lg.value_and_grad(module.run, module.WRT, backend=each)(*args) for each in ("cuda", "reference"))
    assert_close(*gradients, 1e-7)


def expressions(a, x, y):
    inside = a[2:, 1:-1] + a[:-2, 1:-1] - 2 * a[1:-1, 2:]
    return np.where(a > x, np.sqrt(a * x), -a), inside, a.T[::-2] * y, np.concatenate([x, y * 2])


def reductions(a, x, y):
    b = a * x
    totals = b.sum(), b.sum(axis=0), b.max(axis=1), (a[1:, 1:] > 1.5).sum(), (a > 1.001).all(), (a / 1.5).prod(axis=0)
    return totals, a @ x, y @ a, a.argmax(), a.argmin(axis=0), a[:, :9].argmax(axis=1), a.cumsum(axis=1)


def products(a, x, y):
    batch = a[:64].reshape(40, 16, 15)
    return a @ a.T, a.T @ a[:, :40], a[::2, ::3] @ a[:50, ::-1], a[:, :0] @ a[:0], batch @ batch.transpose(0, 2, 1)


def gathers_and_scatters(a, x, y):
    sums, counts, last = np.zeros(150, a.dtype), np.zeros(150, np.int64), x.copy()
    values = a.ravel()[:400]
    np.add.at(sums, WHERE, values)
    np.add.at(counts, WHERE, 1)
    last[WHERE] = values
    return a[:, WHERE], sums, counts, last


def in_place(a, x, y):
    for _ in range(20):
        a[1:] = a[:-1] * 0.5 + x
        a[3, 4] += a[5, 6]
        x[:3] = a[9, :3]
    return a[3, 4]


def local_arrays(a, x, y):
    """Each trip has arrays on its stack, and others whose size depends on the data."""
    out, total = np.empty(len(x)), np.zeros(40)
    for j in range(len(x)):
        v, small = a[: 2 + j % 60, j].copy(), np.zeros(5)
        while v.sum() > 1.0:
            v = v[::-1] * 0.5 + v * 0.25
            small[len(v) % 5] += v[0]
        out[j] = small.max() + v.argmax()
        total += a[:40, j] * out[j]
    return out, total


def carried(a, x, y):
    best, any_large, count, last, pairs, histogram = -np.inf, False, 0, 0.0, [], np.zeros(200)
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            last = float(a[i, j])
            best = max(best, last)
            if last > 1.999:
                any_large = True
                count += 1
            histogram[int(last * 99)] += x[j]
            pairs.append(last * 2)
    return best, any_large, count, last, np.array(pairs), histogram


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        *((each, np.float64) for each in (expressions, reductions, products, in_place, local_arrays, carried)),
        *((each, np.float32) for each in (reductions, gathers_and_scatters)),
        (gathers_and_scatters, np.complex128),
    ],
)
def test_a_program_gives_and_changes_what_cpython_does(function, dtype, gpu):
    ours, theirs = ([each.astype(dtype) for each in (TABLE, ROW, COLUMN)] for _ in range(2))
    rtol = 1e-5 if dtype == np.float32 else 1e-11
    assert_close(lg.jit(function, backend="cuda")(*ours), function(*theirs), rtol)
    assert_close(ours, theirs, rtol)


def test_lengths_that_vary(gpu):
    def f(a, n):
        total = 0.0
        for i in range(n):
            total += a[i % len(a), 0] ** 2
        return total, a.sum(), a.sum(axis=0), a.min(axis=1), a[: max(n, 0)].T @ a[: max(n, 0)]

    compiled = lg.jit(f, backend="cuda")
    for shape, n in ((70, 50), 40), ((300, 41), 500), ((9, 700), 0), ((5000, 9), 300_000):
        a = RANDOM.uniform(1, 2, shape)
        assert_close(compiled(a, n), f(a, n), 1e-10)


def root(c, scale):
    x = c
    while abs(x * x - c) > 1e-6 * c:
        x = (x + c / x) / 2
    return x * scale


def lookups(table, weights):
    total = 0.0
    for k in range(len(WHERE)):
        x = table[WHERE[k]]
        for step in range(k % 90):
            x = math.sin(x * table[step]) / 2 + weights[step % 3]
        total += x * x
    return total


def test_transforms(gpu):
    def batch(cs, scale):
        return lg.vmap(root, (0, None))(cs, scale)

    for cs in (ROW * 50, ROW.astype(np.float32) * 50):
        assert_close(
            lg.vmap(lg.jit(root, backend="cuda"), (0, None))(cs, 2.0), np.array([root(c, 2.0) for c in cs]), 1e-6
        )
    assert_close(*(lg.jvp(lg.jit(batch, backend=each), (ROW, 2.0), (ROW, 1.0)) for each in ("cuda", "reference")))


def test_a_gradient_has_the_same_bits_in_any_order_and_in_any_arena(simulated):
    """Its tapes outgrow the first arena, and its threads meet in the gradient of the table."""
    gradient, weights = lg.value_and_grad(lookups, (0, 1), backend="cuda"), np.array([0.1, 0.2, 0.3])
    counts, results = [], []
    for simulated.backwards, simulated.memory_bytes in ((False, 1 << 30), (True, 1 << 30), (True, 1 << 16)):
        before = simulated.launches
        results.append(gradient(ROW, weights))
        counts.append(simulated.launches - before)
    assert_close(results[0], lg.value_and_grad(lookups, (0, 1))(ROW, weights))
    assert len({np.hstack([value, *slopes]).tobytes() for value, slopes in results}) == 1
    assert counts[0] > counts[1] == counts[2]


def test_the_gradient_of_parallel_steps_within_a_serial_loop_is_parallel(gpu):
    def f(u, rate):
        for _ in range(10):
            new = u.copy()
            for i in range(1, len(u) - 1):
                z = u[i]
                while abs(change := z + rate * z**3 - (u[i - 1] + u[i + 1]) / 2) > 1e-12:
                    z -= change / (1 + 3 * rate * z * z)
                new[i] = z
            u = new
        return (u**2).sum()

    assert_close(*(lg.value_and_grad(f, (0, 1), backend=each)(ROW, 0.1) for each in ("cuda", "native")), 1e-9)


def test_an_array_and_its_borders_take_one_launch(simulated):
    def f(a):
        b = a.copy()
        b[1:-1, 1:-1] = a[2:, 1:-1] + a[:-2, 1:-1] + a[1:-1, 2:]
        return b

    before = simulated.launches
    assert_close(lg.jit(f, backend="cuda")(TABLE), f(TABLE))
    assert simulated.launches == before + 1


def test_sums_that_meet_keep_tiny_terms_and_infinities(gpu):
    def f(values):
        sums = np.full(150, -0.0)
        np.add.at(sums, WHERE % 140, values)
        return sums

    values = RANDOM.standard_normal(400) * 10.0 ** (WHERE % 140 * 4.4 - 310)
    values[:3] = np.inf, np.nan, -np.inf
    np.testing.assert_allclose(result := lg.jit(f, backend="cuda")(values), f(values), rtol=1e-13, atol=1e-322)
    assert np.signbit(result[140:]).all()


def test_a_long_float32_sum_is_as_accurate_as_numpys(gpu):
    x = np.full(3_000_000, 0.1, np.float32)
    assert abs(lg.jit(lambda x: x.sum(), backend="cuda")(x) / x.sum(dtype=float) - 1) < 1e-6


def test_a_steady_loop_keeps_its_arrays_on_the_device(simulated):
    def relax(a, sweeps):
        for _ in range(sweeps):
            a = (np.roll(a, 1, 0) + a[::-1]) / 2
        return a

    compiled, costs = lg.jit(relax, backend="cuda"), []
    for sweeps in (20, 20, 200):
        before = simulated.uploaded, simulated.downloaded, len(simulated.blocks)
        assert_close(compiled(TABLE, sweeps), relax(TABLE, sweeps))
        costs.append(np.subtract((simulated.uploaded, simulated.downloaded, len(simulated.blocks)), before).tolist())
    assert costs[1:] == [[TABLE.nbytes, TABLE.nbytes, 0]] * 2


def test_arguments_that_overlap_and_calls_of_python(gpu, capsys):
    double = lg.external(lambda x: x * 2, like=lambda x: x)

    def f(x, y):
        for k in range(10):
            x = double(x + y[k]) * y[: len(x)]
            print(x[:2].round(3))
        return x

    expected, printed = f(ROW[:100], ROW), capsys.readouterr().out
    assert_close(lg.jit(f, backend="cuda")(ROW[:100], ROW), expected)
    assert capsys.readouterr().out == printed


@pytest.mark.parametrize("seed", [0, 7, 9, 12, 16, 24])
def test_a_random_graph_gives_what_the_reference_does(seed, gpu):
    warnings.filterwarnings("ignore", "Though the backend")
    graph, args = random_graph(seed)
    expected = backends.compile(graph, "reference")(*args)
    assert_close(backends.compile(graph, "cuda", [0, 4])(*(arg.copy() for arg in args)), expected, 0)
