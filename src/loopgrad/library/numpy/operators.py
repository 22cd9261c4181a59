"""Python's operators on numbers and arrays. Each takes the function from `operator` that the syntax stands for."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.library.numpy import kernels, operands, products, python_numbers, recipes, ufuncs
from loopgrad.library.numpy.operands import SEQUENCES, adopted
from loopgrad.library.numpy.python_numbers import Operator
from loopgrad.staging.values import host, scalars
from loopgrad.staging.values.arrays import Array, Scalar
from loopgrad.staging.values.dims import all_of
from loopgrad.staging.values.host import require
from loopgrad.staging.values.scalars import as_scalar, is_known_number, is_number, number
from loopgrad.staging.values.views import Order

UFUNCS: dict[Operator, np.ufunc] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.divide,
    operator.floordiv: np.floor_divide,
    operator.mod: np.remainder,
    operator.pow: np.power,
    operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or,
    operator.xor: np.bitwise_xor,
    operator.lshift: np.left_shift,
    operator.rshift: np.right_shift,
    operator.lt: np.less,
    operator.le: np.less_equal,
    operator.gt: np.greater,
    operator.ge: np.greater_equal,
    operator.eq: np.equal,
    operator.ne: np.not_equal,
    operator.neg: np.negative,
    operator.pos: np.positive,
    operator.invert: np.invert,
    operator.abs: np.absolute,
}
KEEP_INTEGERS = operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, operator.pow


def _is_numpys(x: Any) -> bool:
    return isinstance(x, Array | np.generic) or (isinstance(x, Scalar) and x.python is False)


def _is_complex(x: Any) -> bool:
    return isinstance(x, complex) or (isinstance(x, Scalar) and x.dtype.kind == "c")


def _numeric_pair(op: Operator, a: Any, b: Any) -> tuple[Any, Any] | None:
    """The operands, if this is arithmetic. Beside one of NumPy's objects, a list is an array."""
    pair = (a, b)
    if is_number(a) and is_number(b):
        return pair
    arrays = [x for x in pair if isinstance(x, Array | np.ndarray)]
    # An integer times a list repeats it, even if the integer is NumPy's.
    if not arrays and (op is operator.mul or not any(map(_is_numpys, pair))):
        return None
    pair = (adopted(a), adopted(b))
    return pair if all(is_number(x) or isinstance(x, (Array, *SEQUENCES)) for x in pair) else None


def binary(op: Operator, a: Any, b: Any) -> Any:
    """`op(a, b)`, or NotImplemented if that is not arithmetic."""
    pair = _numeric_pair(op, a, b)
    if pair is None:
        return _compared_with_none(op, a, b)
    a, b = pair
    if is_known_number(a) and is_known_number(b):
        return host.evaluated(op, a, b)
    if op is divmod:
        return binary(operator.floordiv, a, b), binary(operator.mod, a, b)
    if op is operator.matmul:
        return operands.result(products.matmul(a, b), _product_order(pair))
    if is_number(a) and is_number(b):
        return _of_numbers(op, a, b)
    x, array = (a, b) if isinstance(a, Scalar) else (b, a)
    if op in KEEP_INTEGERS and isinstance(x, Scalar) and x.widened is not False and _holds_integers(array):
        # Whether the number is an int decides the result's dtype.
        def given(widened: bool) -> Any:
            return binary(op, *(number(x.value, x.python, widened) if each is x else each for each in (a, b)))

        return recipes.either(x.widened, lambda: given(True), lambda: given(False))
    return operands.result(ufuncs.apply(UFUNCS[op], a, b), operands.common_order(pair))


def _holds_integers(x: Any) -> bool:
    return isinstance(x, Array) and x.dtype.kind in "biu"


def _compared_with_none(op: Operator, a: Any, b: Any) -> Any:
    array, other = (a, b) if isinstance(a, Array) else (b, a)
    if op in (operator.eq, operator.ne) and isinstance(array, Array) and (other is None or isinstance(other, str)):
        return operands.result(ops.full(array.shape, op is operator.ne))
    return NotImplemented


