"""Models that TensorFlow saved, against its own answers."""

import pytest
from tf_cases import CASES

from loopgrad import dataflow, protos, tf
from loopgrad.dataflow.lifting import NotLiftable
from loopgrad.tf import programs
from loopgrad.tf.reading import find_model_file, read_model

# Its stack holds the handles of TensorArrays, which the IR cannot carry round a loop.
NOT_LIFTED = ["nested_map_gradient_v1"]
LIFTED = [name for name in CASES if name not in NOT_LIFTED]
COMPILED = [
    "cond_in_while",
    "text_front_end",
    "greedy_decoder",
    "lstm_checkpoint",
    "ragged_arrays_v1",
    "stored_gradient",
    "tf2_tensor_list",
]

pytestmark = pytest.mark.filterwarnings("error::loopgrad.tf.NotLiftedWarning")


def having(fact):
    return [name for name in LIFTED if CASES[name].facts.get(fact)]


@pytest.mark.parametrize("name", LIFTED)
def test_it_lifts_and_gives_tensorflows_answers(name):
    CASES[name].assert_runs(CASES[name].load())


@pytest.mark.parametrize("name", COMPILED)
def test_native_code_gives_them_too(name):
    CASES[name].assert_runs(CASES[name].load(), "native")


@pytest.mark.parametrize("name", ["while_in_cond", "tensor_array_recurrence"])
def test_the_dataflow_backend_gives_them_too(name):
    CASES[name].assert_runs(CASES[name].load(), "dataflow")


@pytest.mark.parametrize("name", NOT_LIFTED)
def test_what_does_not_lift_runs_on_the_executor_with_a_warning(name):
    with pytest.warns(tf.NotLiftedWarning, match="op by op.*because .*list"):
        CASES[name].assert_runs(CASES[name].load())


@pytest.mark.parametrize("name", [name for name in LIFTED if "lstm" not in name and "gru" not in name])
def test_the_executor_gives_the_same_answers(name, monkeypatch):
    def refuse(*args):
        raise NotLiftable("the test says so")

    monkeypatch.setattr(programs.Runner, "_trace", refuse)
    with pytest.warns(tf.NotLiftedWarning):
        CASES[name].assert_runs(CASES[name].load())


@pytest.mark.parametrize("name", having("gradients"))
def test_gradients_are_tensorflows(name):
    case = CASES[name]
    model = case.load()
    for call in case.facts["gradients"]:
        slopes = model.gradients(call["of"], call["wrt"], case.arrays(call["feeds"]), backend="reference")
        case.assert_answers(slopes, call["expected"])


@pytest.mark.parametrize("name", ["greedy_decoder", "tf2_autograph"])
def test_a_signature_is_a_function_of_named_arrays(name):
    case = CASES[name]
    call = case.facts["signature"]
    results = case.load().signatures[call["name"]](**case.arrays(call["inputs"]))
    case.assert_answers([results[key] for key in call["outputs"]], call["outputs"].values())


@pytest.mark.parametrize("name", having("contexts"))
def test_contexts_give_back_what_the_file_stores(name):
    collections = read_model(find_model_file(CASES[name].model)).meta_graphs[0].collection_def
    stored = [protos.CondContextDef.FromString(data) for data in collections["cond_context"].bytes_list.value]
    stored += [protos.WhileContextDef.FromString(data) for data in collections["while_context"].bytes_list.value]
    assert [context.to_proto() for context in CASES[name].load().contexts] == stored


def test_xla_attributes_become_contexts_and_placements():
    pytest.importorskip("jax")
    model = CASES["xla_loop"].load()
    regions = [context for context in model.contexts if isinstance(context, dataflow.XLAControlFlowContext)]
    assert {context.name for context in regions} == {"cluster", "jit_scope_0"}
    loops = [op for op in model.trace(["scoped:0", "compiled:0"]).body.ops if op.regions]
    assert {op.placement.xla_scope for op in loops} == {"cluster", "jit_scope_0"}


@pytest.mark.parametrize(
    "name",
    [
        "beam_search_v1",
        "bigru_checkpoint",
        "ragged_arrays_v2",
        "stored_gradient",
        "tf2_keras_lstm",
        "integer_lookup",
        "jacobian_of_loop",
        "spectrogram_front_end",
        "suppression_per_image",
    ],
)
def test_one_onnx_file_gives_the_answers_for_every_shape(name, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    case, runs = CASES[name], CASES[name].facts["runs"]
    case.load().save(tmp_path / "model.onnx", fetches=list(runs[0]["fetches"]))
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    for run in runs:
        case.assert_answers(session.run(list(run["fetches"]), case.arrays(run["feeds"])), run["fetches"].values())


@pytest.mark.parametrize(
    ("name", "cause"), [("text_front_end", "holds strings"), ("ctc_beam_search", "this op, which calls Python")]
)
def test_what_onnx_cannot_hold_is_refused_before_a_file_is_written(name, cause, tmp_path):
    pytest.importorskip("onnx")
    with pytest.raises(tf.UnsupportedModelError, match=cause):
        CASES[name].load().save(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_bare_graph_finds_what_fills_its_tables(tmp_path):
    CASES["integer_lookup"].load().save(tmp_path / "model.pb")
    CASES["integer_lookup"].assert_runs(tf.load(tmp_path / "model.pb"))
