"""The losses and metrics of one ``compile``, by the probes' names."""

import math
import numbers
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import keras
from keras import ops
from nengo.exceptions import ValidationError

from nengo_dl._support.messages import listing, warn
from nengo_dl.engines.graph.backends import Tensor, Values
from nengo_dl.plan.circuit import Circuit, Output
from nengo_dl.plan.names import unused_name
from nengo_dl.training.examples import by_name, summing_dtype
from nengo_dl.training.scores import ProbeLoss, ProbeMetric


def _by_probe(given: object, probes: Sequence[Output], argument: str) -> dict[str, Any]:
    """One value for every probe, a list by position or a dict, as a dict by name."""
    names, attr = [probe.name for probe in probes], f"Simulator.compile.{argument}"
    if isinstance(given, Mapping):
        given = by_name(given, probes, attr)
    elif not isinstance(given, list | tuple):
        given = dict.fromkeys(names, given)
    elif len(names) == 1 and argument.endswith("metrics"):
        given = {names[0]: keras.tree.flatten(given)}
    else:
        problem = (
            f"is a list of {len(given)} for {len(names)} probe(s). A list has one "
            "entry per probe, in order; use a dict such as {probe: a} or, for "
            "metrics, {probe: [a, b]} to say which probe gets what."
        )
        if len(given) > len(names):
            raise ValidationError(problem, attr=attr)
        if 0 < len(given) < len(names):
            warn(f"{argument} {problem}")
        given = dict(zip(names, given, strict=False))
    return {name: given[name] for name in names if given.get(name) is not None}


def _loss_weight(name: str, weight: Any) -> float | keras.Variable:
    """A number, or a variable that a callback may change."""
    if hasattr(weight, "assign"):
        return weight
    if isinstance(weight, numbers.Real) or getattr(weight, "shape", None) == ():
        if math.isfinite(weight):
            return float(weight)
    raise ValidationError(
        f"expected a finite number for probe {name!r}, got {weight!r}.",
        attr="Simulator.compile.loss_weights",
    )


