"""Reads the arguments, runs one command, and turns any error of the user's into one line and a non-zero status."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from loopgrad import backends
from loopgrad.errors import LoopgradError
from loopgrad.version import __version__

_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    module, function = options.handler
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            # Each command loads only what it needs.
            getattr(importlib.import_module(f"{__package__}.{module}"), function)(options)
            sys.stdout.flush()
    except BrokenPipeError:  # as in `loopgrad inspect model.pb | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else error)
    except LoopgradError as error:
        return _fail(error)
    except MemoryError as error:
        return _fail(f"there is not enough memory: {error}")
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0


def printable(text: object) -> str:
    """A file's names must not reach a terminal as its control codes."""
    return "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in str(text))


def _fail(message: object) -> int:
    print(f"loopgrad: error: {printable(message)}", file=sys.stderr)
    return 1


def _show_warning(message: Warning | str, *where: Any, **named: Any) -> None:
    print(f"loopgrad: warning: {printable(message)}", file=sys.stderr)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="loopgrad", description="Draw a function's control flow, or open a TensorFlow model without TensorFlow."
    )
    parser.add_argument("--version", action="version", version=f"loopgrad {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, module: str, purpose: str) -> argparse.ArgumentParser:
        made = commands.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")
        made.set_defaults(handler=(module, name))
        if module == "models":
            made.add_argument("model", metavar="MODEL", help="a .pb, .pbtxt or .meta file, or a SavedModel folder")
            made.add_argument("--checkpoint", metavar="PREFIX", help="the checkpoint that holds its variables")
        return made

    names: dict[str, Any] = {"metavar": "NAME", "nargs": "+", "action": "extend"}
    fetch_help = "tensors such as y:0; by default the model's outputs"

    cfg = command("cfg", "functions", "draw a Python function's control-flow graph, without running its file")
    cfg.add_argument("function", metavar="FILE:FUNCTION", help="such as solver.py:step or solver.py:Solver.step")
    cfg.add_argument("-o", "--output", metavar="OUT", help="an .svg or .dot file; by default DOT is printed")

    inspect = command("inspect", "models", "list a model's inputs, outputs, variables, loops and branches")
    inspect.add_argument("--json", action="store_true", help="print JSON")
    inspect.add_argument("-o", "--output", metavar="OUT", help="also draw the graph into an .svg or .dot file")

    run = command("run", "models", "run a model")
    run.add_argument("--feed", metavar="IN.npz", help="arrays named after tensors (x:0 or x) or a signature's inputs")
    run.add_argument("--fetch", help=fetch_help, **names)
    run.add_argument("--backend", choices=backends.NAMES, default="native")
    run.add_argument("-o", "--output", metavar="OUT.npz", help="by default the results are printed")

    convert = command("convert", "models", "write a model in another form")
    convert.add_argument("out", metavar="OUT", help=".pb, .pbtxt, .meta or .onnx, or no suffix for a SavedModel")
    convert.add_argument("--input", help="tensors to make inputs; by default the placeholders", **names)
    convert.add_argument("--fetch", help=fetch_help, **names)
    convert.add_argument("--feed", metavar="IN.npz", help="example inputs, where the file does not give their ranks")
    return parser
