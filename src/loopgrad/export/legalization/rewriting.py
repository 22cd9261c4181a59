"""Applies tables of rules to a graph, and words what an export has to say about an op."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from loopgrad import ir, ops, passes
from loopgrad.errors import UnsupportedError
from loopgrad.ir import Op, Value

# A rule takes an op's arguments and gives what stands for it, or None to leave it.
Rules = dict[ir.Primitive, Callable[..., Any]]

_WIDER = {np.dtype(name): ir.INDEX for name in ("?", "i1", "i2", "u1", "u2", "u4")} | {np.dtype("f2"): np.dtype("f4")}
_COMPUTING = (ops.reduce, ops.cumsum, ops.matmul, ops.arg_extreme, ops.argsort, ops.scatter_add)
_OF_ANY_WIDTH = (ops.convert, ops.add_overflows, ops.sub_overflows, ops.mul_overflows)
_LOGIC = (ops.and_, ops.or_, ops.xor, ops.not_, ops.eq)


def rewritten(graph: ir.Graph, guards: Rules, expansions: Rules) -> ir.Graph:
    graph = _Rewriter(guards).graph(passes.finalize(graph))
    while True:
        rewriter = _Widener(expansions)
        graph = rewriter.graph(graph)
        if not rewriter.changed:
            return passes.prune(graph)


class _Rewriter(ir.Copier):
    def __init__(self, rules: Rules) -> None:
        super().__init__()
        self.rules, self.changed = rules, False

    def emit(self, op: Op) -> Sequence[Value]:
        with ir.placed(ir.Placement(xla_scope=op.placement.xla_scope)):
            outcome = self.replacement(op)
            if outcome is None:
                return super().emit(op)
        self.changed = True
        return outcome if op.primitive.multiple else (outcome,)

    def replacement(self, op: Op) -> Any:
        rule = self.rules.get(op.primitive)
        return rule(*self.values(op.args)) if rule else None


class _Widener(_Rewriter):
    """Also computes narrow dtypes in wide ones, since other systems have few ops for them. Integers wrap alike."""

    def replacement(self, op: Op) -> Any:
        primitive = op.primitive
        if not (primitive in _COMPUTING or isinstance(primitive, ops.Elementwise)) or primitive in _OF_ANY_WIDTH:
            return super().replacement(op)
        first = int(primitive is ops.select)
        narrow = op.operands[first].dtype
        if narrow not in _WIDER or (narrow == ir.BOOL and primitive in _LOGIC):
            return super().replacement(op)
        if narrow == ir.BOOL and primitive is ops.select:
            condition, a, b = self.values(op.args)
            return condition & a | ~condition & b
        args = self.values(op.args)
        wide = ir.substitute(args[first:], lambda x: ops.convert(x, _WIDER[narrow]) if x.dtype == narrow else x)
        result = primitive(*args[:first], *wide)
        if primitive is ops.reduce and args[1] in ("max", "min") and narrow.kind != "f":
            # The extreme of no elements is the narrow dtype's, too.
            limit = ops.maximum if args[1] == "max" else ops.minimum
            result = limit(result, int(ops.reduction_identity(args[1], narrow)))
        return ops.convert(result, op.result.dtype)


def refusal(op: Op, target: str) -> UnsupportedError:
    """The error for an op that the target cannot express."""
    where = f"{op.source}, in {op.source.function}: " if op.source else ""
    if op.primitive in ops.CALLS_OF_PYTHON:
        return UnsupportedError(
            f"{where}{target} cannot express {op.args[0]}, which calls Python. Remove it before exporting."
        )
    dtypes = [x.dtype for x in (*op.operands, *op.results)]
    dtype = next((each for each in dtypes if each.kind == "c"), dtypes[0] if dtypes else None)
    way_out = "Write it with other operations, or do that step outside the exported function."
    return UnsupportedError(f"{where}{target} cannot express {op.primitive.name} on {dtype}. {way_out}")


def require_shallow(graph: ir.Graph, deepest: int, target: str) -> None:
    for op in graph.body.walk():
        if op.regions and op.regions[0].depth > deepest:
            reason = f"{target} cannot nest loops and branches more than {deepest} deep, and each `elif` is one more"
            raise UnsupportedError(f"{op.source}: {reason}. Look the cases up in an array, or halve them with an `if`.")


def describe_check(op: Op) -> str:
    """What the other system reports when a check fails. It names the file, but not the folders that lead to it."""
    failure, source = op.args[1], op.source
    where = f" at {PurePath(source.file).name}:{source.line}" if source and source.line else ""
    message = getattr(failure, "message", "")
    return f"{failure}{where}: {message}" if message else f"{failure}{where}"
