"""The allocator. Each thread of a call has its own free lists, and all of a call's blocks are reclaimed at its end.

Small blocks come in powers of two. Large ones are few, so they are searched for the best fit; a miss enlarges an idle
one rather than adding another. Both are kept between calls, because fresh pages cost many times what reused ones do.
"""

from __future__ import annotations

from typing import Any

from loopgrad.codegen.llvm import systems
from loopgrad.codegen.llvm.symbols import I64, PTR, VOID, external
from loopgrad.codegen.llvm.terms import Code, Pointer, Term, is_null, routine
from loopgrad.codegen.runtime.layout import (
    ALIGNMENT,
    CORE,
    HOT,
    LARGEST_SMALL,
    PROCESS,
    SMALL_CLASSES,
    Block,
    Context,
    Counters,
)

# The most bytes in large blocks that outlast a call.
KEPT_BYTES = 768 << 20
LARGEST_REQUEST = 1 << 56
HUGE_PAGES_FROM = 4 << 20
# Large blocks start at different offsets in their pages, or arrays that are read together would share cache sets.
STAGGERS, STAGGER_BYTES = 16, 3 * ALIGNMENT

calloc, realloc = external("calloc", PTR, I64, I64), external("realloc", PTR, PTR, I64)
free = external("free", VOID, PTR)


def copy_bytes(target: Term, source: Term, count: Any) -> None:
    target.code.call("llvm.memmove.p0.p0.i64", target, source, count, False)


def clear_bytes(target: Term, count: Any) -> None:
    target.code.call("llvm.memset.p0.i64", target, 0, count, False)


def _push(block: Block, head: Pointer) -> None:
    block.next_free = head.load()
    head.store(block)


def _block_in(raw: Any, stagger: Term) -> Block:
    return Block.at(raw + (stagger + (-raw.to(I64) & ALIGNMENT - 1)))


@routine("Block*", "Context*", PTR, I64, I64, I64)
def lg_obtain(c: Code, ctx: Context, old_raw: Pointer, capacity: Term, stagger: Term, kept: Term) -> Any:
    """A new large block, or an old one enlarged with its first `kept` bytes. It is in no list."""
    total = capacity + stagger + (Block.SIZE + ALIGNMENT)
    old_offset = _block_in(old_raw, stagger).to(I64) - old_raw.to(I64)
    raw = c.call(realloc, old_raw, total)
    c.return_if(is_null(raw), None)
    ctx.system_allocations += 1
    block = _block_in(raw, stagger)
    with c.when((kept > 0) & (raw + old_offset != block)):
        copy_bytes(block.data, raw + old_offset + Block.SIZE, kept)
    with c.when(capacity >= HUGE_PAGES_FROM):
        systems.current.prefer_huge_pages(c, raw, total)
    block.raw, block.owner, block.size_class = raw, ctx, SMALL_CLASSES
    block.idle, block.stagger, block.capacity = 0, stagger, capacity
    return block


@routine(PTR, "Context*", I64, library=CORE)
def lg_refill(c: Code, ctx: Context, size_class: Term) -> Any:
    """A small block, when this call has freed none of the class."""
    with c.when(~is_null(ctx.returned)):
        for block in c.chain(Context.returned.address(ctx).modify("xchg", None), Block.next_free):
            _push(block, ctx.free + block.size_class)
        _return_first_free(c, ctx, size_class)
    with c.when(is_null(ctx.spare[size_class])):
        block = c.call(lg_obtain, ctx, None, ALIGNMENT << size_class, 0, 0)
        c.return_if(is_null(block), None)
        block.size_class = size_class
        _push(block, ctx.spare + size_class)
    block = ctx.spare[size_class]
    ctx.spare[size_class] = block.next_free
    block.next_owned, ctx.used = ctx.used, block
    return block.data


def _return_first_free(c: Code, ctx: Context, size_class: Term) -> None:
    block = ctx.free[size_class]
    with c.when(~is_null(block)):
        ctx.free[size_class] = block.next_free
        c.ret(block.data)


@routine("Block**", "Context*", PTR, library=CORE)
def lg_link_to(c: Code, ctx: Context, data: Pointer) -> Any:
    """The link that leads to this large block of the context's, or null if it is not one."""
    link = c.variable(Context.large.address(ctx))
    for block in c.chain(ctx.large, Block.next_owned):
        c.return_if(block.data == data, link.value)
        link.value = Block.next_owned.address(block)


@routine(PTR, "Context*", "Block*", I64, I64, library=CORE)
def lg_enlarge(c: Code, ctx: Context, block: Block, capacity: Term, kept: Term) -> Any:
    link, following = c.call(lg_link_to, ctx, block.data), block.next_owned
    larger = c.call(lg_obtain, ctx, block.raw, capacity, block.stagger, kept)
    c.return_if(is_null(larger), None)
    larger.next_owned = following
    link.store(larger)
    return larger.data


@routine("Block*", "Context*", I64, I64, I64, library=CORE)
def lg_nearest_idle(c: Code, ctx: Context, least: Term, most: Term, wanted: Term) -> Any:
    """The idle large block whose capacity lies in the range and is nearest to the one wanted."""
    best, distance = c.variable(None, "Block*"), c.variable(2 * LARGEST_REQUEST)
    for block in c.chain(ctx.large, Block.next_owned):
        capacity = block.capacity
        nearer = abs(capacity - wanted) < distance.value
        with c.when((block.idle != 0) & (capacity >= least) & (capacity <= most) & nearer):
            best.value, distance.value = block, abs(capacity - wanted)
    return best.value


