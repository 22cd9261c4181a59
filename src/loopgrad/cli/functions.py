"""`loopgrad cfg`. The file is parsed, and never imported."""

from __future__ import annotations

import argparse
import ast
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from loopgrad import cfg as control_flow
from loopgrad import viz
from loopgrad.errors import LoopgradError

Definition = ast.FunctionDef | ast.AsyncFunctionDef


def cfg(options: argparse.Namespace) -> None:
    file, _, name = options.function.rpartition(":")
    if not file or not name:
        raise LoopgradError(f"name a function as FILE:FUNCTION, such as solver.py:step, not as {options.function!r}")
    picture = viz.picture(control_flow.build(_find(file, name)))
    if options.output:
        draw(picture, options.output)
    else:
        print(picture.dot)


def draw(picture: viz.Picture, path: str) -> None:
    try:
        picture.save(path)
    except ValueError as error:
        raise LoopgradError(str(error)) from None


def _find(file: str, name: str) -> Definition:
    try:
        module = ast.parse(Path(file).read_bytes(), file)
    except (SyntaxError, ValueError) as error:
        raise LoopgradError(f"{file}: it is not valid Python: {error}") from None
    name = unicodedata.normalize("NFKC", name)  # As the parser does with the file's names.
    functions = dict(_definitions(module, ""))
    nested = [each for each in functions if each.endswith(f".{name}")]
    if name not in functions and len(nested) != 1:
        raise LoopgradError(f"{file}: it has no function {name!r}. It has {', '.join(nested or functions) or 'none'}")
    return functions[name if name in functions else nested[0]]


def _definitions(node: ast.AST, prefix: str) -> Iterator[tuple[str, Definition]]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, Definition):
            yield prefix + child.name, child
        if not isinstance(child, ast.expr):
            is_scope = isinstance(child, Definition | ast.ClassDef)
            yield from _definitions(child, f"{prefix}{getattr(child, 'name', '')}." if is_scope else prefix)
