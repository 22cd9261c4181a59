"""Calls of TensorFlow's ops. `record_answers.py` stores what TensorFlow gives for each, or that it raises.

An array is data. A Python number or list is a constant, such as an int32 shape. A tuple is a list of inputs.
"""

import collections
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from loopgrad import ir, protos
from loopgrad.tf import kernels, strings

ANSWERS = Path(__file__).with_name("answers.npz")
f32, f64, i32, i64, c128 = map(np.dtype, ("f4", "f8", "i4", "i8", "c16"))


class Case(NamedTuple):
    op: str
    inputs: tuple[Any, ...]
    attrs: dict[str, Any]
    # The outputs that TensorFlow defines, where that is not all of them.
    outputs: int | None
    # The output whose gradient is compared, if any.
    differentiated: int | None

    @property
    def flat_inputs(self) -> list[Any]:
        return [x for given in self.inputs for x in (given if isinstance(given, tuple) else [given])]

    @property
    def data(self) -> list[np.ndarray]:
        return [x for x in self.flat_inputs if isinstance(x, np.ndarray)]

    def graph(self, free_axes: bool = False, free_constants: bool = False) -> tuple[ir.Graph, list[np.ndarray]]:
        """The op as a graph, and its arguments."""
        graph, inputs, arguments = ir.new_graph(self.op), [], []
        with ir.inside(graph.body):
            for x in self.flat_inputs:
                is_data, array = isinstance(x, np.ndarray), as_held(as_tensor(x))
                if is_data or free_constants:
                    arguments.append(array)
                    inputs.append(ir.parameter(array.dtype, [None] * x.ndim if free_axes and is_data else array.shape))
                else:
                    inputs.append(ir.constant(array))
            graph.body.results = tuple(kernels.apply(self.op, inputs, self.attrs, "node")[: self.outputs])
        return graph, arguments


def as_held(array: np.ndarray) -> np.ndarray:
    return strings.encode(array, lasting=True) if array.dtype == object else array


def as_tensor(x: Any) -> np.ndarray:
    array = np.asarray(x)
    return array if isinstance(x, (np.ndarray, np.generic)) or array.dtype == bool else array.astype(i32)


def cotangent(like: np.ndarray) -> np.ndarray:
    return np.cos(np.arange(like.size)).reshape(like.shape).astype(like.dtype)


CASES: dict[str, Case] = {}
_counts: collections.Counter[str] = collections.Counter()
_draws: collections.Counter[tuple[int, ...]] = collections.Counter()


def case(ops: str, *inputs: Any, outputs: int | None = None, differentiated: int | None = 0, **attrs: Any) -> None:
    for op in ops.split():
        CASES[f"{op}-{_counts[op]}"] = Case(op, inputs, attrs, outputs, differentiated)
        _counts[op] += 1
    _draws.clear()


def x(*shape: int, dtype: Any = f32) -> np.ndarray:
    """Numbers that depend only on the shape, and on how many arrays of it this case has asked for."""
    _draws[shape] += 1
    rng = np.random.RandomState(zlib.crc32(repr((shape, _draws[shape])).encode()))
    real, imaginary = rng.standard_normal((2, *shape))
    return np.asarray(real + 1j * imaginary if np.dtype(dtype).kind == "c" else real, dtype)


def unit(*shape: int) -> np.ndarray:
    return np.asarray(0.5 + 0.45 * np.tanh(x(*shape)))


def ints(items: Any, dtype: Any = i32) -> np.ndarray:
    return np.array(items, dtype)


def reals(items: Any, dtype: Any = f32) -> np.ndarray:
    return np.array(items, dtype)


def definite(*batch: int) -> np.ndarray:
    root = x(*batch, 3, 3, dtype=f64)
    return root @ root.swapaxes(-1, -2) + np.eye(3)


