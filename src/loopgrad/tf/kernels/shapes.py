"""Ops that measure, make, reshape, join and split tensors."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from loopgrad import ir, ops, protos
from loopgrad.arrays import arranging
from loopgrad.arrays.arranging import move_axis, replaced
from loopgrad.arrays.matrices import conjugate
from loopgrad.ir import Dim, Value
from loopgrad.tf.kernels import arrays
from loopgrad.tf.kernels.arrays import alike, choose, conform, equal, every, larger
from loopgrad.tf.kernels.registry import KernelError, UnsupportedKernel, kernel, require, require_few, require_rank
from loopgrad.tf.kernels.sizes import INT32, axis_of, dim, dims, from_dim, from_dims, length, lengths, static


@kernel("DeepCopy", "GuaranteeConst", "XlaClusterOutput")
def identity(*inputs: Value) -> tuple[Value, ...]:
    return inputs


@kernel("StopGradient", "PreventGradient")
def stop_gradient(x: Value) -> Value:
    return ops.stop_gradient(x)


@kernel("EnsureShape")
def ensure_shape(x: Value, *, shape: protos.Shape) -> Value:
    if shape.dims is None:
        return x
    require_rank(x, len(shape.dims))
    return conform(x, [m if n is None else n for m, n in zip(x.shape, shape.dims, strict=True)])


@kernel("Shape", "ShapeN")
def shape_of(*inputs: Value, out_type: np.dtype = INT32) -> list[Value]:
    return [from_dims(x.shape, out_type) for x in inputs]


@kernel("Size")
def size_of(x: Value, *, out_type: np.dtype = INT32) -> Value:
    return from_dim(ops.size(x.shape), out_type)


@kernel("Rank")
def rank_of(x: Value) -> Value:
    return from_dim(x.ndim)


@kernel("Fill")
def fill(shape: Value, value: Value) -> Value:
    return ops.full(lengths(shape), ops.reshape(value, ()))


@kernel("ZerosLike")
def zeros_like(x: Value) -> Value:
    return ops.zeros(x.shape, x.dtype)


@kernel("OnesLike")
def ones_like(x: Value) -> Value:
    return ops.full(x.shape, 1, x.dtype)


@kernel("Empty")
def empty(shape: Value, *, dtype: np.dtype) -> Value:
    return ops.zeros(lengths(shape), dtype)


@kernel("Range")
def arange(start: Value, limit: Value, delta: Value) -> Value:
    start, limit, delta = (ops.reshape(x, ()) for x in (start, limit, delta))
    require(ops.ne(delta, 0), "the step must not be zero")
    if start.dtype.kind == "f":
        count = ir.as_dim(ops.convert(ops.ceil((limit - start) / delta), ir.INDEX))
    else:
        gap, step = dim(limit) - dim(start), dim(delta) if delta.const != 0 else 1
        count = gap if step == 1 else ir.as_dim(-ops.floordiv(-gap, step))
    require(
        ops.select(delta > 0, start <= limit, start >= limit), "steps of {} never go from {} to {}", delta, start, limit
    )
    steps = ops.convert(ops.iota(max(count, 0) if isinstance(count, int) else count), start.dtype)
    steps = steps if delta.const == 1 else steps * delta
    return steps if start.const == 0 else start + steps


@kernel("LinSpace")
def linspace(start: Value, stop: Value, count: Value) -> Value:
    n = length(dim(count))
    require(n > 0, "it needs at least one point")
    positions = ops.iota(n)
    points = start + ops.convert(positions, start.dtype) * ((stop - start) / ops.convert(larger(n - 1, 1), start.dtype))
    return ops.select(ops.eq(positions, larger(n - 1, 1)), stop, points)


@kernel("OneHot")
def one_hot(indices: Value, depth: Value, on: Value, off: Value, *, axis: int = -1) -> Value:
    axis = axis_of(axis, indices.ndim + 1)
    shape = (*indices.shape[:axis], length(dim(depth)), *indices.shape[axis:])
    hot = ops.eq(arranging.spread_over(arrays.as_positions(indices), shape, [axis]), arranging.coordinate(shape, axis))
    return ops.select(hot, on, off)


@kernel("Reshape")
def reshape(x: Value, shape: Value) -> Value:
    wanted = dims(shape)
    if -1 in wanted:
        axis = wanted.index(-1)
        others = [length(n) for n in replaced(wanted, axis)]
        wanted = [*others[:axis], _missing_length(x.shape, others), *others[axis:]]
    elif any(ir.bounds(n)[0] < 0 for n in wanted):
        missing = _missing_length(x.shape, [choose(equal(n, -1), 1, n) for n in wanted])
        wanted = [length(choose(equal(n, -1), missing, n)) for n in wanted]
    return arrays.reshaped(x, wanted)


def _missing_length(shape: Sequence[Dim], others: Sequence[Dim]) -> Dim:
    """What -1 stands for. Where another length is zero, TensorFlow leaves the zeros out of both sizes."""
    ours, theirs = (list(shape), others) if 0 in others else arrays.cancelled(shape, others)
    known, divisor = ops.size([n for n in ours if isinstance(n, int)]), ops.size(theirs)
    if isinstance(divisor, int) and divisor and known % divisor == 0:
        return ops.size([known // divisor, *(n for n in ours if not isinstance(n, int))])
    total = choose(equal(divisor, 0), ops.size([larger(n, 1) for n in ours]), ops.size(ours))
    return total // ops.size([larger(n, 1) for n in theirs])


@kernel("ExpandDims")
def expand_dims(x: Value, axis: Value) -> Value:
    at = axis_of(axis, x.ndim + 1)
    return ops.reshape(x, (*x.shape[:at], 1, *x.shape[at:]))


@kernel("Squeeze")
def squeeze(x: Value, *, squeeze_dims: Sequence[int] = ()) -> Value:
    if not squeeze_dims:
        for n in x.shape:
            if not isinstance(n, int):
                failure = ops.Failure(UnsupportedKernel, "a Squeeze with no axes gives a rank that depends on the data")
                ops.check(~equal(n, 1), failure)
        return ops.reshape(x, [n for n in x.shape if n != 1])
    axes = {axis_of(axis, x.ndim) for axis in squeeze_dims}
    x = conform(x, [1 if axis in axes else n for axis, n in enumerate(x.shape)])
    return ops.reshape(x, [n for axis, n in enumerate(x.shape) if axis not in axes])


@kernel("Transpose")
def transpose(x: Value, order: Value) -> Value:
    return ops.transpose(x, [axis_of(axis, x.ndim) for axis in static(order, "order of axes")])


@kernel("ConjugateTranspose")
def conjugate_transpose(x: Value, order: Value) -> Value:
    return conjugate(transpose(x, order))


@kernel("InvertPermutation")
def invert_permutation(x: Value) -> Value:
    require_rank(x, 1)
    order = ops.argsort(x)
    require(ops.eq(ops.convert(ops.gather(x, [order]), ir.INDEX), ops.iota(x.shape[0])), "it is not a permutation")
    return ops.convert(order, x.dtype)


@kernel("BroadcastTo")
def broadcast_to(x: Value, shape: Value) -> Value:
    return arrays.broadcast_to(x, lengths(shape))


@kernel("BroadcastArgs")
def broadcast_args(first: Value, second: Value) -> Value:
    return from_dims(_broadcast_of(dims(first), dims(second)), first.dtype)


def _broadcast_of(first: Sequence[Dim], second: Sequence[Dim]) -> ir.Shape:
    fits = [equal(m, n) | equal(m, 1) | equal(n, 1) for m, n in zip(first[::-1], second[::-1], strict=False)]
    require(every(fits), "the shapes {} and {} do not broadcast", first, second)
    return arrays.broadcast_shape(first, second)


@kernel("BroadcastGradientArgs", outputs=("r0", "r1"))
def broadcast_gradient_args(first: Value, second: Value) -> list[Value]:
    """The axes along which each operand's cotangent is summed. One that may be 1 long in both is left out."""
    shapes = dims(first), dims(second)
    whole = _broadcast_of(*shapes)
    results = []
    for shape in shapes:
        padded = [1] * (len(whole) - len(shape)) + shape
        flags = [_is_repeated(m, n) for m, n in zip(padded, whole, strict=True)]
        if all(flag.is_const for flag in flags):
            axes = [] if shapes[0] == shapes[1] else [axis for axis, flag in enumerate(flags) if flag.const]
            results.append(from_dims(axes, first.dtype))
        else:
            results.append(ops.convert(ops.nonzero(ops.pack(flags)), first.dtype))
    return results


