"""`np.matrix`, as far as the older sparse interface leads a program to use it."""

from __future__ import annotations

import contextlib
import operator
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from loopgrad.library.scipy.sparse.matrices import DenseMatrix, Matrix, stand_in
from loopgrad.staging.boundary.border import Boundary, Passable
from loopgrad.staging.boundary.guards import Place
from loopgrad.staging.boundary.inputs import is_supported
from loopgrad.staging.objects.bases import RecordKind
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import Call, Kind, Operator, serves
from loopgrad.staging.protocol.models import Model
from loopgrad.staging.protocol.snapshot import TreeMap
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.objects import Partial, tuple_like
from loopgrad.staging.values.scalars import is_number

WAY_OUT = "Use `np.asarray` on it first."
REDUCTIONS = ("sum", "prod", "mean", "max", "min", "std", "var", "any", "all")
# What these give for the array, made a matrix again, is what they give for the matrix.
METHODS = ("ravel", "flatten", "squeeze", "reshape", "transpose", "copy", "astype", "conj", "clip", "round", "dot")
# These take it as an array, and give no matrix.
PLAIN = (np.array, np.asarray, np.ravel)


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


def _example(cx: Context, call: Call) -> Any:
    """What a function gives for stand-ins, if those are the numbers that it would give for plain arrays."""

    def small(x: Any, keeps_class: bool) -> Any:
        if type(_plain(x)) is not Array:
            return stand_in(x)
        shape = [1 if n == 1 else 3 for n in _plain(x).shape]
        array = (
            2 + np.cos(np.arange(np.prod(shape, dtype=int))).reshape(shape) + (9 * np.eye(3) if shape == [3, 3] else 0)
        )
        array = array.astype(_plain(x).dtype)
        return array.view(np.matrix) if keeps_class and type(x) is DenseMatrix else array

    def numbers(result: Any) -> Any:
        return np.concatenate([np.ravel(each) for each in (result if isinstance(result, tuple) else [result])])

    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        model, plain = (call.function(*(small(x, keeps) for x in call.args), **call.kwargs) for keeps in (True, False))
        if model is not None and np.allclose(numbers(model), numbers(plain), equal_nan=True):
            return model
    cx.refuse(f"`{call.function.__name__}` of an `np.matrix` is not supported.", WAY_OUT)


def _wrapped_like(cx: Context, model: Any, result: Any) -> Any:
    if isinstance(model, tuple) and isinstance(result, tuple):
        return tuple_like(result, [_wrapped_like(cx, *pair) for pair in zip(model, result, strict=True)])
    if not isinstance(model, np.matrix):
        return result
    is_column = type(result) is Array and result.ndim == 1 and len(model) > 1
    return DenseMatrix(cx.call(np.expand_dims, result, 1) if is_column else cx.call(np.atleast_2d, result))


@serves(DenseMatrix)
class DenseMatrixKind(RecordKind, Passable):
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
        if name in (*REDUCTIONS, *METHODS) and type(args[0]) is DenseMatrix and function not in PLAIN:
            return _method(cx, name, *args, **kwargs)
        is_plain = function in PLAIN or str(getattr(function, "__module__", "")).startswith("scipy.sparse")
        model = None if is_plain else _example(cx, call)
        return _wrapped_like(cx, model, cx.call(function, *map(_plain, args), **kwargs))

    def accepts(self, thing: Any) -> bool:
        return type(thing) is np.matrix and is_supported(thing.dtype)

    def load(self, boundary: Boundary, thing: Any, place: Place) -> DenseMatrix:
        return DenseMatrix(boundary.translate(thing.A, place._replace(code=f"{place.code}.A")))

    def mapped(self, change: TreeMap, value: DenseMatrix) -> DenseMatrix:
        return replace(value, array=change(value.array))
