"""The order in which the passes run."""

from loopgrad import ir
from loopgrad.passes.liveness import LiveCopier, Liveness, prune


def optimize(graph: ir.Graph) -> ir.Graph:
    return prune(graph)


def scalarize(graph: ir.Graph) -> ir.Graph:
    return optimize(graph)


def prepare(region: ir.Region) -> ir.Region:
    return LiveCopier(Liveness(region)).region(region)
