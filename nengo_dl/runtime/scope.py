"""What holds inside ``with sim:``."""

import contextlib
import sys
from collections.abc import Iterator

from nengo_dl import backends
from nengo_dl.runtime.simulation import Simulation


@contextlib.contextmanager
def keras_defaults(simulation: Simulation) -> Iterator[None]:
    """Make the simulator's dtype and device Keras' defaults."""
    dtype, device = simulation.settings.dtype, simulation.device
    if "keras" not in sys.modules and dtype == "float32" and device is None:
        yield  # These are Keras' defaults already, and importing it takes seconds.
        return
    import keras

    # Keras derives its policy from the float type once, on first use, so both are set.
    floatx, policy = keras.config.floatx(), keras.config.dtype_policy()
    try:
        keras.config.set_floatx(dtype)
        if dtype != floatx:
            keras.config.set_dtype_policy(dtype)
        with backends.device_scope(device):
            yield
    finally:
        keras.config.set_floatx(floatx)
        keras.config.set_dtype_policy(policy)
