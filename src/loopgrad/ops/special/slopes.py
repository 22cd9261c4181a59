"""The slopes of SciPy's special functions, from the identities in NIST's Digital Library of Mathematical Functions.

A function has a slope for each of its last operands, in terms of its result and all its operands. One with several
results has them all together, in terms of its operands alone. Each family takes `f`, which calls a function by name.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from loopgrad import ir
from loopgrad.ir import Value
from loopgrad.ops.effects import stop_gradient
from loopgrad.ops.elementary import ERF_SLOPE, LN2, LN10, cos, cosh, exp, log, log1p, sin, sinh, sqrt
from loopgrad.ops.elementwise import convert, eq, floor, imag, make_complex, maximum, minimum, real, scale, select, sign
from loopgrad.ops.special.elliptic import carlson_d, first_kind_slope, second_kind_slope

Call = Callable[..., Any]
Table = dict[str, Sequence["Call | None"]]
DEGREE, ROOT_TAU = math.pi / 180, math.sqrt(math.tau)
CENTRAL_DIFFERENCE = (4 / 5, -1 / 5, 4 / 105, -1 / 280)
# The slopes of these are not those of an analytic function, or are written for real numbers.
ONLY_REAL = "ive jve yve airye psi rgamma sici shichi fresnel elliprc elliprf elliprg"


def _float(n: Value) -> Value:
    return convert(n, ir.FLOAT)


def _by(factor: Value, z: Value) -> Value:
    """A product with something that may be complex. A factor of zero hides a function of an order that has none."""
    factor = convert(factor, z.dtype)
    return select(eq(factor, 0), scale(factor, z), factor * z)


def _bessel(f: Call) -> Table:
    """A slope is half a signed sum of the neighbouring orders, which has no pole at zero."""

    def between(name: str, below: int, above: int, v: Any, x: Value) -> Value:
        return 0.5 * (below * f(name, v - 1, x) + above * f(name, v + 1, x))

    def ordinary(name: str, below: int, above: int, scaling: Call | None = None) -> Sequence[Call]:
        def slope(y: Value, v: Value, x: Value) -> Value:
            return between(name, below, above, v, x) + (scaling(y, x) if scaling else 0)

        return [slope]

    def spherical(name: str, below: int, above: int) -> Sequence[Call]:
        def slope(y: Value, n: Value, x: Value) -> Value:
            share = _float(n) / _float(2 * n + 1)
            return _by(below * share, f(name, maximum(n - 1, 0), x)) + _by(above * (1 - share), f(name, n + 1, x))

        return [slope]

    def struve(name: str, above: int) -> Sequence[Call]:
        def slope(y: Value, v: Value, x: Value) -> Value:
            return between(name, 1, above, v, x) + (x / 2) ** v * f("rgamma", v + 1.5) * (ERF_SLOPE / 4)

        return [slope]

    signs = {"j": (1, -1), "y": (1, -1), "i": (1, 1), "k": (-1, -1)}
    return {
        **{f"{kind}v": ordinary(f"{kind}v", *pair) for kind, pair in signs.items()},
        **{f"{kind}0": [lambda y, x, kind=kind: signs[kind][1] * f(f"{kind}1", x)] for kind in signs},
        **{f"{kind}1": [lambda y, x, kind=kind: between(f"{kind}v", *signs[kind], 1, x)] for kind in signs},
        **{f"{kind}n": [lambda y, n, x, k=kind: between(f"{k}v", *signs[k], convert(n, ir.INDEX), x)] for kind in "yk"},
        **{name: ordinary(name, 1, -1) for name in ("jve", "yve", "hankel1", "hankel2")},
        **{
            name: spherical(name, *pair)
            for kind, pair in signs.items()
            for name in (f"_spherical_{kind}n", f"_spherical_{kind}n_d")
        },
        "ive": ordinary("ive", 1, 1, lambda y, x: -sign(x) * y),
        "kve": ordinary("kve", -1, -1, lambda y, x: y),
        "hankel1e": ordinary("hankel1e", 1, -1, lambda y, x: -1j * y),
        "hankel2e": ordinary("hankel2e", 1, -1, lambda y, x: 1j * y),
        "i0e": [lambda y, x: f("i1e", x) - sign(x) * y],
        "i1e": [lambda y, x: select(abs(x) < 1, between("ive", 1, 1, 1, x), f("i0e", x) - y / x) - sign(x) * y],
        "k0e": [lambda y, x: y - f("k1e", x)],
        "k1e": [lambda y, x: y - f("k0e", x) - y / x],
        "struve": struve("struve", -1),
        "modstruve": struve("modstruve", 1),
    }


def _airy(f: Call) -> Table:
    def plain(name: str, x: Value) -> Sequence[Value]:
        ai, ai_slope, bi, bi_slope = f(name, x)
        return ai_slope, x * ai, bi_slope, x * bi

    def scaled(x: Value) -> Sequence[Value]:
        rate = sqrt(maximum(x, 0))
        parts = zip(plain("airye", x), f("airye", x), (1, 1, -1, -1), strict=True)
        return [slope + way * rate * y for slope, y, way in parts]

    return {"airy": [functools.partial(plain, "airy")], "airye": [scaled]}


def _elliptic(f: Call) -> Table:
    def delta(phi: Value, m: Value) -> Value:
        return sqrt(1 - m * sin(phi) * sin(phi))

    def jacobi_in_argument(u: Value, m: Value) -> Sequence[Value]:
        sn, cn, dn, _ = f("ellipj", u, m)
        return cn * dn, -sn * dn, -m * sn * cn, dn

    def jacobi_in_parameter(u: Value, m: Value) -> Sequence[Value]:
        sn, cn, dn, amplitude = f("ellipj", u, m)
        turn = -dn * first_kind_slope(amplitude, m)
        return cn * turn, -sn * turn, -sn * (sn / 2 + m * cn * turn) / dn, turn

    def last(k: int, *xyz: Value) -> Value:
        """R_D with one argument moved to the end."""
        return carlson_d(*(sqrt(xyz[k - shift]) for shift in (2, 1, 0)))

    return {
        "ellipk": [lambda y, m: carlson_d(0, 1, sqrt(1 - m)) / 6],
        "ellipkm1": [lambda y, p: carlson_d(0, 1, sqrt(p)) / -6],
        "ellipe": [lambda y, m: carlson_d(0, sqrt(1 - m), 1) / -6],
        "ellipkinc": [lambda y, phi, m: 1 / delta(phi, m), lambda y, phi, m: first_kind_slope(phi, m)],
        "ellipeinc": [lambda y, phi, m: delta(phi, m), lambda y, phi, m: second_kind_slope(phi, m)],
        "ellipj": [jacobi_in_argument, jacobi_in_parameter],
        "elliprf": [lambda y, *xyz, k=k: last(k, *xyz) / -6 for k in range(3)],
        "elliprg": [lambda y, *xyz, k=k: (f("elliprf", *xyz) - xyz[k] * last(k, *xyz) / 3) / 4 for k in range(3)],
        "elliprc": [lambda r, x, y: last(0, x, y, y) / -6, lambda r, x, y: last(1, x, y, y) / -3],
    }


def _in_shape(lower: Call, upper: Call, k: int) -> Call:
    """The slope of a distribution function in a shape parameter, which has no closed form.

    The logarithm of the smaller tail is smooth on the scale of the parameter, or of its root if that is less. So a
    central difference of the eighth order gives ten digits.
    """

    def slope(y: Value, *args: Value) -> Value:
        is_lower, step = lower(*args) < 0.5, stop_gradient(minimum(args[k], sqrt(args[k]))) / 64

        def tail(shift: int) -> Value:
            moved = (*args[:k], args[k] + shift * step, *args[k + 1 :])
            return select(is_lower, lower(*moved), upper(*moved))

        terms = (weight * log(tail(n) / tail(-n)) for n, weight in enumerate(CENTRAL_DIFFERENCE, 1))
        return select(tail(0) < 1e-280, 0, select(is_lower, tail(0), -tail(0)) * sum(terms) / step)

    return slope


def _negated(slopes: Sequence[Any]) -> Sequence[Call | None]:
    return [slope and (lambda *args, slope=slope: -slope(*args)) for slope in slopes]


def _inverse(slopes: Sequence[Any]) -> Sequence[Call | None]:
    """Of the function that gives the last operand from the result."""

    def in_parameter(slope: Call) -> Call:
        return lambda x, *args: -slope(args[-1], *args[:-1], x) * in_result(x, *args)

    def in_result(x: Value, *args: Value) -> Value:
        return 1 / slopes[-1](args[-1], *args[:-1], x)

    return [*(slope and in_parameter(slope) for slope in slopes[:-1]), in_result]


def _distributions(f: Call) -> Table:
    """Where a density is zero only as a power is, it is written as one, which keeps its slope."""

    def gamma_density(y: Value, a: Value, x: Value) -> Value:
        rest = -x - f("gammaln", a)
        return select(eq(x, 0), x ** (a - 1) * exp(rest), exp((a - 1) * log(x) + rest))

    def beta_density(y: Value, a: Value, b: Value, x: Value) -> Value:
        at_ends = x ** (a - 1) * (1 - x) ** (b - 1) / f("beta", a, b)
        return select(eq(x, 0) | eq(x, 1), at_ends, exp((a - 1) * log(x) + (b - 1) * log1p(-x) - f("betaln", a, b)))

    def student_density(y: Value, df: Value, t: Value) -> Value:
        return exp(-(df + 1) / 2 * log1p(t * t / df) - f("betaln", 0.5, df / 2)) / sqrt(df)

    def through_ratio(y: Value, m: Value, n: Value, x: Value) -> Value:
        total = m * x + n
        return beta_density(y, m / 2, n / 2, m * x / total) * m * n / (total * total)

    def successes(y: Value, k: Value, n: Value, p: Value) -> Value:
        count, trials = floor(k), floor(_float(n))
        return select(count < trials, -beta_density(y, count + 1, trials - count, p), 0)

    def tails(name: str) -> tuple[Call, Call]:
        return functools.partial(f, name), functools.partial(f, f"{name}c")

    gamma = [_in_shape(*tails("gammainc"), 0), gamma_density]
    beta = [*(_in_shape(*tails("betainc"), k) for k in (0, 1)), beta_density]
    lower: Table = {
        "gammainc": gamma,
        "betainc": beta,
        "chdtr": [lambda y, v, x, slope=slope: slope(y, v / 2, x / 2) / 2 for slope in gamma],
        "gdtr": [
            lambda y, a, b, x: x * gamma_density(y, b, a * x),
            lambda y, a, b, x: gamma[0](y, b, a * x),
            lambda y, a, b, x: a * gamma_density(y, b, a * x),
        ],
        "pdtr": [lambda y, k, m: -gamma_density(y, floor(k) + 1, m)],
        "bdtr": [successes],
        "nbdtr": [lambda y, k, n, p: beta_density(y, floor(_float(n)), floor(_float(k)) + 1, p)],
        "fdtr": [
            lambda y, m, n, x: beta[0](y, m / 2, n / 2, m * x / (m * x + n)) / 2 + through_ratio(y, m, n, x) * x / m,
            lambda y, m, n, x: beta[1](y, m / 2, n / 2, m * x / (m * x + n)) / 2 - through_ratio(y, m, n, x) * x / n,
            through_ratio,
        ],
    }
    table = {**lower, **{f"{name}c": _negated(slopes) for name, slopes in lower.items()}}
    table["stdtr"] = [_in_shape(tails("stdtr")[0], lambda df, t: f("stdtr", df, -t), 0), student_density]
    inverses = {f"{name}inv": name for name in ("gammainc", "gammaincc", "betainc", "betaincc")}
    inverses |= {"chdtri": "chdtrc", "gdtrix": "gdtr", "fdtri": "fdtr", "stdtrit": "stdtr"}
    return table | {inverse: _inverse(table[name]) for inverse, name in inverses.items()}


def _of_stats(f: Call) -> Table:
    """The private functions that `scipy.stats` calls. A count has no slope, and nor has a discrete quantile."""
    public = _distributions(f)
    beta = public["betainc"]

    def flat(*args: Value) -> float:
        return 0.0

    def point_first(name: str) -> list[Call | None]:
        """The slopes of a function of `(a, b, x)`, for its twin of `(x, a, b)`."""
        in_a, in_b, in_x = public[name]
        return [lambda y, x, a, b, slope=slope: slope(y, a, b, x) for slope in (in_x, in_a, in_b)]

    def binomial(k: Value, n: Value, p: Value) -> Value:
        return select((k >= 0) & (k <= n), f("_binom_pmf", k, n, p), 0)

    def in_beta_shape(y: Value, logarithm: Value, own: Value, other: Value) -> Value:
        return _by(y, logarithm - f("psi", own) + f("psi", own + other))

    binomial_tail = [flat, flat, lambda y, k, n, p: -n * binomial(k, n - 1, p)]
    negative_tail = [flat, *(lambda y, k, n, p, slope=slope: slope(y, n, k + 1, p) for slope in beta[::2])]
    cauchy = [lambda x, q, loc, scale: math.pi * (scale + (x - loc) * (x - loc) / scale), None, None]
    table: Table = {
        "_binom_pmf": [flat, flat, lambda y, k, n, p: n * (binomial(k - 1, n - 1, p) - binomial(k, n - 1, p))],
        "_binom_cdf": binomial_tail,
        "_binom_sf": _negated(binomial_tail),
        "_nbinom_pmf": [
            flat,
            lambda y, k, n, p: in_beta_shape(y, log(p), n, k),
            lambda y, k, n, p: n * y / p - select(k > 0, (n + k - 1) * f("_nbinom_pmf", maximum(k - 1, 0), n, p), 0),
        ],
        "_nbinom_cdf": negative_tail,
        "_nbinom_sf": _negated(negative_tail),
        **{f"_{kind}_{name}": [flat] * 3 for kind in ("binom", "nbinom") for name in ("ppf", "isf")},
        "_beta_pdf": [
            lambda y, x, a, b: y * (_by(a - 1, 1 / x) - _by(b - 1, 1 / (1 - x))),
            lambda y, x, a, b: in_beta_shape(y, log(x), a, b),
            lambda y, x, a, b: in_beta_shape(y, log1p(-x), b, a),
        ],
        "_beta_cdf": point_first("betainc"),
        "_beta_sf": point_first("betaincc"),
        "_beta_ppf": point_first("betaincinv"),
        "_beta_isf": point_first("betainccinv"),
        "_cauchy_ppf": cauchy,
        "_cauchy_isf": _negated(cauchy),
    }
    return table | {f"_{kind}_pdf": table[f"_{kind}_pmf"] for kind in ("binom", "nbinom")}  # SciPy 1.13's names.


def _polynomials(f: Call) -> Table:
    """The slope of each is a multiple of one of a lower degree. Some take a negative degree for a reflected one."""

    def lowered(name: str, factor: Any, n: Value, *rest: Any) -> Value:
        return _by(select(eq(n, 0), 0, ir.as_value(factor, ir.FLOAT)), f(name, n - 1, *rest))

    def legendre(n: Value, x: Value) -> Value:
        return lowered("eval_gegenbauer", 1, maximum(n, -1 - n), 1.5, x)

    def first_kind(n: Value, x: Value) -> Value:
        return lowered("eval_chebyu", _float(abs(n)), abs(n), x)

    def second_kind(n: Value, x: Value) -> Value:
        return lowered("eval_gegenbauer", 2 * _float(sign(n + 1)), abs(n + 1) - 1, 2.0, x)

    def jacobi(y: Value, n: Value, a: Value, b: Value, x: Value) -> Value:
        return lowered("eval_jacobi", (_float(n) + a + b + 1) / 2, n, a + 1, b + 1, x)

    on_interval = {"legendre": legendre, "chebyt": first_kind, "chebyu": second_kind}
    return {
        **{f"eval_{name}": [lambda y, n, x, at=at: at(n, x)] for name, at in on_interval.items()},
        **{f"eval_sh_{name}": [lambda y, n, x, at=at: 2 * at(n, 2 * x - 1)] for name, at in on_interval.items()},
        "eval_chebyc": [lambda y, n, x: first_kind(n, x / 2)],
        "eval_chebys": [lambda y, n, x: second_kind(n, x / 2) / 2],
        "eval_jacobi": [jacobi],
        "eval_sh_jacobi": [lambda y, n, p, q, x: lowered("eval_sh_jacobi", _float(n), n, p + 2, q + 1, x)],
        "eval_gegenbauer": [lambda y, n, a, x: lowered("eval_gegenbauer", 2 * a, n, a + 1, x)],
        "eval_laguerre": [lambda y, n, x: lowered("eval_genlaguerre", -1, n, 1.0, x)],
        "eval_genlaguerre": [lambda y, n, a, x: lowered("eval_genlaguerre", -1, n, a + 1, x)],
        "eval_hermite": [lambda y, n, x: _by(_float(2 * n), f("eval_hermite", maximum(n - 1, 0), x))],
        "eval_hermitenorm": [lambda y, n, x: _by(_float(n), f("eval_hermitenorm", maximum(n - 1, 0), x))],
        "lpmv": [lambda y, m, v, x: (v * x * y - _by(v + m, f("lpmv", m, v - 1, x))) / ((x - 1) * (x + 1))],
    }


def _integrals(f: Call) -> Table:
    """The error functions, the exponential integrals and their kin."""

    def unless_far(slope: Value, z: Value, holds: Value, factor: complex) -> Value:
        """Far out the slope's two terms cancel, so there it is a multiple of the asymptotic series of Dawson's."""
        series: Any = 0
        for k in range(12, 0, -1):
            series = (series + 1) * (k - 0.5) / (z * z)
        return select(holds & (abs(z) > 12), -factor * series, slope)

    def faddeeva(w: Value, z: Value) -> Value:
        return unless_far(1j * ERF_SLOPE - 2 * z * w, z, imag(z) >= 0, 1j * ERF_SLOPE)

    def voigt(x: Value, sigma: Value, gamma: Value) -> Sequence[Value]:
        """It is the real part of Faddeeva's function, scaled."""
        z = make_complex(x / sigma, gamma / sigma) * math.sqrt(0.5)
        w, unit = f("wofz", z), 1 / (sigma * sigma * ROOT_TAU)
        slope = faddeeva(w, z)
        return real(slope) * unit * math.sqrt(0.5), -real(z * slope + w) * unit, -imag(slope) * unit * math.sqrt(0.5)

    def over_x(odd: Value, x: Value, way: int) -> Value:
        """The sine or the hyperbolic sine over its argument."""
        return select(abs(x) < 1, f("hyp0f1", 1.5, way * x * x / 4), odd / x)

    def expn(y: Value, n: Value, x: Value) -> Value:
        order = convert(n, ir.INDEX)
        return -select(order > 0, f("expn", maximum(order - 1, 0), x), y + y / x)

    return {
        "erf": [lambda y, x: ERF_SLOPE * exp(-x * x)],
        "erfc": [lambda y, x: -ERF_SLOPE * exp(-x * x)],
        "erfi": [lambda y, x: ERF_SLOPE * exp(x * x)],
        "erfcx": [lambda y, x: 2 * x * y - ERF_SLOPE],
        "erfcinv": [lambda y, x: exp(y * y) / -ERF_SLOPE],
        "dawsn": [lambda y, x: unless_far(1 - 2 * x * y, x, ir.constant(x.dtype.kind == "f"), 1)],
        "wofz": [faddeeva],
        "ndtr": [lambda y, x: exp(-0.5 * x * x) / ROOT_TAU],
        "log_ndtr": [lambda y, x: exp(-0.5 * x * x - y) / ROOT_TAU],
        "ndtri_exp": [lambda y, x: f("erfcx", -math.sqrt(0.5) * y) * (ROOT_TAU / 2)],
        "voigt_profile": [lambda y, *args, k=k: voigt(*args)[k] for k in range(3)],
        "owens_t": [
            lambda y, h, a: exp(-0.5 * h * h) * f("erf", a * h * math.sqrt(0.5)) / (-2 * ROOT_TAU),
            lambda y, h, a: exp(-0.5 * h * h * (1 + a * a)) / (math.tau * (1 + a * a)),
        ],
        "fresnel": [lambda x: (sin(math.pi / 2 * x * x), cos(math.pi / 2 * x * x))],
        "exp1": [lambda y, x: -exp(-x) / x],
        "expi": [lambda y, x: exp(x) / x],
        "expn": [expn],
        "sici": [lambda x: (over_x(sin(x), x, -1), cos(x) / x)],
        "shichi": [lambda x: (over_x(sinh(x), x, 1), cosh(x) / x)],
        "spence": [lambda y, x: select(abs(1 - x) < 0.5, -f("hyp2f1", 1, 1, 2, 1 - x), log(x) / (1 - x))],
    }


