"""From a graph to code for a machine."""
