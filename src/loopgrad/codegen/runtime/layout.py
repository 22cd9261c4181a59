"""The structures that the runtime's routines share, and the statuses that they give."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from loopgrad.codegen.llvm.symbols import PTR, external
from loopgrad.codegen.llvm.terms import WORD, Code, Field, Record

OK, RAISED, NO_MEMORY, NOT_FACTORISED = range(4)
# The libraries that every program needs: what is worth optimising, and the rest.
HOT, CORE = "hot", "core"

ALIGNMENT = 64
SMALL_CLASSES = 12
LARGEST_SMALL = ALIGNMENT << SMALL_CLASSES - 1


class Block(Record):
    """The header that stands just before the memory that `lg_alloc` gives."""

    raw = Field(PTR)
    owner = Field("Context*")
    # A small block's capacity is `ALIGNMENT << size_class`. Any other has the class `SMALL_CLASSES`.
    size_class = Field()
    next_free = Field("Block*")
    next_owned = Field("Block*")
    idle = Field(atomic=True)
    # How far a large block is from the start of its memory. One in a file has instead the step that it is read at.
    stagger = step = Field()
    capacity = Field()

    @staticmethod
    def of(data: Any) -> Block:
        return Block.at(data - Block.SIZE)

    @property
    def data(self) -> Any:
        return self.to(PTR) + Block.SIZE


class Context(Record):
    """What one thread has during one call. It is kept, with its memory, for a later call."""

    countdown = Field()
    allocations = Field()
    bytes = Field()
    system_allocations = Field()
    # Small blocks by class: those that this call has freed, and those that it has not touched.
    free = Field("Block*", SMALL_CLASSES)
    spare = Field("Block*", SMALL_CLASSES)
    # The small blocks that this call has touched, and all the large ones.
    used = Field("Block*")
    large = Field("Block*")
    # Small blocks that other threads have freed.
    returned = Field("Block*", atomic=True)
    # The Python object that stands for the program, and an exception as `PyErr_Fetch` gives it.
    host = Field(PTR)
    error = Field(PTR, 3)
    # A Python list of the files that stacks have spilled to.
    spill_files = Field(PTR)
    # When the clock was last read and signals were last checked, and how many polls pass between readings.
    clock_read = Field()
    signals_checked = Field()
    patience = Field()
    # During `lg_parallel`: where the lowest failing chunk is kept, this thread's chunk, and how that ended.
    first_failure = Field("i64*")
    chunk = Field()
    status = Field()
    is_helper = Field()
    # The chunks that this thread starts on. Another that has finished its own takes from them too.
    next_chunk = Field()
    share_end = Field()
    # The contexts of the pool's threads hang from the caller's.
    next_helper = Field("Context*")
    next_idle = Field("Context*")


class Process(Record):
    """What all calls share. It changes only under the GIL."""

    idle_contexts = Field("Context*")
    allocations = Field()
    bytes = Field()
    system_allocations = Field()


class Shared:
    """One record for the whole process, in memory that Python can reach too."""

    def __init__(self, kind: type[Record]) -> None:
        self.kind = kind
        self.words = np.zeros(kind.SIZE // WORD, np.int64)
        self.name = external(f"lg_the_{kind.__name__}", None, locate=lambda: self.words.ctypes.data)

    def seen_from(self, c: Code) -> Any:
        return self.kind.at(c.address(self.name))

    def __getitem__(self, field: Field) -> int:
        return int(self.words[field.offset // WORD])

    def __setitem__(self, field: Field, number: int) -> None:
        self.words[field.offset // WORD] = number


PROCESS = Shared(Process)


class Counters(NamedTuple):
    """What finished calls have asked of the allocator so far, and how often it had to ask the system."""

    allocations: int
    bytes: int
    system_allocations: int


def counters() -> Counters:
    return Counters(*(PROCESS[getattr(Process, name)] for name in Counters._fields))
