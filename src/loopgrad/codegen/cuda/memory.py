"""The device and its memory, and buffers that have a copy on each side, of which one may be out of date."""

from __future__ import annotations

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from loopgrad.codegen.cuda.driver import Driver, Nvidia
from loopgrad.codegen.plan.scheduling.grids.placement import SMALL_BYTES
from loopgrad.codegen.runtime.memory import KEPT_BYTES, LARGEST_REQUEST

# So much of the device's memory may stay with us between calls, and so much may go to the threads' arena.
KEPT_SHARE = ARENA_SHARE = 1 / 4


def rounded(count: int) -> int:
    """The size of the block for so many bytes and one more, so that the address after them is no other block's."""
    step = 1 << max(count.bit_length() - 3, 8)
    return count // step * step + step


class Pool:
    """Freed blocks are kept by size, since to ask for memory takes far longer than a launch."""

    def __init__(self, side: str, obtain: Callable[[int], int], release: Callable[[int], object]) -> None:
        self.side, self._obtain, self._release = side, obtain, release
        self._idle: defaultdict[int, list[int]] = defaultdict(list)
        self.idle_bytes = 0

    def take(self, count: int) -> int:
        if idle := self._idle.get(count):
            self.idle_bytes -= count
            return idle.pop()
        for _ in range(2 if 0 < count < LARGEST_REQUEST else 0):
            try:
                return self._obtain(count)
            except MemoryError:
                self.trim(0)
        raise MemoryError(
            f"the {self.side} has no room for another {count:,} bytes. Use smaller arrays or, for a gradient, a "
            "memory_limit"
        )

    def give(self, address: int, count: int) -> None:
        self._idle[count].append(address)
        self.idle_bytes += count

    @contextmanager
    def lent(self, *counts: int) -> Iterator[list[int]]:
        blocks: list[int] = []
        try:
            blocks.extend(self.take(rounded(count)) for count in counts)
            yield blocks
        finally:
            for address, count in zip(blocks, counts, strict=False):
                self.give(address, rounded(count))

    def trim(self, most: float) -> None:
        for count in sorted(self._idle, reverse=True) if self.idle_bytes > most else ():
            while self._idle[count] and self.idle_bytes > most:
                self.idle_bytes -= count
                self._release(self._idle[count].pop())


class Device:
    """One call runs at a time."""

    def __init__(self, driver: Driver) -> None:
        self.driver, self._lock = driver, threading.RLock()
        # The host's blocks. Their pages cost nothing unless the host comes to use them.
        self.blocks: dict[int, np.ndarray] = {}
        self.memory = Pool("GPU", driver.allocate, driver.free)
        self.host_memory = Pool("host", self._host_block, self.blocks.pop)
        # What finalizers leave to be done, since they may run on any thread and at any moment.
        self.released: deque[Callable[[], None]] = deque()

    def _host_block(self, count: int) -> int:
        block = np.empty(count, np.uint8)
        self.blocks[block.ctypes.data] = block
        return block.ctypes.data

    @contextmanager
    def in_use(self) -> Iterator[Driver]:
        with self._lock, self.driver.current():
            if count := len(self.released):
                # Another library's stream may still be reading an array that it has dropped.
                self.driver.synchronize()
                for _ in range(count):
                    self.released.popleft()()
            try:
                yield self.driver
            finally:
                self.memory.trim(self.driver.memory_bytes * KEPT_SHARE)
                self.host_memory.trim(KEPT_BYTES)


_opened: list[Device] = []
_opening = threading.Lock()


def device() -> Device:
    with _opening:
        if not _opened:
            _opened.append(Device(Nvidia()))
    return _opened[0]


class Mirror:
    """A buffer of so many `bytes`. It has no memory on the device until the device needs it."""

    def __init__(self, host: int, count: int, on_host: bool, is_fixed: bool = False) -> None:
        self.host, self.device, self.bytes, self.capacity = host, 0, count, rounded(count)
        self.host_is_stale, self.device_is_stale = False, on_host
        # Nothing writes it, though it may be of a family that is written.
        self.is_fixed = is_fixed
        self.owns_host = self.owns_device = False


class Mirrors:
    """Those of one call, by their addresses on the host."""

    def __init__(self, device: Device) -> None:
        self.device, self.driver = device, device.driver
        self.by_address: dict[int, Mirror] = {}

    def add(self, mirror: Mirror) -> Mirror:
        if old := self.by_address.get(mirror.host):
            self.drop(old)
        self.by_address[mirror.host] = mirror
        return mirror

    def new(self, count: int, on_host: bool, room: int = 0) -> Mirror:
        capacity = rounded(max(count, room))
        mirror = self.add(Mirror(self.device.host_memory.take(capacity), count, on_host))
        mirror.capacity, mirror.owns_host = capacity, True
        return mirror

    def drop(self, mirror: Mirror) -> None:
        del self.by_address[mirror.host]
        if mirror.owns_host:
            self.device.host_memory.give(mirror.host, mirror.capacity)
        if mirror.owns_device:
            self.device.memory.give(mirror.device, mirror.capacity)

    def find(self, address: int) -> Mirror | None:
        """Only a choice between views points into a buffer, and only an empty one outside any."""
        inside = (each for each in self.by_address.values() if 0 <= address - each.host < each.bytes)
        return self.by_address.get(address) or next(inside, None)

    def on_device(self, address: int, writes: bool) -> int:
        mirror = self.by_address.get(address) or self.find(address)
        if mirror is None:
            return 0
        if not mirror.device:
            mirror.device, mirror.owns_device = self.device.memory.take(mirror.capacity), True
        if mirror.device_is_stale and mirror.bytes:
            self.driver.upload(mirror.device, mirror.host, mirror.bytes)
        mirror.device_is_stale = False
        mirror.host_is_stale |= writes and not mirror.is_fixed
        return mirror.device + (address - mirror.host)

    def to_host(self, mirror: Mirror, writes: bool) -> None:
        if mirror.host_is_stale and mirror.bytes:
            self.driver.download(mirror.host, mirror.device, mirror.bytes)
        mirror.host_is_stale = False
        mirror.device_is_stale |= writes and not mirror.is_fixed

    def ferry(self, mirror: Mirror, address: int, count: int, written: bool) -> None:
        there = mirror.device + (address - mirror.host)
        if written and mirror.device and not mirror.device_is_stale:
            self.driver.upload(there, address, count)
        elif written or mirror.bytes <= SMALL_BYTES:
            self.to_host(mirror, written)
        elif mirror.host_is_stale:
            self.driver.download(address, there, count)
