"""Ops on small arrays, as ops on their elements. An array is here a flat list of scalars in C order.

Ops that only move elements about are not written again: their own NumPy meaning is run on the elements' numbers.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.analysis.loops import is_small
from loopgrad.ir import Op, Value
from loopgrad.ops.reductions import reduction_identity
from loopgrad.passes.scalarization import tiny_linalg
from loopgrad.passes.scalarization.tiny_linalg import Matrix, pairwise

Elements = list[Value]
ElementsOf = Callable[[Value], Elements]

FACTORISATIONS: dict[ir.Primitive, Callable[..., Any]] = {
    ops.solve: tiny_linalg.solve,
    ops.det: tiny_linalg.det,
    ops.cholesky: tiny_linalg.cholesky,
    ops.triangular_solve: tiny_linalg.triangular_solve,
    ops.unit_triangular_solve: lambda *args: tiny_linalg.triangular_solve(*args, is_unit=True),  # type: ignore[misc]
}
LARGEST_FACTORED = 4
MOST_PRODUCTS = 128


def takes_a_part(op: Op) -> bool:
    return op.primitive.takes_index or op.primitive.takes_positions


def _rearranges(op: Op) -> bool:
    """What stops a derivative has to stay on each element."""
    return op.primitive.moves and op.primitive is not ops.stop_gradient


def has_known_positions(op: Op) -> bool:
    """Whether an op that reads or writes a part does so at constant positions that are in range."""
    if not all(position.is_const for position in ir.values_in(op.args[1])):
        return False
    try:
        _positions(op)
    except (IndexError, ValueError):
        return False
    return True


def scalar_cost(op: Op, limit: int) -> int | None:
    """About how many scalar ops stand for this one, or `None` if it has to stay an op on arrays."""
    arrays = [value for value in (*op.operands, *op.results) if value.shape]
    if op.regions or not arrays or not all(is_small(array, limit) for array in arrays):
        return None
    primitive, sizes = op.primitive, list(map(_size, arrays))
    if takes_a_part(op):
        return (0 if primitive.moves else _size(op.args[2])) if has_known_positions(op) else None
    if _rearranges(op):
        return 0
    if isinstance(primitive, ops.Elementwise) or primitive in (ops.reduce, ops.cumsum, ops.stop_gradient):
        return max(sizes)
    if primitive is ops.matmul and op.args[0].ndim <= 2 and all(sizes):
        products = _size(op.result) * op.args[0].shape[-1]
        return 2 * products if products <= MOST_PRODUCTS else None
    if primitive in FACTORISATIONS and op.args[0].dtype.kind == "f" and all(sizes):
        rows, columns = op.args[0].shape
        return 4 * rows * max(sizes) if rows == columns <= LARGEST_FACTORED else None
    return None


def _size(x: Value) -> int:
    return ir.static_size(x.shape) or 0


def expand(op: Op, elements_of: ElementsOf) -> tuple[Elements, ...]:
    """Record an op that has a `scalar_cost` on scalars, and give the elements of each result."""
    primitive = op.primitive
    if primitive in FACTORISATIONS:
        return _factorise(op, elements_of)
    if takes_a_part(op):
        return (_index(op, elements_of),)
    if _rearranges(op):
        return (_move(op, elements_of),)
    return (_EXPANDERS.get(primitive, _map)(op, elements_of),)


def _numbered(x: Value, first: int = 0) -> np.ndarray:
    shape: Any = x.shape
    return np.arange(first, first + _size(x)).reshape(shape)


def _move(op: Op, elements_of: ElementsOf) -> Elements:
    pool: Elements = []

    def numbers(x: Value) -> np.ndarray:
        first = len(pool)
        pool.extend(elements_of(x))
        return _numbered(x, first)

    return [pool[number] for number in np.ravel(op.primitive.evaluate(*ir.substitute(op.args, numbers)))]


def _positions(op: Op) -> list[int]:
    """The flat positions of the part that an op reads or writes."""
    x, where = op.args[:2]
    reader = ops.read if op.primitive.takes_index else ops.gather
    return np.ravel(reader.evaluate(_numbered(x), ir.substitute(where, lambda value: value.const))).tolist()


def _index(op: Op, elements_of: ElementsOf) -> Elements:
    positions, elements = _positions(op), list(elements_of(op.args[0]))
    if not op.primitive.in_place:
        return [elements[position] for position in positions]
    for position, value in zip(positions, _spread(op.args[2], len(positions), elements_of), strict=True):
        elements[position] = value if op.primitive.moves else elements[position] + value
    return elements


def _spread(x: Value, count: int, elements_of: ElementsOf) -> Elements:
    return elements_of(x) if x.shape else elements_of(x) * count


def _map(op: Op, elements_of: ElementsOf) -> Elements:
    count = _size(op.result)
    columns = [_spread(arg, count, elements_of) if type(arg) is Value else [arg] * count for arg in op.args]
    return [op.primitive(*args) for args in zip(*columns, strict=True)]


def _lines(x: Value, axes: tuple[int, ...]) -> list[list[int]]:
    """The flat positions of `x`, grouped by all but these axes."""
    numbers = np.moveaxis(_numbered(x), axes, range(-len(axes), 0))
    split = x.ndim - len(axes)
    return numbers.reshape(math.prod(numbers.shape[:split]), math.prod(numbers.shape[split:])).tolist()


def _reduce(op: Op, elements_of: ElementsOf) -> Elements:
    x, kind, axes = op.args
    elements, nothing = elements_of(x), [ir.constant(reduction_identity(kind, x.dtype))]
    combine = ops.combiner(kind, x.dtype)
    # In another order, a product could overflow or vanish on the way.
    fold: Any = functools.reduce if kind == "prod" else pairwise
    return [fold(combine, [elements[position] for position in line] or nothing) for line in _lines(x, axes)]


def _cumsum(op: Op, elements_of: ElementsOf) -> Elements:
    x, axis = op.args
    elements = list(elements_of(x))
    for line in _lines(x, (axis,)):
        for before, position in itertools.pairwise(line):
            elements[position] = elements[before] + elements[position]
    return elements


def _rows(elements: Elements, width: int) -> Matrix:
    return [elements[start : start + width] for start in range(0, len(elements), width)]


def _flat(matrix: Matrix) -> Elements:
    return [element for row in matrix for element in row]


def _matmul(op: Op, elements_of: ElementsOf) -> Elements:
    a, b = op.args
    left, right = _rows(elements_of(a), a.shape[-1]), _rows(elements_of(b), b.shape[1] if b.ndim == 2 else 1)
    return _flat(tiny_linalg.product(left, right))


def _factorise(op: Op, elements_of: ElementsOf) -> tuple[Elements, ...]:
    args = ir.substitute(op.args, lambda matrix: _rows(elements_of(matrix), ir.static_size(matrix.shape[1:]) or 1))
    outcome = FACTORISATIONS[op.primitive](*args)
    results = outcome if op.primitive.multiple else (outcome,)
    return tuple([result] if type(result) is Value else _flat(result) for result in results)


_EXPANDERS: dict[ir.Primitive, Callable[[Op, ElementsOf], Elements]] = {
    ops.reduce: _reduce,
    ops.cumsum: _cumsum,
    ops.matmul: _matmul,
}
