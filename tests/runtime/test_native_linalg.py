"""The runtime's linear algebra, against NumPy's."""

import dataclasses
import functools
import itertools
import sys
import types

import numpy as np
import pytest
from handwritten import I8, program

from loopgrad import ops
from loopgrad.codegen import runtime
from loopgrad.codegen.llvm import capsules, symbols, ufuncs
from loopgrad.codegen.runtime import linalg
from loopgrad.codegen.runtime.linalg import fourier
from loopgrad.errors import UnsupportedError
from loopgrad.target import host

INEXACT = [np.dtype(code) for code in "fdFD"]


@functools.cache
def caller(name, dtype, target=None):
    """With a target, the routine is compiled for it, into the calling module."""
    module = runtime.Module(target and f"lg_{name}.{dtype}", target)
    symbol = symbols.find(linalg.routine(module, name, dtype))

    def write(c, ctx, slots, results):
        args = [slots[position].to(type_) for position, type_ in enumerate(symbol.params[1:])]
        results[0] = c.call(symbol.name, ctx, *args).to("i64")

    return program(write, [(I8, 0)] * len(symbol.params[1:]), [(I8, 0)], module=module)


def call(name, dtype, *args, target=None):
    (status,) = caller(name, dtype, target)(
        *(arg.ctypes.data if isinstance(arg, np.ndarray) else int(arg) for arg in args)
    )
    return status


def random(dtype, *shape):
    rng = np.random.default_rng(sum(shape))
    return (rng.standard_normal(shape) + (1j * rng.standard_normal(shape) if dtype.kind == "c" else 0)).astype(dtype)


def assert_close(got, expected):
    tolerance = 3000 * np.finfo(got.dtype).eps
    np.testing.assert_allclose(got, expected, tolerance, tolerance * np.max(np.abs(expected), initial=0))


