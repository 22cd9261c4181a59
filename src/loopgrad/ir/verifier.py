"""Checks what the builder cannot: that every value is defined before it is used, and that regions fit their ops."""

from __future__ import annotations

from collections.abc import Iterable

from loopgrad.ir.control import Loop, cond_op, loop_op
from loopgrad.ir.graph import BOOL, INDEX, Graph, Op, Region, Type, Value, values_in


class VerificationError(AssertionError):
    """A graph is malformed. This is a fault in loopgrad, not in the user's program."""


def verify(graph: Graph) -> None:
    _verify_region(graph.body, set(), f"graph {graph.name}")


def _verify_region(region: Region, in_scope: set[Value], where: str) -> None:
    defined = list(region.params)
    in_scope.update(defined)
    for op in region.ops:
        _require_defined(op.operands, in_scope, repr(op))
        for inner in op.regions:
            _verify_region(inner, in_scope, repr(op))
        _verify_control(op)
        defined += op.results
        in_scope.update(op.results)
    _require_defined(region.results, in_scope, f"the results of {where}")
    _require_defined(values_in(tuple(value.shape for value in defined)), in_scope, f"a shape in {where}")
    in_scope.difference_update(defined)


def _require_defined(values: Iterable[Value], in_scope: set[Value], where: str) -> None:
    for value in values:
        if not value.is_const and value not in in_scope:
            raise VerificationError(f"{where}: expected a value in scope, found {value!r} from {value.op}")


def _require_type(value: Value, expected: Type, op: Op) -> None:
    lengths = zip(value.shape, expected.shape, strict=False)
    clash = any(isinstance(m, int) and isinstance(n, int) and m != n for m, n in lengths)
    if clash or value.dtype != expected.dtype or value.ndim != len(expected.shape):
        raise VerificationError(f"{op!r}: expected {expected}, found {value!r}")


def _verify_control(op: Op) -> None:
    if op.primitive is cond_op:
        _require_type(op.args[0], Type(BOOL), op)
    elif op.primitive is loop_op:
        loop = Loop.of(op)
        _require_type(loop.index, Type(INDEX), op)
        for flag in (loop.go, loop.next_go):
            _require_type(flag, Type(BOOL), op)
        for first, carried, following in zip(loop.init, loop.carry, loop.next, strict=True):
            _require_type(first, carried.type, op)
            _require_type(following, carried.type, op)
