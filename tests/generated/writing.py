"""Writes a random module from a seed: globals, a `program`, and `calls`, a generator of its arguments.

A template's `$kind` is filled by the writer's method of that name, or else by a template of that kind. Holes that end
in the same digit, as in `$view1[0] = $view1[1]`, are filled alike. Every loop ends, and no test is a tie between
computed floats, so that rounding seldom decides a branch. The module takes its numbers from `draw(*shape)`, or from
`fixed(*shape)` where they are not differentiated.
"""

import random
import re
import textwrap
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from generated.features import CORE, COSTLY, FEATURES

HOLE = re.compile(r"\$([a-z_]+)(\d?)")
GRADIENT_SHARE = 0.6
# A program is drawn with few features, so that each is used often enough to meet itself and the others.
FEATURE_COUNTS = (0, 1, 1, 1, 2, 2, 2, 3, 4)
STATEMENT_COUNTS = (1, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 5, 6, 10)


class Case(NamedTuple):
    seed: int
    features: tuple[str, ...]
    source: str


class Variable(NamedTuple):
    """`total` is a float that depends on the variable. Only a variable that is used is written out."""

    scope: str
    definition: str
    total: str
    has_slope: bool


class Writer:
    def __init__(self, rng: random.Random, features: Collection[str]) -> None:
        self.rng, self.features = rng, features
        self.is_differentiated = rng.random() < GRADIENT_SHARE
        self.size = rng.choice([3, 3, 4, 4, 9, 37, 37])
        self.templates: dict[str, list[str]] = defaultdict(list)
        self.variables: dict[str, Variable] = {}
        self.indices: list[str] = []
        self.statements_left = self.names = 0
        self.scope = "local"
        self.declare("SIZE", str(self.size), scope="global")
        self.declare("x", "draw(SIZE)", self.total_of("x"), "argument")
        self.declare("y", "draw(SIZE)", self.total_of("y"), "argument")
        self.declare("a", "draw()", "a", "argument")
        self.declare("n", "count", scope="argument")
        self.declare("b", "0.1", "2 * b")
        self.declare("c", "0.5", "0.7 * c")
        self.declare("k", "1", "k")
        self.declare("u", "0.5 * x", self.total_of("u"))
        for name in features:
            FEATURES[name](self)

    def add(self, kind: str, *templates: str) -> None:
        self.templates[kind] += templates

    def declare(self, name: str, definition: str, total: str = "", scope: str = "local") -> None:
        """The scope is "global", "argument", "local" or "any". A definition can use what was declared before it."""
        self.scope = self.any_scope() if scope == "any" else scope
        self.variables.pop(name, None)
        self.variables[name] = Variable(
            self.scope, self.fill(definition), total, self.scope == "argument" and bool(total)
        )
        self.scope = "local"

    def total_of(self, vector: str) -> str:
        """Often of the ends alone, where most writes go, since a sum is slow to compile."""
        ends = "{0}[0] * {0}[1] + {0}[2] - 0.7 * {0}[-1]"
        return self.choose(ends, ends, "{0} @ {0} + {0}[0]").format(vector)

    def any_scope(self) -> str:
        """A gradient refuses to change a global."""
        return self.choose("argument", "local", *([] if self.is_differentiated else ["global"] * 2))

    def choose(self, *templates: str) -> str:
        return self.rng.choice(templates)

    def pick(self, kind: str) -> str:
        if hasattr(self, kind):
            return getattr(self, kind)()
        added = self.templates[kind]
        return self.fill(
            self.choose(*(added if added and (kind not in CORE or self.rng.random() < 0.45) else CORE[kind]))
        )

    def fill(self, template: str) -> str:
        alike: dict[str, str] = {}

        def filled(hole: re.Match) -> str:
            if not hole[2] or hole[0] not in alike:
                alike[hole[0]] = self.pick(hole[1])
            line = template[: hole.start()].rpartition("\n")[2]
            return alike[hole[0]].replace("\n", "\n" + " " * (len(line) - len(line.lstrip())))

        return HOLE.sub(filled, template)

    def number(self) -> str:
        return f"{self.rng.uniform(-1, 1):.4f}"

    def new_float(self) -> str:
        return self.choose("0.3 * a", "0.6") if self.scope == "local" else "draw()"

    def new_vector(self) -> str:
        if self.scope == "local":
            return self.choose("0.7 * x", "y + 0.2", "x", "u")
        may_alias = self.scope == "argument" and "aliased_arguments" in self.features
        return self.choose("x", "draw(SIZE)") if may_alias else "draw(SIZE)"

    def result(self, value: str = "") -> str:
        """Results whose precision depends on the path are a feature of their own."""
        value = value or self.pick("float")
        return f"float({value})" if self.is_differentiated and "float32" in self.features else value

    def counter(self) -> str:
        return self.choose("k", "n", "n", *self.indices, *self.indices)

    def statement(self) -> str:
        self.statements_left -= 1
        if self.statements_left > 0 and len(self.indices) < 3 and self.rng.random() < 0.6:
            return self.pick("compound")
        if self.indices and self.rng.random() < 0.15:
            return self.fill(f"if $test:\n    {self.choose('break', 'continue')}\n$simple")
        return self.pick("simple")

    def block(self) -> str:
        lines = [self.statement()]
        while self.statements_left > 0 and self.rng.random() < 0.5:
            lines.append(self.statement())
        return "\n".join(lines)

    def loop(self) -> str:
        """Only an outermost loop can be long, which keeps CPython quick."""
        self.names += 1
        index = f"i{self.names}"
        head = self.pick("long_head" if not self.indices and self.rng.random() < 0.5 else "head").replace("@i", index)
        self.indices.append(index)
        body = self.fill("    $block")
        self.indices.pop()
        return f"{head}\n{body}" + (self.fill("\nelse:\n    $simple") if self.rng.random() < 0.1 else "")

    def module(self) -> str:
        self.statements_left, lines = self.rng.choice(STATEMENT_COUNTS), []
        if self.templates["opening"]:
            lines.append(self.pick("opening"))
            self.statements_left -= 2
        while self.statements_left > 0:
            lines.append(self.statement())
        body = "\n".join(lines)
        used = self._used(body)
        totals = [name for name, variable in used.items() if variable.total] or ["a"]
        if self.is_differentiated:
            if not any(variable.has_slope for variable in used.values()):
                totals.append("a")
            body += "\nreturn " + self.result(" + ".join(self.variables[name].total for name in totals))
        else:
            body += "\nreturn " + ", ".join(totals)
        return self._assemble(body)

    def _used(self, text: str) -> dict[str, Variable]:
        words = set(re.findall(r"\w+", text))
        for name, variable in reversed(self.variables.items()):
            if name in words:
                words.update(re.findall(r"\w+", variable.definition))
        return {name: variable for name, variable in self.variables.items() if name in words}

    def _assemble(self, body: str) -> str:
        used = self._used(body + " SIZE")
        parameters = [name for name in used if used[name].scope == "argument"]
        moving = [name for name in parameters if used[name].has_slope and self.is_differentiated]
        # Of two names for one thing, either both move or neither does.
        if len(moving) > 1 and not any(name.startswith("aliased") for name in self.features):
            moving = self.rng.sample(moving, self.rng.randint(1, len(moving)))

        def definitions(scope: str) -> list[str]:
            texts = {name: each.definition for name, each in used.items() if each.scope == scope}
            texts = {name: text if name in moving else text.replace("draw(", "fixed(") for name, text in texts.items()}
            return [text if text.startswith(("def ", "class ")) else f"{name} = {text}" for name, text in texts.items()]

        rebound = [f"global {name}" for name in used if used[name].scope == "global" and name.isupper()]
        calls = [*rebound, "def arguments(count):"]
        calls += [_indented([*definitions("argument"), f"return [{', '.join(parameters)}]"])]
        calls += [f"yield arguments({self.rng.randrange(3)})"]
        # A change to something that the program does not use would show nothing.
        changes = [each for each in self.templates["change"] if self._used(each).keys() <= used.keys()]
        for count in (3, 2, 3)[: self.rng.choice([1, 1, 2, 3]) if changes else 1]:
            calls += [self.fill(self.choose(*changes))] if changes else []
            calls += [f"yield arguments({count})"]
        parts = [
            "import math\nimport numpy as np",
            f"ARGNUMS = {tuple(sorted(map(parameters.index, moving)))}",
            *definitions("global"),
            f"def program({', '.join(parameters)}):\n{_indented([*definitions('local'), body])}",
            f"def calls():\n{_indented(calls)}\n",
        ]
        return "\n".join(parts)


def _indented(lines: list[str]) -> str:
    return textwrap.indent("\n".join(lines), "    ")


def write(seed: int, allowed: Collection[str] = FEATURES) -> Case:
    """Leaving out a feature changes only the programs that would have had it."""
    rng = random.Random(seed)
    chosen = rng.choices(
        list(FEATURES), [0.5 if name in COSTLY else 1 for name in FEATURES], k=rng.choice(FEATURE_COUNTS)
    )
    features = tuple(name for name in FEATURES if name in chosen and name in allowed)
    return Case(seed, features, Writer(rng, features).module())
