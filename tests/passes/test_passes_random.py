import random

import numpy as np
import pytest
from random_loop_nests import random_arguments, random_graph, random_independent_loop

from loopgrad import backends, passes


def outcome(graph, arguments, log):
    """The results or the error, and what was logged on the way."""
    log.clear()
    try:
        results = backends.compile(graph, "reference")(*arguments)
    except (IndexError, ValueError) as error:
        results = repr(error)
    return results, list(log)


def assert_same_behaviour(transform, seed, make=random_graph):
    log = []
    graph = make(random.Random(seed), log.extend)
    transformed = transform(graph)
    rng = np.random.default_rng(seed)
    for _ in range(4):
        arguments = random_arguments(rng)
        (expected, printed), (found, logged) = (outcome(each, arguments, log) for each in (graph, transformed))
        np.testing.assert_allclose(logged, printed, rtol=1e-9, atol=1e-12, err_msg=f"seed {seed}")
        if isinstance(expected, str) or isinstance(found, str):
            assert found == expected, f"seed {seed}"
            continue
        for a, b in zip(found, expected, strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-12, strict=True, err_msg=f"seed {seed}")
    return transformed


@pytest.mark.parametrize("transform", [passes.prune, passes.optimize, passes.scalarize])
def test_a_pass_keeps_results_errors_and_the_order_of_effects(transform):
    for seed in range(60):
        assert_same_behaviour(transform, seed)


def test_lanes_keep_results_and_the_earliest_error():
    graphs = [assert_same_behaviour(passes.scalarize, seed, random_independent_loop) for seed in range(60)]
    assert sum(" = gather " in str(graph) for graph in graphs) >= 20
