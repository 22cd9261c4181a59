import numpy as np
import pytest
import scipy.linalg

from loopgrad import backends, ir, ops, passes


def written_out(function, *arrays):
    graph = passes.scalarize(ir.trace_graph(function, [ir.Type(array.dtype, array.shape) for array in arrays]))
    assert not {op.primitive for op in graph.body.walk()} & {ops.solve, ops.det, ops.cholesky, ops.triangular_solve}
    return backends.compile(graph, "reference")(*arrays)


@pytest.mark.parametrize("n", [1, 2, 3, 4])
def test_tiny_factorisations_agree_with_lapack(n):
    def function(a, b, positive):
        triangles = (ops.triangular_solve(a, b, lower) for lower in (True, False))
        return [*ops.solve(a, b), ops.det(a), *ops.cholesky(positive), *triangles]

    rng = np.random.default_rng(n)
    for _ in range(5):
        a, b = rng.standard_normal((n, n)), rng.standard_normal((n, 2))
        triangles = (scipy.linalg.solve_triangular(a, b, lower=lower) for lower in (True, False))
        expected = [np.linalg.solve(a, b), True, np.linalg.det(a), np.linalg.cholesky(a @ a.T), True, *triangles]
        for found, wanted in zip(written_out(function, a, b, a @ a.T), expected, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-8)


@pytest.mark.parametrize("a", [[[0.0, 1.0], [0.0, 2.0]], [[1.0, 2.0], [2.0, 4.0]], np.zeros((3, 3)), np.ones((4, 4))])
def test_a_singular_matrix_fails_and_has_no_volume(a):
    a = np.array(a)
    assert written_out(lambda a: [ops.solve(a, a)[1], ops.cholesky(a)[1], ops.det(a)], a) == (False, False, 0)


def test_a_tiny_first_entry_is_not_the_pivot():
    a, b = np.array([[1e-20, 1.0], [1.0, 1.0]]), np.array([[1.0], [2.0]])
    np.testing.assert_allclose(written_out(lambda a, b: ops.solve(a, b)[:1], a, b)[0], [[1.0], [1.0]])
