"""NumPy, `math`, `cmath` and the numeric builtins, written in terms of the primitives.

Every entry point takes known Python and NumPy objects, `Scalar`s and `Array`s in any mix, and passes anything else to
`Host.adopt`. It gives back the same kinds, alone or in plain tuples, named tuples and lists; never an ndarray. Whatever
is known while staging comes back as the object that CPython would give.
"""

from loopgrad.library.numpy import (  # noqa: F401  # Importing them fills the registry.
    builtin_functions,
    calculus,
    creation,
    einsum,
    fourier,
    iterators,
    joining,
    linalg,
    math_functions,
    objects,
    polynomials,
    recipes,
    reductions,
    selection,
    sorting,
    statistics,
    subclasses,
)
