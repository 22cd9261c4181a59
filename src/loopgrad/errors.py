"""The errors that loopgrad raises on its own account. A user's program raises what CPython would."""

import importlib
from types import ModuleType


class LoopgradError(Exception):
    """The base of every error that is loopgrad's own."""


class UnsupportedError(LoopgradError):
    """The program cannot be compiled faithfully. The message gives the file, the line and a way out."""


class GraphFileError(LoopgradError):
    """A model file cannot be read or run. The message names the file and the cause."""


class MissingExtraError(LoopgradError, ImportError):
    """An optional dependency is not installed."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module that one of loopgrad's extras installs, or say how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f'this needs {module}, from the "{extra}" extra. In a clone of loopgrad, run: pip install ".[{extra}]"'
        ) from error
