"""The cost of a memory limit and of a Hessian-vector product beside a gradient, and `vmap` beside JAX's.

The unlimited gradient of the long simulation stores over 3 GB.
"""

import math
import multiprocessing
import os
import resource
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

import loopgrad as lg

LIMIT = 64 * 2**20
STARTS = np.random.default_rng(0).uniform(0.05, 3.0, 4096)


def long_simulation(x, steps):
    for _ in range(steps):
        x = x + 1e-5 * np.sin(np.roll(x, 1) * x)
    return x.sum()


def time_to_settle(angle):
    """A damped pendulum, until its energy is nearly gone. The trips range from tens to thousands."""
    speed, area = 0.0, 0.0
    while speed**2 + angle**2 > 0.002:
        speed -= 0.02 * (math.sin(angle) + 0.15 * speed)
        angle += 0.02 * speed
        area += 0.02 * angle**2
    return area


def seconds(function: Callable[..., Any], *args: Any, repeat: int = 5) -> float:
    function(*args)
    return min(timeit.repeat(lambda: function(*args), number=1, repeat=repeat))


def time_simulation(memory_limit: int | None) -> tuple[float, int]:
    """Seconds for a gradient, and the bytes by which it made the process grow."""
    gradient, x = lg.grad(long_simulation, memory_limit=memory_limit), np.linspace(0.0, 1.0, 4000)
    gradient(x, 10)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    best = seconds(gradient, x, 100_000, repeat=2)
    return best, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024


def time_curvature() -> float:
    gradient, x = lg.grad(long_simulation), np.linspace(0.0, 1.0, 1000)
    product = lg.jit(lambda x, v: lg.jvp(lambda y: gradient(y, 2000), (x,), (v,))[1])
    return seconds(product, x, np.cos(x), repeat=20) / seconds(gradient, x, 2000, repeat=20)


def time_batch(threads: int) -> tuple[float, np.ndarray]:
    os.environ["LOOPGRAD_NUM_THREADS"] = str(threads)
    batched = lg.vmap(lg.grad(time_to_settle))
    return seconds(batched, STARTS), batched(STARTS)


def time_batch_in_jax() -> tuple[float, np.ndarray]:
    """JAX cannot reverse a `while`, and for one argument forward mode is its fastest way."""
    import jax
    import jax.numpy as jnp

    def trip(state: Any) -> Any:
        angle, speed, area = state
        speed -= 0.02 * (jnp.sin(angle) + 0.15 * speed)
        angle += 0.02 * speed
        return angle, speed, area + 0.02 * angle**2

    def area(angle: Any) -> Any:
        return jax.lax.while_loop(lambda state: state[1] ** 2 + state[0] ** 2 > 0.002, trip, (angle, 0.0, 0.0))[2]

    with jax.enable_x64(True):
        batched = jax.jit(jax.vmap(jax.jacfwd(area)))
        return seconds(lambda: np.asarray(batched(STARTS))), np.asarray(batched(STARTS))


def in_fresh_process(function: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def measure() -> dict[str, float]:
    (unlimited, _), (limited, grown) = (in_fresh_process(time_simulation, limit) for limit in (None, LIMIT))
    (one, _), (two, ours) = (in_fresh_process(time_batch, threads) for threads in (1, 2))
    in_jax, theirs = in_fresh_process(time_batch_in_jax)
    np.testing.assert_allclose(ours, theirs, rtol=1e-6)
    return {
        "100,000 steps within 64 MiB: time over the unlimited gradient": limited / unlimited,
        "100,000 steps within 64 MiB: growth of the process over the limit": grown / LIMIT,
        "Hessian-vector product: time over a gradient": in_fresh_process(time_curvature),
        "vmap of a gradient: speed-up of two threads over one": one / two,
        "vmap of a gradient: speed-up over jax.vmap": in_jax / two,
    }


if __name__ == "__main__":
    for label, ratio in measure().items():
        print(f"{label}: {ratio:.2f}")
