"""Numba's decorators give way to the function inside. What they add to it is written here, in Python that is staged."""

import ast
import re
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from loopgrad import cfg
from loopgrad.staging.origins import register_prelude
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.models import Model, model_finder
from loopgrad.staging.values.objects import Partial

register_prelude(__name__)


@model_finder
def _inside_numba(function: Any) -> Any:
    numba = sys.modules.get("numba")
    if numba is None:
        return None
    if function is numba.prange:
        return range
    if function is numba.njit or function is numba.jit:
        return Model(_decorator)
    if isinstance(function, numba.core.dispatcher.Dispatcher):
        return function.py_func
    if isinstance(function, numba.np.ufunc.dufunc.DUFunc):
        return Partial(_elementwise, (function.__wrapped__,))
    if isinstance(function, numba.np.ufunc.gufunc.GUFunc) and not function.is_dynamic:
        inputs, outputs = (_core_axes(side) for side in function.signature.split("->"))
        return Partial(_generalized, (function.gufunc_builder.py_func, function.ufunc, inputs, outputs))
    if isinstance(function, numba.stencils.stencil.StencilFunc):
        return Partial(Model(_call_stencil), (function,))
    return None


def _unchanged(cx: Context, function: Any, /) -> Any:
    return function


def _decorator(cx: Context, /, *args: Any, **options: Any) -> Any:
    """`@wrapper` or `@wrapper(...)`, in compiled code."""
    return args[0] if args and cx.call(callable, args[0]) else Model(_unchanged)


def _elementwise(function: Callable[..., Any], *args: Any) -> Any:
    if all(np.ndim(each) == 0 for each in args):
        return np.asarray(function(*[np.asarray(each).item() for each in args]))[()]
    return np.vectorize(function)(*args)


def _core_axes(side: str) -> tuple[tuple[str, ...], ...]:
    return tuple(tuple(re.findall(r"\w+", axes)) for axes in re.findall(r"\((.*?)\)", side))


def _generalized(function: Callable[..., Any], ufunc: np.ufunc, inputs: Any, outputs: Any, *args: Any) -> Any:
    """`guvectorize`. The function fills its outputs, and takes one without axes as an array of one element."""
    given = [np.asarray(each) for each in args[: len(inputs)]]
    dtypes = ufunc.resolve_dtypes((*[each.dtype for each in given], *[None] * len(outputs)))
    lengths, stacks = {}, []
    for array, axes in zip(given, inputs, strict=True):
        stacks.append(array.shape[: array.ndim - len(axes)])
        lengths.update(dict(zip(axes, array.shape[array.ndim - len(axes) :], strict=True)))
    stack = np.broadcast_shapes(*stacks)
    shapes = [(*stack, *[lengths[axis] for axis in axes]) for axes in (*inputs, *outputs)]
    given = [np.broadcast_to(each.astype(dtypes[k]), shapes[k]) for k, each in enumerate(given)]
    results = args[len(inputs) :] or tuple([np.zeros(shapes[k], dtypes[k]) for k in range(len(inputs), len(shapes))])
    filled = [each if axes else each[..., None] for each, axes in zip(results, outputs, strict=True)]
    for index in np.ndindex(stack):
        function(*[each[index] for each in (*given, *filled)])
    return results[0][()] if len(results) == 1 else results


def _call_stencil(cx: Context, stencil: Any, /, *args: Any) -> Any:
    kernel, options = stencil.kernel_ir.func_id.func, stencil.options
    reach = options.get("neighborhood") or _reach_of(kernel)
    if not reach or options.get("standard_indexing"):
        cx.refuse("This stencil needs constant offsets, or a `neighborhood`, in all its arrays.", "Write it as a loop.")
    return cx.call(_stencil, kernel, reach, options.get("cval", 0), *args)


def _reach_of(kernel: Callable[..., Any]) -> tuple[tuple[int, int], ...] | None:
    """The least and the greatest offset along each axis."""
    subscripts = (each for each in ast.walk(cfg.find_source(kernel).node) if isinstance(each, ast.Subscript))
    try:
        offsets = np.array([ast.literal_eval(each.slice) for each in subscripts])
    except ValueError:
        return None
    return tuple((int(axis.min()), int(axis.max())) for axis in np.atleast_2d(offsets.T))


class _Around:
    """An array, indexed from one of its positions."""

    def __init__(self, array: np.ndarray, position: tuple[int, ...]) -> None:
        self.array, self.position = array, position

    def __getitem__(self, offset: Any) -> Any:
        offsets = offset if isinstance(offset, tuple) else (offset,)
        return self.array[tuple([k + step for k, step in zip(self.position, offsets, strict=True)])]


def _stencil(kernel: Callable[..., Any], reach: Any, border: Any, *args: Any) -> np.ndarray:
    shape = args[0].shape
    spans = [(max(-low, 0), max(n - max(high, 0), -low, 0)) for (low, high), n in zip(reach, shape, strict=True)]
    lengths = tuple([stop - start for start, stop in spans])

    def at(index: tuple[int, ...]) -> Any:
        position = tuple([k + start for k, (start, _) in zip(index, spans, strict=True)])
        return kernel(*[_Around(each, position) if np.ndim(each) else each for each in args])

    inner = np.array([at(index) for index in np.ndindex(lengths)])
    result = np.full(shape, border, inner.dtype)
    result[tuple([slice(start, stop) for start, stop in spans])] = inner.reshape(lengths)
    return result
