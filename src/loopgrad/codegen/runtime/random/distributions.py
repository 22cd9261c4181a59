"""Fills an array with draws. NumPy's library exports its distributions, each of which takes a `bitgen_t`."""

from __future__ import annotations

import ctypes
import functools
import importlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from loopgrad.codegen.llvm.complex_terms import from_libm
from loopgrad.codegen.llvm.symbols import F64, I32, I64, PTR, external, find
from loopgrad.codegen.llvm.terms import Code, Field, Pointer, Record, Term, llvm_type, routine
from loopgrad.codegen.runtime.random import ziggurats
from loopgrad.codegen.runtime.random.bits import INLINE, WORDS, outputs, right
from loopgrad.ops.random import ROUTINES
from loopgrad.ops.random.states import CORE, GAUSS, HAS_GAUSS, SIZES

# Room for a `binomial_t`, which has 17 words. The first says whether the others have been filled in.
BINOMIAL_WORDS = 32
MOST_IN_REGISTERS = 8


class Source(Record):
    """A `bitgen_t` that is its own state. A word that has been drawn already may be put back in it."""

    itself = Field(PTR)
    functions = Field(PTR, 4)
    state = Field(WORDS)
    is_put_back = Field()
    put_back = Field()


def _address(function: str) -> int:
    library = ctypes.CDLL(importlib.import_module("numpy.random._generator").__file__)
    return ctypes.cast(library[f"random_{function}"], ctypes.c_void_p).value or 0


def _types(codes: str) -> list[str]:
    return [llvm_type(np.dtype(code)) for code in codes]


# These take more than the parameters, or take them in another order.
_SIGNATURES = {"binomial": (F64, I64, PTR), "bounded": (I64, I64, I64, I32)}
_NUMPYS = {
    name: external(
        f"numpy.random.{each.function}",
        *_types(each.result),
        PTR,
        *_SIGNATURES.get(name, _types(each.params)),
        locate=functools.partial(_address, each.function),
    )
    for name, each in ROUTINES.items()
    if each.function
}


def _table_address(method: str) -> int:
    return ziggurats.rectangles(method).ctypes.data


_RECTANGLES = {
    name: external(f"lg_rectangles.{name}", None, read_only=True, locate=functools.partial(_table_address, name))
    for name in ziggurats.FIELDS
}


@functools.cache
def _callback(output: str) -> str:
    @routine(find(output).returns or "", "Source*", name=f"{output}.for_numpy")
    def callback(c: Code, source: Source) -> Any:
        if output.endswith(".word"):
            with c.when(source.is_put_back != 0, rarely=True):
                source.is_put_back = 0
                c.ret(source.put_back)
        return c.call(output, source.state)

    return callback


def _source(c: Code, bits: str, state: Pointer) -> Source:
    source = Source.at(c.array(I64, Source.SIZE // 8))
    source.itself, source.state, source.is_put_back = source, state, 0
    for k, output in enumerate(outputs(bits)):
        source.functions[k] = c.address(_callback(output))
    return source


@contextmanager
def _working_copy(c: Code, bits: str, state: Pointer, is_wanted: bool = True) -> Iterator[Pointer]:
    """A small state stays in registers only if NumPy never sees its address, and no draw might be stored over it."""
    length = CORE + SIZES[bits]
    if length > MOST_IN_REGISTERS or not is_wanted:
        yield state
        return
    copy = c.array(I64, length)
    _move(c, copy, state, length)
    yield copy
    _move(c, state, copy, length)


def _move(c: Code, target: Pointer, source: Pointer, length: int) -> None:
    """Each word passes through a register of its own, or LLVM would keep them all in a vector."""
    for k in range(length):
        target[k] = c.emit(I64, f'call i64 asm "", "=r,0"({source[k]}) nounwind memory(none)')


@functools.cache
def _ziggurat(bits: str, name: str) -> str:
    fields = ziggurats.FIELDS[name]

    @routine(F64, WORDS, I64, name=f"lg_{bits}.{name}.outside", attributes="nounwind noinline")
    def outside(c: Code, state: Pointer, word: Term) -> Any:
        source = _source(c, bits, state)
        source.is_put_back, source.put_back = 1, word
        return c.call(_NUMPYS[name], source)

    @routine(F64, WORDS, name=f"lg_{bits}.{name}", attributes=INLINE)
    def inside(c: Code, state: Pointer) -> Any:
        word = c.call(outputs(bits).word, state)
        rectangle = c.address(_RECTANGLES[name], WORDS) + 2 * (right(word, fields.layer) & ziggurats.LAYERS - 1)
        magnitude = right(word, fields.magnitude) & 2**fields.digits - 1
        with c.when(magnitude >= rectangle[1], rarely=True):
            with _working_copy(c, bits, state) as copy:
                found = c.call(outside, copy, word)
            c.ret(found)
        width = rectangle[0] if fields.sign is None else rectangle[0] | right(word, fields.sign) << 63
        return magnitude.to(F64) * width.cast("bitcast", F64)

    return inside


@functools.cache
def _polar_normal(bits: str) -> str:
    """Marsaglia and Bray's method, whose second number is kept for the next draw. NumPy does not export its own."""

    @routine(F64, WORDS, name=f"lg_{bits}.polar_normal")
    def polar_normal(c: Code, state: Pointer) -> Any:
        kept = (state + GAUSS).to(f"{F64}*")
        with c.when(state[HAS_GAUSS] != 0):
            second = kept[0]
            state[HAS_GAUSS], kept[0] = 0, 0.0
            c.ret(second)
        with c.loop(plain=True):
            x, y = (2.0 * c.call(outputs(bits).double, state) - 1.0 for _ in range(2))
            square = x * x + y * y
            with c.when((square < 1.0) & (square != 0.0)):
                stretch = (-2.0 * from_libm("log", square) / square).intrinsic("sqrt")
                state[HAS_GAUSS], kept[0] = 1, stretch * x
                c.ret(stretch * y)

    return polar_normal


def _our_own(bits: str, name: str) -> str | None:
    if name in ziggurats.FIELDS:
        return _ziggurat(bits, name)
    return {"random": outputs(bits).double, "random_raw": outputs(bits).raw, "polar_normal": _polar_normal(bits)}.get(
        name
    )


def fill(c: Code, bits: str, name: str, state: Pointer, count: Term, out: Pointer, params: Sequence[Term]) -> None:
    """Each parameter is a number, or the address of one for each draw."""
    own = _our_own(bits, name)
    with _working_copy(c, bits, state, bool(own) and count.known != 1) as copy:
        first = copy if own else _source(c, bits, copy)
        if name == "binomial":
            setup = c.array(I64, BINOMIAL_WORDS)
            setup[0] = 0
        for k in [0] if count.known == 1 else c.range(0, count, plain=True):
            args = [x[k] if isinstance(x, Pointer) else x for x in params]
            args = [*args[::-1], setup] if name == "binomial" else [0, *args, 0, 0] if name == "bounded" else args
            out[k] = c.call(own or _NUMPYS[name], first, *args)
