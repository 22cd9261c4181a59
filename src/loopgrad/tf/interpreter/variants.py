"""Tensors whose elements are lists, or ragged or sparse tensors, as vectorised loops and `map_fn` make them."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from loopgrad import ir, ops
from loopgrad.arrays import arranging
from loopgrad.dataflow import Node
from loopgrad.dataflow.lifting import Composite, Form, NotLiftable, Record
from loopgrad.dataflow.lifting.forms import IsOuter, arrays_in, form_of
from loopgrad.ir import Dim, Value
from loopgrad.tf import kernels
from loopgrad.tf.interpreter.columns import Columns, ready_for, rewritten
from loopgrad.tf.interpreter.core import Interpreter
from loopgrad.tf.interpreter.items import Blank, Boxed, Items, Ragged, Repeated, is_every_position
from loopgrad.tf.interpreter.packing import Packed
from loopgrad.tf.interpreter.registry import meaning
from loopgrad.tf.kernels import UnsupportedKernel, ragged
from loopgrad.tf.kernels.sparse import Sparse

_MOVING = (
    "Pack Unpack ConcatV2 Tile Reshape ExpandDims Squeeze StridedSlice Slice Gather GatherV2 Transpose BroadcastTo"
)


class Variants(Composite):
    """Each element is the one of `items` that `which` names there. With no `which`, it is the vector of them all."""

    def __init__(self, items: Items, which: Value | None = None) -> None:
        self.items, self._which = items, None if which is None or is_every_position(which, items.length) else which

    @property
    def which(self) -> Value:
        return ops.iota(self.items.length) if self._which is None else self._which

    def at(self, position: Dim) -> Any:
        if isinstance(self.items, Boxed) and self.items.length == 1:
            return self.items.read(0)
        return (self.items if isinstance(position, int) else _indexable(self.items)).read(position)

    def as_list(self) -> Items:
        if self._which is None:
            return _indexable(self.items)
        which = arranging.flatten(self._which)
        start = Blank(None, which.shape[0])
        return rewritten(which.shape[0], lambda k: self.at(ir.as_dim(ops.read(which, [k]))), start)

    def each(self) -> list[Any]:
        return [self.at(position) for position in kernels.dims(self.which)]

    def like(self, items: Sequence[Any]) -> Variants:
        """Of its shape, with these elements."""
        return Variants(Boxed(None, tuple(items), None), ops.reshape(ops.iota(len(items)), self.which.shape))

    @property
    def arrays(self) -> Sequence[Dim]:
        return [*self.items.arrays, *arrays_in(self._which)]

    def form(self, is_outer: IsOuter) -> Form:
        is_boxed = isinstance(self.items, Boxed)
        parts = self.items.items if isinstance(self.items, Boxed) else [self.items]
        return _VariantsForm(is_boxed, tuple(form_of(each, is_outer) for each in (self._which, *parts)))

    def __str__(self) -> str:
        return "a tensor of lists"


def _indexable(items: Items) -> Items:
    if not isinstance(items, Boxed) or ir.current_region() is None:
        return items
    blank: Items = Blank(None, 0)
    return functools.reduce(lambda made, item: ready_for(made, item).pushed(item), items.items, blank)


@dataclass(frozen=True)
class _VariantsForm(Form):
    """`forms` has that of `which`, and then that of the items, or that of each if they are boxed."""

    is_boxed: bool
    forms: tuple[Form, ...]

    def joined(self, other: Form) -> Form | None:
        if not isinstance(other, _VariantsForm) or (self.is_boxed, len(self.forms)) != (
            other.is_boxed,
            len(other.forms),
        ):
            return None
        forms = [a.joined(b) or b.joined(a) for a, b in zip(self.forms, other.forms, strict=True)]
        return None if None in forms else _VariantsForm(self.is_boxed, tuple(filter(None, forms)))

    def parts(self, value: Variants) -> Sequence[Value]:
        values = [value._which, *(value.items.items if isinstance(value.items, Boxed) else [value.items])]
        return [part for form, each in zip(self.forms, values, strict=True) for part in form.parts(each)]

    def rebuilt(self, parts: Iterator[Value]) -> Variants:
        which, *items = (form.rebuilt(parts) for form in self.forms)
        return Variants(Boxed(None, tuple(items), None) if self.is_boxed else items[0], which)

    def __str__(self) -> str:
        return "a tensor of lists"


def _as_tensor(value: Any) -> Variants:
    return value if isinstance(value, Variants) else Variants(Boxed(None, (value,), None), ir.constant(0))


@meaning(*_MOVING.split(), "Fill")
def move(run: Interpreter, node: Node, *inputs: Any) -> list[Any]:
    """The op moves the elements' numbers."""
    tensors = {k: _as_tensor(x) for k, x in enumerate(inputs) if not isinstance(x, Value)}
    numbers, (first, *others) = {k: x.which for k, x in tensors.items()}, tensors.values()
    items = first.items
    if others:
        boxed: tuple[Any, ...] = ()
        for k, tensor in tensors.items():
            numbers[k] += len(boxed)
            boxed += tensor.items.items if isinstance(tensor.items, Boxed) else tensor.items.boxed().items
        items = Boxed(None, boxed, None)
    moved = kernels.apply(node.op, [numbers.get(k, x) for k, x in enumerate(inputs)], node.attrs, node.name)
    return [Variants(items, which) if which.shape else Variants(items).at(ir.as_dim(which)) for which in moved]


