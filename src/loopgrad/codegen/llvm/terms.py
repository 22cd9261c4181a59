"""The notation in which all LLVM is written: Python's operators on a `Term` write instructions, and fold indices.

Integers are signed, a Python number takes its partner's type, and a pointer of type `T*` is indexed and offset in
elements. A routine's Python body runs once, so Python's own loops unroll; `Code` has the loops and branches that stay.
"""

from __future__ import annotations

import functools
import operator
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np

from loopgrad.codegen.llvm.symbols import (
    BIT,
    F32,
    F64,
    I8,
    I32,
    I64,
    PTR,
    VOID,
    Symbol,
    find,
    lanes,
    mangled,
    pair,
    register,
    spelled,
    vector,
)
from loopgrad.codegen.llvm.writer import Function

FLOATS: dict[str, np.dtype] = {"half": np.dtype("f2"), F32: np.dtype("f4"), F64: np.dtype("f8")}
# A vector of complex numbers is a vector of real parts and one of imaginary parts.
COMPLEX_PARTS = {pair(part): part for lane in (F32, F64) for part in (vector(lane, 2**n) for n in range(5))}
WORD = 8
_FOLDS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}


@functools.cache
def llvm_type(dtype: np.dtype, width: int = 1) -> str:
    """How a dtype is held in registers. A bool is `i1`, and a complex number is a pair."""
    if dtype.kind == "c":
        return pair(vector(part_type(dtype), width))
    if dtype.kind == "f":
        return vector(next(type_ for type_, each in FLOATS.items() if each == dtype), width)
    return vector(BIT if dtype.kind == "b" else f"i{8 * dtype.itemsize}", width)


def part_type(dtype: np.dtype) -> str:
    """Of a complex dtype's real part."""
    return llvm_type(np.finfo(dtype).dtype)


def element_type(dtype: np.dtype) -> str:
    """How a dtype is held in memory."""
    return I8 if dtype.kind == "b" else llvm_type(dtype)


def bit_count(lane: str) -> int:
    return 8 * FLOATS[lane].itemsize if lane in FLOATS else 8 * WORD if spelled(lane) == PTR else int(lane[1:])


def _rounded(number: float, lane: str) -> float:
    with np.errstate(all="ignore"):
        return FLOATS[lane].type(number)


def literal(number: Any, type_: str) -> str:
    width, lane = lanes(type_)
    if width > 1:
        return f"splat ({lane} {literal(number, lane)})"
    if part := COMPLEX_PARTS.get(lane):
        return f"{{{part} {literal(number.real, part)}, {part} {literal(number.imag, part)}}}"
    if lane in FLOATS:
        return "0x" + struct.pack(">d", number if lane == F64 else _rounded(number, lane)).hex()
    if lane == BIT:
        return "true" if number else "false"
    if spelled(lane) == PTR:
        return "null"
    half = 1 << bit_count(lane) - 1
    return str((int(number) + half) % (2 * half) - half)


def _arithmetic(integer: str, floating: str = "") -> tuple[Callable[[Term, Any], Any], Callable[[Term, Any], Any]]:
    def forward(left: Term, right: Any) -> Any:
        return left.apply(floating if left.is_float else integer, right)

    return forward, lambda right, left: forward(right.like(left), right)


def _comparison(integer: str, floating: str) -> Callable[[Term, Any], Any]:
    return lambda left, right: left.compare(floating if left.is_float else integer, right)


