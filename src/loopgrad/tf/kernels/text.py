"""Ops on strings. Python does the work, while the rest of the graph stays native code."""

from __future__ import annotations

import base64
import binascii
import functools
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays import arranging
from loopgrad.ir import Type, Value
from loopgrad.tf import strings
from loopgrad.tf.kernels import arrays, patterns, ragged
from loopgrad.tf.kernels.python import in_python, on_each, rows_of, sparse_rows, sparse_types, vector
from loopgrad.tf.kernels.registry import KernelError, as_bytes, kernel, require_rank
from loopgrad.tf.kernels.sizes import INT32, axis_of, dim, length, static
from loopgrad.tf.strings import IDS

FLOAT32 = np.dtype(np.float32)
_CHARACTER = re.compile(rb"[^\x80-\xbf][\x80-\xbf]*")


def _recased(method: str, encoding: str, text: bytes) -> bytes:
    return getattr(text.decode(errors="replace"), method)().encode() if encoding else getattr(text, method)()


@kernel("StringLower")
def lower(x: Value, *, encoding: str = "") -> Value:
    return on_each(functools.partial(_recased, "lower", encoding), IDS, x)


@kernel("StringUpper")
def upper(x: Value, *, encoding: str = "") -> Value:
    return on_each(functools.partial(_recased, "upper", encoding), IDS, x)


@kernel("StringStrip")
def strip(x: Value) -> Value:
    return on_each(bytes.strip, IDS, x)


def _units(unit: str, text: bytes) -> Sequence[Any]:
    return text if unit == "BYTE" else _CHARACTER.findall(text)


def _length(unit: str, text: bytes) -> int:
    return len(_units(unit, text))


@kernel("StringLength")
def string_length(x: Value, *, unit: str = "BYTE") -> Value:
    return on_each(functools.partial(_length, unit), INT32, x)


def _part(unit: str, text: bytes, start: int, count: int) -> bytes:
    units = _units(unit, text)
    if abs(start) > len(units):
        raise KernelError(f"the position {start} is outside {text!r}")
    if isinstance(units, bytes):
        return units[start:][: count if count >= 0 else None]
    return b"".join(units[start:][: max(count, 0)])


@kernel("Substr")
def substring(*inputs: Value, unit: str = "BYTE") -> Value:
    return on_each(functools.partial(_part, unit), IDS, *arrays.together(*inputs))


def _joined(separator: bytes, *texts: bytes) -> bytes:
    return separator.join(texts)


@kernel("StringJoin")
def join(*inputs: Value, separator: str = "") -> Value:
    return on_each(functools.partial(_joined, as_bytes(separator)), IDS, *arrays.together(*inputs))


def _joined_by_row(
    separator: bytes, keeps_first: bool, texts: np.ndarray, rows: np.ndarray, count: np.ndarray
) -> list[Any]:
    groups: list[list[bytes]] = [[] for _ in range(count)]
    for text, row in zip(texts.flat, rows.flat, strict=True):
        if text or groups[row] or keeps_first:
            groups[row].append(text)
    return [list(map(separator.join, groups))]


def _join_into(shape: Sequence[ir.Dim], x: Value, places: Value, separator: str, keeps_first: bool) -> Value:
    count = ops.size(shape)
    inputs = [x, places, ir.as_value(count, ir.INDEX)]
    [flat] = in_python(functools.partial(_joined_by_row, as_bytes(separator), keeps_first), inputs, Type(IDS, (count,)))
    return ops.reshape(flat, shape)


@kernel("ReduceJoin")
def reduce_join(x: Value, which: Value, *, keep_dims: bool = False, separator: str = "") -> Value:
    """The axes are joined in the order in which they are given."""
    axes = [axis_of(axis, x.ndim) for axis in static(which, "axes")]
    kept = arranging.without(range(x.ndim), axes)
    rows = arranging.flatten(ops.transpose(x, [*kept, *axes[::-1]]), 0, len(kept))
    shape = [1 if axis in axes else n for axis, n in enumerate(x.shape) if keep_dims or axis in kept]
    return _join_into(shape, rows, arranging.coordinate(rows.shape, 0), separator, True)


