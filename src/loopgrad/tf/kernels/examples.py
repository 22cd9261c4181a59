"""Ops that parse records: serialised `Example` and `SequenceExample` messages, and lines of CSV."""

from __future__ import annotations

import csv
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from loopgrad import ir, ops, protos
from loopgrad.ir import Type, Value
from loopgrad.tf import strings
from loopgrad.tf.kernels.python import in_python, sparse_rows, sparse_types, vector
from loopgrad.tf.kernels.registry import KernelError, as_bytes, kernel, require_rank
from loopgrad.tf.kernels.sizes import elements
from loopgrad.tf.kernels.text import to_number
from loopgrad.tf.strings import IDS

_LISTS = {IDS: "bytes_list", np.dtype(np.float32): "float_list", ir.INDEX: "int64_list"}


def _parsed(data: bytes) -> protos.Message:
    """An Example is a SequenceExample that has only a context."""
    try:
        return protos.message_class("SequenceExample").FromString(data)
    except DecodeError:
        raise KernelError(f"{data[:40]!r} is not a serialised Example") from None


def _values(key: str, feature: protos.Message | None, dtype: np.dtype) -> list[Any] | None:
    kind = feature and feature.WhichOneof("kind")
    if kind and kind != _LISTS[dtype]:
        raise KernelError(f"the feature {key!r} is a {kind}, and the model expects a {_LISTS[dtype]}")
    return list(getattr(feature, kind).value) if feature and kind else None


def _splits(rows: Sequence[Sequence[Any]]) -> np.ndarray:
    return np.cumsum([0, *map(len, rows)])


def _filled(shape: Sequence[int], dtype: np.dtype, fill: Any = None) -> np.ndarray:
    return np.full(shape, (b"" if dtype == IDS else 0) if fill is None else np.array(fill, object), object)


