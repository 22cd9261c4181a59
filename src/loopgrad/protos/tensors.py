"""Element types, shapes and constant tensors, to and from NumPy.

A malformed or oversized tensor raises `ValueError` before anything is allocated for it.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from loopgrad.protos.messages import POOL, Message, TensorProto

MAX_TENSOR_BYTES = 2**31  # no message is larger, so only a repeated last value could ask for more
MAX_RANK = 64  # NumPy's

_DATA_TYPES = POOL.FindEnumTypeByName("tensorflow.DataType")
_REFERENCE_OFFSET = 100  # DT_FLOAT_REF is DT_FLOAT + 100, and so on

# For each element type: how NumPy holds it, and the list that a TensorProto keeps it in.
_STORAGE: dict[str, tuple[np.dtype, str]] = {
    "DT_FLOAT": (np.dtype(np.float32), "float_val"),
    "DT_DOUBLE": (np.dtype(np.float64), "double_val"),
    "DT_BFLOAT16": (np.dtype(np.float32), "half_val"),
    "DT_HALF": (np.dtype(np.float16), "half_val"),
    "DT_COMPLEX64": (np.dtype(np.complex64), "scomplex_val"),
    "DT_COMPLEX128": (np.dtype(np.complex128), "dcomplex_val"),
    "DT_INT8": (np.dtype(np.int8), "int_val"),
    "DT_INT16": (np.dtype(np.int16), "int_val"),
    "DT_INT32": (np.dtype(np.int32), "int_val"),
    "DT_INT64": (np.dtype(np.int64), "int64_val"),
    "DT_UINT8": (np.dtype(np.uint8), "int_val"),
    "DT_UINT16": (np.dtype(np.uint16), "int_val"),
    "DT_UINT32": (np.dtype(np.uint32), "uint32_val"),
    "DT_UINT64": (np.dtype(np.uint64), "uint64_val"),
    "DT_BOOL": (np.dtype(np.bool_), "bool_val"),
    "DT_STRING": (np.dtype(object), "string_val"),
}
_NUMBERS = {dtype: _DATA_TYPES.values_by_name[name].number for name, (dtype, _) in reversed(_STORAGE.items())}


@dataclass(frozen=True)
class DataType:
    """One of TensorFlow's element types, by its number in the schema. NumPy has only some of them."""

    number: int

    @staticmethod
    def of(dtype: DTypeLike) -> "DataType":
        dtype = np.dtype(dtype)
        number = _NUMBERS.get(np.dtype(object) if dtype.kind in "SU" else dtype.newbyteorder("="))
        if number is None:
            raise ValueError(f"TensorFlow has no element type for {dtype}")
        return DataType(number)

    @staticmethod
    def named(name: str) -> "DataType":
        return DataType(_DATA_TYPES.values_by_name[name].number)

    @property
    def name(self) -> str:
        """Such as "DT_FLOAT". A reference type goes by the name of what it refers to."""
        number = self.number - _REFERENCE_OFFSET if self.number > _REFERENCE_OFFSET else self.number
        known = _DATA_TYPES.values_by_number.get(number)
        return known.name if known else f"type number {self.number}"

    @property
    def has_numpy(self) -> bool:
        return self.name in _STORAGE

    @property
    def numpy(self) -> np.dtype:
        """Strings are `object`, and each is `bytes`. bfloat16 is held in float32."""
        if not self.has_numpy:
            raise ValueError(f"NumPy has no element type for {self.name}")
        return _STORAGE[self.name][0]

    def from_bytes(self, data: bytes | memoryview, shape: tuple[int, ...]) -> np.ndarray:
        """Numbers as they are stored, little-endian. The array may be read-only."""
        dtype = self.numpy
        stored = np.dtype({"DT_BOOL": "u1", "DT_BFLOAT16": "<u2"}.get(self.name, dtype.newbyteorder("<")))
        if min(shape, default=0) < 0 or math.prod(shape) * stored.itemsize != len(data):
            raise ValueError(f"a {dtype} tensor of shape {shape} has {len(data)} bytes")
        array = np.frombuffer(data, stored).reshape(shape)
        return _from_bfloat16(array) if self.name == "DT_BFLOAT16" else np.require(array, dtype, ["ALIGNED"])

    def to_bytes(self, array: np.ndarray) -> bytes:
        if self.name == "DT_BFLOAT16":
            bits = np.atleast_1d(array).view(np.uint32)
            array = np.where(np.isnan(array), 0x7FC0, bits + 0x7FFF + (bits >> 16 & 1) >> 16).astype(np.uint16)
        return array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()


