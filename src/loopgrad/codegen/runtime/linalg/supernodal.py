"""The left-looking supernodal factorisation of a sparse matrix, and substitution. `ops.sparse` has the layout.

Vectors run past the end of a column, into the next or into the padding. What those lanes give is never used.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from loopgrad.codegen.llvm.symbols import BIT, I32, I64, PTR, vector
from loopgrad.codegen.llvm.terms import WORD, Field, Pointer, Record, Term, Variable
from loopgrad.codegen.runtime.layout import NOT_FACTORISED, OK
from loopgrad.codegen.runtime.linalg.scaffold import Workshop, per_dtype, size_of
from loopgrad.codegen.runtime.memory import clear_bytes
from loopgrad.codegen.runtime.pool import lg_parallel
from loopgrad.ops.sparse import PADDING, WIDEST_PANEL

# The sums that stay in registers are so many columns of so many vectors.
COLUMNS, VECTORS = 4, 2
# The sums of `|L| |D| |U|` may be so many times those of `|A|`, in each row or else in each column.
MOST_GROWTH = 1000.0
# A pivot that has lost more of its size than this may be zero but for rounding.
CANCELLED = 1e-12
# What the steps so far have met.
FAILURE, POSITIVE, NEGATIVE = 1, 2, 4
INTEGERS = "i64*"


class Node(NamedTuple):
    """A supernode's row of `starts`, or that of the next."""

    step: Any
    row: Any
    factor: Any
    entry: Any
    update: Any

    @staticmethod
    def bounds(starts: Pointer, number: Term) -> tuple[Node, Node]:
        count = len(Node._fields)
        own, following = (Node(*(starts[(number + k) * count + at] for at in range(count))) for k in (0, 1))
        return own, following


class Elimination(Record):
    steps, entry_count, sides, size, met = Field(), Field(), Field(), Field(), Field()
    entries, factors = Field(PTR), Field(PTR)
    starts, rows, places, updates, tasks = (Field(INTEGERS) for _ in range(5))


def _width(c: Workshop) -> int:
    return 1 if c.is_complex else min(c.fn.module.target.vector_bytes, 32) // c.dtype.itemsize


def _zero(c: Workshop) -> Variable:
    return c.variable(0, vector(c.element, _width(c)))


def _plus_product(c: Workshop, total: Term, x: Term, y: Term) -> Any:
    return total + x * y if c.is_complex else x.intrinsic("fmuladd", y, total)


@per_dtype("T*", I64, "T*", "T*", I64, I64, I64, I64, INTEGERS, shared=False)
def _update(c: Workshop, target: Pointer, stride: Term, source: Pointer, other: Pointer, *rest: Any) -> None:
    """Subtract `source D other'` for the columns from `first` to `end`. `where` has the target's row for each row."""
    (height, depth, first, end, where), width = rest, _width(c)
    packed, spilled = c.array(c.element, WIDEST_PANEL * COLUMNS, 64), c.array(c.element, COLUMNS * VECTORS * width, 64)
    for j in c.range(first, end, COLUMNS, plain=True):
        for k in c.range(0, depth, plain=True):
            pivot = source[k * height + k].splat(width)
            for at in range(0, COLUMNS, width):
                (packed + (k * COLUMNS + at)).store((other + (k * height + j + at)).load(width) * pivot)
        # A column past the end gets zeros, which are subtracted from the last one.
        columns = [target + where[(j + at).min(end - 1)] * stride for at in range(COLUMNS)]
        for at in c.range(end - j, COLUMNS, plain=True):
            for k in c.range(0, depth, plain=True):
                packed[k * COLUMNS + at] = 0
        for i in c.range(j, height, VECTORS * width, plain=True):
            sums = [[_zero(c) for _ in range(COLUMNS)] for _ in range(VECTORS)]
            for k in c.range(0, depth, plain=True):
                parts = [(source + (k * height + i + v * width)).load(width) for v in range(VECTORS)]
                for at in range(COLUMNS):
                    factor = packed[k * COLUMNS + at].splat(width)
                    for part, totals in zip(parts, sums, strict=True):
                        totals[at].value = _plus_product(c, totals[at].value, part, factor)
            for v, totals in enumerate(sums):
                _subtract(c, columns, where + (i + v * width), height - i - v * width, totals, spilled)


