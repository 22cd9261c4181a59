"""A Python function's statement-level control-flow graph, and what flows along it. Standard library only."""

from loopgrad.cfg.analysis import Analysis, analyze
from loopgrad.cfg.builder import GraphBuilder
from loopgrad.cfg.graph import Graph, Node
from loopgrad.cfg.source import Source, SourceNotFound, find_source
from loopgrad.cfg.walker import build

__all__ = ["Analysis", "Graph", "GraphBuilder", "Node", "Source", "SourceNotFound", "analyze", "build", "find_source"]