def gemm(a, b, out, add, target=None):
    (m, k), n, size = a.shape, b.shape[1], a.itemsize
    layouts = [item for x in (a, b) for item in (x, x.strides[0] // size, x.strides[1] // size)]
    assert call("gemm", a.dtype, m, n, k, *layouts, out, out.strides[0] // size, add, target=target) == runtime.OK


LAYOUTS = [np.ascontiguousarray, np.asfortranarray, lambda x: np.repeat(x[::-1], 2, 1)[::-1, ::2]]


@pytest.mark.parametrize("dtype", INEXACT, ids=str)
def test_products_of_any_shape_and_strides(dtype):
    shapes = [
        *itertools.product([0, 1, 2, 7, 70], [0, 1, 3, 16, 75], [0, 1, 13]),
        (250, 270, 300),
        (1, 300, 300),
        (32, 150, 41),
    ]
    for (m, n, k), left, right, add in itertools.product(shapes, LAYOUTS, LAYOUTS, (False, True)):
        a, b, before = left(random(dtype, m, k)), right(random(dtype, k, n)), random(dtype, m + 1, n + 2)
        if not add:
            before[:m, :n] = np.nan
        out, expected = before.copy(), before.copy()
        gemm(a, b, out[:m, :n], add)
        expected[:m, :n] = np.einsum("ik,kj", a, b) + (before[:m, :n] if add else 0)
        assert_close(out, expected)


@pytest.mark.parametrize(("vector_bytes", "registers"), [(16, 16), (16, 32), (32, 16), (64, 32)])
@pytest.mark.parametrize("dtype", INEXACT[:2], ids=str)
def test_products_of_every_width_on_other_targets(dtype, vector_bytes, registers):
    target = dataclasses.replace(host(), vector_bytes=vector_bytes, vector_registers=registers, level_2_bytes=128 << 10)
    for n, layout, add in itertools.product([*range(2, 67), 150], LAYOUTS[:2], (False, True)):
        a, b, out = random(dtype, 7, 5), layout(random(dtype, 5, n)), random(dtype, 8, n + 1)
        expected = out.copy()
        gemm(a, b, out[:7, :n], add, target)
        expected[:7, :n] = a @ b + add * expected[:7, :n]
        assert_close(out, expected)


def test_a_product_has_the_same_bits_at_any_thread_count(threads):
    a, b, products = random(np.dtype("d"), 130, 600), random(np.dtype("d"), 600, 150), set()
    for count in (1, 2, 5):
        threads(count)
        gemm(a, b, out := np.empty((130, 150)), False)
        products.add(out.tobytes())
    assert len(products) == 1


def assert_as_numpy(primitive, sizes, operands, flags=(), native_flags=()):
    before = [x.copy() for x in operands]
    expected = primitive.evaluate(*operands, *flags)
    expected = list(expected) if primitive.multiple else [expected]
    succeeded = expected.pop() if expected[-1].dtype == bool else True
    results = [np.empty(np.shape(each), each.dtype) for each in expected]
    status = call(primitive.name, operands[0].dtype, *sizes, *operands, *results, *flags, *native_flags)
    assert status == (runtime.OK if succeeded else runtime.NOT_FACTORISED)
    for got, wanted in zip(results, expected, strict=True) if succeeded else ():
        assert_close(got, wanted)
    np.testing.assert_equal(list(operands), before)


@pytest.mark.parametrize("dtype", INEXACT, ids=str)
@pytest.mark.parametrize("n", [0, 1, 2, 7, 20, 50])
def test_square_matrices(dtype, n):
    a = random(dtype, n, n) / 4 + np.roll(np.eye(n, dtype=dtype), 1, 0) * 3
    positive = np.tril(a @ a.conj().T) + np.triu(a, 1)
    for k in (0, 1, 9):
        assert_as_numpy(ops.solve, (n, k), (a, random(dtype, n, k)))
        for lower in (False, True):
            assert_as_numpy(ops.triangular_solve, (n, k), (positive, random(dtype, n, k)), (lower,), (False, False))
    for primitive in (ops.det, ops.slogdet):
        assert_as_numpy(primitive, (n,), (a,))
    assert_as_numpy(ops.cholesky, (n,), (positive,))
    assert_as_numpy(ops.eigh, (n,), (random(dtype, n, n),))


@pytest.mark.parametrize("scale", [1.0, 1e-200, 1e200])
def test_small_eigenproblems_have_lapacks_signs(scale):
    rng = np.random.default_rng(0)
    for n in range(1, 27):
        dense = rng.standard_normal((n, n))
        banded, split = np.triu(dense, -1), np.triu(dense, -1) * (rng.random((n, n)) < 0.8)
        for a in (dense, banded, split + np.diag(np.arange(n)), np.eye(n), np.eye(n, k=-1), np.zeros((n, n))):
            assert_as_numpy(ops.eigh, (n,), (a * scale,))


@pytest.mark.parametrize("n", [3, 50])
def test_a_singular_matrix_is_reported(n):
    ones = np.ones((n, n))
    assert_as_numpy(ops.solve, (n, n), (ones, ones))
    assert_as_numpy(ops.cholesky, (n,), (ones,))
    assert_as_numpy(ops.det, (n,), (ones,))
    sign, log = np.empty(()), np.empty(())
    assert (call("slogdet", ones.dtype, n, ones, sign, log), sign, log) == (runtime.OK, 0, -np.inf)


@pytest.mark.parametrize("dtype", INEXACT, ids=str)
def test_qr_and_svd_have_numpys_signs(dtype):
    for shape, complete in itertools.product([(0, 3), (3, 0), (1, 1), (5, 3), (3, 5), (12, 12)], (False, True)):
        for primitive in (ops.qr, ops.svd):
            assert_as_numpy(primitive, shape, (random(dtype, *shape),), (complete,))


@pytest.mark.parametrize("dtype", INEXACT[2:], ids=str)
def test_fourier_transforms(dtype):
    for shape, inverse in itertools.product([(0, 4), (1, 1), (3, 64), (2, 101)], (False, True)):
        assert_as_numpy(ops.fft, shape, (random(dtype, *shape),), (inverse,))


@pytest.mark.parametrize("changed", [None, np.add, np.fft._pocketfft_umath.ifft], ids=["gone", "other", "reversed"])
def test_a_change_in_numpys_private_transform_is_an_error(monkeypatch, changed):
    monkeypatch.setitem(sys.modules, "changed", types.SimpleNamespace(fft=changed))
    monkeypatch.setattr(fourier, "_HOME", "changed")
    with pytest.raises(UnsupportedError, match=r"`fft` of NumPy .* has changed"):
        fourier._checked_loop.__wrapped__("fft", np.dtype(complex))


def test_a_loop_that_a_ufunc_lacks_is_an_error():
    with pytest.raises(UnsupportedError, match="`sin` has no loop for int8, int8"):
        ufuncs.inner_loop(np.sin, "bb")


@pytest.mark.parametrize("dtype", ["?", "i1", "u4", "i8", "u8", "f4", "f8"])
def test_sorting_is_stable_with_nan_last(dtype):
    pool = np.array([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 2, -3]) if "f" in dtype else np.arange(-4, 5)
    for n in (0, 1, 2, 37, 1000):
        x, order = np.random.default_rng(n).choice(pool, (3, n)).astype(dtype), np.empty((3, n), I8)
        call("argsort", x.dtype, 3, n, x, order)
        np.testing.assert_array_equal(order, np.argsort(x, kind="stable"))


def test_long_sorts_of_keys_that_differ_early_and_late():
    rng = np.random.default_rng(0)
    close = rng.choice([-1.0, 1.0, 1e300], 5000) * (1 + 1e-15 * rng.integers(0, 500, 5000))
    for x in (rng.standard_normal(5000), close, rng.integers(0, 2**40, 5000), np.full(5000, 7)):
        call("argsort", x.dtype, 1, len(x), x, order := np.empty(len(x), I8))
        np.testing.assert_array_equal(order, np.argsort(x, kind="stable"))


def test_a_lapack_with_wider_integers_is_refused(monkeypatch):
    assert capsules.linalg_routine("lapack", "dpotrf")
    monkeypatch.setattr(capsules, "_capsule_name", lambda capsule: b"void (char *, int64_t *, double *, int64_t *)")
    with pytest.raises(UnsupportedError, match="`dpotrf` does not take 32-bit integers"):
        capsules.linalg_routine("lapack", "dpotrf")
