"""What every layout does, and the layouts that tie the others together: references, and unions of any layouts.

A layout turns an item into an entry for each of its columns, and reads one back: while staging, as values that may be
views of the columns, and at run time, as Python objects.
"""

from __future__ import annotations

import enum
import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from loopgrad import ir, ops
from loopgrad.staging.protocol.snapshot import TreeMap
from loopgrad.staging.values import dims, views
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.dims import Flag
from loopgrad.staging.values.objects import Reference, TaggedUnion

# What a column holds: the items' contents, whether each is an int held as a float, or how they are laid out.
Role = Literal["data", "widened", "layout"]
# A tag is translated by comparisons if it has no more values than this, and otherwise by a table.
FEW_TAGS = 4


class Entry(NamedTuple):
    """What an item adds to a column: one row, or a run of `many`."""

    value: ir.Value
    many: bool = False


class Layout:
    @property
    def family(self) -> Hashable:
        """Layouts of one family merge into another of it. Those of different families make a union."""
        raise NotImplementedError

    def accepts(self, item: Any) -> bool:
        """Whether the item is of this family."""
        raise NotImplementedError

    def merged(self, other: Any) -> Layout | None:
        """The layout that holds the items of both, if there is one. `other` is of this family."""
        return self

    def types(self) -> list[ir.Type]:
        """Each column's dtype, and the shape of a row as far as the layout knows it."""
        raise NotImplementedError

    def entries(self, item: Any, ends: Iterator[ir.Dim]) -> list[Entry]:
        """`ends` gives the length that each column has so far."""
        raise NotImplementedError

    def item(self, columns: Iterator[Array], position: ir.Dim) -> Any:
        raise NotImplementedError

    def unpack(self, columns: Iterator[np.ndarray]) -> list[Any]:
        """The items, at run time."""
        raise NotImplementedError

    def roles(self) -> list[Role]:
        return ["layout"] * len(self.types())

    @property
    def has_identity(self) -> bool:
        """Whether the columns hold the contents of something mutable, and not a reference to it."""
        return False

    @property
    def is_uniform(self) -> bool:
        """Whether code for an item at a run-time position is as good as code for each item on its own."""
        return True

    def as_option(self) -> Layout | None:
        """A layout for the same items that can have unused rows."""
        return None if self.has_identity else self

    def option_entries(self, item: Any, is_chosen: Flag, ends: Iterator[ir.Dim]) -> list[Entry]:
        """The entries of an option of a union, or with `is_chosen` False, those of an unused row."""
        if is_chosen is False:
            return [Entry(ops.zeros((), each.dtype)) for each, _ in zip(self.types(), ends, strict=False)]
        return self.entries(item, ends)

    def renamed(self, rename: Callable[[Any], Any]) -> Layout:
        """The same layout with something else for each pool, buffer and constant that it names."""
        return self

    def referents(self) -> list[Any]:
        found: list[Any] = []
        self.renamed(found.append)
        return found


def merged(first: Layout | None, second: Layout | None) -> Layout | None:
    if first is None or second is None:
        return None
    if first == second:
        return first
    if first.family == second.family and (both := first.merged(second)):
        return both
    return Unions.of([first, second])


def element(column: Array, position: ir.Dim) -> ir.Value:
    return row_view(column, position).read()


def row_view(column: Array, position: ir.Dim, is_item: bool = False) -> Array:
    rest = tuple(ops.Span(0, 1, length) for length in column.shape[1:])
    return column.through(views.Window((ir.as_dim(position), *rest), tuple(range(1, column.ndim)), is_item=is_item))


def mapped_columns(change: TreeMap, layout: Any, columns: Sequence[Array]) -> tuple[Any, ...]:
    def mapped(column: Array, role: Role) -> Any:
        if role == "data":
            return change(column)
        is_zero = change.is_derivative and role == "widened"
        return Array.new(ops.zeros(column.shape, ir.BOOL) if is_zero else column.read())

    return tuple(map(mapped, columns, layout.roles()))


def as_length(value: ir.Value) -> ir.Dim:
    """A stored length. Clamping it changes nothing, but gives it bounds that spare checks."""
    return ir.as_dim(ops.minimum(ops.maximum(value, 0), ir.dim_op.LONGEST))


@dataclass(frozen=True)
class References(Layout):
    """Objects of one pool, by their addresses. At run time `pool.objects` makes them."""

    pool: Any

    @property
    def family(self) -> Hashable:
        return self

    def accepts(self, item: Any) -> bool:
        return isinstance(item, Reference) and item.pool is self.pool

    def types(self) -> list[ir.Type]:
        return [ir.Type(ir.INDEX)]

    def entries(self, item: Reference, ends: Iterator[ir.Dim]) -> list[Entry]:
        next(ends)
        return [Entry(item.address)]

    def item(self, columns: Iterator[Array], position: ir.Dim) -> Any:
        return self.pool.at(element(next(columns), position))

    def unpack(self, columns: Iterator[np.ndarray]) -> list[Any]:
        return self.pool.objects(next(columns).tolist())

    def renamed(self, rename: Callable[[Any], Any]) -> Layout:
        return References(rename(self.pool))


def constant_key(constant: Any) -> Hashable:
    """Constants that have the same cannot be told apart."""
    return constant if type(constant) is str else id(constant)


