"""The functions of SciPy that are written in the primitives, or in plain Python."""

from loopgrad.library.scipy import (  # noqa: F401  # Importing them fills the registry.
    cosines,
    distances,
    equations,
    filters,
    fitpack,
    grids,
    linalg,
    minima,
    odes,
    peaks,
    pieces,
    quadrature,
    roots,
    sparse,
    special,
    spectra,
    splines,
    stats,
    tolerances,
)
