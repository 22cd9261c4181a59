"""Transforms from IR to IR that keep a graph's results, its effects and their order. Each is linear in the graph."""

from loopgrad.passes.finalization import finalize
from loopgrad.passes.pipeline import for_threads, optimize, prepare, scalarize
from loopgrad.passes.pruning import LiveCopier, prune

__all__ = ["LiveCopier", "finalize", "for_threads", "optimize", "prepare", "prune", "scalarize"]
