"""TensorFlow runs and differentiates the graphs whose contexts we built or recovered."""

import runpy

import numpy as np
import pytest
from corpora import CORPUS
from nested_control_flow import FEEDS, assert_answers, built, in_tensorflow
from tf_cases import CASES

from loopgrad import dataflow, tf


@pytest.fixture
def v1():
    module = pytest.importorskip("tensorflow").compat.v1
    module.disable_control_flow_v2()
    yield module
    module.enable_control_flow_v2()


def assert_tensorflow_answers(v1, path, seed, slopes=None):
    """With no `slopes` to fetch, TensorFlow adds its own."""
    with v1.Graph().as_default() as graph, v1.Session() as session:
        v1.train.import_meta_graph(str(path))
        y, *sources = map(graph.get_tensor_by_name, ["y:0", "x:0", "w:0"])
        slopes = [each.name for each in slopes] if slopes else v1.gradients(y, sources, unconnected_gradients="zero")
        for feeds in FEEDS:
            assert_answers(session.run([y, *slopes], {f"{name}:0": x for name, x in feeds.items()}), seed, feeds)


def loaded(v1, seed, form, folder):
    if form == "functional":
        v1.enable_control_flow_v2()
    with v1.Graph().as_default() as graph:
        y = in_tensorflow(seed, v1)
        if form == "with a gradient":
            v1.gradients(y, graph.get_tensor_by_name("x:0"))
        message = v1.train.export_meta_graph() if form == "stored" else graph.as_graph_def()
    if form == "pruned":
        message = v1.graph_util.extract_sub_graph(message, ["y", *FEEDS[0]])
    (folder / "model").write_bytes(message.SerializeToString())
    return tf.load(folder / "model")


@pytest.mark.parametrize(("seed", "form"), [(1, "bare"), (2, "pruned"), (3, "pruned"), (4, "with a gradient")])
def test_tensorflow_differentiates_recovered_loops(v1, seed, form, tmp_path):
    loaded(v1, seed, form, tmp_path).save(tmp_path / "copy.meta")
    assert_tensorflow_answers(v1, tmp_path / "copy.meta", seed)


@pytest.mark.parametrize("name", ["lstm_frozen", "tf2_frozen_lowered"])
def test_tensorflow_differentiates_a_frozen_model(v1, name, tmp_path):
    case = CASES[name]
    case.load().save(tmp_path / "copy.meta")
    call = case.facts["gradients"][0]
    with v1.Graph().as_default() as graph, v1.Session() as session:
        v1.train.import_meta_graph(str(tmp_path / "copy.meta"))
        [slope] = v1.gradients(*map(graph.get_tensor_by_name, [call["of"], *call["wrt"]]))
        case.assert_answers(session.run([slope], case.arrays(call["feeds"])), call["expected"])


def test_tensorflow_differentiates_a_part(v1, tmp_path):
    loaded(v1, 5, "stored", tmp_path).save(tmp_path / "part.meta", fetches=["y:0"], inputs=list(FEEDS[0]))
    assert_tensorflow_answers(v1, tmp_path / "part.meta", 5)


@pytest.mark.parametrize(("seed", "form"), [(1, "functional"), (2, "stored"), (3, "pruned"), (8, "with a gradient")])
def test_tensorflow_runs_our_gradient_of_its_graph(v1, seed, form, tmp_path):
    model = loaded(v1, seed, form, tmp_path)
    y, *sources = map(model.graph.tensor, "yxw")
    slopes = dataflow.gradients(y, sources)
    model.save(tmp_path / "copy.meta")
    assert_tensorflow_answers(v1, tmp_path / "copy.meta", seed, slopes)


@pytest.mark.parametrize("seed", [0, 1])
def test_tensorflow_differentiates_a_graph_that_was_built_by_hand(v1, seed, tmp_path):
    graph = built(seed)
    tf.save(graph, tmp_path / "built.meta")
    assert_tensorflow_answers(v1, tmp_path / "built.meta", seed)
    slopes = dataflow.gradients(graph.outputs, graph.inputs[:2])
    tf.save(graph, tmp_path / "built.meta")
    assert_tensorflow_answers(v1, tmp_path / "built.meta", seed, slopes)


def test_a_gradient_reads_a_tensor_array_that_another_loop_filled(v1, tmp_path):
    with v1.Graph().as_default() as graph:
        x, w = (v1.placeholder(np.float64, [3], name) for name in "xw")
        empty = v1.TensorArray(np.float64, 3, element_shape=())
        _, sines = v1.while_loop(lambda i, _: i < 3, lambda i, a: (i + 1, a.write(i, v1.sin(x[i]))), (0, empty))
        v1.identity(v1.map_fn(lambda i: sines.read(i) * w[i] ** 2, v1.range(3), np.float64), "y")
    (tmp_path / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    model, values = tf.load(tmp_path / "model.pb"), np.array([1.0, 2.0, 3.0])
    [slope] = dataflow.gradients(model.graph.tensor("y"), model.graph.tensor("w"))
    np.testing.assert_allclose(model.run(slope.name, {"x": values, "w": values}), 2 * values * np.sin(values))


def test_tensorflow_restores_the_fine_tuned_checkpoint(v1, tmp_path):
    example = runpy.run_path(CORPUS.parent / "examples/fine_tune_checkpoint.py")
    feeds, before, after = example["fine_tune"](tmp_path / "tuned.meta", rounds=50)
    assert after < before / 5
    assert example["loss_in_tensorflow"](tmp_path / "tuned.meta", feeds) == pytest.approx(after, rel=1e-3)
