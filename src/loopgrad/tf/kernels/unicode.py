"""Ops between strings and Unicode's code points."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from loopgrad import ir, ops
from loopgrad.ir import Type, Value
from loopgrad.tf.kernels import ragged
from loopgrad.tf.kernels.python import in_python, on_each, rows_of, vector
from loopgrad.tf.kernels.registry import KernelError, UnsupportedKernel, kernel
from loopgrad.tf.kernels.sizes import INT32
from loopgrad.tf.strings import IDS

_CODECS = {"UTF8": "utf-8", "UTF16BE": "utf-16-be", "UTF32BE": "utf-32-be", "UTF16LE": "utf-16-le", "USASCII": "ascii"}
_CODECS |= {"UTF32LE": "utf-32-le", "ISO88591": "latin-1", "LATIN1": "latin-1"}


def _codec(encoding: str) -> str:
    key = "".join(filter(str.isalnum, encoding)).upper()
    if key not in _CODECS:
        raise UnsupportedKernel(f"loopgrad does not read the encoding {encoding!r}")
    return _CODECS[key]


class _Coding(NamedTuple):
    input_encoding: str = "UTF-8"
    output_encoding: str = "UTF-8"
    errors: str = "replace"
    replacement_char: int = 0xFFFD
    replace_control_characters: bool = False

    def decoded(self, text: bytes) -> Iterator[tuple[int, int]]:
        """Each code point, and the byte at which it starts."""
        codec, start = _codec(self.input_encoding), 0
        while start < len(text):
            try:
                valid, resume = text[start:].decode(codec), None
            except UnicodeDecodeError as error:
                valid, resume = text[start : start + error.start].decode(codec), start + error.end
            for character in valid:
                is_replaced = self.replace_control_characters and character < " "
                yield self.replacement_char if is_replaced else ord(character), start
                start += len(character.encode(codec))
            if resume is not None:
                yield from ((point, start) for point in self._in_place_of(text[start:resume]))
                start = resume

    def encoded(self, points: Iterable[int]) -> bytes:
        checked = ([point] if _is_character(point) else self._in_place_of(point) for point in points)
        return "".join(map(chr, itertools.chain(*checked))).encode(_codec(self.output_encoding))

    def transcoded(self, text: bytes) -> bytes:
        return self.encoded(point for point, _ in self.decoded(text))

    def _in_place_of(self, fault: object) -> list[int]:
        if self.errors == "strict":
            raise KernelError(f"{fault!r} is not a character")
        return [self.replacement_char] * (self.errors == "replace")


def _is_character(point: int) -> bool:
    return 0 <= point < 0xD800 or 0xDFFF < point <= 0x10FFFF


def _decode_all(coding: _Coding, texts: np.ndarray) -> list[Any]:
    rows = [list(coding.decoded(text)) for text in texts.flat]
    return [list(map(len, rows)), *np.reshape(list(itertools.chain(*rows)), (-1, 2)).T]


def _encode_all(coding: _Coding, points: np.ndarray, lengths: np.ndarray) -> list[Any]:
    return [list(map(coding.encoded, rows_of(points, lengths)))]


@kernel(
    "UnicodeDecode",
    "UnicodeDecodeWithOffsets",
    settings=_Coding._fields,
    outputs=("row_splits", "char_values", "char_to_byte_starts"),
)
def decode(x: Value, *, Tsplits: np.dtype = ir.INDEX, **settings: Any) -> list[Value]:
    types = Type(ir.INDEX, (ops.size(x.shape),)), vector(INT32), vector(ir.INDEX)
    lengths, points, starts = in_python(functools.partial(_decode_all, _Coding(**settings)), [x], *types)
    return [ops.convert(ragged.row_splits(lengths), Tsplits), points, starts]


@kernel("UnicodeEncode", settings=_Coding._fields)
def encode(points: Value, splits: Value, **settings: Any) -> Value:
    lengths = ragged.row_lengths(splits)
    return in_python(functools.partial(_encode_all, _Coding(**settings)), [points, lengths], Type(IDS, lengths.shape))[
        0
    ]


@kernel("UnicodeTranscode", settings=_Coding._fields)
def transcode(x: Value, **settings: Any) -> Value:
    return on_each(_Coding(**settings).transcoded, IDS, x)
