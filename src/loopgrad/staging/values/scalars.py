"""Numbers, known or not: what they are, how they become indices and truth values, and how two of them join."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.ir import Dim, Value
from loopgrad.ir.builder import dtype_bounds
from loopgrad.staging.values import dims, releases
from loopgrad.staging.values.arrays import Array, Scalar
from loopgrad.staging.values.dims import Flag
from loopgrad.staging.values.host import current, insist, need_constant, refuse, require, throw
from loopgrad.staging.values.objects import Record

COMPLEX = np.dtype(np.complex128)
PYTHON_TYPES: dict[str, type] = {"b": bool, "i": int, "u": int, "f": float, "c": complex}
PYTHON_DTYPES = {"b": ir.BOOL, "i": ir.INDEX, "u": ir.INDEX, "f": ir.FLOAT, "c": COMPLEX}
KIND_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}
# Every integer up to this is a float64.
LARGEST_EXACT_INT = 2**53
TOO_LARGE = ("A Python int needs more than 64 bits here.", "Use floats, or reduce it with `%` before it grows so far.")


def is_known_number(x: object) -> bool:
    return isinstance(x, int | float | complex | np.bool_ | np.number)


def is_number(x: object) -> bool:
    return isinstance(x, Scalar) or is_known_number(x)


def supported(dtype: np.dtype) -> np.dtype:
    if dtype.kind not in "biu" and dtype.char not in "fdFD":
        refuse(f"The dtype {dtype} is not supported.", "Use bool, an integer type, float32, float64 or a complex type.")
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def as_scalar(x: Any) -> Scalar:
    """Any number as a `Scalar`, which holds a constant if the number is known."""
    if isinstance(x, Scalar):
        return x
    if isinstance(x, np.generic):
        return Scalar(ir.constant(x, supported(x.dtype)), False)
    if isinstance(x, bool):
        return Scalar(ir.constant(x), True)
    if isinstance(x, int):
        insist(-(2**63) <= x < 2**63, *TOO_LARGE)
        return Scalar(ir.constant(int(x), ir.INDEX), True)
    return Scalar(ir.constant(x, ir.FLOAT if isinstance(x, float) else COMPLEX), True)


def number(value: Value | int, python: Flag = True, widened: Flag = False) -> Any:
    """The program's object for an IR scalar or a length: the number itself if it is known."""
    if not isinstance(value, Value):
        value = ir.constant(value)
    python, widened = dims.flag(python), dims.flag(widened)
    if widened is True:
        value, widened = ops.convert(value, ir.INDEX), False
    if value.is_const and widened is False and isinstance(python, bool):
        return value.const.item() if python else value.const
    return Scalar(value, python, widened)


def boolean(flag: Flag) -> Any:
    """The program's `bool` for a condition."""
    return flag if isinstance(flag, bool) else number(flag)


def are_same_number(first: Any, second: Any) -> bool:
    """Whether two known numbers cannot be told apart."""
    return first is second or (type(first) is type(second) and repr(first) == repr(second))


def type_name(x: Any) -> str:
    """The type's name in CPython's messages."""
    if isinstance(x, Array):
        return "numpy.ndarray"
    kind = (PYTHON_TYPES[x.dtype.kind] if x.python is True else x.dtype.type) if isinstance(x, Scalar) else type(x)
    return f"numpy.{kind.__name__}" if issubclass(kind, np.generic) else kind.__name__


def narrowed(x: Scalar, error: type[Exception], *message: object) -> Scalar:
    """A float that may hold an integer, as that integer. The program raises `error` if it is a float after all."""
    if x.dtype.kind not in "fc":
        return x
    require(x.widened, error, *message)
    return Scalar(ops.convert(x.value, ir.INDEX), x.python)


