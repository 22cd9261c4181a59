"""Writes random programs with nested loops, jumps, exceptions, mutation, views and lists, and tries them.

Each is run by CPython and by the backends, and its gradient is compared with finite differences. To try many:

    python tests/staging/whole_programs.py --programs 20000
"""

import argparse
import collections
import copy
import linecache
import random
import sys
import textwrap
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).resolve().parent.parent))

from corpora import assert_same
from cpython_oracle import assert_same_outcome, observe

import loopgrad as lg

FLOATS, INTS, VECTORS = ("a", "b", "c"), ("k", "n"), ("x", "y", "u", "v")
TEMPLATE = """\
import math
import numpy as np

def helper(x, a, n):
{prologue}
{helper}
    return a + b

def program(x, y, table, a, n):
{prologue}
    def bump(by):
        nonlocal c
        c = 0.5 * c + by
        return c
{body}
    return {result}
"""
PROLOGUE = """\
b, c, k = 0, 0.5, 1
u, v = np.cos(x), x[::-1] * 0.5
items, rows, state, maybe, mode = [a], [], {"sum": 0.0, "count": 0}, None, "start"
"""
RESULT = "a + 2 * b - c + k + np.sum(np.sin(x + 2 * y - u) + 0.3 * v) + np.cos(table).sum() + sum(items) + state['sum']"
EVERYTHING = "a, b, c, k, n, x, u, v, items, rows, state, maybe, mode"


