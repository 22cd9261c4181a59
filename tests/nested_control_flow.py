"""Seeded programs of nested loops and branches, which can be run by NumPy or built with any library's control flow."""

import random

import numpy as np

from loopgrad import dataflow

# Two vectors and a number of trips. TensorFlow's gradient of a loop that drops a variable works only in float32.
FEEDS = [{"x": np.float32([0.3, -0.7]), "w": np.float32([0.9, 0.4]), "n": np.int32(n)} for n in (3, 0, 1)]
FORMULAS = [
    lambda m, a, b: m.sin(a) + b,
    lambda m, a, b: m.cos(a) * b,
    lambda m, a, b: m.sin(a - b),
    lambda m, a, b: a * 0.5 + m.sin(b[0]),
]


def program(seed, library, x, w, n):
    """`library` has `apply(formula, *inputs)`, `cond(pred, then, otherwise)` and `loop(test, body, initial)`."""

    def block(seed, known, trips, depth):
        rng, known = random.Random(seed), list(known)
        for _ in range(rng.randint(2, 3)):
            kind = rng.choice([formula, formula, branch, loop] if depth else [formula])
            known += kind(rng.random(), known, trips, depth - 1)
        return [known[-1], rng.choice(known)]

    def formula(seed, known, trips, depth):
        rng = random.Random(seed)
        return [library.apply(rng.choice(FORMULAS), known[-1], rng.choice(known))]

    def branch(seed, known, trips, depth):
        rng = random.Random(seed)
        pred = library.apply(lambda m, a: m.real(a[0]) > m.real(a[1]), rng.choice(known))
        seeds, plain = (rng.random(), rng.random()), rng.choices(known, k=2)
        other = (lambda: plain) if rng.random() < 0.3 else lambda: block(seeds[1], known, trips, depth)
        return library.cond(pred, lambda: block(seeds[0], known, trips, depth), other)

    def loop(seed, known, trips, depth):
        rng = random.Random(seed)
        inner, initial = rng.random(), [library.apply(lambda m, n: n * 0, trips), known[-1], rng.choice(known)]

        def body(i, a, b):
            return [library.apply(lambda m, i: i + m.ones_like(i), i), *block(inner, [*known, b, a], i, depth)]

        return library.loop(lambda i, a, b: library.apply(lambda m, i, n: i < n, i, trips), body, initial)[1:]

    rng = random.Random(seed)
    known = [x, w, *rng.choice([loop, loop, branch])(rng.random(), [x, w], n, 2)]
    return library.apply(FORMULAS[0], *block(rng.random(), known, n, 1))


class Eager:
    def apply(self, formula, *inputs):
        return formula(np, *inputs)

    def cond(self, pred, then, otherwise):
        return then() if pred else otherwise()

    def loop(self, test, body, variables):
        while test(*variables):
            variables = body(*variables)
        return variables


def assert_answers(results, seed, feeds):
    """They are the result, and the slopes of its sum in `x` and `w` by the complex step."""

    def slope(name, direction):
        return program(seed, Eager(), **feeds | {name: feeds[name] + 1e-20j * direction}).imag.sum() * 1e20

    slopes = [[slope(name, row) for row in np.eye(2)] for name in "xw"]
    np.testing.assert_allclose(results, [program(seed, Eager(), **feeds), *slopes], rtol=1e-4, atol=1e-5)


class Contexts:
    def __init__(self, graph):
        self.graph = graph

    def apply(self, formula, *inputs):
        return self.graph.apply(lambda *arrays: formula(np, *arrays), *inputs)

    def cond(self, pred, then, otherwise):
        return dataflow.cond(pred, then, otherwise)

    def loop(self, test, body, initial):
        return dataflow.WhileContext(self.graph).build(test, body, initial)


def built(seed):
    """The program as a graph that is built by hand. Its result is "y"."""
    graph = dataflow.Graph()
    graph.inputs = [graph.placeholder(name, value.dtype, value.shape) for name, value in FEEDS[0].items()]
    graph.outputs = [graph.identity(program(seed, Contexts(graph), *graph.inputs), "y")]
    return graph


class TensorFlow:
    def __init__(self, tf):
        self.tf = tf

    def apply(self, formula, *inputs):
        return formula(self.tf, *inputs)

    def cond(self, pred, then, otherwise):
        return self.tf.cond(pred, then, otherwise)

    def loop(self, test, body, initial):
        return self.tf.while_loop(test, body, initial)


def in_tensorflow(seed, v1):
    """The same in the default graph."""
    inputs = [v1.placeholder(value.dtype, value.shape, name) for name, value in FEEDS[0].items()]
    return v1.identity(program(seed, TensorFlow(v1), *inputs), "y")
