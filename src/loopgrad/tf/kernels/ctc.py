"""Connectionist temporal classification, from Graves et al. (ICML 2006). Logits are `(time, batch, classes)`."""

from __future__ import annotations

import functools
import heapq
import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from loopgrad import ir, ops
from loopgrad.arrays import arranging, special
from loopgrad.arrays.arranging import coordinate, take_along
from loopgrad.ir import Type, Value
from loopgrad.tf.kernels import arrays
from loopgrad.tf.kernels.activations import log_softmax
from loopgrad.tf.kernels.arrays import leading
from loopgrad.tf.kernels.python import in_python, sparse_rows, sparse_types
from loopgrad.tf.kernels.registry import KernelError, kernel, pulled_back, require, require_few, require_rank
from loopgrad.tf.kernels.sparse import Sparse

DECODED = ("decoded_indices", "decoded_values", "decoded_shape")
# The logarithm of no chance. It is finite so that sums of it have slopes.
NEVER = -1e30


def _shifted(rows: Value, by: int, fill: Any) -> Value:
    return arranging.part(arranging.pad(rows, [(0, 0), (by, 0)], fill), 1, 0, rows.shape[1])


def _steps(logits: Value, given: Value) -> Value:
    require_rank(logits, 3)
    require(logits.shape[2] > 0, "there is no class to choose")
    return arrays.conform(arrays.checked_positions(given, logits.shape[0] + 1), logits.shape[1:2])


def _packed_left(rows: Value, is_kept: Value) -> Sparse:
    kept, counts = ops.nonzero(arranging.flatten(is_kept)), ops.cumsum(ops.convert(is_kept, ir.INDEX), 1)
    *columns, values = map(arranging.flatten, (coordinate(rows.shape, 0), counts - 1, rows))
    return Sparse(columns, values, [rows.shape[0], arrays.larger(ops.reduce(counts, "max"), 0)]).taken(kept)


@kernel("CTCGreedyDecoder", outputs=(*DECODED, "log_probability"))
def greedy_labels(logits: Value, steps: Value, *, merge_repeated: bool = False, blank_index: int = -1) -> list[Value]:
    """The best class at each step of each sequence, without the blanks."""
    steps, best = _steps(logits, steps), ops.transpose(ops.arg_extreme(logits, "max", 2))
    is_running = coordinate(best.shape, 1) < leading(steps, best.shape)
    is_kept = is_running & ops.ne(best, blank_index % logits.shape[2])
    if merge_repeated:
        is_kept &= ops.ne(best, _shifted(best, 1, -1))
    cost = ops.reduce(ops.select(is_running, -ops.transpose(ops.reduce(logits, "max", [2])), 0), "sum", [1])
    return [*_packed_left(best, is_kept).parts(), ops.reshape(cost, (*cost.shape, 1))]


@dataclass(eq=False)
class _Prefix:
    parent: _Prefix | None = None
    label: int = -1
    children: dict[int, _Prefix] = field(default_factory=dict)

    def labels(self) -> list[int]:
        found, prefix = [], self
        while prefix.parent:
            found.append(prefix.label)
            prefix = prefix.parent
        return found[::-1]


# The logarithms of the chances of each prefix: in all, ending in a blank, and ending in its last label.
_Beam = dict[_Prefix, tuple[float, float, float]]


def _advanced(beam: _Beam, chances: np.ndarray, width: int) -> _Beam:
    """The beam one step later. The blank is the last class."""
    following: _Beam = {}
    for prefix, (total, _, labelled) in beam.items():
        if prefix.parent in beam:
            labelled = np.logaddexp(labelled, beam[prefix.parent][prefix.label == prefix.parent.label])
        blank, labelled = total + chances[-1], labelled + chances[prefix.label]
        following[prefix] = (np.logaddexp(blank, labelled), blank, labelled)
    serials = itertools.count()
    heap = sorted((each[0], next(serials), prefix) for prefix, each in following.items())
    skipped = set()

    def bar() -> float:
        return heap[0][0] if len(heap) == width else -np.inf

    for prefix, (total, blank, _) in beam.items():
        if prefix in skipped or total <= bar():
            continue
        longer = chances[:-1] + np.where(np.arange(len(chances) - 1) == prefix.label, blank, total)
        known = [label for label, child in prefix.children.items() if child in beam]
        for label in sorted({*np.flatnonzero(longer > bar()).tolist(), *known}):
            child = prefix.children.setdefault(label, _Prefix(prefix, label))
            if child in following:
                continue
            if longer[label] <= bar():
                skipped.add(child)  # TensorFlow does not extend a prefix that its parent finds pushed out.
                continue
            if len(heap) == width:
                del following[heapq.heappop(heap)[2]]
            following[child] = (longer[label], -np.inf, longer[label])
            heapq.heappush(heap, (longer[label], next(serials), child))
    return {prefix: following[prefix] for *_, prefix in sorted(heap, reverse=True)}


