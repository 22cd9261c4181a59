"""What a gradient stores, and the two ways to bound it."""

import re
import subprocess
import sys
import tempfile

import numpy as np
import pytest

import loopgrad as lg

X = np.linspace(0.1, 1.0, 50)


def drift(x, steps):
    for _ in range(steps):
        x = x + 1e-3 * np.sin(np.roll(x, 1) * x)
    return x.sum()


def relax_each_step(x, steps):
    for _ in range(steps):
        y = x
        while np.abs(np.cos(y) * x - y).max() > 1e-4:
            y = np.cos(y) * x
        x = x + 1e-2 * y
        x = x / x.max()
    return np.sum(x**2)


def swapped(x, steps):
    for _ in range(steps):
        lg.loop_options(swap_memory=True)
        x = x + 1e-3 * np.sin(np.roll(x, 1) * x)
    return x.sum()


@pytest.mark.parametrize("function", [drift, relax_each_step])
def test_the_least_limit_that_is_named_works_and_changes_nothing(function):
    with pytest.raises(MemoryError, match=r"test_bounded_memory.py:\d+.*needs at least \d+ bytes") as raised:
        lg.grad(function, memory_limit=100)(X, 40)
    least = int(re.search(r"at least (\d+)", str(raised.value))[1])
    limited, unlimited = lg.grad(function, memory_limit=2 * least), lg.grad(function)
    for steps in (0, 1, 2, 7, 300):
        np.testing.assert_allclose(limited(X, steps), unlimited(X, steps), rtol=1e-12)


def test_a_limit_holds_for_the_process(tmp_path):
    program = f"""
import resource, runpy, numpy as np, loopgrad as lg
gradient = lg.grad(runpy.run_path({__file__!r})["drift"], memory_limit=2**23)
x = np.linspace(0.0, 1.0, 2000)
gradient(x, 2)
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
gradient(x, 10_000)
print(1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before))
"""
    assert int(subprocess.check_output([sys.executable, "-c", program])) < 2**23


def test_swapping_gives_the_same_gradient_and_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    x = np.linspace(0.0, 1.0, 1000)
    np.testing.assert_allclose(lg.grad(swapped)(x, 3000), lg.grad(drift)(x, 3000), rtol=1e-12)
    assert list(tmp_path.iterdir()) == []


def stacks(function, *args):
    """The type of what each `append` of the gradient adds to."""
    return re.findall(r": (\w+\[.*?\]) = append", str(lg.trace(lg.grad(function), *args)))


def test_a_linear_loop_stores_nothing():
    def smooth(x, weights, steps):
        for _ in range(steps):
            x = weights * np.roll(x, 1) + 0.5 * x
        return x.sum()

    assert stacks(smooth, X, X, 9) == []


def test_a_table_is_not_stored_for_the_cells_that_are_read():
    def fill(x):
        table = np.outer(x, x)
        for i in range(1, len(x)):
            for j in range(1, len(x)):
                table[i, j] = table[i - 1, j] * table[i, j - 1]
        return table[-1, -1]

    assert [stack.count(",") for stack in stacks(fill, X)] == [0]


@pytest.mark.skipif(sys.platform != "linux", reason="it limits the address space")
def test_a_tape_that_outgrows_the_memory_names_the_way_out():
    resource, psutil = pytest.importorskip("resource"), pytest.importorskip("psutil")
    gradient, x, limits = lg.grad(drift), np.linspace(0.0, 1.0, 1000), resource.getrlimit(resource.RLIMIT_AS)
    before = gradient(x, 10)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (100 << 20), limits[1]))
    try:
        with pytest.raises(MemoryError, match="memory_limit"):
            gradient(x, 10**7)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
    np.testing.assert_array_equal(gradient(x, 10), before)
