"""What a call does to the objects that it was given, when it returns and when it raises."""

from __future__ import annotations

from loopgrad import ir
from loopgrad.staging.boundary.border import Boundary
from loopgrad.staging.boundary.changes import Changes, RealArrays
from loopgrad.staging.boundary.guards import are_apart, as_tuple
from loopgrad.staging.protocol.snapshot import Snapshot
from loopgrad.staging.values.arrays import Buffer


def changes_so_far(boundary: Boundary, snapshot: Snapshot) -> Changes:
    """How the world outside differs, on the current path, from what it was."""
    targets = list(boundary.targets.values())
    return Changes(tuple(each.kind.change(snapshot, each) for each in targets if each.kind.has_changed(boundary, each)))


def guard_identities(boundary: Boundary) -> None:
    """What the call changes has to be writable, and must not be reachable in a way that staging did not see."""
    heap, guards = boundary.cx.heap, boundary.guards
    written, others = _arrays_in_use(boundary, True), _arrays_in_use(boundary, False)
    if written:
        if not are_apart(*([array for each in group for array in each.arrays] for group in (written, others))):
            with ir.located(next(iter(heap.written_outside.values()))):
                boundary.cx.refuse(
                    "This changes an array that overlaps itself, or overlaps another that the function was given.",
                    "Pass a `.copy()` of one of them, or pass the whole array and take the parts inside the function.",
                )
        first, second = ([each.code for each in group] for group in (written, others))
        guards.require(
            f"{_are_distinct_owners(first, second)} or {guards.name(are_apart)}({as_tuple(first)}, {as_tuple(second)})"
        )
        for code in first:
            guards.require(
                f"all([each.flags.writeable for each in {code[1:]}])" if code[0] == "*" else f"{code}.flags.writeable"
            )
    containers = [location for location in heap.written_outside if not isinstance(location, Buffer)]
    if heap.compared_identities or containers:
        codes = [guards.objects[position] for position in boundary.positions.values()]
        guards.require(f"len(set(map(id, {as_tuple(codes)}))) == {len(codes)}")
    for target in boundary.targets.values():
        target.kind.guard_writes(boundary, target)


def _are_distinct_owners(written: list[str], others: list[str]) -> str:
    """A quick test that is enough for arrays to be apart. It does not look into lists of them, which are starred."""
    arrays = [*written, *others]
    if any(code[0] == "*" for code in arrays):
        return "False"
    pairs = (f"{code} is not {other}" for k, code in enumerate(written) for other in arrays[k + 1 :])
    return " and ".join([*(f"{code}.base is None" for code in arrays), *pairs])


def _arrays_in_use(boundary: Boundary, written: bool) -> list[RealArrays]:
    """The arrays from outside that were written, or else those that were only read."""
    heap, found = boundary.cx.heap, []
    for each in filter(None, (target.kind.arrays(boundary, target) for target in boundary.targets.values())):
        is_written = any(buffer in heap.written_outside for buffer in each.buffers)
        if is_written == written and (is_written or not heap.read_outside.isdisjoint(each.buffers)):
            found.append(each)
    return found