@kernel("UnsortedSegmentJoin")
def segment_join(x: Value, ids: Value, count: Value, *, separator: str = "") -> Value:
    """Empty strings at the start of a segment are left out."""
    segments, row = length(dim(count)), x.shape[ids.ndim :]
    within = ops.broadcast(ops.reshape(ops.iota(ops.size(row)), row), x.shape)
    places = arrays.leading(arrays.checked_positions(ids, segments), x.shape) * ops.size(row) + within
    return _join_into((segments, *row), x, places, separator, False)


def _split_all(split: Callable[[bytes, bytes], list[bytes]], texts: np.ndarray, separator: np.ndarray) -> Sequence[Any]:
    return sparse_rows([split(text, separator.item()) for text in texts])


def _tokens(split: Callable[[bytes, bytes], list[bytes]], x: Value, separator: Value) -> list[Value]:
    require_rank(x, 1)
    indices, values, shape = in_python(functools.partial(_split_all, split), [x, separator], *sparse_types(IDS))
    return [indices, values, ops.pack([ir.dim(x, 0), ops.read(shape, [1])])]


def _split_at_word(most: int, text: bytes, separator: bytes) -> list[bytes]:
    if not most:
        return [text]
    words = text.split(separator or None, most)
    return words + [b""] * (len(words) == most and not separator)


def _split_at_any(skips_empty: bool, text: bytes, separators: bytes) -> list[bytes]:
    if not separators or not text:
        return [bytes([byte]) for byte in text]
    return [word for word in re.split(b"[%s]" % re.escape(separators), text) if word or not skips_empty]


@kernel("StringSplitV2", outputs=("indices", "values", "shape"))
def split(x: Value, separator: Value, *, maxsplit: int = -1) -> list[Value]:
    return _tokens(functools.partial(_split_at_word, maxsplit), x, separator)


@kernel("StringSplit", outputs=("indices", "values", "shape"))
def split_at_any(x: Value, separators: Value, *, skip_empty: bool = True) -> list[Value]:
    return _tokens(functools.partial(_split_at_any, skip_empty), x, separators)


def _ngrams(
    words: np.ndarray,
    lengths: np.ndarray,
    *,
    separator: str,
    ngram_widths: list[int],
    left_pad: str,
    right_pad: str,
    pad_width: int,
    preserve_short_sequences: bool,
) -> list[Any]:
    def of_width(row: list[bytes], width: int) -> list[bytes]:
        margin = min(width - 1, pad_width) if pad_width >= 0 else width - 1
        padded = [as_bytes(left_pad)] * margin + row + [as_bytes(right_pad)] * margin
        return [as_bytes(separator).join(padded[k : k + width]) for k in range(len(padded) - width + 1)]

    def of_row(row: list[bytes]) -> list[bytes]:
        grams = [gram for width in ngram_widths for gram in of_width(row, width)]
        return grams or (of_width(row, len(row) + 2 * pad_width) if row and preserve_short_sequences else [])

    rows = [of_row(row) for row in rows_of(words, lengths)] if len(words) else [[]] * len(lengths)
    return [list(itertools.chain(*rows)), list(map(len, rows))]


_NGRAMS = ("separator", "ngram_widths", "left_pad", "right_pad", "pad_width", "preserve_short_sequences")


@kernel("StringNGrams", settings=_NGRAMS, outputs=("ngrams", "ngrams_splits"))
def ngrams(words: Value, splits: Value, **settings: Any) -> list[Value]:
    lengths = ragged.row_lengths(splits)
    grams, counts = in_python(functools.partial(_ngrams, **settings), [words, lengths], vector(IDS), lengths.type)
    return [grams, ops.convert(ragged.row_splits(counts), splits.dtype)]


