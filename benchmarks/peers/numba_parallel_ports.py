"""The Numba ports whose trips are independent, with those trips on every core. They have the same `fastmath`."""

from functools import partial

import numba
import numba_ports

# For each workload, the function that has its `prange`.
INDEPENDENT = {
    "barrier_option": "barrier_option",
    "bouncing_ball": "bouncing_ball",
    "heat_jacobi": "jacobi_sweep",
    "implied_vol": "implied_vol",
    "lanczos_logdet": "lanczos_logdet",
    "ragged_lstm": "ragged_lstm",
    "sphere_tracing": "sphere_tracing",
}

# Each system is timed in a process of its own, so the serial ports are not needed beside these.
for function in INDEPENDENT.values():
    serial = getattr(numba_ports, function)
    setattr(numba_ports, function, numba.jit(serial.py_func, **serial.targetoptions, parallel=True))

VALUE = {name: partial(numba_ports.bind, getattr(numba_ports, name)) for name in INDEPENDENT}