def _from_bfloat16(bits: np.ndarray) -> np.ndarray:
    return np.asarray(bits.astype(np.uint32) << 16).view(np.float32)


@dataclass(frozen=True)
class Shape:
    """What is known of a shape: `dims` is None if not even the rank is, and an unknown size is None."""

    dims: tuple[int | None, ...] | None


def from_shape_proto(proto: Message) -> Shape:
    return Shape(None if proto.unknown_rank else tuple(dim.size if dim.size >= 0 else None for dim in proto.dim))


def set_shape(proto: Message, shape: Shape) -> None:
    proto.SetInParent()
    proto.unknown_rank = shape.dims is None
    for size in shape.dims or ():
        proto.dim.add(size=-1 if size is None else size)


def to_tensor_proto(value: ArrayLike) -> Message:
    array = np.asarray(value)
    data_type = DataType.of(array.dtype)
    proto = TensorProto(dtype=data_type.number)
    set_shape(proto.tensor_shape, Shape(array.shape))
    if data_type.name == "DT_STRING":
        proto.string_val.extend(item.encode() if isinstance(item, str) else item for item in array.flat)
    elif array.size == 1 and array.dtype.kind in "biuf" and array.dtype != np.float16:
        getattr(proto, _STORAGE[data_type.name][1]).append(array.item())  # readable in a text file
    else:
        proto.tensor_content = data_type.to_bytes(array)
    return proto


def from_tensor_proto(proto: Message, max_bytes: int = MAX_TENSOR_BYTES) -> np.ndarray:
    """The tensor's value, which may be read-only."""
    data_type = DataType(proto.dtype)
    dtype = data_type.numpy
    shape = _checked_shape(proto.tensor_shape, dtype, max_bytes)
    size = math.prod(shape)
    if (content := proto.tensor_content) and data_type.name != "DT_STRING":
        return data_type.from_bytes(content, shape)
    values = getattr(proto, _STORAGE[data_type.name][1])
    listed = (_from_bfloat16(np.array(values)) if data_type.name == "DT_BFLOAT16" else _listed_values(values, dtype))[
        :size
    ]
    if len(listed) == size:
        return listed.reshape(shape)
    last = listed[-1] if len(listed) else b"" if data_type.name == "DT_STRING" else 0
    padded = np.empty(size, dtype)
    padded.fill(last)
    padded[: len(listed)] = listed
    return padded.reshape(shape)


def _checked_shape(proto: Message, dtype: np.dtype, max_bytes: int) -> tuple[int, ...]:
    if len(proto.dim) > MAX_RANK:
        raise ValueError(f"a tensor has {len(proto.dim)} axes, and the limit is {MAX_RANK}")
    shape = tuple(dim.size for dim in proto.dim)
    if proto.unknown_rank or any(size < 0 for size in shape):
        raise ValueError(f"a constant tensor's shape is not fully known: {shape}")
    if math.prod(size or 1 for size in shape) * dtype.itemsize > max_bytes:
        raise ValueError(f"a {dtype} tensor of shape {shape} is over the limit of {max_bytes} bytes")
    return shape


def _listed_values(values: Any, dtype: np.dtype) -> np.ndarray:
    if dtype == np.float16:  # kept as bit patterns
        return np.array(values, np.int64).astype(np.uint16).view(np.float16)
    if dtype.kind == "c":  # kept as pairs
        return np.array(values[: len(values) // 2 * 2], np.finfo(dtype).dtype).view(dtype)
    if dtype.kind in "iu" and dtype.itemsize < 4:  # kept as int32
        return np.array(values, np.int32).astype(dtype)
    return np.array(values[:], dtype)
