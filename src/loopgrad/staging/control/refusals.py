"""Refusals, and their first lines: the file, the line and the calls that led there, with the source marked."""

from __future__ import annotations

import ast
import linecache
import traceback
from collections.abc import Iterator

from loopgrad import ir
from loopgrad.errors import UnsupportedError
from loopgrad.staging.values.objects import Conflict

# Of a long chain of calls, so many are shown at each end.
SHOWN_CALLERS = 3
# The value of a variable whose assignment was refused.
SKIPPED = Conflict("", "")


class Refusal(UnsupportedError):
    def __init__(self, where: str, source: ir.Source | None, why: str, way_out: str = "") -> None:
        super().__init__(f"{where}{why}\n{way_out}".rstrip())
        self.source, self.why = source, why


class Reported(UnsupportedError):
    """Something cannot be staged because of a refusal that has been noted already."""


def describe_place(source: ir.Source | None, node: ast.AST | None) -> str:
    if source is None:
        return ""
    heading = f"{source}, in {source.function}"
    if callers := [f"{caller.function}, {caller}" for caller in _callers(source)]:
        if len(callers) > 2 * SHOWN_CALLERS:
            callers[SHOWN_CALLERS:-SHOWN_CALLERS] = ["..."]
        heading += f" (called from {'; from '.join(callers)})"
    line = linecache.getline(source.file, source.line).rstrip()
    if not line:
        return f"{heading}\n"
    indent = len(line) - len(line.lstrip())
    shown = f"{heading}\n    {line[indent:]}\n"
    if not isinstance(node, (ast.expr, ast.stmt)) or node.lineno != source.line:
        return shown
    # The AST counts bytes.
    encoded = line.encode()
    start = len(encoded[: node.col_offset].decode(errors="ignore"))
    end = len(encoded[: node.end_col_offset].decode(errors="ignore")) if node.end_lineno == node.lineno else len(line)
    return f"{shown}    {' ' * (start - indent)}{'^' * (end - start)}\n"


def _callers(source: ir.Source) -> Iterator[ir.Source]:
    while source.caller:
        yield (source := source.caller)


def explain_fault(where: str, fault: Exception) -> None:
    """A use of Python that staging did not foresee is refused like any other, with the fault as its cause."""
    *_, (frame, _) = traceback.walk_tb(fault.__traceback__)
    if frame.f_globals.get("__name__", "").startswith(("loopgrad.staging", "loopgrad.library", "loopgrad.ops")):
        why = f"This could not be compiled ({type(fault).__name__}: {fault})."
        raise Refusal(where, ir.current_source(), why, "Write it in another way, and please report this.") from fault