def arithmetic() -> None:
    edges, signs = reals([-7, -2.5, -0.5, 0, 0.5, 1.5, 6, 8]), ints([7, -7, 7, -7, 0])
    special = reals([np.nan, np.inf, -np.inf, 0, 1])
    case("Neg Abs Sign Square Exp Expm1 Sin Cos Tan Atan Sinh Cosh Tanh Asinh Erf Erfc Floor Ceil Round Rint", edges)
    case("Sigmoid Relu Relu6 Elu Selu Softplus Softsign LeakyRelu L2Loss", edges)
    case("Reciprocal Inv Sqrt Rsqrt Log Log1p Asin Acos Atanh Lgamma Digamma Erfinv Ndtri", unit(4))
    case("Acosh", 1 + unit(3))
    case("Sigmoid Softplus Tanh Elu", reals([-200, 200]))
    case("IsNan IsInf IsFinite Relu Sign", special)
    case("Maximum Minimum Less Equal NotEqual", special, special[::-1].copy())
    case("Maximum Minimum", edges, reals(0))
    case("Neg Abs Sign Square Round Invert", signs)
    case("Add AddV2 Sub Mul Div RealDiv FloorDiv FloorMod Mod TruncateDiv SquaredDifference Atan2", x(2, 1), x(3))
    case("Less LessEqual Greater GreaterEqual Equal NotEqual Maximum Minimum", ints([[1], [2]]), ints([0, 1, 2]))
    case(
        "Div TruncateDiv FloorDiv FloorMod Mod TruncateMod BitwiseAnd BitwiseOr BitwiseXor",
        signs,
        ints([2, 2, -2, -2, 3]),
    )
    case("Div FloorDiv FloorMod", signs, ints(0))
    case("AddV2", x(2, 3), x(2))
    case("Mul", x(1, 0, 3), x(2, 1, 1))
    case("LeftShift RightShift", signs, ints([0, 1, 31, 40, -1]))
    case("Pow", unit(3), x(2, 1))
    case("Pow", signs, ints(3))
    case("Pow", signs, ints(-1))
    case("DivNoNan MulNoNan Xdivy Xlogy Xlog1py", reals([0, 2, 3]), reals([2, 0.5, 4]))
    case("DivNoNan Xdivy Xlogy", reals([0]), reals([0]))
    case("DivNoNan MulNoNan", reals([np.inf, 1]), reals([0, 0]))
    case("ClipByValue", edges, reals(-1), reals(2))
    case("LogicalAnd LogicalOr Equal", np.array([[True], [False]]), np.array([True, False]))
    case("LogicalNot", np.array([True, False]))
    case("Select SelectV2", np.array([True, False]), x(2, 2), x(2, 2))
    case("Select", np.array(False), x(2), x(2))
    case("SelectV2", np.array([[True], [False]]), x(3), reals(0))
    case("AddN", (x(2), x(2), x(2)))
    case("AddN", (x(2), x(3)))
    case("AccumulateNV2", (x(2), x(2)), shape=[2])
    for dtype in (i32, np.dtype(bool), f64, c128):
        case("Cast", edges, DstT=dtype)
    case("Cast", ints([2**40 + 5, -1], i64), DstT=i32)
    case("Complex", x(2), x(2))
    case("Real Imag Conj Angle ComplexAbs Sign Exp Sqrt Log Square Reciprocal", x(3, dtype="c8"))
    case("ReciprocalGrad InvGrad SqrtGrad RsqrtGrad TanhGrad SigmoidGrad", unit(3), x(3))
    case("ReluGrad Relu6Grad EluGrad SeluGrad SoftplusGrad SoftsignGrad LeakyReluGrad", x(8), edges)
    case("ApproximateEqual", reals([1, 2]), reals([1.000001, 2.1]))
    case("CheckNumerics CheckNumericsV2", edges, message="{a}")
    case("CheckNumerics", special, message="{a}")
    case("FakeQuantWithMinMaxArgs", edges, num_bits=4)
    case("FakeQuantWithMinMaxVars", edges, reals(-1.1), reals(2.3), narrow_range=True)
    case("FakeQuantWithMinMaxVarsPerChannel", x(3, 2), reals([-1, -0.3]), reals([0.4, 2]))
    case("FakeQuantWithMinMaxArgsGradient", x(8), edges, differentiated=None)
    case("FakeQuantWithMinMaxVarsGradient", x(8), edges, reals(-1), reals(2), differentiated=None)
    limits = reals([-1, -0.3]), reals([0.4, 2])
    case("FakeQuantWithMinMaxVarsPerChannelGradient", x(4, 2), edges.reshape(4, 2), *limits, differentiated=None)
    case("Bucketize", edges, boundaries=[-1.0, 0.0, 6.0])
    case("BiasAdd BiasAddV1", x(2, 1, 3), x(3))
    case("BiasAdd", x(2, 3, 2), x(3), data_format="NCHW")
    case("BiasAdd", x(2, 3), x(2))
    case("BiasAddGrad Softmax LogSoftmax", 30 * x(2, 2, 3))
    case("SoftmaxCrossEntropyWithLogits", x(2, 3), reals([[0, 1, 0], [0.5, 0.25, 0.25]]))
    case("SparseSoftmaxCrossEntropyWithLogits", x(2, 3), ints([2, 0]))
    case("SparseSoftmaxCrossEntropyWithLogits", x(2, 3), ints([3, 0]))


