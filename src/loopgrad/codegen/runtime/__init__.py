"""What native code stands on: a writer of LLVM text, the routines that it calls, and the link to Python.

The routines are written in Python, in the notation of `terms`. Each library of them is compiled once, on first use,
and cached like any program, which finds them by name.
"""

from loopgrad.codegen.llvm.pipelines import Effort
from loopgrad.codegen.llvm.toolchain import (
    ObjectCode,
    assembly,
    object_code,
    recall_code,
    remember_code,
)
from loopgrad.codegen.llvm.writer import Function, Module
from loopgrad.codegen.runtime.layout import CORE, NO_MEMORY, NOT_FACTORISED, OK, RAISED, counters
from loopgrad.codegen.runtime.linking import Site, link, slot_count
from loopgrad.codegen.runtime.pool import set_thread_count, thread_count

__all__ = [
    "CORE",
    "NOT_FACTORISED",
    "NO_MEMORY",
    "OK",
    "RAISED",
    "Effort",
    "Function",
    "Module",
    "ObjectCode",
    "Site",
    "assembly",
    "counters",
    "link",
    "object_code",
    "recall_code",
    "remember_code",
    "set_thread_count",
    "slot_count",
    "thread_count",
]
