"""The ops of object detectors: non-maximum suppression, and cropping boxes out of images."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays import arranging
from loopgrad.arrays.arranging import flatten, move_axis
from loopgrad.arrays.mapping import map_rows
from loopgrad.ir import Dim, Value
from loopgrad.tf.kernels import arrays
from loopgrad.tf.kernels.arrays import conform, leading, smaller
from loopgrad.tf.kernels.registry import kernel, pulled_back, require, require_rank
from loopgrad.tf.kernels.sizes import INT32, dim, from_dim, length, lengths

FLOAT32 = np.dtype(np.float32)


class _Chosen(NamedTuple):
    """The first `length` positions and scores are those of the boxes that stay, from the best. The rest are zeros."""

    positions: Value
    scores: Value
    length: Dim

    def results(self, is_padded: bool = False) -> list[Value]:
        n = self.positions.shape[0] if is_padded else self.length
        positions, scores = (arranging.part(x, 0, 0, n) for x in self[:2])
        return [ops.convert(positions, INT32), scores, from_dim(self.length)]


def _corners(boxes: Value) -> list[Value]:
    boxes = conform(boxes, (boxes.shape[0], 4))
    return [ops.read(boxes, arranging.on_axis(boxes, 1, k)) for k in range(4)]


def _overlaps_among(boxes: Value) -> Callable[[Value], Value]:
    """A function from a box's position to its intersection over its union with each box."""
    y1, x1, y2, x2 = _corners(ops.convert(ops.stop_gradient(boxes), FLOAT32))
    spans = [(ops.minimum(*ends), ops.maximum(*ends)) for ends in ((y1, y2), (x1, x2))]
    areas = ops.mul(*(high - low for low, high in spans))

    def overlaps(k: Value) -> Value:
        sides = (ops.minimum(high, ops.read(high, [k])) - ops.maximum(low, ops.read(low, [k])) for low, high in spans)
        shared, own = ops.mul(*(ops.maximum(side, 0) for side in sides)), ops.read(areas, [k])
        return ops.select((areas > 0) & (own > 0), shared / (areas + own - shared), 0)

    return overlaps


def _suppressed(
    overlaps: Callable[[Value], Value], scores: Value, most: Dim, limit: Value, least: Value, sigma: Value | None = None
) -> _Chosen:
    """With a positive `sigma`, an overlap lowers a score and removes nothing: Bodla et al., "Soft-NMS" (2017)."""
    scores, least = ops.stop_gradient(scores), ops.convert(least, scores.dtype)
    steps = ops.iota(scores.shape[0])

    def above_least(x: Value) -> tuple[Value, Value]:
        return ops.reduce(x > least, "max"), ops.select(x > least, x, -np.inf)

    def choose(trip: Value, carry: tuple[Value, ...]) -> tuple[Value, list[Value]]:
        left, positions, chosen = carry
        best = ops.arg_extreme(left, "max", 0)
        overlap = overlaps(best)
        lowered = ops.select(overlap > ops.convert(limit, overlap.dtype), -np.inf, left)
        if sigma is not None:
            decay = ops.exp(-0.5 / sigma * ops.convert(overlap * overlap, sigma.dtype))
            lowered = ops.select(sigma > 0, left * decay, lowered)
        go, rest = above_least(ops.select(ops.eq(steps, best), -np.inf, lowered))
        return go, [rest, ops.update(positions, [trip], best), ops.update(chosen, [trip], ops.read(left, [best]))]

    go, left = above_least(scores)
    start = [left, ops.zeros([most], ir.INDEX), ops.zeros([most], scores.dtype)]
    count, (_, positions, chosen) = ir.loop(choose, start, count=most, go=go)
    return _Chosen(positions, chosen, ir.as_dim(count))


def _by_boxes(boxes: Value, scores: Value, most: Dim, limit: Value, *rest: Value) -> _Chosen:
    require((limit >= 0) & (limit <= 1), "the limit on the overlap must be from 0 to 1")
    return _suppressed(_overlaps_among(boxes), conform(scores, boxes.shape[:1]), most, limit, *rest)


@kernel("NonMaxSuppression", "NonMaxSuppressionV2", "NonMaxSuppressionV3")
def suppress(boxes: Value, scores: Value, most: Value, *given: Value, iou_threshold: float = 0.5) -> Value:
    defaults = [ir.constant(iou_threshold, FLOAT32), ir.constant(-np.inf, FLOAT32)]
    room = smaller(length(dim(most)), boxes.shape[0])
    return _by_boxes(boxes, scores, room, *given, *defaults[len(given) :]).results()[0]


@kernel("NonMaxSuppressionV5", outputs=("selected_indices", "selected_scores", "valid_outputs"))
def suppress_softly(
    boxes: Value, scores: Value, most: Value, *limits: Value, pad_to_max_output_size: bool = False
) -> list[Value]:
    room = length(dim(most)) if pad_to_max_output_size else smaller(length(dim(most)), boxes.shape[0])
    return _by_boxes(boxes, scores, room, *limits).results(pad_to_max_output_size)


@kernel("NonMaxSuppressionV4", outputs=("selected_indices", "valid_outputs"))
def suppress_and_count(*inputs: Value, pad_to_max_output_size: bool = False) -> list[Value]:
    return suppress_softly(*inputs, pad_to_max_output_size=pad_to_max_output_size)[::2]


