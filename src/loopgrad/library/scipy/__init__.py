"""The functions of SciPy that are written in the primitives, or in plain Python."""

from loopgrad.library.scipy import equations, linalg, odes, quadrature, roots, special  # noqa: F401  # Importing them fills the registry.
