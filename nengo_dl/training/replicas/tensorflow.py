"""Steps on TensorFlow, on one device."""

import math
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import tensorflow as tf
from nengo.exceptions import SimulationError

from nengo_dl._support.messages import warn
from nengo_dl.engines.graph.backends import Tensor
from nengo_dl.engines.graph.backends.tensorflow import compiles
from nengo_dl.engines.graph.kernels.program import ROOM
from nengo_dl.engines.graph.kernels.shares import CREW
from nengo_dl.training.batches import Batch
from nengo_dl.training.joined import FEW_VARIABLES, JoinedUpdate, assign, joined
from nengo_dl.training.model import SimulatorModel
from nengo_dl.training.optimizers import leaves
from nengo_dl.training.replicas.protocol import (
    CompiledStep,
    Pullback,
    Replicas,
    Tensors,
    remembered,
)
from nengo_dl.training.steps import Findings, MinibatchStep


def distributed() -> bool:
    """Whether a strategy is in force."""
    return bool(tf.distribute.has_strategy())


def gradients_of(tape: tf.GradientTape, loss: Tensor, sources: Tensors) -> Tensors:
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


class TensorFlowStep(CompiledStep):
    """``tf.function``s, of which `measure` is traced for each shape of minibatch."""

    compiles = staticmethod(compiles)

    def __init__(self, step: MinibatchStep) -> None:
        self.step, model = step, step.model
        asked = model.jit_asked
        self.eager = model.run_eagerly
        few = len(model.trainable_variables) <= FEW_VARIABLES
        self.jit = model.graph.compile_outside and few if asked is None else asked
        self.jit = self.jit and model.graph.supports_jit and not self.eager
        self._joined = step.joined_update()
        # Keeping the traces here spares users TensorFlow's warnings about retracing.
        self._traces: dict[Hashable, Callable[[Batch], Findings]] = {}
        self._update: Callable[[Tensors], None] | None = None

    def traced(
        self, body: Callable[[Any], Any], example: Any, foreign: bool
    ) -> Callable[[Any], Any]:
        """``body`` for arguments like ``example``. See `with_xla` for ``foreign``."""
        return self.with_xla(body, (example,), foreign).get_concrete_function(example)

    def with_xla(
        self, body: Callable[..., Any], arguments: tuple[Any, ...], foreign: bool
    ) -> tf.types.experimental.PolymorphicFunction:
        """
        ``body`` as a ``tf.function``, compiled if that is wanted.

        If it has ``foreign`` code, which XLA may not take, and the user has left the
        choice to us, XLA is asked first.
        """
        function = tf.function(body, autograph=False, jit_compile=self.jit)
        ask = foreign and self.jit and self.step.model.jit_asked is None
        if ask and not self.compiles(function, *arguments):
            return tf.function(body, autograph=False)
        return function

    @property
    def foreign_scores(self) -> bool:
        """Whether there is a loss or metric that may not compile."""
        step = self.step
        return step.method != "predict" and not step.model.compiled_objective.plain

    def run(self, batch: Batch) -> Findings:
        """What `measure` traces."""
        step, rows, gradients = self.step, slice(None), []
        if step.trains:
            with tf.GradientTape() as tape:
                outcome = step.forward(batch, rows)
                loss = step.model.optimizer.scale_loss(outcome.loss)
            weights = [variable.value for variable in step.model.trainable_variables]
            gradients = gradients_of(tape, loss, weights)
            gradients = [joined(gradients)] if self._joined else gradients
        else:
            outcome = step.forward(batch, rows)
        step.record(batch, rows, outcome)
        squares = step.squares(gradients)
        return Findings(step.logs(batch), outcome.outputs, gradients, squares)

    def update(self, gradients: Tensors) -> None:
        """What `apply` traces."""
        model = self.step.model
        model.optimizer.apply(gradients, model.trainable_variables)

    def measure(self, batch: Batch) -> Findings:
        return self.trace(batch)(tf.nest.map_structure(tf.constant, batch))

    def apply(self, gradients: Tensors) -> None:
        if self._update is None and self._joined:
            self._update = _in_calls(self._joined)
        elif self._update is None and not self.eager:
            inner = leaves(self.step.model.optimizer)
            foreign = any(not type(o).__module__.startswith("keras.") for o in inner)
            self._update = self.traced(self.update, gradients, foreign)
        (self._update or self.update)(gradients)

    def trace(self, batch: Batch) -> Callable[[Batch], Findings]:
        if self.eager:
            return self.run
        specs = batch
        if batch.hints:
            specs = tf.nest.map_structure(
                lambda x: tf.TensorSpec(x.shape, x.dtype), batch
            )
            if ROOM in batch.hints and self._takes_any_length:
                specs = _of_any_length(specs)
        shapes = ((tuple(x.shape), x.dtype.name) for x in tf.nest.flatten(specs))
        names: list[Hashable] = [frozenset(part) for part in specs[2:]]
        key: Hashable = (*shapes, *names)
        if key in self._traces:
            return self._traces[key]
        if batch.hints:
            # The loop compiles itself. XLA can neither call SciPy, nor forget a shape.
            function = tf.function(partial(self.run), autograph=False)
            traced = function.get_concrete_function(specs)
        else:
            example = tf.nest.map_structure(tf.constant, batch)
            traced = self.traced(self.run, example, self.foreign_scores)
        return remembered(self._traces, key, traced)

    @property
    def _takes_any_length(self) -> bool:
        """A user's loss or metric may count on knowing the number of steps."""
        model = self.step.model
        return self.step.method == "predict" or all(
            score.stock for score in model.compiled_objective.scores
        )


