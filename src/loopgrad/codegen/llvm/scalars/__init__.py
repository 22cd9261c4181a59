"""Each elementwise primitive as LLVM instructions, on one number or on a vector of them.

A result has the same bits at every width. No operand can trap or give poison, so idle lanes may hold anything.
"""

from loopgrad.codegen.llvm.scalars.dispatch import apply

__all__ = ["apply"]
