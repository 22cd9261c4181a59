"""Subclasses of `ndarray`, such as `np.matrix`: which results keep the class, and the hooks that NumPy calls."""

from __future__ import annotations

import functools
import inspect
import math
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from loopgrad.library.numpy import operands, operators, registry, shaping
from loopgrad.staging.boundary.border import Boundary
from loopgrad.staging.boundary.guards import Place
from loopgrad.staging.boundary.inputs import is_supported
from loopgrad.staging.objects import derived, dicts
from loopgrad.staging.objects.derived import Derived, DerivedArray, DerivedKind, plain
from loopgrad.staging.objects.instances import OutsideInstance
from loopgrad.staging.objects.layouts import List
from loopgrad.staging.origins import register_prelude
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import Call, parts_of, serves
from loopgrad.staging.protocol.models import Model, model_finder, register_model
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.heap import OUTSIDE, Box
from loopgrad.staging.values.objects import is_number

register_prelude(__name__)

# The functions that give a plain array or a number. Any that is in neither table is staged from its source, or refused.
_FORGETTING = (
    *("where", "norm", "det", "slogdet", "shape", "ndim", "size", "iscomplexobj", "result_type", "cross", "outer"),
    *("allclose", "array_equal", "copy", "copyto", "count_nonzero", "vdot", "interp", "may_share_memory", "can_cast"),
)
# Given the arguments of the others, what their result takes after.
_KEEPING: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("inv", "pinv", "cholesky"), lambda a, *_: a),
    **dict.fromkeys(("empty_like", "zeros_like", "ones_like", "full_like"), lambda a, *_: a),
    "solve": lambda a, b: b,
    "dot": lambda a, b: max(a, b, key=_priority),
    "concatenate": lambda arrays, *_: max(None, *parts_of(arrays), key=_priority),
}
_PLAIN_METHODS = ("item", "tolist", "nonzero", "fill", "sort", "put", "__array__", "__len__", "setflags")
_REDUCING_METHODS = ("sum", "prod", "min", "max", "any", "all", "mean", "var", "std")
_UNARY = {"__neg__": np.negative, "__pos__": np.positive, "__invert__": np.invert, "__abs__": np.absolute}


class _FromOutside(DerivedArray, OutsideInstance):
    def __init__(self, boundary: Boundary, real: Any, place: Place) -> None:
        super().__init__(boundary, real, place)
        inside = place.within(f"{boundary.guards.name(np.asarray)}({place.code})", "array")
        self.fields[derived.VALUE] = Box(boundary.translate(np.asarray(real), inside), OUTSIDE)


@serves(DerivedArray)
class DerivedArrayKind(DerivedKind):
    def accepts(self, thing: Any) -> bool:
        return derived.base_of(type(thing)) is np.ndarray and is_supported(thing.dtype)

    def load(self, boundary: Boundary, thing: Any, place: Place) -> Derived:
        staged = _FromOutside(boundary, thing, place)
        boundary.adopt(thing, place, staged)
        return staged

    def set_attribute(self, cx: Context, owner: Derived, name: str, value: Any) -> None:
        if name == "shape" and owner.python_type.shape is np.ndarray.shape:  # type: ignore[attr-defined]
            return _set_shape(cx, owner, value)
        return super().set_attribute(cx, owner, name, value)

    def iterated(self, cx: Context, value: Derived) -> Any:
        return cx.call(operations.attribute(cx, value, "__iter__"))

    def array_function(self, cx: Context, call: Call) -> Any:
        function, (first, *others), options = call
        method = getattr(function, "original", function)
        if getattr(method, "__objclass__", None) is np.ndarray:
            return _call_method(method.__name__, cx, *call.args, **options)
        if (function is np.asanyarray or options.get("subok") is True) and isinstance(first, Derived):
            rest = {name: each for name, each in options.items() if name != "subok"}
            made = cx.call(function, plain(cx, first), *others, **rest)
            return first if made is plain(cx, first) else _like(cx, first, made)
        return NotImplemented


def _set_shape(cx: Context, owner: Derived, shape: Any) -> None:
    if owner.born == OUTSIDE:
        return operations.set_attribute(cx, plain(cx, owner), "shape", shape)
    cx.store(owner.value, shaping.reshape(plain(cx, owner), shape))


def _get(name: str, cx: Context, owner: Any) -> Any:
    found = operations.attribute(cx, plain(cx, owner), name)
    return _like(cx, owner, found) if name in ("T", "mT", "real", "imag") else found


def _made(cx: Context, kind: type, array: Any, template: Any) -> Any:
    if kind is np.ndarray:
        return array
    if derived.base_of(kind) is not np.ndarray:
        cx.refuse(f"A `{kind.__name__}` cannot be made in compiled code.", "Use a plain array.")
    made = Derived.of(kind, array)
    cx.call(operations.attribute(cx, made, "__array_finalize__"), template)
    return made


def _like(cx: Context, template: Any, result: Any) -> Any:
    if not isinstance(template, Derived):
        return result
    return cx.split(result, lambda x: _made(cx, template.python_type, x, template) if type(x) is Array else x)


def _without_classes(cx: Context, value: Any) -> Any:
    value = cx.usable(value)
    if type(value) in (tuple, List) and any(_among(cx, value)):
        parts = tuple(_without_classes(cx, each) for each in parts_of(value))
        return parts if type(value) is tuple else List(parts)
    return plain(cx, value)


def _among(cx: Context, *values: Any) -> Iterator[Derived]:
    for value in map(cx.usable, values):
        if isinstance(value, DerivedArray):
            yield value
        elif type(value) in (tuple, List):
            yield from _among(cx, *parts_of(value))


