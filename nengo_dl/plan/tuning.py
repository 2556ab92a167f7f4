"""
Constants of neurons and synapses that are parameters, and so can be trained.

Such a parameter holds raw numbers, as `nengo_dl.models.ranges` says. Its attribute is
``raw_`` and the constant's name, with one entry per neuron or channel; or ``log_tau``
for the main time constant under ``trainable_tau``, which has as many as it had. In a
formula, a constant named for the attribute stands for the parameter.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import nengo
import numpy as np
from nengo.builder import Model, Operator, Signal
from nengo.builder.neurons import SimNeurons
from nengo.exceptions import BuildError, SimulationError
from nengo.neurons import NeuronType

from nengo_dl import expr
from nengo_dl._support.messages import did_you_mean, listing, warn
from nengo_dl.config import Settings
from nengo_dl.expr import Formula, passes
from nengo_dl.expr.numpy import evaluate
from nengo_dl.models import registry
from nengo_dl.models.ranges import POSITIVE, Range
from nengo_dl.plan import elementwise, filters, neurons, trainability
from nengo_dl.plan import names as naming
from nengo_dl.plan.circuit import LOG_TAU, RAW, Circuit, Parameter, writers_of


def _ranges(op: Operator | None) -> dict[str, Range]:
    """The constants of an operator that can be trained."""
    subject = None if op is None else registry.subject(op)
    if isinstance(subject, NeuronType):
        return neurons.ranges_of(subject)
    if isinstance(subject, nengo.Process) and filters.is_filter(op):
        return {} if filters.order_of(subject) is None else {"tau": POSITIVE}
    return {}


def _start(op: Operator, attribute: str) -> np.ndarray:
    """The raw numbers for the value that a constant was given."""
    name = neurons.constant_name(op, attribute)
    given = np.ravel(getattr(registry.subject(op), name, 1)).astype(float)
    if given.size not in (1, op.output.size):
        raise BuildError(
            f"{name} of {registry.subject(op)} has {given.size} values for "
            f"{op.output.size} neurons. Expected one, or one for each: leave it out of "
            "trainable_constants."
        )
    each = given if attribute == LOG_TAU else np.broadcast_to(given, op.output.size)
    return _ranges(op)[name].raw(each)


def _parameter(
    op: Operator, obj: object, place: str, attribute: str, trainable: bool
) -> Parameter:
    signal = Signal(_start(op, attribute), name=f"{obj}.{attribute}")
    return Parameter(f"{place}.{attribute}", attribute, signal, trainable, obj)


def _operator(
    model: Model, obj: object, writers: Mapping[Signal, Operator]
) -> Operator | None:
    """That of an ensemble's neurons (their rates, if wrapped) or of a synapse."""
    if isinstance(obj, nengo.Ensemble):
        signals = model.sig[obj.neurons]
        return writers.get(signals.get("rate_out", signals.get("out")))
    has_synapse = getattr(obj, "synapse", None) is not None
    return writers.get(model.sig[obj]["weighted"]) if has_synapse else None


class _Choices:
    """The objects and constants that the settings name, and those passed over."""

    def __init__(self, network: nengo.Network | None, settings: Settings) -> None:
        self.settings = settings
        self.taus = trainability.tuned_objects(network)
        self.named = trainability.tuned_constants(network)
        self.without_tau: list[object] = []
        self.idle: list[str] = []
        self.found: set[str] = set()
        self.known: set[str] = set()

    def of(self, obj: object, op: Operator | None) -> Iterator[str]:
        """The attribute of each of an object's parameters."""
        known = _ranges(op)
        names, own = self.named.get(obj, ((), False))
        self.known |= known.keys()
        if own and (unknown := [name for name in names if name not in known]):
            raise BuildError(_no_such(unknown[0], str(obj), known))
        main = "tau_rc" if isinstance(obj, nengo.Ensemble) else "tau"
        if obj in self.taus and not (main in names and main in known):
            model = isinstance(op, SimNeurons) and neurons.neuron_model(op.neurons)
            if main in known and (main == "tau" or (model and model.tunable)):
                yield LOG_TAU
            else:
                self.without_tau.append(obj)
        for name in (name for name in known if name in names):
            assert op is not None
            if not np.isfinite(_start(op, RAW + name)).all():
                raise BuildError(
                    f"{name} of {obj} is at the end of its range, where training could "
                    "not move it. Start it a little inside."
                )
            self.found.add(name)
            if not self._has_gradient(op, name):
                self.idle.append(f"{name} of {obj}")
            yield RAW + name

    def _has_gradient(self, op: Operator, name: str) -> bool:
        if type(op) is not SimNeurons or self.settings.inference_only:
            return True
        model = neurons.neuron_model(op.neurons)
        if model is None:
            return True  # Its trace will tell.
        formula = elementwise.in_training(model.dynamics, self.settings)
        leaf = expr.constant(name) if name in model.attributes else expr.variable("J")
        return leaf in passes.differentiated(formula)

    def report(self) -> None:
        """Say which settings came to nothing."""
        asked = {name for names, _ in self.named.values() for name in names}
        if unknown := sorted(asked - self.found):
            raise BuildError(
                _no_such(unknown[0], "any object that it is set for", self.known)
            )
        if self.without_tau:
            warn(
                f"trainable_tau has no effect on {len(self.without_tau)} object(s), "
                f"such as {self.without_tau[0]}: it needs LIF neurons, or a Lowpass or "
                "Alpha synapse with tau > 0."
            )
        if self.idle:
            warn_of_idle(self.idle, self.settings)


