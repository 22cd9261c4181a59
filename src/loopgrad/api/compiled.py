"""`jit`, and the compiled function that it and the transforms give."""

from __future__ import annotations

import functools
import threading
import warnings
from collections.abc import Callable, Iterable
from typing import Any, overload

from loopgrad import backends, staging, system
from loopgrad.api import dispatch, programs
from loopgrad.api.decorated import Decorated
from loopgrad.errors import UnsupportedError
from loopgrad.notebook import noted_if_slow
from loopgrad.staging.boundary.guards import MISS
from loopgrad.staging.program import parameter_names

# The oldest compilations of a function are dropped beyond this many.
MOST_ENTRIES = 64
# A call is compiled so often before it is given up, if what it reads keeps changing meanwhile.
MOST_TRIES = 8


class _Compiler:
    """One thread compiles at a time. A child process starts with the lock free, whoever held it in the parent."""

    lock = threading.RLock()


system.at_fork(after_in_child=lambda: setattr(_Compiler, "lock", threading.RLock()))


class Compiled(Decorated):
    """A function that is compiled when it is called with a new kind of arguments, or after a global has changed."""

    def __init__(
        self, function: Any, backend: str = "native", static_argnums: int | Iterable[int] = (), like: Any = None
    ) -> None:
        backends.require_known(backend)
        if not (callable(function) or isinstance(function, staging.Intrinsic)):
            raise TypeError(f"only a function can be compiled, not {type(function).__name__} {function!r}")
        self.take_place_of(function if like is None else like)
        self.function, self.backend, self._like = function, backend, like
        self.static_argnums = (static_argnums,) if isinstance(static_argnums, int) else tuple(static_argnums)
        self.static_arguments = _static_arguments(function if like is None else like, self.static_argnums)
        self._hints = staging.Hints(sizes_are_small=True)
        self._entries: tuple[dispatch.Entry, ...] = ()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        entries = self._entries
        for entry in entries:
            result = entry(args, kwargs)
            if result is not MISS:
                return result
        return self._compile_and_call(args, kwargs, entries)

    def _compile_and_call(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], tried: tuple[Any, ...], tries: int = MOST_TRIES
    ) -> Any:
        with _Compiler.lock, noted_if_slow(f"loopgrad is still compiling {getattr(self, '__name__', 'a function')}"):
            entry = None
            if self._entries is tried:
                request = staging.Request(self, args, kwargs, self.static_arguments, keeps_identities=True)
                try:
                    program = staging.stage(request, self._hints)
                except UnsupportedError as refusal:
                    # The message names the user's lines, which the interpreter's own frames would bury.
                    raise refusal.with_traceback(None) from refusal.__cause__
                for text, source in program.warnings.items():
                    warnings.warn_explicit(text, UserWarning, *(source[:2] if source else ("", 0)))
                entry = dispatch.make_entry(program, self.backend)
                self._entries = (entry, *tried[: MOST_ENTRIES - 1])
        if entry is None:
            # Another thread has compiled meanwhile, perhaps for these arguments.
            return Compiled.__call__(self, *args, **kwargs)
        result = entry(args, kwargs)
        if result is not MISS:
            return result
        if tries == 1:
            raise programs.changed_while_staged(program)
        # Another thread, or a first read that filled a cache, has changed what staging had looked at.
        return self._compile_and_call(args, kwargs, self._entries, tries - 1)

    def stage(self, cx: staging.Context, /, *args: Any, **kwargs: Any) -> Any:
        return cx.call(self.function, *args, **kwargs)

    def stage_call(self, /, *args: Any, **kwargs: Any) -> programs.StagedCall:
        return programs.stage_call(self, args, kwargs)

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """For each loop: what it carries, what a gradient stores, where it allocates, or why it is unrolled."""
        return self._explanation(args, kwargs, is_gradient=False)

    def _explanation(self, args: tuple[Any, ...], kwargs: dict[str, Any], is_gradient: bool) -> str:
        from loopgrad.api.explain import explain

        call = self.stage_call(*args, **kwargs)
        return explain(call.graph, call.program.donated, call.program.choices, is_gradient, self.backend)

    def by_value(self) -> tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]:
        """What has been compiled is left behind."""
        return type(self), (self.function, self.backend, self.static_argnums, self._like), {}

    def __repr__(self) -> str:
        return f"<compiled function {getattr(self, '__qualname__', self.function)}, backend {self.backend!r}>"


def _static_arguments(function: Any, positions: tuple[int, ...]) -> frozenset[int | str]:
    """The positions, and the names by which the same arguments may be given."""
    if not positions:
        return frozenset()
    if not all(isinstance(position, int) and position >= 0 for position in positions):
        raise ValueError(f"static_argnums must be positions of arguments, counted from 0, not {positions!r}")
    names = parameter_names(function)
    return frozenset((*positions, *(names[position] for position in positions if position < len(names))))


@overload
def jit(f: Callable[..., Any], *, backend: str = ..., static_argnums: int | Iterable[int] = ...) -> Compiled: ...


@overload
def jit(
    f: None = None, *, backend: str = ..., static_argnums: int | Iterable[int] = ...
) -> Callable[[Callable[..., Any]], Compiled]: ...


def jit(f: Any = None, *, backend: str = "native", static_argnums: int | Iterable[int] = ()) -> Any:
    """Compile `f`, with everything that it calls. It returns, changes, prints and raises what `f` would.

    `backend` is "native", "cuda", "reference", "dataflow" or "xla". The arguments at `static_argnums` are constants,
    so `f` is compiled for each value of them. What cannot be compiled raises `UnsupportedError`, at the first call.
    """
    if f is None:
        backends.require_known(backend)
        return functools.partial(jit, backend=backend, static_argnums=static_argnums)
    return Compiled(f, backend, static_argnums)
