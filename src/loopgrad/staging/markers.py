"""Public functions that mean something only to staging. In plain Python they do what a reader would expect."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from loopgrad.staging import prelude

T = TypeVar("T")


def stop_gradient(x: T) -> T:
    """`x`, as a constant to every derivative. It may be a number, an array, or containers of those."""
    return x


def loop_options(
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    maximum_iterations: int | None = None,
    name: str | None = None,
) -> None:
    """As the first statement of a loop's body, gives that loop its settings. In plain Python it does nothing.

    `parallel_iterations` bounds the trips in flight on the dataflow backend. With `back_prop=False` the loop's results
    are constants to every derivative. With `swap_memory=True` what its gradient stores goes to a temporary file. The
    compiled loop ends, as if it had run out, after `maximum_iterations` trips.
    """
    if isinstance(parallel_iterations, bool) or not isinstance(parallel_iterations, int) or parallel_iterations < 1:
        raise ValueError(f"parallel_iterations must be a positive int, not {parallel_iterations!r}")
    if maximum_iterations is not None and maximum_iterations < 0:
        raise ValueError(f"maximum_iterations must not be negative, but is {maximum_iterations!r}")
    if name is not None and not isinstance(name, str):
        raise TypeError(f"a loop's name must be a string, not {name!r}")


def bound_options(*args: Any, **kwargs: Any) -> dict[str, Any]:
    bound = inspect.signature(loop_options).bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.arguments


def device(name: str) -> AbstractContextManager[None]:
    """`with device("worker:1"):` places the ops inside on that worker of a cluster. Elsewhere it does nothing."""
    if not isinstance(name, str):
        raise TypeError(f"a device is named by a string such as 'worker:0', not {name!r}")
    return contextlib.nullcontext()


def xla_scope() -> AbstractContextManager[None]:
    """`with xla_scope():` has the dataflow backend compile the ops inside with XLA. Elsewhere it does nothing."""
    return contextlib.nullcontext()


def cond(pred: Any, true_fn: Callable[[], T], false_fn: Callable[[], T]) -> T:
    """`true_fn() if pred else false_fn()`."""
    return true_fn() if pred else false_fn()


def while_loop(cond: Callable[..., Any], body: Callable[..., Any], loop_vars: Sequence[Any], **options: Any) -> Any:
    """Repeats `loop_vars = body(*loop_vars)` while `cond(*loop_vars)`, and gives the last ones.

    They come back as a list if they were given as one, and otherwise as a tuple. A body with one variable may return
    it bare. The options are those of `loop_options`, and `maximum_iterations` holds in plain Python too.
    """
    loop_options(**options)
    if not isinstance(loop_vars, (tuple, list)):
        raise TypeError(f"loop_vars must be a tuple or a list, not {type(loop_vars).__name__}")
    state, trips, most = tuple(loop_vars), 0, options.get("maximum_iterations")
    while cond(*state) and (most is None or trips < most):
        state, trips = prelude.next_loop_vars(body, state), trips + 1
    return list(state) if isinstance(loop_vars, list) else state
