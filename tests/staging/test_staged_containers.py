"""Lists, tuples and dicts whose contents depend on the data."""

import bisect
import copy
import heapq
from collections import defaultdict, deque, namedtuple

import numpy as np
from cpython_oracle import ramp, same, wave

Event = namedtuple("Event", "time size")


@same(([1, 5, 2, 8, 3], [5, 8, 1, 3]), ([1], []))
def test_a_table_of_lists_is_filled_by_dynamic_programming(a, b):
    table = [[0] * (len(b) + 1) for _ in range(len(a) + 1)]
    for i in range(1, len(a) + 1):
        above, row = table[i - 1], table[i]
        for j in range(1, len(b) + 1):
            row[j] = above[j - 1] + 1 if a[i - 1] == b[j - 1] else max(above[j], row[j - 1])
    return table[-1][-1], table


@same((wave(3), wave(4)), (wave(6), wave(40)))
def test_a_table_of_int_zeros_takes_floats(x, y):
    table = [[0 for _ in y] for _ in x]
    for i in range(len(x)):
        for j in range(1, len(y)):
            table[i][j] = table[i][j - 1] + x[i] * y[j]
    return np.array(table), table[0][0]


@same(([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]],), ([[1.0], [3.0, 4.0, 5.0]],))
def test_a_list_of_lists_argument_is_changed_in_place(rows):
    for i in range(len(rows)):
        for j in range(len(rows[i])):
            rows[i][j] *= i + j
    return sum(sum(row) for row in rows)


@same((1,), (6,))
def test_ragged_rows_are_built_from_the_last(n):
    rows = [[1]]
    for _ in range(n):
        last = rows[-1]
        rows.append([1] + [last[k] + last[k + 1] for k in range(len(last) - 1)] + [1])
    return rows


@same((wave(3), 0.5), (wave(3), 0.01))
def test_a_solver_returns_its_whole_history(y, tolerance):
    t, times, states = 0.0, [0.0], [y.copy()]
    while np.abs(y).max() > tolerance:
        y, t = 0.7 * y, t + 0.1
        times.append(t)
        states.append(y)
    return np.array(times), np.array(states), np.stack(states, axis=1), np.vstack(states), np.concatenate(states)


@same((wave(8),), (ramp(3),))
def test_pieces_of_different_lengths_are_concatenated(x):
    pieces = [x[:k][x[:k] > 0] for k in range(len(x)) if x[k] > 0]
    return np.concatenate(pieces), [len(piece) for piece in pieces], pieces


@same((wave(9),))
def test_named_tuples_are_gathered_sorted_and_searched(x):
    events = [Event(t, abs(value)) for t, value in enumerate(x) if value != 0]
    largest = max(events, key=lambda event: event.size)
    return largest, sorted(events, key=lambda event: -event.size)[:3], min(events), np.array(events)


@same((wave(9),), (ramp(1),))
def test_tuples_are_sorted_by_each_part_in_turn(x):
    pairs = [(int(value), -value) for value in x]
    pairs.sort(reverse=True)
    return pairs, sorted(x), sorted([x[0], 2.0, -1.0], reverse=True)


@same(([3.0, 1.0, 4.0, 1.5], 1, 9.0), ([3.0, 1.0], -7, 1.0), ([2.0], 0, 5.0))
def test_list_methods_at_positions_from_the_data(items, at, value):
    items.insert(at, value)
    items.reverse()
    items.extend(items[:2])
    del items[0]
    items[1:3] = [0.5]
    items.remove(value)
    return items.pop(at), items.count(value), value in items, items * 2


@same((wave(12), 5))
def test_a_heap_and_a_sorted_list_are_kept(x, keep):
    heap, ordered = [], []
    for i, value in enumerate(x):
        heapq.heappush(heap, (value, i))
        ordered.insert(bisect.bisect(ordered, value), value)
        if len(heap) > keep:
            heapq.heappop(heap)
    return heap, ordered


@same((wave(6),))
def test_a_list_holds_states_and_records(x):
    states, log = [], []
    for i, value in enumerate(x):
        states.append("up" if value > 1 else "down" if value < -1 else None)
        log.append({"step": i, "value": value})
    return states, states.count("up"), log[-1]["value"], log


@same((wave(7), 0), (wave(7), 3))
def test_a_sliding_window_keeps_the_last_arrays(x, memory):
    window = []
    for k in range(5):
        window.append(x * k)
        if len(window) > memory:
            window.pop(0)
    total = np.zeros_like(x)
    for k, past in enumerate(reversed(window)):
        total += past / (k + 1)
    return total


@same((wave(5),), (ramp(2),), (ramp(0),))
def test_a_key_appears_on_some_paths(x):
    found = {}
    for value in x:
        key = "negative" if value < 0 else "positive"
        found[key] = found.get(key, 0.0) + value
    return "negative" in found, len(found), found


@same((wave(5),))
def test_a_defaultdict_and_a_dict_of_lists(x):
    totals, history = defaultdict(float), {"value": [], "index": []}
    for i, value in enumerate(x):
        totals["all"] += value
        history["value"].append(value)
        history["index"].append(i)
    return dict(totals), {key: np.array(values) for key, values in history.items()}


