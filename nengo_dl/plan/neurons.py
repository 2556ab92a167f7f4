"""Reading the neuron types that have a definition in ``models``."""

from functools import cache

import nengo
import numpy as np
from nengo.builder.neurons import SimNeurons
from nengo.neurons import NeuronType

from nengo_dl import expr, models
from nengo_dl.expr import passes
from nengo_dl.models import Dynamics, NeuronModel, registry
from nengo_dl.plan import kinds, precision
from nengo_dl.plan.flow import Flow, Unit


def neuron_model(neuron_type: NeuronType) -> NeuronModel | None:
    """The definition that simulates a neuron type, if any does."""
    cls: type = type(neuron_type)
    if registry.kernel_for(cls) or registry.is_patched(neuron_type):
        return None
    model = models.model_of(cls)
    # Anything but one of Nengo's frozen parameters could change during a run.
    declared = (
        getattr(cls, name, None) for name in (model.attributes if model else ())
    )
    frozen = (isinstance(p, nengo.params.Parameter) and p.readonly for p in declared)
    return model if all(frozen) else None


def tunable_tau(neuron_type: NeuronType) -> np.ndarray | None:
    """The ``tau_rc`` that ``trainable_tau`` would train, as one value or one each."""
    model = neuron_model(neuron_type)
    return np.ravel(neuron_type.tau_rc) if model and model.tunable else None


def model_for(op: SimNeurons) -> NeuronModel | None:
    """The definition for an operator, if its signals and constants suit it."""
    model, shape = neuron_model(op.neurons), op.output.shape
    if model is None or op.J.shape != shape:
        return None
    state = (getattr(op.state.get(name), "shape", None) for name in model.state)
    values = (np.asarray(getattr(op.neurons, name)) for name in model.attributes)
    fits = (x.dtype.kind in "biuf" and x.shape in ((), (1,), shape) for x in values)
    return model if all(s == shape for s in state) and all(fits) else None


@cache
def _dynamics(model: NeuronModel, tuned: bool, slow: tuple[str, ...]) -> Dynamics:
    tau = {expr.constant("tau_rc"): expr.exp(expr.constant("log_tau"))} if tuned else {}
    return model.dynamics.rewritten(
        lambda formula: passes.compensated(passes.substitute(formula, tau), slow)
    )


def read_neurons(flow: Flow, op: SimNeurons, model: NeuronModel) -> None:
    """Add a population of the built-in type ``model``."""
    dt, log_tau = flow.circuit.dt, flow.circuit.time_constants.get(op)
    constants = {
        name: np.asarray(value, float) if np.ndim(value) else float(value)  # type: ignore[arg-type]
        for name, value in model.constants(op.neurons, dt).items()
    }
    slow = tuple(
        state
        for state, tau in model.time_constants.items()
        if precision.is_slow(
            flow, dt / constants[tau], tau == "tau_rc" and bool(log_tau)
        )
    )
    kind = kinds.Neurons(_dynamics(model, log_tau is not None, slow), model)
    output = flow.port(op.output.size)
    member = kinds.Population(output.size, constants, output.start, log_tau)
    unit = Unit(kind, {"J": flow.read(op.J)}, member, essential=True)
    flow.add(unit, output=output)
    flow.write(op.output, output.value)
    for name in model.state:
        port = unit.outputs[name] = flow.state(op.state[name])
        flow.write(op.state[name], port.value)
    for name in slow:
        unit.outputs[name + passes.RESIDUAL] = precision.residual(flow, op.state[name])
