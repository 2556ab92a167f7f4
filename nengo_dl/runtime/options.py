"""Checking a simulator's arguments, before the slow build begins."""

import math
import re
from dataclasses import dataclass

import nengo
import numpy as np
from nengo.exceptions import ValidationError
from nengo.utils.numpy import maxint

from nengo_dl._support.checks import positive, whole_number
from nengo_dl._support.messages import warn
from nengo_dl.config import Settings
from nengo_dl.engines.graph import backends

_ENGINES = (None, "native", "graph")


@dataclass(frozen=True)
class Options:
    """The arguments that a ``Simulation`` takes."""

    seed: int
    minibatch_size: int | None
    unroll: int
    device: str | None
    engine: str | None
    #: False if ``seed`` was drawn at random.
    seed_given: bool

    @classmethod
    def checked(
        cls,
        network: object,
        seed: object,
        batch: object,
        unroll: object,
        device: str | None,
        engine: str | None,
    ) -> "Options":
        """The options, or an error for the first that is wrong."""
        base = getattr(network, "seed", None)
        given = seed is not None or base is not None
        if seed is None:
            seed = np.random.randint(maxint) if base is None else base + 1
        if batch is not None:
            batch = whole_number(batch, "Simulator.minibatch_size", 1)
        if not isinstance(device, str | None):
            raise ValidationError(
                f'must be None or a name such as "/gpu:0", got {device!r}.',
                attr="Simulator.device",
            )
        if engine not in _ENGINES:
            raise ValidationError(
                f"must be one of {_ENGINES}, got {engine!r}.", attr="Simulator.engine"
            )
        unroll = whole_number(unroll, "Simulator.unroll_simulation", 1)
        seed = checked_seed(seed, "Simulator.seed")
        return cls(seed, batch, unroll, device, engine, given)


def present(device: str | None) -> str | None:
    """The device, or None for a GPU on a machine that has none."""
    if (
        device is not None
        and re.search(r"\bgpu\b", device, re.I)
        and not backends.has_gpu()
    ):
        warn(
            f"The device {device!r} was asked for, but Keras finds no GPU on this "
            "machine, so the simulator runs on the CPU."
        )
        return None
    return device


def checked_seed(seed: object, argument: str) -> int:
    """A seed that NumPy takes."""
    seed = whole_number(seed, argument, 0)
    if seed >= 2**32:
        raise ValidationError(f"must be less than 2**32, got {seed}.", attr=argument)
    return seed


def check_network(
    network: object, model: object, dt: object, caller: str = "Simulator"
) -> None:
    """Refuse what cannot be built."""
    if not isinstance(model, nengo.builder.Model | None):
        raise ValidationError(
            f"expected a nengo.builder.Model, got {model!r}.", attr="Simulator.model"
        )
    if not (isinstance(network, nengo.Network) or (network is None and model)):
        hint = "For a Keras model, pass nengo_dl.Converter(model).net."
        if hasattr(network, "run_steps"):
            hint = "Pass the simulator's network."
        elif isinstance(getattr(network, "net", None), nengo.Network):
            hint = "Pass its .net."
        raise ValidationError(
            f"expected a nengo.Network, got {network!r}. {hint}",
            attr=f"{caller}.network",
        )
    positive(dt, f"{caller}.dt")


def check_precision(settings: Settings) -> None:
    """Warn of a dtype that is too coarse."""
    if settings.dtype == "float16":
        warn(
            "In float16, LIF voltages and slow synapses lose precision, so results "
            "differ from Nengo's. Prefer float32."
        )


def steps_in(seconds: float, dt: float) -> int:
    """The steps in a length of time, with a warning if there are none."""
    number = np.ndim(seconds) == 0 and np.asarray(seconds).dtype.kind in "biuf"
    if not (number and 0 <= seconds < math.inf):
        raise ValidationError(
            f"Must be positive and finite (got {seconds!r}).", attr="time_in_seconds"
        )
    n_steps = int(np.round(float(seconds) / dt))
    if n_steps == 0:
        warn(
            f"{seconds} seconds results in running for 0 timesteps at dt={dt}, so the "
            "simulator stays where it is."
        )
    return n_steps
