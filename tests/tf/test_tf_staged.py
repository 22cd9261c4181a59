"""A model's signatures inside compiled functions, and its variables as a mapping."""

import numpy as np
import pytest
from tf_cases import CASES, constant, node, placeholder, written

import loopgrad as lg
from loopgrad import tf


def test_a_signature_differentiates_inside_grad():
    case = CASES["tf2_keras_lstm"]
    model = case.load()
    slope = lg.grad(lambda x: model.signatures["serving_default"](x=x)["p"].sum(), backend="reference")
    for call in case.facts["gradients"]:  # Their lengths differ, so the later ones are staged with free axes.
        case.assert_answers([slope(*case.arrays(call["feeds"]).values())], call["expected"])


def test_a_signature_runs_in_a_loop_on_converted_numbers(backend):
    case = CASES["tf2_autograph"]
    serve, x = case.load().signatures["serving_default"], case.arrays(case.facts["signature"]["inputs"])["x"]

    def descend(x, rounds):
        steps = 0
        for k in range(rounds):
            result = serve(x=x, limit=k + 1)
            x, steps = result["point"], steps + int(result["steps"])
        return x, steps

    point, steps = lg.jit(descend, backend=backend)(x, 3)
    assert steps == descend(x, 3)[1]
    np.testing.assert_allclose(point, descend(x, 3)[0])


def test_compiled_code_sees_assignments_and_edits_and_makes_its_own(tmp_path):
    model, x = CASES["tape_in_function"].load(), np.ones((2, 2))
    serve = model.signatures["serving_default"]
    compiled = lg.jit(lambda x: serve(x=x), backend="reference")
    [w] = [name for name, value in model.variables.items() if value.ndim == 2]
    [calls] = model.variables.keys() - {w}
    first = int(model.variables[calls])
    for turn in range(3):
        model.variables[w] = model.variables[w] * 0.5
        inside, outside = compiled(x), serve(x=x)
        np.testing.assert_allclose(inside["dw"], outside["dw"])
        assert (inside["calls"], outside["calls"]) == (first + 2 * turn + 1, first + 2 * turn + 2)
    compiled(x)
    model.save(tmp_path / "again")
    assert tf.load(tmp_path / "again").variables[calls] == first + 7


def served(folder, *nodes):
    tf.load(written(folder, *nodes)).save(folder / "served", fetches=["y:0"])
    model = tf.load(folder / "served")
    return model, model.signatures["serving_default"]


def test_an_edit_to_the_graph_compiles_the_function_again(tmp_path):
    model, serve = served(tmp_path, placeholder("x"), constant("c", 1.0), node("y", "Mul", "x", "c"))
    compiled = lg.jit(lambda x: serve(x=x)["y"], backend="reference")
    for factor in (2.0, 3.0, 4.0):
        model.graph.node("c").attrs["value"] = factor
        assert compiled(5.0) == 5.0 * factor


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda serve, x: serve(z=x), "takes x, and is given z"),
        (lambda serve, x: serve(x=x[0]), r"expects int32 of shape \(2,\), and is fed int64 of shape \(\)"),
        (lambda serve, x: serve(x=x[:1]), r"expects int32 of shape \(2,\), and is fed int64 of shape \(1,\)"),
        (lambda serve, x: serve(x=x << 40), "int64 values that int32 cannot hold"),
    ],
)
def test_wrong_inputs_are_the_same_error_inside(tmp_path, call, message):
    _, serve = served(tmp_path, placeholder("x", 2, dtype=np.int32), node("y", "Neg", "x"))
    with pytest.raises(tf.ModelError, match=message):
        lg.jit(lambda x: call(serve, x), backend="reference")(np.array([1, 2]))


@pytest.mark.parametrize(("op", "message"), [("RandomUniform", "draws random numbers"), ("Unheard", "Unheard")])
def test_what_cannot_be_inlined_is_refused_at_its_line(tmp_path, op, message):
    _, serve = served(tmp_path, constant("shape", np.int32([2])), node("y", op, "shape", dtype=np.dtype(float)))
    with pytest.raises(lg.UnsupportedError, match=f"(?s)test_tf_staged.py.*{message}"):
        lg.jit(lambda: serve()["y"])()


def test_the_rest_of_a_model_is_refused_with_a_way_out():
    model = CASES["while_newton"].load()
    with pytest.raises(lg.UnsupportedError, match="can call a model's signatures, but cannot use its `run`"):
        lg.jit(lambda a: model.run("root", {"a": a}))(2.0)


BIAS = "rnn/lstm_cell/bias"


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        (BIAS, np.zeros(31, np.float32), r"float32 of shape \(32,\), and cannot be assigned float32 of shape \(31,\)"),
        (BIAS, np.zeros(32), "cannot be assigned float64"),
        (BIAS, "text", "is fed text"),
        ("rnn/lstm_cell/bais", 0.0, f"Did you mean '{BIAS}'"),
    ],
)
def test_a_wrong_assignment_changes_nothing(name, value, message):
    model = CASES["lstm_checkpoint"].load()
    before = model.variables[BIAS].copy()
    with pytest.raises(tf.ModelError, match=message):
        model.variables[name] = value
    assert np.array_equal(model.variables[BIAS], before)


def test_a_variable_keeps_a_copy_that_cannot_be_changed_in_place():
    model, ones = CASES["lstm_checkpoint"].load(), np.ones(32, np.float32)
    model.variables[BIAS] = ones
    ones[0] = 2
    assert model.variables[BIAS][0] == 1
    with pytest.raises(ValueError, match="read-only"):
        model.variables[BIAS][0] = 3