class Writer:
    """Every loop ends, and every number stays small, so that rounding does not decide a branch."""

    def __init__(self, rng: random.Random) -> None:
        self.rng = rng
        self.indices: list[str] = []
        self.loops = self.names = 0
        self.in_helper = False

    def pick(self, options: Sequence[str]) -> str:
        """One of the templates, with its holes filled."""
        template = options[self.rng.randrange(len(options))]
        return template.format_map(_Holes(self))

    def name(self, stem: str) -> str:
        self.names += 1
        return f"{stem}{self.names}"

    def index(self) -> str:
        safe = ["0", "-1", "1", "{int} % len(x)", "-({int} % 3)"]
        return self.pick([*safe, *safe, *(f"{name} % 3" for name in self.indices), *self.indices, "{int}"])

    def int(self) -> str:
        simple = [*INTS, *self.indices, *self.indices, "2"]
        return self.pick(
            [*simple, *simple, "({int} + 1)", "({int} - {int})", "len(items)", "min({int}, 3)", "({int} // 2)"]
        )

    def atom(self) -> str:
        reads = ["{vector_name}[{index}]", "table[{index}, {index}]"]
        rare = ["items[-1]", "state['sum']", "{int}", "(0.25 if maybe is None else maybe)", "items[{int} % len(items)]"]
        return self.pick([*FLOATS, *FLOATS, "0.37", *reads, *reads, *rare])

    def float(self) -> str:
        calls = [] if self.in_helper else ["helper({vector_name}, {atom}, {int})", "bump({atom})"]
        return self.pick(
            [
                *["{atom}"] * 6,
                "({atom} + {float})",
                "({float} - {atom} * 0.6)",
                "math.sin({float} * {atom})",
                "np.tanh({float})",
                "({float} if {test} else {atom})",
                "max({atom}, {float} - 0.013)",
                "np.mean({vector})",
                "({atom} / (1.5 + math.cos({atom})))",
                "math.log({atom} + 2.1)",
                "({atom} / {int})",
                "0.2 * sum(math.sin(t) for t in {vector} if t > -0.41)",
                "0.1 * ({vector} @ {vector})",
                *calls,
            ]
        )

    def test(self) -> str:
        simple = ["{atom} > 0.213", "{atom} < {atom} - 0.171", "{int} % 2", "{int} == {int}", "{int} < 2"]
        compound = ["({test} and {test})", "({test} or {test})", "(not {test})", "-0.71 < {atom} < 0.93"]
        return self.pick(
            [*simple, *simple, *compound, "mode == 'up'", "maybe is None", "any(t > 1.31 for t in {vector})"]
        )

    def vector_name(self) -> str:
        return self.pick(VECTORS)

    def view(self) -> str:
        return self.pick(
            [*VECTORS, *VECTORS, "{vector_name}[::-1]", "table[{index}]", "table[:, {index}]", "table.T[{index}]"]
        )

    def vector(self) -> str:
        computed = [
            "np.sin({view} + {atom})",
            "(0.5 * {view} - 0.3 * {view})",
            "{view}.copy()",
            "np.roll({view}, {int})",
        ]
        return self.pick(
            ["{view}", "{view}", *computed, "np.where({view} > 0.11, {view}, {atom})", "np.tanh(table @ {view})"]
        )

    def simple(self) -> str:
        target = self.pick(FLOATS)
        jumps = ["break", "continue"] * 2 if self.loops else []
        jump = self.rng.choice([*jumps, "return {float}", "raise ValueError(f'stopped at {{k}}')"])
        return self.pick(
            [
                *[f"{target} = {{float}}", f"{target} += 0.5 * {{float}}", "{view}[{index}] = {float}"] * 2,
                *[f"if {{test}}:\n    {jump}"] * 3,
                "a, b, c = b, c, a",
                "k = ({int} + {int}) % 5",
                "n -= 1",
                "{view}[{index}] += {atom}",
                "table[{index}, {index}] = {float}",
                "{vector_name} = {vector}",
                "{vector_name} *= 0.8",
                "u, v = v, u",
                "{view}[1:] = {vector}[:-1]",
                "{view}[:{int}] -= 0.5",
                "u[u < -0.23] = {atom}",
                "items.append({float})",
                "if len(items) > 1:\n    b = items.pop()",
                "items[{int} % len(items)] = {atom}",
                "rows.append(np.sin({view}[:{int}]))",
                "if rows:\n    c = rows[{int} % len(rows)].sum()",
                "state['sum'] += {atom}\nstate['count'] += 1",
                "maybe = {atom} if {test} else None",
                "mode = 'up' if {test} else 'down'",
                "print(mode, {int}, len(items))",
                "assert {int} != 4, 'four'",
            ]
        )

    def block(self, depth: int, most: int = 3) -> str:
        lines = [self.statement(depth) for _ in range(self.rng.randint(1, most))]
        return textwrap.indent("\n".join(lines), "    ")

    def statement(self, depth: int) -> str:
        if not depth or self.rng.random() < 0.45:
            return self.simple()
        return self.rng.choice([self.branch, self.branch, self.loop, self.loop, self.loop, self.attempt, self.match])(
            depth - 1
        )

    def otherwise(self, depth: int, keyword: str = "else", chance: float = 0.3) -> str:
        return f"\n{keyword}:\n{self.block(depth, 2)}" if self.rng.random() < chance else ""

    def branch(self, depth: int) -> str:
        return f"if {self.test()}:\n{self.block(depth)}{self.otherwise(depth, chance=0.5)}"

    def match(self, depth: int) -> str:
        cases = (f"case {pattern}:\n{self.block(depth, 2)}" for pattern in ("0 | 3", f"1 if {self.test()}"))
        return f"match {self.int()}:\n" + textwrap.indent("\n".join(cases), "    ")

    def attempt(self, depth: int) -> str:
        body, caught = (
            self.block(depth),
            self.rng.choice(["IndexError", "(ValueError, ArithmeticError)", "Exception", None]),
        )
        handler = self.otherwise(0, f"except {caught}", 1) + self.otherwise(0) if caught else ""
        return f"try:\n{body}{handler}{self.otherwise(0, 'finally', 0.3 if caught else 1)}"

    def loop(self, depth: int) -> str:
        i = self.name("i")
        head = self.pick(
            [
                f"for {i} in range(len(x)):",
                f"for {i} in range(min({{int}}, 4)):",
                f"for {i} in range(3, {{int}} % 3, -1):",
                f"for {i}, b in enumerate({{view}}):",
                f"for {i}, v in enumerate(table):",
                f"for {i}, (b, c) in enumerate(zip({{view}}, items[:3])):",
                f"for {i} in (0, 2):",
                f"{i} = 0\nwhile {i} < 3 and {{test}}:\n    {i} += 1",
                f"{i} = -1\nwhile True:\n    {i} += 1\n    if {i} > 2:\n        break",
            ]
        )
        self.indices.append(i)
        self.loops += 1
        body = self.block(depth)
        self.indices.pop()
        self.loops -= 1
        return f"{head}\n{body}{self.otherwise(depth, chance=0.2)}"

    def module(self) -> str:
        self.in_helper = True
        helper = "    y, table = x + 1, np.outer(x, x)\n" + self.block(1, 2)
        self.in_helper = False
        prologue = textwrap.indent(PROLOGUE, "    ")
        return TEMPLATE.format(
            prologue=prologue, helper=helper, body=self.block(self.rng.choice([1, 2, 2, 3])), result=RESULT
        )


