"""Linux, macOS and their kin. A function that takes a `Code` writes the calls into it."""

from __future__ import annotations

import mmap
import os
import time
from typing import Any

from loopgrad.codegen.llvm.symbols import F64, I32, I64, PTR, PURE, external, pair
from loopgrad.codegen.llvm.terms import Code, Pointer, Term

# What LLVM is told, so that its linker can load the code into this process.
TRIPLE_SUFFIX, CODE_MODEL, RELOCATION, HAS_JITLINK = "", "small", "pic", True

# Room for a `pthread_attr_t`, a `pthread_mutex_t` or a `pthread_cond_t`, whose sizes differ between systems.
OPAQUE_WORDS = 16

_create = external("pthread_create", I32, PTR, PTR, PTR, PTR)
_init_attributes = external("pthread_attr_init", I32, PTR)
_destroy_attributes = external("pthread_attr_destroy", I32, PTR)
_set_stack_size = external("pthread_attr_setstacksize", I32, PTR, I64)
_init_mutex = external("pthread_mutex_init", I32, PTR, PTR)
_lock, _unlock = external("pthread_mutex_lock", I32, PTR), external("pthread_mutex_unlock", I32, PTR)
_init_condition = external("pthread_cond_init", I32, PTR, PTR)
_wait, _broadcast = external("pthread_cond_wait", I32, PTR, PTR), external("pthread_cond_broadcast", I32, PTR)
_sleep, _yield = external("usleep", I32, I32), external("sched_yield", I32)
_clock = external("clock_gettime", I32, I32, PTR)
_advise = external("madvise", I32, PTR, I64, I32)


def pinned_symbols(image: bytes) -> dict[str, int]:
    """The addresses of those of an object's undefined symbols that must not be left to a search of the process."""
    return {}


def call_complex(c: Code, name: str, *args: Term) -> Any:
    """Call a C function of complex doubles. Each travels as two doubles."""
    parts = [part for arg in args for part in (arg.real, arg.imag)]
    return c.call(external(name, pair(F64), *[F64] * len(parts), attributes=PURE), *parts)


def start_thread(c: Code, body: str, argument: Pointer, stack_bytes: int) -> Any:
    """Run the routine `ptr body(ptr)` on a thread that is never joined. It gives whether one was started."""
    attributes = c.array(I64, OPAQUE_WORDS)
    c.call(_init_attributes, attributes)
    c.call(_set_stack_size, attributes, stack_bytes)
    status = c.call(_create, c.array(PTR), attributes, c.address(body), argument)
    c.call(_destroy_attributes, attributes)
    return status == 0


def yield_core(c: Code) -> None:
    c.call(_yield)


def sleep(c: Code, microseconds: int) -> None:
    c.call(_sleep, microseconds)


def nanoseconds(c: Code) -> Any:
    """On a clock that never goes back."""
    now = c.array(I64, 2)
    c.call(_clock, time.CLOCK_MONOTONIC, now)
    return now[0] * 1_000_000_000 + now[1]


class Monitor:
    """A lock with one condition variable, in `WORDS` words of memory. It is held within a `with` statement."""

    WORDS = 2 * OPAQUE_WORDS

    def __init__(self, c: Code, words: Pointer) -> None:
        self._code, self._mutex, self._condition = c, words, words + OPAQUE_WORDS

    def initialize(self) -> None:
        self._code.call(_init_mutex, self._mutex, None)
        self._code.call(_init_condition, self._condition, None)

    def __enter__(self) -> Monitor:
        self._code.call(_lock, self._mutex)
        return self

    def __exit__(self, *unused: object) -> None:
        self._code.call(_unlock, self._mutex)

    def wait(self) -> None:
        """It may end for no reason."""
        self._code.call(_wait, self._condition, self._mutex)

    def wake_all(self) -> None:
        self._code.call(_broadcast, self._condition)


def prefer_huge_pages(c: Code, start: Pointer, size: Term) -> None:
    if hasattr(mmap, "MADV_HUGEPAGE"):
        before = start.to(I64) & mmap.PAGESIZE - 1
        c.call(_advise, start - before, size + before, mmap.MADV_HUGEPAGE)


def evict_pages(c: Code, start: Pointer, size: Any) -> None:
    """Let whole pages of a mapped file leave the process's memory. Their contents stay in the file."""
    c.call(_advise, start, size, mmap.MADV_DONTNEED)


def prefetch_pages(c: Code, start: Pointer, size: Any) -> None:
    c.call(_advise, start, size, mmap.MADV_WILLNEED)


def map_extended(descriptor: int, size: int, new_size: int) -> mmap.mmap:
    """Lengthen a file, claim the space on the disk, and map all of it, or raise `OSError`."""
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(descriptor, size, new_size - size)
    else:
        while size < new_size:
            size += os.pwrite(descriptor, bytes(min(new_size - size, 1 << 20)), size)
    return mmap.mmap(descriptor, new_size)