def _subtract(c: Workshop, columns: list[Any], where: Pointer, left: Term, totals: list[Any], spilled: Pointer) -> None:
    width, row = _width(c), where[0]
    for is_run in c.either((left >= width) & (where[width - 1] == row + (width - 1))):
        for at, (column, total) in enumerate(zip(columns, totals, strict=True)):
            place = column + row if is_run else spilled + at * width
            place.store(place.load(width) - total.value if is_run else total.value)
        for lane in () if is_run else c.range(0, left.min(width), plain=True):
            row = where[lane]
            for at, column in enumerate(columns):
                column[row] -= spilled[at * width + lane]


@per_dtype("T*", "T*", I64, I64, I64, shared=False)
def _finish_column(c: Workshop, panel: Pointer, other: Pointer, height: Term, first: Term, j: Term) -> None:
    """Apply the columns from `first` on to column `j`, and divide it by its pivot."""
    column, width = panel + j * height, _width(c)
    # Here too, a column that is not there is one that is, times zero.
    earlier = [(first + at).min(j) for at in range(COLUMNS - 1)]
    factors = [(k < j).select(-(panel[k * height + k] * other[k * height + j]), 0) for k in earlier]

    def updated(i: Term, lanes: int) -> Any:
        total = (column + i).load(lanes)
        for k, factor in zip(earlier, factors, strict=True):
            total = _plus_product(c, total, (panel + (k * height + i)).load(lanes), factor.splat(lanes))
        return total

    column[j] = pivot = updated(j, 1)
    inverse, whole = pivot.like(1) / pivot, j + 1 + ((height - j - 1) & -width)
    for lanes, start, end in ((width, j + 1, whole), (1, whole, height)):
        for i in c.range(start, end, lanes, plain=True):
            (column + i).store(updated(i, lanes) * inverse.splat(lanes))


@per_dtype("Elimination*", I64, INTEGERS, INTEGERS, shared=False)
def _eliminate(c: Workshop, job: Elimination, number: Term, position_of: Pointer, where: Pointer) -> Any:
    """One supernode, after all that update it."""
    (own, following), sides, size, places = Node.bounds(job.starts, number), job.sides, job.size, job.places
    width, height, rows = following.step - own.step, following.row - own.row, job.rows + own.row
    factors, diagonal = job.factors.to(f"{c.element}*"), c.array(c.real_element, WIDEST_PANEL)

    def each_side(start: Term) -> Any:
        for side in c.range(0, sides, plain=True):
            yield side * size, factors + (side * size + start), factors + ((sides - 1 - side) * size + start)

    for side in c.range(0, sides, plain=True):
        clear_bytes(factors + (side * size + own.factor), width * height * c.dtype.itemsize)
        entries = job.entries.to(f"{c.element}*") + side * job.entry_count
        for k in c.range(own.entry, following.entry, plain=True):
            factors[side * size + places[k]] = entries[k]
    for j in c.range(0, width, plain=True):
        diagonal[j] = size_of(factors[own.factor + j * height + j])
    for i in c.range(0, height, plain=True):
        position_of[rows[i]] = i
    for k in c.range(own.update, following.update, plain=True):
        earlier, first, count = (job.updates[3 * k + at] for at in range(3))
        start, end = Node.bounds(job.starts, earlier)
        its_rows, sizes = job.rows + start.row, (end.row - start.row, end.step - start.step, first, first + count)
        for i in c.range(first, sizes[0], plain=True):
            where[i] = position_of[its_rows[i]]
        for offset, source, other in each_side(start.factor):
            c.call(_update(c.dtype), c.ctx, factors + (offset + own.factor), height, source, other, *sizes, where)
    for i in c.range(0, height, plain=True):
        where[i] = i
    met = c.variable(0)
    for first in c.range(0, width, COLUMNS, plain=True):
        end = width.min(first + COLUMNS)
        with c.when(first > 0):
            for _, panel, other in each_side(own.factor):
                c.call(_update(c.dtype), c.ctx, panel, height, panel, other, height, first, first, end, where)
        for j in c.range(first, end, plain=True):
            for _, panel, other in each_side(own.factor):
                c.call(_finish_column(c.dtype), c.ctx, panel, other, height, first, j)
            pivot = factors[own.factor + j * height + j]
            c.return_if(~((size_of(pivot) > diagonal[j] * CANCELLED) & (size_of(pivot) < float("inf"))), NOT_FACTORISED)
            met.value |= (pivot.real > 0).select(c.constant(POSITIVE), NEGATIVE)
    with c.when(met.value & ~job.met != 0):
        Elimination.met.address(job).modify("or", met.value)
    return OK


