"""
Constants of neurons and synapses that are parameters, and so can be trained.

Such a parameter holds raw numbers, as `nengo_dl.models.ranges` says. Its attribute is
``raw_`` and the constant's name, with one entry per neuron or channel; or ``log_tau``
for the main time constant under ``trainable_tau``, which has as many as it had. In a
formula, a constant named for the attribute stands for the parameter.
"""

from collections.abc import Iterable, Iterator, Mapping

import nengo
import numpy as np
from nengo.builder import Model, Operator, Signal
from nengo.builder.neurons import SimNeurons
from nengo.builder.processes import SimProcess
from nengo.exceptions import BuildError

from nengo_dl import expr
from nengo_dl._support.messages import did_you_mean, listing, warn
from nengo_dl.config import Settings
from nengo_dl.expr import Formula, passes
from nengo_dl.expr.numpy import evaluate
from nengo_dl.models import registry
from nengo_dl.models.ranges import POSITIVE, Range, ranges
from nengo_dl.plan import elementwise, filters, neurons, trainability
from nengo_dl.plan.circuit import LOG_TAU, RAW, Circuit, Parameter


def _ranges(op: Operator | None) -> dict[str, Range]:
    """The constants of an operator that can be trained."""
    if type(op) is SimNeurons and (model := neurons.neuron_model(op.neurons)):
        return ranges(model, neurons.plain(op.neurons))
    if type(op) is SimProcess and filters.is_filter(op):
        return {} if filters.order_of(op.process) is None else {"tau": POSITIVE}
    return {}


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

    def of(self, obj: object, op: Operator | None) -> Iterator[tuple[str, np.ndarray]]:
        """The attribute and the raw values of each of an object's parameters."""
        known = _ranges(op)
        names, own = self.named.get(obj, ((), False))
        self.known |= known.keys()
        if own and (unknown := [name for name in names if name not in known]):
            raise BuildError(_no_such(unknown[0], str(obj), known))
        main = "tau_rc" if isinstance(obj, nengo.Ensemble) else "tau"
        if obj in self.taus and not (main in names and main in known):
            model = neurons.neuron_model(op.neurons) if type(op) is SimNeurons else None
            if main in known and (model is None or model.tunable):
                yield LOG_TAU, np.log(np.ravel(getattr(registry.subject(op), main)))
            else:
                self.without_tau.append(obj)
        for name in (name for name in known if name in names):
            assert op is not None
            start = np.broadcast_to(
                getattr(registry.subject(op), name, 1), op.output.size
            )
            if not np.isfinite(raw := known[name].raw(start.astype(float))).all():
                raise BuildError(
                    f"{name} of {obj} is {start[~np.isfinite(raw)][0]}, at the end of "
                    "its range, where training could not move it. Start it inside."
                )
            self.found.add(name)
            if not self._has_gradient(op, name):
                self.idle.append(f"{name} of {obj}")
            yield RAW + name, raw

    def _has_gradient(self, op: Operator, name: str) -> bool:
        if type(op) is not SimNeurons or self.settings.inference_only:
            return True
        model = neurons.neuron_model(op.neurons)
        assert model is not None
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
            hint = "" if self.settings.surrogate else " Some need surrogate=True."
            warn(
                f"No gradient reaches {listing(self.idle, 3)}, so fit leaves that as "
                f"it is.{hint}"
            )


def _no_such(name: str, owner: str, known: Iterable[str]) -> str:
    names = sorted(known)
    advice = f" These can be trained: {', '.join(names)}." if names else ""
    return (
        f"trainable_constants names {name!r}, which is no constant of {owner}."
        f"{did_you_mean(name, names)}{advice} It takes those of Nengo's and nengo_dl's "
        "neuron types, and tau of a Lowpass or Alpha synapse with tau > 0."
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
        parameters = tuple(
            Parameter(
                f"{place}.{attribute}",
                attribute,
                Signal(raw, name=f"{obj}.{attribute}"),
                not settings.inference_only,
                obj,
            )
            for attribute, raw in choices.of(obj, op)
        )
        if parameters:
            found[op] = parameters
    choices.report()
    return found


def constants(
    circuit: Circuit, values: Mapping[Parameter, np.ndarray]
) -> dict[object, dict[str, np.ndarray]]:
    """By owner and name, the constants that these values of parameters stand for."""
    found: dict[object, dict[str, np.ndarray]] = {}
    for op, parameters in circuit.tuned.items():
        for parameter in (p for p in parameters if p in values):
            name = neurons.constant_name(op, parameter)
            formula = Formula({name: _ranges(op)[name].value(expr.constant(RAW))})
            own = found.setdefault(parameter.owner, {})
            own |= evaluate(formula, {RAW: values[parameter].astype(float)})
    return found
