"""Writes a launch as a kernel, through the CPU's statement writer. Only memory and failure differ in a thread.

A kernel takes one array of words. It runs on as many `lanes` as the host chooses, which take the threads in turn.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from loopgrad import ir
from loopgrad.codegen.cpu import slots
from loopgrad.codegen.cpu.functions import Function
from loopgrad.codegen.cpu.program import LARGEST_EMBEDDED
from loopgrad.codegen.cpu.statements import write_block
from loopgrad.codegen.llvm.complex_terms import Complex, make_complex
from loopgrad.codegen.llvm.scalars import freestanding, tables
from loopgrad.codegen.llvm.symbols import F64, I32, I64, PTR, PURE, VOID, external, find
from loopgrad.codegen.llvm.symbols import Symbol as Routine
from loopgrad.codegen.llvm.terms import WORD, Code, Field, Record, Term, Variable
from loopgrad.codegen.llvm.writer import Module
from loopgrad.codegen.plan.buffers import Buffer, Storage
from loopgrad.codegen.plan.indices import Int, Symbol
from loopgrad.codegen.plan.scheduling.grids.statements import SUM_WORDS, Alias, Contended, Failure, Launch, Report
from loopgrad.codegen.plan.scheduling.grids.uses import Uses
from loopgrad.codegen.plan.scheduling.statements import PATIENCE
from loopgrad.codegen.plan.statements import Allocate, Free, Grow, Passed, Statement
from loopgrad.errors import UnsupportedError
from loopgrad.ops.special import PREFIX
from loopgrad.target import Target

# CUDA's bound on the parameters of a kernel.
MOST_WORDS = 512
# A launch's status is the least key of its failures. A key is a trip, and below it which failure, counted from 1.
FAILURE_BITS, ARENA_FULL, NO_FAILURE = 16, 0, 2**63 - 1
# An address in the arena is negative. It tells which of its family's buffers it is in, and then the byte.
IN_ARENA, BYTE_BITS = -(2**63), 48
# Where a CPU stands in for the device, its addresses differ in this bit, so that neither side can use the other's.
APART = 2**62
# A contended sum is the same in any order for up to about 2**CUT_BITS terms in one element.
CUT_BITS = 26


class Header(Record):
    """The first words of a launch. Then come the bytes of each family's buffers in the arena, and the arguments."""

    threads = Field()
    lanes = Field()
    is_rehearsal = Field()
    # The status, and after it the most bytes that a buffer of each family has needed.
    status = Field()
    # For each lane, the details of its lowest failure.
    details = Field()
    arena = Field()


class Signature:
    """Which word of a launch holds what."""

    def __init__(self, launch: Launch) -> None:
        self.launch, self.uses = launch, Uses(launch.body.statements)
        scratch = [each.scratch for each in launch.contended if each.scratch]
        free = [name for name in (*self.uses.free, *scratch) if name is not launch.number]
        self.buffers = [name for name in free if isinstance(name, Buffer) and not _is_embedded(name)]
        self.scalars = [Passed(name.dtype, (), name) for name in free if isinstance(name, Symbol)]
        self.first_buffer = Header.SIZE // WORD + len(launch.arenas)
        self.first_scalar = self.first_buffer + len(self.buffers)
        self.words = self.first_scalar + slots.count(self.scalars)
        self.written = [each.family in self.uses.written or each in scratch for each in self.buffers]
        # Those that have to be put back before the launch can be made again.
        changed, shared = self.uses.read & self.uses.written, [each.buffer for each in launch.contended]
        self.changed = [(x.family in changed and x not in shared) or x in launch.undone for x in self.buffers]
        self.detail_bytes = max((detail_places(each)[-1] for each in launch.failures), default=0)
        if self.words > MOST_WORDS:
            raise refusal(
                launch.op, f"this uses more than the {MOST_WORDS} numbers and arrays that a kernel can be given"
            )


def _is_embedded(buffer: Buffer) -> bool:
    return buffer.contents is not None and buffer.contents.nbytes <= LARGEST_EMBEDDED


