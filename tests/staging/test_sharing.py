"""Objects that the caller's side shares: among the arguments, with the globals, and with other threads."""

import contextlib
import copy
import io
import threading
import types
import warnings

import numpy as np
import pytest
from corpora import assert_same
from cpython_oracle import assert_matches_cpython, ramp

import loopgrad as lg


def prefix_sums(source, target):
    for i in range(1, len(source)):
        target[i] = source[i - 1] + source[i]
    return target[-1]


def smooth_rows(old, new):
    for i in range(len(new)):
        for j in range(1, len(new[i])):
            new[i][j] = old[i][j - 1] + old[i][j]
    return new[-1][-1]


def write_then_read(grid, row):
    row[0] = 9.0
    return grid[0][0]


def read_after_writing_the_grid(grid, row):
    grid[0][0] = 9.0
    return row[0]


NUMBERS, GRID, ARRAYS = [1.0, 2.0, 3.0], [[1.0, 2.0], [3.0, 4.0]], list(map(np.copy, ramp(6, 2)))


@pytest.mark.parametrize(
    ("f", "first", "second"),
    [
        (prefix_sums, NUMBERS, NUMBERS),
        (smooth_rows, GRID, list(GRID)),
        (smooth_rows, [GRID[0], GRID[1]], [GRID[1], GRID[1]]),
        (write_then_read, GRID, GRID[0]),
        (write_then_read, ARRAYS, ARRAYS[0]),
        (read_after_writing_the_grid, GRID, GRID[0]),
        (read_after_writing_the_grid, ARRAYS, ARRAYS[0]),
    ],
)
def test_which_arguments_are_one_object_is_checked_on_each_call(f, first, second):
    compiled = lg.jit(f, backend="reference")
    for args in ((copy.deepcopy(first), copy.deepcopy(second)), (first, second)):
        assert_matches_cpython(compiled, f, args)


def scaled_part(scale, field, part):
    part[0] *= scale
    return field[0] + field[1]


@pytest.mark.parametrize("make", [np.array, list])
def test_a_gradient_keeps_what_its_other_arguments_share(make):
    compiled, field = lg.value_and_grad(scaled_part, backend="reference"), make([1.0, 2.0])
    assert compiled(3.0, field, field.copy()) == (3.0, 0.0)
    assert compiled(3.0, field, field) == (5.0, 1.0)
    assert list(field) == [1.0, 2.0]


@pytest.mark.parametrize("transform", [lambda f: lg.grad(f, 1), lg.jacobian, lambda f: lambda *a: lg.check_grad(f, *a)])
def test_a_change_through_a_view_among_a_transforms_arguments_is_refused(transform):
    compiled, field = transform(scaled_part), ramp(3)
    compiled(3.0, field, ramp(2))
    with pytest.raises(lg.UnsupportedError, match="overlaps another"):
        compiled(3.0, field, field[:2])


def test_a_change_to_an_argument_that_is_differentiated_and_passed_twice_is_refused():
    def inside(field):
        return lg.grad(scaled_part)(3.0, field, field[:2])

    field = ramp(3)
    for call in (lambda: lg.grad(scaled_part, 1)(3.0, field, field), lambda: lg.jit(inside)(field)):
        with pytest.raises(lg.UnsupportedError, match=r"part\[0\] \*= scale"):
            call()


@pytest.mark.parametrize("make", [np.array, list])
def test_a_change_to_a_gradients_argument_that_is_also_a_global_is_refused(make):
    shared = make([1.0, 2.0])

    def f(scale, part):
        part[0] *= scale
        return shared[0] * scale

    compiled = lg.grad(f, backend="reference")
    assert compiled(3.0, shared.copy()) == 1.0
    with pytest.raises(lg.UnsupportedError, match="also reaches in another way"):
        compiled(3.0, shared)


def while_another_writes(f, args, write, backend):
    """Another thread runs `write` while the function is at its `print`."""
    reached = threading.Event()
    other = threading.Thread(target=lambda: reached.wait(60) and write(), daemon=True)

    class Stream(io.StringIO):
        def write(self, text):
            reached.set()
            other.join()

    compiled = lg.jit(f, backend=backend)
    with contextlib.redirect_stdout(io.StringIO()):
        compiled(*copy.deepcopy(args))
    other.start()
    with contextlib.redirect_stdout(Stream()):
        compiled(*args)


