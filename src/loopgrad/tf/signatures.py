"""A SavedModel's signatures, as functions of named arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from loopgrad import protos
from loopgrad.tf.errors import ModelError
from loopgrad.tf.tracing import Source
from loopgrad.tf.weights import UnknownName

DEFAULT_SIGNATURE = "serving_default"


@dataclass(frozen=True)
class Signature:
    """Call it with its inputs by keyword. `inputs` and `outputs` give the tensor behind each name."""

    name: str
    inputs: dict[str, str]
    outputs: dict[str, str]
    _defaults: Mapping[str, protos.Message] = field(repr=False)
    _run: Callable[..., Any] = field(repr=False)
    source: Source = field(repr=False)

    def __call__(self, /, *args: Any, **named: Any) -> dict[str, np.ndarray]:
        return dict(zip(self.outputs, self._run(list(self.outputs.values()), self.feeds(args, named)), strict=True))

    def feeds(self, args: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
        """A call's arguments and the defaults, by the names of their tensors."""
        if len(args) == 1 and len(self.inputs) == 1 and not named:
            named, args = dict.fromkeys(self.inputs, args[0]), ()
        defaults = {key: protos.from_tensor_proto(proto) for key, proto in self._defaults.items() if key not in named}
        if args or (named | defaults).keys() != self.inputs.keys():
            given = ", ".join([*named, *["an input by position"] * len(args)]) or "none"
            expected = ", ".join(self.inputs) or "no inputs"
            file = self.source.graph.name
            raise ModelError(f"{file}: the signature {self.name!r} takes {expected}, and is given {given}")
        return {self.inputs[key]: value for key, value in sorted((named | defaults).items())}


class _Signatures(dict[str, Signature]):
    file: object

    def __missing__(self, name: str) -> Signature:
        known = f"its signatures are {', '.join(map(repr, self))}" if self else "it has none, so use `run`"
        raise UnknownName(f"{self.file}: it has no signature {name!r}; {known}")


def read_signatures(meta: protos.Message, run: Callable[..., Any], source: Source) -> Mapping[str, Signature]:
    """Those whose names begin with two underscores are TensorFlow's own, for initialising."""
    signatures = _Signatures(
        (name, Signature(name, _tensors(each.inputs), _tensors(each.outputs), each.defaults, run, source))
        for name, each in sorted(meta.signature_def.items())
        if not name.startswith("__")
    )
    signatures.file = source.graph.name
    return signatures


def _tensors(infos: Mapping[str, protos.Message]) -> dict[str, str]:
    """A sparse or composite tensor goes by its parts."""
    names: dict[str, str] = {}
    for key, info in sorted(infos.items()):
        parts = {field.name.removesuffix("_tensor_name"): name for field, name in info.coo_sparse.ListFields()}
        parts |= {str(number): part.name for number, part in enumerate(info.composite_tensor.components)}
        names |= {f"{key}_{part}": name for part, name in parts.items()} or {key: info.name}
    return names
