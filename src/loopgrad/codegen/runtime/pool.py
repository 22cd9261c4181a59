"""A pool of threads that lasts as long as the process, and `lg_parallel`, which spreads chunks of work over it.

One caller has the pool at a time. It opens a gate, takes chunks itself, shuts the gate, and waits only for the threads
that came in, so a thread that is slow to wake delays nobody.
"""

from __future__ import annotations

from typing import Any

from loopgrad import system
from loopgrad.codegen.llvm import systems
from loopgrad.codegen.llvm.symbols import I32, I64, PTR, VOID
from loopgrad.codegen.llvm.terms import Code, Field, Pointer, Record, Term, is_null, routine
from loopgrad.codegen.runtime.layout import OK, RAISED, Context, Shared
from loopgrad.codegen.runtime.memory import calloc
from loopgrad.codegen.runtime.python import INTERRUPTED, lg_attend, lg_poll

MOST_THREADS = 256
# How long a thread spins before it sleeps, and how long a caller sleeps at a time while it waits.
SPIN_NS, NAP_MICROSECONDS = 300_000, 30
# To give up the core takes a microsecond, in which a short wait would be over unnoticed.
SPINS_PER_READING = 256
OPEN, NO_FAILURE = 1 << 32, 1 << 62
# Whatever the system's default is: LAPACK needs more than the 512 KiB of macOS.
STACK_BYTES = 8 << 20


class Pool(Record):
    threads = Field()
    started = Field()
    taken = Field(atomic=True)
    sleepers = Field()
    monitor = Field(count=systems.current.Monitor.WORDS)
    # Counts the jobs so far.
    generation = Field(atomic=True)
    # `OPEN`, plus the number of threads inside.
    gate = Field(atomic=True)
    caller = Field("Context*")
    task = Field(PTR)
    environment = Field(PTR)
    first_failure = Field(atomic=True)


POOL = Shared(Pool)


def thread_count() -> int:
    return POOL[Pool.threads]


def set_thread_count(count: int) -> None:
    POOL[Pool.threads] = min(count, MOST_THREADS)


def _forget_threads() -> None:
    """A forked child has none of its parent's threads."""
    count = thread_count()
    POOL.words[:] = 0
    set_thread_count(count)


set_thread_count(system.thread_count())
system.at_fork(after_in_child=_forget_threads)


@routine(I32, "i64*", I64, attributes="nounwind noinline")
def lg_spin(c: Code, watched: Pointer, unchanged: Term) -> Any:
    """Wait a short while for a word to change. It gives whether it did."""
    deadline = c.variable(0)
    with c.loop():
        for _ in c.range(0, SPINS_PER_READING, plain=True):
            c.return_if(watched.load(atomic=True) != unchanged, 1)
            if c.fn.module.target.triple.startswith("x86_64"):
                c.call("llvm.x86.sse2.pause")
        now = systems.current.nanoseconds(c)
        deadline.value = (deadline.value == 0).select(now + SPIN_NS, deadline.value)
        c.return_if(now > deadline.value, 0)
        # The thread that is waited for may be waiting for this core.
        systems.current.yield_core(c)
    return 0


@routine(VOID, "Context*", attributes="nounwind noinline")
def lg_take_chunks(c: Code, ctx: Context) -> None:
    """Work through this thread's share, and then through all of them in order, until a chunk fails."""
    pool = POOL.seen_from(c)
    sharer, following = c.variable(ctx), c.variable(pool.caller)
    with c.loop():
        with c.loop():
            chunk = Context.next_chunk.address(sharer.value).modify("add", 1)
            c.break_if((chunk >= sharer.value.share_end) | (chunk > pool.first_failure))
            ctx.chunk = chunk
            status = c.call(lg_run_chunk, ctx, pool.task, pool.environment, chunk)
            with c.when(status != OK):
                ctx.status = status.to(I64)
                Pool.first_failure.address(pool).modify("min", chunk)
                c.ret()
        c.return_if(is_null(following.value))
        sharer.value = following.value
        following.value = sharer.value.next_helper


@routine(I32, "Context*", PTR, PTR, I64)
def lg_run_chunk(c: Code, ctx: Context, task: Pointer, environment: Pointer, chunk: Term) -> Any:
    c.return_if(c.call(lg_poll, ctx) != OK, RAISED)
    return c.call_pointer(task, ctx, environment, chunk)


@routine(PTR, PTR)
def lg_serve(c: Code, argument: Pointer) -> None:
    """The life of a pool thread. Its argument is its seat, from 1."""
    pool, seat = POOL.seen_from(c), argument.to(I64)
    gate, seen = Pool.gate.address(pool), c.variable(0)
    with c.loop():
        with c.when(c.call(lg_spin, Pool.generation.address(pool), seen.value) == 0):
            _sleep_until_job(c, pool, seen.value)
        seen.value = pool.generation
        with c.when(gate.modify("add", 1) >= OPEN):
            _help(c, pool, seat)
        gate.modify("sub", 1)


