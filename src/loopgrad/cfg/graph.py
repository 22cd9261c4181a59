"""The control-flow graph that `GraphBuilder` gives: plain data that does not change once built."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Mapping
from dataclasses import dataclass


class Node:
    """One step of a function: a simple statement, or the test, iterable, item or pattern of a compound one.

    `b in a.next` exactly when `a in b.prev`. Exceptions that no `raise` spells out are kept apart, in `on_error`: the
    handlers, or the `finally` body, that control reaches first if this step fails.
    """

    __slots__ = ("ast_node", "next", "on_error", "prev")

    def __init__(self, ast_node: Hashable) -> None:
        self.ast_node = ast_node
        self.next: frozenset[Node] = frozenset()
        self.prev: frozenset[Node] = frozenset()
        self.on_error: frozenset[Node] = frozenset()

    def __repr__(self) -> str:
        match self.ast_node:
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
                return f"def {name}"
            case ast.ClassDef(name=name):
                return f"class {name}"
            case ast.AST() as node:
                return ast.unparse(node).strip()
        return str(self.ast_node)


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """The graph of one function. A nested function is a single node in it."""

    parent: Hashable
    """The function's AST."""
    entry: Node | None
    """The first node, which for a function is its parameters."""
    exit: frozenset[Node]
    """The nodes after which the function may end, by returning or by a `raise`."""
    error: frozenset[Node]
    """The `raise` statements."""
    index: Mapping[Hashable, Node]
    """Every node by its AST, in source order."""
    stmt_prev: Mapping[Hashable, frozenset[Node]]
    """For each compound statement, the nodes outside it that lead into it."""
    stmt_next: Mapping[Hashable, frozenset[Node]]
    """For each compound statement, the nodes outside it that it leads to."""

    def __repr__(self) -> str:
        number = {node: position for position, node in enumerate(self.index.values())}
        return "\n".join(f"{number[node]}: {node} -> {sorted(number[to] for to in node.next)}" for node in number)
