"""Steps under a ``tf.distribute`` strategy, with XLA inside each replica."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from nengo.exceptions import SimulationError, ValidationError

from nengo_dl.training.replicas import Program, detached
from nengo_dl.training.replicas.tensorflow import (
    OneDevice,
    TensorFlowProgram,
    gradients_of,
)


def _add_up(values: list[Any]) -> list[Any]:
    """Each value, summed over the replicas."""
    context, sums = tf.distribute.get_replica_context(), {}
    for dtype in dict.fromkeys(value.dtype for value in values):  # one at a time
        alike = [value for value in values if value.dtype == dtype]
        sums[dtype] = iter(context.all_reduce("SUM", alike))
    return [next(sums[value.dtype]) for value in values]


class ReplicatedProgram(TensorFlowProgram):
    """
    Each replica computes its rows' gradients in a pure, compiled function.

    The exchanges stay outside that function, since XLA cannot compile them on a CPU.
    """

    def __init__(self, step: Any, replicas: "Strategy") -> None:
        self.replicas = replicas
        super().__init__(step)

    def graph(self) -> Any:
        return tf.function(self.run, autograph=False)

    def run(self, batch: Any) -> Any:
        count, size = batch.extent.shape[0], self.replicas.minibatch_size
        if count > size:
            raise ValidationError(
                f"the replicas share minibatches of at most {size} examples, got "
                f"{count}.",
                attr="x",
            )
        strategy = self.replicas.strategy
        results = strategy.run(
            tf.autograph.experimental.do_not_convert(self._replica), (batch,)
        )
        outputs, norms = strategy.experimental_local_results(results)[0]
        return self.step.report(outputs, norms)

    def _replica(self, batch: Any) -> Any:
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
            work = functools.partial(
                self._work, [*trainable, *changing], len(trainable), rows
            )
            if not self.eager:
                work = tf.function(work, autograph=False, jit_compile=self.jit)
            outcome, gradients, new = work(values, batch)
            step.record(batch, rows, outcome)
            outputs = outcome.outputs
        else:
            gradients = [tf.zeros_like(v) for v in values[: len(trainable)]]
            new, outputs = values[len(trainable) :], {}
        self._merge(changing, new, owned)
        norms = self._apply(gradients, index) if step.trains else {}
        predicts = step.kind == "predict"
        return self._gather(outputs, batch, index) if predicts else {}, norms

    def _work(
        self,
        variables: list[Any],
        trainable: int,
        rows: slice,
        values: list[Any],
        batch: Any,
    ) -> Any:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(values[:trainable])
            outcome, new = detached(
                lambda: self.step.forward(batch, rows), variables, values
            )
            if not trainable:
                return outcome, [], new
            loss = self.step.model.optimizer.scale_loss(outcome.loss)
        return outcome, gradients_of(tape, loss, values[:trainable]), new[trainable:]

    def _merge(self, variables: list[Any], values: list[Any], owned: slice) -> None:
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

    def _apply(self, gradients: list[Any], index: int) -> dict[str, Any]:
        optimizer, norms = self.step.model.optimizer, {}
        inner = getattr(optimizer, "inner_optimizer", optimizer)
        if (
            inner.clipnorm
            or inner.clipvalue
            or inner.global_clipnorm
            or self.step.norms
        ):
            # Keras clips each replica's part and then sums. To clip the sum, one
            # replica hands over all of it.
            gradients = _add_up(gradients)
            norms = self.step.measure(gradients)
            gradients = [tf.zeros_like(g) if index else g for g in gradients]
        optimizer.apply(gradients, self.step.model.trainable_variables)
        return norms

    def _gather(
        self, outputs: dict[str, Any], batch: Any, index: int
    ) -> dict[str, Any]:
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

    def __init__(self, strategy: Any, minibatch_size: int) -> None:
        self.strategy, self.minibatch_size = strategy, minibatch_size
        self.count = strategy.num_replicas_in_sync
        self.local = len(strategy.extended.worker_devices)
        self.chief = self.local == self.count or _is_chief(strategy.cluster_resolver)

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        return self.strategy.scope()

    def check(self, model: Any) -> None:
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

    def placeholder(self) -> Any:
        endless = super().placeholder
        return self.strategy.distribute_datasets_from_function(lambda _: endless())

    def program(self, step: Any) -> Program:
        return ReplicatedProgram(step, self)


def _is_chief(resolver: Any) -> bool:
    if "chief" in resolver.cluster_spec().jobs:
        return bool(resolver.task_type == "chief")
    return bool(resolver.task_type == "worker" and resolver.task_id == 0)
