"""The Numba ports whose trips are independent, with those trips on every core. They have the same `fastmath`."""

from functools import partial

import numba
import numba_ports

# For `heat_jacobi`, Numba had not finished compiling after five minutes.
INDEPENDENT = "barrier_option bouncing_ball implied_vol lanczos_logdet ragged_lstm sphere_tracing"


def _in_parallel(name: str) -> partial:
    serial = getattr(numba_ports, name)
    return partial(numba_ports.bind, numba.jit(serial.py_func, **serial.targetoptions, parallel=True))


VALUE = {name: _in_parallel(name) for name in INDEPENDENT.split()}
