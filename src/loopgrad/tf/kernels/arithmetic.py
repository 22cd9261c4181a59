"""Ops on each element by itself. A choice is a `select`, so that a tie has the derivative that TensorFlow gives it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays import special
from loopgrad.arrays.matrices import conjugate
from loopgrad.ir import Value
from loopgrad.tf.kernels.arrays import alike, leading, together
from loopgrad.tf.kernels.registry import KernelError, kernel, require


def elementwise(meanings: dict[str, Callable[..., Any]]) -> None:
    """Register ops that broadcast their inputs. A key holds the names of one op."""
    for names, meaning in meanings.items():
        kernel(*names.split())(functools.partial(_broadcasting, meaning))


def _broadcasting(meaning: Callable[..., Any], *inputs: Value) -> Any:
    # A primitive takes any number of operands, and NumPy would write into one too many.
    if len(inputs) != getattr(getattr(meaning, "meaning", None), "nin", len(inputs)):
        raise KernelError(f"it cannot take {len(inputs)} inputs")
    return meaning(*together(*inputs))


def is_integer(x: Value) -> bool:
    return x.dtype.kind in "iu"


def is_complex(x: Value) -> bool:
    return x.dtype.kind == "c"


def _unless_nan(takes_second: Value, y: Value) -> Value:
    return takes_second if y.is_const and not np.isnan(y.const).any() else takes_second | ops.isnan(y)


def maximum(x: Value, y: Value) -> Value:
    return ops.select(_unless_nan(x < y, y), y, x) if x.dtype.kind == "f" else ops.maximum(x, y)


def minimum(x: Value, y: Value) -> Value:
    return ops.select(_unless_nan(x > y, y), y, x) if x.dtype.kind == "f" else ops.minimum(x, y)


def _divisor(y: Value) -> Value:
    if is_integer(y):
        require(ops.ne(y, 0), "integer division by zero")
    return y


def divide(x: Value, y: Value) -> Value:
    """Integers round towards zero."""
    return (x - ops.fmod(x, _divisor(y))) // y if is_integer(x) else x / y


def _power(x: Value, y: Value) -> Value:
    if is_integer(y):
        require(y >= 0, "an integer cannot be raised to a negative integer power")
    return x**y


def _zero_where_zero(x: Value, otherwise: Value) -> Value:
    return ops.select(ops.eq(x, 0), 0, otherwise)


def _product_or_zero(x: Value, y: Value) -> Value:
    """`x * y`, which is zero wherever `x` is, and yet has its slope there if `y` is finite."""
    return ops.select(ops.eq(x, 0) & ~ops.isfinite(abs(y)), 0, x * y)


def with_slope_of(proxy: Value, x: Value) -> Value:
    """`x`, for where TensorFlow's gradient is that of another function."""
    return ops.stop_gradient(x) + (proxy - ops.stop_gradient(proxy))


def _rounded(x: Value) -> Value:
    return x if is_integer(x) else ops.rint(x)


def _sign(x: Value) -> Value:
    return _zero_where_zero(x, x / ops.convert(abs(x), x.dtype)) if is_complex(x) else ops.sign(x)


def _shift(primitive: ops.Elementwise, x: Value, y: Value) -> Value:
    return primitive(x, ops.minimum(ops.maximum(y, 0), 8 * x.dtype.itemsize - 1))


def _squared_difference(x: Value, y: Value) -> Value:
    return conjugate(x - y) * (x - y)


def _in_doubles(function: Callable[[Value], Value], x: Value) -> Value:
    return ops.convert(function(ops.convert(x, ir.FLOAT)), x.dtype)


def _angle(x: Value) -> Value:
    return ops.arctan2(ops.imag(x), ops.real(x))


