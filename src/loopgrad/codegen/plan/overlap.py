"""Whether a write to a part of an array can change what a view of that array reads."""

from __future__ import annotations

from dataclasses import dataclass, replace

from loopgrad import ir
from loopgrad.ir import Dim
from loopgrad.ops import Span, integers
from loopgrad.ops.indexing import Index


@dataclass(frozen=True)
class Part:
    """A view lies within `index` of its buffer seen as an array of `shape`. If `in_order`, it is exactly that part."""

    shape: ir.Shape
    index: Index
    in_order: bool = True

    def rearranged(self) -> Part:
        return replace(self, in_order=False)

    def misses(self, other: Part) -> bool:
        """Whether the two are sure to have no element in common."""
        pairs = zip(self.index, other.index, strict=False)
        return self.shape == other.shape and any(_before(a, b) or _before(b, a) for a, b in pairs)

    def keeps_step_with(self, other: Part) -> bool:
        """Whether an element that the two have in common is at the same position in both."""
        if self.shape != other.shape or not (self.in_order and other.in_order):
            return False
        return all(
            a == b and a.step != 0 if isinstance(a, Span) else not isinstance(b, Span)
            for a, b in zip(self.index, other.index, strict=True)
        )


def _ends(entry: Dim | Span) -> tuple[integers.Affine, integers.Affine] | None:
    """The least and the greatest position."""
    if not isinstance(entry, Span):
        return integers.affine(entry), integers.affine(entry)
    if not isinstance(entry.step, int):
        return None
    first = integers.affine(entry.start)
    last = first.plus(integers.affine(entry.length).plus(integers.affine(-1)), entry.step)
    return (first, last) if entry.step >= 0 else (last, first)


def _before(a: Dim | Span, b: Dim | Span) -> bool:
    left, right = _ends(a), _ends(b)
    if left is None or right is None:
        return False
    gap = right[0].plus(left[1], -1)
    return gap.is_exact and gap.bounds[0] > 0
