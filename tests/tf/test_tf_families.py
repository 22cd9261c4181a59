"""Functions that TensorFlow saves and serves, against its answers: state, datasets, lists and custom gradients."""

import codecs
import pickle
import warnings

import numpy as np
import pytest

import loopgrad as lg

tf = pytest.importorskip("tensorflow")
pytestmark = pytest.mark.filterwarnings("error::loopgrad.tf.NotLiftedWarning")

Dataset = tf.data.Dataset
X = np.random.default_rng(0).standard_normal((6, 3)).astype(np.float32)
LENGTHS = np.array([2, 0, 4])


class Served:
    """A function as a SavedModel, whose arguments may have any length on their first axis."""

    def __init__(self, folder, function, *args, state=()):
        self.folder, self.inputs = folder, {f"x{k}": tf.constant(arg) for k, arg in enumerate(args)}
        specs = [tf.TensorSpec([None, *x.shape[1:]][: x.ndim], x.dtype, name) for name, x in self.inputs.items()]
        root = tf.Module()
        root.state = state
        root.serve = tf.function(lambda *x: tf.nest.flatten(function(*x), True), input_signature=specs)
        tf.saved_model.save(root, str(folder), root.serve)
        self.ours = lg.tf.load(folder)

    def theirs(self, folder=None):
        return tf.saved_model.load(str(folder or self.folder))

    def run(self, model=None, backend="reference"):
        model = model or self.ours
        names = model.signatures["serving_default"]
        fetches = [names.outputs[f"output_{k}"] for k in range(len(names.outputs))]
        return model.run(fetches, {names.inputs[name]: x.numpy() for name, x in self.inputs.items()}, backend)

    def assert_agrees(self, calls=1, backend="reference"):
        theirs = self.theirs()
        for _ in range(calls):
            assert_same(self.run(backend=backend), theirs.serve(*self.inputs.values()))
        return theirs

    def slopes(self):
        names = self.ours.signatures["serving_default"]
        feeds = {names.inputs[name]: x for name, x in self.inputs.items()}
        return self.ours.gradients(names.outputs["output_0"], names.inputs["x0"], feeds, "reference")


def assert_same(ours, theirs):
    for got, wanted in zip(ours, theirs, strict=True):
        if wanted.dtype.is_floating:
            np.testing.assert_allclose(got, wanted.numpy(), rtol=2e-4, atol=1e-5, strict=True)
        else:
            assert got.tolist() == np.array(wanted.numpy(), object).tolist()


def slope_of(function):
    def slope(x, *rest):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x, *rest)
        return tape.gradient(y, x)

    return slope


def folded(dataset):
    """A number that depends on every element and on their order."""
    return dataset.reduce(0.0, lambda total, x: 0.5 * total + tf.reduce_sum(tf.cast(tf.nest.flatten(x)[-1], "float32")))