@same((1, 2.0), (3, 2.0), (7, 2.0))
def test_a_dict_is_looked_up_by_the_data(code, x):
    return {1: 0.5, 2: x, 3: 2 * x}[code]


@same(([wave(3, 2), wave(3), wave(1, 3), wave(1)], wave(2)))
def test_a_list_of_unlike_arrays_is_unpacked(parameters, x):
    for weight, bias in zip(parameters[::2], parameters[1::2], strict=True):
        x = np.tanh(weight @ x + bias)
    return x


def volume(a, b, c):
    return a * b * c


@same(([1.0, 2.0, 3.0],), ([1.0, 2.0],))
def test_a_list_argument_is_spread_into_a_call(sides):
    return volume(*sides), tuple(sides)


@same((wave(6),), (ramp(2),), (ramp(1),))
def test_a_star_takes_as_many_as_the_data_has(x):
    first, *middle, last = x[x > 0]
    return first, middle, last


@same(([1, 2.5, 3],), ([1, 2, 3],), ([],))
def test_a_list_argument_mixes_ints_and_floats(values):
    print(values, [value * 2 for value in values])
    return sum(values)


@same(({"w": ramp(2), "inner": [1.0, (2, 3.0)]}, 2))
def test_copies_are_shallow_or_deep(state, n):
    shallow, deep = copy.copy(state), copy.deepcopy(state)
    for _ in range(n):
        state["w"] += 1
    return shallow["w"].sum(), deep


@same((wave(3, 2),), (wave(20, 2),))
def test_tolist_gives_python_numbers(table):
    rows = table.tolist()
    rows[0][1] = 7.0
    return rows, 1 / rows[-1][0], [*table[0], *table[:, 0].tolist()]


@same((wave(4),))
def test_a_list_of_functions_is_built_by_a_short_loop(x):
    steps = []
    for k in range(6):
        steps.append(lambda value, k=k: value * k + 1)
    for step in steps:
        x = step(x)
    return x


@same((wave(3, 3),))
def test_pairs_are_transposed_with_zip(table):
    lows, highs = zip(*[(row.min(), row.max()) for row in table], strict=True)
    return np.array(lows), highs


@same((wave(3),))
def test_a_growing_list_of_unlike_items(x):
    items = [1.0]
    while items[-1] < x.max():
        items.append(2 * items[-1])
    items.append(x)
    return len(items), items


@same((wave(9), 3))
def test_a_deque_is_a_window_and_a_queue(x, width):
    window, queue, means = deque(maxlen=width), deque([0]), []
    for value in x:
        window.append(value)
        means.append(np.mean(window) + window[0] - sum(window))
    while queue and len(queue) < 5:
        node = queue.popleft()
        queue.extend((2 * node + 1, 2 * node + 2))
    return means, list(queue)


@same((30, 2))
def test_arrays_in_a_long_list_are_updated_by_position(count, steps):
    velocities = [np.zeros(2) for _ in range(count)]
    for _ in range(steps):
        for i in range(1, count):
            velocities[i] += 0.5 * velocities[i - 1] + i
    return velocities


@same(([[0.0, 2.0, 1.0], [4.0, 1.0, 1.0], [1.0, 1.0, 5.0]],))
def test_rows_of_a_list_of_lists_are_swapped_to_pivot(rows):
    for k in range(len(rows)):
        pivot = max(range(k, len(rows)), key=lambda i: abs(rows[i][k]))
        rows[k], rows[pivot] = rows[pivot], rows[k]
        for i in range(k + 1, len(rows)):
            factor = rows[i][k] / rows[k][k]
            for j in range(k, len(rows)):
                rows[i][j] -= factor * rows[k][j]
    return rows[-1][-1]


@same((2,), (0,))
def test_an_empty_list_makes_a_vector_of_floats(n):
    rows = np.array([np.full(3, 0.5) * i for i in range(n)])
    total = sum(rows[i][1] for i in range(len(rows)))
    return rows, rows.sum(axis=0), total, np.array(list(range(n))), np.asarray([(i, 0.5) for i in range(n)])


@same((wave(3), 5), (wave(3), 1), (wave(4), 2))
def test_a_list_of_none_is_filled_later(x, n):
    states, cache = [None] * n, [None] * n
    for i in range(n):
        states[i] = x * i if i == 0 else states[i - 1] + x
        if cache[i // 2] is None:
            cache[i // 2] = i if i % 2 else states[i][0]
    states[-1][0] = 7.0
    return np.array(states), cache, [x[: i + 1] if x[i] > 0 else None for i in range(len(x)) for _ in range(n)]


@same((3, 4), (1, 1))
def test_a_table_of_none_is_filled_with_numbers(rows, columns):
    paths = [[None] * columns for _ in range(rows)]
    for i in range(rows):
        for j in range(min(i + 1, columns)):
            above = paths[i - 1][j] if i else None
            paths[i][j] = 1 if j == 0 else paths[i][j - 1] + (0.5 if above is None else above)
    return paths
