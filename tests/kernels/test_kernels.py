"""Each kernel against TensorFlow's recorded answers."""

import pytest
from kernel_answers import ANSWERED, NAMES, REJECTED, assert_close
from kernel_cases import CASES

from loopgrad import backends
from loopgrad.tf import kernels

FREEDOMS = {"static": {}, "free_axes": {"free_axes": True}, "free_constants": {"free_constants": True}}


def run(name, freedom):
    """The case's results, or None if it is refused for something that it needs to be constant."""
    try:
        graph, arguments = CASES[name].graph(**FREEDOMS[freedom])
        return backends.compile(graph, "reference")(*arguments)
    except kernels.UnsupportedKernel:
        if freedom == "static":
            raise
        return None


@pytest.mark.parametrize("name", ANSWERED)
def test_it_gives_tensorflows_answer(name):
    for freedom in FREEDOMS:
        if (results := run(name, freedom)) is not None:
            assert_close(results, ANSWERED[name].outputs)


@pytest.mark.parametrize("name", REJECTED)
def test_it_raises_where_tensorflow_does(name):
    for freedom in FREEDOMS:
        try:
            assert run(name, freedom) is None
        except kernels.KernelError as error:
            assert str(error).startswith(f"node ({CASES[name].op}): ")


def test_every_kernel_has_an_answer():
    assert {*ANSWERED, *REJECTED} == set(CASES), "run record_answers.py"
    assert set(kernels.KERNELS) - {CASES[name].op for name in ANSWERED} == {"XlaClusterOutput"}, "only XLA runs that"


@pytest.mark.parametrize("op", kernels.KERNELS)
def test_outputs_have_tensorflows_names(op):
    _, outputs = NAMES[op]
    if len(outputs) > 1:
        assert list(kernels.OUTPUT_NAMES[op][: len(outputs)]) == outputs
