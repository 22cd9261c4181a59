"""Merges neighbouring kernels of one shape, so that what they share is loaded or computed once.

The earlier of two moves down to the later. What lies between them goes before the merged kernel, or after it if it
depends on the earlier. An array that only passed from one to the other is then not stored at all.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from loopgrad import ops
from loopgrad.analysis import costs
from loopgrad.codegen.plan import arrays
from loopgrad.codegen.plan.arrays import MOST_NODES, MOST_STREAMS, Applied, Gathered, Node, Stored
from loopgrad.codegen.plan.buffers import Buffer
from loopgrad.codegen.plan.indices import Scalar, symbols_in
from loopgrad.codegen.plan.kernels import Kernel, RowWise, Store
from loopgrad.codegen.plan.statements import Allocate, Block, Compute, Free, Grow, Let, Name, Put, Statement

# How many statements may lie between two kernels that are merged.
FARTHEST = 32
MOVABLE = (Compute, Let, Put, Allocate, Free, Grow, Kernel, RowWise)


class Effects(NamedTuple):
    """The symbols and buffers that a statement uses, and those among them that it defines or changes."""

    used: set[Name]
    changed: set[Name]

    def conflict(self, other: Effects) -> bool:
        return not (self.changed.isdisjoint(other.used) and self.used.isdisjoint(other.changed))

    def __or__(self, other: Effects) -> Effects:
        return Effects(self.used | other.used, self.changed | other.changed)


def _effects(statement: Statement) -> Effects:
    def of(changed: Sequence[Name], scalars: Iterable[Scalar] = (), nodes: Sequence[Node] = ()) -> Effects:
        read = (buffer for node in nodes for buffer in node.buffers)
        return Effects({*changed, *read, *symbols_in([*scalars, *arrays.scalars_in(nodes)])}, {*changed})

    match statement:
        case Compute(result, _, operands):
            return of([result], operands)
        case Let(result, source):
            return of([result], (), [source])
        case Put(target, scalar):
            return of(target.buffers, [scalar], [target])
        case Allocate(buffer, size):
            return of([buffer], [size])
        case Free(buffer):
            return of([buffer])
        case Grow(buffer, old, used, needed):
            return of([buffer, old], [used, needed])
        case RowWise(kernels):
            return functools.reduce(operator.or_, map(_effects, kernels))
    assert isinstance(statement, Kernel)
    return of([_base(store).buffer for store in statement.stores], statement.shape, statement.roots)


def _base(store: Store) -> Stored:
    return store.target if isinstance(store.target, Stored) else store.target.base


def fuse(block: Block) -> None:
    """It changes the block, and those within it."""
    done: list[Statement] = []
    for statement in block.statements:
        for inner in statement.blocks:
            fuse(inner)
        is_absorbed = isinstance(statement, Kernel) and (_does_nothing(statement) or _join_earlier(done, statement))
        if not is_absorbed:
            done.append(statement)
    block.statements = _without_unread(done) if len(done) < len(block.statements) else done


def _does_nothing(kernel: Kernel) -> bool:
    return 0 in kernel.shape and not any(store.fresh for store in kernel.stores)


def _join_earlier(done: list[Statement], later: Kernel) -> bool:
    for position in reversed(range(max(len(done) - FARTHEST, 0), len(done))):
        earlier = done[position]
        if not isinstance(earlier, MOVABLE):
            break
        if isinstance(earlier, Kernel) and _suit_each_other(earlier, later) and (both := _merged(earlier, later)):
            before: list[Statement] = []
            after: list[Statement] = []
            moving, waiting = _effects(earlier), Effects(set(), set())
            for each in done[position + 1 :]:
                own = _effects(each)
                if own.conflict(moving) or own.conflict(waiting):
                    after.append(each)
                    waiting |= own
                else:
                    before.append(each)
            if not waiting.conflict(_effects(later)):
                done[position:] = [*before, both, *after]
                return True
    return False


def _suit_each_other(a: Kernel, b: Kernel) -> bool:
    """Whether they share an array, and would both be walked along one axis. Two of slow functions gain nothing."""
    if a.shape != b.shape or not a.shape or a.ordered or b.ordered:
        return False
    if all(any(node.own_cost > costs.DIVISION for node in kernel.nodes) for kernel in (a, b)):
        return False
    buffers = [{view.buffer for view in kernel.views} for kernel in (a, b)]
    if buffers[0].isdisjoint(buffers[1]) or len(buffers[0] | buffers[1]) > MOST_STREAMS:
        return False
    return any(all(view.strides[axis] in (-1, 0, 1) for view in (*a.views, *b.views)) for axis in a.axes)


def _merged(earlier: Kernel, later: Kernel) -> Kernel | None:
    """One kernel for both, if whatever either writes is touched by the other only at the same positions."""
    if not (_keeps_step(earlier, later) and _keeps_step(later, earlier)):
        return None
    touched = {view.buffer for view in later.views}
    stores = [_as_assignment(store) if _base(store).buffer in touched else store for store in earlier.stores]
    written = {_base(store).buffer: store.source for store in stores}
    rewritten = {_base(store).buffer for store in later.stores}
    following = [_as_assignment(store) if _base(store).buffer in written else store for store in later.stores]
    sources = arrays.rewrite(
        [store.source for store in following],
        lambda node: written.get(node.buffer) if isinstance(node, Stored) else None,
    )
    kept = [store for store in stores if _base(store).buffer not in rewritten]
    kept += [store._replace(source=source) for store, source in zip(following, sources, strict=True)]
    both = replace(later, stores=tuple(kept), is_copy=earlier.is_copy or later.is_copy)
    both.op = later.op
    return both if len(both.nodes) <= MOST_NODES else None


def _keeps_step(writer: Kernel, other: Kernel) -> bool:
    gathered = {buffer for node in other.nodes if isinstance(node, Gathered) for buffer in node.base.buffers}
    for store in writer.stores:
        target = _base(store)
        views = [view for view in other.views if target.buffer in view.buffers]
        is_alone = sum(_base(each).buffer is target.buffer for each in writer.stores) == 1
        is_plain = is_alone and target is store.target and not any(map(store.reduces, writer.axes))
        if views and not (is_plain and target.buffer not in gathered and all(_is_same(target, each) for each in views)):
            return False
    return True


def _is_same(a: Stored, b: Stored) -> bool:
    is_aligned = (a.whole and b.whole) or (a.offset == b.offset and a.strides == b.strides)
    return a.buffer is b.buffer and a.dtype == b.dtype and is_aligned


def _as_assignment(store: Store) -> Store:
    """For a store that reduces along no axis."""
    if store.kind is None:
        return store
    dtype = store.source.dtype
    first = arrays.identity(store.kind, dtype) if store.fresh else replace(store.target)
    return Store(store.target, Applied(dtype, ops.combiner(store.kind, dtype), (first, store.source), contract=True))


def _without_unread(statements: list[Statement]) -> list[Statement]:
    """Without each buffer that one kernel writes, and nothing reads, between its allocation and its end."""
    users: dict[Name, list[Statement]] = {}
    unread: set[Buffer] = set()
    for statement in statements:
        if not isinstance(statement, MOVABLE):
            users.clear()
            continue
        if isinstance(statement, Allocate):
            users[statement.buffer] = []
        elif isinstance(statement, Free) and _is_only_written(statement.buffer, users.get(statement.buffer, [])):
            unread.add(statement.buffer)
        else:
            for name in _effects(statement).used & users.keys():
                users[name].append(statement)
    return [kept for statement in statements if (kept := _without(statement, unread))]


def _is_only_written(buffer: Buffer, users: list[Statement]) -> bool:
    if len(users) != 1 or not isinstance(kernel := users[0], Kernel):
        return False
    return not kernel.ordered and not any(buffer in store.source.buffers for store in kernel.stores)


def _without(statement: Statement, unread: set[Buffer]) -> Statement | None:
    if isinstance(statement, Allocate | Free) and statement.buffer in unread:
        return None
    if not isinstance(statement, Kernel):
        return statement
    stores = [store for store in statement.stores if _base(store).buffer not in unread]
    kernel = statement.with_stores(stores)
    kernel.op = statement.op
    return kernel if stores else None
