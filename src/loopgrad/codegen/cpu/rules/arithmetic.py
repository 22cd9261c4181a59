"""Elementwise ops: an instruction for scalars, and a larger expression for arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.codegen.cpu.arrays import Applied, Node, Splat
from loopgrad.codegen.cpu.code import Code
from loopgrad.codegen.cpu.lanes import Lanes
from loopgrad.codegen.cpu.regions import rule
from loopgrad.codegen.cpu.rules.views import give
from loopgrad.codegen.cpu.scope import Scope
from loopgrad.codegen.llvm import scalars
from loopgrad.ir import Op


@rule(ops.Elementwise)
def _elementwise(scope: Scope, op: Op, *args: Any) -> None:
    result, name, contract = op.result, op.primitive.name, op in scope.program.fusable
    if not result.shape:
        return scope.define(result, _scalar(scope, op, contract))
    node: Node = Applied(result.dtype, name, tuple(map(scope.node, op.operands)), contract)
    if all(isinstance(operand, Splat) for operand in node.children):
        node = Splat(result.dtype, Lanes(scope.memory).evaluate(node))
    return give(scope, result, node)


def _scalar(scope: Scope, op: Op, contract: bool) -> str:
    code, name, dtype = scope.code, op.primitive.name, op.result.dtype
    operands = list(map(scope.scalar, op.operands))
    if op in scope.program.reorderable:
        return in_any_order(scope, name, dtype, *operands)
    if op.primitive is ops.select and contract and dtype == ir.FLOAT and op.args[0].made_by(ops.read):
        return _blend(code, *operands)
    return scalars.emit(code.fn, name, [value.dtype for value in op.operands], dtype, operands, contract=contract)


def in_any_order(scope: Scope, name: str, dtype: np.dtype, total: str, term: str) -> str:
    return scope.code.fn.value(f"f{name} reassoc contract {scalars.llvm_type(dtype)} {total}, {term}")


def _blend(code: Code, flag: str, a: str, b: str) -> str:
    """A choice by a flag from the tape. LLVM would branch on it, and such flags are often hard to predict."""
    fn, fence = code.fn, "llvm.arithmetic.fence.v2f64"
    mask = fn.value(f"bitcast i64 {fn.value(f'sext i1 {flag} to i64')} to double")
    mask, a, b = (fn.value(f"insertelement <2 x double> zeroinitializer, double {x}, i64 0") for x in (mask, a, b))
    bits = fn.value(f"bitcast <2 x double> {fn.call(fence, mask)} to <2 x i64>")
    signs = fn.value(f"icmp slt <2 x i64> {bits}, zeroinitializer")
    chosen = fn.call(fence, fn.value(f"select <2 x i1> {signs}, <2 x double> {a}, <2 x double> {b}"))
    return fn.value(f"extractelement <2 x double> {chosen}, i64 0")
