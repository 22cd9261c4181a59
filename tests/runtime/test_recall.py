"""A program that was compiled before is taken from the disk, and one that differs in anything never is."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import loopgrad as lg
from loopgrad import backends, ir, ops
from loopgrad.codegen import cpu
from loopgrad.codegen.llvm import cache, pipelines, toolchain, workers


@pytest.fixture
def builds(tmp_path, monkeypatch):
    """With an empty cache: a list that gains an entry each time a graph is translated."""
    monkeypatch.setenv("LOOPGRAD_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "compiler_digest", lambda: toolchain._COMPILER)
    seen, translate = [], cpu.translate
    monkeypatch.setattr(cpu, "translate", lambda *args: seen.append(args) or translate(*args))
    return seen


def weighing(weights, log, message="negative", step=1.0):
    def body(x):
        ops.check(x >= 0, ops.Failure(ValueError, message + " {}"), [x])
        ops.callback(log.extend, [x])
        return [ir.constant(weights) * (x + step)]

    return backends.compile(ir.trace_graph(body, [ir.Type(ir.FLOAT)]))


def test_recalled_code_uses_this_graphs_messages_callbacks_and_arrays(builds):
    first, second, weights = [], [], np.arange(1000.0)
    weighing(weights, first)
    weights_again = weights.copy()
    weights[:] = np.nan
    recalled = weighing(weights_again, second, "below zero")
    np.testing.assert_array_equal(recalled(1.0)[0], 2 * weights_again)
    with pytest.raises(ValueError, match="below zero -1"):
        recalled(-1.0)
    assert (len(builds), first, second) == (1, [], [1.0])


def test_any_change_of_a_constant_is_seen(builds):
    weights = np.arange(1000.0)
    changed = np.where(weights == 500, 0.0, weights)
    for table, step in [(weights, 1.0), (changed, 1.0), (changed, 1.0 + 2e-16), (changed.reshape(2, 500), 1.0)]:
        np.testing.assert_array_equal(weighing(table, [], step=step)(0.0)[0], table * step, strict=True)
    assert len(builds) == 4


def test_another_version_of_loopgrad_recalls_nothing(builds, monkeypatch):
    weighing(np.ones(2), [])
    monkeypatch.setattr(toolchain, "_COMPILER", "another")
    weighing(np.ones(2), [])
    assert len(builds) == 2


def test_nothing_is_remembered_once_loopgrads_files_have_changed(builds, monkeypatch):
    monkeypatch.setattr(cache, "compiler_digest", lambda: "upgraded")
    monkeypatch.setattr(toolchain, "_is_the_keyed_compiler", toolchain._is_the_keyed_compiler.__wrapped__)
    weighing(np.ones(2), []), weighing(np.ones(2), [])
    assert len(builds) == 2


@pytest.mark.parametrize("settled", [False, True])
def test_the_digest_follows_the_source_and_reads_settled_files_once(tmp_path, monkeypatch, settled):
    monkeypatch.setattr(cache, "SETTLED_NS", -(10**9) if settled else 10**12)
    reads, read = [], cache._read_digest
    monkeypatch.setattr(cache, "_read_digest", lambda stamps: reads.append(stamps) or read(stamps))
    (tmp_path / "part").mkdir()

    def digests_after_writing(text):
        """With the same size and the same date as before, as unpacking an archive may give."""
        (tmp_path / "draft").write_text(text)
        os.utime(tmp_path / "draft", (0, 0))
        (tmp_path / "draft").replace(tmp_path / "part" / "module.py")
        first = cache.compiler_digest(str(tmp_path))
        cache._known_digest.cache_clear()
        return {first, cache.compiler_digest(str(tmp_path))}

    (one,), (two,) = map(digests_after_writing, ["x = 1", "x = 2"])
    assert (one != two, len(reads)) == (True, 2 if settled else 4)
    assert digests_after_writing("x = 1") == {one}


def test_a_package_without_source_matches_no_other(tmp_path):
    assert len({cache.compiler_digest(str(folder)) for folder in (tmp_path, tmp_path, tmp_path / "missing")}) == 3


def test_a_changed_helper_is_seen_and_a_gradient_is_recalled(builds):
    def iterate(x):
        while x < 10:
            x = helper(x)
        return x

    slopes = []
    for helper in (lambda x: x * x, lambda x: x + x, lambda x: x * x):  # noqa: B007
        slopes.append(lg.grad(iterate)(2.0))
    assert (slopes, len(builds)) == ([32.0, 8.0, 32.0], 2)


SCRIPT = """
import numpy as np, loopgrad as lg
from loopgrad.codegen import cpu

def spectrum(a):
    return np.exp(np.linalg.eigh(a @ a.T / 100)[0]).sum()

translate, cpu.translate = cpu.translate, lambda *args: print("translated") or translate(*args)
a = np.random.default_rng(0).random((30, 40))
assert np.isclose(lg.jit(spectrum)(a), spectrum(a))
"""


def test_a_second_process_finds_the_routines_that_recalled_code_needs(builds, tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    assert [subprocess.check_output([sys.executable, script], text=True) for _ in range(2)] == ["translated\n", ""]


def smoothed_then_counted(x):
    y = np.tanh(x) * 2.0
    z = np.cos(y[1:] - y[:-1])
    total = 0.0
    for i in range(len(z)):
        total = 0.5 * total + z[i]
    return total + y.sum()


@pytest.mark.parametrize("can_start_threads", [True, False])
def test_a_program_is_compiled_in_parts_and_recalled_whole(builds, monkeypatch, can_start_threads):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    if not can_start_threads:
        monkeypatch.setattr(threading.Thread, "start", refuse)
    monkeypatch.setenv("LOOPGRAD_NUM_THREADS", "4")
    monkeypatch.setattr(toolchain, "LEAST_LINES_APART", 1)
    efforts, image, interval = [], pipelines.object_image, sys.getswitchinterval()
    monkeypatch.setattr(pipelines, "object_image", lambda *args: efforts.append(args[2]) or image(*args))
    x = np.linspace(-2, 2, 400_000)
    assert (
        lg.jit(smoothed_then_counted)(x) == lg.jit(smoothed_then_counted)(x) == pytest.approx(smoothed_then_counted(x))
    )
    assert (efforts.count(pipelines.Effort()), len(builds), sys.getswitchinterval()) == (1, 1, interval)
    assert efforts.count(pipelines.SIMPLIFIED) > 1


def test_an_error_on_another_thread_reaches_the_caller():
    has_begun = threading.Event()

    def fail():
        has_begun.set()
        raise RuntimeError("bad module")

    with pytest.raises(RuntimeError, match="bad module"):
        workers.run_all([fail, bytes], 2, has_begun.wait)
