"""Strings as numbers. A graph holds a uint64 id for each, so every op that only moves or compares elements just works.

Equal strings have one id, and the empty string's is 0. The id of a model's constant lasts. Any other is forgotten once
all the runs that could have met it have ended, so serving new text does not use ever more memory.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from loopgrad import ir

IDS, OBJECTS = np.dtype(np.uint64), np.dtype(object)

_lock = threading.Lock()
_ids: dict[bytes, int] = {b"": 0}
_texts: dict[int, bytes] = {0: b""}
_fresh = itertools.count(1)
# The runs under way, by number, and for each id that does not last, a number above those of the runs that may hold it.
_runs: set[int] = set()
_expiries: dict[int, int] = {}


def encode(texts: np.ndarray, lasting: bool = False) -> np.ndarray:
    """The ids of an array of `bytes`. Those that are made while a graph is recorded may become its constants."""
    lasting = lasting or ir.current_region() is not None
    items = texts.ravel().tolist()
    with _lock:
        expiry = next(_fresh)
        for text in dict.fromkeys(items):
            number = _ids.get(text)
            if number is None:
                number = _ids[text] = next(_fresh)
                _texts[number], _expiries[number] = text, expiry
            if lasting:
                _expiries.pop(number, None)
            elif number in _expiries:
                _expiries[number] = expiry
        return np.array([_ids[text] for text in items], IDS).reshape(texts.shape)


def decode(ids: Any) -> np.ndarray:
    return array_of([_texts[number] for number in np.ravel(ids).tolist()]).reshape(np.shape(ids))


def array_of(texts: list[bytes]) -> np.ndarray:
    array = np.empty(len(texts), OBJECTS)
    array[:] = texts
    return array


def for_user(ids: Any) -> np.ndarray:
    """With NumPy's dtype for bytes, unless a string ends in a zero byte, which that would drop."""
    texts = decode(ids)
    return texts if any(text.endswith(b"\0") for text in texts.flat) else texts.astype(bytes)


@contextmanager
def during_run() -> Iterator[None]:
    with _lock:
        run = next(_fresh)
        _runs.add(run)
    try:
        yield
    finally:
        with _lock:
            _runs.remove(run)
            oldest = min(_runs, default=next(_fresh))
            for number in [number for number, expiry in _expiries.items() if expiry < oldest]:
                del _expiries[number], _ids[_texts.pop(number)]
