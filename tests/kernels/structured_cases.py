"""Cases for the ops on bits, ragged and sparse tensors, boxes and label sequences."""

import numpy as np
from kernel_cases import case, f32, f64, i32, i64, ints, reals, unit, x


def longs(items):
    return ints(items, i64)


def bits():
    for dtype in ("u1", "i2", "u4", "i8", "f4", "f8"):
        case("Bitcast", ints([[1, -2], [2**30, 77]]), type=np.dtype(dtype))
    case("Bitcast", x(3), type=i32)
    case("Bitcast", ints([1, 2, 3]), type=i64)
    case("PopulationCount", ints([0, -1, 6], "i2"))
    for dtype in (f32, f64):
        tiny, most = np.finfo(dtype).smallest_normal, np.finfo(dtype).max
        for goal in (np.inf, -np.inf, 1, np.nan):
            case("NextAfter", reals([1, -1, 2, 0.3, 4 * tiny, most, np.inf, np.nan], dtype), reals(goal, dtype))


def ragged():
    outer, inner, values = longs([0, 2, 2, 3]), longs([0, 1, 4, 6]), x(6, 2)
    for shape in (longs(-1), [-1, -1, -1], [2, 4, 2], [5, 2, -1]):
        for default in (reals(9), reals([7])):
            case("RaggedTensorToTensor", shape, values, default, (inner,), row_partition_types=["ROW_SPLITS"])
    case("RaggedTensorToTensor", [-1, 1, -1], x(6), reals(0), (outer, inner), row_partition_types=["ROW_SPLITS"] * 2)
    by_ids = ["FIRST_DIM_SIZE", "VALUE_ROWIDS", "VALUE_ROWIDS"]
    ids = longs(4), longs([0, 0, 2]), longs([0, 1, 1, 1, 2, 2])
    case("RaggedTensorToTensor", -1, x(6), reals(0), ids, row_partition_types=by_ids)
    case("RaggedTensorToTensor", -1, x(0), reals(0), (longs([0, 0]),), row_partition_types=["ROW_SPLITS"])
    case("RaggedTensorToSparse", (outer, inner), values)
    case("RaggedTensorToSparse", (longs([0, 0]),), x(0))
    case("RaggedGather", (outer, inner), values, ints([2, 0, 1, 0]), OUTPUT_RAGGED_RANK=2, differentiated=None)
    case("RaggedGather", (inner,), values, ints([[2, 0], [1, 1]]), OUTPUT_RAGGED_RANK=2, differentiated=None)
    case("RaggedGather", (inner,), values, ints([3]), OUTPUT_RAGGED_RANK=1)
    case("RaggedRange", ints([0, 5, 9]), ints([3, 5, 2]), ints([2, 1, -3]), differentiated=None)
    case("RaggedRange", reals(0.5), reals([2, -1]), reals(0.4), Tsplits=i32, differentiated=None)
    case("RaggedRange", ints(0), ints(4), ints(0))
    for is_binary, weights in ((False, x(6)), (False, x(0)), (True, x(0))):
        case("RaggedBincount", inner, ints([1, 0, 0, 9, 2, 1]), 3, weights, binary_output=is_binary)
    case("RaggedFillEmptyRows", longs([1, 1, 3]), x(3), longs(5), reals(7), differentiated=1)


def sparse():
    a = longs([[0, 1], [0, 3], [2, 0], [2, 1], [3, 3]]), x(5), longs([5, 4])
    b = longs([[0, 3], [1, 1], [2, 0]]), reals([0.05, 2, -3]), longs([5, 4])
    shuffled = a[0][[3, 0, 4, 2, 1]], *a[1:]
    empty = longs(np.zeros((0, 2))), x(0), longs([2, 4])
    for each in (a, shuffled, empty):
        case("SparseReorder", *each, differentiated=1)
        case("SparseFillEmptyRows", *each, reals(7), differentiated=1)
    case("SparseFillEmptyRowsGrad RaggedFillEmptyRowsGrad", longs([0, 3]), x(5))
    for axis in (0, -1):
        case("SparseConcat", *zip(a, b, strict=True), concat_dim=axis)
        case("SparseSplit", np.int64(axis), *a, num_split=3)
    case("SparseConcat", *zip(a, empty, strict=True), concat_dim=1)
    case("SparseSlice", *a, longs([0, 1]), longs([3, 9]), differentiated=1)
    case("SparseSliceGrad", x(2), a[0], longs([2, 0]), longs([[0, 0], [0, 1]]))
    case("SparseAdd", *a, *b, reals(0), differentiated=None)
    case("SparseAdd", *a, *b, reals(2.1), differentiated=None)
    case("SparseAddGrad", x(3), a[0], b[0], b[0])
    case("SparseSparseMaximum SparseSparseMinimum", *a, *b)
    for axes, keep in (([0], False), ([-1], True), ([0, 1], False)):
        case("SparseReduceSum SparseReduceMax", *a, axes, keep_dims=keep)
        case("SparseReduceSumSparse SparseReduceMaxSparse", *a, axes[:1], keep_dims=keep)
    case("SparseSoftmax", *a)
    case("SparseDenseCwiseAdd SparseDenseCwiseMul SparseDenseCwiseDiv", *a, unit(4))
    case("SparseTensorDenseAdd", *a, x(5, 4))
    case("SparseBincount", a[0], ints([1, 1, 0, 5, 2]), a[2], 3, x(5))
    case("SparseBincount", longs([[0], [2]]), ints([1, 1]), longs([4]), 3, x(0), binary_output=True)
    labels, others = (a[0], ints([1, 1, 0, 5, 2]), a[2]), (b[0], ints([1, 4, 5]), b[2])
    for operation in ("a-b", "b-a", "intersection", "union"):
        case("DenseToDenseSetOperation", ints([[[3, 1, 3], [0, 2, 4]]]), ints([[[1], [7]]]), set_operation=operation)
        case("DenseToSparseSetOperation", ints([[1, 2]] * 5), *labels, set_operation=operation)
        case("SparseToSparseSetOperation", *labels, *others, set_operation=operation)
    case("SetSize", *labels)
    for normalize in (False, True):
        case("EditDistance", *labels, *others, normalize=normalize)


