"""A run of `accumulate` ops, as one walk over the arrays that they read and write."""

from __future__ import annotations

from collections import Counter

from loopgrad.codegen.plan.arrays import Stored
from loopgrad.codegen.plan.assignment import BufferAssignment
from loopgrad.codegen.plan.kernels import Kernel, Store
from loopgrad.codegen.plan.regions import rule
from loopgrad.codegen.plan.rules.views import part_of
from loopgrad.codegen.plan.rules.writes import has_long_rows
from loopgrad.codegen.plan.runs import Run
from loopgrad.ir import Op, Value
from loopgrad.ops import Span, integers
from loopgrad.ops.indexing import Index


@rule(Run)
def _accumulate_all(here: BufferAssignment, run: Run) -> None:
    """Windows of one array may overlap, so each is added in a pass of its own."""
    uses = Counter(run.uses)
    chains: dict[Value, tuple[Stored, list[Op]]] = {}
    for op in run.ops:
        x = op.args[0]
        array, chain = chains.pop(x) if x in chains else (here.take(x, x in here.dying and uses[x] == 1), [])
        chains[op.result] = array, [*chain, op]
    passes: list[list[Store]] = [[] for _ in range(max(len(chain) for _, chain in chains.values()))]
    for array, chain in chains.values():
        for stores, (x, index, values) in zip(passes, (op.args for op in chain), strict=False):
            stores.append(Store.of(part_of(here, array, x.shape, index), here.node(values), "sum"))
    shape, found = here.shape(run.shape), [_first_rows(chain) for _, chain in chains.values()]
    rows = [each for each in found if each is not None]
    reach = max((max(each) - min(each) for each in rows), default=0)
    kernels = [Kernel(shape, tuple(stores)) for stores in passes]
    # Row by row, windows that begin in different rows reach an element in another order, as only a derivative may.
    may_interleave = not reach or here.planning.contractible.issuperset(run.ops)
    if has_long_rows(run.shape) and None not in found and may_interleave:
        here.retire()
        here.compute(kernels[0], beside=kernels[1:], reach=reach, walks=_walks(rows))
    else:
        for kernel in kernels[:-1]:
            here.add(kernel)
        here.retire()
        here.compute(kernels[-1])
    for result, (array, _) in chains.items():
        here.give(result, array)


def _walks(rows: list[list[int]]) -> list[int]:
    """Each pass goes in the walk after the last one that writes to the same row of an array."""
    walks: list[int] = []
    for n in range(max(map(len, rows))):
        clashes = (walks[m] for m in range(n) for each in rows if n < len(each) and each[m] == each[n])
        walks.append(max(clashes, default=-1) + 1)
    return walks


def _first_rows(chain: list[Op]) -> list[int] | None:
    """How many rows after the first each window of one array begins, if that is known."""
    indices: list[Index] = [op.args[1] for op in chain]
    axes = {next(axis for axis, entry in enumerate(index) if isinstance(entry, Span)) for index in indices}
    if len(axes) > 1:
        return None
    (axis,) = axes
    first, *others = (integers.affine(entry.start) for index in indices if isinstance(entry := index[axis], Span))
    gaps = [other.plus(first, -1) for other in others]
    return None if any(gap.terms for gap in gaps) else [0, *(gap.offset for gap in gaps)]