def _gammas(f: Call) -> Table:
    """The gamma function's kin, and the hypergeometric functions in their last argument."""

    def reciprocal(y: Value, x: Value) -> Value:
        """At the poles of gamma, by reflection."""
        return select(x < 0.5, f("gamma", 1 - x) * f("_cospi", x) - y * f("psi", 1 - x), -y * f("psi", x))

    return {
        "gamma": [lambda y, x: y * f("psi", x)],
        **{name: [lambda y, x: f("psi", x)] for name in ("gammaln", "loggamma")},
        "rgamma": [reciprocal],
        "psi": [lambda y, x: f("_zeta", 2, x)],
        "_zeta": [lambda y, s, q: -s * f("_zeta", s + 1, q)],
        "beta": [lambda y, *ab, k=k: y * (f("psi", ab[k]) - f("psi", ab[0] + ab[1])) for k in (0, 1)],
        "betaln": [lambda y, *ab, k=k: f("psi", ab[k]) - f("psi", ab[0] + ab[1]) for k in (0, 1)],
        "poch": [lambda y, z, m: y * (f("psi", z + m) - f("psi", z)), lambda y, z, m: y * f("psi", z + m)],
        "binom": [
            lambda y, n, k: y * (f("psi", n + 1) - f("psi", n - k + 1)),
            lambda y, n, k: y * (f("psi", n - k + 1) - f("psi", k + 1)),
        ],
        "hyp0f1": [lambda y, b, x: _by(1 / b, f("hyp0f1", b + 1, x))],
        "hyp1f1": [lambda y, a, b, x: _by(a / b, f("hyp1f1", a + 1, b + 1, x))],
        "hyp2f1": [lambda y, a, b, c, x: _by(a * b / c, f("hyp2f1", a + 1, b + 1, c + 1, x))],
        "hyperu": [lambda y, a, b, x: _by(-a, f("hyperu", a + 1, b + 1, x))],
    }


