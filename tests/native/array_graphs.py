"""Random graphs that stress what the code generator decides: views, fusion, updates in place and ownership.

Every array is a square matrix, a vector of that length or a stack of such vectors. The numbers stay small whole ones,
so that no order of summation can change a result.
"""

import random

import numpy as np

from loopgrad import ir, ops
from loopgrad.ops import Span

STOPPED = ops.Failure(ValueError, "stopped at {}")


class Generator:
    def __init__(self, seed, n, dtype):
        self.random, self.n, self.dtype = random.Random(seed), n, dtype

    def tame(self, x):
        return ops.minimum(ops.maximum(x, -7), 7)

    def pick(self, pool, ndim):
        candidates = [x for x in pool if x.ndim == ndim and x.dtype == self.dtype and x.shape == (self.n,) * ndim]
        return self.random.choice(candidates[-3:] if self.random.random() < 0.7 else candidates)

    def position(self, pool):
        return abs(ops.convert(self.pick(pool, 0), np.int64)) % self.n

    def span(self):
        n = self.n
        return self.random.choice([Span(0, 1, n - 1), Span(1, 1, n - 1), Span(n - 1, -1, n - 1)])

    def positions(self, pool):
        return abs(ops.convert(self.pick(pool, 1), np.int64)) % self.n

    def arithmetic(self, pool, depth):
        ndim = self.random.randrange(3)
        a, b = self.pick(pool, ndim), self.pick(pool, self.random.choice([ndim, ndim, 0]))
        return [self.random.choice([lambda: self.tame(a * b), lambda: self.tame(a - b), lambda: -a])()]

    def choice(self, pool, depth):
        ndim = self.random.randrange(3)
        return [ops.select(self.pick(pool, ndim) > 0, self.pick(pool, ndim), self.pick(pool, ndim))]

    def view(self, pool, depth):
        n, matrix, vector = self.n, self.pick(pool, 2), self.pick(pool, 1)
        views = [
            lambda: ops.transpose(matrix),
            lambda: ops.read(matrix, [self.position(pool)]),
            lambda: ops.read(matrix, [Span(0, 1, n), self.position(pool)]),
            lambda: ops.read(vector, [Span(n - 1, -1, n)]),
            lambda: ops.read(vector, [self.position(pool)]),
            lambda: ops.read(ops.reshape(matrix, [n * n]), [Span(0, n + 1, n)]),
            lambda: ops.broadcast(vector, [n, n], [self.random.randrange(2)]),
            lambda: ops.broadcast(self.pick(pool, 0), [n] * self.random.choice([1, 2])),
            lambda: ops.stop_gradient(matrix),
            lambda: self.tame(ops.convert(ops.iota(n), self.dtype)),
            lambda: ops.gather(self.pick(pool, self.random.choice([1, 2])), [self.positions(pool)]),
            lambda: ops.concatenate([ops.read(vector, [self.span()]), ops.pack([self.pick(pool, 0)])]),
        ]
        return [self.random.choice(views)()]

    def reduction(self, pool, depth):
        x, y = (self.pick(pool, self.random.choice([1, 2])) for _ in range(2))
        axis = self.random.randrange(x.ndim)
        reductions = [
            lambda: ops.reduce(x, self.random.choice(["sum", "max", "min"]), self.random.choice([None, [axis]])),
            lambda: x @ y,
            lambda: ops.cumsum(x, axis),
            lambda: ops.convert(ops.arg_extreme(x, self.random.choice(["max", "min"]), axis), self.dtype),
            lambda: ops.convert(ops.reduce(x > 5, "max", [axis]), self.dtype),
            lambda: ops.reduce(ops.gather(self.pick(pool, 1), [ops.nonzero(self.pick(pool, 1) > 0)]), "sum"),
        ]
        return [self.tame(self.random.choice(reductions)())]

    def write(self, pool, depth):
        n, matrix, vector = self.n, self.pick(pool, 2), self.pick(pool, 1)
        put = self.random.choice([ops.update, ops.update, ops.accumulate])
        here, there = ([self.span(), self.span()] for _ in range(2))
        flat = [self.position(pool)]
        writes = [
            lambda: put(vector, [self.position(pool)], self.pick(pool, 0)),
            lambda: put(matrix, [self.position(pool)], self.pick(pool, 1)),
            lambda: put(matrix, [Span(0, 1, n), self.position(pool)], self.pick(pool, 1)),
            lambda: put(matrix, here, -ops.read(self.pick(pool, 2), there)),
            lambda: put(matrix, here, ops.maximum(ops.read(matrix, here), ops.read(matrix, there))),
            lambda: put(vector, here[:1], ops.read(self.pick(pool, 1), there[:1])),
            lambda: put(matrix, [], self.pick(pool, 2)),
            lambda: ops.reshape(put(ops.reshape(matrix, [n * n]), flat, self.pick(pool, 0)), [n, n]),
            lambda: ops.scatter(vector, [self.positions(pool)], self.pick(pool, 1)),
            lambda: self.tame(ops.scatter_add(matrix, [self.positions(pool)], self.pick(pool, 2))),
        ]
        written = self.random.choice(writes)()
        return [written if put is ops.update or self.random.random() < 0.5 else self.tame(written)]

    def additions(self, pool, depth):
        matrices = [self.pick(pool, 2) for _ in range(2)]
        for _ in range(self.random.randint(2, 5)):
            here, there = ([self.span(), self.span()] for _ in range(2))
            which = self.random.randrange(2)
            matrices[which] = ops.accumulate(matrices[which], here, -ops.read(self.pick(pool, 2), there))
        return [self.tame(matrix) for matrix in matrices]

    def some(self, pool, ranks, depth):
        pool = self.block(pool, self.random.randrange(5), depth + 1)
        return [self.pick(pool, ndim) for ndim in ranks]

    def ranks(self):
        return [self.random.randrange(3) for _ in range(self.random.randint(1, 4))]

    def branch(self, pool, depth):
        ranks = self.ranks()
        return ir.cond(self.pick(pool, 0) > 0, *[lambda: self.some(pool, ranks, depth)] * 2)

    def loop(self, pool, depth):
        ranks = self.ranks()

        def body(index, carry):
            following = self.some([*pool, ops.convert(index, self.dtype), *carry], ranks, depth)
            return self.random.random() < 0.7 or self.pick([*pool, *following], 0) < 5, following

        count = self.random.choice([0, 1, 3, self.position(pool) % 4])
        return ir.loop(body, [self.pick(pool, ndim) for ndim in ranks], count=count, varying=[()] * len(ranks)).final

    def stack(self, pool, depth):
        def body(index, carry):
            (stack,) = carry
            last = ops.read(stack, [stack.shape[0] - 1])
            (row,) = self.some([*pool, last], [1], depth)
            longer = ops.append(ops.append(stack, row), last)
            return True, ir.cond(self.pick(pool, 0) > 0, lambda: [longer], lambda: [ops.truncate(longer, index + 1)])

        (stack,) = ir.loop(body, [ops.pack([self.pick(pool, 1)])], count=3, varying=[(0,)]).final
        return [self.tame(ops.reduce(stack, "sum", [0]))]

    def independent(self, pool, depth):
        def body(index, carry):
            rows, total, sums, stack = carry
            number, row = self.some([*pool, ops.read(rows, [index])], [0, 1], depth)
            return True, [ops.update(rows, [index], row), total + number, sums + row, ops.append(stack, number)]

        init = [self.pick(pool, 2), self.pick(pool, 0), self.pick(pool, 1), ops.zeros([0], self.dtype)]
        rows, total, sums, stack = ir.loop(body, init, count=self.n, varying=[(), (), (), (0,)]).final
        return [rows, self.tame(total), self.tame(sums), ops.read(stack, [Span(0, 1, self.n)])]

    def check(self, pool, depth):
        ops.check(self.pick(pool, 0) + self.pick(pool, 0) > -13, STOPPED, [self.pick(pool, 1)])
        return []

    def block(self, pool, length, depth):
        steps = [self.arithmetic, self.view, self.write] * 3 + [self.choice, self.reduction, self.additions, self.check]
        steps += [self.reduction, self.branch, self.branch, self.loop, self.loop, self.stack] * (depth < 2)
        steps += [self.independent] * (depth == 0)
        pool = list(pool)
        for _ in range(length):
            pool += self.random.choice(steps)(pool, depth)
        return pool


def random_graph(seed):
    """A graph and its arguments."""
    choose = random.Random(-seed).choice
    n, dtype = choose([2, 3, 5, 8, 13, 37, 37, 150, 270]), np.dtype(choose(["f8", "f8", "f4", "i8"]))
    graph = ir.new_graph("random")
    with ir.inside(graph.body):
        vector = ir.parameter(dtype, [choose([n, None])])
        (length,) = vector.shape
        pool = [vector, *(ir.parameter(dtype, [length] * ndim) for ndim in (0, 0, 1, 2, 2))]
        generator = Generator(seed, length, dtype)
        pool = generator.block(pool, 14, depth=0)
        graph.body.results = tuple(generator.pick(pool, ndim) for ndim in (0, 1, 1, 2, 2))
    numbers = np.random.default_rng(seed)
    return graph, [numbers.integers(-7, 8, [n] * value.ndim).astype(dtype)[()] for value in graph.inputs]
