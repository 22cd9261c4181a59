"""The Python code that runs before each call: it tests what staging assumed, and gathers the graph's inputs.

The code reads `args` and `kwargs`, and returns `MISS` if an assumption fails. Nothing of the user's is ever spelled in
it: names, keys and objects are all held in its namespace.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

MISS = object()


class Place(NamedTuple):
    """Where an object was found: an expression of the guards, a key for the hints, and a name for people."""

    code: str
    key: str
    label: str
    is_constant: bool
    # It stays a constant even once it has been seen to change.
    is_static: bool = False

    def within(self, code: str, step: Any) -> Place:
        return self._replace(code=code, key=f"{self.key}/{step!r}", label=f"{self.label}_{step}")


class Guards:
    def __init__(self) -> None:
        self.lines: dict[str, None] = {}
        # An expression for each input of the graph, and for each object that the call may change or give back.
        self.inputs: list[str] = []
        self.objects: list[str] = []
        self.namespace: dict[str, Any] = {"MISS": MISS, "ascontiguousarray": np.ascontiguousarray}
        self._names: dict[int, str] = {}
        self._locals = itertools.count()

    def name(self, thing: Any) -> str:
        """An expression for this very object."""
        if id(thing) not in self._names:
            self._names[id(thing)] = f"c{len(self._names)}"
            self.namespace[self._names[id(thing)]] = thing
        return self._names[id(thing)]

    def let(self, expression: str) -> str:
        if expression.isidentifier():
            return expression
        local = f"v{next(self._locals)}"
        self.lines[f"{local} = {expression}"] = None
        return local

    def require(self, *conditions: str) -> None:
        self.lines[f"if not ({' and '.join(conditions)}): return MISS"] = None

    def function(self, body: Iterable[str]) -> Callable[[tuple[Any, ...], dict[str, Any]], Any]:
        """A function of the arguments that runs these lines if every guard holds."""
        lines = [
            "def guarded(args, kwargs):",
            "    try:",
            *(f"        {line}" for line in self.lines),
            "    except Exception:",
            "        return MISS",
            *(f"    {line}" for line in body),
        ]
        exec(compile("\n".join(lines), "<loopgrad guards>", "exec"), self.namespace)
        return self.namespace.pop("guarded")


def as_tuple(expressions: Iterable[str]) -> str:
    return f"({''.join(f'{each}, ' for each in expressions)})"


def are_same(first: Any, second: Any) -> bool:
    """Whether two immutable objects cannot be told apart. `==` takes 1 for 1.0, and 0.0 for -0.0."""
    if first is second or type(first) is not type(second):
        return first is second
    if isinstance(first, tuple):
        is_alike = len(first) == len(second)
        return is_alike and (all(map(operator.is_, first, second)) or all(map(are_same, first, second)))
    return (isinstance(first, float | complex | np.inexact) or first == second) and repr(first) == repr(second)


def are_apart(written: Sequence[np.ndarray], others: Sequence[np.ndarray]) -> bool:
    """Whether no written array shares memory with itself or with another."""
    arrays = (*written, *others)
    if all(array.base is None for array in arrays) and len(set(map(id, arrays))) == len(arrays):
        return True
    return not any(
        _overlaps_itself(array) or any(_overlap(array, other) for other in arrays[position + 1 :])
        for position, array in enumerate(written)
    )


def _overlap(first: np.ndarray, second: np.ndarray) -> bool:
    try:
        return np.shares_memory(first, second, max_work=10_000)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _overlaps_itself(array: np.ndarray) -> bool:
    reach = array.itemsize
    for stride, length in sorted(
        (abs(stride), n) for stride, n in zip(array.strides, array.shape, strict=True) if n > 1
    ):
        if stride < reach:
            return array.size > 0
        reach += stride * (length - 1)
    return False
