"""Optionals, in which a branch hands its intermediate results to its gradient, and an iterator its next element.

The two branches may put values of different types into one optional. So it is a record with a field for each component
and type, and whoever reads it says which type to take. A field's key is a path, since optionals nest.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from loopgrad import ir, protos
from loopgrad.dataflow import Node
from loopgrad.dataflow.lifting import NotLiftable, Record
from loopgrad.tf.interpreter.core import Interpreter
from loopgrad.tf.interpreter.registry import meaning
from loopgrad.tf.kernels import KernelError, held_as

_NESTED, _LIST = "an optional", "a list"
_HAS_VALUE = (-1, "has a value", 0)


def optional(has_value: Any, components: Sequence[Any] = ()) -> Record:
    fields = Record({_HAS_VALUE: ir.as_value(has_value)})
    for number, value in enumerate(components):
        if isinstance(value, Record):
            fields.update({(number, _NESTED, key): each for key, each in value.items()})
        elif isinstance(value, ir.Value):
            fields[number, value.dtype.name, value.ndim] = value
        else:
            fields[number, _LIST, str(getattr(value, "dtype", ""))] = value
    return fields


@meaning("OptionalNone")
def none(run: Interpreter, node: Node) -> list[Any]:
    return [optional(False)]


@meaning("OptionalFromValue")
def from_value(run: Interpreter, node: Node, *components: Any) -> list[Any]:
    return [optional(True, components)]


@meaning("OptionalHasValue")
def has_value(run: Interpreter, node: Node, fields: Record) -> list[Any]:
    return [fields[_HAS_VALUE]]


@meaning("OptionalGetValue")
def get_value(run: Interpreter, node: Node, fields: dict[Any, Any]) -> list[Any]:
    types = zip(node.attrs["output_types"], node.attrs["output_shapes"], strict=True)
    return [
        _component(node, {key[1:]: value for key, value in fields.items() if key[0] == number}, *stated)
        for number, stated in enumerate(types)
    ]


def _component(node: Node, fields: dict[Any, Any], data_type: protos.DataType, shape: protos.Shape) -> Any:
    if data_type.has_numpy:
        ranks = {rank for _, rank in fields} if shape.dims is None else {len(shape.dims)}
        found = [value for (name, rank), value in fields.items() if name == held_as(data_type).name and rank in ranks]
    else:
        nested = Record({key: value for (name, key), value in fields.items() if name == _NESTED})
        found = [value for (name, _), value in fields.items() if name == _LIST]
        found += [nested] if nested or not found else []
    if len(found) > 1:
        raise NotLiftable(f"the type that {node.name!r} takes from an optional depends on the branch")
    if not found:
        raise KernelError("the optional has no value of this type")
    return found[0]
