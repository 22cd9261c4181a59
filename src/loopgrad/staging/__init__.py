"""Runs a function's AST over constants and graph values: what is known is evaluated, and the rest recorded as IR.

`heap`, `paths`, `joins`, `branches` and `loops` turn Python's mutable state and jumps into SSA regions. `statements`,
`expressions` and the modules that they call give the language its meaning. `outside`, `guards`, `structure` and
`effects` are the border with the caller. `program.stage` is the way in.
"""

from loopgrad.library import scipy  # noqa: F401
from loopgrad.library.python import builtin_functions, library_functions, marker_functions  # noqa: F401  # Importing them registers their stand-ins.
from loopgrad.staging.boundary.structure import Structure
from loopgrad.staging.hints import Hints
from loopgrad.staging.interpreter.stager import Stager
from loopgrad.staging.program import Program, Request, stage
from loopgrad.staging.values.objects import Intrinsic

__all__ = ["Hints", "Intrinsic", "Program", "Request", "Stager", "Structure", "stage"]
