"""The distributions of single numbers. A location or a scale is applied in the IR, and so has its derivative."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from loopgrad import autodiff, ir, ops
from loopgrad.ir import Shape, Value
from loopgrad.library.numpy import operands
from loopgrad.library.numpy.kernels import every
from loopgrad.library.random import samplers
from loopgrad.library.random.streams import LONG, Stream, given_back, intrinsic, with_size
from loopgrad.ops.random import ROUTINES
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.values import dims
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.host import insist, refuse, require, throw
from loopgrad.staging.values.scalars import is_known_number, known_flag, number

SINGLE = np.dtype(np.float32)
# A `RandomState` draws these as a `Generator` does.
UNCHANGED = ("random", "laplace", "gumbel", "logistic", "poisson", "vonmises")
LARGEST_MEAN = 2**63 - 10 * math.sqrt(2**63)


class Draws(Stream):
    """Calling it draws an array of one shape, in the way that this sort of generator does."""

    def __init__(self, cx: Context, rng: Any, shape: Shape, dtype: np.dtype) -> None:
        super().__init__(cx, rng)
        self.rng, self.shape, self.dtype = rng, shape, dtype

    def __call__(self, name: str, *params: Any) -> Value:
        sampler, is_discrete = getattr(samplers, name, None), ROUTINES[name].result == "q"
        if self.dtype == SINGLE:
            return self.draw(f"{name}_f", self.shape, params)
        if not self.is_legacy or name in UNCHANGED:
            has_slope = autodiff.is_pending() and not (is_discrete or all(ir.as_value(x).is_const for x in params))
            found = self._each(sampler, ir.FLOAT, params) if has_slope and sampler else None
            found = self.draw(name, self.shape, params) if found is None else found
        elif name == "standard_normal":
            found = self.draw("polar_normal", self.shape)
        elif name == "standard_exponential":
            found = -ops.log(1 - self.draw("random", self.shape))
        elif sampler:
            found = self._each(sampler, ir.INDEX if is_discrete else ir.FLOAT, params)
        else:
            found = self.by_numpy(name, ir.Type(LONG, self.shape), params, self.shape)
        return ops.convert(found, LONG) if is_discrete and self.is_legacy else found

    def _each(self, sampler: Any, dtype: np.dtype, params: tuple[Value, ...]) -> Value:
        flat = (ops.size(self.shape),)
        given = [Array.new(ops.reshape(x, flat)) if x.ndim else number(x, False) for x in params]
        if not self.shape:
            return operands.value_of(self.cx.call(sampler, self.rng, *given), dtype)
        out = Array.new(ops.zeros(flat, dtype))
        self.cx.call(samplers.each, sampler, self.rng, out, *given)
        return ops.reshape(out.read(), self.shape)


class Domain(NamedTuple):
    """Where a parameter lies, and NumPy's complaint, with its name in place of `{0}`."""

    holds: Callable[[Value], Value]
    complaint: str
    dtype: np.dtype = ir.FLOAT


NOT_NEGATIVE = Domain(lambda x: ~(ops.copysign(1.0, x) < 0) | ops.isnan(x), "{0} < 0")
POSITIVE = Domain(lambda x: ~(x <= 0), "{0} <= 0")
COUNT = Domain(lambda n: n >= 0, "{0} < 0", ir.INDEX)
CHANCE = Domain(lambda p: (p >= 0) & (p <= 1), "{0} < 0, {0} > 1 or {0} is NaN")
SOME_CHANCE = Domain(lambda p: (p > 0) & (p <= 1), "{0} <= 0, {0} > 1 or {0} contains NaNs")
ANYWHERE = Domain(lambda x: ir.constant(True), "")


class Distribution(NamedTuple):
    """`signature` is that of NumPy's method, and `formula` takes the parameters that have `domains`."""

    formula: Callable[..., Value]
    signature: inspect.Signature
    domains: dict[str, Domain]


DISTRIBUTIONS: dict[str, Distribution] = {}


def _parameters(**defaults: Any) -> list[inspect.Parameter]:
    return [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=x) for name, x in defaults.items()]


def distribution(*more: inspect.Parameter, **domains: Domain) -> Callable[[Any], Any]:
    def register(formula: Any) -> Any:
        _, *own = inspect.signature(formula).parameters.values()
        signature = inspect.Signature([*own, *_parameters(size=None), *more])
        DISTRIBUTIONS[formula.__name__] = Distribution(formula, signature, {x.name: ANYWHERE for x in own} | domains)
        return formula

    return register


def _as_drawn(name: str, *more: inspect.Parameter, **domains: Domain) -> None:
    required = _parameters(**dict.fromkeys(domains, inspect.Parameter.empty))
    signature = inspect.Signature([*required, *_parameters(size=None), *more])
    DISTRIBUTIONS[name] = Distribution(lambda draws, *params: draws(name, *params), signature, domains)