@per_dtype("Elimination*", I64, shared=False)
def _eliminate_run(c: Workshop, job: Elimination, task: Term) -> None:
    with c.scratch(2 * job.steps + PADDING, I64) as position_of:
        for number in c.range(job.tasks[2 * task], job.tasks[2 * task + 1], plain=True):
            status = c.call(_eliminate(c.dtype), c.ctx, job, number, position_of, position_of + job.steps)
            with c.when(status != OK):
                Elimination.met.address(job).modify("or", FAILURE)
            c.break_if(status != OK)


def _nodes(c: Workshop, starts: Pointer, steps: Term, number: Variable) -> Iterator[tuple[Node, Node]]:
    """A loop over the supernodes from `number` on."""
    with c.loop(plain=True):
        c.break_if(starts[number.value * len(Node._fields)] == steps)
        yield Node.bounds(starts, number.value)
        number.value += 1


@per_dtype("Elimination*", I64, shared=False)
def _check_growth(c: Workshop, job: Elimination, side: Term) -> Any:
    """By rows for the first side, and by columns for the second. Either bounds the error of both kinds of solve."""
    sides, places = (side, job.sides - 1 - side), job.places
    lower, upper = (job.factors.to(f"{c.element}*") + each * job.size for each in sides)
    below, above = (job.entries.to(f"{c.element}*") + each * job.entry_count for each in sides)
    with c.scratch(2 * job.steps, c.real_element) as room:
        clear_bytes(room, job.steps * WORD)
        sums, fits = room + job.steps, c.variable(True, BIT)
        for own, following in _nodes(c, job.starts, job.steps, c.variable(0)):
            height, rows, entry = following.row - own.row, job.rows + own.row, c.variable(own.entry)
            clear_bytes(sums, height * WORD)
            for j in c.range(0, following.step - own.step, plain=True):
                start, total = own.factor + j * height, c.variable(1, c.real_element)
                for i in c.range(j + 1, height):
                    total.value = total.value.apply("fadd reassoc nsz", size_of(upper[start + i]))
                weight = total.value * size_of(lower[start + j])
                for i in c.range(j + 1, height):
                    sums[i] += size_of(lower[start + i]) * weight
                total.value = 0
                with c.loop(plain=True):
                    c.break_if(
                        (entry.value == following.entry)
                        | (places[entry.value.min(following.entry - 1)] >= start + height)
                    )
                    room[rows[places[entry.value] - start]] += size_of(below[entry.value]) * MOST_GROWTH
                    total.value += size_of(above[entry.value]) * MOST_GROWTH
                    entry.value += 1
                fits.value &= sums[j] + weight <= room[own.step + j] + total.value
            for i in c.range(following.step - own.step, height, plain=True):
                room[rows[i]] -= sums[i]
    return fits.value.select(c.constant(OK, I32), NOT_FACTORISED)


