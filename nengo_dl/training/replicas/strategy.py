"""Steps under a ``tf.distribute`` strategy, with XLA inside each replica."""

import contextlib
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from nengo.exceptions import SimulationError, ValidationError

from nengo_dl.engines.graph.backends import Values
from nengo_dl.training.batches import Batch
from nengo_dl.training.model import SimulatorModel
from nengo_dl.training.optimizers import leaves
from nengo_dl.training.replicas.protocol import CompiledStep, Tensors
from nengo_dl.training.replicas.tensorflow import (
    OneDevice,
    TensorFlowStep,
    gradients_of,
)
from nengo_dl.training.stateless import detached
from nengo_dl.training.steps import Contribution, Findings, MinibatchStep


def _add_up(values: Tensors) -> Tensors:
    """Each value, summed over the replicas."""
    context, sums = tf.distribute.get_replica_context(), {}
    for dtype in dict.fromkeys(value.dtype for value in values):  # one at a time
        alike = [value for value in values if value.dtype == dtype]
        sums[dtype] = iter(context.all_reduce("SUM", alike))
    return [next(sums[value.dtype]) for value in values]


class ReplicatedStep(TensorFlowStep):
    """
    Each replica computes its rows' gradients in a pure, compiled function.

    The exchanges stay outside that function, since XLA cannot compile them on a CPU.
    """

    def __init__(self, step: MinibatchStep, replicas: "Strategy") -> None:
        self.replicas = replicas
        super().__init__(step)

    def traced(
        self, body: Callable[[Any], Any], example: Any, foreign: bool
    ) -> Callable[[Any], Any]:
        return tf.function(body, autograph=False).get_concrete_function(example)

    @staticmethod
    def compiles(function: Callable[..., Any], *like: Any) -> bool:
        """Asked in a new thread, which is outside the trace that is under way."""
        with ThreadPoolExecutor(1) as outside:
            return outside.submit(TensorFlowStep.compiles, function, *like).result()

    def _on_each(self, function: Callable[[Any], Any], argument: Any) -> Any:
        plain = tf.autograph.experimental.do_not_convert(function)
        return self.replicas.strategy.run(plain, (argument,))

    def update(self, gradients: Tensors) -> None:
        # An argument is on no device, and workers cannot exchange such a tensor.
        update = super().update
        self._on_each(lambda own: update([tf.identity(g) for g in own]), gradients)

    def run(self, batch: Batch) -> Findings:
        count, size = batch.extent.shape[0], self.replicas.minibatch_size
        if count > size:
            raise ValidationError(
                f"the replicas share minibatches of at most {size} examples, got "
                f"{count}.",
                attr="x",
            )
        gradients, *alike = self._on_each(self._replica, batch)
        outputs, squares = self.replicas.strategy.experimental_local_results(alike)[0]
        return Findings(self.step.logs(batch), outputs, gradients, squares)

    def _replica(self, batch: Batch) -> tuple[Tensors, Values, Tensors]:
        step, context = self.step, tf.distribute.get_replica_context()
        index = int(tf.get_static_value(context.replica_id_in_sync_group))
        size = self.replicas.minibatch_size // self.replicas.count
        count = batch.extent.shape[0]
        owned = slice(index * size, (index + 1) * size)
        rows = slice(owned.start, min(owned.stop, count))
        step.model.graph.settle()  # idle rows must take in what training changed too
        changing = [*step.by_row(), *step.shared()]
        trainable = step.model.trainable_variables if step.trains else []
        values = [tf.convert_to_tensor(v) for v in (*trainable, *changing)]
        if rows.start < rows.stop:
            work: Callable[..., Any] = functools.partial(
                self._work, [*trainable, *changing], len(trainable), rows
            )
            if not self.eager:
                work = self.with_xla(work, (values, batch), self.foreign_scores)
            outcome, gradients, new = work(values, batch)
            step.record(batch, rows, outcome)
            outputs = outcome.outputs
        else:
            gradients = [tf.zeros_like(v) for v in values[: len(trainable)]]
            new, outputs = values[len(trainable) :], {}
        self._merge(changing, new, owned)
        gradients, squares = self._measured(gradients, index)
        predicts = step.method == "predict"
        return (
            gradients,
            self._gather(outputs, batch, index) if predicts else {},
            squares,
        )

    def _work(
        self,
        variables: list[keras.Variable],
        trainable: int,
        rows: slice,
        values: Tensors,
        batch: Batch,
    ) -> tuple[Contribution, Tensors, Tensors]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(values[:trainable])
            outcome, new = detached(
                lambda: self.step.forward(batch, rows), variables, values
            )
            if not trainable:
                return outcome, [], new
            loss = self.step.model.optimizer.scale_loss(outcome.loss)
        return outcome, gradients_of(tape, loss, values[:trainable]), new[trainable:]

    def _merge(
        self, variables: list[keras.Variable], values: Tensors, owned: slice
    ) -> None:
        """Take each row from its owner, and the rest from replica 0, as Keras does."""
        by_row = len(self.step.by_row())
        mine = np.zeros((self.replicas.minibatch_size, 1), bool)
        mine[owned] = True
        parts = []
        for i, value in enumerate(values):
            value = value if value.dtype.is_floating else tf.cast(value, "int64")
            keep = mine if i < by_row else mine[0, 0]
            parts.append(tf.where(keep, value, tf.zeros_like(value)))
        for variable, total in zip(variables, _add_up(parts), strict=True):
            variable.assign(tf.cast(total, variable.dtype))

    def _measured(self, gradients: Tensors, index: int) -> tuple[Tensors, Tensors]:
        """This replica's part of the gradients, and squares that all replicas share."""
        step = self.step
        if not step.trains:
            return [], []
        optimizer = step.model.optimizer
        clips = any(
            o.clipnorm or o.clipvalue or o.global_clipnorm for o in leaves(optimizer)
        )
        if not (clips or step.exact_norms):
            return gradients, _add_up(step.squares(gradients))
        # Keras clips each replica's part and then sums. To clip the sum, one replica
        # hands over all of it.
        gradients = _add_up(gradients)
        squares = step.squares(gradients)
        return [tf.zeros_like(g) if index else g for g in gradients], squares

    def _gather(self, outputs: Values, batch: Batch, index: int) -> Values:
        graph, context = self.step.model.graph, tf.distribute.get_replica_context()
        gathered = {}
        for readout in graph.plan.readouts:
            probe = readout.output
            steps = batch.extent.shape[1] if probe.keep_history else 1
            none = tf.zeros((0, steps, *probe.shape), graph.dtype)
            shared = (
                readout.value.constant and outputs and outputs[probe.name].shape[0] == 1
            )
            part = none if shared and index else outputs.get(probe.name, none)
            gathered[probe.name] = context.all_gather(part, axis=0)
        return gathered


