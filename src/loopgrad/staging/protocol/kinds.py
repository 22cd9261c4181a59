"""A kind says what can be done with one sort of staged value, as a type's slots do in CPython.

To add one, subclass `Kind` (or one of `objects.bases`), and register it for the class of its values. An operation
meets a kind only after tagged unions have been split and the special methods of a user's class have been tried.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, NoReturn

from loopgrad import ir
from loopgrad.staging import origins, prelude
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.indexed import IndexedIterator
from loopgrad.staging.protocol.joiner import Builder, Column, Joiner
from loopgrad.staging.protocol.models import bound_method
from loopgrad.staging.protocol.structure import Structure, TreeDef
from loopgrad.staging.values.arrays import Buffer
from loopgrad.staging.values.dims import Flag
from loopgrad.staging.values.heap import UNBOUND
from loopgrad.staging.values.objects import NUMBERS, TaggedUnion
from loopgrad.staging.values.requests import NeedsConstant
from loopgrad.staging.values.scalars import number

if TYPE_CHECKING:
    from loopgrad.staging.protocol.snapshot import Snapshot, TreeMap

Operator = Callable[..., Any]


class Call(NamedTuple):
    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Members(NamedTuple):
    """The parts of a container, and how to make one like it."""

    tree: TreeDef
    parts: Sequence[Any]


class Kind:
    """The defaults refuse, or raise what CPython raises for an object without the operation."""

    # Of two operands, the kind with the higher priority is asked first.
    priority = 0
    # All its operations are modelled, so one that is missing is the program's error and not a refusal.
    is_complete = False
    # It is a number or an array; it can be indexed by position.
    is_numeric = is_sequence = False
    # So many values of such kinds can be the options of a tagged union.
    most_options: float = 32
    methods: ClassVar[Mapping[str, Any]] = {}

    # What it is.

    def python_type(self, value: Any) -> type:
        return type(value)

    def seen_class(self, cx: Context, value: Any) -> Any:
        """`type(value)`, as the program sees it."""
        return self.python_type(value)

    def type_name(self, value: Any) -> str:
        return self.python_type(value).__name__

    def instance_of(self, value: Any, classes: Any) -> Any:
        return issubclass(self.python_type(value), classes)

    def is_known(self, value: Any) -> bool:
        """Whether it is the very object that CPython would have."""
        return False

    def is_constant(self, value: Any) -> bool:
        """Whether it is known, and nothing about it can change between calls."""
        return False

    def identity(self, value: Any) -> Any:
        """What stands for a mutable object in the heap. None if it is immutable."""
        return None

    def is_same(self, cx: Context, value: Any, other: Any) -> Flag:
        """Whether another staged value, which `tell_apart` has let pass, stands for the same object."""
        return False

    def settled(self, value: Any, settle: Callable[[Any], Any]) -> Any:
        """The value with `settle` applied to each part that a library function may look into."""
        return value

    # Attributes.

    def attribute(self, cx: Context, owner: Any, name: str) -> Any:
        """The attribute, which may be `UNBOUND` on some paths or on all."""
        if name in self.methods:
            return bound_method(self.methods[name], owner)
        if self.methods and not self.has_attribute(cx, owner, name):
            return UNBOUND
        cx.refuse(
            f"`{self.type_name(owner)}.{name}` is not supported.",
            "Use it outside the compiled function and pass the result in.",
        )

    def has_attribute(self, cx: Context, owner: Any, name: str) -> Flag:
        if self.is_known(owner):
            return hasattr(owner, name)
        return any(name in vars(each) for each in self.python_type(owner).__mro__)

    def set_attribute(self, cx: Context, owner: Any, name: str, value: Any) -> None:
        """`owner.name = value`, or with `UNBOUND`, `del owner.name`."""
        if owner is None or self.python_type(owner) in (tuple, str, list, dict, set):
            cx.throw(AttributeError, (f"'{self.type_name(owner)}' object attribute '{name}' cannot be set",))
        cx.refuse(
            f"Setting an attribute of a `{self.type_name(owner)}` is not supported.", "Set it outside the function."
        )

    def set_field(self, cx: Context, owner: Any, name: str, value: Any) -> bool:
        """Change an attribute that is not among the `fields`, and say whether it was one such."""
        return False

    def special(self, cx: Context, owner: Any, name: str) -> Any:
        """A special method that the user's class defines, bound; otherwise None."""
        return None

    # Items.

    def length(self, cx: Context, value: Any) -> Any:
        if not self.has_positions(value):
            unsupported(cx, "len()", value)
        return number(self.indexed(cx, value).length())

    def truth(self, cx: Context, value: Any) -> Flag:
        cx.need(NeedsConstant(value))
        cx.refuse(f"The truth of this `{self.type_name(value)}` is not known to compiled code.", "Test it outside.")

    def as_key(self, value: Any) -> Any:
        """What stands for it as a key of a dict: a tuple of numbers and known objects, if it can be hashed natively."""
        return value

    def splits_key(self, owner: Any) -> bool:
        """Whether `getitem` and `setitem` need the tagged unions in a key to have been split."""
        return True

    def getitem(self, cx: Context, owner: Any, key: Any) -> Any:
        unsupported(cx, "[]", owner)

    def setitem(self, cx: Context, owner: Any, key: Any, value: Any) -> None:
        """`owner[key] = value`, or with `UNBOUND`, `del owner[key]`."""
        unsupported(cx, "item assignment", owner)

    def contains(self, cx: Context, container: Any, item: Any) -> Any:
        return cx.call(prelude.contains, container, item)

    # Operators and calls. `op` is a function of the `operator` module.

    def unary(self, cx: Context, op: Operator, value: Any) -> Any:
        unsupported(cx, op.__name__, value)

    def binary(self, cx: Context, op: Operator, left: Any, right: Any) -> Any:
        """`op(left, right)`, where either is of this kind, or NotImplemented."""
        return NotImplemented

    def gives_way(self, cx: Context, value: Any, other: Any) -> bool:
        """Whether an operator with this value on its left gets as far as the reflected method that the other has."""
        return True

    def inplace(self, cx: Context, op: Operator, left: Any, right: Any) -> Any:
        """What `left op= right` binds `left` to, or NotImplemented if that is `op(left, right)`."""
        return NotImplemented

    def is_callable(self, cx: Context, value: Any) -> bool:
        return self.special(cx, value, "__call__") is not None

    def real_function(self, value: Any) -> Any:
        """The real object by which a model of it is found, if there is one."""
        return None

    def forward(self, cx: Context, call: Call) -> Call | None:
        """The call that a call of this value comes down to. None if only CPython can make it."""
        if method := self.special(cx, call.function, "__call__"):
            return call._replace(function=method)
        cx.throw(TypeError, (f"'{self.type_name(call.function)}' object is not callable",))

    def copy(self, cx: Context, value: Any) -> Any:
        """`copy.copy(value)`."""
        return value if self.identity(value) is None else cx.call(self.attribute(cx, value, "copy"))

    # Iteration.

    def has_positions(self, value: Any) -> bool:
        return self.is_sequence

    def indexed(self, cx: Context, value: Any) -> IndexedIterator:
        """The items of something that `has_positions`."""
        raise NotImplementedError

    def iterated(self, cx: Context, value: Any) -> Any:
        """What to go through in place of something that has no positions, such as a generator."""
        if value is None or self.is_numeric:
            cx.throw(TypeError, (f"'{self.type_name(value)}' object is not iterable",))
        cx.refuse(f"A `{self.type_name(value)}` cannot be iterated in compiled code.", "Pass a list or an array.")

    def listed(self, cx: Context, value: Any) -> Any:
        """`list(value)`, if that takes no loop."""
        return None

    def in_any_order(self, cx: Context, value: Any) -> Any:
        """What to go through where the order of the items cannot show."""
        return value

    # NumPy.

    def adopted(self, cx: Context, value: Any) -> Any:
        """The value in a form that NumPy's functions take: see `Host.adopt`."""
        return value

    def array_function(self, cx: Context, call: Call) -> Any:
        """A call of a NumPy function with this value among its arguments, or NotImplemented to leave it to NumPy."""
        return NotImplemented

    def is_array_like(self, cx: Context, value: Any) -> bool:
        """Whether a transform that adds or removes axes takes it as an array, though it is not one."""
        return False

    # Joins: of branches, and of the state before a loop with that after a trip.

    def signature(self, join: Joiner, value: Any) -> Hashable:
        """What values must share to be joined as one."""
        return id(value)

    def join(self, join: Joiner, column: Column) -> Builder:
        """Values with one signature."""
        return join.known(first_of(column))

    def meet(self, join: Joiner, value: Any, others: Sequence[Any]) -> None:
        """The value is about to be in a tagged union with others, which a request may yet avoid."""

    def blank(self, value: Any) -> Any:
        """A new mutable object like this one, whose `fields` are still to be filled."""
        raise NotImplementedError

    def fields(self, value: Any) -> Mapping[Any, Any]:
        """The locations of a mutable object. A box is its own."""
        return {None: value}

    def field(self, value: Any, name: Any) -> Any:
        return value

    def join_contents(self, join: Joiner, column: Column) -> Builder:
        """What boxes of this kind hold."""
        return join.value(column)

    def growing_axes(self, box: Any) -> tuple[int, ...] | None:
        """None unless the box holds arrays that are updated in place. Otherwise their axes whose lengths change."""
        return None

    def children(self, value: Any) -> Iterable[tuple[Hashable, Any]]:
        """The values that it leads to, from which a loop guesses what it carries."""
        return ()

    # Flattening and rebuilding.

    def members(self, value: Any) -> Members | None:
        """The parts of a container, unless which it has depends on the data."""
        return None

    def stored_members(self, value: Any) -> Members | None:
        """The parts that have columns of their own where the value is an item of a list."""
        return self.members(value)

    def varying_build(self, value: Any) -> ir.Dim | None:
        """The tag or the length on which it depends what parts the value has, if there is one."""
        return None

    def flatten(self, snapshot: Snapshot, value: Any) -> Structure:
        """Give the snapshot the IR values in it, and say how to make it again from those."""
        raise NotImplementedError

    def mapped(self, change: TreeMap, value: Any) -> Any:
        """A copy in which each number and array has been changed, for a transform."""
        return None if change.is_derivative else value

    def layout(self, cx: Context, value: Any) -> Any:
        """Its `Layout` as an item of a list whose length depends on the data, or None if it cannot be one."""
        return None


