"""Each primitive, exported and run by the real thing, against NumPy, at the edges of its domain too."""

import itertools

import numpy as np
import pytest
from runtimes import run_graph

from loopgrad import UnsupportedError, backends, ir, ops
from loopgrad.ops import Span

pytestmark = pytest.mark.parametrize("runtime", ["onnx", "tensorflow"])

ELEMENTWISE = [each for each in vars(ops).values() if type(each) is ops.Elementwise]
BINARY = """add sub mul div scale floordiv mod fmod power copysign maximum minimum hypot arctan2 and or xor
    shift_left shift_right eq ne lt le gt ge add_overflows sub_overflows mul_overflows"""
FLOATS = [0, -0.0, 1e-9, 0.1, -0.3, 0.5, 0.75, 1, -1, 2.5, -3.25, 8, 20, 1000, -1e18, np.inf, -np.inf, np.nan]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def samples(dtype):
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        negatives, halfway = [-1, -2, -7, limits.min] * (dtype.kind == "i"), [2**32 - 1] * (dtype.itemsize == 8)
        return np.array([0, 1, 2, 3, 7, 70, limits.max, *negatives, *halfway], dtype)
    return np.array({"b": [False, True], "f": FLOATS, "c": [1 + 2j, -0.5j, 3]}[dtype.kind], dtype)


def compare(runtime, function, arguments, folder, free_axes=True):
    types = [ir.Type(x.dtype, (None,) * x.ndim if free_axes else x.shape) for x in map(np.asarray, arguments)]
    graph = ir.trace_graph(function, types)
    expected = backends.compile(graph, "reference")(*arguments)
    for got, wanted, value in zip(run_graph(runtime, graph, arguments, folder), expected, graph.outputs, strict=True):
        tolerance = 100 * np.finfo(wanted.dtype).eps if wanted.dtype.kind in "fc" else 0
        if tolerance:
            np.testing.assert_allclose(got, wanted, tolerance, tolerance, strict=True, err_msg=repr(value.op))
        else:
            np.testing.assert_array_equal(got, wanted, strict=True, err_msg=repr(value.op))


@pytest.mark.parametrize(
    "dtype", [np.dtype(name) for name in ["?", "i1", "i4", "i8", "u1", "u4", "u8", "f4", "f8", "c16"]], ids=str
)
def test_elementwise(runtime, dtype, tmp_path):
    primitives = [each for each in ELEMENTWISE if dtype.kind in each.kinds and each is not ops.make_complex]

    def function(a, b):
        results = [each(a, b) if each.name in BINARY.split() else each(a) for each in primitives]
        # SciPy and C disagree about the sign of lgamma at minus infinity.
        results = [abs(x) if x.made_by(ops.lgamma) else x for x in results]
        return [*results, ops.select(ops.eq(a, b), a, b), ops.convert(a, bool), ops.convert(a, np.float32)]

    pairs = np.array(list(itertools.product(samples(dtype), repeat=2)), dtype).T.copy()
    if runtime == "onnx" and dtype.kind == "c":
        with pytest.raises(UnsupportedError, match="is complex128, and ONNX Runtime takes and gives no complex"):
            compare(runtime, function, pairs, tmp_path)
    else:
        compare(runtime, function, pairs, tmp_path)


def test_functions_keep_their_relative_accuracy(runtime, rng, tmp_path):
    small = [ops.log1p, ops.expm1, ops.sinh, ops.arctan, ops.arcsin, ops.arcsinh, ops.arctanh, ops.erf, ops.tan]
    x = np.geomspace(1e-30, 0.99, 300) * rng.choice([-1, 1], 300)
    graph = ir.trace_graph(lambda x: [*(each(x) for each in small), ops.erfc(20 * x)], [ir.Type(x.dtype, x.shape)])
    expected = backends.compile(graph, "reference")(x)
    np.testing.assert_allclose(run_graph(runtime, graph, [x], tmp_path), expected, rtol=1e-12)


