"""Reading the neuron types that have a definition in ``models``."""

from functools import cache, partial

import nengo
import numpy as np
from nengo.builder.neurons import SimNeurons
from nengo.neurons import NeuronType

from nengo_dl import expr, models
from nengo_dl._support.identity import by_identity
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


class Populations:
    """Reads ``SimNeurons``. What thousands of them share is worked out once."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._model = by_identity(_model_and_shapes)
        self._fixed, self._tuned = (
            by_identity(partial(self._kind, tuned=tuned)) for tuned in (False, True)
        )

    def understands(self, op: SimNeurons) -> bool:
        """Whether its type has a definition, which its signals and constants suit."""
        (model, shapes), shape = self._model(op.neurons), op.output.shape
        if model is None or op.J.shape != shape or not shapes <= {(), (1,), shape}:
            return False
        return all(
            getattr(op.state.get(n), "shape", None) == shape for n in model.state
        )

    def _kind(
        self, neuron_type: NeuronType, tuned: bool
    ) -> tuple[kinds.Neurons, dict[str, np.ndarray | float], tuple[str, ...]]:
        """With the values of its constants, and the states that have a residual."""
        model, dt = self._model(neuron_type)[0], self._flow.circuit.dt
        assert model is not None
        constants: dict[str, np.ndarray | float] = {
            name: np.asarray(value, float) if np.ndim(value) else float(value)  # type: ignore[arg-type]
            for name, value in model.constants(neuron_type, dt).items()
        }
        slow = tuple(
            state
            for state, tau in model.time_constants.items()
            if precision.is_slow(
                self._flow, dt / constants[tau], tau == "tau_rc" and tuned
            )
        )
        return kinds.Neurons(_dynamics(model, tuned, slow), model), constants, slow

    def read(self, op: SimNeurons) -> None:
        """Add a population that this `understands`."""
        flow, log_tau = self._flow, self._flow.circuit.time_constants.get(op)
        kind, constants, slow = (self._tuned if log_tau else self._fixed)(op.neurons)
        output = flow.port(op.output.size)
        member = kinds.Population(output.size, constants, output.start, log_tau)
        unit = Unit(kind, {"J": flow.read(op.J)}, member, essential=True)
        flow.add(unit, output=output)
        flow.write(op.output, output.value)
        assert kind.model is not None
        for name in kind.model.state:
            port = unit.outputs[name] = flow.state(op.state[name])
            flow.write(op.state[name], port.value)
        for name in slow:
            unit.outputs[name + passes.RESIDUAL] = precision.residual(
                flow, op.state[name]
            )


def _model_and_shapes(
    neuron_type: NeuronType,
) -> tuple[NeuronModel | None, set[tuple[int, ...]]]:
    """The definition, if all its constants are real, and the shapes that they have."""
    model = neuron_model(neuron_type)
    names = model.attributes if model else ()
    values = [np.asarray(getattr(neuron_type, name)) for name in names]
    real = all(x.dtype.kind in "biuf" for x in values)
    return model if real else None, {x.shape for x in values}


@cache
def _dynamics(model: NeuronModel, tuned: bool, slow: tuple[str, ...]) -> Dynamics:
    tau = {expr.constant("tau_rc"): expr.exp(expr.constant("log_tau"))} if tuned else {}
    return model.dynamics.rewritten(
        lambda formula: passes.compensated(passes.substitute(formula, tau), slow)
    )
