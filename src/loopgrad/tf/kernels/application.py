"""Records one TensorFlow op as primitives."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from loopgrad import ir, protos
from loopgrad.backends import reference
from loopgrad.errors import LoopgradError
from loopgrad.ir import Value
from loopgrad.tf.kernels.registry import KERNELS, KernelError, UnsupportedKernel, current_node
from loopgrad.tf.kernels.sizes import settled


def apply(op: str, inputs: Sequence[Value], attrs: Mapping[str, Any] | None = None, name: str = "") -> list[Value]:
    """Record the op in the open region, and give all its outputs.

    `attrs` holds what `protos.from_attr` gives, and may leave out those that have their default. Errors carry `name`.
    With no region open, the inputs are constants and so are the outputs.
    """
    attrs = attrs or {}
    if ir.current_region() is None:
        graph = ir.trace_graph(lambda: apply(op, inputs, attrs, name), [])
        return [ir.constant(result) for result in reference.compile(graph)()]
    with blaming_node(op, name):
        if op not in KERNELS:
            raise UnsupportedKernel("loopgrad does not have this op")
        kernel = KERNELS[op]
        outcome = kernel.function(*inputs, **{key: _plain(attrs[key]) for key in kernel.attributes if key in attrs})
        return [settled(x) for x in ([outcome] if isinstance(outcome, Value) else outcome)]


@contextmanager
def blaming_node(op: str, name: str) -> Iterator[None]:
    """Name the node in the errors that arise inside, and in the checks that are recorded there."""
    node = f"{name} ({op})" if name else op
    token = current_node.set(node)
    try:
        yield
    except UnsupportedKernel as error:
        raise UnsupportedKernel(f"{node}: {error}") from None
    except KernelError as error:
        raise KernelError(f"{node}: {error}") from None
    except LoopgradError:
        raise
    except (TypeError, ValueError, LookupError, ArithmeticError, AttributeError) as error:
        # A file can hold any inputs and attributes, and the primitives' type rules reject most of the wrong ones.
        raise KernelError(f"{node}: its inputs or attributes are not valid: {error}") from error
    finally:
        current_node.reset(token)


def _plain(attribute: Any) -> Any:
    if not isinstance(attribute, protos.DataType):
        return attribute
    if not attribute.has_numpy or attribute.numpy.kind == "O":
        raise UnsupportedKernel(f"loopgrad does not compute with {attribute.name}")
    return attribute.numpy
