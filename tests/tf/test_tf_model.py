"""What a `Model` does with names, feeds, variables and ops that it lacks, and what it saves."""

import pickle

import numpy as np
import pytest
from tf_cases import CASES, FLOAT, constant, function, node, placeholder, written

from loopgrad import GraphFileError, UnsupportedError, backends, ir, protos, tf
from loopgrad.tf.reading import find_model_file, read_model


@pytest.fixture
def scaled(tmp_path):
    nodes = [placeholder("x", None, 2), placeholder("n", dtype=np.int32), constant("two", 2.0)]
    nodes += [node("scale", "PlaceholderWithDefault", "two", dtype=FLOAT, shape=protos.Shape(()))]
    nodes += [node("y", "Mul", "x", "scale", T=FLOAT), node("z", "Mul", "y", "x", T=FLOAT)]
    return tf.load(written(tmp_path, *nodes))


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"x": np.ones(3)}, r"'x:0' expects float64 of shape \(None, 2\), and is fed an array of shape \(3,\)"),
        ({"x": [["a", "b"]]}, "'x:0' expects float64 .* fed text"),
        ({"x": [[1j, 2]]}, "'x:0' expects float64 .* fed complex128"),
        ({"x": [[1, 2], [3]]}, "'x:0' expects .* not an array"),
        ({"x": [[None, 1]]}, "'x:0' expects float64"),
        ({"n": 1.5}, "'n:0' expects int32 .* cannot hold"),
        ({"n": 2**40}, "'n:0' expects int32 .* cannot hold"),
        ({"x": [[1, 2]], "x:0": [[1, 2]]}, "'x:0' is fed twice"),
        ({"scales:0": 1}, "no tensor named 'scales:0'. Did you mean 'scale'"),
        ({}, r"'x:0' is needed, and is not fed. It expects float64 of shape \(None, 2\)"),
    ],
)
def test_a_wrong_feed_names_the_tensor_and_what_it_expects(scaled, feeds, message):
    with pytest.raises(GraphFileError, match=f"graph.pb: .*{message}"):
        scaled.run(["y:0"], feeds, "reference")


@pytest.mark.parametrize(
    ("name", "fetch", "cause"),
    [
        ("while_newton", "while/Merge:0", "inside the loop 'while/"),
        ("while_newton", "root:3", "no output 3"),
        ("cond_guarded_root", "cond/Log:0", "branch that was not taken"),
    ],
)
def test_a_fetch_with_no_value(name, fetch, cause):
    case = CASES[name]
    with pytest.raises(GraphFileError, match=cause):
        case.load().run([fetch], case.arrays(case.facts["runs"][0]["feeds"]), "reference")


def test_a_tensor_in_a_branch_that_is_taken_can_be_fetched():
    assert CASES["cond_guarded_root"].load().run("cond/Sqrt", {"x": 9.0}, "reference") == 3.0


def test_defaults_constants_and_results_can_be_fed(scaled, backend):
    x = np.asfortranarray([[1, 2], [3, 4]])
    assert scaled.run("y", {"x": x}, backend).tolist() == [[2, 4], [6, 8]]
    assert scaled.run("y", {"x": x, "scale": 3}, backend).tolist() == [[3, 6], [9, 12]]
    assert scaled.run("y", {"x": x, "two": 1}, backend).tolist() == x.tolist()
    assert scaled.run("z", {"x": x, "y": 10}, backend).tolist() == (10 * x).tolist()


def test_gradients_for_a_feed_a_constant_and_a_result_that_lies_between(scaled):
    x = np.array([[1.0, 2.0]])
    dx, dy, dtwo = scaled.gradients("z", ["x", "y", "two"], {"x": x}, "reference")
    assert (dx.tolist(), dy.tolist(), dtwo) == ((4 * x).tolist(), x.tolist(), 5.0)
    with pytest.raises(GraphFileError, match="'n:0' does not hold floating-point numbers"):
        scaled.gradients("z", ["n"], {"x": x, "n": 1}, "reference")


def test_gradients_for_the_results_of_a_branch_and_of_a_loop():
    [slope] = CASES["cond_nested"].load().gradients("y", "outer/block/cond/Merge", {"x": [3, 4], "flag": True})
    np.testing.assert_allclose(slope, [6 / 7, 8 / 7])
    assert CASES["while_newton"].load().gradients("root", "while/Exit", {"a": 2.0}, "reference") == [1.0]


def test_a_length_that_keeps_changing_stops_costing_a_compilation(scaled, monkeypatch):
    compiled, compile_ = [], backends.compile
    monkeypatch.setattr(backends, "compile", lambda *args: compiled.append(args) or compile_(*args))
    for rows in range(2, 12):
        assert scaled.run("z", {"x": np.ones((rows, 2))}, "reference").tolist() == [[2, 2]] * rows
    assert len(compiled) == 3


def test_a_loop_to_a_limit_is_lifted_with_a_count_and_static_shapes():
    case = CASES["lstm_frozen"]
    graph = case.load().trace(["y:0"])
    [loop] = [ir.Loop.of(op) for op in graph.body.walk() if op.primitive is ir.loop_op]
    assert loop.is_counted and not any(loop.varying)


