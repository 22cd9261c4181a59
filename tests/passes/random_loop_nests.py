"""Random graphs of nested loops and branches over scalars and arrays, with the checks that staging would put in."""

import numpy as np

from loopgrad import ir, ops

OUT_OF_RANGE = ops.Failure(IndexError, "index {}")
NEGATIVE = ops.Failure(ValueError, "negative: {!s:.4}")
TYPES = [
    ir.Type(ir.FLOAT),
    ir.Type(ir.FLOAT),
    ir.Type(ir.INDEX),
    ir.Type(ir.FLOAT, (3,)),
    ir.Type(ir.FLOAT, (3, 3)),
    ir.Type(ir.FLOAT, (None,)),
]


def random_arguments(rng):
    def numbers(*shape):
        special = rng.choice([0.0, -0.0, 1.0, np.inf, np.nan], shape)
        return np.where(rng.random(shape) < 0.04, special, rng.integers(-8, 9, shape) / 4)

    return numbers(), numbers(), rng.integers(-1, 6), numbers(3), numbers(3, 3), numbers(rng.integers(3, 8))


def checked(index, length):
    index = ir.as_value(index)
    wrapped = ops.select(index < 0, index + length, index)
    ops.check((wrapped >= 0) & (wrapped < length), OUT_OF_RANGE, (index,))
    return wrapped


class Program:
    """Variables of fixed types, which random statements assign to."""

    def __init__(self, rng, log, x, y, n, v, m, long):
        self.rng, self.log = rng, log
        self.variables = {"x": x, "y": y, "n": n, "k": ir.constant(0), "p": x > y, "v": v, "w": ops.zeros((3,))}
        self.variables |= {"m": m, "a": long, "b": ops.zeros(long.shape), "s": ops.zeros((0,))}
        self.indices = []

    def pick(self, *choices):
        chosen = self.rng.choice(choices)
        if isinstance(chosen, str):
            return self.variables[chosen]
        return chosen() if callable(chosen) else ir.constant(chosen)

    def integer(self):
        base = self.pick("n", "k", 0, 1, -1, *[lambda i=i: i for i in self.indices * 4])
        return self.pick(*[lambda: base] * 5, lambda: base - 1, lambda: base + 1, lambda: base % 3, lambda: base // 2,
                         lambda: ops.minimum(base, 2), lambda: ops.maximum(base - 1, 0))  # fmt: skip

    def place(self, array):
        return [checked(self.pick(self.integer, 0, 2), length) for length in array.shape]

    def element(self):
        array = self.pick(self.vector, "m", "a", "b", lambda: ops.transpose(self.variables["m"]))
        return ops.read(array, self.place(array))

    def scalar(self):
        f = self.scalar
        return self.pick("x", "y", "x", "y", 0.0, -0.0, 1.0, 0.5, self.element, lambda: f() + f(), lambda: f() * f(),
                         lambda: -f(), lambda: f() - f(), lambda: f() ** 2, lambda: ops.convert(self.integer(), float),
                         lambda: ops.reduce(self.pick("v", "a", "s"), "sum"))  # fmt: skip

    def vector(self):
        f, m = self.vector, self.variables["m"]
        return self.pick("v", "w", "v", "w", lambda: f() + f(), lambda: self.scalar() * f(), lambda: m @ f(),
                         lambda: ops.pack([self.scalar() for _ in range(3)]), lambda: ops.full((3,), self.scalar()),
                         lambda: ops.read(m, [checked(self.integer(), 3)]), lambda: ops.reduce(m, "max", [0]),
                         lambda: ops.read(self.pick("a", "b"), [ops.Span(2, -1, 3)]),
                         lambda: ops.cumsum(f(), 0))  # fmt: skip

    def condition(self):
        f = self.condition
        return self.pick("p", "p", lambda: self.scalar() < self.scalar(), lambda: self.integer() < self.integer(),
                         lambda: ops.eq(self.integer(), 1), lambda: ~f(), lambda: f() & f(), lambda: f() | f(),
                         lambda: self.integer() >= 0, True)  # fmt: skip

    def assign(self):
        name = self.rng.choice("xxyykkpppvwmaabbs")
        old = self.variables[name]
        if name in "xy":
            new = self.pick(self.scalar, lambda: old + self.scalar())
        elif name == "k":
            new = self.pick(lambda: old + 1, lambda: old - 1, self.integer)
        elif name == "p":
            new = self.pick(self.condition, True, False)
        elif name == "s":
            new = ops.append(old, self.scalar())
        elif name in "vw" and self.rng.random() < 0.6:
            new = self.vector()
        else:
            place = self.place(old)
            new = ops.update(old, place, self.pick(self.scalar, lambda: ops.read(old, place) + self.scalar()))
        self.variables[name] = new

    def block(self, depth, variables):
        self.variables = dict(zip(self.variables, variables, strict=True))
        for _ in range(self.rng.randint(0, 4)):
            self.rng.choice([self.assign] * 8 + [self.effect] + [lambda: self.branch(depth - 1)] * 4 * (depth > 0)
                            + [lambda: self.loop(depth - 1)] * 2 * (depth > 0))()  # fmt: skip
        return list(self.variables.values())

    def effect(self):
        if self.rng.random() < 0.1:
            ops.check(False, NEGATIVE, (self.scalar(),))
        elif self.rng.random() < 0.3:
            ops.check(~(self.scalar() < -3), NEGATIVE, (self.variables["v"],))
        else:
            ops.callback(self.log, (self.scalar(),))

    def branch(self, depth):
        before = list(self.variables.values())
        after = ir.cond(self.condition(), lambda: self.block(depth, before), lambda: self.block(depth, before))
        self.variables = dict(zip(self.variables, after, strict=True))

    def count(self):
        return self.pick(0, 2, 3, "n", lambda: ir.dim(self.variables["a"], 0))

    def loop(self, depth):
        count = self.count()
        by_test, may_stop = self.rng.random() < 0.3, self.rng.random() < 0.3

        def body(index, carry):
            self.indices.append(carry[0] if by_test else index)
            following = self.block(depth, carry[1:])
            self.indices.pop()
            go = self.condition() if may_stop else ir.constant(True)
            return go & (carry[0] + 1 < count) if by_test else go, [carry[0] + 1, *following]

        varying = [(), *((0,) if name == "s" else () for name in self.variables)]
        bound = {"go": count > 0} if by_test else {"count": count}
        _, final = ir.loop(body, [0, *self.variables.values()], varying=varying, **bound)
        self.variables = dict(zip(self.variables, final[1:], strict=True))


