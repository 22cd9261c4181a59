"""TensorLists, and what TensorArrays and stacks share with them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from loopgrad import ir, ops, protos
from loopgrad.dataflow import Node
from loopgrad.dataflow.lifting import UNDEFINED, NotLiftable, Record
from loopgrad.ir import Dim, Value
from loopgrad.tf import kernels
from loopgrad.tf.interpreter.columns import Columns, ready_for, rewritten
from loopgrad.tf.interpreter.core import Interpreter
from loopgrad.tf.interpreter.items import Blank, Boxed, Items, Ragged, Stacked, is_every_position, is_known, mapped
from loopgrad.tf.interpreter.packing import Packed, Pattern
from loopgrad.tf.interpreter.registry import meaning
from loopgrad.tf.interpreter.values import Missing
from loopgrad.tf.interpreter.variants import Variants
from loopgrad.tf.kernels import KernelError, arrays, require, sizes


def numeric(data_type: protos.DataType) -> np.dtype | None:
    return kernels.held_as(data_type) if data_type.has_numpy else None


def expecting(items: Items, pattern: Pattern | None) -> Items:
    return items.expecting(pattern) if isinstance(items, Blank) else items


def position_in(items: Items, index: Value) -> Dim:
    position = kernels.dim(index)
    require(
        (position >= 0) & (position < ir.as_value(items.length)), "it has no item {} among {}", position, items.length
    )
    return position


def grown_to_hold(items: Items, indices: Value) -> Items:
    last = ops.reduce(arrays.as_positions(indices), "max") if indices.shape else kernels.dim(indices)
    return items.resized(arrays.larger(items.length, arrays.larger(last, -1) + 1))


def gathered(items: Items, indices: Value) -> Value:
    if is_every_position(indices, items.length):
        return items.stacked().rows
    return items.gathered(arrays.checked_positions(indices, items.length))


def scattered(items: Items, indices: Value, rows: Value) -> Items:
    rows = arrays.conform(rows, (*indices.shape, *rows.shape[1:]))
    if is_every_position(indices, items.length):
        return Stacked(rows)
    return items.scattered(arrays.checked_positions(indices, items.length), rows)


def read_or_zeros(items: Items, positions: Any, pattern: Pattern | None, read: Callable[[Items], Any]) -> Any:
    """`read(items)`, unless nothing was written at the positions. Then the op's own `pattern` shapes the zeros."""
    items = expecting(items, pattern)
    if not is_known(pattern) or pattern == items.element or items.dtype is None or items.is_written is None:
        return read(items)
    positions, dtype = ir.as_value(positions, ir.INDEX), items.dtype
    shape = [*positions.shape, *(arrays.larger(n, 0) for n in pattern or () if n is not None)]
    if items.element is not None and len(items.element) != len(pattern or ()):
        return read(items)
    is_written = ops.reduce(ops.gather(items.is_written, [positions]), "max")
    [result] = ir.cond(is_written, lambda: [read(items)], lambda: [ops.zeros(shape, dtype)])
    return (
        kernels.conform(result, shape) if all(ir.bounds(n)[0] >= 0 for n in pattern or () if n is not None) else result
    )


def popped(items: Items, pattern: Pattern | None = None) -> tuple[Items, Any]:
    require(ir.as_value(items.length) > 0, "there is nothing to pop")
    if items.length == 0:
        raise KernelError("there is nothing to pop")
    last = ir.as_dim(items.length - 1)
    item = read_or_zeros(items, last, pattern, lambda items: items.read(last))
    return expecting(items, pattern).cut(last), item


