"""An array of CuPy's, PyTorch's or JAX's on the GPU. It is staged as a NumPy array, and never read meanwhile."""

from __future__ import annotations

from typing import Any

import numpy as np

from loopgrad.codegen.dlpack import DeviceArray, is_on_device
from loopgrad.staging.boundary.border import Boundary, Passable, WriteBackTarget
from loopgrad.staging.boundary.changes import Change, RealArrays
from loopgrad.staging.boundary.guards import Place
from loopgrad.staging.protocol.kinds import serves
from loopgrad.staging.protocol.snapshot import Snapshot
from loopgrad.staging.protocol.structure import Leaf
from loopgrad.staging.values.arrays import Array
from loopgrad.staging.values.requests import Site


def write_back(real: Any, new: Any) -> None:
    from loopgrad.codegen.cuda.program import assign

    assign(DeviceArray.of(real), new)


@serves(DeviceArray)
class DeviceArrayKind(Passable):
    priority = 4

    def accepts(self, thing: Any) -> bool:
        return is_on_device(thing)

    def load(self, boundary: Boundary, thing: Any, place: Place) -> Array:
        array: Any = DeviceArray.of(thing)
        code = boundary.guards.let(f"{boundary.guards.name(DeviceArray.of)}({place.code})")
        staged = Array(boundary.inputs.buffer(array, place._replace(code=code, is_constant=False)))
        # The backend is not to change it in place.
        del boundary.inputs.positions[staged.buffer]
        boundary.adopt(thing, place, staged, staged.buffer)
        boundary.cx.heap.sites[staged.buffer] = {Site(np.ndarray, place.key): None}
        boundary.write_back(staged.buffer, place, self, name=(code, array))
        return staged

    def change(self, snapshot: Snapshot, target: WriteBackTarget) -> Change:
        return Change(target.position, Leaf(snapshot.leaf(Array(target.location).read())), write_back)

    def arrays(self, boundary: Boundary, target: WriteBackTarget) -> RealArrays:
        code, array = target.name
        return RealArrays([target.location], f"{code}.layout()", [array.layout()])
