"""Jumps, exceptions, optional values, patterns, context managers and generators."""

import contextlib
import enum
import functools
import itertools
import math
import operator
from dataclasses import dataclass

import numpy as np
from cpython_oracle import ramp, refused, same, wave


@same((wave(6),), (ramp(1),), (ramp(0),))
def test_none_stands_for_no_value_yet(x):
    previous, best, rises = None, None, 0
    for i, value in enumerate(x):
        if previous is not None and value > previous:
            rises += 1
        if best is None or value < best[1]:
            best = (i, value)
        previous = value
    return rises, best, previous


@same((wave(3), 0), (wave(3), 2))
def test_arithmetic_on_none_raises_only_where_it_happens(x, n):
    total = None
    for _ in range(n):
        total = x if total is None else total + x
    return total * 2


@same((wave(9),), (ramp(2),))
def test_a_string_is_the_state_of_a_machine(x):
    state, switches = "idle", 0
    for value in x:
        if state == "idle" and value > 1:
            state = "heating"
        elif state in ("heating", "holding"):
            state = "cooling" if value < 0 else "holding"
        elif state != "idle":
            state, switches = "idle", switches + 1
        print(state.upper(), f"{state:>8}", end=";")
    return state, switches, state.startswith("h")


class Phase(enum.Enum):
    SOLID = 1
    LIQUID = 2

    def other(self):
        return Phase.LIQUID if self is Phase.SOLID else Phase.SOLID


@same((wave(7), Phase.SOLID), (wave(7), Phase.LIQUID))
def test_an_enum_is_the_state_of_a_machine(x, phase):
    heat = 0
    for value in x:
        if value > 1:
            phase = phase.other()
        heat += phase.value
    return phase.name, heat, phase == Phase.SOLID


@dataclass
class Circle:
    radius: float


@dataclass
class Box:
    width: float
    height: float


@same((1.0, 2.0), (-1.0, 2.0), (2.0, 2.0), (0.0, 0.0))
def test_patterns_take_apart_classes_sequences_and_mappings(a, b):
    shape = Circle(b) if a < 0 else Box(a, b) if a else None
    match shape:
        case Circle(radius=r):
            area = math.pi * r * r
        case Box(w, h) if w == h:
            area = -1.0
        case Box(w, h):
            area = w * h
        case None:
            area = 0.0
    match (a > 0, [a, b, area], {"b": b}):
        case (True, [1.0, *rest], _):
            return rest[-1]
        case (False, [first, _, _], {"b": float(other)}):
            return first + other
    return area


@same((wave(5), 2), (wave(5), 9), (-ramp(5), 1))
def test_handlers_nest_and_raise_anew(x, i):
    try:
        try:
            value = math.log(x[i])
        except IndexError as error:
            raise KeyError("no such entry") from error
        else:
            value += 1
        finally:
            print("inner")
    except (KeyError, OverflowError) as error:
        print(type(error).__name__, error, error.args)
        value = -1.0
    return value


class StalledError(RuntimeError):
    def __init__(self, step, residual):
        super().__init__(f"stalled at step {step}: {residual:.2e}")
        self.step = step


@same((1.0, 3), (1e-9, 3))
def test_an_exception_class_builds_its_own_message(residual, most):
    for step in range(most):  # noqa: B007
        residual *= 0.5
        if residual < 1e-6:
            return residual
    raise StalledError(step, residual)


@same((wave(40),))
def test_a_long_try_body_has_many_ways_out(x):
    total, failures = 0.0, 0
    for i in range(len(x)):
        try:
            for k in (1, 2, 3, 4, 5, 6, 7, 8):
                total += math.sqrt(x[i + k] + 2.9) + math.log(x[i - k] + 2.95) + 1 / int(x[k * i % 41] + 4)
        except (ValueError, IndexError):
            failures += 1
    return total, failures


class Tally:
    def __init__(self):
        self.entered = self.left = self.errors = 0

    def __enter__(self):
        self.entered += 1
        return self

    def __exit__(self, kind, error, traceback):
        self.left += 1
        self.errors += kind is not None
        return kind is ZeroDivisionError


