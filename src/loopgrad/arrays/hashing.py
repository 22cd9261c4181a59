"""The index of a hash table whose entries are the rows of other arrays. Every step takes amortised constant time.

The entries of a bucket form a chain. They stay dense, since the last takes the position of one that is removed, and a
ring of links keeps the order in which they came. Node `k + 1` of that ring is entry `k`, and node 0 closes it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from loopgrad import ir, ops
from loopgrad.ir import Dim, Value

NOWHERE = -1
FEWEST_BUCKETS = 8
# 2**64 over the golden ratio, as an int64.
GOLDEN = 0x9E3779B97F4A7C15 - 2**64


def mixed(seed: Any, word: Value) -> Value:
    """A hash, with one more int64 in it."""
    product = ops.xor(word, seed) * GOLDEN
    return ops.xor(product, ops.shift_right(product, 32))


def as_word(x: Value) -> Value:
    """An int64 that equal real numbers share, whatever their dtypes. Each step is exact, so all backends agree."""
    if x.dtype.kind != "f":
        return ops.convert(x, ir.INDEX)
    x = ops.convert(ops.stop_gradient(x), ir.FLOAT)
    whole = ops.select(abs(x) < 2.0**63, ops.trunc(x), 0.0)
    rest = x - whole
    rest = ops.select(abs(rest) < 1, rest, 1 / rest)
    for exponent in (512, 256, 128, 64, 32, 16):
        rest = ops.select(abs(rest) < 2.0**-exponent, rest * 2.0**exponent, rest)
    return ops.convert(whole, ir.INDEX) + ops.convert(rest * 2.0**62, ir.INDEX)


def _get(array: Value, position: Any) -> Value:
    return ops.read(array, [position])


def _put(array: Value, position: Any, value: Any) -> Value:
    return ops.update(array, [position], ir.as_value(value, ir.INDEX))


def mask_within(count: Dim) -> Value:
    """One less than the largest power of two that is at most a positive count."""
    bits = ir.as_value(count, ir.INDEX)
    for shift in (1, 2, 4, 8, 16, 32):
        bits |= ops.shift_right(bits, shift)
    return ops.shift_right(bits, 1)


def followed(links: Value, first: Value, count: Dim) -> Value:
    """So many positions, each of which the one before links to."""

    def step(k: Value, carry: tuple[Value, ...]) -> tuple[bool, list[Value]]:
        return True, [_put(carry[0], k, carry[1]), _get(links, carry[1])]

    return ir.loop(step, [ops.zeros((count,), ir.INDEX), first], count=count).final[0]


class Chains(NamedTuple):
    """Each entry's hash and the next in its chain, and each bucket's first. `hash & mask` is a bucket."""

    hashes: Value
    buckets: Value
    chain: Value
    mask: Dim

    @staticmethod
    def of(hashes: Value, size: Dim, mask: Dim) -> Chains:
        def link(position: Value, carry: tuple[Value, ...]) -> tuple[bool, Sequence[Value]]:
            return True, Chains(hashes, *carry, mask).linked(position)[1:3]  # type: ignore[call-arg]

        start = [ops.full((size,), ir.constant(NOWHERE)), ops.zeros(hashes.shape, ir.INDEX)]
        buckets, chain = start if hashes.shape[0] == 0 else ir.loop(link, start, count=hashes.shape[0]).final
        return Chains(hashes, buckets, chain, mask)

    def find(self, hash_: Value, matches: Callable[[Value], Any]) -> Value:
        """The position of the entry with this hash that matches, or `NOWHERE`."""

        def step(_: Value, carry: tuple[Value, ...]) -> tuple[Value, list[Value]]:
            is_other = ~ir.as_value(matches(carry[0]))
            position = ops.select(is_other, _get(self.chain, carry[0]), carry[0])
            return is_other & (position >= 0), [position]

        head = _get(self.buckets, hash_ & self.mask)
        return ir.loop(step, [head], go=head >= 0).final[0]

    def linked(self, position: Dim) -> Chains:
        """With an entry at the head of its chain."""
        bucket = _get(self.hashes, position) & self.mask
        chain = _put(self.chain, position, _get(self.buckets, bucket))
        return self._replace(buckets=_put(self.buckets, bucket, position), chain=chain)

    def with_last_linked(self) -> Chains:
        """Where there is a bucket for each entry. The last may have doubled the number of those in use."""
        count = ir.dim(self.hashes, 0)
        buckets, chain = ir.cond(
            ops.eq(count, self.mask + 1),
            lambda: Chains.of(self.hashes, ir.dim(self.buckets, 0), self.mask)[1:3],
            lambda: self.linked(count - 1)[1:3],
        )
        return self._replace(buckets=buckets, chain=chain)

    def redirected(self, old: Dim, new: Value) -> Chains:
        """What led to one entry in its chain leads to another."""

        def step(_: Value, carry: tuple[Value, ...]) -> tuple[Value, list[Value]]:
            following = _get(self.chain, carry[0])
            is_other = ops.ne(following, old)
            return is_other, [ops.select(is_other, following, carry[0])]

        bucket = _get(self.hashes, old) & self.mask
        head = _get(self.buckets, bucket)
        is_head = ops.eq(head, old)
        (previous,) = ir.loop(step, [head], go=~is_head).final
        return self._replace(
            buckets=_put(self.buckets, bucket, ops.select(is_head, new, head)),
            chain=_put(self.chain, previous, ops.select(is_head, _get(self.chain, previous), new)),
        )


class HashIndex(NamedTuple):
    hashes: Value
    buckets: Value
    chain: Value
    # The neighbours of each node of the ring.
    before: Value
    after: Value
    # How often an entry has come, gone or moved.
    edits: Value

    @staticmethod
    def of(hashes: Value) -> HashIndex:
        """The index of entries with distinct keys, in their order."""
        count = hashes.shape[0]
        if isinstance(count, int):
            size: Dim = max(FEWEST_BUCKETS, 1 << (2 * count).bit_length())
        else:
            doubling = ir.loop(lambda _, size: (size[0] < count, [2 * size[0]]), [FEWEST_BUCKETS])
            size = ir.as_dim(ops.maximum(doubling.final[0], FEWEST_BUCKETS))
        nodes = ops.iota(count + 1)
        before, after = _put(nodes - 1, 0, count), _put(nodes + 1, count, 0)
        return HashIndex(*Chains.of(hashes, size, size - 1)[:3], before, after, ir.constant(0))

    @property
    def length(self) -> Dim:
        return self.hashes.shape[0]

    @property
    def chains(self) -> Chains:
        return Chains(self.hashes, self.buckets, self.chain, self.buckets.shape[0] - 1)

    def inserted(self, hash_: Value) -> HashIndex:
        """With one more entry, which is the last."""
        position, size, hashes = self.length, self.buckets.shape[0], ops.append(self.hashes, hash_)
        longer = self.chains._replace(hashes=hashes, chain=ops.append(self.chain, NOWHERE))
        buckets, chain = ir.cond(
            2 * position < size,
            lambda: longer.linked(position)[1:3],
            lambda: Chains.of(hashes, 4 * size, 4 * size - 1)[1:3],
        )
        grown = HashIndex(hashes, buckets, chain, ops.append(self.before, 0), ops.append(self.after, 0), self.edits + 1)
        return grown._linked(position + 1, _get(grown.before, 0), 0)

    def removed(self, position: Value) -> HashIndex:
        """Without an entry. The last one takes its position."""
        last = self.length - 1
        rest = self._redirected(position, _get(self.chain, position))._unlinked(position + 1)
        rest = HashIndex(*ir.cond(position < last, lambda: rest._renumbered(last, position), lambda: rest))
        hashes, chain = (ops.truncate(each, ops.maximum(last, 0)) for each in (rest.hashes, rest.chain))
        before, after = (ops.truncate(each, self.length) for each in (rest.before, rest.after))
        return HashIndex(hashes, rest.buckets, chain, before, after, self.edits + 1)

    def moved_to_end(self, position: Value, last: bool) -> HashIndex:
        rest = self._unlinked(position + 1)._replace(edits=self.edits + 1)
        return rest._linked(position + 1, *((rest.end(True) + 1, 0) if last else (0, rest.end(False) + 1)))

    def end(self, last: bool) -> Value:
        """The position of the last entry in order, or of the first."""
        return _get(self.before if last else self.after, 0) - 1

    def order(self) -> Value:
        """The positions of the entries, in order."""
        return followed(self.after, _get(self.after, 0), self.length) - 1

    def _linked(self, node: Any, left: Any, right: Any) -> HashIndex:
        before, after = _put(self.before, node, left), _put(self.after, node, right)
        return self._replace(before=_put(before, right, node), after=_put(after, left, node))

    def _unlinked(self, node: Value) -> HashIndex:
        left, right = _get(self.before, node), _get(self.after, node)
        return self._replace(before=_put(self.before, right, left), after=_put(self.after, left, right))

    def _redirected(self, old: Dim, new: Value) -> HashIndex:
        chains = self.chains.redirected(old, new)
        return self._replace(buckets=chains.buckets, chain=chains.chain)

    def _renumbered(self, old: Dim, new: Value) -> HashIndex:
        moved = self._redirected(old, new)._linked(new + 1, _get(self.before, old + 1), _get(self.after, old + 1))
        return moved._replace(
            hashes=_put(self.hashes, new, _get(self.hashes, old)), chain=_put(moved.chain, new, _get(moved.chain, old))
        )


def in_order(after: Sequence[int]) -> list[int]:
    """`HashIndex.order`, at run time."""
    positions, node = [], after[0]
    while node:
        positions.append(node - 1)
        node = after[node]
    return positions
