import numpy as np
import pytest
from array_graphs import random_graph

from loopgrad import backends, passes


def outcome(run, args):
    try:
        return run(*args)
    except ValueError as error:
        return (str(error).replace("-0.", " 0."),)


def compare(seed):
    graph, args = random_graph(seed)
    donated = [position for position, arg in enumerate(args) if arg.ndim and seed % 3 == 0]
    expected = outcome(backends.compile(graph, "reference"), args)
    given = [arg.copy() for arg in args]
    for found, wanted in zip(outcome(backends.compile(graph, "native", donated), given), expected, strict=True):
        if isinstance(wanted, str):
            assert found.split() == wanted.split()
        else:
            np.testing.assert_array_equal(found, wanted, strict=True)
    for position in set(range(len(args))) - set(donated):
        np.testing.assert_array_equal(given[position], args[position])


@pytest.mark.parametrize("seed", range(40))
def test_a_random_graph_gives_what_the_reference_does(seed):
    compare(seed)


@pytest.mark.parametrize("seed", range(1000, 1060))
def test_the_code_generator_is_right_without_the_passes(seed, monkeypatch):
    monkeypatch.setattr(passes, "scalarize", lambda graph, target: passes.prune(graph))
    compare(seed)
