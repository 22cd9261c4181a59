"""LLVM itself: optimises a module for this CPU, and loads its object code with the libraries that it needs."""

from __future__ import annotations

import functools
import itertools
import os
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from loopgrad.backends.native.runtime import cache
from loopgrad.backends.native.runtime.symbols import SYMBOLS, Symbol
from loopgrad.backends.native.runtime.writer import Module


class Effort(NamedTuple):
    """How hard LLVM works. With no `level` it only inlines and puts variables in registers."""

    level: int = 2
    vectorize: bool = True
    unroll: bool = True
    interleave: bool = True
    codegen: int = 2


# A first call waits for its libraries, so each gets no more work than its speed is worth.
HASTY, PLAIN = Effort(level=0, codegen=0), Effort(level=0, codegen=1)
VECTORIZED = Effort(unroll=False, interleave=False)
_LIBRARY_EFFORTS = dict.fromkeys(("core", "growth", "pool", "spill", "lg_qr", "lg_svd", "lg_fft"), HASTY)
_LIBRARY_EFFORTS |= dict.fromkeys(("lg_lu", "lg_substitute", "lg_cholesky"), VECTORIZED)

_lock = threading.RLock()
_serials = itertools.count()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


@functools.cache
def _cpu() -> tuple[str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    try:
        return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    except RuntimeError:
        return llvm.get_host_cpu_name(), ""


def has_feature(name: str) -> bool:
    return f"+{name}" in _cpu()[1].split(",")


def has_fma() -> bool:
    return has_feature("fma") or llvm.get_process_triple().startswith(("aarch64", "arm64"))


@functools.cache
def _machine(codegen: int) -> Any:
    name, features = _cpu()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(name, features, opt=codegen, reloc="pic", codemodel="small")


@functools.cache
def _engine() -> Any:
    _cpu()
    return llvm.create_lljit_compiler(use_jit_link=True)


def _optimized(text: str, effort: Effort) -> Any:
    machine = _machine(effort.codegen)
    header = f'target triple = "{machine.triple}"\ntarget datalayout = "{machine.target_data}"\n'
    module = llvm.parse_assembly(header + text, llvm.create_context())
    module.verify()
    tuning = llvm.create_pipeline_tuning_options(effort.level)
    tuning.loop_vectorization = tuning.slp_vectorization = effort.vectorize
    tuning.loop_unrolling, tuning.loop_interleaving = effort.unroll, effort.interleave
    builder = llvm.create_pass_builder(machine, tuning)
    if effort.level:
        passes = builder.getModulePassManager()
    else:
        passes = llvm.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
    passes.run(module, builder)
    # llvmlite's own `close` finds another base class's empty method first, and leaks all that the passes hold.
    llvm.newpassmanagers.NewPassManager._dispose(passes)
    passes.detach()
    return module


def assembly(module: Module, effort: Effort | None = None) -> str:
    """The machine code as text, for reading."""
    effort = effort or Effort()
    with _lock:
        return _machine(effort.codegen).emit_assembly(_optimized(module.text(), effort))


def _object_code(text: str, effort: Effort) -> bytes:
    key = cache.key_of(text, repr(effort), *_cpu(), llvm.get_process_triple(), llvmlite.__version__)
    code = cache.fetch(key)
    if code is None:
        code = _machine(effort.codegen).emit_object(_optimized(text, effort))
        cache.store(key, code)
    return code


def load(module: Module, exports: Sequence[str], effort: Effort) -> Any:
    """The addresses of the exports, by name. The code is unloaded when what this gives is dropped."""
    builder = llvm.JITLibraryBuilder().add_current_process()
    for symbol in module.imports:
        if symbol.library or symbol.locate:
            builder.import_symbol(symbol.name, address_of(symbol))
    for name in exports:
        builder.export_symbol(name)
    with _lock:
        builder.add_object_img(_object_code(module.text(), effort))
        return builder.link(_engine(), f"loopgrad.{next(_serials)}")


_libraries: dict[str, Any] = {}


def address_of(symbol: Symbol) -> int:
    if symbol.locate is not None:
        return symbol.locate()
    assert symbol.library is not None
    if symbol.library not in _libraries:
        # Two threads may both get here. The first to finish wins, and the other's copy is never used.
        _libraries.setdefault(symbol.library, _load_library(symbol.library))
    return _libraries[symbol.library][symbol.name]


def _load_library(library: str) -> Any:
    module = Module(library)
    names = [name for name, symbol in list(SYMBOLS.items()) if symbol.library == library]
    for name in names:
        module.require(name)
    return load(module, names, _LIBRARY_EFFORTS.get(library.partition(".")[0], PLAIN))