def _product_order(pair: tuple[Any, Any]) -> Order:
    """Each matrix of a product is in C order, but a stack of them is laid out as the operands' stacks are."""
    return "C" if all(x.ndim <= 3 or x.order == "C" for x in pair if isinstance(x, Array)) else None


def _of_numbers(op: Operator, a: Any, b: Any) -> Any:
    if _is_complex(a) and not _is_numpys(a) and _is_numpys(b) and b.dtype == ir.FLOAT:
        # NumPy's float64 is a `float` too, so Python's `complex` takes it first.
        b = Scalar(as_scalar(b).value, True, as_scalar(b).widened)
    if _is_numpys(a) or _is_numpys(b):
        return _of_numpy_numbers(op, a, b)
    return python_numbers.binary(op, _scalar_beside(a, b), _scalar_beside(b, a))


def _scalar_beside(x: Any, other: Any) -> Scalar:
    """An int too large for 64 bits is no trouble beside a float."""
    huge = isinstance(x, int) and abs(x) >= 2**63 and other.dtype.kind in "fc"
    return as_scalar(host.evaluated(float, x) if huge else x)


def _of_numpy_numbers(op: Operator, a: Any, b: Any) -> Any:
    if op in python_numbers.LOGIC or op in python_numbers.SHIFTS:
        unsupported = f"ufunc '{UFUNCS[op].__name__}' not supported for the input types"
        a, b = (scalars.narrowed(x, TypeError, unsupported) if isinstance(x, Scalar) else x for x in (a, b))
    value = ufuncs.apply(UFUNCS[op], a, b)
    if op is operator.truediv or not any(isinstance(x, Scalar) and x.widened is not False for x in (a, b)):
        return number(value, False)
    return python_numbers.widened_result(value, False, value.dtype == ir.FLOAT and all_of(*map(_is_whole, (a, b))))


def _is_whole(x: Any) -> Any:
    if isinstance(x, Scalar):
        return x.dtype.kind in "biu" or x.widened
    return isinstance(x, int | np.integer)


def inplace(op: Operator, a: Any, b: Any) -> Any:
    """What `a op= b` binds `a` to, or NotImplemented if that is not arithmetic."""
    a = adopted(a) if isinstance(a, np.ndarray) else a
    if not isinstance(a, Array):
        return binary(op, a, b) if is_number(a) else NotImplemented
    pair = _numeric_pair(op, a, b)
    if pair is None:
        return NotImplemented
    if op is operator.matmul:
        product = products.matmul(*pair)
        require(product.ndim == a.ndim, ValueError, "inplace matrix multiplication requires a square second operand")
        return products.stored_whole("matmul", product, a)
    return ufuncs.call(UFUNCS[op], a, _beside_array(pair[1], a), out=a)


def _beside_array(x: Any, array: Array) -> Any:
    """The operand of an update in place. Whether it is weak matters only to rounding, since the array's dtype stays."""
    if isinstance(x, Scalar) and array.dtype.kind in "fc" and x.dtype.kind in "fc":
        return Scalar(x.value, x.python is True)
    return x


def unary(op: Operator, x: Any) -> Any:
    """`op(x)`, or NotImplemented if `x` is not a number or an array."""
    if is_known_number(x):
        return host.evaluated(op, x)
    if isinstance(x, Array | np.ndarray):
        return ufuncs.call(UFUNCS[op], x)
    if not isinstance(x, Scalar):
        return NotImplemented
    if x.python is False and x.widened is False:
        return number(ufuncs.apply(UFUNCS[op], x), False)
    return python_numbers.unary(op, x)


def contains(container: Any, item: Any) -> Any:
    """`item in container`, for an array."""
    return number(kernels.some(ufuncs.apply(np.equal, container, item)), True)
