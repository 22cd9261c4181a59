"""What differs between operating systems, as far as this one can imitate the others."""

import inspect
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import mach_o
import numpy as np
import pytest

import loopgrad as lg
from loopgrad import system, target
from loopgrad.codegen import runtime
from loopgrad.codegen.llvm import symbols, systems, toolchain
from loopgrad.codegen.llvm.scalars import reals
from loopgrad.codegen.llvm.systems import posix, windows
from loopgrad.codegen.llvm.writer import Module

UNKNOWN_SYSTEM = """
import os, numpy as np, pytest, random, threading, concurrent.futures.thread
for name in ("register_at_fork", "sysconf"):
    vars(os).pop(name, None)
import loopgrad as lg
from loopgrad import system
system.NAME, system.platform, system.memory_bytes = "windows", lambda: "win32", lambda: 1 << 30

def total(x, n):
    return (np.ones(n) * x).sum()

assert lg.grad(total, backend="reference")(2.0, 3) == 3.0
for attempt in range(2):
    with pytest.raises(lg.UnsupportedError, match='native code on win32.*backend="reference"'):
        lg.jit(total)(2.0, 3)
"""

SMALL_STACKS = """
import ctypes, numpy as np, scipy.linalg, loopgrad as lg

libc, attributes = ctypes.CDLL(None), ctypes.create_string_buffer(128)
libc.pthread_attr_init(attributes)
libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(128 << 10))
libc.pthread_setattr_default_np(attributes)

def inverse_traces(stack):
    traces = np.zeros(len(stack))
    for i in range(len(stack)):
        traces[i] = np.trace(np.linalg.inv(stack[i]))
    return traces

stack = np.random.default_rng(0).random((32, 200, 200)) + 20 * np.eye(200)
np.testing.assert_allclose(lg.jit(inverse_traces)(stack), inverse_traces(stack))
"""

AS_MACOS = """
import sys
sys.path.insert(0, {folder!r})
import mach_o
mach_o.pretend()
import numpy as np, loopgrad as lg

def mixture(x, n):
    rows = np.zeros((n, len(x)))
    for i in range(n):
        rows[i] = np.tan(x * i) + np.abs(np.sqrt(x + 1j * i))
    return np.linalg.norm(rows @ rows.T) + np.sinh(x[0]) * np.cbrt(x[1])

x = np.linspace(0, 1, 500)
np.testing.assert_allclose(lg.jit(mixture)(x, 300), mixture(x, 300))
assert "pthread_create" in mach_o.NEEDED
missing = {{name for name in mach_o.NEEDED if not name.startswith("Py")}} - mach_o.IN_LIBSYSTEM
assert not missing, missing
"""


INTERRUPTED_COMPILER = """
import gc
import numpy as np, loopgrad as lg
from loopgrad.codegen.llvm import pipelines

def interrupt(module, *unused):
    seen.append(module)
    raise KeyboardInterrupt

def decay(x):
    while x.sum() > 1e-3:
        x = 0.5 * np.sin(x)
    return x

seen, optimize, pipelines._optimize, compiled = [], pipelines._optimize, interrupt, lg.jit(decay)
try:
    compiled(np.ones(77))
except KeyboardInterrupt:
    assert seen and all(module.closed for module in seen)
gc.collect()
pipelines._optimize = optimize
assert seen
np.testing.assert_allclose(compiled(np.ones(77)), decay(np.ones(77)))
"""


def run_script(folder, text):
    (script := folder / "script.py").write_text(text)
    subprocess.run([sys.executable, script], check=True, env=os.environ | {"LOOPGRAD_NUM_THREADS": "4"})


def test_an_unknown_system_has_the_reference_backend_and_is_told_so(tmp_path):
    run_script(tmp_path, UNKNOWN_SYSTEM)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a process change the default")
def test_the_pool_does_not_rely_on_the_systems_stack_size(tmp_path):
    run_script(tmp_path, SMALL_STACKS)


@pytest.mark.skipif(system.platform() != "linux-x86_64", reason="only here are C's conventions those of macOS")
def test_the_object_code_of_macos_links_and_runs(tmp_path):
    run_script(tmp_path, AS_MACOS.format(folder=str(Path(__file__).parent)))


def test_ctrl_c_in_the_compiler_leaves_nothing_of_llvms_to_the_garbage_collector(tmp_path):
    run_script(tmp_path, INTERRUPTED_COMPILER)


def test_macos_has_every_c_function_that_native_code_names():
    named = {each for each in vars(posix).values() if isinstance(each, str) and each in symbols.SYMBOLS}
    assert {"pthread_create", "madvise"} <= named
    assert named | set(reals.C_NAMES.values()) <= mach_o.IN_LIBSYSTEM


@pytest.mark.parametrize("has_fallocate", [True, False])
def test_an_extended_file_keeps_its_contents(monkeypatch, has_fallocate):
    if not has_fallocate:
        monkeypatch.delattr(os, "posix_fallocate", raising=False)
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(b"kept")
        with (
            systems.current.map_extended(file.fileno(), 4, 5000) as first,
            systems.current.map_extended(file.fileno(), 5000, 3_000_000) as second,
        ):
            first[4:8] = b" too"
            assert second[:] == b"kept too".ljust(3_000_000, b"\0")


def test_only_a_systems_own_module_names_its_calls():
    calls = re.compile(
        rb"pthread_|clock_gettime|madvise|MADV_|usleep|sched_yield|fallocate|pwrite|register_at_fork|kernel32"
    )
    naming = [path.name for path in Path(runtime.__file__).parents[2].rglob("*.py") if calls.search(path.read_bytes())]
    assert sorted(naming) == ["posix.py", "system.py", "windows.py"]


def test_each_system_defines_the_same_functions():
    def functions(module):
        own = [each for each in vars(module).values() if inspect.getmodule(each) is module]
        return {each.__name__: str(inspect.signature(each)) for each in own if not each.__name__.startswith("_")}

    assert functions(windows) == functions(posix)


def test_code_for_windows_names_the_symbols_that_llvm_itself_adds(monkeypatch):
    monkeypatch.setattr(windows, "_exported", lambda name: 1)
    module = Module(target=target.processor("x86_64-pc-windows-msvc", "x86-64", [], "windows"))
    module.declare("""
        declare void @fill(ptr)
        define double @refill(double %x) {
          %room = alloca [9000 x i8]
          call void @fill(ptr %room)
          %rest = frem double %x, 3.0
          ret double %rest
        }""")
    assert set(windows.pinned_symbols(toolchain.object_code(module).images[0])) == {"fill", "fmod", "__chkstk"}


def sum_of_ones(n):
    try:
        return np.ones(n).sum()
    except MemoryError:
        return -1.0


@pytest.mark.parametrize("function", [sum_of_ones, lambda n: sum_of_ones(2**31) + n], ids=["any", "known"])
def test_a_program_stages_the_same_graph_whatever_the_memory(monkeypatch, function):
    graphs = set()
    for size in (1 << 30, 1 << 40):
        monkeypatch.setattr(system, "memory_bytes", lambda size=size: size)
        graphs.add(str(lg.trace(function, 3)))
    assert len(graphs) == 1


def test_an_array_just_larger_than_this_machines_memory_is_an_error_that_can_be_caught(backend):
    too_many = system.memory_bytes() // 8 + 1
    compiled = lg.jit(sum_of_ones, backend=backend)
    assert (compiled(5), compiled(too_many)) == (5.0, -1.0)
    assert lg.jit(lambda x: x * sum_of_ones(too_many), backend=backend)(2.0) == -2.0
