"""`grad` and its relatives on users' programs, against closed forms and against differences under CPython."""

import copy
import math
import pickle
import re
from dataclasses import dataclass

import corpora
import numpy as np
import pytest

import loopgrad as lg

WORKLOADS = corpora.modules("workloads")
GRADIENTS = {
    f.__name__: (f, calls) for each in corpora.modules("semantics").values() for f, calls in getattr(each, "GRAD", [])
}


def root(a):
    x = a + 1
    while abs(x * x - a) > 1e-13:
        x = 0.5 * (x + a / x)
    return x


def roots(x):
    return np.array([root(x[0] * x[1]), root(x[1] + x[2])])


def roots_jacobian(x):
    first, second = 0.5 / math.sqrt(x[0] * x[1]), 0.5 / math.sqrt(x[1] + x[2])
    return np.array([[first * x[1], first * x[0], 0.0], [0.0, second, second]])


X = np.array([1.5, 2.0, 0.7])


@pytest.mark.parametrize("name", WORKLOADS)
def test_the_gradient_of_a_workload(name):
    workload = WORKLOADS[name]
    args = workload.inputs("small")
    value, gradients = lg.value_and_grad(workload.run, workload.WRT)(*args)
    corpora.assert_same(value, workload.run(*args), rtol=1e-6)
    for argnum, gradient in zip(workload.WRT, gradients, strict=True):
        corpora.assert_gradient(workload.run, args, argnum, gradient, getattr(workload, "FD_STEP", 1e-6))


@pytest.mark.parametrize("name", GRADIENTS)
def test_the_gradient_of_an_awkward_program(name):
    function, calls = GRADIENTS[name]
    gradient = lg.grad(function, backend="reference")
    for args in calls:
        given = copy.deepcopy(args)
        corpora.assert_gradient(function, args, 0, gradient(*given), step=1e-6)
        corpora.assert_same(given, args, rtol=0)


@dataclass
class Spring:
    stiffness: float
    rest: np.ndarray
    coils: int


def test_a_gradient_has_the_build_of_its_argument(backend):
    def energy(model):
        spring = model["spring"]
        return spring.stiffness * np.sum(spring.rest**2) * spring.coils + sum(each**2 for each in model["masses"])

    model = {"spring": Spring(2.0, np.array([1.0, 3.0], np.float32), 2), "masses": [0.25, 2, 0.75]}
    expected = {"spring": Spring(20.0, np.array([8.0, 24.0], np.float32), 0), "masses": [0.5, 4.0, 1.5]}
    corpora.assert_same(lg.grad(energy, backend=backend)(model), expected)


def test_a_long_ragged_list_gets_a_list(backend):
    def total(arrays):
        return sum(np.sum(each**2) for each in arrays)

    arrays = [np.arange(1.0, n) for n in range(2, 9)]
    corpora.assert_same(lg.grad(total, backend=backend)(arrays), [2 * each for each in arrays])


def test_a_series_gets_a_series():
    series = pytest.importorskip("pandas").Series(X, index=list("abc"))
    assert lg.grad(lambda s: np.sum(s * s), backend="reference")(series).equals(2 * series)


def test_aux_and_several_arguments():
    def f(x, y, *, power):
        return x * y**power, {"seen": x + y}

    assert lg.value_and_grad(f, (1, 0), has_aux=True)(2.0, 3.0, power=2) == ((18.0, {"seen": 5.0}), (12.0, 9.0))
    assert lg.grad(f, -1, has_aux=True)(2.0, 3.0, power=2) == (12.0, {"seen": 5.0})


def test_one_value_in_two_roles_is_not_confused(backend):
    def outer(x):
        return x * lg.grad(lambda y: x * y * y)(x)

    assert lg.grad(outer, backend=backend)(3.0) == 54.0
    np.testing.assert_array_equal(lg.grad(lambda a, b: a @ (2 * b), backend=backend)(X, X), 2 * X)


def test_rows_of_nan_that_are_masked_add_nothing(backend):
    def loss(w, rows):
        return np.sum(np.where(np.isfinite(rows[:, 0]), (rows @ w) ** 2, 0.0))

    gradient, clean = lg.grad(loss, backend=backend), np.random.default_rng(0).random((30, 3))
    dirty = clean.copy()
    dirty[[3, 7], 0] = np.nan
    kept = np.delete(clean, [3, 7], axis=0)
    for rows, used in ((clean, clean), (dirty, kept), (clean, clean)):
        np.testing.assert_allclose(gradient(X, rows), 2 * used.T @ used @ X)


def test_a_gradient_prints_once(capsys):
    def noisy(x):
        for k in range(2):
            print("trip", k)
            x = np.where(x > 0, np.sqrt(x), x)
        return x.sum()

    for limit in (None, 2**16):
        lg.grad(noisy, memory_limit=limit)(np.array([-1.0, 4.0]))
        assert capsys.readouterr().out == "trip 0\ntrip 1\n"


