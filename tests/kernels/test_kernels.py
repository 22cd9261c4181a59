"""Each kernel against TensorFlow's recorded answers."""

import numpy as np
import pytest
from kernel_answers import ANSWERED, NAMES, REJECTED, assert_close
from kernel_cases import CASES, cotangent

from loopgrad import autodiff, backends, ir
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


def has_finite_slopes(name):
    slopes = ANSWERED[name].slopes
    return slopes and all(np.isfinite(x).all() for x in [*slopes, *CASES[name].data] if x.dtype != object)


@pytest.mark.parametrize("name", list(filter(has_finite_slopes, ANSWERED)))
def test_its_gradient_is_tensorflows(name):
    forward, arguments = CASES[name].graph()
    weights = cotangent(ANSWERED[name].outputs[CASES[name].differentiated])
    with ir.inside(forward.body):
        forward.body.results = (forward.outputs[CASES[name].differentiated] * ir.constant(weights),)
    floats = [position for position, x in enumerate(arguments) if x.dtype.kind == "f"]
    _, *slopes = backends.compile(autodiff.gradient(forward, floats), "reference")(*arguments)
    assert_close(slopes, ANSWERED[name].slopes)


@pytest.mark.parametrize("name", list(ANSWERED)[::12])
def test_native_code_gives_the_answer(name):
    graph, arguments = CASES[name].graph()
    assert_close(backends.compile(graph, "native")(*arguments), ANSWERED[name].outputs)


def test_every_kernel_has_an_answer():
    assert {*ANSWERED, *REJECTED} == set(CASES), "run record_answers.py"
    unanswered = set(kernels.KERNELS) - {CASES[name].op for name in ANSWERED}
    assert {op for op in unanswered if not op.startswith("Xla")} == set(), "only XLA runs those"


@pytest.mark.parametrize("op", NAMES)
def test_outputs_have_tensorflows_names(op):
    _, outputs = NAMES[op]
    if len(outputs) > 1:
        assert [name.partition("*")[0] for name in kernels.OUTPUT_NAMES[op][: len(outputs)]] == outputs
