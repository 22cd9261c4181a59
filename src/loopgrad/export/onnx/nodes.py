"""The ONNX nodes for each primitive that is left after `legalization` has rewritten a graph.

They keep to the ops and dtypes that ONNX Runtime 1.20 runs on a CPU, which are fewer than the standard allows.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from loopgrad import ir, ops
from loopgrad.export import legalization
from loopgrad.export.legalization import arithmetic, factorisations, functions, guards, indexing
from loopgrad.export.onnx.graphs import Builder
from loopgrad.ir import Dim, Op, Value
from loopgrad.ops import Index, Span

GUARDS: legalization.Rules = legalization.GUARDS | {
    ops.check: lambda ok, failure, details: ops.check(ok, failure),
    ops.reduce: guards.extreme_keeps_nan,
}
EXPANSIONS: legalization.Rules = {
    **legalization.EXPANSIONS,
    **functions.FROM_EXP_AND_LOG,
    **factorisations.AS_LOOPS,
    ops.update: indexing.update_of_rows,
    ops.fmod: arithmetic.integer_fmod,
    ops.mod: arithmetic.float_mod_from_fmod,
    **arithmetic.INTEGER_REDUCTIONS,
    **arithmetic.THROUGH_INT64,
    ops.stop_gradient: lambda x: x,
}

UINT64 = np.dtype(np.uint64)
# ONNX has these by the same name, with a capital.
_SAME_NAME = "neg add sub mul div abs floor ceil exp log sin cos tanh mod"
ELEMENTWISE = {
    **{name: name.capitalize() for name in _SAME_NAME.split()},
    **{"arctan": "Atan", "power": "Pow", "rint": "Round", "isnan": "IsNaN", "isinf": "IsInf"},
    **{"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"},
}
SPECTRAL = ("complex", "fft", "real", "imag")
LOGIC = ("not", "and", "or", "xor")


class Nodes(Builder):
    """Each `emit_` method takes the arguments of the primitive that it is named after."""

    def emit(self, op: Op) -> Sequence[str]:
        name = op.primitive.name
        if name not in SPECTRAL and any(x.dtype.kind == "c" for x in (*op.operands, *op.results)):
            raise legalization.refusal(op, "ONNX")
        if name in ELEMENTWISE:
            return self.node(ELEMENTWISE[name], *op.args)
        if name in LOGIC:
            return self.node(("" if op.result.dtype == ir.BOOL else "Bitwise") + name.capitalize(), *op.args)
        if not hasattr(self, f"emit_{name}"):
            raise legalization.refusal(op, "ONNX")
        return [getattr(self, f"emit_{name}")(*op.args)]

    def vector(self, lengths: Sequence[Dim]) -> str:
        if not ir.values_in(tuple(lengths)):
            return self.name_of(np.array(lengths, ir.INDEX))
        parts = [self.one("Unsqueeze", n, np.array([0])) if isinstance(n, Value) else np.array([n]) for n in lengths]
        return self.one("Concat", *parts, axis=0) if parts[1:] else self.name_of(parts[0])

    # Arithmetic.

    def emit_convert(self, x: Value, dtype: np.dtype) -> str:
        return self.cast(x, dtype)

    def emit_select(self, condition: Value, a: Value, b: Value) -> str:
        if a.dtype != UINT64:
            return self.one("Where", condition, a, b)
        return self.cast(self.one("Where", condition, *(self.cast(x, ir.INDEX) for x in (a, b))), UINT64)

    # In some releases of ONNX Runtime, such as 1.22, `Max`, `Min` and `Sign` misjudge an int64 whose bit 31 is set.

    def emit_maximum(self, a: Value, b: Value) -> str:
        return self.one("Where", self.one("Less", a, b), b, a) if a.dtype == ir.INDEX else self.one("Max", a, b)

    def emit_minimum(self, a: Value, b: Value) -> str:
        return self.one("Where", self.one("Less", a, b), a, b) if a.dtype == ir.INDEX else self.one("Min", a, b)

    def emit_sign(self, x: Value) -> str:
        if x.dtype != ir.INDEX:
            return self.one("Sign", x)
        return self.one("Sub", *(self.cast(self.one(test, x, 0), ir.INDEX) for test in ("Greater", "Less")))

    def emit_sqrt(self, x: Value) -> str:
        """In float32, ONNX Runtime 1.20 gives NaN for infinity."""
        if x.dtype == ir.FLOAT:
            return self.one("Sqrt", x)
        return self.cast(self.one("Sqrt", self.cast(x, ir.FLOAT)), x.dtype)

    def emit_erf(self, x: Value) -> str:
        """ONNX Runtime 1.20 gives a number for NaN."""
        return self.one("Where", self.one("IsNaN", x), x, self.one("Erf", x))

    def emit_fmod(self, a: Value, b: Value) -> str:
        return self.one("Mod", a, b, fmod=1)

    def emit_floordiv(self, a: Value, b: Value) -> str:
        """Of signed integers. `Div` rounds towards zero."""
        quotient = self.one("Div", a, b)
        if not a.shape and not b.shape and min(ir.bounds(a) + ir.bounds(b)) >= 0:
            return quotient
        is_floor = self.one("Equal", self.one("Sub", a, self.one("Mul", quotient, b)), self.one("Mod", a, b))
        return self.one("Sub", quotient, self.cast(self.one("Not", is_floor), a.dtype))

    def shifted(self, x: Value | str, by: Value, direction: str) -> str:
        unsigned = [self.cast(each, UINT64) for each in (x, by)]
        return self.cast(self.one("BitShift", *unsigned, direction=direction), by.dtype)

    def emit_shift_left(self, x: Value, by: Value) -> str:
        return self.shifted(x, by, "LEFT")

    def emit_shift_right(self, x: Value, by: Value) -> str:
        """`BitShift` brings zeros in, so a negative number is inverted before and after."""
        if x.dtype.kind == "u":
            return self.shifted(x, by, "RIGHT")
        sign = self.one("Neg", self.cast(self.one("Less", x, x.dtype.type(0)), x.dtype))
        return self.one("BitwiseXor", self.shifted(self.one("BitwiseXor", x, sign), by, "RIGHT"), sign)

    def emit_matmul(self, a: Value, b: Value) -> str:
        """A batch of one keeps ONNX Runtime 1.20 from fusing a `Transpose` into an op that it has only in float32."""
        if a.dtype != ir.FLOAT:
            return self.one("MatMul", a, b)
        shapes = [self.one("Concat", np.array([1]), self.one("Shape", x), axis=0) for x in (a, b)]
        batches = [self.one("Reshape", x, shape, allowzero=1) for x, shape in zip((a, b), shapes, strict=True)]
        return self.one("Squeeze", self.one("MatMul", *batches), np.array([0]))

    # A complex tensor has a last axis for its two parts.

    def emit_complex(self, real: Value, imag: Value) -> str:
        return self.one("Concat", *(self.one("Unsqueeze", x, np.array([-1])) for x in (real, imag)), axis=-1)

    def emit_real(self, z: Value) -> str:
        return self.one("Gather", z, 0, axis=-1)

    def emit_imag(self, z: Value) -> str:
        return self.one("Gather", z, 1, axis=-1)

    def emit_fft(self, z: Value, inverse: bool) -> str:
        """`DFT` wants a batch axis. Its inverse is scaled, by a float32, so the parts are swapped around it instead."""

        def swapped(pairs: Value | str) -> Value | str:
            return self.one("Gather", pairs, np.array([1, 0]), axis=-1) if inverse else pairs

        spectrum = self.one("DFT", self.one("Unsqueeze", swapped(z), np.array([0])), axis=z.ndim)
        return self.one("Squeeze", swapped(spectrum), np.array([0]))

    # Shapes.

    def emit_dim(self, x: Value, axis: int) -> str:
        return self.one("Gather", self.one("Shape", x), axis)

    def emit_reshape(self, x: Value | str, shape: Sequence[Dim]) -> str:
        return self.one("Reshape", x, self.vector(shape), allowzero=int(-1 not in shape))

    def emit_transpose(self, x: Value, order: tuple[int, ...]) -> str:
        return self.one("Transpose", x, perm=order)

    def emit_broadcast(self, x: Value, shape: ir.Shape, axes: tuple[int, ...]) -> str:
        added = [axis for axis in range(len(shape)) if axis not in axes]
        aligned = self.one("Unsqueeze", x, np.array(added)) if x.shape and added else x
        return self.one("Expand", aligned, self.vector(shape))

    def emit_iota(self, length: Dim) -> str:
        return self.one("Range", 0, length, 1)

    def emit_pack(self, parts: tuple[Value, ...]) -> str:
        return self.one("Concat", *(self.one("Unsqueeze", x, np.array([0])) for x in parts), axis=0)

    def emit_concatenate(self, parts: tuple[Value, ...], axis: int) -> str:
        return self.one("Concat", *parts, axis=axis)

    # Indexing.

    def emit_read(self, x: Value, index: Index) -> str:
        result, spans = self.name_of(x), {}
        for axis, entry in reversed(list(enumerate(index))):
            if not isinstance(entry, Span):
                result = self.one("Gather", result, entry, axis=axis)
            elif entry != (0, 1, x.shape[axis]):
                spans[len(ops.index_shape(index[:axis]))] = entry
        if not spans:
            return result
        starts, steps, lengths = map(self.vector, zip(*spans.values(), strict=True))
        if ir.values_in(tuple(spans.values())):
            ends = self.one("Add", starts, self.one("Mul", steps, lengths))
        else:
            ends = self.vector([start + step * length for start, step, length in spans.values()])
        return self.one("Slice", result, starts, ends, np.array(list(spans)), steps)

    def emit_update(self, x: Value, index: Index, values: Value) -> str:
        position = [entry for entry in index if not isinstance(entry, Span)]
        rows = self.one("Unsqueeze", self.vector(position), np.array([0])), self.one("Unsqueeze", values, np.array([0]))
        return self.one("ScatterND", x, *rows)

    def emit_gather(self, x: Value, positions: tuple[Value]) -> str:
        return self.one("Gather", x, *positions, axis=0)

    def emit_scatter(self, x: Value, positions: tuple[Value], values: Value, reduction: str = "none") -> str:
        # ONNX Runtime takes these in order, and those of ScatterND on several threads.
        places = self.emit_broadcast(positions[0], values.shape, (0,))
        return self.one("ScatterElements", x, places, values, axis=0, reduction=reduction)

    def emit_scatter_add(self, x: Value, positions: tuple[Value], values: Value) -> str:
        return self.emit_scatter(x, positions, values, "add")

    # Reductions.

    def emit_reduce(self, x: Value, kind: str, axes: tuple[int, ...]) -> str:
        """ONNX Runtime 1.20 takes no extreme of nothing, so an axis that may be empty gains the identity."""
        ends = [int(axis in axes and ir.bounds(length)[0] < 1) for axis, length in enumerate(x.shape)]
        padded: Value | str = x
        if kind in ("max", "min") and any(ends):
            padded = self.one("Pad", x, np.array([0] * x.ndim + ends), ops.reduction_identity(kind, x.dtype))
        return self.one(f"Reduce{kind.capitalize()}", padded, np.array(axes), keepdims=0)

    def emit_arg_extreme(self, x: Value, kind: str, axis: int) -> str:
        return self.one(f"Arg{kind.capitalize()}", x, axis=axis, keepdims=0)

    def emit_cumsum(self, x: Value, axis: int) -> str:
        return self.one("CumSum", x, axis)

    def emit_argsort(self, x: Value) -> str:
        return self.node("TopK", x, self.vector(x.shape[-1:]), outputs=2, axis=-1, largest=0)[1]

    def emit_nonzero(self, mask: Value) -> str:
        return self.emit_reshape(self.one("NonZero", mask), [-1])
