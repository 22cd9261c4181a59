"""Native code and gradients for unchanged Python and NumPy loops."""

from loopgrad import cfg, ir
from loopgrad.errors import GraphFileError, LoopgradError, UnsupportedError
from loopgrad.notebook import drawn_in_notebooks

drawn_in_notebooks(cfg.Graph)
drawn_in_notebooks(ir.Graph)

__all__ = ["GraphFileError", "LoopgradError", "UnsupportedError"]
