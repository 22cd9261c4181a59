"""How many derivatives are still to be taken of what is being staged. The user's rules are staged only for those."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _Pending(threading.local):
    derivatives = 0


_pending = _Pending()


def is_pending() -> bool:
    """Whether what is being recorded will be differentiated."""
    return _pending.derivatives > 0


@contextmanager
def pending(more: int = 1) -> Iterator[None]:
    """A context in which what is recorded will be differentiated `more` times than outside it."""
    _pending.derivatives += more
    try:
        yield
    finally:
        _pending.derivatives -= more
