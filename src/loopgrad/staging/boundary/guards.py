"""The Python code that runs before each call: it tests what staging assumed, and gathers the graph's inputs.

The code reads `args` and `kwargs`, and returns `MISS` if an assumption fails. Nothing of the user's is ever spelled in
it: names, keys and objects are all held in its namespace.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

MISS = object()
# So many arrays are compared pair by pair.
FEW_ARRAYS = 16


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
        self._locals: dict[str, str] = {}

    def name(self, thing: Any) -> str:
        """An expression for this very object."""
        if id(thing) not in self._names:
            self._names[id(thing)] = f"c{len(self._names)}"
            self.namespace[self._names[id(thing)]] = thing
        return self._names[id(thing)]

    def let(self, expression: str) -> str:
        """A variable for an expression, which is worked out once however often it is asked for."""
        if not (expression.isidentifier() or expression in self._locals):
            self._locals[expression] = f"v{len(self._locals)}"
            self.lines[f"{self._locals[expression]} = {expression}"] = None
        return self._locals.get(expression, expression)

    def assign(self, local: str, expression: str) -> None:
        """Bind a variable that has been named before its expression could be written."""
        self.lines[f"{local} = {expression}"] = None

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
    if isinstance(first, float | np.floating) and first:
        return bool(first == second or (first != first and second != second))
    return (isinstance(first, float | complex | np.inexact) or first == second) and repr(first) == repr(second)


def are_distinct(written: Sequence[Any], others: Sequence[Any]) -> bool:
    """Whether no written object occurs twice."""
    found = set(map(id, written))
    return len(found) == len(written) and found.isdisjoint(map(id, others))


def are_apart(written: Sequence[np.ndarray], others: Sequence[np.ndarray]) -> bool:
    """Whether no written array shares memory with itself or with another."""
    arrays = (*written, *others)
    if all(array.base is None for array in arrays) and len(set(map(id, arrays))) == len(arrays):
        return True
    if any(map(_overlaps_itself, written)):
        return False
    if len(arrays) <= FEW_ARRAYS:
        return not any(_overlap(array, other) for k, array in enumerate(written) for other in arrays[k + 1 :])
    # Only arrays whose spans of addresses meet can overlap, and in order of their starts those are neighbours.
    spans = sorted((*byte_bounds(array), position) for position, array in enumerate(arrays) if array.size)
    reaching: list[tuple[int, int]] = []
    for start, end, position in spans:
        reaching = [(other_end, other) for other_end, other in reaching if other_end > start]
        for _, other in reaching:
            if min(position, other) < len(written) and _overlap(arrays[position], arrays[other]):
                return False
        reaching.append((end, position))
    return True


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
