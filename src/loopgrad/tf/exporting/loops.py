"""Lowers loops with the few extra nodes that keep TensorFlow's gradient and optimiser right. None changes a value."""

from __future__ import annotations

import numpy as np

from loopgrad import ir
from loopgrad.dataflow import Tensor, lowering
from loopgrad.dataflow.graph import home


class Lowering(lowering.Lowering):
    def lower_loop(self, loop: ir.Loop) -> None:
        super().lower_loop(loop)
        for value in loop.final:
            if value.free_axes:
                self.bind([value], [self._remeasured(value)])

    def lower_body(self, loop: ir.Loop, variables: lowering.Variables) -> lowering.Variables:
        following = super().lower_body(loop, variables)
        return following._replace(carry=list(map(self._tied, following.carry, variables.carry)))

    def _tied(self, following: Tensor, current: Tensor) -> Tensor:
        """A loop variable's next value, which seems to depend on its current one, with a slope of zero.

        For a variable that does not, `tf.gradients` makes up zeros itself, and gives them the dtype float32.
        """
        if following.dtype.kind not in "fc":
            return following
        loop = current.node.context
        assert loop is not None
        # TensorFlow's optimiser takes the IdentityN away. An invariant would then go round after the last trip too.
        if following.node.is_constant_enter or not loop.contains(home(following)):
            following = self.graph.identity(following)
        tied = self.graph.add_node("IdentityN", [following, current], outputs=2, attrs={"T": [current.dtype] * 2})
        tied.output().dtype, tied.output().shape = following.dtype, following.shape
        return tied.output()

    def _remeasured(self, final: ir.Value) -> Tensor:
        """A variable's last value, as a slice of the whole, whose varying lengths seem new.

        TensorFlow's optimiser has one symbol for such a length in the loop and after it. So it would take what it
        learns of the last length to hold in every iteration.
        """
        bounds = [self.tensor_of(np.full(final.ndim, bound)) for bound in (0, ir.dim_op.LONGEST, 1)]
        steady = sum(1 << axis for axis in range(final.ndim) if axis not in final.free_axes)
        attrs = {"T": final.dtype, "Index": ir.INDEX, "begin_mask": steady, "end_mask": steady}
        return self.graph.add_node("StridedSlice", [self.tensor_of(final), *bounds], attrs=attrs).output()
