"""Runs a loop's independent trips several at a time, as the lanes of small arrays that native code keeps in registers.

`trips` parts a trip's work from its changes to the carry, `predication` runs that work in lockstep, and `vectorizer`
chooses the loops and puts the two together. The method is that of Pharr and Mark, "ispc: A SPMD Compiler" (InPar 2012).
`heads` runs in lanes only the start of a trip that cannot run in them as a whole. Both record a group with `lockstep`.
A nest that fills a table from its neighbouring cells is found by `grids`, and `wavefronts` runs its rows as lanes.
"""

from loopgrad.passes.simd.vectorizer import Vectorizer

__all__ = ["Vectorizer"]
