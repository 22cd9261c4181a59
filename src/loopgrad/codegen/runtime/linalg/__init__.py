"""Matrix products, factorisations, the Fourier transform and sorting, as routines that a program can call.

Each is `i32 (ptr ctx, ...)` and gives `OK`, `NO_MEMORY` or `NOT_FACTORISED`. Matrices are C-contiguous, sizes are i64,
and inputs are left as they were. Each routine is a library of its own for each dtype, compiled when first needed.
"""

from __future__ import annotations

import importlib
from collections.abc import Iterable

import numpy as np

from loopgrad.codegen.llvm.writer import Module

_HOMES = {
    "gemm": "products",
    **dict.fromkeys(("lu", "solve", "triangular_solve", "det", "slogdet", "cholesky"), "triangular"),
    **dict.fromkeys(("eigh", "robust_eigh", "eig", "schur", "qr", "svd"), "orthogonal"),
    "fft": "fourier",
    "argsort": "sorting",
    **dict.fromkeys(("compress", "sparse_dot", "sampled_dot", "product_pattern", "sparse_product"), "sparse"),
    **dict.fromkeys(("sparse_lu", "sparse_substitute"), "supernodal"),
}


def _define(name: str, dtype: np.dtype) -> str:
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)(dtype)


def routine(module: Module, name: str, dtype: np.dtype) -> str:
    """Declare the routine in the module, and give its name for `Function.call`."""
    return module.require(_define(name, np.dtype(dtype))).name


def define_all(symbols: Iterable[str]) -> None:
    """Define those of these symbols that are routines of this package, for code that another process compiled."""
    for symbol in symbols:
        name, _, dtype = symbol.removeprefix("lg_").partition(".")
        if name in _HOMES:
            _define(name, np.dtype(dtype))
