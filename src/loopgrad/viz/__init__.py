"""Pictures of control-flow graphs, of the IR and of dataflow graphs. DOT needs nothing; SVG needs the `viz` extra."""

from loopgrad.viz.pictures import Picture, picture

__all__ = ["Picture", "picture"]
