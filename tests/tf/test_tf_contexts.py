"""The contexts of loaded graphs: recovered, edited, differentiated through and saved."""

import numpy as np
import pytest
from nested_control_flow import FEEDS, assert_answers, built
from tf_cases import CASES, constant, node, placeholder, written

import loopgrad as lg
from loopgrad import dataflow, tf
from loopgrad.dataflow import DataflowError, WhileContext, XLAControlFlowContext


def outline(contexts):
    """The tree, whatever its names and its order."""
    gating = (each for each in contexts if not isinstance(each, XLAControlFlowContext))
    return sorted((getattr(each, "branch", -1), outline(each.nested_contexts)) for each in gating)


def first_gradient(case):
    call = case.facts["gradients"][0]
    return call, case.arrays(call["feeds"])


@pytest.mark.parametrize("name", ["while_nested", "cond_in_while", "while_in_cond", "cond_nested", "lstm_checkpoint"])
def test_a_bare_graph_gets_the_contexts_that_tensorflow_stored(name, tmp_path):
    stored = CASES[name].load()
    stored.save(tmp_path / "bare.pb")
    bare = tf.load(tmp_path / "bare.pb")
    assert {each.provenance for each in stored.contexts} == {"stored"}
    assert {each.provenance for each in bare.contexts} == {"recovered"}
    assert outline(bare.contexts) == outline(stored.contexts)

    def loops(model):
        return {name: each.context and each.context.while_context() for name, each in model.graph.nodes.items()}

    assert repr(loops(bare)) == repr(loops(stored))


def test_functional_loops_and_branches_nest_as_the_lowered_ones_do():
    lowered, functional = (CASES[f"nested_loop_gradient_v{version}"].load() for version in (1, 2))
    assert outline(lowered.contexts)[-1] in outline(functional.contexts)


def test_a_stored_gradient_finds_its_forward_loop():
    model = CASES["stored_gradient"].load()
    [state] = [each.gradient_loop_state for each in model.graph.contexts if each.gradient_loop_state]
    pushes = [each for each in model.graph.nodes.values() if each.op == "StackPushV2"]
    assert state.forward_context is model.contexts[0] and len(state.stacks) == len(pushes) > 0


@pytest.mark.parametrize(
    "name",
    [
        "stripped_nest",
        "while_options",
        "xla_loop",
        "greedy_decoder",
        "bigru_checkpoint",
        "tf2_autograph",
        "switch_case_v2",
    ],
)
def test_an_added_gradient_is_tensorflows_also_after_saving(name, tmp_path):
    case = CASES[name]
    model, (call, feeds) = case.load(), first_gradient(case)
    slopes = dataflow.gradients(model.graph.tensor(call["of"]), [model.graph.tensor(each) for each in call["wrt"]])
    names = [slope.name for slope in slopes]
    case.assert_answers(model.run(names, feeds, "reference"), call["expected"])
    model.save(tmp_path / "copy")
    case.assert_answers(tf.load(tmp_path / "copy").run(names, feeds, "reference"), call["expected"])


@pytest.mark.parametrize("file", ["copy.meta", "copy.pb", "copy"])
@pytest.mark.parametrize("name", ["while_nested", "tf2_autograph"])
def test_a_loops_settings_are_run_and_saved(name, file, tmp_path):
    case = CASES[name]
    model, (call, feeds) = case.load(), first_gradient(case)
    assert np.any(model.gradients(call["of"], call["wrt"][:1], feeds, "reference"))
    [loop] = [each for each in model.contexts if isinstance(each, WhileContext)]
    loop.parallel_iterations, loop.swap_memory, loop.back_prop = 7, True, False
    model.save(tmp_path / file)
    for each in (model, tf.load(tmp_path / file)):
        [loop] = [each for each in each.contexts if isinstance(each, WhileContext)]
        assert (loop.parallel_iterations, loop.swap_memory, loop.back_prop) == (7, True, False)
        assert not np.any(each.gradients(call["of"], call["wrt"][:1], feeds, "reference"))


def doubling(x):
    while x < 100.0:
        x = 2.0 * x
    return x


@pytest.mark.parametrize("file", ["copy.meta", "copy.pb"])
def test_a_loaded_loop_can_be_given_a_bound_and_lose_it(file, tmp_path):
    lg.tf.export(doubling, (1.0,), tmp_path / file)
    for bound, expected in ((3, 8.0), (5, 32.0), (None, 128.0)):
        model = tf.load(tmp_path / file)
        model.contexts[0].maximum_iterations = bound
        model.save(tmp_path / file)
        for each in (model, tf.load(tmp_path / file)):
            assert each.run("output_0:0", {"x:0": 1.0}, "reference") == expected


def test_edits_to_nodes_are_run_and_saved(tmp_path):
    model = tf.load(
        written(tmp_path, placeholder("x"), constant("c", 2.0), node("y", "Mul", "x", "c", T=np.dtype(float)))
    )
    graph, y = model.graph, model.graph.node("y")
    edits = [
        (lambda: None, 6.0),
        (lambda: graph.node("c").attrs.update(value=5.0), 15.0),
        (lambda: setattr(y, "op", "Sub"), -2.0),
        (y.inputs.reverse, 2.0),
        (lambda: y.inputs.__setitem__(1, graph.apply(np.square, graph.tensor("x"))), -4.0),
    ]
    for edit, expected in edits:
        edit()
        model.save(tmp_path / "copy.pbtxt")
        for each in (model, tf.load(tmp_path / "copy.pbtxt")):
            assert each.run("y:0", {"x:0": 3.0}, "reference") == expected


def test_a_node_that_is_still_read_cannot_be_left_out(tmp_path):
    model = tf.load(written(tmp_path, constant("c", 2.0), node("y", "Neg", "c")))
    del model.graph.nodes["c"]
    with pytest.raises(tf.ModelError, match="'y' reads 'c', which is not in the graph"):
        model.save(tmp_path / "copy.pb")
    assert not (tmp_path / "copy.pb").exists()


@pytest.mark.parametrize(("seed", "file"), [(0, "built.pb"), (1, "built.meta"), (2, "built")])
def test_a_graph_that_was_built_by_hand_is_saved_with_its_gradient(seed, file, tmp_path):
    graph = built(seed)
    graph.outputs += dataflow.gradients(graph.outputs[0], graph.inputs[:2])
    tf.save(graph, tmp_path / file)
    model = tf.load(tmp_path / file)
    for feeds in FEEDS:
        assert_answers(model.run([each.name for each in graph.outputs], feeds, "reference"), seed, feeds)


def test_a_graph_is_not_saved_without_the_types_of_its_inputs(tmp_path):
    graph = dataflow.Graph()
    graph.apply(np.sin, graph.placeholder("x"))
    with pytest.raises(DataflowError, match="'x' needs a dtype and a rank"):
        tf.save(graph, tmp_path / "built.pb")
    assert not list(tmp_path.iterdir())


def test_an_xla_scope_survives_export_and_loading(tmp_path):
    def scoped(x):
        with lg.xla_scope():
            x = doubling(x)
        return np.sin(x)

    lg.tf.export(scoped, (1.0,), tmp_path / "scoped.meta")
    model = tf.load(tmp_path / "scoped.meta")
    assert any(isinstance(each, XLAControlFlowContext) for each in model.contexts)
    on_xla = {each.op for each in model.graph.nodes.values() if each.runs_on_xla}
    assert "LoopCond" in on_xla and "Sin" not in on_xla
    assert model.run("output_0:0", {"x:0": 1.0}, "reference") == np.sin(128.0)
