"""`Einsum`: its equation, and how its operands broadcast."""

from __future__ import annotations

from loopgrad.arrays import contraction
from loopgrad.ir import Value
from loopgrad.tf.kernels import arrays
from loopgrad.tf.kernels.registry import KernelError, kernel

# A letter, or for an axis under the ellipsis its position from the end.
Label = str | int


def _labels(subscripts: str, rank: int) -> list[Label]:
    before, ellipsis, after = subscripts.partition("...")
    hidden = rank - len(before) - len(after)
    if hidden < 0 or (hidden and not ellipsis):
        raise KernelError(f"the subscripts {subscripts!r} do not fit a tensor of rank {rank}")
    return [*before, *range(-hidden, 0), *after]


def _term(x: Value, labels: list[Label], lengths: contraction.Lengths) -> contraction.Term:
    """Only the axes under an ellipsis broadcast."""
    own = [n if isinstance(label, int) else lengths[label] for label, n in zip(labels, x.shape, strict=True)]
    return contraction.Term(arrays.broadcast_to(arrays.conform(x, own), [lengths[label] for label in labels]), labels)


@kernel("Einsum")
def einsum(*operands: Value, equation: str) -> Value:
    given, output = equation.replace(" ", "").split("->")
    labelled = [(x, _labels(subscripts, x.ndim)) for x, subscripts in zip(operands, given.split(","), strict=True)]
    lengths: contraction.Lengths = {}
    for x, labels in labelled:
        for label, n in zip(labels, x.shape, strict=True):
            known = lengths.get(label, n)
            lengths[label] = arrays.broadcast_shape([known], [n])[0] if isinstance(label, int) else known
    hidden = sum(isinstance(label, int) for label in lengths)
    wanted = _labels(output, len(output.replace("...", "")) + hidden)
    if len(operands) > 2:
        raise KernelError("it takes one or two tensors")
    return contraction.einsum([_term(x, labels, lengths) for x, labels in labelled], wanted, lengths)
