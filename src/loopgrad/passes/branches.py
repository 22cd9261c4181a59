"""Which branches are better as `select`, and which can be taken together with an earlier one."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from loopgrad import ir, ops
from loopgrad.analysis import costs
from loopgrad.analysis.liveness import Liveness
from loopgrad.ir import Op, Value

# Running both sides and choosing costs less than a mispredicted branch up to so many quick ops.
MOST_SPECULATED_OPS = 8
# How many scalar ops may stand between two branches that are joined, and how many of them both sides get a copy of.
LONGEST_GAP, MOST_COPIED_OPS = 24, 5


def is_better_as_select(op: Op, live: Liveness) -> bool:
    """Whether a branch gives a few scalars by a few quick ops, none of which can fail."""
    inner = (each for region in op.regions for each in region.walk() if each in live.ops)
    cost = 0
    for each in itertools.chain([op], inner):
        results = [result for result in each.results if result in live.values]
        cost += max(len(results), 1)
        is_possible = each.primitive is ir.cond_op or costs.is_quick(each)
        if not is_possible or cost > MOST_SPECULATED_OPS or any(result.shape for result in results):
            return False
    return True


def failing_side(op: Op) -> int | None:
    """Which of a branch's regions always ends the program, if one does."""
    for side, region in enumerate(op.regions):
        if any(each.primitive is ops.check and each.args[0].is_const for each in region.ops):
            return side
    return None


def without_negation(pred: Value) -> tuple[Value, bool]:
    negated = pred.made_by(ops.not_)
    return (negated[0], False) if negated else (pred, True)


def joined_length(sequence: Sequence[Op], start: int, live: Liveness) -> int:
    """How many ops, from the branch at `start` to a later branch whose way it settles, can become one branch.

    The later one tests the same condition, or a flag that the first sets.
    """
    for end in range(start + 2, min(start + LONGEST_GAP, len(sequence)) + 1):
        op = sequence[end - 1]
        if op.primitive is ir.cond_op and _settles(sequence[start], op, live):
            _, late = split_gap(sequence[start:end])
            return end - start if sum(each.primitive is not ir.dim_op for each in late) <= MOST_COPIED_OPS else 1
        if op.primitive is not ir.dim_op and (not isinstance(op.primitive, ops.Elementwise) or op.result.shape):
            break
    return 1


def _settles(first: Op, second: Op, live: Liveness) -> bool:
    pred, sense = without_negation(second.args[0])
    if pred is without_negation(first.args[0])[0]:
        return True
    if pred.op is not first:
        return False
    flags = [region.results[first.results.index(pred)] for region in first.regions]
    known = [bool(flag.const) for flag in flags if flag.is_const]
    if len(set(known)) != 1:
        return bool(known)
    # The side that a constant flag leads to is also reached from the other side of `first`, so it must be empty.
    shared = second.regions[0 if known[0] == sense else 1]
    return len(known) == 1 and not any(op in live.ops for op in shared.ops)


def split_gap(group: Sequence[Op]) -> tuple[list[Op], list[Op]]:
    """Of the ops after a group's first branch, those that can go before it, and those that have to follow it."""
    first, *gap, last = group
    made = set(first.results)
    early, late = [], []
    for op in gap:
        if made.isdisjoint(op.operands):
            early.append(op)
        else:
            late.append(op)
            made.update(op.results)
    return early, [*late, last]
