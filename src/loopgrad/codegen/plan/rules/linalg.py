"""Products, and the ops that a routine of the runtime computes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from loopgrad import ir, ops
from loopgrad.codegen.plan import arrays
from loopgrad.codegen.plan.arrays import Applied, Node, Stored
from loopgrad.codegen.plan.assignment import BufferAssignment
from loopgrad.codegen.plan.indices import Int, Symbol, limit, size
from loopgrad.codegen.plan.kernels import Kernel, Store
from loopgrad.codegen.plan.regions import rule
from loopgrad.codegen.plan.rules.reductions import is_written_out, reduce_into
from loopgrad.codegen.plan.rules.views import repeated, used_once
from loopgrad.codegen.plan.statements import Block, Call, For
from loopgrad.ir import Op, Value
from loopgrad.ops.linalg import is_gram

# A product of matrices with no more terms than this is not worth a call.
MOST_INLINE_TERMS = 2048


@rule(ops.matmul)
def _matmul(here: BufferAssignment, op: Op, a: Value, b: Value) -> None:
    shape = (*a.shape, *(b.shape[-1:] if b.ndim > 1 else ()))
    inner, rank = a.ndim - 1, len(shape)
    written_out = is_written_out(shape, [inner])
    small = limit(size(here.shape(shape))) <= MOST_INLINE_TERMS
    if min(a.ndim, b.ndim) > 1 and a.dtype.char in "fdFD" and not (written_out or small):
        return _general_product(here, op.result, a, b)
    factors = [(a, list(range(a.ndim))), (b, [0, 2, 3] if b.ndim == 3 else list(range(inner, rank)))]
    for x, axes in factors:
        if x.ndim < rank:
            repeated(here, x, along_rows=rank - 1 in axes)
        elif written_out:
            used_once(here, x)
    nodes = (here.node(x) if x.ndim == rank else arrays.spread(here.node(x), axes, rank) for x, axes in factors)
    return reduce_into(here, op.result, Applied(a.dtype, ops.mul, tuple(nodes)), shape, "sum", [inner])


def _general_product(here: BufferAssignment, result: Value, a: Value, b: Value) -> None:
    product = here.new_like(result)
    first = _in_memory(here, a)
    matrices: list[Node] = [first, _swapped(first) if is_gram(a, b) else _in_memory(here, b), product]
    (*_, rows, inner), columns, batch = here.shape(a.shape), here.index(b.shape[-1]), Symbol(name="batch")
    left, right, out = arrays.at(matrices, 3, {0: batch}) if a.ndim == 3 else matrices
    assert isinstance(left, Stored) and isinstance(right, Stored) and isinstance(out, Stored)
    operands = rows, columns, inner, left, *left.strides, right, *right.strides, out, out.strides[0], 0
    call = Call("gemm", a.dtype, operands, size([rows, inner, columns]))
    here.add(For(batch, 0, here.index(a.shape[0]), Block([call])) if a.ndim == 3 else call)
    here.give(result, product)


def _swapped(matrix: Stored) -> Stored:
    return Stored(matrix.dtype, matrix.buffer, matrix.offset, matrix.strides[::-1])


def _in_memory(here: BufferAssignment, x: Value) -> Stored:
    """The routine takes any strides, so an expression is stored by columns if that is how its arrays lie."""
    node = here.node(x)
    tables = [leaf for leaf in node.leaves if 0 not in leaf.strides]
    if x.ndim == 2 and node.children and tables and all(leaf.strides[0] == 1 for leaf in tables):
        by_columns = _swapped(here.new(x.dtype, here.shape(x.shape[::-1])))
        here.bind(x, by_columns)
        here.compute(Kernel(here.shape(x.shape), (Store(by_columns, node),)))
    return here.stored(x)


@rule(ops.triangular_solve, ops.unit_triangular_solve)
def _substitution(here: BufferAssignment, op: Op, a: Value, b: Value, lower: bool) -> None:
    """For one right-hand side, to transpose the matrix would cost more than the solve."""
    node, shape = here.node(a), here.shape(a.shape)
    by_columns = b.shape[1] == 1 and isinstance(node, Stored) and arrays.is_contiguous(_swapped(node), shape)
    operands = _swapped(here.stored(a)) if by_columns else here.contiguous(a), here.contiguous(b)
    x, flags = here.new_like(op.result), map(int, (lower, op.primitive is ops.unit_triangular_solve, by_columns))
    here.add(Call("triangular_solve", a.dtype, (*here.shape(b.shape), *operands, x, *flags), size([*shape, 64])))
    here.give(op.result, x)


def _rows_and_length(shapes: list[tuple[Int, ...]]) -> tuple[Int, ...]:
    return size(shapes[0][:-1]), shapes[0][-1]


# The sizes that each routine takes first, from its operands' shapes.
SIZES: dict[ir.Primitive, Callable[[list[tuple[Int, ...]]], tuple[Int, ...]]] = {
    ops.solve: lambda shapes: shapes[1],
    **dict.fromkeys([ops.det, ops.slogdet, ops.cholesky, ops.eigh], lambda shapes: shapes[0][:1]),
    **dict.fromkeys([ops.lu, ops.robust_eigh, ops.eig, ops.schur], lambda shapes: shapes[0][:1]),
    **dict.fromkeys([ops.qr, ops.svd], lambda shapes: shapes[0]),
    **dict.fromkeys([ops.fft, ops.argsort], _rows_and_length),
}


@rule(*SIZES)
def _routine(here: BufferAssignment, op: Op, *args: Any) -> None:
    """A routine takes the sizes, the operands, the results and then the op's flags."""
    shapes = [here.shape(x.shape) for x in op.operands]
    operands = [here.contiguous(x) for x in op.operands]
    results = {result: here.new_like(result) for result in op.results if result.dtype != ir.BOOL}
    succeeded = next((here.define(result) for result in op.results if result not in results), None)
    flags = [int(flag) for flag in args[len(operands) :]]
    given = *SIZES[op.primitive](shapes), *operands, *results.values(), *flags
    here.add(Call(op.primitive.name, op.operands[0].dtype, given, size([*shapes[0], 64]), succeeded))
    for result, array in results.items():
        here.give(result, array)
