"""`load`, and the `Model` that it gives."""

from __future__ import annotations

import gc
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from loopgrad import backends, ir, protos
from loopgrad.dataflow import ControlFlowContext, Node, Tensor
from loopgrad.files import PathLike
from loopgrad.notebook import drawn_in_notebooks
from loopgrad.tf import graphs, messages, saving
from loopgrad.tf.checkpoints import Checkpoint, find_prefix
from loopgrad.tf.endpoints import Endpoints
from loopgrad.tf.errors import naming
from loopgrad.tf.feeds import forget_legacy_scalars
from loopgrad.tf.interpreter import MissingOps
from loopgrad.tf.programs import Differentiator, Runner
from loopgrad.tf.reading import find_model_file, read_model
from loopgrad.tf.signatures import Signature, read_signatures
from loopgrad.tf.tracing import Outcome, Request, Source
from loopgrad.tf.validation import check_size
from loopgrad.tf.weights import Variables, Weights, has_variables
from loopgrad.tf.writing import MODEL_FILES, has_collections

Feeds = Mapping[str, Any]
_FIRST_WITH_SCALAR_SHAPES = 22


def load(path: PathLike, checkpoint: PathLike | None = None) -> Model:
    """Open a GraphDef, a MetaGraphDef or a SavedModel. Nothing in it is run.

    `checkpoint` is a checkpoint's prefix. A SavedModel has its own, and one that lies beside a file under its name is
    found too.
    """
    file = find_model_file(Path(path))
    saved = read_model(file)
    return Model(file, saved, _open_checkpoint(file, checkpoint, saved))