@per_dtype(*[I64] * 5, "T*", *[INTEGERS] * 6, "T*")
def sparse_lu(c: Workshop, steps: Term, entry_count: Term, sides: Term, size: Term, *rest: Any) -> Any:
    job = Elimination.at(c.array(I64, Elimination.SIZE // WORD))
    stage_count, job.entries, job.starts, job.rows, job.places, job.updates, tasks, stages, factors = rest
    job.steps, job.entry_count, job.sides, job.size, job.factors = steps, entry_count, sides, size, factors
    job.met = (c.constant(c.is_complex, BIT) | (sides > 1)).select(c.constant(POSITIVE | NEGATIVE), 0)
    for side in c.range(1, sides + 1, plain=True):
        clear_bytes(factors + (side * size - PADDING), PADDING * c.dtype.itemsize)
    for stage in c.range(1, stage_count, plain=True):
        job.tasks = tasks + 2 * stages[stage - 1]
        c.then(lg_parallel, c.address(_eliminate_run(c.dtype)), job, stages[stage] - stages[stage - 1])
        c.return_if(job.met & FAILURE != 0, NOT_FACTORISED)
    # The factors of a definite matrix cannot grow.
    c.return_if(job.met != POSITIVE | NEGATIVE, OK)
    for side in c.range(0, sides, plain=True):
        status = c.call(_check_growth(c.dtype), c.ctx, job, side)
        c.return_if(status != NOT_FACTORISED, status)
    return NOT_FACTORISED


def _across(x: Term) -> Any:
    while x.width > 2:
        x = x.shuffle(range(x.width // 2)) + x.shuffle(range(x.width // 2, x.width))
    return x.extract(0) + x.extract(1) if x.width > 1 else x


def _in_groups(c: Workshop, width: Term, first: Term) -> Any:
    """The number of columns in the group that starts at `first`, on a path of its own for each that it may be."""
    for count in range(COLUMNS, 0, -1):
        with c.when((width - first).min(COLUMNS) == count):
            yield count


def _forwards(c: Workshop, panel: Pointer, width: Term, height: Term, x: Pointer, sums: Pointer) -> None:
    """Solve for a supernode's own unknowns, and leave in `sums` what they take from the rows below."""
    lanes = _width(c)
    for i in c.range(0, height + lanes, lanes, plain=True):
        (sums + i).store(_zero(c).value)
    for first in c.range(0, width, COLUMNS, plain=True):
        for count in _in_groups(c, width, first):
            columns = [panel + (first + at) * height for at in range(count)]
            solved: list[Term] = []
            for at in range(count):
                unknown = x[first + at] - sums[first + at]
                for column, known in zip(columns, solved, strict=False):
                    unknown -= column[first + at] * known
                solved.append(unknown)
                x[first + at] = unknown / columns[at][first + at]
            for i in c.range(first + count, height, lanes, plain=True):
                total = (sums + i).load(lanes)
                for column, known in zip(columns, solved, strict=True):
                    total = _plus_product(c, total, (column + i).load(lanes), known.splat(lanes))
                (sums + i).store(total)


def _backwards(c: Workshop, panel: Pointer, width: Term, height: Term, x: Pointer, known: Pointer) -> None:
    """`known` has the unknowns of the rows below, and then zeros."""
    lanes = _width(c)
    for first in c.range((width - 1) & -COLUMNS, -1, -COLUMNS, plain=True):
        for count in _in_groups(c, width, first):
            columns, sums = [panel + (first + at) * height for at in range(count)], [_zero(c) for _ in range(count)]
            for i in c.range(first + count, height, lanes, plain=True):
                for column, total in zip(columns, sums, strict=True):
                    total.value = _plus_product(c, total.value, (column + i).load(lanes), (known + i).load(lanes))
            solved: dict[int, Term] = {}
            for at in reversed(range(count)):
                unknown = x[first + at] - _across(sums[at].value)
                for later, value in solved.items():
                    unknown -= columns[at][first + later] * value
                x[first + at] = known[first + at] = solved[at] = unknown


@per_dtype(*[I64] * 5, "T*", "T*", *[INTEGERS] * 3, "T*")
def sparse_substitute(c: Workshop, count: Term, steps: Term, sides: Term, size: Term, *rest: Any) -> None:
    is_transposed, factors, b, order, starts, all_rows, out = rest
    lower, upper = (factors + (sides - 1) * size * each for each in (is_transposed, 1 - is_transposed))
    with c.scratch(2 * steps + PADDING) as x:
        work = x + steps
        for offset in c.range(0, count * steps, steps, plain=True):
            for k in c.range(0, steps, plain=True):
                x[k] = b[offset + order[k]]
            number = c.variable(0)
            for own, following in _nodes(c, starts, steps, number):
                width, height, rows = following.step - own.step, following.row - own.row, all_rows + own.row
                _forwards(c, lower + own.factor, width, height, x + own.step, work)
                for i in c.range(width, height, plain=True):
                    x[rows[i]] -= work[i]
            for each in c.range(number.value - 1, -1, -1, plain=True):
                own, following = Node.bounds(starts, each)
                width, height, rows = following.step - own.step, following.row - own.row, all_rows + own.row
                for i in c.range(width, height, plain=True):
                    work[i] = x[rows[i]]
                (work + height).store(_zero(c).value)
                _backwards(c, upper + own.factor, width, height, x + own.step, work)
            for k in c.range(0, steps, plain=True):
                out[offset + order[k]] = x[k]
