"""Checks a graph: that every value is defined before it is used, and that every op has its rule's types."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from loopgrad.ir.builder import inside, parameter
from loopgrad.ir.control import Loop, cond_op, loop_op
from loopgrad.ir.functions import callees, require_types
from loopgrad.ir.graph import BOOL, INDEX, Graph, Op, Region, Type, Value, substitute, values_in

# The tests set this. A user would only wait longer for each compilation.
after_every_step = False


class VerificationError(AssertionError):
    """A graph is malformed. This is a fault in loopgrad, not in the user's program."""


def verify(graph: Graph) -> None:
    _Verifier(()).region(graph.body, f"graph {graph.name}")
    for function in callees(graph.body):
        _Verifier(()).region(function.body, f"function {function}")
        try:
            require_types(function.body.results, function.result_types, f"{function} has to give")
        except TypeError as error:
            raise VerificationError(error) from None


def verified(region: Region, step: str) -> Region:
    """The region that a pass or a transform has recorded, or recorded into. It may use the values around it."""
    if after_every_step:
        _Verifier(_values_around(region)).region(region, f"what {step} gave")
    return region


def _values_around(region: Region) -> Iterable[Value]:
    while region.parent is not None:
        region = region.parent
        yield from region.params
        yield from (result for op in region.ops for result in op.results)


class _Verifier:
    def __init__(self, in_scope: Iterable[Value]) -> None:
        self.in_scope = set(in_scope)
        # A type rule may record arithmetic on lengths, so it is given stand-ins in a region of their own.
        self.scratch = Region(None)
        self.stand_ins: dict[Value, Value] = {}

    def region(self, region: Region, where: str) -> None:
        defined = list(region.params)
        self.in_scope.update(defined)
        for op in region.ops:
            self.require_defined(op.operands, f"{op!r} in {where}")
            for inner in op.regions:
                self.region(inner, where)
            self.types(op, where)
            defined += op.results
            self.in_scope.update(op.results)
        self.require_defined(region.results, f"the results of a region in {where}")
        self.require_defined(values_in(tuple(value.shape for value in defined)), f"a shape in {where}")
        self.in_scope.difference_update(defined)

    def require_defined(self, values: Iterable[Value], where: str) -> None:
        for value in values:
            if not value.is_const and value not in self.in_scope:
                raise VerificationError(f"{where}: expected a value in scope, found {value!r} from {value.op}")

    def types(self, op: Op, where: str) -> None:
        where = f"{op!r} in {where}"
        try:
            with inside(self.scratch):
                rule: Any = op.primitive.result_type(*substitute(op.args, self.stand_in))
        except (TypeError, ValueError, IndexError) as error:
            raise VerificationError(f"{where}: its operands do not fit: {error}") from error
        expected = rule if op.primitive.multiple else (rule,)
        if len(expected) != len(op.results):
            raise VerificationError(f"{where}: expected {len(expected)} results, found {len(op.results)}")
        for value, wanted in (*zip(op.results, expected, strict=True), *_control_types(op)):
            _require_type(value, wanted, where)

    def stand_in(self, value: Value) -> Value:
        if not value.is_const and value not in self.stand_ins:
            self.stand_ins[value] = parameter(value.dtype, substitute(value.shape, self.stand_in), value.name)
        return self.stand_ins.get(value, value)


def _control_types(op: Op) -> Iterable[tuple[Value, Type]]:
    """What the type rules of the branch and the loop leave unchecked."""
    if op.primitive is cond_op:
        yield op.args[0], Type(BOOL)
    elif op.primitive is loop_op:
        loop = Loop.of(op)
        yield from ((loop.index, Type(INDEX)), (loop.go, Type(BOOL)), (loop.next_go, Type(BOOL)))
        for first, carried, following in zip(loop.init, loop.carry, loop.next, strict=True):
            yield from ((first, carried.type), (following, carried.type))


def _require_type(value: Value, expected: Type, where: str) -> None:
    lengths = zip(value.shape, expected.shape, strict=False)
    clash = any(isinstance(m, int) and isinstance(n, int) and m != n for m, n in lengths)
    if clash or value.dtype != expected.dtype or value.ndim != len(expected.shape):
        raise VerificationError(f"{where}: expected {expected}, found {value!r}")
