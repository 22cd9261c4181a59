"""TensorFlow's file formats and the meaning of its ops, without TensorFlow."""

import importlib
from typing import TYPE_CHECKING, Any

from loopgrad.tf import staged  # noqa: F401
from loopgrad.tf.errors import ModelError, UnsupportedModelError
from loopgrad.tf.model import Model, load
from loopgrad.tf.programs import NotLiftedWarning
from loopgrad.tf.saving import save

if TYPE_CHECKING:
    from loopgrad.tf.exporting import export

__all__ = ["Model", "ModelError", "NotLiftedWarning", "UnsupportedModelError", "export", "load", "save"]


def __getattr__(name: str) -> Any:
    """Only exporting needs the models of NumPy's functions."""
    if name != "export":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.exporting").export
