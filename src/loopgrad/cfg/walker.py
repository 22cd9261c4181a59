"""Walks a function's AST in source order and tells a `GraphBuilder` what each statement does to control.

The nodes are AutoGraph's: the parameters, each simple statement, an `if` or `while` test, a `for` iterable and each
`with` item; and for `match`, the subject, each pattern and each guard. The edges are AutoGraph's too, but for three
places where they follow Python instead: the `else` of a `try` always runs after the body and is not covered by the
handlers, a jump out of a handler passes through the `finally`, and a lambda is part of its statement.

Short-circuits stay inside their node, and a context manager is taken not to swallow exceptions.
"""

import ast
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from enum import Enum, auto
from typing import Any, NamedTuple

from loopgrad.cfg.builder import GraphBuilder
from loopgrad.cfg.graph import Graph
from loopgrad.cfg.source import FunctionNode, find_source

Loop = ast.While | ast.For | ast.AsyncFor
Try = ast.Try | ast.TryStar


class Moment(Enum):
    START = auto()
    """A statement or a handler begins."""
    BIND = auto()
    """A `for` has got an item, or a `case` has matched."""
    END = auto()
    """A statement or a handler has run to its end."""


class Mark(NamedTuple):
    """A point between two nodes. The analyses ask for these to be nodes too, so that facts can be read off there."""

    moment: Moment
    of: ast.AST


class _Finally(NamedTuple):
    statement: Try


class _Handlers(NamedTuple):
    handlers: list[ast.ExceptHandler]


def build(function_or_ast: Callable[..., Any] | ast.AST) -> Graph:
    """The control-flow graph of a function, of its AST, or of a parsed module that holds just one function."""
    return Walker(function_node(function_or_ast), marks=False).walk()


def function_node(function_or_ast: Callable[..., Any] | ast.AST) -> FunctionNode:
    match function_or_ast:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
            return function_or_ast
        case ast.Module(body=[only]) | ast.Expression(body=only) | ast.Expr(value=only):
            return function_node(only)
        case ast.AST():
            raise TypeError(f"expected the AST of one function or lambda, not a {type(function_or_ast).__name__}")
    wrapped = getattr(function_or_ast, "__wrapped__", None)
    return function_node(wrapped) if wrapped else find_source(function_or_ast).node


