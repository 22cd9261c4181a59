"""`jacobian` and `hessian` with `sparse=True`."""

import numpy as np
import pytest
from scipy import optimize, sparse
from scipy.sparse.linalg import spsolve

import loopgrad as lg
from loopgrad.autodiff import colouring


def on_reference(f):
    return lg.jit(f, backend="reference")


@pytest.fixture
def plans(monkeypatch):
    """Those that graphs are given."""
    given, ask = [], colouring.Planner.__call__
    monkeypatch.setattr(colouring.Planner, "__call__", lambda *args: given.append(ask(*args)) or given[-1])
    return given


def upwind(u):
    flux = np.zeros(len(u))
    for i in range(1, len(u) - 1):
        flux[i] = u[i] * (u[i - 1] if u[i] > 0 else u[i + 1])
    return flux


def test_the_pattern_follows_the_branches_and_is_kept_while_it_fits(plans):
    jacobian, dense, rng = lg.jacobian(upwind, sparse=True), lg.jacobian(upwind), np.random.default_rng(0)
    for u in (np.zeros(99), np.ones(99), -np.ones(99)):
        assert type(jacobian(u)) is sparse.csr_array
        np.testing.assert_array_equal(jacobian(u).toarray(), dense(u))
    plans.clear()
    u = rng.normal(size=99)
    np.testing.assert_array_equal(jacobian(u).toarray(), dense(u))
    assert [plan.colour_count for plan in plans] == [3]


def test_a_small_slope_in_a_large_argument_is_not_missed():
    def switched(x):
        return x + np.where(x[0] > 0, 1e-20 * x[::-1], 0)

    jacobian, x = lg.jacobian(on_reference(switched), sparse=True), np.array([-1.0, 1.0, 1.0, 1e20])
    assert jacobian(x).nnz == 4
    assert jacobian(abs(x))[0, 3] == 1e-20


def test_a_long_row_takes_one_product(plans):
    def constrained(x):
        return np.append(np.diff(x) ** 2, x @ x)

    def arrow(x):
        return x[0] * np.sum(x**3)

    x = np.linspace(1, 2, 200) ** 2
    for make, f in ((lg.jacobian, constrained), (lg.hessian, arrow)):
        found = make(on_reference(f), sparse=True)(x)
        np.testing.assert_allclose(found.toarray(), make(on_reference(f))(x), rtol=1e-13)
        assert plans[-1].colour_count == 2 and len(plans[-1].long_rows) == 1


def test_an_infinite_slope_stays_in_its_place():
    with np.errstate(divide="ignore"):
        found = lg.jacobian(on_reference(lambda x: np.sqrt(x[:-1]) + x[1:]), sparse=True)(np.array([0.0, 1, 4]))
    np.testing.assert_array_equal(found.toarray(), [[np.inf, 1, 0], [0, 0.5, 1]])


def test_an_infinite_slope_hides_no_new_entry():
    jacobian = lg.jacobian(on_reference(lambda x: np.sqrt(x[:-1]) + np.maximum(x[1:], 2)), sparse=True)
    assert jacobian(np.ones(3)).nnz == 2
    assert jacobian(np.array([0.0, 3, 1]))[0, 1] == 1


def test_several_arguments_give_blocks():
    f, x, y = on_reference(lambda x, y: np.sum(x**2 * y)), np.arange(1.0, 7).reshape(2, 3), np.ones(3)
    for row, dense_row in zip(lg.hessian(f, (0, 1), sparse=True)(x, y), lg.hessian(f, (0, 1))(x, y), strict=True):
        for block, dense in zip(row, dense_row, strict=True):
            np.testing.assert_allclose(block.toarray(), dense.reshape(block.shape))


def bratu(u):
    return np.diff(u, 2, prepend=0.0, append=0.0) * (len(u) + 1) ** 2 + np.exp(u)


def test_scipys_optimisers_take_them():
    start, residuals = np.zeros(12), on_reference(bratu)
    fit = optimize.least_squares(bratu, start, lg.jacobian(residuals, sparse=True), gtol=1e-12)
    assert abs(bratu(fit.x)).max() < 1e-5
    curvature = lg.hessian(on_reference(lambda u, weights: weights @ bratu(u)), sparse=True)
    equations = optimize.NonlinearConstraint(bratu, 0, 0, lg.jacobian(residuals, sparse=True), curvature)
    size = on_reference(lambda u: u @ u)
    derivatives = {"jac": lg.grad(size, backend="reference"), "hess": lg.hessian(size, sparse=True)}
    found = optimize.minimize(size, start, method="trust-constr", constraints=equations, **derivatives)
    np.testing.assert_allclose(found.x, fit.x, atol=1e-5)


def test_newtons_method_in_compiled_code():
    def newton(u, stop):
        for _ in range(6):
            u = u - spsolve(stop(lg.jacobian(bratu, sparse=True)(u)), bratu(u))
        return u

    assert abs(bratu(on_reference(lambda u: newton(u, lg.stop_gradient))(np.zeros(12)))).max() < 1e-10
    with pytest.raises(lg.UnsupportedError, match="has no derivative"):
        lg.grad(lambda u: newton(u, lambda matrix: matrix).sum(), backend="reference")(np.zeros(12))
    with pytest.raises(TypeError, match="one array of real floats"):
        lg.jacobian(lambda u: (u, u), sparse=True)(np.zeros(3))
