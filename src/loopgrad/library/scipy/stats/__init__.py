"""The distributions of `scipy.stats`. Their own formulas are staged, behind our version of what they have in common."""

from loopgrad.library.scipy.stats import formulas, generic, objects  # noqa: F401  # Importing them fills the registry.
