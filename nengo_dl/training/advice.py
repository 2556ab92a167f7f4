"""Errors and warnings about calls that would run, but not as the user means."""

import collections
from collections.abc import Iterable
from typing import Any

import nengo
from nengo.builder import Operator, Signal
from nengo.exceptions import SimulationError, ValidationError

from nengo_dl.messages import listing, warn
from nengo_dl.plan.kinds import Host
from nengo_dl.runtime.simulation import Simulation
from nengo_dl.training.examples import Examples


class Checks:
    """Checks every minibatch of one call, and advises once, on the first."""

    def __init__(
        self, simulation: Simulation, model: Any, kind: str, stateful: bool
    ) -> None:
        self.simulation, self.model = simulation, model
        self.kind, self.stateful = kind, stateful
        self.outputs = {port.name: port for port in simulation.circuit.outputs}
        self.advised = False

    def __call__(self, examples: Examples) -> None:
        size = self.simulation.minibatch_size
        if self.stateful and examples.count % size:
            raise ValidationError(
                f"a stateful call needs whole minibatches of {size}, got "
                f"{examples.count} examples. Trim or pad the data, or leave stateful "
                "off.",
                attr=f"Simulator.{self.kind}.x",
            )
        for name, target in examples.targets.items():
            if loss := self.model.objective.losses.get(name):
                loss.check_labels(target, (self.outputs[name].shape or (1,))[-1])
        if not self.advised:
            self.advised = True
            self._advise(examples)

    def _advise(self, examples: Examples) -> None:
        if self.kind != "predict":
            self._check_targets(examples)
        if examples.n_steps == 1 and not self.stateful:
            self._warn_of_synapses()
        if self.kind == "fit":
            scored = self.model.objective.losses.keys() & examples.targets.keys()
            warn_of_barriers(self.simulation, [self.outputs[n].signal for n in scored])

    def _check_targets(self, examples: Examples) -> None:
        objective = self.model.objective
        missing = [name for name in objective.losses if name not in examples.targets]
        nothing = len(missing) == len(objective.losses)
        if self.kind == "fit" and nothing and not self.model.graph.keras_layers:
            raise ValidationError(
                f"no probe has both a loss and a target. Those with a loss: "
                f"{list(objective.losses)}; with a target: {list(examples.targets)}. "
                "Give both, through compile(loss=...) and fit(y=...).",
                attr="Simulator.fit.y",
            )
        if missing and (nothing or isinstance(objective.given["loss"], dict)):
            warn(
                f"There is a loss but no target for {listing(map(repr, missing))}, "
                "so that loss is 0. A loss that ignores its target still needs one, "
                "such as zeros of shape (examples, 1, 1)."
            )

    def _warn_of_synapses(self) -> None:
        network, objective = self.simulation.network, self.model.objective
        names = objective.losses if objective else self.outputs
        objects = [self.outputs[name].owner for name in names]
        objects += network.all_connections if network else []
        if slow := [str(obj) for obj in objects if obj.synapse is not None]:
            warn(
                "This call runs for one step, but a synapse passes nothing on until "
                f"the next step, and there are synapses on {listing(slow)}. Use "
                "synapse=None, or more steps."
            )


def require_trainable(simulation: Simulation, model: Any) -> None:
    """Refuse to train a network in which nothing can change."""
    if simulation.settings.inference_only:
        raise SimulationError(
            f"{simulation.network} has inference_only=True, so it has no gradients. "
            "Make a simulator without that setting."
        )
    if model is not None and not model.trainable_variables:
        raise SimulationError(
            f"{simulation.network} has nothing to train. A connection from a Node or "
            "from neurons has weights only if it has a transform, and objects can be "
            "frozen by configure_settings(trainable=False) or "
            "net.config[obj].trainable."
        )


def _upstream(
    start: Iterable[Signal], writers: dict[Signal, list[Operator]], stop: set[Operator]
) -> set[Any]:
    """The signals and operators that ``start`` depends on, up to ``stop``."""
    todo = [signal.base for signal in start]
    seen: set[Any] = set(todo)
    while todo:
        for operator in writers[todo.pop()]:
            if operator not in seen:
                seen.add(operator)
                fresh = {s.base for s in operator.reads} - seen
                if operator not in stop:
                    seen |= fresh
                    todo += fresh
    return seen


def warn_of_barriers(simulation: Simulation, signals: list[Signal]) -> None:
    """Name the trainable parameters that reach ``signals`` only through Python code."""
    plan, circuit = simulation.plan, simulation.circuit
    groups = (*plan.groups, *plan.updates)
    hosts = [g.kind.operator for g in groups if isinstance(g.kind, Host)]
    if not hosts:
        return
    writers = collections.defaultdict(list)
    for operator in circuit.operators:
        for signal in (*operator.sets, *operator.incs, *operator.updates):
            writers[signal.base].append(operator)
    reached = _upstream(signals, writers, set(hosts))
    hidden = _upstream(signals, writers, set()) - reached
    lost: dict[Any, str] = {
        p.signal.base: f"the {p.attribute} of {p.owner}"
        for p in circuit.parameters
        if p.trainable and p.signal.base in hidden
    }
    for operator, layer in simulation.graph.layer_of.items():
        if operator in hidden and layer.trainable_weights:
            lost[operator] = f"the weights of {operator.tag}"
    if lost:
        barriers = [
            _owner(op, simulation.model)
            for op in hosts
            if op in reached and lost.keys() & _upstream(op.reads, writers, set())
        ]
        warn(
            f"No gradient passes through the Python code of {listing(barriers)}, so "
            f"fit cannot train {listing(lost.values())}. Use a TensorNode or "
            "register_kernel, or mark those objects as not trainable."
        )


def _owner(operator: Operator, model: Any) -> str:
    """The node or neurons whose code an operator runs, or else its own description."""
    written = {*operator.sets, *operator.incs, *operator.updates}
    for obj, signals in model.sig.items():
        if not isinstance(obj, nengo.Connection) and signals.get("out") in written:
            return str(obj)
    return str(operator.tag or operator)
