"""What can be told of a real object from where it comes from: whether it can change, and whether calling it can."""

from __future__ import annotations

import datetime
import decimal
import enum
import fractions
import importlib
import inspect
import re
import sys
import types
from typing import Any

import numpy as np

from loopgrad.staging.values.heap import UNBOUND

# Our own modules that are staged from their source. Their lines are not the user's, and their globals never change.
PRELUDES: set[str] = set()
register_prelude = PRELUDES.add
# Bits of a class's `__flags__`. One that a `class` statement made can be subclassed and changed.
IMMUTABLE_TYPE, HEAP_TYPE, BASE_TYPE = 1 << 8, 1 << 9, 1 << 10

# Nothing about these can change, so what is done with them can be done while staging.
IMMUTABLE = (
    *(type(None), types.EllipsisType, types.NotImplementedType, str, bytes, range, frozenset, enum.Enum),
    *(type, types.UnionType, types.GenericAlias, type(sys.float_info), type(sys.version_info)),
    *(types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType, types.CodeType),
    types.GetSetDescriptorType,
    *(fractions.Fraction, decimal.Decimal, datetime.date, datetime.time, datetime.timedelta, datetime.timezone),
    *(re.Pattern, re.Match, inspect.Signature, inspect.Parameter),
    *(np.dtype, np.finfo, np.iinfo, np.ufunc, type(np.sum)),
)

# Whether a function keeps state cannot be seen from outside. These packages promise that theirs do not, but for the
# names and the parameters below. Any other function is staged from its source, or left for run time.
_STATELESS = frozenset(
    {"builtins", "math", "cmath", "operator", "_operator", "re", "string", "textwrap", "unicodedata", "_struct"}
    | {"fractions", "decimal", "statistics", "typing", "collections", "numpy", "scipy"}
)
_STATEFUL_NAME = re.compile(
    r"random|rvs$|\.(io|datasets|testing)\.|printoptions|seterr|bufsize|[._]set_|_backend$|_workers$"
    r"|^(open|input|print|exec|eval|id|vars|dir|breakpoint|__import__)$|\.(now|utcnow|today|fromfile|loadtxt)$"
)
_STATEFUL_PARAMETERS = frozenset(("rng", "seed", "random_state", "file", "fname", "file_name", "filename"))


def is_python_class(kind: type) -> bool:
    """Whether a `class` statement made it, so that its attributes can change."""
    return kind.__flags__ & (BASE_TYPE | IMMUTABLE_TYPE) == BASE_TYPE


def is_plain_class(kind: type) -> bool:
    """Whether its instances are no more than their attributes."""
    if kind is types.SimpleNamespace:
        return True
    is_python = kind is not object and all(map(is_python_class, kind.__mro__[:-1]))
    is_made_plainly = kind.__new__ is object.__new__ or not is_standard(kind)
    is_itself = not any("__class__" in vars(each) for each in kind.__mro__[:-1])
    return is_python and is_made_plainly and is_itself and not issubclass(kind, IMMUTABLE)


def is_immutable(thing: Any) -> bool:
    """A function stays itself only if it is not staged from its source, and then it is as good as a builtin."""
    return isinstance(thing, (*IMMUTABLE, types.FunctionType)) or type(thing).__module__ == "typing"


def is_standard(kind: type) -> bool:
    """Whether it is one of Python's or NumPy's own classes, whose operators and properties do nothing but read."""
    package = str(kind.__module__).partition(".")[0]
    return package in sys.stdlib_module_names or package == "numpy" or not is_python_class(kind)


def is_value(thing: Any) -> bool:
    """Whether it is compared and hashed by its contents, which Python's data model allows only if it is immutable."""
    if type(thing).__eq__ is object.__eq__ or not is_standard(type(thing)):
        return False
    try:
        hash(thing)
    except (TypeError, ValueError):
        return False
    return True


def holds_objects(array: np.ndarray) -> bool:
    """Whether its items are objects, text, dates or records, and not numbers."""
    return array.dtype.kind not in "biufc"


def is_pure(function: Any) -> bool:
    """Whether its result depends on its arguments alone, so that a call on known ones can be made while staging."""
    if isinstance(function, type) and issubclass(function, IMMUTABLE):
        return function is not type
    owner = getattr(function, "__self__", None)
    if _STATEFUL_NAME.search(qualified_name(function)):
        return False
    if owner is not None and not isinstance(owner, types.ModuleType):
        is_ours = isinstance(function, types.BuiltinMethodType) or isinstance(owner, type)
        is_fixed = is_pure(owner) if isinstance(owner, type) else isinstance(owner, IMMUTABLE)
        return is_fixed and (is_ours or not isinstance(owner, enum.Enum))
    if isinstance(function, np.ufunc) or issubclass(getattr(function, "__objclass__", object), IMMUTABLE):
        return True
    if str(getattr(function, "__module__", None)).partition(".")[0] not in _STATELESS:
        return False
    code = getattr(inspect.unwrap(function), "__code__", None)
    return code is None or _STATEFUL_PARAMETERS.isdisjoint(code.co_varnames)


def qualified_name(thing: Any) -> str:
    name = getattr(thing, "__qualname__", None) or getattr(thing, "__name__", None) or type(thing).__name__
    module = getattr(thing, "__module__", None)
    return f"{module}.{name}" if isinstance(module, str) and module != "builtins" else name


def blank_instance(kind: type) -> Any:
    """An instance with no attributes. No code of the class's runs."""
    builtin: Any = next(base for base in kind.__mro__ if not base.__flags__ & HEAP_TYPE)
    return builtin.__new__(kind)


def own_attribute(instance: Any, name: str) -> Any:
    """An attribute that the instance holds itself. No code of the user's runs."""
    slot = getattr(type(instance), name, None)
    if type(slot) is not types.MemberDescriptorType:
        return getattr(instance, "__dict__", {}).get(name, UNBOUND)
    try:
        return slot.__get__(instance)
    except AttributeError:
        return UNBOUND


def slots_of(kind: type) -> list[str]:
    declared = (pair for base in kind.__mro__ for pair in vars(base).items())
    return [name for name, each in declared if type(each) is types.MemberDescriptorType and name != "__dict__"]


def signature(function: Any) -> inspect.Signature:
    """From Python 3.14 this is when annotations are evaluated, and one may name something that does not exist."""
    if sys.version_info >= (3, 14):
        return inspect.signature(function, annotation_format=importlib.import_module("annotationlib").Format.STRING)
    return inspect.signature(function)
