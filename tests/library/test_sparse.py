"""`scipy.sparse` beside SciPy itself: results with their classes and patterns, errors, and derivatives."""

import copy
import warnings

import numpy as np
import pytest
import scipy
from scipy import sparse
from scipy.sparse import csgraph, linalg

import loopgrad as lg
from loopgrad import ops, passes
from loopgrad.arrays.sparse import systems
from loopgrad.codegen import runtime

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")

RNG = np.random.default_rng(0)
REGULAR = RNG.normal(size=(9, 9)) * (RNG.random((9, 9)) < 0.4) + 4 * np.eye(9)
OTHER = RNG.normal(size=(9, 9)) * (RNG.random((9, 9)) < 0.3)
X, PICKS = np.linspace(-1, 2, 9), np.array([3, 0, 5, 3])


def assert_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, tuple | list):
        for position, (each, wanted) in enumerate(zip(found, expected, strict=True)):
            try:
                assert_same(each, wanted)
            except AssertionError as error:
                raise AssertionError(f"at position {position}") from error
    elif sparse.issparse(expected):
        assert found.nnz == expected.nnz
        assert_same(found.toarray(), expected.toarray())
    else:
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-9, strict=True)


def assert_like_scipy(f, *args, backend="reference"):
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    assert_same(lg.jit(f, backend=backend)(*ours), f(*theirs))
    assert_same(ours, theirs)


def slopes_by_differences(f, x):
    steps = 1e-6 * np.eye(len(x))
    return np.array([(f(x + step) - f(x - step)) / 2e-6 for step in steps]).T


def arithmetic(a, b, x):
    block, again = np.outer(x, x[:2]), (a - b + b).tocsr()
    return [
        (a + b, a - a, a * b, a @ b, 2 * a, a / 3, -a, abs(a), a.T, a**2, sum([a, b]), a + b.toarray(), x - a),
        (a @ x, x @ a, a * x, x * a, a @ block, block.T @ a, a.dot(x), a.multiply(x[:, None]), a / x),
        (a.power(2), a > 0.5, a != b, a.maximum(b), a.minimum(0), a.astype(np.float32), (a * 1j).conj(), a.copy()),
        (a.sum(), a.sum(0), a.mean(axis=1), a.diagonal(-2), a.trace(), a.count_nonzero(), linalg.norm(a)),
        (a.todense(), a.tocsr(), a.tocsc(), a.tocoo(), a.tolil(), a.reshape(3, -1), sparse.find(a), a.nnz, a.shape),
        (again.nnz, again.indptr.sum(), again.data.sum(), again.max(), again.min(axis=0), sparse.issparse(a)),
        (np.linalg.solve(a.todense(), b.sum(1)), np.linalg.eigh(a.todense())[0], np.sort(a.sum(0))),
        (np.asarray(a.sum(1)).ravel(), a.multiply(1 / a.sum(1)), np.sqrt(abs(a).sum(0)), np.ravel(a.sum(1))),
        (sparse.kron(a, b, "csr"), sparse.kronsum(a, b), sparse.hstack([a, b]), sparse.bmat([[a, None], [b, a]])),
        (sparse.block_diag([a, b]), sparse.tril(a), sparse.triu(a, 1), csgraph.laplacian(a).toarray()),
    ]


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array, sparse.dia_matrix])
def test_operations_give_what_scipy_gives(kind):
    assert_like_scipy(arithmetic, kind(REGULAR), kind(OTHER), X)


def parts(a, x, i):
    return [
        (a[1, 2], a[-1, -1], a[2], a[:, 3], a[1:5, 2:], a[::-1, ::2], a[i], a[:, i], a[i, :][:, i]),
        (a[i, i], a[np.ix_(i, i)], a[i, 2], a[x > 0], a[:, x > 0], a[2] @ x, sum(row.sum() for row in a)),
    ]


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix, sparse.lil_matrix])
def test_indexing(kind):
    if kind is sparse.csr_array and np.lib.NumpyVersion(scipy.__version__) < "1.15.0":
        pytest.skip("this SciPy cannot take one row of a sparse array")
    assert_like_scipy(parts, kind(REGULAR), X, PICKS)


