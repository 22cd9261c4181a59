"""Compiles a module, in parts and through the cache, and loads the host's object code with the libraries it needs."""

from __future__ import annotations

import functools
import itertools
import json
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from loopgrad import system
from loopgrad.codegen.llvm import cache, pipelines, systems, workers
from loopgrad.codegen.llvm.pipelines import HASTY, PLAIN, SIMPLIFIED, VECTORIZED, Effort
from loopgrad.codegen.llvm.symbols import PURE_APART, PURE_INLINE, SYMBOLS
from loopgrad.codegen.llvm.writer import Function, Module
from loopgrad.target import Target, host

# A first call waits for its libraries, so each gets no more work than its speed is worth.
_LIBRARY_EFFORTS = dict.fromkeys(("core", "growth", "pool", "spill", "xla", "lg_qr", "lg_svd", "lg_fft"), HASTY)
_LIBRARY_EFFORTS |= dict.fromkeys(("lg_lu", "lg_substitute", "lg_triangular_solve", "lg_cholesky"), VECTORIZED)

# Full effort takes about a second for each 3,000 lines, and a module of so many has little of its time in any one loop.
_EFFORTS_BY_LENGTH = ((60_000, PLAIN), (30_000, Effort(1, False, False, False, 1)), (0, Effort()))

# The register allocator's search for where to split a live range is quadratic, so in a long module it is cut short.
LONG_LINES, LONG_SPLIT_BUDGET, USUAL_SPLIT_BUDGET = 6000, 200, 10_000
# Of the elementary functions on scalars, each of which adds a branch.
MOST_INLINED_CALLS = 64
# A part costs a few milliseconds of its own, so it is worth a thread only if it has so many lines.
LEAST_LINES_APART, MOST_THREADS = 200, 8

_COMPILER = cache.compiler_digest()
_lock = threading.RLock()
_serials = itertools.count()
system.at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=lambda: _lock._at_fork_reinit())  # type: ignore[attr-defined]


@functools.cache
def _engine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=systems.current.HAS_JITLINK)


def assembly(module: Module, effort: Effort | None = None) -> str:
    """The machine code as text. For an NVIDIA GPU that is PTX, which its driver takes."""
    with _lock:
        return pipelines.assembly(module.text(), module.target, effort or Effort())


class ObjectCode(NamedTuple):
    """The `images` are linked together. `imports` are the symbols that the process itself does not have."""

    images: list[bytes]
    imports: list[str]


def _packed(images: Sequence[bytes], notes: Any = None) -> bytes:
    return b"".join([json.dumps([list(map(len, images)), notes]).encode(), b"\n", *images])


def _unpacked(entry: bytes) -> tuple[list[bytes], Any]:
    header, _, joined = entry.partition(b"\n")
    lengths, notes = json.loads(header)
    return [joined[start:end] for start, end in itertools.pairwise([0, *itertools.accumulate(lengths)])], notes


def _key(target: Target, *ingredients: str) -> str:
    return cache.key_of("parts", *ingredients, repr(target), llvmlite.__version__)


@contextmanager
def _split_budget(is_long: bool) -> Iterator[None]:
    """LLVM's options belong to the whole process, Numba included, so the one that we change is put back."""
    option = "-grow-region-complexity-budget="
    if is_long:
        llvm.set_option("loopgrad", f"{option}{LONG_SPLIT_BUDGET}")
    try:
        yield
    finally:
        if is_long:
            llvm.set_option("loopgrad", f"{option}{USUAL_SPLIT_BUDGET}")


def _effort_for(function: Function, lines: int) -> Effort:
    effort = next(each for least, each in _EFFORTS_BY_LENGTH if lines >= least)
    return SIMPLIFIED._replace(codegen=effort.codegen) if effort.level and function.is_scheduled else effort


def _length(functions: Sequence[Function]) -> int:
    return sum(len(function.lines) for function in functions)


