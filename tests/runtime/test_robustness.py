"""No input crashes the interpreter, and compiled functions live well with signals, threads and forks."""

import contextlib
import math
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import loopgrad as lg


def element(a, i):
    return a[i]


def store(a, i):
    a[i] = 1.0


def gather(a, positions):
    return a[positions]


def add(a, b):
    return a + b


def product(a, b):
    return a @ b


def reshape(a, n):
    return a.reshape(n, n)


def divide(a, b):
    return a // b


def square_of(n):
    table = np.zeros((n, n))
    for i in range(3):
        table[i, i] = i
    return table


def cube_of(n):
    return np.ones((n, n, n))


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (element, (np.ones(20), 20)),
        (element, (np.ones(20), -21)),
        (element, (np.ones(0), 0)),
        (element, (np.ones(20), -(2**63))),
        (store, (np.ones(20), 2**61)),
        (gather, (np.ones(20), np.array([0, 2**40]))),
        (add, (np.ones(20), np.ones(21))),
        (product, (np.ones((20, 30)), np.ones((20, 30)))),
        (reshape, (np.ones(20), 5)),
        (reshape, (np.ones(0), 2**32)),
        (divide, (1, 0)),
        (square_of, (-1,)),
        (square_of, (2**24,)),
    ],
)
def test_a_bad_input_raises_what_python_does(function, args):
    with pytest.raises((IndexError, ValueError, ZeroDivisionError, MemoryError)) as expected:
        function(*args)
    with pytest.raises(MemoryError if issubclass(expected.type, MemoryError) else expected.type):
        lg.jit(function)(*args)


@pytest.mark.parametrize(
    ("function", "n"), [(square_of, 2**32), (square_of, 2**31), (cube_of, 2**22), (cube_of, 2**62)]
)
def test_a_size_that_overflows_raises(function, n):
    with pytest.raises((ValueError, MemoryError)):
        lg.jit(function)(n)


def runaway(x):
    return runaway(x + 1.0)


def test_runaway_recursion_raises():
    with pytest.raises(RecursionError):
        lg.jit(runaway)(0.0)


def endless_while(x, n):
    while n:
        x = math.cos(x)
    return x


def endless_count(x, n):
    for _ in range(n * 10**15):
        x = 0.5 * x + 1.0
    return x


def endless_inner_loop(x, n):
    results = np.zeros(64)
    for i in range(64):
        results[i] = endless_while(x + i, n)
    return results.sum()


def endless_on_arrays(x, n):
    grid = np.full((400, 400), x)
    while n:
        grid = np.cos(grid @ grid)
    return grid.sum()


def endless_kernel(x, n):
    points = np.arange(1 + n * 10**6) * x
    return np.sin(np.subtract.outer(points, points)).sum()


ENDLESS = [endless_while, endless_count, endless_inner_loop, endless_on_arrays, endless_kernel]


@pytest.mark.parametrize("function", ENDLESS)
def test_ctrl_c_stops_an_endless_loop_and_the_function_still_works(function):
    compiled = lg.jit(function)
    before = compiled(0.5, 0)
    with pytest.raises(KeyboardInterrupt):
        # The timer's thread gets to run only because the call has released the GIL.
        threading.Timer(0.05, signal.raise_signal, (signal.SIGINT,)).start()
        compiled(0.5, 1)
    assert compiled(0.5, 0) == before


def relax(x, steps):
    for _ in range(steps):
        x = x + 0.1 * np.sin(x[::-1])
    return (x * x).sum()


def test_calls_from_several_threads_compile_and_run_at_once():
    compiled = lg.value_and_grad(relax)
    jobs = [(np.linspace(0, 1, 50_000 + seed), seed % 5) for seed in range(24)]
    with ThreadPoolExecutor(6) as callers:
        results = list(callers.map(lambda job: compiled(*job), jobs))
    for job, result in zip(jobs, results, strict=True):
        assert result[0] == pytest.approx(relax(*job), rel=1e-12)
        np.testing.assert_equal(result, compiled(*job))


def test_the_result_is_the_same_at_any_thread_count(threads):
    compiled, x, results = lg.value_and_grad(relax), np.linspace(0, 1, 300_001), []
    for count in (1, 2, 5):
        threads(count)
        results.append(compiled(x, 3))
    np.testing.assert_equal(results[1:], results[:-1])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="processes do not fork here")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_runs_old_functions_and_compiles_new_ones():
    compiled, x = lg.jit(relax), np.linspace(0, 1, 300_000)
    expected = compiled(x, 2)
    if (child := os.fork()) == 0:
        try:
            signal.alarm(60)
            os._exit(int(compiled(x, 2) != expected or lg.jit(add)(1.0, 2.0) != 3.0))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def history(x, i):
    seen = [0.0]
    for value in x:
        seen.append(seen[-1] + value)
    return np.array(seen)[1:] * x[i]


def test_many_calls_do_not_grow_the_process_even_when_they_fail():
    psutil = pytest.importorskip("psutil")
    compiled, x = lg.jit(history), np.ones(40)

    def footprint_after(calls):
        for number in range(calls):
            with contextlib.suppress(IndexError):
                compiled(x, number % 50)
        return psutil.Process().memory_info().rss

    before = footprint_after(2000)
    assert footprint_after(100_000) - before < 1 << 20
