"""The distributions of vectors, in plain Python that is staged."""

import warnings
from typing import Any

import numpy as np

from loopgrad.library.random.samplers import successes
from loopgrad.library.random.streams import LONG, by_numpy, refuse, shape_of
from loopgrad.staging.origins import register_prelude

register_prelude(__name__)


def multivariate_normal(
    rng: Any,
    mean: Any,
    cov: Any,
    size: Any = None,
    check_valid: str = "warn",
    tol: float = 1e-8,
    *,
    method: str = "svd",
) -> Any:
    centre, matrix = np.asarray(mean, float), np.asarray(cov, float)
    if method not in ("svd", "eigh", "cholesky"):
        raise ValueError("method must be one of {'eigh', 'svd', 'cholesky'}")
    if check_valid not in ("warn", "raise", "ignore"):
        raise ValueError("check_valid must equal 'warn', 'raise', or 'ignore'")
    if centre.ndim != 1:
        raise ValueError("mean must be 1 dimensional")
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError("cov must be 2 dimensional and square")
    if len(centre) != len(matrix):
        raise ValueError("mean and cov must have same length")
    normals = rng.standard_normal((*shape_of(size), len(centre)))
    if method == "cholesky":
        return centre + normals @ np.linalg.cholesky(matrix).T
    if method == "eigh":
        variances, axes = np.linalg.eigh(matrix)
        is_valid = not np.any(variances < -tol)
    else:
        left, variances, right = np.linalg.svd(matrix)
        axes = right.T if rng.is_legacy else left
        is_valid = np.allclose((right.T * variances) @ right, matrix, rtol=tol, atol=tol)
    if check_valid != "ignore" and not is_valid:
        if check_valid == "raise":
            raise ValueError("covariance is not symmetric positive-semidefinite.")
        warnings.warn("covariance is not symmetric positive-semidefinite.", RuntimeWarning, stacklevel=1)
    return centre + normals @ (axes * np.sqrt(np.abs(variances))).T


def multinomial(rng: Any, n: Any, pvals: Any, size: Any = None) -> Any:
    """Each count is binomial, given those before it."""
    trials, chances = np.asarray(n).astype(np.int64), np.asarray(pvals, float)
    if chances.ndim == 0 or chances.shape[-1] == 0:
        raise ValueError("pvals must have at least 1 dimension and the last dimension of pvals must be greater than 0.")
    if not np.all((chances >= 0) & (chances <= 1)):
        raise ValueError("pvals < 0, pvals > 1 or pvals contains NaNs")
    if np.any(chances[..., :-1].sum(-1) > 1 + 1e-12):
        raise ValueError("sum(pvals[:-1]) > 1.0")
    if np.any(trials < 0):
        raise ValueError("n < 0")
    shape, kinds = (trials + chances[..., 0]).shape if size is None else shape_of(size), chances.shape[-1]
    totals, rows = np.broadcast_to(trials, shape).ravel(), np.broadcast_to(chances, (*shape, kinds)).reshape(-1, kinds)
    counts = np.zeros(rows.shape, LONG if rng.is_legacy else np.int64)
    for k in range(len(rows)):
        left, share, j = totals[k], np.float64(1.0), 0
        while j < kinds - 1 and left > 0:
            counts[k, j] = count = successes(rng, left, np.fmax(np.fmin(rows[k, j] / share, 1.0), 0.0))
            left, share, j = left - count, share - rows[k, j], j + 1
        counts[k, -1] = left
    return counts.reshape(*shape, kinds)


def dirichlet(rng: Any, alpha: Any, size: Any = None) -> Any:
    weights = np.asarray(alpha, float)
    if weights.ndim != 1:
        raise ValueError("alpha must be 1-dimensional")
    if np.any(weights <= 0 if rng.is_legacy else weights < 0):
        raise ValueError("alpha <= 0" if rng.is_legacy else "alpha < 0")
    if rng.is_legacy or np.any(weights >= 0.1):
        gammas = rng.standard_gamma(weights, (*shape_of(size), len(weights)))
        return gammas * (1 / gammas.sum(-1, keepdims=True))
    # The gammas might all underflow, so a stick is broken instead.
    if np.any(weights == 0):
        refuse("`dirichlet` is not supported with a weight of zero and none above 0.1.", "Leave the zeros out.")
    breaks = rng.beta(weights[:-1], np.cumsum(weights[::-1])[::-1][1:], (*shape_of(size), len(weights) - 1))
    shares = np.ones((*shape_of(size), len(weights)))
    shares[..., 1:] = np.cumprod(1 - breaks, -1)
    shares[..., :-1] *= breaks
    return shares


def multivariate_hypergeometric(
    rng: Any, colors: Any, nsample: int, size: Any = None, method: str = "marginals"
) -> Any:
    like = np.zeros(len(colors), np.int64)
    return by_numpy(rng, "multivariate_hypergeometric", like, size, colors, nsample, method=method)
