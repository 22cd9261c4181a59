"""Makes a failing program smaller, by deleting statements and operands for as long as it fails in the same way."""

import ast
from collections.abc import Callable, Iterator
from typing import Any


def _simpler(node: ast.AST) -> Iterator[tuple[str, Any]]:
    """Fields of the node, each with something smaller to put there."""
    for field, value in ast.iter_fields(node):
        if isinstance(value, ast.BinOp):
            yield from ((field, value.left), (field, value.right))
        elif isinstance(value, list) and value and isinstance(value[0], ast.stmt):
            for at, statement in reversed(list(enumerate(value))):
                if not isinstance(statement, ast.Pass):
                    yield field, value[:at] + value[at + 1 :] or [ast.Pass()]
                if isinstance(statement, ast.If | ast.For | ast.While | ast.Try):
                    yield field, value[:at] + statement.body + value[at + 1 :]


def _candidates(source: str) -> Iterator[str]:
    tree = ast.parse(source)
    for node in list(ast.walk(tree)):
        for field, smaller in list(_simpler(node)):
            original = getattr(node, field)
            if not (isinstance(node, ast.While) and field == "body" and _counting(node) != _counting(node, smaller)):
                setattr(node, field, smaller)
                yield ast.unparse(tree) + "\n"
                setattr(node, field, original)


def _counting(loop: ast.While, body: list[ast.stmt] | None = None) -> list[ast.stmt]:
    """The first statements of a `while`, without which it would never end."""
    return (body or loop.body)[: 2 if isinstance(loop.test, ast.Constant) else 1]


def shrink(source: str, still_fails: Callable[[str], bool]) -> str:
    tried = {source}
    while True:
        for candidate in _candidates(source):
            if candidate not in tried and not tried.add(candidate) and still_fails(candidate):
                source = candidate
                break
        else:
            return source
