import copy

import pytest
from benchmark_kernels import KERNELS
from corpora import assert_same

import loopgrad as lg


@pytest.mark.parametrize("name", KERNELS)
def test_a_benchmark_kernel_compiles_unchanged(name, backend):
    function, args = KERNELS[name]
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    assert_same(lg.jit(function, backend=backend)(*ours), function(*theirs))
    assert_same(ours, theirs)