def _sleep_until_job(c: Code, pool: Pool, seen: Term) -> None:
    with systems.current.Monitor(c, pool.monitor) as monitor:
        Pool.sleepers.address(pool).modify("add", 1)
        with c.loop():
            c.break_if(Pool.generation.address(pool).modify("add", 0) != seen)
            monitor.wait()
        Pool.sleepers.address(pool).modify("sub", 1)


def _help(c: Code, pool: Pool, seat: Term) -> None:
    position = c.variable(1)
    for ctx in c.chain(pool.caller.next_helper, Context.next_helper):
        with c.when((position.value == seat) & (seat < pool.threads)):
            ctx.host, ctx.first_failure = pool.caller.host, Pool.first_failure.address(pool)
            c.call(lg_take_chunks, ctx)
        position.value += 1


def _start_threads(c: Code, pool: Pool) -> None:
    with c.when(pool.started == 0):
        systems.current.Monitor(c, pool.monitor).initialize()
    for seat in c.range(pool.started + 1, pool.threads, plain=True):
        c.break_if(~systems.current.start_thread(c, lg_serve, seat.to(PTR), STACK_BYTES))
        pool.started = seat


def _add_helpers(c: Code, ctx: Context, count: Term) -> None:
    last = c.variable(ctx)
    for _ in c.range(0, count, plain=True):
        with c.when(is_null(last.value.next_helper)):
            helper = Context.at(c.call(calloc, 1, Context.SIZE))
            c.break_if(is_null(helper))
            helper.is_helper, last.value.next_helper = 1, helper
        last.value = last.value.next_helper


def _deal(c: Code, ctx: Context, chunks: Term, threads: Term) -> None:
    """Give each thread a run of chunks: the same run each time, so that its data is still in that core's cache."""
    each, dealt = (chunks + threads - 1) // threads, c.variable(0)
    for sharer in c.chain(ctx, Context.next_helper):
        sharer.next_chunk = dealt.value
        sharer.share_end = dealt.value = is_null(sharer.next_helper).select(chunks, (dealt.value + each).min(chunks))


def _open_gate(c: Code, pool: Pool) -> None:
    Pool.gate.address(pool).modify("add", OPEN)
    Pool.generation.address(pool).modify("add", 1)
    any_asleep = Pool.sleepers.address(pool).modify("add", 0) > 0
    with c.when(any_asleep), systems.current.Monitor(c, pool.monitor) as monitor:
        monitor.wake_all()


def _shut_gate(c: Code, pool: Pool, ctx: Context) -> None:
    gate = Pool.gate.address(pool)
    gate.modify("sub", OPEN)
    own_chunk, ctx.chunk = ctx.chunk, INTERRUPTED
    with c.loop():
        inside = pool.gate
        c.break_if(inside == 0)
        with c.when(c.call(lg_spin, gate, inside) == 0):
            c.call(lg_attend, ctx)
            systems.current.sleep(c, NAP_MICROSECONDS)
    ctx.chunk = own_chunk


def _outcome(c: Code, ctx: Context, first_failure: Term) -> Any:
    """The status of the lowest failing chunk, whose exception becomes the caller's."""
    status = c.variable((first_failure == INTERRUPTED).select(c.constant(RAISED), OK))
    with c.when(first_failure != NO_FAILURE):
        for each in c.chain(ctx, Context.next_helper):
            with c.when((each.status != OK) & (each.chunk == first_failure)):
                status.value = each.status
                for part in range(3):
                    ctx.error[part], each.error[part] = each.error[part], ctx.error[part]
            each.status = OK
    return status.value.to(I32)


@routine(I32, "Context*", PTR, PTR, I64, library="pool")
def lg_parallel(c: Code, ctx: Context, task: Pointer, environment: Pointer, chunks: Term) -> Any:
    """Run `task(ctx, environment, chunk)` for each chunk. It gives the status of the lowest one that fails."""
    pool = POOL.seen_from(c)
    worth_trying = (chunks > 1) & (pool.threads > 1) & (pool.taken == 0)
    with c.when(worth_trying), c.when(Pool.taken.address(pool).swap_if(0, 1)):
        _start_threads(c, pool)
        _add_helpers(c, ctx, pool.started)
        _deal(c, ctx, chunks, pool.threads)
        pool.caller, pool.task, pool.environment, pool.first_failure = ctx, task, environment, NO_FAILURE
        ctx.first_failure = Pool.first_failure.address(pool)
        _open_gate(c, pool)
        c.call(lg_take_chunks, ctx)
        _shut_gate(c, pool, ctx)
        status = _outcome(c, ctx, pool.first_failure)
        ctx.first_failure, pool.taken = None, 0
        c.ret(status)
    for chunk in c.range(0, chunks, plain=True):
        status = c.call(lg_run_chunk, ctx, task, environment, chunk)
        c.return_if(status != OK, status)
    return OK


@routine(I64, attributes="nounwind alwaysinline")
def lg_threads(c: Code) -> Any:
    return POOL.seen_from(c).threads
