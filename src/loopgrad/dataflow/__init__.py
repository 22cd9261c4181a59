"""Programs as Switch, Merge, Enter, Exit and NextIteration nodes, described by a tree of control-flow contexts."""

from loopgrad.dataflow.branches import CondContext, cond, merge_branches
from loopgrad.dataflow.contexts import ControlFlowContext, XLAControlFlowContext, context_from_proto
from loopgrad.dataflow.differentiation import gradients
from loopgrad.dataflow.executor import Executor, run
from loopgrad.dataflow.gradient_loops import GradientLoopState
from loopgrad.dataflow.graph import DataflowError, Graph, Node, Tensor
from loopgrad.dataflow.lifting import lift
from loopgrad.dataflow.loops import WhileContext
from loopgrad.dataflow.lowering import lower
from loopgrad.protos import CondContextDef, ControlFlowContextDef, ValuesDef, WhileContextDef

__all__ = [
    "CondContext",
    "CondContextDef",
    "ControlFlowContext",
    "ControlFlowContextDef",
    "DataflowError",
    "Executor",
    "GradientLoopState",
    "Graph",
    "Node",
    "Tensor",
    "ValuesDef",
    "WhileContext",
    "WhileContextDef",
    "XLAControlFlowContext",
    "cond",
    "context_from_proto",
    "gradients",
    "lift",
    "lower",
    "merge_branches",
    "run",
]
