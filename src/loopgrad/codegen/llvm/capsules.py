"""Finds the compiled functions that extensions export in capsules: NumPy's C API, and SciPy's BLAS and LAPACK."""

from __future__ import annotations

import ctypes
import importlib

from loopgrad.errors import UnsupportedError


def _capsule_name(capsule: object) -> bytes:
    return ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))(capsule)


def capsule_pointer(capsule: object) -> int:
    getter = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return getter(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, _capsule_name(capsule))


def linalg_routine(library: str, name: str) -> int:
    """Each routine takes a length. The capsule's name is its C signature, which tells how wide that is."""
    capsule = importlib.import_module(f"scipy.linalg.cython_{library}").__pyx_capi__[name]
    parameters = _capsule_name(capsule).decode().partition("(")[2].rstrip(")").split(", ")
    if "int *" not in parameters:
        raise UnsupportedError(
            f"This SciPy's `{name}` does not take 32-bit integers, as loopgrad's native code gives it: {parameters}.\n"
            'Install a SciPy from PyPI or conda-forge, or pass backend="reference".'
        )
    return capsule_pointer(capsule)
