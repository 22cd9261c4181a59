"""A stable sort. Every dtype is turned into integers of the same order, and those are sorted."""

from __future__ import annotations

from typing import Any

from loopgrad.codegen.llvm.symbols import F64, I64, VOID, vector
from loopgrad.codegen.llvm.terms import WORD, Code, Pointer, Term, routine
from loopgrad.codegen.runtime.linalg.scaffold import Workshop, per_dtype
from loopgrad.codegen.runtime.memory import clear_bytes, copy_bytes

# A key and its position.
ENTRY = vector(I64, 2)
ENTRIES = f"{ENTRY}*"
GREATEST = 2**63 - 1
DIGIT_BITS = 11
DIGITS = 1 << DIGIT_BITS
RADIX_FROM = 400


def _key(x: Term, kind: str) -> Any:
    if kind == "f":
        # Adding zero makes the two zeros one.
        bits = (x.to(F64) + 0.0).bits()
        return (x == x).select(bits ^ (bits >> 63 & GREATEST), GREATEST)
    if kind == "u":
        return x ^ ~GREATEST if x.type == I64 else x.cast("zext", I64)
    return x.to(I64)


@routine(VOID, ENTRIES, ENTRIES, I64, I64, I64)
def lg_merge(c: Code, target: Pointer, source: Pointer, start: Term, middle: Term, end: Term) -> None:
    left, right = c.variable(start), c.variable(middle)
    with c.loop(plain=True):
        i, j = left.value, right.value
        c.break_if((i == middle) | (j == end))
        overtakes = source[j].extract(0) < source[i].extract(0)
        target[i + j - middle] = source[overtakes.select(j, i)]
        left.value, right.value = i + (~overtakes).to(I64), j + overtakes.to(I64)
    done = left.value + right.value - middle
    rest = source + (left.value == middle).select(right.value, left.value)
    for position in c.range(0, end - done, plain=True):
        target[done + position] = rest[position]


@routine(VOID, ENTRIES, ENTRIES, I64)
def lg_merge_sort(c: Code, entries: Pointer, spare: Pointer, n: Term) -> None:
    run, source, target = c.variable(1), c.variable(entries), c.variable(spare)
    with c.loop():
        c.break_if(run.value >= n)
        for start in c.range(0, n, 2 * run.value):
            c.call(lg_merge, target.value, source.value, start, n.min(start + run.value), n.min(start + 2 * run.value))
        run.value, source.value, target.value = 2 * run.value, target.value, source.value
    with c.when(source.value != entries):
        copy_bytes(entries, spare, n * (2 * WORD))


@routine(VOID, ENTRIES, ENTRIES, I64, I64)
def lg_distribute(c: Code, target: Pointer, source: Pointer, n: Term, shift: Term) -> None:
    """A stable counting sort by one digit."""

    def counter_of(entry: Term) -> Any:
        return places + (entry.extract(0) >> shift & DIGITS - 1)

    places, total = c.array(I64, DIGITS), c.variable(0)
    clear_bytes(places, DIGITS * WORD)
    for i in c.range(0, n):
        counter_of(source[i])[0] += 1
    for digit in c.range(0, DIGITS):
        places[digit], total.value = total.value, total.value + places[digit]
    for i in c.range(0, n):
        entry = source[i]
        counter = counter_of(entry)
        target[counter[0]] = entry
        counter[0] += 1


@routine(VOID, ENTRIES, ENTRIES, I64)
def lg_radix_sort(c: Code, entries: Pointer, spare: Pointer, n: Term) -> None:
    """Sort by the leading bits in which the keys differ. That leaves short runs, which are then merged."""
    differing = c.variable(0)
    for i in c.range(0, n):
        entry = entries[i]
        differing.value |= entry.extract(0) ^ entries[0].extract(0)
        # The digits are those of the unsigned number in the same place of the order.
        spare[i] = entry.insert(0, entry.extract(0) ^ ~GREATEST)
    shift = (64 - 3 * DIGIT_BITS - differing.value.intrinsic("ctlz", False)).max(0)
    for digit, (into, out_of) in enumerate([(entries, spare), (spare, entries), (entries, spare)]):
        differs = (differing.value >> (shift + digit * DIGIT_BITS) & DIGITS - 1) != 0
        with c.when(differs):
            c.call(lg_distribute, into, out_of, n, shift + digit * DIGIT_BITS)
        with c.when(~differs):
            copy_bytes(into, out_of, n * (2 * WORD))
    start = c.variable(0)
    for end in c.range(1, n + 1):
        first = start.value
        with c.when((end == n) | (entries[end.min(n - 1)].extract(0) >> shift != entries[first].extract(0) >> shift)):
            with c.when((end - first > 1) & (shift > 0)):
                c.call(lg_merge_sort, entries + first, spare, end - first)
            start.value = end


@per_dtype(I64, I64, "T*", "i64*")
def argsort(c: Workshop, rows: Term, n: Term, x: Pointer, order: Pointer) -> None:
    with c.scratch(2 * n, ENTRY) as entries:
        for row in c.range(0, rows):
            for i in c.range(0, n):
                entries[i] = i.splat(2).insert(0, _key(x[row * n + i], c.dtype.kind))
            with c.when(n < RADIX_FROM):
                c.call(lg_merge_sort, entries, entries + n, n)
            with c.when(n >= RADIX_FROM):
                c.call(lg_radix_sort, entries, entries + n, n)
            for i in c.range(0, n):
                order[row * n + i] = entries[i].extract(1)