def test_a_cosine_is_accurate_at_any_angle(runtime, tmp_path):
    x = np.r_[np.pi / 2 * np.arange(200), np.linspace(0, 7, 200), 1e22, 1.5e308]
    graph = ir.trace_graph(lambda x: [ops.cos(x)], [ir.Type(x.dtype, x.shape)])
    np.testing.assert_allclose(run_graph(runtime, graph, [x], tmp_path)[0], np.cos(x), rtol=0, atol=1e-15)


def test_a_logarithm_is_exact_at_powers_of_its_base(runtime, tmp_path):
    graph = ir.trace_graph(lambda x, y: [ops.log2(x), ops.log10(y)], [ir.Type(ir.FLOAT, (20,))] * 2)
    results = run_graph(runtime, graph, [2.0 ** np.arange(20), 10.0 ** np.arange(20)], tmp_path)
    np.testing.assert_array_equal(results, [np.arange(20)] * 2)


@pytest.mark.parametrize("free_axes", [False, True])
@pytest.mark.parametrize("dtype", ["?", "i2", "i8", "f8"])
def test_indexing(runtime, rng, dtype, free_axes, tmp_path):
    def function(x, i, step, positions):
        indices = [
            [i],
            [i, 0, i],
            [Span(1, 2, 2), i],
            [Span(3, -2, 2), Span(0, 1, i), Span(i, 1, 1)],
            [i, Span(0, step, 2)],
            [Span(-1, -1, i - 2)],
        ]
        other = ops.transpose(ops.reshape(x, x.shape[::-1]))
        results = [ops.read(x, [Span(i, 0, 2)]), ops.append(ops.truncate(x, i), ops.read(x, [0])), ops.append(x, x)]
        for index in indices:
            results += [ops.read(x, index), ops.update(x, index, ops.read(other, index)), ops.update(x, index, 1)]
            results += [ops.accumulate(x, index, ops.read(x, index))] if dtype != "?" else []
        for places in ([positions], [positions, 2 - positions]):
            values = ops.reshape(
                ops.convert(ops.iota(ops.size(ops.gather(x, places).shape)), dtype), ops.gather(x, places).shape
            )
            results += [ops.gather(x, places), ops.scatter(x, places, values), ops.scatter(x, places, 0)]
            results += [ops.scatter_add(x, places, values)] if dtype != "?" else []
        return [*results, ops.pack([x, other]), ops.broadcast(x, (*x.shape[:2], i, x.shape[2]), [0, 1, 3])]

    x = rng.integers(0, 2 if dtype == "?" else 99, (4, 3, 3)).astype(dtype)
    compare(runtime, function, [x, 2, 2, np.array([[2, 0], [2, 1]])], tmp_path, free_axes)


@pytest.mark.parametrize("dtype", ["?", "u1", "u8", "i4", "i8", "f4", "f8"])
def test_reductions(runtime, rng, dtype, tmp_path):
    def function(x, empty):
        kinds = ["max", "min"] + ["sum", "prod"] * (dtype != "?")
        results = [ops.reduce(y, kind, axes) for kind in kinds for y in (x, empty) for axes in (None, [0], [1])]
        results += [ops.arg_extreme(x, kind, axis) for kind in ("max", "min") for axis in (0, 1)]
        results += [ops.argsort(x), ops.argsort(empty), ops.nonzero(ops.convert(ops.read(x, [0]), bool))]
        products = [] if dtype == "?" else [ops.cumsum(x, 1), x @ ops.read(x, [1]), empty @ ops.transpose(empty)]
        return results + products

    x = rng.integers(0, 4, (3, 6)).astype(dtype)
    if x.dtype.kind == "f":
        x[0, 1], x[0, 3], x[0, 4] = np.nan, np.inf, np.nan
    if dtype in ("i8", "u8"):
        x[1] += np.iinfo(dtype).max // 3 * 2
    compare(runtime, function, [x, x[:, :0]], tmp_path)


