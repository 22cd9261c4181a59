"""Python's builtins. Those that only iterate are in the prelude."""

from __future__ import annotations

import collections
import functools
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.library import numpy as npa
from loopgrad.library.numpy import Array, Scalar
from loopgrad.library.pandas.series import Series
from loopgrad.library.python import prelude
from loopgrad.staging import attributes, calls, iteration, operators
from loopgrad.staging.boundary.structure import Text
from loopgrad.staging.frames import Closure
from loopgrad.staging.heap import UNBOUND
from loopgrad.staging.iteration import Combined
from loopgrad.staging.objects import dicts, lists, stacks, strings
from loopgrad.staging.objects.layouts import Numbers
from loopgrad.staging.stand_ins import native, stand_in
from loopgrad.staging.values import dims, host
from loopgrad.staging.values.objects import (
    Dict,
    Instance,
    Intrinsic,
    List,
    Native,
    Partial,
    Range,
    Super,
    class_of,
    is_known,
    is_number,
    type_name,
)

if TYPE_CHECKING:
    from loopgrad.staging.interpreter.stager import Stager


def _numpy(stager: Stager, function: Any, *args: Any, **kwargs: Any) -> Any:
    return calls.call_library(stager, function, args, kwargs)


@native(len)
def _len(stager: Stager, value: Any, /) -> Any:
    return operators.length(stager, value)


@native(range)
def _range(stager: Stager, *bounds: Any) -> range | Range:
    indices = [npa.as_index(each) for each in bounds]
    if is_known(tuple(indices)) or not 0 < len(indices) < 4:
        return stager.evaluated(range, *(each if isinstance(each, int) else 1 for each in indices))
    start, stop, step = (0, *indices, 1) if len(indices) == 1 else (*indices, 1)[:3]
    host.require(dims.negated(dims.equal(step, 0)), ValueError, "range() arg 3 must not be zero")
    return Range(npa.number(start), npa.number(stop), npa.number(step))


@native(zip)
def _zip(stager: Stager, *sources: Any, strict: bool = False) -> Any:
    drivers = [k for k, source in enumerate(sources) if not iteration.has_positions(source)]
    if not drivers:
        return Combined(zip, sources, strict)
    if strict or len(drivers) > 1:
        stager.refuse(
            "`zip` can take only one generator or iterator, and then not strictly.", "Make lists of the others."
        )
    sides = (sources[: drivers[0]], sources[drivers[0] + 1 :])
    before, after = (iteration.as_list(stager, Combined(zip, side)) if side else None for side in sides)
    return stager.call(prelude.zip_around, before, sources[drivers[0]], after)


@native(enumerate)
def _enumerate(stager: Stager, iterable: Any, start: Any = 0) -> Any:
    start = npa.number(npa.as_index(start))
    if iteration.has_positions(iterable):
        return Combined(enumerate, (iterable,), start)
    return stager.call(prelude.enumerate_, iterable, start)


@native(reversed)
def _reversed(stager: Stager, sequence: Any, /) -> Any:
    if isinstance(sequence, Instance):
        stager.refuse("`reversed` is not supported for an instance of a class.", "Reverse the list that it holds.")
    if type(sequence) is Combined or not iteration.has_positions(sequence):
        stager.throw(TypeError, (f"'{type_name(sequence)}' object is not reversible",))
    return Combined(reversed, (sequence,))


@native(iter)
def _iter(stager: Stager, iterable: Any, /) -> Any:
    if method := attributes.special(stager, iterable, "__iter__"):
        return stager.call(method)
    if isinstance(iterable, (Combined, Dict, frozenset)):
        iterable = iteration.as_list(stager, iterable)
    return stager.call(prelude.Cursor, iterable) if iteration.has_positions(iterable) else iterable


@native(list)
def _list(stager: Stager, iterable: Any = (), /) -> List:
    return iteration.as_list(stager, iterable)


@native(tuple)
def _tuple(stager: Stager, iterable: Any = (), /) -> tuple[Any, ...]:
    return tuple(iteration.items_of(stager, iterable))


@native(dict)
def _dict(stager: Stager, source: Any = (), /, **more: Any) -> Dict:
    return Dict(dicts.entries_of(stager, source) | more)


@native(collections.OrderedDict)
def _ordered_dict(stager: Stager, source: Any = (), /, **more: Any) -> Dict:
    return Dict(dicts.entries_of(stager, source) | more, None, collections.OrderedDict)


@native(collections.defaultdict)
def _defaultdict(stager: Stager, factory: Any = None, source: Any = (), /) -> Dict:
    if not is_known(factory):
        stager.refuse(
            "The factory of a `defaultdict` has to be a class, such as `float`.", "Use `dict.get` with a default."
        )
    return Dict(dicts.entries_of(stager, source), None, collections.defaultdict, factory)


@native(slice, settles=False)
def _slice(stager: Stager, *bounds: Any) -> slice:
    return stager.evaluated(slice, *bounds)


