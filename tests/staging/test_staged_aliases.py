"""Writes are seen through every name for an object, even where the data decides which object a name holds."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest
from cpython_oracle import assert_matches_cpython, ramp, refused, same, wave

import loopgrad as lg


@same((wave(6), 0), (wave(6), 1), (wave(6), 4))
def test_an_argument_is_one_of_two_swapped_buffers(u, steps):
    v = np.zeros_like(u)
    for _ in range(steps):
        v[1:-1] = 0.5 * (u[:-2] + u[2:])
        u, v = v, u
    return u


@same((wave(5), ramp(5), 2), (wave(5), ramp(5), 3))
def test_two_arguments_swap_and_are_written_by_element(u, v, steps):
    for _ in range(steps):
        for i in range(1, len(u)):
            v[i] = u[i] - u[i - 1]
        u, v = v, u
    return u.sum()


@same((wave(5), 0), (wave(5), 1), (wave(5), 5))
def test_three_buffers_rotate(now, steps):
    before, after = now.copy(), np.zeros(len(now))
    for _ in range(steps):
        after[1:-1] = 2 * now[1:-1] - before[1:-1] + 0.1 * (now[2:] + now[:-2])
        before, now, after = now, after, before
    return now


@same((ramp(3), 0), (ramp(3), 3))
def test_only_the_first_trip_writes_to_the_argument(y, steps):
    for _ in range(steps):
        y[0] = 0.0
        y = y + np.roll(y, 1)
    return y


@same((ramp(3), True), (ramp(3), False))
def test_a_copy_is_made_on_one_path(x, copies):
    if copies:
        x = x.copy()
    x *= 2
    return x.sum()


@same((wave(4, 3),))
def test_a_row_view_is_carried_while_its_table_is_written(table):
    previous = np.ones(3)
    for i in range(len(table)):
        table[i, 0] += previous[1]
        table[i, 1] += previous[0]
        previous = table[i]
    return previous


@same((wave(7),), (wave(1),))
def test_a_view_shrinks_and_is_written_through(x):
    rest = x
    while len(rest) > 1:
        rest[1] += rest[0]
        rest = rest[1:]
    return rest


def scaled_in_place(x):
    x *= 1.5
    return x


@same((ramp(2), 0), (ramp(2), 3))
def test_a_name_is_given_its_own_array_back(x, n):
    for _ in range(n):
        x = scaled_in_place(x)
    return x[0]


@same((wave(6),))
def test_the_best_so_far_is_kept_by_reference(x):
    best, score = x, np.inf
    for k in range(len(x)):
        trial = np.roll(x, k)
        trial[0] += 1
        if trial[0] < score:
            best, score = trial, trial[0]
    return best


@same((ramp(2), ramp(2), 0), (ramp(2), ramp(2), 3))
def test_a_pair_of_buffers_is_indexed_by_parity(a, b, n):
    buffers = (a, b)
    for step in range(n):
        buffers[step % 2][:] = buffers[1 - step % 2] * 2 + 1


@same((ramp(2), 1.0), (ramp(2), -1.0))
def test_identity_of_arrays_is_decided_at_run_time(x, sign):
    y = x if sign > 0 else x + 1
    return y is x


@same(([1.0], [2.0, 3.0], wave(5)))
def test_a_list_is_chosen_by_the_data_and_appended_to(low, high, x):
    for value in x:
        (low if value < 0 else high).append(float(value))
    return len(low), len(high)


@dataclass
class Body:
    position: np.ndarray
    speed: float


@same((Body(ramp(2), 1.0), Body(ramp(2), 2.0), 1), (Body(ramp(2), 1.0), Body(ramp(2), 2.0), -1))
def test_an_instance_is_chosen_by_the_data_and_changed(first, second, side):
    chosen = first if side > 0 else second
    chosen.speed += 1
    chosen.position += chosen.speed
    return first.speed - second.speed


@same(([Body(ramp(2), float(k)) for k in range(12)], 2))
def test_every_instance_of_a_long_list_is_changed(bodies, steps):
    for _ in range(steps):
        for body in bodies:
            body.speed *= 0.5
            body.position += body.speed


@same(([ramp(k) for k in range(1, 8)],), ([ramp(3) * k for k in range(6)],))
def test_arrays_in_a_list_argument_are_written_in_place(arrays):
    for k, array in enumerate(arrays):
        array[0] = -k
    return sum(array.sum() for array in arrays)


@same(([ramp(k) for k in range(1, 8)],))
def test_a_list_of_arrays_is_changed_at_both_ends(arrays):
    arrays.append(arrays.pop(0) * 2)
    return arrays[0]


@same((wave(4), 2), (wave(4), 9))
def test_writes_before_an_index_error_stay(x, stop):
    y = x + 1
    for i in range(stop):
        x[i] = y[i] * 2
    x[:] = x[::-1]


@same((ramp(3), 1.0), (ramp(3), 0.0))
def test_an_argument_is_intact_if_the_error_comes_before_the_write(x, d):
    y = x * x
    scale = 1 / d
    x[:] = y * scale


@same(([1.0], {"calls": 0}, Body(ramp(2), 1.0), 5))
def test_containers_keep_what_was_done_before_a_raise(log, counts, body, n):
    for i in range(n):
        log.append(0.5 * i)
        counts["calls"] += 1
        body.speed += 1
        if i == 2:
            raise RuntimeError(f"stopped at {i} with {log}")


@refused("known only at run time", ramp(2), np.ones(3))
def test_an_array_in_a_growing_list_is_written_later(x, steps):
    history = []
    while x[0] < steps.sum():
        x += 1.0  # refused
        history.append(x)
    return np.array(history)


@same((wave(12),))
def test_instances_from_a_comprehension_are_changed(x):
    bodies = [Body(np.full(2, value), 0.0) for value in x]
    for _ in range(3):
        for body in bodies:
            body.speed -= 0.1 * body.position[0]
            body.position += body.speed
    return bodies


@same((3,), (0,))
def test_a_repeated_list_holds_one_object_many_times(n):
    table, arrays = [[0.0] * 2] * 3, [np.zeros(2)] * 3
    table[n - 1][1] = arrays[n - 1][0] = 5.0
    return table, arrays


@same((wave(3, 2), 1, 1), (wave(3, 2), 10**9, 0), (wave(3, 2), 10**9, 2), (wave(3, 2), 2, 0))
def test_a_view_that_was_not_taken_is_never_read(table, k, n):
    row = table[k] if k < len(table) else None
    other = table[0] * 2 if n == 1 else row
    return row, other, [row for _ in range(n)]


def one_in_a_branch(x):
    a = x * 2
    b = a if x[0] > 0 else x * 3
    return a, b, b if x[1] > 0 else a.copy()


def best_and_last(x):
    best = last = x * 1.0
    for value in x:
        last = x * value
        if value > 0:
            best = last
        elif value < -2:
            break
    return best, last


def first_or_later(x):
    first = kept = x * 1.0
    for value in x:
        for _ in range(int(value)):
            kept = kept + 1
    return first, kept, None if x[0] > 0 else first


def rotated(x):
    a, b = x * 1.0, x * 2.0
    c = a
    for value in x:
        a, b, c = (b, c, a) if value > 0 else (a, a * 2, c)
    return a, b, c


def containers(x):
    a, body = [x[0]], Body(x * 2, 0.0)
    other = body if x[1] > 0 else Body(body.position, 1.0)
    return a, a if x[0] > 0 else [x[1]], body, other, body.position, other.position


@pytest.mark.parametrize("program", [one_in_a_branch, best_and_last, first_or_later, rotated, containers])
def test_results_are_one_object_on_just_the_paths_where_they_are_in_cpython(program):
    def identities(results):
        return [first is second for first, second in itertools.combinations(results, 2)]

    compiled = lg.jit(program, backend="reference")
    for x in map(np.array, itertools.product([-3.0, -1.0, 1.0], repeat=3)):
        assert identities(compiled(x)) == identities(program(x)), x
        assert_matches_cpython(compiled, program, (x,))
