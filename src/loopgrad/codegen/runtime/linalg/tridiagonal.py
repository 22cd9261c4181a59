"""The eigenvectors of a small tridiagonal matrix, by implicit QL steps with Wilkinson's shift.

Which way an eigenvector points depends on every choice on the way, so these are LAPACK's choices for such a matrix.
It is faster because each rotation is applied to the vectors while the next one's square root is still under way.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from loopgrad.codegen.llvm.symbols import F64, I64
from loopgrad.codegen.llvm.terms import Pointer, Term
from loopgrad.codegen.runtime.layout import NOT_FACTORISED, OK
from loopgrad.codegen.runtime.linalg.scaffold import Workshop, per_dtype

# Above this order LAPACK divides and conquers.
LARGEST_ORDER = 25
# The vectors lie so far apart, and are rotated so many elements at a time.
STRIDE, WIDTH = 28, 4
ROUNDING, TINY = 2.0**-53, 2.0**-1022
# A rotation whose squared length is outside this range would need scaling.
SAFE = 1e-240, 1e240
STEPS_PER_VALUE = 30


class Problem(NamedTuple):
    n: Term
    diagonal: Pointer
    beside: Pointer
    vectors: Pointer

    def between(self, i: Term, j: Term) -> Any:
        return self.beside + i.min(j)


def _sqrt(x: Term) -> Any:
    return x.intrinsic("sqrt")


def _length(a: Term, b: Any) -> Any:
    larger, smaller = abs(a).max(abs(b)), abs(a).min(abs(b))
    ratio = smaller / larger
    return larger * _sqrt(1 + ratio * ratio)


def _rotate(c: Workshop, problem: Problem, near: Term, far: Term, cosine: Term, sine: Term) -> None:
    cosine, sine = cosine.splat(WIDTH), sine.splat(WIDTH)
    first, second = problem.vectors + near * STRIDE, problem.vectors + far * STRIDE
    for k in c.range(0, problem.n, WIDTH, plain=True):
        x, y = (first + k).load(WIDTH), (second + k).load(WIDTH)
        (first + k).store(cosine * x - sine * y)
        (second + k).store(sine * x + cosine * y)


def _solve_pair(c: Workshop, problem: Problem, i: Term) -> None:
    """Rows `i` and `i + 1`, in closed form. The eigenvalue of the greater size comes first."""
    a, b, d = problem.diagonal[i], problem.beside[i], problem.diagonal[i + 1]
    trace, gap = a + d, a - d
    root = _length(gap, b + b)
    greater = 0.5 * (trace + (trace < 0).select(-root, root))
    big, small = (abs(a) > abs(d)).select(a, d), (abs(a) > abs(d)).select(d, a)
    lesser = (trace == 0).select(-greater, big / greater * small - b / greater * b)
    problem.diagonal[i], problem.diagonal[i + 1], problem.beside[i] = greater, lesser, 0
    leg = gap + (gap < 0).select(-root, root)
    steep = abs(leg) > abs(b + b)
    slope = steep.select(-(b + b) / leg, -leg / (b + b))
    long = 1 / _sqrt(1 + slope * slope)
    cosine, sine = steep.select(slope * long, long), steep.select(long, slope * long)
    turned = (trace < 0) == (gap < 0)
    _rotate(c, problem, i + 1, i, turned.select(-sine, cosine), turned.select(cosine, sine))


def _chase(c: Workshop, problem: Problem, goal: Term, start: Term, step: Term) -> None:
    """One implicit step: a bulge goes from `start` to `goal`, against the direction `step`."""
    d, closest = problem.diagonal, problem.between(goal, goal + step)
    lean = (d[goal + step] - d[goal]) / (2 * closest[0])
    shifted = d[start] - d[goal] + closest[0] / (lean + _length(lean, lean.like(1)).intrinsic("copysign", lean))
    lead, moved, sine, cosine = c.variable(shifted), c.variable(0, F64), c.variable(1, F64), c.variable(1, F64)
    behind = c.variable(c.array(F64))
    for done in c.range(0, abs(start - goal), plain=True):
        far = start - done * step
        near, link = far - step, problem.between(far, far - step)
        bulge, kept = sine.value * link[0], cosine.value * link[0]
        square = lead.value * lead.value + bulge * bulge
        c.return_if(~((square > SAFE[0]) & (square < SAFE[1])), NOT_FACTORISED)
        length = _sqrt(square).intrinsic("copysign", lead.value)
        cosine.value, sine.value = lead.value / length, bulge / length
        behind.value.store(length)
        behind.value, before = link, d[far] - moved.value
        spread = (d[near] - before) * sine.value + 2 * cosine.value * kept
        moved.value, lead.value = sine.value * spread, cosine.value * spread - kept
        d[far] = before + moved.value
        _rotate(c, problem, near, far, cosine.value, sine.value)
    d[goal] -= moved.value
    closest[0] = lead.value


def _unbroken_end(c: Workshop, problem: Problem, first: Term, last: Term, step: Term) -> Any:
    """How far the matrix goes from `first` towards `last` before an element beside the diagonal is negligible."""
    end = c.variable(first)
    with c.loop(plain=True):
        i = end.value
        c.break_if(i == last)
        link = problem.between(i, i + step)
        negligible = (
            link[0] * link[0] <= ROUNDING**2 * abs(problem.diagonal[i]) * abs(problem.diagonal[i + step]) + TINY
        )
        link[0] = negligible.select(0, link[0])
        c.break_if(negligible)
        end.value = i + step
    return end.value


def _solve_block(c: Workshop, problem: Problem, low: Term, high: Term) -> None:
    """The eigenvalues come off the end whose diagonal element is the smaller."""
    upwards = abs(problem.diagonal[high]) < abs(problem.diagonal[low])
    goal, last, step = c.variable(upwards.select(high, low)), upwards.select(low, high), upwards.select(low.like(-1), 1)
    steps_left = c.variable(STEPS_PER_VALUE * problem.n)
    with c.loop():
        first = goal.value
        c.break_if((last - first) * step <= 0)
        end = _unbroken_end(c, problem, first, last, step)
        size = abs(end - first) + 1
        with c.when(size == 2):
            _solve_pair(c, problem, first.min(end))
        with c.when(size > 2):
            steps_left.value -= 1
            c.return_if(steps_left.value < 0, NOT_FACTORISED)
            _chase(c, problem, first, end, step)
        goal.value = (size > 2).select(first, end + step)


def _sort(c: Workshop, problem: Problem) -> None:
    d = problem.diagonal
    for i in c.range(0, problem.n):
        least = c.variable(i)
        for j in c.range(i + 1, problem.n, plain=True):
            least.value = (d[j] < d[least.value]).select(j, least.value)
        d[i], d[least.value] = d[least.value], d[i]
        here, there = problem.vectors + i * STRIDE, problem.vectors + least.value * STRIDE
        displaced = here.load(STRIDE)
        here.store(there.load(STRIDE))
        there.store(displaced)


@per_dtype(I64, "T*", "T*", "T*")
def diagonalize(c: Workshop, n: Term, diagonal: Pointer, beside: Pointer, vectors: Pointer) -> Any:
    """Leave the rising eigenvalues in `diagonal`. It gives up on a matrix that needs scaling or is not finite."""
    problem = Problem(n, diagonal, beside, vectors)
    c.call("llvm.memset.p0.i64", vectors, 0, n * (STRIDE * c.dtype.itemsize), False)
    for i in c.range(0, n):
        vectors[i * (STRIDE + 1)] = 1
        for entry in (diagonal[i], (i + 1 < n).select(beside[i], 0)):
            c.return_if(~((entry == 0) | (entry * entry > SAFE[0]) & (entry * entry < SAFE[1])), NOT_FACTORISED)
    low = c.variable(0)
    with c.loop():
        c.break_if(low.value >= n)
        high = _unbroken_end(c, problem, low.value, n - 1, n.like(1))
        _solve_block(c, problem, low.value, high)
        low.value = high + 1
    _sort(c, problem)
    return OK
