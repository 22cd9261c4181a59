"""The product of two matrices with any strides, after Goto and van de Geijn, "Anatomy of high-performance matrix
multiplication" (2008). It runs on our own pool, which the spinning threads of a BLAS would fight.

The order of each sum depends on the shapes, the strides and the target, never on the number of threads.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from loopgrad.codegen.llvm.complex_terms import make_complex
from loopgrad.codegen.llvm.symbols import BIT, I32, I64, PTR, mangled, vector
from loopgrad.codegen.llvm.terms import WORD, Field, Pointer, Record, Term, Variable
from loopgrad.codegen.runtime.layout import OK
from loopgrad.codegen.runtime.linalg.scaffold import TILE, Workshop, per_dtype
from loopgrad.codegen.runtime.pool import lg_parallel, lg_threads

# The sums that stay in registers are so many rows of a panel, or fewer at the bottom of a tile.
ROWS, FEWER_ROWS = 6, 4
# A task makes a tile of the result, from so much of the inner axis at a time.
TILE_ROWS, DEPTH, WIDEST_TILE_BYTES = 40 * ROWS, 256, 2048
PACKED_TOGETHER = 4
# Fewer multiplications than this are not worth a second thread.
THREADED_FROM = 1 << 17
# With fewer terms, an element is computed as quickly as it is copied across the diagonal.
SYMMETRIC_FROM = 32
# With no more rows or columns than this, the result is made one vector at a time.
THIN = 2


class Matrix(NamedTuple):
    start: Any
    row_stride: Any
    column_stride: Any

    def at(self, row: Any, column: Any) -> Any:
        return self.start + (row * self.row_stride + column * self.column_stride)

    def moved(self, row: Any, column: Any) -> Matrix:
        return self._replace(start=self.at(row, column))


MATRIX = "T*", I64, I64


class Product(Record):
    m, n, k, add, tile_rows, tile_columns = Field(), Field(), Field(), Field(), Field(), Field()
    # `b` is the transpose of `a`, so what lies below the diagonal need not be computed.
    is_symmetric = Field()
    a, a_row_stride, a_column_stride = Field(PTR), Field(), Field()
    b, b_row_stride, b_column_stride = Field(PTR), Field(), Field()
    out, out_row_stride = Field(PTR), Field()


def _width(c: Workshop) -> int:
    return c.fn.module.target.vector_bytes // c.dtype.itemsize


def _thin_width(c: Workshop) -> int:
    """A product with a vector waits for its loads, so wider vectors would only leave longer ends to scalar code."""
    return min(_width(c), 32 // c.dtype.itemsize)


def _panel(c: Workshop) -> int:
    """In columns. Each vector across takes a register for each row and one for `b`, and a factor from `a` takes one."""
    return (c.fn.module.target.vector_registers - 1) // (ROWS + 1) * _width(c)


def _tile_columns(c: Workshop) -> int:
    """The packed part of `b` fills half of the second cache."""
    columns = min(c.fn.module.target.level_2_bytes // (2 * DEPTH), WIDEST_TILE_BYTES) // c.dtype.itemsize
    return max(columns // _panel(c), 1) * _panel(c)


def _span(c: Workshop, columns: Term) -> Any:
    """The width of the next panel when so many columns are left. The last is padded to whole vectors."""
    return ((columns + (_width(c) - 1)) & -_width(c)).min(_panel(c))


def _zeros(c: Workshop, count: int, width: int) -> list[Variable]:
    return [c.variable(0, vector(c.element, width)) for _ in range(count)]


def _add_product(total: Variable, x: Term, y: Term) -> None:
    total.value = x.intrinsic("fmuladd", y, total.value)


def _put(place: Pointer, total: Term, add: Term) -> None:
    place.store(add.select(place.load(total.width) + total, total))


def _blocks(count: Term, size: Any) -> Any:
    return (count + (size - 1)) // size


@per_dtype(I64, I64, *MATRIX, "T*", I64, "T*", I64, BIT, shared=False)
def _kernel(c: Workshop, rows: Term, depth: Term, *rest: Any) -> None:
    """`ROWS` rows of one panel of the result. Those past `rows` repeat the last, so as to stay within `a`."""
    a, (b, span, out, out_stride, add), width = Matrix(*rest[:3]), rest[3:], _width(c)
    starts = [a.at((rows - 1).min(i), 0) for i in range(ROWS)]
    most = _panel(c) // width
    for height, vectors in [(FEWER_ROWS, most), *((ROWS, vectors) for vectors in range(most, 0, -1))]:
        with c.when((span == vectors * width) & (rows <= height)):
            sums = [_zeros(c, vectors, width) for _ in range(height)]
            for p in c.range(0, depth, plain=True):
                columns = [(b + (p * (vectors * width) + j * width)).load(width) for j in range(vectors)]
                for start, row in zip(starts, sums, strict=False):
                    factor = start[p * a.column_stride].splat(width)
                    for total, column in zip(row, columns, strict=True):
                        _add_product(total, factor, column)
            for i, row in enumerate(sums):
                c.return_if(rows == i)
                for j, total in enumerate(row):
                    _put(out + (i * out_stride + j * width), total.value, add)
            c.ret()


@per_dtype(I64, I64, *MATRIX, "T*", I64, shared=False)
def _gather(c: Workshop, rows: Term, columns: Term, *rest: Any) -> None:
    """Copy a few columns into rows that are `stride` apart."""
    source, (target, stride), width = Matrix(*rest[:3]), rest[3:], _width(c)
    with c.when(source.column_stride == 1):
        whole, suffix = columns & -width, f"{mangled(vector(c.element, width))}.p0"
        for j in c.range(0, whole, width, plain=True):
            for i in c.range(0, rows, plain=True):
                (target + (i * stride + j)).store((source.at(i, 0) + j).load(width))
        c.return_if(whole == columns)
        left = c.table(np.arange(width, dtype=np.int32), I32).load(width) < (columns - whole).to(I32).splat(width)
        for i in c.range(0, rows, plain=True):
            last = c.call(f"llvm.masked.load.{suffix}", source.at(i, 0) + whole, left, 0)
            c.call(f"llvm.masked.store.{suffix}", last, target + (i * stride + whole), left)
        c.ret()
    for i in c.range(0, rows, plain=True):
        for j in c.range(0, columns, plain=True):
            target[i * stride + j] = source.at(i, j).load()


def _pack(c: Workshop, packed: Pointer, b: Matrix, depth: Term, columns: Term) -> None:
    """Lay `b` out in panels, each of which the kernel reads straight through."""
    panel, width = _panel(c), _width(c)
    # Rows are read along their length, since the processor does not fetch ahead down a column.
    whole = (b.column_stride == 1).select(columns // panel * panel, 0)
    for first in c.range(0, depth, PACKED_TOGETHER):
        for j in c.range(0, whole, panel, plain=True):
            for i in c.range(first, depth.min(first + PACKED_TOGETHER), plain=True):
                for part in range(0, panel, width):
                    (packed + (j * depth + i * panel + part)).store((b.at(i, 0) + (j + part)).load(width))
    for j in c.range(whole, columns, panel):
        span, place = _span(c, columns - j), packed + j * depth
        with c.when(columns - j < span):
            c.call("llvm.memset.p0.i64", place, 0, depth * span * c.dtype.itemsize, False)
        c.call(_gather(c.dtype), c.ctx, depth, (columns - j).min(span), *b.moved(0, j), place, span)


def _sweep(c: Workshop, a: Matrix, packed: Pointer, out: Matrix, shape: tuple[Any, ...], add: Term) -> None:
    """Up to `ROWS` rows of `a`, against the panels from a column on. A padded last panel goes by way of the stack."""
    (rows, first_column, columns, depth), panel = shape, _panel(c)
    edge = c.array(c.element, ROWS * panel, 64)
    for j in c.range(first_column // panel * panel, columns, panel):
        span, place = _span(c, columns - j), out.moved(0, j)
        whole = columns - j >= span
        with c.when(~whole & add):
            c.call(_gather(c.dtype), c.ctx, rows, columns - j, *place, edge, panel)
        target = whole.select(place.start, edge), whole.select(out.row_stride, panel)
        c.call(_kernel(c.dtype), c.ctx, rows, depth, *a, packed + j * depth, span, *target, add)
        with c.when(~whole):
            c.call(_gather(c.dtype), c.ctx, rows, columns - j, edge, panel, 1, place.start, out.row_stride)


@per_dtype("Product*", I64, shared=False)
def _tile(c: Workshop, job: Product, number: Term) -> None:
    typed, tile_columns = f"{c.element}*", job.tile_columns
    across = _blocks(job.n, tile_columns)
    top, left = number // across * job.tile_rows, number % across * tile_columns
    rows, columns = (job.m - top).min(job.tile_rows), (job.n - left).min(tile_columns)
    rows = (job.is_symmetric != 0).select(rows.min(left + columns - top), rows)
    c.return_if(rows <= 0, OK)
    a = Matrix(job.a.to(typed), job.a_row_stride, job.a_column_stride).moved(top, 0)
    b = Matrix(job.b.to(typed), job.b_row_stride, job.b_column_stride).moved(0, left)
    out = Matrix(job.out.to(typed), job.out_row_stride, 1).moved(top, left)
    near = c.array(c.element, ROWS * DEPTH, 64)
    with c.scratch(job.k.min(DEPTH) * (columns + _width(c))) as packed:
        # An empty inner axis still takes one pass, which writes the zeros.
        for first in c.range(0, job.k.max(1), DEPTH):
            depth = (job.k - first).min(DEPTH)
            _pack(c, packed, b.moved(first, 0), depth, columns)
            for i in c.range(0, rows, ROWS):
                # The last eight rows go as two fours.
                i = ((rows - i == 2 * FEWER_ROWS - ROWS) & (i > 0)).select(rows - FEWER_ROWS, i)
                count = (rows - i == 2 * FEWER_ROWS).select(c.constant(FEWER_ROWS), (rows - i).min(ROWS))
                sliver = a.moved(i, first)
                # Columns that lie far apart would push each other out of the cache.
                far = (abs(a.column_stride) > 32) & (columns > 32)
                with c.when(far):
                    c.call(
                        _gather(c.dtype), c.ctx, depth, count, sliver.start, a.column_stride, a.row_stride, near, ROWS
                    )
                sliver = Matrix(*map(far.select, (near, 1, ROWS), sliver))
                shape = count, (job.is_symmetric != 0).select((top + i - left).max(0), 0), columns, depth
                _sweep(c, sliver, packed, out.moved(i, 0), shape, (first > 0) | (job.add != 0))


def _mirror(c: Workshop, square: Matrix, length: Term) -> None:
    """Copy the upper triangle to the lower."""
    for left in c.range(0, length, TILE):
        for i in c.range(left + 1, length):
            for j in c.range(left, i.min(left + TILE), plain=True):
                square.at(i, j).store(square.at(j, i).load())


@per_dtype(I64, I64, *MATRIX, "T*", I64, "T*", I64, BIT, shared=False)
def _times_vector(c: Workshop, count: Term, depth: Term, *rest: Any) -> None:
    matrix, (x, x_stride, y, y_stride, add), width = Matrix(*rest[:3]), rest[3:], _thin_width(c)
    done = c.variable(0)

    def in_groups(size: int) -> Any:
        for first in c.range(done.value, count - (size - 1), size):
            yield first
            done.value = first + size

    with c.when((matrix.row_stride == 1) & (y_stride == 1)):
        for vectors in (8, 1):
            for first in in_groups(vectors * width):
                sums = _zeros(c, vectors, width)
                for p in c.range(0, depth, plain=True):
                    factor, column = x[p * x_stride].splat(width), matrix.at(first, p)
                    for j, total in enumerate(sums):
                        _add_product(total, factor, (column + j * width).load(width))
                for j, total in enumerate(sums):
                    _put(y + (first + j * width), total.value, add)
    whole = ((matrix.column_stride == 1) & (x_stride == 1)).select(depth & -width, 0)
    for size in (4, 1):
        for first in in_groups(size):
            _dots(
                c,
                [matrix.moved(first + i, 0) for i in range(size)],
                x,
                x_stride,
                whole,
                depth,
                Matrix(y + first * y_stride, y_stride, 0),
                add,
            )


def _dots(
    c: Workshop, rows: list[Matrix], x: Pointer, stride: Term, whole: Term, depth: Term, y: Matrix, add: Term
) -> None:
    """The first `whole` terms of each are contiguous, and go as vectors."""
    width = _thin_width(c)
    sums = _zeros(c, len(rows), width)
    for p in c.range(0, whole, width, plain=True):
        factor = (x + p).load(width)
        for row, total in zip(rows, sums, strict=True):
            _add_product(total, factor, (row.start + p).load(width))
    sums = [c.variable(_across(total.value)) for total in sums]
    for p in c.range(whole, depth, plain=True):
        for row, total in zip(rows, sums, strict=True):
            _add_product(total, x[p * stride], row.at(0, p).load())
    for i, total in enumerate(sums):
        _put(y.at(i, 0), total.value, add)


def _across(x: Term) -> Any:
    while x.width > 2:
        x = x.shuffle(range(x.width // 2)) + x.shuffle(range(x.width // 2, x.width))
    return x.extract(0) + x.extract(1)


def _complex_product(c: Workshop, m: Term, n: Term, k: Term, a: Matrix, b: Matrix, out: Matrix, add: Term) -> None:
    """Re(a) b + Im(a) ib. Taken as real matrices twice as wide, each is a real product."""
    with c.scratch(k * n) as turned:
        for part in range(2):
            for i in c.range(0, k):
                for j in c.range(0, n, plain=True):
                    entry = b.at(i, j).load()
                    turned[i * n + j] = make_complex(-entry.imag, entry.real) if part else entry
            parts = a.start.to(f"{c.real_element}*") + part, 2 * a.row_stride, 2 * a.column_stride
            target = out.start, 2 * out.row_stride, True if part else add
            c.then(gemm(np.finfo(c.dtype).dtype), m, 2 * n, k, *parts, turned, 2 * n, 1, *target)


@per_dtype(I64, I64, I64, *MATRIX, *MATRIX, "T*", I64, BIT)
def gemm(c: Workshop, m: Term, n: Term, k: Term, *rest: Any) -> Any:
    """`out = a @ b`, or with `add`, `out += a @ b`. Strides are in elements."""
    a, b, out, add = Matrix(*rest[:3]), Matrix(*rest[3:6]), Matrix(rest[6], rest[7], 1), rest[8]
    if c.is_complex:
        return _complex_product(c, m, n, k, a, b, out, add)
    with c.when(m <= THIN):
        for i in c.range(0, m):
            given = b.start, b.column_stride, b.row_stride, a.at(i, 0), a.column_stride
            c.call(_times_vector(c.dtype), c.ctx, n, k, *given, out.at(i, 0), 1, add)
        c.ret(OK)
    with c.when((n == 0) | (n == 1)):
        for _ in c.range(0, n):
            c.call(_times_vector(c.dtype), c.ctx, m, k, *a, b.start, b.row_stride, out.start, out.row_stride, add)
        c.ret(OK)
    job = Product.at(c.array(I64, Product.SIZE // WORD))
    job.m, job.n, job.k, job.add = m, n, k, add.to(I64)
    job.a, job.a_row_stride, job.a_column_stride = a
    job.b, job.b_row_stride, job.b_column_stride = b
    job.out, job.out_row_stride = out.start, out.row_stride
    is_mirrored = (a.row_stride == b.column_stride) & (a.column_stride == b.row_stride)
    job.is_symmetric = ((a.start == b.start) & is_mirrored & (m == n) & (k >= SYMMETRIC_FROM) & ~add).to(I64)
    threads = (m * n * k < THREADED_FROM).select(1, c.call(lg_threads))
    across, down = _blocks(n, _tile_columns(c)), _blocks(m, TILE_ROWS)
    # Threads that have the same columns each pack them, so those of a wide product are shared out instead.
    is_wide = (down == 1) & (n >= 2 * m) & (n >= threads * _panel(c))
    across = is_wide.select(_blocks(across, threads) * threads, across)
    down = is_wide.select(down, _blocks(down, threads) * threads)
    job.tile_rows, job.tile_columns = (
        _blocks(_blocks(m, down), ROWS) * ROWS,
        _blocks(_blocks(n, across), _panel(c)) * _panel(c),
    )
    tiles = _blocks(m, job.tile_rows) * _blocks(n, job.tile_columns)
    with c.when(threads > 1):
        c.then(lg_parallel, c.address(_tile(c.dtype)), job, tiles)
    for number in c.range(0, (threads > 1).select(c.constant(0), tiles)):
        c.then(_tile(c.dtype), job, number)
    with c.when(job.is_symmetric != 0):
        _mirror(c, out, m)
    return OK