def _is_repeated(m: Dim, n: Dim) -> Value:
    return ir.constant(m == 1) if isinstance(m, int) or m == n else equal(m, 1) & ~equal(n, 1)


@kernel("Tile")
def tile(x: Value, multiples: Value) -> Value:
    pairs = list(zip(lengths(multiples), x.shape, strict=True))
    kept = [2 * axis + 1 for axis, n in enumerate(x.shape) if n != 1]
    core = ops.reshape(x, [n for n in x.shape if n != 1])
    shape = [ops.size(pair) for pair in pairs]
    if all(1 in pair for pair in pairs):
        return ops.broadcast(core, shape, [axis // 2 for axis in kept])
    return ops.reshape(ops.broadcast(core, list(itertools.chain(*pairs)), kept), shape)


@kernel("Pack")
def pack(*parts: Value, axis: int = 0) -> Value:
    packed = ops.pack(alike(parts))
    return move_axis(packed, 0, axis_of(axis, packed.ndim))


@kernel("Unpack")
def unpack(x: Value, *, num: int, axis: int = 0) -> list[Value]:
    axis = axis_of(axis, x.ndim)
    require_few(num, "outputs")
    x = conform(x, replaced(x.shape, axis, num))
    return [ops.read(x, arranging.on_axis(x, axis, position)) for position in range(num)]


@kernel("ConcatV2")
def concat(*inputs: Value) -> Value:
    *parts, which = inputs
    parts = [x if x.shape else ops.reshape(x, [1]) for x in parts]
    axis = axis_of(which, parts[0].ndim)
    if any(x.ndim != parts[0].ndim for x in parts):
        raise KernelError("the tensors to join differ in rank")
    shape = [next((x.shape[k] for x in parts if isinstance(x.shape[k], int)), n) for k, n in enumerate(parts[0].shape)]
    return ops.concatenate([conform(x, replaced(shape, axis, x.shape[axis])) for x in parts], axis)


@kernel("ParallelConcat")
def concat_rows(*rows: Value) -> Value:
    return ops.concatenate(alike(rows))


@kernel("Concat")
def concat_axis_first(axis: Value, *parts: Value) -> Value:
    return concat(*parts, axis)


@kernel("ConcatOffset")
def concat_offset(which: Value, *shapes: Value) -> list[Value]:
    rank = len(dims(shapes[0]))
    axis = axis_of(which, rank)
    starts = itertools.accumulate((dims(shape)[axis] for shape in shapes[:-1]), initial=0)
    return [from_dims(replaced([0] * rank, axis, start), shapes[0].dtype) for start in starts]


@kernel("Split")
def split(which: Value, x: Value, *, num_split: int) -> list[Value]:
    axis = axis_of(which, x.ndim)
    total = x.shape[axis]
    require_few(num_split, "outputs")
    require(equal(total % num_split, 0), "a length of {} does not split into {} equal parts", total, num_split)
    return [arranging.part(x, axis, k * (total // num_split), total // num_split) for k in range(num_split)]


@kernel("SplitV")
def split_unevenly(x: Value, sizes: Value, which: Value) -> list[Value]:
    axis, given = axis_of(which, x.ndim), dims(sizes)
    rest = x.shape[axis] - sum(given) - 1
    widths = [length(choose(equal(n, -1), rest, n)) for n in given]
    require(equal(sum(widths), x.shape[axis]), "the parts {} do not add up to {}", given, x.shape[axis])
    starts = itertools.accumulate(widths, initial=0)
    return [arranging.part(x, axis, start, width) for start, width in zip(starts, widths, strict=False)]