class Strategy(OneDevice):
    """``MirroredStrategy`` or ``MultiWorkerMirroredStrategy``."""

    mirrored = True

    def __init__(self, minibatch_size: int) -> None:
        self.strategy = strategy = tf.distribute.get_strategy()
        self.minibatch_size = minibatch_size
        self.count = strategy.num_replicas_in_sync
        self.local = len(strategy.extended.worker_devices)
        self.chief = self.local == self.count or _is_chief(strategy.cluster_resolver)

    def scope(self) -> contextlib.AbstractContextManager[object]:
        return self.strategy.scope()

    def check(self, model: SimulatorModel) -> None:
        graph = model.graph
        for owner in (*graph.keras_layers, graph, getattr(model, "optimizer", None)):
            variables = getattr(owner, "weights", getattr(owner, "variables", []))
            if not all(
                self.strategy.extended.variable_created_in_scope(v.value)
                for v in variables
            ):
                raise SimulationError(
                    f"The {type(owner).__name__} {getattr(owner, 'name', '')!r} was "
                    "made outside the simulator's strategy. Make it inside `with "
                    "strategy.scope():`."
                )

    def agree(self, facts: Callable[[], dict[str, int]]) -> None:
        if self.local == self.count:
            return
        mine = facts()
        row = tf.constant([list(mine.values())], "int64")
        everyone = self.strategy.gather(self.strategy.run(tf.identity, (row,)), axis=0)
        spreads = np.ptp(everyone.numpy(), axis=0)
        if differ := [name for name, x in zip(mine, spreads, strict=True) if x]:
            raise SimulationError(
                f"The workers differ in their {' and '.join(differ)}. Give the "
                "network a seed, and give every worker the same data, parameter files "
                "and backup folder."
            )

    def compile(self, step: MinibatchStep) -> CompiledStep:
        return ReplicatedStep(step, self)


def _is_chief(resolver: tf.distribute.cluster_resolver.ClusterResolver) -> bool:
    if "chief" in resolver.cluster_spec().jobs:
        return bool(resolver.task_type == "chief")
    return bool(resolver.task_type == "worker" and resolver.task_id == 0)
