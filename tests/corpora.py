"""Loads the programs under `corpus/`, and compares results and gradients with CPython's."""

import copy
import importlib.util
import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

CORPUS = Path(__file__).resolve().parent.parent / "corpus"
EXACT = 1e-9


@cache
def modules(folder: str) -> dict[str, ModuleType]:
    """The programs of `corpus/<folder>`, by name."""
    found = {}
    for path in sorted((CORPUS / folder).glob("*.py")):
        spec = importlib.util.spec_from_file_location(f"{folder}_{path.stem}", path)
        found[path.stem] = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(found[path.stem])
    return found


def assert_same(actual: Any, expected: Any, rtol: float = EXACT) -> None:
    """Same structure, shape, dtype and values. A Python int may come back as the equal float."""
    if isinstance(expected, dict):
        assert isinstance(actual, dict) and list(actual) == list(expected), f"{actual!r} is not {expected!r}"
        for key in expected:
            assert_same(actual[key], expected[key], rtol)
    elif isinstance(expected, (tuple, list)):
        assert type(actual) is type(expected) and len(actual) == len(expected), f"{actual!r} is not {expected!r}"
        for got, wanted in zip(actual, expected, strict=True):
            assert_same(got, wanted, rtol)
    elif isinstance(expected, (np.ndarray, np.generic, int, float, complex)):
        got, wanted = np.asarray(actual), np.asarray(expected)
        widened = type(expected) is int and got.dtype.kind == "f"
        assert got.shape == wanted.shape, f"shape {got.shape} is not {wanted.shape}"
        assert widened or got.dtype == wanted.dtype, f"dtype {got.dtype} is not {wanted.dtype}"
        if wanted.dtype.kind in "fc":
            rtol = max(rtol, 200 * np.finfo(wanted.dtype).eps)
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0.0)
            cancellation = rtol if rtol > EXACT else rtol / 1000
            np.testing.assert_allclose(got, wanted, rtol=rtol, atol=cancellation * scale)
        else:
            assert got.tolist() == wanted.tolist(), f"{actual!r} is not {expected!r}"
    elif hasattr(expected, "__dict__") and not callable(expected):
        assert_same(vars(actual), vars(expected), rtol)
    else:
        assert actual == expected, f"{actual!r} is not {expected!r}"


def assert_gradient(f: Callable[..., float], args: Sequence[Any], argnum: int, gradient: Any, step: float) -> None:
    """Compare with a central difference of the uncompiled function along a seeded random direction."""
    point = args[argnum]
    assert np.shape(gradient) == np.shape(point), f"gradient's shape {np.shape(gradient)} is not {np.shape(point)}"
    assert np.asarray(gradient).dtype == np.asarray(point).dtype, f"gradient's dtype is {np.asarray(gradient).dtype}"
    direction = np.random.default_rng(argnum).standard_normal(np.shape(point))
    direction /= np.linalg.norm(direction) or 1.0

    def at(distance: float) -> float:
        moved = list(copy.deepcopy(args))
        moved[argnum] = point + distance * (direction if isinstance(point, np.ndarray) else float(direction))
        return f(*moved)

    expected = (at(step) - at(-step)) / (2 * step)
    actual = np.sum(gradient * direction)
    rounding = 1e-14 * max(abs(at(0.0)), 1.0) / step
    assert abs(actual - expected) <= 1e-4 * abs(expected) + rounding, (
        f"argument {argnum}: slope {actual:.9g}, finite difference {expected:.9g}"
    )
