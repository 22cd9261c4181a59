"""Buffers of memory: where each lives, who may free it, and which may overlap."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto

import numpy as np


class Storage(Enum):
    STACK = auto()
    # From the pool, or a donated argument.
    HEAP = auto()
    # From the pool, so it can grow.
    POOL = auto()
    # A constant, or an argument that may not be written.
    BORROWED = auto()

    def serves(self, wanted: Storage | None) -> bool:
        return wanted in (None, self) or (self, wanted) == (Storage.POOL, Storage.HEAP)


class Buffer:
    """One array's worth of memory. After a branch or in a loop it stands for whichever of its `origins` came.

    Like a symbol, it is given its address once, by a statement. A constant has `contents` instead.
    """

    def __init__(self, storage: Storage, name: str | None = None, contents: np.ndarray | None = None) -> None:
        self.storage, self.name, self.contents = storage, name, contents
        self.origins: frozenset[Buffer] = frozenset([self])
        # The buffers that have to stay as they are while this one is read.
        self.pins: tuple[Buffer, ...] = (self,)
        self._relative = self

    @property
    def family(self) -> Buffer:
        """Buffers of different families never share an address, unless one is freed before the other is allocated."""
        while self._relative is not self._relative._relative:
            self._relative = self._relative._relative
        return self._relative

    def may_be(self, other: Buffer) -> None:
        self.family._relative = other.family

    def relative(self, storage: Storage | None = None) -> Buffer:
        """A new buffer of this one's family."""
        buffer = Buffer(storage or self.storage, self.name)
        buffer.may_be(self)
        return buffer


def either(buffers: Sequence[Buffer], name: str | None = None) -> Buffer:
    """The buffer that is one of these, all of which are on the stack or none."""
    storages = {buffer.storage for buffer in buffers}
    joined = Buffer(storages.pop() if len(storages) == 1 else Storage.HEAP, name)
    joined.origins = frozenset().union(*(buffer.origins for buffer in buffers))
    for buffer in buffers:
        joined.may_be(buffer)
    return joined
