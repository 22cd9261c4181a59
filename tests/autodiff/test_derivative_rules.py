"""Each primitive's rule, forwards, backwards and to second order, against central differences."""

import numpy as np
import pytest
import scipy.special
from graph_slopes import assert_slopes, graph_of

from loopgrad import autodiff, backends, ir, ops
from loopgrad.ops import Span

rng = np.random.default_rng(0)


def real(*shape):
    return rng.uniform(0.2, 0.9, shape)[()]


def imaginary(*shape):
    return real(*shape) + 1j * rng.standard_normal(shape)


def positions(*values):
    return ir.constant(np.array(values))


UNARY = """neg absolute sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh tanh
arcsinh arctanh erf erfc gamma lgamma floor""".split()  # noqa: SIM905
BINARY = "add sub mul scale div mod fmod power copysign maximum minimum hypot arctan2".split()  # noqa: SIM905
POSITIVE = real(4, 4) + 4 * np.eye(4)
HERMITIAN = imaginary(3, 3) * 0.3 + np.diag([3.0, 5.0, 8.0])


def spectral(a):
    values, vectors, _ = ops.eigh(a)
    adjoint = ops.transpose(ops.conj(vectors) if a.dtype.kind == "c" else vectors)
    return values, (vectors * ops.broadcast(ops.convert(ops.sin(values), a.dtype), a.shape)) @ adjoint


def singular(complete):
    def parts(a):
        u, values, vh, _ = ops.svd(a, complete)
        leading = Span(0, 1, values.shape[0])
        left, right = ops.read(u, (Span(0, 1, u.shape[0]), leading)), ops.read(vh, (leading,))
        return values, (left * ops.broadcast(ops.convert(ops.sin(values), a.dtype), left.shape)) @ right

    return parts


def null_space(a):
    rest = ops.read(ops.qr(a, True)[0], (Span(0, 1, 4), Span(2, 1, 2)))
    return rest @ ops.transpose(rest)


