"""LLVM itself: optimises a module for its target, and loads the host's object code with the libraries that it needs."""

from __future__ import annotations

import functools
import itertools
import json
import sys
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from loopgrad import system
from loopgrad.codegen.llvm import cache, releases, systems
from loopgrad.codegen.llvm.symbols import PURE_APART, PURE_INLINE, SYMBOLS
from loopgrad.codegen.llvm.writer import Module
from loopgrad.target import Target, host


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
_LIBRARY_EFFORTS = dict.fromkeys(("core", "growth", "pool", "spill", "xla", "lg_qr", "lg_svd", "lg_fft"), HASTY)
_LIBRARY_EFFORTS |= dict.fromkeys(("lg_lu", "lg_substitute", "lg_triangular_solve", "lg_cholesky"), VECTORIZED)

# Full effort takes about a second for each 3,000 lines, and a module of so many has little of its time in any one loop.
_EFFORTS_BY_LENGTH = ((60_000, PLAIN), (30_000, Effort(1, False, False, False, 1)), (0, Effort()))

# The register allocator's search for where to split a live range is quadratic, so in a long module it is cut short.
LONG_LINES, LONG_SPLIT_BUDGET, USUAL_SPLIT_BUDGET = 6000, 200, 10_000
# Of the elementary functions on scalars, each of which adds a branch.
MOST_INLINED_CALLS = 64

_COMPILER = cache.compiler_digest()
_lock = threading.RLock()
_serials = itertools.count()
system.at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=lambda: _lock._at_fork_reinit())  # type: ignore[attr-defined]


@functools.cache
def _machine(target: Target, codegen: int) -> Any:
    if not target.triple:
        raise ValueError("this target names no machine, so no code can be made for it")
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    features = list(target.features)
    if "+avx512f" in features:
        # Vectors that are written out get their own width, but LLVM's vectoriser goes by the processor's model.
        features.append("-prefer-256-bit" if target.vector_bytes == 64 else "+prefer-256-bit")
    rules = systems.of(target.system)
    family = llvm.Target.from_triple(target.triple + rules.TRIPLE_SUFFIX)
    return family.create_target_machine(target.cpu, ",".join(features), codegen, rules.RELOCATION, rules.CODE_MODEL)


@functools.cache
def _engine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=systems.current.HAS_JITLINK)


def _optimized(text: str, machine: Any, effort: Effort) -> Any:
    header = f'target triple = "{machine.triple}"\ntarget datalayout = "{machine.target_data}"\n'
    module = releases.parse(header + text)
    module.verify()
    level = max(effort.level, releases.LEAST_LEVEL)
    tuning = llvm.create_pipeline_tuning_options(level)
    tuning.loop_vectorization = tuning.slp_vectorization = effort.vectorize
    tuning.loop_unrolling, tuning.loop_interleaving = effort.unroll, effort.interleave
    builder = llvm.create_pass_builder(machine, tuning)
    if level:
        passes = builder.getModulePassManager()
    else:
        passes = llvm.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
    passes.run(module, builder)
    releases.dispose(passes)
    try:
        module.verify()
    except RuntimeError:
        # LLVM's vectorisers can put a use before its definition, and its code generator would then end the process.
        if not effort.level:
            raise
        return _optimized(text, machine, effort._replace(vectorize=False) if effort.vectorize else PLAIN)
    return module


def assembly(module: Module, effort: Effort | None = None) -> str:
    """The machine code as text. For an NVIDIA GPU that is PTX, which its driver takes."""
    effort = effort or Effort()
    with _lock:
        machine = _machine(module.target, effort.codegen)
        return machine.emit_assembly(_optimized(module.text(), machine, effort))


class ObjectCode(NamedTuple):
    """`imports` are the symbols that the process itself does not have."""

    image: bytes
    imports: list[str]


def _key(target: Target, *ingredients: str) -> str:
    return cache.key_of(*ingredients, repr(target), llvmlite.__version__)