def fill(table, at):
    old = table.copy()
    table[at] = 1.0
    print("now")
    return old


@pytest.mark.parametrize(
    "table",
    [
        np.zeros((3, 2)),
        np.zeros((3, 2), order="F"),
        np.full(6, np.nan)[::2],
        np.zeros(3, complex),
        np.zeros(3, ">f4"),
        [0.0] * 3,
        [float("nan")] * 3,
        [None] * 3,
        [0, 0.0, -0.0],
    ],
    ids=repr,
)
def test_only_the_items_that_changed_are_written(backend, table):
    table, expected = copy.deepcopy(table), copy.deepcopy(table)
    expected[0], expected[2] = 1.0, 7.0
    while_another_writes(fill, (table, 0), lambda: table.__setitem__(2, 7.0), backend)
    assert_same(table, expected)


@pytest.mark.parametrize("rows", [[[0.0, 0.0] for _ in range(6)], [np.zeros(2) for _ in range(6)]])
def test_only_the_items_of_inner_sequences_that_changed_are_written(rows):
    def f(rows, at):
        rows[at][0] = 1.0
        print("now")

    while_another_writes(f, (rows, 0), lambda: rows[1].__setitem__(0, 7.0), "reference")
    assert [row[0] for row in rows[:3]] == [1.0, 7.0, 0.0]


@pytest.mark.parametrize("start", [[], [0.5], ["text", 0.5]])
def test_an_append_keeps_those_of_another_thread(start):
    def f(results):
        results.append(1.0)
        print("now")

    results = list(start)
    while_another_writes(f, (results,), lambda: results.append(7.0), "reference")
    assert results == [*start, 7.0, 1.0]


def test_an_attribute_is_not_written_by_a_branch_that_is_not_taken():
    def f(record, x):
        if x > record.best:
            record.best = x
        print("now")

    record = types.SimpleNamespace(best=2.0)
    while_another_writes(f, (record, 1.0), lambda: setattr(record, "best", 7.0), "reference")
    assert record.best == 7.0


def test_a_list_is_extended_by_an_iterator_that_reads_it(backend):
    def f(steps):
        totals = [0.0]
        totals.extend(totals[-1] + step for step in steps)
        totals += map(lambda step: len(totals) * step, steps)  # noqa: C417
        return totals

    assert_matches_cpython(lg.jit(f, backend=backend), f, (ramp(3),))


def root_by_bisection(a, shift):
    low, high = 0.0, 10.0
    while high - low > 1e-6:
        middle = (low + high) / 2
        low, high = (middle, high) if middle * middle < a else (low, middle)
    return low + shift


@pytest.mark.parametrize("transform", [lg.grad, lg.jacobian])
def test_an_argument_that_only_conditions_see_is_named_with_the_line(transform):
    line = root_by_bisection.__code__.co_firstlineno + 4
    with pytest.warns(UserWarning, match=f"test_sharing.py:{line}: `a` reaches the result only through conditions"):
        assert transform(root_by_bisection, (0, 1))(4.0, 1.0) == (0.0, 1.0)


def kept_in_ints(x):
    counts = np.zeros(3, int)
    counts[:] = 3 * x
    return 1.0 * counts.sum()


@pytest.mark.parametrize("f", [kept_in_ints, lambda x: 1.0 * round(x), lambda x: 1.0 * np.argmax(np.sin(x * ramp(3)))])
def test_an_argument_that_is_only_rounded_is_named_too(f):
    with pytest.warns(UserWarning, match="`x` reaches the result only through conditions or rounding"):
        assert lg.grad(f, backend="reference")(2.2) == 0.0


def test_a_slope_that_is_zero_only_here_or_in_the_second_order_gives_no_warning():
    def ramped(x):
        return x if x > 0 else 0.0

    with warnings.catch_warnings(action="error"):
        assert (lg.grad(ramped)(-1.0), lg.hessian(ramped)(1.0), lg.grad(root_by_bisection, 1)(4.0, 1.0)) == (0, 0, 1)
        assert lg.grad(lambda x: lg.stop_gradient(x).sum() + len(x))(ramp(2)).tolist() == [0, 0]


