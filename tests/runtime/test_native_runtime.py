"""The link to Python, the allocator, the pool and the cache, on programs written by hand."""

import dataclasses
import errno
import os
import signal
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from handwritten import F8, I8, program

from loopgrad import stopping, system, target
from loopgrad.codegen import runtime
from loopgrad.codegen.llvm import cache, pipelines, writer
from loopgrad.codegen.llvm.terms import is_null, routine

INTEGER, VECTOR = (I8, 0), (I8, 1)


def echo(kinds, **options):
    def write(c, ctx, given, results):
        for slot in range(sum(runtime.slot_count(*kind) for kind in kinds)):
            results[slot] = given[slot]
        return c.call("lg_host", ctx, 0, given) if options else None

    return program(write, kinds, kinds, **options)


def allocate(c, ctx, count):
    block = c.call("lg_alloc", ctx, count * 8)
    c.return_if(is_null(block), runtime.NO_MEMORY)
    return block.to("i64*")


def counting(c, ctx, given, results):
    """`np.arange(n)`"""
    numbers = allocate(c, ctx, given[0])
    for i in c.range(0, given[0]):
        numbers[i] = i
    results[0], results[1] = numbers.to("i64"), given[0]


def appending(grow):
    def write(c, ctx, given, results):
        stack = c.variable(None, "i64*")
        for i in c.range(0, given[0]):
            with c.when(c.call("lg_capacity", stack.value) < 8 * (i + 1)):
                stack.value = c.call(grow, ctx, stack.value, 8 * i, 8 * (i + 1))
                c.return_if(is_null(stack.value), runtime.NO_MEMORY)
            stack.value[i] = i
        for i in c.range(given[0] - 1, -1, -1):
            c.call("lg_unspill", stack.value, 8 * i)
            c.return_if(stack.value[i] != i, runtime.NO_MEMORY)
        results[0], results[1] = stack.value.to("i64"), given[1]

    return program(write, [INTEGER, INTEGER], [VECTOR])


def test_every_dtype_goes_in_to_the_host_and_back_out():
    dtypes = [np.dtype(code) for code in ("?", *(kind + size for kind in "iu" for size in "1248"), *"efdFD")]
    values = [dtype.type(3) for dtype in dtypes] + [np.arange(6).reshape(2, 3).astype(dtype) for dtype in dtypes]
    kinds, seen = [(value.dtype, value.ndim) for value in values], []
    results = echo(kinds, sites=[runtime.Site(seen.append, kinds)])(*values)
    for returned in (results, *seen):
        assert [(type(x), x.dtype, x.tolist()) for x in returned] == [(type(x), x.dtype, x.tolist()) for x in values]
    assert results[-1] is values[-1]
    assert not np.shares_memory(seen[0][-1], values[-1])


def test_python_numbers_are_taken_as_they_are():
    kinds = [(np.dtype(kind), 0) for kind in (bool, int, int, float, complex)]
    assert echo(kinds)(True, -1, 2**63 - 1, 0.5, 1 - 2j) == (True, -1, 2**63 - 1, 0.5, 1 - 2j)


def test_other_arguments_are_converted_or_refused():
    run, table = echo([(F8, 2), INTEGER]), np.arange(6.0).reshape(2, 3)
    unaligned = np.frombuffer(b"\0" + table.tobytes(), offset=1).reshape(2, 3)
    for given in (table.T, table.astype(">f8"), table.astype(int), table.tolist(), unaligned):
        np.testing.assert_equal(run(given, np.array(7, np.longlong)), (np.asarray(given), 7))
    with pytest.raises(TypeError, match="2 dimensions"):
        run(table[0], 1)
    with pytest.raises(TypeError, match="takes 2 arguments"):
        run(table)
    with pytest.raises(OverflowError):
        run(table, 2**63)


@pytest.mark.parametrize("length", [0, 5, 1_000_000])
def test_results_outlive_later_calls(length):
    run = program(counting, [INTEGER], [VECTOR])
    (first,) = run(length)
    first += 1
    (second,) = run(length)
    np.testing.assert_equal((first, second), (np.arange(length) + 1, np.arange(length)))


@pytest.mark.parametrize("length", [-1, 2**50, 2**60])
def test_an_allocation_that_cannot_be_met_raises(length):
    with pytest.raises(MemoryError):
        program(counting, [INTEGER], [VECTOR])(length)