PIPELINES = {
    "in_order": lambda rows: rows.repeat().skip(2).shard(2, 1).enumerate().map(lambda k, x: x * 2).take(5).cache(),
    "filtered": lambda rows: rows.filter(lambda x: x[0] > -1).take_while(lambda x: x[1] < 1).concatenate(rows).take(7),
    "batched": lambda rows: Dataset.zip((rows, rows.skip(1))).batch(4).rebatch(3).prefetch(1),
    "windows": lambda rows: rows.window(3, 2).flat_map(lambda part: part.batch(3)).unbatch(),
    "scanned": lambda rows: rows.scan(tf.zeros(3), lambda total, x: (total + x, total * x)).batch(4, True),
    "interleaved": lambda rows: Dataset.range(6).interleave(lambda n: rows.take(n % 4), 3, 2),
    "padded": lambda rows: Dataset.range(4).map(tf.range).padded_batch(3, padding_values=np.int64(7)),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_a_dataset_gives_its_elements_in_order(name, tmp_path):
    Served(tmp_path, lambda x: folded(PIPELINES[name](Dataset.from_tensor_slices(x))), X).assert_agrees()


def test_an_iterator_goes_on_where_it_was(tmp_path):
    def function(x):
        batches = iter(Dataset.from_tensor_slices(x).batch(2))
        total = tf.reduce_sum(next(batches))
        for batch in batches:
            total = total * 0.5 + tf.reduce_sum(batch)
        return total, Dataset.from_tensor_slices(x).shuffle(4).reduce(0.0, lambda total, row: total + row[0])

    Served(tmp_path, function, X).assert_agrees()


def test_a_map_with_state_runs_once_for_each_element(tmp_path):
    count = tf.Variable(0.0)

    def function(x):
        counted = Dataset.from_tensor_slices(x).map(lambda row: row * count.assign_add(1.0))
        return folded(counted.repeat(2).window(2, 1).flat_map(lambda part: part.batch(2)))

    Served(tmp_path, function, X, state=count).assert_agrees()


def test_rows_of_ragged_and_sparse_tensors_go_through_loops(tmp_path):
    def energies(values, lengths):
        rows = tf.RaggedTensor.from_row_lengths(values, lengths)
        return tf.map_fn(lambda row: tf.reduce_sum(row * row), rows, fn_output_signature=tf.float32)

    def function(values, lengths):
        sums = tf.map_fn(tf.cumsum, tf.RaggedTensor.from_row_lengths(values, lengths))
        doubled = tf.map_fn(lambda row: row * 2.0, tf.sparse.from_dense(tf.nn.relu(values)))
        return sums, doubled, slope_of(energies)(values, lengths)

    Served(tmp_path, function, X, LENGTHS).assert_agrees()


def test_items_that_were_not_read_have_zero_slopes(tmp_path):
    def pieces(x, lengths):
        parts = tf.TensorArray(tf.float32, 3, infer_shape=False).split(x, lengths)
        prefixes = tf.TensorArray(tf.float32, 4, infer_shape=False)
        for k in tf.range(4):
            prefixes = prefixes.write(k, tf.sin(x[: k + 1]))
        return tf.reduce_sum(parts.read(2) ** 2) + tf.reduce_sum(prefixes.read(2))

    served = Served(tmp_path, lambda *x: (pieces(*x), slope_of(pieces)(*x)), X, LENGTHS)
    assert_same(served.slopes(), served.assert_agrees().serve(X, LENGTHS)[1:])


def test_a_vectorised_loop_has_a_list_for_each_row(tmp_path):
    Served(tmp_path, lambda x: tf.vectorized_map(lambda row: tf.scan(tf.multiply, row), x), X).assert_agrees()


@tf.custom_gradient
def steep(x, scale):
    power = tf.exp(x)
    return tf.math.log1p(power) * scale, lambda slope: (3 * slope * power, None)


def test_a_custom_gradient_is_applied(tmp_path):
    weights = tf.Variable(X[:3])

    def function(x):
        x = tf.recompute_grad(lambda x: tf.sin(x @ weights))(tf.grad_pass_through(tf.round)(x))
        return tf.while_loop(lambda k, x: k < 2, lambda k, x: (k + 1, steep(x, 0.5 * x)), (0, x))[1]

    assert_same(Served(tmp_path, function, X, state=weights).slopes(), [slope_of(function)(tf.constant(X))])


def test_a_custom_gradient_that_the_file_lacks_is_refused_unless_it_is_tensorflows_own(tmp_path):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float64, [], "x")
        tf.identity(tf.nn.silu(tf.tanh(x)), "own"), tf.identity(steep(x, x), "users")
    (tmp_path / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    model, expected = lg.tf.load(tmp_path / "model.pb"), slope_of(lambda x: tf.nn.silu(tf.tanh(x)))
    assert_same(model.gradients("own", "x", {"x": 0.5}, "reference"), [expected(tf.constant(0.5, tf.float64))])
    assert model.run("users", {"x": 0.5}, "reference") == pytest.approx(0.5 * np.log1p(np.exp(0.5)))
    with pytest.raises(lg.tf.UnsupportedModelError, match=r"a gradient of its own.*the file does not hold it"):
        model.gradients("users", "x", {"x": 0.5}, "reference")


def test_a_generator_goes_on_from_its_state(tmp_path):
    generator = tf.random.Generator.from_seed(1)

    def function(x):
        return x + generator.uniform([3]), generator.truncated_normal([5]), generator.make_seeds(2)

    Served(tmp_path, function, X, state=generator).assert_agrees(calls=2)


def test_bfloat16_is_rounded_after_each_op(tmp_path):
    def function(x):
        short = tf.cast(x, tf.bfloat16)
        return tf.cast(short * short + short[::-1], tf.float32)

    Served(tmp_path, function, X).assert_agrees()


def test_xlas_slices_are_moved_back_inside(tmp_path):
    from tensorflow.compiler.tf2xla.python import xla

    @tf.function(jit_compile=True)
    def function(x, k):
        parts = xla.dynamic_slice(x, [k, 0], [2, 2]), xla.dynamic_update_slice(x, 2 * x[:1], [k, -1])
        return *parts, xla.pad(x, 7.0, [1, -1], [0, 2], [1, 0])

    Served(tmp_path, function, X, 9).assert_agrees()


def test_strings_go_round_a_native_loop_and_into_a_variable(tmp_path):
    said = tf.Variable("so")

    def function(words):
        for word in words:
            if tf.strings.length(word) > 1:
                said.assign(said + tf.strings.upper(word))
        return said.read_value(), tf.map_fn(lambda word: word + word, words), tf.unique(words)

    Served(tmp_path, function, ["ab", "c", "d\0", "c"], state=said).assert_agrees(2, "native")


def test_a_mutable_table_keeps_its_changes_and_tensorflow_restores_them(tmp_path):
    counts = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
    counts.insert(["a", "old"], np.array([5, 7]))
    dense = tf.lookup.experimental.DenseHashTable(tf.int64, tf.float32, [0.0, 1.0, 2.0], -1, -2)
    dense.insert(np.array([1, 8]), X[:2])

    def function(words):
        counts.insert(words, counts.lookup(words) + 1)
        counts.remove(tf.constant(["old"]))
        return counts.lookup(words), counts.size(), dense.lookup(counts.lookup(words))

    served = Served(tmp_path / "first", function, ["a", "b"], state=[counts, dense])
    expected = served.assert_agrees(calls=2).serve(["a", "b"])
    served.ours.save(tmp_path / "second")
    assert_same(served.run(pickle.loads(pickle.dumps(served.ours))), expected)
    assert_same([x.numpy() for x in served.theirs(tmp_path / "second").serve(["a", "b"])], expected)


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vocabulary")
    (folder / "words.txt").write_text("first\t1\n")
    table = tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(str(folder / "words.txt"), "string", 0, "int64", 1), -1
    )
    return Served(folder / "model", table.lookup, ["a", "é", "b ", "b"], state=table)