CASES = {
    **{name: (getattr(ops, name), real(3)) for name in UNARY},
    **{name: (getattr(ops, name), real(3), real(3)) for name in BINARY},
    **{f"{name} of scalars": (getattr(ops, name), real(), real()) for name in BINARY},
    **{f"{name} of a scalar and an array": (getattr(ops, name), real(), real(3)) for name in BINARY},
    **{f"complex {name}": (getattr(ops, name), imaginary(3)) for name in ("real", "imag", "conj", "absolute", "log")},
    **{f"complex {name}": (getattr(ops, name), imaginary(3), imaginary(3)) for name in ("mul", "div", "power")},
    **{f"reduce {kind}": (lambda x, kind=kind: ops.reduce(x, kind, (0, 2)), real(2, 3, 2)) for kind in ("sum", "max")},
    **{
        f"matmul {a} {b}": (ops.matmul, real(*a), real(*b))
        for a, b in [((3,), (3,)), ((2, 3), (3,)), ((3,), (3, 2)), ((2, 3), (3, 4)), ((2, 2, 3), (2, 3, 4))]
    },
    **{f"qr {shape}": (lambda a: ops.qr(a, False), real(*shape)) for shape in [(3, 3), (4, 2), (2, 4)]},
    **{
        f"svd {shape} {complete}": (singular(complete), real(*shape))
        for shape in [(3, 3), (4, 2), (2, 4)]
        for complete in (False, True)
    },
    "arccosh": (ops.arccosh, 1 + real(3)),
    "lgamma below zero": (ops.lgamma, -real(3)),
    "make_complex": (ops.make_complex, real(3), real()),
    "convert": (lambda x, z: (ops.convert(x, complex) * z, ops.convert(z, float)), real(3), imaginary(3)),
    "select": (lambda x, y: ops.select(x > 0.5, x * x, y), real(6), real()),
    "product with zeros": (lambda x: ops.reduce(x, "prod", (1,)), np.array([[2.0, 0.0, 3.0], [0.0, 0.0, 1.5]])),
    "cumsum": (lambda x: ops.cumsum(x, 1), real(2, 3)),
    "transpose": (lambda x: ops.transpose(x, (1, 2, 0)), real(2, 3, 4)),
    "broadcast": (lambda x: ops.broadcast(x, (2, x.shape[0], 4), (1,)), real(3)),
    "pack": (lambda x, y: ops.pack([x, ops.zeros(x.shape), y, x]), real(3), real(3)),
    "concatenate": (lambda x, y: ops.concatenate([x, ops.floor(y), y], 1), real(2, 3), real(2, 1)),
    "read": (lambda x: (ops.read(x, (Span(2, -1, 2), 1)), ops.read(x, (Span(1, 0, 4),))), real(3, 2)),
    "views of views": (
        lambda x: (ops.read(ops.transpose(ops.read(x, (Span(3, -2, 2),)), (2, 0, 1)), (Span(1, 1, 2), 1)), x),
        real(4, 2, 3),
    ),
    "update": (lambda x, y: ops.update(x, (Span(0, 2, 2),), y), real(4), real()),
    "accumulate": (lambda x, y: ops.accumulate(x, (Span(1, 0, 2),), y), real(4), real(2)),
    "gather": (lambda x: ops.gather(x, [positions(0, 2, 0)]), real(3, 2)),
    "scatter": (lambda x, y: ops.scatter(x, [positions(0, 2, 0)], y), real(3, 2), real(3, 2)),
    "scatter_add": (lambda x, y: ops.scatter_add(x, [positions(0, 2, 0)], y), real(3), real(3)),
    "append": (lambda x, y: ops.append(ops.append(x, y), x), real(2, 3), real(3)),
    "truncate": (lambda x: ops.truncate(x, 2), real(4, 2)),
    "solve": (ops.solve, POSITIVE, real(4, 2)),
    "complex solve": (ops.solve, HERMITIAN, imaginary(3, 2)),
    "unit_triangular_solve": (
        lambda a, b: [ops.unit_triangular_solve(a, b, low) for low in (True, False)],
        POSITIVE,
        real(4, 1),
    ),
    "triangular_solve": (lambda a, b: [ops.triangular_solve(a, b, low) for low in (True, False)], POSITIVE, real(4, 2)),
    "det": (ops.det, POSITIVE),
    "det of two rows": (ops.det, real(2, 2)),
    "det of a singular matrix": (ops.det, np.array([[1.0, 2.0, 3.0], [2.0, 4.0, 6.0], [1.0, 0.0, 1.0]])),
    "slogdet": (ops.slogdet, POSITIVE),
    "complex slogdet": (ops.slogdet, HERMITIAN),
    "cholesky": (ops.cholesky, POSITIVE),
    "complex cholesky": (ops.cholesky, HERMITIAN),
    "eigh": (spectral, POSITIVE),
    "complex eigh": (spectral, HERMITIAN),
    "complex qr": (lambda a: ops.qr(a, False), imaginary(4, 3)),
    "complete qr": (null_space, real(4, 2)),
    "complex svd": (singular(False), imaginary(4, 3)),
    "fft": (lambda z: (ops.fft(z, False), ops.fft(z, True)), imaginary(2, 5)),
}


@pytest.mark.parametrize("static", [True, False])
@pytest.mark.parametrize("name", CASES)
def test_a_rule_matches_differences_to_second_order(name, static):
    function, *args = CASES[name]

    def results(*inputs):
        outcome = function(*inputs)
        return [outcome] if isinstance(outcome, ir.Value) else outcome

    assert_slopes(graph_of(results, args, static), args, order=2)


def test_digamma_is_exact_to_rounding():
    x = np.array([-7.3, -0.4, 1e-3, 0.5, 1.0, 3.7, 80.0, 1e9])
    np.testing.assert_allclose(ops.digamma(ir.constant(x)).const, scipy.special.digamma(x), rtol=1e-13)


@pytest.mark.parametrize(
    ("function", "x", "slope"),
    [
        (ops.absolute, 0.0, 0.0),
        (lambda x: ops.hypot(x, 0), 0.0, 0.0),
        (lambda x: ops.maximum(x, 1), 1.0, 0.5),
        (lambda x: ops.select(x > 0, ops.sqrt(x), 3 * x), 0.0, 3.0),
        (lambda x: x**2.5, 0.0, 0.0),
        (lambda x: x**0.3, 0.0, np.inf),
        (lambda x: 0.0**x, 2.0, 0.0),
    ],
)
def test_the_slope_at_a_kink_or_a_pole(function, x, slope):
    gradient = autodiff.gradient(graph_of(lambda value: [function(value)], [x]), [0])
    assert backends.compile(gradient, "reference")(x)[1] == slope
