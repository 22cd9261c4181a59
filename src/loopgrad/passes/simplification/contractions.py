"""Takes the products of all a loop's trips as one, before the loop: `W @ x[t]` becomes a row of `x @ W.T`.

A loop of dot products becomes a product with a matrix, and a nest of them a product of two. Done before a gradient is
taken, that makes the reverse sweep matrix products too.
"""

from __future__ import annotations

from collections.abc import Mapping

from loopgrad import ir, ops
from loopgrad.analysis import costs
from loopgrad.analysis.facts import Facts
from loopgrad.ir import Dim, Region, Value
from loopgrad.ops.indexing import Index, Span
from loopgrad.ops.integers import Affine, affine, build
from loopgrad.passes.simplification.hoisting import Entry, is_safe

# With fewer terms or trips, to store the products and load them again costs more than is gained.
FEWEST_TERMS, FEWEST_TRIPS = 17, 8
# All the products may take so many times the memory of the vectors that they come from.
MOST_GROWTH = 4


def hoisted_product(a: Value, b: Value, bodies: Mapping[Region | None, Entry], facts: Facts) -> Value | None:
    """`a @ b` in the open region, if that is a loop's body, one of the two stays, and the other walks a table."""
    body = ir.open_region()
    entry = bodies.get(body)
    if entry is None or entry.trips is None or body.encloses(a) == body.encloses(b) or a.dtype.kind not in "fc":
        return None
    vector, fixed = (a, b) if body.encloses(a) else (b, a)
    source = vector.made_by(ops.read)
    if source is None or vector.ndim != 1 or body.encloses(source[0]):
        return None
    is_flipped = fixed is a and fixed.ndim == 2
    if not _is_worthwhile(body, entry.trips, vector.shape[0], fixed.shape[:1] if is_flipped else fixed.shape[1:]):
        return None
    with ir.inside(body.parent):
        rows = _all_rows(source[0], source[1], body, entry.trips, facts)
        if rows is None or not facts.equal(rows.shape[1], fixed.shape[is_flipped]):
            return None
        products = rows @ (ops.transpose(fixed) if is_flipped else fixed)
    return ops.read(products, body.params[:1])


def _is_worthwhile(body: Region, count: Dim, terms: Dim, each: ir.Shape) -> bool:
    """`each` is the shape of one trip's product. The loop must not come to need much more memory than it did."""
    if costs.length(terms) < FEWEST_TERMS or costs.length(count) < FEWEST_TRIPS:
        return False
    if not each or each[0] == terms or ir.bounds(each[0])[1] <= MOST_GROWTH * ir.bounds(terms)[0]:
        return True
    return any(carried.shape in ((count, *each), (*each, count)) for carried in body.params)


def _all_rows(table: Value, index: Index, body: Region, count: Dim, facts: Facts) -> Value | None:
    """The matrix with each trip's vector as a row, if the trips step evenly along one axis and stay in range."""
    moving = [axis for axis, entry in enumerate(index) if any(map(body.encloses, ir.values_in(entry)))]
    if len(moving) != 1 or isinstance(at := index[moving[0]], Span):
        return None
    form = affine(at)
    start = Affine(tuple(term for term in form.terms if term[0] is not body.params[0]), form.offset)
    if any(body.encloses(value) for value, _ in start.terms):
        return None
    span = Span(ir.as_dim(build(start)), dict(form.terms).get(body.params[0], 0), count)
    whole = (*index[: moving[0]], span, *index[moving[0] + 1 :])
    if not is_safe(ops.read, (table, whole), facts):
        return None
    rows = ops.read(table, whole)
    return ops.transpose(rows) if ops.index_shape(index[: moving[0]]) else rows
