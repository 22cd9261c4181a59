"""Sets of rewrite rules, found by primitive. A rule gives the replacement for an op's result, or `None`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from loopgrad import ir
from loopgrad.ir import Value

Rule = Callable[..., Value | None]


class Rules:
    def __init__(self) -> None:
        self._by_primitive: dict[ir.Primitive, list[Rule]] = defaultdict(list)

    def on(self, *primitives: ir.Primitive) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            for primitive in primitives:
                self._by_primitive[primitive].append(rule)
            return rule

        return register

    def apply(self, primitive: ir.Primitive, *args: Any) -> Value | None:
        """What the first rule that applies gives."""
        for rule in self._by_primitive.get(primitive, ()):
            if (replacement := rule(*args)) is not None:
                return replacement
        return None


def is_constant(x: Value, number: float) -> bool:
    """Whether this is that real scalar. A complex product with one is not exact at infinity, so it does not count."""
    return x.const is not None and not x.shape and x.dtype.kind != "c" and bool(x.const == number)
