"""What differs between releases of llvmlite. Numba pins it, so we take whichever is installed.

All other code is written for the newest LLVM.
"""

from __future__ import annotations

import ctypes
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm

# llvmlite 0.44 has LLVM 15, 0.45 to 0.47 have LLVM 20, and later ones have LLVM 22.
VERSION = llvm.llvm_version_info[0]
# LLVM 15 comes without the single passes from which the toolchain makes its own level 0.
LEAST_LEVEL = 1 if VERSION < 16 else 0

_UP_TO_POINTER = r"@llvm\.masked\.(?:load|store|gather|scatter)\.[\w.]+\(.*?\bptr\b(?:>? [^,]+|>?),"


def _spelled_out(splat: re.Match[str]) -> str:
    """Its width is not written beside it, so it is that of the last vector type before it on the line."""
    line = splat.string[splat.string.rfind("\n", 0, splat.start()) + 1 : splat.start()]
    width = int(re.findall(r"<(\d+) x ", line)[-1])
    return f"<{', '.join([splat[1]] * width)}>"


# The LLVM that brought a spelling, the spelling, and how it was written before.
_RESPELLINGS: list[tuple[int, str, Any]] = [
    (22, rf"(declare .*{_UP_TO_POINTER})", r"\1 i32,"),
    (22, rf"(call .*{_UP_TO_POINTER})", r"\1 i32 1,"),
    (18, r"\bsplat \(([^()]+)\)", _spelled_out),
    (16, r"\bmemory\(none\)", "readnone"),
    (16, r"\bmemory\(argmem: readwrite\)", "argmemonly"),
]


def respelled(text: str, version: int = VERSION) -> str:
    for since, spelling, older in _RESPELLINGS:
        if version < since:
            text = re.sub(spelling, older, text)
    return text


@contextmanager
def parsed(text: str) -> Iterator[Any]:
    """A module in a context of its own. With LLVM 15, llvmlite's usual one has typed pointers, which Numba still needs.

    Both are freed here, because the garbage collector might take the context first, and so free the module twice.
    """
    context = llvm.ContextRef(llvm.ffi.lib.LLVMPY_ContextCreate(True)) if VERSION < 16 else llvm.create_context()
    with context, llvm.parse_assembly(respelled(text), context) as module:
        yield module


def _unlocked(name: str) -> Any:
    """llvmlite takes one lock around every call, for the sake of its shared context, which we never use."""
    return getattr(llvm.ffi.lib, name)._cfn


def run_passes(passes: Any, code: Any, builder: Any) -> None:
    """Run them on a module or a function, and dispose of them."""
    kind = "Module" if isinstance(code, llvm.ModuleRef) else "Function"
    _unlocked(f"LLVMPY_RunNew{kind}PassManager")(passes, code, builder)
    # From llvmlite 0.45, `close` finds another base class's empty method first, and leaks all that the passes hold.
    getattr(llvm.newpassmanagers, "NewPassManager", type(passes))._dispose(passes)
    passes.detach()


def emit_object(machine: Any, module: Any) -> bytes:
    library = llvm.ffi.lib
    with llvm.ffi.OutputString() as error:
        buffer = _unlocked("LLVMPY_TargetMachineEmitToMemory")(machine, module, 1, error)
        if not buffer:
            raise RuntimeError(str(error))
    try:
        return ctypes.string_at(library.LLVMPY_GetBufferStart(buffer), library.LLVMPY_GetBufferSize(buffer))
    finally:
        library.LLVMPY_DisposeMemoryBuffer(buffer)
