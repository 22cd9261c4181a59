"""Special functions of real numbers whose values SciPy's own compiled code gives. Only their slopes are written here.

An entry of `FUNCTIONS` is all that a function needs: the library lists it, and native code calls it through
`scipy.special.cython_special`. XLA and the exports refuse it by name.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any, NoReturn

from loopgrad import ir
from loopgrad.errors import UnsupportedError
from loopgrad.ir import Value
from loopgrad.ops.elementwise import FLOAT, Elementwise

Slope = Callable[..., Value]


def from_scipy(name: str) -> Callable[..., Any]:
    """The ufunc of this name, which is imported only once it is called."""
    return lambda *operands: getattr(importlib.import_module("scipy.special"), name)(*operands)


class SciPyFunction(Elementwise):
    """It has a slope for each operand. `None` stands for one with no closed form, and asking for that is refused."""

    def __init__(self, name: str, *slopes: Slope | None) -> None:
        known = [slope or self._refuse for slope in slopes]
        super().__init__(name, from_scipy(name), FLOAT, slopes=known, cycles=100, repeatable=False)

    def _refuse(self, *_: Value) -> NoReturn:
        raise UnsupportedError(
            f"{ir.current_source()}: `scipy.special.{self.name}` has no derivative in that argument.\n"
            "Pass it through `stop_gradient`, or give a rule with `custom_vjp`."
        )


def _bessel(kind: str, below: float, above: float) -> list[SciPyFunction]:
    """Orders 0, 1 and any. The slope is half a signed sum of the neighbouring orders, which has no pole at zero."""

    def at(order: int | Value, x: Value) -> Value:
        return (
            FUNCTIONS[f"{kind}{order}"](x) if isinstance(order, int) and order < 2 else FUNCTIONS[f"{kind}v"](order, x)
        )

    def slope(order: Any, x: Value) -> Value:
        return 0.5 * (below * at(order - 1, x) + above * at(order + 1, x))

    return [
        SciPyFunction(f"{kind}0", lambda y, x: above * at(1, x)),
        SciPyFunction(f"{kind}1", lambda y, x: slope(1, x)),
        SciPyFunction(f"{kind}v", None, lambda y, order, x: slope(order, x)),
    ]


FUNCTIONS: dict[str, SciPyFunction] = {
    each.name: each for each in (*_bessel("j", 1, -1), *_bessel("y", 1, -1), *_bessel("i", 1, 1), *_bessel("k", -1, -1))
}
