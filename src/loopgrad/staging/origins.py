"""Tells the user's own code, which is staged through, from that of libraries, which is known by name or refused."""

from __future__ import annotations

import enum
import functools
import os
import sys
import types
from typing import Any

import numpy as np

NUMERICAL = frozenset(("numpy", "scipy", "pandas", "jax", "torch", "tensorflow", "numba", "loopgrad"))
# Our own modules that are staged from their source. Their lines are not the user's, and their globals never change.
PRELUDES: set[str] = set()
# Bits of a class's `__flags__`. One that a `class` statement made can be subclassed and changed.
IMMUTABLE_TYPE, BASE_TYPE = 1 << 8, 1 << 10
_STANDARD_FOLDER = os.path.dirname(os.__file__)

# Nothing about these can change, so what is done with them can be done while staging.
IMMUTABLE = (
    type(None),
    str,
    bytes,
    range,
    frozenset,
    type,
    enum.Enum,
    np.dtype,
    np.finfo,
    np.iinfo,
    np.ufunc,
    types.EllipsisType,
    types.NotImplementedType,
    types.UnionType,
    types.GenericAlias,
    types.BuiltinFunctionType,
    type(sys.float_info),
    type(sys.version_info),
)

CONSTANT_MODULES = ("numpy.lib._index_tricks_impl", "fractions", "decimal", "typing")
PURE = frozenset(
    (
        *("ord", "chr", "bin", "hex", "oct", "issubclass", "frozenset", "bytes"),
        *(
            f"numpy.{name}"
            for name in ("dtype", "finfo", "iinfo", "issubdtype", "promote_types", "can_cast", "isdtype")
        ),
        *("numpy.polynomial.legendre.leggauss", "numpy.polynomial.hermite.hermgauss"),
        "fractions.Fraction",
    )
)


def register_prelude(module: str) -> None:
    PRELUDES.add(module)
    is_library.cache_clear()


@functools.cache
def is_library(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    if module in PRELUDES or package not in sys.stdlib_module_names:
        return package in NUMERICAL and module not in PRELUDES
    # A user's module may hide one of the standard library's.
    file = getattr(sys.modules.get(package), "__file__", None)
    return package in sys.modules and (file is None or file.startswith(_STANDARD_FOLDER))


def is_plain_class(kind: type) -> bool:
    """Whether its instances are no more than their attributes."""
    if kind is types.SimpleNamespace:
        return True
    is_python = all(base.__flags__ & (BASE_TYPE | IMMUTABLE_TYPE) == BASE_TYPE for base in kind.__mro__[:-1])
    return is_python and kind.__new__ is object.__new__ and not is_library(kind.__module__)


def is_constant_object(thing: Any) -> bool:
    """Whether it is a library's function, or one of its objects that stand for constants, such as `np.mgrid`."""
    if isinstance(thing, types.FunctionType):
        return is_library(thing.__module__)
    return type(thing).__module__ in CONSTANT_MODULES


def is_pure(function: Any) -> bool:
    """Whether a call on known arguments can be made once, while staging."""
    owner = getattr(function, "__self__", None)
    if isinstance(owner, IMMUTABLE) and owner is not None and not isinstance(owner, type):
        return True
    if isinstance(function, type) and issubclass(function, enum.Enum):
        return True
    return getattr(function, "__module__", None) in ("math", "cmath") or qualified_name(function) in PURE


def unwrapped(function: Any) -> Any:
    """The function inside a cache or a Numba dispatcher, neither of which changes what it computes."""
    if type(function).__name__ == "_lru_cache_wrapper":
        return function.__wrapped__
    return getattr(function, "py_func", function) if type(function).__module__.startswith("numba") else function


def qualified_name(thing: Any) -> str:
    name = getattr(thing, "__qualname__", None) or getattr(thing, "__name__", None) or type(thing).__name__
    module = getattr(thing, "__module__", None)
    return f"{module}.{name}" if isinstance(module, str) and module != "builtins" else name
