"""Evaluates expressions of one axis, or of none, at a few neighbouring positions at once."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from loopgrad import ir
from loopgrad.codegen.cpu.arrays import Applied, Gathered, Node, Ramp, Splat, Stored, element_type
from loopgrad.codegen.cpu.code import Int
from loopgrad.codegen.cpu.memory import Memory, Storage
from loopgrad.codegen.llvm import scalars
from loopgrad.codegen.llvm.symbols import mangled


class Lanes:
    """`width` positions from `index` on. If `active` is given, only that many exist, and at least one does."""

    def __init__(self, memory: Memory, width: int = 1, index: Int = 0, active: Int | None = None) -> None:
        self.memory, self.code = memory, memory.code
        self.width, self.index, self.active = width, index, active
        self.known: dict[Node, str] = {}
        self._singles: dict[int, Lanes] = {}
        self._mask: str | None = None

    def type(self, dtype: np.dtype) -> str:
        return scalars.llvm_type(dtype, self.width)

    def evaluate(self, node: Node) -> str:
        if node not in self.known:
            self.known[node] = self.code.typed(self.type(node.dtype), self._evaluate(node))
        return self.known[node]

    def _evaluate(self, node: Node) -> str:
        # LLVM can fail on a vector of one element, so a lone position is read and written as a scalar.
        if self.width > 1 and (not node.varies_along(0) or (self.active == 1 and isinstance(node, Stored | Gathered))):
            return self._broadcast(self._single(0).evaluate(node), node.dtype)
        if isinstance(node, Splat):
            return node.operand
        if isinstance(node, Applied):
            operands = [self.evaluate(operand) for operand in node.operands]
            dtypes = [operand.dtype for operand in node.operands]
            return scalars.emit(self.code.fn, node.name, dtypes, node.dtype, operands, self.width, node.contract)
        if isinstance(node, Ramp):
            return self._ramp(node)
        assert isinstance(node, Stored | Gathered)
        if self.width > 1 and not is_unit_stride(node):
            return self._lane_by_lane(node)
        return self._load(self._located(node))

    def _single(self, lane: int) -> Lanes:
        """One of the positions. A lane that does not exist repeats the last that does."""
        if isinstance(self.active, int):
            lane = min(lane, self.active - 1)
        if lane not in self._singles:
            code = self.code
            step = code.min(lane, code.sub(self.active, 1)) if lane and isinstance(self.active, str) else lane
            self._singles[lane] = Lanes(self.memory, 1, code.add(self.index, step))
        return self._singles[lane]

    def _broadcast(self, operand: Int, dtype: np.dtype) -> str:
        vector, fn = self.type(dtype), self.code.fn
        first = fn.value(f"insertelement {vector} poison, {scalars.llvm_type(dtype)} {operand}, i64 0")
        return fn.value(f"shufflevector {vector} {first}, {vector} poison, <{self.width} x i32> zeroinitializer")

    def _lane_by_lane(self, node: Node) -> str:
        vector, element = "poison", scalars.llvm_type(node.dtype)
        for lane in range(self.width):
            single = self._single(lane).evaluate(node)
            vector = self.code.fn.value(
                f"insertelement {self.type(node.dtype)} {vector}, {element} {single}, i64 {lane}"
            )
        return vector

    def _numbers(self, element: str) -> str:
        return f"<{', '.join(f'{element} {lane}' for lane in range(self.width))}>"

    def _ramp(self, ramp: Ramp) -> str:
        code, stride = self.code, ramp.strides[0] if ramp.strides else 0
        first = code.add(ramp.start, code.mul(self.index, stride))
        if self.width == 1:
            return str(first)
        vector = self.type(ir.INDEX)
        steps = code.fn.value(f"mul {vector} {self._broadcast(stride, ir.INDEX)}, {self._numbers('i64')}")
        return code.fn.value(f"add {vector} {self._broadcast(first, ir.INDEX)}, {steps}")

    def _located(self, node: Stored | Gathered) -> Stored:
        """The view that starts at the first of the positions."""
        view = node if isinstance(node, Stored) else node.base
        shift = self.code.mul(self.index, view.strides[0] if view.strides else 0)
        if isinstance(node, Gathered):
            shift = self.code.add(shift, (self if self.width == 1 else self._single(0)).evaluate(node.offsets))
        return replace(view, pointer=self.code.offset(view.pointer, element_type(view.dtype), shift))

    @property
    def mask(self) -> str:
        if self._mask is None:
            assert self.active is not None
            active = self.code.fn.value(f"trunc i64 {self.active} to i32")
            limits = self._broadcast(active, np.dtype(np.int32))
            self._mask = self.code.fn.value(f"icmp slt <{self.width} x i32> {self._numbers('i32')}, {limits}")
        return self._mask

    def masked(self, node: Node, filler: Splat) -> Node:
        """The expression where the positions exist, and the filler where they do not."""
        if self.active is None:
            return node
        return Applied(node.dtype, "select", (self.given(self.mask, ir.BOOL), node, filler))

    def given(self, operand: str, dtype: np.dtype) -> Node:
        """A node that stands for a vector which is already in a register."""
        node = Ramp(dtype, 0, (1,))
        self.known[node] = operand
        return node

    def _in_memory(self, dtype: np.dtype, count: int | None = None) -> str:
        return element_type(dtype) if self.width == 1 else f"<{count or self.width} x {element_type(dtype)}>"

    def _resized(self, operand: str, dtype: np.dtype, before: int, after: int) -> str:
        vector = self._in_memory(dtype, before)
        order = ", ".join(f"i32 {min(lane, before - 1)}" for lane in range(after))
        return self.code.fn.value(f"shufflevector {vector} {operand}, {vector} poison, <{after} x i32> <{order}>")

    def _suffix(self, view: Stored) -> str:
        return f", align {view.dtype.alignment}{self.memory.access(view.block)}"

    def _load(self, view: Stored) -> str:
        fn, dtype, vector = self.code.fn, view.dtype, self._in_memory(view.dtype)
        if self.active is None:
            loaded = fn.value(f"load {vector}, ptr {view.pointer}{self._suffix(view)}")
        elif isinstance(self.active, int):
            short = fn.value(f"load {self._in_memory(dtype, self.active)}, ptr {view.pointer}{self._suffix(view)}")
            loaded = self._resized(short, dtype, self.active, self.width)
        else:
            # Ones keep the idle lanes off the slow paths of division and logarithms.
            stored_as = np.dtype(np.int8) if dtype == ir.BOOL else dtype
            ones = scalars.literal(stored_as.type(1), stored_as, self.width)
            loaded = fn.call(f"llvm.masked.load.{mangled(vector)}.p0", view.pointer, self.mask, ones)
        return fn.value(f"icmp ne {vector} {loaded}, zeroinitializer") if dtype == ir.BOOL else loaded

    def store(self, target: Stored | Gathered, operand: str) -> None:
        """With more than one lane, the target has a stride of one."""
        if self.active == 1:
            first = self.code.fn.value(f"extractelement {self.type(target.dtype)} {operand}, i64 0")
            self._single(0).store(target, first)
            return
        view = self._located(target)
        fn, dtype, vector = self.code.fn, view.dtype, self._in_memory(view.dtype)
        if dtype == ir.BOOL:
            operand = fn.value(f"zext {self.type(dtype)} {operand} to {vector}")
        if isinstance(self.active, str):
            fn.call(f"llvm.masked.store.{mangled(vector)}.p0", operand, view.pointer, self.mask)
            return
        if self.active is not None:
            operand, vector = (
                self._resized(operand, dtype, self.width, self.active),
                self._in_memory(dtype, self.active),
            )
        # LLVM would turn a choice between a new value and the old one into a masked store, which some CPUs emulate.
        plain = "volatile " if self.width > 1 and view.block.storage is not Storage.STACK else ""
        fn.do(f"store {plain}{vector} {operand}, ptr {view.pointer}{self._suffix(view)}")

    def halves(self, operand: str, dtype: np.dtype) -> tuple[Lanes, Node, Node]:
        """Half as many lanes, and a vector's lower and upper half in them."""
        fn, vector, half = self.code.fn, self.type(dtype), self.width // 2
        narrow, parts = Lanes(self.memory, half), []
        for first in (0, half):
            order = ", ".join(f"i32 {first + lane}" for lane in range(half))
            shuffle = f"shufflevector {vector} {operand}, {vector} poison, <{half} x i32> <{order}>"
            part = fn.value(shuffle if half > 1 else f"extractelement {vector} {operand}, i64 {first}")
            parts.append(narrow.given(part, dtype))
        return narrow, parts[0], parts[1]


def is_unit_stride(node: Stored | Gathered, axis: int = 0) -> bool:
    if isinstance(node, Gathered):
        return node.base.strides[axis] == 1 and not node.offsets.varies_along(axis)
    return node.strides[axis] == 1