@drawn_in_notebooks
class Model:
    """A TensorFlow graph and its variables, which keep their values from one run to the next as in a session.

    Tensors go by TensorFlow's names, such as "x:0". A node's name stands for its first output.
    """

    def __init__(self, file: Path, saved: protos.Message, checkpoint: Checkpoint) -> None:
        self.path, self._saved = file, saved
        meta = saved.meta_graphs[0]
        with naming(file), _collector_paused():
            check_size(meta.graph_def)
            self.graph = graphs.from_meta_graph(meta, str(file))
            if 0 < meta.graph_def.versions.producer < _FIRST_WITH_SCALAR_SHAPES:
                forget_legacy_scalars([node for node in self.graph.nodes.values() if node.op == "Placeholder"])
            self._source = Source(self.graph, Weights(self.graph, self.graph.library, meta, checkpoint), file.parent)
            self.signatures: Mapping[str, Signature] = read_signatures(meta, self.run, self._source)
        self._endpoints = Endpoints(self.graph, self.signatures)
        self._runners: dict[Any, Runner] = {}
        self._loaded_revision = self._compiled_revision = self.graph.revision

    @property
    def contexts(self) -> list[ControlFlowContext]:
        """Those with no outer one: stored, recovered from the edges, or standing for a `While` or an `If`."""
        return messages.listed_contexts(self.graph)

    @property
    def inputs(self) -> list[str]:
        """The placeholders that the outputs depend on."""
        with naming(self.path):
            return self._endpoints.inputs()

    @property
    def outputs(self) -> list[str]:
        """Those of the serving signature, or else the results that nothing in the graph reads."""
        with naming(self.path):
            return self._endpoints.outputs()

    @property
    def variables(self) -> MutableMapping[str, np.ndarray]:
        """What the variables hold now, by name. Those with no value are left out, until one is assigned."""
        self._follow_edits()
        return Variables(self._source.weights, self._store, self.path)

    def run(self, fetches: str | Sequence[str], feeds: Feeds | None = None, backend: str = "native") -> Any:
        """The values of the fetches, as a list, or one array for one name. A node with no outputs gives None.

        The first call for some names and shapes compiles what they need.
        """
        backends.require_known(backend)
        self._follow_edits()
        with naming(self.path):
            fed, arrays = self._endpoints.feeds(feeds or {})
            wanted = [self._endpoints.fetch(name) for name in _listed(fetches)]
            results, written = self._compute(_request(wanted, fed), arrays, backend)
        self._store(written)
        values = iter(results)
        outputs = [np.asarray(next(values)) if isinstance(each, Tensor) else None for each in wanted]
        return outputs[0] if isinstance(fetches, str) else outputs

    def gradients(
        self, of: str | Sequence[str], wrt: str | Sequence[str], feeds: Feeds | None = None, backend: str = "native"
    ) -> list[np.ndarray]:
        """The gradients of the sum of `of`. `wrt` may name feeds, variables, or results outside a loop."""
        backends.require_known(backend)
        self._follow_edits()
        with naming(self.path):
            fed, arrays = self._endpoints.feeds(feeds or {})
            request = Request(tuple(map(self._endpoints.tensor, _listed(of))), (), fed)
            key = (request, backend, tuple(map(self._endpoints.tensor, _listed(wrt))))
            runner = self._runners.get(key)
            if not isinstance(runner, Differentiator):
                runner = self._runners[key] = Differentiator(self._source, *key)
            between = Request(tuple(runner.nudged), (), fed)
            nudged = self._compute(between, arrays, backend)[0] if runner.nudged else []
            with self._naming_missing_ops(request):
                slopes, _ = runner([*arrays, *map(np.zeros_like, nudged)])
        return [np.asarray(slope) for slope in slopes]

    def trace(self, fetches: Sequence[str] | None = None, inputs: Sequence[str] | Feeds | None = None) -> ir.Graph:
        """The IR from `inputs` to `fetches`, with the variables as constants. Both default to the model's own.

        `inputs` may map names to example arrays, which give the ranks that the file does not.
        """
        with naming(self.path):
            request, input_types = self._endpoints.function(fetches, inputs)
            with self._naming_missing_ops(request):
                return saving.frozen(self._source, request, input_types)

    def save(
        self, path: PathLike, *, fetches: Sequence[str] | None = None, inputs: Sequence[str] | Feeds | None = None
    ) -> None:
        """Write .pb, .pbtxt, .meta or .onnx, or with no suffix a SavedModel folder.

        TensorFlow's forms keep all that was loaded and edited, unless `fetches` or `inputs` cut a part out, and the
        variables go into a checkpoint beside the file. For ONNX the two are as in `trace`.
        """
        path = Path(path)
        with naming(self.path):
            if path.suffix == ".onnx":
                names = fetches or self._endpoints.outputs()
                saving.write_onnx(path, self.trace(names, inputs), [self._endpoints.tensor(x).name for x in names])
            elif fetches is None and inputs is None:
                saving.write_whole(path, self._message(has_collections(path)), self._source, self.path)
            else:
                saving.write_part(path, self._source, self._endpoints.request(fetches, inputs or ()), self.path)

    def summary(self) -> dict[str, Any]:
        """The inputs, outputs, signatures, variables, unsupported ops and tree of loops and branches, as plain data."""
        from loopgrad.tf.summary import summarise

        with naming(self.path):
            return summarise(self._source, self._endpoints, self.signatures)

    def __reduce__(self) -> tuple[Any, ...]:
        """It pickles as its message and its variables, since a graph's nodes would take deep recursion."""
        return _restored, (self.path, self._message(True).SerializeToString(), self._source.weights.checkpoint())

    def __repr__(self) -> str:
        return f"<Model {self.path}: {len(self.graph.nodes):,} nodes>"

    def _message(self, with_contexts: bool) -> protos.Message:
        return saving.edited(self._saved, self._source, self.graph.revision != self._loaded_revision, with_contexts)

    def _follow_edits(self) -> None:
        """Forget all that was worked out from the graph, if it has been changed."""
        if self._compiled_revision != self.graph.revision:
            self._compiled_revision = self.graph.revision
            self._endpoints = Endpoints(self.graph, self.signatures)
            self._runners.clear()
            self._source.weights.add_variables(self.graph)

    def _compute(self, request: Request, feeds: Sequence[np.ndarray], backend: str) -> Outcome:
        runner = self._runners.get((request, backend))
        if runner is None:
            runner = self._runners[request, backend] = Runner(self._source, request, backend)
        with self._naming_missing_ops(request):
            return runner(feeds)

    def _store(self, written: Mapping[str, np.ndarray]) -> None:
        values = self._source.weights.values
        if any(name not in values or values[name].shape != value.shape for name, value in written.items()):
            self._runners.clear()  # Their programs were made for the variables as they were.
        self._source.weights.update(written)

    @contextmanager
    def _naming_missing_ops(self, request: Request) -> Iterator[None]:
        try:
            yield
        except MissingOps:
            raise self._source.missing_ops_error(request) from None


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Loading makes no garbage, and searching a large graph for some again and again would take most of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _restored(file: Path, data: bytes, checkpoint: Checkpoint) -> Model:
    return Model(file, protos.SavedModel.FromString(data), checkpoint)


def _listed(names: str | Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def _request(wanted: Sequence[Tensor | Node], fed: tuple[Tensor, ...]) -> Request:
    fetches = tuple([each for each in wanted if isinstance(each, Tensor)])
    return Request(fetches, tuple([each for each in wanted if isinstance(each, Node)]), fed)


def _open_checkpoint(file: Path, given: PathLike | None, saved: protos.Message) -> Checkpoint:
    if given is not None:
        return Checkpoint.open(find_prefix(given))
    prefix = saving.checkpoint_prefix(file)
    is_expected = file.name in MODEL_FILES and has_variables(saved)
    return Checkpoint.open(prefix) if is_expected or Path(f"{prefix}.index").exists() else Checkpoint()
