"""Windows 10 and later, on x86-64. `posix` says what each name is for."""

from __future__ import annotations

import ctypes
import functools
import mmap
import struct
from typing import Any

import llvmlite.binding as llvm

from loopgrad.codegen.llvm.symbols import F64, I32, I64, PTR, VOID, external, pair
from loopgrad.codegen.llvm.terms import Code, Pointer, Term, is_null

# llvmlite has only LLVM's older linker here. It is sound for ELF, and may put sections any distance apart.
TRIPLE_SUFFIX, CODE_MODEL, RELOCATION, HAS_JITLINK = "-elf", "large", "static", False

STACK_SIZE_PARAM_IS_A_RESERVATION, INFINITE, THIS_PROCESS = 0x10000, -1, -1
# Of an `Elf64_Sym`: where its name starts, and its section, which is zero if it is undefined.
_ELF_SYMBOL = struct.Struct("<I2xH16x")

_create = external("CreateThread", PTR, PTR, I64, PTR, PTR, I32, PTR)
_close = external("CloseHandle", I32, PTR)
_init_lock, _init_condition = (
    external("InitializeSRWLock", VOID, PTR),
    external("InitializeConditionVariable", VOID, PTR),
)
_lock, _unlock = external("AcquireSRWLockExclusive", VOID, PTR), external("ReleaseSRWLockExclusive", VOID, PTR)
_wait = external("SleepConditionVariableSRW", I32, PTR, PTR, I32, I32)
_broadcast = external("WakeAllConditionVariable", VOID, PTR)
_sleep, _yield = external("Sleep", VOID, I32), external("SwitchToThread", I32)
_ticks, _frequency = external("QueryPerformanceCounter", I32, PTR), external("QueryPerformanceFrequency", I32, PTR)
_unlock_pages = external("VirtualUnlock", I32, PTR, I64)
_prefetch = external("PrefetchVirtualMemory", I32, I64, I64, PTR, I32)


def pinned_symbols(image: bytes) -> dict[str, int]:
    """A search of the whole process might take `realloc` from one C library and `free` from another."""
    tables = {section.name(): section.data() for section in llvm.ObjectFileRef.from_data(image).sections()}
    strings = tables[b".strtab"]
    starts = [start for start, section in _ELF_SYMBOL.iter_unpack(tables[b".symtab"]) if start and not section]
    names = [strings[start : strings.index(0, start)].decode() for start in starts]
    return {name: address for name in names if (address := _exported(name))}


@functools.cache
def _exported(name: str) -> int | None:
    for library in (ctypes.pythonapi, *map(ctypes.CDLL, ("ucrtbase", "kernel32", "ntdll"))):
        if hasattr(library, name):
            return ctypes.cast(library[name], ctypes.c_void_p).value
    return None


def call_complex(c: Code, name: str, *args: Term) -> Any:
    """Structures of 16 bytes go by address, and so does the result, which comes first."""
    result, places = c.array(pair(F64), align=16), [c.array(pair(F64), align=16) for _ in args]
    for place, arg in zip(places, args, strict=True):
        place.store(arg)
    attributes = "nounwind willreturn memory(argmem: readwrite)"
    c.call(external(name, PTR, PTR, *[PTR] * len(args), attributes=attributes), result, *places)
    return result.load()


def start_thread(c: Code, body: str, argument: Pointer, stack_bytes: int) -> Any:
    thread = c.call(_create, None, stack_bytes, c.address(body), argument, STACK_SIZE_PARAM_IS_A_RESERVATION, None)
    started = ~is_null(thread)
    with c.when(started):
        c.call(_close, thread)
    return started


def yield_core(c: Code) -> None:
    c.call(_yield)


def sleep(c: Code, microseconds: int) -> None:
    """Less than a millisecond only gives up the core, since any real sleep may last for 15."""
    c.call(_sleep, microseconds // 1000)


def nanoseconds(c: Code) -> Any:
    ticks, per_second = c.array(I64), c.array(I64)
    c.call(_ticks, ticks)
    c.call(_frequency, per_second)
    return (ticks[0].to(F64) * (1e9 / per_second[0].to(F64))).to(I64)


class Monitor:
    WORDS = 2

    def __init__(self, c: Code, words: Pointer) -> None:
        self._code, self._mutex, self._condition = c, words, words + 1

    def initialize(self) -> None:
        self._code.call(_init_lock, self._mutex)
        self._code.call(_init_condition, self._condition)

    def __enter__(self) -> Monitor:
        self._code.call(_lock, self._mutex)
        return self

    def __exit__(self, *unused: object) -> None:
        self._code.call(_unlock, self._mutex)

    def wait(self) -> None:
        self._code.call(_wait, self._condition, self._mutex, INFINITE, 0)

    def wake_all(self) -> None:
        self._code.call(_broadcast, self._condition)


def prefer_huge_pages(c: Code, start: Pointer, size: Term) -> None:
    """They need a privilege that users do not have."""


def evict_pages(c: Code, start: Pointer, size: Any) -> None:
    """Unlocking pages that were never locked takes them out of the working set."""
    c.call(_unlock_pages, start, size)


def prefetch_pages(c: Code, start: Pointer, size: Any) -> None:
    span = c.array(I64, 2)
    span[0], span[1] = start.to(I64), size
    c.call(_prefetch, THIS_PROCESS, 1, span, 0)


def map_extended(descriptor: int, size: int, new_size: int) -> mmap.mmap:
    """Mapping is itself what lengthens a file here, and the only way while an older map is open."""
    return mmap.mmap(descriptor, new_size)
