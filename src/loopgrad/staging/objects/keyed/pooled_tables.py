"""The table of a dict or a set that lives in a pool.

All those of one pool keep their entries as the rows of a second, under one index, in which the key includes its owner.
Each row is also a bucket, so that the index is no more than fields. The rows of one owner are linked in order.
"""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from loopgrad import ir, ops
from loopgrad.arrays import hashing
from loopgrad.arrays.hashing import NOWHERE, Chains
from loopgrad.staging.objects import stacks
from loopgrad.staging.objects.columns import References, as_length
from loopgrad.staging.objects.keyed import keys
from loopgrad.staging.objects.keyed.tables import Found, ListTable, Table
from loopgrad.staging.objects.layouts import List, Stack
from loopgrad.staging.objects.pools import storing
from loopgrad.staging.objects.pools.images import Objects
from loopgrad.staging.objects.pools.storage import Cells, Pool, Stored, integer, size
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.objects import Reference
from loopgrad.staging.values.requests import Site, Unpooled

_CHAINS = ("hash", "bucket", "chain")
_found: weakref.WeakKeyDictionary[Cells, dict[Hashable, Found]] = weakref.WeakKeyDictionary()


class _Row:
    """The class of the second pool."""


def _column(pool: Pool, name: str) -> ir.Value:
    return pool.field(name).value.columns[0]


def _get(pool: Pool, name: str, address: ir.Dim) -> ir.Value:
    return ops.read(_column(pool, name), [address])


def _set(cx: Context, pool: Pool, address: ir.Dim, **values: ir.Dim) -> None:
    for name, value in values.items():
        storing.alone(cx, pool).field(name).write(cx, address, integer(value))


def new_table(cx: Context, pool: Pool, fields: Mapping[str, Stored]) -> PooledTable:
    """An empty one, whose header has some more fields."""
    rows = storing.pool_for(cx, Site((pool.key, _Row)), _Row)
    header: dict[str, Any] = {"owner": size(pool.count), "first": NOWHERE, "last": NOWHERE, "length": 0, "edits": 0}
    # Through this field a snapshot finds the rows.
    link = {"rows": Stored(rows.at(ir.constant(0)), References(rows))}
    return PooledTable(
        pool.allocate(cx, {name: integer(value) for name, value in header.items()} | link | dict(fields))
    )


