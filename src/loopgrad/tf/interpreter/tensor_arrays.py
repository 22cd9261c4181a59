"""TensorFlow 1's TensorArrays and stacks: cells that hold a list. Their "flow" only puts their ops in order."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from loopgrad import ir, ops, protos
from loopgrad.dataflow import Node
from loopgrad.dataflow.lifting import Cell
from loopgrad.ir import Value
from loopgrad.tf import kernels
from loopgrad.tf.interpreter import lists
from loopgrad.tf.interpreter.core import Interpreter
from loopgrad.tf.interpreter.items import Blank, Items, Ragged, Stacked
from loopgrad.tf.interpreter.packing import Packed, Pattern
from loopgrad.tf.interpreter.registry import meaning
from loopgrad.tf.kernels import arrays, sizes

FLOW = ir.constant(0, "float32")


@dataclass(eq=False)
class TensorArray(Cell):
    """Each gradient that flows through an array has an array of its own, whose writes add up."""

    grows: bool = False
    adds: bool = False
    gradients: dict[str, TensorArray] = field(default_factory=dict)


def _versions(name: str) -> list[str]:
    return [f"TensorArray{name}{version}" for version in ("", "V2", "V3")]


def _declared(node: Node, attribute: str = "element_shape") -> Pattern | None:
    shape = node.attrs.get(attribute)
    return shape.dims if isinstance(shape, protos.Shape) else None


@meaning(*_versions(""), outputs=("handle", "flow"))
def create(run: Interpreter, node: Node, length: Value) -> list[Any]:
    array = TensorArray(node.name, grows=bool(node.attrs.get("dynamic_size")))
    run.memory[array] = Blank(lists.numeric(node.attrs["dtype"]), sizes.length(kernels.dim(length)), _declared(node))
    return [array, FLOW]


@meaning(*_versions("Grad"), outputs=("grad_handle", "flow_out"))
def gradient(run: Interpreter, node: Node, array: TensorArray, flow: Value) -> list[Any]:
    """The first of these ops to run makes the array, so it may be made in a loop and used after it."""
    forward, source = run.memory[array], node.attrs["source"]
    if source not in array.gradients:
        array.gradients[source] = TensorArray(node.name, Blank(forward.dtype, 0), array.region, adds=True)
    slopes = array.gradients[source]
    before = run.memory[slopes]
    run.memory[slopes] = lists.zeros_like(forward) if isinstance(before, Blank) else before.resized(forward.length)
    return [slopes, FLOW]


@meaning(*_versions("Size"))
def size(run: Interpreter, node: Node, array: TensorArray, flow: Value) -> list[Any]:
    return [kernels.from_dim(run.memory[array].length)]


@meaning(*_versions("Read"))
def read(run: Interpreter, node: Node, array: TensorArray, index: Value, flow: Value) -> list[Any]:
    items = run.memory[array]
    return [items.read(lists.position_in(items, index))]


def _holding(run: Interpreter, array: TensorArray, indices: Value) -> Items:
    return lists.grown_to_hold(run.memory[array], indices) if array.grows else run.memory[array]


@meaning(*_versions("Write"))
def write(run: Interpreter, node: Node, array: TensorArray, index: Value, item: Value, flow: Value) -> list[Any]:
    items = _holding(run, array, index)
    position = lists.position_in(items, index)
    if array.adds and not isinstance(items, Blank):
        item = lists.total(items.read(position), item)
    run.memory[array] = items.written(position, item)
    return [FLOW]


@meaning(*_versions("Gather"))
def gather(run: Interpreter, node: Node, array: TensorArray, indices: Value, flow: Value) -> list[Any]:
    return [lists.gathered(lists.expecting(run.memory[array], _declared(node)), indices)]


@meaning("TensorArrayPack")
def pack(run: Interpreter, node: Node, array: TensorArray, flow: Value) -> list[Any]:
    return gather(run, node, array, ops.iota(run.memory[array].length), flow)


@meaning(*_versions("Scatter"))
def scatter(run: Interpreter, node: Node, array: TensorArray, indices: Value, rows: Value, flow: Value) -> list[Any]:
    items = _holding(run, array, indices)
    if array.adds and isinstance(items, Stacked):
        rows = arrays.conform(rows, (*indices.shape, *items.rows.shape[1:]))
        run.memory[array] = Stacked(
            ops.scatter_add(items.rows, [arrays.checked_positions(indices, items.length)], rows)
        )
    elif array.adds and not isinstance(items, Blank):
        run.memory[array] = lists.total(items, lists.scattered(Blank(items.dtype, items.length), indices, rows))
    else:
        run.memory[array] = lists.scattered(items, indices, rows)
    return [FLOW]


@meaning("TensorArrayUnpack")
def unpack(run: Interpreter, node: Node, array: TensorArray, rows: Value, flow: Value) -> list[Any]:
    return scatter(run, node, array, ops.iota(rows.shape[0]), rows, flow)


@meaning(*_versions("Concat"), outputs=("value", "lengths"))
def concat(run: Interpreter, node: Node, array: TensorArray, flow: Value) -> list[Any]:
    rest = _declared(node, "element_shape_except0")
    return list(lists.concatenated(lists.expecting(run.memory[array], None if rest is None else (None, *rest))))


@meaning(*_versions("Split"))
def split(run: Interpreter, node: Node, array: TensorArray, x: Value, lengths: Value, flow: Value) -> list[Any]:
    parts, before = Ragged(Packed.split(x, lengths)), run.memory[array]
    run.memory[array] = lists.total(before, parts) if array.adds else parts
    return [FLOW]


@meaning("Stack", "StackV2")
def stack(run: Interpreter, node: Node, *most: Value) -> list[Any]:
    cell = Cell(node.name)
    run.memory[cell] = Blank(lists.numeric(node.attrs["elem_type"]), 0)
    return [cell]


@meaning("StackPush", "StackPushV2")
def push(run: Interpreter, node: Node, cell: Cell, item: Any) -> list[Any]:
    run.memory[cell] = run.memory[cell].pushed(item)
    return [item]


@meaning("StackPop", "StackPopV2")
def pop(run: Interpreter, node: Node, cell: Cell) -> list[Any]:
    run.memory[cell], item = lists.popped(run.memory[cell])
    return [item]