def _emit(module: Any, machine: Any, is_long: bool) -> bytes:
    """LLVM's options belong to the whole process, Numba included, so the one that we change is put back."""
    option = "-grow-region-complexity-budget="
    llvm.set_option("loopgrad", f"{option}{LONG_SPLIT_BUDGET if is_long else USUAL_SPLIT_BUDGET}")
    try:
        return machine.emit_object(module)
    finally:
        llvm.set_option("loopgrad", f"{option}{USUAL_SPLIT_BUDGET}")


def object_code(module: Module, effort: Effort | None = None) -> ObjectCode:
    text = module.text()
    effort = effort or next(each for lines, each in _EFFORTS_BY_LENGTH if text.count("\n") >= lines)
    key = _key(module.target, text, repr(effort))
    image = cache.fetch(key)
    if image is None:
        is_long = text.count("\n") > LONG_LINES
        if text.count("call double @lg_") > MOST_INLINED_CALLS:
            text = text.replace(PURE_INLINE, PURE_APART)
        with _lock:
            machine = _machine(module.target, effort.codegen)
            image = _emit(_optimized(text, machine, effort), machine, is_long)
        cache.store(key, image)
    return ObjectCode(image, [symbol.name for symbol in module.imports if symbol.library or symbol.locate])


@functools.lru_cache(1)
def _is_the_keyed_compiler(modules_loaded: int) -> bool:
    """A changed file matters once it is imported: what makes code may then be newer than the key says."""
    return cache.compiler_digest() == _COMPILER


def remember_code(name: str, code: ObjectCode, notes: Any = None, target: Target | None = None) -> None:
    """Keep code, and notes that JSON can hold, under a name that tells what this version of loopgrad made it from."""
    if _is_the_keyed_compiler(len(sys.modules)):
        entry = json.dumps([code.imports, notes]).encode() + b"\n" + code.image
        cache.store(_key(target or host(), name, _COMPILER), entry)


def recall_code(name: str, target: Target | None = None) -> tuple[ObjectCode, Any] | None:
    entry = cache.fetch(_key(target or host(), name, _COMPILER))
    if entry is None:
        return None
    header, _, image = entry.partition(b"\n")
    imports, notes = json.loads(header)
    return ObjectCode(image, imports), notes


def load(code: ObjectCode, exports: Sequence[str]) -> Any:
    """The addresses of the exports, by name. The code is unloaded when what this gives is dropped."""
    builder = llvm.JITLibraryBuilder().add_current_process().add_object_img(code.image)
    addresses = systems.current.pinned_symbols(code.image) | {name: address_of(name) for name in code.imports}
    for name, address in addresses.items():
        builder.import_symbol(name, address)
    for name in exports:
        builder.export_symbol(name)
    with _lock:
        return builder.link(_engine(), f"loopgrad.{next(_serials)}")


_libraries: dict[str, Any] = {}


def address_of(name: str) -> int:
    symbol = SYMBOLS[name]
    if symbol.locate is not None:
        return symbol.locate()
    assert symbol.library is not None
    if symbol.library not in _libraries:
        # Two threads may both get here. The first to finish wins, and the other's copy is never used.
        _libraries.setdefault(symbol.library, _load_library(symbol.library))
    return _libraries[symbol.library][name]


def _load_library(library: str) -> Any:
    names = [name for name, symbol in list(SYMBOLS.items()) if symbol.library == library]
    # Writing a routine for one dtype is what defines the symbols that it imports, so that is never skipped.
    family, _, dtype = library.partition(".")
    if not dtype and (found := recall_code(library)):
        return load(found[0], names)
    module = Module(library)
    for name in names:
        module.require(name)
    code = object_code(module, _LIBRARY_EFFORTS.get(family, PLAIN))
    if not dtype:
        remember_code(library, code)
    return load(code, names)
