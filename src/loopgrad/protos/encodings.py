"""Messages as text, as JSON and in length-delimited streams.

The binary form is the message's own `SerializeToString` and `FromString`. It and the streams keep unknown fields; text
and JSON have no way to. Whatever cannot be decoded raises `ValueError`.
"""

import io
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from google.protobuf import proto
from google.protobuf.message import DecodeError

from loopgrad.protos.messages import POOL, Message


def to_text(message: Message) -> str:
    from google.protobuf import text_format

    return text_format.MessageToString(message, descriptor_pool=POOL)


def from_text(kind: Any, text: str | bytes) -> Message:
    """Parse the text form of the message class `kind`. A byte-order mark and CRLF line ends are accepted."""
    from google.protobuf import text_format

    text = text.decode() if isinstance(text, bytes) else text
    try:
        # Unlike Parse, Merge lets a later value replace an earlier one, as TensorFlow's own reader does.
        return text_format.Merge(text.removeprefix("\ufeff"), kind(), descriptor_pool=POOL)
    except text_format.Error as error:
        raise ValueError(str(error)) from error
    except RecursionError:
        raise ValueError("its messages are nested too deeply") from None


def to_json(message: Message) -> str:
    from google.protobuf import json_format

    return json_format.MessageToJson(message, descriptor_pool=POOL)


def from_json(kind: Any, text: str | bytes) -> Message:
    from google.protobuf import json_format

    try:
        return json_format.Parse(text, kind(), descriptor_pool=POOL)
    except json_format.Error as error:
        raise ValueError(str(error)) from error


def write_delimited(stream: BinaryIO, messages: Iterable[Message]) -> None:
    """Write each message after its length, a varint."""
    for message in messages:
        proto.serialize_length_prefixed(message, stream)


def read_delimited(kind: Any, stream: BinaryIO) -> Iterator[Message]:
    """The messages of class `kind` that `write_delimited` wrote, up to the end of the stream."""
    while (length := _read_length(stream)) is not None:
        try:
            yield kind.FromString(_read_exactly(stream, length))
        except DecodeError as error:
            raise ValueError(str(error)) from error


def _read_length(stream: BinaryIO) -> int | None:
    if not (first := stream.read(1)):
        return None
    byte, length = first[0], 0
    for shift in range(0, 35, 7):
        length |= (byte & 0x7F) << shift
        if byte < 0x80:
            return length
        [byte] = _read_exactly(stream, 1)
    raise ValueError("a message's length is corrupt")


def _read_exactly(stream: BinaryIO, length: int) -> bytes:
    """Reads in pieces, so that a corrupt length allocates no more than the stream holds."""
    data = bytearray()
    while len(data) < length:
        if not (piece := stream.read(min(length - len(data), io.DEFAULT_BUFFER_SIZE))):
            raise ValueError("the stream ends in the middle of a message")
        data += piece
    return bytes(data)
