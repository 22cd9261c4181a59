"""The models that TensorFlow saved under `corpus/`, with its own answers, and a way to write small ones by hand."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from corpora import CORPUS, assert_same

from loopgrad import protos, tf


class Case:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.facts = json.loads((folder / "case.json").read_text())
        self.model = folder / self.facts["model"]
        self.checkpoint = self.facts["checkpoint"] and folder / self.facts["checkpoint"]

    def load(self) -> tf.Model:
        return tf.load(self.model, self.checkpoint)

    def arrays(self, keys: Mapping[str, str]) -> dict[str, np.ndarray]:
        with np.load(self.folder / "data.npz") as data:
            return {name: data[key] for name, key in keys.items()}

    def assert_answers(self, results: Iterable[np.ndarray], keys: Iterable[str]) -> None:
        for actual, expected in zip(results, self.arrays(dict(enumerate(keys))).values(), strict=True):
            assert_same(actual, expected, 2e-4 if expected.dtype == np.float32 else 1e-8)

    def assert_runs(self, model: tf.Model, backend: str = "reference") -> None:
        for run in self.facts["runs"]:
            results = model.run(list(run["fetches"]), self.arrays(run["feeds"]), backend)
            self.assert_answers(results, run["fetches"].values())


CASES = {path.parent.name: Case(path.parent) for path in sorted(CORPUS.glob("tf-*/*/case.json"))}
FLOAT = np.dtype(np.float64)


def node(name: str, op: str, *inputs: str, **attrs: Any) -> protos.Message:
    made = protos.NodeDef(name=name, op=op, input=inputs)
    for key, value in attrs.items():
        protos.set_attr(made.attr[key], value)
    return made


def placeholder(name: str, *shape: int | None, dtype: Any = FLOAT) -> protos.Message:
    return node(name, "Placeholder", dtype=np.dtype(dtype), shape=protos.Shape(shape))


def constant(name: str, value: Any, *controls: str) -> protos.Message:
    array = np.asarray(value)
    return node(name, "Const", *controls, value=array, dtype=array.dtype)


def function(name: str, arguments: list[str], results: list[str], *nodes: protos.Message) -> protos.Message:
    made = protos.FunctionDef(node_def=nodes, ret={f"result{k}": result for k, result in enumerate(results)})
    made.signature.name = name
    for argument in arguments:
        made.signature.input_arg.add(name=argument)
    for k in range(len(results)):
        made.signature.output_arg.add(name=f"result{k}")
    return made


def written(folder: Path, *nodes: protos.Message, functions: Iterable[protos.Message] = ()) -> Path:
    path = folder / "graph.pb"
    path.write_bytes(protos.GraphDef(node=nodes, library={"function": functions}).SerializeToString())
    return path
