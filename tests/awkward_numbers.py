"""Operands that show whether a backend gives the elementwise primitives NumPy's meaning."""

import numpy as np

from loopgrad import ir
from loopgrad.ops.elementwise import Elementwise

DTYPES = [np.dtype(code) for code in ("?", "i1", "i4", "i8", "u1", "u4", "u8", "f2", "f4", "f8", "c8", "c16")]
PRIMITIVES = [each for each in ir.graph.PRIMITIVES.values() if type(each) is Elementwise]
BINARY = {"scale", "power", "complex", "add_overflows", "sub_overflows", "mul_overflows"}


def awkward(dtype):
    """Sixteen values of the dtype, with its edges among them."""
    if dtype.kind == "b":
        return np.arange(16) % 3 == 0
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        small = np.array([0, 1, -1, 2, -2, 3, 7, -7, 8, 31, 64, 100]).astype(dtype)
        return np.concatenate([small, np.array([low, low + 1, high, high - 1], dtype)])
    if dtype.kind == "c":
        return (np.array([0, 1, -2, 0.5])[:, None] + 1j * np.array([0, 3, -0.25, 1])).ravel().astype(dtype)
    info = np.finfo(dtype)
    edges = [np.inf, -np.inf, np.nan, info.max, info.smallest_normal / 2]
    return np.array([0.0, -0.0, 1, -1, 0.1, -0.5, 2, 2.5, -3, 710, -800, *edges], dtype)


def operands_for(primitive, dtype):
    x = awkward(dtype)
    if primitive.name in BINARY or getattr(primitive.meaning, "nin", 1) == 2:
        return [np.repeat(x, len(x)), np.tile(x, len(x))]
    return [x]
