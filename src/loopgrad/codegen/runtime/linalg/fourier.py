"""The Fourier transform. It runs the inner loop of NumPy's own.

That loop is private, but neither NumPy nor SciPy offers a transform to C, and a call of `np.fft` would need the GIL and
new arrays each time. So each loop is first tried against the public function, and a change in it is an error.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import sys

import numpy as np

from loopgrad.codegen.llvm.symbols import BIT, I64, PTR, external
from loopgrad.codegen.llvm.terms import Pointer, Term
from loopgrad.codegen.llvm.ufuncs import inner_loop
from loopgrad.codegen.runtime.linalg.scaffold import Workshop, per_dtype
from loopgrad.errors import UnsupportedError

_HOME = "numpy.fft._pocketfft_umath"
_LOOP = ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * 4)


def _agrees_with_numpy(name: str, dtype: np.dtype, function: int, data: int) -> bool:
    """When it is called as native code calls it."""
    x = (np.arange(12).reshape(2, 6) ** 2 * (1 + 2j)).astype(dtype)
    y, scale = np.zeros_like(x), np.ones(1, x.real.dtype)
    arrays = [each.ctypes.data for each in (x, scale, y)]
    steps = [x.strides[0], 0, y.strides[0], x.itemsize, y.itemsize]
    _LOOP(function)(*((ctypes.c_ssize_t * len(each))(*each) for each in (arrays, [2, 6, 6], steps)), data)
    unscaled = np.fft.fft(x) if name == "fft" else np.fft.ifft(x, norm="forward")
    return np.allclose(y, unscaled, atol=0.01)


@functools.cache
def _checked_loop(name: str, dtype: np.dtype) -> tuple[int, int]:
    importlib.import_module("numpy.fft")
    ufunc = getattr(sys.modules.get(_HOME), name, None)
    if isinstance(ufunc, np.ufunc) and ufunc.signature in ("(n),()->(m)", "(m),()->(n)"):
        loop = inner_loop(ufunc, f"{dtype.char}{dtype.char.lower()}{dtype.char}")
        if _agrees_with_numpy(name, dtype, *loop):
            return loop
    raise UnsupportedError(
        f"Native code cannot call the `{name}` of NumPy {np.__version__}, whose compiled part has changed.\n"
        'Install an earlier NumPy, or pass backend="reference".'
    )


def _loop_part(name: str, dtype: np.dtype, part: str) -> int:
    function, data = _checked_loop(name, dtype)
    return data if part == "data" else function


@per_dtype(I64, I64, "T*", "T*", BIT)
def fft(c: Workshop, rows: Term, n: Term, x: Pointer, y: Pointer, inverse: Term) -> None:
    def locate(part: str) -> Term:
        finders = {name: functools.partial(_loop_part, name, c.dtype, part) for name in ("ifft", "fft")}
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
