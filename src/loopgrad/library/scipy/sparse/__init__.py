"""`scipy.sparse`. SciPy itself says, from small stand-ins, what class and dtype a result has. The entries are ours."""

from loopgrad.library.scipy.sparse import construction, iterative, kinds, solvers  # noqa: F401  # They register themselves.
