"""The primitive that draws, and the table of what it can draw."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np

from loopgrad import ir
from loopgrad.errors import UnsupportedError
from loopgrad.ir import Type, Value
from loopgrad.ops.derivatives import Differentiable, Tangents
from loopgrad.ops.elementwise import convert
from loopgrad.ops.random import states


@dataclass(frozen=True)
class ByNumPy:
    """Calls a method of NumPy's on a state and then its arguments. It gives the next state and the result.

    The last `rank` values are the size.
    """

    bits: str
    is_legacy: bool
    method: str
    rank: int | None = None
    options: tuple[tuple[str, Any], ...] = ()

    def __call__(self, values: Sequence[Any]) -> tuple[np.ndarray, Any]:
        words, *args = values
        owner, options = states.made(self.bits, words, self.is_legacy), dict(self.options)
        if self.rank is not None:
            args, options["size"] = args[: len(args) - self.rank], tuple(args[len(args) - self.rank :]) or None
        if self.method in ("advance", "jumped"):
            owner, found = getattr(owner, self.method)(*map(int, args), *options.values()), 0
        else:
            found = getattr(owner if hasattr(owner, self.method) else np.random.Generator(owner), self.method)(
                *args, **options
            )
        following = states.words_of(owner)
        if not self.is_legacy:
            following[states.HAS_GAUSS : states.CORE] = words[states.HAS_GAUSS : states.CORE]
        return following, np.asarray(found)

    def __str__(self) -> str:
        return f"numpy.random.{self.method}"


class Routine(NamedTuple):
    """The dtypes of its parameters and its result, by their codes, and NumPy's function in C, less `random_`.

    Its meaning is the `method` of a `Generator`, or of a `RandomState`. Without a `function`, the code is our own.
    """

    params: str
    result: str
    function: str | None
    method: str
    options: tuple[tuple[str, Any], ...] = ()
    is_legacy: bool = False


def _named(params: str, result: str, names: str) -> dict[str, Routine]:
    return {name: Routine(params, result, name, name) for name in names.split()}


_SINGLE, _CLOSED = (("dtype", "f"),), (("dtype", "u8"), ("endpoint", True))
ROUTINES = {
    **_named("", "d", "standard_normal standard_exponential standard_cauchy"),
    **_named("d", "d", "standard_gamma standard_t"),
    **_named("dd", "d", "beta f laplace gumbel logistic noncentral_chisquare vonmises wald"),
    **_named("ddd", "d", "noncentral_f"),
    **_named("d", "q", "poisson geometric logseries zipf"),
    **_named("dd", "q", "negative_binomial"),
    **_named("qd", "q", "binomial"),
    **_named("qqq", "q", "hypergeometric"),
    "random": Routine("", "d", None, "random"),
    "random_raw": Routine("", "Q", None, "random_raw"),
    "random_f": Routine("", "f", "standard_uniform_f", "random", _SINGLE),
    "standard_normal_f": Routine("", "f", "standard_normal_f", "standard_normal", _SINGLE),
    "standard_exponential_f": Routine("", "f", "standard_exponential_f", "standard_exponential", _SINGLE),
    "standard_gamma_f": Routine("f", "f", "standard_gamma_f", "standard_gamma", _SINGLE),
    "polar_normal": Routine("", "d", None, "standard_normal", is_legacy=True),
    # From zero to the parameter, which is included: by Lemire's multiplication, and by a mask.
    "bounded": Routine("Q", "Q", "bounded_uint64", "integers", _CLOSED),
    "masked": Routine("Q", "Q", "interval", "randint", (("dtype", "u8"),), is_legacy=True),
}


class Draw(Differentiable):
    """The next state of the bit generator named `bits`, and an array of independent draws, made in C order.

    Each parameter is a scalar or has the shape, and lies where NumPy allows it.
    """

    multiple = True
    folds = False
    cycles = 40

    def prepare(self, state: Value, bits: str, routine: str, shape: Any = (), params: Any = ()) -> tuple[Any, ...]:
        dtypes = map(dtype_of, ROUTINES[routine].params)
        given = tuple(convert(ir.as_value(x), dtype) for x, dtype in zip(params, dtypes, strict=True))
        return state, bits, routine, tuple(map(ir.as_dim, shape)), given

    def result_type(self, state: Value, bits: str, routine: str, shape: ir.Shape, params: Any) -> tuple[Type, Type]:
        return Type(states.WORD, (states.CORE + states.SIZES[bits],)), Type(dtype_of(ROUTINES[routine].result), shape)

    def evaluate(self, state: np.ndarray, bits: str, routine: str, shape: Any, params: Any) -> tuple[Any, Any]:
        _, result, _, method, options, is_legacy = ROUTINES[routine]
        if routine == "masked":
            params = 0, np.asarray(params[0]).astype(object) + 1
        following, found = ByNumPy(bits, is_legacy, method, len(shape), options)((state, *params, *shape))
        return following, found.astype(dtype_of(result))[()]

    def jvp(self, d: Tangents, result: Any, state: Value, bits: str, routine: str, *rest: Any) -> NoReturn:
        raise UnsupportedError(
            f"{ir.current_source()}: the derivative of a draw from `{ROUTINES[routine].method}` in this parameter is "
            "not supported.\nPass the parameter through `stop_gradient`, or transform a uniform draw yourself."
        )


def dtype_of(code: str) -> np.dtype:
    """The one of its size that the rest of the IR uses: C has two names for an integer of 64 bits."""
    return np.dtype(np.dtype(code).name)


draw = Draw("random_draw")
