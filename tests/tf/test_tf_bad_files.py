"""A bad file gets a `GraphFileError` that names it and the cause, and a file that only looks odd loads."""

import codecs
import random
import shutil
import warnings

import numpy as np
import pytest
from tf_cases import CASES, constant, function, node, placeholder, written

from loopgrad import GraphFileError, protos, tf
from loopgrad.tf import limits

BINARY = CASES["lstm_frozen"].model.read_bytes()
TEXT = CASES["cond_in_while_text"].model.read_bytes()


def assert_refused(path, cause, named=None, checkpoint=None):
    with pytest.raises(GraphFileError, match=cause) as caught:
        tf.load(path, checkpoint)
    assert str(named or path) in str(caught.value)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (BINARY[: len(BINARY) // 2], "truncated"),
        (TEXT[: len(TEXT) // 2], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n", "Git LFS pointer"),
        (b"\x89HDF\r\n\x1a\n" + bytes(64), r"Keras \.h5"),
        (b"PK\x03\x04" + bytes(64), "zip"),
        (b"\x80\x04cos\nsystem\n", "pickle"),
        (b"<!DOCTYPE html><html>", "web page"),
        (b"node { attr { value { func {" + b" attr { value { func {" * 2000, "truncated or malformed"),
        (b"Dear reader", "not a TensorFlow graph"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_is_not_a_graph(tmp_path, data, cause):
    (tmp_path / "model.pb").write_bytes(data)
    assert_refused(tmp_path / "model.pb", cause)


def test_a_missing_file_and_a_folder_with_no_model(tmp_path):
    assert_refused(tmp_path / "gone.pb", "missing")
    assert_refused(tmp_path, "not a SavedModel")


@pytest.mark.parametrize(
    "data",
    [
        TEXT.replace(b"\n", b"\r\n"),
        codecs.BOM_UTF8 + TEXT,
        TEXT.decode().encode("utf-16"),
        "# é\n".encode("latin-1") + TEXT,
    ],
    ids=["crlf", "bom", "utf-16", "comment"],
)
def test_text_as_other_systems_write_it_and_under_any_name(tmp_path, data):
    (tmp_path / "model.pb").write_bytes(data)
    CASES["cond_in_while_text"].assert_runs(tf.load(tmp_path / "model.pb"))


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ([node("y", "Neg", "x")], "'y' has the dangling input 'x'"),
        ([constant("y", 1.0, "^x")], r"dangling input '\^x'"),
        ([constant("x", 1.0), constant("x", 2.0)], "two nodes are named 'x'"),
        ([node("a", "Neg", "b"), node("b", "Neg", "a")], "cycle with no NextIteration"),
        ([constant("a", 1.0), constant("b", 2.0), node("m", "Merge", "a", "b")], "'m' belongs to no branch"),
        ([constant("a", 1.0), node("s", "Switch", "a")], "'s' cannot have 1 inputs"),
        ([constant("a", 1.0), node("e", "Enter", "a")], "names no frame"),
    ],
)
def test_a_malformed_graph(tmp_path, nodes, cause):
    assert_refused(written(tmp_path, *nodes), cause)


@pytest.fixture
def checkpointed(tmp_path):
    return shutil.copytree(CASES["lstm_checkpoint"].folder, tmp_path / "model")


def flip_a_bit(path, position):
    data = bytearray(path.read_bytes())
    data[position] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("suffix", "damage", "cause"),
    [
        (".data-00000-of-00001", lambda path: path.unlink(), "missing"),
        (".data-00000-of-00001", lambda path: path.write_bytes(path.read_bytes()[:-1]), "truncated"),
        (".data-00000-of-00001", lambda path: flip_a_bit(path, 200), "corrupt.*checksum"),
        (".data-00000-of-00001", lambda path: path.write_bytes(b"version https://git-lfs.github.com"), "Git LFS"),
        (".index", lambda path: path.unlink(), "missing"),
        (".index", lambda path: flip_a_bit(path, 20), "corrupt.*checksum"),
    ],
)
def test_a_damaged_checkpoint(checkpointed, suffix, damage, cause):
    damage(checkpointed / f"model.ckpt{suffix}")
    assert_refused(checkpointed / "model.ckpt.meta", cause, f"model.ckpt{suffix}", checkpointed / "model.ckpt")


def test_a_saved_model_that_has_lost_its_variables(tmp_path):
    shutil.copy(CASES["tf2_autograph"].model / "saved_model.pb", tmp_path)
    assert_refused(tmp_path, "variables.index: the file is missing")


def test_another_models_checkpoint():
    assert_refused(CASES["lstm_checkpoint"].model, "none of its", checkpoint=CASES["bigru_checkpoint"].checkpoint)


@pytest.mark.parametrize("given", [None, ".", "model.ckpt.index", "model.ckpt.data-00000-of-00001"])
def test_a_checkpoint_is_found_from_any_of_its_names(checkpointed, given):
    model = tf.load(checkpointed / "model.ckpt.meta", given and checkpointed / given)
    assert model.variables["rnn/lstm_cell/kernel"].shape == (12, 32)


def huge_constant(name, *shape):
    made = constant(name, 1.0)
    protos.set_shape(made.attr["value"].tensor.tensor_shape, protos.Shape(shape))
    return made


def calls(depth, times):
    """Functions that each call the next so many times."""
    functions = [function(f"f{depth}", ["x"], ["x"])]
    for level in range(depth):
        inner = [node(f"call{k}", "PartitionedCall", "x", f=protos.Function(f"f{level + 1}")) for k in range(times)]
        functions.append(function(f"f{level}", ["x"], ["call0:output:0"], *inner))
    return functions


def test_the_limits_hold_before_anything_is_allocated(tmp_path):
    call = [placeholder("x"), node("y", "PartitionedCall", "x", f=protos.Function("f0"))]
    enters = [node(f"e{k + 1}", "Enter", f"e{k}", frame_name=f"loop{k}") for k in range(limits.NESTING + 1)]
    itself = function("f0", ["x"], ["again:output:0"], node("again", "f0", "x"))
    assert_refused(written(tmp_path, huge_constant("c", 2**30, 2**30)), "'c' is over the limit")
    assert_refused(written(tmp_path, *(huge_constant(f"c{k}", 2**27) for k in range(9))), "constants take more")
    assert_refused(written(tmp_path, constant("e0", 1.0), *enters), "loops nest deeper than the limit")
    assert_refused(written(tmp_path, *call, functions=calls(limits.NESTING, 1)), "calls nest deeper than the limit")
    assert_refused(written(tmp_path, *call, functions=calls(40, 2)), "more nodes than the limit")
    assert_refused(written(tmp_path, *call, functions=[itself]), "'f0' calls itself")
    wide = [each for k in range(9) for each in (placeholder(f"x{k}"), node(f"y{k}", "Neg", f"x{k}:999999"))]
    assert_refused(written(tmp_path, *wide), "more outputs than the limit")
    deepest = tf.load(written(tmp_path, *call, functions=calls(limits.NESTING - 1, 1)))
    assert deepest.run("y", {"x": 3.0}, "reference") == 3.0


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at = rng.randrange(len(data))
        other = rng.randrange(len(data))
        data[at : at + rng.choice([1, 1, 1, 0, 9])] = rng.choice([rng.randbytes(1), data[other : other + 5], b""])
    return data


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("cond_nested", "model.meta"),
        ("switch_merge_raw", "model.pbtxt"),
        ("tf2_tensor_list", "saved_model/saved_model.pb"),
        ("partitioned_average", "model.ckpt.meta"),
        ("partitioned_average", "model.ckpt.index"),
        ("tf2_autograph", "saved_model/variables/variables.index"),
    ],
)
def test_damaged_bytes_load_or_are_refused_cleanly(tmp_path, monkeypatch, name, file):
    # With checksums out of the way, the damage reaches the code that reads the tables.
    monkeypatch.setattr("loopgrad.tf.checkpoints.table.masked_crc32c", lambda data: Anything())
    case, rng = CASES[name], random.Random(name)
    folder = shutil.copytree(case.folder, tmp_path / name)
    original, refused = (folder / file).read_bytes(), 0
    for _ in range(60):
        (folder / file).write_bytes(mutated(original, rng))
        try:
            with warnings.catch_warnings(action="ignore"):
                tf.load(folder / case.facts["model"]).summary()
        except GraphFileError as error:
            refused += str(folder) in str(error)
    assert refused