@pytest.mark.parametrize("n", [1, 2, 7])
def test_linear_algebra(runtime, rng, n, tmp_path):
    def function(a, b):
        a = ops.reshape(a, [a.shape[0]] * 2)
        definite = a @ ops.transpose(a) + ops.convert(ops.eq(a, a), a.dtype)
        values, vectors, converged = ops.eigh(a)
        failures = [ops.solve(a * 0, b)[1], ops.cholesky(-definite)[1], ops.det(a * 0)]
        triangular = [ops.triangular_solve(definite, b, lower) for lower in (False, True)]
        triangular.append(ops.unit_triangular_solve(definite, b, True))
        factors = [*ops.cholesky(definite), values, vectors * vectors, converged]
        return [*ops.solve(a, b), ops.det(a), *ops.slogdet(a), *triangular, *factors, *failures]

    compare(runtime, function, [rng.standard_normal((n, n)), rng.standard_normal((n, 2))], tmp_path)


def test_what_only_tensorflow_has(runtime, rng, tmp_path):
    def function(a):
        u, s, vh, _ = ops.svd(a, False)
        return [*ops.qr(a, True), u * u, s, vh * vh]

    if runtime == "onnx":
        with pytest.raises(UnsupportedError, match="ONNX cannot express svd on float64"):
            compare(runtime, function, [np.eye(2)], tmp_path)
    else:
        compare(runtime, function, [rng.standard_normal((4, 3))], tmp_path)


@pytest.mark.parametrize("n", [8, 7])
def test_complex_numbers_between_real_ends(runtime, rng, n, tmp_path):
    def function(a, b):
        z, spectrum = ops.make_complex(a, b), ops.fft(ops.make_complex(a, 1), False)

        def step(k, carry):
            [total], row = carry, ops.read(z, [k])
            return True, ir.cond(ops.read(a, [k, 0]) > 0, lambda: [total * row], lambda: [ops.concatenate([row])])

        results = [z / spectrum, ops.exp(z), ops.log(z), ops.sqrt(z), z**z, ops.conj(z) @ ops.transpose(z)]
        results += [ops.fft(spectrum - z, True), ops.reduce(z, "sum", [0]), ops.select(a > b, z, 2j)]
        results += ir.loop(step, [ops.full(a.shape[1:], 1j)], count=a.shape[0]).final
        return [abs(z), ops.eq(z, ops.conj(z)), *(part(x) for x in results for part in (ops.real, ops.imag))]

    compare(runtime, function, list(rng.uniform(-1, 1, (2, 3, n))), tmp_path)


def test_arrays_that_are_known_to_be_empty(runtime, tmp_path):
    def function(a, none):
        return [ops.reshape(ops.broadcast(a, (0, *a.shape)), (0, 1)), ops.argsort(none)]

    compare(runtime, function, [np.ones(3), np.ones(0)], tmp_path, free_axes=False)


def test_a_product_is_scaled_in_full_precision(runtime, rng, tmp_path):
    def function(a):
        return [(a * 0.1) @ a, (a @ a) / 3, ops.transpose(a) @ a, ops.exp(ops.transpose(a)) @ ops.transpose(a)]

    compare(runtime, function, [rng.standard_normal((3, 3))], tmp_path, free_axes=False)


def test_nesting_past_what_protobuf_reads_is_refused(runtime, tmp_path):
    def nested(x, depth):
        if not depth:
            return [x]
        return ir.cond(x > 1, lambda: nested(ops.log(x), depth - 1), lambda: [x])

    # An older ONNX Runtime takes twice as long to load each further level.
    is_slow = runtime == "onnx" and np.lib.NumpyVersion(pytest.importorskip("onnxruntime").__version__) < "1.31.0"
    compare(runtime, lambda x: nested(x, 8 if is_slow else 30), [1e9], tmp_path)
    with pytest.raises(UnsupportedError, match="cannot nest"):
        compare(runtime, lambda x: nested(x, 49), [1e9], tmp_path)