def _elementary(f: Call) -> Table:
    def in_exponent(logarithm: Value, exponent: Value) -> Value:
        """Of a Box-Cox transform, which is smooth at an exponent of zero."""
        return logarithm * logarithm * f("hyp1f1", 2, 3, exponent * logarithm) / 2

    def box_cox(logarithm: Call) -> Sequence[Call]:
        return [lambda y, x, p: exp((p - 1) * logarithm(x)), lambda y, x, p: in_exponent(logarithm(x), p)]

    def inverse_box_cox(shift: int, logarithm: Call) -> Sequence[Call]:
        return [
            lambda x, y, p: (x + shift) / (1 + p * y),
            lambda x, y, p: -(x + shift) / (1 + p * y) * in_exponent(logarithm(x), p),
        ]

    def constant(slope: float) -> Call:
        return lambda *args: slope

    def softened(delta: Value, r: Value) -> Value:
        return sqrt(1 + (r / delta) * (r / delta))

    return {
        "exp2": [lambda y, x: LN2 * y],
        "exp10": [lambda y, x: LN10 * y],
        "expm1": [lambda y, x: exp(x)],
        "log1p": [lambda y, x: 1 / (1 + x)],
        "powm1": [lambda r, x, y: _by(y, x ** (y - 1)), lambda r, x, y: _by(x**y, log(x))],
        "xlogy": [lambda r, x, y: log(y), lambda r, x, y: _by(x, 1 / y)],
        "xlog1py": [lambda r, x, y: f("log1p", y), lambda r, x, y: _by(x, 1 / (1 + y))],
        "cosm1": [lambda y, x: -sin(x)],
        "_sinpi": [lambda y, x: math.pi * f("_cospi", x)],
        "_cospi": [lambda y, x: -math.pi * f("_sinpi", x)],
        "sindg": [lambda y, x: DEGREE * f("cosdg", x)],
        "cosdg": [lambda y, x: -DEGREE * f("sindg", x)],
        "tandg": [lambda y, x: DEGREE * (1 + y * y)],
        "cotdg": [lambda y, x: -DEGREE * (1 + y * y)],
        "radian": [constant(DEGREE / 60**k) for k in range(3)],
        **{name: [constant(0.0)] for name in ("round", "gammasgn")},
        "_lambertw": [lambda w, *_: exp(-w) / (1 + w), None, None],
        "wrightomega": [lambda w, x: w / (1 + w)],
        "boxcox": box_cox(log),
        "boxcox1p": box_cox(log1p),
        "inv_boxcox": inverse_box_cox(0, log),
        "inv_boxcox1p": inverse_box_cox(1, log1p),
        "kl_div": [lambda r, x, y: log(x) - log(y), lambda r, x, y: 1 - _by(x, 1 / y)],
        "pseudo_huber": [lambda y, d, r: y * (1 - 1 / softened(d, r)) / d, lambda y, d, r: r / softened(d, r)],
    }


@functools.cache
def table(f: Call) -> Table:
    families = (_bessel, _airy, _elliptic, _distributions, _of_stats, _polynomials, _integrals, _gammas, _elementary)
    return {name: slopes for family in families for name, slopes in family(f).items()}


def find(f: Call, name: str, from_end: int, is_complex: bool) -> Call | None:
    """The slope in one operand, where the last is 1."""
    slopes = () if is_complex and name in ONLY_REAL.split() else table(f).get(name, ())
    return slopes[-from_end] if from_end <= len(slopes) else None
