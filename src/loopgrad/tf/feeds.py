"""What a graph declares of a tensor, and how a user's value is made to fit that or is refused."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from loopgrad import protos
from loopgrad.dataflow import DataflowError, Node, Tensor

# The attributes that give the type of an op's first output, from the surest.
_TYPE_ATTRIBUTES = ("dtype", "DstT", "out_type", "output_type", "Tparams", "Tout", "T", "Tidx")
_PREDICATES = ("Equal", "NotEqual", "Less", "Greater", "Logical", "IsNan", "IsInf", "IsFinite", "InTopK", "All", "Any")
_COUNTS = {"Shape": "i4", "Size": "i4", "Rank": "i4", "ArgMax": "i8", "ArgMin": "i8", "Where": "i8"}
_STRING_MAKERS = ("AsString", "StringLower", "StringUpper", "StringStrip", "StringJoin", "ReduceJoin", "Substr")
_SHAPED = ("Placeholder", "PlaceholderV2", "PlaceholderWithDefault", "Variable", "VariableV2", "VarHandleOp")
_STRINGS = np.dtype(object)


class Declared(NamedTuple):
    """None stands for what is not known: the dtype, the rank or a length."""

    dtype: np.dtype | None
    shape: tuple[int | None, ...] | None

    def fits(self, shape: Sequence[int]) -> bool:
        if self.shape is None:
            return True
        return len(shape) == len(self.shape) and all(n in (None, m) for m, n in zip(shape, self.shape, strict=True))

    @property
    def dtype_name(self) -> str | None:
        return None if self.dtype is None else "string" if self.dtype == _STRINGS else self.dtype.name

    def __str__(self) -> str:
        shape = "any shape" if self.shape is None else f"shape {self.shape}"
        return f"{self.dtype_name or 'a tensor'} of {shape}"


def declared_type(tensor: Tensor) -> Declared:
    """A tensor that was built, and not loaded, has its type itself."""
    if tensor.dtype is not None:
        return Declared(tensor.dtype, tensor.shape)
    return Declared(_declared_dtype(tensor), _declared_shape(tensor))


def _declared_dtype(tensor: Tensor) -> np.dtype | None:
    node = tensor.node
    if node.op in _STRING_MAKERS and tensor.index == 0:
        return _STRINGS
    if node.op.startswith(_PREDICATES):
        return np.dtype(bool)
    if node.op in _COUNTS and "out_type" not in node.attrs and "output_type" not in node.attrs:
        return np.dtype(_COUNTS[node.op])
    stated = next((node.attrs[key] for key in _TYPE_ATTRIBUTES if key in node.attrs), None)
    if isinstance(stated, list):
        stated = stated[tensor.index] if tensor.index < len(stated) else None
    elif tensor.index and node.op not in ("Split", "SplitV", "Unpack", "Switch"):
        return None
    return stated.numpy if isinstance(stated, protos.DataType) and stated.has_numpy else None


def _declared_shape(tensor: Tensor) -> tuple[int | None, ...] | None:
    node = tensor.node
    if node.op == "Const" and isinstance(value := node.attrs.get("value"), np.ndarray):
        return value.shape
    stated = node.attrs.get("shape") if node.op in _SHAPED else None
    if stated is None and isinstance(shapes := node.attrs.get("_output_shapes"), list):
        stated = shapes[tensor.index] if tensor.index < len(shapes) else None
    return stated.dims if isinstance(stated, protos.Shape) else None


def forget_legacy_scalars(placeholders: Sequence[Node]) -> None:
    """Before version 22 of the format, a placeholder of unknown shape was declared a scalar."""
    for node in placeholders:
        if node.attrs.get("shape") == protos.Shape(()):
            node.attrs["shape"] = protos.Shape(None)


def fitted(value: Any, name: str, declared: Declared) -> np.ndarray:
    """The value as a contiguous array of the declared type. A float may be rounded, and nothing else may change."""
    array = value if type(value) is np.ndarray else _as_array(value, name, declared)
    dtype = declared.dtype if declared.dtype is not None else array.dtype.newbyteorder("=")
    if not declared.fits(array.shape):
        raise DataflowError(f"{name!r} expects {declared}, and is fed an array of shape {array.shape}")
    if declared.dtype is None and dtype.kind in "SUO":
        dtype = _STRINGS
    if array.dtype == dtype and dtype.kind in "biufc":
        return np.asarray(array, order="C")
    if dtype == _STRINGS:
        return _as_bytes(value, name, declared)
    if array.dtype.name == "bfloat16":
        array = array.astype(np.float32)
    if array.dtype.kind not in "biufc" or (array.dtype.kind == "c" and dtype.kind != "c"):
        raise DataflowError(f"{name!r} expects {declared}, and is fed {_described(value, array)}")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype, order="C")
    if dtype.kind in "biu" and not np.array_equal(converted, array):
        raise DataflowError(f"{name!r} expects {declared}, and is fed {array.dtype} values that {dtype} cannot hold")
    return converted


def _as_bytes(value: Any, name: str, declared: Declared) -> np.ndarray:
    """It goes round NumPy's own dtypes for text, which drop a zero at the end."""
    array = np.array(value.numpy() if hasattr(value, "numpy") else value, object)
    for index, item in np.ndenumerate(array):
        if not isinstance(item, str | bytes):
            raise DataflowError(f"{name!r} expects {declared}, and is fed {type(item).__name__}")
        array[index] = item.encode(errors="surrogateescape") if isinstance(item, str) else bytes(item)
    return array


def _as_array(value: Any, name: str, declared: Declared) -> np.ndarray:
    try:
        return np.asarray(value)
    except (TypeError, ValueError) as error:
        raise DataflowError(f"{name!r} expects {declared}, and its feed is not an array: {error}") from None


def _described(value: Any, array: np.ndarray) -> str:
    return "text" if array.dtype.kind in "SU" else type(value).__name__ if array.dtype.kind == "O" else str(array.dtype)
