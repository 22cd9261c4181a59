"""`copy.deepcopy` of objects in pools: each is copied when first met, and its links are redirected afterwards."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from loopgrad import ir
from loopgrad.library.python import prelude
from loopgrad.staging.objects import lists, pooled_lists
from loopgrad.staging.objects.dicts import Dict
from loopgrad.staging.objects.layouts import List
from loopgrad.staging.objects.pools import arrays, storing
from loopgrad.staging.objects.pools.storage import PooledList
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.models import Model
from loopgrad.staging.values import views
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.objects import Reference
from loopgrad.staging.values.requests import Site
from loopgrad.staging.values.scalars import as_index, number


class LinkedCopy:
    """`copy_part` copies any value that a pooled object holds."""

    def __init__(self, cx: Context, copy_part: Callable[[Any], Any]) -> None:
        self.cx, self.copy_part = cx, copy_part
        # The address of the copy of each object, and the copies that still link to originals.
        self._addresses, self._pending = Dict({}), List(())
        self._numbers: dict[Any, int] = {}

    def _once(self, owner: Any, place: Any, make: Callable[[], ir.Dim]) -> ir.Dim:
        key = self._numbers.setdefault(owner, len(self._numbers)), *map(number, place)
        return as_index(self.cx.call(prelude.remembered, self._addresses, key, Model(lambda cx: number(make()))))

    def of(self, original: Reference) -> Reference:
        cx = self.cx
        pool = storing.pool_for(cx, Site(original.pool.key), original.python_type)

        def make() -> ir.Dim:
            made: Reference
            if type(original) is PooledList:
                made = pooled_lists.new_list(cx, pool, pooled_lists.contents_of(original))
            else:
                held = {name: each.read(original.address) for name, each in original.pool.all_fields().items()}
                made = pool.allocate(cx, dict(zip(held, storing.stored_all(cx, list(held.values())), strict=True)))
            lists.append(cx, self._pending, made)
            return made.address

        return pool.at(ir.as_value(self._once(original.pool, [original.address], make)))

    def of_array(self, original: Array) -> Array:
        def make() -> ir.Dim:
            made = arrays.allocate(self.cx, original.read())
            lists.append(self.cx, self._pending, made)
            return views.lengths_in(made.view)[0]

        start = self._once((original.buffer, views.skeleton(original.view)), views.lengths_in(original.view), make)
        return Array(arrays.buffer_for(self.cx, original.dtype, original.shape), arrays.view_at(start, original.shape))

    def finish(self) -> None:
        self.cx.call(prelude.drain, self._pending, Model(lambda cx, made: cx.split(made, self._redirect)))

    def _redirect(self, made: Any) -> None:
        if type(made) is PooledList:
            self.cx.call(prelude.replace_each, made, Model(lambda cx, item: self.copy_part(item)))
        elif isinstance(made, Reference):
            for name, field in list(made.pool.fields.items()):
                if field.value.layout and field.value.layout.referents():
                    self.cx.set_field(made, name, self.copy_part(field.read(made.address)))
