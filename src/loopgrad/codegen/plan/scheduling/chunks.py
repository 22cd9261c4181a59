"""How a range of work is cut into chunks for the threads."""

from __future__ import annotations

from loopgrad.codegen.plan.indices import Int, maximum, minimum, power_of_two

# Rough cycles of work in the smallest chunk that is worth handing to another thread.
GRAIN, MOST_CHUNKS = 2**14, 64


def chunk_count(work: Int, most: Int, grain: Int = GRAIN) -> Int:
    """A power of two, so that the chunks divide evenly among the usual numbers of threads."""
    return power_of_two(maximum(minimum(minimum(work // grain, most), MOST_CHUNKS), 1))


def chunk_range(length: Int, chunks: Int, chunk: Int, multiple: int = 1) -> tuple[Int, Int]:
    """Where a chunk starts and stops. Each start is a multiple of `multiple`."""
    units = (length + (multiple - 1)) // multiple
    start, stop = (minimum(units * each // chunks * multiple, length) for each in (chunk, chunk + 1))
    return start, stop
