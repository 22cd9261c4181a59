"""A list of records, as a list for each field. It is how a loop keeps the optionals of a branch for its gradient."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from loopgrad import ir
from loopgrad.dataflow.lifting import UNDEFINED, Form, NotLiftable, Record
from loopgrad.dataflow.lifting.forms import IsOuter
from loopgrad.ir import Dim, Value
from loopgrad.tf.interpreter.items import Blank, Items, ItemsForm, Stacked


class Columns(Items):
    dtype = element = None

    def __init__(self, length: Dim, columns: Mapping[Hashable, Items]) -> None:
        self.length, self.columns = length, columns

    def column(self, key: Hashable) -> Items:
        return self.columns.get(key, Blank(None, self.length))

    def read(self, position: Dim) -> Record:
        return Record({key: column.read(position) for key, column in self.columns.items()})

    def written(self, position: Dim, item: Record) -> Items:
        changed = {key: self.column(key).written(position, value) for key, value in item.items()}
        return Columns(self.length, {**self.columns, **changed})

    def pushed(self, item: Record) -> Items:
        columns = {key: self.column(key).pushed(item.get(key, UNDEFINED)) for key in {**self.columns, **item}}
        return Columns(ir.as_dim(self.length + 1), columns)

    def resized(self, length: Dim) -> Items:
        return Columns(length, {key: column.resized(length) for key, column in self.columns.items()})

    def cut(self, length: Dim) -> Items:
        return Columns(length, {key: column.cut(length) for key, column in self.columns.items()})

    def mapped(self, function: Callable[[Value], Value]) -> Items:
        return Columns(self.length, {key: column.mapped(function) for key, column in self.columns.items()})

    def stacked(self) -> Stacked:
        raise NotLiftable("it stacks or adds lists of optionals")

    @property
    def arrays(self) -> Sequence[Dim]:
        return [self.length, *(array for column in self.columns.values() for array in column.arrays)]

    def form(self, is_outer: IsOuter) -> Form:
        return _ColumnsForm({key: column.form(is_outer) for key, column in self.columns.items()})


@dataclass(frozen=True)
class _ColumnsForm(Form):
    columns: dict[Hashable, Form]

    def joined(self, other: Form) -> Form | None:
        if not isinstance(other, _ColumnsForm):
            return self if isinstance(other, ItemsForm) and other.element is None else None
        joined = self.columns | other.columns
        for key in self.columns.keys() & other.columns.keys():
            if (form := self.columns[key].joined(other.columns[key])) is None:
                return None
            joined[key] = form
        return _ColumnsForm(joined)

    def parts(self, value: Items) -> Sequence[Value]:
        whole = value if isinstance(value, Columns) else Columns(value.length, {})
        parts = (part for key, form in self.columns.items() for part in form.parts(whole.column(key)))
        return [ir.as_value(value.length, ir.INDEX), *parts]

    def rebuilt(self, parts: Iterator[Value]) -> Columns:
        return Columns(ir.as_dim(next(parts)), {key: form.rebuilt(parts) for key, form in self.columns.items()})
