"""What happens to one minibatch, for ``backends.replicas`` to compile."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from keras import ops

from nengo_dl.training.batches import Batch
from nengo_dl.training.scores import share_of


class Outcome(NamedTuple):
    """What some rows add to the loss and to each probe's loss, and their outputs."""

    loss: Any
    terms: dict[str, Any]
    outputs: dict[str, Any]


def simulate(
    graph: Any, batch: Batch, rows: slice, training: bool, stateful: bool
) -> dict[str, Any]:
    """The probes' values for ``rows`` of ``batch``, by name."""
    count = batch.extent[rows].shape[0]
    inputs = [
        ops.broadcast_to(x, (count, *x.shape[1:])) if x.shape[0] == 1 else x[rows]
        for x in batch.inputs
    ]
    inputs.append(batch.extent[rows])
    outputs = graph(
        inputs, training=training, stateful=stateful, first_row=rows.start or 0
    )
    names = (probe.name for probe in graph.plan.circuit.outputs)
    return dict(zip(names, outputs, strict=False))


@dataclass(frozen=True)
class Step:
    """
    A step of ``"fit"``, ``"evaluate"`` or ``"predict"``.

    With ``norms``, a training step also reports the size of each gradient.
    """

    model: Any
    kind: str
    stateful: bool
    norms: bool = False

    @property
    def trains(self) -> bool:
        """Whether gradients are applied."""
        return self.kind == "fit"

    def forward(self, batch: Batch, rows: slice) -> Outcome:
        """Simulate ``rows`` of the minibatch, and find their part of the loss."""
        graph, objective = self.model.graph, self.model.objective
        outputs = simulate(graph, batch, rows, self.trains, self.stateful)
        if self.kind == "predict":
            return Outcome(None, {}, outputs)
        count = batch.extent[rows].shape[0]
        outputs = {  # a probe on weights has one value for the whole minibatch
            name: y
            if y.shape[0] == count
            else ops.broadcast_to(y, (count, *y.shape[1:]))
            for name, y in outputs.items()  # a softmax must reach its loss untouched
            if name in batch.targets
        }
        terms = objective.terms(batch.targets, outputs, batch.weights, rows)
        share = share_of(rows, batch.extent.shape[0])
        loss = objective.total(terms, graph.losses, share)
        scored = {metric.probe for metric in objective.metrics.values()}
        return Outcome(loss, terms, {n: y for n, y in outputs.items() if n in scored})

    def record(self, batch: Batch, rows: slice, outcome: Outcome) -> None:
        """Add ``rows`` to the running losses and metrics, by their count."""
        if self.kind == "predict":
            return
        objective, count = self.model.objective, batch.extent[rows].shape[0]
        share = share_of(rows, batch.extent.shape[0])
        self.model.metrics[0].update_state(outcome.loss / share, count)
        for name, term in outcome.terms.items():
            objective.losses[name].tracker.update_state(term / share, count)
        targets, weights = (
            {name: array[rows] for name, array in arrays.items()}
            for arrays in (batch.targets, batch.weights)
        )
        objective.update(targets, outcome.outputs, weights)

    def measure(self, gradients: list[Any]) -> dict[str, Any]:
        """The norm of each Nengo parameter's gradient, by bank, if they are wanted."""
        if not self.norms:
            return {}
        graph = self.model.graph
        found = dict(
            zip(map(id, self.model.trainable_variables), gradients, strict=True)
        )
        scale = self.model.optimizer.scale_loss(1.0)
        return {
            bank.name: ops.norm(
                ops.reshape(found[id(v)], (len(bank.parameters), -1)), axis=1
            )
            / scale
            for bank, v in zip(graph.plan.banks, graph.banks, strict=True)
            if id(v) in found
        }

    def report(self, outputs: dict[str, Any], norms: dict[str, Any]) -> Any:
        """What the step returns: the outputs, or the running results and ``norms``."""
        if self.kind == "predict":
            return outputs
        return self.model.get_metrics_result(), norms

    def by_row(self) -> list[Any]:
        """The variables that the step changes and that have a row for each example."""
        graph = self.model.graph
        learned = {span.buffer.name for span in graph.plan.learned.values()}
        return [
            v for name, v in graph.state.items() if self.stateful or name in learned
        ]

    def shared(self) -> list[Any]:
        """Other variables that ``forward`` may change, such as moving statistics."""
        graph = self.model.graph
        found = [graph.step_count if self.stateful else graph.noise_calls]
        if self.trains:
            layers = [layer for layer in graph.keras_layers if layer.trainable]
            found += [v for layer in layers for v in layer.non_trainable_weights]
        return list({id(v): v for v in found}.values())
