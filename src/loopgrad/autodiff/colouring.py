"""Finds the pattern of a Jacobian from its products with vectors, and colours it. All of this is NumPy.

Columns that share no row get one colour, and one product gives them all (Curtis, Powell and Reid, 1974). A pattern is
found by testing ever smaller blocks of columns, coloured in the same way. A long row gets a product of its own.
"""

from __future__ import annotations

import threading
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

import numpy as np

# Each round of the search cuts a block of columns into so many.
BRANCHING = 8
# A row's own product costs about as much as so many colours.
ROW_COST = 2
# A row fits if the checks agree with it to this share of its terms, or to so many times the noise that it has shown.
TOLERANCE, NOISE_MARGIN, LOOSEST = 1e-12, 16, 1e-9


class Plan(NamedTuple):
    """The products to take, and where in their table each entry of the matrix is.

    The table has a row for each colour, then one for each long row of the matrix, and then those of the checks.
    """

    colours: Any
    colour_count: Any
    long_rows: Any
    indptr: Any
    indices: Any
    places: Any
    tolerances: Any
    # The products go back to the search, whatever the checks say.
    is_search: Any = False


class Outcome(NamedTuple):
    """The table of a plan, and for each row the checks' error as a share of its terms."""

    table: Any
    errors: Any


Search = Generator[Plan, Outcome, Any]


def _frozen(plan: Plan) -> Plan:
    """Native code then takes its arrays without a copy."""
    for each in plan:
        if type(each) is np.ndarray:
            each.flags.writeable = False
    return plan


def _pattern(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> Any:
    from scipy import sparse

    return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=shape)


def colours_of(pattern: Any) -> np.ndarray:
    """The least colour that each column can have, in turn. An empty one has none, which is -1."""
    by_columns, colours = pattern.tocsc(), []
    starts, rows, taken = by_columns.indptr.tolist(), by_columns.indices.tolist(), [0] * pattern.shape[0]
    for column in range(pattern.shape[1]):
        own, used = rows[starts[column] : starts[column + 1]], 0
        for row in own:
            used |= taken[row]
        free = ~used & (used + 1)
        for row in own:
            taken[row] |= free
        colours.append(free.bit_length() - 1 if own else -1)
    return np.array(colours, np.int64)


def _long_rows(lengths: np.ndarray) -> np.ndarray:
    """Those that take fewer products by themselves than the colours that they would need."""
    order = np.argsort(-lengths, kind="stable")
    costs = ROW_COST * np.arange(len(order) + 1) + np.append(lengths[order], 0)
    return order[: np.argmin(costs)] if 2 * costs.min() < costs[0] and costs[0] > 2 * BRANCHING else order[:0]


