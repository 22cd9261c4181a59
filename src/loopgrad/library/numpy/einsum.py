"""`np.einsum`: its subscripts, its views and its errors."""

from __future__ import annotations

import itertools
import string
from collections.abc import Sequence
from typing import Any

from loopgrad.arrays import contraction
from loopgrad.library.numpy import operands, products, shaping
from loopgrad.library.numpy.registry import implements
from loopgrad.staging.values import dims
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.host import require
from loopgrad.staging.values.scalars import known_index

LETTERS = string.ascii_uppercase + string.ascii_lowercase
# The axes that an ellipsis stands for get letters of their own, counted from the last.
SPARE_LETTERS = "".join(map(chr, range(0x3B1, 0x3C9)))


def _spelled_out(text: str, spare: int) -> str:
    letters = text.replace("...", SPARE_LETTERS[:spare][::-1], 1)
    require(all(map(str.isalpha, letters)), ValueError, f"invalid subscript in einstein sum subscripts string {text!r}")
    return letters


def _parse(subscripts: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    texts = left.split(",")
    require(len(texts) == len(ranks), ValueError, "the subscripts string and the operands differ in number")
    spares = [max(rank - len(text) + 3, 0) if "..." in text else 0 for text, rank in zip(texts, ranks, strict=True)]
    inputs = list(map(_spelled_out, texts, spares))
    require(list(map(len, inputs)) == list(ranks), ValueError, "the subscripts do not match an operand's dimensions")
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    require(
        "..." in right or not max(spares),
        ValueError,
        "output has more dimensions than subscripts given in einstein sum",
    )
    output = _spelled_out(right, max(spares))
    valid = len(set(output)) == len(output) and set(output) <= set("".join(inputs))
    require(valid, ValueError, "an output subscript is repeated, or never appeared in an input")
    return inputs, output


def _without_repeats(array: Array, letters: str) -> tuple[Array, str]:
    for first, second in itertools.combinations(range(len(letters)), 2):
        if letters[first] == letters[second]:
            unequal = f"dimensions in operand for collapsing index '{letters[first]}' don't match"
            require(dims.equal(array.shape[first], array.shape[second]), ValueError, unequal)
            rest = "".join(dims.without(letters, (first, second)))
            return _without_repeats(
                shaping.diagonal_view(array, 0, first, second, writable=True), rest + letters[first]
            )
    return array, letters


def _lettered(labels: Any) -> str:
    def letter(label: Any) -> str:
        position = known_index(label, "A subscript")
        require(0 <= position < len(LETTERS), ValueError, "subscript is not within the valid range")
        return LETTERS[position]

    return "".join("..." if label is ... else letter(label) for label in operands.items_of(labels))


@implements("einsum", "numpy._core.multiarray.c_einsum")
def einsum(subscripts: Any, *arrays: Any, out: Any = None, optimize: Any = False) -> Any:
    if not isinstance(subscripts, str):
        # Each operand is followed by a list of numbers, and the result's may come last.
        listed = (subscripts, *arrays)
        subscripts, arrays = ",".join(map(_lettered, listed[1::2])), listed[:-1:2]
        subscripts += f"->{_lettered(listed[-1])}" if len(listed) % 2 else ""
    given = [operands.array_of(each) for each in arrays]
    inputs, output = _parse(subscripts, [each.ndim for each in given])
    given, inputs = map(list, zip(*map(_without_repeats, given, inputs), strict=True))
    if len(given) == 1 and out is None and output and len(output) == len(inputs[0]):
        return shaping.arranged(given[0], [inputs[0].index(letter) for letter in output])
    lengths: contraction.Lengths = {}
    for array, letters in zip(given, inputs, strict=True):
        for letter, length in zip(letters, array.shape, strict=True):
            (lengths[letter],) = operands.broadcast_shape([(lengths.get(letter, length),), (length,)])
    values = operands.promoted(*given)
    terms = [
        contraction.Term(operands.stretched(x, tuple(lengths[k] for k in each)), each)
        for x, each in zip(values, inputs, strict=True)
    ]
    return operands.result(products.stored_whole("einsum", contraction.einsum(terms, output, lengths), out), None)