def test_building():
    def built(x, i):
        return [
            (sparse.diags([x[1:], x, x[1:]], [-1, 0, 1]), sparse.diags([1.0, -2, 1], [-1, 0, 1], (7, 9), "csr")),
            (sparse.diags_array(x, offsets=2), sparse.spdiags([x, x], [0, 1], 9, 9), sparse.eye(4, 6, 1, format="csc")),
            (sparse.csr_matrix((x[:4], (i, i[::-1]))), sparse.coo_array((x[:4], (i, i)), shape=(9, 9))),
            (sparse.csc_array((x[:4], i, [0, 1, 4])), sparse.csr_matrix(np.outer(x, i)), sparse.dok_array((3, 4))),
        ]

    assert_like_scipy(built, X, PICKS)


def test_native_products_with_patterns_from_the_data():
    def products(a, x, i):
        squared = (a @ a.T + sparse.coo_array((x[:4], (i, i)), shape=a.shape)).tocsc()
        return squared[i][:, 1:], squared @ x, a @ np.outer(x, x), (a - a) @ (1 / (0 * x)), (a @ a).indices

    with np.errstate(divide="ignore"):
        assert_like_scipy(products, sparse.csr_array(REGULAR), X, PICKS, backend="native")


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.lil_array])
def test_changes_reach_the_callers_matrix(kind):
    def change(a, x, i):
        for k in i:
            a[k, k - 1] += x[k]
        a *= 2.0
        b = a.copy()
        b[0, 1:4] = x[:3]
        b[np.ix_(i[:2], i[:2])] += np.eye(2)
        b.setdiag(x, -1)
        return a.nnz, b.toarray()

    assert_like_scipy(change, kind(REGULAR), X + 5, PICKS)


def test_a_matrix_shares_its_data_as_in_scipy():
    def share(a, x):
        flipped, made = a.T, sparse.csr_array((x, np.arange(9), np.arange(10)))
        a.data[::2] = 0.0
        x += 1.0
        kept = a.copy()
        kept.eliminate_zeros()
        return flipped @ x, made @ x, kept

    assert_like_scipy(share, sparse.csr_array(REGULAR), X)


def test_matrices_in_loops_and_lists():
    def walk(a, b, steps):
        powers = []
        for _ in range(steps):
            a = a @ b + b
            powers.append(a)
        return a, sum(each.sum() for each in powers)

    assert_like_scipy(walk, sparse.csr_array(REGULAR), sparse.csr_array(OTHER), 3)


def test_an_entry_that_happens_to_be_zero_keeps_its_slope():
    def energy(p):
        table = sparse.lil_matrix((9, 9))
        for k in range(8):
            table[k, k + 1] += p[k]
        matrix = sparse.csr_array(REGULAR) + p[0] * sparse.csr_array(OTHER) + sparse.diags(p) @ table.tocsr() + table
        return X @ linalg.spsolve(matrix.tocsc(), X) + matrix.nnz * 0.0

    zero = np.zeros(9)
    np.testing.assert_allclose(lg.grad(energy, backend="reference")(zero), slopes_by_differences(energy, zero), 1e-6)


def test_a_zero_that_the_program_drops_keeps_its_slopes(backend):
    def energy(p):
        matrix = sparse.csr_array(np.diag(p) + p[0] * p[1] * OTHER) + sparse.eye(9, k=1) * p[2]
        matrix.eliminate_zeros()
        return X @ ((matrix.multiply(matrix) + matrix) @ X)

    zero, gradient = np.zeros(9), lg.grad(energy, backend=backend)
    np.testing.assert_allclose(gradient(zero), slopes_by_differences(energy, zero), atol=1e-8)
    if backend == "reference":
        second = lg.hessian(lg.jit(energy, backend=backend))(zero)
        np.testing.assert_allclose(second, slopes_by_differences(gradient, zero), atol=1e-6)


def test_zeros_without_slopes_do_not_breed():
    def spread(p, steps):
        matrix = sparse.csr_array(np.outer(p, p) * np.eye(len(p)))
        for _ in range(steps):
            matrix = matrix @ matrix + sparse.eye(len(p), k=1) - sparse.eye(len(p), k=1)
        return matrix.sum()

    gradient, used = lg.grad(spread), []
    gradient(np.ones(400), 1)
    for steps in (4, 8):
        before = runtime.counters().bytes
        assert gradient(np.ones(400), steps)[0] == 2 ** (steps + 1)
        used.append(runtime.counters().bytes - before)
    assert used[1] < 2 * used[0]


