"""Plans the factorisation of a sparse pattern, in NumPy: an order of elimination, and the supernodes that follow.

The pattern is made symmetric first. See Liu, "The role of elimination trees in sparse factorization" (1990).
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from loopgrad.ops.sparse import PADDING, WIDEST_PANEL, Supernodes

# A supernode of at most so many columns may have this share of zeros.
ALLOWED_ZEROS = ((4, 1.0), (16, 0.25), (2**62, 0.08))
# An unknown with more neighbours than so many times the root of their number is eliminated last.
CROWDED = 10
# The work is cut into about so many tasks, of no fewer multiplications than this.
TASKS, LEAST_TASK = 24, 300_000


class Analysis(NamedTuple):
    nodes: Supernodes
    # Where each of the given entries goes in a table of two rows, for the lower triangle and the upper.
    slots: Any
    # For each column of that table, the columns that have the diagonal entries of its row and of its column.
    diagonals: Any
    size: Any


def _ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)


def _totals(counts: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(counts)])


def _minimum_degree(graph: Any) -> np.ndarray:
    """SuperLU's order, which an incomplete factorisation that keeps nothing gives for little more than its cost."""
    from scipy import sparse
    from scipy.sparse.linalg import spilu

    degrees, size = np.diff(graph.indptr), graph.shape[0]
    rows = np.repeat(np.arange(size), degrees)
    if size * np.abs(rows - graph.indices).max(initial=0) <= graph.nnz + size:
        return np.arange(size)
    is_crowded = degrees > CROWDED * np.sqrt(size) + 1
    kept = np.flatnonzero(~is_crowded)
    if not len(kept):
        return np.arange(size)
    dominant = sparse.csc_array((graph[kept][:, kept] if is_crowded.any() else graph) + size * sparse.eye(len(kept)))
    settings = {"diag_pivot_thresh": 0, "panel_size": 1, "relax": 1, "options": {"SymmetricMode": True}}
    places = spilu(dominant, drop_tol=0.9, permc_spec="MMD_AT_PLUS_A", **settings).perm_c
    return np.concatenate([kept[np.argsort(places)], np.flatnonzero(is_crowded)])


def _patterns(graph: Any, order: np.ndarray, starts: Sequence[int]) -> Iterator[set[int]]:
    """For each run of steps, the later steps that its columns reach in the factor. Each set is changed afterwards."""
    from scipy import sparse

    later = sparse.triu(graph[order][:, order], 1, format="csr")
    indptr, indices = later.indptr.tolist(), later.indices.tolist()
    inherited: dict[int, set[int]] = {}
    for first, end in itertools.pairwise(starts):
        reached = inherited.pop(first, None) or set()
        for step in range(first + 1, end):
            reached.update(inherited.pop(step, ()))
        reached.update(indices[indptr[first] : indptr[end]])
        reached.difference_update(range(first, end))
        yield reached
        if reached and (other := inherited.setdefault(parent := min(reached), reached)) is not reached:
            fewer, inherited[parent] = (other, reached) if len(other) < len(reached) else (reached, other)
            inherited[parent] |= fewer


def _postorder(parents: list[int], counts: list[int]) -> np.ndarray:
    """Each subtree becomes a run, and the child with the most rows comes right before its parent."""
    size = len(parents)
    weights, ends, heaviest = [1] * (size + 1), [0] * size + [size], [-1] * (size + 1)
    for step, parent in enumerate(parents):
        weights[parent] += weights[step]
        if heaviest[parent] < 0 or counts[step] >= counts[heaviest[parent]]:
            heaviest[parent] = step
    free = [0] * size + [size - weights[heaviest[size]]]
    for step in reversed(range(size)):
        parent = parents[step]
        if heaviest[parent] == step:
            ends[step] = ends[parent] - 1
        else:
            ends[step] = free[parent] - 1
            free[parent] -= weights[step]
        free[step] = ends[step] - (weights[heaviest[step]] if heaviest[step] >= 0 else 0)
    return np.argsort(ends[:size])


def _supernodes(parents: list[int], counts: list[int]) -> list[int]:
    """The first step of each. A run takes in the one before it, if that is a child and adds few zeros."""
    runs: list[tuple[int, int]] = []
    for step, count in enumerate(counts):
        first, entries = step, count + 1
        while runs and parents[first - 1] <= step:
            width, together = step + 1 - runs[-1][0], entries + runs[-1][1]
            room = width * (width + 1) // 2 + width * count
            if room != together and not any(width <= n and room - together <= s * room for n, s in ALLOWED_ZEROS):
                break
            first, entries = runs.pop()[0], together
        runs.append((first, entries))
    ends = [first for first, _ in runs] + [len(counts)]
    return [step for first, end in itertools.pairwise(ends) for step in range(first, end, WIDEST_PANEL)] + ends[-1:]


