"""The distributions of `scipy.stats`, against SciPy itself."""

import numpy as np
import pytest
from scipy import stats

import loopgrad as lg

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:.*only through conditions")

# Each with its whole-number parameters, and then those that have a slope.
CASES = [
    *(("norm", (), ()), ("t", (), (3.5,)), ("gamma", (), (2.2,)), ("beta", (), (2.0, 0.7)), ("cauchy", (), ())),
    *(("lognorm", (), (0.8,)), ("truncnorm", (), (0.3, 2.0)), ("binom", (9,), (0.4,)), ("poisson", (), (3.3,))),
    *(("nbinom", (), (2.5, 0.4)), ("hypergeom", (30, 12, 9), ())),
]
SHARES = np.array([0.1, 0.5, 0.8])


def results(dist, x, q, shapes):
    is_discrete = hasattr(dist, "pmf")
    frozen = dist(*shapes, loc=1) if is_discrete else dist(*shapes, loc=0.1, scale=1.3)
    densities = (frozen.pmf(x), frozen.logpmf(x)) if is_discrete else (frozen.pdf(x), frozen.logpdf(x))
    return *densities, frozen.cdf(x), frozen.logcdf(x), frozen.sf(x), frozen.logsf(x), frozen.ppf(q), frozen.isf(q)


def assert_same(ours, theirs):
    for mine, its in zip(ours, theirs, strict=True):
        assert type(mine) is type(its)
        np.testing.assert_allclose(mine, its, rtol=1e-8, strict=True)


@pytest.mark.parametrize(("name", "counts", "reals"), CASES)
def test_values_inside_and_outside_the_support(name, counts, reals):
    dist, shapes = getattr(stats, name), (*counts, *reals)
    # Between whole numbers SciPy's `hypergeom.logcdf` is not the logarithm of its `cdf`.
    between = 2 if name == "hypergeom" else 1.5
    x, q = np.r_[1 + dist.ppf(SHARES, *shapes), -7, 0.1, between, 20.5, np.nan], np.r_[SHARES, 0, 1, 1.2, np.nan]
    assert_same(lg.jit(results, backend="reference")(dist, x, q, shapes), results(dist, x, q, shapes))


@pytest.mark.parametrize(("name", "counts", "reals"), CASES[:-1])
def test_slopes(name, counts, reals):
    dist = getattr(stats, name)
    x = dist.ppf(SHARES, *counts, *reals) + 1 if hasattr(dist, "pmf") else 0.1 + 1.3 * dist.ppf(SHARES, *reals)

    def total(reals, shift):
        found = results(dist, x if hasattr(dist, "pmf") else x + shift, SHARES + shift, (*counts, *reals))
        return sum((k + 1) * each.sum() for k, each in enumerate(found))

    slopes, in_shift = lg.grad(total, (0, 1), backend="reference")(np.array(reals), 0.0)
    steps = 1e-6 * np.eye(len(reals) + 1)
    expected = [(total(reals + each[1:], each[0]) - total(reals - each[1:], -each[0])) / 2e-6 for each in steps]
    np.testing.assert_allclose([in_shift, *slopes], expected, rtol=1e-5, atol=1e-7)


class Power(stats.rv_continuous):
    def _pdf(self, x, k):
        return (k + 1) * x**k


POWER, PRIORS = Power(a=0, b=1), [stats.norm(0, 1), stats.gamma(2, scale=3)]


def test_a_distribution_of_the_users():
    def run(x, k):
        return POWER.logpdf(x, k), POWER(k).cdf(x), POWER.ppf(x, k)

    assert_same(lg.jit(run, backend="reference")(SHARES, 2.0), run(SHARES, 2.0))


def model(x, scale, rng):
    return [
        *(stats.norm.logpdf(x[:, None], x, scale), stats.gamma.pdf(1.0, [2, -1], scale=scale), stats.norm.cdf(1)),
        *(sum(prior.logpdf(scale) for prior in PRIORS), sum(stats.norm(mean, scale).pdf(x) for mean in x)),
        *(stats.gamma(scale).mean(), stats.t.std(5)),
        *(stats.norm.rvs(x, scale, random_state=rng), stats.t(4).rvs(3, rng), stats.binom.rvs(9, x, random_state=3)),
        # Known arguments must not make these constants.
        np.array([stats.poisson.rvs(30.0) for _ in range(20)]),
    ]


def test_a_model_in_native_code():
    outcomes = []
    for function in (lg.jit(model), model):
        np.random.seed(1)
        rng = np.random.default_rng(0)
        outcomes.append([*function(SHARES, 2.0, rng), rng.random(), np.random.rand()])
    assert_same(*outcomes)


def test_frozen_distributions_from_outside_compile_once():
    compiled = lg.jit(lambda dist: dist.logpdf(1.0), backend="reference")
    for shape in (2.0, 3.0, 4.0):
        assert compiled(stats.gamma(shape)) == pytest.approx(stats.gamma.logpdf(1.0, shape))
    assert len(compiled._entries) == 1


def test_the_multivariate_normal():
    normal, rng = stats.multivariate_normal, np.random.default_rng(0)
    points, root = rng.normal(size=(2, 3, 3))
    mean, cov, flat = SHARES, root @ root.T + np.eye(3), root[:2].T @ root[:2]

    def run(outside, mean, cov, flat):
        singular = normal.logpdf(np.stack([mean + flat[0], points[0]]), mean, flat, allow_singular=True)
        inside = normal(mean, cov)
        return inside.logpdf(points), outside.pdf(points[0]), inside.rvs(2, 5), inside.entropy(), singular

    args = normal(mean, cov), mean, cov, flat
    assert_same(lg.jit(run, backend="reference")(*args), run(*args))
    # Its eigenvalues are all equal.
    slope = lg.grad(lambda variance: normal(mean, variance).logpdf(points[0]), backend="reference")(2.0)
    assert slope == pytest.approx(np.sum((points[0] - mean) ** 2) / 8 - 3 / 4)
    with pytest.raises(np.linalg.LinAlgError):
        lg.jit(lambda cov: normal.pdf(mean, mean, cov), backend="reference")(flat)
