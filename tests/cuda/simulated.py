"""A CPU that stands in for a GPU. It runs the same kernels, one lane after another, in memory that is its own."""

import bisect
import contextlib
import ctypes
from dataclasses import replace

import numpy as np

from loopgrad import target
from loopgrad.codegen.cuda import driver
from loopgrad.codegen.cuda.threads import APART
from loopgrad.codegen.llvm import toolchain
from loopgrad.codegen.llvm.symbols import I64, PTR, VOID
from loopgrad.codegen.llvm.terms import Code

# New memory is full of NaNs, and so is a margin on either side of it, which has to stay that way.
POISON, MARGIN = 0xFF, 256


class Simulated:
    def __init__(self):
        # What it says that it has, and what it can give.
        self.memory_bytes = self.limit = 1 << 30
        self.blocks, self.starts = {}, []
        self.launches = self.uploaded = self.downloaded = self.products = self.depth = 0
        # Lanes go in order, or backwards, to show that the order does not matter.
        self.backwards = False
        self.writers = []

    @contextlib.contextmanager
    def current(self):
        self.depth += 1
        try:
            yield
        finally:
            self.depth -= 1
        assert all((block[:MARGIN] & block[-MARGIN:] == POISON).all() for block in self.blocks.values())

    def allocate(self, count):
        if count + sum(map(len, self.blocks.values())) > self.limit:
            raise MemoryError
        block = np.full(count + 2 * MARGIN, POISON, np.uint8)
        address = (block.ctypes.data + MARGIN) ^ APART
        self.blocks[address] = block
        bisect.insort(self.starts, address)
        return address

    def free(self, address):
        del self.blocks[address]
        self.starts.remove(address)

    def reach(self, address, count):
        """Where these bytes of the device's really are."""
        start = self.starts[bisect.bisect(self.starts, address) - 1]
        assert start <= address and address + count <= start + len(self.blocks[start]) - 2 * MARGIN
        return address ^ APART

    def upload(self, device, host, count):
        self.uploaded += count
        ctypes.memmove(self.reach(device, count), host, count)

    def download(self, host, device, count):
        self.downloaded += count
        ctypes.memmove(host, self.reach(device, count), count)

    def copy(self, target, source, count):
        ctypes.memmove(self.reach(target, count), self.reach(source, count), count)

    def load(self, write, names):
        module = write(replace(target.host(), has_fma=True))
        self.writers.append(write)
        assert all(symbol.name.startswith("llvm.") for symbol in module.imports)
        code = Code(module.function("main", VOID, [PTR, PTR, I64, I64], exported=True))
        kernel, words, lanes, backwards = map(code.term, [PTR, PTR, I64, I64], code.fn.params)
        for lane in code.range(0, lanes):
            code.fn.do(f"call void {kernel.text}({words}, {(backwards != 0).select(lanes - 1 - lane, lane)})")
        code.fn.do("ret void")
        loaded = toolchain.load(toolchain.object_code(module, toolchain.PLAIN), ["main", *names])
        run = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)(loaded["main"])
        return loaded, [(run, loaded[name]) for name in names]

    def unload(self, module):
        del module

    def launch(self, kernel, blocks, block_size, words):
        assert self.depth and 0 < blocks < 2**31 and 0 < block_size <= 1024
        self.launches += 1
        kernel[0](kernel[1], words, blocks * block_size, self.backwards)

    def view(self, address, dtype, shape):
        count = int(np.prod(shape)) * np.dtype(dtype).itemsize
        return np.frombuffer((ctypes.c_char * count).from_address(self.reach(address, count)), dtype).reshape(shape)

    def multiply(self, dtype, out, left, right, lengths):
        def factor(matrix, shape):
            return (
                self.view(matrix.address, dtype, shape[::-1]).T
                if matrix.turned
                else self.view(matrix.address, dtype, shape)
            )

        rows, columns, terms = lengths
        self.products += 1
        self.view(out, dtype, (rows, columns))[:] = factor(left, (rows, terms)) @ factor(right, (terms, columns))

    def synchronize(self):
        assert self.depth

    def take_ptx(self):
        """That of each module that has been loaded since the last time."""
        writers, self.writers = self.writers, []
        return [driver.ptx(write(driver.TARGET)) for write in writers]
