"""Which pool a site has, and the form in which a pool holds each kind of value."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from loopgrad import ops
from loopgrad.staging.objects.columns import Layout, Unions
from loopgrad.staging.objects.layouts import Groups
from loopgrad.staging.objects.pools import arrays
from loopgrad.staging.objects.pools.storage import Pool, Stored, common_layout
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import kind_of, objects_in, type_name
from loopgrad.staging.values import dims
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.objects import TaggedUnion
from loopgrad.staging.values.requests import Pooled, SharedPool, Site, Unpooled


def shared_key(cx: Context, key: Hashable) -> Hashable:
    for decision in cx.decisions(SharedPool):
        key = decision.into if key == decision.pool else key
    return key


def is_pooled(cx: Context, site: Site) -> bool:
    return cx.granted(Pooled(site)) and not cx.granted(Unpooled(shared_key(cx, site.pool)))


def pool_for(cx: Context, site: Site, python_type: type) -> Pool:
    pools, key = cx.heap.pools, shared_key(cx, site.pool)
    if key not in pools:
        pools[key] = Pool(cx.heap, key, python_type, pools.born)
    return pools[key]


def share(cx: Context, pools: Sequence[Pool]) -> None:
    """Lists that take one another's place go into one pool, so that the code which uses them is staged once."""
    keys = [pool.key for pool in pools if pool.python_type is list and cx.heap.pools.get(pool.key) is pool]
    cx.need(*(SharedPool(key, keys[0]) for key in keys if key != keys[0]))


def alone(cx: Context, pool: Pool) -> Pool:
    """A pool that is about to be changed, or told apart from another."""
    if cx.heap.aliases(pool):
        cx.refuse(
            "Two arguments of a transformed function may lead to the same linked objects, and each is given a copy.",
            "Pass them together as one argument, in a tuple.",
        )
    return pool


def stored_all(cx: Context, values: Sequence[Any]) -> list[Stored]:
    """It asks at once for all the objects in them to be pooled."""
    values = list(map(cx.usable, values))
    cx.need(*cx.heap.pooling(objects_in(*values)))
    return [_stored(cx, value, True) for value in values]


def stored(cx: Context, value: Any, beside: Layout | None = None) -> Stored:
    """`beside` is the layout of the values that it is to join."""
    (result,) = stored_all(cx, [value])
    if isinstance(both := common_layout([beside or result.layout, result.layout]), Unions):
        share(cx, both.pools)
    return result


def _stored(cx: Context, value: Any, is_chosen: dims.Flag) -> Stored:
    """A mutable object that no pool takes is named by the layout itself, as a constant is."""
    value = cx.usable(value)
    kind = kind_of(value)
    if type(value) is Array:
        return arrays.stored(cx, value, is_chosen)
    if type(value) is TaggedUnion:
        possible = {k: _stored(cx, each, dims.all_of(is_chosen, ops.eq(value.tag, k))) for k, each in cx.options(value)}
        options = [possible.get(k) or next(iter(possible.values())) for k in range(len(value.options))]
        layout: Any = Unions.of(each.layout for each in options)
        return Stored(TaggedUnion(value.tag, tuple(each.value for each in options)), layout)
    if kind.identity(value) is not None:
        return Stored(value, Unions((value,)))
    if (found := kind.stored_members(value)) and found.parts:
        parts = [_stored(cx, part, is_chosen) for part in found.parts]
        rebuilt = found.tree.staged([part.value for part in parts])
        return Stored(rebuilt, Groups(found.tree, tuple(part.layout for part in parts)))
    layout = kind.layout(cx, value) or (kind.is_known(value) and Unions((value,)))
    return Stored(value, layout or cx.refuse(f"A linked object cannot hold a `{type_name(value)}`.", "Keep it apart."))