@same((Tally(), [2, 0, 1, -1, 5]), (Tally(), [2, 9, 1]))
def test_a_context_manager_sees_jumps_and_swallows_an_error(tally, divisors):
    total = 0
    for d in divisors:
        with tally as same_tally:
            if d < 0:
                break
            total += 10 // d + (1, 2, 3)[d] + same_tally.entered
    return total


@same((ramp(2), 1), (ramp(2), 5))
def test_suppress_and_errstate(x, i):
    value = -1.0
    with contextlib.suppress(IndexError), np.errstate(divide="ignore"):
        value = x[i] / (i - 1)
    return value


def neighbours(i, j, n):
    for di, dj in ((0, 1), (1, 0), (0, -1), (-1, 0)):
        if 0 <= i + di < n and 0 <= j + dj < n:
            yield i + di, j + dj


@same((wave(4, 4),))
def test_a_flood_fill_uses_a_stack_and_a_generator(grid):
    seen, stack = np.zeros(grid.shape, bool), [(0, 0)]
    while stack:
        i, j = stack.pop()
        if seen[i, j] or grid[i, j] < -2:
            continue
        seen[i, j] = True
        stack.extend(neighbours(i, j, len(grid)))
    return seen


def newton_steps(a):
    x = a
    while True:
        yield x
        x = 0.5 * (x + a / x)


def both(a):
    yield from itertools.islice(newton_steps(a), 3)
    yield -1.0


@same((2.0, 4), (9.0, 0))
def test_an_endless_generator_is_cut_short(a, n):
    first = next(x for x in newton_steps(a) if abs(x * x - a) < 1e-9)
    weighted = sum(k * x for k, x in zip(range(n), newton_steps(a), strict=False))
    return first, weighted, list(both(a)), next((k for k in range(n) if k > 9), None)


@same((wave(4), 3))
def test_itertools_and_functools(x, n):
    pairs = sum(x[i] * x[j] for i, j in itertools.combinations(range(len(x)), 2))
    grid = sum(i * j for i, j in itertools.product(range(n), repeat=2))
    steps = [b - a for a, b in itertools.pairwise(x)]
    folded = functools.reduce(operator.mul, map(abs, filter(lambda value: value < 2, x)), 1.0)
    return pairs, grid, steps, folded, list(itertools.accumulate(itertools.chain(x, x))), math.prod(x)


@same((wave(2, 3),))
def test_ndindex_and_ndenumerate(table):
    for index in np.ndindex(table.shape):
        table[index] += sum(index)
    return sum(i * value for (i, _), value in np.ndenumerate(table))


@same((wave(5),), (wave(4),))
def test_an_iterator_is_advanced_inside_its_own_loop(x):
    values, total = iter(x), 0.0
    for value in values:
        total += value * next(values, 10.0)
    return total


@same((wave(2, 3, 2), 1), (wave(2, 3, 2), 2), constant_ints=True)
def test_an_axis_comes_from_a_loop_or_an_argument(cube, axis):
    for each in range(cube.ndim):
        cube = cube + np.roll(cube, 1, each)
    return cube.sum(axis=axis)


@same((wave(5).astype(np.float32),), (np.zeros(0, np.float32),))
def test_a_python_float_joins_float32(x):
    total, count = 0.1, False
    for value in x:
        total += value * value
        count += value > 0
    return total * 3, count


@same((3,), (0,))
def test_del_unbinds(n):
    x = 1.0
    for _ in range(n):
        y = x
        del x
        x = y + 1
    del y
    return x


@refused("used before", ramp(3))
def test_a_zip_is_used_twice(x):
    pairs = zip(x, x, strict=True)
    first = sum(a for a, _ in pairs)
    return first + sum(b for _, b in pairs)  # refused


class Level(enum.IntEnum):
    LOW = 0
    HIGH = 1


@same((wave(4),), (ramp(0),))
def test_an_int_enum_stays_an_enum(x):
    level, counts = Level.LOW, [0, 0]
    for value in x:
        level = Level.HIGH if value > 0 else Level.LOW
        counts[level] += level + 1
    return level.name, repr(level), counts, x[:level]


@same((np.array([1.0, -1.0]),), (np.array([1.0, 2.0]),), constant_ints=True)
def test_the_rank_that_squeeze_gives_depends_on_the_data(x):
    return x[x > 0].squeeze()
