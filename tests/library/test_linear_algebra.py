"""The routines that native code has for eigenproblems and solves, small and large, with their gradients."""

import numpy as np
import pytest
import scipy.linalg
from corpora import assert_same

import loopgrad as lg

WEIGHTS = np.random.default_rng(5).standard_normal((4, 4))


def factorised(a):
    factors = scipy.linalg.lu_factor(a)
    return (
        np.linalg.eig(a),
        scipy.linalg.eigh(a),
        scipy.linalg.sqrtm(a @ a).astype(complex),
        factors,
        scipy.linalg.lu_solve(factors, a.T),
    )


@pytest.mark.parametrize("twist", [0, 1j])
def test_native_factorisations_have_the_order_and_the_signs_of_the_librarys(twist):
    rng = np.random.default_rng(0)
    compiled = lg.jit(lambda a, n: factorised(a[:n, :n]))
    for order in (3, 45, 1):
        a = rng.standard_normal((order, order)) + twist * rng.standard_normal((order, order)) + 9 * np.eye(order)
        assert_same(compiled(a, order), factorised(a), rtol=1e-8)


def assert_slope(f, a, backend="reference"):
    move, step = np.random.default_rng(1).standard_normal(a.shape), 1e-6
    expected = (f(a + step * move) - f(a - step * move)) / (2 * step)
    assert np.sum(lg.grad(f, backend=backend)(a) * move) == pytest.approx(expected, rel=1e-6)


def spectral_radius(a):
    return np.abs(np.linalg.eigvals(a)).max()


def stationary_share(a):
    values, vectors = np.linalg.eig(a)
    leading = vectors[:, np.argmax(values.real)].real
    return leading[0] / leading.sum()


def functions_of(a):
    found = scipy.linalg.sqrtm(a) + scipy.linalg.logm(a) + scipy.linalg.solve_continuous_lyapunov(a, WEIGHTS)
    return np.sum(WEIGHTS * found)


def test_matrix_functions_have_slopes_where_the_matrix_lacks_eigenvectors(backend):
    assert_slope(functions_of, 2 * np.eye(4) + np.eye(4, k=1), backend)


@pytest.mark.parametrize("f", [spectral_radius, stationary_share])
@pytest.mark.parametrize("a", [abs(WEIGHTS), WEIGHTS @ WEIGHTS.T, np.eye(4) + 1])
def test_eig_has_slopes_whether_its_results_are_real_or_complex(f, a):
    assert_slope(f, a)


def test_eig_has_no_slope_where_the_matrix_lacks_eigenvectors():
    with pytest.raises(lg.UnsupportedError, match="too few eigenvectors"):
        lg.grad(spectral_radius, backend="reference")(np.eye(4) + np.eye(4, k=1))


def test_the_gradient_of_a_solve_factorises_once(backend):
    def compliance(a):
        return np.sum(np.linalg.solve(a, np.arange(12.0)) ** 2)

    a = np.random.default_rng(2).standard_normal((12, 12))
    assert_slope(compliance, a, backend)
    used = [op.primitive.name for op in lg.trace(lg.grad(compliance), a).body.walk()]
    assert (used.count("lu"), used.count("solve")) == (1, 0)


@pytest.mark.parametrize("widths", [(1, 1), (0, 2), (3, 1)])
def test_a_banded_solve_that_exchanges_rows(widths):
    def energy(band):
        return np.sum(scipy.linalg.solve_banded(widths, band, np.cos(band[0])) ** 2)

    band = np.random.default_rng(3).standard_normal((sum(widths) + 1, 7))
    assert lg.jit(energy)(band) == pytest.approx(energy(band))
    assert_slope(energy, band, "native" if widths == (3, 1) else "reference")
