"""Stages what code would give, and leaves no trace of its having run. A solver learns slopes of its callback so."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from loopgrad import ir
from loopgrad.ir.builder import cursor
from loopgrad.staging.control import branches
from loopgrad.staging.interpreter.stager import Stager


def probed(stager: Stager, code: Callable[[], Any]) -> Any:
    """Stage code in a region that the caller has opened. Its writes are undone, and no `try` outside it catches."""
    paths, outer, region = stager.paths, stager.paths.current, ir.open_region()
    saved = stager.catching, stager.consumers, stager.recursion, stager.memos
    stager.catching, stager.consumers, stager.recursion, stager.memos = [], [], None, {}
    try:
        root = paths.descend(region)
        paths.run(code)
        return branches.conclude(stager, root)
    finally:
        paths.goto(outer)
        cursor.region, (stager.catching, stager.consumers, stager.recursion, stager.memos) = region, saved