def shapes() -> None:
    case("Shape Size Rank ZerosLike OnesLike StopGradient PreventGradient GuaranteeConst DeepCopy", x(2, 3))
    case("Shape Size", x(), out_type=i64)
    case("EnsureShape", x(2, 3), shape=protos.Shape((None, 3)))
    case("EnsureShape", x(2, 3), shape=protos.Shape((3, None)))
    case("ShapeN", (x(2), x(1, 0)))
    case("Fill", [2, 1], x())
    case("Fill", [-2], x())
    case("Empty", [2], dtype=i32, init=True)
    for start, limit, delta in ((0, 4, 1), (7, -2, -3), (2, 2, 1), (1, 8, 3), (3, 2, 1), (0, 2, 0)):
        case("Range", start, limit, delta)
    case("Range", reals(0.5), reals(2), reals(0.4))
    case("LinSpace", reals(1), reals(2), 4)
    case("LinSpace", reals(1), reals(2), 1)
    case("OneHot", ints([[0, 2, -1]]), 3, reals(5), reals(1), axis=1)
    case("OneHot", ints(1), 2, ints(1), ints(0))
    for shape in ([3, -1], [-1], [2, 1, 3], [4, -1], [5], [-1, -1]):
        case("Reshape", x(2, 3), shape)
    for shape in ([-1, 3], [0, -1], [-1, 2, 0]):
        case("Reshape", x(0, 6), shape)
    case("Reshape", x(1), [])
    case("ExpandDims", x(2, 3), -1)
    case("ExpandDims", x(2), 2)
    case("Squeeze", x(1, 2, 1), squeeze_dims=[-1])
    case("Squeeze", x(1, 2), squeeze_dims=[1])
    case("Squeeze", x(1, 2, 1))
    case("Transpose ConjugateTranspose", x(2, 3, 1), [2, 0, 1])
    case("InvertPermutation", [2, 0, 1])
    case("InvertPermutation", ints([0, 0]))
    case("BroadcastTo", x(2, 1), [2, 2, 3])
    case("BroadcastTo", x(2), [3])
    for first, second in (([2, 1, 3], [4, 1]), ([], [2]), ([1, 2], [1, 2]), ([2], [3])):
        case("BroadcastArgs BroadcastGradientArgs", first, second)
    for multiples in ([2, 2], [1, 3], [0, 1]):
        case("Tile", x(2, 1), multiples)
    case("Pack", (x(2, 3), x(2, 3)), axis=-2)
    case("Pack", (x(2), x(3)))
    case("Unpack", x(2, 3), num=3, axis=1)
    case("ConcatV2", (x(2, 1), x(2, 0), x(2, 2)), -1)
    case("ConcatV2", (x(2, 1), x(3, 1)), 1)
    case("ParallelConcat", (x(1, 2), x(1, 2)), shape=[2, 2])
    case("Concat", 0, (x(1), x(2)))
    case("ConcatOffset", 1, ([2, 1], [2, 3], [2, 2]))
    case("Split", 1, x(2, 4), num_split=2)
    case("Split", 0, x(3), num_split=2)
    case("SplitV", x(6), [1, -1, 2], 0, num_split=3)
    case("SplitV", x(6), [1, 2], 0, num_split=2)
    case("SpaceToBatchND", x(1, 3, 4, 2), [2, 3], [[1, 0], [1, 1]])
    case("BatchToSpaceND", x(6, 2, 1, 1), [2, 3], [[1, 0], [0, 1]])
    case("SpaceToBatch BatchToSpace", x(4, 3, 2, 1), [[1, 0], [1, 1]], block_size=2)
    case("SpaceToDepth DepthToSpace", x(1, 2, 4, 4), block_size=2)


