"""How each dtype is held in registers. A bool is `i1`, and a complex number is a pair, at width 1 only."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from loopgrad.backends.native.runtime import terms
from loopgrad.backends.native.runtime.symbols import BIT, vector

_FLOAT_TYPES = {dtype.itemsize: type_ for type_, dtype in terms.FLOATS.items()}


def part_type(dtype: np.dtype) -> str:
    """The type of a complex number's real part."""
    return _FLOAT_TYPES[dtype.itemsize // 2]


@functools.cache
def llvm_type(dtype: np.dtype, width: int = 1) -> str:
    if dtype.kind == "c":
        assert width == 1, "complex numbers are not vectorised"
        return f"{{{part_type(dtype)}, {part_type(dtype)}}}"
    if dtype.kind == "f":
        return vector(_FLOAT_TYPES[dtype.itemsize], width)
    return vector(BIT if dtype.kind == "b" else f"i{8 * dtype.itemsize}", width)


def literal(value: Any, dtype: np.dtype, width: int = 1) -> str:
    if dtype.kind != "c":
        return terms.literal(value, llvm_type(dtype, width))
    part, number = part_type(dtype), complex(value)
    return f"{{{part} {terms.literal(number.real, part)}, {part} {terms.literal(number.imag, part)}}}"
