"""Numbers, known or not: what they are, how they become indices and truth values, and how two of them join."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.ir import Dim, Value
from loopgrad.ir.builder import dtype_bounds
from loopgrad.numpy_api import dims, host
from loopgrad.numpy_api.dims import Flag
from loopgrad.numpy_api.host import insist, refuse, require, throw
from loopgrad.numpy_api.values import Array, Scalar

COMPLEX = np.dtype(np.complex128)
PYTHON_TYPES: dict[str, type] = {"b": bool, "i": int, "u": int, "f": float, "c": complex}
PYTHON_DTYPES = {"b": ir.BOOL, "i": ir.INDEX, "u": ir.INDEX, "f": ir.FLOAT, "c": COMPLEX}
KIND_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}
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
    if widened is True and value.dtype.kind == "f":
        value, widened = ops.convert(value, ir.INDEX), False
    if value.is_const and widened is False and isinstance(python, bool):
        return value.const.item() if python else value.const
    return Scalar(value, python, widened)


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
    require(x.dtype.kind == "f" and x.widened, error, *message)
    return Scalar(ops.convert(x.value, ir.INDEX), x.python)


def as_index(x: Any) -> Dim:
    """`operator.index(x)`."""
    if isinstance(x, Array) and x.ndim == 0 and x.dtype.kind in "iu":
        x = Scalar(x.read(), False)
    complaint = f"'{type_name(x)}' object cannot be interpreted as an integer"
    if isinstance(x, Scalar):
        require(x.dtype.kind != "b" or x.python, TypeError, complaint)
        return ir.as_dim(ops.convert(narrowed(x, TypeError, complaint).value, ir.INDEX))
    if isinstance(x, int | np.integer):
        insist(-(2**63) <= int(x) < 2**63, *TOO_LARGE)
        return operator.index(x)
    throw(TypeError, complaint)


def known_index(x: Any, role: str) -> int:
    """An integer on which the shape of the program depends, such as an axis."""
    index = as_index(x)
    if isinstance(index, Value):
        refuse(f"{role} has to be known at compile time.", "Use a constant, or name the argument in `static_argnums`.")
    return index


def known_flag(x: Any, role: str) -> bool:
    return bool(known_index(as_scalar(x), role) if isinstance(x, Scalar) else x)


def nonzero(x: Value) -> Value:
    return x if x.dtype == ir.BOOL else ops.ne(x, 0)


def only_element(x: Value) -> Value:
    return ops.read(x, [0] * x.ndim)


def truth(x: Any) -> Flag:
    """`bool(x)`, for a number or an array."""
    if isinstance(x, Array):
        size = ops.size(x.shape)
        empty = (
            "The truth value of an empty array is ambiguous. Use `array.size > 0` to check that an array is not empty."
        )
        many = "The truth value of an array with more than one element is ambiguous. Use a.any() or a.all()"
        require(size > 0, ValueError, empty)
        require(size < 2, ValueError, many)
        return dims.flag(nonzero(only_element(x.read())))
    return dims.flag(nonzero(x.value)) if isinstance(x, Scalar) else bool(x)


def fits(x: Value, dtype: np.dtype) -> Flag:
    """Whether an integer scalar is in the range of an integer dtype."""
    (low, high), (least, most) = dtype_bounds(dtype), dtype_bounds(x.dtype)
    return dims.all_of(low <= least or x >= low, high >= most or x <= high)


def common_dtype(numbers: Sequence[Any]) -> np.dtype | None:
    """The dtype that can hold any of these numbers where their paths join, if there is one."""
    scalars = [as_scalar(x) for x in numbers]
    widest = max((x.dtype for x in scalars), key=lambda dtype: KIND_RANKS[dtype.kind])
    rank = KIND_RANKS[widest.kind]
    strong = {x.dtype for x in scalars if x.python is not True and KIND_RANKS[x.dtype.kind] == rank}
    if len(strong) > 1:
        return None
    return strong.pop() if strong else widest


def held_as(x: Any, dtype: np.dtype) -> Scalar:
    """A number in the dtype that `common_dtype` chose. It remembers what it was."""
    x = as_scalar(x)
    if x.dtype == dtype:
        return x
    if x.dtype.kind in "iu":
        _require_exact(x.value, dtype)
    wider = KIND_RANKS[x.dtype.kind] < KIND_RANKS[dtype.kind]
    return Scalar(ops.convert(x.value, dtype), x.python, wider or x.widened)


def _require_exact(x: Value, dtype: np.dtype) -> None:
    if dtype.kind in "iu":
        exact = fits(x, dtype)
    else:
        most, (low, high) = 2 ** (np.finfo(dtype).nmant + 1), ir.bounds(x)
        exact = dims.all_of(low >= -most or x >= -most, high <= most or x <= most)
    insist(
        exact,
        f"This is an int on one path and a {dtype} on another, and the int is too large to be held as that.",
        "Give it one type on every path.",
    )


def unify(numbers: Sequence[Any]) -> list[Scalar] | None:
    dtype = common_dtype(numbers)
    return None if dtype is None else [held_as(x, dtype) for x in numbers]


def choose(condition: Flag, a: Any, b: Any) -> Any:
    """`a if condition else b`, for two numbers."""
    condition = dims.flag(condition)
    if isinstance(condition, bool):
        return a if condition else b
    first, second = unify((a, b)) or host.refuse(
        f"The result is a {type_name(a)} or a {type_name(b)}, depending on the data.", "Convert both to one type."
    )
    python, widened = (
        ops.select(condition, *pair) for pair in ((first.python, second.python), (first.widened, second.widened))
    )
    return number(ops.select(condition, first.value, second.value), python, widened)


def as_pythons(x: Value) -> Any:
    """`x.item()`."""
    if x.dtype == np.uint64:
        insist(fits(x, ir.INDEX), *TOO_LARGE)
    return number(ops.convert(x, PYTHON_DTYPES[x.dtype.kind]))
