"""`np.matrix`, as far as the older sparse interface leads a program to use it."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

import numpy as np

from loopgrad.library.scipy.sparse.matrices import DenseMatrix, Matrix
from loopgrad.staging.objects.bases import RecordKind
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import Call, Kind, Operator, serves
from loopgrad.staging.protocol.models import Model
from loopgrad.staging.protocol.snapshot import TreeMap
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.objects import Partial
from loopgrad.staging.values.scalars import is_number

WAY_OUT = "Use `np.asarray` on it first."
REDUCTIONS = ("sum", "prod", "mean", "max", "min", "std", "var", "any", "all")
# What these give for the array, made a matrix again, is what they give for the matrix.
METHODS = ("ravel", "flatten", "squeeze", "reshape", "transpose", "copy", "astype", "conj", "clip", "round", "dot")
# These take it as an array, and give no matrix.
FUNCTIONS: tuple[str, ...] = (
    "array",
    "asarray",
    "ravel",
    "allclose",
    "array_equal",
    "shape",
    "ndim",
    "size",
    "norm",
    "where",
    "diag",
)
FUNCTIONS += ("count_nonzero", "nonzero", "flatnonzero", "det", "trace", "eigvalsh")


def _plain(x: Any) -> Any:
    return x.array if type(x) is DenseMatrix else x


def _wrapped(cx: Context, x: Any) -> Any:
    if type(x) is Array and x.ndim > 2:
        cx.throw(ValueError, ("shape too large to be a matrix.",))
    return DenseMatrix(cx.call(np.atleast_2d, x)) if type(x) is Array else x


def _method(cx: Context, name: str, matrix: DenseMatrix, /, *args: Any, **kwargs: Any) -> Any:
    if name in REDUCTIONS and (args[0] if args else kwargs.get("axis")) is not None:
        kwargs["keepdims"] = True
    result = cx.call(operations.attribute(cx, matrix.array, name), *map(_plain, args), **kwargs)
    return _wrapped(cx, result)


@serves(DenseMatrix)
class DenseMatrixKind(RecordKind):
    priority = 2
    truth = Kind.truth

    def attribute(self, cx: Context, owner: DenseMatrix, name: str) -> Any:
        if name in (*REDUCTIONS, *METHODS):
            return Partial(Model(_method), (name, owner))
        if name in ("A", "A1"):
            return owner.array if name == "A" else cx.call(np.ravel, owner.array)
        if name in ("T", "real", "imag", "shape", "ndim", "size", "dtype", "item", "tolist"):
            return _wrapped(cx, operations.attribute(cx, owner.array, name))
        cx.refuse(f"`matrix.{name}` is not supported.", WAY_OUT)

    def length(self, cx: Context, value: DenseMatrix) -> Any:
        return operations.length(cx, value.array)

    def getitem(self, cx: Context, owner: DenseMatrix, key: Any) -> Any:
        found = operations.getitem(cx, owner.array, _plain(key))
        is_column = type(found) is Array and found.ndim == 1 and type(key) is tuple and is_number(key[-1])
        return DenseMatrix(cx.call(np.expand_dims, found, 1)) if is_column and len(key) > 1 else _wrapped(cx, found)

    def setitem(self, cx: Context, owner: DenseMatrix, key: Any, value: Any) -> None:
        operations.setitem(cx, owner.array, _plain(key), _plain(value))

    def unary(self, cx: Context, op: Operator, value: DenseMatrix) -> Any:
        return _wrapped(cx, operations.unary(cx, op, value.array))

    def binary(self, cx: Context, op: Operator, left: Any, right: Any) -> Any:
        if op is operator.pow or Matrix in (type(left), type(right)):
            return NotImplemented
        if op is operator.mul and not (is_number(left) or is_number(right)):
            op, right = operator.matmul, cx.call(np.atleast_2d, cx.call(np.asarray, right))
        return _wrapped(cx, operations.binary(cx, op, _plain(left), _plain(right)))

    def inplace(self, cx: Context, op: Operator, left: DenseMatrix, right: Any) -> Any:
        if op is operator.pow or type(right) is Matrix or (op is operator.mul and not is_number(right)):
            cx.refuse("This change of an `np.matrix` in place is not supported.", WAY_OUT)
        operations.inplace(cx, op, left.array, _plain(right))
        return left

    def adopted(self, cx: Context, value: DenseMatrix) -> Array:
        return value.array

    def array_function(self, cx: Context, call: Call) -> Any:
        function, args, kwargs = call
        name = getattr(function, "__name__", "")
        if isinstance(function, np.ufunc):
            return _wrapped(cx, cx.call(function, *map(_plain, args), **kwargs))
        if name in FUNCTIONS or str(getattr(function, "__module__", "")).startswith("scipy"):
            return cx.call(function, *map(_plain, args), **kwargs)
        if name in (*REDUCTIONS, *METHODS) and type(args[0]) is DenseMatrix:
            return _method(cx, name, *args, **kwargs)
        cx.refuse(f"`{name}` of an `np.matrix` is not supported.", WAY_OUT)

    def mapped(self, change: TreeMap, value: DenseMatrix) -> DenseMatrix:
        return replace(value, array=change(value.array))