def total(a: Any, b: Any) -> Any:
    """The sum of two arrays, or of two lists item by item."""
    if a is UNDEFINED or b is UNDEFINED or isinstance(a, Blank) or isinstance(b, Blank):
        return b if a is UNDEFINED or (isinstance(a, Blank) and b is not UNDEFINED) else a
    if isinstance(a, Record):
        return Record({key: total(a.get(key, UNDEFINED), b.get(key, UNDEFINED)) for key in a | b})
    if isinstance(a, Value):
        return a | b if a.dtype == ir.BOOL else a + kernels.conform(b, a.shape)
    if isinstance(a, Variants):
        return a.like([total(*pair) for pair in zip(a.each(), b.each(), strict=True)])
    if isinstance(a, Boxed) or isinstance(b, Boxed):
        left, right = (each.items if isinstance(each, Boxed) else each.boxed().items for each in (a, b))
        return Boxed(a.dtype, tuple(total(*pair) for pair in zip(left, right, strict=True)), a.element)
    if isinstance(a, Columns):
        return Columns(a.length, {key: total(a.column(key), b.column(key)) for key in {**a.columns, **b.columns}})
    if a.dtype is None:
        return rewritten(a.length, lambda k: total(a.read(k), b.read(k)), Blank(None, a.length))
    masks = [each.is_written for each in (a, b) if each.is_written is not None]
    if isinstance(a, Ragged) or isinstance(b, Ragged) or (masks and a.element != b.element):
        return Ragged(a.ragged().packed.plus(b.ragged().packed))
    return Stacked(total(a.stacked().rows, b.stacked().rows), total(*masks) if len(masks) == 2 else None)


def zeros_like(value: Any) -> Any:
    if isinstance(value, Variants):
        return Variants(zeros_like(value.items), value.which)
    return mapped(value, lambda x: ops.zeros(x.shape, x.dtype))


def _pattern(shape: Value | None) -> Pattern | None:
    """A scalar says that the rank is unknown, and -1 that a length is."""
    if shape is None or not shape.shape or ir.static_size(shape.shape) is None:
        return None
    return tuple(None if isinstance(length, int) and length < 0 else length for length in kernels.dims(shape))


def _blank(node: Node, length: Dim, shape: Value) -> Blank:
    return Blank(numeric(node.attrs["element_dtype"]), sizes.length(length), _pattern(shape))


@meaning("EmptyTensorList")
def empty(run: Interpreter, node: Node, shape: Value, most: Value) -> list[Any]:
    return [_blank(node, 0, shape)]


@meaning("TensorListReserve")
def reserve(run: Interpreter, node: Node, shape: Value, length: Value) -> list[Any]:
    return [_blank(node, kernels.dim(length), shape)]


@meaning("TensorListFromTensor")
def from_tensor(run: Interpreter, node: Node, rows: Any, shape: Value) -> list[Any]:
    return [rows.as_list() if isinstance(rows, Variants) else Stacked(rows)]


@meaning("TensorListStack")
def stack(run: Interpreter, node: Node, items: Items, shape: Value) -> list[Any]:
    if not node.attrs["element_dtype"].has_numpy:
        return [Variants(items)]
    rows = expecting(items, _pattern(shape)).stacked().rows
    count = node.attrs.get("num_elements", -1)
    return [rows if count < 0 else kernels.conform(rows, (count, *rows.shape[1:]))]


@meaning("TensorListLength")
def length(run: Interpreter, node: Node, items: Items) -> list[Any]:
    return [kernels.from_dim(items.length)]


@meaning("TensorListElementShape")
def element_shape(run: Interpreter, node: Node, items: Items) -> list[Any]:
    dtype = node.attrs["shape_type"].numpy
    if items.element is None:
        return [ir.constant(-1, dtype)]
    return [kernels.from_dims([-1 if length is None else length for length in items.element], dtype)]


@meaning("TensorListResize")
def resize(run: Interpreter, node: Node, items: Items, length: Value) -> list[Any]:
    return [items.resized(sizes.length(kernels.dim(length)))]


@meaning("TensorListGetItem")
def get_item(run: Interpreter, node: Node, items: Items, index: Value, shape: Value | None = None) -> list[Any]:
    position = position_in(items, index)
    return [read_or_zeros(items, position, _pattern(shape), lambda items: items.read(position))]


