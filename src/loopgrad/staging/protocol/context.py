"""All that a kind of value, or the model of a function, may ask of staging. It knows nothing of syntax."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn, Protocol

from loopgrad import ir
from loopgrad.staging.protocol.structure import Structure
from loopgrad.staging.values.arrays import Buffer
from loopgrad.staging.values.dims import Flag
from loopgrad.staging.values.heap import Box, Heap
from loopgrad.staging.values.host import Host
from loopgrad.staging.values.objects import TaggedUnion
from loopgrad.staging.values.requests import Decision, Site


class Context(Host, Protocol):
    heap: Heap
    # The graph's only inputs are to be the arguments, as for an export.
    bake: bool
    # The floating-point errors at which NumPy would raise here, by the names that `np.errstate` has for them.
    watched: frozenset[str]

    @property
    def is_returning(self) -> bool:
        """Whether the result of the whole function is being worked out."""

    def warn(self, source: ir.Source | None, text: str) -> None:
        """Tell the user, once the function has been compiled, of something that is probably not what they meant."""

    def granted(self, decision: Decision) -> bool:
        """Whether an earlier `need` asked for this."""

    def decisions(self, sort: Any) -> list[Any]:
        """Those of this class that have been granted, in order."""

    def placed(self, made: Any, site: Site) -> Any:
        """A new mutable object, which nothing else holds yet: itself, or a reference if its site is pooled."""

    def usable(self, value: Any) -> Any:
        """The value, as far as this path settles a tagged union. One that was lost where paths met is refused."""

    def contents(self, box: Box) -> Any:
        """What a box holds, if that is usable."""

    def store(self, box: Box, value: Any) -> None:
        """Change what a box holds on this path."""

    def grow(self, buffer: Buffer, value: ir.Value) -> None:
        """Give a buffer more rows. That changes nothing which an alias could see."""

    def set_field(self, owner: Any, name: str, value: Any) -> None:
        """Change one of the `fields` of an object."""

    def tell_apart(self, first: Any, second: Any) -> None:
        """The program depends, here, on whether two mutable objects are the same. It returns if they cannot alias."""

    def is_one_object(self, first: Any, second: Any) -> bool:
        """`first is second`, for immutable values, which staging makes anew at will. Only the caller's can be told."""

    def options(self, union: TaggedUnion) -> list[tuple[int, Any]]:
        """What a tagged union may be on this path, with the tags."""

    def branch(self, pred: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        """`then() if pred else otherwise()`."""

    def split(self, value: Any, use: Callable[[Any], Any]) -> Any:
        """`use(value)`, on a path of its own for each thing that the value may be."""

    def for_each_option(self, use: Callable[..., Any], *values: Any) -> Any:
        """`use(*values)`, on a path for each outcome of the tagged unions among them."""

    def raise_(self, error: Any) -> NoReturn:
        """The program raises this staged exception."""

    def truth(self, value: Any) -> Flag:
        """`bool(value)`."""

    def evaluated(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a pure function on known arguments. What it raises, the program raises."""

    def own(self, result: Any) -> Any:
        """What a library's function, or a call on known arguments, has just made, as staged values."""

    def held(self, thing: Any) -> Any:
        """A real object that existed before the call, as a staged value. What is learned of it is guarded."""

    def read(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Have CPython make a call that changes nothing: now, and as a guard before each call of the program."""

    def can_read(self, *values: Any) -> bool:
        """Whether none of these depends on the data, so that they can be given to `read`."""

    def expose(self, thing: Any) -> None:
        """CPython may change this real object while the program runs, so `read` has to look into it then."""

    def is_exposed(self, thing: Any) -> bool: ...

    def session(self) -> ir.Value:
        """The number of the `Session` in which a run keeps what its calls out make."""

    def catchable(self) -> Iterable[type[BaseException]]:
        """The classes of exception that the `try` statements around here have handlers for."""

    def variable(self, owner: Any, name: str) -> Box:
        """A variable of a module, given its dict, or what a class or a real object keeps. It is written back."""

    def flatten(self, value: Any) -> tuple[list[ir.Value], Structure]:
        """A snapshot, from which `unflatten` makes a copy. Flags and lengths are leaves too."""

    def unflatten(self, structure: Structure, values: Sequence[ir.Value]) -> Any:
        """A value of this structure, with these leaves."""

    def copy(self, value: Any) -> Any:
        """A deep copy. Known numbers stay known."""

    def isolated(self, code: Callable[[], Any]) -> tuple[Any, Any]:
        """Stage code in a region that the caller has opened, and give a copy of its result, and its `Escapes`.

        What it changes of older objects is undone until those are made. If it always raises, so does this: `PathEnded`.
        """
