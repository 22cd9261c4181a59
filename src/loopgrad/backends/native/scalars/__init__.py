"""Each elementwise primitive as LLVM instructions, on one number or on a vector of them.

A result has the same bits at every width. No operand can trap or give poison, so idle lanes may hold anything.
"""

from loopgrad.backends.native.runtime.terms import llvm_type
from loopgrad.backends.native.scalars.dispatch import cost, emit, literal

__all__ = ["cost", "emit", "literal", "llvm_type"]
