"""What NIR cannot express: some of it can be approximated, and the rest is refused."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import nengo
import numpy as np
from nengo.neurons import NeuronType

from nengo_dl.deploy.wiring import Wiring, has_neurons, watches_output
from nengo_dl.models import chip_form


@dataclass(frozen=True)
class Gap:
    """Something about ``obj`` that NIR lacks. Unless ``fatal``, it can be left out."""

    obj: Any
    what: str
    fatal: bool = False


@dataclass(frozen=True)
class Nearest:
    """The NIR neuron nearest to a type. It leaks unless ``tau`` is None."""

    tau: Any
    amplitude: float
    lacks: tuple[str, ...] = ()


def euler_tau(tau: float, dt: float) -> float:
    """The time constant whose Euler step is the exact step of ``tau``."""
    return dt / -np.expm1(-dt / tau)


def nearest(neuron_type: NeuronType, dt: float) -> Nearest | None:
    """None, if no NIR neuron is like ``neuron_type``."""
    if (form := chip_form(neuron_type)) is None:
        return None
    base = getattr(neuron_type, "base_type", neuron_type)
    amplitude = base.amplitude * (1 if base is neuron_type else neuron_type.amplitude)
    tau = np.asarray(base.tau_rc, float) if form.leaks else None
    if tau is not None and form.nir_lacks:
        tau = euler_tau(tau, dt)
    rests = ["refractory period"] if np.any(getattr(base, "tau_ref", 0)) else []
    return Nearest(tau, amplitude, (*rests, *form.nir_lacks))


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


def _synapse_gaps(obj: Any, synapse: Any) -> Iterator[Gap]:
    if synapse is not None and type(synapse) is not nengo.Lowpass:
        yield Gap(obj, f"the synapse {synapse}", fatal=type(synapse) is not nengo.Alpha)


def gaps(wiring: Wiring, units: list[Any], dt: float) -> Iterator[Gap]:
    """All that NIR lacks for these ensembles, nodes and probes, and their inputs."""
    for unit in (unit for unit in units if unit not in wiring.inputs.values()):
        links = wiring.into(unit)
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
        for link in links:
            yield from _synapse_gaps(link.origin, link.synapse)
            if not link.linear:
                what = "a learning rule" if link.learns else "a Python function"
                yield Gap(link.origin, what, fatal=True)
