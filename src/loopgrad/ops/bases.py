"""Derivatives through a factorisation whose vectors LAPACK was partly free to choose.

At a repeated eigenvalue, say, any basis of its space will do, and the vectors have no derivative. A function of them
still has one if it does not depend on the choice, and the tangent that turns the basis least gives it. That holds
unless the function uses the repeated values too: then, as in `V f(L) V'`, a term of zero over zero is missing, which no
cotangent can supply. Reverse mode checks both conditions on the cotangents. Forward mode has none, so there the free
parts get NaN tangents, and it is an error if one of those reaches a result.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from loopgrad import ir
from loopgrad.ir import Type, Value
from loopgrad.ops.derivatives import Differentiable, is_inexact, or_zeros
from loopgrad.ops.effects import Failure, check, refusal
from loopgrad.ops.elementwise import add, conj, convert, mul, ne, neg, scale, select, sub
from loopgrad.ops.indexing import accumulate, scatter_add
from loopgrad.ops.linalg import Matmul, matmul
from loopgrad.ops.reductions import reduce
from loopgrad.ops.shapes import broadcast, full, transpose

Parts = Sequence["Value | None"]
Product = Callable[[Value, Value], Value]
# How many ops back the zeros of a cotangent are followed.
DEEPEST = 16


def no_derivative(name: str) -> Failure:
    return refusal(
        f"this derivative depends on vectors that `{name}` was free to choose, as it is at repeated or zero values and "
        "in the columns that complete a basis.\nUse `solve`, `pinv`, `expm` or `sqrtm` for a function of a matrix, "
        "leave those vectors out, or move the matrix a little."
    )


def some(mask: Value) -> Value:
    return reduce(mask, "max")


class WithBases(Differentiable):
    """A factorisation of one matrix. In place of `jvp` it has `to_run` and `to_transpose`."""

    multiple = True
    # Which result holds the eigenvalues or the singular values.
    spectrum: int | None = None

    def tangents(self, a: Value, da: Value, results: Sequence[Value], onto: Product) -> Parts:
        """They turn free vectors least. `onto` is the product with a basis that may be unused in part."""
        raise NotImplementedError

    def free(self, results: Sequence[Value]) -> dict[int, Value]:
        """For each result but the spectrum, by position, the elements that are not determined."""
        raise NotImplementedError

    def values_of(self, position: int, mask: Value, results: Sequence[Value]) -> Value:
        """Which values of the spectrum belong to the vectors that a mask of one result touches."""
        raise NotImplementedError

    def is_indifferent(self, cotangents: Sequence[Value], results: Sequence[Value]) -> Value:
        """Whether the cotangents are blind to every change that the freedom allows."""
        raise NotImplementedError

    def uses_vectors(self, wanted: Collection[int]) -> bool:
        return any(position != self.spectrum for position in wanted)

    def to_run(self, wanted: Sequence[int], a: Value, da: Value, results: Sequence[Value]) -> Parts:
        """The tangents of the results at these positions, for forward mode."""
        marked = [x if at in wanted else None for at, x in enumerate(self.tangents(a, da, results, matmul))]
        for position, mask in self.free(results).items():
            if marked[position] is not None:
                marked[position] = select(mask, np.nan, marked[position])
                if self.spectrum is not None and (values := marked[self.spectrum]) is not None:
                    marked[self.spectrum] = select(self.values_of(position, mask, results), np.nan, values)
        return marked

    def to_transpose(self, wanted: Sequence[int], a: Value, da: Value, results: Sequence[Value]) -> Parts:
        """The same for reverse mode."""
        # A square basis that turns uses all of itself.
        is_whole = self.uses_vectors(wanted) and all(x.shape == a.shape for x in results if x.ndim == 2)
        tangents = self.tangents(a, da, results, matmul if is_whole else _onto_used)
        if not self.uses_vectors(wanted):
            return tangents
        factors = tuple(filter(is_inexact, results))
        guarded = dict(
            zip(wanted, _guard(self, tuple(wanted), factors, tuple(tangents[at] for at in wanted)), strict=True)
        )
        return [guarded.get(position) for position in range(len(results))]

    def has_derivative(self, cotangents: dict[int, Value], results: Sequence[Value]) -> Value:
        free = {position: mask for position, mask in self.free(results).items() if position in cotangents}

        def look() -> list[Value]:
            ok = self.is_indifferent([or_zeros(cotangents.get(at), x) for at, x in enumerate(results)], results)
            if self.spectrum in cotangents:
                for position, mask in free.items():
                    used = self.values_of(position, mask & reach(cotangents[position]), results)
                    ok &= ~some(used & reach(cotangents[self.spectrum]))
            return [ok]

        # The phase of a complex vector may be free too.
        is_doubtful = ir.constant(results[-1].dtype.kind == "c")
        for mask in free.values():
            is_doubtful |= some(mask)
        return ir.cond(is_doubtful, look, lambda: [ir.constant(True)])[0]


class Guard(Differentiable):
    """The tangents at some positions among a factorisation's results, as they are. It waits to be transposed."""

    multiple = True
    linear_in = (3,)

    def result_type(self, kind: WithBases, wanted: Any, results: Any, tangents: Sequence[Value]) -> tuple[Type, ...]:
        return tuple(tangent.type for tangent in tangents)

    def transpose(self, cotangents: Parts, kind: WithBases, wanted: Any, results: Any, tangents: Any) -> None:
        given = {at: each for at, each in zip(wanted, cotangents, strict=True) if each is not None}
        if kind.uses_vectors(given):
            check(kind.has_derivative(given, results), no_derivative(kind.name))
        for tangent, cotangent in zip(tangents, cotangents, strict=True):
            if cotangent is not None:
                tangent.add(cotangent)


class OntoUsed(Matmul):
    """A tangent times a basis. It waits to be transposed.

    Its transpose leaves out the columns that no cotangent reaches, so a second derivative lets those be free.
    """

    linear_in = (0,)

    def transpose(self, cotangent: Value, a: Any, b: Any) -> None:
        is_used = reduce(reach(cotangent), "max", [0])
        a.add_image(cotangent, cotangent @ transpose(select(broadcast(is_used, b.shape), b, 0)))


_guard, _onto_used = Guard("guard_bases"), OntoUsed("onto_used")
# Given ones and zeros, these give zero only where they would for any numbers in place of the ones.
_AS_ON_MASKS: dict[ir.Primitive, ir.Primitive] = {sub: add, scale: mul}
_AS_ON_MASKS |= {each: each for each in (select, add, mul, matmul, accumulate, scatter_add)}


def reach(cotangent: Value) -> Value:
    """Where a cotangent may be other than zero, to judge by how it is made. It may be zero elsewhere, but by chance."""
    known: dict[Value, Value] = {}

    def mask(x: Value, depth: int) -> Value:
        if not is_inexact(x):
            return x
        if x not in known:
            known[x] = derived(x, depth)
        return known[x]

    def derived(x: Value, depth: int) -> Value:
        op = x.op
        if x.is_const:
            return convert(ne(x, 0), ir.FLOAT)
        if op is not None and depth:
            if op.primitive in (neg, conj) or (op.primitive is convert and is_inexact(op.args[0])):
                return mask(op.args[0], depth - 1)
            if op.primitive.moves or op.primitive in _AS_ON_MASKS or (op.primitive is reduce and op.args[1] == "sum"):
                operands = ir.substitute(op.args, lambda operand: mask(operand, depth - 1))
                return _AS_ON_MASKS.get(op.primitive, op.primitive)(*operands)
        return full(x.shape, 1.0)

    return ne(mask(cotangent, DEEPEST), 0)
