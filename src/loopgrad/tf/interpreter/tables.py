"""Lookup tables. Each is two variables that no user sees: its keys in order, and their values."""

from __future__ import annotations

import codecs
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays import arranging, ordering
from loopgrad.dataflow import Node
from loopgrad.ir import Value
from loopgrad.tf import strings
from loopgrad.tf.interpreter.core import Interpreter
from loopgrad.tf.interpreter.registry import meaning
from loopgrad.tf.interpreter.values import NO_VALUE, Variable, variable_name
from loopgrad.tf.kernels import KernelError, UnsupportedKernel, arrays, held_as, recorded_or_run, require
from loopgrad.tf.kernels.text import to_number

STATIC = ("HashTable", "HashTableV2", "AnonymousHashTable")
MUTABLE = ("MutableHashTable", "MutableHashTableV2", "AnonymousMutableHashTable")
OF_TENSORS = ("MutableHashTableOfTensors", "MutableHashTableOfTensorsV2", "AnonymousMutableHashTableOfTensors")
DENSE = ("MutableDenseHashTable", "MutableDenseHashTableV2", "AnonymousMutableDenseHashTable")
IMPORTS = ("LookupTableImport", "LookupTableImportV2", "InitializeTable", "InitializeTableV2")
FROM_FILES = ("InitializeTableFromTextFile", "InitializeTableFromTextFileV2")
_WHOLE_LINE, _LINE_NUMBER = -2, -1


@dataclass(eq=False)
class Table:
    """`markers` are the keys with which a dense table's checkpoint fills its empty buckets."""

    node: Node
    keys: Variable
    values: Variable
    markers: tuple[Value, ...]

    def contents(self, run: Interpreter) -> tuple[Value, Value]:
        keys, values = run.memory[self.keys], run.memory[self.values]
        if keys is NO_VALUE:
            raise run.context.why_empty(self.node) or KernelError(f"{self} is empty. Run its initializer")
        return keys, arrays.conform(values, (*keys.shape, *values.shape[1:]))

    def fill(self, run: Interpreter, keys: Value, values: Value, origin: str = "") -> None:
        """Of equal keys, the last stays."""
        order = ops.argsort(keys)
        keys, values = ops.gather(keys, [order]), ops.gather(values, [order])
        steps, last = ops.iota(keys.shape[0]), keys.shape[0] - 1
        following = [ops.minimum(steps + 1, last)]
        is_kept = ops.eq(steps, last) | ops.ne(keys, ops.gather(keys, following))
        if self.node.op in STATIC:
            message = "a key is given two different values" + origin.replace("{", "{{").replace("}", "}}")
            require(is_kept | ops.eq(values, ops.gather(values, following)), message)
        for marker in self.markers:
            is_kept &= ops.ne(keys, ops.reshape(marker, ()))
        self.keep(run, keys, values, is_kept)

    def keep(self, run: Interpreter, keys: Value, values: Value, is_kept: Value) -> None:
        kept = [ops.nonzero(is_kept)]
        run.memory[self.keys], run.memory[self.values] = ops.gather(keys, kept), ops.gather(values, kept)

    def rows(self, keys: Value, values: Value) -> tuple[Value, Value]:
        keys = arranging.flatten(keys)
        return keys, arrays.reshaped(values, (*keys.shape, *_value_shape(self.node)))

    def __str__(self) -> str:
        return f"the table {self.node.name!r}"


def parts_of(table: Node) -> tuple[str, str]:
    """The names of a table's two variables."""
    return f"<keys of {variable_name(table)}>", f"<values of {variable_name(table)}>"


def _value_shape(node: Node) -> tuple[int, ...]:
    return node.attrs["value_shape"].dims if "value_shape" in node.attrs else ()


@meaning(*STATIC, *MUTABLE, *OF_TENSORS, *DENSE)
def create(run: Interpreter, node: Node, *markers: Value) -> list[Any]:
    if any(ir.static_size(marker.shape) != 1 for marker in markers):
        raise UnsupportedKernel("loopgrad has no table whose keys are vectors")
    empty = (
        np.zeros(0, held_as(node.attrs["key_dtype"])),
        np.zeros((0, *_value_shape(node)), held_as(node.attrs["value_dtype"])),
    )
    keys, values = map(run.variable, parts_of(node), (None, None) if node.op in STATIC else empty)
    return [run.handles.setdefault(keys, Table(node, keys, values, markers))]


def _search(keys: Value, wanted: Value) -> tuple[Value, Value]:
    """Where each wanted key is among some that are not none, and whether it is there."""
    [places] = recorded_or_run(
        lambda: [ordering.bisect(lambda at: ops.gather(keys, [at]) < wanted, keys.shape[0], wanted.shape)]
    )
    places = ops.minimum(places, keys.shape[0] - 1)
    return places, ops.eq(ops.gather(keys, [places]), wanted)


