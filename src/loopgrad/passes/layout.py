"""Stores by columns a new matrix that loops read and write by columns, as they do the basis of a Krylov method."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from loopgrad import ir, ops
from loopgrad.analysis.flow import Flow, reachable
from loopgrad.ir import Loop, Op, Region, Value
from loopgrad.ops import Span


def by_columns(region: Region) -> set[Value]:
    """Every version, after a write or a join, of each matrix that is better off transposed."""
    if not any(_is_columns(op) for op in region.walk() if op.primitive is ops.read):
        return set()
    flow = Flow(region)
    sources = {op.result: op.args[:1] for op in flow.ops if op.primitive.in_place} | flow.comes_from
    versions = {value for value in sources if value.ndim == 2}
    neighbours = {value: [each for each in near if each in versions] for value, near in flow.shares_memory().items()}
    found: set[Value] = set()
    while versions:
        family = reachable([versions.pop()], neighbours)
        versions -= family
        starts = {source for version in family for source in sources[version]} - family
        if all(start.is_const or start.made_by(ops.broadcast) for start in starts) and _gains(family, flow):
            found |= family
    return found


def _is_columns(op: Op) -> bool:
    """Whether it takes a part of one column, or the whole of several."""
    if not op.primitive.takes_index or op.args[0].ndim != 2:
        return False
    rows, columns = op.args[1]
    return isinstance(rows, Span) and (not isinstance(columns, Span) or rows.length == op.args[0].shape[0])


def _gains(family: set[Value], flow: Flow) -> bool:
    users = {op for version in family for op in flow.users.get(version, ())}
    repeated = [op for op in users if op.results and _is_in_a_loop(op.results[0].region, family)]
    return (
        any(op.primitive is ops.read for op in repeated)
        and all(_is_columns(op) and op.args[0] in family for op in repeated)
        and all(not each.free_axes and (each.op is None or each.op.regions or _is_columns(each.op)) for each in family)
        and not _has_row_sums(family, flow)
    )


def _is_in_a_loop(region: Region | None, family: set[Value]) -> bool:
    """Whether it lies in one that carries the matrix."""
    while region is not None and family.isdisjoint(region.params):
        region = region.parent
    return region is not None


def _has_row_sums(matrices: Iterable[Value], flow: Flow) -> bool:
    """Those are pairwise only while the rows lie together."""
    pending, seen = list(matrices), set(matrices)
    while pending:
        for op in flow.users.get(pending.pop(), ()):
            if op.primitive is ops.reduce and op.args[1] == "sum" and len(op.args[2]) < op.args[0].ndim:
                return True
            is_lazy = op.primitive.view or isinstance(op.primitive, ops.Elementwise)
            if is_lazy and op.result.ndim > 1 and op.result not in seen:
                seen.add(op.result)
                pending.append(op.result)
    return False


def _swapped(x: Value) -> Value:
    return ops.transpose(x, (1, 0)) if x.ndim == 2 else x


class Transposer(ir.Copier):
    """An old version maps to the transpose of the new one, so any op can take it. Two transposes cancel."""

    def __init__(self, versions: set[Value]) -> None:
        super().__init__()
        self.versions = versions

    def _turned(self, olds: Sequence[Value], news: Sequence[Value]) -> list[Value]:
        return [_swapped(new) if old in self.versions else new for old, new in zip(olds, news, strict=True)]

    def emit(self, op: Op) -> Sequence[Value]:
        if not op.primitive.takes_index or self.versions.isdisjoint((op.args[0], op.result)):
            return super().emit(op)
        x, index, *written = self.values(op.args)
        return [_swapped(op.primitive(_swapped(x), index[::-1], *map(_swapped, written)))]

    def emit_cond(self, op: Op) -> Sequence[Value]:
        then, otherwise = (lambda side=side: self._turned(op.results, self.inline(side)) for side in op.regions)
        return self._turned(op.results, ir.cond(self.value(op.args[0]), then, otherwise))

    def emit_loop(self, op: Op) -> Sequence[Value]:
        old = Loop.of(op)

        def body(index: Value, carry: tuple[Value, ...]) -> tuple[Value, Sequence[Value]]:
            for before, after in zip(old.carry, carry, strict=True):
                after.name, after.bounds = before.name, before.bounds
            go, *following = self.inline(old.body, (index, *self._turned(old.carry, carry)))
            return go, self._turned(old.carry, following)

        count, go, init = self.values((old.count, old.go, old.init))
        init = self._turned(old.carry, init)
        trips, final = ir.loop(body, init, count=count, go=go, varying=old.varying, options=old.options)
        return (trips, *self._turned(old.carry, final))
