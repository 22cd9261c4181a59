"""Native code and gradients for unchanged Python and NumPy loops."""

from loopgrad.errors import GraphFileError, LoopgradError, UnsupportedError

__all__ = ["GraphFileError", "LoopgradError", "UnsupportedError"]
