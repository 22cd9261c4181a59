"""The functions that a GPU has no C library for."""

import math

import numpy as np
import pytest
import scipy.special

import loopgrad as lg
from loopgrad.codegen.cuda import driver

RANDOM = np.random.default_rng(0)
EDGES = [0, 5e-324, 1e-310, 1e-20, 0.5, 1, 2, 3, 27, 1000, 709.7, 710.4, 745, 1e9, 1e22, 1.7e308, np.inf, np.nan]
EDGES = np.array([*EDGES, *(-each for each in EDGES)])
SPREAD = RANDOM.choice([-1, 1], 600) * 10 ** np.hstack([RANDOM.uniform(-2, 3, 400), RANDOM.uniform(-300, 300, 200)])
X, Y = (np.hstack([each.ravel(), RANDOM.permutation(SPREAD)]) for each in np.meshgrid(EDGES, EDGES))
NAMES = "exp exp2 expm1 log log2 log10 log1p cbrt sin cos tan sinh cosh arcsin arccos arctan arcsinh arccosh arctanh"
OF_ONE = [*(getattr(np, name) for name in NAMES.split()), scipy.special.erfc]
OF_TWO = [np.power, np.hypot, np.fmod, np.arctan2]


def everything(x, y):
    return [f(x) for f in OF_ONE] + [f(x, y) for f in OF_TWO]


def test_real_functions_at_every_size(gpu):
    with np.errstate(all="ignore"):
        expected = everything(X, Y)
    expected[len(OF_ONE) - 1] = np.vectorize(math.erfc)(X)
    for f, ours, theirs in zip(OF_ONE + OF_TWO, lg.jit(everything, backend="cuda")(X, Y), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=2e-15, atol=2e-323, err_msg=f.__name__)
        assert (np.signbit(ours) == np.signbit(theirs))[theirs == 0].all(), f.__name__


def test_exact_results_and_the_rarer_functions(gpu):
    def f(n, x, z):
        gammas = np.array([math.lgamma(each) for each in x])
        return np.log2(np.exp2(n)), np.log10(10.0 ** abs(n / 3 // 1)), gammas, np.sqrt(z), np.log(z), z**z

    n, x = np.arange(-40.0, 40), RANDOM.uniform(-30, 100, 200)
    z = np.hstack([x[:100] + 1j * x[100:], -4, 1j, 1 + 1e-9j]) / 9
    for position, (ours, theirs) in enumerate(zip(lg.jit(f, backend="cuda")(n, x, z), f(n, x, z), strict=True)):
        np.testing.assert_allclose(ours, theirs, *((0, 0) if position < 2 else (1e-13, 1e-14)))


@pytest.mark.parametrize(("dtype", "suffix"), [(np.float32, b"f32"), (np.float64, b"f64")])
def test_the_ptx_rounds_each_operation_as_it_is_written(simulated, dtype, suffix):
    lg.jit(lambda x: np.sqrt(x * x + x) / x, backend="cuda")(np.ones(100, dtype))
    text = driver.ptx(simulated.writers[-1](driver.TARGET))
    assert all(name + b".rn." + suffix in text for name in (b"mul", b"add", b"sqrt", b"div"))
    assert b"fma" not in text and b"ld.global" in text and b".local" not in text
