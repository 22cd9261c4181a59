"""The standard library's tools for iterating, against CPython."""

import bisect
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator

import numpy as np
import pytest
from cpython_oracle import ramp, refused, same, wave

import loopgrad as lg

SECOND_AND_FIRST = operator.itemgetter(1, 0)


@same((wave(5),))
def test_itertools(x):
    return (
        list(itertools.zip_longest(x, [1.0, 2.0], fillvalue=0.0)),
        [a - b for a, b in itertools.permutations(x, 2)],
        [a - b for a, b in itertools.combinations_with_replacement(x, 2)],
        list(itertools.starmap(operator.mul, itertools.pairwise(x))),
        list(itertools.compress(x, x > 0)),
        list(itertools.dropwhile(lambda v: v > 0, x)),
        list(itertools.filterfalse(lambda v: v > 0, x)),
        [(sign, sum(run)) for sign, run in itertools.groupby(x, lambda v: v > 0)],
    )


@same((wave(5),))
def test_zip_takes_several_iterators(x):
    first, second = itertools.tee(x)
    next(second)
    endless = itertools.count(1, 2), itertools.cycle([1, -1]), itertools.repeat(x[0])
    return (
        [b - a for a, b in zip(first, second, strict=False)],
        list(zip(*[iter(x)] * 2)),  # noqa: B905
        [a * b for a, b in zip((v + 1 for v in x), map(abs, x), strict=True)],
        [math.prod(row) for row in zip(*endless, (v for v in x if v > 0), strict=False)],
    )


@refused("does not end", wave(5))
def test_zip_does_not_run_an_endless_generator_to_its_end(x):
    return list(zip(itertools.count(0.5), (v for v in x if v > 0), strict=False))  # refused


@same((wave(5),), (-np.ones(5),))
def test_the_length_of_a_tuple_depends_on_the_data(x):
    kept = tuple(v for v in x if v > 0)
    values, are_large = zip(*[(v, v > 2) for v in x if v > 0])  # noqa: B905
    return kept, kept[1:], (*kept[:0], 1.0) + kept, kept == values, np.array(values), sum(are_large)


@same((wave(3), 1.5))
def test_operator_and_bisect(x, s):
    items = [1.0, 2.0]
    bisect.insort(items, s)
    operator.setitem(operator.imul(x, 2.0), 0, s)
    by_size = sorted(x, key=functools.cmp_to_key(lambda a, b: int(np.sign(abs(a) - abs(b)))))
    getters = operator.attrgetter("T.size", "ndim"), operator.methodcaller("sum", axis=0), SECOND_AND_FIRST
    return items, by_size, [get(x) for get in getters], operator.not_(s), operator.contains(items, s), math.ulp(s)


@same((wave(450),), (np.zeros(0),))
def test_tuples_of_numbers_are_sorted_part_by_part(x):
    rows = [(int(v), v > 0, 1 if v > 2 else round(v, 1), k % 7) for k, v in enumerate(x)]
    return sorted(rows), sorted(range(len(x)), key=lambda k: (k % 3 * 5000, -int(x[k])))


@same((wave(3),))
def test_an_iterator_is_known_for_one(x):
    things = ((v for v in x), zip(x, x, strict=True), enumerate(x), x.sum, f"{x[0]}")
    return [(isinstance(each, Iterator), isinstance(each, Callable), np.isscalar(each)) for each in things]


def scaled_total(factor, *values, offset=0.0):
    return factor * sum(values) + offset + len(values)


@same((wave(7),), (np.array([-1.0, 2.0]),), (-ramp(2),))
def test_starred_items_whose_number_depends_on_the_data(x):
    some = [value for value in x if value > 0]
    print("some:", *some, "and no more", sep="|")
    print(*[x * value for value in some])
    chained = list(itertools.chain(*[[value, 1.0] for value in some]))
    totals = scaled_total(2.0, 1.0, *some, 3.0, offset=0.5), functools.partial(scaled_total, 2.0)(*some)
    return (0.5, *some, 1.5), chained, totals, min(1.0, 2.0, *some), max(*some, key=lambda value: -value)


@pytest.mark.parametrize(
    "use",
    [
        lambda table, place: table[place],
        lambda table, place: operator.setitem(table, place, 0.0),
        lambda table, place: np.add.at(table, place, 1.0),
        lambda table, place: np.r_[place],
    ],
)
def test_a_tuple_of_any_length_is_not_taken_for_a_list_of_indices(use):
    def f(table, x):
        return use(table, tuple(int(value) for value in x if value < 3))

    with pytest.raises(lg.UnsupportedError, match="length of this tuple depends on the data"):
        lg.jit(f)(ramp(3, 3), ramp(4))
