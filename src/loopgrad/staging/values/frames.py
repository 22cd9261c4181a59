"""Variables, the frames that hold them, and the functions that a staged program defines."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from types import FunctionType
from typing import Any

from loopgrad import cfg, ir
from loopgrad.cfg.names import names_in
from loopgrad.staging.values.heap import UNBOUND, Box, tick
from loopgrad.staging.values.objects import Record

FunctionNode = ast.FunctionDef | ast.Lambda
# For each frame that it names, the variables that may be read again.
Live = Mapping[Any, frozenset[str]]


class Variable(Box):
    __slots__ = ("frame", "name")

    def __init__(self, name: str, frame: Frame | None, born: int | None = None) -> None:
        super().__init__(UNBOUND, born)
        self.name, self.frame = name, frame


def is_dead(location: Any, live: Live) -> bool:
    frame = location.frame if type(location) is Variable else None
    if frame is None:
        return False
    names = live.get(frame)
    return frame.finished and not frame.captured if names is None else location.name not in names


@dataclass(frozen=True, eq=False)
class Code:
    """A function's syntax, and what does not change from one call of it to the next."""

    node: FunctionNode
    file: str
    name: str
    analysis: cfg.Analysis
    is_generator: bool
    # A context manager may swallow an exception, and `locals` reads every name. The analysis allows for neither.
    trusts_liveness: bool


@lru_cache(maxsize=1024)
def code_of(node: FunctionNode, file: str) -> Code:
    own = _own_nodes(node)
    return Code(
        node,
        file,
        getattr(node, "name", "<lambda>"),
        cfg.analyze(node),
        is_generator=any(isinstance(each, (ast.Yield, ast.YieldFrom)) for each in own),
        trusts_liveness=not any(isinstance(each, ast.With) or getattr(each, "id", "") == "locals" for each in own),
    )


def _own_nodes(function: FunctionNode) -> list[ast.AST]:
    found: list[ast.AST] = list(ast.iter_child_nodes(function))
    for node in found:
        if not isinstance(node, FunctionNode):
            found.extend(ast.iter_child_nodes(node))
    return found


@lru_cache(maxsize=4096)
def captured_names(node: ast.AST) -> tuple[str, ...]:
    """The names that a nested function or a comprehension may share with the code around it."""
    names = names_in(node)
    return tuple(sorted(names.reads | names.binds | names.reads_later | names.binds_later | names.unbinds_later))


@dataclass(frozen=True, eq=False)
class Closure(Record):
    """A function. One from outside has its defaults and cells translated like any other global."""

    static = ("code", "namespace", "cell_names", "keyword_names", "real")
    python_type = FunctionType
    code: Code
    namespace: Namespace
    cell_names: tuple[str, ...]
    cells: tuple[Variable, ...]
    defaults: tuple[Any, ...] = ()
    keyword_names: tuple[str, ...] = ()
    keyword_defaults: tuple[Any, ...] = ()
    real: Any = None
    # One that the program defines keeps its attributes, and its identity, in this instance.
    attributes: Any = None


class Namespace:
    """A module's globals. Each is translated and guarded when it is first read."""

    def __init__(self, real: dict[str, Any], load: Callable[[str], Variable], hidden: bool) -> None:
        self.real, self._load = real, load
        # Its functions stand for builtins, so their lines are not the user's.
        self.hidden = hidden
        self._variables: dict[str, Variable] = {}

    def variable(self, name: str) -> Variable:
        if name not in self._variables:
            self._variables[name] = self._load(name)
        return self._variables[name]


class Frame:
    """One call of a function, or one run of a comprehension, which has its targets as `own_names`."""

    def __init__(
        self, closure: Closure, caller: ir.Source | None, context: Any, own_names: frozenset[str] | None = None
    ) -> None:
        self.closure, self.code, self.caller = closure, closure.code, caller
        self.born = tick()
        self.own_names = closure.code.analysis.locals if own_names is None else own_names
        self.variables: dict[str, Variable] = {}
        # Tells this call from other calls of the function, and is the same if a loop around it is staged again.
        self.context = context
        self.finished = self.captured = self.is_returning = False
        self.consumer: Callable[[Any], None] | None = None
        # The loops that are being staged, and how many `try` and `with` statements are.
        self.loops: list[object] = []
        self.guarded = 0
        self._sources: dict[int, ir.Source] = {}

    def enclosing(self, name: str) -> Variable | None:
        """The variable that a name means here, unless that is a global."""
        found = self.variables.get(name)
        if found is None:
            if name in self.own_names:
                found = self.variables[name] = Variable(name, self, self.born)
            elif name in self.closure.cell_names and name not in self.code.analysis.globals:
                found = self.variables[name] = self.closure.cells[self.closure.cell_names.index(name)]
        return found

    def variable(self, name: str) -> Variable:
        return self.variables.get(name) or self.enclosing(name) or self.closure.namespace.variable(name)

    def close_over(self, node: ast.AST, code: Code) -> Closure:
        """A function, with no defaults, that shares the variables which `node` uses."""
        cells = {name: cell for name in captured_names(node) if (cell := self.enclosing(name))}
        return Closure(code, self.closure.namespace, tuple(cells), tuple(cells.values()))

    def source(self, line: int) -> ir.Source | None:
        if self.closure.namespace.hidden:
            return self.caller
        if line not in self._sources:
            self._sources[line] = ir.Source(self.code.file, line, self.code.name, self.caller)
        return self._sources[line]
