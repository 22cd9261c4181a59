"""How each primitive is written as native code, one file for each family. Importing a file registers its rules."""

from loopgrad.backends.native.rules import arithmetic, branches, effects, linalg, loops, reductions, views, writes

__all__ = ["arithmetic", "branches", "effects", "linalg", "loops", "reductions", "views", "writes"]
