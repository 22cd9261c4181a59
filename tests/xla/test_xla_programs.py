"""Users' programs through XLA, against CPython."""

import sys

import numpy as np
import pytest
from corpora import assert_gradient, assert_same, modules

import loopgrad as lg
from loopgrad.codegen import xla

jax = pytest.importorskip("jax")


@pytest.fixture
def compilations(monkeypatch):
    """A list that gains an entry each time XLA compiles."""
    from loopgrad.codegen.xla import program

    seen, variant = [], program.Variant
    monkeypatch.setattr(program, "Variant", lambda *args: seen.append(args) or variant(*args))
    return seen


@pytest.mark.parametrize("name", ["sinkhorn", "soft_dtw"])
def test_a_workload_and_its_gradient(name):
    workload = modules("workloads")[name]
    args = workload.inputs("small")
    value, gradients = lg.value_and_grad(workload.run, workload.WRT, backend="xla")(*args)
    assert_same(value, workload.run(*args), rtol=1e-6)
    for argnum, gradient in zip(workload.WRT, gradients, strict=True):
        assert_gradient(workload.run, args, argnum, gradient, getattr(workload, "FD_STEP", 1e-6))


def countdown(x):
    seen = []
    while x > 0:
        print(x / 3, len(seen))
        seen.append(x)
        x -= 1.0
    return np.array(seen)


def test_each_line_is_printed_once_though_the_list_outgrows_its_room(capsys, compilations):
    expected, printed = countdown(100.0), capsys.readouterr().out
    compiled = lg.jit(countdown, backend="xla")
    assert_same(compiled(100.0), expected)
    assert capsys.readouterr().out == printed
    assert_same(compiled(70.0), countdown(70.0))
    assert len(compilations) == 2


def shrink(x):
    while x > 1e-3:
        lg.loop_options(maximum_iterations=500)
        x = 0.99 * np.sin(x)
    return x


def test_maximum_iterations_sizes_a_gradients_stack(compilations):
    assert lg.grad(shrink, backend="xla")(0.01) == pytest.approx(lg.grad(shrink, backend="reference")(0.01))
    assert len(compilations) == 1


def fill(a, n):
    for i in range(n):
        a[i] = i
    print("filled")


def test_an_error_has_pythons_message_and_keeps_earlier_writes(capsys):
    a = np.zeros(3)
    with pytest.raises(IndexError, match="index 3 is out of bounds for axis 0 with size 3"):
        lg.jit(fill, backend="xla")(a, 10**12)
    assert (a.tolist(), capsys.readouterr().out) == ([0, 1, 2], "")


def clear_front(a, share):
    a[: int(share * len(a))] = 0.0
    return a.sum()


def test_a_slice_whose_length_depends_on_the_data_is_written_in_full():
    compiled = lg.jit(clear_front, backend="xla")
    assert [compiled(np.ones(2000), share) for share in (0.001, 0.75)] == [1998, 500]


def rounded(x, y):
    return (x + 1e16) - 1e16, x / 49, x / y / 7, np.log(np.exp(x * 100))


def test_scalar_arithmetic_stays_as_written():
    with np.errstate(over="ignore"):
        assert lg.jit(rounded, backend="xla")(49.0, 3.0) == rounded(49.0, 3.0)


def ones(n):
    return np.ones((n, n, n))


@pytest.mark.parametrize("n", [10**5, 10**9])
def test_an_array_too_large_for_any_device_raises(n):
    with pytest.raises((MemoryError, ValueError)):
        lg.jit(ones, backend="xla")(n)


def test_doubles_stay_doubles_and_the_users_settings_stay_as_they_were():
    with jax.enable_x64(False), jax.numpy_dtype_promotion("strict"):
        assert_same(lg.jit(lambda x: x + 1e-12, backend="xla")(np.ones(2)), np.ones(2) + 1e-12, rtol=1e-15)
        assert (jax.numpy.ones(1).dtype, jax.config.jax_numpy_dtype_promotion) == (np.float32, "strict")


def test_without_jax_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(ImportError, match=r"\[xla\]"):
        xla.compile(lg.trace(shrink, 1.0))