@kernel("NonMaxSuppressionWithOverlaps")
def suppress_by_table(overlaps: Value, scores: Value, most: Value, limit: Value, least: Value) -> Value:
    table = ops.transpose(conform(ops.stop_gradient(overlaps), scores.shape * 2))
    room = smaller(length(dim(most)), scores.shape[0])
    return _suppressed(lambda k: ops.read(table, [k]), scores, room, limit, least).results()[0]


@kernel("CombinedNonMaxSuppression", outputs=("nmsed_boxes", "nmsed_scores", "nmsed_classes", "valid_detections"))
def suppress_each_class(
    boxes: Value,
    scores: Value,
    most_of_class: Value,
    most: Value,
    *limits: Value,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
) -> Sequence[Value]:
    """The best boxes of each image, of all classes together."""
    require_rank(scores, 3)
    require_rank(boxes, 4)
    (batch, count, classes), each, total = scores.shape, length(dim(most_of_class)), length(dim(most))
    require(ops.and_(each > 0, total > 0), "it must keep at least one box")
    boxes = arrays.broadcast_to(ops.stop_gradient(boxes), (batch, count, classes, 4))
    room, total = smaller(each, count), smaller(total, each * classes) if pad_per_class else total

    def of_class(boxes: Value, scores: Value) -> list[Value]:
        chosen = _by_boxes(boxes, scores, room, *limits)
        return [ops.gather(boxes, [chosen.positions]), chosen.scores, ops.iota(room) < chosen.length]

    def of_image(boxes: Value, scores: Value) -> list[Value]:
        boxes, scores, is_kept = (flatten(x, 0, 2) for x in map_rows(of_class, boxes, scores))
        order = arranging.part(ops.argsort(ops.select(is_kept, -scores, np.inf)), 0, 0, smaller(total, classes * room))
        boxes = ops.minimum(ops.maximum(boxes, 0), 1) if clip_boxes else boxes
        labels = ops.convert(flatten(arranging.coordinate((classes, room), 0)), FLOAT32)
        best = [ops.gather(ops.select(leading(is_kept, x.shape), x, 0), [order]) for x in (boxes, scores, labels)]
        padded = [arranging.pad(x, [(0, total - x.shape[0]), *[(0, 0)] * (x.ndim - 1)]) for x in best]
        found = ops.reduce(ops.convert(ops.gather(is_kept, [order]), INT32), "sum")
        return [*(ops.reshape(x, (total, *x.shape[1:])) for x in padded), found]

    return map_rows(of_image, move_axis(boxes, 2, 1), move_axis(scores, 2, 1))


def _sample_points(start: Value, stop: Value, old: Dim, new: Dim) -> Value:
    """Where the new pixels of each box lie along an axis, in old pixels. They round as in TensorFlow."""
    shape, last = (*start.shape, new), ops.convert(old - 1, FLOAT32)
    step = (stop - start) * last / ops.convert(arrays.larger(new - 1, 1), FLOAT32)
    spread = leading(start * last, shape) + ops.convert(arranging.coordinate(shape, 1), FLOAT32) * leading(step, shape)
    return ops.select(new > 1, spread, leading(0.5 * (start + stop) * last, shape))


def _crops(images: Value, boxes: Value, owners: Value, size: Sequence[Dim], method: str, fill: float = 0) -> Value:
    require_rank(images, 4)
    require(arrays.every([n > 0 for n in (*size, *images.shape[1:3])]), "an image and a crop must not be empty")
    y1, x1, y2, x2 = _corners(boxes)
    grid = (*y1.shape, *size)
    shape, owners = (*grid, images.shape[3]), leading(arrays.checked_positions(owners, images.shape[0]), grid)
    points, is_inside = [], ir.constant(True)
    for axis, ends in enumerate([(y1, y2), (x1, x2)], start=1):
        along = _sample_points(*ends, images.shape[axis], grid[axis])
        fits = (along >= 0) & (along <= ops.convert(images.shape[axis] - 1, FLOAT32))
        points.append(ops.broadcast(ops.select(fits, along, 0), grid, [0, axis]))
        is_inside &= ops.broadcast(fits, grid, [0, axis])
    y, x = points

    def pixels(row: Value, column: Value) -> Value:
        return ops.convert(ops.gather(images, [owners, *(ops.convert(k, ir.INDEX) for k in (row, column))]), FLOAT32)

    def between(point: Value, read: Callable[[Value], Value]) -> Value:
        before, after = read(ops.floor(point)), read(ops.ceil(point))
        return before + (after - before) * leading(point - ops.floor(point), shape)

    if method == "nearest":
        crops = pixels(ops.floor(y + 0.5), ops.floor(x + 0.5))
    else:
        crops = between(y, lambda row: between(x, lambda column: pixels(row, column)))
    return ops.select(leading(is_inside, shape), crops, fill)


@kernel("CropAndResize")
def crop_and_resize(*inputs: Value, method: str = "bilinear", extrapolation_value: float = 0) -> Value:
    images, boxes, owners, size = inputs
    return _crops(images, boxes, owners, lengths(size), method, extrapolation_value)


@kernel("CropAndResizeGradImage")
def crop_grad_images(dy: Value, boxes: Value, owners: Value, shape: Value, *, T: np.dtype, method: str = "") -> Value:
    return pulled_back(
        lambda images: _crops(images, boxes, owners, dy.shape[1:3], method), ops.zeros(lengths(shape), T), dy
    )


@kernel("CropAndResizeGradBoxes")
def crop_grad_boxes(dy: Value, images: Value, boxes: Value, owners: Value) -> Value:
    return pulled_back(lambda boxes: _crops(images, boxes, owners, dy.shape[1:3], "bilinear"), boxes, dy)
