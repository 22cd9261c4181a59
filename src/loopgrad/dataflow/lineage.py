"""Follows one array of the program through the values that stand for it, as it is carried, chosen and updated."""

from loopgrad import ir

Lineage = dict[ir.Value, tuple[ir.Value, ...]]


def lineage(graph: ir.Graph) -> Lineage:
    """For each array that is a later version of others, those that it may directly follow."""
    earlier: Lineage = {}
    for op in graph.body.walk():
        if op.primitive is ir.loop_op:
            loop = ir.Loop.of(op)
            earlier.update(zip(loop.carry, zip(loop.init, loop.next, strict=True), strict=True))
            earlier.update(zip(loop.final, zip(loop.carry, strict=True), strict=True))
        elif op.primitive is ir.cond_op:
            then, otherwise = op.regions
            earlier.update(zip(op.results, zip(then.results, otherwise.results, strict=True), strict=True))
        elif op.primitive.in_place:
            earlier[op.results[0]] = op.args[:1]
    return {array: versions for array, versions in earlier.items() if array.shape}