@routine(PTR, "Context*", I64, library=CORE)
def lg_alloc_large(c: Code, ctx: Context, size: Term) -> Any:
    c.return_if(size.compare("ugt", LARGEST_REQUEST), None)
    block = c.call(lg_nearest_idle, ctx, size, 3 * size, size)
    with c.when(~is_null(block)):
        block.idle = 0
        c.ret(block.data)
    # The room to spare is for an array that grows a little on each trip. Pages that are not touched cost nothing.
    capacity = size + (size >> 3)
    block = c.call(lg_nearest_idle, ctx, 0, size, size)
    with c.when(~is_null(block)):
        c.ret(c.call(lg_enlarge, ctx, block, capacity, 0))
    stagger = (ctx.system_allocations & STAGGERS - 1) * STAGGER_BYTES
    block = c.call(lg_obtain, ctx, None, capacity, stagger, 0)
    c.return_if(is_null(block), None)
    block.next_owned, ctx.large = ctx.large, block
    return block.data


@routine(PTR, "Context*", I64, library=HOT)
def lg_alloc(c: Code, ctx: Context, size: Term) -> Any:
    """Aligned memory, or null if there is none or the size is negative."""
    _count(ctx, size)
    with c.when(size.compare("ugt", LARGEST_SMALL), rarely=True):
        c.ret(c.call(lg_alloc_large, ctx, size))
    size_class = (65 - ALIGNMENT.bit_length()) - (size.max(ALIGNMENT) - 1).intrinsic("ctlz", True)
    _return_first_free(c, ctx, size_class)
    return c.call(lg_refill, ctx, size_class)


@routine(VOID, "Context*", PTR, library=HOT)
def lg_free(c: Code, ctx: Context, data: Pointer) -> None:
    c.return_if(is_null(data))
    block = Block.of(data)
    with c.when(block.size_class == SMALL_CLASSES, rarely=True):
        block.idle = 1
        c.ret()
    with c.when(block.owner != ctx, rarely=True), c.loop():
        block.next_free = head = block.owner.returned
        c.return_if(Context.returned.address(block.owner).swap_if(head, block))
    _push(block, ctx.free + block.size_class)


@routine(I64, PTR, attributes="nounwind alwaysinline")
def lg_capacity(c: Code, data: Pointer) -> Any:
    c.return_if(is_null(data), 0)
    return Block.of(data).capacity


@routine(PTR, "Context*", PTR, I64, I64, library="growth")
def lg_grow(c: Code, ctx: Context, data: Pointer, used: Term, needed: Term) -> Any:
    """A block of at least `needed` bytes that takes the place of this one and starts with its `used` bytes."""
    c.return_if(needed.compare("ugt", LARGEST_REQUEST), None)
    capacity = c.call(lg_capacity, data)
    c.return_if(~is_null(data) & (needed <= capacity), data)
    size = needed.max(2 * capacity)
    with c.when(size > LARGEST_SMALL):
        # What grows is likely to grow further, so it takes the most room that an earlier call has left.
        roomy = c.call(lg_nearest_idle, ctx, needed, LARGEST_REQUEST, LARGEST_REQUEST)
        with c.when(~is_null(roomy)):
            roomy.idle = 0
            _count(ctx, size)
            c.ret(move(c, ctx, data, roomy.data, used))
        with c.when(~is_null(c.call(lg_link_to, ctx, data))):
            _count(ctx, size)
            c.ret(c.call(lg_enlarge, ctx, Block.of(data), size, used))
    larger = c.call(lg_alloc, ctx, size)
    c.return_if(is_null(larger), None)
    return move(c, ctx, data, larger, used)


def _count(ctx: Context, size: Term) -> None:
    ctx.allocations += 1
    ctx.bytes += size


def move(c: Code, ctx: Context, source: Pointer, target: Pointer, used: Term) -> Pointer:
    copy_bytes(target, source, used)
    c.call(lg_free, ctx, source)
    return target


@routine(I64, "Context*", I64)
def lg_reclaim(c: Code, ctx: Context, allowance: Term) -> Any:
    """At the end of a call: free every block. It gives what is left of the bytes that may be kept."""
    for block in c.chain(ctx.used, Block.next_owned):
        ctx.free[block.size_class] = None
        _push(block, ctx.spare + block.size_class)
    ctx.used = ctx.returned = None
    left, blocks = c.variable(allowance), ctx.large
    link = c.variable(Context.large.address(ctx))
    for block in c.chain(blocks, Block.next_owned):
        block.idle = 1
        fits = block.capacity <= left.value
        with c.when(fits):
            left.value -= block.capacity
            link.value = Block.next_owned.address(block)
        with c.when(~fits):
            link.value.store(block.next_owned)
            c.call(free, block.raw)
    process = PROCESS.seen_from(c)
    for name in Counters._fields:
        setattr(process, name, getattr(process, name) + getattr(ctx, name))
        setattr(ctx, name, 0)
    return left.value
