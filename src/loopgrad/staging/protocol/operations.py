"""Python's operations on any staged values. Each splits tagged unions, tries special methods, and asks the kind."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import (
    Operator,
    are_complete,
    are_constants,
    class_of,
    is_known,
    kind_of,
    type_name,
    unsupported,
)
from loopgrad.staging.values import dims, host
from loopgrad.staging.values.arrays import Array, Scalar
from loopgrad.staging.values.dims import Flag
from loopgrad.staging.values.heap import UNBOUND
from loopgrad.staging.values.objects import TaggedUnion, is_number
from loopgrad.staging.values.requests import NeedsConstant
from loopgrad.staging.values.scalars import as_index, boolean, number

COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
ARITHMETIC = (
    *(operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod, operator.pow),
    *(operator.matmul, operator.lshift, operator.rshift, operator.and_, operator.or_, operator.xor),
)
MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}
# The commonest values, which hold no tagged union and have no special method.
PLAIN = frozenset((Scalar, Array, int, float))


def settle(cx: Context, use: Callable[..., Any], *values: Any) -> Any:
    """`use(*values)`, on a path for each outcome of the tagged unions among them, also in tuples and lists."""
    if all(type(value) in PLAIN for value in values):
        return use(*values)
    still_open: list[TaggedUnion] = []

    def settled(value: Any) -> Any:
        value = cx.usable(value)
        if type(value) is TaggedUnion:
            still_open.append(value)
        return kind_of(value).settled(value, settled)

    given = list(map(settled, values))
    return cx.split(still_open[0], lambda _: settle(cx, use, *values)) if still_open else use(*given)


def bound(cx: Context, value: Any, error: type[Exception], *message: str) -> Any:
    """The value of a variable or an attribute. The program raises `error` where it has none."""
    value = cx.usable(value)
    if type(value) is TaggedUnion:
        for position, option in cx.options(value):
            if option is UNBOUND:
                cx.check(~ops.eq(value.tag, position), error, message)
                return cx.usable(value)
    if value is UNBOUND:
        cx.throw(error, message)
    return value


def special(cx: Context, owner: Any, name: str) -> Any:
    return kind_of(owner).special(cx, owner, name)


def find_attribute(cx: Context, owner: Any, name: str) -> Any:
    """The attribute, which may be `UNBOUND` on some paths or on all."""
    kind = kind_of(owner)
    return kind.seen_class(cx, owner) if name == "__class__" else kind.attribute(cx, owner, name)


def attribute(cx: Context, owner: Any, name: str) -> Any:
    def settled(owner: Any) -> Any:
        missing = f"'{type_name(owner)}' object has no attribute '{name}'"
        return bound(cx, find_attribute(cx, owner, name), AttributeError, missing)

    return cx.for_each_option(settled, owner)


def set_attribute(cx: Context, owner: Any, name: str, value: Any) -> None:
    """`owner.name = value`, or with `UNBOUND`, `del owner.name`."""
    cx.for_each_option(lambda each: kind_of(each).set_attribute(cx, each, name, value), owner)


def truth(cx: Context, value: Any) -> Flag:
    value = cx.usable(value)
    if method := special(cx, value, "__bool__"):
        return truth(cx, cx.call(method))
    if special(cx, value, "__len__"):
        return truth(cx, length(cx, value))
    return kind_of(value).truth(cx, value)


def length(cx: Context, value: Any) -> Any:
    method = special(cx, value, "__len__")
    if not method:
        return kind_of(value).length(cx, value)
    count = as_index(cx.call(method))
    host.require(count >= 0, ValueError, "__len__() should return >= 0")
    return number(count)


def unary(cx: Context, op: Operator, operand: Any) -> Any:
    def settled(operand: Any) -> Any:
        method = special(cx, operand, f"__{op.__name__}__")
        return cx.call(method) if method else kind_of(operand).unary(cx, op, operand)

    return cx.for_each_option(settled, operand)


def binary(cx: Context, op: Operator, left: Any, right: Any) -> Any:
    if type(left) in PLAIN and type(right) in PLAIN:
        return kind_of(left).binary(cx, op, left, right)
    if op in (operator.eq, operator.ne) and (equal := _equals_known(cx, left, right)) is not None:
        return boolean(equal if op is operator.eq else dims.negated(equal))
    use = functools.partial(_binary, cx, op)
    return settle(cx, use, left, right) if Array in (type(left), type(right)) else cx.for_each_option(use, left, right)


def _equals_known(cx: Context, left: Any, right: Any) -> Flag | None:
    """A state that is one of several strings is compared by its tag alone."""
    union, other = (left, right) if type(left) is TaggedUnion else (right, left)
    if type(union) is not TaggedUnion or not are_constants(other, union.options):
        return None
    return dims.any_of(*(ops.eq(union.tag, k) for k, option in cx.options(union) if option == other))


def by_special_methods(cx: Context, op: Operator, left: Any, right: Any, find: Callable[..., Any] = special) -> Any:
    """`op(left, right)` as the operands' classes define it, or NotImplemented."""
    name = op.__name__.rstrip("_")
    own, reflected = find(cx, left, f"__{name}__"), find(cx, right, mirror := f"__{MIRRORED.get(name, f'r{name}')}__")
    turns = [(own, right), (reflected if reflected and kind_of(left).gives_way(cx, left, right) else None, left)]
    if reflected and not kind_of(left).is_numeric and issubclass(later := class_of(right), earlier := class_of(left)):
        # A subclass has the first turn, in arithmetic only with a method of its own. One class has one turn at that.
        is_comparison, is_subclass = name in MIRRORED, later is not earlier
        if is_subclass and (is_comparison or getattr(later, mirror) is not getattr(earlier, mirror, None)):
            turns.reverse()
        elif not (is_subclass or is_comparison):
            turns.pop()
    for method, other in turns:
        if method and (result := cx.call(method, other)) is not NotImplemented:
            return result
    return NotImplemented


