"""What a program can ask of an array or a number: its attributes, methods, length and type."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.library.numpy import indexing, kernels, layout, operands, operators, selection, shaping
from loopgrad.library.numpy.operands import adopted
from loopgrad.library.numpy.registry import METHODS, implements
from loopgrad.staging.protocol.kinds import class_of
from loopgrad.staging.values import dims, host
from loopgrad.staging.values.arrays import Array, Scalar
from loopgrad.staging.values.host import insist, need_constant, refuse, require, throw
from loopgrad.staging.values.scalars import PYTHON_TYPES, as_scalar, is_number, number, type_name
from loopgrad.staging.values.views import Component


def _shape_of(x: Any) -> ir.Shape:
    x = adopted(x)
    return x.shape if isinstance(x, Array) else operands.value_of(x).shape


@implements("shape")
def shape(a: Any) -> tuple[Any, ...]:
    return tuple(map(number, _shape_of(a)))


@implements("ndim")
def ndim(a: Any) -> int:
    return len(_shape_of(a))


@implements("size")
def size(a: Any, axis: Any = None) -> Any:
    lengths = _shape_of(a)
    return number(ops.size([lengths[k] for k in operands.as_axes(axis, len(lengths))]))


def _component(x: Any, imaginary: bool) -> Any:
    if is_number(x):
        x = as_scalar(x)
        value = ops.convert(x.value, ir.INDEX) if x.python is True and x.dtype == ir.BOOL else x.value
        return number((kernels.imag if imaginary else kernels.real)(value), x.python, x.widened)
    array = operands.array_of(x)
    if array.dtype.kind == "c":
        return array.through(Component(imaginary))
    return Array.new(ops.zeros(array.shape, array.dtype), array.order, writable=False) if imaginary else array


@implements("real")
def real(val: Any) -> Any:
    return _component(val, False)


@implements("imag")
def imag(val: Any) -> Any:
    return _component(val, True)


def _conjugate(x: Any) -> Any:
    if isinstance(x, Array):
        return Array.new(ops.conj(x.read()), x.order) if x.dtype.kind == "c" else x
    x = as_scalar(x)
    return number(ops.conj(x.value), x.python) if x.dtype.kind == "c" else real(x)


implements(method="conj")(_conjugate)
implements(method="conjugate")(_conjugate)

PROPERTIES: dict[str, Callable[[Any], Any]] = {
    "shape": shape,
    "ndim": ndim,
    "size": size,
    "dtype": lambda x: x.dtype,
    "itemsize": lambda x: x.dtype.itemsize,
    "nbytes": lambda x: number(ops.size((*_shape_of(x), x.dtype.itemsize))),
    "real": real,
    "imag": imag,
    "T": lambda x: shaping.transpose(x) if isinstance(x, Array) else x,
    "mT": shaping.matrix_transpose,
    "flat": lambda x: shaping.flat_view(operands.array_of(x)),
    "flags": lambda x: layout.Flags(operands.array_of(x)),
    "strides": layout.strides,
    "__array_interface__": lambda x: layout.interface(operands.array_of(x)),
    "__array_priority__": lambda x: 0.0 if isinstance(x, Array) else np.float64().__array_priority__,
    "__array_ufunc__": lambda x: functools.partial(np.ndarray.__array_ufunc__, x),
    "device": lambda x: "cpu",
}


def _register_operator(op: Any) -> None:
    name = op.__name__.rstrip("_")
    if op in (operator.neg, operator.pos, operator.invert, operator.abs):
        implements(method=f"__{name}__")(lambda self, /: operators.unary(op, self))
        return
    implements(method=f"__{name}__")(lambda self, other, /: operators.binary(op, operands.array_of(self), other))
    if hasattr(np.ndarray, f"__r{name}__"):
        implements(method=f"__i{name}__")(lambda self, other, /: operators.inplace(op, self, other))
        implements(method=f"__r{name}__")(lambda self, other, /: operators.binary(op, other, operands.array_of(self)))


for _op in (*operators.UFUNCS, operator.matmul):
    _register_operator(_op)
implements(method="__getitem__")(lambda self, key, /: indexing.getitem(self, key))
implements(method="__setitem__")(lambda self, key, value, /: indexing.setitem(self, key, value))
implements(method="__len__")(lambda self, /: length(self))
implements(method="__array_namespace__")(lambda self, /: np)


@implements(method="__array_wrap__")
def _array_wrap(self: Any, array: Any, context: Any = None, return_scalar: Any = False, /) -> Any:
    return operands.value_of(array) if return_scalar and not array.ndim else array


def attribute(x: Any, name: str) -> Any:
    """`x.name`. A method comes back as something that `lookup` knows."""
    x = adopted(x)
    x = x if isinstance(x, Array) else as_scalar(x)
    missing = f"'{type_name(x)}' object has no attribute '{name}'"
    if isinstance(x, Array):
        require(hasattr(np.ndarray, name), AttributeError, missing)
    else:
        in_python, in_numpy = hasattr(PYTHON_TYPES[x.dtype.kind], name), hasattr(x.dtype.type, name)
        present = in_python if in_python == in_numpy else x.python if in_python else dims.negated(x.python)
        require(present, AttributeError, missing)
        if name not in ("real", "imag", "is_integer"):
            insist(dims.negated(x.widened), "This number's type depends on the path taken.", "Convert it to one type.")
    if name in PROPERTIES:
        return PROPERTIES[name](x)
    if name not in METHODS or (name.startswith("__") and not name.startswith("__array") and isinstance(x, Scalar)):
        refuse(f"`{type_name(x)}.{name}` is not supported.", "Use it within `lg.external`, or outside the function.")
    return functools.partial(METHODS[name], x)


def set_attribute(x: Any, name: str, value: Any) -> None:
    if isinstance(x, Array) and name in ("real", "imag"):
        require(name == "real" or x.dtype.kind == "c", TypeError, "array does not have imaginary part to set")
        indexing.setitem(PROPERTIES[name](x), ..., value)
    elif (
        isinstance(x, Array)
        and name == "shape"
        and len(operands.one_or_many(value)) == x.ndim
        and not layout.is_unshared(x)
    ):
        is_same = dims.same_shape(shaping.reshape(x, value).shape, x.shape)
        insist(is_same, "Changing this array's `shape` is not supported.", "Bind the name to its `reshape`.")
    elif isinstance(x, Array) and name == "shape" and layout.is_unshared(x):
        new = shaping.reshape(x, value)
        if new.buffer is not x.buffer:
            refuse("This array may not be contiguous, so its `shape` cannot be set.", "Use `reshape`.")
        object.__setattr__(x, "view", new.view)
    elif isinstance(x, Array) and name == "flat":
        selection.putmask(x, ops.full(x.shape, True), value)
    elif isinstance(x, Array) and name in ("shape", "dtype", "strides", "data"):
        refuse(f"Setting an array's `{name}` is not supported.", "Bind the name to a new array, as from `reshape`.")
    else:
        throw(AttributeError, f"attribute '{name}' of '{type_name(x)}' objects is not writable")


def length(x: Any) -> Any:
    """`len(x)`."""
    if not isinstance(x, Array):
        throw(TypeError, f"object of type '{type_name(x)}' has no len()")
    require(x.ndim > 0, TypeError, "len() of unsized object")
    return number(x.shape[0])


def _possible_types(x: Scalar) -> list[tuple[dims.Flag, type]]:
    """The types that a number may have, each with the condition under which it does."""
    cases = [
        (dims.all_of(python, held), PYTHON_TYPES[dtype.kind] if is_python else dtype.type)
        for python, is_python in ((x.python, True), (dims.negated(x.python), False))
        for held, dtype in ((dims.negated(x.widened), x.dtype), (x.widened, ir.INDEX))
    ]
    return [case for case in cases if case[0] is not False]


def python_type(x: Any) -> type:
    """`type(x)`."""
    if not isinstance(x, Scalar):
        return np.ndarray if isinstance(x, Array) else type(x)
    (_, kind), *others = _possible_types(x)
    if others:
        need_constant(x.python, x.widened)
        refuse("This number's type depends on the path taken.", "Test it with `isinstance`, or convert it to one type.")
    return kind


def instance_of(x: Any, classes: Any) -> Any:
    """`isinstance(x, classes)`."""
    if not isinstance(x, Scalar):
        return issubclass(python_type(x), classes)
    cases = _possible_types(x)
    matching = [condition for condition, kind in cases if issubclass(kind, classes)]
    return len(matching) == len(cases) or number(dims.any_of(*matching))


@implements("isscalar")
def isscalar(element: Any) -> bool:
    return is_number(element) or issubclass(class_of(element), str | bytes)


@implements("iscomplexobj")
def iscomplexobj(x: Any) -> bool:
    return operands.value_of(x).dtype.kind == "c"


@implements("result_type")
def result_type(*arrays_and_dtypes: Any) -> np.dtype:
    typed = [x if is_number(x) or isinstance(x, Array) else operands.as_dtype(x).type() for x in arrays_and_dtypes]
    return operands.promoted(*typed)[0].dtype


def _register_question(function: Any) -> None:
    """A question about dtypes, in which an array or a number may stand for its own."""

    @implements(function.__name__)
    def ask(*args: Any, **named: Any) -> Any:
        samples = [
            np.zeros((), x.dtype) if isinstance(x, Array) else python_type(x)(0) if isinstance(x, Scalar) else x
            for x in args
        ]
        return host.evaluated(function, *samples, **named)


_register_question(np.can_cast)
_register_question(np.finfo)
