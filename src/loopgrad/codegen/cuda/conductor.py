"""Does for a program's native code all that is the device's: memory, copies and launches."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopgrad.codegen.cuda.driver import Matrix
from loopgrad.codegen.cuda.memory import ARENA_SHARE, Device, Mirror, Mirrors
from loopgrad.codegen.cuda.threads import ARENA_FULL, FAILURE_BITS, NO_FAILURE, Header, Signature
from loopgrad.codegen.llvm.terms import WORD
from loopgrad.codegen.runtime.linking import Host

BLOCK_SIZE = 128
# More lanes than fill a GPU only even out the load, which is not worth an arena for each.
MOST_LANES, MOST_ARENA_LANES = 2**22, 2**17
FIRST_CAPACITY = 256
# Native code takes zero for an exception, and a launch's failures are counted from 1.
DONE = -1
THREADS, LANES, IS_REHEARSAL, STATUS, DETAILS, ARENA, CAPACITIES = range(Header.SIZE // WORD + 1)


class Kernel:
    """All that a launch needs to know, without the plan. It remembers how much of the arena its threads took."""

    def __init__(self, signature: Signature, function: Any) -> None:
        launch, self.function, self.words = signature.launch, function, ctypes.c_int64 * signature.words
        self.buffers = list(enumerate(signature.written, signature.first_buffer))
        self.changed = [at for at, is_changed in enumerate(signature.changed, signature.first_buffer) if is_changed]
        self.alive, self.detail_bytes = list(launch.arenas.values()), signature.detail_bytes
        self.capacities = [FIRST_CAPACITY] * len(self.alive)
        self.reports, self.rehearses = bool(launch.failures or launch.arenas), bool(launch.contended)
        self.undoes, self.repeats = bool(launch.undone), bool(launch.undone or launch.arenas or launch.contended)


class Conductor(Host):
    """Native code calls each public method with four integers."""

    def __init__(self, device: Device, kernels: Sequence[Kernel], *args: Any) -> None:
        super().__init__(*args)
        self.device, self.driver, self.kernels = device, device.driver, kernels
        self.mirrors = Mirrors(device)
        self._answered: list[int] = []

    def visit(self, site: int, record: int, *unused: int) -> int:
        """The arrays that Python gives last until it next gives any."""
        super().visit(site, record)
        if self.sites[site].results:
            for address in self._answered:
                if (mirror := self.mirrors.by_address.get(address)) and mirror.is_fixed:
                    self.mirrors.drop(mirror)
            arrays = [each for each in self._answers[threading.get_ident()] if each.ndim and each.size]
            self._answered = [self.mirrors.add(Mirror(x.ctypes.data, x.nbytes, True, True)).host for x in arrays]
        return DONE

    def allocate(self, count: int, on_stack: int, on_host: int, _: int) -> int:
        if on_stack:
            return self.mirrors.add(Mirror(on_stack, count, bool(on_host))).host
        return self.mirrors.new(count, bool(on_host)).host

    def free(self, address: int, *unused: int) -> int:
        if (mirror := self.mirrors.by_address.get(address)) and mirror.owns_host:
            self.mirrors.drop(mirror)
        return DONE

    def grow(self, address: int, used: int, needed: int, _: int) -> int:
        old = self.mirrors.by_address[address]
        if 0 <= needed < old.capacity:
            old.bytes = needed
            return address
        new = self.mirrors.new(needed, not old.host_is_stale and (old.device_is_stale or used > 0), 2 * old.capacity)
        if old.host_is_stale:
            there = self.mirrors.on_device(new.host, True)
            if used:
                self.driver.copy(there, old.device, used)
        else:
            ctypes.memmove(new.host, address, used)
        self.mirrors.drop(old)
        return new.host

    def fetch(self, address: int, writes: int, *unused: int) -> int:
        if mirror := self.mirrors.find(address):
            self.mirrors.to_host(mirror, bool(writes))
        return DONE

    def ferry(self, buffer: int, element: int, count: int, written: int) -> int:
        if mirror := self.mirrors.find(buffer):
            self.mirrors.ferry(mirror, element, count, bool(written))
        return DONE

    def measure(self, address: int, *unused: int) -> int:
        """One more than its bytes."""
        mirror = self.mirrors.by_address.get(address)
        return 1 + (mirror.bytes if mirror else 0)

    def multiply(self, record: int, letter: int, *turned: int) -> int:
        out, *factors, rows, columns, terms = (ctypes.c_int64 * 6).from_address(record)
        if rows and columns:
            left, right = (
                Matrix(self.mirrors.on_device(x, False), bool(t)) for x, t in zip(factors, turned, strict=True)
            )
            arguments = np.dtype(chr(letter)), self.mirrors.on_device(out, True), left, right, (rows, columns, terms)
            try:
                self.driver.multiply(*arguments)
            except MemoryError:
                self.device.memory.trim(0)
                self.driver.multiply(*arguments)
        return DONE

    def launch(self, position: int, record: int, *unused: int) -> int:
        kernel = self.kernels[position]
        words = kernel.words.from_address(record)
        if words[THREADS] <= 0:
            return DONE
        changed = [self.mirrors.find(words[at]) for at in kernel.changed] if kernel.repeats else ()
        for at, writes in kernel.buffers:
            words[at] = self.mirrors.on_device(words[at], writes)
        if not (kernel.reports or kernel.rehearses):
            self._start(kernel, words, MOST_LANES)
            return DONE
        try:
            return self._see_through(kernel, words, [each for each in changed if each and each.bytes])
        except MemoryError:
            kernel.capacities = [FIRST_CAPACITY] * len(kernel.alive)
            raise

    def _start(self, kernel: Kernel, words: Any, most: int) -> None:
        words[LANES] = lanes = min(words[THREADS], most)
        self.driver.launch(kernel.function, -(-lanes // BLOCK_SIZE), BLOCK_SIZE, ctypes.addressof(words))

    def _see_through(self, kernel: Kernel, words: Any, changed: Sequence[Mirror]) -> int:
        """What was changed is put back for another launch: after a rehearsal, a full arena, or an error to undo."""
        with self.device.memory.lent(*(each.bytes for each in changed)) as kept:
            for copy, mirror in zip(kept, changed, strict=True):
                self.driver.copy(copy, mirror.device, mirror.bytes)
            words[IS_REHEARSAL], bound = kernel.rehearses, NO_FAILURE
            while True:
                is_last = not kernel.undoes or bound != NO_FAILURE
                status = self._attempt(kernel, words, bound, is_last)
                if status == NO_FAILURE:
                    if not words[IS_REHEARSAL]:
                        return DONE
                    words[IS_REHEARSAL] = False
                elif (failure := status % 2**FAILURE_BITS) != ARENA_FULL:
                    if is_last:
                        return failure
                    bound = status + 1
                for copy, mirror in zip(kept, changed, strict=True):
                    self.driver.copy(mirror.device, copy, mirror.bytes)

    def _attempt(self, kernel: Kernel, words: Any, bound: int, wants_details: bool) -> int:
        """It gives the status, which starts as `bound`. Details take the place of the words."""
        if not kernel.reports:
            self._start(kernel, words, MOST_LANES)
            return NO_FAILURE
        each_lane = sum(count * capacity for count, capacity in zip(kernel.alive, kernel.capacities, strict=True))
        room = int(self.driver.memory_bytes * ARENA_SHARE) // max(each_lane + kernel.detail_bytes, 1)
        room = room // BLOCK_SIZE * BLOCK_SIZE or max(room, 1)
        lanes = min(words[THREADS], room, MOST_ARENA_LANES if each_lane else MOST_LANES)
        status = (ctypes.c_int64 * (1 + len(kernel.alive)))(bound)
        address, count = ctypes.addressof(status), ctypes.sizeof(status)
        with self.device.memory.lent(count, lanes * kernel.detail_bytes, lanes * each_lane) as blocks:
            words[STATUS : CAPACITIES + len(kernel.alive)] = *blocks, *kernel.capacities
            self.driver.upload(words[STATUS], address, count)
            self._start(kernel, words, lanes)
            self.driver.download(address, words[STATUS], count)
            trip, failure = divmod(status[0], 2**FAILURE_BITS)
            if failure == ARENA_FULL:
                wanted = (1 << max(needed - 1, 0).bit_length() for needed in status[1:])
                kernel.capacities = list(map(max, kernel.capacities, wanted))
            elif status[0] != NO_FAILURE and kernel.detail_bytes and wants_details:
                details = words[DETAILS] + trip % words[THREADS] % lanes * kernel.detail_bytes
                self.driver.download(ctypes.addressof(words), details, kernel.detail_bytes)
            return status[0]
