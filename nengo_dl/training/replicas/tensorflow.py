"""Steps on TensorFlow, on one device."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from nengo.exceptions import SimulationError

from nengo_dl._support.messages import warn
from nengo_dl.training.replicas import Program, Replicas


def distributed() -> bool:
    """Whether a strategy is in force."""
    return bool(tf.distribute.has_strategy())


def make(minibatch_size: int) -> Replicas:
    """The replicas in force."""
    if not distributed():
        return OneDevice()
    from nengo_dl.training.replicas.strategy import Strategy

    return Strategy(tf.distribute.get_strategy(), minibatch_size)


def gradients_of(tape: Any, loss: Any, sources: list[Any]) -> list[Any]:
    """The gradients, with zeros where there are none, as on JAX."""
    gradients = tape.gradient(loss, sources)
    if all(gradient is None for gradient in gradients):
        warn(
            "The loss has no gradient with respect to any trainable parameter, so fit "
            "will change nothing. Check that the loss is differentiable, and that its "
            "probes depend on something trainable."
        )
    return [
        tf.zeros_like(source) if gradient is None else tf.convert_to_tensor(gradient)
        for source, gradient in zip(sources, gradients, strict=True)
    ]


class TensorFlowProgram(Program):
    """A step as a ``tf.function``, traced once for each shape of minibatch."""

    def __init__(self, step: Any) -> None:
        self.step, model = step, step.model
        asked = model.jit_asked
        self.optional = asked is None and step.kind != "predict"
        self.eager = model.run_eagerly
        self.jit = model.graph.compile_outside if asked is None else asked
        self.jit = self.jit and model.graph.supports_jit and not self.eager
        self._traces: dict[Any, Any] = {}

    def graph(self) -> Any:
        """`run`, ready to be traced."""
        return tf.function(self.run, autograph=False, jit_compile=self.jit)

    def run(self, batch: Any) -> Any:
        """One step."""
        step, rows, norms = self.step, slice(None), {}
        if step.trains:
            optimizer, variables = step.model.optimizer, step.model.trainable_variables
            with tf.GradientTape() as tape:
                outcome = step.forward(batch, rows)
                loss = optimizer.scale_loss(outcome.loss)
            gradients = gradients_of(tape, loss, [v.value for v in variables])
            norms = step.measure(gradients)
            optimizer.apply(gradients, variables)
        else:
            outcome = step.forward(batch, rows)
        step.record(batch, rows, outcome)
        return step.report(outcome.outputs, norms)

    def __call__(self, batch: Any) -> Any:
        batch = tf.nest.map_structure(tf.constant, batch)
        try:
            return self.trace(batch)(batch)
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError):
            # XLA cannot compile every loss or metric, and says so before it runs any.
            if not (self.optional and self.jit):
                raise
        self.jit, self._traces = False, {}
        return self.trace(batch)(batch)

    def trace(self, batch: Any) -> Any:
        if self.eager:
            return self.run
        # Keeping the traces here spares users TensorFlow's warnings about retracing.
        leaves = [
            (tuple(x.shape), tf.as_dtype(x.dtype)) for x in tf.nest.flatten(batch)
        ]
        key = (*leaves, frozenset(batch.targets), frozenset(batch.weights))
        if key not in self._traces:
            specs = tf.nest.pack_sequence_as(batch, [tf.TensorSpec(*x) for x in leaves])
            self._traces[key] = self.graph().get_concrete_function(specs)
        return self._traces[key]

    def for_keras(
        self, drive: Callable[[Callable[[Any], Any]], Any]
    ) -> Callable[..., Any]:
        return lambda iterator: drive(self)


class OneDevice(Replicas):
    """No distribution."""

    def check(self, model: Any) -> None:
        if distributed():
            raise SimulationError(
                "The simulator was made outside this strategy. Make it inside `with "
                "strategy.scope():`."
            )

    def placeholder(self) -> Any:
        return tf.data.Dataset.from_tensors([0.0]).repeat()

    def program(self, step: Any) -> Program:
        return TensorFlowProgram(step)

    def pullback(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def both(inputs: list[Any], weights: list[Any]) -> Any:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(inputs)
                outputs = function(inputs)
            if weights is None:
                return outputs, []
            gradients = tape.gradient(outputs, inputs, weights, "zero")
            return outputs, [tf.convert_to_tensor(g) for g in gradients]

        return tf.function(both, autograph=False)
