"""Lets a graph draw itself in a notebook. The code that draws is loaded only when a notebook asks for a picture."""

import importlib
from typing import TypeVar

from loopgrad.errors import MissingExtraError

Class = TypeVar("Class", bound=type)


def drawn_in_notebooks(cls: Class) -> Class:
    """Give a class that `viz.picture` takes the method by which IPython asks for SVG."""
    cls._repr_svg_ = _svg  # type: ignore[attr-defined]
    return cls


def _svg(graph: object) -> str | None:
    try:
        return importlib.import_module("loopgrad.viz").picture(graph).svg()
    except MissingExtraError:
        return None  # The notebook then shows the text.
