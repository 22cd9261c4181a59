"""Python's operators on any staged values. Arithmetic is the library's; containers, text and classes are done here."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from loopgrad import ir, ops
from loopgrad.library import numpy as npa
from loopgrad.library.numpy import Array, Scalar, indexing
from loopgrad.library.pandas import series
from loopgrad.library.python import prelude
from loopgrad.staging import attributes, iteration, library
from loopgrad.staging.boundary.structure import Text
from loopgrad.staging.heap import UNBOUND, Box
from loopgrad.staging.objects import dicts, lists, strings
from loopgrad.staging.values import dims
from loopgrad.staging.values.dims import Flag
from loopgrad.staging.values.objects import (
    Choice,
    Dict,
    Instance,
    List,
    Range,
    Record,
    is_known,
    is_number,
    tuple_like,
    type_name,
)

if TYPE_CHECKING:
    from loopgrad.staging.interpreter.stager import Stager

Operator = Callable[..., Any]
BINARY: dict[type, Operator] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}
PLAIN = frozenset((Scalar, Array, int, float))


def settle(stager: Stager, use: Callable[..., Any], *values: Any) -> Any:
    """`use(*values)`, on a path for each outcome of the choices among them, in their tuples and in their lists."""
    if all(type(value) in PLAIN for value in values):
        return use(*values)
    open_choices: list[Choice] = []
    settled = [_settled(stager, value, open_choices) for value in values]
    if open_choices:
        return stager.split(open_choices[0], lambda _: settle(stager, use, *values))
    return use(*settled)


def _settled(stager: Stager, value: Any, open_choices: list[Choice]) -> Any:
    value = stager.usable(value)
    if type(value) is Choice:
        open_choices.append(value)
    elif type(value) is slice:
        return slice(*_settled(stager, (value.start, value.stop, value.step), open_choices))
    elif isinstance(value, tuple) and not is_known(value):
        return tuple_like(value, [_settled(stager, item, open_choices) for item in value])
    elif type(value) is List and type(value.value) is tuple and len(value.value) <= iteration.SHORT_SEQUENCE:
        _settled(stager, tuple(item for item in value.value if item is not value), open_choices)
    return value


def bound(stager: Stager, value: Any, error: type[Exception], message: str) -> Any:
    """The value of a variable or an attribute. The program raises `error` where it has none."""
    value = stager.usable(value)
    if type(value) is Choice:
        for position, option in stager.paths.options(value):
            if option is UNBOUND:
                stager.check(~ops.eq(value.tag, position), error, (message,))
                return stager.usable(value)
    if value is UNBOUND:
        stager.throw(error, (message,))
    return value


def _is_inspectable(value: Any) -> bool:
    """Whether it is known, and nothing about it can change between calls."""
    if isinstance(value, tuple):
        return all(map(_is_inspectable, value))
    if type(value) is slice:
        return is_known(value)
    return is_known(value) and (
        is_number(value) or isinstance(value, library.IMMUTABLE) or library.is_constant_object(value)
    )


def are_inspectable(*values: Any) -> bool:
    return all(map(_is_inspectable, values))


def _unsupported(stager: Stager, what: str, *operands: Any) -> NoReturn:
    """An operation that no rule covers. It is the program's error only if staging understands every operand."""
    names = " and ".join(f"'{type_name(each)}'" for each in operands)
    understood = (Scalar, Array, tuple, List, Instance)
    if all(isinstance(each, understood) or _is_inspectable(each) for each in operands):
        stager.throw(TypeError, (f"unsupported operand type(s) for {what}: {names}",))
    stager.refuse(f"`{what}` is not supported for {names}.", "Do it outside the compiled function.")


def truth(stager: Stager, value: Any) -> Flag:
    value = stager.usable(value)
    if type(value) is Array or is_number(value):
        return npa.truth(value)
    if type(value) is Choice:
        return dims.flag(stager.split(value, lambda option: ir.as_value(truth(stager, option))))
    if method := attributes.special(stager, value, "__bool__") or attributes.special(stager, value, "__len__"):
        return truth(stager, stager.call(method))
    if isinstance(value, (List, Dict, Range, tuple)):
        return truth(stager, length(stager, value))
    if _is_inspectable(value):
        return bool(value)
    if isinstance(value, (Text, series.Series)) or not (isinstance(value, (Instance, Record)) or callable(value)):
        stager.refuse(f"The truth of this `{type_name(value)}` is not known to compiled code.", "Test it outside.")
    return True


