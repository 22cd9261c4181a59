"""Python's builtins. Those that only iterate are in the prelude."""

from __future__ import annotations

import functools
import inspect
import itertools
import operator
import sys
import types
from typing import Any

from loopgrad import ir, ops
from loopgrad.arrays.ordering import order_of
from loopgrad.library.numpy.math_functions import rounding_error
from loopgrad.library.numpy.objects import call_library
from loopgrad.library.python import iteration, prelude
from loopgrad.staging import origins
from loopgrad.staging.control.paths import PathEnded
from loopgrad.staging.interpreter.inlining import GeneratorCall
from loopgrad.staging.interpreter.stager import Stager
from loopgrad.staging.objects import lists, sequences, stacks
from loopgrad.staging.objects.dicts import Dict
from loopgrad.staging.objects.iterators import Combined, Generator, spend
from loopgrad.staging.objects.keyed import entries
from loopgrad.staging.objects.layouts import Groups, List, Numbers
from loopgrad.staging.objects.ranges import Range
from loopgrad.staging.objects.strings import Text
from loopgrad.staging.protocol import operations
from loopgrad.staging.protocol.context import Context
from loopgrad.staging.protocol.kinds import are_constants, class_of, has_positions, is_known, kind_of, type_name
from loopgrad.staging.protocol.models import Model, model, register_model
from loopgrad.staging.protocol.structure import TreeDef
from loopgrad.staging.values import dims, host
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.heap import UNBOUND
from loopgrad.staging.values.objects import Partial, TaggedUnion, is_number
from loopgrad.staging.values.requests import NeedsConstant
from loopgrad.staging.values.scalars import as_index, as_scalar, boolean, number


@model(len)
def _len(cx: Context, value: Any, /) -> Any:
    return operations.length(cx, value)


@model(range)
def _range(cx: Context, *bounds: Any) -> range | Range:
    indices = [as_index(each) for each in bounds]
    if is_known(tuple(indices)) or not 0 < len(indices) < 4:
        return cx.evaluated(range, *(each if isinstance(each, int) else 1 for each in indices))
    start, stop, step = (0, *indices, 1) if len(indices) == 1 else (*indices, 1)[:3]
    host.require(dims.negated(dims.equal(step, 0)), ValueError, "range() arg 3 must not be zero")
    return Range(number(start), number(stop), number(step))


@model(zip)
def _zip(cx: Context, *sources: Any, strict: bool = False) -> Any:
    drivers = [k for k, source in enumerate(sources) if not has_positions(source)]
    if not drivers:
        return Combined(zip, sources, strict)
    if len(drivers) > 1 and not strict and all(operations.special(cx, sources[k], "__next__") for k in drivers):
        return cx.call(prelude.zip_in_turn, tuple(_iter(cx, each) for each in sources))
    for at in reversed(drivers) if strict or len(drivers) > 1 else ():
        generator, left, right = sources[at], sources[:at], sources[at + 1 :]
        if isinstance(generator, Generator) and (mapping := generator.as_mapping()):
            spend(cx, generator)
            return cx.call(prelude.zip_mapped, _zip(cx, *left, mapping[0], *right, strict=strict), at, mapping[1])
        if not strict and (item_at := _endless(generator)):
            spend(cx, generator)
            return cx.call(prelude.zip_endless, _zip(cx, *left, *right), at, item_at)
    if strict or len(drivers) > 1:
        listed = (_known_items(cx, source, strict) if k in drivers else source for k, source in enumerate(sources))
        return Combined(zip, tuple(listed), strict)
    sides = (sources[: drivers[0]], sources[drivers[0] + 1 :])
    before, after = (sequences.as_list(cx, Combined(zip, side)) if side else None for side in sides)
    return cx.call(prelude.zip_around, before, sources[drivers[0]], after)


def _endless(generator: Any) -> Partial | None:
    """What gives its item at a position. A count of floats rounds at each step."""
    function = generator.closure.real if isinstance(generator, GeneratorCall) else None
    if function not in iteration.ENDLESS:
        return None
    if function is iteration.count and any(as_scalar(each).dtype.kind != "i" for each in generator.arguments):
        return None
    return Partial(iteration.ENDLESS[function], (), generator.names, generator.arguments)


def _known_items(cx: Context, iterator: Any, must_end: bool) -> List:
    """Generators cannot take turns, so each is run to its end first, which does not show if its items are constants."""
    try:
        items = sequences.as_list(cx, iterator)
    except PathEnded:
        cx.refuse("`zip` is given two generators here, and one of them does not end.", "Use `itertools.islice` on it.")
    if not (isinstance(items.value, tuple) and are_constants(items.value)):
        cx.need(NeedsConstant(items, has_fallback=not must_end))
        cx.refuse("`zip` can take only one generator or iterator, and then not strictly.", "Make lists of the others.")
    return items