def _given_or_stated(given: Sequence[Value], *stated: str) -> list[Value]:
    encoded = strings.encode(strings.array_of(list(map(as_bytes, stated))), lasting=True)
    return [ops.reshape(x, ()) for x in given] or list(map(ir.constant, encoded))


@kernel("RegexFullMatch", "StaticRegexFullMatch")
def full_match(x: Value, *given: Value, pattern: str = "") -> Value:
    return on_each(patterns.matches, ir.BOOL, *_given_or_stated(given, pattern), x)


@kernel("RegexReplace", "StaticRegexReplace")
def replace(x: Value, *given: Value, pattern: str = "", rewrite: str = "", replace_global: bool = True) -> Value:
    return on_each(
        functools.partial(patterns.replaced, replace_global), IDS, x, *_given_or_stated(given, pattern, rewrite)
    )


def to_number(dtype: np.dtype, text: bytes) -> np.generic:
    try:
        if b"_" in text:
            raise ValueError
        if dtype.kind != "f":
            return dtype.type(int(text))
        with np.errstate(over="ignore"):
            return dtype.type(float.fromhex(text.decode()) if b"x" in text.lower() else float(text))
    except (ValueError, OverflowError):
        raise KernelError(f"{text!r} is not a number of the type {dtype}") from None


@kernel("StringToNumber")
def string_to_number(x: Value, *, out_type: np.dtype = FLOAT32) -> Value:
    return on_each(functools.partial(to_number, out_type), out_type, x)


def _formatted(template: bytes, value: Any) -> bytes:
    if isinstance(value, complex):
        return b"(%s,%s)" % (template % value.real, template % value.imag)
    if isinstance(value, float) and not np.isfinite(value):
        template = template.replace(b"%0", b"%")
    return str(value).lower().encode() if isinstance(value, bool) else template % value


@kernel("AsString")
def as_string(
    x: Value, *, precision: int = -1, scientific: bool = False, shortest: bool = False, width: int = -1, fill: str = ""
) -> Value:
    letter = "s" if x.dtype == IDS else "d" if x.dtype.kind in "iu" else "g" if shortest else "e" if scientific else "f"
    template = f"%{fill}{width if width >= 0 else ''}{f'.{precision}' if precision >= 0 else ''}{letter}"
    return on_each(functools.partial(_formatted, template.encode()), IDS, x)


def _to_base64(pads: bool, text: bytes) -> bytes:
    return base64.urlsafe_b64encode(text).rstrip(b"" if pads else b"=")


def _from_base64(text: bytes) -> bytes:
    try:
        return base64.b64decode(text + b"=" * (-len(text) % 4), b"-_", validate=True)
    except binascii.Error as error:
        raise KernelError(f"{text[:40]!r} is not base64: {error}") from None


@kernel("EncodeBase64")
def encode_base64(x: Value, *, pad: bool = False) -> Value:
    return on_each(functools.partial(_to_base64, pad), IDS, x)


@kernel("DecodeBase64")
def decode_base64(x: Value) -> Value:
    return on_each(_from_base64, IDS, x)


def _raw(dtype: np.dtype, texts: np.ndarray, *size: np.ndarray) -> list[Any]:
    rows = [text[: int(size[0])].ljust(int(size[0]), b"\0") if size else text for text in texts.flat]
    widths = set(map(len, rows)) or {int(*size)}
    if len(widths) > 1 or min(widths) % dtype.itemsize:
        raise KernelError(f"strings of {sorted(widths)} bytes do not hold one number of {dtype.name} values")
    return [np.frombuffer(b"".join(rows), dtype).reshape(*texts.shape, min(widths) // dtype.itemsize)]


@kernel("DecodeRaw", "DecodePaddedRaw")
def decode_raw(x: Value, *size: Value, out_type: np.dtype, little_endian: bool = True) -> Value:
    stored = out_type.newbyteorder("<" if little_endian else ">")
    return in_python(functools.partial(_raw, stored), [x, *size], Type(out_type, (*x.shape, None)))[0]