_as_drawn("random", *_parameters(dtype=np.float64, out=None))
_as_drawn("standard_normal", *_parameters(dtype=np.float64, out=None))
_as_drawn("standard_exponential", *_parameters(dtype=np.float64, method="zig", out=None))
_as_drawn("standard_gamma", *_parameters(dtype=np.float64, out=None), shape=NOT_NEGATIVE)
_as_drawn("standard_cauchy")
_as_drawn("standard_t", df=POSITIVE)
_as_drawn("beta", a=POSITIVE, b=POSITIVE)
_as_drawn("f", dfnum=POSITIVE, dfden=POSITIVE)
_as_drawn("noncentral_chisquare", df=POSITIVE, nonc=NOT_NEGATIVE)
_as_drawn("noncentral_f", dfnum=POSITIVE, dfden=POSITIVE, nonc=NOT_NEGATIVE)
_as_drawn("wald", mean=POSITIVE, scale=POSITIVE)
_as_drawn("binomial", n=COUNT, p=CHANCE)
_as_drawn("geometric", p=SOME_CHANCE)
_as_drawn("logseries", p=Domain(lambda p: (p >= 0) & (p < 1), "p < 0, p >= 1 or p is NaN"))
_as_drawn("zipf", a=Domain(lambda a: a > 1, "a <= 1 or a is NaN"))


def _register_shifted(name: str, standard: Callable[[Draws], Value]) -> None:
    def formula(draws: Draws, loc: Any = 0.0, scale: Any = 1.0) -> Value:
        return loc + scale * standard(draws)

    formula.__name__ = name
    distribution(scale=NOT_NEGATIVE)(formula)


_register_shifted("normal", lambda draws: draws("standard_normal"))
_register_shifted("laplace", lambda draws: draws("laplace", 0.0, 1.0))
_register_shifted("gumbel", lambda draws: draws("gumbel", 0.0, 1.0))
_register_shifted("logistic", lambda draws: draws("logistic", 0.0, 1.0))


@distribution()
def uniform(draws: Draws, low: Any = 0.0, high: Any = 1.0) -> Value:
    width = high - low
    require(every(ops.isfinite(width)), OverflowError, "high - low range exceeds valid bounds")
    require(draws.is_legacy or every(width >= 0), ValueError, "high - low < 0")
    return low + width * draws("random")


@distribution(sigma=NOT_NEGATIVE)
def lognormal(draws: Draws, mean: Any = 0.0, sigma: Any = 1.0) -> Value:
    return ops.exp(mean + sigma * draws("standard_normal"))


@distribution(scale=NOT_NEGATIVE)
def exponential(draws: Draws, scale: Any = 1.0) -> Value:
    return scale * draws("standard_exponential")


@distribution(shape=NOT_NEGATIVE, scale=NOT_NEGATIVE)
def gamma(draws: Draws, shape: Any, scale: Any = 1.0) -> Value:
    return scale * draws("standard_gamma", shape)


@distribution(df=POSITIVE)
def chisquare(draws: Draws, df: Any) -> Value:
    return 2 * draws("standard_gamma", df / 2)


@distribution(scale=NOT_NEGATIVE)
def rayleigh(draws: Draws, scale: Any = 1.0) -> Value:
    return scale * ops.sqrt(2 * draws("standard_exponential"))


@distribution(a=POSITIVE)
def pareto(draws: Draws, a: Any) -> Value:
    return ops.expm1(draws("standard_exponential") / a)


@distribution(a=NOT_NEGATIVE)
def weibull(draws: Draws, a: Any) -> Value:
    insist(every(ops.ne(a, 0)), "A Weibull distribution with a shape of zero is not supported.", "Its draws are zero.")
    return draws("standard_exponential") ** (1 / a)


@distribution(a=POSITIVE)
def power(draws: Draws, a: Any) -> Value:
    return (-ops.expm1(-draws("standard_exponential"))) ** (1 / a)


@distribution()
def triangular(draws: Draws, left: Any, mode: Any, right: Any) -> Value:
    require(every(~(left > mode)), ValueError, "left > mode")
    require(every(~(mode > right)), ValueError, "mode > right")
    require(every(ops.ne(left, right)), ValueError, "left == right")
    u, base = draws("random"), right - left
    rising, falling = left + ops.sqrt(u * ((mode - left) * base)), right - ops.sqrt((1 - u) * ((right - mode) * base))
    return ops.select(u <= (mode - left) / base, rising, falling)


@distribution(kappa=NOT_NEGATIVE)
def vonmises(draws: Draws, mu: Any, kappa: Any) -> Value:
    """It turns with `mu`, unless it is so broad that NumPy takes it for uniform."""
    narrow = "A `RandomState`'s von Mises distribution is not supported for a `kappa` above a million."
    insist(not draws.is_legacy or every(~(kappa > 1e6)), narrow, "Use a `Generator`.")
    fixed = ops.stop_gradient(mu)
    return draws("vonmises", fixed, kappa) + ops.select(kappa < 1e-8, 0, mu - fixed)


