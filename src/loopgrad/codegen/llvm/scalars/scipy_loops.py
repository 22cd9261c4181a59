"""Calls the inner loops of SciPy's ufuncs, on one element at a time.

They all take their operands by address, so one convention serves every function, dtype and system.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from loopgrad import ir
from loopgrad.codegen.llvm.symbols import I64, PTR, PURE_APART, external
from loopgrad.codegen.llvm.terms import Code, Term, llvm_type, routine
from loopgrad.codegen.llvm.ufuncs import inner_loop
from loopgrad.ops.special import PREFIX, SciPyLoop, ufunc_named


@functools.cache
def _loop_and_data(name: str, chars: str) -> Any:
    return (ctypes.c_void_p * 2)(*inner_loop(ufunc_named(name), chars))


def _located(symbol: str) -> str:
    """A symbol names its loop by the dtypes, since cached code may meet a SciPy that lists them in another order."""
    name, chars = symbol.removeprefix(PREFIX).split(".")
    return external(symbol, None, read_only=True, locate=lambda: ctypes.addressof(_loop_and_data(name, chars)))


def define_all(symbols: Iterable[str]) -> None:
    """Define those of these symbols that are SciPy's loops, for code that another process compiled."""
    for symbol in symbols:
        if symbol.startswith(PREFIX):
            _located(symbol)


@functools.cache
def _routine(ufunc: np.ufunc, dtypes: tuple[np.dtype, ...]) -> str:
    """It gives all the results, so that LLVM shares one call among them."""
    symbol = _located(f"{PREFIX}{ufunc.__name__}.{''.join(dtype.char for dtype in dtypes)}")
    types = list(map(llvm_type, dtypes))
    returned = f"[{ufunc.nout} x {types[-1]}]"

    @routine(returned, *types[: ufunc.nin], name=f"{symbol}.once", attributes=PURE_APART.replace("speculatable ", ""))
    def once(c: Code, *operands: Term) -> Any:
        results, places, steps = c.array(types[-1], ufunc.nout), c.array(PTR, ufunc.nargs), c.array(I64, ufunc.nargs)
        for k in range(ufunc.nargs):
            places[k] = c.variable(operands[k]).place if k < ufunc.nin else results + (k - ufunc.nin)
            steps[k] = 0
        found = c.address(symbol, "ptr*")
        c.fn.do(f"call void {found[0].text}({places}, {c.variable(1).place}, {steps}, {found[1]})")
        return c.emit(returned, f"load {returned}, {results}")

    return once


def call(name: str, operands: Sequence[Term]) -> Any:
    loop, code, width = ir.graph.PRIMITIVES[name], operands[0].code, operands[0].width
    assert isinstance(loop, SciPyLoop)
    lane = llvm_type(loop.dtypes[-1])
    result = code.term(llvm_type(loop.dtypes[-1], width), "poison")
    for k in range(width):
        results = code.call(_routine(loop.ufunc, loop.dtypes), *(x.extract(k) for x in operands))
        result = result.insert(k, code.emit(lane, f"extractvalue {results}, {loop.position}"))
    return result