def length(stager: Stager, value: Any) -> Any:
    if method := attributes.special(stager, value, "__len__"):
        return stager.call(method)
    if isinstance(value, Dict):
        return dicts.opened(stager, value, len)
    if isinstance(value, (List, Range, series.Series)):
        return npa.number(iteration.walk_of(stager, value).length())
    if isinstance(value, tuple) or _is_inspectable(value):
        return stager.evaluated(len, value)
    if type(value) in (Array, Scalar):
        return npa.length(value)
    _unsupported(stager, "len()", value)


def unary(stager: Stager, op: Operator, operand: Any) -> Any:
    if type(operand) is Choice:
        return stager.split(operand, lambda option: unary(stager, op, option))
    if type(operand) is series.Series:
        return series.operate(stager, op, operand)
    if (result := npa.unary(op, operand)) is not NotImplemented:
        return result
    if method := attributes.special(stager, operand, f"__{op.__name__}__"):
        return stager.call(method)
    _unsupported(stager, op.__name__, operand)


def binary(stager: Stager, op: Operator, left: Any, right: Any) -> Any:
    if type(left) in PLAIN and type(right) in PLAIN:
        return npa.binary(op, left, right)
    if op in (operator.eq, operator.ne) and (equal := _equals_known(stager, left, right)) is not None:
        return stager.boolean(equal if op is operator.eq else stager.negated(equal))
    is_formatting = op is operator.mod and type(left) is str
    if is_formatting or (op is operator.add and Text in (type(left), type(right))):
        return Text.of(stager, op, left, right)
    use = functools.partial(_binary, stager, op)
    return (
        settle(stager, use, left, right)
        if Array in (type(left), type(right))
        else stager.for_each_option(use, left, right)
    )


def _equals_known(stager: Stager, left: Any, right: Any) -> Flag | None:
    """A state that is one of several strings is compared by its tag alone."""
    choice, other = (left, right) if type(left) is Choice else (right, left)
    if type(choice) is not Choice or not are_inspectable(other, choice.options):
        return None
    return dims.any_of(*(ops.eq(choice.tag, k) for k, option in stager.paths.options(choice) if option == other))


def _binary(stager: Stager, op: Operator, left: Any, right: Any) -> Any:
    if series.Series in (type(left), type(right)):
        return series.operate(stager, op, left, right)
    name = op.__name__.rstrip("_")
    mirrored = MIRRORED.get(name, f"r{name}")
    for owner, method_name, other in ((left, name, right), (right, mirrored, left)):
        method = attributes.special(stager, owner, f"__{method_name}__")
        if method and (result := stager.call(method, other)) is not NotImplemented:
            return result
    if (result := npa.binary(op, left, right)) is not NotImplemented:
        return result
    if are_inspectable(left, right):
        return stager.own(stager.evaluated(op, left, right))
    if name in MIRRORED:
        return _compare_objects(stager, op, left, right)
    for operation in (lists.binary, dicts.binary, strings.binary):
        if (result := operation(stager, op, left, right)) is not NotImplemented:
            return result
    _unsupported(stager, name, left, right)


def _compare_objects(stager: Stager, op: Operator, left: Any, right: Any) -> Any:
    is_equality = op in (operator.eq, operator.ne)
    if any(isinstance(left, kind) and isinstance(right, kind) for kind in (tuple, List)):
        return stager.call(prelude.compare_sequences, op, left, right)
    understood = all(isinstance(x, (Scalar, tuple, List, Instance)) or _is_inspectable(x) for x in (left, right))
    if not (is_equality and understood):
        _unsupported(stager, op.__name__, left, right)
    if op is operator.ne and any(attributes.special(stager, x, "__eq__") for x in (left, right)):
        return stager.boolean(stager.negated(truth(stager, _binary(stager, operator.eq, left, right))))
    return identical(stager, left, right) == (op is operator.eq)


def inplace(stager: Stager, op: Operator, left: Any, right: Any) -> Any:
    def settled(left: Any, right: Any) -> Any:
        if isinstance(left, (series.Series, frozenset)):
            stager.refuse(f"Changing a `{type_name(left)}` in place is not supported.", "Bind the name to a new one.")
        if (result := npa.inplace(op, left, right)) is not NotImplemented:
            return result
        if method := attributes.special(stager, left, f"__i{op.__name__.rstrip('_')}__"):
            return stager.call(method, right)
        if type(left) is List and op in (operator.add, operator.mul):
            return lists.inplace(stager, op, left, right)
        if type(left) is Dict and op is operator.or_:
            dicts.update(stager, left, right)
            return left
        return binary(stager, op, left, right)

    return settle(stager, settled, left, right) if type(left) in PLAIN else stager.for_each_option(settled, left, right)


