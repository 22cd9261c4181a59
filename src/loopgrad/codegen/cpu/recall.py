"""Keeps compiled programs on disk by their graphs, so that a later process skips the passes and the code generator."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from loopgrad import ir
from loopgrad.codegen.cpu.fingerprint import Fingerprint
from loopgrad.codegen.llvm.scalars import scipy_loops
from loopgrad.codegen.runtime import ObjectCode, Site, linalg, recall_code, remember_code
from loopgrad.target import Target


class Built(NamedTuple):
    """What `runtime.link` takes, but for the types of the inputs and outputs."""

    code: ObjectCode
    sites: list[Site]
    bound: list[np.ndarray]
    brief: bool


def _kinds(noted: list[tuple[str, int]]) -> list[tuple[np.dtype, int]]:
    return [(np.dtype(name), ndim) for name, ndim in noted]


class Entry:
    def __init__(self, graph: ir.Graph, donated: Collection[int], target: Target) -> None:
        self.fingerprint, self.target = Fingerprint(graph), target
        self.name = f"{self.fingerprint.digest} {sorted(donated)}"

    def recall(self) -> Built | None:
        found = recall_code(self.name, self.target)
        if found is None:
            return None
        code, (sites, bound, brief) = found
        linalg.define_all(code.imports)
        scipy_loops.define_all(code.imports)
        objects, arrays = self.fingerprint.objects, self.fingerprint.arrays
        sites = [
            Site(objects[place], _kinds(types), _kinds(results), slots) for place, (types, results), slots in sites
        ]
        return Built(code, sites, [arrays[place] for place in bound], brief)

    def remember(self, built: Built) -> None:
        """A program is left out if it needs an array or a function that the passes made."""
        place_of = self.fingerprint.place_of
        functions, bound = [place_of(site.function) for site in built.sites], list(map(place_of, built.bound))
        if None not in (*functions, *bound):
            sites = [
                (function, [[(dtype.name, ndim) for dtype, ndim in each] for each in site[1:3]], site.places)
                for function, site in zip(functions, built.sites, strict=True)
            ]
            remember_code(self.name, built.code, [sites, bound, built.brief], self.target)
