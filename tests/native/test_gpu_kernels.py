"""A plan's kernels as a GPU runs them. Their values are checked on the host, and their PTX by NVIDIA's assembler."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest
from plans import planned

import loopgrad as lg
from loopgrad import target
from loopgrad.codegen import cuda
from loopgrad.codegen.llvm import toolchain
from loopgrad.codegen.llvm.writer import Module
from loopgrad.codegen.plan.kernels import Kernel

RANDOM = np.random.default_rng(0)
TABLE, ROW = RANDOM.uniform(1, 2, (37, 150)), RANDOM.uniform(1, 2, 150)
PROGRAMS = {
    "broadcast": (lambda a, x: np.where(a > x, np.sqrt(a * x), -a), TABLE, ROW),
    "stencil": (lambda a: a[2:, 1:-1] + a[:-2, 1:-1] - 2 * a[1:-1, 2:], TABLE.astype(np.float32)),
    "sums of columns": (lambda a, x: (a * x).sum(axis=0), TABLE, ROW),
    "products of columns": (lambda a: a.prod(axis=0), TABLE),
}


def written(machine, function, *args):
    plan, module = planned(function, *args, machine=machine), Module(target=machine)
    (kernel,) = (each for each in plan.body.walk() if isinstance(each, Kernel))
    return plan, module, cuda.write_kernel(module, "main", kernel)


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_threads_of_a_kernel_give_numpys_result(name):
    function, *args = PROGRAMS[name]
    plan, module, entry = written(target.host(), function, *args)
    result = np.full_like(function(*args), np.nan)
    arrays = dict(zip((each.operand for each in (*plan.inputs, *plan.outputs)), (*args, result), strict=True))
    loaded = toolchain.load(toolchain.object_code(module), ["main"])
    ctypes.CFUNCTYPE(None)(loaded["main"])(*(ctypes.c_void_p(arrays[each].ctypes.data) for each in entry.parameters))
    assert entry.threads == result.size
    np.testing.assert_allclose(result, function(*args), rtol=1e-13)


@pytest.mark.skipif(not shutil.which("ptxas"), reason="NVIDIA's ptxas is not installed")
@pytest.mark.parametrize("name", PROGRAMS)
def test_ptxas_accepts_a_kernel(name, tmp_path):
    text = cuda.ptx(written(target.nvidia(90), *PROGRAMS[name])[1])
    assert ".entry main" in text and "%ctaid.x" in text
    (tmp_path / "kernel.ptx").write_text(text)
    subprocess.run(["ptxas", "-arch=sm_90", "kernel.ptx", "-o", "kernel.cubin"], cwd=tmp_path, check=True)


def test_a_function_of_the_c_library_is_refused():
    with pytest.raises(lg.UnsupportedError, match=r"no C library.*atan"):
        cuda.ptx(written(target.nvidia(90), lambda x: np.arctan(x), ROW)[1])
