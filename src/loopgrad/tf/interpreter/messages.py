"""The ops that say something: assertions and prints. Nothing is ever written to a file that a model names."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.dataflow import Node
from loopgrad.tf import strings
from loopgrad.tf.interpreter.core import Interpreter
from loopgrad.tf.interpreter.registry import holds_strings, meaning
from loopgrad.tf.interpreter.values import Text
from loopgrad.tf.kernels import UnsupportedKernel, require

_STREAMS = ("stdout", "stderr", "log(info)", "log(warning)", "log(error)")
_MOST_SHOWN = 12


def _pieces(run: Interpreter, node: Node, first: int, values: Iterable[Any]) -> list[str | ir.Value]:
    """Some of a node's inputs, from the one at `first`, with spaces between them."""
    pieces: list[str | ir.Value] = []
    for tensor, value in zip(node.inputs[first:], map(run.contents, values), strict=False):
        if holds_strings(tensor, value) and value.is_const:
            pieces.append(_words(value.const))
        else:
            pieces += value.pieces if isinstance(value, Text) else [value if isinstance(value, ir.Value) else "?"]
        pieces.append(" ")
    return pieces[:-1]


def _words(ids: Any) -> str:
    return " ".join(text.decode(errors="replace") for text in strings.decode(np.ravel(ids)[:100]))


def _shown(value: Any) -> str:
    array = np.asarray(value)
    with contextlib.suppress(KeyError):
        if array.dtype == strings.IDS:
            return _words(array)
    return np.array2string(array, threshold=_MOST_SHOWN)


def _template(pieces: Sequence[str | ir.Value]) -> tuple[str, list[ir.Value]]:
    words = (piece.replace("{", "{{").replace("}", "}}") if isinstance(piece, str) else "{}" for piece in pieces)
    return "".join(words), [piece for piece in pieces if isinstance(piece, ir.Value)]


@meaning("Assert", outputs=None, lenient=True)
def assert_(run: Interpreter, node: Node, condition: Any, *data: Any) -> list[Any]:
    message, details = _template(_pieces(run, node, 1, data))
    require(run.array(condition, node.name), f"assertion failed: {message}", *details)
    return []


@meaning("StringFormat", lenient=True)
def string_format(run: Interpreter, node: Node, *values: Any) -> list[Any]:
    first, *words = node.attrs.get("template", "%s").split(node.attrs.get("placeholder", "%s"))
    pieces = [first]
    for position, (value, word) in enumerate(zip(values, words, strict=True)):
        pieces += [*_pieces(run, node, position, [value]), word]
    return [Text(node.name, pieces)]


@meaning("PrintV2", outputs=None, lenient=True)
def print_v2(run: Interpreter, node: Node, text: Any) -> list[Any]:
    stream = node.attrs.get("output_stream", "stderr")
    if stream not in _STREAMS:
        raise UnsupportedKernel("it prints to a file, and loopgrad never lets a model touch files")
    _print([*_pieces(run, node, 0, [text]), node.attrs.get("end", "\n")], stream)
    return []


@meaning("Print", lenient=True)
def print_(run: Interpreter, node: Node, value: Any, *data: Any) -> list[Any]:
    _print([node.attrs.get("message", ""), *_pieces(run, node, 1, data), "\n"], "stderr")
    return [value]


def _print(pieces: Sequence[str | ir.Value], stream: str) -> None:
    template, values = _template(pieces)
    write = functools.partial(_write, template, stream)
    if ir.current_region() is None:
        write(tuple(value.const for value in values))
    else:
        ops.callback(write, values)


def _write(template: str, stream: str, values: tuple[Any, ...]) -> None:
    (sys.stdout if stream == "stdout" else sys.stderr).write(template.format(*map(_shown, values)))
