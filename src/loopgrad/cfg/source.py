"""Finds the AST of a live function: in a file, a notebook or IPython cell, a prompt that keeps it, or `python -c`.

Text is accepted only if it compiles to the code that the function runs, so a definition edited since it was imported is
never mistaken for the function's source.
"""

import __future__

import ast
import inspect
import linecache
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


class SourceNotFound(OSError):
    """A function's source cannot be read. The message says why, and what to do."""


class Source(NamedTuple):
    node: FunctionNode
    """The definition, with the line numbers of its file. It is shared, and must not be changed."""
    filename: str


# Code objects from different files compare equal if their text is, so the file name is a second key.
_found: WeakKeyDictionary[CodeType, dict[str, Source]] = WeakKeyDictionary()


def find_source(function: Callable[..., Any]) -> Source:
    """The definition of the code that a function or method runs. For a decorator's wrapper, that is the wrapper."""
    code = getattr(function, "__code__", None)
    if not isinstance(code, CodeType):
        raise SourceNotFound(f"{function!r} has no source, because it is not a function written in Python.")
    by_file = _found.setdefault(code, {})
    if code.co_filename not in by_file:
        by_file[code.co_filename] = Source(_find(code, function), code.co_filename)
    return by_file[code.co_filename]


def _find(code: CodeType, function: Callable[..., Any]) -> FunctionNode:
    has_text = False
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They were given when the text was first compiled.
        for search in (_definition_in_place, _definition_anywhere):
            for text in filter(None, _texts(code.co_filename, function)):
                has_text = True
                with suppress(SyntaxError, ValueError):
                    if node := search(_parse(text), code):
                        return node
    problem = f"The source of `{code.co_qualname}` cannot be found"
    if has_text and not code.co_filename.startswith("<"):
        raise SourceNotFound(
            f"{problem}: {code.co_filename} has changed since it was imported, or an import hook rewrote it. "
            "Reload the module or restart Python."
        )
    raise SourceNotFound(
        f"{problem}: Python keeps no text for {code.co_filename}. Define the function in a file, a notebook or IPython."
    )


def _texts(filename: str, function: Callable[..., Any]) -> Iterator[str]:
    module_globals = getattr(function, "__globals__", None)
    yield "".join(linecache.getlines(filename, module_globals))
    linecache.checkcache(filename)
    yield "".join(linecache.getlines(filename, module_globals))
    if filename == "<string>" and sys.argv[:1] == ["-c"]:
        yield sys.orig_argv[-len(sys.argv)]
    if filename.startswith("<"):
        # A frozen module's code does not name its file, and nor does code that has been sent to a worker.
        yield "".join(linecache.getlines((module_globals or {}).get("__file__") or ""))
        with suppress(OSError, TypeError):
            yield "".join(inspect.findsource(function)[0])  # Python's own prompt, from 3.13.
        yield from _bodies_of_cell_magics()


def _bodies_of_cell_magics() -> Iterator[str]:
    """IPython keeps a cell such as `%%time` only as the call that it turned it into."""
    for entry in reversed(list(linecache.cache.values())):
        if len(entry) == 4 and entry[2] and entry[2][0].startswith("get_ipython().run_cell_magic("):
            call: Any = ast.parse(entry[2][0], mode="eval").body
            yield sys.modules["IPython.core.inputtransformer2"].TransformerManager().transform_cell(call.args[2].value)


def _definition_in_place(module: ast.Module, code: CodeType) -> FunctionNode | None:
    for statement in module.body:
        if _first_line(statement) <= code.co_firstlineno <= (statement.end_lineno or 0):
            node = _locate(statement, code)
            # Where pytest has rewritten an `assert`, there is nothing to compare with.
            is_rewritten = any(name.startswith("@py") for inner in _nested(code) for name in inner.co_names)
            if node and (is_rewritten or code in _compilations(code, module, statement)):
                return node
    return None


def _definition_anywhere(module: ast.Module, code: CodeType) -> FunctionNode | None:
    """One that edits around it have moved, or that `%autoreload` has printed afresh and compiled by itself."""
    wanted = _without_places(code)
    for statement in module.body:
        definitions = [node for node in ast.walk(statement) if isinstance(node, FunctionNode)]
        if any(getattr(node, "name", "<lambda>") == code.co_name for node in definitions):
            for version in (statement, ast.parse(ast.unparse(statement)).body[0]):
                twins = [node for node in ast.walk(version) if isinstance(node, FunctionNode)]
                for compiled in _compilations(code, module, version):
                    if _without_places(compiled) == wanted and (node := _locate(version, compiled)):
                        return definitions[twins.index(node)]
    return None


def _without_places(code: CodeType) -> CodeType:
    constants = tuple(_without_places(each) if isinstance(each, CodeType) else each for each in code.co_consts)
    flags = code.co_flags & ~__future__.annotations.compiler_flag
    return code.replace(co_firstlineno=1, co_linetable=b"", co_consts=constants, co_flags=flags)


@lru_cache(maxsize=32)
def _parse(text: str) -> ast.Module:
    return ast.parse(text)


def _first_line(node: ast.stmt | ast.expr) -> int:
    return min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])


def _locate(statement: ast.stmt, code: CodeType) -> FunctionNode | None:
    """The definition that starts where the code does. Among lambdas, the innermost that holds all its instructions."""
    found = None
    for node in ast.walk(statement):
        if isinstance(node, FunctionNode) and _first_line(node) == code.co_firstlineno:
            if not isinstance(node, ast.Lambda):
                if node.name == code.co_name:
                    return node
            elif code.co_name == "<lambda>" and _holds(node.body, code):
                found = node
    return found


def _holds(body: ast.expr, code: CodeType) -> bool:
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    # The instructions that enter and leave a lambda have no columns of their own.
    spans: list[Any] = [span for span in code.co_positions() if span[3]]
    return bool(spans) and all(start <= (line, column) and (last, stop) <= end for line, last, column, stop in spans)


def _compilations(code: CodeType, module: ast.Module, statement: ast.stmt) -> Iterator[CodeType]:
    """All the code that a statement may have given, had it been compiled like `code`."""
    # The imports beside a statement change how its calls compile. IPython compiles each statement without them.
    flags = code.co_flags & __future__.annotations.compiler_flag | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    imports = [other for other in module.body if isinstance(other, ast.Import | ast.ImportFrom)]
    for body in ([*imports, statement], [statement], *[module.body] * (statement in module.body)):
        yield from _nested(compile(ast.Module(body, []), code.co_filename, "exec", flags, dont_inherit=True))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
