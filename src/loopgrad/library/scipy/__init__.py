"""The functions of SciPy that are written in the primitives, or in plain Python."""

from loopgrad.library.scipy import equations, grids, linalg, odes, quadrature, roots, special, splines  # noqa: F401  # Importing them fills the registry.
