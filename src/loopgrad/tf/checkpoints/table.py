"""LevelDB's sorted table, which is what a checkpoint's `.index` file is.

Blocks of prefix-compressed entries come first, each with its checksum. Then comes a block that lists them, and a footer
that points at that one. Whatever does not fit this raises `ValueError`.
"""

import struct
from collections.abc import Iterator, Mapping

from loopgrad.tf.checkpoints.checksum import masked_crc32c

MAGIC = bytes.fromhex("57fb808b247547db")
MAX_KEY_BYTES = 1 << 12  # a key may repeat the one before it for free, so a small file could hold huge keys
_FOOTER_BYTES = 48
_TRAILER = struct.Struct("<BI")  # compression, checksum
_COUNT = struct.Struct("<I")


class Cursor:
    """Reads through bytes, and never past their end."""

    def __init__(self, data: bytes | memoryview) -> None:
        self.rest = memoryview(data)

    def take(self, count: int) -> memoryview:
        if count > len(self.rest):
            raise ValueError("a record runs past the end of the data")
        taken, self.rest = self.rest[:count], self.rest[count:]
        return taken

    def varint(self) -> int:
        number = 0
        for shift in range(0, 70, 7):
            [byte] = self.take(1)
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                return number
        raise ValueError("a number has no end")


def read_table(data: bytes) -> dict[bytes, bytes]:
    if len(data) < _FOOTER_BYTES or not data.endswith(MAGIC):
        raise ValueError("it is truncated, or is not a checkpoint's index")
    footer = Cursor(data[-_FOOTER_BYTES:])
    _block(data, footer.varint(), footer.varint())  # of filters, which checkpoints leave empty
    entries: dict[bytes, bytes] = {}
    end = 0
    for _, handle in _entries(_block(data, footer.varint(), footer.varint())):
        cursor = Cursor(handle)
        offset, size = cursor.varint(), cursor.varint()
        if offset < end:
            raise ValueError("its blocks overlap")
        entries.update(_entries(_block(data, offset, size)))
        end = offset + size
    return entries


def _block(data: bytes, offset: int, size: int) -> memoryview:
    block = Cursor(memoryview(data)[offset:]).take(size + _TRAILER.size)
    compression, checksum = _TRAILER.unpack(block[size:])
    if masked_crc32c(block[: size + 1]) != checksum:
        raise ValueError(f"it is corrupt: the block at byte {offset} does not match its checksum")
    if compression:
        raise ValueError("it is compressed, as only the checkpoints of TensorFlow before 0.12 are")
    return block[:size]


def _entries(block: memoryview) -> Iterator[tuple[bytes, bytes]]:
    restarts = int.from_bytes(block[-_COUNT.size :], "little")
    size = len(block) - _COUNT.size * (restarts + 1)
    if size < 0:
        raise ValueError("a block is malformed")
    cursor, key = Cursor(block[:size]), b""
    while cursor.rest:
        shared, fresh, value_size = cursor.varint(), cursor.varint(), cursor.varint()
        if shared > len(key) or shared + fresh > MAX_KEY_BYTES:
            raise ValueError(f"a key is malformed, or longer than the limit of {MAX_KEY_BYTES} bytes")
        key = key[:shared] + cursor.take(fresh)
        yield key, bytes(cursor.take(value_size))


def write_table(entries: Mapping[bytes, bytes]) -> bytes:
    """A table with one block of data."""
    out = bytearray()

    def add_block(items: Mapping[bytes, bytes]) -> bytes:
        block, restarts = bytearray(), []
        for key, value in sorted(items.items()):
            restarts.append(len(block))
            block += varint(0) + varint(len(key)) + varint(len(value)) + key + value
        restarts = restarts or [0]
        block += b"".join(map(_COUNT.pack, [*restarts, len(restarts)]))
        handle = varint(len(out)) + varint(len(block))
        out.extend(block + _TRAILER.pack(0, masked_crc32c(bytes(block) + b"\0")))
        return handle

    listing = {max(entries): add_block(entries)}
    handles = add_block({}) + add_block(listing)
    return bytes(out) + handles.ljust(_FOOTER_BYTES - len(MAGIC), b"\0") + MAGIC


def varint(number: int) -> bytes:
    out = bytearray()
    while number >= 0x80:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*out, number])
