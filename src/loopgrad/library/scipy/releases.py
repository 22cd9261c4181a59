"""Where releases of SciPy differ, compiled code follows the one that is installed. A trial tells which it is.

Each is made when it is first needed, by which time the program has imported that part of SciPy.
"""

import functools

import numpy as np


@functools.cache
def factor_keeps_other_triangle() -> bool:
    """From 1.18, `cho_factor` gives zeros there."""
    from scipy.linalg import cho_factor

    return bool(cho_factor(np.eye(2) + 1)[0].all())


@functools.cache
def residues_ignore_rank() -> bool:
    """From 1.18, `lstsq` gives NaN for a tall matrix that lacks full rank. Before, it gave no residues."""
    from scipy.linalg import lstsq

    return bool(np.size(lstsq(np.zeros((2, 1)), np.ones(2))[1]))


@functools.cache
def extremes_keep_zeros() -> bool:
    """In older releases, the `minimum` or `maximum` of a sparse matrix and a number stores the zeros that it makes."""
    from scipy.sparse import csr_array

    return bool(csr_array([[1.0]]).minimum(0).nnz)
