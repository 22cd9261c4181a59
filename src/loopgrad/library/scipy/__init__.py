"""The functions of SciPy that are written in the primitives."""

from loopgrad.library.scipy import linalg, special  # noqa: F401  # Importing them fills the registry.
