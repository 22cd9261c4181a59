"""`Einsum`, as sums, diagonals and one batched matrix product."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from loopgrad import ops
from loopgrad.arrays import arranging
from loopgrad.ir import Dim, Value
from loopgrad.tf.kernels import arrays
from loopgrad.tf.kernels.linalg import product
from loopgrad.tf.kernels.registry import KernelError, kernel

# A letter, or for an axis under the ellipsis its position from the end.
Label = str | int


class Term(NamedTuple):
    value: Value
    labels: list[Label]

    def arranged(self, *groups: Sequence[Label]) -> Value:
        """With one axis for each group of labels."""
        lengths = dict(zip(self.labels, self.value.shape, strict=True))
        ordered = ops.transpose(self.value, [self.labels.index(label) for group in groups for label in group])
        return ops.reshape(ordered, [ops.size([lengths[label] for label in group]) for group in groups])

    def keeping(self, wanted: Sequence[Label]) -> Term:
        unwanted = [axis for axis, label in enumerate(self.labels) if label not in wanted]
        return Term(ops.reduce(self.value, "sum", unwanted), [label for label in self.labels if label in wanted])


def _labels(subscripts: str, rank: int) -> list[Label]:
    before, ellipsis, after = subscripts.partition("...")
    hidden = rank - len(before) - len(after)
    if hidden < 0 or (hidden and not ellipsis):
        raise KernelError(f"the subscripts {subscripts!r} do not fit a tensor of rank {rank}")
    return [*before, *range(-hidden, 0), *after]


def _places(labels: list[Label], lengths: dict[Label, Dim]) -> tuple[list[Label], list[Value]]:
    """The distinct labels, and the positions of the elements whose equal labels have equal indices."""
    distinct = list(dict.fromkeys(labels))
    shape = [lengths[label] for label in distinct]
    return distinct, [arranging.coordinate(shape, distinct.index(label)) for label in labels]


def _without_repeats(x: Value, labels: list[Label], lengths: dict[Label, Dim]) -> Term:
    shape = [lengths[label] for label in labels]
    x = arrays.conform(
        x, [n if isinstance(label, int) else lengths[label] for label, n in zip(labels, x.shape, strict=True)]
    )
    x = arrays.broadcast_to(x, shape)
    if len(set(labels)) == len(labels):
        return Term(x, labels)
    distinct, positions = _places(labels, lengths)
    return Term(ops.gather(x, positions), distinct)


def _contract(a: Term, b: Term, wanted: list[Label], lengths: dict[Label, Dim]) -> Term:
    a, b = a.keeping(wanted + b.labels), b.keeping(wanted + a.labels)
    shared = [label for label in a.labels if label in b.labels]
    batch, inner = [x for x in shared if x in wanted], [x for x in shared if x not in wanted]
    rows, columns = ([label for label in term.labels if label not in shared] for term in (a, b))
    stack = [batch] if batch else []
    result = product(a.arranged(*stack, rows, inner), b.arranged(*stack, inner, columns))
    labels = batch + rows + columns
    return Term(ops.reshape(result, [lengths[label] for label in labels]), labels)


@kernel("Einsum")
def einsum(*operands: Value, equation: str) -> Value:
    given, output = equation.replace(" ", "").split("->")
    labelled = [(x, _labels(subscripts, x.ndim)) for x, subscripts in zip(operands, given.split(","), strict=True)]
    lengths: dict[Label, Dim] = {}
    for x, labels in labelled:
        for label, n in zip(labels, x.shape, strict=True):
            known = lengths.get(label, n)
            lengths[label] = arrays.broadcast_shape([known], [n])[0] if isinstance(label, int) else known
    hidden = sum(isinstance(label, int) for label in lengths)
    wanted = _labels(output, len(output.replace("...", "")) + hidden)
    first, *others = (_without_repeats(x, labels, lengths) for x, labels in labelled)
    if others[1:]:
        raise KernelError("it takes one or two tensors")
    total = _contract(first, others[0], wanted, lengths) if others else first.keeping(wanted)
    distinct, positions = _places(wanted, lengths)
    result = total.arranged(*([label] for label in distinct))
    if distinct == wanted:
        return result
    return ops.scatter(ops.zeros([lengths[label] for label in wanted], result.dtype), positions, result)
