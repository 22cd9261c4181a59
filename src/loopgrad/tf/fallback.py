"""Runs a request that does not lift, one op at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from loopgrad import ir
from loopgrad.tf.tracing import Request, Source, changed_variables, fed_value


def execute(source: Source, request: Request, feeds: Sequence[np.ndarray]) -> tuple[list[Any], dict[str, Any]]:
    """The fetches, and the variables that were written."""
    with ir.inside(None):
        run = source.eager()
        given = {tensor: fed_value(tensor, ir.constant(feed)) for tensor, feed in zip(request.fed, feeds, strict=True)}
        values = run.evaluate(source.graph, request.fetches, request.targets, given)
        arrays = [run.array(value, tensor.name) for value, tensor in zip(values, request.fetches, strict=True)]
    written = {name: value.const for name, value in changed_variables(run).items()}
    return [np.array(array.const)[()] for array in arrays], written
