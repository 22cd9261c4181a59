"""TensorLists, and what TensorArrays and stacks share with them."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from loopgrad import ir, ops, protos
from loopgrad.dataflow import Node
from loopgrad.dataflow.lifting import UNDEFINED, NotLiftable, Record
from loopgrad.ir import Dim, Value
from loopgrad.tf import kernels
from loopgrad.tf.interpreter.columns import Columns
from loopgrad.tf.interpreter.core import Interpreter
from loopgrad.tf.interpreter.items import Blank, Boxed, Items, Ragged, Stacked, mapped
from loopgrad.tf.interpreter.packing import Packed, Pattern
from loopgrad.tf.interpreter.registry import meaning
from loopgrad.tf.interpreter.values import Missing
from loopgrad.tf.kernels import KernelError, arrays, require, sizes


def numeric(data_type: protos.DataType) -> np.dtype | None:
    return data_type.numpy if data_type.has_numpy else None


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
    if _is_every_position(indices, items.length):
        return items.stacked().rows
    return items.gathered(arrays.checked_positions(indices, items.length))


def scattered(items: Items, indices: Value, rows: Value) -> Items:
    rows = arrays.conform(rows, (*indices.shape, *rows.shape[1:]))
    if _is_every_position(indices, items.length):
        return Stacked(rows)
    return items.scattered(arrays.checked_positions(indices, items.length), rows)


def _is_every_position(indices: Value, length: Dim) -> bool:
    """TensorFlow stacks and unstacks by gathering and scattering at a range."""
    if indices.shape != (length,):
        return False
    if indices.is_const:
        return np.array_equal(indices.const, np.arange(indices.const.size))
    return bool((indices.made_by(ops.convert) or [indices])[0].made_by(ops.iota))


def popped(items: Items) -> tuple[Items, Any]:
    require(ir.as_value(items.length) > 0, "there is nothing to pop")
    if items.length == 0:
        raise KernelError("there is nothing to pop")
    last = ir.as_dim(items.length - 1)
    item = items.read(last)
    return items.cut(last), item


def total(a: Any, b: Any) -> Any:
    """The sum of two arrays, or of two lists item by item."""
    if a is UNDEFINED or b is UNDEFINED or isinstance(a, Blank) or isinstance(b, Blank):
        return b if a is UNDEFINED or (isinstance(a, Blank) and b is not UNDEFINED) else a
    if isinstance(a, Record):
        return Record({key: total(a.get(key, UNDEFINED), b.get(key, UNDEFINED)) for key in a | b})
    if isinstance(a, Value):
        return a + kernels.conform(b, a.shape)
    if isinstance(a, Boxed) or isinstance(b, Boxed):
        left, right = (each.items if isinstance(each, Boxed) else each.boxed().items for each in (a, b))
        return Boxed(a.dtype, tuple(total(*pair) for pair in zip(left, right, strict=True)), a.element)
    if isinstance(a, Ragged) or isinstance(b, Ragged):
        if ir.current_region() is not None:
            raise NotLiftable("it adds lists whose items differ in shape")
        return total(a.boxed(), b.boxed())
    return Stacked(total(a.stacked().rows, b.stacked().rows))


def zeros_like(value: Any) -> Any:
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
def from_tensor(run: Interpreter, node: Node, rows: Value, shape: Value) -> list[Any]:
    return [Stacked(rows)]


@meaning("TensorListStack")
def stack(run: Interpreter, node: Node, items: Items, shape: Value) -> list[Any]:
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
    return [expecting(items, _pattern(shape)).read(position_in(items, index))]


@meaning("TensorListSetItem")
def set_item(run: Interpreter, node: Node, items: Items, index: Value, item: Any) -> list[Any]:
    if node.attrs.get("resize_if_index_out_of_bounds"):
        items = grown_to_hold(items, index)
    return [items.written(position_in(items, index), item)]


@meaning("TensorListPushBack")
def push_back(run: Interpreter, node: Node, items: Items, item: Any) -> list[Any]:
    if ir.current_region() is None:
        return [items.pushed(item)]
    if any(isinstance(each, Items) for each in (item.values() if isinstance(item, Record) else [item])):
        # Nested loops keep such lists for their stored gradient, and the other fetches can do without them.
        return [Missing(NotLiftable(f"{node.name!r} keeps lists in a list"))]
    if isinstance(item, Record) and isinstance(items, Blank):
        items = Columns(items.length, {})
    return [items.pushed(item)]


@meaning("TensorListPopBack", outputs=("output_handle", "tensor"))
def pop_back(run: Interpreter, node: Node, items: Items, shape: Value | None = None) -> list[Any]:
    return list(popped(expecting(items, _pattern(shape))))


@meaning("TensorListGather")
def gather(run: Interpreter, node: Node, items: Items, indices: Value, shape: Value | None = None) -> list[Any]:
    return [gathered(expecting(items, _pattern(shape)), indices)]


@meaning("TensorListScatter", "TensorListScatterV2")
def scatter(run: Interpreter, node: Node, rows: Value, indices: Value, shape: Value, *length: Value) -> list[Any]:
    items = _blank(node, arrays.larger(kernels.dim(length[0]), 0) if length else 0, shape)
    return scatter_into(run, node, items, rows, indices)


@meaning("TensorListScatterIntoExistingList")
def scatter_into(run: Interpreter, node: Node, items: Items, rows: Value, indices: Value) -> list[Any]:
    return [scattered(grown_to_hold(items, indices), indices, rows)]


@meaning("TensorListConcat", "TensorListConcatV2", outputs=("tensor", "lengths"))
def concat(run: Interpreter, node: Node, items: Items, shape: Value | None = None, *leading: Value) -> list[Any]:
    return list(concatenated(expecting(items, _pattern(shape))))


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


@meaning("Shape")
def shape_of_handle(run: Interpreter, node: Node, value: Any) -> list[Any]:
    """A list and a handle are scalars."""
    return kernels.apply("Shape", [ir.constant(0)], node.attrs, node.name)