def _priority(value: Any) -> float:
    stated = getattr(value.python_type, "__array_priority__", 0) if isinstance(value, Derived) else 0
    return stated if isinstance(stated, (int, float)) else 0


def _call_plainly(cx: Context, function: Any, args: Any, options: dict[str, Any]) -> Any:
    named = {name: _without_classes(cx, each) for name, each in options.items()}
    return cx.call(function, *_without_classes(cx, tuple(args)), **named)


def _call_ufunc(cx: Context, owner: Any, ufunc: np.ufunc, how: str, /, *args: Any, **options: Any) -> Any:
    result = _call_plainly(cx, ufunc if how == "__call__" else getattr(ufunc, how), args, options)
    out = options.get("out") or (args[ufunc.nin :] if how == "__call__" else ()) or None
    outs = out if isinstance(out, tuple) else (out,) * ufunc.nout
    chosen = max(_among(cx, *args), key=_priority, default=None)

    def wrapped(position: int, part: Any) -> Any:
        wrapper, given = chosen if outs[position] is None else outs[position], outs[position]
        if not isinstance(wrapper, Derived):
            return part
        context = (ufunc, (*args[: ufunc.nin], *(outs if out else ())), position) if how == "__call__" else None
        array = given if isinstance(given, Derived) else operands.array_of(part)
        return cx.call(operations.attribute(cx, wrapper, "__array_wrap__"), array, context, False)

    if how == "at":
        return None
    return tuple(map(wrapped, range(ufunc.nout), result)) if ufunc.nout > 1 else wrapped(0, result)


def _call_function(cx: Context, owner: Any, function: Any, classes: Any, args: Any, keywords: Any) -> Any:
    name, options = function.__name__, dicts.entries_of(cx, keywords)
    if (name in _FORGETTING or name in _KEEPING) and options.get("out") is None and "subok" not in options:
        result = _call_plainly(cx, function, args, options)
        return _like(cx, _KEEPING[name](*args), result) if name in _KEEPING else result
    if not inspect.isfunction(function.__wrapped__):
        cx.refuse(f"`{name}` is not supported for a subclass of `ndarray`.", "Use `np.asarray` on it first.")
    return registry.call_source(function, *args, **options)


def view(cx: Context, owner: Any, dtype: Any = None, type: Any = None) -> Any:
    if inspect.isclass(dtype) and issubclass(dtype, np.ndarray):
        dtype, type = None, dtype
    array = cx.call(operations.attribute(cx, plain(cx, owner), "view"), dtype)
    return _made(cx, type or getattr(owner, "python_type", np.ndarray), array, owner)


def _rows(array: Any) -> Iterator[Any]:
    return (array[position] for position in range(len(array)))


def _call_method(name: str, cx: Context, owner: Any, /, *args: Any, **options: Any) -> Any:
    """One of `ndarray`'s own methods."""
    hooks: dict[str, Any] = {"__array_ufunc__": _call_ufunc, "__array_function__": _call_function, "view": view}
    if name in hooks:
        return hooks[name](cx, owner, *args, **options)
    if name in ("__array_finalize__", "__init__"):
        return None
    if name in ("__copy__", "__deepcopy__"):
        return _call_method("copy", cx, owner, "K")
    if name == "__iter__":
        return cx.call(_rows, owner)
    if name == "__array_wrap__":
        return args[0] if args[0] is owner else _like(cx, owner, plain(cx, args[0]))
    if name in _UNARY:
        return cx.call(_UNARY[name], owner)
    if (found := derived.operator_of(name)) and not (args[0] is None or isinstance(args[0], str)):
        ufunc, pair = operators.UFUNCS.get(found[0], np.matmul), (args[0], owner) if found[1] == "r" else (owner, *args)
        return cx.call(ufunc, *pair, **{"out": (owner,)} if found[1] == "i" else {})
    if options.get("out") is not None:
        cx.refuse("`out` is not supported with a subclass of `ndarray`.", "Assign the result instead.")
    result = _call_plainly(cx, Model(functools.partial(derived.call_inherited, name)), (owner, *args), options)
    template = _KEEPING[name](owner, *args) if name == "dot" else owner
    if name in _PLAIN_METHODS or not isinstance(template, Derived):
        return result
    if name in _REDUCING_METHODS and is_number(result):
        return cx.call(operations.attribute(cx, template, "__array_wrap__"), operands.array_of(result))
    return _like(cx, template, result)


def _new(cx: Context, kind: type, /, shape: Any, dtype: Any = float, buffer: Any = None, *, order: Any = None) -> Any:
    if buffer is None:
        return _made(cx, kind, cx.call(np.empty, shape, dtype, order or "C"), None)
    return _made(cx, kind, cx.call(_over, plain(cx, buffer), shape, dtype, order or "C"), None)


def _over(buffer: np.ndarray, shape: Any, dtype: Any, order: Any) -> np.ndarray:
    """An array in the memory of another."""
    if not buffer.flags.forc:
        raise ValueError("ndarray is not contiguous")
    memory = (buffer if buffer.flags.c_contiguous else buffer.T).reshape(-1).view(dtype)
    return memory[: math.prod(shape) if isinstance(shape, tuple) else shape].reshape(shape, order=order)


register_model(np.ndarray.__new__, Model(_new))


@model_finder
def _find(function: Any) -> Model | None:
    if isinstance(function, types.MethodWrapperType) and function == vars(np.ndarray)["shape"].__set__:
        return Model(_set_shape)
    if getattr(function, "__objclass__", None) is not np.ndarray:
        return None
    stage = _get if isinstance(function, types.GetSetDescriptorType) else _call_method
    return None if isinstance(function, types.MethodWrapperType) else Model(functools.partial(stage, function.__name__))