def detail_places(failure: Failure) -> list[int]:
    """The byte at which each starts, and then that at which the last ends."""
    return [0, *itertools.accumulate(-(-count // WORD) * WORD for count in failure.details.values())]


def refusal(op: ir.Op | None, why: str) -> UnsupportedError:
    source = op.source if op else None
    return UnsupportedError(f'{source or "the graph"}: {why}.\nUse backend="native".')


class DeviceModule(Module):
    """It imports nothing but LLVM's intrinsics."""

    own_libm = staticmethod(freestanding.call)

    def require(self, name: str) -> Routine:
        if name in tables.CONTENTS:
            data = tables.CONTENTS[name]().tobytes()
            escaped = "\\" + data.hex("\\")
            self.declare(f'@{name} = internal constant [{len(data)} x i8] c"{escaped}", align 16')
            return find(name)
        if name.startswith(PREFIX):
            raise freestanding.MissingError(PREFIX + name.removeprefix(PREFIX).partition(".")[0])
        return super().require(name)


def kernel_name(position: int) -> str:
    return f"kernel_{position}"


def write_kernels(signatures: Sequence[Signature], target: Target) -> Module:
    """For a target that is no GPU, a kernel is a function of its words' address and of one lane."""
    module = DeviceModule(target=target)
    for position, signature in enumerate(signatures):
        name, thread = kernel_name(position), Thread(module, signature)
        write_block(thread, signature.launch.body)
        thread.finish()
        if thread.is_gpu:
            words = f"[{signature.words} x {I64}]"
            code = Code(module.function(name, f"ptx_kernel {VOID}", [words], exported=True))
            given = code.array(I64, signature.words)
            code.fn.do(f"store {words} {code.fn.params[0]}, {given}")
            block, block_size, within = (_register(code, each) for each in ("ctaid", "ntid", "tid"))
            lane = block * block_size + within
        else:
            code = Code(module.function(name, VOID, [PTR, I64], exported=True))
            given, lane = map(code.term, [PTR, I64], code.fn.params)
        header = Header.at(given)
        with code.when(lane < header.lanes):
            for number in code.range(lane, header.threads, header.lanes, plain=True):
                code.call_pointer(code.term(PTR, f"@{thread.code.fn.name}"), given, number, lane)
        code.fn.do(f"ret {VOID}")
    return module


def _register(code: Code, name: str) -> Any:
    return code.call(external(f"llvm.nvvm.read.ptx.sreg.{name}.x", I32, attributes=PURE)).cast("zext", I64)


class Thread(Function):
    """What a thread allocates lies in an arena, in which each word of it is beside the same word of its neighbours'."""

    moves_bytes = False

    def __init__(self, module: Module, signature: Signature) -> None:
        super().__init__(module, f"thread.{next(module.serials)}", [I64, I64], [], "alwaysinline")
        self.signature, self.launch, self.is_gpu = signature, signature.launch, module.target.system == "cuda"
        self.header, words, (number, self.lane) = Header.at(self.context), self.context.to(f"{I64}*"), self.params
        self.bind(self.launch.number, number)
        for position, buffer in enumerate(signature.buffers, signature.first_buffer):
            self.bind(buffer, self._global(words[position]))
        scalars = slots.Slots(self, words + signature.first_scalar)
        for scalar in signature.scalars:
            scalars.receive(scalar)
        # By address, which a loop that works in place hands to its carry as it is.
        self._contended = {self.value(each.buffer).text: each for each in self.launch.contended}
        # For each family: its place in the status, its first byte, the bytes of a buffer, and which are alive.
        self._arenas: dict[Buffer, tuple[int, Any, Any, Variable]] = {}
        start = self.code.constant(0)
        for position, (family, count) in enumerate(self.launch.arenas.items()):
            capacity = words[Header.SIZE // WORD + position]
            self._arenas[family] = 1 + position, start, capacity, self.code.variable(0)
            start = start + capacity * count
        named = (name for name in signature.uses.mentioned if isinstance(name, Buffer))
        self._mixed = {x.family for x in named if x not in signature.uses.defined or x.storage is Storage.STACK}

    def _global(self, word: Term) -> Any:
        if not self.is_gpu:
            return (word ^ APART).to(PTR)
        address = self.code.emit("ptr addrspace(1)", f"inttoptr {word} to ptr addrspace(1)")
        return self.code.emit(PTR, f"addrspacecast {address} to ptr")

    def atomically(self, operation: str, address: Any, operand: Term) -> Any:
        scope = 'syncscope("device") ' * self.is_gpu
        return self.code.emit(operand.type, f"atomicrmw {operation} {address}, {operand} {scope}monotonic")

    def takes_over(self, statement: Statement) -> bool:
        match statement:
            case Allocate(buffer, count) if buffer.storage is not Storage.STACK:
                self._require_room(buffer.family, count)
                self.bind(buffer, self._allocated(buffer.family))
            case Grow(buffer, old, _, needed):
                # A stack that outlives the launch has its room already.
                if buffer.family in self._arenas:
                    self._require_room(buffer.family, needed)
                self.bind(buffer, self.value(old))
            case Free(buffer):
                if self.launch.arenas[buffer.family] > 1:
                    self._arenas[buffer.family][-1].value &= ~(1 << (self.value(buffer).to(I64) >> BYTE_BITS & 63))
            case Alias(result, buffer):
                self.bind(result, self.value(buffer))
            case Report(ok, position):
                with self._failing(~self.value(ok), 1 + position) as is_lowest, self.code.when(is_lowest):
                    self._tell(self.launch.failures[position])
            case _:
                return False
        return True

    def _allocated(self, family: Buffer) -> Any:
        _, start, capacity, alive = self._arenas[family]
        which = (~alive.value).intrinsic("cttz", True) if self.launch.arenas[family] > 1 else self.code.constant(0)
        alive.value |= 1 << which
        return (start + which * capacity + (which << BYTE_BITS) + IN_ARENA).to(PTR)

    def _require_room(self, family: Buffer, count: Int) -> None:
        position, _, capacity, _ = self._arenas[family]
        needed = self.value(count)
        if count != 0:
            with self._failing(needed > capacity, ARENA_FULL):
                self.atomically("max", self._status() + position, needed)

    def _status(self) -> Any:
        return self._global(self.header.status).to(f"{I64}*")

    def _key(self) -> Any:
        trip = self.launch.trip
        return self.value(trip if trip and self.knows(trip) else self.launch.number) << FAILURE_BITS

    @contextmanager
    def _failing(self, condition: Term, failure: int) -> Iterator[Any]:
        """The thread ends if the condition holds. What is inside is told whether no lower trip has failed yet."""
        with self.code.when(condition, rarely=True), self.nested():
            key = self._key() + failure
            yield self.atomically("min", self._status(), key) > key
            self.code.ret()

    def _tell(self, failure: Failure) -> None:
        record = self._global(self.header.details) + self.lane * self.signature.detail_bytes
        for (name, count), place in zip(failure.details.items(), detail_places(failure), strict=False):
            if isinstance(name, Buffer):
                self.code.call("llvm.memcpy.p0.p0.i64", record + place, self.value(name), count, False)
            else:
                slots.Slots(self, record + place).send(Passed(name.dtype, (), name))

    def spend(self, cycles: Int, poll: bool = False) -> None:
        """A trip that would never end must not hide an earlier one's error."""
        self._budget.value = left = self._budget.value - self.value(cycles)
        with self.code.when(left <= 0, rarely=True):
            self._budget.value = PATIENCE
            self.code.return_if(self.code.emit(I64, f"load volatile {I64}, {self._status()}, align 8") < self._key())

    def _physical(self, address: Any, buffer: Buffer) -> Any:
        if buffer.family not in self._arenas:
            return address
        number = address.to(I64)
        byte = number & (1 << BYTE_BITS) - 1
        within = 0 if address.element in (I64, F64) else byte & WORD - 1
        offset = (byte - within) * self.header.lanes + within + self.lane * WORD
        found = (self._global(self.header.arena) + offset).to(address.type)
        return (number < 0).select(found, address) if buffer.family in self._mixed else found

    def load(self, address: Any, buffer: Buffer) -> Any:
        zero = self.code.constant(0, address.element)
        if self.value(buffer).text in self._contended:
            # Whatever is then added to it, and stored, is this thread's term.
            return zero
        if isinstance(zero, Complex) and buffer.family in self._arenas:
            return make_complex(*(self.load(address.to(f"{zero.part}*") + part, buffer) for part in range(2)))
        return super().load(self._physical(address, buffer), buffer)

    def store(self, address: Any, term: Term, buffer: Buffer) -> None:
        shared = self._contended.get(self.value(buffer).text)
        if isinstance(term, Complex) and (shared.sums if shared else buffer.family in self._arenas):
            for position, part in enumerate((term.real, term.imag)):
                self.store(address.to(f"{term.part}*") + position, part, buffer)
        elif shared:
            self._meet(shared, address, term)
        else:
            super().store(self._physical(address, buffer), term, buffer)

    def _meet(self, shared: Contended, address: Any, term: Term) -> None:
        code, is_rehearsal = self.code, self.header.is_rehearsal != 0
        if shared.scratch is None:
            with code.when(~is_rehearsal):
                self.atomically("add", address, term)
            return
        itemsize = (address.like(None) + 1).to(I64)
        element = (address.to(I64) - self.value(shared.buffer).to(I64)).apply("udiv", itemsize)
        scratch = self.value(shared.scratch).to(f"{I64}*") + element * (SUM_WORDS if shared.sums else 1)
        mark = abs(term.to(F64)).bits() if shared.sums else self.value(self.launch.number)
        for rehearses in code.either(is_rehearsal):
            if rehearses:
                with code.when(mark > scratch.load()):
                    self.atomically("max", scratch, mark)
            elif shared.sums:
                self._add_exactly(scratch, term.to(F64))
            else:
                with code.when(scratch.load() == mark):
                    address.store(term)

    def _add_exactly(self, scratch: Any, term: Term) -> None:
        """Cut to multiples of a unit that the largest term sets, terms add up with no rounding, and so in any order.

        (Demmel and Nguyen, "Fast reproducible floating-point summation", 2013.) The very largest add up as they are.
        """
        exponent = scratch.load() >> 52
        is_cut = exponent < 2046 - CUT_BITS
        for word, above in ((1, CUT_BITS), (2, 2 * CUT_BITS - 53)):
            rounder = ((exponent + above).max(1) << 52 | 1 << 51).cast("bitcast", F64)
            part = is_cut.select(term + rounder - rounder, term)
            with self.code.when(part != 0):
                self.atomically("fadd", scratch + word, part)
            term = is_cut.select(term - part, 0)