def compare(stager: Stager, op: ast.cmpop, left: Any, right: Any) -> Any:
    if type(op) in BINARY:
        return binary(stager, BINARY[type(op)], left, right)
    holds = identical(stager, left, right) if isinstance(op, (ast.Is, ast.IsNot)) else contains(stager, right, left)
    return stager.boolean(holds if isinstance(op, (ast.Is, ast.In)) else stager.negated(holds))


def identical(stager: Stager, left: Any, right: Any) -> Flag:
    left, right = stager.usable(left), stager.usable(right)
    if type(right) is Choice or (type(right) is Scalar and type(left) is not Choice):
        left, right = right, left
    if type(left) is Choice:
        cases = stager.paths.options(left)
        return dims.any_of(*(dims.all_of(ops.eq(left.tag, k), identical(stager, each, right)) for k, each in cases))
    if type(left) is Scalar and isinstance(right, bool):
        return left.dtype == ir.BOOL and dims.all_of(left.python, left.value if right else ~left.value)
    mutable = [
        each.buffer if type(each) is Array else each
        for each in (left, right)
        if isinstance(each, (Array, Box, Instance))
    ]
    if len(mutable) == 2:
        stager.compared_identities = True
        if mutable[1] in stager.heap.partners(mutable[0]):
            stager.doubt(*mutable)
        return left is right or (type(left) is Array and mutable[0] is mutable[1] and not (left.view or right.view))
    if left is not right and is_number(left) and is_number(right) and not is_known((left, right)):
        stager.refuse("Whether two numbers are the same object is not known to compiled code.", "Compare with `==`.")
    return left is right


def contains(stager: Stager, container: Any, item: Any) -> Flag:
    def settled(container: Any) -> Any:
        if method := attributes.special(stager, container, "__contains__"):
            return stager.call(method, item)
        if type(container) is Dict:
            return dicts.contains(stager, container, item)
        if type(container) is Array:
            return settle(stager, lambda each: npa.contains(container, each), item)
        if are_inspectable(container, item):
            return stager.evaluated(operator.contains, container, item)
        if type(container) is series.Series:
            stager.refuse("`in` looks among the labels of a Series, which is not supported.", series.WAY_OUT)
        if isinstance(container, (str, Text)):
            return stager.for_each_option(
                lambda each: stager.call(strings.METHODS["__contains__"], container, each), item
            )
        return stager.call(prelude.contains, container, item)

    return truth(stager, stager.for_each_option(settled, container))


def getitem(stager: Stager, owner: Any, key: Any) -> Any:
    def settled(owner: Any, key: Any) -> Any:
        if type(owner) is Array or is_number(owner) or type(owner) in indexing.INDEXED_OBJECTS:
            return stager.own(npa.getitem(owner, key))
        if method := attributes.special(stager, owner, "__getitem__"):
            return stager.call(method, key)
        if isinstance(owner, (series.Series, series.ByPosition)):
            return series.getitem(stager, owner, key) if isinstance(owner, series.Series) else owner.item(key)
        if isinstance(owner, Dict):
            return dicts.getitem(stager, owner, key)
        if are_inspectable(owner, key):
            return stager.evaluated(operator.getitem, owner, key)
        if isinstance(owner, (List, tuple, str, range, Range)):
            return lists.getitem(stager, owner, key)
        _unsupported(stager, "[]", owner)

    return settle(stager, lambda key: stager.for_each_option(settled, owner, key), key)


def setitem(stager: Stager, owner: Any, key: Any, value: Any) -> None:
    """`owner[key] = value`, or with `UNBOUND`, `del owner[key]`."""

    def settled(owner: Any, key: Any) -> None:
        if type(owner) is Array and value is not UNBOUND:
            settle(stager, lambda new: npa.setitem(owner, key, new), value)
        elif type(owner) is List:
            lists.setitem(stager, owner, key, value)
        elif type(owner) is Dict:
            dicts.setitem(stager, owner, key, value)
        elif method := attributes.special(stager, owner, "__delitem__" if value is UNBOUND else "__setitem__"):
            stager.call(method, key, *(() if value is UNBOUND else (value,)))
        else:
            _unsupported(stager, "item assignment", owner)

    settle(stager, lambda key: stager.for_each_option(settled, owner, key), key)
