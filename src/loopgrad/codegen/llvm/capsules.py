"""Finds the compiled functions that extensions export in capsules: NumPy's C API, and SciPy's BLAS and LAPACK."""

from __future__ import annotations

import ctypes
import functools
import importlib
import importlib.machinery
import importlib.util
import os
import sys
import threading

# Pool threads may all want LAPACK at once, and an extension cannot be loaded twice.
_loading = threading.Lock()


def _capsule_name(capsule: object) -> bytes:
    return ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))(capsule)


def capsule_pointer(capsule: object) -> int:
    getter = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return getter(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, _capsule_name(capsule))


@functools.cache
def _linalg_capsules(library: str) -> dict[str, object]:
    """SciPy's table of functions. Loading the one extension takes a tenth of the time that `scipy.linalg` does."""
    name = f"scipy.linalg.cython_{library}"
    folder = os.path.join(importlib.import_module("scipy").__path__[0], "linalg")
    spec = importlib.machinery.PathFinder.find_spec(name, [folder])
    if "scipy.linalg" in sys.modules or spec is None or spec.loader is None:
        return importlib.import_module(name).__pyx_capi__
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    # It has entered itself there, which would keep a later import from binding it to its package.
    sys.modules.pop(name, None)
    return module.__pyx_capi__


def linalg_routine(library: str, name: str) -> int:
    with _loading:
        return capsule_pointer(_linalg_capsules(library)[name])