class Term:
    # The subclass for each type that has one of its own.
    kinds: ClassVar[dict[str, type[Term]]] = {}

    def __init__(self, code: Code, type_: str, text: str) -> None:
        self.code, self.type, self.text = code, type_, text
        self.width, self.lane = lanes(type_)
        self.is_float = self.lane in FLOATS or type_ in COMPLEX_PARTS

    def __str__(self) -> str:
        return f"{spelled(self.type)} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("a term has no truth value while its code is written")

    def like(self, number: Any) -> Any:
        return self.code.constant(number, self.type)

    def apply(self, opcode: str, other: Any) -> Any:
        other = self.like(other)
        folded = self._folded(opcode.removesuffix(" nsw"), other) if self.type == I64 else None
        return self.code.emit(self.type, f"{opcode} {self}, {other.text}") if folded is None else folded

    @property
    def known(self) -> int | None:
        """The value of an integer constant."""
        return int(self.text) if self.text.removeprefix("-").isdecimal() else None

    def _folded(self, opcode: str, other: Term) -> Any:
        if opcode not in _FOLDS:
            return None
        a, b, neutral = self.known, other.known, int(opcode == "mul")
        if a is not None and b is not None:
            return self.like(_FOLDS[opcode](a, b))
        if opcode == "mul" and 0 in (a, b):
            return self.like(0)
        return self if b == neutral else other if a == neutral and opcode != "sub" else None

    def compare(self, predicate: str, other: Any) -> Any:
        opcode = "fcmp" if self.is_float else "icmp"
        return self.code.emit(vector(BIT, self.width), f"{opcode} {predicate} {self}, {self.like(other).text}")

    def intrinsic(self, family: str, *others: Any) -> Any:
        return self.code.call(f"llvm.{family}.{mangled(self.type)}", self, *others)

    def cast(self, opcode: str, lane: str) -> Any:
        target = vector(lane, self.width)
        return self.code.emit(target, f"{opcode} {self} to {spelled(target)}")

    def to(self, lane: str) -> Any:
        """The same number in another type, or the same address as a pointer to something else."""
        if spelled(lane) == spelled(self.lane):
            return self.code.term(vector(lane, self.width), self.text)
        if PTR in (spelled(lane), spelled(self.lane)):
            return self.cast("inttoptr" if spelled(lane) == PTR else "ptrtoint", lane)
        wider = bit_count(lane) > bit_count(self.lane)
        if self.is_float:
            return self.cast("fptosi" if lane not in FLOATS else "fpext" if wider else "fptrunc", lane)
        if self.lane == BIT:
            return self.cast("uitofp" if lane in FLOATS else "zext", lane)
        return self.cast("sitofp" if lane in FLOATS else "sext" if wider else "trunc", lane)

    @property
    def real(self) -> Any:
        return self

    @property
    def imag(self) -> Any:
        return self.like(0)

    def conj(self) -> Any:
        return self

    def bits(self) -> Any:
        return self.cast("bitcast", f"i{bit_count(self.lane)}")

    def select(self, then: Any, otherwise: Any) -> Any:
        model = then if isinstance(then, Term) else otherwise
        return model.chosen(self, model.like(then), model.like(otherwise))

    def chosen(self, condition: Term, then: Term, otherwise: Term) -> Any:
        """One of two terms of this one's type."""
        return self.code.emit(self.type, f"select {condition}, {then}, {otherwise}")

    def splat(self, width: int) -> Any:
        if width == 1:
            return self
        wide = vector(self.type, width)
        if not self.text.startswith(("%", "@")):
            return self.code.term(wide, f"splat ({self})")
        return self.code.emit(wide, f"insertelement {wide} poison, {self}, i64 0").shuffle([0] * width)

    def shuffle(self, order: Sequence[int], other: Term | None = None) -> Any:
        mask = f"{vector(I32, len(order))} <{', '.join(f'i32 {position}' for position in order)}>"
        second = self if other is None else other
        return self.code.emit(vector(self.lane, len(order)), f"shufflevector {self}, {second}, {mask}")

    def extract(self, position: int) -> Any:
        return self if self.width == 1 else self.code.emit(self.lane, f"extractelement {self}, i64 {position}")

    def insert(self, position: int, lane: Term) -> Any:
        return lane if self.width == 1 else self.code.emit(self.type, f"insertelement {self}, {lane}, i64 {position}")

    def min(self, other: Any) -> Any:
        return (self < other).select(self, other)

    def max(self, other: Any) -> Any:
        return (self > other).select(self, other)

    def __neg__(self) -> Any:
        return self.code.emit(self.type, f"fneg {self}") if self.is_float else 0 - self

    def __abs__(self) -> Any:
        return self.intrinsic("fabs") if self.is_float else self.intrinsic("abs", False)

    def __invert__(self) -> Any:
        return self ^ -1

    __add__, __radd__ = _arithmetic("add", "fadd")
    __sub__, __rsub__ = _arithmetic("sub", "fsub")
    __mul__, __rmul__ = _arithmetic("mul", "fmul")
    __truediv__, __rtruediv__ = _arithmetic("", "fdiv")
    __floordiv__, __rfloordiv__ = _arithmetic("sdiv")
    __mod__, __rmod__ = _arithmetic("srem", "frem")
    __and__, __rand__ = _arithmetic("and")
    __or__, __ror__ = _arithmetic("or")
    __xor__, __rxor__ = _arithmetic("xor")
    __lshift__, __rlshift__ = _arithmetic("shl")
    __rshift__, __rrshift__ = _arithmetic("ashr")
    __lt__, __le__ = _comparison("slt", "olt"), _comparison("sle", "ole")
    __gt__, __ge__ = _comparison("sgt", "ogt"), _comparison("sge", "oge")
    __eq__, __ne__ = _comparison("eq", "oeq"), _comparison("ne", "une")


