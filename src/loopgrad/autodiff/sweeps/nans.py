"""Checks that stop a derivative at the first NaN or infinity, and name its line and its iteration."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from loopgrad import ir, ops
from loopgrad.ir import Loop, Op, Value
from loopgrad.ops.derivatives import is_inexact


def _any(test: ops.Elementwise, value: Value) -> Value:
    if value.dtype.kind == "c":
        return _any(test, ops.real(value)) | _any(test, ops.imag(value))
    return ops.reduce(test(value), "max")


def has_nan(value: Value) -> Value:
    return _any(ops.isnan, value)


class Watcher:
    """Knows the loops around what is being recorded."""

    def __init__(self) -> None:
        self._trips: list[tuple[ir.Source | None, Value]] = []

    @contextmanager
    def trip(self, loop: Op, index: Value) -> Iterator[None]:
        self._trips.append((loop.source, index))
        try:
            yield
        finally:
            self._trips.pop()

    def forbid(self, found: Value, what: str) -> None:
        trips = [f", in iteration {{}} of the loop at line {line.line if line else '?'}" for line, _ in self._trips]
        text = f"{ir.current_source()}: {what}".replace("{", "{{").replace("}", "}}") + "".join(reversed(trips))
        ops.check(~found, ops.Failure(FloatingPointError, text), [index for _, index in reversed(self._trips)])

    def check_cotangent(self, cotangent: Value) -> None:
        self.forbid(has_nan(cotangent), "the backward pass gives NaN")
        self.forbid(_any(ops.isinf, cotangent), "the backward pass gives an infinity")


class Watched(ir.Copier):
    """Copies a region with a check after each op that computes."""

    def __init__(self) -> None:
        super().__init__()
        self._watcher = Watcher()
        self._loops: dict[ir.Region, Op] = {}

    def inline(self, region: ir.Region, arguments: Sequence[Value] = ()) -> tuple[Value, ...]:
        if region not in self._loops:
            return super().inline(region, arguments)
        with self._watcher.trip(self._loops[region], arguments[0]):
            return super().inline(region, arguments)

    def emit_loop(self, op: Op) -> Sequence[Value]:
        self._loops[Loop.of(op).body] = op
        return super().emit_loop(op)

    def emit(self, op: Op) -> Sequence[Value]:
        # A table may start at infinity, and data may hold NaN that the program skips.
        if op.regions or op.primitive.moves or op.primitive is ops.select or not any(map(is_inexact, op.results)):
            return super().emit(op)
        was_infinite = ir.constant(False)
        for operand in filter(is_inexact, self.values(op.operands[op.primitive.in_place :])):
            was_infinite |= _any(ops.isinf, operand)
        results = super().emit(op)
        for result in filter(is_inexact, results):
            if op.primitive.in_place:
                result = (ops.read if op.primitive is ops.accumulate else ops.gather)(result, self.values(op.args[1]))
            name = op.primitive.name
            self._watcher.forbid(has_nan(result), f"the forward pass gives NaN in `{name}`")
            overflowed = _any(ops.isinf, result) & ~was_infinite
            self._watcher.forbid(overflowed, f"the forward pass gives an infinity in `{name}`")
        return results
