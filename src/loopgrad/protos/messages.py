"""The message classes of `schema/*.proto`.

They live in a private descriptor pool, so they have TensorFlow's full names and yet never clash with an imported
TensorFlow. `scripts/compile_protos.py` makes the descriptor set that is loaded here.
"""

from pathlib import Path
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# The classes are made at run time, so a type checker cannot know their fields.
Message: TypeAlias = Any

DESCRIPTORS = Path(__file__).parent / "schema" / "descriptors.binpb"


def _load_pool() -> descriptor_pool.DescriptorPool:
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(DESCRIPTORS.read_bytes()).file:
        pool.Add(file)
    return pool


POOL = _load_pool()


def message_class(name: str) -> Any:
    """The class of the schema's message `name`, such as "SaverDef"."""
    return message_factory.GetMessageClass(POOL.FindMessageTypeByName(f"tensorflow.{name}"))


AttrValue = message_class("AttrValue")
BundleEntryProto = message_class("BundleEntryProto")
BundleHeaderProto = message_class("BundleHeaderProto")
CheckpointState = message_class("CheckpointState")
CondContextDef = message_class("CondContextDef")
ControlFlowContextDef = message_class("ControlFlowContextDef")
FunctionDef = message_class("FunctionDef")
GraphDef = message_class("GraphDef")
MetaGraphDef = message_class("MetaGraphDef")
NodeDef = message_class("NodeDef")
SavedModel = message_class("SavedModel")
TensorProto = message_class("TensorProto")
TensorShapeProto = message_class("TensorShapeProto")
TrackableObjectGraph = message_class("TrackableObjectGraph")
ValuesDef = message_class("ValuesDef")
VariableDef = message_class("VariableDef")
WhileContextDef = message_class("WhileContextDef")
