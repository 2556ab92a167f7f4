"""Errors and warnings about calls that would run, but not as the user means."""

from typing import Any

import keras
import numpy as np
from nengo.exceptions import SimulationError, ValidationError

from nengo_dl._support.checks import is_finite
from nengo_dl._support.messages import listing, warn
from nengo_dl.plan.circuit import Input
from nengo_dl.plan.kinds import Call
from nengo_dl.plan.plan import Plan
from nengo_dl.runtime.simulation import Simulation
from nengo_dl.training.barriers import warn_of_barriers
from nengo_dl.training.examples import Examples


class Checks:
    """Checks every minibatch of one call, and advises once, on the first."""

    def __init__(
        self,
        simulation: Simulation,
        model: Any,
        kind: str,
        stateful: bool,
        callbacks: list[Any],
    ) -> None:
        self.simulation, self.model = simulation, model
        self.kind, self.stateful = kind, stateful
        self.outputs = {port.name: port for port in simulation.circuit.outputs}
        self.advised = False
        # Users' own code in the network may replace NaN, and this callback expects it.
        self.nan_is_foreseen = any(
            isinstance(group.kind, Call) and group.inputs
            for group in simulation.plan.groups
        ) or any(isinstance(c, keras.callbacks.TerminateOnNaN) for c in callbacks)

    def __call__(self, examples: Examples) -> None:
        size = self.simulation.minibatch_size
        if self.stateful and examples.count % size:
            raise ValidationError(
                f"a stateful call needs whole minibatches of {size}, got "
                f"{examples.count} examples. Trim or pad the data, or leave stateful "
                "off.",
                attr=f"Simulator.{self.kind}.x",
            )
        self._check_inputs(examples)
        for name, target in examples.targets.items():
            if loss := self.model.objective.losses.get(name):
                loss.check_labels(target, (self.outputs[name].shape or (1,))[-1])
        if not self.advised:
            self.advised = True
            self._advise(examples)

    def _check_inputs(self, examples: Examples) -> None:
        """A neuron is silent on NaN, so the loss would not show what it destroys."""
        for port, array in examples.inputs.items():
            if self.nan_is_foreseen or is_finite(array):
                continue
            if is_finite(array[..., _columns_in_use(self.simulation.plan, port)]):
                continue
            problem = f"data for {port.owner} holds NaN or infinity"
            remedy = "Replace those values, as np.nan_to_num does."
            if self.kind == "fit":
                raise ValidationError(
                    f"{problem}, which would turn parameters into NaN. {remedy}",
                    attr="Simulator.fit.x",
                )
            warn(f"The {problem}, so those examples' results mean nothing. {remedy}")
            self.nan_is_foreseen = True

    def _advise(self, examples: Examples) -> None:
        if self.kind != "predict":
            self._check_targets(examples)
            self._warn_of_unscored(examples)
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
        for name, loss in objective.losses.items():
            if name in examples.targets:
                port = self.outputs[name]
                steps = examples.n_steps if port.keep_history else 1
                loss.warn_of_misfit(examples.targets[name], (steps, *port.shape))

    def _warn_of_unscored(self, examples: Examples) -> None:
        metrics = self.model.objective.metrics.items()
        if idle := [repr(key) for key, m in metrics if m.probe not in examples.targets]:
            warn(
                f"There is no target for the probe of {listing(idle)}, so that result "
                "is 0, whatever the network does. Give the probe a target in y too."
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


def _columns_in_use(plan: Plan, port: Input) -> np.ndarray:
    """Which of an input's values anything reads, other than a probe of the input."""
    groups = (*plan.groups, *plan.updates)
    terms = [t for g in groups for linear in g.inputs.values() for t in linear.terms]
    terms += [t for r in plan.readouts for t in r.value.terms if t.factors.size]
    buffer = plan.inputs[plan.circuit.inputs.index(port)]
    used = np.zeros(port.size, bool)
    for term in terms:
        if term.buffer is buffer:
            used[term.columns] = True
    return used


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