@dataclass(frozen=True, eq=False)
class PooledTable(Table):
    header: Reference

    @property
    def _rows(self) -> Pool:
        """A copy of the pools does not know yet which owns which."""
        rows = self.header.pool.field("rows").value.layout.pool
        rows.owner = self.header.pool
        return rows

    def _own(self, name: str) -> ir.Value:
        return _get(self.header.pool, name, self.header.address)

    def _edit(self, cx: Context, **values: ir.Dim) -> None:
        _set(cx, self.header.pool, self.header.address, edits=self.edits + 1, **values)

    @property
    def length(self) -> ir.Dim:
        return 0 if self._rows.is_empty else as_length(self._own("length"))

    @property
    def edits(self) -> ir.Dim:
        return self._own("edits")

    @property
    def found(self) -> Found:
        """Any edit in the pool makes it forget."""
        return _found.setdefault(self.header.pool.field("edits").value, {}).setdefault(self.header.address, {})

    def _chains(self) -> Chains:
        hashes, buckets, chain = (_column(self._rows, name) for name in _CHAINS)
        return Chains(hashes, buckets, chain, hashing.mask_within(ir.dim(buckets, 0)))

    def _store_chains(self, cx: Context, chains: Chains) -> None:
        for name, column in zip(_CHAINS, chains, strict=False):
            cx.store(self._rows.field(name), self._rows.field(name).value.holding([column]))

    def _hash(self, key: Any) -> ir.Value:
        return keys.hash_of(key, hashing.mixed(0, self._own("owner")))

    def search(self, cx: Context, key: Any) -> ir.Value:
        def matches(row: ir.Value) -> Any:
            return ops.eq(_get(rows, "owner", row), owner) & keys.are_equal(rows.field("key").read(row), key)

        rows, owner = self._rows, self._own("owner")
        if rows.is_empty:
            return ir.constant(NOWHERE)
        return ir.cond(self.length > 0, lambda: [self._chains().find(self._hash(key), matches)], lambda: [NOWHERE])[0]

    def key_at(self, cx: Context, position: ir.Dim) -> Any:
        return self._rows.field("key").read(position)

    def value_at(self, cx: Context, position: ir.Dim) -> Any:
        return self._rows.field("value").read(position)

    def need_room(self, cx: Context, key: Any) -> None:
        cx.need(Unpooled(self.header.pool.key))

    def set_value(self, cx: Context, position: ir.Dim, value: Any) -> None:
        field = storing.alone(cx, self._rows).field("value")
        field.write(cx, position, storing.stored(cx, value, field.value.layout))

    def inserted(self, cx: Context, key: Any, value: Any) -> tuple[Table, ir.Dim]:
        rows = storing.alone(cx, self._rows)
        links: dict[str, Any] = {
            "owner": self._own("owner"),
            "hash": self._hash(key),
            "before": NOWHERE,
            "after": NOWHERE,
        }
        fields = {name: integer(each) for name, each in (links | {"bucket": NOWHERE, "chain": NOWHERE}).items()}
        length, fields["key"] = self.length, storing.stored(cx, key)
        fields["value"] = storing.stored(cx, value, rows.field("value").value.layout)
        row = rows.allocate(cx, fields).address
        self._store_chains(cx, self._chains().with_last_linked())
        self._link(cx, row, True)
        self._edit(cx, length=length + 1)
        return self, row

    def _join(self, cx: Context, left: ir.Value, right: ir.Value, some: ir.Dim) -> None:
        """Make two rows neighbours, where either may be none. `some` is any row."""
        for row, other, name, end in ((left, right, "after", "first"), (right, left, "before", "last")):
            at = ops.select(row < 0, some, row)
            _set(cx, self._rows, at, **{name: ops.select(row < 0, _get(self._rows, name, at), other)})
            _set(cx, self.header.pool, self.header.address, **{end: ops.select(row < 0, other, self._own(end))})

    def _link(self, cx: Context, row: ir.Value, last: bool) -> None:
        left, right = (self._own("last"), ir.constant(NOWHERE)) if last else (ir.constant(NOWHERE), self._own("first"))
        self._join(cx, left, row, row)
        self._join(cx, row, right, row)

    def _unlink(self, cx: Context, row: ir.Value) -> None:
        self._join(cx, _get(self._rows, "before", row), _get(self._rows, "after", row), row)

    def removed(self, cx: Context, position: ir.Value) -> Table:
        chains = self._chains()
        self._store_chains(cx, chains.redirected(position, ops.read(chains.chain, [position])))
        # The row stays. When the index grows, it must not crowd the bucket of its old key.
        _set(cx, self._rows, position, owner=NOWHERE, hash=hashing.mixed(0, position))
        self._unlink(cx, position)
        self._edit(cx, length=self.length - 1)
        return self

    def clear(self, cx: Context) -> None:
        """Its rows stay behind, with an owner that none has."""
        pool = self.header.pool
        fresh = pool.allocate(cx, {name: _copied(field, self.header.address) for name, field in pool.fields.items()})
        self._edit(cx, owner=fresh.address, first=NOWHERE, last=NOWHERE, length=0)

    def moved_to_end(self, cx: Context, position: ir.Value, last: bool) -> Table:
        self._unlink(cx, position)
        self._link(cx, position, last)
        self._edit(cx)
        return self

    def end(self, last: bool) -> ir.Dim:
        return self._own("last" if last else "first")

    def order(self) -> ir.Value | None:
        if self._rows.is_empty:
            return ops.zeros((0,), ir.INDEX)
        return hashing.followed(_column(self._rows, "after"), self._own("first"), self.length)

    def _gathered(self, name: str, positions: Any) -> stacks.Contents:
        cells = self._rows.field(name).value
        columns = tuple(Array.new(ops.gather(column, [positions])) for column in cells.columns)
        return Stack(cells.layout, columns) if columns else ()

    def keys_at(self, cx: Context, positions: ir.Value | None) -> stacks.Contents:
        return self._gathered("key", positions)

    def copy(self, cx: Context) -> ListTable:
        order, has_values = self.order(), issubclass(self.header.python_type, dict)
        values = List(self._gathered("value", order)) if has_values else None
        return ListTable.of(cx, List(self.keys_at(cx, order)), values)


def _copied(field: Any, address: ir.Dim) -> Stored:
    return Stored(field.read(address), field.value.layout)


def real_entries(objects: Objects, addresses: list[int]) -> list[list[tuple[Any, Any]]]:
    """At run time, the entries of some of the tables of an image."""
    rows = objects.image.parts["rows"].layout.referents()[0].real(objects.source)
    if "after" not in rows.image.parts:
        return [[] for _ in addresses]
    after, orders = objects.source.leaves[rows.image.parts["after"].leaves[0]], list[list[int]]()
    for row in objects.values("first", addresses):
        orders.append([])
        while row >= 0:
            orders[-1].append(row)
            row = int(after[row])
    flat = [row for order in orders for row in order]
    pairs = zip(rows.values("key", flat), rows.values("value", flat), strict=True)
    return [[next(pairs) for _ in order] for order in orders]
