"""Runs a function's AST over constants and graph values: what is known is evaluated, and the rest recorded as IR.

Each part uses only those before it. `values` is the data of a staged program, and `protocol` what can be done with any
value. `boundary` is the border with the caller, and `control` turns mutable state and jumps into SSA regions. `objects`
has a kind for each of Python's own types, and `interpreter` stages the syntax. `program.stage` is the way in. What
numbers, arrays and library functions mean is registered by `loopgrad.library`.
"""

from loopgrad.staging import interpreter, objects  # noqa: F401
from loopgrad.staging.hints import Hints
from loopgrad.staging.interpreter.stager import Stager
from loopgrad.staging.program import Program, Request, stage
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.models import Intrinsic
from loopgrad.staging.protocol.structure import Structure

__all__ = ["Context", "Hints", "Intrinsic", "Program", "Request", "Stager", "Structure", "stage"]
