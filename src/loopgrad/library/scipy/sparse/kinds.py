"""A sparse matrix as a kind of staged value: its operations, and how it comes in and goes out."""

from __future__ import annotations

import inspect
import operator
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays.sparse.entries import Entries
from loopgrad.library.scipy.sparse import arithmetic, dense, indexing, methods, tables  # noqa: F401  # `dense` has a kind.
from loopgrad.library.scipy.sparse.construction import is_compressed_pattern, is_within
from loopgrad.library.scipy.sparse.matrices import FORMATS, TABLES, Matrix, dense_of, operand
from loopgrad.library.scipy.sparse.storage import Diagonals, Listed, Storage, Table, fixed
from loopgrad.staging.boundary.border import Boundary, Passable, WriteBackTarget
from loopgrad.staging.boundary.changes import Change
from loopgrad.staging.boundary.guards import Place
from loopgrad.staging.boundary.inputs import is_supported
from loopgrad.staging.objects.bases import MutableKind, layout_of_parts
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import Call, Kind, Members, Operator, serves
from loopgrad.staging.protocol.models import Model
from loopgrad.staging.protocol.snapshot import Snapshot, TreeMap
from loopgrad.staging.protocol.structure import Group, Structure, TreeDef
from loopgrad.staging.values import dims
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.dims import Flag
from loopgrad.staging.values.heap import OUTSIDE, UNBOUND
from loopgrad.staging.values.objects import Partial
from loopgrad.staging.values.scalars import is_number

CORRUPT = ops.Failure(ValueError, "the indices of a sparse matrix do not fit its shape and its data")
UNARY = {op: ufunc for ufunc, op in methods.OPERATORS.items()}


class MatrixDef(TreeDef):
    is_mutable = True

    def staged(self, parts: Sequence[Any]) -> Matrix:
        return Matrix(self.python_type, parts[0])

    def real(self, parts: Sequence[Any]) -> Any:
        storage = parts[0]
        if type(storage) is not Table:
            return storage.built(self.python_type)
        made = self.python_type(storage.shape, dtype=storage.dtype)
        for key, value in list(storage.table.items())[1:]:
            made[divmod(key, storage.shape[-1])[-len(storage.shape) :]] = value
        return made


def _replace_contents(real: Any, new: Any) -> None:
    vars(real).clear()
    vars(real).update(vars(new))


def _call_method(cx: Context, name: str, /, *args: Any, **kwargs: Any) -> Any:
    function = methods.METHODS[name]
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        cx.refuse(f"`{name}` of a sparse matrix is not supported with these arguments: {error}.", "Leave some out.")

    def settled(args: tuple[Any, ...], keywords: tuple[Any, ...]) -> Any:
        return function(*args, **dict(zip(kwargs, keywords, strict=True)))

    return operations.settle(cx, settled, args, tuple(kwargs.values()))