def test_native_derivatives_of_products():
    def loss(p, a):
        scaled = sparse.csr_array((p, a.indices, a.indptr))
        return np.sin((scaled @ scaled.T) @ (scaled @ X) / 50).sum()

    a = sparse.csr_array(REGULAR)
    np.testing.assert_allclose(lg.grad(loss)(a.data, a), slopes_by_differences(lambda p: loss(p, a), a.data), 1e-5)


def test_the_gradient_by_a_matrix_has_its_pattern():
    a = sparse.csc_matrix(REGULAR)
    slopes = lg.grad(lambda a: X @ (a @ X), backend="reference")(a)
    assert_same(slopes.toarray(), np.outer(X, X) * (REGULAR != 0))
    assert type(slopes) is type(a) and np.array_equal(slopes.indices, a.indices)


def grid(size, drift=0.0):
    line = sparse.diags([-1 - drift, 2.0, -1 + drift], [-1, 0, 1], (size, size))
    return sparse.csc_array(sparse.kronsum(line, line))


def birth_and_death(size):
    rates = sparse.diags([1.0, 1.2], [-1, 1], (size, size))
    return (rates - sparse.diags(rates.sum(axis=0).A1)).tocsr()


@lg.jit
def both_ways(a, b):
    factors = linalg.splu(a)
    return factors.solve(b), factors.solve(b, "T")


SYSTEMS = {
    "definite": lambda: grid(70),
    "unsymmetric": lambda: grid(70, 0.5),
    "band": lambda: sparse.diags([-1.0, 3, -1], [-1, 0, 1], (50, 50)),
    "arrow": lambda: sparse.bmat([[grid(30), np.full((900, 1), 1e-3)], [np.full((1, 900), 1e-3), [[1.0]]]]),
    "dense": lambda: np.eye(75) + RNG.normal(size=(75, 75)) / 30,
    "apart": lambda: sparse.block_diag([grid(5), sparse.eye(3), grid(4, 0.1)]),
    "saddle": lambda: sparse.bmat([[None, sparse.eye(4, 16)], [sparse.eye(16, 4), grid(4)]]),
    "growing": lambda: sparse.vstack([birth_and_death(300)[:-1], np.ones((1, 300))]),
    "small pivot": lambda: np.array([[1e-13, 1, 0], [1, 1, 1], [0, 1, 3]]),
}


@pytest.mark.parametrize("name", SYSTEMS)
def test_native_factors_solve_as_superlus_do(name, monkeypatch):
    a, asked = sparse.csc_array(SYSTEMS[name]()), []
    b, superlu = RNG.normal(size=(a.shape[0], 2)), systems._superlu
    monkeypatch.setattr(systems, "_superlu", lambda *given: asked.append(1) or superlu(*given))
    np.testing.assert_allclose(both_ways(a, b), both_ways.__wrapped__(a, b), rtol=1e-9, atol=1e-10)
    assert bool(asked) == (name in ("saddle", "growing", "small pivot"))


def test_complex_factors():
    a = sparse.csc_array(grid(9, 0.2) + 1j * sparse.eye(81))
    assert_like_scipy(lambda a, b: linalg.splu(a).solve(b, "H"), a, np.arange(81.0), backend="native")


def test_complex_gmres():
    assert_like_scipy(lambda a, b: linalg.gmres(a, b, rtol=1e-12), sparse.csr_array(REGULAR + 1j * OTHER), X + 0j)


def test_threads_change_no_bit(threads):
    solve, a, b = lg.jit(lambda a, b: a @ linalg.spsolve(a, b)), grid(70), RNG.normal(size=4900)
    found = []
    for count in (1, 3):
        threads(count)
        found.append(solve(a, b))
    np.testing.assert_array_equal(*found)


def implicit_steps(conductivity, u):
    for _ in range(20):
        stiffness = sparse.diags([-conductivity[1:], 2 * conductivity, -conductivity[:-1]], [-1, 0, 1])
        u = linalg.spsolve((sparse.eye(len(u)) + 0.1 * stiffness).tocsc(), u)
    return u @ u


def test_a_gradient_factorises_an_unchanging_matrix_once():
    graph = passes.optimize(lg.trace(lg.grad(implicit_steps), X + 2, X))
    (factorisation,) = (op for op in graph.body.walk() if op.primitive is ops.sparse.sparse_lu)
    assert factorisation in graph.body.ops
    expected = slopes_by_differences(lambda k: implicit_steps(k, X), X + 2)
    np.testing.assert_allclose(lg.grad(implicit_steps)(X + 2, X), expected, rtol=1e-6)


