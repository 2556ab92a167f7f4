"""Steps on JAX. Under ``DataParallel``, JAX itself shares out the rows."""

import contextlib
import itertools
from collections.abc import Callable
from typing import Any

import jax
import keras
import numpy as np
from nengo.exceptions import SimulationError

from nengo_dl.training.replicas import Program, Replicas, detached


def distributed() -> bool:
    """Whether a Keras distribution is in force."""
    return keras.distribution.distribution() is not None


def make(minibatch_size: int) -> Replicas:
    """The replicas in force."""
    return Devices(keras.distribution.distribution())


class JaxProgram(Program):
    """
    A step as a pure function of the model's variables, in the lists that Keras uses.

    They are not donated to it, so they outlast a step that fails.
    """

    def __init__(self, step: Any, replicas: "Devices") -> None:
        self.step, self.replicas, model = step, replicas, step.model
        self.groups = [model.trainable_variables, model.non_trainable_variables]
        if step.trains:
            self.groups.append(model.optimizer.variables)
        if step.kind != "predict":
            self.groups.append(model.metrics_variables)
        self.variables = list(itertools.chain(*self.groups))
        self.eager = model.run_eagerly or model.jit_asked is False
        self.function: Any = self._pure if self.eager else jax.jit(self._pure)

    def _pure(self, values: list[Any], batch: Any) -> Any:
        step, rows = self.step, slice(None)
        count = len(self.groups[0]) if step.trains else 0

        def forward(trainable: list[Any]) -> Any:
            def run() -> Any:
                outcome = step.forward(batch, rows)
                return count and step.model.optimizer.scale_loss(outcome.loss), outcome

            (loss, outcome), new = detached(
                run, self.variables, trainable + values[count:]
            )
            return loss, (outcome, new[count:])

        function = jax.grad(forward, has_aux=True) if count else forward
        gradients, (outcome, rest) = function(values[:count])

        def finish() -> Any:
            norms = {}
            if step.trains:
                norms = step.measure(gradients)
                step.model.optimizer.apply(gradients, self.groups[0])
            step.record(batch, rows, outcome)
            return step.report(outcome.outputs, norms)

        report, new = detached(finish, self.variables, values[:count] + rest)
        # Leaving out what did not change saves a copy of it in every step.
        changed = {
            i: after
            for i, (before, after) in enumerate(zip(values, new, strict=True))
            if after is not before
        }
        return report, changed

    def _run(self, values: list[Any], batch: Any) -> Any:
        # Waiting lets the fault of a Python node arrive before anything is kept.
        return jax.block_until_ready(self.function(values, self.replicas.place(batch)))

    def __call__(self, batch: Any) -> Any:
        report, changed = self._run([v.value for v in self.variables], batch)
        for index, value in changed.items():
            self.variables[index].assign(value)
        return report

    def trace(self, batch: Any) -> None:
        if not self.eager:
            self.function.trace(
                [v.value for v in self.variables], self.replicas.place(batch)
            )

    def for_keras(
        self, drive: Callable[[Callable[[Any], Any]], Any]
    ) -> Callable[..., Any]:
        def function(state: Any, iterator: Any) -> Any:
            values = list(itertools.chain(*state))

            def run(batch: Any) -> Any:
                report, changed = self._run(values, batch)
                values[:] = [changed.get(i, value) for i, value in enumerate(values)]
                return report

            try:
                logs = drive(run)
            except BaseException:
                # Keras' loop has emptied the variables, and would leave them so.
                self.replicas.sync(self.step.model)
                for variable, value in zip(self.variables, values, strict=True):
                    variable.assign(value)
                raise
            rest = iter(values)
            return logs, tuple([next(rest) for _ in group] for group in self.groups)

        return function


class _Endless(keras.utils.PyDataset):
    num_batches = None

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def __getitem__(self, index: int) -> Any:
        return (np.zeros(self.size, "float32"),)


class Devices(Replicas):
    """One device, or those of a ``keras.distribution.DataParallel``."""

    def __init__(self, distribution: Any) -> None:
        self.distribution = distribution
        if distribution is not None:
            mesh = distribution.device_mesh
            self.count = mesh.shape[mesh.axis_names.index(distribution.batch_dim_name)]
            if jax.process_count() > 1:
                raise SimulationError(
                    "On JAX, a simulator uses the devices of one process. For several "
                    "machines, use TensorFlow's MultiWorkerMirroredStrategy."
                )

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        if self.distribution is None:
            return contextlib.nullcontext()
        return self.distribution.scope()

    def sync(self, model: Any) -> None:
        model.jax_state_sync()

    def place(self, batch: Any) -> Any:
        """Share out the rows. Where they do not divide, every device gets them all."""
        if self.distribution is None:
            return jax.tree.map(jax.numpy.asarray, batch)

        def share(array: np.ndarray) -> Any:
            layout = self.distribution.get_data_layout(array.shape)
            if len(array) % self.count or array.size == 0:
                layout = keras.distribution.TensorLayout(
                    [None] * array.ndim, layout.device_mesh
                )
            return jax.device_put(array, layout.backend_layout)

        return jax.tree.map(share, batch)

    def placeholder(self) -> Any:
        return _Endless(self.count)

    def program(self, step: Any) -> Program:
        return JaxProgram(step, self)

    def pullback(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def both(inputs: list[Any], weights: list[Any]) -> Any:
            outputs, back = jax.vjp(function, inputs)
            return outputs, [] if weights is None else back(weights)[0]

        return jax.jit(both)
