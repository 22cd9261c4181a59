"""Stacks in temporary files, for `swap_memory`. A file has no name, so none is ever left behind.

A stack's file is mapped, and grows a step at a time. At each step what has been written leaves the process's memory.
`lg_unspill` does the same on the way back, and asks for the step that will be read next.
"""

from __future__ import annotations

import ctypes
import tempfile
from typing import Any

import numpy as np

from loopgrad.codegen.llvm import systems
from loopgrad.codegen.llvm.symbols import I64, PTR, VOID
from loopgrad.codegen.llvm.terms import Code, Pointer, Term, is_null, routine
from loopgrad.codegen.runtime.layout import SMALL_CLASSES, Block, Context
from loopgrad.codegen.runtime.memory import LARGEST_REQUEST, lg_capacity, lg_grow, move
from loopgrad.codegen.runtime.python import lg_ask

# A stack smaller than this stays in memory.
STEP = 4 << 20


class SpillFile:
    """A block whose header has no owner."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile(prefix="loopgrad-", buffering=0)  # noqa: SIM115
        self.size = 0
        self.bytes = np.empty(0, np.uint8)

    def __del__(self) -> None:
        if hasattr(self, "file"):
            self.file.close()

    @property
    def data(self) -> int:
        return self.bytes.ctypes.data + Block.SIZE

    def field(self, field: Any) -> ctypes.c_int64:
        return ctypes.c_int64.from_address(self.bytes.ctypes.data + field.offset)

    def extend(self, needed: int) -> None:
        size = (needed + Block.SIZE + STEP) // STEP * STEP
        # The space is claimed now, because a full disk under a mapped page would kill the process.
        self.bytes = np.frombuffer(systems.current.map_extended(self.file.fileno(), self.size, size), np.uint8)
        self.size = size
        self.field(Block.size_class).value = SMALL_CLASSES
        self.field(Block.capacity).value = size - Block.SIZE


def spill(context: int, data: int, needed: int) -> int:
    """Extend the file that holds `data`, or with none, start one. It gives the block's new address."""
    held = ctypes.c_void_p.from_address(context + Context.spill_files.offset)
    if not held.value:
        fresh: list[SpillFile] = []
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(fresh))
        held.value = id(fresh)
    opened = ctypes.cast(held, ctypes.py_object).value
    opened[:] = [each for each in opened if not each.field(Block.idle).value]
    try:
        stack = next((each for each in opened if each.data == data), None) or SpillFile()
        stack.extend(needed)
    except OSError as error:
        raise OSError(
            error.errno,
            f"swap_memory could not keep {needed:,} bytes in {tempfile.gettempdir()}: {error.strerror or error}. "
            "Free some space, set TMPDIR to a larger disk, or use memory_limit instead",
        ) from error
    if stack not in opened:
        opened.append(stack)
    return stack.data


@routine(PTR, "Context*", PTR, I64, I64, library="spill")
def lg_grow_spilled(c: Code, ctx: Context, data: Pointer, used: Term, needed: Term) -> Any:
    """`lg_grow`, into a file. If that fails, the call raises an `OSError` in place of its `MemoryError`."""
    with c.when((needed <= c.call(lg_capacity, data)) | (needed < STEP // 4) | (needed > LARGEST_REQUEST)):
        c.ret(c.call(lg_grow, ctx, data, used, needed))
    larger = c.call(lg_ask, ctx, c.string("spill"), ctx.to(I64), data.to(I64), needed, 0).to(PTR)
    c.return_if(is_null(larger), None)
    # Only a file that has just been started has not been at any step, and has nothing in it yet.
    with c.when(Block.of(larger).step == 0):
        Block.of(larger).step = 1
        move(c, ctx, data, larger, used)
    return larger


@routine(VOID, PTR, I64, library="spill")
def lg_unspill(c: Code, data: Pointer, position: Term) -> None:
    """Say that a stack is being read backwards and has got to this byte. It is cheap, and safe on any block."""
    c.return_if(is_null(data))
    block = Block.of(data)
    step = position // STEP + 1
    c.return_if(~is_null(block.owner) | (block.step == step))
    block.step = step
    start = block.to(PTR)
    behind = (step + 1) * STEP
    with c.when(behind < block.capacity):
        systems.current.evict_pages(c, start + behind, block.capacity + Block.SIZE - behind)
    systems.current.prefetch_pages(c, start + (step - 2).max(0) * STEP, STEP)
