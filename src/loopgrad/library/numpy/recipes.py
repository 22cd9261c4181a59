"""Functions that are clearest as ordinary Python over the rest of NumPy. The host stages their source.

An error or a refusal in one of them names the line of the user's call.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from loopgrad.library.numpy.operands import result
from loopgrad.library.numpy.registry import CALLED_OBJECTS, Implementation, implements, recipe, resolve
from loopgrad.staging.values.dims import Flag
from loopgrad.staging.values.host import current, insist
from loopgrad.staging.values.scalars import number, truth

only_if = Implementation("only_if", lambda ok, why: insist(truth(ok), why, "Write it out as a loop."))


def either(condition: Flag, *ways: Callable[[], Any]) -> Any:
    """What one of two functions of IR values gives, for a result whose type depends on the data."""
    sides = (Implementation("either", lambda way=way: result(way(), None)) for way in ways)
    return current().call(_branch, number(condition), *sides)


def _branch(condition: bool, then: Any, otherwise: Any) -> Any:
    return then() if condition else otherwise()


# NumPy's own Python calls these two, which are in C from 2.6.
@recipe("numpy._core._multiarray_umath._wrapfunc")
def _call_method(owner: Any, name: str, /, *args: Any, **named: Any) -> Any:
    return getattr(owner if hasattr(owner, name) else np.asarray(owner), name)(*args, **named)


@implements("numpy.lib._function_base_impl._unwrap")
def _unwrap(p: Any, discont: Any, period: Any, /, *, signature: Any, axis: Any) -> Any:
    return current().call(resolve("numpy.lib._function_base_impl._unwrap_fallback"), p, discont, period, axis)


@recipe("fromiter")
def fromiter(iter: Any, dtype: Any, count: int = -1) -> Any:
    if count < 0:
        return np.array([np.array(item, dtype) for item in iter], dtype)
    items = np.array([np.array(item, dtype) for _, item in zip(range(count), iter, strict=False)], dtype)
    if len(items) < count:
        raise ValueError(f"iterator too short: Expected {count} but iterator had only {len(items)} items.")
    return items


def unique_rows(ar: Any, axis: int, wanted: tuple[bool, bool, bool]) -> Any:
    """`np.unique` along an axis. `wanted` tells whether with the first places, the labels and the counts."""
    rows = np.moveaxis(ar, axis, 0)
    rows = rows.reshape(len(rows), math.prod(rows.shape[1:]))
    order = np.arange(len(rows))
    for column in rows.T[::-1]:
        order = order[np.argsort(column[order], kind="stable")]
    is_first = np.ones(len(rows), bool)
    is_first[1:] = np.any(rows[order[1:]] != rows[order[:-1]], axis=1)
    labels = np.zeros_like(order)
    labels[order] = np.cumsum(is_first) - 1
    results: tuple[Any, ...] = (np.take(ar, order[is_first], axis),)
    for is_wanted, extra in zip(wanted, (order[is_first], labels, np.bincount(labels)), strict=True):
        if is_wanted:
            results = (*results, extra)
    return results if len(results) > 1 else results[0]


@recipe("apply_along_axis")
def apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    rows = np.moveaxis(arr, axis, -1)
    if math.prod(rows.shape[:-1]) == 0:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    results = np.array([np.array(func1d(rows[index], *args, **kwargs)) for index in np.ndindex(rows.shape[:-1])])
    added, first = results.ndim - 1, axis % rows.ndim
    results = results.reshape(rows.shape[:-1] + results.shape[1:])
    return np.moveaxis(results, tuple(range(-added, 0)), tuple(range(first, first + added)))


@recipe("vectorize")
def vectorize(pyfunc: Any, otypes: Any = None, *, excluded: Any = None, cache: bool = False) -> Any:
    return lambda *args, **named: _for_each_element(pyfunc, otypes, excluded or (), args, named)


def _for_each_element(function: Any, otypes: Any, excluded: Any, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
    given = dict(enumerate(args)) | named
    shape = np.broadcast_shapes(*[np.shape(x) for key, x in given.items() if key not in excluded])
    given = {key: x if key in excluded else np.broadcast_to(x, shape) for key, x in given.items()}

    def at(i: int) -> Any:
        items = {key: x if key in excluded else x.item(i) for key, x in given.items()}
        return function(*[items[k] for k in range(len(args))], **{key: items[key] for key in named})

    results = [at(i) for i in range(math.prod(shape))]
    only_if(otypes is not None or len(results) > 0, "A vectorized function of no elements needs `otypes`.")
    if len(otypes) == 1 if otypes is not None else not isinstance(results[0], tuple):
        return _gathered(results, otypes and otypes[0], shape)
    outputs = range(len(results[0] if otypes is None else otypes))
    return tuple([_gathered([each[k] for each in results], otypes and otypes[k], shape) for k in outputs])


def _gathered(results: list[Any], dtype: Any, shape: tuple[int, ...]) -> Any:
    made = np.array(results, dtype)
    # NumPy takes the dtype from the first result.
    typed = dtype is not None or isinstance(results[0], _types_of(made.dtype.kind))
    only_if(made.ndim == 1 and typed, "A vectorized function has to give numbers of one type, for every element.")
    return made.reshape(shape)


def _types_of(kind: str) -> tuple[type, ...]:
    return {"b": (bool, np.bool_), "f": (float, np.floating), "c": (complex, np.complexfloating)}.get(
        kind, (int, np.integer)
    )


def _call_vectorized(vectorized: np.vectorize, /, *args: Any, **named: Any) -> Any:
    insist(vectorized.signature is None, "`np.vectorize` is not supported with `signature`.", "Write it out as a loop.")
    otypes, excluded = vectorized.otypes and tuple(vectorized.otypes), tuple(vectorized.excluded)
    function = current().call(getattr, vectorized, "pyfunc")
    return current().call(current().call(vectorize, function, otypes, excluded=excluded), *args, **named)


CALLED_OBJECTS[np.vectorize] = Implementation("numpy.vectorize", _call_vectorized)


@recipe("trim_zeros")
def trim_zeros(filt: Any, trim: str = "fb") -> Any:
    is_vector = isinstance(filt, np.ndarray) and filt.ndim == 1
    only_if(is_vector and trim in ("fb", "f", "b"), "`np.trim_zeros` takes an array of rank 1, and 'f', 'b' or 'fb'.")
    kept = np.flatnonzero(filt)
    start, stop = 0, 0
    if len(kept):
        start, stop = int(kept[0]) if "f" in trim else 0, int(kept[-1]) + 1 if "b" in trim else len(filt)
    return filt[start:stop]


@recipe("matvec")
def matvec(x1: Any, x2: Any, /) -> Any:
    return (x1 @ np.asarray(x2)[..., None])[..., 0].copy()


@recipe("vecmat")
def vecmat(x1: Any, x2: Any, /) -> Any:
    return (np.conjugate(x1)[..., None, :] @ x2)[..., 0, :].copy()


def _bit_shifts(bitorder: str) -> Any:
    if bitorder not in ("big", "little"):
        raise ValueError("'order' must be either 'little' or 'big'")
    return np.arange(8, dtype=np.uint8)[:: -1 if bitorder == "big" else 1]


@recipe("packbits")
def packbits(a: Any, /, axis: int | None = None, bitorder: str = "big") -> Any:
    bits = np.bitwise_or(np.ravel(a) if axis is None else np.moveaxis(a, axis, -1), False) != 0
    padded = np.zeros((*bits.shape[:-1], (bits.shape[-1] + 7) // 8 * 8), np.uint8)
    padded[..., : bits.shape[-1]] = bits
    packed: Any = np.sum(padded.reshape(*bits.shape[:-1], -1, 8) << _bit_shifts(bitorder), -1, np.uint8)
    return packed if axis is None else np.moveaxis(packed, -1, axis).copy()


@recipe("unpackbits")
def unpackbits(a: Any, /, axis: int | None = None, *, bitorder: str = "big") -> Any:
    if a.dtype != np.uint8:
        raise TypeError("Expected an input array of unsigned byte data type")
    packed = np.ravel(a) if axis is None else np.moveaxis(a, axis, -1)
    bits = (packed[..., None] >> _bit_shifts(bitorder) & 1).reshape(*packed.shape[:-1], 8 * packed.shape[-1])
    return bits if axis is None else np.moveaxis(bits, -1, axis).copy()
