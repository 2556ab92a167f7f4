"""Reading the neuron types that have built-in kernels."""

from functools import lru_cache
from typing import Any

import nengo

from nengo_dl import neurons
from nengo_dl.models import registry
from nengo_dl.plan import kinds
from nengo_dl.plan.flow import Flow, Unit

_LIF = ("tau_rc", "tau_ref", "amplitude")
_CONSTANTS: dict[type, tuple[str, ...]] = {
    nengo.RectifiedLinear: ("amplitude",),
    nengo.SpikingRectifiedLinear: ("amplitude",),
    neurons.LeakyReLU: ("amplitude", "negative_slope"),
    neurons.SpikingLeakyReLU: ("amplitude", "negative_slope"),
    nengo.Sigmoid: ("tau_ref",),
    nengo.Tanh: ("tau_ref",),
    nengo.LIFRate: _LIF,
    neurons.SoftLIFRate: (*_LIF, "sigma"),
    nengo.LIF: (*_LIF, "min_voltage"),
    nengo.AdaptiveLIFRate: (*_LIF, "tau_n", "inc_n"),
    nengo.AdaptiveLIF: (*_LIF, "min_voltage", "tau_n", "inc_n"),
    nengo.Izhikevich: ("tau_recovery", "coupling", "reset_voltage", "reset_recovery"),
    nengo.RegularSpiking: ("amplitude",),
    nengo.StochasticSpiking: ("amplitude", "negative"),
    nengo.PoissonSpiking: ("amplitude", "negative"),
}


@lru_cache(maxsize=256)
def _built_in(cls: type) -> type | None:
    return registry.dynamics_of(cls, _CONSTANTS)


def neuron_model(neuron_type: Any) -> type | None:
    """The built-in class whose kernel simulates a neuron type, if any does."""
    cls: type = type(neuron_type)
    return None if registry.kernel_for(cls) else _built_in(cls)


def read_neurons(flow: Flow, op: Any, model: type) -> None:
    """Add a population of the built-in type ``model``."""
    log_tau = flow.circuit.time_constants.get(op)
    constants = tuple(
        (name, float(getattr(op.neurons, name)))
        for name in _CONSTANTS[model]
        if log_tau is None or name != "tau_rc"
    )
    size = op.output.size
    kind = kinds.Neurons(model.__name__, constants, tuned=log_tau is not None)
    output = flow.port(size)
    member = kinds.Population(size, output.start, log_tau)
    unit = Unit(kind, {"J": flow.read(op.J)}, member, essential=True)
    flow.add(unit, output=output)
    flow.write(op.output, output.value)
    for name, signal in op.state.items():
        if name in model.state:  # type: ignore[attr-defined]
            port = unit.outputs[name] = flow.state(signal)
            flow.write(signal, port.value)
