"""Random draws. A generator's state is an array of words, and a draw gives the next state with its numbers."""

from loopgrad.ops.random.draws import ROUTINES, ByNumPy, draw

__all__ = ["ROUTINES", "ByNumPy", "draw"]
