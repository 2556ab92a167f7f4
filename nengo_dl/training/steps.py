"""What happens to one minibatch, for ``replicas`` to compile."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import keras
from keras import ops

from nengo_dl.engines.graph.backends import Tensor, Values
from nengo_dl.tensor_graph import TensorGraph
from nengo_dl.training.batches import Batch
from nengo_dl.training.joined import FEW_VARIABLES, JoinedUpdate, joined, parts_of
from nengo_dl.training.model import SimulatorModel
from nengo_dl.training.optimizers import leaves
from nengo_dl.training.scores import share_of

Method = Literal["fit", "evaluate", "predict"]


class Contribution(NamedTuple):
    """What some rows add to the loss and to each probe's loss, and their outputs."""

    loss: Tensor
    terms: Values
    outputs: Values


class Findings(NamedTuple):
    """
    What a minibatch gives.

    ``logs`` has the running results, and ``outputs`` the probes' values. ``gradients``
    are still to be applied; ``squares`` has the sum of squares of each weight's.
    """

    logs: Values
    outputs: Values
    gradients: list[Tensor]
    squares: list[Tensor]


def simulate(
    graph: TensorGraph, batch: Batch, rows: slice, training: bool, stateful: bool
) -> Values:
    """The probes' values for ``rows`` of ``batch``, by name."""
    count = batch.extent[rows].shape[0]
    inputs = [
        ops.broadcast_to(x, (count, *ops.shape(x)[1:])) if x.shape[0] == 1 else x[rows]
        for x in batch.inputs
    ]
    inputs.append(batch.extent[rows])
    outputs = graph(
        inputs,
        training=training,
        stateful=stateful,
        first_row=rows.start or 0,
        hints=batch.hints,
    )
    names = (probe.name for probe in graph.plan.circuit.outputs)
    return dict(zip(names, outputs, strict=False))


@dataclass(frozen=True)
class MinibatchStep:
    """
    The work of ``method`` on one minibatch.

    Replicas add up their gradients before they measure them only if ``exact_norms``.
    """

    model: SimulatorModel
    method: Method
    stateful: bool
    exact_norms: bool = False

    @property
    def trains(self) -> bool:
        """Whether there are gradients."""
        return self.method == "fit"

    def forward(self, batch: Batch, rows: slice) -> Contribution:
        """Simulate ``rows`` of the minibatch, and find their part of the loss."""
        graph = self.model.graph
        outputs = batch.outputs or simulate(
            graph, batch, rows, self.trains, self.stateful
        )
        if self.method == "predict":
            return Contribution(None, {}, outputs)
        objective, count = self.model.compiled_objective, batch.extent[rows].shape[0]
        outputs = {  # a probe on weights has one value for the whole minibatch
            name: y
            if y.shape[0] == count
            else ops.broadcast_to(y, (count, *ops.shape(y)[1:]))
            for name, y in outputs.items()  # a softmax must reach its loss untouched
            if name in batch.targets or name in objective.untargeted
        }
        share = share_of(rows, batch.extent.shape[0])
        terms = objective.terms(batch.targets, outputs, batch.weights, rows, share)
        return Contribution(objective.total(terms, graph.losses, share), terms, outputs)

    def record(self, batch: Batch, rows: slice, outcome: Contribution) -> None:
        """Add ``rows`` to the running losses and metrics, by their count."""
        if self.method == "predict":
            return
        objective, count = self.model.compiled_objective, batch.extent[rows].shape[0]
        share = share_of(rows, batch.extent.shape[0])
        self.model.metrics[0].update_state(outcome.loss / share, count)
        for name, term in outcome.terms.items():
            objective.losses[name].tracker.update_state(term / share, count)
        targets, weights = (
            {name: array[rows] for name, array in arrays.items()}
            for arrays in (batch.targets, batch.weights)
        )
        objective.update(targets, outcome.outputs, weights)

    def logs(self, batch: Batch) -> Values:
        """The running results of the losses and metrics that ``batch`` counts in."""
        return {} if self.method == "predict" else self.model.results(batch.targets)

    def squares(self, gradients: Sequence[Tensor]) -> list[Tensor]:
        """
        The sum of squares of each weight's gradient; a bank has one per parameter.

        Where it overflows, so would the norms and variances that optimizers keep. For
        many weights there is one sum, unless ``exact_norms``, and they may come joined.
        """
        if not self.trains:
            return []
        model, dtype = self.model, self.model.compiled_objective.dtype
        limits = [inner.clipvalue for inner in leaves(model.optimizer)]
        scale, stacks = ops.cast(model.optimizer.scale_loss(1.0), dtype), model.stacks
        counts = [stacks.get(id(variable), 1) for variable in model.trainable_variables]
        if len(counts) > FEW_VARIABLES and not (self.exact_norms or model.replicated):
            gradients, counts = [joined([ops.cast(x, dtype) for x in gradients])], [1]
        elif len(gradients) < len(counts):
            gradients = parts_of(gradients[0], model.trainable_variables)
        found = []
        for gradient, count in zip(gradients, counts, strict=True):
            rows = ops.reshape(ops.cast(gradient, dtype) / scale, (count, -1))
            if all(limits) and not self.exact_norms:
                rows = ops.clip(rows, -max(limits), max(limits))
            found.append(ops.sum(ops.square(rows), axis=1))
        return found

    def joined_update(self) -> JoinedUpdate | None:
        """What takes the optimizer's place, if anything does."""
        model = self.model
        if not self.trains or model.replicated or model.run_eagerly:
            return None
        both = model.optimizer, model.trainable_variables
        return JoinedUpdate(*both) if JoinedUpdate.suits(*both) else None

    def by_row(self) -> list[keras.Variable]:
        """The variables that the step changes and that have a row for each example."""
        graph = self.model.graph
        learned = graph.core.saved.learned
        return [
            v for name, v in graph.state.items() if self.stateful or name in learned
        ]

    def shared(self) -> list[keras.Variable]:
        """Other variables that ``forward`` may change, such as moving statistics."""
        graph = self.model.graph
        found = [graph.noise_calls] if graph.core.noisy else []
        found = [graph.step_count] if self.stateful else found
        if self.trains:
            layers = [layer for layer in graph.keras_layers if layer.trainable]
            found += [v for layer in layers for v in layer.non_trainable_weights]
        return list({id(v): v for v in found}.values())
