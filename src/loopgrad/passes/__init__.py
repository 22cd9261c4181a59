"""Transforms from IR to IR that keep a graph's results, its effects and their order. Each is linear in the graph."""

from loopgrad.passes.independence import Appended, Overwritten, Partition, Reduction, Role, independence
from loopgrad.passes.liveness import LiveCopier, Liveness, prune
from loopgrad.passes.pipeline import optimize, prepare, scalarize

__all__ = [
    "Appended",
    "LiveCopier",
    "Liveness",
    "Overwritten",
    "Partition",
    "Reduction",
    "Role",
    "independence",
    "optimize",
    "prepare",
    "prune",
    "scalarize",
]