def views_of(table, k):
    return table[k], table[::-1, k:].T, table.reshape(-1)[k::2], table[None, :0], table[:, k, None]


@pytest.mark.parametrize("is_argument", [True, False])
def test_a_view_that_is_returned_with_its_base_stays_a_view(backend, is_argument):
    def f(table, k):
        table = table if is_argument else 2 * table
        return table, *views_of(table, k)

    found, expected = lg.jit(f, backend=backend)(ramp(3, 4), 1), f(ramp(3, 4), 1)
    for base, *_ in (found, expected):
        base += 0.5
    assert_same(found, expected)


def settle(x, steps):
    for _ in range(steps):
        x = 0.5 * x
    return x


def test_a_result_that_may_be_an_argument_is_that_object_where_it_is(backend):
    compiled, x = lg.jit(settle, backend=backend), ramp(3)
    assert compiled(x, 0) is x
    assert_same(compiled(x, 2), x / 4)


@pytest.mark.parametrize("make", [np.array, list, lambda values: types.SimpleNamespace(values=values)])
def test_an_attribute_keeps_its_object_where_the_branch_that_replaces_it_is_not_taken(make):
    def f(record, other, x):
        if x > 0:
            record.kept = other if x > 1 else copy.copy(other)

    compiled, kept, other = lg.jit(f, backend="reference"), make([1.0]), make([2.0])
    record = types.SimpleNamespace(kept=kept)
    for x, expected in ((-1.0, kept), (2.0, other)):
        compiled(record, other, x)
        assert record.kept is expected
    compiled(record := types.SimpleNamespace(kept=kept), other, 0.5)
    assert record.kept is not other
    assert record.kept == other


ITEMS = [lambda k: [float(k), 1.0], lambda k: types.SimpleNamespace(value=float(k)), lambda k: {"value": float(k)}]


@pytest.mark.parametrize("make", ITEMS)
def test_an_item_that_the_data_picks_is_the_callers_own(make):
    items = list(map(make, range(10)))
    assert lg.jit(lambda items, k: items[k], backend="reference")(items, 3) is items[3]
    assert lg.jit(lambda items: list(items), backend="reference")(items)[3] is items[3]


def test_rows_that_two_lists_share_on_a_later_call():
    def f(first, second, k):
        first[k][0] = 9.0
        return second[k][0], first[k] is second[k]

    compiled, rows = lg.jit(f, backend="reference"), ramp(10, 2).tolist()
    for args in ((rows, copy.deepcopy(rows), 3), (rows, list(rows), 3)):
        assert_matches_cpython(compiled, f, args)


class Counted:
    def __init__(self):
        self.count, self.read = 1.0, self.get

    def get(self):
        return self.count


def bump(by, counted):
    counted.count += by
    return counted.read()


@pytest.mark.parametrize(
    ("f", "other", "reason"),
    [(bump, Counted(), "reaches in another way"), (lambda x, other: x * (other is GRID), GRID, "given copies")],
)
def test_a_gradients_copy_is_never_seen_to_be_one(f, other, reason):
    with pytest.raises(lg.UnsupportedError, match=reason):
        lg.grad(f, backend="reference")(2.0, other)


def test_linked_globals_that_are_first_met_in_a_loop(backend):
    left = [1.0, 2.0]
    both = [left, left]

    def f(n):
        for _ in range(n):
            both[0].append(left[-1] + 1)

    compiled = lg.jit(f, backend=backend)
    for n in (1, 2, 1):
        compiled(n)
    assert left == [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]


def test_threads_with_separate_parts_of_linked_objects():
    def f(workers, k):
        workers[k].log.append(1.0)
        workers[k].state[0] = 1.0
        workers[k].count += 1
        print("now")

    def other():
        workers[1].log.append(7.0)
        workers[1].state[0], workers[1].count = 7.0, 7

    workers = [types.SimpleNamespace(log=[0.5], state=np.zeros(2), count=0) for _ in range(40)]
    while_another_writes(f, (workers, 0), other, "reference")
    assert [(each.log, each.state[0], each.count) for each in workers[:2]] == [([0.5, 1], 1, 1), ([0.5, 7], 7, 7)]
