"""NumPy, `math`, `cmath`, `scipy.special` and the numeric builtins, written in terms of the primitives.

Every entry point takes known Python and NumPy objects, `Scalar`s and `Array`s in any mix, and passes anything else to
`Host.adopt`. It gives back the same kinds, alone or in plain tuples, named tuples and lists; never an ndarray. Whatever
is known while staging comes back as the object that CPython would give.
"""

from loopgrad.numpy_api import (  # noqa: F401  # Importing them fills the registry.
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
    scipy_linalg,
    selection,
    sorting,
    special,
    statistics,
)
from loopgrad.numpy_api.attributes import attribute, instance_of, length, python_type, set_attribute
from loopgrad.numpy_api.host import Host, installed
from loopgrad.numpy_api.indexing import getitem, position, setitem, span
from loopgrad.numpy_api.operands import row
from loopgrad.numpy_api.operators import binary, contains, inplace, unary
from loopgrad.numpy_api.registry import lookup
from loopgrad.numpy_api.scalars import as_index, as_scalar, number, truth
from loopgrad.numpy_api.values import Array, Buffer, Scalar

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
