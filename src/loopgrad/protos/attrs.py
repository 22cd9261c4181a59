"""A node's attributes as Python values.

| AttrValue | Python |
|---|---|
| `s` | `str`; bytes that are not UTF-8 survive as surrogates. `bytes` can be written too |
| `i`, `f`, `b` | `int`, `float`, `bool` |
| `type` | `DataType`. A NumPy dtype can be written too |
| `shape`, `tensor`, `func` | `Shape`, `np.ndarray`, `Function` |
| `list` | `list` of one of these |
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from loopgrad.protos.messages import Message, TensorShapeProto, message_class
from loopgrad.protos.tensors import DataType, Shape, from_shape_proto, from_tensor_proto, set_shape, to_tensor_proto


@dataclass(frozen=True)
class Function:
    """A reference to a function of the graph's library."""

    name: str
    attrs: dict[str, Any] = field(default_factory=dict)


_READERS: dict[str, Callable[[Any], Any]] = {
    "s": lambda data: data.decode(errors="surrogateescape"),
    "i": int,
    "f": float,
    "b": bool,
    "type": DataType,
    "shape": from_shape_proto,
    "tensor": from_tensor_proto,
    "func": lambda func: Function(func.name, {key: from_attr(attr) for key, attr in func.attr.items()}),
}


def from_attr(attr: Message) -> Any:
    """The attribute's value, or None if it is unset or stands for an attribute of the enclosing function."""
    kind = attr.WhichOneof("value")
    if kind == "list":
        return [_READERS[part.name](item) for part, items in attr.list.ListFields() for item in items]
    return _READERS[kind](getattr(attr, kind)) if kind in _READERS else None


def set_attr(attr: Message, value: Any) -> None:
    """Store `value` in an empty AttrValue, as in `set_attr(node.attr["axis"], 0)`."""
    if isinstance(value, (list, tuple)):
        attr.list.SetInParent()
        for kind, item in map(_stored, value):
            getattr(attr.list, kind).append(item)
        return
    kind, item = _stored(value)
    if kind in ("shape", "tensor", "func"):
        getattr(attr, kind).CopyFrom(item)
    else:
        setattr(attr, kind, item)


def _stored(value: Any) -> tuple[str, Any]:
    """The field of AttrValue that holds `value`, and what it holds."""
    match value:
        case bool() | np.bool_():
            return "b", bool(value)
        case int() | np.integer():
            return "i", int(value)
        case float() | np.floating():
            return "f", float(value)
        case str():
            return "s", value.encode(errors="surrogateescape")
        case bytes():
            return "s", value
        case DataType():
            return "type", value.number
        case np.dtype():
            return "type", DataType.of(value).number
        case np.ndarray():
            return "tensor", to_tensor_proto(value)
        case Shape():
            shape = TensorShapeProto()
            set_shape(shape, value)
            return "shape", shape
        case Function():
            func = message_class("NameAttrList")(name=value.name)
            for key, item in value.attrs.items():
                set_attr(func.attr[key], item)
            return "func", func
    raise TypeError(f"an attribute cannot hold a {type(value).__name__}")
