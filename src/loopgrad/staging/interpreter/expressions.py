"""Stages expressions."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from loopgrad import ir
from loopgrad.library.numpy import Array, Scalar, number
from loopgrad.staging import attributes, calls, iteration, operators
from loopgrad.staging.boundary import outside
from loopgrad.staging.boundary.structure import Text, joined
from loopgrad.staging.frames import Closure, FunctionNode, code_of
from loopgrad.staging.heap import UNBOUND
from loopgrad.staging.interpreter import comprehensions
from loopgrad.staging.objects import dicts, lists
from loopgrad.staging.values.dims import Flag, flag
from loopgrad.staging.values.objects import Dict, List, is_known

if TYPE_CHECKING:
    from loopgrad.staging.interpreter.stager import Stager

CONVERSIONS: dict[int, Callable[[Any], Any]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


def evaluate(stager: Stager, node: ast.expr) -> Any:
    return EXPRESSIONS.get(type(node), _unsupported)(stager, node)


def _unsupported(stager: Stager, node: ast.expr) -> Any:
    stager.mark(node)
    stager.refuse("This kind of expression is not supported in compiled code.", "Move it out of the function.")


def test(stager: Stager, node: ast.expr) -> Flag:
    """The truth of an expression whose value is not needed."""
    if isinstance(node, ast.BoolOp):
        return _all_or_any(stager, node.values, isinstance(node.op, ast.And))
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return stager.negated(test(stager, node.operand))
    value = evaluate(stager, node)
    stager.mark(node)
    return stager.truth(value)


def _all_or_any(stager: Stager, operands: Sequence[ast.expr], is_all: bool) -> Flag:
    first = test(stager, operands[0])
    if len(operands) == 1:
        return first
    arms = (lambda: ir.as_value(_all_or_any(stager, operands[1:], is_all)), lambda: ir.constant(not is_all))
    return flag(stager.branch(first, *(arms if is_all else arms[::-1])))


def _name(stager: Stager, node: ast.Name) -> Any:
    variable = stager.frame.variable(node.id)
    value = variable.value
    if type(value) in ALWAYS_USABLE:
        return value
    stager.mark(node)
    if variable.frame is stager.frame:
        unbound = f"cannot access local variable '{node.id}' where it is not associated with a value"
        return operators.bound(stager, value, UnboundLocalError, unbound)
    if value is UNBOUND and stager.frame.enclosing(node.id) is None:
        value = outside.builtin(node.id)
    return operators.bound(stager, value, NameError, f"name '{node.id}' is not defined")


def _boolean_operator(stager: Stager, node: ast.BoolOp, start: int = 0) -> Any:
    first = evaluate(stager, node.values[start])
    if start == len(node.values) - 1:
        return first
    is_and = isinstance(node.op, ast.And)
    arms = (lambda: _boolean_operator(stager, node, start + 1), lambda: _as(stager.usable(first), not is_and))
    return stager.branch(stager.truth(first), *(arms if is_and else arms[::-1]))


def _as(value: Any, truth: bool) -> Any:
    """A value whose truth is known. If it is a bool, that is all there is to it."""
    return number(ir.constant(truth), value.python) if type(value) is Scalar and value.dtype == ir.BOOL else value


def _conditional(stager: Stager, node: ast.IfExp) -> Any:
    pred = test(stager, node.test)
    return stager.branch(pred, lambda: evaluate(stager, node.body), lambda: evaluate(stager, node.orelse))


def _binary(stager: Stager, node: ast.BinOp) -> Any:
    # A long sum nests to the left, and is walked without recursion.
    spine = [node]
    while isinstance(spine[-1].left, ast.BinOp):
        spine.append(spine[-1].left)
    result = evaluate(stager, spine[-1].left)
    for step in reversed(spine):
        right = evaluate(stager, step.right)
        stager.mark(step)
        result = operators.binary(stager, operators.BINARY[type(step.op)], result, right)
    return result


def _unary(stager: Stager, node: ast.UnaryOp) -> Any:
    if isinstance(node.op, ast.Not):
        return stager.boolean(test(stager, node))
    operand = evaluate(stager, node.operand)
    stager.mark(node)
    op: Any = {ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert}[type(node.op)]
    return operators.unary(stager, op, operand)


def _compare(stager: Stager, node: ast.Compare) -> Any:
    def compare_from(left: Any, position: int) -> Any:
        op, syntax = node.ops[position], node.comparators[position]
        is_display = isinstance(op, (ast.In, ast.NotIn)) and isinstance(syntax, ast.Set)
        right = tuple(_items(stager, syntax.elts)) if is_display else evaluate(stager, syntax)  # type: ignore[attr-defined]
        stager.mark(node)
        result = operators.compare(stager, op, left, right)
        if position == len(node.ops) - 1:
            return result
        return stager.branch(
            stager.truth(result), lambda: compare_from(right, position + 1), lambda: _as(result, False)
        )

    return compare_from(evaluate(stager, node.left), 0)


def _items(stager: Stager, nodes: Sequence[ast.expr]) -> list[Any]:
    items = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            items += iteration.items_of(stager, evaluate(stager, node.value))
        else:
            items.append(evaluate(stager, node))
    return items


def _list(stager: Stager, node: ast.List) -> List:
    if not any(isinstance(each, ast.Starred) for each in node.elts):
        return List(tuple(_items(stager, node.elts)))
    made = List(())
    for each in node.elts:
        if isinstance(each, ast.Starred):
            lists.extend(stager, made, evaluate(stager, each.value))
        else:
            lists.append(stager, made, evaluate(stager, each))
    return made


def _dict(stager: Stager, node: ast.Dict) -> Dict:
    entries = {}
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            entries.update(dicts.entries_of(stager, evaluate(stager, value)))
        else:
            known = dicts.known_key(stager, evaluate(stager, key))
            entries[known] = evaluate(stager, value)
    return Dict(entries)


def _set(stager: Stager, node: ast.Set | ast.SetComp) -> Any:
    stager.mark(node)
    stager.refuse("Sets are not supported, but for `x in {...}`.", "Use a list, or an array of flags.")


def _call(stager: Stager, node: ast.Call) -> Any:
    function = evaluate(stager, node.func)
    return calls.call(stager, function, *arguments(stager, node))


def arguments(stager: Stager, node: ast.Call) -> tuple[tuple[Any, ...], dict[str, Any]]:
    args, kwargs = _items(stager, node.args), {}
    for keyword in node.keywords:
        value = evaluate(stager, keyword.value)
        for name, each in ({keyword.arg: value} if keyword.arg else dicts.entries_of(stager, value)).items():
            if name in kwargs:
                stager.throw(TypeError, (f"got multiple values for keyword argument '{name}'",))
            kwargs[name] = each
    stager.mark(node)
    return tuple(args), kwargs


def mangled(stager: Stager, name: str) -> str:
    """A private name, as it is stored."""
    if not name.startswith("__") or name.endswith("__"):
        return name
    real = stager.frame.closure.real
    spellings = real.__code__.co_names if real else ()
    return next((each for each in spellings if each.endswith(name)), name)


def _attribute(stager: Stager, node: ast.Attribute) -> Any:
    owner = evaluate(stager, node.value)
    stager.mark(node)
    return attributes.get(stager, owner, mangled(stager, node.attr))


def _subscript(stager: Stager, node: ast.Subscript) -> Any:
    owner, key = evaluate(stager, node.value), evaluate(stager, node.slice)
    stager.mark(node)
    return operators.getitem(stager, owner, key)


def _slice(stager: Stager, node: ast.Slice) -> slice:
    return slice(*(each and evaluate(stager, each) for each in (node.lower, node.upper, node.step)))


def _named(stager: Stager, node: ast.NamedExpr) -> Any:
    value = evaluate(stager, node.value)
    stager.bind(node.target.id, value)
    return value


def make_function(stager: Stager, node: FunctionNode) -> Closure:
    frame, arguments = stager.frame, node.args
    frame.captured = True
    keywords = {name.arg: each for name, each in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True) if each}
    return replace(
        frame.close_over(node, code_of(node, frame.code.file)),
        defaults=tuple(evaluate(stager, each) for each in arguments.defaults),
        keyword_names=tuple(keywords),
        keyword_defaults=tuple(evaluate(stager, each) for each in keywords.values()),
    )


def _formatted(value: Any, conversion: int, spec: str) -> str:
    return format(CONVERSIONS[conversion](value) if conversion in CONVERSIONS else value, spec)


def _formatted_value(stager: Stager, node: ast.FormattedValue) -> Any:
    value = evaluate(stager, node.value)
    return Text.of(
        stager, _formatted, value, node.conversion, evaluate(stager, node.format_spec) if node.format_spec else ""
    )


def _joined_string(stager: Stager, node: ast.JoinedStr) -> Any:
    parts = tuple(evaluate(stager, each) for each in node.values)
    return "".join(parts) if is_known(parts) else Text.of(stager, joined, *parts)


def _yield(stager: Stager, node: ast.Yield | ast.YieldFrom) -> None:
    value = evaluate(stager, node.value) if node.value else None
    stager.mark(node)
    if isinstance(node, ast.Yield):
        comprehensions.give(stager, value)
    else:
        iteration.each(stager, value, lambda item: comprehensions.give(stager, item))


ALWAYS_USABLE = frozenset((int, float, Scalar, Array, tuple, Closure, List, type(ast)))

EXPRESSIONS: dict[type, Callable[[Stager, Any], Any]] = {
    ast.Constant: lambda stager, node: node.value,
    ast.Name: _name,
    ast.BoolOp: _boolean_operator,
    ast.IfExp: _conditional,
    ast.BinOp: _binary,
    ast.UnaryOp: _unary,
    ast.Compare: _compare,
    ast.Tuple: lambda stager, node: tuple(_items(stager, node.elts)),
    ast.List: _list,
    ast.Dict: _dict,
    ast.Set: _set,
    ast.SetComp: _set,
    ast.Call: _call,
    ast.Attribute: _attribute,
    ast.Subscript: _subscript,
    ast.Slice: _slice,
    ast.NamedExpr: _named,
    ast.Lambda: make_function,
    ast.FormattedValue: _formatted_value,
    ast.JoinedStr: _joined_string,
    ast.ListComp: comprehensions.list_comprehension,
    ast.DictComp: comprehensions.dict_comprehension,
    ast.GeneratorExp: comprehensions.generator_expression,
    ast.Yield: _yield,
    ast.YieldFrom: _yield,
}
