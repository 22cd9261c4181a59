"""What references to instances and to lists share."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from loopgrad import ops
from loopgrad.staging.objects.columns import References
from loopgrad.staging.objects.pools import storing
from loopgrad.staging.objects.pools.images import Referred
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.joiner import Builder, Column, Joiner
from loopgrad.staging.protocol.kinds import Kind, class_of, first_of, kind_of
from loopgrad.staging.protocol.snapshot import Snapshot, TreeMap
from loopgrad.staging.protocol.structure import Structure
from loopgrad.staging.values import dims
from loopgrad.staging.values.dims import Flag
from loopgrad.staging.values.objects import Reference


class ReferenceKind(Kind):
    is_complete = True

    def python_type(self, value: Reference) -> type:
        return value.python_type

    def is_same(self, cx: Context, left: Reference, right: Any) -> Flag:
        if isinstance(right, Reference) and right.pool in cx.heap.aliases(left.pool):
            storing.alone(cx, left.pool)
        is_alike = isinstance(right, Reference) and left.pool is right.pool
        return is_alike and dims.flag(ops.eq(left.address, right.address))

    def signature(self, join: Joiner, value: Reference) -> Hashable:
        return value.pool

    def meet(self, join: Joiner, value: Reference, others: Sequence[Any]) -> None:
        """An older object that takes the place of one from the pool may as well be there too."""
        alike = [each for each in others if class_of(each) is value.python_type]
        storing.share(join.cx, [each.pool for each in alike if isinstance(each, Reference)])
        older = [each for each in alike if kind_of(each).identity(each) is not None and join.is_outer(each)]
        join.cx.need(*join.cx.heap.pooling(older))

    def join(self, join: Joiner, column: Column) -> Builder:
        pool = first_of(column).pool
        if conflict := join.refers_to([pool]):
            return conflict
        join.note(pool)
        address = join.ir_values({edge: each.address for edge, each in column.items()})
        return lambda: pool.at(address())

    def children(self, value: Reference) -> Iterable[tuple[Hashable, Any]]:
        return ()

    def flatten(self, snapshot: Snapshot, value: Reference) -> Structure:
        return Referred(snapshot.of(value.pool), snapshot.leaf(value.address))

    def mapped(self, change: TreeMap, value: Reference) -> Reference:
        return change(value.pool).at(value.address)

    def layout(self, cx: Context, value: Reference) -> Any:
        return References(value.pool)