class Anything:
    def __ne__(self, other):
        return False


def rewired(graph, rng):
    """With a few inputs, ops or attributes taken from other nodes, so that it still parses."""
    graph = protos.GraphDef.FromString(graph.SerializeToString())
    for _ in range(rng.choice([1, 2])):
        nodes = rng.choice([graph.node, *(each.node_def for each in graph.library.function if each.node_def)])
        victim, donor = rng.choice(nodes), rng.choice(nodes)
        match rng.randrange(4):
            case 0:
                victim.op = donor.op
            case 1 if victim.attr:
                key = rng.choice(sorted(victim.attr))
                victim.attr[key].CopyFrom(donor.attr[rng.choice([*sorted(donor.attr), key])])
            case 2 if victim.input:
                del victim.input[rng.randrange(len(victim.input))]
            case _ if victim.input and donor.input:
                victim.input[rng.randrange(len(victim.input))] = rng.choice(donor.input)
    return graph


@pytest.mark.parametrize("name", ["cond_gradient_v1", "ragged_arrays_v2", "scan_gradient_v1", "switch_case_v2"])
def test_rewired_graphs_lift_or_are_refused_cleanly(tmp_path, name):
    case, rng, outcomes = CASES[name], random.Random(name), set()
    original, [run, *_] = protos.GraphDef.FromString(case.model.read_bytes()), case.facts["runs"]
    for _ in range(25):
        (tmp_path / "model.pb").write_bytes(rewired(original, rng).SerializeToString())
        try:
            outcomes.add(type(tf.load(tmp_path / "model.pb").trace(list(run["fetches"]), case.arrays(run["feeds"]))))
        except GraphFileError:
            outcomes.add(GraphFileError)
    assert len(outcomes) == 2


def test_a_long_chain_needs_no_recursion(tmp_path):
    chain = [node(f"n{k + 1}", "Neg", f"n{k}") for k in range(5000)]
    model = tf.load(written(tmp_path, *reversed(chain), placeholder("n0")))
    assert model.run("n4999", {"n0": 2.0}, "reference") == np.float64(-2.0)
