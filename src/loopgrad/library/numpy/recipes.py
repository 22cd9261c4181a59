"""Functions that are clearest as ordinary Python over the rest of NumPy. The host stages their source.

An error or a refusal in one of them names the line of the user's call.
"""

import math
from typing import Any

import numpy as np

from loopgrad.library.numpy.registry import CALLED_OBJECTS, Implementation, recipe
from loopgrad.staging.values.host import current, insist
from loopgrad.staging.values.scalars import truth

only_if = Implementation("only_if", lambda ok, why: insist(truth(ok), why, "Write it out as a loop."))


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


def _finite_copy(a: Any, check_finite: bool, other: Any = 0.0) -> Any:
    given = np.asarray(a)
    if check_finite and not np.all(np.isfinite(given)):
        raise ValueError("array must not contain infs or NaNs")
    return np.array(given, np.result_type(given, other, 0.0))


def _pivot_among(column: Any) -> int:
    """LAPACK's choice, which measures a complex number by the sum of its parts."""
    return int(np.argmax(np.abs(column.real) + np.abs(column.imag)))


def _swap(rows: Any, i: int, j: int) -> None:
    if i != j:
        rows[i], rows[j] = rows[j].copy(), rows[i].copy()


@recipe("scipy.linalg.lu_factor")
def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    lu = np.asfortranarray(_finite_copy(a, check_finite))
    rows, columns = lu.shape
    pivots = np.zeros(min(rows, columns), np.int32)
    for k in range(len(pivots)):
        pivots[k] = k + _pivot_among(lu[k:, k])
        _swap(lu, k, int(pivots[k]))
        if lu[k, k] != 0:
            lu[k + 1 :, k] /= lu[k, k]
        lu[k + 1 :, k + 1 :] -= np.outer(lu[k + 1 :, k], lu[k, k + 1 :])
    return lu, pivots


@recipe("scipy.linalg.lu_solve")
def lu_solve(lu_and_piv: Any, b: Any, *, overwrite_b: bool = False, check_finite: bool = True) -> Any:
    lu, pivots = lu_and_piv
    x = np.asfortranarray(_finite_copy(b, check_finite, lu))
    if len(lu) != len(x):
        raise ValueError(f"Shapes of lu {lu.shape} and b {x.shape} are incompatible")
    for k in range(len(x)):
        _swap(x, k, int(pivots[k]))
        x[k] -= lu[k, :k] @ x[:k]
    for k in range(len(x) - 1, -1, -1):
        x[k] = (x[k] - lu[k, k + 1 :] @ x[k + 1 :]) / lu[k, k]
    return x


@recipe("scipy.linalg.solve_banded")
def solve_banded(l_and_u: Any, ab: Any, b: Any, *, check_finite: bool = True) -> Any:
    """Elimination with partial pivoting. Row `i` of `band` holds the matrix's columns from `i - below` on."""
    below, above = l_and_u
    diagonals = _finite_copy(ab, check_finite, np.asarray(b))
    x, reach = np.asfortranarray(_finite_copy(b, check_finite, diagonals)), below + above + 1
    if diagonals.shape != (reach, len(x)):
        raise ValueError("the shapes of ab and b do not agree with the numbers of diagonals")
    n = len(x)
    band = np.zeros((n, below + reach), x.dtype)
    for i in range(n):
        for j in range(max(i - below, 0), min(i + above + 1, n)):
            band[i, j - i + below] = diagonals[above + i - j, j]
    for k in range(n):
        _eliminate(band, x, k, below, reach)
    for k in range(n - 1, -1, -1):
        for j in range(1, min(reach, n - k)):
            x[k] -= band[k, below + j] * x[k + j]
        x[k] /= band[k, below]
    return x


def _eliminate(band: Any, x: Any, k: int, below: int, reach: int) -> None:
    rows, best = min(below + 1, len(x) - k), 0
    for d in range(1, rows):
        if abs(band[k + d, below - d]) > abs(band[k + best, below - best]):
            best = d
    for j in range(below, below + reach):
        band[k, j], band[k + best, j - best] = band[k + best, j - best], band[k, j]
    _swap(x, k, k + best)
    if band[k, below] == 0:
        raise np.linalg.LinAlgError("singular matrix")
    for d in range(1, rows):
        factor = band[k + d, below - d] / band[k, below]
        x[k + d] -= factor * x[k]
        for j in range(below + 1, below + reach):
            band[k + d, j - d] -= factor * band[k, j]


@recipe("scipy.signal.convolve2d")
def convolve2d(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill") -> Any:
    image, weights = np.asarray(in1), np.asarray(in2)
    paddings: dict[str, Any] = {"fill": "constant", "wrap": "wrap", "symm": "symmetric"}
    if image.ndim != 2 or weights.ndim != 2 or mode not in ("full", "same", "valid") or boundary not in paddings:
        raise ValueError("convolve2d takes two 2-D arrays, a known mode and a known boundary")
    m, n = weights.shape
    if mode == "valid":
        only_if(
            m <= image.shape[0] and n <= image.shape[1], "In 'valid' mode, `convolve2d` takes the larger array first."
        )
    else:
        margins = (
            ((m - 1, m - 1), (n - 1, n - 1)) if mode == "full" else ((m // 2, (m - 1) // 2), (n // 2, (n - 1) // 2))
        )
        image = np.pad(image, margins, paddings[boundary])
    rows, columns = image.shape[0] - m + 1, image.shape[1] - n + 1
    total = np.zeros((rows, columns), np.result_type(image, weights))
    for i in range(m):
        for j in range(n):
            total += weights[m - 1 - i, n - 1 - j] * image[i : i + rows, j : j + columns]
    return total
