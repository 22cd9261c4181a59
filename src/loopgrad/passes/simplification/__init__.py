"""One copy of a graph that applies every local rule on its way."""
