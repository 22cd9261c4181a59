"""The TensorFlow nodes for each primitive that is left after `portable` has rewritten a graph.

Every node has a gradient in TensorFlow, and none has a sparse one, which its loops cannot mix with dense ones.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.dataflow import Graph, Tensor
from loopgrad.export import legalization
from loopgrad.export.legalization import arithmetic, guards, slopes
from loopgrad.ir import Dim, Op, Value
from loopgrad.ops import Index, Span

GUARDS: legalization.Rules = legalization.GUARDS | {
    ops.select: slopes.nothing_from_the_other_choice,
    ops.scatter: slopes.only_last_write_has_slope,
    ops.erf: functools.partial(guards.within_the_tails, ops.erf),
    ops.erfc: functools.partial(guards.within_the_tails, ops.erfc),
    ops.solve: guards.solve_without_raising,
    ops.cholesky: slopes.cholesky_of_lower_triangle,
    ops.power: slopes.flat_zeroth_power,
}
EXPANSIONS: legalization.Rules = legalization.EXPANSIONS | {ops.fmod: arithmetic.fmod_from_mod}

INT32 = np.dtype(np.int32)
# TensorFlow has these by the same name, with a capital.
_SAME_NAME = """neg sub mul abs sign maximum minimum floor ceil rint sqrt exp expm1 log log1p sin cos tan sinh cosh tanh
    erf erfc lgamma conj"""
ELEMENTWISE = {
    **{name: name.capitalize() for name in _SAME_NAME.split()},
    **{f"arc{name}": f"A{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{"add": "AddV2", "div": "RealDiv", "floordiv": "FloorDiv", "mod": "FloorMod", "power": "Pow"},
    **{"eq": "Equal", "lt": "Less", "le": "LessEqual", "gt": "Greater", "ge": "GreaterEqual"},
    **{"isnan": "IsNan", "isinf": "IsInf", "isfinite": "IsFinite", "select": "SelectV2"},
    **{"not": "Invert", "and": "BitwiseAnd", "or": "BitwiseOr", "xor": "BitwiseXor"},
    **{"shift_left": "LeftShift", "shift_right": "RightShift", "stop_gradient": "StopGradient"},
}
LOGIC = {"and": "LogicalAnd", "or": "LogicalOr"}
COMPLEX = {"abs": "ComplexAbs", "real": "Real", "imag": "Imag"}


def emit(graph: Graph, op: Op, tensor_of: Callable[[Any], Tensor]) -> Sequence[Tensor]:
    """Add the nodes for one op, as `dataflow.lower` asks."""
    nodes, name = Nodes(graph, op, tensor_of), op.primitive.name
    if name in ELEMENTWISE or name in COMPLEX:
        return [nodes.elementwise(*op.args)]
    if not hasattr(Nodes, f"emit_{name}"):
        raise legalization.refusal(op, "TensorFlow")
    outcome = getattr(nodes, f"emit_{name}")(*op.args)
    return outcome if op.primitive.multiple else [outcome]


class Nodes:
    """Builds one op's nodes. Each `emit_` method takes the arguments of the primitive that it is named after."""

    def __init__(self, graph: Graph, op: Op, tensor_of: Callable[[Any], Tensor]) -> None:
        self.graph, self.op, self.tensor_of = graph, op, tensor_of
        self.dtype = op.operands[0].dtype if op.operands else op.result.dtype

    def node(self, kind: str, *inputs: Any, outputs: int = 1, **attrs: Any) -> list[Tensor]:
        tensors = [x if isinstance(x, Tensor) else self.tensor_of(x) for x in inputs]
        return self.graph.add_node(kind, tensors, outputs=outputs, attrs=attrs).outputs

    def one(self, kind: str, *inputs: Any, **attrs: Any) -> Tensor:
        """A node of one output, whose type `T` is by default that of the op's first operand."""
        attrs.setdefault("T", self.dtype)
        return self.node(kind, *inputs, **attrs)[0]

    def vector(self, lengths: Sequence[Dim]) -> Tensor:
        if not ir.values_in(tuple(lengths)):
            return self.tensor_of(np.array(lengths, ir.INDEX))
        return self.one("Pack", *lengths, T=ir.INDEX, N=len(lengths))

    def reshaped(self, x: Value | Tensor, shape: Sequence[Dim], dtype: np.dtype | None = None) -> Tensor:
        return self.one("Reshape", x, self.vector(shape), T=dtype or self.dtype, Tshape=ir.INDEX)

    def elementwise(self, *operands: Value) -> Tensor:
        name, dtype = self.op.primitive.name, operands[-1].dtype
        if dtype == ir.BOOL and name == "not":
            # TensorFlow's optimiser turns `LogicalNot` of `a < b` into `a >= b`, which differs for NaN.
            return self.one("Equal", *operands, False)
        if dtype.kind == "f" and name in ("add", "sub", "mul", "div"):
            return self.as_written(ELEMENTWISE[name], *operands)
        if dtype == ir.BOOL and name in LOGIC:
            return self.node(LOGIC[name], *operands)[0]
        if dtype.kind == "c" and name in COMPLEX:
            return self.one(COMPLEX[name], *operands, Tout=ops.real_dtype(dtype))
        return self.one("NotEqual" if dtype == ir.BOOL and name == "xor" else ELEMENTWISE[name], *operands, T=dtype)

    def as_written(self, kind: str, a: Value, b: Value) -> Tensor:
        """TensorFlow's optimiser would regroup sums and products, and multiply by a constant divisor's reciprocal."""
        if kind == "RealDiv" and b.is_const and b.const.all():
            kind = "DivNoNan"
        return self.one(kind, a, b, _grappler_do_not_remove=True)

    def emit_convert(self, x: Value, dtype: np.dtype) -> Tensor:
        return self.node("Cast", x, SrcT=x.dtype, DstT=dtype)[0]

    def emit_complex(self, real: Value, imag: Value) -> Tensor:
        return self.one("Complex", real, imag, Tout=self.op.result.dtype)

    def emit_check(self, ok: Value, failure: ops.Failure, details: tuple[Value, ...]) -> list[Tensor]:
        message = self.graph.constant(np.array(legalization.describe_check(self.op).encode(errors="replace"), object))
        return self.node("Assert", ok, message, *details, outputs=0, T=[message.dtype, *(x.dtype for x in details)])

    # Shapes.

    def emit_dim(self, x: Value, axis: int) -> Tensor:
        bounds = map(self.vector, ([axis], [axis + 1], [1]))
        shape = self.one("Shape", x, out_type=ir.INDEX)
        return self.one("StridedSlice", shape, *bounds, T=ir.INDEX, Index=ir.INDEX, shrink_axis_mask=1)

    def emit_reshape(self, x: Value, shape: ir.Shape) -> Tensor:
        return self.reshaped(x, shape)

    def emit_transpose(self, x: Value | Tensor, order: Sequence[int]) -> Tensor:
        return self.one("Transpose", x, np.array(order, INT32))

    def emit_broadcast(self, x: Value, shape: ir.Shape, axes: tuple[int, ...]) -> Tensor:
        if not x.shape:
            return self.one("Fill", self.vector(shape), x, index_type=ir.INDEX)
        aligned = self.reshaped(x, [n if axis in axes else 1 for axis, n in enumerate(shape)])
        return self.one("BroadcastTo", aligned, self.vector(shape), Tidx=ir.INDEX)

    def emit_iota(self, length: Dim) -> Tensor:
        return self.node("Range", 0, length, 1, Tidx=ir.INDEX)[0]

    def emit_pack(self, parts: tuple[Value, ...]) -> Tensor:
        return self.one("Pack", *parts, N=len(parts))

    def emit_concatenate(self, parts: tuple[Value, ...], axis: int) -> Tensor:
        return self.one("ConcatV2", *parts, np.int32(axis), N=len(parts))

    # Indexing.

    def sliced(self, kind: str, x: Value, index: Index, *values: Value) -> Tensor:
        spans = [entry if isinstance(entry, Span) else Span(entry, 1, 1) for entry in index]
        starts, steps, lengths = zip(*spans, strict=True)
        begin, strides = self.vector(starts), self.vector(steps)
        if ir.values_in(index):
            extent = self.vector(lengths)
            extent = extent if set(steps) == {1} else self.one("Mul", extent, strides, T=ir.INDEX)
            end = self.one("AddV2", begin, extent, T=ir.INDEX)
        else:
            end = self.vector([start + step * length for start, step, length in spans])
        dropped = sum(1 << axis for axis, entry in enumerate(index) if not isinstance(entry, Span))
        whole = sum(1 << axis for axis, entry in enumerate(index) if entry == (0, 1, x.shape[axis]))
        masks = {"shrink_axis_mask": dropped, "begin_mask": whole, "end_mask": whole}
        return self.one(kind, x, begin, end, strides, *values, Index=ir.INDEX, **masks)

    def emit_read(self, x: Value, index: Index) -> Tensor:
        return self.sliced("StridedSlice", x, index)

    def emit_update(self, x: Value, index: Index, values: Value) -> Tensor:
        return self.sliced("TensorStridedSliceUpdate", x, index, values)

    def emit_gather(self, x: Value, positions: tuple[Value]) -> Tensor:
        # The gradient of Reshape makes that of GatherV2 dense.
        dense = self.reshaped(x, x.shape)
        return self.node("GatherV2", dense, *positions, np.int32(0), Tparams=x.dtype, Tindices=ir.INDEX, Taxis=INT32)[0]

    def emit_scatter(self, x: Value, positions: tuple[Value], values: Value, kind: str = "Update") -> Tensor:
        column = self.reshaped(positions[0], (*positions[0].shape, 1), ir.INDEX)
        return self.one(f"TensorScatter{kind}", x, column, values, Tindices=ir.INDEX)

    def emit_scatter_add(self, x: Value, positions: tuple[Value], values: Value) -> Tensor:
        return self.emit_scatter(x, positions, values, "Add")

    # Reductions.

    def emit_reduce(self, x: Value, kind: str, axes: tuple[int, ...]) -> Tensor:
        return self.one(kind.capitalize(), x, np.array(axes, INT32))

    def emit_arg_extreme(self, x: Value, kind: str, axis: int) -> Tensor:
        return self.one(f"Arg{kind.capitalize()}", x, np.int32(axis))

    def emit_cumsum(self, x: Value, axis: int) -> Tensor:
        return self.one("Cumsum", x, np.int32(axis))

    def emit_argsort(self, x: Value) -> Tensor:
        falling = self.one("Neg" if x.dtype.kind == "f" else "Invert", x)
        types = {"T": x.dtype, "Tk": ir.INDEX, "index_type": ir.INDEX}
        return self.node("TopKV2", falling, x.shape[-1], outputs=2, **types)[1]

    def emit_nonzero(self, mask: Value) -> Tensor:
        return self.reshaped(self.one("Where", mask), [-1], ir.INDEX)

    # Linear algebra. Guards have dealt with the failures that a program can catch.

    def emit_matmul(self, a: Value, b: Value) -> Tensor:
        return self.one("MatMul" if a.ndim == 2 else "BatchMatMulV2", a, b)

    def emit_solve(self, a: Value, b: Value) -> list[Tensor]:
        return [self.one("MatrixSolve", a, b), self.tensor_of(True)]

    def emit_triangular_solve(self, a: Value, b: Value, lower: bool) -> Tensor:
        return self.one("MatrixTriangularSolve", a, b, lower=lower)

    def emit_det(self, a: Value) -> Tensor:
        return self.one("MatrixDeterminant", a)

    def emit_slogdet(self, a: Value) -> list[Tensor]:
        sign, logarithm = self.node("LogMatrixDeterminant", a, outputs=2, T=a.dtype)
        return [sign, self.real_part(logarithm)]

    def emit_cholesky(self, a: Value) -> list[Tensor]:
        return [self.one("Cholesky", a), self.tensor_of(True)]

    def emit_eigh(self, a: Value) -> list[Tensor]:
        values, vectors = self.node("SelfAdjointEigV2", a, outputs=2, T=a.dtype)
        return [self.real_part(values), vectors, self.tensor_of(True)]

    def emit_qr(self, a: Value, complete: bool) -> list[Tensor]:
        return self.node("Qr", a, outputs=2, T=a.dtype, full_matrices=complete)

    def emit_svd(self, a: Value, complete: bool) -> list[Tensor]:
        s, u, v = self.node("Svd", a, outputs=3, T=a.dtype, full_matrices=complete)
        vh = self.emit_transpose(self.one("Conj", v) if a.dtype.kind == "c" else v, (1, 0))
        return [u, self.real_part(s), vh, self.tensor_of(True)]

    def emit_fft(self, x: Value, inverse: bool) -> Tensor:
        if not inverse:
            return self.node("FFT", x, Tcomplex=x.dtype)[0]
        # TensorFlow's own inverse divides by the length.
        return self.one("Conj", self.node("FFT", self.one("Conj", x), Tcomplex=x.dtype)[0])

    def real_part(self, x: Tensor) -> Tensor:
        return self.one("Real", x, Tout=ops.real_dtype(self.dtype)) if self.dtype.kind == "c" else x
