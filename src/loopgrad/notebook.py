"""What somebody at a notebook or a terminal is shown: pictures of graphs, and a word on a long wait."""

import importlib
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from loopgrad.errors import MissingExtraError

Class = TypeVar("Class", bound=type)
PATIENCE_SECONDS = 4.0


def drawn_in_notebooks(cls: Class) -> Class:
    """Give a class that `viz.picture` takes the method by which IPython asks for SVG. `viz` is loaded only then."""
    cls._repr_svg_ = _svg  # type: ignore[attr-defined]
    return cls


def _svg(graph: object) -> str | None:
    try:
        return importlib.import_module("loopgrad.viz").picture(graph).svg()
    except MissingExtraError:
        return None  # The notebook then shows the text.


@contextmanager
def noted_if_slow(text: str) -> Iterator[None]:
    """Says so once, if the block takes long and somebody is watching. A log or a pipe gets nothing."""
    stream = sys.stderr
    is_notebook = type(stream).__module__.startswith("ipykernel")
    if not (is_notebook or (hasattr(stream, "isatty") and not getattr(stream, "closed", False) and stream.isatty())):
        yield
        return
    timer = threading.Timer(PATIENCE_SECONDS, lambda: print(f"{text} ...", file=stream, flush=True))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