def with_words(served, data):
    (file := served.folder / "assets/words.txt").unlink()
    file.write_bytes(data)
    return lg.tf.load(served.folder)


WORDS = "a\t1\né\t2\nb \t3\n"


@pytest.mark.parametrize(
    "data",
    [
        WORDS.encode(),
        WORDS.replace("\n", "\r\n").encode(),
        WORDS.replace("\n", "\r").encode(),
        WORDS.rstrip().encode(),
        WORDS.encode("latin-1"),
        WORDS.encode("utf-16"),
        codecs.BOM_UTF8 + WORDS.encode(),
        (WORDS + "\n").encode(),
        (WORDS + "a\t1\n").encode(),
        (WORDS + "a\t4\n").encode(),
        (WORDS + "c\n").encode(),
        WORDS.replace("\t", "\t ").encode(),
        b"",
    ],
)
def test_a_vocabulary_file_is_read_as_tensorflow_reads_it(vocabulary, data):
    model = with_words(vocabulary, data)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            expected = vocabulary.theirs().serve(*vocabulary.inputs.values())
        except (tf.errors.OpError, UnicodeDecodeError):
            with pytest.raises(lg.tf.ModelError, match=r"words\.txt"):
                vocabulary.run(model)
        else:
            assert_same(vocabulary.run(model), expected)
            assert any("byte-order mark" in str(each.message) for each in caught) == data.startswith(codecs.BOM_UTF8)


@pytest.mark.parametrize(("name", "is_part"), [("again", False), ("again.meta", False), ("part", True)])
def test_a_saved_copy_has_the_vocabulary(vocabulary, name, is_part, tmp_path):
    model = with_words(vocabulary, WORDS.encode())
    model.save(tmp_path / name, fetches=model.outputs if is_part else None)
    feeds = {model.inputs[0]: ["é", "c"]}
    assert lg.tf.load(tmp_path / name).run(model.outputs[0], feeds, "reference").tolist() == [2, -1]
    if is_part:
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            tf.compat.v1.saved_model.load(session, ["serve"], str(tmp_path / name))
            assert session.run(model.outputs[0], feeds).tolist() == [2, -1]


def test_no_file_outside_the_assets_is_read(vocabulary, tmp_path):
    (outside := tmp_path / "words.txt").write_text(WORDS, encoding="utf-8")
    with tf.Graph().as_default() as graph:
        table = tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer(str(outside), "string", 0, "int64", 1), -1)
        tf.identity(table.lookup(tf.constant("a")), "y")
    (tmp_path / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    with pytest.raises(lg.GraphFileError, match=r"assets.words\.txt: the file is missing"):
        lg.tf.load(tmp_path / "model.pb").run("y")
    (link := vocabulary.folder / "assets/words.txt").unlink()
    link.symlink_to(outside)
    with pytest.raises(lg.tf.UnsupportedModelError, match="outside the model's own assets folder"):
        vocabulary.run(lg.tf.load(vocabulary.folder))
