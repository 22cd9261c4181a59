"""What one run of a graph keeps on the Python side: the objects that its calls out have made, and their journals.

The graph knows a session, and each object in it, by a number. Whoever runs the graph holds the session meanwhile.
"""

from __future__ import annotations

import itertools
import weakref
from typing import Any

from loopgrad.errors import LoopgradError

# A handle has its session's number above so many bits. Zero is no handle.
POSITION_BITS = 32
_MOST_SESSIONS = 2**30
_count = itertools.count().__next__
_open: weakref.WeakValueDictionary[int, Session] = weakref.WeakValueDictionary()


class Session:
    def __init__(self) -> None:
        self.number = _count() % _MOST_SESSIONS + 1
        self.journal: dict[tuple[int, int], Any] = {}
        self._objects: dict[int, Any] = {}
        self._handles = itertools.count(self.number << POSITION_BITS).__next__
        _open[self.number] = self

    @staticmethod
    def numbered(number: Any) -> Session:
        session = _open.get(int(number))
        if session is None:
            raise LoopgradError("a Python object can be used only in the call, and in the process, that it was made in")
        return session

    def keep(self, thing: Any) -> int:
        """Give an object a handle."""
        self._objects[handle := self._handles()] = thing
        return handle


def object_of(handle: Any) -> Any:
    return Session.numbered(handle >> POSITION_BITS)._objects[int(handle)]
