"""What NIR cannot express: some of it can be approximated, and the rest is refused."""

from collections.abc import Iterator
from dataclasses import dataclass

import nengo
import numpy as np
from nengo.neurons import NeuronType
from nengo.synapses import Synapse

from nengo_dl.deploy.wiring import LinkEnd, Wiring, has_neurons, owner, watches_output
from nengo_dl.models import chip_form
from nengo_dl.models.ranges import THRESHOLD
from nengo_dl.plan.neurons import plain
from nengo_dl.synapses import Delay
from nengo_dl.varied import PerChannel


@dataclass(frozen=True)
class Gap:
    """Something about ``obj`` that NIR lacks. Unless ``fatal``, it can be left out."""

    obj: object
    what: str
    fatal: bool = False


@dataclass(frozen=True, eq=False)
class Nearest:
    """The NIR neuron nearest to a type. It leaks unless ``tau`` is None."""

    tau: np.ndarray | None
    amplitude: np.ndarray
    threshold: np.ndarray
    lacks: tuple[str, ...] = ()


def needed_units(wiring: Wiring) -> list[LinkEnd]:
    """The probes, and the inputs, nodes and ensembles that can affect them."""
    units = list(wiring.probes.values())
    seen = set(units)
    for unit in units:
        sources = dict.fromkeys(owner(link.source) for link in wiring.into(unit))
        units += [source for source in sources if source not in seen]
        seen.update(sources)
    return units[::-1]


def euler_tau(tau: np.ndarray | float, dt: float) -> np.ndarray:
    """The time constant whose Euler step is the exact step of ``tau``."""
    return dt / -np.expm1(-dt / np.asarray(tau, float))


def kind_of(synapse: Synapse) -> type:
    """The class of a synapse, or of the one that a ``PerChannel`` varies."""
    return type(synapse.synapse if type(synapse) is PerChannel else synapse)


def delay_of(synapse: Synapse, dt: float) -> np.ndarray:
    """The steps by which a synapse delays, if it does no more, and otherwise 0."""
    if isinstance(synapse, Delay):
        return np.maximum(synapse.steps(synapse.seconds.shape, dt), 1)
    return np.array(int(type(synapse) is nengo.Lowpass and not np.any(synapse.tau)))


def nearest(neuron_type: NeuronType, dt: float) -> Nearest | None:
    """None, if no NIR neuron is like ``neuron_type``."""
    if (form := chip_form(plain(neuron_type))) is None:
        return None
    base = getattr(neuron_type, "base_type", neuron_type)
    amplitude = base.amplitude * (1 if base is neuron_type else neuron_type.amplitude)
    tau = np.asarray(base.tau_rc, float) if form.leaks else None
    if tau is not None and form.nir_lacks:
        tau = euler_tau(tau, dt)
    rests = ["refractory period"] if np.any(getattr(base, "tau_ref", 0)) else []
    threshold = np.asarray(getattr(base, "constants", {}).get(THRESHOLD, 1), float)
    return Nearest(
        tau, np.asarray(amplitude, float), threshold, (*rests, *form.nir_lacks)
    )


def _ensemble_gaps(ens: nengo.Ensemble, dt: float) -> Iterator[Gap]:
    neuron = nearest(ens.neuron_type, dt) if has_neurons(ens) else None
    if neuron is None:
        yield Gap(ens, f"{ens.neuron_type} neurons", fatal=True)
        return
    lacks = list(neuron.lacks)
    state = ens.neuron_type.make_state(ens.n_neurons, np.random.RandomState(0))
    lacks += ["initial voltage"] if np.any(state["voltage"]) else []
    lacks += ["noise"] if ens.noise is not None else []
    if lacks:
        yield Gap(ens, f"the {', '.join(lacks)} of {type(ens.neuron_type).__name__}")


def _synapse_gaps(obj: object, synapse: Synapse | None) -> Iterator[Gap]:
    if synapse is not None and (kind := kind_of(synapse)) not in (nengo.Lowpass, Delay):
        yield Gap(obj, f"the synapse {synapse}", fatal=kind is not nengo.Alpha)


def gaps(wiring: Wiring, dt: float) -> Iterator[Gap]:
    """All that NIR lacks for what can affect the probes."""
    units = needed_units(wiring)
    for projection in wiring.plastic:
        if owner(projection.post_obj) in units:
            yield Gap(projection, "plasticity", fatal=True)
    for unit in (unit for unit in units if unit not in wiring.inputs.values()):
        if isinstance(unit, nengo.Ensemble):
            yield from _ensemble_gaps(unit, dt)
        elif isinstance(unit, nengo.Probe):
            yield from _synapse_gaps(unit, unit.synapse)
            if not watches_output(unit):
                yield Gap(unit, f"a probe of {unit.attr!r}", fatal=True)
        elif hasattr(unit, "tensor_func"):
            yield Gap(unit, "a TensorNode's function", fatal=True)
        elif callable(unit.output) or isinstance(unit.output, nengo.Process):
            yield Gap(unit, "a Python function", fatal=True)
        for link in wiring.into(unit):
            yield from _synapse_gaps(link.origin, link.synapse)
            if not link.linear:
                what = "a learning rule" if link.learns else "a Python function"
                yield Gap(link.origin, what, fatal=True)