def _in_calls(update: JoinedUpdate) -> Callable[[Tensors], None]:
    """
    ``update.apply`` for a joined gradient.

    The variables are arguments, so that all the groups share two traces.
    """
    groups = [[variable.value for variable in group] for group in update.groups]
    vector = tf.TensorSpec(
        [sum(map(math.prod, (v.shape for v in groups[0])))], groups[0][0].dtype
    )

    def traced(body: Callable[..., Any], *specs: Any) -> Callable[..., Any]:
        return tf.function(partial(body), autograph=False).get_concrete_function(*specs)

    read, write = traced(joined, groups[0]), traced(assign, groups[0], vector)
    step = traced(update.update, vector, [vector] * len(groups))

    def apply(gradients: Tensors) -> None:
        vectors = step(*gradients, [read(group) for group in groups])
        for group, values in zip(groups, vectors, strict=True):
            write(group, values)

    return apply


def _of_any_length(specs: Batch) -> Batch:
    def relaxed(spec: tf.TensorSpec) -> tf.TensorSpec:
        if spec.shape[1:2] != specs.extent.shape[1:2]:
            return spec
        return tf.TensorSpec((spec.shape[0], None, *spec.shape[2:]), spec.dtype)

    hints = {
        key: spec if key in (ROOM, CREW) else tf.TensorSpec([None], spec.dtype)
        for key, spec in specs.hints.items()
    }
    return tf.nest.map_structure(relaxed, specs)._replace(hints=hints)


class OneDevice(Replicas):
    """No distribution."""

    def check(self, model: SimulatorModel) -> None:
        if distributed():
            raise SimulationError(
                "The simulator was made outside this strategy. Make it inside `with "
                "strategy.scope():`."
            )

    def compile(self, step: MinibatchStep) -> CompiledStep:
        return TensorFlowStep(step)

    def pullback(self, function: Callable[[Tensors], Tensors]) -> Pullback:
        def both(inputs: Tensors, weights: Tensors | None) -> tuple[Tensors, Tensors]:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(inputs)
                outputs = function(inputs)
            if weights is None:
                return outputs, []
            gradients = tape.gradient(outputs, inputs, weights, "zero")
            return outputs, [tf.convert_to_tensor(g) for g in gradients]

        return tf.function(both, autograph=False)