class Colouring:
    """What is known of one Jacobian. Its pattern is the union of all that have been met."""

    def __init__(self, height: int, width: int) -> None:
        self.shape = height, width
        nothing = np.zeros(0, np.int64)
        self.pattern, self.plan = _pattern(nothing, nothing, self.shape), self._probe(np.full(width, -1), nothing)
        self.is_new = True

    def _probe(self, colours: np.ndarray, long_rows: np.ndarray) -> Plan:
        nothing, height = np.zeros(0, np.int32), self.shape[0]
        pattern = np.zeros(height + 1, np.int32), nothing, nothing
        return Plan(
            colours.astype(np.int32), colours.max(initial=-1) + 1, long_rows, *pattern, np.full(height, TOLERANCE), True
        )

    def _search(self, rows: np.ndarray) -> Search:
        """The entries of some rows."""
        (height, width), size, found_long = self.shape, 1, []
        while size < width:
            size *= BRANCHING
        blocks, columns = np.zeros(len(rows), np.int64), np.arange(width)
        while size > 1 and len(rows):
            colours = colours_of(_pattern(rows, blocks, (height, -(-width // size))))
            of_column, size = colours[columns // size], size // BRANCHING
            probes = np.where(of_column < 0, -1, of_column * BRANCHING + columns // size % BRANCHING)
            table, _ = yield self._probe(probes, rows[:0])
            rows, blocks = np.repeat(rows, BRANCHING), (blocks[:, None] * BRANCHING + np.arange(BRANCHING)).ravel()
            rows, blocks = rows[blocks * size < width], blocks[blocks * size < width]
            is_hit = table[probes[blocks * size], rows] != 0
            rows, blocks = rows[is_hit], blocks[is_hit]
            found_long.append(_long_rows(np.bincount(rows, minlength=height)))
            is_short = ~np.isin(rows, found_long[-1])
            rows, blocks = rows[is_short], blocks[is_short]
        if len(long_rows := np.concatenate([rows[:0], *found_long])):
            table, _ = yield self._probe(np.full(width, -1), long_rows)
            which, more = np.nonzero(table[: len(long_rows), :width])
            rows, blocks = np.append(rows, long_rows[which]), np.append(blocks, more)
        return _pattern(rows, blocks, self.shape)

    def _planned(self, pattern: Any, old: Plan) -> Plan:
        """With the colours that it had, if no row has two columns of one."""
        (height, width), lengths = self.shape, np.diff(pattern.indptr)
        rows, long_rows = np.repeat(np.arange(height), lengths), _long_rows(lengths)
        product_of = np.full(height, -1)
        product_of[long_rows] = np.arange(len(long_rows))
        is_short, colours = product_of[rows] < 0, old.colours.astype(np.int64)
        used = colours[pattern.indices[is_short]]
        if (used < 0).any() or len(np.unique(used * height + rows[is_short])) < len(used):
            colours = colours_of(_pattern(rows[is_short], pattern.indices[is_short], self.shape))
        count, length = colours.max(initial=-1) + 1, max(height, width)
        places = np.where(
            is_short, colours[pattern.indices] * length + rows, (count + product_of[rows]) * length + pattern.indices
        )
        if places.max(initial=0) >= 2**31:
            raise MemoryError("this Jacobian is too dense for `sparse=True`")
        arrays = (each.astype(np.int32) for each in (pattern.indptr, pattern.indices, places))
        return _frozen(Plan(colours.astype(np.int32), count, long_rows, *arrays, old.tolerances))  # type: ignore[call-arg]

    def plans(self) -> Search:
        """The next is asked for only if the last was a search, or did not fit."""
        plan, pattern, unfit = self.plan, self.pattern, np.arange(self.shape[0])
        if not self.is_new:
            _, errors = yield plan
            unfit = np.flatnonzero(errors > plan.tolerances)
        is_searched = np.zeros(self.shape[0], bool)
        while True:
            is_searched[unfit] = True
            pattern = pattern + (yield from self._search(unfit))
            pattern.sort_indices()
            plan = self._planned(pattern, plan)
            self.pattern, self.plan, self.is_new = pattern, plan, False
            _, errors = yield plan
            is_unfit = errors > plan.tolerances
            unfit = np.flatnonzero(is_unfit & ~is_searched)
            # What a search does not explain is the function's own rounding.
            noise = np.where(is_unfit & is_searched & (errors < LOOSEST), NOISE_MARGIN * errors, plan.tolerances)
            self.plan = plan = _frozen(plan._replace(tolerances=np.minimum(noise, LOOSEST)))
            if not len(unfit):
                yield plan._replace(tolerances=np.full(len(noise), np.inf))


class Planner:
    """Gives a graph its next plan. It takes a session, the round, the Jacobian's shape and the last `Outcome`."""

    def __init__(self) -> None:
        self._colourings: dict[tuple[int, int], Colouring] = {}
        self._searches: dict[int, Search] = {}

    def __call__(self, given: tuple[Any, ...]) -> Sequence[Any]:
        _, number, height, width, *outcome = given
        if number:
            return self._searches[threading.get_ident()].send(Outcome(*outcome))
        shape = int(height), int(width)
        colouring = self._colourings.get(shape) or self._colourings.setdefault(shape, Colouring(*shape))
        search = self._searches[threading.get_ident()] = colouring.plans()
        return next(search)

    def __reduce__(self) -> tuple[Any, ...]:
        return Planner, ()

    def __str__(self) -> str:
        return "the pattern of a sparse Jacobian"
