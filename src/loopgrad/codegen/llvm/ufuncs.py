"""Finds the inner loops of ufuncs, which need neither Python objects nor the GIL."""

from __future__ import annotations

import ctypes

import numpy as np

from loopgrad.errors import UnsupportedError


class _Ufunc(ctypes.Structure):
    """The start of `PyUFuncObject`, in NumPy's public header."""

    _fields_ = (
        ("header", ctypes.c_char * object.__basicsize__),
        ("counts", ctypes.c_int * 4),
        ("functions", ctypes.POINTER(ctypes.c_size_t)),
        ("data", ctypes.POINTER(ctypes.c_size_t)),
        ("loop_count", ctypes.c_int),
    )


def inner_loop(ufunc: np.ufunc, chars: str) -> tuple[int, int]:
    """The addresses of the loop whose operands and results have these type codes, and of its last argument."""
    fields, wanted = _Ufunc.from_address(id(ufunc)), list(map(np.dtype, chars))
    if (*fields.counts[:3], fields.loop_count) == (ufunc.nin, ufunc.nout, ufunc.nargs, len(ufunc.types)):
        for position, codes in enumerate(ufunc.types):
            if list(map(np.dtype, codes.replace("->", ""))) == wanted and fields.functions:
                return fields.functions[position], fields.data[position] if fields.data else 0
    raise UnsupportedError(
        f"This release's `{ufunc.__name__}` has no loop for {', '.join(map(str, wanted))} that native code can call.\n"
        'Pass backend="reference", or call it through `lg.external`.'
    )