@meaning("Shape", "Size", "Rank")
def measure(run: Interpreter, node: Node, value: Any) -> list[Any]:
    """A list and a handle are scalars."""
    return kernels.apply(node.op, [_as_tensor(value).which], node.attrs, node.name)


@meaning("TensorListPushBackBatch")
def push_back_batch(run: Interpreter, node: Node, lists: Variants, rows: Value) -> list[Any]:
    rows = kernels.conform(rows, (*lists.which.shape, *rows.shape[1:]))
    return [lists.like([items.pushed(ops.read(rows, [k])) for k, items in enumerate(lists.each())])]


@meaning("TensorListConcatLists")
def concat_lists(run: Interpreter, node: Node, first: Any, second: Any) -> list[Any]:
    def joined(a: Items, b: Items) -> Items:
        def trip(state: dict[str, Any]) -> tuple[Value, dict[str, Any]]:
            item, position = b.read(ir.as_dim(state["position"])), state["position"] + 1
            return position < b.length, {"position": position, "items": ready_for(state["items"], item).pushed(item)}

        return run.repeat(ir.as_value(b.length, ir.INDEX) > 0, {"position": ir.constant(0), "items": a}, trip)["items"]

    if not isinstance(first, Variants):
        return [joined(first, second)]
    return [first.like([joined(a, b) for a, b in zip(first.each(), second.each(), strict=True)])]


# An encoded sparse tensor is a record of its three parts, and stands for the vector of three that TensorFlow has.


@meaning("SerializeSparse")
def encode_sparse(run: Interpreter, node: Node, *parts: Value) -> list[Any]:
    return [Record(enumerate(parts))]


@meaning("SerializeManySparse")
def encode_sparse_rows(run: Interpreter, node: Node, *parts: Value) -> list[Any]:
    x = Sparse.of(*parts).in_order()
    lengths = ops.scatter_add(ops.zeros(x.shape[:1], ir.INDEX), x.columns[:1], 1)
    *split, shape = Sparse(x.columns[1:], x.values, x.shape[1:]).parts()
    columns = [*(Ragged(Packed.split(part, lengths)) for part in split), Repeated(shape, x.shape[0])]
    return [Variants(Columns(x.shape[0], dict(enumerate(columns))))]


