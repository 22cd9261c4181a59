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
    joining,
    linalg,
    math_functions,
    recipes,
    reductions,
    selection,
    sorting,
    statistics,
)
from loopgrad.library.numpy.attributes import attribute, instance_of, length, python_type, set_attribute
from loopgrad.library.numpy.indexing import getitem, position, setitem, span
from loopgrad.library.numpy.operands import row
from loopgrad.library.numpy.operators import binary, contains, inplace, unary
from loopgrad.library.numpy.registry import lookup
from loopgrad.staging.values.arrays import Array, Buffer, Scalar
from loopgrad.staging.values.host import Host, installed
from loopgrad.staging.values.scalars import as_index, as_scalar, number, truth

__all__ = [
    "Array",
    "Buffer",
    "Host",
    "Scalar",
    "as_index",
    "as_scalar",
    "attribute",
    "binary",
    "contains",
    "getitem",
    "inplace",
    "installed",
    "instance_of",
    "length",
    "lookup",
    "number",
    "position",
    "python_type",
    "row",
    "set_attribute",
    "setitem",
    "span",
    "truth",
    "unary",
]
