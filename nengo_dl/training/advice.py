"""Errors and warnings about calls that would run, but not as the user means."""

from collections.abc import Sequence

import keras
import numpy as np
from nengo.exceptions import SimulationError, ValidationError

from nengo_dl._support.checks import is_finite
from nengo_dl._support.marks import is_internal
from nengo_dl._support.messages import listing, warn
from nengo_dl.engines.graph.backends import Values
from nengo_dl.plan.circuit import Input
from nengo_dl.plan.kinds import Call, Neurons
from nengo_dl.plan.plan import Plan
from nengo_dl.runtime.simulation import Simulation
from nengo_dl.training.barriers import warn_of_barriers
from nengo_dl.training.examples import Examples
from nengo_dl.training.firing import FiringWatch
from nengo_dl.training.model import SimulatorModel
from nengo_dl.training.steps import MinibatchStep

_REPLACE = "Replace those values, as np.nan_to_num does, or scale them down."
_SKIP = "Replace those values or, to skip NaN, use nengo_dl.losses.nan_mse."


class Advisor:
    """Checks every minibatch of one call, and advises once, on the first."""

    def __init__(
        self,
        simulation: Simulation,
        step: MinibatchStep,
        callbacks: Sequence[keras.callbacks.Callback],
        watch: FiringWatch,
    ) -> None:
        self._watch = watch
        self.simulation, self.step, self.model = simulation, step, step.model
        self.method = f"Simulator.{step.method}"
        self.outputs = {port.name: port for port in simulation.circuit.outputs}
        self.stops_on_nan = any(
            isinstance(callback, keras.callbacks.TerminateOnNaN)
            for callback in callbacks
        )
        # Users' own code in the network may replace NaN.
        self._takes_nan = any(
            isinstance(group.kind, Call) and group.inputs
            for group in simulation.plan.groups
        )
        self._hides_nan = any(
            isinstance(g.kind, Neurons) for g in simulation.plan.groups
        )
        self._advised = self._all_checked = False
        self._reported: set[str] = set()

    def check(self, examples: Examples) -> None:
        """Check a minibatch."""
        if not self._all_checked:
            self.check_values(examples)
        if self.step.trains:
            self._watch.see(examples)
        if not self._advised:
            self._advised = True
            self._advise(examples)

    def check_all(self, examples: Examples) -> None:
        """Check the examples from which every minibatch will be taken."""
        self.check_values(examples)
        arrays = (*examples.inputs.values(), *examples.targets.values())
        self._all_checked = all(isinstance(array, np.ndarray) for array in arrays)

    def check_values(self, examples: Examples) -> None:
        """Check any number of examples, but for values that have not been read."""
        size = self.simulation.minibatch_size
        if self.step.stateful and examples.count % size:
            raise ValidationError(
                f"a stateful call needs whole minibatches of {size}, got "
                f"{examples.count} examples. Trim or pad the data, or leave stateful "
                "off.",
                attr=f"{self.method}.x",
            )
        if not self._takes_nan:
            self._check_inputs(examples)
        if self.step.method != "predict":
            self._check_targets(examples)

    def _check_inputs(self, examples: Examples) -> None:
        """A neuron is silent on NaN, so the loss would not show what it destroys."""
        plan, dtype = self.simulation.plan, self.simulation.settings.dtype
        for port, array in examples.inputs.items():
            if not isinstance(array, np.ndarray) or array.itemsize == 1:
                continue  # It is not read yet, or every dtype holds it.
            if not is_finite(array, dtype):
                if not is_finite(array[..., _columns_in_use(plan, port)], dtype):
                    self._not_finite(f"data for {port.owner}", dtype, "x", _REPLACE)

    def _check_targets(self, examples: Examples) -> None:
        objective = self.model.compiled_objective
        objective.require_targets(examples.targets, f"{self.method}.y")
        for name, target in examples.targets.items():
            if (loss := objective.losses.get(name)) and isinstance(target, np.ndarray):
                loss.check_labels(target, (self.outputs[name].shape or (1,))[-1])
                if loss.needs_finite and not is_finite(target, objective.dtype):
                    what = f"the target of probe {name!r}"
                    self._not_finite(what, objective.dtype, "y", _SKIP)

    def _not_finite(self, what: str, dtype: str, argument: str, remedy: str) -> None:
        problem = f"{what} holds NaN, infinity or a value too large for {dtype}"
        if self.stops_on_nan and argument == "y":
            return
        if self.step.trains:
            raise ValidationError(
                f"{problem}, which would spoil the parameters. {remedy}",
                attr=f"{self.method}.{argument}",
            )
        lasts = self.step.stateful or self.simulation.plan.learned
        if (
            argument == "x"
            and self._hides_nan
            and (lasts or self.step.method != "predict")
        ):
            raise ValidationError(
                f"{problem}, which neurons would hide. {remedy}",
                attr=f"{self.method}.x",
            )
        if what not in self._reported:
            self._reported.add(what)
            warn(f"In {self.method}, {problem}, and so do its results. {remedy}")

    def marked(self, examples: Examples, outputs: Values) -> Values:
        """``outputs``, with NaN from the step on at which an example's input has it."""
        if not (self._reported and self._hides_nan and self.step.method == "predict"):
            return outputs
        plan, limit = self.simulation.plan, np.finfo(self.simulation.settings.dtype).max
        spoiled = np.zeros((examples.count, examples.n_steps), bool)
        for port, x in examples.inputs.items():
            spoiled |= ~np.all(
                abs(x[..., _columns_in_use(plan, port)]) <= limit, axis=2
            )
        spoiled, outputs = np.logical_or.accumulate(spoiled, axis=1), dict(outputs)
        for readout in plan.readouts:
            if any(t.buffer not in (None, *plan.inputs) for t in readout.value.terms):
                y = outputs[readout.output.name] = np.array(
                    outputs[readout.output.name]
                )
                y[spoiled[:, -y.shape[1] :]] = np.nan
        return outputs

    def _advise(self, examples: Examples) -> None:
        if self.step.method != "predict":
            self._advise_on_targets(examples)
        if examples.n_steps == 1 and not self.step.stateful:
            self._warn_of_synapses()

    def _advise_on_targets(self, examples: Examples) -> None:
        objective = self.model.compiled_objective
        scored = objective.losses.keys() & {*examples.targets, *objective.untargeted}
        for name in scored & examples.targets.keys():
            port = self.outputs[name]
            steps = examples.n_steps if port.keep_history else 1
            objective.losses[name].warn_of_misfit(
                examples.targets[name], (steps, *port.shape)
            )
        if idle := objective.asked_in_vain(examples.targets):
            warn(
                f"There is no target for the probe of {listing(map(repr, idle))}, so "
                "that result is left out. Give the probe a target in y too."
            )
        if self.step.trains:
            graph = self.model.graph
            penalized = graph.keras_layers or any(v.regularizer for v in graph.banks)
            if not (scored or penalized):
                raise SimulationError("There is no loss. Call compile(loss=...).")
            warn_of_barriers(self.simulation, [self.outputs[n].signal for n in scored])

    def _warn_of_synapses(self) -> None:
        network, objective = self.simulation.network, self.model.objective
        names = objective.losses if objective else self.outputs
        objects = [self.outputs[name].owner for name in names]
        connections = network.all_connections if network else []
        objects += [conn for conn in connections if not is_internal(conn)]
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


def require_trainable(simulation: Simulation, model: SimulatorModel | None) -> None:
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
