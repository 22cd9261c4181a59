"""Dicts and sets that live in a pool. Each operation is that of an ordinary one, on a stand-in that holds its table."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from loopgrad.staging.objects import dicts
from loopgrad.staging.objects.columns import Unions
from loopgrad.staging.objects.dicts import Dict
from loopgrad.staging.objects.keyed import entries, pooled_tables
from loopgrad.staging.objects.keyed.entries import Keyed
from loopgrad.staging.objects.keyed.pooled_tables import PooledTable
from loopgrad.staging.objects.keyed.sets import Set
from loopgrad.staging.objects.pools import images, storage, storing
from loopgrad.staging.objects.pools.references import ReferenceKind
from loopgrad.staging.objects.pools.storage import Pool, Stored, integer
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import Operator, kind_of, serves
from loopgrad.staging.protocol.models import Model
from loopgrad.staging.protocol.snapshot import Snapshot
from loopgrad.staging.protocol.structure import Structure
from loopgrad.staging.values.frames import Closure
from loopgrad.staging.values.objects import Partial, Reference
from loopgrad.staging.values.scalars import as_index

CLASSES = (*dicts.CLASSES, set)


class PooledKeyed(Reference):
    pass


def _factory(cx: Context, factory: Any) -> Stored:
    """It is a constant of the pool's layout, so a lambda has to stay one object however often its line is staged."""
    if type(factory) is Closure and not (factory.defaults or factory.keyword_defaults):
        factory = cx.heap.interned.setdefault((factory.code, factory.cells), factory)
    return Stored(factory, Unions((factory,)))


def moved(cx: Context, pool: Pool, made: Any) -> Reference:
    """A new one in the pool, with the contents of one that has just been made."""
    contents = cx.contents(made)
    if type(contents) is dict:
        storing.stored_all(cx, list(contents.values()))
    fields = (
        {"order": integer(as_index(made.order.value))} if type(made) is Set else {"factory": _factory(cx, made.factory)}
    )
    table = pooled_tables.new_table(cx, pool, fields)
    entries.put_all(cx, _stand_in(table.header), contents)
    return table.header


def _stand_in(value: Any) -> Any:
    if type(value) is not PooledKeyed:
        return value
    table, field = PooledTable(value), value.pool.field
    if value.python_type is set:
        return Set(table, field("order").read(value.address))
    return Dict(table, None, value.python_type, field("factory").read(value.address))


def _through(cx: Context, reference: PooledKeyed, use: Callable[[Any], Any]) -> Any:
    """`use(stand_in)`, which may change that."""
    stand_in = _stand_in(reference)
    order = stand_in.order.value if type(stand_in) is Set else None
    result = use(stand_in)
    if order is not None and stand_in.order.value is not order:
        reference.pool.field("order").write(cx, reference.address, integer(as_index(stand_in.order.value)))
    return reference if result is stand_in else result


def _call_method(cx: Context, owner: PooledKeyed, name: str, /, *args: Any, **kwargs: Any) -> Any:
    def call(each: Keyed) -> Any:
        given = (each if arg is owner else arg for arg in args)
        return cx.call(operations.attribute(cx, each, name), *given, **kwargs)

    return _through(cx, owner, call)


def _delegated(name: str) -> Any:
    """A method of the kind that reads the object, which comes first after the context."""

    def method(self: Any, cx: Context, value: PooledKeyed, *args: Any) -> Any:
        return _through(cx, value, lambda each: getattr(kind_of(each), name)(cx, each, *args))

    return method


@serves(PooledKeyed)
class PooledKeyedKind(ReferenceKind):
    priority = 3
    length, truth, getitem, setitem, contains, indexed, in_any_order, copy = map(
        _delegated, ("length", "truth", "getitem", "setitem", "contains", "indexed", "in_any_order", "copy")
    )

    def attribute(self, cx: Context, owner: PooledKeyed, name: str) -> Any:
        found = operations.find_attribute(cx, _stand_in(owner), name)
        return Partial(Model(_call_method), (owner, name)) if type(found) is Partial else found

    def splits_key(self, owner: PooledKeyed) -> bool:
        return False

    def has_positions(self, value: PooledKeyed) -> bool:
        return True

    def unary(self, cx: Context, op: Operator, value: PooledKeyed) -> Any:
        return operations.unary(cx, op, _stand_in(value))

    def binary(self, cx: Context, op: Operator, left: Any, right: Any) -> Any:
        return operations.binary(cx, op, _stand_in(left), _stand_in(right))

    def inplace(self, cx: Context, op: Operator, left: PooledKeyed, right: Any) -> Any:
        return _through(cx, left, lambda each: operations.inplace(cx, op, each, each if right is left else right))

    def flatten(self, snapshot: Snapshot, value: Reference) -> Structure:
        """What is only looked at needs none of the others in its pool."""
        return snapshot.of(_stand_in(value)) if snapshot.is_shown else super().flatten(snapshot, value)


def _fill(objects: images.Objects, addresses: list[int], blanks: list[Any]) -> None:
    for blank, pairs in zip(blanks, pooled_tables.real_entries(objects, addresses), strict=True):
        for key, value in pairs:
            blank.add(key) if type(blank) is set else blank.__setitem__(key, value)
    if objects.image.python_type is defaultdict:
        for blank, factory in zip(blanks, objects.values("factory", addresses), strict=True):
            blank.default_factory = factory


storage.REFERENCES.update(dict.fromkeys(CLASSES, PooledKeyed))
images.FILLERS.update(dict.fromkeys(CLASSES, _fill))
