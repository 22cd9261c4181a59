"""Recursion whose depth depends on the data, against CPython and finite differences."""

import functools
import math

import numpy as np
import pytest
from cpython_oracle import ramp, refused, same, wave

import loopgrad as lg
from loopgrad import ir


def halvings(x):
    return 0 if x < 1 else 1 + halvings(x / 2)


def paths(n, weight):
    return weight if n < 2 else paths(n - 1, weight) + weight * paths(n - 2, weight)


def area(f, a, b, levels=40):
    middle = (a + b) / 2
    whole, halves = (b - a) * (f(a) + f(b)) / 2, (b - a) * (f(a) + 2 * f(middle) + f(b)) / 4
    if abs(halves - whole) < 1e-7 or levels == 0:
        return halves
    return area(f, a, middle, levels - 1) + area(f, middle, b, levels - 1)


def area_under_a_closure(rate):
    return area(lambda t: math.exp(rate * t), 0.0, 1.0)


def rising(x, total):
    return total if x > 50 else falling(3 * x, total + math.sin(x))


def falling(x, total):
    if x > 20:
        return falling(x - 1.5, total * 0.9) + rising(60.0, x)
    return rising(x + 0.25, total * math.cos(x)) if x < 18 else total


def sort_in_place(a, low, high):
    if low < high:
        split = low
        for k in range(low, high):
            if a[k] < a[high]:
                a[k], a[split] = a[split], a[k]
                split += 1
        a[high], a[split] = a[split], a[high]
        sort_in_place(a, low, split - 1)
        sort_in_place(a, split + 1, high)


def sort_views(a):
    if len(a) > 1:
        split = 0
        for k in range(len(a) - 1):
            if a[k] < a[-1]:
                a[k], a[split] = a[split], a[k]
                split += 1
        a[-1], a[split] = a[split], a[-1]
        sort_views(a[:split])
        sort_views(a[split + 1 :])


def sorted_copy(a):
    if len(a) < 2:
        return a
    return np.concatenate([sorted_copy(a[a < a[0]]), a[:1], sorted_copy(a[a > a[0]])])


def smooth_on_coarser_grids(u, tolerance):
    u[1:] += 0.5 * u[:-1]
    if np.abs(u).max() > tolerance and len(u) > 1:
        coarse = 0.1 * u[::2]
        smooth_on_coarser_grids(coarse, tolerance)
        u[::2] += coarse
    return u


def weighted(sort):
    def run(x):
        y = x.copy()
        sort(y)
        return y @ np.arange(len(y))

    return run


test_a_depth_that_depends_on_a_float = same((0.5,), (1000.0,), (1e200,))(halvings)
test_two_calls_at_each_level = same((1, 0.9), (12, 0.9))(paths)
test_a_function_among_the_arguments = same((1.5,))(area_under_a_closure)
test_functions_that_call_each_other = same((0.1, 1.0), (8.0, 2.0), (70.0, 1.0))(rising)
test_an_array_that_every_level_changes = same((wave(40), 0, 39), (wave(5), 1, 3))(sort_in_place)
test_views_that_each_level_changes = same((wave(40),), (wave(17),))(sort_views)
test_arrays_of_every_length_are_given_back = same((wave(30),), (wave(1),))(sorted_copy)
test_an_array_that_the_next_level_changes = same((1e9 * wave(700), 0.1), (wave(300), 0.1))(smooth_on_coarser_grids)


@same((wave(9), 100.0))
def test_a_result_that_is_the_argument_stays_it(a, x):
    def bumped(b, x):
        b[0] += x
        if x > 1:
            fresh = b * 2
            bumped(fresh, x / 2)[1] = x
            b += fresh
        return b

    result = bumped(a, x)
    result[2] = 0.0
    return result is a


@same((5.0,), (900.0,))
def test_a_list_that_is_made_by_the_first_call(x):
    def visit(x, seen=None):
        if seen is None:
            seen = []
        seen.append(x)
        if x > 1:
            visit(x / 3, seen)
            visit(x / 5, seen)
        return seen

    return visit(x)


@same((300.0,))
def test_a_list_that_the_next_level_fills(x):
    def fill(x, out):
        out.append(x)
        if x > 1:
            below = [0.5]
            fill(x / 2, below)
            out.append(sum(below))
            below[0] = 9.0
            fill(x / 7, out)

    out = []
    fill(x, out)
    return out


class Tally:
    def __init__(self):
        self.count, self.total = 0, 0.0

    def visit(self, x):
        self.count += 1
        if x > 1:
            below = Tally()
            below.visit(x / 2)
            self.total += below.total + below.count * x
            self.visit(x / 9)


@same((500.0,))
def test_an_object_that_the_next_level_changes(x):
    tally = Tally()
    tally.visit(x)
    return tally.count, tally.total


@same((ramp(6), 9.5), (ramp(6), 100.0))
def test_a_variable_of_the_enclosing_function(weights, goal):
    tried, best = 0, None

    def search(k, total):
        nonlocal tried, best
        tried += 1
        if abs(total - goal) < 1:
            best = k, total
        for j in range(k, len(weights)):
            if total + weights[j] < goal + 1:
                search(j + 1, total + weights[j])

    search(0, 0.0)
    return tried, best


