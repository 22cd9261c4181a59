"""Derivatives, from IR to IR.

`linearize` puts a tangent beside each active value, which is forward mode. For reverse mode, a `Plan` chooses what to
store, `Forward` records the program with its `Tape`, and `Backward` records the transposes of the tangent ops.
"""

from loopgrad.autodiff.linearize import jvp
from loopgrad.autodiff.reverse import gradient, vjp

__all__ = ["gradient", "jvp", "vjp"]
