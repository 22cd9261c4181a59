"""Context managers that are written as generators."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from loopgrad.staging.control import branches
from loopgrad.staging.control.paths import ONWARD, Exit
from loopgrad.staging.interpreter import exceptions
from loopgrad.staging.interpreter.contexts import Manager
from loopgrad.staging.interpreter.stager import Stager
from loopgrad.staging.objects import dicts, iterators
from loopgrad.staging.objects.iterators import Generator
from loopgrad.staging.protocol.models import model
from loopgrad.staging.values.heap import Box


@dataclass(frozen=True, eq=False)
class _Generated(Manager):
    """The body of the `with` is staged at the generator's `yield`, so what it raises meets the generator's handlers."""

    generator: Generator

    def manage(self, stager: Stager, body: Callable[[Any], None]) -> None:
        frame, waiting, entered = stager.frame, stager.consumers, Box(False)
        # A jump out of the body waits until the generator has ended: whether it was made, and its payload.
        jumps: dict[Exit, tuple[Box, Box]] = {}

        def put_off(root: Any, exit: Exit) -> None:
            made, payload = jumps.setdefault(exit, (Box(False, entered.born), Box(None, entered.born)))
            stager.paths.write(payload, branches.resume(stager, root, exit))
            stager.paths.write(made, True)

        def consumer(item: Any) -> None:
            stager.branch(stager.truth(entered.value), lambda: _fail(stager, "didn't stop"), lambda: None)
            stager.paths.write(entered, True)
            root = stager.paths.current
            with stager.entering(frame, waiting, finishes=False), exceptions.catching(stager, ()):
                stager.paths.run(lambda: body(item))
                for exit in exceptions.exits_below(root):
                    if exit.kind != "raise" and exit != ONWARD:
                        stager.paths.run(functools.partial(put_off, root, exit))
                branches.resume(stager, root)

        iterators.spend(stager, self.generator)
        stager.managed_bodies.add(consumer)
        self.generator.run(stager, consumer)
        stager.branch(stager.truth(entered.value), lambda: None, lambda: _fail(stager, "didn't yield"))
        for exit, (made, payload) in jumps.items():
            stager.branch(stager.truth(made.value), lambda: stager.jump(exit, payload.value), lambda: None)  # noqa: B023


def _fail(stager: Stager, how: str) -> None:
    stager.throw(RuntimeError, (f"generator {how}",))


@model(contextlib._GeneratorContextManager)
def _generator_manager(stager: Stager, function: Any, args: Any, kwargs: Any) -> Manager:
    generator = stager.call(function, *args, **dicts.entries_of(stager, kwargs))
    if not isinstance(generator, Generator):
        stager.refuse("The function under `contextmanager` has to be a generator.", "Give it a `yield`.")
    return _Generated(generator)