class Objective:
    """
    What is minimised and what is reported.

    With ``copy``, ``Metric`` objects are made afresh, in the current device strategy.
    """

    def __init__(
        self, circuit: Circuit, dtype: str, copy: bool, **given: object
    ) -> None:
        self.dtype, probes = summing_dtype(dtype), circuit.outputs
        named = {key: _by_probe(value, probes, key) for key, value in given.items()}
        #: The arguments, with names in place of probes.
        self.given = {
            key: named[key] if isinstance(value, Mapping) else value
            for key, value in given.items()
        }
        weights = {n: _loss_weight(n, w) for n, w in named["loss_weights"].items()}
        for port in probes:
            if fitted := getattr(named["loss"].get(port.name), "for_probe", None):
                named["loss"] = named["loss"] | {
                    port.name: fitted(port.owner, circuit.dt)
                }
        self.losses = {
            name: ProbeLoss(name, loss, weights.get(name, 1.0), self.dtype)
            for name, loss in named["loss"].items()
        }
        self.metrics: dict[str, ProbeMetric] = {}
        for argument in ("metrics", "weighted_metrics"):
            for name, entry in named[argument].items():
                for metric in entry if isinstance(entry, list | tuple) else [entry]:
                    if metric is not None:
                        self._add_metric(name, metric, argument != "metrics", copy)
        #: The probes that were picked out for a loss that needs no target.
        self.untargeted = {
            name
            for name, loss in self.losses.items()
            if loss.ignores_target and self._picks("loss")
        }

    def _picks(self, argument: str) -> bool:
        """Whether an argument says which probes it is for."""
        return isinstance(self.given[argument], Mapping | list | tuple)

    def _add_metric(
        self, probe: str, given: object, weighted: bool, copy: bool
    ) -> None:
        loss = self.losses[probe].function if probe in self.losses else None
        if given in ("accuracy", "acc") and loss and hasattr(loss, "takes_labels"):
            given = loss.accuracy(given)
        used = any(given is other.tracker for other in self.metrics.values())
        metric = ProbeMetric(probe, given, weighted, self.dtype, copy or used)
        taken = {*self.metrics, *(f"{name}_loss" for name in self.losses)}
        key = f"{probe}_{metric.name}"
        if weighted and key in taken:
            key = f"{probe}_weighted_{metric.name}"
        self.metrics[unused_name(key, taken)] = metric

    @property
    def probes(self) -> set[str]:
        """The names of the probes whose targets are used."""
        return {*self.losses, *(metric.probe for metric in self.metrics.values())}

    @property
    def scores(self) -> list[ProbeLoss | ProbeMetric]:
        """All the losses and metrics."""
        return [*self.losses.values(), *self.metrics.values()]

    @property
    def plain(self) -> bool:
        """Whether they are all stock functions, which XLA is known to compile."""
        return all(s.stock and s.tracker is not s.function for s in self.scores)

    @property
    def variables(self) -> list[keras.Variable]:
        """The loss weights that may change."""
        weights = (loss.weight for loss in self.losses.values())
        return [weight for weight in weights if isinstance(weight, keras.Variable)]

    def require_targets(self, targets: Collection[str], argument: str) -> None:
        """
        Refuse targets that would leave a loss at 0.

        One loss for all probes is for those that have a target, if there are any.
        """
        missing = [n for n in self.losses if n not in {*targets, *self.untargeted}]
        nothing = len(missing) == len(self.losses)
        if missing and (nothing or self._picks("loss")):
            raise ValidationError(
                f"there is a loss but no target for {listing(map(repr, missing))}"
                f"{', so no probe has both a loss and a target' * nothing}. Give it "
                "one, or compile without that loss. If the loss ignores its target, "
                "zeros of shape (examples, 1, 1) will do.",
                attr=argument,
            )

    def asked_in_vain(self, targets: Collection[str]) -> list[str]:
        """The metrics that have no target, unless they were for any probe with one."""
        idle = {k: m for k, m in self.metrics.items() if m.probe not in targets}
        return [
            key
            for key, metric in idle.items()
            if len(idle) == len(self.metrics)
            or self._picks("weighted_metrics" if metric.weighted else "metrics")
        ]

    def terms(
        self,
        targets: Values,
        outputs: Values,
        weights: Values,
        rows: slice,
        share: float = 1,
    ) -> Values:
        """
        What ``rows``, a ``share`` of the minibatch, add to each unweighted loss.

        ``outputs`` has those rows alone.
        """
        return {
            name: loss.part(
                targets.get(name), outputs[name], weights.get(name), rows, share
            )
            for name, loss in self.losses.items()
            if name in targets or name in self.untargeted
        }

    def total(
        self, terms: Values, penalties: Sequence[Tensor], share: float = 1
    ) -> Tensor:
        """The weighted sum of ``terms``, and a ``share`` of layers' penalties."""
        weighted = [self.losses[name].weight * term for name, term in terms.items()]
        extra = [share * ops.sum(ops.cast(loss, self.dtype)) for loss in penalties]
        return sum([*weighted, *extra], ops.zeros((), self.dtype))

    def update(self, targets: Values, outputs: Values, weights: Values) -> None:
        """Count these examples in every metric that has a target."""
        for metric in self.metrics.values():
            if (name := metric.probe) in targets:
                metric.update(targets[name], outputs[name], weights.get(name))

    def results(self, targets: Collection[str]) -> Values:
        """The running results of the probes with ``targets``, under users' keys."""
        found = {
            f"{name}_loss": loss.tracker.result()
            for name, loss in self.losses.items()
            if name in targets or name in self.untargeted
        }
        for key, metric in self.metrics.items():
            if metric.probe not in targets:
                continue
            result = metric.tracker.result()
            if isinstance(result, dict):
                found.update({f"{metric.probe}_{k}": v for k, v in result.items()})
            else:
                found[key] = result
        return found
