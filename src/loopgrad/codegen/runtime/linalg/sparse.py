"""Sorting the entries of a sparse matrix, and its products. Threads share out rows, so their number changes nothing."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from loopgrad.codegen.llvm.symbols import I32, I64, PTR
from loopgrad.codegen.llvm.terms import WORD, Field, Pointer, Record, Term
from loopgrad.codegen.runtime.layout import NO_MEMORY
from loopgrad.codegen.runtime.linalg.scaffold import LARGEST_INT, Workshop, per_dtype
from loopgrad.codegen.runtime.memory import clear_bytes
from loopgrad.codegen.runtime.pool import lg_parallel

# A thread takes rows with about so many entries at a time.
CHUNK_ENTRIES = 8192
POSITIONS = "i32*"


def _starts(c: Workshop, starts: Pointer, keys: Pointer, count: Term, length: Term) -> None:
    """Where the run of each key would start, were the keys sorted."""
    clear_bytes(starts, 4 * length)
    for k in c.range(0, count, plain=True):
        starts[keys[k].to(I64)] += 1
    total = c.variable(0, I32)
    for key in c.range(0, length, plain=True):
        starts[key], total.value = total.value, total.value + starts[key]


def _take_place(starts: Pointer, key: Term) -> Any:
    counter = starts + key.to(I64)
    counter[0] = (place := counter[0]) + 1
    return place.to(I64)


@per_dtype(I64, I64, I64, *[POSITIONS] * 5)
def compress(c: Workshop, count: Term, height: Term, width: Term, *arrays: Pointer) -> None:
    """Two counting sorts: by column, and then by row."""
    rows, columns, indptr, indices, slots = arrays
    c.return_if(count > LARGEST_INT, NO_MEMORY)
    with c.scratch(width, I32) as starts, c.scratch(count, I32) as order:
        _starts(c, starts, columns, count, width)
        for k in c.range(0, count, plain=True):
            slots[_take_place(starts, columns[k])] = k.to(I32)
        indptr[0] = 0
        _starts(c, indptr + 1, rows, count, height)
        for k in c.range(0, count, plain=True):
            entry = slots[k]
            order[_take_place(indptr + 1, rows[entry.to(I64)])] = entry
        start, last = c.variable(0), c.variable(-1)
        for row in c.range(1, height + 1, plain=True):
            end, previous = indptr[row].to(I64), c.variable(-1, I32)
            for k in c.range(start.value, end, plain=True):
                entry = order[k].to(I64)
                column = columns[entry]
                last.value += (column != previous.value).to(I64)
                indices[last.value], slots[entry], previous.value = column, last.value.to(I32), column
            start.value, indptr[row] = end, (last.value + 1).to(I32)
        clear_bytes(indices + (last.value + 1), 4 * (count - last.value - 1))


class Rowwise(Record):
    height, columns, chunk_rows, skips_zeros = Field(), Field(), Field(), Field()
    indptr, indices = Field(POSITIONS), Field(POSITIONS)
    first, second, out = Field(PTR), Field(PTR), Field(PTR)


def _by_rows(c: Workshop, task: str, height: Term, columns: Term, skips_zeros: Any, *arrays: Pointer) -> None:
    job = Rowwise.at(c.array(I64, Rowwise.SIZE // WORD))
    job.first, job.second, job.indptr, job.indices, job.out = arrays
    chunks = job.indptr[height].to(I64) * columns // CHUNK_ENTRIES
    job.height, job.columns, job.skips_zeros = height, columns, skips_zeros
    job.chunk_rows = height // chunks.max(1) + 1
    for is_small in c.either(chunks < 2):
        if is_small:
            c.then(task, job, 0)
        else:
            c.then(lg_parallel, c.address(task), job, chunks)


def _rows_of(c: Workshop, job: Rowwise, chunk: Term) -> Iterator[tuple[Any, Any, Any]]:
    """Each row of a chunk, with where its entries start and end."""
    indptr = job.indptr
    for row in c.range(chunk * job.chunk_rows, job.height.min((chunk + 1) * job.chunk_rows), plain=True):
        yield row, indptr[row].to(I64), indptr[row + 1].to(I64)


def _is_zero(x: Term) -> Any:
    return (x.real == 0) & (x.imag == 0)


def _add_multiple(c: Workshop, target: Pointer, factor: Term, row: Pointer, length: Term, skips_zeros: Term) -> None:
    with c.when(~(_is_zero(factor) & (skips_zeros != 0))):
        for j in c.range(0, length):
            target[j] += factor * row[j]


@per_dtype("Rowwise*", I64, shared=False)
def _dot_rows(c: Workshop, job: Rowwise, chunk: Term) -> None:
    values, x, out = (each.to(f"{c.element}*") for each in (job.first, job.second, job.out))
    indices, columns, is_sound = job.indices, job.columns, c.variable(job.columns == 1)
    with c.when(columns == 1):
        for row, start, end in _rows_of(c, job, chunk):
            total = c.variable(0, c.element)
            for k in c.range(start, end, plain=True):
                total.value += values[k] * x[indices[k].to(I64)]
            out[row] = total.value
            is_sound.value &= total.value.real == total.value.real
    c.return_if(is_sound.value)
    for row, start, end in _rows_of(c, job, chunk):
        clear_bytes(out + row * columns, columns * c.dtype.itemsize)
        for k in c.range(start, end, plain=True):
            _add_multiple(c, out + row * columns, values[k], x + indices[k].to(I64) * columns, columns, job.skips_zeros)


@per_dtype(I64, I64, I64, I64, I64, "T*", "T*", POSITIONS, POSITIONS, "T*")
def sparse_dot(c: Workshop, inner: Term, columns: Term, length: Term, is_transposed: Term, *rest: Any) -> None:
    skips_zeros, values, x, indptr, indices, out = rest
    with c.when(is_transposed == 0):
        _by_rows(c, _dot_rows(c.dtype), length, columns, *rest)
        c.ret()
    clear_bytes(out, length * columns * c.dtype.itemsize)
    c.return_if(columns == 0)
    for row in c.range(0, inner, plain=True):
        factor, ends = x[row * columns], (indptr[row].to(I64), indptr[row + 1].to(I64))
        for is_plain in c.either((columns == 1) & _is_zero(factor - factor)):
            for k in c.range(*ends, plain=True):
                if is_plain:
                    out[indices[k].to(I64)] += values[k] * factor
                else:
                    target = out + indices[k].to(I64) * columns
                    _add_multiple(c, target, values[k], x + row * columns, columns, skips_zeros)


@per_dtype("Rowwise*", I64, shared=False)
def _sample_rows(c: Workshop, job: Rowwise, chunk: Term) -> None:
    a, b, out = (each.to(f"{c.element}*") for each in (job.first, job.second, job.out))
    indices, columns, is_sound = job.indices, job.columns, c.variable(job.columns == 1)
    with c.when(columns == 1):
        for row, start, end in _rows_of(c, job, chunk):
            factor = a[row]
            for k in c.range(start, end, plain=True):
                out[k] = product = factor * b[indices[k].to(I64)]
                is_sound.value &= product.real == product.real
    c.return_if(is_sound.value)
    for row, start, end in _rows_of(c, job, chunk):
        for k in c.range(start, end, plain=True):
            total = c.variable(0, c.element)
            for j in c.range(0, columns, plain=True):
                left, right = a[row * columns + j], b[indices[k].to(I64) * columns + j]
                total.value += (_is_zero(left) | _is_zero(right)).select(0, left * right)
            out[k] = total.value


@per_dtype(I64, I64, "T*", "T*", POSITIONS, POSITIONS, "T*")
def sampled_dot(c: Workshop, height: Term, columns: Term, *arrays: Pointer) -> None:
    _by_rows(c, _sample_rows(c.dtype), height, columns, 0, *arrays)


def _entries(c: Workshop, indptr: Pointer, row: Term) -> Iterator[Any]:
    return c.range(indptr[row].to(I64), indptr[row + 1].to(I64), plain=True)


@per_dtype(I64, I64, I64, *[POSITIONS] * 6)
def product_pattern(c: Workshop, pointers: Term, width: Term, room: Term, *arrays: Pointer) -> None:
    a_indptr, a_indices, b_indptr, b_indices, indptr, indices = arrays
    with c.scratch(2 * width + 1, I32) as last_rows:
        clear_bytes(last_rows, 4 * width)
        met, total, indptr[0] = last_rows + width, c.variable(0), 0
        for row in c.range(1, pointers, plain=True):
            count = c.variable(0)
            for left in _entries(c, a_indptr, row - 1):
                for right in _entries(c, b_indptr, a_indices[left].to(I64)):
                    met[count.value] = column = b_indices[right]
                    count.value += (last_rows[column.to(I64)] != row.to(I32)).to(I64)
                    last_rows[column.to(I64)] = row.to(I32)
            total.value += count.value
            c.return_if(total.value > LARGEST_INT, NO_MEMORY)
            indptr[row] = total.value.to(I32)
            for k in c.range(0, (room > 0).select(count.value, 0), plain=True):
                indices[total.value - 1 - k] = met[k]


@per_dtype(*[I64] * 5, "T*", "T*", *[POSITIONS] * 6, "T*")
def sparse_product(c: Workshop, pointers: Term, width: Term, length: Term, wanted: Term, *rest: Any) -> None:
    """Row by row, after Gustavson, "Two fast algorithms for sparse matrices" (1978)."""
    skips_zeros, x, y, a_indptr, a_indices, b_indptr, b_indices, indptr, indices, out = rest
    clear_bytes(out, length * c.dtype.itemsize)
    with c.scratch(width, I32) as place_of:
        for position in range(3):
            for row in c.range(0, (wanted == position).select(pointers - 1, 0), plain=True):
                for k in _entries(c, indptr, row):
                    place_of[indices[k].to(I64)] = k.to(I32)
                for left in _entries(c, a_indptr, row):
                    for right in _entries(c, b_indptr, a_indices[left].to(I64)):
                        places = [left, right, place_of[b_indices[right].to(I64)].to(I64)]
                        target, first, second = out + places.pop(position), x[places[0]], y[places[1]]
                        term = c.variable(first * second)
                        with c.when(term.value.real != term.value.real, rarely=True):
                            is_skipped = (skips_zeros != 0) & (_is_zero(first) | _is_zero(second))
                            term.value = is_skipped.select(0, term.value)
                        target[0] += term.value
