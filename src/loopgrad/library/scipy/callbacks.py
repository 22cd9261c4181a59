"""What the solvers in plain Python ask of staging: slopes of a callback, implicit derivatives, SciPy's code."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from loopgrad import autodiff, ir, ops
from loopgrad.autodiff.closures import quiet
from loopgrad.autodiff.custom import roots
from loopgrad.library.numpy import operands
from loopgrad.staging.interpreter.probing import probed
from loopgrad.staging.interpreter.stager import Stager
from loopgrad.staging.protocol.models import Model
from loopgrad.staging.values.arrays import Array, Scalar
from loopgrad.staging.values.scalars import as_scalar, is_number


def _intrinsic(stage: Callable[..., Any]) -> Any:
    """Staged code calls it without the first argument."""
    return Model(stage)


def _like(x: Any, value: ir.Value) -> Any:
    return Scalar(value, as_scalar(x).python) if is_number(x) else Array.new(value)


def _traced(stager: Stager, function: Any, x: Any, shape: Any = None) -> tuple[ir.Region, ir.Value]:
    """The function as a region, whose parameter and by default result are of the type of `x`, and the value of `x`."""
    point = operands.inexact(x)
    shape = point.shape if shape is None else shape

    def call(parameter: ir.Value) -> ir.Value:
        result = stager.call(function, _like(x, parameter))
        return stager.split(result, lambda each: ops.reshape(operands.value_of(each, point.dtype), shape))

    with autodiff.pending(), ir.inside(ir.new_region()) as region:
        parameter = ir.parameter(*point.type)
        region.results = (probed(stager, lambda: call(parameter)),)
    return quiet(region), point


@_intrinsic
def slope(stager: Stager, function: Any, x: Any) -> Any:
    """The derivative of a function of a number."""
    return _like(x, roots.slope(*_traced(stager, function, x)))


@_intrinsic
def jacobian(stager: Stager, function: Any, x: Any, like: Any = None) -> Array:
    """That of a function from a vector to one like it, or to a number or a vector `like` this."""
    shape = operands.inexact(x if like is None else like).shape
    return Array.new(roots.jacobian(*_traced(stager, function, x, shape), shape))


@_intrinsic
def implicit(stager: Stager, function: Any, x: Any, is_separable: bool = True) -> Any:
    """`x`, which is a root of the function, with the derivatives that keep it one."""
    if not autodiff.is_pending():
        return x
    return stager.split(x, lambda each: _like(each, roots.root(*_traced(stager, function, each), is_separable)))


@dataclass(frozen=True)
class _Unpacking:
    function: Callable[..., Any]

    def __call__(self, given: tuple[Any, ...]) -> Any:
        return self.function(*given)


@_intrinsic
def by_scipy(stager: Stager, function: Any, dtypes: Any, *given: Any) -> tuple[Array, ...]:
    """The vectors that CPython finds when the program runs. They have no derivative, until `implicit` gives one."""
    values = [ops.stop_gradient(operands.value_of(each)) for each in given]
    return tuple(map(Array.new, ops.host_call(_Unpacking(function), values, [(dtype, 1) for dtype in dtypes])))


@_intrinsic
def is_differentiated(stager: Stager) -> bool:
    return autodiff.is_pending()


@_intrinsic
def slope_size(stager: Stager, x: Any) -> Any:
    """How much a number or each element changes along one direction of whatever is being differentiated."""
    size = ops.given.slope_size(operands.value_of(x))
    return Scalar(size, False) if is_number(x) else Array.new(size)


@_intrinsic
def from_source(stager: Stager, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call the function that a recipe stands for."""
    return stager.call(_twin(function), *args, **kwargs)


@functools.cache
def _twin(function: Any) -> Any:
    """The same code, as a function that has no model."""
    twin = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


@_intrinsic
def refuse(stager: Stager, why: str, way_out: str) -> None:
    stager.refuse(why, way_out)