def _searched(width: int, paths: int, merges: bool, chances: np.ndarray, steps: np.ndarray) -> list[Any]:
    def spelt(labels: Iterable[int]) -> list[int]:
        return [label for label, _ in itertools.groupby(labels)] if merges else list(labels)

    best = []
    for sequence, count in enumerate(steps):
        beam: _Beam = {_Prefix(): (0.0, 0.0, -np.inf)}
        for row in chances[:count, sequence]:
            beam = _advanced(beam, row, width)
        if len(beam) < paths:
            raise KernelError(f"it finds {len(beam)} paths, and is asked for {paths}")
        best.append([(spelt(prefix.labels()), beam[prefix][0]) for prefix in list(beam)[:paths]])
    decoded = [sparse_rows([found[k][0] for found in best]) for k in range(paths)]
    scores = np.reshape([[score for _, score in found] for found in best], (len(best), paths))
    return [*itertools.chain(*zip(*decoded, strict=True)), scores]


@kernel("CTCBeamSearchDecoder", outputs=(*(f"{name}*top_paths" for name in DECODED), "log_probability"))
def beam_search(
    logits: Value, steps: Value, *, beam_width: int, top_paths: int, merge_repeated: bool = True
) -> list[Value]:
    require_few(top_paths, "outputs")
    types = [each for each in sparse_types(ir.INDEX) for _ in range(top_paths)]
    search = functools.partial(_searched, beam_width, top_paths, merge_repeated)
    inputs = [log_softmax(ops.convert(logits, ir.FLOAT)), _steps(logits, steps)]
    return in_python(search, inputs, *types, Type(logits.dtype, (logits.shape[1], top_paths)))


def _dense_labels(labels: Sparse) -> Value:
    return ops.scatter(ops.full(labels.shape, -1), labels.columns, labels.values)


def _losses(labels: Value, steps: Value, merges: bool, logits: Value) -> Value:
    """By the forward algorithm, whose states are the labels with a blank before and after each. -1 pads the labels."""
    (batch, longest), blank = labels.shape, logits.shape[2] - 1
    states = ops.update(
        ops.full((batch, 2 * longest + 1), blank),
        [ops.Span(0, 1, batch), ops.Span(1, 2, longest)],
        ops.maximum(labels, 0),
    )
    shape, is_label, chances = states.shape, ops.eq(coordinate(states.shape, 1) % 2, 1), log_softmax(logits)
    may_stay, may_skip = ~is_label | merges, is_label & (ops.ne(states, _shifted(states, 2, -1)) | (not merges))

    def step(time: Value, carry: tuple[Value, ...]) -> tuple[bool, list[Value]]:
        [before] = carry
        stayed, skipped = ops.select(may_stay, before, NEVER), ops.select(may_skip, _shifted(before, 2, NEVER), NEVER)
        reached = special.logaddexp(special.logaddexp(stayed, _shifted(before, 1, NEVER)), skipped)
        after = reached + take_along(ops.read(chances, [time]), states)
        return True, [ops.select(leading(time < steps, shape), after, before)]

    start = ops.select(ops.eq(coordinate(shape, 1), 0), ir.constant(0, logits.dtype), NEVER)
    [final] = ir.loop(step, [start], count=logits.shape[0]).final
    last = 2 * ops.reduce(ops.convert(labels >= 0, ir.INDEX), "sum", [1])
    ends = [ops.gather(x, [ops.iota(batch), last]) for x in (final, _shifted(final, 1, NEVER))]
    return -special.logaddexp(*ends)


@kernel("CTCLoss", outputs=("loss", "gradient"))
def loss(
    logits: Value,
    indices: Value,
    values: Value,
    steps: Value,
    *,
    preprocess_collapse_repeated: bool = False,
    ctc_merge_repeated: bool = True,
    ignore_longer_outputs_than_inputs: bool = False,
) -> list[Value]:
    steps, values = _steps(logits, steps), arrays.checked_positions(values, logits.shape[2])
    longest = ops.maximum(ops.reduce(ops.read(indices, arranging.on_axis(indices, 1, 1)), "max") + 1, 0)
    labels = _dense_labels(Sparse.of(indices, values, ops.pack([ir.dim(logits, 1), longest])))
    is_kept = (labels >= 0) & (labels < logits.shape[2] - 1)
    if preprocess_collapse_repeated:
        is_kept &= ops.ne(labels, _shifted(labels, 1, -1))
    is_counted = (ops.reduce(ops.convert(is_kept, ir.INDEX), "sum", [1]) <= steps) & (steps > 0)
    require(is_counted | ops.eq(steps, 0) | ignore_longer_outputs_than_inputs, "a sequence has more labels than steps")
    losses_of = functools.partial(_losses, _dense_labels(_packed_left(labels, is_kept)), steps, ctc_merge_repeated)
    losses = ops.select(is_counted, losses_of(logits), 0)
    is_possible = losses < -NEVER / 2
    slopes = pulled_back(losses_of, logits, ops.convert(is_counted & is_possible, logits.dtype))
    return [ops.select(is_possible, losses, np.inf), slopes]