@model(enumerate)
def _enumerate(cx: Context, iterable: Any, start: Any = 0) -> Any:
    start = number(as_index(start))
    if has_positions(iterable):
        return Combined(enumerate, (iterable,), start)
    return cx.call(prelude.enumerate_, iterable, start)


@model(reversed)
def _reversed(cx: Context, sequence: Any, /) -> Any:
    if method := operations.special(cx, sequence, "__reversed__"):
        return cx.call(method)
    if operations.special(cx, sequence, "__len__") and operations.special(cx, sequence, "__getitem__"):
        return cx.call(prelude.backwards, sequence)
    if not (has_positions(sequence) and (kind_of(sequence).is_sequence or hasattr(class_of(sequence), "__reversed__"))):
        cx.throw(TypeError, (f"'{type_name(sequence)}' object is not reversible",))
    return Combined(reversed, (sequence,))


@model(iter)
def _iter(cx: Context, iterable: Any, /) -> Any:
    if method := operations.special(cx, iterable, "__iter__"):
        return cx.call(method)
    if iterable is None or is_number(iterable) or (type(iterable) is Array and not iterable.ndim):
        cx.throw(TypeError, (f"'{type_name(iterable)}' object is not iterable",))
    if has_positions(iterable) and not kind_of(iterable).is_sequence:
        iterable = sequences.as_list(cx, iterable)
    return cx.call(prelude.Cursor, iterable) if has_positions(iterable) else iterable


@model(list)
def _list(cx: Context, iterable: Any = (), /) -> List:
    return sequences.as_list(cx, iterable)


@model(slice, settles=False)
def _slice(cx: Context, *bounds: Any) -> slice:
    return cx.evaluated(slice, *bounds)


def _in_any_order(cx: Context, iterable: Any, setting: Any) -> Any:
    """What `sorted`, `sum`, `min` and `max` go through. With a key or a start, the order of the items may show."""
    return kind_of(iterable).in_any_order(cx, iterable) if setting is None else iterable


@model(sum)
def _sum(cx: Context, iterable: Any, /, start: Any = None) -> Any:
    items, start = _in_any_order(cx, iterable, start), 0 if start is None else start
    if sys.version_info >= (3, 12):
        return cx.call(prelude.compensated_sum, items, start, Model(_lost_in_adding))
    return cx.call(prelude.sum_, items, start)


def _lost_in_adding(cx: Context, total: Any, item: Any) -> Any:
    """The rounding error that `sum` keeps: that of Python's own floats, and from 3.14 of its ints among them."""
    if not (is_number(total) and is_number(item)):
        return 0.0
    a, b = as_scalar(total), as_scalar(item)
    takes_int = sys.version_info >= (3, 14) and (a.dtype, b.dtype) == (ir.FLOAT, ir.INDEX)
    is_kept = dims.all_of(a.python, b.python)
    if is_kept is False or a.dtype not in (ir.FLOAT, ir.INDEX) or not (b.dtype == ir.FLOAT or takes_int):
        return 0.0
    lost = ops.stop_gradient(rounding_error(ops.convert(a.value, ir.FLOAT), ops.convert(b.value, ir.FLOAT)))
    return number(ops.select(ops.isfinite(lost) & is_kept, lost, 0.0))


def _extreme(function: Any, beats: Any, cx: Context, *args: Any, **options: Any) -> Any:
    is_one_array = len(args) == 1 and type(args[0]) is Array and args[0].ndim == 1
    are_numbers = len(args) > 1 and all(map(is_number, args))
    dtypes = {as_scalar(each).dtype for each in args} if are_numbers and not is_known(args) else set()
    if not options and (is_one_array or (are_numbers and (len(dtypes) < 2 or dtypes == {ir.INDEX, ir.FLOAT}))):
        return call_library(cx, function, *args)
    items = _in_any_order(cx, args[0], options.get("key")) if len(args) == 1 else args
    return cx.call(prelude.extreme, function.__name__, beats, items, **options)


model(min)(functools.partial(_extreme, min, operator.lt))
model(max)(functools.partial(_extreme, max, operator.gt))


@model(sorted)
def _sorted(cx: Context, iterable: Any, /, *, key: Any = None, reverse: Any = False) -> List:
    items = sequences.as_list(cx, _in_any_order(cx, iterable, key))
    keys = items if key is None else sequences.as_list(cx, cx.call(map, key, items))
    contents, descending = cx.contents(keys), cx.truth(reverse)
    if are_constants(contents, descending):
        order = cx.evaluated(sorted, range(len(contents)), key=contents.__getitem__, reverse=descending)
        return lists.permuted(cx, items, Array.new(ir.constant(order, ir.INDEX)))
    if descending is False and (found := _numeric_keys(cx, contents)):
        for values in (each for each in found if each.dtype.kind == "f"):
            why = "The order that `sorted` gives to NaN is not reproduced."
            host.insist(~ops.reduce(ops.isnan(values), "max"), why, "Use `np.sort`.")
        return lists.permuted(cx, items, Array.new(order_of(*reversed(found))))
    return lists.permuted(cx, items, cx.call(prelude.merge_order, keys, boolean(descending)))


