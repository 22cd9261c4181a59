"""Runs LLVM's jobs on several threads, while the caller's does something else. LLVM works without the GIL."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence

# A job takes the GIL back after each of many brief calls, so while Python runs it must be handed over soon.
SWITCH_SECONDS = 1e-4


def run_all(jobs: Sequence[Callable[[], bytes]], threads: int, meanwhile: Callable[[], object] | None) -> list[bytes]:
    """The jobs are begun in order. This thread is one of the `threads`, once it is done with `meanwhile`."""
    pending, results, errors = deque(enumerate(jobs)), [b""] * len(jobs), list[BaseException]()

    def work() -> None:
        while not errors:
            try:
                position, job = pending.popleft()
            except IndexError:
                return
            try:
                results[position] = job()
            except BaseException as error:
                errors.append(error)

    started, usual = [], sys.getswitchinterval()
    try:
        # Where no thread can be started, this one does it all.
        with contextlib.suppress(RuntimeError):
            for _ in range(min(threads - 1, len(jobs) - (meanwhile is None))):
                sys.setswitchinterval(min(usual, SWITCH_SECONDS))
                (thread := threading.Thread(target=work, name="loopgrad compiler")).start()
                started.append(thread)
        if meanwhile:
            meanwhile()
        work()
    finally:
        pending.clear()
        # Python keeps whole microseconds, and rounds down.
        sys.setswitchinterval(usual + 5e-7)
        for thread in started:
            thread.join()
    if errors:
        raise errors[0]
    return results