def random_graph(rng, log):
    """`log` is the function that the graph's callbacks call."""

    def record(*parameters):
        program = Program(rng, log, *parameters)
        for _ in range(3):
            results = program.block(3, program.variables.values())
        return [result for result in results if rng.random() < 0.6]

    return ir.trace_graph(record, TYPES)


class TripProgram(Program):
    """The body of a loop whose trips are independent: scalar work, a stack of its own, and writes to the carry."""

    def __init__(self, rng, index, carry, x, y, n, v, m, long):
        self.rng, self.index, self.indices, self.tables = rng, index, [index], [long, m]
        self.variables = {"x": x + ops.convert(index, float), "y": y, "n": index % 4 + n % 2, "k": ir.constant(0)}
        self.variables |= {"p": x > y, "s": ops.zeros((0,)), "total": carry[0], "out": carry[1], "sums": carry[2]}
        self.may_fail = rng.random() < 0.5

    def place(self, array):
        if self.may_fail:
            return super().place(array)
        return [self.integer() % length for length in array.shape]

    def element(self):
        stack = self.variables["s"]
        if self.rng.random() < 0.2:
            return ops.read(self.variables["out"], [self.index, self.rng.randrange(2)])
        if self.rng.random() < 0.3:
            length = ir.dim(stack, 0)
            return ir.cond(length > 0, lambda: [ops.read(stack, self.place(stack))], lambda: [2.0])[0]
        table = self.rng.choice(self.tables)
        return ops.read(table, self.place(table))

    def scalar(self):
        f = self.scalar
        return self.pick("x", "y", "x", 0.5, self.element, lambda: f() + f(), lambda: f() * f(), lambda: ops.tanh(f()))

    def assign(self):
        name = self.rng.choice(["x", "y", "y", "k", "p", "s", "s", "total", "out", "sums"])
        old = self.variables[name]
        self.variables[name] = {
            "k": self.integer,
            "p": self.condition,
            "s": lambda: ops.append(old, self.pick(self.scalar, lambda: ops.pack([self.scalar(), self.scalar()]))),
            "total": lambda: old + self.scalar(),
            "out": lambda: ops.update(old, [self.index, self.rng.randrange(2)], self.scalar()),
            "sums": lambda: ops.accumulate(old, [self.rng.randrange(3)], self.scalar()),
        }.get(name, self.scalar)()

    def effect(self):
        if self.may_fail:
            ops.check(~(self.scalar() < -1.5), NEGATIVE, (self.index,))

    def count(self):
        return self.pick(3, "n", "n", self.integer)


def random_independent_loop(rng, log):
    def record(*parameters):
        def body(index, carry):
            program = TripProgram(rng, index, carry, *parameters)
            for _ in range(3):
                program.block(2, program.variables.values())
            x, y, total, out, sums = (program.variables[name] for name in ("x", "y", "total", "out", "sums"))
            last = ops.tanh(ops.tanh(ops.tanh(x))) + y
            return True, [total + program.element(), out, sums, ops.append(carry[3], last)]

        count = ir.dim(parameters[-1], 0) + 3
        init = [0.0, ops.zeros((count, 2)), parameters[-1], ops.zeros((0,))]
        return ir.loop(body, init, count=count, varying=[(), (), (), (0,)]).final

    return ir.trace_graph(record, TYPES)