class _Field(NamedTuple):
    """How one feature is given back. `extra` is a dense one's shape, or the dtype of a ragged one's splits."""

    layout: str
    dtype: np.dtype
    extra: Any = None
    is_list: bool = False

    def types(self, batch: ir.Shape) -> list[Type]:
        if self.layout == "sparse":
            return sparse_types(self.dtype, len(batch) + 1 + self.is_list)
        if self.layout == "ragged":
            return [vector(self.dtype), *[vector(self.extra)] * (1 + self.is_list)]
        if self.is_list:
            return [Type(self.dtype, (*batch, None, *self.extra)), Type(ir.INDEX, batch)]
        return [Type(self.dtype, (*batch, *self.extra))]

    def of_context(self, key: str, records: Sequence[Any], batch: Any, default: np.ndarray | None) -> Sequence[Any]:
        found = [_values(key, record.context.feature.get(key), self.dtype) for record in records]
        rows = [row or [] for row in found]
        if self.layout == "ragged":
            return [list(itertools.chain(*rows)), _splits(rows) if batch else []]
        if default is None:
            indices, values, shape = sparse_rows(rows)
            return [indices, values, shape] if batch else [indices[:, 1:], values, shape[1:]]
        if self.extra[:1] == (None,):
            return [self._padded(key, rows, batch, default.flat[0] if default.size else None)]
        size = math.prod(self.extra)
        rows = [default.ravel().tolist() if row is None else row for row in found]
        for row, given in zip(rows, found, strict=True):
            if len(row) != size:
                fault = "is missing, and has no default" if given is None else f"has {len(row)} values, and not {size}"
                raise KernelError(f"the feature {key!r} {fault}")
        return [np.array(rows, object).reshape(batch + self.extra)]

    def _padded(self, key: str, rows: Sequence[list[Any]], batch: Any, fill: Any) -> np.ndarray:
        step = self.extra[not self.is_list :]
        size = max(math.prod(step), 1)
        dense = _filled((len(rows), max(map(len, rows), default=0)), self.dtype, fill)
        for padded, row in zip(dense, rows, strict=True):
            if len(row) % size:
                raise KernelError(f"the feature {key!r} has {len(row)} values, which is no multiple of {size}")
            padded[: len(row)] = row
        return dense.reshape(*batch, dense.shape[1] // size, *step)

    def of_lists(self, key: str, records: Sequence[Any], batch: Any, may_lack: np.ndarray | None) -> Sequence[Any]:
        lists = [record.feature_lists.feature_list.get(key) for record in records]
        nested = [[_values(key, step, self.dtype) or [] for step in (each.feature if each else ())] for each in lists]
        steps = list(itertools.chain(*nested))
        if self.layout == "ragged":
            return [list(itertools.chain(*steps)), _splits(nested), _splits(steps)]
        if self.layout == "sparse":
            (places, _, outer), (indices, values, inner) = sparse_rows(nested), sparse_rows(steps)
            indices = np.column_stack([places[indices[:, 0]], indices[:, 1]])
            return [indices[:, not batch :], values, [*outer, inner[1]][not batch :]]
        if not may_lack and any(each is None for each in lists):
            raise KernelError(f"the feature list {key!r} is missing")
        if any(len(step) != math.prod(self.extra) for step in steps):
            raise KernelError(f"a step of the feature list {key!r} does not have the shape {self.extra}")
        rows = [list(itertools.chain(*each)) for each in nested]
        return [self._padded(key, rows, batch, None), np.reshape(list(map(len, nested)), batch)]


def _read_all(fields: Sequence[_Field], serialized: np.ndarray, keys: np.ndarray, *given: np.ndarray) -> list[Any]:
    records, settings = list(map(_parsed, serialized.flat)), iter(given)
    results: list[Any] = []
    for field, key in zip(fields, keys, strict=True):
        read = field.of_lists if field.is_list else field.of_context
        setting = next(settings) if field.layout == "dense" else None
        results += read(key.decode(errors="replace"), records, serialized.shape, setting)
    return results


def _parse(
    serialized: Value, fields: Sequence[_Field], keys: Sequence[Value], settings: Sequence[Value]
) -> list[Value]:
    """`settings` has a default for each dense feature, and whether it may be missing for each dense list.

    Of features that have one layout, the outputs are all their first parts, then all their second ones, and so on.
    """
    require_rank(serialized, 0, 1)
    types = [field.types(serialized.shape) for field in fields]
    inputs = [serialized, ops.pack([key for each in keys for key in elements(each)]), *settings]
    results = iter(in_python(functools.partial(_read_all, fields), inputs, *itertools.chain(*types)))
    parts = [(field, [next(results) for _ in each]) for field, each in zip(fields, types, strict=True)]
    groups = itertools.groupby(parts, lambda pair: (pair[0].layout, pair[0].is_list))
    return [x for _, group in groups for same in zip(*(each for _, each in group), strict=True) for x in same]


def _outputs(prefix: str, dense: str) -> tuple[str, ...]:
    sparse = (f"{prefix}sparse_{part}*{prefix}sparse_types" for part in ("indices", "values", "shapes"))
    return (*sparse, f"{prefix}dense_values*{dense}")


def _ragged_outputs(prefix: str, *splits: str) -> tuple[str, ...]:
    return tuple(f"{prefix}ragged_{part}*{prefix}ragged_value_types" for part in ("values", *splits))


def _stated(attributes: dict[str, Any], names: Sequence[str], is_list: bool = False) -> list[_Field]:
    sparse, dense, shapes, ragged, splits = (attributes.get(name, ()) for name in names)
    return [
        *(_Field("sparse", dtype, None, is_list) for dtype in sparse),
        *(_Field("dense", dtype, shape.dims, is_list) for dtype, shape in zip(dense, shapes, strict=True)),
        *(_Field("ragged", dtype, kind, is_list) for dtype, kind in zip(ragged, splits, strict=True)),
    ]


_PLAIN = ("sparse_types", "Tdense", "dense_shapes", "ragged_value_types", "ragged_split_types")
_CONTEXT = tuple("Tcontext_dense" if name == "Tdense" else f"context_{name}" for name in _PLAIN)
_STEPS = tuple(f"feature_list_{name.replace('Tdense', 'dense_types')}" for name in _PLAIN)
_EXAMPLE_OUTPUTS = _outputs("", "Tdense") + _ragged_outputs("", "row_splits")
_CONTEXT_OUTPUTS, _STEP_OUTPUTS = _outputs("context_", _CONTEXT[1]), _outputs("feature_list_", _STEPS[1])


@kernel("ParseExample", "ParseExampleV2", settings=_PLAIN, outputs=_EXAMPLE_OUTPUTS)
def parse(serialized: Value, names: Value, *inputs: Value, **attributes: Any) -> list[Value]:
    keys = len(inputs) - len(attributes.get("Tdense", ()))
    return _parse(serialized, _stated(attributes, _PLAIN), inputs[:keys], inputs[keys:])


@kernel("ParseSingleExample", settings=_PLAIN, outputs=_EXAMPLE_OUTPUTS)
def parse_one(
    serialized: Value, *defaults: Value, sparse_keys: list[str], dense_keys: list[str], **attributes: Any
) -> list[Value]:
    keys = strings.encode(strings.array_of(list(map(as_bytes, sparse_keys + dense_keys))), lasting=True)
    return _parse(serialized, _stated(attributes, _PLAIN), [ir.constant(keys)], defaults)


@kernel(
    "ParseSequenceExampleV2",
    settings=_CONTEXT + _STEPS,
    outputs=(
        *_CONTEXT_OUTPUTS,
        *_ragged_outputs("context_", "row_splits"),
        *_STEP_OUTPUTS,
        f"feature_list_dense_lengths*{_STEPS[1]}",
        *_ragged_outputs("feature_list_", "outer_splits", "inner_splits"),
    ),
)
def parse_sequences(serialized: Value, names: Value, *inputs: Value, **attributes: Any) -> list[Value]:
    fields = _stated(attributes, _CONTEXT) + _stated(attributes, _STEPS, is_list=True)
    return _parse(serialized, fields, inputs[:6], [*inputs[7:], *elements(inputs[6])])


def _columns(
    dtypes: Sequence[np.dtype], dialect: dict[str, Any], missing: bytes, chosen: Sequence[int], *inputs: np.ndarray
) -> list[Any]:
    lines, *defaults = inputs
    columns = [_filled(lines.shape, dtype) for dtype in dtypes]
    for index, line in np.ndenumerate(lines):
        try:
            cells = [cell.encode("latin-1") for cell in next(csv.reader([line.decode("latin-1")], **dialect))]
        except csv.Error as error:
            raise KernelError(f"the record {line[:80]!r} is malformed: {error}") from None
        cells = [cell for number, cell in enumerate(cells) if not chosen or number in chosen]
        if len(cells) != len(dtypes):
            raise KernelError(f"the record {line[:80]!r} has {len(cells)} fields, and not {len(dtypes)}")
        for number, (cell, dtype, default) in enumerate(zip(cells, dtypes, defaults, strict=True)):
            if cell not in (b"", missing):
                columns[number][index] = cell if dtype == IDS else to_number(dtype, cell)
            elif default.size:
                columns[number][index] = default.item()
            else:
                raise KernelError(f"field {number} of the record {line[:80]!r} is empty, and has no default")
    return columns


@kernel("DecodeCSV")
def decode_csv(
    lines: Value,
    *defaults: Value,
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    select_cols: Sequence[int] = (),
) -> list[Value]:
    dialect = {"delimiter": field_delim, "quoting": csv.QUOTE_MINIMAL if use_quote_delim else csv.QUOTE_NONE}
    dtypes = [default.dtype for default in defaults]
    read = functools.partial(_columns, dtypes, dialect | {"strict": True}, as_bytes(na_value), select_cols)
    return in_python(read, [lines, *defaults], *(Type(dtype, lines.shape) for dtype in dtypes))