def warn_of_idle(constants: list[str], settings: Settings) -> None:
    """Name the constants that were to be trained, but have no gradient."""
    hint = "" if settings.surrogate else " Some need surrogate=True."
    names = listing(constants, 3)
    warn(f"No gradient reaches {names}, so fit leaves that as it is.{hint}")


def _no_such(name: str, owner: str, known: Iterable[str]) -> str:
    names = sorted(known)
    advice = f" These can be trained: {', '.join(names)}." if names else ""
    return (
        f"trainable_constants names {name!r}, which is no constant of {owner}."
        f"{did_you_mean(name, names)}{advice} It takes the numbers that a neuron "
        "type holds, and tau of a Lowpass or Alpha synapse with tau > 0."
    )


def tuned_parameters(
    model: Model,
    places: Mapping[object, str],
    writers: Mapping[Signal, Operator],
    settings: Settings,
) -> dict[Operator, tuple[Parameter, ...]]:
    """``Circuit.tuned``."""
    choices, found = _Choices(model.toplevel, settings), {}
    for obj, place in places.items():
        if obj not in choices.taus and obj not in choices.named:
            continue
        op = _operator(model, obj, writers)
        if attributes := list(choices.of(obj, op)):
            trains = not settings.inference_only
            found[op] = tuple(_parameter(op, obj, place, x, trains) for x in attributes)
    choices.report()
    return found


def with_room_for(model: Model, circuit: Circuit, wanted: Iterable[str]) -> Circuit:
    """
    The circuit, with a parameter that does not train for each of these names.

    It passes over a name whose object has no such constant.
    """
    owners = {
        place: obj
        for obj, place in naming.places(model.toplevel)
        if obj in model.params
    }
    writers, tuned, added = writers_of(circuit.operators), dict(circuit.tuned), []
    for name in wanted:
        place, _, attribute = name.rpartition(".")
        op = _operator(model, owners[place], writers) if place in owners else None
        if op is None or (
            constant := neurons.constant_name(op, attribute)
        ) not in _ranges(op):
            continue
        own = tuned.get(op, ())
        if constant in (neurons.constant_name(op, p.attribute) for p in own):
            setting = "tau" if attribute == LOG_TAU else "constants"
            raise SimulationError(
                f"The file has {constant} of {owners[place]} as trainable_{setting} "
                "trains it, and this network has the other setting. Load it under its "
                "own, call freeze_params, then change the setting. Nothing was loaded."
            )
        added.append(_parameter(op, owners[place], place, attribute, False))
        tuned[op] = (*own, added[-1])
    parameters = (*circuit.parameters, *added)
    return replace(circuit, tuned=tuned, parameters=parameters) if added else circuit


def constants(
    circuit: Circuit, values: Mapping[Parameter, np.ndarray]
) -> dict[object, dict[str, np.ndarray]]:
    """By owner and name, the constants that these values of parameters stand for."""
    found: dict[object, dict[str, np.ndarray]] = {}
    for op, parameters in circuit.tuned.items():
        for parameter in (p for p in parameters if p in values):
            name = neurons.constant_name(op, parameter.attribute)
            formula = Formula({name: _ranges(op)[name].value(expr.constant(RAW))})
            own = found.setdefault(parameter.owner, {})
            own |= evaluate(formula, {RAW: values[parameter].astype(float)})
    return found
