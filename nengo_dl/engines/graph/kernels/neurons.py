"""Groups of neurons: which equation each type runs, in inference and in training."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
from keras import ops

from nengo_dl.engines.graph.backends import Values
from nengo_dl.engines.graph.kernels import dynamics, noise
from nengo_dl.engines.graph.kernels.packing import Packing
from nengo_dl.engines.graph.kernels.stage import Kernel, Mode, Traits, lower
from nengo_dl.engines.graph.kernels.surrogate import spikes_for
from nengo_dl.plan.kinds import Neurons
from nengo_dl.plan.plan import Group

Equation = Callable[..., Values]


@dataclass(frozen=True)
class Model:
    """A type's step, and those that replace it on rates and under ``lif_smoothing``."""

    step: Equation
    rate: Equation | None = None
    smooth: Equation | None = None
    random: bool = False


MODELS = {
    "RectifiedLinear": Model(dynamics.relu),
    "LeakyReLU": Model(dynamics.relu),
    "Sigmoid": Model(dynamics.sigmoid),
    "Tanh": Model(dynamics.tanh),
    "LIFRate": Model(dynamics.lif_rate),
    "SoftLIFRate": Model(dynamics.soft_lif_rate),
    "AdaptiveLIFRate": Model(dynamics.adaptive(dynamics.lif_rate)),
    "SpikingRectifiedLinear": Model(dynamics.spiking_relu, dynamics.relu),
    "SpikingLeakyReLU": Model(dynamics.spiking_leaky_relu, dynamics.relu),
    "LIF": Model(dynamics.lif, dynamics.lif_rate, dynamics.soft_lif_rate),
    "AdaptiveLIF": Model(
        dynamics.adaptive(dynamics.lif),
        dynamics.adaptive(dynamics.lif_rate),
        dynamics.adaptive(dynamics.soft_lif_rate),
    ),
    "Izhikevich": Model(dynamics.izhikevich),
    "RegularSpiking": Model(dynamics.regular_spiking, dynamics.mean_rate),
    "StochasticSpiking": Model(
        dynamics.stochastic_spiking, dynamics.mean_rate, None, True
    ),
    "PoissonSpiking": Model(dynamics.poisson_spiking, dynamics.mean_rate, None, True),
}

# The state that only spikes use, and that stands still on rates.
_MEMBRANE = ("voltage", "refractory_time")


@lower.register
def _neurons(kind: Neurons, group: Group, packing: Packing) -> Kernel:
    model, settings = MODELS[kind.model], packing.settings
    constants = {name: float(value) for name, value in kind.constants}
    constants.update(dt=packing.dt, bound=_bound(kind, group, packing.dt))
    trained = model.step
    resting: tuple[str, ...] = ()
    if model.rate and not settings.surrogate:
        trained, resting = model.rate, _MEMBRANE
        if model.smooth and settings.lif_smoothing:
            trained, constants["sigma"] = model.smooth, float(settings.lif_smoothing)
    tau_rc = _tau_rc(group, packing) if kind.tuned else None
    streams = _streams(group, packing) if model.random else ""
    wide = "float64" if packing.dtype == "float64" else "float32"  # rates overflow 16

    def apply(given: Values, values: Values, mode: Mode) -> Values:
        c = SimpleNamespace(**constants, portable=mode.portable)
        c.spikes = spikes_for(mode.training and settings.surrogate)
        c.uniform = lambda: noise.uniform(values, values[streams], wide)
        if tau_rc:
            c.tau_rc = ops.cast(values[tau_rc], wide)
        unused = ("output", *(resting if mode.training else ()))
        arguments = {k: ops.cast(x, wide) for k, x in given.items() if k not in unused}
        results = (trained if mode.training else model.step)(c, **arguments)
        return {role: ops.cast(x, packing.dtype) for role, x in results.items()}

    return Kernel(apply, lambda mode: Traits(resting if mode.training else ()))


def _bound(kind: Neurons, group: Group, dt: float) -> float:
    """``dt / tau_rc``, if that limits the arguments of LIF's expm1 and log1p."""
    tau_rc, voltage = dict(kind.constants).get("tau_rc"), group.outputs.get("voltage")
    if kind.tuned or not tau_rc or voltage is None:
        return math.inf
    below_threshold = np.all(np.asarray(voltage.initial) <= 1)
    return dt / float(tau_rc) if below_threshold else math.inf


def _tau_rc(group: Group, packing: Packing) -> str:
    members = group.members
    taus = packing.stack([m.log_tau for m in members]).then(lambda x: ops.exp(x[:, 0]))
    owners = np.repeat(np.arange(len(members)), [m.size for m in members])
    return packing.add(packing.take(taus, owners, len(members)))


def _streams(group: Group, packing: Packing) -> str:
    streams = np.concatenate([m.stream + np.arange(m.size) for m in group.members])
    return packing.constant(streams.astype("int32"))