@dataclass(frozen=True)
class Unions(Layout):
    """Items that are each one of some `constants`, or a reference into one of `pools`, or laid out as one of `others`.

    The low bits of the first column say which, and the high bits hold the address. Each of the others has columns of
    its own, with zeros in the rows that are not its.
    """

    constants: tuple[Any, ...] = field(compare=False)
    pools: tuple[Any, ...] = ()
    others: tuple[Layout, ...] = ()
    keys: tuple[Hashable, ...] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "keys", tuple(map(constant_key, self.constants)))

    @staticmethod
    def of(layouts: Iterable[Layout | None]) -> Unions | None:
        constants: dict[Hashable, Any] = {}
        pools: dict[Any, None] = {}
        others: dict[Hashable, Any] = {}
        for layout in layouts:
            if layout is None:
                return None
            union = layout if isinstance(layout, Unions) else Unions._around(layout)
            constants.update(zip(union.keys, union.constants, strict=True))
            pools.update(dict.fromkeys(union.pools))
            for other in union.others:
                both = others[other.family].merged(other) if other.family in others else other
                others[other.family] = both and both.as_option()
                if others[other.family] is None:
                    return None
        return Unions(tuple(constants.values()), tuple(pools), tuple(others.values()))

    @staticmethod
    def _around(layout: Layout) -> Unions:
        return Unions((), (layout.pool,)) if isinstance(layout, References) else Unions((), (), (layout,))

    @property
    def family(self) -> Hashable:
        return Unions

    def merged(self, other: Unions) -> Layout | None:
        return Unions.of([self, other])

    @property
    def has_identity(self) -> bool:
        return any(other.has_identity for other in self.others)

    @property
    def is_uniform(self) -> bool:
        are_symbols = all(each is None or isinstance(each, (str, enum.Enum)) for each in self.constants)
        is_one_kind = len(self.others) + bool(self.pools) <= 1 and all(each.is_uniform for each in self.others)
        return are_symbols and is_one_kind and not (self.others and any(each is not None for each in self.constants))

    @property
    def bits(self) -> int:
        return (len(self.constants) + len(self.pools) + len(self.others) - 1).bit_length()

    def types(self) -> list[ir.Type]:
        return [ir.Type(ir.INDEX), *(type_ for other in self.others for type_ in other.types())]

    def roles(self) -> list[Role]:
        return ["layout", *(role for other in self.others for role in other.roles())]

    def renamed(self, rename: Callable[[Any], Any]) -> Layout:
        others = tuple(other.renamed(rename) for other in self.others)
        return Unions(tuple(map(rename, self.constants)), tuple(map(rename, self.pools)), others)

    @functools.cached_property
    def _tags_of_constants(self) -> dict[Hashable, int]:
        return {key: tag for tag, key in enumerate(self.keys)}

    def _tags(self, options: Sequence[Any]) -> list[int]:
        """An option that has no place here is one that the path has ruled out."""
        constants = self._tags_of_constants
        layouts = list(enumerate((*map(References, self.pools), *self.others), len(self.keys)))
        found = (constants.get(constant_key(option)) for option in options)
        return [
            next((k for k, layout in layouts if layout.accepts(option)), -1) if tag is None else tag
            for option, tag in zip(options, found, strict=True)
        ]

    def entries(self, item: Any, ends: Iterator[ir.Dim]) -> list[Entry]:
        next(ends)
        own, options = (item.tag, item.options) if type(item) is TaggedUnion else (ir.constant(0), (item,))
        tags, first_other = self._tags(options), len(self.constants) + len(self.pools)
        word = _translated(own, [max(tag, 0) for tag in tags])
        for k, (option, tag) in enumerate(zip(options, tags, strict=True)):
            if len(self.constants) <= tag < first_other:
                word = ops.select(ops.eq(own, k), option.address * (1 << self.bits) + tag, word)
        entries = [Entry(word)]
        for tag, other in enumerate(self.others, first_other):
            own_ends = [next(ends) for _ in other.types()]
            cases = [(dims.flag(ops.eq(own, k)), options[k]) for k in range(len(tags)) if tags[k] == tag]
            chosen, *more = (other.option_entries(x, flag, iter(own_ends)) for flag, x in cases or [(False, None)])
            for (flag, _), row in zip(cases[1:], more, strict=True):
                chosen = [Entry(ops.select(flag, new.value, old.value)) for new, old in zip(row, chosen, strict=True)]
            entries += chosen
        return entries

    def item(self, columns: Iterator[Array], position: ir.Dim) -> Any:
        word = element(next(columns), position)
        referred = [pool.at(ops.shift_right(word, self.bits)) for pool in self.pools]
        options = (*self.constants, *referred, *(other.item(columns, position) for other in self.others))
        return TaggedUnion(word & ((1 << self.bits) - 1) if self.pools else word, options) if self.bits else options[0]

    def unpack(self, columns: Iterator[np.ndarray]) -> list[Any]:
        words = next(columns)
        tags = words & ((1 << self.bits) - 1)
        sources: list[Iterator[Any]] = [*map(itertools.repeat, self.constants)]
        for pool in self.pools:
            sources.append(iter(pool.objects((words[tags == len(sources)] >> self.bits).tolist())))
        for other in self.others:
            own, rows = [next(columns) for _ in other.types()], tags == len(sources)
            if other.has_identity:
                sources.append(itertools.compress(other.unpack(iter(own)), rows))
            else:
                sources.append(iter(other.unpack(column[rows] for column in own)))
        return [next(sources[tag]) for tag in tags.tolist()]


def _translated(tag: ir.Value, table: list[int]) -> ir.Value:
    """`table[tag]`. Within an option that is not chosen, a tag may be anything."""
    if len(table) > FEW_TAGS:
        return ops.read(ir.constant(table), [dims.clamped(tag, 0, len(table) - 1)])
    result = ir.constant(table[-1])
    for old, new in enumerate(table[:-1]):
        result = ops.select(ops.eq(tag, old), new, result)
    return result


ONLY_NONE = Unions((None,))
