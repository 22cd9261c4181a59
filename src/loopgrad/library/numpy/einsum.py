"""`np.einsum`, as a chain of contractions of two operands each."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from loopgrad import ops
from loopgrad.ir import Dim, Value
from loopgrad.library.numpy import operands, products, reductions, shaping, ufuncs
from loopgrad.library.numpy.registry import implements
from loopgrad.staging.values import dims
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.host import refuse, require

# The axes that an ellipsis stands for get letters of their own, counted from the last.
SPARE_LETTERS = "".join(map(chr, range(0x3B1, 0x3C9)))
# What a length that is not known counts as, when the cheapest pair is picked.
TYPICAL_LENGTH = 100


class Term(NamedTuple):
    value: Value
    letters: str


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


def _arranged(term: Term, letters: str) -> Value:
    """The term with these axes in this order, and summed over the others."""
    dropped = tuple(axis for axis, letter in enumerate(term.letters) if letter not in letters)
    kept = dims.without(term.letters, dropped)
    return ops.transpose(reductions.combined(np.add, term.value, dropped), [kept.index(letter) for letter in letters])


def _contracted(a: Term, b: Term, needed: str, lengths: dict[str, Dim]) -> Term:
    def letters_of(term: Term, other: Term, shared: bool, kept: bool) -> str:
        return "".join(x for x in term.letters if (x in other.letters) == shared and (x in needed) == kept)

    stack, summed = letters_of(a, b, True, True), letters_of(a, b, True, False)
    left, right = letters_of(a, b, False, True), letters_of(b, a, False, True)
    if summed and (not stack or (left and right)):
        x, y = _arranged(a, stack + left + summed), _arranged(b, stack + summed + right)
        over_x, over_y = range(x.ndim - len(summed), x.ndim), range(len(stack), len(stack + summed))
        return Term(products.contract(x, y, over_x, over_y, len(stack)), stack + left + right)
    # Many small products cost more than one multiplication fused into its sum.
    letters = stack + left + right + summed
    factors = (
        ops.broadcast(_arranged(term, own), [lengths[x] for x in letters], [letters.index(x) for x in own])
        for term, own in ((a, stack + left + summed), (b, stack + right + summed))
    )
    return Term(
        _arranged(Term(ufuncs.apply(np.multiply, *factors), letters), stack + left + right), stack + left + right
    )


def _evaluate(terms: list[Term], output: str, lengths: dict[str, Dim]) -> Value:
    def work(pair: tuple[int, int]) -> float:
        involved = [lengths[letter] for letter in set(terms[pair[0]].letters + terms[pair[1]].letters)]
        return math.prod(n if isinstance(n, int) else TYPICAL_LENGTH for n in involved)

    while len(terms) > 1:
        first, second = min(itertools.combinations(range(len(terms)), 2), key=work)
        others = dims.without(terms, (first, second))
        needed = output + "".join(term.letters for term in others)
        terms = [*others, _contracted(terms[first], terms[second], needed, lengths)]
    return _arranged(terms[0], output)


@implements("einsum")
def einsum(subscripts: Any, *arrays: Any, out: Any = None, optimize: Any = False) -> Any:
    if not isinstance(subscripts, str):
        refuse("`np.einsum` is supported only with its subscripts in a string.", "Write them as in 'ij,jk->ik'.")
    given = [operands.array_of(each) for each in arrays]
    inputs, output = _parse(subscripts, [each.ndim for each in given])
    given, inputs = map(list, zip(*map(_without_repeats, given, inputs), strict=True))
    if len(given) == 1 and out is None and output and len(output) == len(inputs[0]):
        return shaping.arranged(given[0], [inputs[0].index(letter) for letter in output])
    lengths: dict[str, Dim] = {}
    for array, letters in zip(given, inputs, strict=True):
        for letter, length in zip(letters, array.shape, strict=True):
            (lengths[letter],) = operands.broadcast_shape([(lengths.get(letter, length),), (length,)])
    values = operands.promoted(*given)
    terms = [
        Term(operands.stretched(x, tuple(lengths[k] for k in each)), each)
        for x, each in zip(values, inputs, strict=True)
    ]
    return operands.result(products.stored_whole("einsum", _evaluate(terms, output, lengths), out), None)
