"""Evaluates a plan's expressions of one axis, or of none, at a few neighbouring positions at once."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from loopgrad import ir, ops
from loopgrad.codegen.llvm import scalars
from loopgrad.codegen.llvm.complex_terms import make_complex
from loopgrad.codegen.llvm.frames import Frame
from loopgrad.codegen.llvm.symbols import I8, I32, I64, mangled, vector
from loopgrad.codegen.llvm.terms import Term, llvm_type, part_type
from loopgrad.codegen.plan.arrays import (
    Applied,
    Gathered,
    Node,
    Ramp,
    Splat,
    Stored,
    contracted,
    direction,
    has_costly_offsets,
)
from loopgrad.codegen.plan.buffers import Buffer, Storage
from loopgrad.codegen.plan.indices import Int, minimum
from loopgrad.codegen.plan.kernels import Store
from loopgrad.codegen.plan.rounding import Rounding


class _Window(NamedTuple):
    """Neighbouring numbers in memory: where they start, the lane of each, and which exist if that is not sure."""

    address: Any
    lanes: list[int]
    mask: Any
    buffer: Buffer


class Lanes:
    """`width` positions from `index` on. If `active` is given, only that many exist, and at least one does."""

    def __init__(self, frame: Frame, width: int = 1, index: Int = 0, active: Int | None = None) -> None:
        self.frame, self.code = frame, frame.code
        self.width, self.index, self.active = width, index, active
        self._known: dict[Node, Any] = {}
        self._singles: dict[int, Lanes] = {}

    def evaluate(self, node: Node) -> Any:
        if node not in self._known:
            self._known[node] = self._evaluate(node)
        return self._known[node]

    def _evaluate(self, node: Node) -> Any:
        # LLVM can fail on a vector of one element, so a lone position is read and written as a scalar.
        if self.width > 1 and (not node.varies_along(0) or (self.active == 1 and isinstance(node, Stored | Gathered))):
            return self._single(0).evaluate(node).splat(self.width)
        if isinstance(node, Splat):
            return self.frame.value(node.scalar)
        if isinstance(node, Applied):
            operands = [self.evaluate(operand) for operand in node.operands]
            return scalars.apply(node.primitive.name, node.operands[0].dtype, node.dtype, operands, node.contract)
        if isinstance(node, Ramp):
            return self._ramp(node)
        assert isinstance(node, Stored | Gathered)
        if self.width > 1 and not direction(node):
            return self._lane_by_lane(node)
        return self._load(node)

    def _single(self, lane: int) -> Lanes:
        """One of the positions. A lane that does not exist repeats the last that does."""
        step = lane if self.active is None or lane == 0 else minimum(lane, self.active - 1)
        lane = step if isinstance(step, int) else lane
        if lane not in self._singles:
            self._singles[lane] = Lanes(self.frame, 1, self.index + step)
        return self._singles[lane]

    def _with_offsets(self, lane: int, node: Stored | Gathered) -> Lanes:
        """As `_single`, with a node's offsets. Those that take some work are computed for all the lanes together."""
        single = self._single(lane)
        if isinstance(node, Gathered) and node.offsets not in single._known:
            if has_costly_offsets(node):
                offsets = self.evaluate(node.offsets)
                if self.active is not None:
                    offsets = self.mask.select(offsets, offsets.shuffle([0] * self.width))
                single._known[node.offsets] = offsets.extract(lane)
            single.evaluate(node.offsets)
        return single

    def _lane_by_lane(self, node: Stored | Gathered) -> Any:
        whole = self.code.term(llvm_type(node.dtype, self.width), "poison")
        for lane in range(self.width):
            whole = whole.insert(lane, self._with_offsets(lane, node).evaluate(node))
        return whole

    def _numbers(self, lane: str) -> Any:
        return self.code.term(vector(lane, self.width), f"<{', '.join(f'{lane} {n}' for n in range(self.width))}>")

    def _ramp(self, ramp: Ramp) -> Any:
        stride = ramp.strides[0] if ramp.strides else 0
        first = self.frame.value(ramp.start + self.index * stride)
        if self.width == 1:
            return first
        return first.splat(self.width) + self.frame.value(stride).splat(self.width) * self._numbers(I64)

    def _located(self, node: Stored | Gathered) -> tuple[Any, Buffer]:
        """The address of the first of the positions."""
        view = node if isinstance(node, Stored) else node.base
        shift = self.frame.value(self.index * view.strides[0] if view.strides else 0)
        if isinstance(node, Gathered):
            shift = shift.apply("add nsw", (self if self.width == 1 else self._single(0)).evaluate(node.offsets))
        return self.frame.value(view) + shift, view.buffer

    @cached_property
    def mask(self) -> Any:
        return self._numbers(I32) < self.frame.value(self.active).to(I32).splat(self.width)

    def _window(self, node: Stored | Gathered) -> _Window:
        address, buffer = self._located(node)
        count, is_reversed = self.active if isinstance(self.active, int) else self.width, direction(node) < 0
        lanes = list(range(count))[:: -1 if is_reversed else 1]
        address = address - (count - 1) if is_reversed else address
        if node.dtype.kind == "c":
            address, lanes = address.to(f"{part_type(node.dtype)}*"), [lane for lane in lanes for _ in range(2)]
        mask = None if isinstance(self.active, int | None) else _shuffled(self.mask, lanes)
        return _Window(address, lanes, mask, buffer)

    def _load(self, node: Stored | Gathered) -> Any:
        if self.width == 1:
            loaded = self.frame.load(*self._located(node))
            return loaded != 0 if node.dtype == ir.BOOL else loaded
        address, lanes, mask, buffer = self._window(node)
        if mask is None:
            loaded = address.load(len(lanes), facts=self.frame.facts_of(buffer))
        else:
            # Ones keep the idle lanes off the slow paths of division and logarithms.
            name = f"llvm.masked.load.{mangled(vector(address.element, len(lanes)))}.p0"
            loaded = self.code.call(name, address, mask, 1)
        order = [lanes.index(min(lane, max(lanes))) for lane in range(self.width)]
        if node.dtype.kind == "c":
            return make_complex(loaded.shuffle(order), loaded.shuffle([place + 1 for place in order]))
        return _shuffled(loaded != 0 if node.dtype == ir.BOOL else loaded, order)

    def store(self, target: Stored | Gathered, term: Term) -> None:
        """With more than one lane, the positions are neighbours in the target."""
        if self.active == 1:
            return self._single(0).store(target, term.extract(0))
        term = term.to(I8) if target.dtype == ir.BOOL else term
        if self.width == 1:
            address, buffer = self._located(target)
            return self.frame.store(address, term, buffer)
        address, lanes, mask, buffer = self._window(target)
        if target.dtype.kind == "c":
            term = term.real.shuffle([lane + place % 2 * self.width for place, lane in enumerate(lanes)], term.imag)
        else:
            term = _shuffled(term, lanes)
        if mask is not None:
            return self.code.call(f"llvm.masked.store.{mangled(term.type)}.p0", term, address, mask)
        # LLVM would turn a choice between a new value and the old one into a masked store, which some CPUs emulate.
        return address.store(term, facts=self.frame.facts_of(buffer), volatile=buffer.storage is not Storage.STACK)

    def term(self, store: Store) -> Any:
        """What a store writes or combines at these positions."""
        is_free = store.kind == "sum" and store.rounding is not Rounding.AS_WRITTEN
        return self.evaluate(contracted(store.source) if is_free else store.source)

    def write(self, store: Store, term: Term) -> None:
        if self.width > 1 and not direction(store.target):
            return self._write_lane_by_lane(store, term)
        if store.kind and not store.fresh:
            # A new node for the target, because an earlier store may just have written it.
            term = combine(store, self.evaluate(replace(store.target)), term)
        return self.store(store.target, term)

    def _write_lane_by_lane(self, store: Store, term: Term) -> None:
        """In order, since two lanes may go to one element."""
        is_masked = not isinstance(self.active, int | None)
        for lane in range(self.active if isinstance(self.active, int) else self.width):
            single = self._with_offsets(lane, store.target)
            with self.code.when(self.mask.extract(lane)) if is_masked and lane else nullcontext(), self.frame.nested():
                single.write(store, term.extract(lane))

    def run(self, stores: Iterable[Store]) -> None:
        for store, term in [(store, self.term(store)) for store in stores]:
            self.write(store, term)


def combine(store: Store, total: Term, term: Term) -> Any:
    """One step of a store's reduction. It fuses with a product only if the product too is allowed to."""
    assert store.kind is not None
    dtype = store.source.dtype
    return scalars.apply(ops.combiner(store.kind, dtype).name, dtype, dtype, [total, term], contract=True)


def _shuffled(term: Term, order: list[int]) -> Any:
    return term if order == list(range(term.width)) else term.shuffle(order)
