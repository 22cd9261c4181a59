"""The Fourier transform. It runs the inner loop of NumPy's own, which needs neither Python objects nor the GIL."""

from __future__ import annotations

import ctypes
import functools
import importlib

from loopgrad.codegen.llvm.symbols import BIT, I64, PTR, external
from loopgrad.codegen.llvm.terms import Pointer, Term
from loopgrad.codegen.runtime.linalg.scaffold import Workshop, per_dtype


class _Ufunc(ctypes.Structure):
    """The start of NumPy's public `PyUFuncObject`."""

    _fields_ = (
        ("head", ctypes.c_char * object.__basicsize__),
        ("counts", ctypes.c_int * 4),
        ("functions", ctypes.POINTER(ctypes.c_size_t)),
        ("data", ctypes.POINTER(ctypes.c_size_t)),
    )


def _loop_part(name: str, char: str, part: str) -> int:
    ufunc = getattr(importlib.import_module("numpy.fft._pocketfft_umath"), name)
    if ufunc.signature not in ("(n),()->(m)", "(m),()->(n)"):
        raise ImportError(f"loopgrad does not know this version of NumPy's {name}")
    return getattr(_Ufunc.from_address(id(ufunc)), part)[ufunc.types.index(f"{char}{char.lower()}->{char}")]


@per_dtype(I64, I64, "T*", "T*", BIT)
def fft(c: Workshop, rows: Term, n: Term, x: Pointer, y: Pointer, inverse: Term) -> None:
    def locate(part: str) -> Term:
        finders = {name: functools.partial(_loop_part, name, c.dtype.char, part) for name in ("ifft", "fft")}
        symbols = [external(f"numpy_{name}_{part}.{c.dtype.name}", None, locate=each) for name, each in finders.items()]
        return inverse.select(*map(c.address, symbols))

    def listed(element: str, *items: object) -> Pointer:
        array = c.array(element, len(items))
        for position, item in enumerate(items):
            array[position] = item
        return array

    size, scale = c.dtype.itemsize, listed(c.real_element, 1)
    arrays, lengths, steps = (
        listed(PTR, x, scale, y),
        listed(I64, rows, n, n),
        listed(I64, n * size, 0, n * size, size, size),
    )
    c.fn.do(f"call void {locate('functions').text}({arrays}, {lengths}, {steps}, {locate('data')})")
