"""Calls of ufuncs. NumPy itself picks the loop's dtypes, so promotion and its errors are exactly its own."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.ir import Value
from loopgrad.library.numpy import operands
from loopgrad.library.numpy.kernels import KERNELS, Kernel
from loopgrad.library.numpy.operands import adopted, value_of
from loopgrad.library.numpy.registry import FINDERS, Implementation
from loopgrad.staging.values import dims, host, scalars
from loopgrad.staging.values.arrays import Array, Scalar
from loopgrad.staging.values.host import refuse, require, throw
from loopgrad.staging.values.scalars import is_known_number, is_number

COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
# Each gives the kernel of those ufuncs that it knows.
KERNEL_FINDERS: list[Callable[[np.ufunc], Kernel | None]] = [{getattr(np, name): KERNELS[name] for name in KERNELS}.get]


def kernel_of(ufunc: np.ufunc) -> Any:
    """What it computes, or None if that is not known."""
    return next(filter(None, (find(ufunc) for find in KERNEL_FINDERS)), None)


def apply(ufunc: np.ufunc, *args: Any, dtype: np.dtype | None = None, casting: Any = "same_kind") -> Any:
    """The IR value of `ufunc(*args)`, or a tuple of them."""
    given = [x if is_number(x) else value_of(x) for x in map(adopted, args)]
    kernel = kernel_of(ufunc)
    if ufunc in COMPARISONS:
        given = _comparable(given)
    loop = operands.resolved(given, functools.partial(_loop_dtypes, ufunc, dtype, casting))
    values = [value_of(x, scalars.supported(each)) for x, each in zip(given, loop, strict=False)]
    if ufunc in COMPARISONS and loop[0] != loop[1]:
        return _compare_signed_with_unsigned(kernel, *operands.broadcast(*values))
    return kernel(*operands.broadcast(*values))


def _loop_dtypes(ufunc: np.ufunc, dtype: np.dtype | None, casting: Any, kinds: Sequence[Any]) -> tuple[np.dtype, ...]:
    if all(isinstance(kind, type) for kind in kinds):
        kinds = [np.dtype(kind) for kind in kinds]
    dtypes = (*kinds, *[None] * ufunc.nout)
    if dtype is None:
        return ufunc.resolve_dtypes(dtypes, casting=casting)
    return ufunc.resolve_dtypes(dtypes, signature=(*[None] * ufunc.nin, *[dtype] * ufunc.nout), casting=casting)


def _comparable(pair: list[Any]) -> list[Any]:
    """A Python int is compared by its value, even with integers of a type that cannot hold it."""

    def is_integer(x: Any) -> bool:
        return isinstance(x, int) or (hasattr(x, "dtype") and x.dtype.kind in "iu")

    def exact(x: Any, other: Any) -> Any:
        if isinstance(x, Scalar) and x.python is True:
            return x.value
        fits = not isinstance(x, int) or isinstance(other, int) or x in _range_of(other.dtype)
        return x if fits else scalars.as_scalar(x).value

    return [exact(*pair), exact(*pair[::-1])] if all(map(is_integer, pair)) else pair


def _range_of(dtype: np.dtype) -> range:
    return range(np.iinfo(dtype).min, np.iinfo(dtype).max + 1)


def _compare_signed_with_unsigned(compare: Kernel, a: Value, b: Value) -> Value:
    signed_first = a.dtype.kind == "i"
    if_negative = compare(*map(ir.constant, (-1, 0) if signed_first else (0, -1)))
    as_unsigned = compare(ops.convert(a, np.uint64), ops.convert(b, np.uint64))
    return ops.select((a if signed_first else b) < 0, if_negative, as_unsigned)


def require_castable(name: str, source: np.dtype, target: np.dtype, casting: Any = "same_kind") -> None:
    if not np.can_cast(source, target, casting):
        # NumPy raises a class of its own, which it does not export.
        ufunc = getattr(np, name, None)
        ufunc = ufunc if isinstance(ufunc, np.ufunc) and ufunc.signature is None and ufunc.nout == 1 else np.add
        host.evaluated(ufunc, *[np.zeros(1, source)] * ufunc.nin, out=np.zeros(1, target), casting=casting)
        throw(TypeError, f"Cannot cast ufunc '{name}' output from {source!r} to {target!r}")


def stored(name: str, value: Value, out: Any, where: Any = True, casting: Any = "same_kind") -> Any:
    """The result of a function that was given `out=`: that array, now holding the value."""
    if out is None:
        return value
    out = adopted(out)
    if not isinstance(out, Array):
        throw(TypeError, "return arrays must be of ArrayType")
    out.require_writable("output array")
    require_castable(name, value.dtype, out.dtype, casting)
    value = _for_output(ops.convert(value, out.dtype), out)
    if where is not True:
        mask = value_of(where)
        require(mask.dtype == ir.BOOL, TypeError, f"Cannot cast array data from {mask.dtype!r} to dtype('bool')")
        value = ops.select(_for_output(mask, out), value, out.read())
    out.write(value)
    return out


def _for_output(value: Value, out: Array) -> Value:
    message = (*dims.shown(out.shape), " doesn't match the broadcast shape ", *dims.shown(value.shape))
    fit = operands.stretches(value.shape, out.shape)
    require(fit, ValueError, "non-broadcastable output operand with shape ", *message)
    return operands.stretched(value, out.shape) if value.ndim else value


def call(
    ufunc: np.ufunc, *args: Any, out: Any = None, where: Any = True, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    """`ufunc(*args, ...)`, as the program's objects."""
    if out is ...:
        found = call(ufunc, *args, where=where, dtype=dtype, casting=casting)
        return operands.array_of(found) if ufunc.nout == 1 else tuple(map(operands.array_of, found))
    inputs, outputs = [adopted(x) for x in args[: ufunc.nin]], args[ufunc.nin :]
    if len(inputs) < ufunc.nin or len(outputs) > ufunc.nout or (outputs and out is not None):
        throw(TypeError, f"{ufunc.__name__}() takes from {ufunc.nin} to {ufunc.nargs} positional arguments")
    if out is not None:
        outputs = tuple(adopted(out)) if isinstance(adopted(out), tuple) else (out,)
    outputs = (*outputs, *[None] * (ufunc.nout - len(outputs)))
    dtype = operands.dtype_or(dtype, None)
    if any(each is None for each in outputs) and where is not True:
        refuse("With `where=` and no `out=`, NumPy leaves some elements unset.", "Pass `out=`, or use `np.where`.")
    if all(map(is_known_number, inputs)) and all(each is None for each in outputs):
        return host.evaluated(ufunc, *inputs, dtype=dtype, casting=casting)
    if outputs[0] is not None:
        inputs = _for_shape_of(adopted(outputs[0]), inputs)
    values = apply(ufunc, *inputs, dtype=dtype, casting=casting)
    pairs = zip(values if ufunc.nout > 1 else (values,), outputs, strict=True)
    results = operands.result(
        tuple(stored(ufunc.__name__, *pair, where, casting) for pair in pairs), operands.common_order(inputs)
    )
    return results if ufunc.nout > 1 else results[0]


def _for_shape_of(out: Any, inputs: list[Any]) -> list[Any]:
    """The inputs in the output's shape, so that only lengths that may differ from that one are stretched."""
    if not isinstance(out, Array):
        return inputs
    return [_for_output(x.read(), out) if isinstance(x, Array) else x for x in inputs]


@functools.cache
def _implementation(ufunc: np.ufunc) -> Implementation | None:
    return kernel_of(ufunc) and Implementation(ufunc.__name__, functools.partial(call, ufunc), ufunc)


FINDERS.append(lambda function: _implementation(function) if isinstance(function, np.ufunc) else None)
