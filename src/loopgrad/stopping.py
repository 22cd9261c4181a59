"""Lets one thread stop compiled code that another is running, as Ctrl-C does on the main thread."""

import threading


class AbandonedError(Exception):
    """Nothing waits for this computation any more."""


class _Watch(threading.local):
    event: threading.Event | None = None


_watch = _Watch()


def stop_when(event: threading.Event) -> None:
    """From now on, compiled code on this thread gives up once the event is set."""
    _watch.event = event


def poll() -> None:
    """Long computations call this now and then."""
    if _watch.event is not None and _watch.event.is_set():
        raise AbandonedError
