"""Classes, closures and the many ways of calling."""

import abc
import dataclasses
import functools
import math
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from cpython_oracle import ramp, refused, same, wave


@dataclass(frozen=True)
class Vector:
    x: float
    y: float = 0.0

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __mul__(self, factor):
        return Vector(factor * self.x, factor * self.y)

    __rmul__ = __mul__

    def __neg__(self):
        return -1 * self

    def __abs__(self):
        return math.hypot(self.x, self.y)

    def __iter__(self):
        yield self.x
        yield self.y

    @classmethod
    def polar(cls, angle):
        return cls(math.cos(angle), math.sin(angle))

    @staticmethod
    def dot(a, b):
        return sum(p * q for p, q in zip(a, list(b), strict=False))


@same((0.3, 5.0), (0.3, 0.0))
def test_operators_of_a_frozen_dataclass(angle, reach):
    position, path = Vector(0.0), []
    while abs(position) < reach:
        position += 0.5 * Vector.polar(angle) + -position * 0.01
        path.append(position)
    x, y = position
    print(position)
    return x, y, Vector.dot(position, position), position == Vector(0.0), dataclasses.replace(position, y=1.0), path


@same((1.0,))
def test_a_frozen_dataclass_cannot_be_changed(x):
    Vector(x).x = 2.0


@dataclass
class Filter:
    gain: float
    history: list = field(default_factory=list)
    state: float = field(init=False)

    def __post_init__(self):
        self.state = 0.0
        self.__steps = 0

    def __call__(self, value):
        self.state += self.gain * (value - self.state)
        self.history.append(self.state)
        self.__steps += 1
        return self.state

    def __len__(self):
        return self.__steps

    def __getitem__(self, position):
        return self.history[position]

    @property
    def percent(self):
        return 100 * self.gain

    @percent.setter
    def percent(self, value):
        self.gain = value / 100


@same((wave(5),), (ramp(0),))
def test_an_instance_is_called_and_keeps_its_history(x):
    smooth = Filter(0.3)
    for value in x:
        if smooth(value) > 1:
            smooth.percent *= 0.5
    return (smooth[-1] if smooth else None), len(smooth), smooth


class Model(abc.ABC):
    SCALE = np.array([1.0, 2.0])

    def run(self, y, steps):
        for _ in range(steps):
            y = y + 0.1 * self.rate(y) * self.SCALE
        return y

    @abc.abstractmethod
    def rate(self, y): ...


class Decay(Model):
    def __init__(self, k):
        super().__init__()
        self.k = k

    @functools.cached_property
    def half(self):
        print("computed")
        return self.k / 2

    def rate(self, y):
        return -self.half * y


@same((0.5, ramp(2), 3), (0.5, ramp(2), 0))
def test_an_abstract_base_and_a_cached_property(k, y, steps):
    model = Decay(k)
    return model.run(y, steps), isinstance(model, Model), hasattr(model, "mass"), getattr(model, "k", None)


class Slotted:
    __slots__ = ("count", "total")

    def __init__(self):
        self.count = 0


@same((wave(3),), (ramp(0),))
def test_an_attribute_may_never_be_set(x):
    holder = Slotted()
    for value in x:
        holder.total = value
        holder.count += 1
    return holder.count, holder.total


class Interval(NamedTuple):
    low: float
    high: float = 1.0

    @property
    def width(self):
        return self.high - self.low

    def __call__(self, share):
        return self.low + share * self.width

    def halved(self, upper):
        middle = self(0.5)
        return self._replace(low=middle) if upper else self._replace(high=middle)


@same((Interval(0.0), 0.3))
def test_a_named_tuple_has_methods(interval, target):
    while interval.width > 1e-3:
        interval = interval.halved(sum(interval) / 2 < target)
    return interval, interval._asdict(), Interval._make(interval[::-1]), Interval(high=2.0, low=target)


@same((SimpleNamespace(dt=0.1, steps=3, y=ramp(2), name="run"),))
def test_a_namespace_holds_settings_and_gains_a_result(settings):
    for _ in range(settings.steps):
        settings.y *= 1 + settings.dt
    settings.result = SimpleNamespace(total=settings.y.sum())


def make_counter(start):
    def step(by):
        nonlocal start
        start += by
        return start

    return step


@same((1.0, 3), (-1.0, 2))
def test_a_closure_is_made_in_a_branch_and_keeps_state(x, n):
    counter = make_counter(x * 2) if x > 0 else make_counter(0.5)
    for i in range(n):
        counter(i)
    return counter(0)


@functools.lru_cache
def weights(n):
    return np.arange(n) + 1.0


@same((wave(3),))
def test_local_imports_decorators_and_caches(x):
    import math as m
    from operator import itemgetter

    def twice(f):
        @functools.wraps(f)
        def wrapper(*args, **kwargs):
            return f(f(*args, **kwargs))

        return wrapper

    @twice
    def shifted(value, *, by=m.e):
        return value + by

    return shifted(x, by=2.0) * weights(3), max(enumerate(x), key=itemgetter(1))


@same((1.0,))
def test_a_call_with_the_wrong_arguments_raises_a_type_error(x):
    return make_counter(x, x)


@same((2.5, 3, wave(2)))
def test_every_way_of_formatting(x, n, y):
    print("%5.2f|%d" % (x, n), "{0} {k!r}".format(x, k=n), str(n) + "x", "-" * n, repr(y[0]), y, [x, y[1]], (n,))  # noqa: UP031, UP032
    return ", ".join(f"{value:.{n}f}" for value in y)


@refused("`class` statement", 1.0)
def test_a_class_statement(x):
    class Local:  # refused
        pass

    return x


class Doubled:
    def __init__(self, x):
        self.x, self.reads = x, 0

    def __getattribute__(self, name):
        if name != "reads":
            self.reads += 1
        found = super().__getattribute__(name)
        return 2 * found if name == "x" else found

    def __getattr__(self, name):
        return len(name)


@same((1.5,))
def test_a_class_decides_every_attribute(x):
    thing = Doubled(x)
    return thing.x, thing.other, object.__getattribute__(thing, "x"), thing.reads


class NoConvergence(RuntimeError):
    def __init__(self, steps, best):
        super().__init__(f"{steps} steps")
        self.best = best


@same((1.5,), (0.5,))
def test_a_handler_reads_the_attributes_of_an_exception(x):
    try:
        if x > 1:
            raise NoConvergence(3, best=x / 2)
    except RuntimeError as error:
        return error.best, error.args, hasattr(error, "worst")
    return x