def _extreme(function: Any, beats: Any, stager: Stager, *args: Any, **options: Any) -> Any:
    is_one_array = len(args) == 1 and type(args[0]) is Array and args[0].ndim == 1
    are_numbers = len(args) > 1 and all(map(is_number, args))
    dtypes = {npa.as_scalar(each).dtype for each in args} if are_numbers and not is_known(args) else set()
    if not options and (is_one_array or (are_numbers and (len(dtypes) < 2 or dtypes == {ir.INDEX, ir.FLOAT}))):
        return _numpy(stager, function, *args)
    return stager.call(prelude.extreme, function.__name__, beats, args[0] if len(args) == 1 else args, **options)


native(min)(functools.partial(_extreme, min, operator.lt))
native(max)(functools.partial(_extreme, max, operator.gt))


@native(sorted)
def _sorted(stager: Stager, iterable: Any, /, *, key: Any = None, reverse: Any = False) -> List:
    items = iteration.as_list(stager, iterable)
    keys = items if key is None else iteration.as_list(stager, stager.call(map, key, items))
    contents, descending = stager.contents(keys), stager.truth(reverse)
    if operators.are_inspectable(contents, descending):
        order = stager.evaluated(sorted, range(len(contents)), key=contents.__getitem__, reverse=descending)
        return lists.permuted(stager, items, Array.new(ir.constant(order, ir.INDEX)))
    layout = stacks.layout_of_all(stager, contents)
    if isinstance(layout, Numbers) and layout.dtype.kind != "c" and descending is False:
        values = stacks.as_stack(stager, contents).columns[0].read()
        if values.dtype.kind == "f":
            host.insist(
                ~ops.reduce(ops.isnan(values), "max"),
                "The order that `sorted` gives to NaN is not reproduced.",
                "Use `np.sort`.",
            )
        return lists.permuted(stager, items, _numpy(stager, np.argsort, Array.new(values), kind="stable"))
    return lists.permuted(stager, items, stager.call(prelude.merge_order, keys, stager.boolean(descending)))


@native(isinstance)
def _isinstance(stager: Stager, value: Any, classes: Any, /) -> Any:
    stager.evaluated(isinstance, None, classes)
    if isinstance(value, Series):
        return isinstance(Series(np.zeros(0), None).realized(), classes)
    return npa.instance_of(value, classes) if type(value) is Scalar else issubclass(class_of(value), classes)


@native(type)
def _type(stager: Stager, value: Any, /) -> type:
    return npa.python_type(value) if type(value) is Scalar else class_of(value)


@native(callable)
def _callable(stager: Stager, value: Any, /) -> bool:
    if isinstance(value, Instance):
        return attributes.special(stager, value, "__call__") is not None
    return isinstance(value, (Closure, Partial, Intrinsic)) or callable(value)


@native(getattr)
def _getattr(stager: Stager, owner: Any, name: Any, /, *default: Any) -> Any:
    if not isinstance(name, str):
        stager.refuse("An attribute's name has to be known at compile time.", "Use a constant string.")
    if not default:
        return attributes.get(stager, owner, name)
    if (type(owner) is Array or is_number(owner)) and not hasattr(_type(stager, owner), name):
        return default[0]
    return stager.split(attributes.find(stager, owner, name), lambda found: default[0] if found is UNBOUND else found)


@native(hasattr)
def _hasattr(stager: Stager, owner: Any, name: Any, /) -> Any:
    if not isinstance(owner, Instance):
        return hasattr(owner if is_known(owner) else _type(stager, owner), name)
    return stager.boolean(stager.negated(operators.identical(stager, _getattr(stager, owner, name, UNBOUND), UNBOUND)))


@native(setattr, settles=False)
def _setattr(stager: Stager, owner: Any, name: Any, value: Any, /) -> None:
    stager.for_each_option(lambda known: attributes.put(stager, owner, dicts.known_key(stager, known), value), name)


@native(super)
def _super(stager: Stager, *args: Any) -> Super:
    if args:
        return Super(*args)
    frame = stager.frame
    declared = frame.code.node.args
    return Super(frame.variable("__class__").value, frame.variable((declared.posonlyargs + declared.args)[0].arg).value)


def _conversion(function: Any, method_name: str, stager: Stager, *args: Any, **kwargs: Any) -> Any:
    """A builtin that a class can define, and that for numbers is `library.numpy`'s."""
    first = args[0] if args else 0
    if method := attributes.special(stager, first, method_name):
        return stager.call(method, *args[1:])
    return (
        _numpy(stager, function, *args, **kwargs)
        if type(first) is Array or is_number(first)
        else calls.fold(stager, function, *args, **kwargs)
    )


_function: Any
for _function in (abs, float, int, complex, round):
    native(_function)(functools.partial(_conversion, _function, f"__{_function.__name__}__"))


@native(bool, operator.truth, settles=False)
def _bool(stager: Stager, value: Any = False, /) -> Any:
    return stager.boolean(stager.truth(value))


def _text(function: Any, stager: Stager, *args: Any) -> Any:
    return Text.of(stager, function, *args)


for _function in (str, repr, format):
    native(_function, settles=False)(functools.partial(_text, _function))
native(print, settles=False)(strings.stage_print)


for _function in (sum, any, all, map, filter, next):
    stand_in(_function, getattr(prelude, f"{_function.__name__}_"))
stand_in(object.__setattr__, Native(attributes.put_plainly))
