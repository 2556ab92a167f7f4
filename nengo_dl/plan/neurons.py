"""Reading the neuron types that have a definition in ``models``."""

from collections.abc import Mapping
from functools import cache, partial

import nengo
import numpy as np
from nengo.builder import Operator
from nengo.builder.neurons import SimNeurons
from nengo.neurons import NeuronType

from nengo_dl import expr, models
from nengo_dl._support.identity import by_identity
from nengo_dl.expr import Formula, passes
from nengo_dl.models import Dynamics, NeuronModel, registry
from nengo_dl.models.ranges import THRESHOLD, Range, has_added_threshold, ranges
from nengo_dl.plan import kinds, precision
from nengo_dl.plan.circuit import LOG_TAU, RAW
from nengo_dl.plan.flow import Flow, Unit
from nengo_dl.varied import PerNeuron, can_vary


def plain(neuron_type: NeuronType) -> NeuronType:
    """The type inside a ``PerNeuron``, or else the type itself."""
    each = type(neuron_type) is PerNeuron and not registry.is_patched(neuron_type)
    return neuron_type.neuron_type if each else neuron_type


def neuron_model(neuron_type: NeuronType) -> NeuronModel | None:
    """The definition that simulates a neuron type, if any does."""
    neuron_type = plain(neuron_type)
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


def ranges_of(neuron_type: NeuronType) -> dict[str, Range]:
    """The constants of a neuron type that can be trained."""
    model, inner = neuron_model(neuron_type), plain(neuron_type)
    own = models.model_of(type(inner)) is None and can_vary(inner)
    return ranges(model, inner) if model or own else {}


class Populations:
    """Reads ``SimNeurons``. What thousands of them share is worked out once."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._model = by_identity(_model_and_shapes)
        self._fixed = by_identity(partial(self._kind, trained={}))

    def understands(self, op: SimNeurons) -> bool:
        """Whether its type has a definition, which its signals and constants suit."""
        (model, shapes), shape = self._model(op.neurons), op.output.shape
        if model is None or op.J.shape != shape or not shapes <= {(), (1,), shape}:
            return False
        return all(
            getattr(op.state.get(n), "shape", None) == shape for n in model.state
        )

    def _kind(
        self, neuron_type: NeuronType, trained: Mapping[str, str]
    ) -> tuple[kinds.Neurons, dict[str, np.ndarray | float], tuple[str, ...]]:
        """
        With the values of its constants, and the states that have a residual.

        ``trained`` gives the attribute of each constant that is a parameter.
        """
        model, dt = self._model(neuron_type)[0], self._flow.circuit.dt
        assert model is not None
        given, inner = model.constants(neuron_type, dt), plain(neuron_type)
        varied = {} if inner is neuron_type else neuron_type.constants
        divided = has_added_threshold(model) and THRESHOLD in {*varied, *trained}
        if divided:
            given[THRESHOLD] = varied.get(THRESHOLD, 1)
        constants: dict[str, np.ndarray | float] = {
            name: np.asarray(value, float) if np.ndim(value) else float(value)  # type: ignore[arg-type]
            for name, value in given.items()
        }
        slow = tuple(
            state
            for state, tau in model.time_constants.items()
            if precision.is_slow(self._flow, dt / constants[tau], tau in trained)
        )
        allowed = ranges(model, inner) if trained else {}
        tuned = tuple((name, leaf, allowed[name]) for name, leaf in trained.items())
        dynamics = _dynamics(model, divided, tuned, slow)
        return kinds.Neurons(dynamics, model), constants, slow

    def read(self, op: SimNeurons) -> None:
        """Add a population that this `understands`."""
        flow, tuned = self._flow, self._flow.circuit.tuned.get(op, ())
        trained = {constant_name(op, p.attribute): p.attribute for p in tuned}
        found = self._kind(op.neurons, trained) if tuned else self._fixed(op.neurons)
        kind, constants, slow = found
        output = flow.port(op.output.size)
        member = kinds.Population(output.size, constants, output.start, tuned)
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
def _dynamics(
    model: NeuronModel,
    divided: bool,
    tuned: tuple[tuple[str, str, Range], ...],
    slow: tuple[str, ...],
) -> Dynamics:
    """``tuned`` has each trained constant's name, its attribute and its range."""
    J = expr.variable("J")
    current = {J: J * (1 / expr.constant(THRESHOLD))} if divided else {}
    values = {
        expr.constant(name): allowed.value(expr.constant(attribute))
        for name, attribute, allowed in tuned
    }

    def rewrite(formula: Formula) -> Formula:
        formula = passes.substitute(passes.substitute(formula, current), values)
        return passes.compensated(formula, slow)

    return model.dynamics.rewritten(rewrite)


def constant_name(op: Operator, attribute: str) -> str:
    """The constant of an operator's that a parameter with this attribute replaces."""
    if attribute == LOG_TAU:
        return "tau_rc" if type(op) is SimNeurons else "tau"
    return attribute.removeprefix(RAW)