def test_a_steady_loop_and_a_later_call_take_nothing_from_the_system():
    def write(c, ctx, given, results):
        for _ in c.range(0, given[0]):
            for block in [allocate(c, ctx, size) for size in (3, 1000, 1000, 100_000)]:
                c.return_if(block.to("i64") & 63 != 0, runtime.NO_MEMORY)
                c.call("lg_free", ctx, block)

    run = program(write, [INTEGER])
    run(1)
    before = runtime.counters()
    run(1000)
    assert runtime.counters().allocations - before.allocations == 4000
    assert runtime.counters().system_allocations == before.system_allocations


@pytest.mark.parametrize("grow", ["lg_grow", "lg_grow_spilled"])
def test_a_stack_keeps_its_contents_as_it_grows(grow):
    run = appending(grow)
    for length in (1, 3_000_000, 50_000, 4_000_000):
        np.testing.assert_array_equal(run(length, length)[0], np.arange(length))


def test_a_spilled_stack_leaves_memory_and_no_file(tmp_path, monkeypatch):
    psutil = pytest.importorskip("psutil")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    run, process = appending("lg_grow_spilled"), psutil.Process()
    count_open = process.num_handles if sys.platform == "win32" else process.num_fds
    sizes, done = [process.memory_info().rss], threading.Event()

    def watch():
        while not done.wait(0.002):
            sizes.append(process.memory_info().rss)

    with ThreadPoolExecutor(1) as watcher:
        watcher.submit(watch)
        try:
            run(16 << 20, 1)
        finally:
            done.set()
    assert max(sizes) - sizes[0] < 40 << 20
    before = count_open()
    run(2 << 20, 1)
    assert (count_open(), os.listdir(tmp_path)) == (before, [])


