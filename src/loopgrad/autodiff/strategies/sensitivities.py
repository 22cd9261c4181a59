"""Forward mode for a scalar recurrence that only a few numbers sway, which then needs no tape and no reverse loop.

The loop carries the slopes of its state in each of those numbers. To the reverse sweep it is then a sum of products
(preaccumulation: Griewank and Walther, "Evaluating Derivatives", chapter 10). The products are plain, so this serves
only a gradient that starts again if it meets a NaN.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from loopgrad import ir, ops
from loopgrad.analysis import costs
from loopgrad.analysis.dependence import independence
from loopgrad.autodiff.linearize import Linearizer, Transposable, with_plain_products
from loopgrad.ir import Loop, Op, Value

# Each number costs a copy of the loop's arithmetic, which mostly fills the waits between the steps of the recurrence.
MOST_NUMBERS, MOST_ADDED_OPS = 5, 400


class Preaccumulator(Transposable):
    def emit_loop(self, op: Op) -> Sequence[Value]:
        loop = Loop.of(op)
        inside = [each for each in loop.body.walk() if not self.active.isdisjoint(each.results)]
        outputs = [value for value in loop.final if value in self.active]
        if outputs and loop.options == ir.LoopOptions() and all(map(_works_on_scalars, inside)):
            inputs = [value for value in dict.fromkeys((*loop.init, *loop.body.captures)) if value in self.active]
            numbers, leading = min(self._origins(inputs), (inputs, []), key=lambda found: len(found[0]))
            are_few = len(numbers) <= MOST_NUMBERS and len(numbers) * len(inside) <= MOST_ADDED_OPS
            # Independent trips need no more than one trip's tape as it is.
            if are_few and all(map(_is_real_number, numbers)) and independence(op) is None:
                return self._with_slopes([*leading, op], numbers, outputs)
        return super().emit_loop(op)

    def _origins(self, values: Sequence[Value]) -> tuple[list[Value], list[Op]]:
        """The values with tangents that scalar arithmetic has made these from, and that arithmetic in order."""
        pending, found = list(values), {}
        while pending:
            value = pending.pop()
            if value not in found:
                op = value.op
                is_arithmetic = op is not None and isinstance(op.primitive, ops.Elementwise) and _works_on_scalars(op)
                found[value] = op if is_arithmetic else None
                pending += [each for each in op.operands if each in self.active] if op and is_arithmetic else []
        ordered = sorted(found, key=lambda value: value.serial)
        return [value for value in ordered if not found[value]], [op for value in ordered if (op := found[value])]

    def _with_slopes(self, steps: Sequence[Op], numbers: Sequence[Value], outputs: Sequence[Value]) -> Sequence[Value]:
        results, copier = steps[-1].results, ir.Copier()
        copier.mapping = dict(self.mapping)
        with ir.inside(ir.new_region()) as region:
            for number in numbers:
                copier.mapping[number] = ir.parameter(number.dtype, ())
            copier.copy(steps)
            region.results = copier.values(results)
        of = [results.index(value) for value in outputs]
        for position in range(len(numbers)):
            region = Linearizer(region, [position], of).record()
        ones = [ir.constant(1, number.dtype) for number in numbers]
        made = with_plain_products(region, self.values(tuple(numbers)), ones)
        for position, (old, at) in enumerate(zip(outputs, of, strict=True)):
            pairs = zip(numbers, made[len(results) + position :: len(outputs)], strict=True)
            terms = (
                ops.times(ops.convert(self.tangent(number), old.dtype), _finite(ops.reshape(slope, made[at].shape)))
                for number, slope in pairs
            )
            self.set_tangent(old, made[at], functools.reduce(ops.add, terms))
        return made[: len(results)]


def _works_on_scalars(op: Op) -> bool:
    """Whether it is real arithmetic, or reads or writes one element, or only passes arrays on."""
    if op.regions:
        return op.primitive is ir.cond_op or Loop.of(op).options == ir.LoopOptions()
    is_simple = isinstance(op.primitive, ops.Elementwise) or op.primitive in (ops.read, ops.update, ops.append)
    return is_simple and not any(value.shape or value.dtype.kind == "c" for value in costs.touched(op))


def _is_real_number(value: Value) -> bool:
    return not value.shape and value.dtype.kind == "f"


def _finite(slope: Value) -> Value:
    """A slope that has overflowed on its way might not have in reverse, so it has the gradient start again."""
    return ops.select(ops.isinf(slope), np.nan, slope)