def slicing() -> None:
    for begin, end, step in ((1, 4, 2), (-2, 9, 1), (9, -9, -2), (3, 1, 1), (-9, -1, 3), (-9, -9, -1), (0, 2, 0)):
        case("StridedSlice", x(5), [begin], [end], [step])
    for masks in (
        {"begin_mask": 1, "end_mask": 2},
        {"begin_mask": 2, "end_mask": 3},
        {"shrink_axis_mask": 1},
        {"ellipsis_mask": 1},
        {"new_axis_mask": 1, "ellipsis_mask": 2},
        {"new_axis_mask": 3, "shrink_axis_mask": 1},
        {"ellipsis_mask": 3},
    ):
        case("StridedSlice", x(3, 4, 2), [-2, 2], [3, 0], [1, -1], **masks)
    case("StridedSlice", x(3), [3], [4], [1], shrink_axis_mask=1)
    case("StridedSlice", x(0, 2), [0], [0], [-1], begin_mask=1, end_mask=1)
    case("StridedSliceGrad", [3, 4], [1, 3], [2, 0], [1, -2], x(2), shrink_axis_mask=1)
    case("TensorStridedSliceUpdate", x(3, 4), [0, 1], [0, 3], [1, 1], x(1, 2, 4), new_axis_mask=1)
    case("Slice", x(3, 4), [1, 1], [-1, 2])
    case("Slice", x(3), [2], [2])
    case("ReverseV2", x(2, 3, 2), [0, -1])
    case("Reverse", x(2, 3), [False, True])
    case("ReverseSequence", x(3, 4, 2), ints([4, 0, 2]), seq_dim=1)
    case("ReverseSequence", x(3, 1, 2), ints([2, 3], i64), seq_dim=0, batch_dim=2)
    case("ReverseSequence", x(1, 2), ints([3]), seq_dim=1)
    case("Roll", x(3, 4), [-1, 6, 1], [0, 1, 1])
    case("Pad", x(2, 1), [[1, 0], [2, 1]])
    case("PadV2", x(2), [[1, 2]], reals(7))
    for mode in ("REFLECT", "SYMMETRIC"):
        case("MirrorPad", x(3, 2), [[2, 1], [0, 1]], mode=mode)
        case("MirrorPadGrad", x(6, 3), [[2, 1], [0, 1]], mode=mode)
        case("MirrorPad", x(2), [[2, 0]], mode=mode)


def gathering() -> None:
    case("Gather", x(3, 2), ints([[2, 0]]))
    case("GatherV2", x(2, 3, 2), ints([[2, 2, 0]], i64), 1)
    case("GatherV2", x(2, 3), ints(1), -1)
    case("GatherV2", x(2, 2, 3, 2), ints([[2, 0], [1, 1]]), 2, batch_dims=1)
    case("GatherV2", x(3), ints([-1]), 0)
    case("GatherV2", x(3), ints(3), 0)
    case("GatherNd", x(2, 3, 2), [[1, 2], [0, 0]])
    case("GatherNd", x(2, 3), [1])
    case("GatherNd", x(2, 3), [[1, 3]])
    case("TensorScatterAdd TensorScatterSub TensorScatterMax TensorScatterMin", x(3, 2), [[2], [0], [2]], x(3, 2))
    case("TensorScatterUpdate", x(3, 2), [[2, 1], [0, 0]], x(2))
    case("TensorScatterUpdate", x(3), [[3]], x(1))
    case("InplaceUpdate InplaceAdd InplaceSub", x(3, 2), ints([2, 0]), x(2, 2))
    case("SparseReshape", ints([[0, 5], [1, 2]], i64), ints([2, 6], i64), ints([-1, 2, 2], i64))
    case("ScatterNd", [[1], [1], [0]], x(3, 2), [4, 2])
    case("SparseToDense", [[0, 1], [1, 0]], [2, 2], x(2), reals(9))
    case("SparseToDense", [0, 2], [3], reals(1), reals(0))
    entries = ints([[0, 1], [2, 0], [0, 0]], i64)
    case("SparseTensorDenseMatMul", entries, x(3), ints([3, 2], i64), x(2, 2))
    case("SparseTensorDenseMatMul", entries, x(3), ints([3, 2], i64), x(2, 3), adjoint_a=True, adjoint_b=True)
    case("DynamicStitch", (ints([2, 0]), ints([[1, 2]])), (x(2, 2), x(1, 2, 2)))
    case("DynamicStitch ParallelDynamicStitch", ([1, 2], 0), (x(2), x()))
    case("DynamicPartition", x(4, 2), ints([1, 0, 1, 1]), num_partitions=3)
    case("Where", x(2, 3, 2) > 0)
    case("Where", reals([0, 2, 0, 1]))
    case("UnravelIndex", ints([5, 2]), [2, 3])