def _schedule(parents: np.ndarray, work: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Runs of supernodes that can be factorised side by side: whole subtrees first, and then their ancestors."""
    count, share = len(parents), max(work.sum() / TASKS, LEAST_TASK)
    if work.sum() < 2 * share:
        return np.array([[0, count]]), np.array([0, 1])
    below, above = [*work.tolist(), np.inf], parents.tolist()
    for node, parent in enumerate(above):
        below[parent] += below[node]
    # The stage that each has to wait for. A run has its stage, its first node, its end and its work.
    stages, children = [1] * (count + 1), np.bincount(parents, minlength=count)
    runs: list[list[Any]] = [[-1]]
    for node, parent in enumerate(above):
        if below[node] <= share:
            goes_on = runs[-1][0] == 0 and (runs[-1][3] < share / 2 or below[above[node - 1]] <= share)
        else:
            goes_on = runs[-1][0] > 0 and above[node - 1] == node and children[node] == 1
        if not goes_on:
            runs.append([0 if below[node] <= share else stages[node], node, node, 0])
        runs[-1][2:] = node + 1, runs[-1][3] + work[node]
        stages[parent] = max(stages[parent], runs[-1][0] + 1)
    table = np.array(sorted(runs[1:], key=lambda run: (run[0], -run[3])), np.int64)
    return table[:, 1:3], _totals(np.bincount(table[:, 0]))


def analyse(rows: np.ndarray, columns: np.ndarray, size: int) -> Analysis:
    from scipy import sparse

    graph = sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=(size, size))
    graph = (graph + graph.T).astype(float)
    order = _minimum_degree(graph)
    tree = [(min(each, default=size), len(each)) for each in _patterns(graph, order, range(size + 1))]
    parents, counts = np.array(tree, np.int64).reshape(-1, 2).T
    moved = _postorder(parents.tolist(), counts.tolist())
    order, parents = order[moved], np.append(np.argsort(moved), size)[parents[moved]]
    firsts = _supernodes(parents.tolist(), counts[moved].tolist())
    below = [sorted(each) for each in _patterns(graph, order, firsts)]

    first, depths = np.array(firsts), np.array(list(map(len, below)), np.int64)
    widths, count, under = np.diff(first), len(below), np.fromiter(itertools.chain.from_iterable(below), np.int64)
    heights, node_of = widths + depths, np.repeat(np.arange(count), widths)
    row_starts, factor_starts = _totals(heights), _totals(widths * heights)
    all_rows, places_below = np.empty(row_starts[-1], np.int64), _ranges(row_starts[:-1] + widths, depths)
    all_rows[_ranges(row_starts[:-1], widths)], all_rows[places_below] = np.arange(size), under

    sources = np.repeat(np.arange(count), depths)
    pairs, at, lengths = np.unique(node_of[under] * count + sources, return_index=True, return_counts=True)
    updates = np.stack([sources[at], places_below[at] - row_starts[sources[at]], lengths], axis=1)
    targets = pairs // max(count, 1)

    step_of = np.argsort(order)
    i, j = (np.concatenate([step_of[each], np.arange(size)]) for each in (rows, columns))
    keys, slots = np.unique(np.minimum(i, j) * size + np.maximum(i, j), return_inverse=True)
    column, row = np.divmod(keys, max(size, 1))
    node = node_of[column]
    found = np.searchsorted(np.repeat(np.arange(count), heights) * size + all_rows, node * size + row)
    places = factor_starts[node] + (column - first[node]) * heights[node] + found - row_starts[node]

    costs = (heights[updates[:, 0]] - updates[:, 1]) * lengths * (widths[updates[:, 0]] + 4.0)
    work = np.bincount(targets, costs, count) + heights * widths * (widths / 2 + 8)
    node_parents = np.array([node_of[each[0]] if each else count for each in below], np.int64)
    ends = (np.searchsorted(each, np.arange(count + 1)) for each in (node, targets))
    starts = np.stack([first, row_starts, factor_starts, *ends], axis=1)
    nodes = Supernodes(order, starts, all_rows, places, updates, *_schedule(node_parents, work))
    diagonals = slots[len(rows) :][np.stack([row, column])]
    slots = (slots + (i < j) * len(keys))[: len(rows)]
    as_int64 = (np.ascontiguousarray(each, np.int64) for each in nodes)
    return Analysis(Supernodes(*as_int64), slots, diagonals, np.int64(factor_starts[-1] + PADDING))
