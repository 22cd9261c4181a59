"""A class may take over Python's and NumPy's operations. Each such protocol is honoured, or refused."""

import collections
import copy
import dataclasses
import functools
import itertools
import math
import typing

import numpy as np
import pytest
from cpython_oracle import assert_matches_cpython, ramp

import loopgrad as lg


class Holder:
    def __init__(self, value):
        self.value = value


def holder(base=Holder, **methods):
    return type("Special", (base,), methods)


class Doubling(type):
    def __call__(cls, value):
        return super().__call__(2 * value)

    def __instancecheck__(cls, instance):
        return isinstance(instance, float)


class Doubled(Holder, metaclass=Doubling):
    pass


class Prepared(Holder):
    def __new__(cls, value):
        made = super().__new__(cls)
        made.spare = value + 1
        return made


class Square(collections.namedtuple("Square", "side area")):
    def __new__(cls, side):
        return super().__new__(cls, side, side * side)


class Magnitude:
    def __get__(self, instance, owner=None):
        return instance.__dict__["value"]

    def __set__(self, instance, value):
        instance.__dict__["value"] = abs(value)


class OneEntry(Holder, collections.abc.Mapping):
    def __getitem__(self, key):
        return {"a": self.value}[key]

    def __iter__(self):
        return iter(["a"])

    def __len__(self):
        return 1


@typing.runtime_checkable
class HasValue(typing.Protocol):
    value: float


@dataclasses.dataclass
class Point:
    x: float


def missing(self, name="it"):
    raise AttributeError(name)


def first_three(self, position):
    return (self.value, 2.0, 3.0)[position]


Reset = holder(__deepcopy__=lambda self, memo: Holder(0.0), __copy__=lambda self: Holder(-1.0))
Left = holder(__add__=lambda self, other: 1.0, __lt__=lambda self, other: 1.0)
Subclass = holder(Left, __radd__=lambda self, other: 2.0, __gt__=lambda self, other: 2.0)
Reflected = holder(__rmul__=lambda self, other: other + self.value)
Declining = holder(Left, __iadd__=lambda self, other: NotImplemented)
OptedOut, Favoured = holder(Reflected, __array_ufunc__=None), holder(Reflected, __array_priority__=100)
ArrayLike = holder(Reflected, __array__=lambda self: np.full(3, self.value), sum=lambda self, **options: 7.0)
OwnUfuncs = holder(Reflected, __array_ufunc__=lambda self, ufunc, method, *args: (ufunc.__name__, method))
OwnFunctions = holder(ArrayLike, __array_function__=lambda self, function, types, args, kwargs: len(args))
Numeric = holder(__index__=lambda self: int(self.value), __float__=lambda self: self.value, __floor__=lambda self: 7)
Unequal = holder(__eq__=lambda self, other: False)
Contrary = holder(__eq__=lambda self, other: True, __ne__=lambda self, other: True)
Indexed = holder(__getitem__=first_three, __len__=lambda self: 2)
Missing = holder(__getattr__=missing, broken=property(missing))
Forgiving = holder(Missing, __getattr__=lambda self, name: 5.0)
Positive = holder(value=Magnitude(), plus_one=functools.partialmethod(lambda self, a, b: a + b, 1.0))
Pickled, Mortal = holder(__getstate__=lambda self: {"value": 5.0}), holder(__del__=lambda self: None)
FIVE_TIMES_ANYTHING = holder(float, __mul__=lambda self, other: 5.0)(2.0)
PAIR, ROW = (1.0, 2.0), ramp(3)


def in_place(x):
    total = Declining(x)
    total += 1.0
    return total


def through_its_dict(x):
    made = Holder(x)
    made.__dict__["other"] = 2.0
    vars(made).update(third=x)
    return made.other, "fourth" in vars(made), vars(made).pop("value"), hasattr(made, "value"), dict(vars(made))


def matched(x):
    match OneEntry(x), collections.deque([x]):
        case {"a": first}, [second]:
            return first + second


