"""The losses and metrics of one ``compile``, by the probes' names."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from keras import ops
from nengo.exceptions import ValidationError

from nengo_dl._support.messages import warn
from nengo_dl.plan.names import unused_name
from nengo_dl.training.scores import ProbeLoss, ProbeMetric


def _by_name(given: Any, names: Sequence[str], argument: str) -> dict[str, Any]:
    """One value for every probe, a list by position or a dict, as a dict."""
    if isinstance(given, Mapping):
        for key in given:
            if key not in names:
                raise ValidationError(
                    f"{key!r} is not a probe of this network. Its probes are "
                    f"{', '.join(map(repr, names))}.",
                    attr=f"Simulator.compile.{argument}",
                )
    elif isinstance(given, list | tuple):
        if len(given) != len(names):
            warn(
                f"{argument} is a list of {len(given)} for {len(names)} probe(s). A "
                "list has one entry per probe, in order; use a dict such as "
                "{probe: [a, b]} to say which probe gets what."
            )
        given = dict(zip(names, given, strict=False))
    else:
        given = dict.fromkeys(names, given)
    return {name: given[name] for name in names if given.get(name) is not None}


def _loss_weight(name: str, weight: Any) -> Any:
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
        self, names: Sequence[str], dtype: str, copy: bool, **given: Any
    ) -> None:
        self.given = given
        self.dtype = "float32" if dtype == "float16" else dtype
        by_name = {key: _by_name(value, names, key) for key, value in given.items()}
        weights = {n: _loss_weight(n, w) for n, w in by_name["loss_weights"].items()}
        self.losses = {
            name: ProbeLoss(name, loss, weights.get(name, 1.0), self.dtype)
            for name, loss in by_name["loss"].items()
        }
        self.metrics: dict[str, ProbeMetric] = {}
        for argument in ("metrics", "weighted_metrics"):
            for name, entry in by_name[argument].items():
                for metric in entry if isinstance(entry, list | tuple) else [entry]:
                    self._add_metric(name, metric, argument != "metrics", copy)

    def _add_metric(self, probe: str, given: Any, weighted: bool, copy: bool) -> None:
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
    def trackers(self) -> list[Any]:
        """The Keras metrics that hold the running results."""
        return [s.tracker for s in (*self.losses.values(), *self.metrics.values())]

    def terms(
        self,
        targets: Mapping[str, Any],
        outputs: Mapping[str, Any],
        weights: Mapping[str, Any],
        rows: slice,
    ) -> dict[str, Any]:
        """What ``rows`` add to the unweighted loss of each probe that has a target."""
        return {
            name: loss.part(targets[name], outputs[name], weights.get(name), rows)
            for name, loss in self.losses.items()
            if name in targets
        }

    def total(
        self, terms: Mapping[str, Any], penalties: Sequence[Any], share: float = 1
    ) -> Any:
        """The weighted sum of ``terms``, and a ``share`` of layers' penalties."""
        weighted = [self.losses[name].weight * term for name, term in terms.items()]
        extra = [share * ops.sum(ops.cast(loss, self.dtype)) for loss in penalties]
        return sum([*weighted, *extra], ops.zeros((), self.dtype))

    def update(
        self,
        targets: Mapping[str, Any],
        outputs: Mapping[str, Any],
        weights: Mapping[str, Any],
    ) -> None:
        """Count these examples in every metric that has a target."""
        for metric in self.metrics.values():
            if (name := metric.probe) in targets:
                metric.update(targets[name], outputs[name], weights.get(name))

    def results(self) -> dict[str, Any]:
        """The running results, under the keys that users see."""
        found = {f"{n}_loss": loss.tracker.result() for n, loss in self.losses.items()}
        for key, metric in self.metrics.items():
            result = metric.tracker.result()
            if isinstance(result, dict):
                found.update({f"{metric.probe}_{k}": v for k, v in result.items()})
            else:
                found[key] = result
        return found