def _binary(cx: Context, op: Operator, left: Any, right: Any) -> Any:
    if (result := by_special_methods(cx, op, left, right)) is not NotImplemented:
        return result
    for kind in sorted(dict.fromkeys((kind_of(left), kind_of(right))), key=lambda kind: -kind.priority):
        if (result := kind.binary(cx, op, left, right)) is not NotImplemented:
            return result
    own_rules = (each for each in (left, right) if not is_known(each) or type(each).__eq__ is not object.__eq__)
    if op not in (operator.eq, operator.ne) or not are_complete(*own_rules):
        unsupported(cx, op.__name__.rstrip("_"), left, right)
    if op is operator.ne and any(special(cx, each, "__eq__") for each in (left, right)):
        return boolean(dims.negated(truth(cx, _binary(cx, operator.eq, left, right))))
    same = identical(cx, left, right)
    return boolean(same if op is operator.eq else dims.negated(same))


def inplace(cx: Context, op: Operator, left: Any, right: Any) -> Any:
    def settled(left: Any, right: Any) -> Any:
        method = special(cx, left, f"__i{op.__name__.rstrip('_')}__")
        if method and (result := cx.call(method, right)) is not NotImplemented:
            return result
        result = kind_of(left).inplace(cx, op, left, right)
        return binary(cx, op, left, right) if result is NotImplemented else result

    return settle(cx, settled, left, right) if type(left) in PLAIN else cx.for_each_option(settled, left, right)


def identical(cx: Context, left: Any, right: Any) -> Flag:
    left, right = cx.usable(left), cx.usable(right)
    if type(right) is TaggedUnion or (type(right) is Scalar and type(left) is not TaggedUnion):
        left, right = right, left
    if type(left) is TaggedUnion:
        cases = cx.options(left)
        return dims.any_of(*(dims.all_of(ops.eq(left.tag, k), identical(cx, each, right)) for k, each in cases))
    if type(left) is Scalar and isinstance(right, (bool, np.bool_)):
        is_alike = left.python if type(right) is bool else dims.negated(left.python)
        return left.dtype == ir.BOOL and dims.all_of(is_alike, left.value if right else ~left.value)
    first, second = kind_of(left).identity(left), kind_of(right).identity(right)
    if first is not None and second is not None:
        cx.tell_apart(first, second)
        return left is right or kind_of(left).is_same(cx, left, right)
    if left is not right and is_number(left) and is_number(right) and not is_known((left, right)):
        cx.need(NeedsConstant((left, right)))
        cx.refuse("Whether two numbers are the same object is not known to compiled code.", "Compare with `==`.")
    return left is right or dims.any_of(kind_of(left).is_same(cx, left, right), kind_of(right).is_same(cx, right, left))


def contains(cx: Context, container: Any, item: Any) -> Flag:
    def settled(container: Any) -> Any:
        method = special(cx, container, "__contains__")
        return cx.call(method, item) if method else kind_of(container).contains(cx, container, item)

    return truth(cx, cx.for_each_option(settled, container))


def _with_key(cx: Context, use: Callable[[Any, Any], Any], owner: Any, key: Any) -> Any:
    def settled(owner: Any) -> Any:
        kind = kind_of(owner)
        if kind.is_sequence and (as_int := special(cx, cx.usable(key), "__index__")):
            return use(owner, cx.call(as_int))
        return settle(cx, lambda key: use(owner, key), key) if kind.splits_key(owner) else use(owner, key)

    return cx.for_each_option(settled, owner)


def checked_key(key: Any) -> Any:
    """A tuple has an index for each axis, so unlike a list, its length has to be known."""
    if not isinstance(key, tuple | Scalar) and class_of(key) is tuple:
        host.refuse("The length of this tuple depends on the data, so it cannot be an index or a key.", "Write it out.")
    return key


def getitem(cx: Context, owner: Any, key: Any) -> Any:
    def settled(owner: Any, key: Any) -> Any:
        method = special(cx, owner, "__getitem__")
        return cx.call(method, key) if method else kind_of(owner).getitem(cx, owner, checked_key(key))

    return _with_key(cx, settled, owner, key)


def setitem(cx: Context, owner: Any, key: Any, value: Any) -> None:
    """`owner[key] = value`, or with `UNBOUND`, `del owner[key]`."""

    def settled(owner: Any, key: Any) -> None:
        if method := special(cx, owner, "__delitem__" if value is UNBOUND else "__setitem__"):
            cx.call(method, key, *(() if value is UNBOUND else (value,)))
        else:
            kind_of(owner).setitem(cx, owner, checked_key(key), value)

    _with_key(cx, settled, owner, key)


def fold(cx: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a pure function now. Unless its arguments are constants, the guards call it again."""

    def settled(args: tuple[Any, ...], keywords: tuple[Any, ...]) -> Any:
        named = dict(zip(kwargs, keywords, strict=True))
        if are_constants(args, keywords):
            return cx.own(cx.evaluated(function, *args, **named))
        return cx.read(function, *args, **named)

    return settle(cx, settled, args, tuple(kwargs.values()))


def known(cx: Context, value: Any, why: str, way_out: str) -> Any:
    """A value that has to be known while staging."""
    value = cx.usable(value)
    if not is_known(value):
        cx.need(NeedsConstant(value))
        cx.refuse(why, way_out)
    return value
