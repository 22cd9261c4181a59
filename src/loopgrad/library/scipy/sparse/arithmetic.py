"""Operators and elementwise functions of sparse matrices."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays.sparse import entries
from loopgrad.arrays.sparse.entries import Entries
from loopgrad.arrays.sparse.positions import wide
from loopgrad.ir import Value
from loopgrad.library.numpy import operands, ufuncs
from loopgrad.library.numpy.operators import UFUNCS
from loopgrad.library.scipy import releases
from loopgrad.library.scipy.sparse.matrices import DenseMatrix, Matrix, dense_of, example, like, operand
from loopgrad.library.scipy.sparse.storage import Diagonals
from loopgrad.staging.protocol.operations import COMPARISONS
from loopgrad.staging.values import dims, host
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.scalars import is_number, known_index, truth

DENSE = "Use `.toarray()` first."


def _major(model: Any) -> int:
    return int(getattr(model, "format", None) == "csc")


def mapped(model: Any, a: Matrix, function: Any, is_linear: bool = False) -> Matrix:
    """A function of each value, which gives zero for zero."""
    storage = a.storage
    if type(storage) is Diagonals and model.format == "dia":
        data = ops.convert(function(storage.data.read()), model.dtype)
        return Matrix(type(model), replace(storage, dtype=data.dtype, data=Array.new(data)))
    own = a.entries() if is_linear else a.summed_entries()
    return like(model, own.with_values(function(own.values)))


def _on_both(model: Any, ufunc: np.ufunc, a: Matrix, b: Matrix) -> Any:
    host.require(dims.all_of(a.ndim == b.ndim, dims.same_shape(a.shape, b.shape)), ValueError, "inconsistent shapes")
    first, second = (each.entries().converted(np.result_type(a.dtype, b.dtype)) for each in (a, b))
    result = entries.combined(lambda x, y: ufuncs.apply(ufunc, x, y), first, second, _major(model))
    return like(model, result if ufunc in (np.add, np.subtract) else result.pruned())


def elementwise(model: Any, ufunc: np.ufunc, left: Any, right: Any) -> Any:
    """Of a sparse matrix and anything else, for a function other than a product."""
    if isinstance(model, np.ndarray):
        given = (x if is_number(x) else dense_of(x) for x in (left, right))
        return like(model, ufuncs.apply(ufunc, *given))
    fills = "This would fill a sparse matrix, since it gives something other than zero for its zeros."
    if type(left) is Matrix and type(right) is Matrix:
        host.insist(not ufunc(0, 0), fills, DENSE)
        return _on_both(model, ufunc, left, right)
    matrix = left if type(left) is Matrix else right

    def apply(values: Value) -> Value:
        return ufuncs.apply(ufunc, *(values if each is matrix else each for each in (left, right)))

    host.insist(ops.eq(apply(ir.constant(0, matrix.dtype)), 0), fills, DENSE)
    own = matrix.entries().canonical()
    result = replace(own, values=apply(own.values))
    keeps_zeros = ufunc in (np.maximum, np.minimum) and releases.extremes_keep_zeros()
    return like(model, result if keeps_zeros else result.without_zeros().pruned())


def _broadcast_entries(a: Entries, shape: ir.Shape) -> Entries:
    """A row or a column, repeated."""
    for axis in (0, 1):
        if a.shape[axis] == 1 and shape[axis] != 1:
            ones = ops.full((shape[0], 1) if axis == 0 else (1, shape[1]), 1, a.values.dtype)
            a = entries.kronecker(replace(Entries.of_block(ones), stored=None), a)
    host.require(dims.same_shape(a.shape, shape), ValueError, "inconsistent shapes")
    return a


def scaled(model: Any, ufunc: np.ufunc, a: Matrix, other: Any) -> Any:
    """`a` times, or over, a number or the elements of something that it broadcasts with."""
    if is_number(other):
        return mapped(model, a, lambda values: ufuncs.apply(ufunc, values, other), is_linear=True)
    if isinstance(model, np.ndarray):
        return elementwise(model, ufunc, a, other)
    if type(other) is Matrix and [n == 1 for n in a.shape] == [n == 1 for n in other.shape]:
        return _on_both(model, ufunc, a, other)
    if type(other) is Matrix and 1 not in other.shape:
        return scaled(model, ufunc, other, a)
    factors = dense_of(other)
    shape = operands.broadcast_shape([a.shape, factors.shape], ValueError, ("inconsistent shapes",))
    own = _broadcast_entries(a.entries(), shape)
    met = ops.gather(operands.stretched(factors, shape), [wide(own.rows), wide(own.columns)])
    result = own.with_values(ufuncs.apply(ufunc, own.values, met))
    return like(model, result.canonical(_major(model)).without_zeros() if type(other) is Matrix else result)


def _agree(inner: ir.Dim, other: ir.Dim) -> None:
    host.require(dims.equal(inner, other), ValueError, "matmul: dimension mismatch: ", inner, " and ", other)


def product(model: Any, left: Any, right: Any) -> Any:
    if type(right) is not Matrix:
        x = ops.convert(dense_of(right), model.dtype)
        host.insist(x.ndim <= 2, "A sparse matrix times a stack of matrices is not supported.", "Use a loop.")
        _agree(left.shape[1], x.shape[0])
        return like(model, left.storage.times(ops.reshape(x, (left.shape[1], x.shape[1] if x.ndim == 2 else 1))))
    b = right.entries().converted(model.dtype)
    b = b.T if right.ndim == 1 else b
    if type(left) is not Matrix:
        x = ops.convert(dense_of(left), model.dtype)
        host.insist(x.ndim <= 2, "A stack of matrices times a sparse one is not supported.", "Use a loop.")
        _agree(x.shape[-1], b.shape[0])
        rows = ops.reshape(x, (x.shape[0] if x.ndim == 2 else 1, b.shape[0]))
        return like(model, ops.transpose(entries.dot(b.T, ops.transpose(rows))))
    _agree(left.shape[1], b.shape[0])
    return like(model, entries.product(left.entries().converted(model.dtype), b, _major(model)))


def matrix_power(a: Matrix, exponent: Any) -> Any:
    count = known_index(exponent, "The power of a sparse matrix")
    host.require(dims.equal(*a.shape), TypeError, "sparse matrix is not square")
    model, own = example(operator.pow if not a.is_array else _power_of_array, a, count), a.entries()
    diagonal = ops.iota(a.shape[0])
    result = Entries.at(a.shape, diagonal, diagonal, ops.full(diagonal.shape, 1, a.dtype)) if not count else own
    for digit in f"{count:b}"[1:]:
        result = entries.product(result, result, 0)
        result = entries.product(result, own, 0) if digit == "1" else result
    return like(model, result)


def _power_of_array(a: Any, count: int) -> Any:
    from scipy.sparse.linalg import matrix_power

    return matrix_power(a, count)


def power(model: Any, a: Matrix, exponent: Any) -> Matrix:
    host.require(truth(exponent), NotImplementedError, "zero power is not supported as it would densify the matrix.")
    return mapped(model, a, lambda values: ufuncs.apply(np.power, ops.convert(values, model.dtype), exponent))


def binary(op: Any, left: Any, right: Any) -> Any:
    left, right = operand(left), operand(right)
    if not all(is_number(x) or type(x) in (Matrix, DenseMatrix, Array) for x in (left, right)):
        return NotImplemented
    matrix, other = (left, right) if type(left) is Matrix else (right, left)
    if op is operator.pow and matrix is left and not matrix.is_array:
        return matrix_power(matrix, other)
    model = example(op, left, right)
    if op is operator.matmul or (op is operator.mul and not matrix.is_array and not is_number(other)):
        return product(model, left, right)
    if op in (operator.mul, operator.truediv):
        return scaled(model, UFUNCS[op], matrix, other)
    if op is operator.pow:
        return power(model, matrix, other)
    if op in (operator.add, operator.sub) and is_number(other):
        sign = -1 if op is operator.sub and matrix is right else 1
        return mapped(model, matrix, lambda values: ops.neg(values) if sign < 0 else values, is_linear=True)
    return (
        elementwise(model, UFUNCS[op], left, right)
        if op in (operator.add, operator.sub, *COMPARISONS)
        else NotImplemented
    )