_registered: dict[type, Kind] = {}


def register_kind(kind: Kind, *classes: type) -> None:
    """The kind serves values of these classes, and of their subclasses that have none of their own."""
    _registered.update(dict.fromkeys(classes, kind))
    _kind_for.cache_clear()


def serves(*classes: type) -> Callable[[Any], Any]:
    """Register the class below as a kind."""

    def register(kind: Any) -> Any:
        register_kind(kind(), *classes)
        return kind

    return register


def all_kinds() -> Iterable[Kind]:
    return dict.fromkeys(_registered.values())


@functools.lru_cache(maxsize=1024)
def _kind_for(class_: type) -> Kind:
    """A member of an enum stays itself, whatever else its class derives from, and so does a user's sort of number."""
    is_own_number = issubclass(class_, NUMBERS) and origins.is_python_class(class_)
    bases = (object,) if is_own_number or issubclass(class_, enum.Enum) else class_.__mro__
    return next(_registered[base] for base in bases if base in _registered)


def kind_of(value: Any) -> Kind:
    return _kind_for(type(value))  # type: ignore[arg-type]


def first_of(column: Column) -> Any:
    return next(iter(column.values()))


def objects_in(*values: Any) -> Iterator[Any]:
    """The identities of the mutable objects that these values hold directly, and not through other such."""
    for value in values:
        kind = kind_of(value)
        if (identity := value if type(value) is Buffer else kind.identity(value)) is not None:
            yield identity
        elif isinstance(value, (tuple, TaggedUnion)):
            yield from objects_in(*(value if isinstance(value, tuple) else value.options))
        else:
            yield from objects_in(*(child for _, child in kind.children(value)))


def class_of(value: Any) -> type:
    return kind_of(value).python_type(value)


def type_name(value: Any) -> str:
    return kind_of(value).type_name(value)


def is_known(value: Any) -> bool:
    return kind_of(value).is_known(value)


def are_constants(*values: Any) -> bool:
    return all(kind_of(value).is_constant(value) for value in values)


def has_positions(value: Any) -> bool:
    return kind_of(value).has_positions(value)


def members(value: Any) -> Members | None:
    return kind_of(value).members(value)


def parts_of(value: Any) -> Sequence[Any]:
    found = members(value)
    return found.parts if found else ()


def are_complete(*values: Any) -> bool:
    return all(kind_of(value).is_complete or are_constants(value) for value in values)


def unsupported(cx: Context, what: str, *operands: Any) -> NoReturn:
    """An operation that no kind covers. It is the program's error only if staging understands every operand."""
    names = " and ".join(f"'{type_name(each)}'" for each in operands)
    if are_complete(*operands):
        cx.throw(TypeError, (f"unsupported operand type(s) for {what}: {names}",))
    cx.need(NeedsConstant(operands))
    cx.refuse(f"`{what}` is not supported for {names}.", "Do it outside the compiled function.")
