import numpy as np
import pytest
from cpython_oracle import refused, same, wave

import loopgrad as lg

SCATTERED = np.random.default_rng(0).integers(-40, 40, 120) * 8


@same((SCATTERED,), (SCATTERED[:7],), (SCATTERED[:0],))
def test_members_are_counted_once(xs):
    seen, repeats = set(), 0
    for x in xs:
        if x in seen:
            repeats += 1
        seen.add(x)
    return repeats, len(seen), sorted(seen), seen, bool(seen), max(seen, default=0)


@same((SCATTERED,))
def test_members_come_and_go(xs):
    inside, sizes = set(), []
    for x in xs:
        if x % 64 in inside:
            inside.remove(x % 64)
        else:
            inside.add(x % 64)
        inside.discard(x // 3)
        sizes.append(len(inside))
    return sizes, inside, sum(inside)


@same((SCATTERED,), (SCATTERED[:3],))
def test_a_set_that_only_grew_has_cpythons_order(xs):
    cells = {(int(x) // 16, int(x) % 5) for x in xs}
    print(set(xs.tolist()))
    return list(cells), [x * 2 for x in set(xs)]


@same((SCATTERED[:30], SCATTERED[20:45]))
def test_algebra(xs, ys):
    a, b = set(xs), set(ys)
    tests = a <= a | b, a < a, a >= a & b, a == b, a != b, a.isdisjoint(b - a), (a & b).issubset(ys)
    c = a.copy()
    c -= b
    c |= {1, 2}
    return a | b, a & b, a - b, a ^ b, c, a & frozenset((8, 16)), tests


@same((2,), (5,))
def test_known_members(k):
    names = {"a", "b", "c"} - {"b"}
    odd = {1, 3}
    if k > 3:
        odd.add(7)
    return sorted(names), "a" in names, k in odd, k + 1 in odd, len(odd), names == {"c", "a"}, list(odd)


@same((np.array([1.0, 0.5, -0.0, 0.0, 1e-300, 2e-300, 1e300, np.inf, 0.5]),))
def test_floats_are_members_as_their_values(xs):
    members = {x for x in xs}  # noqa: C416
    return len(members), 1 in members, 0 in members, 2 in members, 1e-300 in members, np.nan in members


@same((set(range(0, 90, 3)), 7), (set(range(0, 300, 2)), 8), ({1, 2}, 2), (set(), 1), constant_ints=True)
def test_a_set_is_passed_in_and_changed(members, k):
    order = [member for member in members]  # noqa: C416
    members.discard(k + 2)
    members.add(k)
    return order, k + 1 in members


@same((SCATTERED,))
def test_a_missing_member_cannot_be_removed(xs):
    set(xs).remove(xs[0] + 1)


@same((SCATTERED,))
def test_a_set_cannot_grow_while_it_is_iterated(xs):
    members = set(xs)
    for x in members:
        members.add(x + 1)


@refused("order of a set", SCATTERED)
def test_the_order_after_a_removal_is_refused(xs):
    members = set(xs)
    members.discard(xs[0])
    return list(members)  # refused


@refused("NaN", np.array([1.0, np.nan]))
def test_nan_is_refused_as_a_member(xs):
    return len(set(xs))  # refused


def test_a_gradient_goes_past_a_set(backend):
    def first_in_each_bin(xs):
        seen, total = set(), 0.0
        for x in xs:
            if int(x * 2) not in seen:
                seen.add(int(x * 2))
                total += x * x
        return total

    xs = wave(40)
    firsts = np.unique((xs * 2).astype(int), return_index=True)[1]
    expected = np.where(np.isin(np.arange(40), firsts), 2 * xs, 0.0)
    assert lg.grad(first_in_each_bin, backend=backend)(xs) == pytest.approx(expected)
