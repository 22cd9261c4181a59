"""A stable sort. Every dtype is turned into integers of the same order, which a merge sort with no branches orders."""

from __future__ import annotations

from typing import Any

from loopgrad.backends.native.runtime.linalg.scaffold import Workshop, per_dtype
from loopgrad.backends.native.runtime.symbols import F64, I64, VOID, vector
from loopgrad.backends.native.runtime.terms import Code, Pointer, Term, routine

# A key and its position.
ENTRY = vector(I64, 2)
GREATEST = 2**63 - 1


def _key(x: Term, kind: str) -> Any:
    if kind == "f":
        # Adding zero makes the two zeros one.
        bits = (x.to(F64) + 0.0).bits()
        return (x == x).select(bits ^ (bits >> 63 & GREATEST), GREATEST)
    if kind == "u":
        return x ^ ~GREATEST if x.type == I64 else x.cast("zext", I64)
    return x.to(I64)


@routine(VOID, f"{ENTRY}*", f"{ENTRY}*", I64, I64, I64)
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


@per_dtype(I64, I64, "T*", "i64*")
def argsort(c: Workshop, rows: Term, n: Term, x: Pointer, order: Pointer) -> None:
    with c.scratch(2 * n, ENTRY) as entries:
        for row in c.range(0, rows):
            for i in c.range(0, n, plain=True):
                entries[i] = i.splat(2).insert(0, _key(x[row * n + i], c.dtype.kind))
            run, source, target = c.variable(1), c.variable(entries), c.variable(entries + n)
            with c.loop():
                c.break_if(run.value >= n)
                for start in c.range(0, n, 2 * run.value):
                    middle, end = n.min(start + run.value), n.min(start + 2 * run.value)
                    c.call(lg_merge, target.value, source.value, start, middle, end)
                run.value, source.value, target.value = 2 * run.value, target.value, source.value
            for i in c.range(0, n, plain=True):
                order[row * n + i] = source.value[i].extract(1)
