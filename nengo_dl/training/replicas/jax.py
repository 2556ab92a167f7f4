"""Steps on JAX. Under ``DataParallel``, JAX itself shares out the rows."""

import contextlib
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TypeVar

import jax
import keras
import numpy as np
from nengo.exceptions import SimulationError

from nengo_dl.engines.graph.backends import Tensor
from nengo_dl.training.batches import Batch
from nengo_dl.training.replicas.protocol import (
    CompiledStep,
    Pullback,
    Replicas,
    Tensors,
    remembered,
)
from nengo_dl.training.stateless import detached
from nengo_dl.training.steps import Contribution, Findings, MinibatchStep

Changes = dict[int, Tensor]
Measure = Callable[[Tensors, Batch], tuple[Findings, Changes]]


class JaxStep(CompiledStep):
    """
    Pure functions of the variables' values, the trainable ones first.

    The values are not donated to them, and so outlast a step that fails.
    """

    def __init__(self, step: MinibatchStep, devices: "JaxDevices") -> None:
        self.step, self.devices, model = step, devices, step.model
        self.trainable = model.trainable_variables if step.trains else []
        self.updated = [*self.trainable]
        if step.trains:
            self.updated += model.optimizer.variables
        self._joined = step.joined_update() if devices.distribution is None else None
        read = [*self.updated, *model.variables, *model.graph.metrics_variables]
        if step.method != "predict":
            read += [*model.metrics_variables, *model.compiled_objective.variables]
        self.variables = list({id(variable): variable for variable in read}.values())
        self.eager = model.run_eagerly or model.jit_asked is False
        self._apply = self._pure_apply if self.eager else jax.jit(self._pure_apply)
        self._traces: dict[Hashable, Measure] = {}

    def _measure(self, values: Tensors, batch: Batch) -> tuple[Findings, Changes]:
        """A function for each shape, since one would keep the programs of all."""
        if self.eager:
            return self._pure_measure(values, batch)
        key = tuple(x.shape for x in jax.tree.leaves(batch))
        if key not in self._traces:
            remembered(self._traces, key, jax.jit(partial(self._pure_measure)))
        return self._traces[key](values, batch)

    def _pure_measure(self, values: Tensors, batch: Batch) -> tuple[Findings, Changes]:
        step, rows, count = self.step, slice(None), len(self.trainable)

        def scaled() -> tuple[Tensor, Contribution]:
            outcome = step.forward(batch, rows)
            return count and step.model.optimizer.scale_loss(outcome.loss), outcome

        def forward(trainable: Tensors) -> tuple[Tensor, tuple[Contribution, Tensors]]:
            (loss, outcome), new = detached(
                scaled, self.variables, trainable + values[count:]
            )
            return loss, (outcome, new[count:])

        if count:
            gradients, (outcome, rest) = jax.grad(forward, has_aux=True)(values[:count])
        else:
            gradients, (outcome, rest) = [], forward([])[1]

        def finish() -> Findings:
            step.record(batch, rows, outcome)
            squares = step.squares(gradients)
            return Findings(step.logs(batch), outcome.outputs, gradients, squares)

        findings, new = detached(finish, self.variables, values[:count] + rest)
        return findings, _changes(values, new)

    def _pure_apply(self, values: Tensors, gradients: Tensors) -> Changes:
        optimizer, count = self.step.model.optimizer, len(self.trainable)
        if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
            # Its `apply` assigns within a branch, which JAX cannot trace.
            weights, state = optimizer.stateless_apply(
                values[count:], gradients, values[:count]
            )
            return _changes(values, weights + state)
        if self._joined is None:
            update = partial(optimizer.apply, gradients, self.trainable)
        else:
            update = partial(self._joined.apply, gradients)
        _, new = detached(update, self.updated, values)
        return _changes(values, new)

    def measure(self, batch: Batch) -> Findings:
        return _run(self._measure, self.variables, self.devices.place(batch))

    def apply(self, gradients: Tensors) -> None:
        _run(lambda *both: (None, self._apply(*both)), self.updated, gradients)

    def trace(self, batch: Batch) -> None:
        if not self.eager:
            values = [variable.value for variable in self.variables]
            jax.eval_shape(self._measure, values, self.devices.place(batch))


def _changes(old: Tensors, new: Tensors) -> Changes:
    """Leaving out what did not change saves a copy of it in every step."""
    return {i: value for i, value in enumerate(new) if value is not old[i]}


Given = TypeVar("Given")
Result = TypeVar("Result")


def _run(
    function: Callable[[Tensors, Given], tuple[Result, Changes]],
    variables: Sequence[keras.Variable],
    given: Given,
) -> Result:
    # Waiting lets the fault of a Python node arrive before anything is kept.
    result, changes = jax.block_until_ready(
        function([variable.value for variable in variables], given)
    )
    for index, value in changes.items():
        variables[index].assign(value)
    return result


class JaxDevices(Replicas):
    """One device, or those of a ``keras.distribution.DataParallel``."""

    def __init__(self, distribution: keras.distribution.DataParallel | None) -> None:
        self.distribution = distribution
        if distribution is not None:
            mesh = distribution.device_mesh
            self.count = mesh.shape[mesh.axis_names.index(distribution.batch_dim_name)]
            if jax.process_count() > 1:
                raise SimulationError(
                    "On JAX, a simulator uses the devices of one process. For several "
                    "machines, use TensorFlow's MultiWorkerMirroredStrategy."
                )

    def scope(self) -> contextlib.AbstractContextManager[object]:
        if self.distribution is None:
            return contextlib.nullcontext()
        return self.distribution.scope()

    def place(self, batch: Batch) -> Batch:
        """Share out the rows. Where they do not divide, every device gets them all."""
        distribution = self.distribution
        if distribution is None:
            return jax.tree.map(jax.numpy.asarray, batch)

        def share(array: np.ndarray) -> Tensor:
            layout = distribution.get_data_layout(array.shape)
            if len(array) % self.count or array.size == 0:
                layout = keras.distribution.TensorLayout(
                    [None] * array.ndim, layout.device_mesh
                )
            return jax.device_put(array, layout.backend_layout)

        return jax.tree.map(share, batch)

    def compile(self, step: MinibatchStep) -> CompiledStep:
        return JaxStep(step, self)

    def pullback(self, function: Callable[[Tensors], Tensors]) -> Pullback:
        def both(inputs: Tensors, weights: Tensors | None) -> tuple[Tensors, Tensors]:
            outputs, back = jax.vjp(function, inputs)
            return outputs, [] if weights is None else back(weights)[0]

        return jax.jit(both)
