import math

import numpy as np
import pytest

import loopgrad as lg

X = np.array([0.3, -1.2, 0.8])


def hidden(function):
    """The function, where no compiler can see into it, and the list of its calls."""
    calls = []
    return eval("lambda *args: (calls.append(args), function(*args))[1]", locals()), calls


def orbit(x, f):
    while x.sum() < 4.0:
        x = x + 0.5 * f(x) ** 2 + 0.1
    return np.sum(x * x)


def with_rule():
    sine = lg.custom_jvp(lg.external(hidden(np.sin)[0], like=lambda x: x))
    sine.defjvp(lambda primals, tangents: (sine(*primals), np.cos(primals[0]) * tangents[0]))
    return sine


TRANSFORMS = {
    "grad": lambda f, backend: lg.grad(orbit, backend=backend)(X, f),
    "limited": lambda f, backend: lg.grad(orbit, backend=backend, memory_limit=2000)(X, f),
    "jvp": lambda f, backend: lg.jit(lambda x: lg.jvp(lambda x: orbit(x, f), (x,), (x,)), backend=backend)(X),
    "vmap": lambda f, backend: lg.jit(lg.vmap(lg.grad(lambda x: orbit(x, f))), backend=backend)(np.stack([X, -X])),
    "hessian": lambda f, backend: lg.jit(lg.hessian(lambda x: orbit(x, f)), backend=backend)(X),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_rule_and_differences_serve_every_transform(name):
    transform = TRANSFORMS[name]
    expected = np.array(transform(np.sin, "reference"))
    assert np.array(transform(with_rule(), "native")) == pytest.approx(expected)
    differenced = lg.external(hidden(np.sin)[0], like=lambda x: x, finite_differences=True)
    assert np.array(transform(differenced, "reference")) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("backend", ["reference", "native", "dataflow"])
def test_each_call_is_made_once_and_in_order(backend):
    function, calls = hidden(lambda k, x: k * x)
    product = lg.external(function)

    def run(x, n):
        for k in range(n):
            product(0, 1.0)
            x += product(k, x)
        return x

    assert lg.jit(run, backend=backend)(1.0, 3) == 6.0
    assert calls == [(0, 1.0), (0, 1.0), (0, 1.0), (1, 1.0), (0, 1.0), (2, 2.0)]


def test_a_rule_with_branches_calls_the_function_once(backend):
    function, calls = hidden(math.exp)
    capped = lg.custom_jvp(lambda x, cap: min(math.exp(x), cap))

    @capped.defjvp
    def rule(primals, tangents):
        value = lg.external(function)(primals[0])
        return (value, value * tangents[0]) if value < primals[1] else (primals[1], tangents[1])

    slopes = lg.value_and_grad(capped, (0, 1), backend=backend)
    assert (slopes(1.0, 5.0), slopes(2.0, 5.0)) == ((math.e, (math.e, 0.0)), (5.0, (0.0, 1.0)))
    assert len(calls) == 2


def test_results_have_the_build_that_like_gives(backend):
    split = lg.external(
        lambda x, scale: {"n": len(x), "parts": (x * scale, None)}, lambda x, scale: {"parts": (x, None), "n": 0}
    )
    result = lg.jit(lambda x: split(x, scale=2.0), backend=backend)(X)
    assert (result["n"], result["parts"][0].tolist(), result["parts"][1]) == (3, (2 * X).tolist(), None)


@pytest.mark.parametrize(
    ("function", "error", "text"),
    [
        (lambda x: x[:2], ValueError, r"shape \(2,\) where `like` has \(3,\)"),
        (lambda x: x.sum(), ValueError, "with 1 axes"),
        (lambda x: x.astype(np.float32), TypeError, "float32"),
        (lambda x: None, TypeError, "gave None"),
        (lambda x: np.negative(x, out=x), lg.UnsupportedError, "changed an array"),
    ],
)
def test_a_wrong_result_is_an_error(function, error, text):
    wrong = lg.external(function, like=lambda x: x)
    with pytest.raises(error, match=f"test_external.py:.*{text}"):
        lg.jit(lambda x: wrong(x), backend="reference")(X)


def test_an_exception_comes_out_as_it_was_raised(backend):
    error = KeyError("no such sensor")

    @lg.external
    def read(x):
        raise error

    def run(x):
        x[0] = 7.0
        try:
            read(x)
        except LookupError:
            x[1] = 8.0
        return read(x)

    x = X.copy()
    with pytest.raises(KeyError) as raised:
        lg.jit(run, backend=backend)(x)
    assert raised.value is error
    assert x.tolist() == [7.0, 8.0, X[2]]


def test_a_derivative_needs_a_rule_only_where_it_passes_through():
    opaque = lg.external(math.sinh)
    assert lg.grad(lambda x, y: x * opaque(y) if opaque(x) > 0 else x, backend="reference")(1.0, 2.0) == math.sinh(2.0)
    with pytest.raises(lg.UnsupportedError, match=r"test_external.py:\d+.*\n.*custom_jvp"):
        lg.grad(lambda x: opaque(x))(1.0)


def test_an_export_refuses_by_line(tmp_path):
    pytest.importorskip("onnx")
    opaque = lg.external(math.sinh)
    for export, name in ((lg.onnx.export, "f.onnx"), (lg.tf.export, "f.pb")):
        with pytest.raises(lg.UnsupportedError, match=r"test_external.py:\d+.*math.sinh"):
            export(lambda x: opaque(x), (1.0,), tmp_path / name)


def test_a_substitute_is_seen_by_what_was_compiled():
    def slow(x):
        return x + 1

    compiled = lg.jit(lambda x: slow(x) + slow(1.0), backend="reference")
    assert compiled(1.0) == 4.0
    lg.substitute(slow, lambda x: 10 * slow(x))
    assert (compiled(1.0), slow(1.0)) == (40.0, 2.0)
    lg.substitute(slow, slow)
    assert compiled(1.0) == 4.0
