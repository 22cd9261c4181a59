"""Reads that go to where the elements came from, so that the array in between need not exist.

Such a read happens later than the program's own read of that source did. It must not pass a write that could reuse the
source's memory, or the whole source would have to be copied.
"""

from __future__ import annotations

from loopgrad import ir, ops
from loopgrad.analysis.facts import Facts
from loopgrad.ir import Dim, Value
from loopgrad.ops.indexing import Index, Span, index_shape
from loopgrad.passes.rules import Rules

# How far a read looks back through writes to other places.
LONGEST_CHAIN = 8

forwarding = Rules()


def memory_of(x: Value) -> Value:
    """The array that a view looks into."""
    while x.op is not None and x.op.primitive.view and x.op.args[0].shape:
        x = x.op.args[0]
    return x


class Knowledge(Facts):
    """The facts, and which arrays may have been overwritten by now."""

    def __init__(self) -> None:
        super().__init__()
        self._given_up: set[Value] = set()

    def give_up(self, x: Value) -> None:
        """Note that an update, a loop or a branch's result may take over this array's memory."""
        if x.shape and not x.is_const:
            self._given_up.add(memory_of(x))

    def is_intact(self, x: Value) -> bool:
        return not x.shape or memory_of(x) not in self._given_up


def _read(known: Knowledge, x: Value, index: Index) -> Value:
    forwarded = forwarding.apply(ops.read, known, x, index)
    return ops.read(x, index) if forwarded is None else forwarded


def _without_wrap(known: Knowledge, position: Dim | Span) -> Dim | Span:
    choice = position.made_by(ops.select) if isinstance(position, Value) else None
    outcome = known.decide(choice[0]) if choice else None
    return position if choice is None or outcome is None else ir.as_dim(choice[1 if outcome else 2])


def settled(known: Knowledge, index: Index) -> Index:
    """The index without the choices, such as wrapping a negative position, that the facts settle here."""
    return tuple(_without_wrap(known, entry) for entry in index)


@forwarding.on(ops.read)
def read_after_write(known: Knowledge, x: Value, index: Index) -> Value | None:
    """update(a, i, x)[i] = x, also across writes to other places."""
    for _ in range(LONGEST_CHAIN):
        write = x.made_by(ops.update)
        if write is None:
            return None
        x, written, values = write
        if written == index and known.is_intact(values):
            return values if values.shape else ops.broadcast(values, index_shape(index))
        if not any(_are_apart(known, a, b) for a, b in zip(written, index, strict=True)):
            return None
    return None


def _are_apart(known: Knowledge, a: Dim | Span, b: Dim | Span) -> bool:
    return not isinstance(a, Span) and not isinstance(b, Span) and a != b and known.differ(a, b)


@forwarding.on(ops.read)
def read_of_slice(known: Knowledge, x: Value, index: Index) -> Value | None:
    """a[i, s:][j] = a[i, s + j]"""
    view = x.made_by(ops.read)
    if view is None or not known.is_intact(view[0]):
        return None
    inner = iter(index)
    composed = tuple(_within(entry, next(inner)) if isinstance(entry, Span) else entry for entry in view[1])
    return _read(known, view[0], composed)


def _within(span: Span, entry: Dim | Span) -> Dim | Span:
    if isinstance(entry, Span):
        return Span(ir.as_dim(span.start + span.step * entry.start), ir.as_dim(span.step * entry.step), entry.length)
    return ir.as_dim(span.start + span.step * entry)


@forwarding.on(ops.read)
def read_of_broadcast(known: Knowledge, x: Value, index: Index) -> Value | None:
    """The repeated axes are ignored."""
    spread = x.made_by(ops.broadcast)
    if spread is None or not known.is_intact(spread[0]):
        return None
    source, _, axes = spread
    part = _read(known, source, tuple(index[axis] for axis in axes))
    spans = [axis for axis, entry in enumerate(index) if isinstance(entry, Span)]
    return ops.broadcast(part, index_shape(index), [place for place, axis in enumerate(spans) if axis in axes])


@forwarding.on(ops.read)
def read_of_transpose(known: Knowledge, x: Value, index: Index) -> Value | None:
    """a.T[i, j] = a[j, i]"""
    view = x.made_by(ops.transpose)
    if view is None or len(index_shape(index)) > 1 or not known.is_intact(view[0]):
        return None
    return _read(known, view[0], tuple(index[view[1].index(axis)] for axis in range(x.ndim)))


@forwarding.on(ops.read)
def read_of_pack(known: Knowledge, x: Value, index: Index) -> Value | None:
    """pack(a, b)[1] = b"""
    packed = x.made_by(ops.pack)
    if packed is None or type(index[0]) is not int or not 0 <= index[0] < len(packed[0]):
        return None
    part = packed[0][index[0]]
    return _read(known, part, index[1:]) if known.is_intact(part) else None


@forwarding.on(ops.read)
def read_of_iota(known: Knowledge, x: Value, index: Index) -> Value | None:
    """arange(n)[i] = i"""
    return ir.as_value(index[0], ir.INDEX) if x.made_by(ops.iota) and not isinstance(index[0], Span) else None
