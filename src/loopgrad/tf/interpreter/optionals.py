"""Optionals, in which a branch hands its intermediate results to its gradient.

The two branches may put values of different types into one optional. So it is a record with a field for each type, and
whoever reads it says which type to take. A field's key is a path, since optionals nest.
"""

from __future__ import annotations

from typing import Any

from loopgrad import ir
from loopgrad.dataflow import Node
from loopgrad.dataflow.lifting import NotLiftable, Record
from loopgrad.tf.interpreter.core import Interpreter
from loopgrad.tf.interpreter.registry import meaning
from loopgrad.tf.kernels import KernelError

_NESTED = "an optional"


@meaning("OptionalNone")
def none(run: Interpreter, node: Node) -> list[Any]:
    return [Record()]


@meaning("OptionalFromValue")
def from_value(run: Interpreter, node: Node, value: Any) -> list[Any]:
    if isinstance(value, Record):
        return [Record({(_NESTED, key): each for key, each in value.items()})]
    key = (
        (value.dtype.name, value.ndim) if isinstance(value, ir.Value) else ("a list", str(getattr(value, "dtype", "")))
    )
    return [Record({key: value})]


@meaning("OptionalGetValue")
def get_value(run: Interpreter, node: Node, optional: dict[Any, Any]) -> list[Any]:
    [data_type], [shape] = node.attrs["output_types"], node.attrs["output_shapes"]
    if data_type.has_numpy:
        ranks = {rank for _, rank in optional} if shape.dims is None else {len(shape.dims)}
        found = [value for (name, rank), value in optional.items() if name == data_type.numpy.name and rank in ranks]
    else:
        nested = Record({key: value for (name, key), value in optional.items() if name == _NESTED})
        found = [value for (name, _), value in optional.items() if name == "a list"]
        found += [nested] if nested or not found else []
    if len(found) > 1:
        raise NotLiftable(f"the type that {node.name!r} takes from an optional depends on the branch")
    if not found:
        raise KernelError("the optional has no value of this type")
    return found