@meaning("TensorListSetItem")
def set_item(run: Interpreter, node: Node, items: Items, index: Value, item: Any) -> list[Any]:
    if node.attrs.get("resize_if_index_out_of_bounds"):
        items = grown_to_hold(items, index)
    return [ready_for(items, item).written(position_in(items, index), item)]


@meaning("TensorListPushBack")
def push_back(run: Interpreter, node: Node, items: Items, item: Any) -> list[Any]:
    try:
        return [ready_for(items, item).pushed(item)]
    except NotLiftable as reason:  # Loops keep such lists for their stored gradient, which other fetches do without.
        return [Missing(reason)]


@meaning("TensorListPopBack", outputs=("output_handle", "tensor"))
def pop_back(run: Interpreter, node: Node, items: Items, shape: Value | None = None) -> list[Any]:
    return list(popped(items, _pattern(shape)))


@meaning("TensorListGather")
def gather(run: Interpreter, node: Node, items: Items, indices: Value, shape: Value | None = None) -> list[Any]:
    positions = arrays.checked_positions(indices, items.length)
    if not node.attrs["element_dtype"].has_numpy:
        return [Variants(items, positions)]
    return [read_or_zeros(items, positions, _pattern(shape), lambda items: gathered(items, indices))]


@meaning("TensorListScatter", "TensorListScatterV2")
def scatter(run: Interpreter, node: Node, rows: Value, indices: Value, shape: Value, *length: Value) -> list[Any]:
    items = _blank(node, arrays.larger(kernels.dim(length[0]), 0) if length else 0, shape)
    return scatter_into(run, node, items, rows, indices)


@meaning("TensorListScatterIntoExistingList")
def scatter_into(run: Interpreter, node: Node, items: Items, rows: Value, indices: Value) -> list[Any]:
    return [scattered(grown_to_hold(items, indices), indices, rows)]


@meaning("TensorListConcat", "TensorListConcatV2", outputs=("tensor", "lengths"))
def concat(run: Interpreter, node: Node, items: Items, shape: Value | None = None, leading: Any = None) -> list[Any]:
    """A gradient says in `leading` how long the items are that it never wrote."""
    items = expecting(items, _pattern(shape))
    if leading is None or leading.shape == (0,) or (items.is_written is None and not isinstance(items, Blank)):
        return list(concatenated(items))
    leading = kernels.conform(arrays.as_positions(leading), [items.length])
    if isinstance(items, Blank):
        whole = items.element and (ir.as_dim(ops.reduce(leading, "sum")), *items.element[1:])
        return [Blank(items.dtype, 1, whole).read(0), leading]
    if isinstance(items, Boxed):
        like = next((item.shape for item in items.items if item is not UNDEFINED), _pattern(shape)) or ()
        blanks = [Blank(items.dtype, 1, (n, *like[1:])) for n in kernels.dims(leading)]
        filled = (blank.read(0) if item is UNDEFINED else item for item, blank in zip(items.items, blanks, strict=True))
        return list(Boxed(items.dtype, tuple(filled), items.element).concatenated())
    return list(items.ragged().packed.concatenated(leading))


def concatenated(items: Items) -> tuple[Value, Value]:
    if isinstance(items, Blank) and items.element and items.length == 0:
        items = items.expecting((0, *items.element[1:]))
    return items.concatenated()


@meaning("TensorListSplit")
def split(run: Interpreter, node: Node, x: Value, shape: Value, lengths: Value) -> list[Any]:
    return [Ragged(Packed.split(x, lengths))]


@meaning("AddN")
def add_n(run: Interpreter, node: Node, *lists: Any) -> list[Any]:
    return [functools.reduce(total, lists)]


@meaning("ZerosLike")
def zeros(run: Interpreter, node: Node, items: Any) -> list[Any]:
    return [zeros_like(items)]