class Pointer(Term):
    """A plain `ptr` is offset in bytes."""

    @property
    def element(self) -> str:
        return I8 if self.type == PTR else self.type[:-1]

    def __add__(self, offset: Any) -> Any:
        step = self.code.constant(offset, I64)
        if step.known == 0:
            return self
        return self.code.emit(self.type, f"getelementptr {spelled(self.element)}, {self}, {step}")

    def __sub__(self, offset: Any) -> Any:
        return self + -offset

    def __getitem__(self, position: Any) -> Any:
        return (self + position).load()

    def __setitem__(self, position: Any, item: Any) -> None:
        (self + position).store(item)

    @property
    def _alignment(self) -> int:
        return max(bit_count(lanes(COMPLEX_PARTS.get(self.element, self.element))[1]) // 8, 1)

    def load(self, width: int = 1, atomic: bool = False, facts: str = "") -> Any:
        """`facts` is metadata, such as `, !range !1`."""
        type_ = vector(self.element, width)
        prefix, suffix = ("atomic ", " acquire") if atomic else ("", "")
        return self.code.emit(type_, f"load {prefix}{spelled(type_)}, {self}{suffix}, align {self._alignment}{facts}")

    def store(self, item: Any, atomic: bool = False, facts: str = "", volatile: bool = False) -> None:
        prefix, suffix = ("atomic ", " release") if atomic else ("volatile " * volatile, "")
        given = self.code.constant(item, self.element)
        self.code.fn.do(f"store {prefix}{given}, {self}{suffix}, align {self._alignment}{facts}")

    def modify(self, operation: str, operand: Any) -> Any:
        """An atomic `add`, `xchg`, `min` and so on. It gives what was there before."""
        given = self.code.constant(operand, self.element)
        return self.code.emit(self.element, f"atomicrmw {operation} {self}, {given} seq_cst")

    def swap_if(self, expected: Any, replacement: Any) -> Any:
        """An atomic compare and swap. It gives whether it was made."""
        old, new = (self.code.constant(each, self.element) for each in (expected, replacement))
        outcome = self.code.fn.value(f"cmpxchg {self}, {old}, {new} seq_cst seq_cst")
        return self.code.emit(BIT, f"extractvalue {{{spelled(self.element)}, i1}} {outcome}, 1")


class Variable:
    """Something whose `value` can change."""

    def __init__(self, place: Pointer) -> None:
        self.place = place

    @property
    def value(self) -> Any:
        return self.place.load()

    @value.setter
    def value(self, item: Any) -> None:
        self.place.store(item)


class Field:
    """A word of a `Record`. With a `count`, it is so many, and reading it gives their address."""

    offset = 0

    def __init__(self, type_: str = I64, count: int | None = None, atomic: bool = False) -> None:
        self.type, self.count, self.atomic = type_, count, atomic

    def address(self, record: Record) -> Any:
        return (record.to(PTR) + self.offset).to(f"{self.type}*")

    def __get__(self, record: Record | None, owner: type) -> Any:
        if record is None:
            return self
        return self.address(record) if self.count else self.address(record).load(atomic=self.atomic)

    def __set__(self, record: Record, item: Any) -> None:
        self.address(record).store(item, self.atomic)


class Record(Pointer):
    """A pointer to a structure. A subclass `Name` lists its `Field`s, and a term of type `Name*` is one of it."""

    SIZE: ClassVar[int] = 0

    def __init_subclass__(cls) -> None:
        Term.kinds[f"{cls.__name__}*"] = cls
        for field in dict.fromkeys(each for each in vars(cls).values() if isinstance(each, Field)):
            field.offset = cls.SIZE
            cls.SIZE += WORD * (field.count or 1)

    @classmethod
    def at(cls, address: Term) -> Self:
        return address.to(f"{cls.__name__}*")


class Code:
    """The function that terms are written into."""

    def __init__(self, fn: Function) -> None:
        self.fn = fn
        self._exits: list[str] = []

    def term(self, type_: str, text: str) -> Any:
        kind = Term.kinds.get(type_, Pointer if spelled(type_) == PTR else Term)
        return kind(self, type_, text)

    def constant(self, number: Any, type_: str = I64) -> Any:
        """A term as it is, and a number, or `None` for a null pointer, in this type."""
        return number if isinstance(number, Term) else self.term(type_, literal(number, type_))

    def emit(self, type_: str, instruction: str) -> Any:
        return self.term(type_, self.fn.value(instruction))

    def table(self, array: np.ndarray, element: str) -> Any:
        return self.term(f"{element}*", self.fn.module.constant(array))

    def string(self, text: str) -> Any:
        return self.table(np.frombuffer(text.encode() + b"\0", np.uint8), I8)

    def address(self, name: str, type_: str = PTR) -> Any:
        self.fn.module.require(name)
        return self.term(type_, f"@{name}")

    def call(self, name: str, *args: Any) -> Any:
        symbol = find(name)
        fixed = [self.constant(arg, type_).text for arg, type_ in zip(args, symbol.params, strict=False)]
        return self.term(symbol.returns or VOID, self.fn.call(name, *fixed, *args[len(fixed) :]))

    def call_pointer(self, function: Term, *args: Term) -> Any:
        """Call a function that gives a status."""
        return self.emit(I32, f"call i32 {function.text}({', '.join(map(str, args))})")

    def array(self, element: str, count: int = 1, align: int = WORD) -> Any:
        """Memory on the stack."""
        return self.term(f"{element}*", self.fn.alloca(spelled(element), count, align))

    def variable(self, first: Any, type_: str = I64) -> Variable:
        first = self.constant(first, type_)
        variable = Variable(self.array(first.type))
        variable.value = first
        return variable

    def ret(self, result: Any = None) -> None:
        """Leave the function. With no result, one that has a type gives zero or null."""
        given = VOID if self.fn.returns == VOID else self.constant(0 if result is None else result, self.fn.returns)
        self.fn.do(f"ret {given}")
        self.fn.start(self.fn.label("gone"))

    def _continue_at(self, target: str, label: str) -> None:
        self.fn.do(f"br label %{target}")
        self.fn.start(label)

    def continue_if(self, condition: Term, otherwise: str, usually: bool | None = None) -> None:
        """Go to the label `otherwise` unless the condition holds, which it may be said `usually` to do, or not to."""
        then, weights = self.fn.label("then"), ""
        if usually is not None:
            odds = f"i32 {2**20}, i32 1" if usually else f"i32 1, i32 {2**20}"
            weights = ", !prof " + self.fn.module.metadata(f'!{{!"branch_weights", {odds}}}')
        self.fn.do(f"br {condition}, label %{then}, label %{otherwise}{weights}")
        self.fn.start(then)

    @contextmanager
    def when(self, condition: Term, rarely: bool = False) -> Iterator[None]:
        after = self.fn.label("after")
        self.continue_if(condition, after, False if rarely else None)
        yield
        self._continue_at(after, after)

    def either(self, condition: Term) -> Iterator[bool]:
        """A branch with two sides, written as a `for` statement over `True` and then `False`."""
        otherwise, after = self.fn.label("else"), self.fn.label("after")
        self.continue_if(condition, otherwise)
        yield True
        self._continue_at(after, otherwise)
        yield False
        self._continue_at(after, after)

    def return_if(self, condition: Term, result: Any = None) -> None:
        with self.when(condition):
            self.ret(result)

    @contextmanager
    def loop(self, plain: bool = False, unroll: bool = False) -> Iterator[None]:
        """Repeats until a `break_if`. LLVM does not vectorise a `plain` loop, and unrolls it only if it may."""
        head, after = self.fn.label("loop"), self.fn.label("done")
        self._continue_at(head, head)
        self._exits.append(after)
        yield
        self._exits.pop()
        hints = '!{!"llvm.loop.isvectorized", i32 1}' + ("" if unroll else ', !{!"llvm.loop.unroll.disable"}')
        note = f", !llvm.loop {self.fn.module.metadata(f'distinct !{{!self, {hints}}}')}" if plain else ""
        self._continue_at(head + note, after)

    def break_if(self, condition: Term) -> None:
        self.break_unless(~condition)

    def break_unless(self, condition: Term) -> None:
        self.continue_if(condition, self._exits[-1])

    def range(self, start: Any, stop: Any, step: Any = 1, plain: bool = False, unroll: bool = False) -> Iterator[Any]:
        """A counted loop, written as a `for` statement. Only a constant step may be negative."""
        counter = self.variable(start)
        with self.loop(plain, unroll):
            index = counter.value
            self.break_unless(index > stop if isinstance(step, int) and step < 0 else index < stop)
            yield index
            counter.value = index.apply("add nsw", step)

    def chain(self, first: Record, link: Field) -> Iterator[Any]:
        """A loop over a linked list, whose body may unlink the record that it is given."""
        cursor = self.variable(first)
        with self.loop():
            record = cursor.value
            self.break_if(is_null(record))
            cursor.value = link.address(record).load()
            yield record


def is_null(pointer: Term) -> Any:
    return pointer.compare("eq", None)


def routine(
    returns: str, *params: str, library: str | None = None, attributes: str = "nounwind", name: str | None = None
) -> Callable[[Callable[..., Any]], str]:
    """Register `body(code, *parameters) -> result` as a routine. The decorated name becomes its symbol's."""

    def define(body: Callable[..., Any]) -> str:
        def write(fn: Function) -> None:
            code = Code(fn)
            code.ret(body(code, *map(code.term, params, fn.params)))
            fn.do("unreachable")

        return register(Symbol(name or body.__name__, returns, params, attributes, write=write, library=library))

    return define
