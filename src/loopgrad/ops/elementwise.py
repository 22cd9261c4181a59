"""Ops on each element by itself, with NumPy's meaning. None of them raises: an integer over zero is zero.

The operands share one dtype, and each is a scalar or has the result's shape. A Python number takes its partner's dtype.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from loopgrad import ir
from loopgrad.ir import Type, Value
from loopgrad.ir.builder import dtype_bounds
from loopgrad.ops import integers

# The dtype kinds that an op takes.
FLOAT, INEXACT, INTEGER, BITS, REAL, NUMBER, ORDERED, ANY = "f", "fc", "iu", "biu", "iuf", "iufc", "biuf", "biufc"


def real_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def complex_dtype(dtype: np.dtype) -> np.dtype:
    return np.result_type(dtype, np.complex64)


def _same(dtype: np.dtype) -> np.dtype:
    return dtype


def _boolean(dtype: np.dtype) -> np.dtype:
    return ir.BOOL


def of_one_dtype(operands: Sequence[Any]) -> tuple[Value, ...]:
    dtype = next((x.dtype for x in operands if type(x) is Value), None)
    if dtype is None:
        dtype = np.result_type(*operands)
    return tuple(x if type(x) is Value else ir.constant(x, dtype) for x in operands)


def common_shape(name: str, operands: Sequence[Value]) -> ir.Shape:
    """The shape that the operands that are not scalars share, with a constant length wherever one has it."""
    shape: ir.Shape = ()
    for operand in operands:
        if not shape:
            shape = operand.shape
        elif operand.shape and operand.shape != shape:
            pairs = list(zip(shape, operand.shape, strict=False))
            if operand.ndim != len(shape) or any(type(m) is int and type(n) is int and m != n for m, n in pairs):
                raise TypeError(f"{name} does not broadcast: {operands}")
            shape = tuple(n if type(n) is int else m for m, n in pairs)
    return shape


class Elementwise(ir.Primitive):
    total = True

    def __init__(
        self, name: str, meaning: Callable[..., Any], kinds: str, gives: Callable[[np.dtype], np.dtype] = _same
    ) -> None:
        super().__init__(name)
        self.meaning, self.kinds, self.gives = meaning, kinds, gives

    def prepare(self, *operands: Any) -> tuple[Any, ...]:
        return of_one_dtype(operands)

    def result_type(self, *args: Any) -> Type:
        dtype = args[0].dtype
        if dtype.kind not in self.kinds or args[-1].dtype != dtype:
            raise TypeError(f"{self.name} does not take {args}")
        return Type(self.gives(dtype), common_shape(self.name, args))

    def evaluate(self, *operands: Any) -> Any:
        return self.meaning(*operands)

    def simplify(self, *args: Any) -> Value | None:
        first, last = args[0], args[-1]
        if first.shape or last.shape or first.dtype != last.dtype or first.dtype.kind not in self.kinds:
            return None
        if first.dtype.kind == "b":
            return _simplify_logic(self, first, last)
        return integers.simplify(self.name, args) if first.dtype.kind in "iu" else None

    def result_bounds(self, result: Value, *args: Any) -> tuple[int, int] | None:
        return integers.result_range(self.name, args)

    def key(self, args: tuple[Any, ...]) -> Any:
        return integers.affine_result(self.name, args) or (self, args)


class Convert(Elementwise):
    """`convert(x, dtype)` is `x.astype(dtype)`. A float that does not fit an integer gives some integer."""

    def prepare(self, x: Any, dtype: DTypeLike) -> tuple[Any, ...]:  # type: ignore[override]
        return ir.as_value(x), np.dtype(dtype)

    def result_type(self, *args: Any) -> Type:
        x, dtype = args
        return Type(dtype, x.shape)

    def simplify(self, *args: Any) -> Value | None:
        x, dtype = args
        return x if x.dtype == dtype else None

    def result_bounds(self, result: Value, *args: Any) -> tuple[int, int] | None:
        x, dtype = args
        return ir.bounds(x) if x.dtype.kind in BITS and integers.within(ir.bounds(x), dtype_bounds(dtype)) else None


class Select(Elementwise):
    """`select(pred, a, b)` is `np.where`."""

    def prepare(self, *operands: Any) -> tuple[Any, ...]:
        return ir.as_value(operands[0], ir.BOOL), *of_one_dtype(operands[1:])

    def result_type(self, *args: Any) -> Type:
        pred, a, b = args
        if pred.dtype != ir.BOOL or a.dtype != b.dtype:
            raise TypeError(f"select does not take {args}")
        return Type(a.dtype, common_shape(self.name, args))

    def simplify(self, *args: Any) -> Value | None:
        pred, a, b = args
        if pred.shape or a.ndim != b.ndim or a.dtype != b.dtype:
            return None
        if pred.is_const or a is b:
            return a if pred.const else b
        if a.dtype == ir.BOOL and not a.shape and a.is_const and b.is_const:
            return pred if a.const else ~pred
        return None


def _simplify_logic(primitive: Elementwise, a: Value, b: Value) -> Value | None:
    if primitive is not_:
        negated = a.made_by(not_)
        return negated[0] if negated else None
    if primitive is and_ or primitive is or_:
        for known, other in ((a, b), (b, a)):
            if known.is_const:
                return other if bool(known.const) == (primitive is and_) else known
        return a if a is b else None
    return None


def _special(name: str) -> Callable[[Any], Any]:
    def meaning(x: Any) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(x)

    return meaning


def _convert(x: Any, dtype: np.dtype) -> Any:
    return (x.real if x.dtype.kind == "c" and dtype.kind not in "bc" else x).astype(dtype)


def _power(x: Any, y: Any) -> Any:
    return np.power(x, np.maximum(y, 0) if x.dtype.kind == "i" else y)


def _make_complex(real: Any, imag: Any) -> Any:
    result = np.empty(np.broadcast(real, imag).shape, complex_dtype(real.dtype))
    result.real, result.imag = real, imag
    return result[()]


def _overflows(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def meaning(a: Any, b: Any) -> Any:
        exact = operation(np.asarray(a).astype(object), np.asarray(b).astype(object))
        low, high = dtype_bounds(a.dtype)
        return np.asarray((exact < low) | (exact > high), bool)[()]

    return meaning


convert = Convert("convert", _convert, ANY)
select = Select("select", lambda pred, a, b: np.where(pred, a, b)[()], ANY)

neg = Elementwise("neg", np.negative, NUMBER)
add = Elementwise("add", np.add, NUMBER)
sub = Elementwise("sub", np.subtract, NUMBER)
mul = Elementwise("mul", np.multiply, NUMBER)
div = Elementwise("div", np.divide, INEXACT)
# A product in which zero beats infinity and NaN, on either side: a tangent times a slope.
scale = Elementwise("scale", lambda a, b: np.where((a == 0) | (b == 0), a.dtype.type(0), a * b)[()], INEXACT)
floordiv = Elementwise("floordiv", np.floor_divide, REAL)
mod = Elementwise("mod", np.remainder, REAL)
fmod = Elementwise("fmod", np.fmod, REAL)
# A negative integer exponent counts as zero.
power = Elementwise("power", _power, NUMBER)
absolute = Elementwise("abs", np.absolute, NUMBER, real_dtype)
sign = Elementwise("sign", np.sign, REAL)
copysign = Elementwise("copysign", np.copysign, FLOAT)
maximum = Elementwise("maximum", np.maximum, ORDERED)
minimum = Elementwise("minimum", np.minimum, ORDERED)

floor = Elementwise("floor", np.floor, FLOAT)
ceil = Elementwise("ceil", np.ceil, FLOAT)
trunc = Elementwise("trunc", np.trunc, FLOAT)
rint = Elementwise("rint", np.rint, FLOAT)

sqrt = Elementwise("sqrt", np.sqrt, INEXACT)
cbrt = Elementwise("cbrt", np.cbrt, FLOAT)
hypot = Elementwise("hypot", np.hypot, FLOAT)
exp = Elementwise("exp", np.exp, INEXACT)
exp2 = Elementwise("exp2", np.exp2, FLOAT)
expm1 = Elementwise("expm1", np.expm1, FLOAT)
log = Elementwise("log", np.log, INEXACT)
log2 = Elementwise("log2", np.log2, FLOAT)
log10 = Elementwise("log10", np.log10, FLOAT)
log1p = Elementwise("log1p", np.log1p, FLOAT)
sin = Elementwise("sin", np.sin, FLOAT)
cos = Elementwise("cos", np.cos, FLOAT)
tan = Elementwise("tan", np.tan, FLOAT)
arcsin = Elementwise("arcsin", np.arcsin, FLOAT)
arccos = Elementwise("arccos", np.arccos, FLOAT)
arctan = Elementwise("arctan", np.arctan, FLOAT)
arctan2 = Elementwise("arctan2", np.arctan2, FLOAT)
sinh = Elementwise("sinh", np.sinh, FLOAT)
cosh = Elementwise("cosh", np.cosh, FLOAT)
tanh = Elementwise("tanh", np.tanh, FLOAT)
arcsinh = Elementwise("arcsinh", np.arcsinh, FLOAT)
arccosh = Elementwise("arccosh", np.arccosh, FLOAT)
arctanh = Elementwise("arctanh", np.arctanh, FLOAT)
erf = Elementwise("erf", _special("erf"), FLOAT)
erfc = Elementwise("erfc", _special("erfc"), FLOAT)
gamma = Elementwise("gamma", _special("gamma"), FLOAT)
lgamma = Elementwise("lgamma", _special("gammaln"), FLOAT)

real = Elementwise("real", np.real, "c", real_dtype)
imag = Elementwise("imag", np.imag, "c", real_dtype)
conj = Elementwise("conj", np.conjugate, "c")
make_complex = Elementwise("complex", _make_complex, FLOAT, complex_dtype)

not_ = Elementwise("not", np.invert, BITS)
and_ = Elementwise("and", np.bitwise_and, BITS)
or_ = Elementwise("or", np.bitwise_or, BITS)
xor = Elementwise("xor", np.bitwise_xor, BITS)
shift_left = Elementwise("shift_left", np.left_shift, INTEGER)
shift_right = Elementwise("shift_right", np.right_shift, INTEGER)

eq = Elementwise("eq", np.equal, ANY, _boolean)
ne = Elementwise("ne", np.not_equal, ANY, _boolean)
lt = Elementwise("lt", np.less, ORDERED, _boolean)
le = Elementwise("le", np.less_equal, ORDERED, _boolean)
gt = Elementwise("gt", np.greater, ORDERED, _boolean)
ge = Elementwise("ge", np.greater_equal, ORDERED, _boolean)
isnan = Elementwise("isnan", np.isnan, FLOAT, _boolean)
isinf = Elementwise("isinf", np.isinf, FLOAT, _boolean)
isfinite = Elementwise("isfinite", np.isfinite, FLOAT, _boolean)
add_overflows = Elementwise("add_overflows", _overflows(np.add), "i", _boolean)
sub_overflows = Elementwise("sub_overflows", _overflows(np.subtract), "i", _boolean)
mul_overflows = Elementwise("mul_overflows", _overflows(np.multiply), "i", _boolean)