def test_ops_that_cannot_run_are_all_named_and_only_if_needed(tmp_path):
    victim = tmp_path / "victim"
    both = function("both", ["x"], ["neg:y:0", "odd:out:0"], node("neg", "Neg", "x"), node("odd", "Oddity", "x"))
    nodes = [placeholder("x"), constant("path", np.array(bytes(victim), object))]
    nodes += [node("call", "PartitionedCall", "x", f=protos.Function("both")), node("python", "PyFunc", "call:1")]
    nodes += [node("write", "WriteFile", "path", "path"), node("y", "Add", "python", "x", "^write")]
    nodes += [node("print", "PrintV2", "path", output_stream=f"file://{victim}")]
    model = tf.load(written(tmp_path, *nodes, functions=[both]))
    assert model.run("call:0", {"x": 2.0}, "reference") == -2.0
    assert model.summary()["unsupported_ops"] == ["Oddity", "PyFunc", "WriteFile"]
    with pytest.raises(UnsupportedError, match=r"graph.pb: .*Oddity.*PyFunc.*WriteFile.*never run"):
        model.run("y", {"x": 2.0}, "reference")
    with pytest.raises(UnsupportedError, match="never lets a model touch files"), pytest.warns(tf.NotLiftedWarning):
        model.run("print", {}, "reference")
    assert not victim.exists()


def test_assertions_and_prints_keep_their_text(tmp_path, capsys, backend):
    nodes = [placeholder("x"), constant("zero", 0.0), constant("text", np.array(b"{x} is", object))]
    nodes += [node("ok", "Greater", "x", "zero"), node("check", "Assert", "ok", "text", "x")]
    nodes += [node("y", "Print", "x", "x", "^check", message="{seen} ")]
    model = tf.load(written(tmp_path, *nodes))
    assert model.run(["y", "check"], {"x": 2.0}, backend) == [2.0, None]
    assert capsys.readouterr().err == "{seen} 2.\n"
    with pytest.raises(tf.ModelError, match=r"check \(Assert\): assertion failed: \{x\} is -1"):
        model.run("y", {"x": -1.0}, backend)


def test_a_print_is_left_out_of_onnx(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    tf.load(written(tmp_path, placeholder("x"), node("y", "Print", "x", "x"))).save(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    assert session.run(["y:0"], {"x:0": np.array(2.0)}) == [2.0]


def test_a_fault_in_a_branch_is_raised_only_if_it_is_taken(tmp_path):
    nodes = [placeholder("x"), placeholder("p", dtype=bool), node("split", "Switch", "x", "p")]
    nodes += [node("wrong", "MatMul", "split:1", "split:1"), node("y", "Merge", "split:0", "wrong")]
    model = tf.load(written(tmp_path, *nodes))
    assert model.run("y", {"x": 2.0, "p": False}, "reference") == 2.0
    with pytest.raises(tf.ModelError, match=r"wrong \(MatMul\)"):
        model.run("y", {"x": 2.0, "p": True}, "reference")


def test_variables_need_values_and_keep_them_across_runs_and_saves(tmp_path, backend):
    nodes = [node("v", "VariableV2", dtype=FLOAT, shape=protos.Shape((2,))), constant("start", [1.0, 2.0])]
    nodes += [node("init", "Assign", "v", "start"), node("step", "AssignAdd", "v", "start")]
    model = tf.load(written(tmp_path, *nodes))
    with pytest.raises(GraphFileError, match="the variable 'v' has no value"):
        model.run("step", {}, backend)
    model.run("init", {}, backend)
    model.run("step", {}, backend)[:] = 0
    assert model.run("step", {}, backend).tolist() == [3, 6]
    for name in ("copy.pb", "copy.pbtxt", "copy.meta", "folder"):
        model.save(tmp_path / name)
        assert tf.load(tmp_path / name).run("step", {}, backend).tolist() == [4, 8]


def test_random_ops_draw_anew_in_each_run(tmp_path):
    model = tf.load(written(tmp_path, constant("n", np.int32([500])), node("u", "RandomUniform", "n", dtype=FLOAT)))
    first, second = (model.run("u", {}, "reference") for _ in range(2))
    assert 0.4 < first.mean() < 0.6 and not np.any(first == second)


@pytest.mark.parametrize(("name", "copy"), [("lstm_checkpoint", "copy.meta"), ("tf2_autograph", "copy")])
def test_saving_keeps_the_message_as_it_was(tmp_path, name, copy):
    CASES[name].load().save(tmp_path / copy)
    assert read_model(find_model_file(tmp_path / copy)) == read_model(find_model_file(CASES[name].model))
    CASES[name].assert_runs(tf.load(tmp_path / copy))


def test_saving_keeps_fields_that_the_schema_lacks(tmp_path):
    unknown = b"\xfa\x07\x05later"
    path = written(tmp_path, protos.NodeDef.FromString(constant("c", 1.0).SerializeToString() + unknown))
    tf.load(path).save(tmp_path / "copy.meta")
    assert unknown in (tmp_path / "copy.meta").read_bytes()


@pytest.mark.parametrize("name", ["greedy_decoder", "tf2_autograph"])
@pytest.mark.parametrize("copy", ["part.pbtxt", "part"])
def test_a_part_can_be_cut_out(tmp_path, name, copy):
    case = CASES[name]
    case.load().save(tmp_path / copy, fetches=list(case.facts["runs"][0]["fetches"]))
    part = tf.load(tmp_path / copy)
    assert len(part.graph.nodes) < len(case.load().graph.nodes)
    case.assert_runs(part)


def test_a_model_pickles_with_its_variables():
    CASES["tf2_autograph"].assert_runs(pickle.loads(pickle.dumps(CASES["tf2_autograph"].load())))


def test_a_signature_says_what_it_takes():
    signatures = CASES["tf2_autograph"].load().signatures
    with pytest.raises(GraphFileError, match="takes limit, x, and is given y"):
        signatures["serving_default"](y=1)
    with pytest.raises(KeyError, match="no signature 'other'; its signatures are 'serving_default'"):
        signatures["other"]