class Walker:
    """Builds one function's graph, with or without its marks."""

    def __init__(self, function: FunctionNode, marks: bool) -> None:
        self.function = function
        self.marks = marks
        self.builder = GraphBuilder(function)
        # What a jump from the current statement would cross, outermost first.
        self.enclosing: list[Loop | _Finally | _Handlers] = []

    def walk(self) -> Graph:
        function, builder = self.function, self.builder
        builder.enter_section(function)
        builder.add_ordinary_node(function.args)
        if isinstance(function, ast.Lambda):
            builder.add_exit_node(function.body, function, ())
        else:
            self._block(function.body)
        builder.exit_section(function)
        return builder.build()

    def _mark(self, moment: Moment, of: ast.AST) -> None:
        if self.marks and (self.builder.leaves or moment is Moment.START):
            self.builder.add_ordinary_node(Mark(moment, of))

    def _block(self, statements: Iterable[ast.stmt]) -> None:
        for statement in statements:
            self._mark(Moment.START, statement)
            self._statement(statement)
            self._mark(Moment.END, statement)

    def _statement(self, statement: ast.stmt) -> None:
        builder = self.builder
        match statement:
            case ast.If():
                self._if(statement)
            case ast.While() | ast.For() | ast.AsyncFor():
                self._loop(statement)
            case ast.Try() | ast.TryStar():
                self._try(statement)
            case ast.Match():
                self._match(statement)
            case ast.With() | ast.AsyncWith():
                for item in statement.items:
                    builder.add_ordinary_node(item)
                self._block(statement.body)
            case ast.Break():
                builder.add_exit_node(statement, *self._innermost_loop(statement))
            case ast.Continue():
                builder.add_continue_node(statement, *self._innermost_loop(statement))
            case ast.Return():
                builder.add_exit_node(statement, self.function, _guards(self.enclosing))
            case ast.Raise():
                node = builder.add_error_node(statement, _guards(self.enclosing))
                for scope in self.enclosing:
                    if isinstance(scope, _Handlers):
                        builder.connect_raise_node(node, scope.handlers)
            case _:
                builder.add_ordinary_node(statement)

    def _innermost_loop(self, jump: ast.stmt) -> tuple[Loop, list[Try]]:
        """The loop that a `break` or `continue` refers to, and the guards on the way there."""
        for depth, scope in reversed(list(enumerate(self.enclosing))):
            if isinstance(scope, Loop):
                return scope, _guards(self.enclosing[depth:])
        raise SyntaxError(f"'{ast.unparse(jump)}' outside a loop, at line {jump.lineno}")

    @contextmanager
    def _owning(self, statement: ast.AST) -> Iterator[None]:
        self.builder.begin_statement(statement)
        yield
        self.builder.end_statement(statement)

    @contextmanager
    def _protected(self, scope: _Finally | _Handlers, catchers: Iterable[ast.AST]) -> Iterator[None]:
        self.enclosing.append(scope)
        self.builder.enter_try_section(catchers)
        yield
        self.builder.exit_try_section()
        self.enclosing.pop()

    def _if(self, statement: ast.If) -> None:
        with self._owning(statement):
            self.builder.enter_cond_section(statement)
            self.builder.add_ordinary_node(statement.test)
            for branch in (statement.body, statement.orelse):
                self.builder.new_cond_branch(statement)
                self._block(branch)
            self.builder.exit_cond_section(statement)

    def _loop(self, loop: Loop) -> None:
        with self._owning(loop):
            self.builder.enter_section(loop)
            self.builder.enter_loop_section(loop, loop_head(loop))
            self._mark(Moment.BIND, loop)
            self.enclosing.append(loop)
            self._block(loop.body)
            self.enclosing.pop()
            self.builder.exit_loop_section(loop)
            self._block(loop.orelse)
            self.builder.exit_section(loop)

    def _try(self, statement: Try) -> None:
        with self._owning(statement):
            if not statement.finalbody:
                return self._try_except(statement)
            with self._protected(_Finally(statement), [statement]):
                self._try_except(statement)
            self.builder.enter_finally_section(statement)
            self._block(statement.finalbody)
            self.builder.exit_finally_section(statement)

    def _try_except(self, statement: Try) -> None:
        if not statement.handlers:
            return self._block(statement.body)
        with self._protected(_Handlers(statement.handlers), statement.handlers):
            self._block(statement.body)
        self.builder.enter_cond_section(statement)
        self.builder.new_cond_branch(statement)
        for handler in statement.handlers:
            self._handler(handler)
            # Several `except*` clauses can run for one exception, so each leads on to the next as well.
            ends = self.builder.leaves
            self.builder.new_cond_branch(statement)
            if isinstance(statement, ast.TryStar) and handler is not statement.handlers[-1]:
                self.builder.leaves |= ends
        self._block(statement.orelse)
        self.builder.exit_cond_section(statement)

    def _handler(self, handler: ast.ExceptHandler) -> None:
        with self._owning(handler):
            self.builder.enter_except_section(handler)
            self._mark(Moment.START, handler)
            self._block(handler.body)
            self._mark(Moment.END, handler)

    def _match(self, statement: ast.Match) -> None:
        builder = self.builder
        with self._owning(statement):
            builder.add_ordinary_node(statement.subject)
            matched = set()
            for case in statement.cases:
                pattern = builder.add_ordinary_node(case.pattern)
                unmatched = set() if _always_matches(case.pattern) else {pattern}
                self._mark(Moment.BIND, case)
                if case.guard:
                    unmatched.add(builder.add_ordinary_node(case.guard))
                self._block(case.body)
                matched |= builder.leaves
                builder.leaves = unmatched
            builder.leaves |= matched


def loop_head(loop: Loop) -> ast.expr:
    """The AST of the node that a loop goes back to."""
    return loop.test if isinstance(loop, ast.While) else loop.iter


def _guards(scopes: list[Loop | _Finally | _Handlers]) -> list[Try]:
    return [scope.statement for scope in reversed(scopes) if isinstance(scope, _Finally)]


def _always_matches(pattern: ast.pattern) -> bool:
    match pattern:
        case ast.MatchAs(pattern=inner):
            return inner is None or _always_matches(inner)
        case ast.MatchOr(patterns=choices):
            return any(map(_always_matches, choices))
    return False
