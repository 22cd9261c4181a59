"""Which of NumPy's, SciPy's and Python's functions can be staged, and by what.

A function is listed under its public name and found by identity, in the modules that the program has already imported.
Its implementation declares exactly the arguments that it honours. With any other, the library's own Python is staged,
and a compiled function is refused.
"""

from __future__ import annotations

import functools
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from loopgrad.library.numpy import arguments, operands
from loopgrad.staging.origins import register_prelude
from loopgrad.staging.values import host
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.host import refuse, throw
from loopgrad.staging.values.views import Order

Function = TypeVar("Function", bound=Callable[..., Any])
# The source of what we list from these would only be refused further in, where the argument has no name.
ENDS_IN_COMPILED_CODE = ("scipy.integrate.quad", "scipy.integrate.odeint", "scipy.optimize.", "scipy.linalg.")


class NotHonoured(Exception):
    """An implementation leaves a call to the library's own source, before it has recorded anything that shows."""


class Implementation:
    """Stages calls of one function. An IR value that `function` gives back becomes a new array or a NumPy scalar."""

    def __init__(self, name: str, function: Callable[..., Any], original: Any = None) -> None:
        self.name, self.function, self.original = name, function, original

    def __call__(self, *args: Any, **named: Any) -> Any:
        given = tuple(map(_adopted_array, args)), {key: _adopted_array(value) for key, value in named.items()}
        original, out = self.original or resolve(self.name), None
        args, named = arguments.narrowed(self.function, original, *given)
        if "out" in _parameters(original) and "out" not in _parameters(self.function):
            out = named.pop("out", None)
        try:
            if complaint := arguments.mismatch(self.function, args, named):
                if theirs := arguments.mismatch(original, *given):
                    throw(TypeError, f"{self.name.rpartition('.')[2]}() {theirs}")
                raise NotHonoured(complaint)
            found = self.function(*args, **named)
        except NotHonoured as error:
            if _with_source(original) and not self.name.startswith(ENDS_IN_COMPILED_CODE):
                return call_source(original, *given[0], **given[1])
            refuse(f"`{self.name}` is not supported with these arguments: {error}.", "Leave the argument out.")
        if out is not None:
            return operands.cast_into(operands.value_of(found), out)
        order: Order = "C" if operands.common_order(_leaves((*args, *named.values()))) == "C" else None
        return operands.result(found, order)

    def __repr__(self) -> str:
        return f"<staged {self.name}>"


def _parameters(function: Any) -> Any:
    return getattr(arguments.signature_of(function), "parameters", ())


def _adopted_array(x: Any) -> Any:
    return operands.adopted(x) if isinstance(x, np.ndarray) else x


def _leaves(items: Any) -> list[Array]:
    nested = (_leaves(x) if type(x) in (list, tuple) else [x] for x in items)
    return [x for group in nested for x in group if isinstance(x, Array)]


@functools.cache
def _with_source(original: Any) -> Any:
    """The same function of Python as another object, which is not listed. None if it is compiled."""
    function = getattr(original, "_implementation", original)
    if not isinstance(function, types.FunctionType):
        return None
    twin = types.FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    twin.__defaults__, twin.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    return twin


def call_source(original: Any, /, *args: Any, **named: Any) -> Any:
    """Stage the Python of a function that is listed."""
    return host.current().call(_with_source(original), *args, **named)


FUNCTIONS: dict[str, Implementation] = {}
METHODS: dict[str, Implementation] = {}
# The methods of ufuncs, such as `outer`. Each takes the ufunc first.
UFUNC_METHODS: dict[str, Implementation] = {}
# What stages a call of an instance, by its type. Each takes the instance first.
CALLED_OBJECTS: dict[type, Implementation] = {}
# Each gives what stages a function of some kind that is not listed by name, such as a ufunc.
FINDERS: list[Callable[[Any], Implementation | None]] = []
_by_identity: dict[tuple[int, int], tuple[object, Implementation]] = {}
_unresolved: dict[str, list[Implementation]] = {}


def implements(*names: str, method: str | None = None) -> Callable[[Function], Function]:
    """List a function under public names, and as a method of arrays. A name with no dot is NumPy's."""

    def register(function: Function) -> Function:
        for name in names:
            full = name if "." in name else f"numpy.{name}"
            FUNCTIONS[full] = Implementation(full, function)
            _unresolved.setdefault(full.rpartition(".")[0], []).append(FUNCTIONS[full])
        if method:
            METHODS[method] = Implementation(f"ndarray.{method}", function, getattr(np.ndarray, method))
        return function

    return register


def recipe(*names: str) -> Callable[[Function], Function]:
    """List a function of plain Python, which is staged as the user's own would be."""

    def register(function: Function) -> Function:
        register_prelude(function.__module__)

        @implements(*names)
        @functools.wraps(function)
        def staged(*args: Any, **named: Any) -> Any:
            return host.current().call(function, *args, **named)

        return function

    return register


def resolve(name: str) -> Any:
    """The object of that name, if its module has been imported. This never imports one."""
    owner, _, attribute = name.rpartition(".")
    if name in sys.modules or not owner:
        return sys.modules.get(name)
    found = resolve(owner)
    return vars(found).get(attribute) if inspect.ismodule(found) else getattr(found, attribute, None)


def _identity(function: object) -> tuple[int, int]:
    """A method is bound anew each time that it is looked up."""
    return (id(function.__self__), id(function.__func__)) if inspect.ismethod(function) else (0, id(function))


def _index_imported_modules() -> None:
    imported = [owner for owner in list(_unresolved) if owner.partition(".")[0] in sys.modules]
    for owner in [owner for owner in imported if resolve(owner) is not None]:
        for implementation in _unresolved.get(owner, ()):
            if (original := resolve(implementation.name)) is not None:
                _by_identity[_identity(original)] = original, implementation
        _unresolved.pop(owner, None)


def lookup(function: object) -> Callable[..., Any] | None:
    """What stages a call of this function, if it is one that we know."""
    if _is_ours(function):
        return function  # type: ignore[return-value]
    _index_imported_modules()
    if found := _by_identity.get(_identity(function)):
        return found[1]
    if unlisted := next(filter(None, (find(function) for find in FINDERS)), None):
        return unlisted
    if type(function) in CALLED_OBJECTS:
        return functools.partial(CALLED_OBJECTS[type(function)], function)
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if isinstance(owner, np.ufunc) and name in UFUNC_METHODS and lookup(owner):
        return functools.partial(UFUNC_METHODS[name], owner)
    if (type(owner) is np.ndarray or isinstance(owner, np.generic)) and name in METHODS:
        return functools.partial(METHODS[name], owner)
    return METHODS.get(name) if getattr(function, "__objclass__", None) is np.ndarray else None


def _is_ours(function: object) -> bool:
    """Whether this is called directly with staged arguments."""
    return isinstance(function.func if isinstance(function, functools.partial) else function, Implementation)