def reductions() -> None:
    for axes, keep in (([0, -1], False), (1, True), ([], False)):
        case("Sum Prod Max Min Mean EuclideanNorm" if axes else "Sum Mean", x(2, 3, 2), axes, keep_dims=keep)
    case("Sum Prod Max Min Mean", x(0, 2), 0)
    case("Max Min", reals([1, 3, 3, 1]), 0)
    case("Mean Max", ints([[-3, -4], [3, 4]]), 1)
    case("Any All", x(3, 2) > 0, 1)
    case("Sum", x(2), 1)
    case("ArgMax ArgMin", reals([[1, 3, 3], [2, 0, 0]]), -1, output_type=i32)
    case("ArgMax", x(0), 0)
    for exclusive in (False, True):
        case("Cumsum Cumprod CumulativeLogsumexp", x(2, 3), 1, exclusive=exclusive, reverse=not exclusive)
    unsorted = "UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin"
    case(unsorted, x(4, 2), ints([2, -1, 0, 2]), 4)
    case("UnsortedSegmentSum", x(2, 2), ints([[1, 0], [1, 1]]), 2)
    case("UnsortedSegmentSum", x(2), ints([0, 2]), 2)
    case("SegmentSum SegmentProd SegmentMax SegmentMin SegmentMean", x(4, 2), ints([0, 0, 2, 2]))
    case("SegmentSum", x(2), ints([1, 0]))
    for kind in ("Sum", "Mean", "SqrtN"):
        case(f"SparseSegment{kind}", x(3, 2), ints([2, 0, 2]), ints([0, 0, 2]))
        case(f"SparseSegment{kind}WithNumSegments", x(3, 2), ints([2, 0]), ints([1, 1]), 3)
        case(f"SparseSegment{kind}Grad SparseSegment{kind}GradV2", x(3, 2), ints([2, 0, 2]), ints([0, 0, 2]), 4)
    case("Bincount DenseBincount", ints([1, 3, 1, 7]), 4, x(4))
    case("Bincount DenseBincount", ints([1, 3, 1]), 4, ints([]))
    case("DenseBincount", ints([[1, 1], [0, 2]]), 3, reals([]), binary_output=True)
    case("TopKV2", reals([[1, 3, 3, 0], [4, -1, 2, 4]]), 3)
    case("TopKV2", ints([-(2**31), 5, 0]), 3)
    case("TopKV2", reals([-np.inf, 2, -np.inf]), 3)
    case("TopKV2", x(2), 3)
    case("NthElement", x(2, 4), 1, reverse=True)
    case("InTopKV2", reals([[1, 2, 2], [3, 2, 1], [0, np.nan, 1]]), ints([1, 2, 2]), 1)
    case("InTopK", x(2, 3), ints([0, 5]), k=2)
    for items in ([4, 1, 4, 9, 1, 1, 0], []):
        case("Unique UniqueWithCounts", ints(items))
    case("UniqueV2 UniqueWithCountsV2", reals([2, 0, 2]), [0])
    for merge in (False, True):
        case("CTCGreedyDecoder", x(8, 3, 3), ints([8, 0, 5]), merge_repeated=merge)
    case("HistogramFixedWidth", x(3, 4), reals([-1, 1]), 4)
    case("ListDiff", ints([3, 1, 3, 2]), ints([1]))
    case("ListDiff", [0, 1, 2], [1])
    for row in ([1, 2, 2, 2, 5], [1, 2, 4, 5], [2]):
        case("LowerBound UpperBound", reals([row]), reals([[0, 1, 2, 3, 5, 6]]))


