"""A checkpoint: an index that maps keys to records, and the data shards that hold the records' bytes.

Every checksum is verified when the checkpoint is opened, and no more is allocated than the shards hold.
"""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from loopgrad import protos
from loopgrad.errors import GraphFileError
from loopgrad.files import PathLike
from loopgrad.tf.checkpoints.checksum import masked_crc32c
from loopgrad.tf.checkpoints.table import Cursor, read_table, varint, write_table
from loopgrad.tf.sources import blaming, read_bytes, reject_other_formats

Region = tuple[slice, ...]  # the part of a tensor that a partitioned variable holds; () is all of it

_HEADER_KEY = b""
_OBJECT_GRAPH_KEY = b"_CHECKPOINTABLE_OBJECT_GRAPH"
_INDEX = ".index"


@dataclass(frozen=True)
class _Record:
    entry: protos.Message
    data: bytes | memoryview

    @staticmethod
    def of(array: np.ndarray, data_type: protos.DataType) -> "_Record":
        if array.dtype == object:  # the lengths, their checksum, and the strings
            lengths = np.array([len(text) for text in array.flat], "<u4")
            rest = masked_crc32c(lengths.tobytes()).to_bytes(4, "little") + b"".join(array.flat)
            data, covered = b"".join(map(varint, lengths.tolist())) + rest, lengths.tobytes() + rest
        else:
            data = covered = data_type.to_bytes(array)
        entry = protos.BundleEntryProto(dtype=data_type.number, crc32c=masked_crc32c(covered))
        protos.set_shape(entry.shape, protos.Shape(array.shape))
        return _Record(entry, data)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Record._unpickled, (self.entry.SerializeToString(), bytes(self.data))

    @staticmethod
    def _unpickled(entry: bytes, data: bytes) -> "_Record":
        return _Record(protos.BundleEntryProto.FromString(entry), data)

    @property
    def dtype(self) -> protos.DataType:
        return protos.DataType(self.entry.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(dim.size for dim in self.entry.shape.dim)

    def is_intact(self) -> bool:
        if self.entry.slices or self.dtype.name == "DT_VARIANT":  # neither has plain bytes of its own
            return True
        covered = self.data
        if self.dtype.name == "DT_STRING":  # the checksum takes each length as four bytes, not as it is stored
            cursor = Cursor(self.data)
            lengths = [cursor.varint() & 0xFFFFFFFF for _ in range(math.prod(self.shape))]
            covered = np.array(lengths, "<u4").tobytes() + cursor.rest
        return masked_crc32c(covered) == self.entry.crc32c

    def array(self) -> np.ndarray:
        if self.dtype.name != "DT_STRING":
            return self.dtype.from_bytes(self.data, self.shape)
        cursor = Cursor(self.data)
        lengths = [cursor.varint() for _ in range(math.prod(self.shape))]
        cursor.take(4)  # the checksum of the lengths
        return np.array([bytes(cursor.take(length)) for length in lengths], object).reshape(self.shape)


class Checkpoint:
    """Tensors by key. Records that loopgrad cannot use, such as variants, are kept as they are."""

    def __init__(self, prefix: Path | None = None, records: dict[bytes, _Record] | None = None) -> None:
        self.prefix = prefix
        self._records = records or {}

    @staticmethod
    def open(prefix: Path) -> "Checkpoint":
        index = _beside(prefix, _INDEX)
        with blaming(index):
            header, entries = _read_index(read_bytes(index))
        records: dict[bytes, _Record] = {}
        for number in sorted({entry.shard_id for entry in entries.values()}):
            shard = _beside(prefix, _shard_suffix(number, header.num_shards))
            with blaming(shard):
                records |= _read_shard(shard, {key: at for key, at in entries.items() if at.shard_id == number})
        return Checkpoint(prefix, records)

    def __bool__(self) -> bool:
        return bool(self._records)

    def has(self, key: str) -> bool:
        """Whether it holds numbers or strings under this key."""
        record = self._records.get(_encoded(key))
        return record is not None and record.dtype.has_numpy

    def read(self, key: str) -> np.ndarray:
        """The whole tensor, put together if it was saved in parts. It may be read-only."""
        record = self._records[_encoded(key)]
        with blaming(f"{self.prefix}{_INDEX}, at {key!r}"):
            return self._assembled(_encoded(key), record) if record.entry.slices else record.array()

    def _assembled(self, key: bytes, record: _Record) -> np.ndarray:
        parts = {_part_key(key, part): part for part in record.entry.slices}
        if not parts.keys() <= self._records.keys():
            raise ValueError("a part of the tensor is missing")
        arrays = [self._records[part_key].array() for part_key in parts]
        if sum(array.size for array in arrays) != math.prod(record.shape):
            raise ValueError(f"its parts do not add up to its shape, {record.shape}")
        whole = np.zeros(record.shape, record.dtype.numpy)
        for part, array in zip(parts.values(), arrays, strict=True):
            if len(part.extent) != whole.ndim:
                raise ValueError("a part of the tensor has the wrong rank")
            whole[tuple(slice(e.start, e.start + e.length if _length(e) >= 0 else None) for e in part.extent)] = array
        return whole

    def write(self, key: str, region: Region, value: np.ndarray) -> None:
        """Change a tensor, or a region of one, in memory."""
        if region:
            whole = self.read(key).copy()
            whole[region] = value
            value = whole
        if old := self._records.get(_encoded(key)):
            for part in old.entry.slices:
                self._records.pop(_part_key(_encoded(key), part), None)
        keeps_type = old and old.dtype.has_numpy and old.dtype.numpy == value.dtype  # as for bfloat16
        self._records[_encoded(key)] = _Record.of(
            value, old.dtype if old and keeps_type else protos.DataType.of(value.dtype)
        )

    def keys_by_variable_name(self) -> dict[str, str]:
        """A TensorFlow 2 key follows the object graph, which also records the name that each variable had."""
        if _OBJECT_GRAPH_KEY not in self._records:
            return {}
        with blaming(f"{self.prefix}{_INDEX}, in its object graph"):
            objects = _parsed(protos.TrackableObjectGraph, bytes(self._records[_OBJECT_GRAPH_KEY].array().item()))
        keys: dict[str, list[str]] = {}
        for saved in (saved for node in objects.nodes for saved in node.attributes):
            keys.setdefault(saved.full_name, []).append(saved.checkpoint_key)
        return {name: found[0] for name, found in keys.items() if len(found) == 1}

    def files(self) -> dict[str, bytes]:
        """The contents of a copy with one shard, by the suffix that follows its prefix. The index comes last."""
        header = protos.BundleHeaderProto(num_shards=1, version={"producer": 1})
        index, offset = {_HEADER_KEY: header.SerializeToString()}, 0
        for key, record in self._records.items():
            entry = protos.BundleEntryProto()
            entry.CopyFrom(record.entry)
            entry.shard_id, entry.offset, entry.size = 0, offset, len(record.data)
            index[key] = entry.SerializeToString()
            offset += len(record.data)
        data = b"".join(record.data for record in self._records.values())
        return {_shard_suffix(0, 1): data, _INDEX: write_table(index)}


def find_prefix(path: PathLike) -> Path:
    """The prefix that the user means by a prefix, by one of a checkpoint's files, or by its folder."""
    path = Path(path)
    if _beside(path, _INDEX).exists():
        return path
    if path.is_dir():
        return _prefix_in(path)
    if path.suffix in (_INDEX, ".meta") or path.suffix.startswith(".data-"):
        return path.with_suffix("")
    if path.is_file():
        raise GraphFileError(
            f"{path}: there is no {path.name}{_INDEX} beside it, so it is not a checkpoint's prefix. "
            "If it is a one-file checkpoint from before TensorFlow 0.12, save it again with TensorFlow"
        )
    return path


def _prefix_in(folder: Path) -> Path:
    if (state := folder / "checkpoint").is_file():
        with blaming(state):
            latest = protos.from_text(protos.CheckpointState, read_bytes(state)).model_checkpoint_path
        return folder / latest.replace("\\", "/").rpartition("/")[2]  # the rest is where the folder once was
    indexes = [*folder.glob(f"*{_INDEX}"), *folder.glob(f"variables/*{_INDEX}")]
    if len(indexes) != 1:
        raise GraphFileError(f"{folder}: it holds {len(indexes)} checkpoints. Give the prefix of one")
    return indexes[0].with_suffix("")


def _read_index(data: bytes) -> tuple[protos.Message, dict[bytes, protos.Message]]:
    reject_other_formats(data)
    table = read_table(data)
    if _HEADER_KEY not in table:
        raise ValueError("it has no header")
    header = _parsed(protos.BundleHeaderProto, table.pop(_HEADER_KEY))
    if header.endianness != header.LITTLE:
        raise ValueError("it was written on a big-endian machine, which loopgrad does not support")
    return header, {key: _parsed(protos.BundleEntryProto, value) for key, value in table.items()}


def _read_shard(path: Path, entries: dict[bytes, protos.Message]) -> dict[bytes, _Record]:
    data = read_bytes(path, limit=None)
    needed = max(sum(entry.size for entry in entries.values()), *(at.offset + at.size for at in entries.values()))
    records = {}
    for key, entry in entries.items():
        records[key] = _Record(entry, memoryview(data)[entry.offset : entry.offset + entry.size])
        if needed > len(data) or not records[key].is_intact():
            reject_other_formats(data)
            raise ValueError(
                f"the checkpoint shard is truncated: it has {len(data)} of {needed} bytes"
                if needed > len(data)
                else f"the checkpoint shard is corrupt: {key.decode(errors='replace')!r} does not match its checksum"
            )
    return records


def _parsed(kind: protos.Message, data: bytes) -> protos.Message:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise ValueError(f"it is corrupt: a {kind.DESCRIPTOR.name} cannot be decoded") from None


def _beside(prefix: Path, suffix: str) -> Path:
    return Path(os.fspath(prefix) + suffix)


def _shard_suffix(number: int, count: int) -> str:
    return f".data-{number:05}-of-{count:05}"


def _encoded(key: str) -> bytes:
    return key.encode(errors="surrogateescape")


def _length(extent: protos.Message) -> int:
    return extent.length if extent.HasField("length") else -1


def _part_key(key: bytes, part: protos.Message) -> bytes:
    """The key of one part of a partitioned tensor, in an encoding that sorts as its fields do."""
    name = b"".join({0: b"\x00\xff", 0xFF: b"\xff\x00"}.get(byte, bytes([byte])) for byte in key)
    rank = bytes([1, len(part.extent)]) if part.extent else b"\0"
    extents = b"".join(_ordered(extent.start) + _ordered(_length(extent)) for extent in part.extent)
    return b"\0" + name + b"\x00\x01" + rank + extents


def _ordered(number: int) -> bytes:
    """Two's complement, with as many leading bits flipped as it has bytes."""
    size = max(number, ~number).bit_length() // 7 + 1
    return (number % (1 << 8 * size) ^ ((1 << size) - 1) << 7 * size).to_bytes(size, "big")
