"""Random draws: our own code for the bit generators, on which NumPy's distributions in C are called."""

from loopgrad.codegen.runtime.random.distributions import fill

__all__ = ["fill"]
