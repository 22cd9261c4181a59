"""Ops that move blocks of space into the batch or the channels, and back."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from loopgrad import ir, ops
from loopgrad.arrays import arranging
from loopgrad.ir import Dim, Value
from loopgrad.ops import Span
from loopgrad.tf.kernels import arrays
from loopgrad.tf.kernels.registry import kernel, require, require_rank
from loopgrad.tf.kernels.sizes import length, lengths
from loopgrad.tf.kernels.slicing import pairs
from loopgrad.tf.kernels.windows import Layout


def _share(n: Dim, parts: Dim) -> Dim:
    require(ops.and_(parts > 0, arrays.equal(n % parts, 0)), "a length of {} does not split into {}", n, parts)
    return n // parts


def _shuffled(x: Value, split: Sequence[Dim], order: Sequence[int], joined: Sequence[Dim]) -> Value:
    return ops.reshape(ops.transpose(arrays.reshaped(x, split), order), joined)


@kernel("SpaceToBatchND")
def space_to_batch(x: Value, block_shape: Value, paddings: Value) -> Value:
    blocks = lengths(block_shape)
    rank, rest = len(blocks), x.shape[len(blocks) + 1 :]
    x = arranging.pad(x, [(0, 0), *pairs(paddings), *[(0, 0)] * len(rest)])
    counts = [_share(n, block) for n, block in zip(x.shape[1:], blocks, strict=False)]
    split = [x.shape[0], *itertools.chain(*zip(counts, blocks, strict=True)), *rest]
    order = [*range(2, 2 * rank + 1, 2), 0, *range(1, 2 * rank, 2), *range(2 * rank + 1, len(split))]
    return _shuffled(x, split, order, [ops.size([*blocks, x.shape[0]]), *counts, *rest])


@kernel("BatchToSpaceND")
def batch_to_space(x: Value, block_shape: Value, crops: Value) -> Value:
    blocks = lengths(block_shape)
    rank, batch = len(blocks), _share(x.shape[0], ops.size(blocks))
    space = [n * block for n, block in zip(x.shape[1:], blocks, strict=False)]
    interleaved = itertools.chain(*((rank + 1 + axis, axis) for axis in range(rank)))
    order = [rank, *interleaved, *range(2 * rank + 1, rank + x.ndim)]
    whole = _shuffled(x, [*blocks, batch, *x.shape[1:]], order, [batch, *space, *x.shape[rank + 1 :]])
    kept = [Span(before, 1, length(n - before - after)) for n, (before, after) in zip(space, pairs(crops), strict=True)]
    return ops.read(whole, [Span(0, 1, batch), *kept])


@kernel("SpaceToBatch")
def squares_to_batch(x: Value, paddings: Value, *, block_size: int) -> Value:
    return space_to_batch(x, ir.constant([block_size] * 2), paddings)


@kernel("BatchToSpace")
def batch_to_squares(x: Value, crops: Value, *, block_size: int) -> Value:
    return batch_to_space(x, ir.constant([block_size] * 2), crops)


def _image_layout(x: Value, data_format: str) -> Layout:
    require_rank(x, 4)
    return Layout([1] * 4, "VALID", data_format)


@kernel("SpaceToDepth")
def space_to_depth(x: Value, *, block_size: int, data_format: str = "NHWC") -> Value:
    layout = _image_layout(x, data_format)
    x = layout.channels_last(x)
    batch, rows, columns, depth = x.shape[0], _share(x.shape[1], block_size), _share(x.shape[2], block_size), x.shape[3]
    split = [batch, rows, block_size, columns, block_size, depth]
    return layout.restored(_shuffled(x, split, [0, 1, 3, 2, 4, 5], [batch, rows, columns, depth * block_size**2]))


@kernel("DepthToSpace")
def depth_to_space(x: Value, *, block_size: int, data_format: str = "NHWC") -> Value:
    layout = _image_layout(x, data_format)
    x = layout.channels_last(x)
    (batch, rows, columns), depth = x.shape[:3], _share(x.shape[3], block_size**2)
    split, joined = [batch, rows, columns, block_size, block_size, depth], [rows * block_size, columns * block_size]
    return layout.restored(_shuffled(x, split, [0, 1, 3, 2, 4, 5], [batch, *joined, depth]))