class _Holes(dict):
    def __init__(self, writer: Writer) -> None:
        self.writer = writer

    def __missing__(self, kind: str) -> str:
        return getattr(self.writer, kind)()


def load(source: str) -> Callable:
    """The module's `program`, with its text where the compiler looks for a notebook's."""
    file, namespace = f"<program {hash(source)}>", {"__name__": "random_program"}
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    exec(compile(source, file, "exec"), namespace)
    return namespace["program"]


def arguments(rng: np.random.Generator) -> Iterator[tuple]:
    length = int(rng.integers(3, 5))
    for n in (int(rng.integers(0, 3)), 3):
        yield *rng.standard_normal((2, length)), rng.standard_normal((length, length)), float(rng.standard_normal()), n


def compare_values(program: Callable, backend: str, calls: Sequence[tuple]) -> None:
    compiled = lg.jit(program, backend=backend)
    for args in calls:
        ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
        actual = observe(compiled, ours)
        if isinstance(actual.error, lg.UnsupportedError):
            raise actual.error
        assert_same_outcome(actual, observe(program, theirs), rtol=1e-7)
        assert_same(ours, theirs, rtol=1e-7)


def compare_gradients(program: Callable, backend: str, calls: Sequence[tuple], rng: np.random.Generator) -> None:
    """Along a random direction in all the float arguments, unless a kink or a jump lies within the step."""
    gradient = lg.grad(program, argnums=(0, 1, 2, 3), backend=backend)
    for *point, n in calls:
        direction = [rng.standard_normal(np.shape(each)) for each in point]

        def at(step: float) -> object:
            *arrays, a = (each + step * change for each, change in zip(point, direction, strict=True))  # noqa: B023
            return observe(program, (*arrays, float(a), n)).result  # noqa: B023

        values = [at(step) for step in (-1e-6, 0.0, 1e-6)]
        if any(value is None or not np.isfinite(value) for value in values):
            continue
        behind, ahead = np.diff(values) / 1e-6
        tolerance = 1e-4 * (1 + abs(ahead)) + 1e-8 * abs(values[1])
        if abs(ahead - behind) < tolerance:
            outcome = observe(gradient, (*point, n))
            if outcome.error:
                raise outcome.error
            slope = sum(np.sum(part * change) for part, change in zip(outcome.result, direction, strict=True))
            assert abs(slope - (ahead + behind) / 2) < tolerance, f"slope {slope}, finite difference {ahead}"


def try_program(rng: random.Random, backends: Sequence[str], gradient_backends: Sequence[str]) -> str:
    """Write a program and compare it. Says whether it was compiled or refused."""
    source, numbers = Writer(rng).module(), np.random.default_rng(rng.randrange(2**16))
    is_smooth = rng.random() < 0.6
    program = load(source if is_smooth else source.replace(f"return {RESULT}", f"return {EVERYTHING}"))
    calls = list(arguments(numbers))
    try:
        for backend in backends:
            compare_values(program, backend, calls)
        for backend in gradient_backends if is_smooth else ():
            compare_gradients(program, backend, calls, numbers)
    except lg.UnsupportedError as refusal:
        if refusal.__cause__ or not str(refusal).startswith(program.__code__.co_filename):
            refusal.add_note(f"on {backend}:\n{source}")
            raise
        return f"refused: {str(refusal).splitlines()[-2][:70]}"
    except Exception as error:
        error.add_note(f"on {backend}:\n{source}")
        raise
    finally:
        del linecache.cache[program.__code__.co_filename]
    return "compiled"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--backends", nargs="*", default=["reference", "native"])
    parser.add_argument("--gradients", nargs="*", default=["native"], help="the backends to differentiate on")
    options = parser.parse_args()
    outcomes: collections.Counter[str] = collections.Counter()
    for seed in range(options.first_seed, options.first_seed + options.programs):
        try:
            outcomes[try_program(random.Random(seed), options.backends, options.gradients)] += 1
        except Exception:
            outcomes["failed"] += 1
            print(f"seed {seed} failed\n{traceback.format_exc()}", flush=True)
        if outcomes.total() % 100 == 0 or outcomes.total() == options.programs:
            print(f"{outcomes.total()} programs: {dict(outcomes)}", flush=True)
    return int(outcomes["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