def test_a_disk_that_cannot_hold_the_stack_is_a_clear_error():
    resource = pytest.importorskip("resource")
    run, limits = appending("lg_grow_spilled"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (6 << 20, limits[1]))
    try:
        with pytest.raises(OSError, match=r"swap_memory could not keep .* Free some space") as caught:
            run(2_000_000, 1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG


def test_many_calls_do_not_grow_the_process_even_when_they_fail():
    psutil = pytest.importorskip("psutil")

    def refuse(values):
        raise ValueError(values)

    def write(c, ctx, given, results):
        counting(c, ctx, given, results)
        allocate(c, ctx, 100_000)
        with c.when(given[0] == 7):
            c.ret(c.call("lg_host", ctx, 0, results))

    run, argument = program(write, [INTEGER], [VECTOR], sites=[runtime.Site(refuse, [VECTOR])]), np.array(100)

    def footprint_after(calls):
        for number in range(calls):
            try:
                run((7, -1, 100, argument)[number % 4])
            except (ValueError, MemoryError):
                assert number % 4 < 2
        return np.array([psutil.Process().memory_info().rss, sys.getrefcount(argument), sys.getrefcount(I8)])

    before = footprint_after(2000)
    assert (footprint_after(100_000) - before < [1 << 20, 1, 100]).all()


@routine("i32", "Context*", "i64*", "i64")
def replace_block(c, ctx, slots, chunk):
    """Free what an earlier round left in this chunk's slot, whichever thread made it, and count one more."""
    old, new = slots[chunk].to("i64*"), allocate(c, ctx, 1 + chunk * 1000)
    new[0] = 1
    with c.when(~is_null(old)):
        new[0] += old[0]
    c.call("lg_free", ctx, old)
    slots[chunk] = new.to("i64")


def rounds_of_chunks(c, ctx, given, results):
    slots = allocate(c, ctx, 32)
    for chunk in range(32):
        slots[chunk] = 0
    for _ in c.range(0, given[0]):
        c.call("lg_parallel", ctx, c.address(replace_block), slots, 32)
    for chunk in range(32):
        slots[chunk] = slots[chunk].to("i64*")[0]
    results[0], results[1] = slots.to("i64"), 32


@pytest.mark.parametrize("count", [1, 2, 7, 2])
def test_each_chunk_runs_once_while_several_callers_compete(threads, count):
    threads(count)
    run = program(rounds_of_chunks, [INTEGER], [VECTOR])
    with ThreadPoolExecutor(4) as callers:
        for rounds, (counts,) in enumerate(callers.map(run, range(1, 120)), 1):
            assert counts.tolist() == [rounds] * 32


@pytest.mark.skipif(not hasattr(os, "fork"), reason="processes do not fork here")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_pool_works_in_a_forked_child(threads):
    psutil = pytest.importorskip("psutil")
    threads(3)
    run = program(rounds_of_chunks, [INTEGER], [VECTOR])
    run(10)
    if (child := os.fork()) == 0:
        signal.alarm(20)
        # Some libraries start a thread of their own in every child.
        before = psutil.Process().num_threads()
        os._exit(psutil.Process().num_threads() - before if run(500)[0].tolist() == [500] * 32 else 0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2


@routine("i32", "Context*", "i64*", "i64")
def fail_or_spin(c, ctx, given, chunk):
    """From the first given chunk on, call the host. From the second on, never end."""
    with c.when(chunk >= given[1]), c.loop():
        c.return_if(c.call("lg_poll", ctx) != 0, runtime.RAISED)
    with c.when(chunk >= given[0]):
        c.ret(c.call("lg_host", ctx, 0, c.variable(chunk).place))


def failing_chunks():
    def refuse(values):
        raise ValueError(int(values[0]))

    def write(c, ctx, given, results):
        return c.call("lg_parallel", ctx, c.address(fail_or_spin), given, 40)

    return program(write, [INTEGER, INTEGER], sites=[runtime.Site(refuse, [INTEGER])], brief=True)


@pytest.mark.parametrize("count", [1, 4])
def test_the_lowest_failing_chunk_raises_and_stops_the_later_ones(threads, count):
    threads(count)
    run = failing_chunks()
    for first in range(40):
        with pytest.raises(ValueError, match=f"^{first}$"):
            run(first, first + 3)
    assert run(40, 40) == ()


@pytest.mark.parametrize(("count", "endless_from"), [(1, 0), (3, 0), (3, 39)])
def test_ctrl_c_stops_an_endless_loop(threads, count, endless_from):
    threads(count)
    run = failing_chunks()
    with pytest.raises(KeyboardInterrupt):
        # The timer's thread gets to run only because the call has released the GIL.
        threading.Timer(0.05, signal.raise_signal, (signal.SIGINT,)).start()
        run(40, endless_from)


def test_another_thread_can_abandon_an_endless_loop():
    abandoned = threading.Event()
    with ThreadPoolExecutor(1, initializer=stopping.stop_when, initargs=(abandoned,)) as worker:
        running = worker.submit(failing_chunks(), 40, 0)
        abandoned.set()
        assert isinstance(running.exception(20), stopping.AbandonedError)


@pytest.mark.parametrize("setting", ["0", "-2", "many"])
def test_a_bad_thread_count_is_named(monkeypatch, setting):
    monkeypatch.setenv("LOOPGRAD_NUM_THREADS", setting)
    with pytest.raises(ValueError, match="LOOPGRAD_NUM_THREADS"):
        system.thread_count()


def constant_program(number):
    return program(lambda c, ctx, given, results: results.store(number), outputs=[INTEGER])


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    """With an empty cache in `tmp_path`: a list that gains an entry each time LLVM runs."""
    constant_program(0)
    monkeypatch.setenv("LOOPGRAD_CACHE_DIR", str(tmp_path))
    seen, optimized = [], pipelines._compiled
    monkeypatch.setattr(pipelines, "_compiled", lambda *args: seen.append(args) or optimized(*args))
    return seen


def test_the_cache_serves_only_the_same_program_on_the_same_cpu(compilations, monkeypatch):
    assert [constant_program(number)() for number in (1, 2, 1)] == [(1,), (2,), (1,)]
    assert len(compilations) == 2
    monkeypatch.setattr(writer, "host", lambda: dataclasses.replace(target.host(), level_2_bytes=1))
    assert (constant_program(1)(), len(compilations)) == ((1,), 3)


@pytest.mark.parametrize("damage", [lambda own, other: b"", lambda own, other: own[:-1], lambda own, other: other])
def test_a_damaged_entry_costs_only_time(compilations, tmp_path, damage):
    constant_program(1), constant_program(2)
    entries = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for (path, own), other in zip(entries.items(), reversed(entries.values()), strict=True):
        path.write_bytes(damage(own, other))
    assert [constant_program(number)() for number in (1, 2, 1)] == [(1,), (2,), (1,)]
    assert len(compilations) == 4


def test_an_unwritable_cache_costs_only_time(compilations, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("LOOPGRAD_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert constant_program(5)() == (5,)


def test_trimming_removes_the_oldest_entries_and_nothing_else(compilations, tmp_path):
    keys = [cache.key_of(str(age)) for age in range(3)]
    for age, key in enumerate(keys):
        cache.store(key, bytes(1000))
        os.utime(tmp_path / (key + cache.SUFFIX), (0, 1000 - age))
    (tmp_path / "mine.object").write_bytes(bytes(5000))
    cache.trim(2500)
    assert [cache.fetch(key) is not None for key in keys] == [True, True, False]
    assert (tmp_path / "mine.object").exists()