def linear_algebra() -> None:
    case("MatMul SparseMatMul", x(2, 3), x(3, 4))
    case("MatMul", x(3, 2), x(4, 3), transpose_a=True, transpose_b=True)
    case("MatMul", x(2, 3), x(2, 3))
    case("MatMul", x(2, 0), x(0, 3))
    case("BatchMatMul BatchMatMulV2", x(2, 3, 2), x(2, 3, 1), adj_x=True)
    case("BatchMatMulV2", x(2, 1, 2, 3), x(2, 1, 3), adj_y=True)
    case("BatchMatMulV3", x(2, 2, 3), x(3, 2), Tout=f32)
    for equation, *sizes in (
        ("abc,cde->abde", (2, 1, 3), (3, 2, 2)),
        ("bij,bkj->kbi", (2, 2, 3), (2, 1, 3)),
        ("...i,...i->...", (2, 1, 3), (2, 3)),
        ("ij,k->j", (2, 3), (2,)),
        ("iij->ji", (2, 2, 3)),
        ("i->ii", (2,)),
        ("ij,jk->ik", (2, 3), (2, 3)),
    ):
        case("Einsum", tuple(x(*size) for size in sizes), equation=equation)
    case("Cross", x(2, 3), x(2, 3))
    case("MatrixInverse MatrixDeterminant LogMatrixDeterminant", x(2, 3, 3, dtype=f64))
    case("MatrixInverse", np.zeros((2, 2)))
    case("MatrixSolve MatrixTriangularSolve", definite(), x(3, 2, dtype=f64))
    case("MatrixSolve MatrixTriangularSolve", x(2, 3, 3, dtype=f64), x(2, 3, 1, dtype=f64), adjoint=True)
    case("Cholesky", definite(2))
    case("SelfAdjointEigV2", definite(2), outputs=1)
    case("Svd", x(3, 2, dtype=f64), outputs=1)
    case("Qr", x(3, 2, dtype=f64))
    case("MatrixDiag Diag MatrixDiagPart", x(2, 3))
    case("DiagPart", x(2, 2))
    case("MatrixSetDiag", x(2, 2, 3), x(2, 2))
    case("MatrixDiagV2 MatrixDiagV3", x(2), -1, -1, -1, reals(7))
    case("MatrixDiagV3", x(2), 1, 2, -1, reals(0))
    case("MatrixDiagPartV2 MatrixDiagPartV3", x(2, 3, 4), 2, reals(0))
    case("MatrixSetDiagV2 MatrixSetDiagV3", x(3, 3), x(2), -1)
    case("MatrixBandPart", x(2, 3, 3), 1, 0)
    case("MatrixBandPart", x(3, 4), -1, 1)
    case("FFT IFFT FFT2D IFFT2D FFT3D IFFT3D", x(2, 3, 2, dtype="c8"))
    for size, suffix in (([4], ""), ([5], ""), ([2, 4], "2D"), ([2, 2, 3], "3D")):
        case(f"RFFT{suffix}", x(2, 2, 5), size)
        case(f"IRFFT{suffix}", np.fft.rfftn(x(2, 2, size[-1]), axes=range(-len(size), 0)).astype("c8"), size)


