"""Compares the derivatives of hand-built graphs with central differences of the graphs themselves."""

import numpy as np

from loopgrad import autodiff, backends, ir, ops

STEP = 1e-6


def graph_of(function, args, static=True):
    types = [ir.Type(np.asarray(arg).dtype, np.shape(arg) if static else (None,) * np.ndim(arg)) for arg in args]
    return ir.trace_graph(function, types)


def random_like(rng, x):
    real = rng.standard_normal(np.shape(x))
    return real + 1j * rng.standard_normal(np.shape(x)) if np.iscomplexobj(x) else real


def weighted_sum(graph):
    """A graph of one real number that depends on every element of every inexact output."""

    def total(*args):
        result = ir.constant(0.0)
        for output in ir.Copier().inline(graph.body, args):
            if output.dtype.kind in "fc":
                count = ops.convert(ops.reshape(ops.iota(ops.size(output.shape)), output.shape), ir.FLOAT)
                if output.dtype.kind == "c":
                    output = ops.real(output) + 0.7 * ops.imag(output)
                result = result + ops.reduce(output * ops.cos(count + 0.3), "sum")
        return [result]

    return same_inputs(graph, total)


def same_inputs(graph, function):
    result, copier = ir.new_graph("derived"), ir.Copier()
    with ir.inside(result.body):
        result.body.results = tuple(function(*[copier.parameter(param) for param in graph.inputs]))
    return result


def assert_slopes(graph, args, backend="reference", order=1, memory_limit=None):
    """Forward and reverse mode agree with a central difference along a random direction, up to `order`."""
    rng, scalar = np.random.default_rng(order), weighted_sum(graph)
    wrt = [at for at, arg in enumerate(args) if np.asarray(arg).dtype.kind in "fc"]
    directions = {at: random_like(rng, args[at]) for at in wrt}
    run = backends.compile(scalar, "reference")

    def moved(distance):
        return run(*(arg + distance * directions[at] if at in wrt else arg for at, arg in enumerate(args)))[0]

    expected = (moved(STEP) - moved(-STEP)) / (2 * STEP)
    gradient = autodiff.gradient(scalar, wrt, memory_limit)
    ir.verify(gradient)
    value, *slopes = backends.compile(gradient, backend)(*args)
    np.testing.assert_allclose(value, moved(0.0), rtol=1e-10)
    assert [np.shape(slope) for slope in slopes] == [np.shape(args[at]) for at in wrt]
    reverse = sum(np.sum(slope * directions[at]).real for slope, at in zip(slopes, wrt, strict=True))
    np.testing.assert_allclose(reverse, expected, rtol=2e-5, atol=1e-7)

    def along(*inputs):
        tangents = [ir.constant(directions[at]) if at in wrt else None for at in range(len(args))]
        return autodiff.jvp(scalar.body, inputs, tangents)[1]

    (forward,) = backends.compile(same_inputs(scalar, along), backend)(*args)
    np.testing.assert_allclose(forward, reverse, rtol=1e-9, atol=1e-11)
    if order > 1:
        assert_slopes(gradient, args, backend, order - 1)