def boxes(*batch):
    corners = unit(*batch, 2) * 0.6
    return np.concatenate([corners, corners + 0.2 + 0.5 * unit(*batch, 2)], -1)


def detection():
    flipped = np.concatenate([boxes(20), boxes(10)[:, [2, 3, 0, 1]], reals([[0.2, 0.2, 0.2, 0.9]] * 2)])
    scores, half, low = np.round(unit(32), 1), reals(0.4), reals(0.3)
    case("NonMaxSuppression", flipped, scores, 5, iou_threshold=0.3)
    case("NonMaxSuppressionV2", flipped, scores, 50, half)
    case("NonMaxSuppressionV2", flipped, scores, 50, reals(2))
    case("NonMaxSuppressionV3", x(0, 4), x(0), 3, half, low)
    case("NonMaxSuppressionV3 NonMaxSuppressionV4", flipped, scores, 50, half, low)
    case("NonMaxSuppressionV4", flipped, scores, 40, half, low, pad_to_max_output_size=True)
    for sigma in (0, 0.3):
        case("NonMaxSuppressionV5", flipped, unit(32), 20, half, low, reals(sigma), pad_to_max_output_size=True)
    case("NonMaxSuppressionWithOverlaps", unit(8, 8), unit(8), 8, reals(0.7), reals(0.1))
    case("CombinedNonMaxSuppression", boxes(2, 9, 1), unit(2, 9, 3), 3, 7, half, low, differentiated=None)
    settings = {"pad_per_class": True, "clip_boxes": False, "differentiated": None}
    case("CombinedNonMaxSuppression", boxes(2, 4, 2), unit(2, 4, 2), 6, 40, half, low, **settings)
    regions, owners = np.concatenate([boxes(3), reals([[0.9, 1, 0.1, -0.2]])]), ints([1, 0, 0, 1])
    for size in ([3, 4], [1, 2]):
        case("CropAndResize", x(2, 5, 6, 2), regions, owners, size, extrapolation_value=-3.0)
    case("CropAndResize", x(2, 5, 6, 2), regions, owners, [3, 4], method="nearest", differentiated=None)
    case("CropAndResize", ints(np.arange(12).reshape(2, 2, 3, 1), "u1"), regions, owners, [2, 2])
    case("CropAndResize", x(1, 5, 6, 2), regions, owners, [3, 4])
    case("CropAndResizeGradImage", x(4, 3, 2, 2), regions, owners, [2, 5, 6, 2], T=f32)
    case("CropAndResizeGradBoxes", x(4, 3, 2, 2), x(2, 5, 6, 2), regions, owners)


def resampling():
    for align in (False, True):
        case("ResizeArea", x(1, 7, 4, 2), [3, 5], align_corners=align)
    for kind in ("lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic"):
        placing = x(1, 7, 4, 2), [3, 7], reals([3 / 7, 1.5]), reals([0, 0.7])
        case("ScaleAndTranslate", *placing, kernel_type=kind, antialias=kind != "lanczos5", differentiated=None)


def label_sequences():
    for width, merge in ((1, True), (3, False), (8, True), (100, False)):
        settings = {"beam_width": width, "top_paths": min(width, 3), "merge_repeated": merge}
        case("CTCBeamSearchDecoder", 1.5 * x(25, 6, 5), ints([25, 3, 17, 25, 20, 22]), **settings)
    case("CTCBeamSearchDecoder", x(2, 1, 3), ints([0]), beam_width=4, top_paths=2)
    labels = longs([[0, 0], [0, 1], [0, 2], [1, 0]]), ints([1, 1, 0, 2])
    for collapse, merge in ((False, True), (True, True), (False, False)):
        settings = {"preprocess_collapse_repeated": collapse, "ctc_merge_repeated": merge}
        case("CTCLoss", x(6, 2, 4), *labels, ints([6, 3]), **settings)
    case("CTCLoss", x(6, 2, 4), *labels, ints([2, 3]))
    case("CTCLoss", x(6, 2, 4), *labels, ints([2, 3]), ignore_longer_outputs_than_inputs=True)


for _family in (bits, ragged, sparse, detection, resampling, label_sequences):
    _family()
