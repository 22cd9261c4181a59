"""How `jacobian` and `hessian` are staged with `sparse=True`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from loopgrad import autodiff, ir, ops
from loopgrad.api import trees
from loopgrad.api.differentiation import Argnums, Gradient
from loopgrad.api.tracing import chosen_positions, trace_call, whole
from loopgrad.arrays.arranging import flatten, part
from loopgrad.arrays.sparse.entries import rows_of
from loopgrad.autodiff.compression import sparse_jacobian
from loopgrad.library.scipy.sparse.matrices import Matrix
from loopgrad.ops.given import without_derivative
from loopgrad.staging import Context, Intrinsic
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.objects import Partial, is_number

NO_DERIVATIVE = (
    "a sparse Jacobian or Hessian has no derivative, since an entry that is zero here may be missing from it.\n"
    "Use the dense one, or in Newton's method, `lg.stop_gradient` on it."
)


def _one_array(cx: Context, tree: Any, what: str) -> Any:
    tree = trees.regular(cx, tree, "jacobian")
    if not (type(tree) is Array or is_number(tree)) or trees.leaves(cx, tree)[0].dtype.kind != "f":
        cx.throw(TypeError, (f"with sparse=True, {what} has to be one array of real floats",))
    return tree


@dataclass(frozen=True)
class SparseJacobian(Intrinsic):
    """It has a row for each element of the result, and a column for each of an argument, in C order."""

    argnums: Argnums
    is_hessian: bool = False

    def stage(self, cx: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        positions = chosen_positions(cx, self.argnums, args)
        args = tuple(_one_array(cx, arg, f"argument {at}") if at in positions else arg for at, arg in enumerate(args))
        if self.is_hessian:
            function = Partial(Gradient(tuple(positions), False, False, None, False), (function,))
        with autodiff.pending():
            split = whole if self.is_hessian else lambda result: whole(_one_array(cx, result, "the result"))
            traced = trace_call(cx, function, args, kwargs, positions, split)
            region = traced.differentiated()
        spans = [ops.Span(0, 1, 0)]
        for each in traced.inputs:
            spans.append(ops.Span(ir.as_dim(spans[-1].start + spans[-1].length), 1, ops.size(each.shape)))
        x = _joined(traced.inputs)

        def of_vector(x: ir.Value) -> list[ir.Value]:
            parts = (part(x, 0, span.start, span.length) for span in spans[1:])
            given = [
                ops.reshape(ops.convert(each, like.dtype), like.shape)
                for each, like in zip(parts, traced.inputs, strict=True)
            ]
            return [_joined(ir.Copier().inline(region, given))]

        found = sparse_jacobian(ir.trace(of_vector, [x.type]), x, cx.session(), self.is_hessian)
        values = without_derivative(found.values, (x, *region.captures), NO_DERIVATIVE)
        return self._blocks(replace(found, values=values), spans[1:])

    def _blocks(self, found: Any, spans: list[ops.Span]) -> Any:
        from scipy.sparse import csr_array

        if isinstance(self.argnums, int):
            return Matrix.of(csr_array, found)

        def by_columns(rows: Any) -> tuple[Matrix, ...]:
            return tuple(Matrix.of(csr_array, rows_of(rows.T, span).T) for span in spans)

        return tuple(by_columns(rows_of(found, span)) for span in spans) if self.is_hessian else by_columns(found)


def _joined(values: Any) -> ir.Value:
    dtype = max((each.dtype for each in values), key=lambda dtype: dtype.itemsize)
    return ops.concatenate([ops.convert(flatten(each), dtype) for each in values])
