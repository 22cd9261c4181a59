"""What a loaded model raises. Each is a `GraphFileError`, and names the file."""

from collections.abc import Iterator
from contextlib import contextmanager

from loopgrad.errors import GraphFileError, LoopgradError, MissingExtraError, UnsupportedError
from loopgrad.tf import limits


class ModelError(GraphFileError, ValueError):
    """A model is given the wrong names or feeds, or one of its ops fails as it would in TensorFlow."""


class UnsupportedModelError(GraphFileError, UnsupportedError):
    """TensorFlow could do what is asked of a model, and loopgrad cannot."""


@contextmanager
def naming(file: object) -> Iterator[None]:
    """Put the file's name before the errors that arise in its graph."""
    try:
        yield
    except (GraphFileError, MissingExtraError):
        raise
    except UnsupportedError as error:
        raise UnsupportedModelError(f"{file}: {error}") from None
    except LoopgradError as error:
        raise ModelError(f"{file}: {error}") from None
    except RecursionError:
        raise GraphFileError(
            f"{file}: its loops, branches and calls nest beyond the limit of {limits.NESTING}"
        ) from None