def filled_lazily(x):
    entries, items = {0: x}, [x]
    entries.update((k + 1, entries[k] + 1) for k in range(3))
    items.extend(itertools.islice(items, 3))
    return entries, items


def with_a_default(x, pair=PAIR):
    return pair is PAIR


HONOURED = {
    "deepcopy": lambda x: (copy.deepcopy(Reset(x)).value, copy.deepcopy({"a": [Reset(x)]})["a"][0].value),
    "copy": lambda x: copy.copy(Reset(x)).value,
    "a subclass goes first": lambda x: (Left(x) + Subclass(x), Left(x) < Subclass(x)),
    "one class has one turn": lambda x: Reflected(x) * Reflected(x),
    "in place declines": in_place,
    "NumPy gives way": lambda x: (ROW * OptedOut(x), ROW * Favoured(x)),
    "__array__": lambda x: (ROW * ArrayLike(x), ROW[1] * ArrayLike(x), np.sin(ArrayLike(x)), np.sum(ArrayLike(x))),
    "__array_ufunc__": lambda x: (ROW * OwnUfuncs(x), np.sin(OwnUfuncs(x)), np.add.reduce(OwnUfuncs(x))),
    "__array_function__": lambda x: (np.mean(OwnFunctions(x)), np.concatenate([ROW, OwnFunctions(x)], 0)),
    "__index__": lambda x: ([1, 2, 3][Numeric(x)], ROW[Numeric(x)], list(range(Numeric(x)))),
    "__float__": lambda x: (math.sqrt(Numeric(x)), math.floor(Numeric(x))),
    "an object is in its list": lambda x: [(a in [a], [a] == [a], [a].count(a)) for a in (Unequal(x), x * math.nan)],
    "an array is in its list": lambda x: [ROW, 2 * ROW].index(ROW),
    "lists do not use __ne__": lambda x: [Contrary(x)] != [Contrary(x)],
    "items up to an IndexError": lambda x: (list(Indexed(x)), list(reversed(Indexed(x)))),
    "a metaclass": lambda x: (Doubled(x).value, isinstance(x, Doubled), isinstance([x], Doubled)),
    "__new__": lambda x: (vars(Prepared(x)), vars(object.__new__(Holder)), Square(x), Square(x)._replace(area=0.0)),
    "descriptors": lambda x: (Positive(-x).value, Positive(x).plus_one(x)),
    "__dict__": through_its_dict,
    "a missing attribute": lambda x: (hasattr(Missing(x), "a"), getattr(Missing(x), "broken", 3), Forgiving(x).broken),
    "a protocol": lambda x: (isinstance(Holder(x), HasValue), isinstance(x, HasValue)),
    "a deque is one": lambda x: isinstance(collections.deque([x]), collections.deque),
    "a sort of float": lambda x: (FIVE_TIMES_ANYTHING * x, (FIVE_TIMES_ANYTHING if x > 0 else 1.0) * x),
    "patterns": matched,
    "filled lazily": filled_lazily,
    "a default tuple": lambda x: (with_a_default(x), with_a_default(x, (x,)), with_a_default(x, ROW.shape)),
}
REFUSED = {
    "__getstate__": lambda x: copy.copy(Pickled(x)).value,
    "__del__": lambda x: Mortal(x).value,
    "array of objects": lambda x: ROW * Reflected(x),
    "Two NaNs": lambda x: Point(x * math.nan) == Point(math.nan),
    "same object": lambda x: ROW[:] is ROW,
    "the same object": lambda x: ((x, 1.0) if x > 0 else PAIR) is PAIR,
}


@pytest.mark.parametrize("name", HONOURED)
def test_a_protocol_is_honoured(name):
    assert_matches_cpython(lg.jit(HONOURED[name], backend="reference"), HONOURED[name], (1.5,))


@pytest.mark.parametrize("reason", REFUSED)
def test_what_cannot_be_followed_is_refused(reason):
    with pytest.raises(lg.UnsupportedError, match=reason):
        lg.jit(REFUSED[reason], backend="reference")(1.5)
