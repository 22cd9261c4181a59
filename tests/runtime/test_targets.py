"""The toolchain makes code for the target that it is given, whatever machine it runs on."""

import dataclasses
import subprocess
import sys

import pytest

from loopgrad import target
from loopgrad.codegen.llvm import toolchain
from loopgrad.codegen.llvm.writer import Module

X86 = "x86_64-unknown-linux-gnu"
SSE = target.processor(X86, "x86-64", ["-avx"], "linux")
AVX = target.processor(X86, "haswell", ["+avx", "+fma", "-avx512f"], "linux")
AVX_512 = target.processor(X86, "skylake-avx512", ["+avx", "+fma", "+avx512f"], "linux")
ARM = target.processor("aarch64-unknown-linux-gnu", "generic", ["+neon"], "linux")
NARROWED = dataclasses.replace(AVX_512, vector_bytes=32)

SCALING = """
define void @scale(ptr %x, i64 %n) {
entry:
  br label %trip
trip:
  %i = phi i64 [0, %entry], [%next, %trip]
  %place = getelementptr double, ptr %x, i64 %i
  %old = load double, ptr %place
  %new = fmul double %old, 3.0
  store double %new, ptr %place
  %next = add i64 %i, 1
  %more = icmp slt i64 %next, %n
  br i1 %more, label %trip, label %done
done:
  ret void
}"""


def module_of(text, machine):
    module = Module(target=machine)
    module.declare(text)
    return module


def widest_register(assembly):
    return max(size for name, size in {"xmm": 16, ".2d": 16, "ymm": 32, "zmm": 64}.items() if name in assembly)


@pytest.mark.parametrize(("machine", "size"), [(SSE, 16), (AVX, 32), (AVX_512, 64), (NARROWED, 32), (ARM, 16)])
def test_llvms_own_vectors_are_as_wide_as_the_target_says(machine, size):
    assert machine.vector_bytes == widest_register(toolchain.assembly(module_of(SCALING, machine))) == size


def test_a_gpu_gets_ptx():
    ptx = toolchain.assembly(module_of(SCALING.replace("define", "define ptx_kernel"), target.nvidia(90)))
    assert ".target sm_90" in ptx
    assert ".entry scale" in ptx


def test_the_generic_target_needs_no_llvm_and_gets_no_code():
    program = "import sys, loopgrad.target as t; print(t.GENERIC.vector_bytes, 'llvmlite' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "16 False\n"
    with pytest.raises(ValueError, match="names no machine"):
        toolchain.assembly(module_of(SCALING, target.GENERIC))


def test_code_is_recalled_only_for_its_own_target(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOPGRAD_CACHE_DIR", str(tmp_path))
    code = toolchain.object_code(module_of(SCALING, AVX_512))
    assert code != toolchain.object_code(module_of(SCALING, NARROWED))
    toolchain.remember_code("scale", code, "notes", AVX_512)
    assert [toolchain.recall_code("scale", each) for each in (AVX_512, NARROWED)] == [(code, "notes"), None]
