"""One step of ``fit``, as a TensorFlow function with a fixed signature."""

from collections.abc import Callable

import numpy as np
from keras import ops
from nengo.exceptions import SimulationError, ValidationError

from nengo_dl.deploy import optimizers
from nengo_dl.deploy.stream import Spec, StreamingStep
from nengo_dl.deploy.target import Ports, Sample
from nengo_dl.deploy.verify import NamedArrays, fed_arrays
from nengo_dl.engines.graph.backends import Values
from nengo_dl.runtime.feeds import by_port
from nengo_dl.runtime.ports import PROBE
from nengo_dl.runtime.simulation import Simulation
from nengo_dl.training import advice
from nengo_dl.training.model import SimulatorModel
from nengo_dl.training.trainer import Trainer

LOSS = "loss"
#: Inputs and targets.
Minibatch = tuple[Sample, Sample]

_ARGUMENT, _CHECKED_STEPS = "Simulator.export.train", 2


def _example_batch(train: Minibatch) -> Minibatch:
    """The ``(x, y)`` of the ``train`` option."""
    if not (isinstance(train, (tuple, list)) and len(train) == 2):
        raise ValidationError(
            f"expected one minibatch as (x, y), got {type(train).__name__}. Its shapes "
            "become those of the exported step.",
            attr=_ARGUMENT,
        )
    return train[0], train[1]


class TrainStep:
    """
    Trains a copy of the simulation with a copy of its compiled optimizer.

    ``variables`` is all that the step reads or changes. Those of TensorNodes' layers
    are shared with the original, and are put back after the trial with ``fit``.
    """

    def __init__(
        self, simulation: Simulation, train: Minibatch, inputs: Ports, outputs: Ports
    ) -> None:
        if outputs is not None:
            raise ValidationError(
                "an export that trains has every probe. Leave outputs out.",
                attr="Simulator.export.outputs",
            )
        compiled = getattr(simulation.trainer, "keras_model", None)
        if compiled is None or compiled.objective is None or compiled.optimizer is None:
            raise SimulationError(
                "Call compile(optimizer, loss=...) before exporting a training step."
            )
        x, y = _example_batch(train)
        given = by_port(y, simulation.circuit.outputs, PROBE, _ARGUMENT)
        self.targets = {
            probe.name: array.astype(simulation.settings.dtype)
            for probe, array in given.items()
            if probe.name in compiled.objective.losses
        }
        shapes = {name: array.shape for name, array in self.targets.items()}
        if not shapes or any(len(s) != 3 or not s[0] for s in shapes.values()):
            raise ValidationError(
                "expected targets of shape (batch, steps, size) for the probes with a "
                f"loss, {list(compiled.objective.losses)}, got {shapes}.",
                attr=_ARGUMENT,
            )
        self.batch, self._steps = next(iter(shapes.values()))[:2]
        self.stream = StreamingStep(simulation, inputs, None, self.batch)
        self.inputs = fed_arrays(self.stream, x, "train")
        self._steps = next((a.shape[1] for a in self.inputs.values()), self._steps)
        self.trainer = _trainer_like(compiled, self.stream.simulation)
        model = self.trainer.keras_model
        self.variables = [*model.trainable_variables, *model.optimizer.variables]
        self.variables += self.stream.graph.non_trainable_variables
        self._expected = self._fit()

    @property
    def example(self) -> NamedArrays:
        """The minibatch, by the names of the input nodes and the probes."""
        return self.inputs | self.targets

    @property
    def specs(self) -> dict[str, Spec]:
        """The step's arguments."""
        return {name: Spec(a.shape, a.dtype.name) for name, a in self.example.items()}

    def __call__(self, given: Values) -> Values:
        """Update the variables, and give the loss from before that."""
        import tensorflow as tf

        from nengo_dl.training.replicas.tensorflow import gradients_of

        model, graph = self.trainer.keras_model, self.stream.graph
        assert model.objective is not None
        inputs = self.stream.node_values(given, self.batch, self._steps)
        extent = ops.zeros((self.batch, self._steps, 0), self.stream.dtype)
        targets = {name: given[name] for name in self.targets}
        with tf.GradientTape() as tape:
            probes = graph([*inputs, extent], training=True)
            outputs = {
                name: ops.broadcast_to(y, (self.batch, *y.shape[1:]))
                for name, y in zip(self.stream.probes, probes, strict=False)
            }
            terms = model.objective.terms(targets, outputs, {}, slice(0, self.batch))
            loss = model.objective.total(terms, graph.losses)
            scaled = model.optimizer.scale_loss(loss)
        trainable = model.trainable_variables
        gradients = gradients_of(tape, scaled, [v.value for v in trainable])
        model.optimizer.apply(gradients, trainable)
        return {LOSS: loss}

    def values(self) -> list[np.ndarray]:
        """The variables' current values."""
        return [np.array(variable.numpy()) for variable in self.variables]

    def _fit(self) -> list[np.ndarray]:
        """The trainable values after a few steps of ``fit``, which are then undone."""
        before, model = self.values(), self.trainer.keras_model
        try:
            # At its end, fit would replace the parameters with their moving average.
            model.optimizer.finalize_variable_values = lambda variables: None
            self.trainer.fit(
                self.inputs or None,
                self.targets,
                self._steps,
                epochs=_CHECKED_STEPS,
                shuffle=False,
                verbose=0,
            )
            return self.values()[: len(model.trainable_variables)]
        finally:
            for variable, value in zip(self.variables, before, strict=True):
                variable.assign(value)

    def check(
        self,
        runtime: str,
        step: Callable[[NamedArrays], list[np.ndarray]],
        tolerance: float,
    ) -> float:
        """
        Raise unless the reloaded ``step``, which gives its variables, follows ``fit``.

        Gives the difference in the parameters as a fraction of how far they moved.
        """
        for _ in range(_CHECKED_STEPS):
            got = step(self.example)
        moved = wrong = 0.0
        for start, expected, value in zip(
            self.values(), self._expected, got, strict=False
        ):
            rounding = 2 * _CHECKED_STEPS * np.spacing(np.abs(expected))
            excess = np.maximum(np.abs(value - expected) - rounding, 0)
            wrong += float(np.sum(excess, dtype=float))
            moved += float(np.sum(np.abs(expected - start), dtype=float))
        error = wrong / (moved or 1)
        # Adam and its kin turn a gradient that is only rounding into a whole step.
        if not error <= 10 * tolerance:
            raise SimulationError(
                f"In {runtime}, {_CHECKED_STEPS} exported training steps differ from "
                f"fit's by {error:.3g} of how far the parameters moved. Nothing was "
                "written. Check that the loss is finite, or raise tolerance=."
            )
        return error


def _trainer_like(compiled: SimulatorModel, scratch: Simulation) -> Trainer:
    trainer = scratch.trainer = Trainer(scratch)
    for ours, theirs in zip(scratch.graph.banks, compiled.graph.banks, strict=True):
        ours.trainable = theirs.trainable
    advice.require_trainable(scratch, trainer.keras_model)
    assert compiled.objective is not None
    original, given = compiled.optimizer, compiled.objective.given
    theirs, ours = compiled.trainable_variables, trainer.keras_model.trainable_variables
    optimizer = optimizers.copy_for(original, theirs, ours)
    trainer.compile(optimizer, loss=given["loss"], loss_weights=given["loss_weights"])
    optimizers.take_over(trainer.keras_model.optimizer, ours, original, theirs)
    return trainer
