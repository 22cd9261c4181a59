"""Transforms from IR to IR that keep a graph's results, its effects and their order. Each is linear in the graph."""

from loopgrad.passes.liveness import LiveCopier, Liveness, prune
from loopgrad.passes.pipeline import optimize, prepare, scalarize

__all__ = ["LiveCopier", "Liveness", "optimize", "prepare", "prune", "scalarize"]
