"""Sums of products: over pairs of axes, and by Einstein's convention. Lengths that go together are known to agree."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from loopgrad import ir, ops
from loopgrad.arrays.arranging import coordinate, without
from loopgrad.ir import Dim, Value

# What a length that is not known counts as, when the cheapest pair is picked.
TYPICAL_LENGTH = 100

Labels = Sequence[Hashable]
Lengths = dict[Hashable, Dim]


def product(a: Value, b: Value) -> Value:
    """The `matmul` primitive, for bools too."""
    if a.dtype == ir.BOOL:
        return ops.matmul(ops.convert(a, ir.INDEX), ops.convert(b, ir.INDEX)) > 0
    return ops.matmul(a, b)


def contract(a: Value, b: Value, over_a: Sequence[int], over_b: Sequence[int], stacked: int = 0) -> Value:
    """Sum over pairs of axes. The first `stacked` axes of the two go together, and stay."""
    stack = list(range(stacked))
    free_a, free_b = (without(range(x.ndim), [*stack, *over]) for x, over in ((a, over_a), (b, over_b)))
    shape = (*(a.shape[axis] for axis in (*stack, *free_a)), *(b.shape[axis] for axis in free_b))

    def grouped(x: Value, groups: Sequence[Sequence[int]]) -> Value:
        lengths: list[Dim] = [ops.size([x.shape[axis] for axis in group]) for group in groups]
        return ops.reshape(ops.transpose(x, [axis for group in groups for axis in group]), lengths)

    if stacked:
        left, right = grouped(a, [stack, free_a, over_a]), grouped(b, [stack, over_b, free_b])
    else:
        left = grouped(a, [free_a, over_a] if free_a else [over_a])
        right = grouped(b, [over_b, free_b] if free_b else [over_b])
    return ops.reshape(product(left, right), shape)


def matmul(a: Value, b: Value) -> Value:
    """`a @ b`. If both are stacks of matrices, or `b` is one beside a matrix, they agree in their leading axes."""
    stacked = b.ndim - 2 if b.ndim > 2 and a.ndim > 1 else 0
    return contract(a, b, [a.ndim - 1], [max(b.ndim - 2, 0)], stacked)


class Term(NamedTuple):
    value: Value
    labels: Labels

    def arranged(self, labels: Labels) -> Value:
        """With these axes in this order, and summed over the others."""
        dropped = [axis for axis, label in enumerate(self.labels) if label not in labels]
        total = ops.reduce(self.value, "max" if self.value.dtype == ir.BOOL else "sum", dropped)
        return ops.transpose(total, list(map(without(self.labels, dropped).index, labels)))


def einsum(terms: Sequence[Term], output: Labels, lengths: Lengths) -> Value:
    """A chain of contractions of two terms each, the cheapest first. A label that repeats stands for a diagonal."""

    def work(pair: tuple[int, int]) -> float:
        involved = [lengths[label] for label in {*left[pair[0]].labels, *left[pair[1]].labels}]
        return math.prod(n if isinstance(n, int) else TYPICAL_LENGTH for n in involved)

    left = [_without_repeats(term, lengths) for term in terms]
    while len(left) > 1:
        first, second = min(itertools.combinations(range(len(left)), 2), key=work)
        others = without(left, (first, second))
        needed = [*output, *(label for term in others for label in term.labels)]
        left = [*others, _contracted(left[first], left[second], needed, lengths)]
    result = left[0].arranged(_distinct(output))
    if result.ndim == len(output):
        return result
    whole = ops.zeros([lengths[label] for label in output], result.dtype)
    return ops.scatter(whole, _diagonal_places(output, lengths), result)


def _distinct(labels: Labels) -> Labels:
    return list(dict.fromkeys(labels))


def _diagonal_places(labels: Labels, lengths: Lengths) -> list[Value]:
    """The positions of the elements whose equal labels have equal indices."""
    distinct = _distinct(labels)
    return [coordinate([lengths[each] for each in distinct], distinct.index(label)) for label in labels]


def _without_repeats(term: Term, lengths: Lengths) -> Term:
    if len(set(term.labels)) == len(term.labels):
        return term
    return Term(ops.gather(term.value, _diagonal_places(term.labels, lengths)), _distinct(term.labels))


def _contracted(a: Term, b: Term, needed: Labels, lengths: Lengths) -> Term:
    def labels_of(term: Term, other: Term, shared: bool, kept: bool) -> list[Hashable]:
        return [x for x in term.labels if (x in other.labels) == shared and (x in needed) == kept]

    stack, summed = labels_of(a, b, True, True), labels_of(a, b, True, False)
    left, right = labels_of(a, b, False, True), labels_of(b, a, False, True)
    kept = stack + left + right
    if summed and (not stack or (left and right)):
        x, y = a.arranged(stack + left + summed), b.arranged(stack + summed + right)
        over_x, over_y = range(x.ndim - len(summed), x.ndim), range(len(stack), len(stack + summed))
        return Term(contract(x, y, over_x, over_y, len(stack)), kept)
    # Many small products cost more than one multiplication fused into its sum.
    labels = kept + summed
    x, y = (
        ops.broadcast(term.arranged(own), [lengths[each] for each in labels], list(map(labels.index, own)))
        for term, own in ((a, stack + left + summed), (b, stack + right + summed))
    )
    return Term(Term(x & y if x.dtype == ir.BOOL else x * y, labels).arranged(kept), kept)
