"""A new matrix that a loop uses by columns is stored by columns."""

import numpy as np
import pytest

import loopgrad as lg
from loopgrad import passes
from loopgrad.passes.layout import by_columns

A = np.random.default_rng(0).standard_normal((40, 30))


def orthogonalized(a):
    q = np.zeros(a.shape)
    for k in range(a.shape[1]):
        v = a[:, k] - q[:, :k] @ (q[:, :k].T @ a[:, k])
        if k % 7 != 6:
            q[:, k] = v / np.linalg.norm(v)
    return q


def leapfrog(a):
    u = np.ones((40, 50))
    u[:, 1] = a[:, 0]
    for t in range(2, 50):
        u[1:-1, t] = 0.4 * (u[2:, t - 1] + u[:-2, t - 1]) + u[1:-1, t - 1] - u[1:-1, t - 2]
    return u[:, ::2] * u[3, 7]


def also_by_rows(a):
    u = np.ones((40, 40))
    for t in range(1, 40):
        u[:, t] = 0.5 * u[:, t - 1] + 0.1 * u[t] + a[:, 0]
    return u


def with_row_sums(a):
    return (leapfrog(a) ** 2).sum(axis=1)


def given(a):
    for t in range(1, a.shape[1]):
        a[:, t] += 0.5 * a[:, t - 1]
    return a


@pytest.mark.parametrize(
    ("f", "is_turned"),
    [(orthogonalized, True), (leapfrog, True), (also_by_rows, False), (with_row_sums, False), (given, False)],
)
def test_the_layout_does_not_show(f, is_turned):
    assert bool(by_columns(passes.optimize(lg.trace(f, A.copy())).body)) == is_turned
    result = lg.jit(f)(A.copy())
    assert result.flags.c_contiguous
    np.testing.assert_allclose(result, f(A.copy()), atol=1e-12)


@pytest.mark.parametrize("f", [orthogonalized, leapfrog])
def test_nor_does_it_in_a_gradient(f):
    def loss(a):
        return np.sum(np.sin(f(a)))

    np.testing.assert_allclose(lg.grad(loss)(A), lg.grad(loss, backend="reference")(A), atol=1e-10)
