"""Hashes and compares keys that depend on the data: numbers, known objects such as strings, and tuples of those.

It takes no branch, so a string that is one of thousands costs no more than a number.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import zlib
from collections.abc import Hashable
from typing import Any

from loopgrad import ir, ops
from loopgrad.arrays import hashing
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import class_of, is_known, kind_of, type_name
from loopgrad.staging.values import dims, host
from loopgrad.staging.values.arrays import Scalar
from loopgrad.staging.values.dims import Flag
from loopgrad.staging.values.objects import Reference, TaggedUnion, is_number
from loopgrad.staging.values.scalars import as_scalar, number


def _plain(key: Any) -> Any:
    """An object is told from others by its address, or if it is a frozen dataclass, by its fields."""
    if not isinstance(key, Reference) and kind_of(key).identity(key) is None:
        return kind_of(key).as_key(key)
    kind: Any = class_of(key)
    if kind.__eq__ is object.__eq__:
        return (kind, number(key.address)) if isinstance(key, Reference) else key
    options = getattr(kind, "__dataclass_params__", None)
    if not (options and options.frozen and all(map(_is_generated, (kind.__eq__, kind.__hash__)))):
        return key
    cx: Any = host.current()
    return kind, *(operations.attribute(cx, key, each.name) for each in dataclasses.fields(kind) if each.compare)


def _is_generated(method: Any) -> bool:
    return getattr(getattr(method, "__code__", None), "co_filename", None) == "<string>"


def _is_symbol(key: Any) -> bool:
    """Whether it is known, or one of some known objects, and has nothing to do with numbers."""
    if type(key) is TaggedUnion:
        return all(map(_is_symbol, key.options))
    return is_known(key) and not (isinstance(_plain(key), (tuple, int, float)) or is_number(key))


def is_key(key: Any) -> bool:
    """Whether a hash table can look for it."""
    key = _plain(key)
    if isinstance(key, tuple):
        return all(map(is_key, key))
    if type(key) is TaggedUnion:
        return all(map(is_key, key.options))
    if is_number(key):
        return abs(key) < 2**63 if type(key) is int else as_scalar(key).dtype.kind != "c"
    return _is_symbol(key)


def require_hashable(cx: Context, key: Any) -> None:
    if isinstance(key, tuple):
        for part in key:
            require_hashable(cx, part)
    elif type(key) not in (Scalar, TaggedUnion) and class_of(key).__hash__ is None:
        cx.throw(TypeError, (f"unhashable type: '{type_name(key)}'",))


def insist_not_nan(key: Any) -> None:
    """Call it for what is put in. Then a NaN that is looked for is rightly not found."""
    if isinstance(key, tuple | TaggedUnion):
        for part in key if isinstance(key, tuple) else key.options:
            insist_not_nan(part)
    elif is_number(key) and as_scalar(key).dtype.kind == "f":
        why = "This key is NaN, which CPython finds again only by the identity of the object."
        host.insist(~ops.isnan(as_scalar(key).value), why, "Leave out the NaNs, with `math.isnan`.")


def _coded(symbol: Any, code: Any) -> ir.Value:
    if type(symbol) is not TaggedUnion:
        return ir.constant(code(symbol))
    return ops.read(ir.constant([code(option) for option in symbol.options]), [symbol.tag])


def _checksum(symbol: Any) -> int:
    """Unlike `hash`, it is the same in every process, as the compiled code then is."""
    text = symbol if isinstance(symbol, str) else symbol.name if isinstance(symbol, enum.Enum) else None
    return zlib.crc32(str.encode(text or "", errors="replace"))


def hash_of(key: Any, seed: Any = 0) -> ir.Value:
    key = _plain(key)
    if isinstance(key, tuple):
        return functools.reduce(lambda so_far, part: hash_of(part, so_far), key, ir.as_value(seed) + 1)
    if _is_symbol(key):
        return hashing.mixed(seed, _coded(key, _checksum))
    if type(key) is TaggedUnion:
        hashes = [hash_of(option, seed) for option in key.options]
        return ops.read(ops.pack(hashes), [key.tag])
    return hashing.mixed(seed, hashing.as_word(as_scalar(key).value))


def are_equal(first: Any, second: Any) -> Flag:
    first, second = _plain(first), _plain(second)
    if _is_symbol(first) and _is_symbol(second):
        codes: dict[Any, int] = {}
        return dims.flag(ops.eq(*(_coded(each, lambda x: codes.setdefault(x, len(codes))) for each in (first, second))))
    if type(second) is TaggedUnion and not _is_symbol(second):
        first, second = second, first
    if type(first) is TaggedUnion and not _is_symbol(first):
        cases = enumerate(first.options)
        return dims.any_of(*(dims.all_of(ops.eq(first.tag, k), are_equal(option, second)) for k, option in cases))
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and dims.all_of(*map(are_equal, first, second))
    if not (is_number(first) and is_number(second)):
        return False
    a, b = as_scalar(first).value, as_scalar(second).value
    if a.dtype == b.dtype:
        return dims.flag(ops.eq(a, b))
    # As floats, large integers that differ may be equal.
    return dims.all_of(ops.eq(*(ops.convert(x, ir.FLOAT) for x in (a, b))), ops.eq(*map(hashing.as_word, (a, b))))


def spelling(key: Any) -> Hashable:
    """Keys that have the same are equal."""
    key = _plain(key)
    if isinstance(key, tuple):
        return tuple(map(spelling, key))
    return (Scalar, key.value) if type(key) is Scalar else key