def networks() -> None:
    for padding, strides, out in (("SAME", [1, 2, 1, 1], (3, 4)), ("VALID", [1, 2, 2, 1], (2, 2))):
        layout = {"padding": padding, "strides": strides}
        case("Conv2D", x(2, 5, 4, 2), x(3, 2, 2, 3), **layout)
        case("Conv2DBackpropInput", [1, 5, 4, 2], x(3, 2, 2, 3), x(1, *out, 3), **layout)
        case("Conv2DBackpropFilter", x(1, 5, 4, 2), [3, 2, 2, 3], x(1, *out, 3), **layout)
        pool = {"ksize": [1, 3, 2, 1], **layout}
        case("MaxPool AvgPool", x(1, 5, 4, 2), **pool)
        case("MaxPoolGrad", x(1, 5, 4, 2), x(1, *out, 2), x(1, *out, 2), differentiated=None, **pool)
        case("AvgPoolGrad", [1, 5, 4, 2], x(1, *out, 2), **pool)
    plain = {"padding": "SAME", "strides": [1, 1, 1, 1]}
    case("Conv2D", x(1, 4, 4, 1), x(2, 2, 1, 2), dilations=[1, 2, 3, 1], **plain)
    case("Conv2D", x(1, 3, 3, 2), x(1, 1, 2, 2), padding="VALID", strides=[1, 2, 2, 1])
    case("Conv2D", x(1, 2, 2, 4), x(2, 2, 2, 4), **plain)
    case("Conv2D", x(1, 2, 2, 3), x(2, 2, 2, 4), **plain)
    explicit = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 2, 0, 1, 0, 0], "strides": [1, 1, 1, 1]}
    case("Conv2D", x(1, 2, 2, 1), x(2, 2, 1, 1), **explicit)
    case("DepthwiseConv2dNative", x(1, 3, 3, 2), x(2, 2, 2, 2), **plain)
    case("DepthwiseConv2dNativeBackpropInput", [1, 3, 3, 2], x(2, 2, 2, 2), x(1, 3, 3, 4), **plain)
    case("DepthwiseConv2dNativeBackpropFilter", x(1, 3, 3, 2), [2, 2, 2, 2], x(1, 3, 3, 4), **plain)
    case("MaxPool", np.zeros((1, 2, 2, 1), f32), ksize=[1, 2, 2, 1], **plain)
    for whole in (False, True):
        peaks = {"ksize": [1, 2, 2, 1], "include_batch_in_index": whole, **plain}
        case("MaxPoolWithArgmax", x(2, 2, 2, 2), **peaks)
        case(
            "MaxPoolGradWithArgmax",
            x(2, 1, 2, 1),
            x(2, 1, 2, 1),
            ints([1, 1, 2 * whole, 1 + 2 * whole], i64).reshape(2, 1, 2, 1),
            differentiated=None,
            **peaks,
        )
    case("Dilation2D", x(1, 3, 3, 2), x(2, 2, 2), rates=[1, 1, 2, 1], **plain)
    halving = [1, 2, 2, 1], [1, 2, 2, 1]
    case("MaxPoolV2", x(1, 3, 3, 1), *halving, padding="SAME")
    case("MaxPoolGradV2", x(1, 3, 3, 1), x(1, 2, 2, 1), x(1, 2, 2, 1), *halving, padding="SAME", differentiated=None)
    case("ExtractImagePatches", x(1, 3, 3, 2), ksizes=[1, 2, 2, 1], rates=[1, 2, 1, 1], **plain)
    volume, grid, pool = {"padding": "SAME", "strides": [1, 1, 2, 1, 1]}, (1, 2, 2, 2), [1, 2, 2, 2, 1]
    case("Conv3D", x(1, 2, 3, 2, 2), x(2, 2, 1, 2, 1), **volume)
    case("Conv3DBackpropInputV2", [1, 2, 3, 2, 2], x(2, 2, 1, 2, 1), x(*grid, 1), **volume)
    case("Conv3DBackpropFilterV2", x(1, 2, 3, 2, 2), [2, 2, 1, 2, 1], x(*grid, 1), **volume)
    case("MaxPool3D AvgPool3D", x(1, 2, 3, 2, 1), ksize=pool, **volume)
    case("ExtractVolumePatches", x(1, 2, 3, 2, 1), ksizes=pool, **volume)
    case("AvgPool3DGrad", [1, 2, 3, 2, 1], x(*grid, 1), ksize=pool, **volume)
    volumes = x(1, 2, 2, 2, 1)
    peak = volumes.max(keepdims=True)
    case("MaxPool3DGrad", volumes, peak, x(1, 1, 1, 1, 1), ksize=pool, padding="VALID", strides=[1] * 5)
    whole_volume = {"padding": "VALID", "differentiated": None}
    case("MaxPool3DGradGrad", volumes, peak, x(1, 2, 2, 2, 1), ksize=pool, strides=[1] * 5, **whole_volume)
    image = volumes.reshape(1, 4, 2, 1)
    case("MaxPoolGradGrad", image, peak[0], x(1, 4, 2, 1), ksize=[1, 4, 2, 1], strides=[1] * 4, **whole_volume)
    for training in (False, True):
        names = "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3"
        settings = {"is_training": training, "epsilon": 0.01}
        case(names, x(2, 2, 1, 3), x(3), x(3), x(3), unit(3), outputs=5 if training else 3, **settings)
        case("FusedBatchNormGrad FusedBatchNormGradV2", *batch_norm_saved(), outputs=3, **settings)
        case("FusedBatchNormGradV3", *batch_norm_saved(), reals(0), outputs=3, **settings)
    moving = {"data_format": "NCHW", "exponential_avg_factor": 0.25}
    case("FusedBatchNormV3", x(2, 3, 2, 1), x(3), x(3), x(3), unit(3), outputs=3, **moving)
    case("LRN", x(1, 1, 2, 5), depth_radius=1, alpha=0.5)
    case("LRNGrad", x(1, 1, 2, 5), x(1, 1, 2, 5), x(1, 1, 2, 5), depth_radius=1, beta=0.75)
    for grid_settings in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
        case(
            "ResizeBilinear ResizeBicubic ResizeNearestNeighbor ResizeNearestNeighborGrad",
            x(1, 3, 4, 1),
            [5, 3],
            **grid_settings,
        )
        case("ResizeBilinearGrad ResizeBicubicGrad", x(1, 5, 3, 1), x(1, 3, 4, 1), **grid_settings)


