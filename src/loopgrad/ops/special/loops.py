"""A primitive for each result of each of SciPy's inner loops, made when it is first needed.

Native code calls the loop itself. XLA, the GPU and the exports refuse it by name.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopgrad import ir
from loopgrad.errors import UnsupportedError
from loopgrad.ir import Type, Value
from loopgrad.ops.derivatives import Tangents, is_inexact, total
from loopgrad.ops.elementwise import NUMBER, Elementwise, common_shape, convert, times
from loopgrad.ops.special import slopes

PREFIX = "scipy.special."
# A loop is spelled by the kinds of its operands, each of which has the full width.
DTYPES = {"i": ir.INDEX, "f": ir.FLOAT, "c": np.dtype(complex)}


def ufunc_named(name: str) -> Any:
    """Or None. The private ones count, since SciPy's functions of Python call them."""
    home = importlib.import_module("scipy.special._ufuncs")
    if name.startswith("_") and not hasattr(home, name) and not hasattr(home, "_beta_pdf"):
        # SciPy 1.13 keeps those of the distributions apart, and calls a mass function a density.
        home, name = importlib.import_module("scipy.stats._boost"), name.replace("_pmf", "_pdf")
    return getattr(home, name, None)


class SciPyLoop(Elementwise):
    """Its operands have the dtypes of the loop, which may differ. Some take long on large ones, so it is not total."""

    def __init__(self, function: str, kinds: str, position: int) -> None:
        self.function, self.operand_kinds, self.position = function, kinds, position
        self.ufunc = ufunc_named(function)
        self.dtypes = self.ufunc.resolve_dtypes((*map(DTYPES.get, kinds), *[None] * self.ufunc.nout))
        name = f"{PREFIX}{function}.{kinds}{position}"
        super().__init__(name, self.ufunc, NUMBER, cycles=100, repeatable=False, total=False)

    def prepare(self, *operands: Any) -> tuple[Any, ...]:
        return operands

    def result_type(self, *args: Any) -> Type:
        if tuple(x.dtype for x in args) != self.dtypes[: self.ufunc.nin]:
            raise TypeError(f"{self.name} does not take {args}")
        return Type(self.dtypes[self.ufunc.nin + self.position], common_shape(self.name, args))

    def evaluate(self, *operands: Any) -> Any:
        results = self.ufunc(*operands)
        return results[self.position] if self.ufunc.nout > 1 else results

    def simplify(self, *args: Any) -> None:
        return None

    def derivative_operands(self, *args: Any) -> Sequence[Value]:
        return list(filter(is_inexact, args))

    def jvp(self, d: Tangents, result: Value, *args: Any) -> Value | None:
        def term(k: int, tangent: Value) -> Value:
            slope = slopes.find(scipy_function, self.function, len(args) - k, "c" in self.operand_kinds)
            if slope is None:
                raise UnsupportedError(
                    f"{ir.current_source()}: the derivative of `{PREFIX}{self.function}` in its "
                    f"{'complex ' * ('c' in self.operand_kinds)}argument {k + 1} is not supported.\n"
                    "Pass that argument through `stop_gradient`, or give a rule with `custom_vjp`."
                )
            found = slope(result, *args) if self.ufunc.nout == 1 else slope(*args)[self.position]
            return times(convert(tangent, result.dtype), convert(found, result.dtype))

        return total(term(k, tangent) for k, tangent in enumerate(map(d, args)) if tangent is not None)

    def __reduce__(self) -> tuple[Any, ...]:
        return _loop, (self.function, self.operand_kinds, self.position)


@functools.cache
def _loop(function: str, kinds: str, position: int) -> SciPyLoop:
    return SciPyLoop(function, kinds, position)


def scipy_function(name: str, *operands: Any) -> Any:
    """What the ufunc of this name gives in double precision. Each operand is a scalar or has the result's shape."""
    ufunc, values = ufunc_named(name), [ir.as_value(x) for x in operands]
    widened = [DTYPES.get(x.dtype.kind, ir.INDEX) for x in values]
    kinds = "".join(dtype.kind for dtype in ufunc.resolve_dtypes((*widened, *[None] * ufunc.nout))[: ufunc.nin])
    values = [convert(x, DTYPES[kind]) for x, kind in zip(values, kinds, strict=True)]
    results = tuple(_loop(ufunc.__name__, kinds, position)(*values) for position in range(ufunc.nout))
    return results if ufunc.nout > 1 else results[0]