def incomplete(a):
    return linalg.LinearOperator(a.shape, linalg.spilu(a.tocsc(), drop_tol=0.1).solve)


OUTSIDE = linalg.splu(sparse.csc_array(REGULAR))
SOLVERS = {
    "spsolve": linalg.spsolve,
    "cg": lambda a, b: linalg.cg(a.T @ a, a.T @ b, rtol=1e-13)[0],
    "gmres": lambda a, b: linalg.gmres(a, b, rtol=1e-13, M=sparse.diags(1 / a.diagonal()))[0],
    "incomplete": lambda a, b: linalg.bicgstab(a, b, rtol=1e-13, M=incomplete(a))[0],
    "triangular": lambda a, b: linalg.spsolve_triangular(sparse.tril(a, format="csr"), b),
    "from outside": lambda a, b: OUTSIDE.solve(a @ b) + OUTSIDE.solve(b, "T"),
    "expm_multiply": linalg.expm_multiply,
}


@pytest.mark.parametrize("name", SOLVERS)
def test_derivatives_of_solutions(name):
    base, solve = sparse.csr_array(REGULAR), SOLVERS[name]

    def loss(p):
        return np.sin(solve(base + sparse.diags(p[1:], 1) / 4, p * p + 1) / 30).sum()

    value, slopes = lg.value_and_grad(loss, backend="reference")(X)
    assert value == pytest.approx(loss(X), rel=1e-9)
    np.testing.assert_allclose(slopes, slopes_by_differences(loss, X), rtol=1e-5, atol=1e-8)
    if name in ("spsolve", "cg"):
        gradient = lg.grad(loss, backend="reference")
        expected = (gradient(X + 1e-5 * X) - gradient(X - 1e-5 * X)) / 2e-5
        np.testing.assert_allclose(lg.jvp(gradient, (X,), (X,))[1], expected, rtol=1e-5, atol=1e-9)


def test_solvers_fail_as_scipys_do():
    singular = sparse.csc_array(np.diag([1.0, 0.0, 2.0]))
    with pytest.warns(linalg.MatrixRankWarning):
        assert np.isnan(lg.jit(lambda a: linalg.spsolve(a, X[:3]), backend="reference")(singular)).all()
    with pytest.raises(RuntimeError, match="exactly singular"):
        lg.jit(lambda a: linalg.splu(a).solve(X[:3]), backend="reference")(singular)
    with warnings.catch_warnings(action="error"), pytest.raises(sparse.SparseEfficiencyWarning):
        lg.jit(lambda a: linalg.spsolve(a.tocoo(), X), backend="reference")(sparse.csr_array(REGULAR))

    def unconverged(b):
        x, info = linalg.cg(grid(3), b, maxiter=1)
        return x.sum(), info

    slopes, info = lg.grad(unconverged, has_aux=True, backend="reference")(X)
    assert info == 1 and np.isnan(slopes).all()


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda a, i: a[i + 5], IndexError),
        (lambda a, i: a @ i, ValueError),
        (lambda a, i: a + a[1:], ValueError),
        (lambda a, i: a + 1, NotImplementedError),
        (lambda a, i: a.tocoo()[1], TypeError),
        (lambda a, i: sparse.coo_matrix((i, (i, i)), shape=(4, 4)), ValueError),
    ],
)
def test_bad_input_raises_what_scipy_raises(f, error):
    for each in (f, lg.jit(f, backend="reference")):
        with pytest.raises(error):
            each(sparse.csr_matrix(REGULAR), PICKS)


def test_indices_out_of_range_are_never_followed():
    a = sparse.csr_array(REGULAR)
    a.indices[-1] = 10**6
    with pytest.raises(ValueError, match="do not fit"):
        lg.jit(lambda a: a @ X, backend="reference")(a)


@pytest.mark.parametrize("use", [abs, lambda a: a.power(2), lambda a: a.max(), lambda a: a.todok(), lambda a: -a])
def test_duplicates_are_summed_in_place_where_scipy_does_that(use):
    places = np.array([[2, 0, 2, 1], [1, 0, 1, 1]])

    def f(given, x):
        made = sparse.coo_array((x, tuple(places)), shape=(3, 3))
        for _ in range(int(x[0])):
            use(made), use(given)
        return made.nnz, made.data, given.data

    for trips in (0.5, 2.5):
        assert_like_scipy(f, sparse.coo_array((X[:4], places), shape=(3, 3)), np.array([trips, 1.0, 2.0, 3.0]))
