"""Room on Python's stack for compiling code that is nested more deeply than its default limit allows for.

The garbage collector is held back meanwhile: a graph is many small objects, and nearly all of them stay.
"""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# A level of the user's code takes up to 25 frames of ours. So many fit a thread's stack of 8 MiB with room to spare.
EXTRA_FRAMES = 6000
EXTRA_OBJECTS = 200_000

_lock = threading.Lock()
_users = 0


@contextmanager
def deep_stack() -> Iterator[None]:
    """The limit is the interpreter's, so the first thread to come raises it and the last to leave puts it back."""
    _adjust(1)
    try:
        yield
    finally:
        _adjust(-1)


def _adjust(step: int) -> None:
    global _users
    with _lock:
        change = bool(_users + step) - bool(_users)
        _users += step
        sys.setrecursionlimit(sys.getrecursionlimit() + change * EXTRA_FRAMES)
        young, *older = gc.get_threshold()
        if young > max(0, -change * EXTRA_OBJECTS):
            gc.set_threshold(young + change * EXTRA_OBJECTS, *older)