def as_index(x: Any) -> Dim:
    """`operator.index(x)`."""
    if isinstance(x, Array) and x.ndim == 0 and x.dtype.kind in "iu":
        x = Scalar(x.read(), False)
    if isinstance(x, Record) and is_number(adopted := current().adopt(x)):
        x = adopted
    complaint = f"'{type_name(x)}' object cannot be interpreted as an integer"
    if isinstance(x, Scalar):
        require(x.dtype.kind != "b" or x.python, TypeError, complaint)
        return ir.as_dim(ops.convert(narrowed(x, TypeError, complaint).value, ir.INDEX))
    if isinstance(x, int | np.integer):
        insist(-(2**63) <= int(x) < 2**63, *TOO_LARGE)
        return operator.index(x)
    if hasattr(getattr(x, "python_type", None), "__index__"):
        return as_index(current().call(operator.index, x))
    throw(TypeError, complaint)


def known_index(x: Any, role: str) -> int:
    """An integer on which the shape of the program depends, such as an axis."""
    index = as_index(x)
    if isinstance(index, Value):
        need_constant(index)
        refuse(f"{role} has to be known at compile time.", "Use a constant, or name the argument in `static_argnums`.")
    return index


def known_flag(x: Any, role: str) -> bool:
    return bool(known_index(as_scalar(x), role) if isinstance(x, Scalar) else x)


def nonzero(x: Value) -> Value:
    return x if x.dtype == ir.BOOL else ops.ne(x, 0)


def only_element(x: Value) -> Value:
    return ops.read(x, [0] * x.ndim)


def as_one_number(x: Value, error: type[Exception], complaint: str) -> Value:
    """An array where NumPy wants a number."""
    require(not x.ndim or (releases.ONE_ELEMENT_IS_A_NUMBER and dims.equal(ops.size(x.shape), 1)), error, complaint)
    return only_element(x) if x.ndim else x


def truth(x: Any) -> Flag:
    """`bool(x)`, for a number or an array."""
    if isinstance(x, Array):
        size = ops.size(x.shape)
        empty = (
            "The truth value of an empty array is ambiguous. Use `array.size > 0` to check that an array is not empty."
        )
        many = "The truth value of an array with more than one element is ambiguous. Use a.any() or a.all()"
        require(size < 2, ValueError, many)
        if releases.EMPTY_IS_FALSE and dims.flag(size > 0) is not True:
            return dims.flag(ops.reduce(nonzero(x.read()), "max"))
        require(size > 0, ValueError, empty)
        return dims.flag(nonzero(only_element(x.read())))
    return dims.flag(nonzero(x.value)) if isinstance(x, Scalar) else bool(x)


def fits(x: Value, dtype: np.dtype) -> Flag:
    """Whether an integer scalar is in the range of an integer dtype."""
    (low, high), (least, most) = dtype_bounds(dtype), dtype_bounds(x.dtype)
    return dims.all_of(low <= least or x >= low, high >= most or x <= high)


def held_as(x: Any, dtype: np.dtype) -> Scalar:
    """A number of this dtype as it is, or an int64 that joins a float64 as one. It remembers what it was."""
    x = as_scalar(x)
    if x.dtype == dtype:
        return x
    insist(
        dims.all_of(x.value >= -LARGEST_EXACT_INT, x.value <= LARGEST_EXACT_INT),
        "This is an int on one path and a float on another, and the int is too large to be held as a float.",
        "Give it one type on every path.",
    )
    return Scalar(ops.convert(x.value, dtype), x.python, widened=True)


def choose(condition: Flag, a: Any, b: Any) -> Any:
    """`a if condition else b`, for two numbers of one dtype, or for an int64 and a float64."""
    if isinstance(condition, bool):
        return a if condition else b
    dtype = np.result_type(as_scalar(a).dtype, as_scalar(b).dtype)
    first, second = held_as(a, dtype), held_as(b, dtype)
    return number(
        ops.select(condition, first.value, second.value),
        ops.select(condition, first.python, second.python),
        ops.select(condition, first.widened, second.widened),
    )


def as_pythons(x: Value) -> Any:
    """`x.item()`."""
    if x.dtype == np.uint64:
        insist(fits(x, ir.INDEX), *TOO_LARGE)
    return number(ops.convert(x, PYTHON_DTYPES[x.dtype.kind]))
