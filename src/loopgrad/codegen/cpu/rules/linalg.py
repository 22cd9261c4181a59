"""Products, and the ops that a routine of the runtime computes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from loopgrad import ir, ops
from loopgrad.codegen.cpu import arrays
from loopgrad.codegen.cpu.arrays import Applied, Node, Stored
from loopgrad.codegen.cpu.code import Int
from loopgrad.codegen.cpu.regions import rule
from loopgrad.codegen.cpu.rules.reductions import is_written_out, reduce_into
from loopgrad.codegen.cpu.rules.views import repeated, used_once
from loopgrad.codegen.cpu.scope import Scope
from loopgrad.codegen.runtime import NOT_FACTORISED, OK, linalg
from loopgrad.ir import Op, Value

# A product of matrices with no more terms than this is not worth a call.
MOST_INLINE_TERMS = 2048


@rule(ops.matmul)
def _matmul(scope: Scope, op: Op, a: Value, b: Value) -> None:
    shape = (*a.shape, *(b.shape[-1:] if b.ndim > 1 else ()))
    inner, rank = a.ndim - 1, len(shape)
    written_out = is_written_out(shape, [inner])
    small = scope.code.limit(scope.code.size(scope.shape(shape))) <= MOST_INLINE_TERMS
    if min(a.ndim, b.ndim) > 1 and a.dtype.char in "fdFD" and not (written_out or small):
        return _general_product(scope, op.result, a, b)
    factors = [(a, list(range(a.ndim))), (b, [0, 2, 3] if b.ndim == 3 else list(range(inner, rank)))]
    for x, _ in factors:
        if x.ndim < rank:
            repeated(scope, x)
        elif written_out:
            used_once(scope, x)
    nodes = (
        scope.node(x) if x.ndim == rank else arrays.spread(scope.code, scope.node(x), axes, rank) for x, axes in factors
    )
    return reduce_into(scope, op.result, Applied(a.dtype, "mul", tuple(nodes)), shape, "sum", [inner])


def _general_product(scope: Scope, result: Value, a: Value, b: Value) -> None:
    code = scope.code
    product = scope.new_like(result)
    matrices: list[Node] = [scope.stored(a), scope.stored(b), product]
    (*_, rows, inner), columns = scope.shape(a.shape), scope.index(b.shape[-1])
    code.spend(code.size([rows, inner, columns]))
    with code.counting(scope.index(a.shape[0]) if a.ndim == 3 else 1) as batch:
        left, right, out = arrays.at(code, matrices, 3, {0: batch}) if a.ndim == 3 else matrices
        assert isinstance(left, Stored) and isinstance(right, Stored) and isinstance(out, Stored)
        operands = left.pointer, *left.strides, right.pointer, *right.strides, out.pointer, out.strides[0]
        _call(scope, "gemm", a, rows, columns, inner, *operands, 0)
    scope.give(result, product)


def _call(scope: Scope, name: str, like: Value, *operands: Int) -> str:
    """Call a routine, and give whether it succeeded."""
    code = scope.code
    status = code.fn.call(linalg.routine(code.module, name, like.dtype), code.context, *operands)
    succeeded = code.value("i1", f"icmp eq i32 {status}, {OK}")
    gave_up = code.value("i1", f"icmp eq i32 {status}, {NOT_FACTORISED}")
    with code.unless(code.value("i1", f"or i1 {succeeded}, {gave_up}"), returns=True):
        code.fn.do(f"ret i32 {status}")
    return succeeded


def _rows_and_length(scope: Scope, shapes: list[tuple[Int, ...]]) -> tuple[Int, ...]:
    return scope.code.size(shapes[0][:-1]), shapes[0][-1]


# The sizes that each routine takes first, from its operands' shapes.
SIZES: dict[ir.Primitive, Callable[[Scope, list[tuple[Int, ...]]], tuple[Int, ...]]] = {
    **dict.fromkeys([ops.solve, ops.triangular_solve], lambda _, shapes: shapes[1]),
    **dict.fromkeys([ops.det, ops.slogdet, ops.cholesky, ops.eigh], lambda _, shapes: shapes[0][:1]),
    **dict.fromkeys([ops.qr, ops.svd], lambda _, shapes: shapes[0]),
    **dict.fromkeys([ops.fft, ops.argsort], _rows_and_length),
}


@rule(*SIZES)
def _routine(scope: Scope, op: Op, *args: Any) -> None:
    """A routine takes the sizes, the operands, the results and then the op's flags."""
    code, shapes = scope.code, [scope.shape(x.shape) for x in op.operands]
    operands = [scope.contiguous(x) for x in op.operands]
    results = {result: scope.new_like(result) for result in op.results if result.dtype != ir.BOOL}
    pointers = [array.pointer for array in (*operands, *results.values())]
    flags = [int(flag) for flag in args[len(operands) :]]
    code.spend(code.size([*shapes[0], 64]))
    sizes = SIZES[op.primitive](scope, shapes)
    succeeded = _call(scope, op.primitive.name, op.operands[0], *sizes, *pointers, *flags)
    for result in op.results:
        if result in results:
            scope.give(result, results[result])
        else:
            scope.define(result, succeeded)