@serves(Matrix)
class MatrixKind(MutableKind, Passable):
    priority = 3
    truth = Kind.truth

    def settled(self, value: Matrix, settle: Any) -> Matrix:
        storage = settle(value.value)
        if isinstance(storage, Storage):
            settle(storage.parts())
        return value

    def special(self, cx: Context, owner: Matrix, name: str) -> Any:
        return Partial(Model(self.unary), (operator.abs, owner)) if name == "__abs__" else None

    def iterated(self, cx: Context, value: Matrix) -> Any:
        if value.format not in ("csr", "csc", "lil"):
            cx.refuse(f"A `{value.python_type.__name__}` cannot be iterated in compiled code.", "Use `.tocsr()`.")
        return cx.call(tables.rows, value)

    def attribute(self, cx: Context, owner: Matrix, name: str) -> Any:
        def settled(a: Matrix) -> Any:
            if self.has_attribute(cx, a, name) is False:
                return UNBOUND
            if name in methods.METHODS:
                return Partial(Model(_call_method), (name, a))
            if (found := methods.attribute(a, name)) is None:
                cx.refuse(f"`{a.python_type.__name__}.{name}` is not supported.", "Use `.tocsr()` or `.toarray()`.")
            return found

        return operations.settle(cx, settled, owner)

    def has_attribute(self, cx: Context, owner: Matrix, name: str) -> Flag:
        return hasattr(owner.python_type, name) or name in vars(owner.python_type((1, 1)))

    def set_attribute(self, cx: Context, owner: Matrix, name: str, value: Any) -> None:
        def settled(a: Matrix, new: Any) -> None:
            if name == "data" and a.format in methods.ARRAYS:
                methods.set_data(a, new)
            elif name not in methods.ARRAYS.get(a.format, ()) or new is not methods.attribute(a, name):
                cx.refuse(f"Setting `{name}` of a sparse matrix is not supported.", "Make a new matrix.")

        operations.settle(cx, settled, owner, value)

    def length(self, cx: Context, value: Matrix) -> Any:
        if value.format == "dok":
            return self.attribute(cx, value, "nnz")
        cx.throw(TypeError, ("sparse array length is ambiguous; use getnnz() or shape[0]",))

    def getitem(self, cx: Context, owner: Matrix, key: Any) -> Any:
        return operations.settle(cx, indexing.getitem, owner, key)

    def setitem(self, cx: Context, owner: Matrix, key: Any, value: Any) -> None:
        if value is UNBOUND:
            cx.refuse("`del` of a sparse matrix's entry is not supported.", "Assign zero.")
        operations.settle(cx, indexing.setitem, owner, key, value)

    def contains(self, cx: Context, container: Matrix, item: Any) -> Any:
        cx.refuse("`in` is not supported for a sparse matrix.", "Compare the entry with zero.")

    def unary(self, cx: Context, op: Operator, value: Matrix) -> Any:
        if op not in UNARY:
            return super().unary(cx, op, value)
        return operations.settle(cx, lambda a: methods.apply_ufunc(UNARY[op], a), value)

    def binary(self, cx: Context, op: Operator, left: Any, right: Any) -> Any:
        return operations.settle(cx, lambda a, b: arithmetic.binary(op, a, b), left, right)

    def inplace(self, cx: Context, op: Operator, left: Matrix, right: Any) -> Any:
        def settled(a: Matrix, other: Any) -> Any:
            scales = op in (operator.mul, operator.truediv) and is_number(other := operand(other))
            if not (scales or (a.format == "lil" and op in (operator.add, operator.sub))):
                return NotImplemented
            if a.format not in methods.ARRAYS:
                result = arithmetic.binary(op, a, other)
                own = result.entries() if type(result) is Matrix else Entries.of_block(dense_of(result))
                a.refill(own.converted(a.dtype))
                return a
            storage = a.storage
            if getattr(storage, "hidden", ()):
                own = a.entries()
                scaled = own.with_values(operations.inplace(cx, op, Array.new(own.values), other).read())
                a.change(replace(storage, hidden=(fixed(scaled.values), *storage.hidden[1:])))
            operations.inplace(cx, op, storage.data, other)
            return a

        return operations.settle(cx, settled, left, right)

    def copy(self, cx: Context, value: Matrix) -> Matrix:
        if value.format in TABLES:
            cx.refuse("A shallow copy of this sparse matrix would share its rows.", "Use `.copy()`.")
        return Matrix(value.python_type, value.value)

    def array_function(self, cx: Context, call: Call) -> Any:
        function, args, kwargs = call
        is_unary = isinstance(function, np.ufunc) and function.nin == len(args) == 1 and not kwargs
        if is_unary and (function in UNARY.values() or function.__name__ in methods.METHODS):
            return methods.apply_ufunc(function, args[0])
        return NotImplemented

    def blank(self, value: Matrix) -> Matrix:
        return Matrix(value.python_type, UNBOUND)

    def stored_members(self, value: Matrix) -> Members:
        return Members(MatrixDef(value.python_type), (value.value,))

    def layout(self, cx: Context, value: Matrix) -> Any:
        return layout_of_parts(cx, self.stored_members(value))

    def flatten_contents(self, snapshot: Snapshot, value: Matrix) -> Structure:
        def describe(storage: Any) -> Structure:
            return snapshot.of(storage if snapshot.for_copy or type(storage) is Table else storage.shown())

        return Group(MatrixDef(value.python_type), (snapshot.options(snapshot.cx.contents(value), describe),))

    def mapped(self, change: TreeMap, value: Matrix) -> Matrix:
        """Its leaf is its `data`."""
        storage = change.cx.contents(value)
        if type(storage) not in (Listed, Diagonals, Table):
            change.cx.refuse("The form of this sparse matrix depends on the data.", "Pass its `data` and its indices.")
        storage = value.storage.shown()
        data = change(storage.data)
        if type(data) is not Array or data.ndim != storage.data.ndim:
            change.cx.refuse("A sparse matrix cannot have more axes, or fewer.", "Use its `data`, or `.toarray()`.")
        return Matrix(value.python_type, replace(storage, dtype=data.dtype, data=data))

    def accepts(self, thing: Any) -> bool:
        sparse, form = sys.modules.get("scipy.sparse"), getattr(type(thing), "_format", None)
        is_scipys = form in FORMATS and getattr(sparse, type(thing).__name__, None) is type(thing)
        return is_scipys and thing.ndim <= 2 and is_supported(thing.dtype)

    def load(self, boundary: Boundary, thing: Any, place: Place) -> Matrix:
        staged = Matrix(type(thing), _loaded(boundary, thing, place), OUTSIDE)
        boundary.adopt(thing, place, staged)
        boundary.write_back(staged, place, self)
        return staged

    def change(self, snapshot: Snapshot, target: WriteBackTarget) -> Change:
        return Change(target.position, self.flatten_contents(snapshot, target.location), _replace_contents)


def _loaded(boundary: Boundary, thing: Any, place: Place) -> Any:
    if thing.format not in methods.ARRAYS:
        thing, place = thing.tocsr(), place._replace(code=boundary.guards.let(f"{place.code}.tocsr()"))

    def part(name: str, is_constant: bool = False) -> Any:
        within = place.within(f"{place.code}.{name}", name)
        return boundary.translate(getattr(thing, name), within._replace(is_constant=is_constant or place.is_constant))

    def pattern(name: str, is_constant: bool = False) -> Array:
        return fixed(part(name, is_constant).read())

    shape, data = part("shape", True), part("data")
    if thing.format == "dia":
        offsets = pattern("offsets", True)
        ops.check(ir.as_value(dims.equal(offsets.shape[0], data.shape[0])), CORRUPT)
        return Diagonals(shape, data.dtype, data, offsets)
    if thing.format == "coo":
        storage = Listed(shape, data.dtype, data, pattern("row"), pattern("col"), (), None, False, False)
        fits = list(map(is_within, (storage.rows.read(), storage.columns.read()), storage.lengths, data.shape * 2))
    else:
        boundary.guards.require(f"{place.code}.has_canonical_format == {bool(thing.has_canonical_format)}")
        major, indptr, indices = int(thing.format == "csc"), pattern("indptr"), pattern("indices")
        arrays = (indices, indptr) if major else (indptr, indices)
        storage = Listed(shape, data.dtype, data, *arrays, (), major, True, bool(thing.has_canonical_format))
        lengths = storage.lengths[::-1] if major else storage.lengths
        fits = [is_compressed_pattern(indptr.read(), indices.read(), *lengths, data.shape[0])]
    ops.check(ir.as_value(dims.all_of(*fits)), CORRUPT)
    return storage
