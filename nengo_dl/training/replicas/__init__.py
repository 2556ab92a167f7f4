"""
Runs the steps of ``fit``, ``evaluate`` and ``predict``, on one device or on several.

Every process is given every minibatch whole. Of R replicas, replica r owns rows
``r * M / R`` onward of each minibatch and of the state, so a short minibatch leaves the
last replicas idle and no row ever moves.
"""

import sys
from typing import TYPE_CHECKING

from nengo.exceptions import ValidationError

if TYPE_CHECKING:
    from nengo_dl.training.replicas.protocol import Replicas


def active() -> bool:
    """Whether a ``tf.distribute`` strategy or a Keras distribution is in force."""
    if "keras" not in sys.modules and "tensorflow" not in sys.modules:
        return False  # the user cannot have made one
    import keras

    if keras.config.backend() == "jax":
        return keras.distribution.distribution() is not None
    from nengo_dl.training.replicas.tensorflow import distributed

    return distributed()


def current(minibatch_size: int, device: str | None) -> "Replicas":
    """The replicas of the strategy or distribution in force, or the one device."""
    replicas = _in_force(minibatch_size)
    if replicas.count > 1 and device is not None:
        raise ValidationError(
            f"the {replicas.count} replicas have their own devices, got {device!r}. "
            "Leave it out, and name the devices in the strategy or distribution.",
            attr="Simulator.device",
        )
    if minibatch_size % replicas.count:
        below = minibatch_size - minibatch_size % replicas.count
        options = [n for n in (below, below + replicas.count) if n > 0]
        raise ValidationError(
            f"{replicas.count} replicas cannot share {minibatch_size} examples "
            "equally. It is the size of the whole minibatch: use a multiple of "
            f"{replicas.count}, such as {' or '.join(map(str, options))}.",
            attr="Simulator.minibatch_size",
        )
    return replicas


def _in_force(minibatch_size: int) -> "Replicas":
    import keras

    if keras.config.backend() == "jax":
        from nengo_dl.training.replicas.jax import JaxDevices

        return JaxDevices(keras.distribution.distribution())
    from nengo_dl.training.replicas.strategy import Strategy
    from nengo_dl.training.replicas.tensorflow import OneDevice

    return Strategy(minibatch_size) if active() else OneDevice()