@distribution(lam=Domain(lambda mean: mean >= 0, "lam < 0 or lam is NaN"))
def poisson(draws: Draws, lam: Any = 1.0) -> Value:
    require(every(lam <= LARGEST_MEAN), ValueError, "lam value too large")
    return draws("poisson", lam)


@distribution(n=Domain(lambda n: n > 0, "n <= 0"), p=SOME_CHANCE)
def negative_binomial(draws: Draws, n: Any, p: Any) -> Value:
    require(every((1 - p) / p * (n + 10 * ops.sqrt(n)) <= LARGEST_MEAN), ValueError, "n too large or p too small")
    return draws("negative_binomial", n, p)


@distribution(ngood=COUNT, nbad=COUNT, nsample=COUNT)
def hypergeometric(draws: Draws, ngood: Any, nbad: Any, nsample: Any) -> Value:
    too_many = "both ngood and nbad must be less than 1000000000"
    require(draws.is_legacy or every(ops.maximum(ngood, nbad) < 10**9), ValueError, too_many)
    require(every(ngood + nbad >= nsample), ValueError, "ngood + nbad < nsample")
    return draws("hypergeometric", ngood, nbad, nsample)


def _parameter(name: str, given: Any, domain: Domain) -> Value:
    found = operands.value_of(given)
    is_castable = found.dtype.kind in ("biu" if found.ndim and domain.dtype == ir.INDEX else "biuf")
    require(is_castable, TypeError, f"Cannot cast `{name}` from {found.dtype} to {domain.dtype} safely")
    value = ops.convert(found, domain.dtype)
    require(every(domain.holds(value)), ValueError, domain.complaint.format(name))
    return value


@intrinsic
def distributed(cx: Context, rng: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """A call of the method of this name."""
    formula, signature, domains = DISTRIBUTIONS[name]
    bound = cx.evaluated(signature.bind, *args, **kwargs)
    if rng.python_type.is_legacy and (extra := bound.arguments.keys() - {*domains, "size"}):
        throw(TypeError, f"{name}() got an unexpected keyword argument '{extra.pop()}'")
    bound.apply_defaults()
    given = bound.arguments
    size, out, dtype = given["size"], given.get("out"), operands.as_dtype(given.get("dtype", float))
    require(dtype in (ir.FLOAT, SINGLE), TypeError, f"Unsupported dtype {dtype!r} for {name}")
    if given.get("method", "zig") != "zig":
        refuse("`standard_exponential` is supported only with `method='zig'`.", "Use `-np.log1p(-rng.random(size))`.")
    if out is not None:
        require(out.dtype == dtype, TypeError, f"Supplied output array has the wrong type. Expected {dtype}")
        if out.ndim > 1 and out.order != "C":
            refuse("`out` is supported only in C order.", "Assign the result instead.")
        size = tuple(map(number, out.shape)) if size is None else size
    shape, params = with_size(size, [_parameter(each, given[each], domain) for each, domain in domains.items()])
    found = formula(Draws(cx, rng, shape, dtype), *params)
    return given_back(found, size) if out is None else operands.cast_into(found, out)


@intrinsic
def integers(cx: Context, rng: Any, low: Any, high: Any, size: Any, dtype: Any, endpoint: Any) -> Any:
    kind = LONG if dtype is int and rng.python_type.is_legacy else operands.as_dtype(dtype)
    is_closed = known_flag(endpoint, "`endpoint`")
    require(kind.kind in "biu", TypeError, f"Unsupported dtype {kind!r} for integers")
    low, high = (0, low) if high is None else (low, high)
    wide, (least, most) = kind if kind == np.uint64 else ir.INDEX, ir.builder.dtype_bounds(kind)
    # A bound that is not included may be too large for any dtype.
    if is_known_number(high):
        high, step = int(high) - (not is_closed), 0
        require(high <= most, ValueError, f"high is out of bounds for {kind}")
    else:
        step = int(not is_closed)
    shape, (first, end) = with_size(size, [operands.value_of(x, wide) for x in (low, high)])
    last, is_empty = end - step, dims.equal(ops.size(shape), 0)
    for holds, complaint in (
        (first >= least, f"low is out of bounds for {kind}"),
        (first < end if step else first <= end, "low > high" if is_closed else "low >= high"),
        (last <= most, f"high is out of bounds for {kind}"),
    ):
        require(dims.any_of(is_empty, every(holds)), ValueError, complaint)
    stream = Stream(cx, rng)
    if kind.itemsize < 4:
        # Several of these come from each word.
        options = {"dtype": kind.name} | ({} if stream.is_legacy else {"endpoint": True})
        bounds = first, last + int(stream.is_legacy)
        found = stream.by_numpy(
            "randint" if stream.is_legacy else "integers", ir.Type(kind, shape), bounds, shape, **options
        )
    else:
        offsets = stream.draw("masked" if stream.is_legacy else "bounded", shape, [last - first])
        found = ops.convert(first + ops.convert(offsets, wide), kind)
    return given_back(found, size, python=dtype is int or dtype is bool)
