"""The plan, by its text: what is fused, what is stored and where, and how a target runs it."""

from textwrap import dedent

import numpy as np
import pytest
from plans import AVX, AVX_512, SSE, optimized, printed

import loopgrad as lg
from loopgrad.codegen import cpu, runtime

X = np.linspace(1.0, 2.0, 1000)


def expected(text):
    return dedent(text).strip()


def root_of_line(a, x, y):
    return np.sqrt(a * x + y)


def test_elementwise_ops_are_one_kernel():
    assert printed(root_of_line, 2.0, X, X + 1) == expected("""
        plan root_of_line(%a: f64, @x: f64[1000], @y: f64[1000]):
          @0 = allocate 8000 bytes (pool)
          kernel (i < 1000):
            @0[i] = sqrt(add(mul(%a, @x[i]), @y[i]))
          return @0: f64[1000]
    """)


def test_a_costly_part_is_stored_on_the_way_and_its_buffer_is_used_again():
    def shares(x):
        weights = np.exp(x)
        return weights / weights.sum()

    assert printed(shares, X) == expected("""
        plan shares(@x: f64[1000]):
          @1 = allocate 8 bytes (stack)
          @0 = allocate 8000 bytes (pool)
          kernel (i < 1000):
            t0 = exp(@x[i])
            @1[0] = sum t0 (pairwise)
            @0[i] = t0
          %0 = @1[0]
          kernel (i < 1000):
            @0[i] = div(@0[i], %0)
          return @0: f64[1000]
    """)


def test_a_loop_updates_its_array_in_place():
    def damp(x, n):
        y = x.copy()
        for _ in range(n):
            y[1:] *= 0.5
        return y

    assert printed(damp, X, 50) == expected("""
        plan damp(@x: f64[1000], %n: i64):
          %0 = maximum(%n, 0)
          @x.1 = allocate 8000 bytes (pool)
          copy (i < 1000):
            @x.1[i] = @x[i]
          loop %_ from 0 to %0 (@x.2 = @x.1):
            kernel (i < 999):
              @x.2[i + 1] = mul(@x.2[i + 1], 0.5)
            yield @x.2
          return @x.1: f64[1000]
    """)


def diffuse(conductance, u, steps):
    left, right = conductance[1:-1] + conductance[:-2], conductance[1:-1] + conductance[2:]
    for _ in range(steps):
        u = np.concatenate([u[:1], left * u[:-2] + right * u[2:], u[-1:]])
    return u


@pytest.mark.parametrize(("length", "kernels"), [(1000, 1), (9000, 0)])
def test_cheap_weights_are_stored_before_a_loop_only_while_they_fit_in_the_cache(length, kernels):
    args = np.full(length, 0.2), np.arange(length * 1.0), 50
    assert printed(diffuse, *args).partition("loop")[0].count("kernel") == kernels
    np.testing.assert_array_equal(lg.jit(diffuse)(*args), diffuse(*args))


def test_a_large_reduction_goes_in_tiles_on_threads():
    text = printed(lambda a, x: (a * x).sum(axis=1), np.ones((600, 1000)), X, scheduled=True)
    assert "on threads, %chunk < 4:" in text and "j < 1000) tile 4 x 8:" in text


@pytest.mark.parametrize(("machine", "register"), [(SSE, "xmm"), (AVX, "ymm"), (AVX_512, "zmm")])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_kernel_is_as_wide_as_the_target_says(machine, register, dtype):
    args = 2.0, X.astype(dtype), X.astype(dtype) + 1
    width = machine.vector_bytes // np.dtype(dtype).itemsize
    assert f"nest (i < 1000) width {width}:" in printed(root_of_line, *args, machine=machine, scheduled=True)
    code = runtime.assembly(cpu.translate(optimized(root_of_line, *args, machine=machine), machine).module)
    assert register == max(each for each in ("xmm", "ymm", "zmm") if each in code)


def test_neighbouring_kernels_are_merged_and_what_passed_between_them_is_not_stored():
    def spread(x):
        scaled = np.zeros(len(x))
        scaled += np.sqrt(x) * np.sqrt(x + 1)
        return scaled.min(), scaled.max()

    assert printed(spread, X) == expected("""
        plan spread(@x: f64[1000]):
          @0 = allocate 8 bytes (stack)
          @1 = allocate 8 bytes (stack)
          kernel (i < 1000):
            t0 = add(0.0, mul(sqrt(@x[i]), sqrt(add(@x[i], 1.0))))
            @0[0] = min t0 (reordered)
            @1[0] = max t0 (reordered)
          %0 = @0[0]
          %1 = @1[0]
          return %0: f64, %1: f64
    """)
