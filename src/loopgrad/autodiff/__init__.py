"""Derivatives, from IR to IR.

`linearize` puts a tangent beside each active value, which is forward mode. For reverse mode, a `Plan` chooses what to
store, `Forward` records the program with its `Tape`, and `Backward` records the transposes of the tangent ops.
"""

from loopgrad.autodiff.activity import seen_only_by_conditions
from loopgrad.autodiff.batching import jacobian, stacked
from loopgrad.autodiff.custom.implicit import Convergence, fixed_point
from loopgrad.autodiff.custom.pullbacks import with_pullback
from loopgrad.autodiff.custom.pushforwards import with_pushforward
from loopgrad.autodiff.linearize import jvp
from loopgrad.autodiff.reverse import gradient, vjp
from loopgrad.autodiff.rules import is_pending, pending

__all__ = [
    "Convergence",
    "fixed_point",
    "gradient",
    "is_pending",
    "jacobian",
    "jvp",
    "pending",
    "seen_only_by_conditions",
    "stacked",
    "vjp",
    "with_pullback",
    "with_pushforward",
]