@meaning("DeserializeSparse", "DeserializeManySparse", outputs=("sparse_indices", "sparse_values", "sparse_shape"))
def decode_sparse(run: Interpreter, node: Node, encoded: Any) -> list[Any]:
    if isinstance(encoded, Record):
        return [encoded[part] for part in range(3)]
    rows = _vector_of(encoded)
    (indices, lengths), (values, _) = _joined(rows, 0, ir.INDEX), _joined(rows, 1, kernels.held_as(node.attrs["dtype"]))
    shapes = ops.reshape(_joined(rows, 2, ir.INDEX)[0], (rows.length, indices.shape[1]))
    owners = ops.reshape(ragged.owners(lengths, indices.shape[0])[0], (indices.shape[0], 1))
    shape = ops.concatenate([kernels.from_dims([rows.length], ir.INDEX), ops.reduce(shapes, "max", [0])])
    return [ops.concatenate([owners, indices], 1), values, shape]


def _vector_of(encoded: Any) -> Items:
    if not isinstance(encoded, Variants) or encoded.which.ndim != 1:
        raise UnsupportedKernel("loopgrad decodes one tensor, or a vector of them, that the same run has encoded")
    return encoded.as_list()


# An encoded ragged tensor is a record of its rows' lengths at each level, and last its values, by number.


@meaning("RaggedTensorToVariant")
def encode_ragged(run: Interpreter, node: Node, *inputs: Value) -> list[Any]:
    *splits, values = inputs
    levels = [*map(ragged.row_lengths, splits), values]
    if not node.attrs["batched_input"]:
        return [Record(enumerate(levels))]
    edges, columns = ops.iota(levels[0].shape[0] + 1), {}
    for level, each in enumerate(splits):
        edges = ops.gather(kernels.arrays.as_positions(each), [edges])
        columns[level] = Ragged(Packed.split(levels[level + 1], ragged.row_lengths(edges)))
    return [Variants(Columns(levels[0].shape[0], columns))]  # type: ignore[arg-type]


@meaning("RaggedTensorFromVariant", outputs=("output_nested_splits*output_ragged_rank", "output_dense_values"))
def decode_ragged(run: Interpreter, node: Node, encoded: Any) -> list[Any]:
    rank, dtype = node.attrs["output_ragged_rank"], kernels.held_as(node.attrs["Tvalues"])
    if isinstance(encoded, Record):
        levels = [encoded[level] for level in range(rank + 1)]
    else:
        rows = _vector_of(encoded)
        joined = [_joined(rows, level, dtype if level == rank - 1 else ir.INDEX) for level in range(rank)]
        levels = [joined[0][1], *(level for level, _ in joined)]
    kind = kernels.held_as(node.attrs["Tsplits"]) if "Tsplits" in node.attrs else ir.INDEX
    return [*(ops.convert(ragged.row_splits(lengths), kind) for lengths in levels[:-1]), levels[-1]]


@meaning("RaggedTensorToVariantGradient")
def encode_ragged_grad(run: Interpreter, node: Node, encoded: Any, splits: Value, shape: Value) -> list[Any]:
    """A row that no cotangent has reached gives zeros."""
    sizes = kernels.sizes.lengths(shape)
    if isinstance(encoded, Record):
        return [kernels.conform(encoded[max(encoded)], sizes)]  # type: ignore[type-var]
    rows = _vector_of(encoded)
    if isinstance(rows, Blank):
        return [ops.zeros(sizes, kernels.held_as(node.attrs["Tvalues"]))]
    if not isinstance(rows, Columns):
        raise UnsupportedKernel("loopgrad has this gradient only for the rows that a loop reads")
    values = rows.column(max(rows.columns)).ragged().packed  # type: ignore[type-var]
    return [kernels.conform(values.concatenated(ragged.row_lengths(splits))[0], sizes)]


def _joined(rows: Items, level: int, dtype: Any) -> tuple[Value, Value]:
    if rows.length == 0:
        return ops.zeros([0], dtype), ops.zeros([0], ir.INDEX)
    if isinstance(rows, Boxed):
        return Boxed(dtype, tuple(row[level] for row in rows.items), None).concatenated()
    if not isinstance(rows, Columns):
        raise NotLiftable("it decodes tensors from a list that was never written")
    return rows.column(level).concatenated()