def test_what_is_stopped_has_no_slope(backend):
    def f(x):
        y = x
        for _ in range(3):
            lg.loop_options(back_prop=False)
            y = y * x
        return x * y + x * lg.stop_gradient(x)

    assert lg.grad(f, backend=backend)(2.0) == 18.0


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: lg.grad(roots)(X), TypeError, "returns an array"),
        (lambda: lg.grad(root)(4), TypeError, "only integers"),
        (lambda: lg.grad(root, 1)(4.0), TypeError, "argnums has 1"),
        (lambda: lg.grad(root, has_aux=True)(4.0), TypeError, "a pair"),
        (lambda: lg.grad(root, "x"), TypeError, "argnums"),
        (lambda: lg.grad(root, memory_limit=-1), ValueError, "memory_limit"),
        (lambda: lg.jvp(roots, (X,), (X[:2],)), ValueError, "differ in axis 0"),
        (lambda: lg.jvp(root, (4,), (1.0,)), TypeError, "only integers"),
        (lambda: lg.grad(lambda x: x[3])(X), IndexError, "out of bounds"),
        (lambda: lg.grad(lambda x: x if x > 0 else None)(-1.0), TypeError, "one number"),
        (lambda: lg.jvp(roots, X, X), TypeError, "tuples"),
        (lambda: lg.vmap(lambda a, b: a + b)(X, X[:2]), ValueError, "differ in length"),
        (lambda: lg.vmap(root)(4.0), ValueError, "in_axes"),
        (lambda: lg.vmap(lambda x: x[x > 1])(np.eye(3)), lg.UnsupportedError, "may differ"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(call, error, text):
    with pytest.raises(error, match=text):
        call()


def test_a_pullback_keeps_the_point_that_it_was_made_at():
    point = X.copy()
    value, pullback = lg.vjp(roots, point)
    point[:] = 9.0
    np.testing.assert_allclose(value, roots(X))
    np.testing.assert_allclose([pullback(row)[0] for row in np.eye(2)], roots_jacobian(X))


def test_vjp_and_jvp_within_compiled_code(backend):
    def gauss_newton(x, v):
        _, pullback = lg.vjp(roots, x)
        return pullback(lg.jvp(roots, (x,), (v,))[1])[0]

    expected = roots_jacobian(X).T @ roots_jacobian(X) @ np.cos(X)
    np.testing.assert_allclose(lg.jit(gauss_newton, backend=backend)(X, np.cos(X)), expected)


@pytest.mark.parametrize(("inputs", "outputs"), [(3, 2), (2, 5), (12, 20), (20, 12), (0, 2)])
def test_a_jacobian_of_any_shape(inputs, outputs):
    rng = np.random.default_rng(0)
    jacobian = lg.jacobian(lambda x, matrix: np.sin(matrix @ x))
    for more in (0, 9):
        matrix, x = rng.random((outputs + more, inputs + more)), rng.random(inputs + more)
        np.testing.assert_allclose(jacobian(x, matrix), np.cos(matrix @ x)[:, None] * matrix)


def test_a_hessian_has_a_block_for_each_pair_of_arguments():
    (aa, ax), (xa, xx) = lg.hessian(lambda a, x: root(a) * np.sum(x**3), (0, 1))(4.0, X)
    np.testing.assert_allclose(aa, -np.sum(X**3) / 32)
    np.testing.assert_allclose([ax, xa], [0.75 * X**2] * 2)
    np.testing.assert_allclose(xx, np.diag(12 * X))


def test_the_fourth_derivative_through_a_loop():
    fourth = lg.grad(lg.jacobian(lg.grad(lg.grad(root))), backend="reference")
    assert fourth(4.0) == pytest.approx(-15 / 16 * 4.0**-3.5)


def test_vmap_composes_with_grad_in_both_orders():
    points = np.array([0.01, 4.0, 900.0])
    np.testing.assert_allclose(lg.vmap(lg.grad(root))(points), 0.5 / np.sqrt(points))
    np.testing.assert_allclose(lg.grad(lambda x: np.sum(lg.vmap(root)(x) ** 3))(points), 1.5 * np.sqrt(points))


def test_vmap_takes_axes_for_each_argument():
    table = np.arange(6.0).reshape(2, 3)
    mapped = lg.vmap(lambda column, pair: {"y": column * pair[0] + pair[1], "n": len(column)}, (1, (0, None)))
    corpora.assert_same(mapped(table, (X, 1.0)), {"y": table.T * X[:, None] + 1, "n": np.array([2, 2, 2])})
    np.testing.assert_allclose(lg.vmap(lg.vmap(root))(table + 1), np.sqrt(table + 1))


def test_a_transformed_function_pickles():
    assert pickle.loads(pickle.dumps(lg.vmap(lg.grad(root))))(np.array([4.0])) == pytest.approx(0.25)


def diverging(x):
    for k in range(9):
        x = np.log(x)
        x = x + 0 * k
    return x


def pinched(x):
    for k in range(5):
        x = x + math.sqrt(abs(x - x + k - 3) * x)
    return x


@pytest.mark.parametrize(
    ("function", "text", "line"),
    [(diverging, "forward pass gives NaN.*iteration 2 ", 2), (pinched, "backward pass gives an inf.*iteration 3 ", 2)],
)
def test_debug_nans_names_the_line_and_the_iteration(backend, function, text, line):
    where = f"test_gradient_api.py:{function.__code__.co_firstlineno + line}"
    with pytest.raises(FloatingPointError, match=f"{re.escape(where)}.*{text}"):
        lg.grad(function, debug_nans=True, backend=backend)(2.0)


def test_check_grad_tells_right_from_wrong():
    assert lg.check_grad(roots, X) < 1e-6
    with pytest.raises(AssertionError, match=r"argument 1 \(y\)\['a'\].*stop_gradient"):
        lg.check_grad(lambda x, y: x * y["a"] * lg.stop_gradient(y["a"]), 2.0, {"a": 3.0})
    with pytest.raises(AssertionError, match="jump or a kink"):
        lg.check_grad(lambda x: max(x, 1.0), 1.0)