@meaning("LookupTableFind", "LookupTableFindV2")
def find(run: Interpreter, node: Node, table: Table, wanted: Value, default: Value) -> list[Any]:
    keys, values = table.contents(run)
    defaults = arrays.broadcast_to(default, (*wanted.shape, *values.shape[1:]))

    def search() -> list[Value]:
        places, is_found = _search(keys, wanted)
        return [ops.select(arrays.leading(is_found, defaults.shape), ops.gather(values, [places]), defaults)]

    return list(ir.cond(keys.shape[0] > 0, search, lambda: [defaults]))


@meaning("LookupTableSize", "LookupTableSizeV2")
def size(run: Interpreter, node: Node, table: Table) -> list[Any]:
    return [ir.dim(table.contents(run)[0], 0)]


@meaning("LookupTableExport", "LookupTableExportV2", outputs=("keys", "values"))
def export(run: Interpreter, node: Node, table: Table) -> list[Any]:
    _require_plain(table)
    return list(table.contents(run))


@meaning(*IMPORTS, outputs=None, lenient=True)
def import_(run: Interpreter, node: Node, table: Any, keys: Any, values: Any) -> list[Any]:
    table = run.known(table)
    table.fill(run, *table.rows(run.array(keys, node.name), run.array(values, node.name)))
    return []


@meaning("LookupTableInsert", "LookupTableInsertV2", outputs=None, lenient=True)
def insert(run: Interpreter, node: Node, table: Any, keys: Any, values: Any) -> list[Any]:
    _require_plain(table := run.known(table))
    added = table.rows(run.array(keys, node.name), run.array(values, node.name))
    keys, values = (ops.concatenate(pair) for pair in zip(table.contents(run), added, strict=True))
    table.fill(run, keys, values)
    return []


@meaning("LookupTableRemoveV2", outputs=None, lenient=True)
def remove(run: Interpreter, node: Node, table: Any, unwanted: Any) -> list[Any]:
    _require_plain(table := run.known(table))
    (keys, values), gone = table.contents(run), ordering.in_order(arranging.flatten(run.array(unwanted, node.name)))
    [is_kept] = ir.cond(gone.shape[0] > 0, lambda: [~_search(gone, keys)[1]], lambda: [ops.full(keys.shape, True)])
    table.keep(run, keys, values, is_kept)
    return []


def _require_plain(table: Table) -> None:
    if table.node.op in DENSE:
        raise UnsupportedKernel("loopgrad looks keys up in a DenseHashTable, but does not change or export one")


@meaning(*FROM_FILES, outputs=None, lenient=True)
def from_file(run: Interpreter, node: Node, table: Any, name: Any) -> list[Any]:
    table, name = run.known(table), run.array(name, node.name)
    if not name.is_const:
        raise UnsupportedKernel("the name of its file is not a constant")
    path = strings.decode(name.const).item().decode(errors="replace")
    lines = _lines(run.context.assets.read(path), path, node.attrs.get("vocab_size", -1))
    keys, values = (
        _column(lines, path, node, node.attrs[f"{part}_index"], held_as(table.node.attrs[f"{part}_dtype"]))
        for part in ("key", "value")
    )
    table.fill(run, ir.constant(keys), ir.constant(values), f" in {path}")
    return []


def _lines(data: bytes, path: str, count: int) -> list[bytes]:
    """TensorFlow drops every carriage return, and keeps all else."""
    lines = data.replace(b"\r", b"").split(b"\n")
    lines = (lines if lines[-1] else lines[:-1])[: count if count >= 0 else None]
    if data.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        warnings.warn(
            f"{path} starts with a byte-order mark, which is part of its first word, as in TensorFlow", stacklevel=2
        )
    if b"" in lines or not lines:
        raise KernelError(f"line {[*lines, b''].index(b'') + 1} of {path} is empty")
    if len(lines) < max(count, 0):
        raise KernelError(f"{path} has {len(lines)} lines, and the model expects {count}")
    return lines


def _column(lines: list[bytes], path: str, node: Node, index: int, dtype: np.dtype) -> np.ndarray:
    if index == _LINE_NUMBER:
        return (np.arange(len(lines)) + node.attrs.get("offset", 0)).astype(dtype)
    delimiter = node.attrs.get("delimiter", "\t").encode()
    fields: list[Any] = []
    for number, line in enumerate(lines, start=1):
        try:
            field = line if index == _WHOLE_LINE else line.split(delimiter)[index]
            fields.append(field if dtype == strings.IDS else to_number(dtype, field))
        except IndexError:
            raise KernelError(f"line {number} of {path} has no {index + 1} columns between {delimiter!r}") from None
        except KernelError as error:
            raise KernelError(f"line {number} of {path}: {error}") from None
    return strings.encode(strings.array_of(fields), lasting=True) if dtype == strings.IDS else np.array(fields, dtype)
