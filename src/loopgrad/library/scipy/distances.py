"""The distances between rows that `scipy.spatial.distance` finds, in plain Python that is staged."""

from typing import Any

import numpy as np

from loopgrad.library.numpy.registry import recipe
from loopgrad.library.scipy.callbacks import refuse

ORDERS = {"euclidean": 2, "cityblock": 1, "chebyshev": np.inf}
METRICS = (*ORDERS, "sqeuclidean", "minkowski", "cosine", "correlation")


def _between(a: Any, b: Any, metric: str, p: Any) -> Any:
    """Along the last axis."""
    if metric not in METRICS:
        refuse(f"The metric {metric!r} is not supported.", f"Use one of {', '.join(METRICS)}.")
    if metric == "sqeuclidean":
        return np.sum((a - b) ** 2, axis=-1)
    if metric == "correlation":
        a, b = a - a.mean(-1, keepdims=True), b - b.mean(-1, keepdims=True)
    if metric in ("cosine", "correlation"):
        return 1 - np.sum(a * b, axis=-1) / (np.linalg.norm(a, axis=-1) * np.linalg.norm(b, axis=-1))
    return np.linalg.norm(a - b, ORDERS.get(metric, p), axis=-1)


@recipe("scipy.spatial.distance.cdist")
def cdist(XA: Any, XB: Any, metric: Any = "euclidean", *, p: Any = 2) -> Any:
    a, b = np.asarray(XA, float), np.asarray(XB, float)
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError("XA and XB must be 2-dimensional arrays.")
    if a.shape[1] != b.shape[1]:
        raise ValueError("XA and XB must have the same number of columns")
    return np.ascontiguousarray(_between(a[:, None], b, metric, p))


@recipe("scipy.spatial.distance.pdist")
def pdist(X: Any, metric: Any = "euclidean", *, p: Any = 2) -> Any:
    rows = np.asarray(X, float)
    if rows.ndim != 2:
        raise ValueError("A 2-dimensional array must be passed.")
    first, second = np.triu_indices(len(rows), 1)
    return _between(rows[first], rows[second], metric, p)


@recipe("scipy.spatial._distance_wrap.to_squareform_from_vector_wrap")
def _fill_square(square: Any, pairs: Any, /) -> None:
    first, second = np.triu_indices(len(square), 1)
    square[first, second] = square[second, first] = pairs


@recipe("scipy.spatial._distance_wrap.to_vector_from_squareform_wrap")
def _fill_pairs(square: Any, pairs: Any, /) -> None:
    pairs[:] = square[np.triu_indices(len(square), 1)]


@recipe("scipy.spatial.distance._copy_array_if_base_present")
def _as_it_is(a: Any) -> Any:
    """Only the compiled code needs an array with memory of its own."""
    return a
