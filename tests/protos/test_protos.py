import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from corpora import CORPUS

from loopgrad import protos
from loopgrad.protos import messages

DTYPES = "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16"


@pytest.fixture
def context():
    inner = protos.CondContextDef(context_name="while/cond", pred_name="p:0", pivot_name="t:0", branch=1)
    return protos.WhileContextDef(
        context_name="while",
        parallel_iterations=10,
        back_prop=True,
        values_def=protos.ValuesDef(values=["a:0"], external_values={"x:0": "while/Enter:0"}),
        nested_contexts=[protos.ControlFlowContextDef(cond_ctxt=inner)],
    )


def test_the_descriptor_set_is_current(tmp_path):
    pytest.importorskip("grpc_tools")
    script = Path(__file__).parents[2] / "scripts" / "compile_protos.py"
    subprocess.run([sys.executable, script, tmp_path / "fresh"], check=True)
    files = messages.descriptor_pb2.FileDescriptorSet.FromString

    def ours(path):
        return [file for file in files(path.read_bytes()).file if file.package == "tensorflow"]

    assert ours(tmp_path / "fresh") == ours(messages.DESCRIPTORS), f"run {script}"


def layout(message, found):
    """Every field of the message and of those it leads to."""
    if message.full_name not in found:
        found[message.full_name] = {
            field.name: (field.number, field.type, field.is_repeated, field.is_packed, field.has_presence)
            for field in message.fields
        }
        for field in message.fields:
            if field.message_type:
                layout(field.message_type, found)
    return found


@pytest.mark.parametrize("name", ["SavedModel", "WhileContextDef", "BundleEntryProto", "BundleHeaderProto"])
def test_each_field_is_tensorflows(name):
    pytest.importorskip("tensorflow")
    from google.protobuf import descriptor_pool
    from tensorflow.core.protobuf import tensor_bundle_pb2  # noqa: F401

    theirs = layout(descriptor_pool.Default().FindMessageTypeByName(f"tensorflow.{name}"), {})
    for message, fields in layout(protos.message_class(name).DESCRIPTOR, {}).items():
        assert fields.items() <= theirs[message].items(), message


def test_every_form_round_trips(context):
    kind = protos.WhileContextDef
    assert protos.from_text(kind, protos.to_text(context)) == context
    assert protos.from_json(kind, protos.to_json(context)) == context
    stream = io.BytesIO()
    protos.write_delimited(stream, [context, kind(), context])
    assert list(protos.read_delimited(kind, io.BytesIO(stream.getvalue()))) == [context, kind(), context]


def test_tensorflow_writes_and_reads_the_same_forms(context):
    pytest.importorskip("tensorflow")
    from google.protobuf import json_format, text_format
    from tensorflow.core.protobuf import control_flow_pb2

    theirs = text_format.Parse(protos.to_text(context), control_flow_pb2.WhileContextDef())
    assert theirs.SerializeToString(deterministic=True) == context.SerializeToString(deterministic=True)
    assert json_format.MessageToJson(theirs) == protos.to_json(context)


def test_unknown_fields_are_kept(context):
    data = context.SerializeToString() + b"\xf8\x07\x2a"
    assert protos.WhileContextDef.FromString(data).SerializeToString() == data


@pytest.mark.parametrize("data", [b"\x05ab", b"\x80", b"\xff\xff\xff\xff\x07a", b"\xff" * 9, b"\x01\xff"])
def test_a_broken_stream_is_an_error(data):
    with pytest.raises(ValueError, match=r"ends|corrupt|parsing"):
        list(protos.read_delimited(protos.ValuesDef, io.BytesIO(data)))


def test_a_text_file_from_windows_parses():
    [path] = (CORPUS / "tf-graphs" / "cond_in_while_text").glob("*.pbtxt")
    windows = b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n")
    graph = protos.from_text(protos.GraphDef, windows)
    assert graph == protos.from_text(protos.GraphDef, path.read_text())
    assert "Merge" in {node.op for node in graph.node}


@pytest.mark.parametrize("dtype", DTYPES.split())
@pytest.mark.parametrize("shape", [(), (1,), (2, 3), (0, 2)])
def test_tensors_mean_what_they_do_to_tensorflow(dtype, shape):
    tf = pytest.importorskip("tensorflow")
    array = np.random.default_rng(0).uniform(0, 100, shape).astype(dtype)
    ours = protos.from_tensor_proto(protos.TensorProto.FromString(tf.make_tensor_proto(array).SerializeToString()))
    theirs = tf.io.parse_tensor(protos.to_tensor_proto(array).SerializeToString(), array.dtype)
    np.testing.assert_array_equal(ours, array, strict=True)
    np.testing.assert_array_equal(theirs.numpy(), array, strict=True)


def tensor(text):
    return protos.from_tensor_proto(protos.from_text(protos.TensorProto, text))


def test_a_short_list_repeats_its_last_value():
    assert tensor("dtype: DT_INT32 tensor_shape { dim { size: 4 } } int_val: [1, 2]").tolist() == [1, 2, 2, 2]
    assert tensor("dtype: DT_FLOAT tensor_shape { dim { size: 2 } }").tolist() == [0, 0]
    assert tensor("dtype: DT_STRING tensor_shape { dim { size: 2 } } string_val: 'a\\0'").tolist() == [b"a\0"] * 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("dtype: DT_FLOAT tensor_shape { dim { size: 1000000000000 } } float_val: 1", "over the limit"),
        ("dtype: DT_FLOAT tensor_shape { dim { size: -1 } }", "not fully known"),
        ("dtype: DT_FLOAT tensor_shape { dim { size: 2 } } tensor_content: 'abc'", "3 bytes"),
        ("dtype: DT_VARIANT", "DT_VARIANT"),
    ],
)
def test_a_bad_tensor_is_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        tensor(text)


SHAPES = [protos.Shape(None), protos.Shape(()), protos.Shape((None, 2))]


@pytest.mark.parametrize(
    "value", [0, 1.5, False, "SAME", [], [1, 2], protos.DataType(20), *SHAPES, SHAPES, protos.Function("f", {"N": 2})]
)
def test_attributes_round_trip(value):
    attr = protos.AttrValue()
    protos.set_attr(attr, value)
    found = protos.from_attr(protos.AttrValue.FromString(attr.SerializeToString()))
    assert (found, type(found)) == (value, type(value))