def _numeric_keys(cx: Context, contents: stacks.Contents) -> list[ir.Value]:
    """An array for each part of the keys, if they are real numbers or plain tuples of those."""
    layout = stacks.layout_of_all(cx, contents)
    parts = layout.parts if isinstance(layout, Groups) and layout.tree == TreeDef(tuple) else (layout,)
    if not all(isinstance(each, Numbers) and each.dtype.kind != "c" for each in parts):
        return []
    starts = itertools.accumulate((len(each.types()) for each in parts[:-1]), initial=0)
    columns = stacks.as_stack(cx, contents).columns
    return [columns[start].read() for start in starts]


@model(type)
def _type(cx: Context, value: Any, /) -> Any:
    return kind_of(value).seen_class(cx, value)


@model(locals)
def _locals(stager: Stager) -> Dict:
    frame, made = stager.frame, Dict({})
    if frame.code.trusts_liveness or frame.own_names != frame.code.analysis.locals or not frame.closure.real:
        stager.refuse("`locals` is supported only in the body of a function from outside.", "Name the variables.")

    def put(name: str, value: Any) -> None:
        if value is not UNBOUND:
            entries.put(stager, made, name, value)

    code = frame.closure.real.__code__
    for name in dict.fromkeys((*code.co_varnames, *code.co_cellvars, *code.co_freevars)):
        value = frame.variable(name).value
        may_be_unbound = type(value) is TaggedUnion and any(each is UNBOUND for each in value.options)
        stager.split(value, functools.partial(put, name)) if may_be_unbound else put(name, value)
    return made


@model(globals)
def _globals(stager: Stager) -> Any:
    return types.MappingProxyType(stager.frame.closure.namespace.real)


@model(callable)
def _callable(cx: Context, value: Any, /) -> bool:
    return kind_of(value).is_callable(cx, value)


def _known_name(cx: Context, name: Any) -> Any:
    return operations.known(cx, name, "An attribute's name has to be known at compile time.", "Use a constant string.")


@model(getattr)
def _getattr(cx: Context, owner: Any, name: Any, /, *default: Any) -> Any:
    name, kind = _known_name(cx, name), kind_of(owner)
    if not default:
        return operations.attribute(cx, owner, name)
    if kind.is_numeric and not kind.has_attribute(cx, owner, name):
        return default[0]
    if _has_own_code(owner, name):
        return cx.call(prelude.attribute_or, owner, name, *default)
    return cx.split(operations.find_attribute(cx, owner, name), lambda found: default[0] if found is UNBOUND else found)


@model(hasattr)
def _hasattr(cx: Context, owner: Any, name: Any, /) -> Any:
    name = _known_name(cx, name)
    if _has_own_code(owner, name):
        return cx.call(prelude.has_attribute, owner, name)
    return boolean(kind_of(owner).has_attribute(cx, owner, name))


def _has_own_code(owner: Any, name: str) -> bool:
    """Whether getting the attribute may run Python code, which says by an `AttributeError` that it is missing."""
    if kind_of(owner).is_numeric or origins.is_standard(kind := class_of(owner)):
        return False
    declared = inspect.getattr_static(kind, name, None)
    is_described = hasattr(declared, "__get__") and not (callable(declared) or inspect.ismemberdescriptor(declared))
    return is_described or hasattr(kind, "__getattr__") or inspect.isfunction(kind.__getattribute__)


@model(setattr, settles=False)
def _setattr(cx: Context, owner: Any, name: Any, value: Any, /) -> None:
    cx.for_each_option(lambda known: operations.set_attribute(cx, owner, _known_name(cx, known), value), name)


def _conversion(function: Any, method_name: str, cx: Context, *args: Any, **kwargs: Any) -> Any:
    """A builtin that a class can define, and that for numbers is `library.numpy`'s."""
    first = args[0] if args else 0
    if method := operations.special(cx, first, method_name):
        return cx.call(method, *args[1:])
    return (
        call_library(cx, function, *args, **kwargs)
        if kind_of(first).is_numeric
        else operations.fold(cx, function, *args, **kwargs)
    )


_function: Any
for _function in (abs, float, int, complex, round):
    model(_function)(functools.partial(_conversion, _function, f"__{_function.__name__}__"))


@model(bool, operator.truth, settles=False)
def _bool(cx: Context, value: Any = False, /) -> Any:
    return boolean(cx.truth(value))


def _text(function: Any, cx: Context, *args: Any) -> Any:
    return Text.of(cx, function, *args)


for _function in (str, repr, format):
    model(_function, settles=False)(functools.partial(_text, _function))


for _function in (any, all, map, filter, next):
    register_model(_function, getattr(prelude, f"{_function.__name__}_"))
