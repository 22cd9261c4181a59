"""Ops on each element by itself, with NumPy's meaning. None of them raises: an integer over zero is zero.

The operands share one dtype, and each is a scalar or has the result's shape. A Python number takes its partner's dtype.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from loopgrad import ir
from loopgrad.ir import Type, Value
from loopgrad.ir.builder import dtype_bounds
from loopgrad.ops import integers
from loopgrad.ops.derivatives import Accumulator, Differentiable, Tangents, is_inexact, mapped, total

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
    for operand in operands:
        if type(operand) is not Value:
            break
    else:
        return tuple(operands)
    values = [x for x in operands if type(x) is Value]
    dtype = values[0].dtype if values else np.result_type(*operands)
    return tuple([x if type(x) is Value else ir.constant(x, dtype) for x in operands])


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


def times(tangent: Value, slope: Any) -> Value:
    """A tangent or a cotangent times a slope. Zero gives zero, whatever the other is."""
    tangent, slope = of_one_dtype((tangent, slope))
    for factor, other in ((slope, tangent), (tangent, slope)):
        if factor.is_const and np.all(np.isfinite(factor.const) & (factor.const != 0)):
            return other if not factor.shape and factor.const == 1 else mul(other, factor)
    return scale(tangent, slope)


class Elementwise(Differentiable):
    """`slopes` has, for each operand, `None` or a function of the result and the operands.

    `traits` sets any of those that `ir.Primitive` lists.
    """

    total = repeatable = True
    cycles = 1

    def __init__(
        self,
        name: str,
        meaning: Callable[..., Any],
        kinds: str,
        gives: Callable[[np.dtype], np.dtype] = _same,
        slopes: Sequence[Callable[..., Any] | None] = (),
        **traits: Any,
    ) -> None:
        super().__init__(name)
        for trait, setting in traits.items():
            assert hasattr(ir.Primitive, trait), trait
            setattr(self, trait, setting)
        self.meaning, self.kinds, self.gives, self.slopes = meaning, kinds, gives, slopes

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

    def derivative_operands(self, *args: Any) -> Sequence[Value]:
        if self.linear_in:
            return super().derivative_operands(*args)
        return [x for x, slope in zip(args, self.slopes, strict=False) if slope and is_inexact(x)]

    def jvp(self, d: Tangents, result: Value, *args: Any) -> Value | None:
        if self.linear_in:
            return super().jvp(d, result, *args)
        pairs = zip(map(d, args), self.slopes, strict=True)
        return total(times(dx, slope(result, *args)) for dx, slope in pairs if slope and dx is not None)


class LinearElementwise(Elementwise):
    """Linear in all its operands. `transposes` gives each one's cotangent from the result's."""

    def __init__(
        self,
        name: str,
        meaning: Callable[..., Any],
        kinds: str,
        transposes: Sequence[Callable[[Value], Value]],
        gives: Callable[[np.dtype], np.dtype] = _same,
        **traits: Any,
    ) -> None:
        super().__init__(name, meaning, kinds, gives, **traits)
        self.transposes, self.linear_in = transposes, tuple(range(len(transposes)))

    def transpose(self, cotangent: Value, *args: Accumulator) -> None:
        for operand, transposed in zip(args, self.transposes, strict=True):
            if operand.is_wanted:
                operand.add(transposed(cotangent))


class Sum(LinearElementwise):
    reduction = "sum"

    def jvp(self, d: Tangents, result: Value, *args: Any) -> Value | None:
        dx, dy = map(d, args)
        return dx if dy is None else self.transposes[1](dy) if dx is None else self(dx, dy)


class Product(Elementwise):
    """Linear in either operand while the other is held."""

    def __init__(self, name: str, meaning: Callable[..., Any], kinds: str, **traits: Any) -> None:
        super().__init__(name, meaning, kinds, slopes=[lambda r, x, y: y, lambda r, x, y: x], commutes=True, **traits)

    def jvp(self, d: Tangents, result: Value, *args: Any) -> Value | None:
        x, y = args
        return mapped(lambda dx: times(dx, x + x), d(x)) if x is y else super().jvp(d, result, x, y)

    def transpose(self, cotangent: Value, x: Any, y: Any) -> None:
        linear, slope = (y, x) if type(x) is Value else (x, y)
        linear.add_scaled(cotangent, slope)


class Quotient(Elementwise):
    def derivative_operands(self, *args: Any) -> Sequence[Value]:
        return args

    def jvp(self, d: Tangents, result: Value, *args: Any) -> Value | None:
        # One reciprocal serves both operands, and leaves a loop if the divisor is invariant.
        x, y = args
        change = total([d(x), mapped(lambda dy: -times(dy, result), d(y))])
        return mapped(lambda numerator: times(numerator, 1 / y), change)


class Absolute(Elementwise):
    def jvp(self, d: Tangents, result: Value, *args: Any) -> Value | None:
        (z,) = args
        if z.dtype.kind != "c":
            return super().jvp(d, result, z)
        direction = make_complex(scale(real(z), 1 / result), scale(-imag(z), 1 / result))
        return mapped(lambda dz: real(times(dz, direction)), d(z))


class Convert(Elementwise):
    """`convert(x, dtype)` is `x.astype(dtype)`. A float that does not fit an integer gives some integer."""

    linear_in = (0,)

    def prepare(self, x: Any, dtype: DTypeLike) -> tuple[Any, ...]:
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

    def transpose(self, cotangent: Value, x: Accumulator, dtype: np.dtype) -> None:
        x.add(self(cotangent, x.dtype))


class Select(Elementwise):
    """`select(pred, a, b)` is `np.where`."""

    linear_in = (1, 2)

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

    def jvp(self, d: Tangents, result: Value, *args: Any) -> Value:
        pred, a, b = args
        return self(pred, *(0 if tangent is None else tangent for tangent in (d(a), d(b))))

    def transpose(self, cotangent: Value, pred: Value, a: Accumulator, b: Accumulator) -> None:
        if a.is_wanted:
            a.add(self(pred, cotangent, 0))
        if b.is_wanted:
            b.add(self(pred, 0, cotangent))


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


def _convert(x: Any, dtype: np.dtype) -> Any:
    return (x.real if x.dtype.kind == "c" and dtype.kind not in "bc" else x).astype(dtype)


def _unchanged(cotangent: Value) -> Value:
    return cotangent


def _share(x: Value, y: Value) -> Value:
    """One where `x` is the greater, and a half at a tie."""
    return select(x > y, 1, select(eq(x, y), ir.constant(0.5, x.dtype), 0))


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
select = Select("select", lambda pred, a, b: np.asarray(np.where(pred, a, b))[()], ANY)

neg = LinearElementwise("neg", np.negative, NUMBER, [operator.neg])
add = Sum("add", np.add, NUMBER, [_unchanged, _unchanged], commutes=True)
sub = Sum("sub", np.subtract, NUMBER, [_unchanged, operator.neg])
mul = Product("mul", np.multiply, NUMBER, reduction="prod")
# A product in which zero beats infinity and NaN, on either side: a tangent times a slope.
scale = Product("scale", lambda a, b: np.where((a == 0) | (b == 0), a.dtype.type(0), a * b)[()], INEXACT, cycles=2)
div = Quotient("div", np.divide, INEXACT, cycles=5)
floordiv = Elementwise("floordiv", np.floor_divide, REAL, discontinuous=True, cycles=20)
mod = Elementwise(
    "mod", np.remainder, REAL, slopes=[lambda r, x, y: 1, lambda r, x, y: -(x // y)], discontinuous=True, cycles=20
)
fmod = Elementwise(
    "fmod", np.fmod, REAL, slopes=[lambda r, x, y: 1, lambda r, x, y: rint((r - x) / y)], discontinuous=True, cycles=18
)
absolute = Absolute("abs", np.absolute, NUMBER, real_dtype, slopes=[lambda r, x: sign(x)])
sign: Elementwise = Elementwise("sign", np.sign, REAL, discontinuous=True)
copysign = Elementwise(
    "copysign", np.copysign, FLOAT, slopes=[lambda r, x, y: sign(x) * sign(r), None], discontinuous=True
)
_GREATER = [lambda r, x, y: _share(x, y), lambda r, x, y: _share(y, x)]
maximum = Elementwise("maximum", np.maximum, ORDERED, slopes=_GREATER, reduction="max", commutes=True)
minimum = Elementwise("minimum", np.minimum, ORDERED, slopes=_GREATER[::-1], reduction="min", commutes=True)

floor = Elementwise("floor", np.floor, FLOAT, discontinuous=True)
ceil = Elementwise("ceil", np.ceil, FLOAT, discontinuous=True)
trunc = Elementwise("trunc", np.trunc, FLOAT, discontinuous=True)
rint: Elementwise = Elementwise("rint", np.rint, FLOAT, discontinuous=True)

real = LinearElementwise("real", np.real, "c", [lambda ct: make_complex(ct, 0)], real_dtype)
imag = LinearElementwise("imag", np.imag, "c", [lambda ct: make_complex(0, -ct)], real_dtype)
conj: Elementwise = LinearElementwise("conj", np.conjugate, "c", [lambda ct: conj(ct)])
make_complex: Elementwise = LinearElementwise(
    "complex", _make_complex, FLOAT, [real, lambda ct: -imag(ct)], complex_dtype
)

not_ = Elementwise("not", np.invert, BITS)
and_ = Elementwise("and", np.bitwise_and, BITS, commutes=True)
or_ = Elementwise("or", np.bitwise_or, BITS, commutes=True)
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