@same((40.0,))
def test_a_recursion_within_a_recursion(x):
    def outer(x):
        steps = 0

        def inner(y):
            nonlocal steps
            steps += 1
            return outer(y) if y < x / 2 else inner(y * 0.8) + 1

        return x if x < 1 else inner(x) + steps

    return outer(x)


@same((np.zeros(4), 100.0), (np.zeros(40), 100.0))
def test_an_error_keeps_the_writes_of_every_level(marks, x):
    def mark(x, depth):
        marks[depth] = x
        print(depth)
        if x > 1:
            mark(x / 2, depth + 1)
        marks[depth] += 1

    mark(x, 0)


@same((100.0,), (3.0,))
def test_an_error_is_caught_some_levels_up(x):
    def descend(x):
        if x < 1:
            raise ValueError(x)
        if 5 < x < 10:
            try:
                return descend(x / 2)
            except ValueError as error:
                return error.args[0]
        return descend(x / 2) + x

    return descend(x)


@same((50.0, 1e9), (50.0, 60.0))
def test_a_generator_that_yields_from_itself(x, enough):
    def pieces(x):
        if x > 2:
            yield from pieces(x / 2)
            yield x
            yield from pieces(x / 3)

    total = 0.0
    for piece in pieces(x):
        total += piece
        if total > enough:
            break
    return total


@same((2.0,))
def test_a_deep_recursion_over_a_fixed_structure(x):
    def total(tree):
        return x * tree if isinstance(tree, float) else total(tree[0]) + total(tree[1])

    return total(((((((((((1.0, 2.0), 3.0), 4.0), 5.0), 6.0), 7.0), 8.0), 9.0), 10.0), 11.0))


@same((1.0,))
def test_a_recursion_that_needs_its_depth_to_be_a_constant(x):
    def nest(depth):
        return (x,) * depth if depth > 9 else nest(depth + 1)

    return nest(0)


def grow(x, so_far):  # refused
    return so_far if x < 1 else grow(x / 2, (so_far, x))


test_a_form_that_grows_with_the_data_is_refused = refused("new form at every depth", 9.0, ())(lambda x, y: grow(x, y))


@same((40.0,))
def test_a_short_list_is_changed_at_a_position_that_the_data_gives(x):
    def count(x, k):
        bins[k % 3] += x
        if x > 1:
            count(x / 2, k + 1)

    def again(x):
        bins.append(x)
        del bins[3]
        count(x, 0)
        if x > 1:
            again(x / 3)

    bins = [0.0, 0.0, 0.0]
    again(x)
    return bins


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda w: paths(9, w), 0.7),
        (area_under_a_closure, 1.5),
        (lambda x: rising(x, 1.0), 0.1),
        (weighted(lambda y: sort_in_place(y, 0, len(y) - 1)), wave(12)),
        (weighted(sort_views), wave(12)),
        (weighted(lambda y: smooth_on_coarser_grids(y, 1e-9)), wave(300)),
    ],
)
def test_the_gradient_is_that_of_finite_differences(f, x):
    direction = np.cos(np.arange(np.size(x))).reshape(np.shape(x))[()]
    expected = (f(x + 1e-7 * direction) - f(x - 1e-7 * direction)) / 2e-7
    assert np.sum(lg.grad(f)(x) * direction) == pytest.approx(expected, rel=1e-5)


def test_a_function_is_staged_once_for_all_depths():
    (function,) = ir.callees(lg.trace(halvings, 100.0).body)
    assert sum(op.primitive is ir.call_op for op in function.body.walk()) == 1


def test_the_depth_is_not_bounded_by_a_stack():
    def count_down(x):
        return 0.0 if x <= 0 else x + count_down(x - 1)

    assert lg.value_and_grad(count_down)(1e6) == (1e6 * (1e6 + 1) / 2, 1e6)


def test_a_recursion_without_end_is_a_recursion_error():
    def fall(x):
        return 0.0 if x > 0 else fall(x - 1) + 1

    compiled = lg.jit(fall)
    with pytest.raises(RecursionError):
        compiled(-1.0)
    assert compiled(1.0) == 0.0


@functools.cache
def routes(east, north):
    return 1 if east == 0 or north == 0 else routes(east - 1, north) + routes(east, north - 1)


@same((np.array([20, 18]),), (np.array([0, 3]),))
def test_a_cached_recursion_does_not_repeat_its_work(corner):
    return routes(int(corner[0]), int(corner[1]))


def option_value(rise, steps):
    @functools.lru_cache(maxsize=None)  # noqa: UP033
    def value(step, ups):
        if step == steps:
            return max(rise ** (2 * ups - steps) - 1.01, 0.0)
        return 0.5 * (value(step + 1, ups + 1) + value(step + 1, ups))

    return value(0, 0)


def test_a_cache_that_is_made_inside_differentiates():
    value, slope = lg.value_and_grad(option_value)(1.05, 40)
    assert value == pytest.approx(option_value(1.05, 40))
    assert slope == pytest.approx((option_value(1.05 + 1e-6, 40) - option_value(1.05 - 1e-6, 40)) / 2e-6)
