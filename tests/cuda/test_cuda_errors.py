"""What goes wrong in a kernel, what is refused, and what `explain` says."""

import inspect
import math
import traceback

import numpy as np
import pytest
import scipy.special

import loopgrad as lg

X = np.random.default_rng(0).uniform(1, 2, 300)


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(k for k, line in enumerate(lines) if text in line)


def risky(x, where):
    total = 0.0
    for i in range(len(x)):
        pair = np.array([x[i], 2.0])
        if x[i] > 100:
            raise RuntimeError("too large", i, pair)
        total += math.sqrt(x[i]) * x[where[i]]
    return total


def test_the_error_is_that_of_the_lowest_trip(simulated):
    compiled = lg.jit(risky, backend="cuda")
    for simulated.backwards in (False, True):
        for large, negative, outside in ((7, 90, 200), (90, 7, 200), (200, 90, 7)):
            x, where = X.copy(), np.arange(300)
            x[large], x[negative], where[outside], where[299] = 101, -1, 1000, 2000
            with pytest.raises(Exception) as theirs:
                risky(x, where)
            with pytest.raises(theirs.type) as ours:
                compiled(x, where)
            assert str(ours.value) == str(theirs.value)
            line = traceback.extract_tb(theirs.tb)[-1].lineno
            assert f"line {line}" in "".join(traceback.format_exception(ours.value))
    assert compiled(X, np.arange(300)) == pytest.approx(risky(X, np.arange(300)))


def test_after_an_error_an_argument_has_only_the_earlier_writes(gpu):
    def f(x, out):
        for i in range(20):
            for j in range(15):
                out[i, j] += 1
                out[i, j] += math.sqrt(x[15 * i + j])

    x, ours, theirs = X.copy(), np.ones((20, 15)), np.ones((20, 15))
    for function, out in ((lg.jit(f, backend="cuda"), ours), (f, theirs)):
        function(X, out)
        x[[100, 200]] = -1
        with pytest.raises(ValueError, match=r"math domain|input, got -"):
            function(x, out)
    np.testing.assert_array_equal(ours, theirs)


def test_an_endless_trip_does_not_hide_an_earlier_error(gpu):
    def f(x):
        total = 0.0
        for each in x:
            y = math.log(each)
            while y > 1e-3:
                y *= 0.5 if each < 5 else 1.0
            total += y
        return total

    x = X.copy()
    x[3], x[200] = -1, 9
    with pytest.raises(ValueError, match=r"math domain|input, got -"):
        lg.jit(f, backend="cuda")(x)


def test_too_little_memory_is_an_error_and_the_next_call_works(simulated):
    compiled = lg.jit(lambda x: np.outer(x, x), backend="cuda")
    simulated.limit = 100_000
    with pytest.raises(MemoryError, match="the GPU has no room"):
        compiled(X)
    simulated.limit = 1 << 30
    np.testing.assert_array_equal(compiled(X), np.outer(X, X))


def smooth(x):
    out, level = np.zeros(len(x)), 0.0
    for i in range(len(x)):
        level = 0.9 * level + x[i]
        out[i] = level
    return out


def test_a_program_with_nothing_for_the_gpu_is_refused(gpu):
    with pytest.raises(lg.UnsupportedError, match=rf"(?s)nothing for a GPU.*:{line_of(smooth, 'for i')}: .*`level`"):
        lg.jit(smooth, backend="cuda")(X)


def test_a_function_with_no_code_for_the_gpu_is_refused(gpu):
    with pytest.raises(lg.UnsupportedError, match=r"test_cuda_errors.py:\d+: `scipy.special.j0` has no code"):
        lg.jit(lambda x: scipy.special.j0(x), backend="cuda")(X)


def mixed(x):
    y = np.exp(x)
    z = smooth(y)
    while z.max() > 1:
        z = z * 0.5
    total = 0.0
    for each in z:
        while each < 10:
            each *= 3
        total += each
    return total


def test_work_that_stays_on_the_host_is_warned_of_and_explained(gpu):
    compiled = lg.jit(mixed, backend="cuda")
    with pytest.warns(UserWarning, match="on the host: a trip uses") as caught:
        assert compiled(X) == pytest.approx(mixed(X))
    assert [each.lineno for each in caught] == [line_of(smooth, "for i")]
    said = [" ".join(line.split()) for line in compiled.explain(X).splitlines()]
    assert [line.partition(":")[0] for line in said if line.startswith("runs")] == [
        "runs on the host",
        "runs on the host, which launches its kernels",
        "runs on the GPU, with a thread for each trip",
        "runs on the GPU, within each thread",
    ]
    assert f"fetches an array from line {line_of(smooth, 'for i')} from the GPU" in said
    assert "sends `x` to the GPU, unless it is given arrays that are there" in said