elementwise(
    {
        "Add AddV2": ops.add,
        "Sub": ops.sub,
        "Mul": ops.mul,
        "Div RealDiv": divide,
        "TruncateDiv": lambda x, y: divide(x, y) if is_integer(x) else ops.trunc(x / y),
        "FloorDiv": lambda x, y: x // _divisor(y) if is_integer(x) else ops.floor(x / y),
        "FloorMod": lambda x, y: x % _divisor(y),
        "Mod TruncateMod": lambda x, y: ops.fmod(x, _divisor(y)),
        "DivNoNan": lambda x, y: _zero_where_zero(y, x / y),
        "MulNoNan": lambda x, y: _product_or_zero(y, x),
        "Xdivy": lambda x, y: _zero_where_zero(x, x / y),
        "Xlogy": lambda x, y: _product_or_zero(x, ops.log(y)),
        "Xlog1py": lambda x, y: _product_or_zero(x, ops.log1p(y)),
        "Pow": _power,
        "SquaredDifference": _squared_difference,
        "Maximum": maximum,
        "Minimum": minimum,
        "ClipByValue": lambda x, low, high: maximum(minimum(x, high), low),
        "SelectV2": ops.select,
        "Neg": ops.neg,
        "Abs ComplexAbs": ops.absolute,
        "Sign": _sign,
        "Square": lambda x: x * x,
        "Reciprocal Inv": lambda x: 1 / x,
        "Sqrt": ops.sqrt,
        "Rsqrt": lambda x: 1 / ops.sqrt(x),
        "Exp": ops.exp,
        "Expm1": ops.expm1,
        "Log": ops.log,
        "Log1p": ops.log1p,
        "Sin": ops.sin,
        "Cos": ops.cos,
        "Tan": ops.tan,
        "Asin": ops.arcsin,
        "Acos": ops.arccos,
        "Atan": ops.arctan,
        "Atan2": ops.arctan2,
        "Sinh": ops.sinh,
        "Cosh": ops.cosh,
        "Tanh": ops.tanh,
        "Asinh": ops.arcsinh,
        "Acosh": ops.arccosh,
        "Atanh": ops.arctanh,
        "Erf": ops.erf,
        "Erfc": ops.erfc,
        "Lgamma": ops.lgamma,
        "Digamma": ops.digamma,
        "Erfinv": functools.partial(_in_doubles, special.erfinv),
        "Ndtri": functools.partial(_in_doubles, special.ndtri),
        "Floor": ops.floor,
        "Ceil": ops.ceil,
        "Round Rint": _rounded,
        "IsNan": ops.isnan,
        "IsInf": ops.isinf,
        "IsFinite": ops.isfinite,
        "Less": ops.lt,
        "LessEqual": ops.le,
        "Greater": ops.gt,
        "GreaterEqual": ops.ge,
        "Equal": ops.eq,
        "NotEqual": ops.ne,
        "LogicalAnd BitwiseAnd": ops.and_,
        "LogicalOr BitwiseOr": ops.or_,
        "BitwiseXor": ops.xor,
        "LogicalNot Invert": ops.not_,
        "LeftShift": functools.partial(_shift, ops.shift_left),
        "RightShift": functools.partial(_shift, ops.shift_right),
        "Complex": ops.make_complex,
        "Real": ops.real,
        "Imag": ops.imag,
        "Conj": conjugate,
        "Angle": _angle,
        # These take the forward op's result and then its cotangent.
        "ReciprocalGrad InvGrad": lambda y, dy: -dy * conjugate(y * y),
        "SqrtGrad": lambda y, dy: 0.5 * dy / conjugate(y),
        "RsqrtGrad": lambda y, dy: -0.5 * dy * conjugate(y * y * y),
        "TanhGrad": lambda y, dy: dy * conjugate(1 - y * y),
    }
)


@kernel("AddN", "AccumulateNV2")
def add_n(*terms: Value) -> Value:
    return functools.reduce(ops.add, alike(terms))


@kernel("Cast")
def cast(x: Value, *, DstT: np.dtype) -> Value:
    return ops.convert(x, DstT)


@kernel("Select")
def select(condition: Value, x: Value, y: Value) -> Value:
    """The condition is a scalar, or has an element for each row or for each element."""
    x, y = alike([x, y])
    return ops.select(leading(condition, x.shape) if condition.shape else condition, x, y)


@kernel("ApproximateEqual")
def approximate_equal(x: Value, y: Value, *, tolerance: float = 1e-5) -> Value:
    x, y = alike([x, y])
    return abs(x - y) < tolerance


@kernel("CheckNumerics", "CheckNumericsV2")
def check_numerics(x: Value, *, message: str = "") -> Value:
    require(ops.isfinite(x), message.replace("{", "{{").replace("}", "}}") + ": the tensor holds NaN or infinity")
    return x


@kernel("Bucketize")
def bucketize(x: Value, *, boundaries: list[float]) -> Value:
    shape = (*x.shape, len(boundaries))
    edges = ops.broadcast(ir.constant(boundaries, x.dtype if x.dtype.kind == "f" else np.float32), shape)
    passed = ~(leading(ops.convert(x, edges.dtype), shape) < edges)
    return ops.reduce(ops.convert(passed, np.int32), "sum", [x.ndim])
