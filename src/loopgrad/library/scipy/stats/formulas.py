"""Stand-ins for the parts of SciPy's distributions that would not compile or differentiate, in plain Python."""

from typing import Any

import numpy as np

from loopgrad.library.numpy.registry import recipe
from loopgrad.library.scipy.callbacks import from_source
from loopgrad.staging.protocol.models import Model
from loopgrad.staging.values.host import need_constant

CONTINUOUS, DISCRETE = "scipy.stats._continuous_distns", "scipy.stats._discrete_distns"
MULTIVARIATE = "scipy.stats._multivariate"
# SciPy takes a covariance for singular if its eigenvalues span more than this.
LEAST_RATIO = 1e6 * float(np.finfo(float).eps)


@recipe(f"{CONTINUOUS}._log_diff")
def _log_of_difference(log_p: Any, log_q: Any) -> Any:
    return log_p + np.log(-np.expm1(log_q - log_p))


@recipe(f"{CONTINUOUS}._log_sum")
def _log_of_sum(log_p: Any, log_q: Any) -> Any:
    return np.logaddexp(log_p, log_q)


@recipe(f"{CONTINUOUS}._log_gauss_mass")
def _log_of_normal_mass(a: Any, b: Any) -> Any:
    """An interval on the right is mirrored, since the lower tail has all its digits."""
    from scipy.special import log_ndtr, ndtr

    low, high = np.where(a > 0, -b, a), np.where(a > 0, -a, b)
    return np.where(high <= 0, _log_of_difference(log_ndtr(high), log_ndtr(low)), np.log1p(-ndtr(low) - ndtr(-high)))


def _log_of_share(part: Any, rest: Any) -> Any:
    return -np.logaddexp(0.0, rest - part)


@recipe(f"{CONTINUOUS}.truncnorm_gen._logcdf")
def _truncated_lower(self: Any, x: Any, a: Any, b: Any) -> Any:
    return _log_of_share(_log_of_normal_mass(a, x), _log_of_normal_mass(x, b))


@recipe(f"{CONTINUOUS}.truncnorm_gen._logsf")
def _truncated_upper(self: Any, x: Any, a: Any, b: Any) -> Any:
    return _log_of_share(_log_of_normal_mass(x, b), _log_of_normal_mass(a, x))


def _hypergeometric_tails(dist: Any, k: Any, *shapes: Any) -> Any:
    """The logarithms of both. SciPy has each call the other, through the checks of the public methods."""
    from scipy.special import logsumexp

    def between(first: Any, last: Any, *each: Any) -> Any:
        return logsumexp(dist._logpmf(np.arange(first, last + 1), *each))

    (first, last), tail = dist._get_support(*shapes), np.vectorize(between, otypes="d")
    return tail(first, np.floor(k), *shapes), tail(np.minimum(np.floor(k) + 1, last), last, *shapes)


@recipe(f"{DISCRETE}.hypergeom_gen._logcdf")
def _hypergeometric_lower(self: Any, k: Any, M: Any, n: Any, N: Any) -> Any:
    return _log_of_share(*_hypergeometric_tails(self, k, M, n, N))


@recipe(f"{DISCRETE}.hypergeom_gen._logsf")
def _hypergeometric_upper(self: Any, k: Any, M: Any, n: Any, N: Any) -> Any:
    return _log_of_share(*_hypergeometric_tails(self, k, M, n, N)[::-1])


_need_constant: Any = Model(lambda cx, value: need_constant(value))


@recipe(f"{MULTIVARIATE}.multivariate_normal_gen._process_quantiles")
def _as_points(self: Any, x: Any, dim: int) -> Any:
    """The rank of the result depends on whether a vector is one point or many."""
    _need_constant(dim == 1)
    return from_source(type(self)._process_quantiles, self, x, dim)


@recipe(f"{MULTIVARIATE}.multivariate_normal_gen.__init__")
def _without_documentation(self: Any, seed: Any = None) -> None:
    """The module stands for the global generator, which then need not be read unless it is drawn from."""
    from scipy._lib._util import check_random_state

    self._random_state = np.random if seed is None else check_random_state(seed)


@recipe(f"{MULTIVARIATE}._PSD.__init__")
def _factorised(self: Any, M: Any, lower: bool = True, allow_singular: bool = True) -> None:
    """Cholesky's factor serves where it exists. Unlike the eigenvectors, it always has a derivative."""
    self._M, self._pinv = np.asarray(M), None
    matrix = np.asarray_chkfinite(self._M if lower else self._M.T)
    variances = np.linalg.eigvalsh(matrix)
    least = LEAST_RATIO * np.abs(variances).max()
    if variances[0] < -least:
        raise ValueError("The input matrix must be symmetric positive semidefinite.")
    if variances[0] > least:
        factor = np.linalg.cholesky(matrix)
        self.U, self.V, self.eps = np.linalg.inv(factor).T.copy(), matrix[:, :0].copy(), 1e3 * least
        self.rank, self.log_pdet = len(matrix), 2 * np.log(np.diag(factor)).sum()
    elif allow_singular:
        from_source(type(self).__init__, self, M, lower=lower)
    else:
        raise np.linalg.LinAlgError("When `allow_singular is False`, the input matrix must be positive definite.")
