"""Stages expressions."""

from __future__ import annotations

import ast
import builtins
import operator
import types
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from loopgrad import ir
from loopgrad.staging.interpreter import calls
from loopgrad.staging.interpreter.stager import Stager, stages
from loopgrad.staging.objects import dicts, lists, sequences
from loopgrad.staging.objects.classes import Super
from loopgrad.staging.objects.dicts import Dict
from loopgrad.staging.objects.exceptions import Note
from loopgrad.staging.objects.instances import Instance
from loopgrad.staging.objects.layouts import List
from loopgrad.staging.objects.long_tuples import tuple_of
from loopgrad.staging.objects.strings import Text, joined
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.kinds import Call, Operator, is_known
from loopgrad.staging.protocol.models import model
from loopgrad.staging.values import dims
from loopgrad.staging.values.arrays import Array, Scalar
from loopgrad.staging.values.dims import Flag, flag
from loopgrad.staging.values.frames import Closure, FunctionNode, code_of
from loopgrad.staging.values.heap import UNBOUND
from loopgrad.staging.values.objects import TaggedUnion
from loopgrad.staging.values.scalars import boolean, number

CONVERSIONS: dict[int, Callable[[Any], Any]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


OPERATORS: dict[type, Operator] = {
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
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
}
ALWAYS_USABLE = frozenset((int, float, Scalar, Array, tuple, Closure, List, type(ast)))


@stages(ast.Constant)
def _constant(stager: Stager, node: ast.Constant) -> Any:
    return node.value


def test(stager: Stager, node: ast.expr) -> Flag:
    """The truth of an expression whose value is not needed."""
    if isinstance(node, ast.BoolOp):
        return _all_or_any(stager, node.values, isinstance(node.op, ast.And))
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return dims.negated(test(stager, node.operand))
    value = stager.eval(node)
    stager.mark(node)
    return stager.truth(value)


def _all_or_any(stager: Stager, operands: Sequence[ast.expr], is_all: bool) -> Flag:
    first = test(stager, operands[0])
    if len(operands) == 1:
        return first
    arms = (lambda: ir.as_value(_all_or_any(stager, operands[1:], is_all)), lambda: ir.constant(not is_all))
    return flag(stager.branch(first, *(arms if is_all else arms[::-1])))


@stages(ast.Name)
def _name(stager: Stager, node: ast.Name) -> Any:
    variable = stager.frame.variable(node.id)
    value = variable.value
    if type(value) in ALWAYS_USABLE:
        return value
    stager.mark(node)
    if variable.frame is stager.frame:
        return _local(stager, node, value)
    if value is UNBOUND and stager.frame.enclosing(node.id) is None:
        is_ours = stager.frame.closure.namespace.hidden
        value = vars(builtins).get(node.id, UNBOUND) if is_ours else stager.variable(vars(builtins), node.id).value
    return operations.bound(stager, value, NameError, f"name '{node.id}' is not defined")


def _local(stager: Stager, node: ast.Name, value: Any) -> Any:
    """If the variable may be unbound, its error names the definitions that reach this use."""
    options = value.options if type(value) is TaggedUnion else [value]
    lines = stager.frame.code.analysis.lines_assigning(node) if any(each is UNBOUND for each in options) else []
    notes = [Note(f"`{node.id}` gets its value from line {' or line '.join(map(str, lines))}.")] if lines else []
    unbound = f"cannot access local variable '{node.id}' where it is not associated with a value"
    return operations.bound(stager, value, UnboundLocalError, unbound, *notes)


@stages(ast.BoolOp)
def _boolean_operator(stager: Stager, node: ast.BoolOp, start: int = 0) -> Any:
    first = stager.eval(node.values[start])
    if start == len(node.values) - 1:
        return first
    is_and = isinstance(node.op, ast.And)
    arms = (lambda: _boolean_operator(stager, node, start + 1), lambda: _as(stager.usable(first), not is_and))
    return stager.branch(stager.truth(first), *(arms if is_and else arms[::-1]))


def _as(value: Any, truth: bool) -> Any:
    """A value whose truth is known. If it is a bool, that is all there is to it."""
    return number(ir.constant(truth), value.python) if type(value) is Scalar and value.dtype == ir.BOOL else value


@stages(ast.IfExp)
def _conditional(stager: Stager, node: ast.IfExp) -> Any:
    pred = test(stager, node.test)
    return stager.branch(pred, lambda: stager.eval(node.body), lambda: stager.eval(node.orelse))


@stages(ast.BinOp)
def _binary(stager: Stager, node: ast.BinOp) -> Any:
    # A long sum nests to the left, and is walked without recursion.
    spine = [node]
    while isinstance(spine[-1].left, ast.BinOp):
        spine.append(spine[-1].left)
    result = stager.eval(spine[-1].left)
    for step in reversed(spine):
        right = stager.eval(step.right)
        stager.mark(step)
        result = operations.binary(stager, OPERATORS[type(step.op)], result, right)
    return result


@stages(ast.UnaryOp)
def _unary(stager: Stager, node: ast.UnaryOp) -> Any:
    if isinstance(node.op, ast.Not):
        return boolean(test(stager, node))
    operand = stager.eval(node.operand)
    stager.mark(node)
    return operations.unary(stager, OPERATORS[type(node.op)], operand)


@stages(ast.Compare)
def _compare(stager: Stager, node: ast.Compare) -> Any:
    def compare_from(left: Any, position: int) -> Any:
        op, syntax = node.ops[position], node.comparators[position]
        is_display = isinstance(op, (ast.In, ast.NotIn)) and isinstance(syntax, ast.Set)
        right = _items(stager, syntax.elts) if is_display else stager.eval(syntax)  # type: ignore[attr-defined]
        stager.mark(node)
        result = _compared(stager, op, left, right)
        if position == len(node.ops) - 1:
            return result
        return stager.branch(
            stager.truth(result), lambda: compare_from(right, position + 1), lambda: _as(result, False)
        )

    return compare_from(stager.eval(node.left), 0)


def _compared(stager: Stager, op: ast.cmpop, left: Any, right: Any) -> Any:
    if type(op) in OPERATORS:
        return operations.binary(stager, OPERATORS[type(op)], left, right)
    is_identity = isinstance(op, (ast.Is, ast.IsNot))
    holds = operations.identical(stager, left, right) if is_identity else operations.contains(stager, right, left)
    return boolean(holds if isinstance(op, (ast.Is, ast.In)) else dims.negated(holds))


def _counted_and_rest(stager: Stager, nodes: Sequence[ast.expr]) -> tuple[tuple[Any, ...], Any]:
    """The items before the first `*items` whose number depends on the data, and a tuple of the others, if any."""
    counted, rest = list[Any](), None
    for node in nodes:
        is_starred = isinstance(node, ast.Starred)
        part = tuple_of(stager, stager.usable(stager.eval(node.value))) if is_starred else (stager.eval(node),)  # type: ignore[attr-defined]
        if rest is not None:
            rest = operations.binary(stager, operator.add, rest, part)
        elif isinstance(part, tuple):
            counted += part
        else:
            rest = part
    return tuple(counted), rest


def _items(stager: Stager, nodes: Sequence[ast.expr]) -> tuple[Any, ...]:
    counted, rest = _counted_and_rest(stager, nodes)
    return counted if rest is None else (*counted, *sequences.items_of(stager, rest))


@stages(ast.Tuple)
def _tuple(stager: Stager, node: ast.Tuple) -> Any:
    counted, rest = _counted_and_rest(stager, node.elts)
    return counted if rest is None else operations.binary(stager, operator.add, counted, rest)


@stages(ast.List)
def _list(stager: Stager, node: ast.List) -> List:
    if not any(isinstance(each, ast.Starred) for each in node.elts):
        return List(_items(stager, node.elts))
    made = List(())
    for each in node.elts:
        if isinstance(each, ast.Starred):
            lists.extend(stager, made, stager.eval(each.value))
        else:
            lists.append(stager, made, stager.eval(each))
    return made


@stages(ast.Dict)
def _dict(stager: Stager, node: ast.Dict) -> Dict:
    pairs: list[tuple[Any, Any]] = []
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            pairs += dicts.entries_of(stager, stager.eval(value)).items()
        else:
            pairs.append((stager.eval(key), stager.eval(value)))
    return dicts.from_pairs(stager, pairs)


@stages(ast.Set)
def _set(stager: Stager, node: ast.Set) -> Any:
    items = _items(stager, node.elts)
    stager.mark(node)
    return stager.call(set, List(items))


@stages(ast.Call)
def _call(stager: Stager, node: ast.Call) -> Any:
    function = stager.eval(node.func)
    args, rest = _counted_and_rest(stager, node.args)
    call = Call(function, args, _keywords(stager, node))
    return calls.resolve(stager, call) if rest is None else calls.resolve_starred(stager, call, rest)


def arguments(stager: Stager, node: ast.Call) -> tuple[tuple[Any, ...], dict[str, Any]]:
    return _items(stager, node.args), _keywords(stager, node)


def _keywords(stager: Stager, node: ast.Call) -> dict[str, Any]:
    kwargs = {}
    for keyword in node.keywords:
        value = stager.eval(keyword.value)
        for name, each in ({keyword.arg: value} if keyword.arg else dicts.entries_of(stager, value)).items():
            if name in kwargs:
                stager.throw(TypeError, (f"got multiple values for keyword argument '{name}'",))
            kwargs[name] = each
    stager.mark(node)
    return kwargs


def mangled(stager: Stager, name: str) -> str:
    """A private name, as it is stored."""
    if not name.startswith("__") or name.endswith("__"):
        return name
    real = stager.frame.closure.real
    spellings = real.__code__.co_names if real else ()
    return next((each for each in spellings if each.endswith(name)), name)


@stages(ast.Attribute)
def _attribute(stager: Stager, node: ast.Attribute) -> Any:
    owner = stager.eval(node.value)
    stager.mark(node)
    return operations.attribute(stager, owner, mangled(stager, node.attr))


@stages(ast.Subscript)
def _subscript(stager: Stager, node: ast.Subscript) -> Any:
    owner, key = stager.eval(node.value), stager.eval(node.slice)
    stager.mark(node)
    return operations.getitem(stager, owner, key)


@stages(ast.Slice)
def _slice(stager: Stager, node: ast.Slice) -> slice:
    return slice(*(each and stager.eval(each) for each in (node.lower, node.upper, node.step)))


@stages(ast.NamedExpr)
def _named(stager: Stager, node: ast.NamedExpr) -> Any:
    value = stager.eval(node.value)
    stager.bind(node.target.id, value)
    return value


@model(super)
def _super(stager: Stager, *args: Any) -> Super:
    if args:
        return Super(*args)
    frame = stager.frame
    declared = frame.code.node.args
    return Super(frame.variable("__class__").value, frame.variable((declared.posonlyargs + declared.args)[0].arg).value)


@stages(ast.Lambda)
def make_function(stager: Stager, node: FunctionNode) -> Closure:
    frame, arguments = stager.frame, node.args
    frame.captured = True
    keywords = {name.arg: each for name, each in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True) if each}
    return replace(
        frame.close_over(node, code_of(node, frame.code.file)),
        defaults=tuple(stager.eval(each) for each in arguments.defaults),
        keyword_names=tuple(keywords),
        attributes=Instance(types.SimpleNamespace),
        keyword_defaults=tuple(stager.eval(each) for each in keywords.values()),
    )


def _formatted(value: Any, conversion: int, spec: str) -> str:
    return format(CONVERSIONS[conversion](value) if conversion in CONVERSIONS else value, spec)


@stages(ast.FormattedValue)
def _formatted_value(stager: Stager, node: ast.FormattedValue) -> Any:
    value = stager.eval(node.value)
    return Text.of(
        stager, _formatted, value, node.conversion, stager.eval(node.format_spec) if node.format_spec else ""
    )


@stages(ast.JoinedStr)
def _joined_string(stager: Stager, node: ast.JoinedStr) -> Any:
    parts = tuple(stager.eval(each) for each in node.values)
    return "".join(parts) if is_known(parts) else Text.of(stager, joined, *parts)