def batch_norm_saved() -> list[np.ndarray]:
    data = x(2, 2, 1, 3)
    return [x(2, 2, 1, 3), data, x(3), data.mean((0, 1, 2)), data.var((0, 1, 2))]


def recurrent() -> None:
    def weights() -> list[np.ndarray]:
        return [x(2, 2), x(2, 2), x(5, 8), x(2), x(2), x(2), x(8)]

    for peephole in (False, True):
        case("LSTMBlockCell", x(2, 3), *weights(), use_peephole=peephole, cell_clip=0.5)
        case("LSTMBlockCellGrad", x(2, 3), *weights(), *(x(2, 2) for _ in range(8)), use_peephole=peephole)
        case("BlockLSTM", np.int64(3), x(3, 2, 3), *weights(), differentiated=6, use_peephole=peephole)
        # TensorFlow differentiates the second version as if its gates were in the order of the first.
        case("BlockLSTMV2", np.int64(3), x(3, 2, 3), *weights(), differentiated=None, use_peephole=peephole)
        histories = [x(3, 2, 2) for _ in range(9)]
        case("BlockLSTMGrad BlockLSTMGradV2", np.int64(2), x(3, 2, 3), *weights(), *histories, use_peephole=peephole)
    case("GRUBlockCell", x(2, 3), x(2, 2), x(5, 4), x(5, 2), x(4), x(2))
    case("GRUBlockCellGrad", x(2, 3), x(2, 2), x(5, 4), x(5, 2), x(4), x(2), *(x(2, 2) for _ in range(4)))


def randomness() -> None:
    seed, state = ints([7, -3]), (ints([2**63 + 5], "u8"), ints([2**64 - 1, 3], "u8"))
    case("StatelessRandomGetKeyCounter", seed)
    case("StatelessRandomGetKeyCounterAlg", seed.astype(i64))
    case("StatelessRandomGetAlg")
    for dtype in (f32, f64):
        for kind in ("RandomUniform", "RandomNormal", "TruncatedNormal"):
            case(f"Stateless{kind}", [3, 13], seed, dtype=dtype)
            case(f"Stateless{kind}V2", [7], *state, 3, dtype=dtype)
    for dtype in (i32, i64):
        case("StatelessRandomUniformInt", [5], seed, ints(-4, dtype), ints(1000, dtype))
        case("StatelessRandomUniformIntV2", [5], *state, 1, ints(-4, dtype), ints(1000, dtype))
        case("StatelessRandomUniformFullInt", [3], seed, dtype=dtype)
        case("StatelessRandomUniformFullIntV2", [3], *state, 1, dtype=dtype)
    case("StatelessShuffle", x(9, 2), *state, 1, differentiated=None)
    case("StatelessMultinomial", x(1, 4), 9, seed)


for _family in (arithmetic, shapes, slicing, gathering, reductions, linear_algebra, networks, recurrent, randomness):
    _family()
