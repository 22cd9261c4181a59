"""Products with gathered rows are made in blocks, and give NumPy's answers."""

import dataclasses

import numpy as np
import pytest

from loopgrad import backends, ir, ops, passes
from loopgrad.target import GENERIC

rng = np.random.default_rng(0)
SMALL_CACHE = dataclasses.replace(GENERIC, level_2_bytes=1024)


def projected(table, ids, weights):
    rows = ops.gather(table, [ids])
    return [ops.reshape(rows, (ops.size(ids.shape[:-1]), 6)) @ weights]


def tiled(function, types):
    graph = passes.scalarize(ir.trace_graph(function, types), SMALL_CACHE)
    return graph, any(op.primitive is ir.loop_op for op in graph.body.ops)


@pytest.mark.parametrize(
    ("grid", "is_free", "is_tiled"),
    [((3, 12, 40), False, True), ((9, 127), False, True), ((2, 130), True, True), ((0, 130), True, True)]
    + [((2, 130), False, False), ((1009,), False, False), ((40, 5), True, False)],
)
def test_blocks_give_the_whole_product(grid, is_free, is_tiled):
    table, ids, weights = rng.random((50, 3)), rng.integers(50, size=(*grid, 2)), rng.random((6, 20))
    free = ir.Type(ids.dtype, (None if is_free else grid[0], *ids.shape[1:]))
    graph, has_loop = tiled(projected, [ir.Type(ir.FLOAT, table.shape), free, ir.Type(ir.FLOAT, weights.shape)])
    [result] = backends.compile(graph, "native" if grid[0] == 3 else "reference")(table, ids, weights)
    np.testing.assert_allclose(result, table[ids].reshape(-1, 6) @ weights)
    assert has_loop == is_tiled


def test_rows_that_are_needed_again_are_gathered_once():
    types = [ir.Type(ir.FLOAT, (50, 3)), ir.Type(ir.INDEX, (9, 127, 2)), ir.Type(ir.FLOAT, (6, 20))]
    assert not tiled(lambda table, ids, w: [*projected(table, ids, w), ops.gather(table, [ids])], types)[1]
