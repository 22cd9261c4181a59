import contextlib
import dataclasses
import heapq
import itertools
import math
from collections import Counter, OrderedDict, defaultdict, deque

import numpy as np
import pytest
from cpython_oracle import same, wave
from scipy.optimize import OptimizeResult

import loopgrad as lg

BINS = np.random.default_rng(1).integers(-9, 9, 80) * 16
WORDS = [f"w{k * k % 37}" for k in range(120)]
SQUARES = {k * 7: float(k * k) for k in range(500)}


@same((BINS, wave(80)), (BINS[:0], wave(0)))
def test_entries_keep_the_order_in_which_they_came(bins, xs):
    totals, peaks, counts = {}, defaultdict(lambda: -math.inf), Counter()
    for k, x in zip(bins, xs, strict=True):
        totals[k] = totals.get(k, 0) + x
        peaks[k, k % 3] = max(peaks[k, k % 3], x)
        counts[k // 64] += 1
    for k in totals:
        totals[k] *= 2
    print(counts, totals.keys())
    return list(totals.items()), list(peaks.items()), counts.most_common(3), counts[99], len(counts)


@same((BINS,))
def test_deleting_keeps_the_order_of_the_rest(bins):
    waiting, gone = {}, []
    for step, k in enumerate(bins):
        if k in waiting:
            gone.append(waiting.pop(k))
        else:
            waiting[k] = step
        if step % 11 == 10 and waiting:
            gone.append(waiting.popitem()[1])
    return gone, list(waiting), list(reversed(waiting.values())), waiting


@same((BINS, 5))
def test_a_cache_drops_what_was_used_least_recently(requests, size):
    cache, hits = OrderedDict(), 0
    for k in requests:
        if k in cache:
            hits += 1
            cache.move_to_end(k)
        else:
            cache[k] = math.sqrt(abs(k))
            if len(cache) > size:
                cache.popitem(last=False)
    return hits, cache


@same((WORDS,))
def test_strings_are_counted(words):
    pairs = Counter(itertools.pairwise(words))
    counts = Counter(words)
    return counts, counts["w4"], max(counts, key=counts.get), len(pairs), pairs["w0", "w1"]


@same((wave(7, 9) > 1.5,))
def test_breadth_first_search(walls):
    depth, queue = {(0, 0): 0}, deque([(0, 0)])
    while queue:
        r, c = queue.popleft()
        for cell in ((r + 1, c), (r, c + 1), (r - 1, c), (r, c - 1)):
            if 0 <= cell[0] < 7 and 0 <= cell[1] < 9 and not walls[cell] and cell not in depth:
                depth[cell] = depth[r, c] + 1
                queue.append(cell)
    return list(depth.items())


@same((BINS, BINS[:30] * 2))
def test_dicts_are_combined_and_compared(first, second):
    a, b = Counter(first), Counter(second)
    places = dict(zip(first, range(len(first)), strict=True))
    merged = places | dict.fromkeys(second, -1)
    return list((a - b).items()), list(merged.items()), places == merged, a.keys() & b.keys(), a == a.copy()


@same((BINS,))
def test_a_missing_key_is_a_key_error(bins):
    try:
        found = SQUARES[bins[0] * 3 + 1]
    except KeyError as error:
        print(error.args[0])
        found = sum(SQUARES.get(abs(k) * 7, 0.5) for k in bins)
    print(found)
    return {k: 1.0 for k in bins}[5]  # noqa: C420


@same((BINS,))
def test_a_dict_cannot_grow_while_it_is_iterated(bins):
    counts = Counter(bins)
    for k in counts:
        counts[k + 1] = 0


@same((BINS, wave(80, 2)))
def test_arrays_are_values(bins, points):
    sums = {}
    for k, point in zip(bins, points, strict=True):
        if k in sums:
            sums[k] += point
        else:
            sums[k] = point.copy()
    return sums


@same((BINS,))
def test_many_paths_through_known_keys(bins):
    tally = defaultdict(int)
    for k in bins:
        for name, divisor in (("a", 3), ("b", 5), ("c", 7), ("d", 64)):
            if k % divisor == 0:
                tally[name] += 1
    return list(tally.items())


@same((BINS, wave(80)))
def test_dicts_and_sets_are_values(bins, xs):
    moves, neighbours, records = defaultdict(Counter), [set() for _ in range(5)], {}
    for a, b, x in zip(bins, bins[1:], xs, strict=False):
        moves[a][b] += 1
        neighbours[a % 5].add(b)
        record = records.setdefault(a % 3, {"count": 0, "sum": 0.0})
        record["count"] += 1
        record["sum"] += x
        if moves[a].total() > 3:
            del moves[a][next(iter(moves[a]))]
        if x > 2.9:
            moves[b].clear()
    print(records[0], [len(a & b) for a, b in itertools.pairwise(neighbours)], list(neighbours[2]))
    return moves, neighbours, records


class Node:
    def __init__(self):
        self.children, self.visits = {}, 0


@dataclasses.dataclass(frozen=True)
class Step:
    depth: int
    turn: int


@same((BINS.reshape(20, 4) % 3,))
def test_objects_hold_dicts_and_are_keys(paths):
    root, depths, steps = Node(), {}, Counter()
    for path in paths:
        node = root
        for depth, turn in enumerate(path):
            if turn not in node.children:
                node.children[turn] = Node()
            node = node.children[turn]
            node.visits += 1
            depths[node] = depth
            steps[Step(depth, int(turn))] += 1
    return [(node.visits, depth) for node, depth in depths.items()], list(steps.values()), root


class Squares(dict):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    def __missing__(self, key):
        self[key] = self.scale * key * key
        return self[key]


class Options(dict):
    def __init__(self, **options):
        super().__init__(options)
        self.__dict__ = self


@same((BINS, OptimizeResult(x=wave(3), nit=2), Options(rate=0.5)))
def test_subclasses(bins, earlier, options):
    squares, own = Squares(options.rate), Options(depth=1)
    own.depth += 1
    options.rate = earlier.nit = 7
    result = OptimizeResult(x=earlier.x * 2, fun=sum(squares[k] for k in bins))
    result.success = result.fun > 0
    return result, squares, own, (own["depth"], hasattr(result, "jac"), getattr(result, "nfev", -1), type(result))


@same((BINS,))
def test_unlike_keys(bins):
    table = {"size": 1}
    for k in bins:
        table[k] = 1
    return table


def decay(levels, k):
    levels[k] = levels.pop(k, 0.0) + 1.0
    levels[3] *= 0.5
    return len(levels)


def test_the_callers_dict_is_changed_by_one_compilation_for_all_sizes(backend):
    compiled = lg.jit(decay, backend=backend)
    for size in (20, 50, 300):
        ours, theirs = ({k * 3: k + 0.5 for k in range(size)} for _ in range(2))
        untouched = ours[9]
        assert compiled(ours, size) == decay(theirs, size)
        assert list(ours.items()) == list(theirs.items())
        assert ours[9] is untouched
    assert len(compiled._entries) == 1


def test_only_changed_entries_are_written_back(backend):
    shared = {"mine": 0.0, "theirs": 0.0}

    class Meddler:
        def write(self, text):
            shared.update(theirs=5.0, more=1.0)

    def work(state):
        state["mine"] += 1.0
        print()

    with contextlib.redirect_stdout(Meddler()):
        lg.jit(work, backend=backend)(shared)
    assert shared == {"mine": 1.0, "theirs": 5.0, "more": 1.0}


def shortest(weights, n):
    settled, frontier = {}, [(0.0, 0)]
    while frontier:
        distance, node = heapq.heappop(frontier)
        if node not in settled:
            settled[node] = distance
            for other in ((node + 1) % n, node * 3 % n):
                heapq.heappush(frontier, (distance + weights[node] * weights[other], other))
    return sum(d * d for d in settled.values())


def sparse_diffusion(rates, steps):
    mass = {0: rates[0]}
    for step in range(steps):
        spread = defaultdict(float)
        for site, amount in mass.items():
            spread[site - 1] += amount * rates[step]
            spread[site + 2] += amount * np.cos(amount)
        del spread[min(spread)]
        mass = dict(spread)
    return sum(site * amount for site, amount in mass.items())


def learned_values(rewards, n):
    values = defaultdict(lambda: np.zeros(2))
    for step in range(3 * n):
        state, following = step * step % 5, (step + 1) ** 2 % 5
        values[state][step % 2] += 0.5 * (rewards[step % n] + 0.9 * values[following].max() - values[state][step % 2])
    return sum(row @ row for row in values.values())


@pytest.mark.parametrize("program", [shortest, sparse_diffusion, learned_values])
def test_gradients_flow_through_values(backend, program):
    x, step = 1.2 + np.sin(wave(7)), 1e-6 * np.eye(7)
    expected = [(program(x + h, 7) - program(x - h, 7)) / 2e-6 for h in step]
    assert lg.grad(program, backend=backend)(x, 7) == pytest.approx(expected, rel=1e-5, abs=1e-7)


def test_the_gradient_of_a_large_dict_has_its_keys(backend):
    slopes = lg.grad(lambda table, k: table[k] * table[14], backend=backend)(SQUARES, 21)
    assert slopes == dict.fromkeys(SQUARES, 0.0) | {21: 4.0, 14: 9.0}
