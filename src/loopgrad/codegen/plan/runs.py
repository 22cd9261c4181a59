"""Finds runs of `accumulate` ops over one shape, which a gradient is full of, so that one kernel can do them all."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from loopgrad import ir, ops
from loopgrad.ir import Op, Value
from loopgrad.ops.indexing import Span, index_shape

LONGEST_RUN = 12


@dataclass(eq=False)
class Run:
    """It stands where its last op did. No op reads a result of the run but as the array that it adds to."""

    shape: ir.Shape
    ops: list[Op] = field(default_factory=list)

    @property
    def results(self) -> tuple[Value, ...]:
        added_to = {op.args[0] for op in self.ops}
        return tuple(op.result for op in self.ops if op.result not in added_to)

    @property
    def uses(self) -> tuple[Value, ...]:
        made = {op.result for op in self.ops}
        return tuple(value for op in self.ops for value in op.operands if value not in made)


def with_runs(listed: Sequence[Op], results: Sequence[Value]) -> Iterator[Op | Run]:
    uses = Counter([*results, *(value for op in listed for value in op.uses)])
    run: Run | None = None
    for op in listed:
        shape = _shape_added(op)
        if run and not _can_pass(op, shape, run, uses):
            yield run if len(run.ops) > 1 else run.ops[0]
            run = None
        if shape:
            run = run or Run(shape)
            run.ops.append(op)
        else:
            yield op
    if run:
        yield run if len(run.ops) > 1 else run.ops[0]


def _shape_added(op: Op) -> ir.Shape:
    """Empty unless the op adds to a plain window of an array."""
    if op.primitive is not ops.accumulate or any(isinstance(each, Span) and each.step != 1 for each in op.args[1]):
        return ()
    return index_shape(op.args[1])


def _can_pass(op: Op, shape: ir.Shape, run: Run, uses: Counter[Value]) -> bool:
    """Whether the op can join the run, or go before it."""
    touched = {value for each in run.ops for value in (each.args[0], each.result)}
    if not shape:
        is_lazy = isinstance(op.primitive, ops.Elementwise) or op.primitive.view
        return is_lazy and touched.isdisjoint(op.operands)
    x, *others = op.operands
    continues = x in run.results and uses[x] == 1
    fits = shape == run.shape and len(run.ops) < LONGEST_RUN
    return fits and touched.isdisjoint(others) and (continues or (x not in touched and x not in run.uses))
