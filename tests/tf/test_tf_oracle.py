"""Facts and files that only TensorFlow itself can vouch for."""

import numpy as np
import pytest
from tf_cases import CASES

from loopgrad import tf
from loopgrad.tf import kernels
from loopgrad.tf.checkpoints import Checkpoint
from loopgrad.tf.interpreter.registry import MEANINGS, output_names


@pytest.fixture(scope="module")
def tensorflow():
    return pytest.importorskip("tensorflow")


def test_the_outputs_of_every_op_have_tensorflows_names(tensorflow):
    """A function's body reads outputs by name, so a wrong table would silently give the wrong tensor."""
    from tensorflow.python.framework import op_def_registry

    declared = {op: op_def_registry.get(op) for op in {*MEANINGS, *kernels.KERNELS}}
    names = {op: [arg.name for arg in each.output_arg] for op, each in declared.items() if each}
    assert {op: each for op, each in names.items() if len(each) > 1 and each != [*output_names(op)][: len(each)]} == {}
    assert {op for op in names.keys() & MEANINGS.keys() if (MEANINGS[op].outputs is None) != (not names[op])} == set()


@pytest.mark.parametrize("name", ["tf2_autograph", "partitioned_average"])
def test_checkpoints_are_read_and_written_as_tensorflow_does(tensorflow, tmp_path, name):
    case = CASES[name]
    prefix = case.checkpoint or case.model / "variables/variables"
    ours, theirs = Checkpoint.open(prefix), tensorflow.train.load_checkpoint(str(prefix))
    ours.write("added", (), np.arange(3))
    for suffix, data in ours.files().items():
        (tmp_path / f"copy{suffix}").write_bytes(data)
    copy = tensorflow.train.load_checkpoint(str(tmp_path / "copy"))
    assert copy.get_tensor("added").tolist() == [0, 1, 2]
    for key in theirs.get_variable_to_shape_map():
        assert np.array_equal(copy.get_tensor(key), theirs.get_tensor(key))
        assert not ours.has(key) or np.array_equal(ours.read(key), np.array(theirs.get_tensor(key), object))


def test_tensorflow_serves_a_model_that_was_run_and_saved(tensorflow, tmp_path):
    model, x = CASES["tape_in_function"].load(), np.ones((2, 2))
    before = model.signatures["serving_default"](x=x)
    model.save(tmp_path / "again")
    after = tensorflow.saved_model.load(str(tmp_path / "again")).signatures["serving_default"](x=x)
    assert after["calls"] == before["calls"] + 1
    np.testing.assert_allclose(after["dw"], before["dw"])


RATE, SLOPE = 0.1, np.array([0.5, -2.0])


@pytest.mark.parametrize("use_resource", [False, True])
def test_updates_of_variables_are_tensorflows(tensorflow, tmp_path, use_resource):
    v1 = tensorflow.compat.v1
    optimizers = [
        v1.train.GradientDescentOptimizer(RATE),
        v1.train.MomentumOptimizer(RATE, 0.9),
        v1.train.MomentumOptimizer(RATE, 0.9, use_nesterov=True),
        v1.train.AdagradOptimizer(RATE),
        v1.train.RMSPropOptimizer(RATE, momentum=0.5),
        v1.train.AdadeltaOptimizer(RATE),
        v1.train.AdamOptimizer(RATE),
    ]
    scatters = [v1.scatter_update, v1.scatter_add, v1.scatter_sub, v1.scatter_mul, v1.scatter_div, v1.scatter_min]
    changes = [lambda v, each=each: each.apply_gradients([(v1.constant(SLOPE), v)]) for each in optimizers]
    changes += [lambda v, each=each: each.minimize(v1.gather(v, [1, 1]) ** 2, var_list=[v]) for each in optimizers[:-1]]
    changes += [lambda v, each=each: each(v, [1, 0], SLOPE) for each in [*scatters, v1.scatter_max]]
    changes += [lambda v: v1.scatter_nd_add(v, [[1], [1]], SLOPE), lambda v: v[1:].assign(SLOPE[:1])]
    with v1.Graph().as_default() as graph, v1.Session() as session:
        variables = [v1.Variable(np.array([1.0, 3.0]), use_resource=use_resource) for _ in changes]
        v1.group([change(variable) for change, variable in zip(changes, variables, strict=True)], name="step")
        v1.global_variables_initializer()
        (tmp_path / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
        model = tf.load(tmp_path / "model.pb")
        for target in ("init", "step", "step"):
            session.run(target)
            model.run(target, backend="reference")
        actual = [model.variables[variable.op.name] for variable in variables]
        np.testing.assert_allclose(actual, session.run(variables), rtol=1e-7)