def _parts(efforts: dict[Function, Effort], threads: int) -> list[tuple[list[Function], Effort]]:
    """Functions of one effort are dealt evenly into a part for each thread. The longest part comes first."""
    parts = []
    for effort in dict.fromkeys(efforts.values()):
        alike = sorted((each for each in efforts if efforts[each] == effort), key=lambda each: -len(each.lines))
        count = min(threads, len(alike), 1 + _length(alike[1:]) // LEAST_LINES_APART)
        groups: list[list[Function]] = [[] for _ in range(count)]
        for function in alike:
            min(groups, key=_length).append(function)
        parts += [(group, effort) for group in groups]
    return sorted(parts, key=lambda part: -_length(part[0]))


def object_code(module: Module, effort: Effort | None = None, libraries: Sequence[str] | None = None) -> ObjectCode:
    """With no `effort`, each exported function gets what it is worth, and they are compiled side by side.

    Code that is about to be loaded names the `libraries` that it needs beside its own imports. All are made meanwhile.
    """
    text = module.text()
    lines, imports = text.count("\n"), [symbol.name for symbol in module.imports if symbol.library or symbol.locate]
    efforts = {function: effort or _effort_for(function, lines) for function in module.exports}
    key = _key(module.target, text, repr([effort, *efforts.values()]))
    if (entry := cache.fetch(key)) is not None:
        return ObjectCode(_unpacked(entry)[0], imports)
    threads = min(system.thread_count(), MOST_THREADS)
    parts = [(text, effort or Effort())]
    if efforts and not effort:
        parts = [(module.text(functions), each) for functions, each in _parts(efforts, threads)]
    if text.count("call double @lg_") > MOST_INLINED_CALLS:
        parts = [(part.replace(PURE_INLINE, PURE_APART), each) for part, each in parts]
    jobs = [functools.partial(pipelines.object_image, part, module.target, each) for part, each in parts]
    needed = () if libraries is None else [*libraries, *(symbol.library for symbol in module.imports)]
    missing = [name for name in dict.fromkeys(needed) if name and name not in _libraries]
    with _lock, _split_budget(lines > LONG_LINES):
        pipelines.initialize()
        images = workers.run_all(jobs, threads, (lambda: list(map(_library, missing))) if missing else None)
    cache.store(key, _packed(images))
    return ObjectCode(images, imports)


@functools.lru_cache(1)
def _is_the_keyed_compiler(modules_loaded: int) -> bool:
    """A changed file matters once it is imported: what makes code may then be newer than the key says."""
    return cache.compiler_digest() == _COMPILER


def remember_code(name: str, code: ObjectCode, notes: Any = None, target: Target | None = None) -> None:
    """Keep code, and notes that JSON can hold, under a name that tells what this version of loopgrad made it from."""
    if _is_the_keyed_compiler(len(sys.modules)):
        cache.store(_key(target or host(), name, _COMPILER), _packed(code.images, [code.imports, notes]))


def recall_code(name: str, target: Target | None = None) -> tuple[ObjectCode, Any] | None:
    entry = cache.fetch(_key(target or host(), name, _COMPILER))
    if entry is None:
        return None
    images, (imports, notes) = _unpacked(entry)
    return ObjectCode(images, imports), notes


def load(code: ObjectCode, exports: Sequence[str]) -> Any:
    """The addresses of the exports, by name. The code is unloaded when what this gives is dropped."""
    builder = llvm.JITLibraryBuilder().add_current_process()
    addresses: dict[str, int] = {}
    for image in code.images:
        builder.add_object_img(image)
        addresses |= systems.current.pinned_symbols(image)
    addresses |= {name: address_of(name) for name in code.imports}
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
    return _library(symbol.library)[name]


def _library(library: str) -> Any:
    if library not in _libraries:
        # Two threads may both get here. The first to finish wins, and the other's copy is never used.
        _libraries.setdefault(library, _load_library(library))
    return _libraries[library]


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
