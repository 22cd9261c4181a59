"""Records one TensorFlow op as primitives."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from loopgrad import ir, protos
from loopgrad.backends import reference
from loopgrad.errors import LoopgradError
from loopgrad.ir import Value
from loopgrad.tf import strings
from loopgrad.tf.kernels import arrays, bfloat16
from loopgrad.tf.kernels.registry import KERNELS, KernelError, UnsupportedKernel, current_node, held_as
from loopgrad.tf.kernels.sizes import settled

_STRING = protos.DataType.of(object)


class _NotUnderstood(KernelError, UnsupportedKernel):
    """The file is faulty, or uses an op in a way that loopgrad does not expect."""


def apply(op: str, inputs: Sequence[Value], attrs: Mapping[str, Any] | None = None, name: str = "") -> list[Value]:
    """Record the op in the open region, and give all its outputs.

    `attrs` holds what `protos.from_attr` gives, and may leave out those that have their default. Errors carry `name`.
    With no region open, the inputs are constants and so are the outputs.
    """
    attrs = attrs or {}
    if ir.current_region() is None:
        return recorded_or_run(lambda: apply(op, inputs, attrs, name))
    with blaming_node(op, name):
        if op not in KERNELS:
            raise UnsupportedKernel("loopgrad does not have this op")
        if bfloat16.is_named(attrs, "T", "dtype", "type") and op.startswith(("Stateless", "Bitcast", "NextAfter")):
            raise UnsupportedKernel("loopgrad holds bfloat16 in float32, so it cannot work on its bits")
        if op == "AsString" and attrs.get("T") == protos.DataType.of(strings.IDS):
            raise UnsupportedKernel("loopgrad does not format uint64. Cast it to int64")
        is_join = op in ("Add", "AddV2") and attrs.get("T") == _STRING
        kernel = KERNELS["StringJoin" if is_join else op]
        inputs = arrays.together(*inputs) if is_join else inputs
        outcome = kernel.function(*inputs, **{key: _plain(attrs[key]) for key in kernel.attributes if key in attrs})
        results = [outcome] if isinstance(outcome, Value) else outcome
        return bfloat16.rounded_results(op, attrs, inputs, list(map(settled, results)))


def recorded_or_run(record: Callable[[], Sequence[Value]]) -> list[Value]:
    """With no region open, even the loops that a function records are run at once."""
    if ir.current_region() is not None:
        return list(record())
    return [ir.constant(result) for result in reference.compile(ir.trace_graph(record, []))()]


@contextmanager
def blaming_node(op: str, name: str) -> Iterator[None]:
    """Name the node in the errors that arise inside, and in the checks that are recorded there."""
    node = f"{name} ({op})" if name else op
    token = current_node.set(node)
    try:
        yield
    except (UnsupportedKernel, KernelError) as error:
        is_named = op.endswith("PartitionedCall") or str(error).startswith(node)
        raise (error if is_named else type(error)(f"{node}: {error}")) from None
    except LoopgradError:
        raise
    except (TypeError, ValueError, LookupError, ArithmeticError, AttributeError) as error:
        # A file can hold any inputs and attributes, and the primitives' type rules reject most of the wrong ones.
        raise _NotUnderstood(
            f"{node}: loopgrad cannot run it with these inputs and attributes ({error}). "
            "If TensorFlow can, the gap is loopgrad's"
        ) from error
    finally:
        current_node.reset(token)


def _plain(attribute: Any) -> Any:
    if isinstance(attribute, list):
        return list(map(_plain, attribute))
    return held_as(attribute) if isinstance(attribute, protos.DataType) else attribute
